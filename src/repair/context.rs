//! What the repair tasks share.

use std::sync::Arc;
use std::time::Duration;

use parking_lot::{Mutex, MutexGuard};

use super::state::RepairState;
use super::throttle::Throttle;
use crate::cluster::{Cluster, View};
use crate::env::{Env, Notifier};
use crate::replica::Replica;

/// How long a task with nothing to do sleeps, unless it is notified.
pub(super) const IDLE: Duration = Duration::from_secs(1);

pub(super) struct RepairContext {
    replica: Arc<Replica>,
    transfer_throttle: Throttle,
    pull_turn: tokio::sync::Mutex<()>,
    state: Mutex<RepairState>,
}

impl RepairContext {
    pub fn new(replica: Arc<Replica>, transfer_rate: u64) -> Self {
        Self {
            transfer_throttle: Throttle::new(replica.env(), transfer_rate),
            pull_turn: tokio::sync::Mutex::default(),
            state: Mutex::default(),
            replica,
        }
    }

    pub fn env(&self) -> &Env {
        self.replica.env()
    }

    pub fn replica(&self) -> &Replica {
        &self.replica
    }

    pub fn cluster(&self) -> &Arc<Cluster> {
        self.replica.cluster()
    }

    /// `None` while this node is not a member.
    pub fn view(&self) -> Option<Arc<View>> {
        self.cluster().view()
    }

    /// Wakes the tasks when the config changes, a peer is back, or another task has made progress.
    pub fn notifier(&self) -> &Notifier {
        self.cluster().notifier()
    }

    /// The one limit on the bytes that all tasks move.
    pub fn transfer_throttle(&self) -> &Throttle {
        &self.transfer_throttle
    }

    /// A task holds this while it pulls, so that two tasks do not fetch the same records.
    pub async fn pull_turn(&self) -> tokio::sync::MutexGuard<'_, ()> {
        self.pull_turn.lock().await
    }

    pub fn state(&self) -> MutexGuard<'_, RepairState> {
        self.state.lock()
    }
}
