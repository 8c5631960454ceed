//! Bounds the memory of the reads that wait for their quorum.
//!
//! Each holds this node's copy meanwhile, and its size is known only once it has been read. So a read
//! that finds a large copy and no room lets go of it, waits, and begins again.

use tokio::sync::{Semaphore, SemaphorePermit};
use tokio::time::{Instant, timeout_at};

use crate::{Code, Error};

/// Smaller copies are bounded by the number of requests.
pub(super) const LARGE_COPY: usize = 16 << 10;
const MAX_BYTES: usize = 64 << 20;

/// One permit for each byte.
pub(super) struct LargeReads(Semaphore);

impl LargeReads {
    pub fn new() -> Self {
        Self(Semaphore::new(MAX_BYTES))
    }

    pub fn try_admit(&self, bytes: usize) -> Option<SemaphorePermit<'_>> {
        self.0.try_acquire_many(permits(bytes)).ok()
    }

    pub async fn admit(
        &self,
        bytes: usize,
        deadline: Instant,
    ) -> Result<SemaphorePermit<'_>, Error> {
        let room = timeout_at(deadline, self.0.acquire_many(permits(bytes))).await;
        room.ok().and_then(Result::ok).ok_or_else(|| {
            Error::new(
                Code::Overloaded,
                "too many large values are being read at this node",
            )
        })
    }
}

fn permits(bytes: usize) -> u32 {
    bytes.min(MAX_BYTES) as u32
}
