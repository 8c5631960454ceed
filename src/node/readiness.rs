//! Whether a node should be sent clients, and the next one be restarted.

use std::sync::Arc;
use std::sync::atomic::{AtomicBool, Ordering::Relaxed};

use crate::cluster::{Cluster, View};
use crate::repair::Repair;

pub(super) struct Readiness {
    cluster: Arc<Cluster>,
    repair: Arc<Repair>,
    /// Once its peers have reached it, a node stays ready whatever they do.
    was_reached: AtomicBool,
}

impl Readiness {
    pub fn new(cluster: &Arc<Cluster>, repair: &Arc<Repair>) -> Self {
        Self {
            cluster: cluster.clone(),
            repair: repair.clone(),
            was_reached: false.into(),
        }
    }

    /// Whether this node is a member, has caught up and is reached, or else what it waits for.
    pub fn check(&self) -> Result<(), String> {
        let view = self.cluster.member().map_err(|error| error.detail)?;
        self.repair.readiness(&view)?;
        if self.was_reached.load(Relaxed) {
            return Ok(());
        }
        self.check_reached(&view)
    }

    /// Those that are down are not waited for, so that a cluster can be started one node at a time.
    fn check_reached(&self, view: &View) -> Result<(), String> {
        let partners = view.partners().into_iter();
        let awaited =
            Vec::from_iter(partners.filter(|&it| view.is_alive(it) && !view.has_called(it)));
        if !awaited.is_empty() {
            return Err(format!(
                "waiting to be reached at {} by {}",
                self.cluster.address(),
                view.names_of(awaited)
            ));
        }

        if view.peers().any(|peer| view.has_called(peer)) {
            self.was_reached.store(true, Relaxed);
        } else if let Some(mismatch) = view.peers().find_map(|peer| view.mismatch(peer)) {
            return Err(format!("no other member reaches this node, and {mismatch}"));
        }
        Ok(())
    }
}
