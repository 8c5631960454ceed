//! What a node remembers while it looks for a cluster.

use std::sync::Arc;
use std::time::Duration;

use parking_lot::{Mutex, MutexGuard};
use tokio::time::Instant;

use crate::ring::NodeId;
use crate::storage::{DiskError, Store};

/// The name of the seeds among the node's metadata.
const SEEDS: &str = "seeds";
pub(super) const BOOTSTRAP_VOTE_LASTS: Duration = Duration::from_secs(10);

pub struct JoinState {
    store: Arc<Store>,
    seeds: Mutex<Vec<String>>,
    bootstrap_vote: Mutex<BootstrapVote>,
    last_failure: Mutex<Option<String>>,
}

/// An empty node's promise to let one node, and no other, found the cluster.
#[derive(Default)]
pub(super) struct BootstrapVote {
    /// Whether this node would help to found a cluster at all.
    pub is_willing: bool,
    given: Option<GivenVote>,
}

struct GivenVote {
    to: NodeId,
    until: Instant,
}

impl JoinState {
    /// Without `seeds`, those that `node join` stored are used.
    pub(super) fn open(store: Arc<Store>, mut seeds: Vec<String>) -> Result<Self, DiskError> {
        if seeds.is_empty() {
            seeds = store.metadata(SEEDS)?.unwrap_or_default();
        }
        Ok(Self {
            store,
            seeds: Mutex::new(seeds),
            bootstrap_vote: Mutex::default(),
            last_failure: Mutex::default(),
        })
    }

    pub fn seeds(&self) -> Vec<String> {
        self.seeds.lock().clone()
    }

    pub(super) fn replace_seeds(&self, seeds: Vec<String>) {
        self.store.set_metadata(SEEDS, &seeds);
        *self.seeds.lock() = seeds;
    }

    pub(super) fn bootstrap_vote(&self) -> MutexGuard<'_, BootstrapVote> {
        self.bootstrap_vote.lock()
    }

    /// Why the last attempt to join failed.
    pub(super) fn last_failure(&self) -> Option<String> {
        self.last_failure.lock().clone()
    }

    /// Tells whether the reason differs from the last one.
    pub(super) fn record_failure(&self, reason: &str) -> bool {
        self.last_failure
            .lock()
            .replace(reason.to_owned())
            .as_deref()
            != Some(reason)
    }
}

impl BootstrapVote {
    /// Gives the vote to `candidate`, unless another node still has it.
    pub fn give(&mut self, candidate: NodeId, now: Instant) -> bool {
        if self
            .given
            .as_ref()
            .is_some_and(|given| given.to != candidate && now < given.until)
        {
            return false;
        }
        self.given = Some(GivenVote {
            to: candidate,
            until: now + BOOTSTRAP_VOTE_LASTS,
        });
        true
    }
}
