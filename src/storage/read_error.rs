//! Passing misses on as errors, from the read that has them to the caller that can wait.

use super::disk::DiskError;
use super::misses::{Miss, Misses};

impl Misses {
    pub fn is_empty(&self) -> bool {
        self.0.is_empty()
    }

    /// Keeps what a read has missed, so that the reads after it can be tried too and one load serves
    /// them all. `None` if it missed anything.
    pub fn gather<T>(&mut self, outcome: Result<T, DiskError>) -> Result<Option<T>, DiskError> {
        match outcome {
            Err(DiskError::NotLoaded(more)) => {
                self.0.extend(more.0);
                Ok(None)
            }
            outcome => outcome.map(Some),
        }
    }

    /// Fails if anything was missed.
    pub fn into_result(self) -> Result<(), DiskError> {
        if self.is_empty() {
            return Ok(());
        }
        Err(DiskError::NotLoaded(Box::new(self)))
    }
}

impl From<Miss> for DiskError {
    fn from(miss: Miss) -> Self {
        Self::NotLoaded(Box::new(Misses(vec![miss])))
    }
}

/// The error of work that reads the store.
pub trait ReadError: From<DiskError> {
    /// `None` unless the work can succeed once these are loaded.
    fn misses(&mut self) -> Option<&mut Misses>;
}

impl ReadError for DiskError {
    fn misses(&mut self) -> Option<&mut Misses> {
        match self {
            Self::NotLoaded(misses) => Some(misses),
            _ => None,
        }
    }
}
