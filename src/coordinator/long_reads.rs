//! Bounds the memory of the reads that wait for their quorum.
//!
//! Each holds this node's copy meanwhile, and its size is known only once it has been read. So a read
//! that finds a large copy and no room lets go of it, waits, and begins again.

use std::sync::Arc;

use tokio::sync::{OwnedSemaphorePermit, Semaphore, SemaphorePermit};
use tokio::time::{Instant, timeout_at};

use crate::{Code, Error};

/// Smaller copies are bounded by the number of requests.
pub(super) const LONG_COPY: usize = 16 << 10;
const MAX_BYTES: usize = 64 << 20;

/// One permit for each byte.
pub(super) struct LongReads {
    reads: Semaphore,
    /// For those that have answered, and wait for a late replica. A slow one must hold up no read.
    repairs: Arc<Semaphore>,
    /// Each read that waits for room holds a clone.
    waiting: Arc<()>,
}

impl LongReads {
    pub fn new() -> Self {
        Self {
            reads: Semaphore::new(MAX_BYTES),
            repairs: Arc::new(Semaphore::new(MAX_BYTES)),
            waiting: Arc::default(),
        }
    }

    pub fn try_admit(&self, bytes: usize) -> Option<SemaphorePermit<'_>> {
        self.reads.try_acquire_many(permits(bytes)).ok()
    }

    pub fn waiting(&self) -> usize {
        Arc::strong_count(&self.waiting) - 1
    }

    pub fn try_admit_repair(&self, bytes: usize) -> Option<OwnedSemaphorePermit> {
        self.repairs
            .clone()
            .try_acquire_many_owned(permits(bytes))
            .ok()
    }

    pub async fn admit(
        &self,
        bytes: usize,
        deadline: Instant,
    ) -> Result<SemaphorePermit<'_>, Error> {
        let _counted = self.waiting.clone();
        let room = timeout_at(deadline, self.reads.acquire_many(permits(bytes))).await;
        room.ok().and_then(Result::ok).ok_or_else(|| {
            Error::new(
                Code::Overloaded,
                "too many long values are being read at this node",
            )
        })
    }
}

fn permits(bytes: usize) -> u32 {
    bytes.min(MAX_BYTES) as u32
}
