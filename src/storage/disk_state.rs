//! The state that a durable disk's readers and threads share.

use std::sync::atomic::{AtomicBool, AtomicU64, Ordering::Relaxed};
use std::time::Duration;

use parking_lot::Mutex;

use super::disk::DiskError;
use super::free_space::FreeSpace;
use super::layers::Layers;
use crate::config::Level;

/// How often an idle committer wakes to see whether the disk is full.
pub(super) const IDLE_TICK: Duration = Duration::from_millis(500);

/// A log with so many bytes of chunks is due for a checkpoint. A larger one would save the engine no work.
const MAX_CHUNK_BYTES: u64 = 4 << 20;

pub(super) struct DiskState {
    pub layers: Layers,
    pub space: FreeSpace,
    /// The weight at which a log is full, and due for a checkpoint.
    pub log_limit: u64,
    /// What the format file says.
    pub format: Mutex<Level>,
    /// Why the current checkpoint failed, until a retry succeeds.
    pub checkpoint_failure: Mutex<Option<DiskError>>,
    /// Whether a call into the engine has failed since it was last opened.
    pub engine_failed: AtomicBool,
    /// The weight of the active log.
    pub log_weight: AtomicU64,
    /// How much of that is chunks.
    pub chunk_bytes: AtomicU64,
    /// The weight that was committed since the reclaimer last looked.
    pub recent_weight: AtomicU64,
    /// Asks the committer to swap the logs, although the active one is not full.
    pub checkpoint_wanted: AtomicBool,
    /// Asks the committer to trim both logs.
    pub trim_wanted: AtomicBool,
}

impl DiskState {
    pub fn is_log_full_of_chunks(&self) -> bool {
        self.chunk_bytes.load(Relaxed) >= MAX_CHUNK_BYTES
    }

    pub fn refresh_space(&self) {
        if let Err(error) = self.space.refresh() {
            tracing::debug!(%error, "cannot measure or reserve free space");
        }
    }
}

/// Gives requests priority over the calling thread. Only on Linux does `nice` affect just that one.
pub(super) fn lower_thread_priority() {
    #[cfg(target_os = "linux")]
    let _ = rustix::process::nice(5);
}
