//! What a staging area holds: writes that wait for their commit, and loads for their readers.

use std::collections::BTreeMap;

use bytes::Bytes;
use tokio::sync::oneshot;

use super::disk::DiskError;
use super::loaded::Loaded;

/// A value of `None` is a removal.
pub(super) type Writes = BTreeMap<Bytes, Option<Bytes>>;
pub(super) type Waiter = oneshot::Sender<Result<(), DiskError>>;

/// One area's writes that are not on disk yet.
#[derive(Default)]
pub(super) struct Staged {
    /// Writes that wait for the next commit.
    pub pending: Writes,
    /// Writes of the commit that is under way, or of one that failed.
    pub committing: Writes,
    /// The size of what was staged in `pending`, including writes that later ones overwrote.
    pub pending_bytes: usize,
    /// Whether `pending` holds a deferred write, for which nobody has woken the commit task.
    pub has_deferred: bool,
    /// Those that the next commit will wake.
    pub waiters: Vec<Waiter>,
    /// Those that the commit which is under way will wake.
    pub committing_waiters: Vec<Waiter>,
    pub loaded: Loaded,
}

impl Staged {
    /// `None` if the key has no staged write.
    pub fn get(&self, key: &[u8]) -> Option<Option<Bytes>> {
        let write = self.pending.get(key).or_else(|| self.committing.get(key));
        write.cloned()
    }
}
