//! The state that a durable disk's readers, committer and checkpointer share.

use std::time::Duration;

use parking_lot::Mutex;

use super::disk::DiskError;
use super::free_space::FreeSpace;
use super::layers::Layers;
use crate::config::Level;

/// How often an idle committer or checkpointer wakes to see whether the disk is full.
pub(super) const IDLE_TICK: Duration = Duration::from_millis(500);

pub(super) struct DiskState {
    pub layers: Layers,
    pub space: FreeSpace,
    /// The weight at which a log is full, and due for a checkpoint.
    pub log_limit: u64,
    /// What the format file says.
    pub format: Mutex<Level>,
    /// Why the current checkpoint failed, until a retry succeeds.
    pub checkpoint_failure: Mutex<Option<DiskError>>,
}

impl DiskState {
    pub fn refresh_space(&self) {
        if let Err(error) = self.space.refresh() {
            tracing::debug!(%error, "cannot measure or reserve free space");
        }
    }
}
