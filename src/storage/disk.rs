//! The interface between the store and whatever holds its bytes: files, memory or the simulator.

use std::io;
use std::ops::{Bound, ControlFlow};
use std::sync::Arc;

use bytes::Bytes;
use futures_util::future::BoxFuture;
use serde::{Deserialize, Serialize};

use super::direction::Direction;
use super::misses::Misses;
use crate::config::Level;

/// A key and its new value, or `None` to remove the key.
pub type Write = (Bytes, Option<Bytes>);

/// The lower and the upper bound of a scan.
pub type KeyRange<'a> = (Bound<&'a [u8]>, Bound<&'a [u8]>);

/// Receives a scan's keys and values in turn. It ends the scan by returning `Break`.
pub type Visitor<'a> = dyn FnMut(&[u8], &[u8]) -> ControlFlow<()> + 'a;

/// An ordered map of bytes that survives a power cut.
///
/// Reads see every finished commit, and may see any part of one that is under way or has failed. The
/// methods that have a default are right as they are for a disk in memory.
pub trait Disk: Send + Sync + 'static {
    /// The thread may have to wait, as for [`Self::scan`].
    fn get(&self, key: &[u8]) -> Result<Option<Bytes>, DiskError>;

    /// Visits the range in key order. An empty or inverted range visits nothing.
    fn scan(
        &self,
        range: KeyRange,
        direction: Direction,
        visit: &mut Visitor,
    ) -> Result<(), DiskError>;

    /// As [`Self::get`], or `None` if that might have to wait.
    fn get_from_memory(&self, key: &[u8]) -> Result<Option<Option<Bytes>>, DiskError> {
        self.get(key).map(Some)
    }

    /// Whether no read ever has to wait.
    fn is_in_memory(&self) -> bool {
        true
    }

    /// Runs `read` on a thread that may wait, and resolves when it has.
    fn run_read(&self, read: Box<dyn FnOnce() + Send>) -> BoxFuture<'_, ()> {
        Box::pin(async { read() })
    }

    /// Applies the writes in order, and resolves once they are safe from a power cut. After a crash
    /// all of them are there or none. One commit runs at a time, and a failed one may be tried
    /// again.
    fn commit(&self, batch: Arc<[Write]>) -> BoxFuture<'static, Result<(), DiskError>>;

    /// Whether so little space is left that writes which grow the data should be refused.
    fn is_full(&self) -> bool;

    /// Whether more chunks would soon have every commit wait for a checkpoint.
    fn is_behind_with_chunks(&self) -> bool {
        false
    }

    /// By how many bytes the data may still grow on a full disk, on the way to freeing some.
    fn overdraft_limit(&self) -> u64 {
        0
    }

    /// The format with which the disk is marked. No release opens a disk of a format that it cannot
    /// read.
    fn format(&self) -> Level;

    /// Marks the disk with a format, unless it has a higher one, and resolves once that is safe
    /// from a power cut.
    fn raise_format(&self, format: Level) -> BoxFuture<'static, Result<(), DiskError>>;

    /// `None` if the disk is not on a filesystem.
    fn space(&self) -> Option<DiskSpace> {
        None
    }
}

/// The room on a disk's filesystem.
#[derive(Clone, Copy, Debug)]
pub struct DiskSpace {
    pub free_bytes: u64,
    pub total_bytes: u64,
}

#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize, thiserror::Error)]
pub enum DiskError {
    #[error("the disk is full")]
    Full,
    #[error("too much is waiting for the disk")]
    Busy,
    #[error("the disk failed: {0}")]
    Failed(String),
    /// Only work within [`Store::read`](super::Store::read) meets this.
    #[error("the data has yet to be read from the disk")]
    #[serde(skip)]
    NotLoaded(Box<Misses>),
}

impl From<&io::Error> for DiskError {
    fn from(error: &io::Error) -> Self {
        match error.kind() {
            io::ErrorKind::StorageFull | io::ErrorKind::QuotaExceeded => Self::Full,
            _ => Self::Failed(error.to_string()),
        }
    }
}

impl From<io::Error> for DiskError {
    fn from(error: io::Error) -> Self {
        Self::from(&error)
    }
}

/// Whether no key can lie in the range. Callers check this first, because ordered maps panic on an
/// inverted range.
pub(super) fn is_empty_range(range: KeyRange) -> bool {
    match range {
        (Bound::Included(start), Bound::Included(end)) => start > end,
        (
            Bound::Included(start) | Bound::Excluded(start),
            Bound::Included(end) | Bound::Excluded(end),
        ) => start >= end,
        _ => false,
    }
}
