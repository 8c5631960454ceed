//! Repair as the node sees it: it starts the tasks, and asks how they are doing.

use std::sync::Arc;
use std::time::Duration;

use tokio::time::Instant;

use super::context::RepairContext;
use super::report::{self, Reports};
use super::survey::{Survey, survey};
use super::{
    anti_entropy, erase, handoff, hinted_handoff, indexes, key_index, load, purge, reaping,
    reconciler, scrub, stranded, transfer,
};
use crate::cluster::View;
use crate::config::Shard;
use crate::replica::Replica;
use crate::ring::NodeId;
use crate::transport::{BootId, Report};

pub struct Repair {
    context: Arc<RepairContext>,
    started: Instant,
}

impl Repair {
    /// The tasks together move at most `transfer_rate` bytes in a second.
    pub fn new(replica: Arc<Replica>, transfer_rate: u64) -> Arc<Self> {
        Arc::new(Self {
            started: replica.env().now(),
            context: Arc::new(RepairContext::new(replica, transfer_rate)),
        })
    }

    /// Spawns the tasks, which run as long as the node does.
    pub fn start(&self) {
        let env = self.context.env();
        let context = || self.context.clone();
        env.spawn(load::run(context()));
        env.spawn(transfer::run(context()));
        env.spawn(anti_entropy::run(context()));
        env.spawn(hinted_handoff::run(context()));
        env.spawn(handoff::run(context()));
        env.spawn(reaping::run(context()));
        env.spawn(erase::run(context()));
        env.spawn(scrub::run(context()));
        env.spawn(purge::run(context()));
        env.spawn(key_index::run(context()));
        env.spawn(indexes::run(context()));
        env.spawn(stranded::run(context()));
        env.spawn(reconciler::run(context()));
        let context = context();
        env.spawn(async move { context.replica().records().make_shortcuts_forever().await });
    }

    /// This node's report.
    pub fn report(&self, view: &View) -> Report {
        report::local_report(&self.context, view)
    }

    /// The reports of the members that answer in time, this node's included.
    pub async fn reports(&self, view: &View) -> Reports {
        report::collect_reports(&self.context, view).await
    }

    /// Asks every member that is up about its copies of all shards.
    pub async fn survey(&self, view: &View) -> Survey {
        let shards: Vec<Shard> = view.shards().map(|(shard, _)| shard).collect();
        survey(&self.context, view, &shards).await
    }

    /// Begins to take back this node's quarantined records of these shards. A restart ends that.
    pub fn take_back(&self, shards: Vec<Shard>) {
        let state = self.context.replica().state().current();
        self.context.state().take_back(&state, shards);
        self.context.notifier().notify();
    }

    /// For how many shards this node has quarantined records that may still be needed.
    pub fn quarantined_shards(&self) -> usize {
        self.context.replica().state().current().quarantined.len()
    }

    /// Whether this node has caught up since it started, or else what it waits for.
    pub fn readiness(&self, view: &View) -> Result<(), String> {
        if self.context.replica().has_caught_up() {
            return Ok(());
        }
        anti_entropy::check_full_replica(&self.context, view)?;
        Err("comparing its data with the other replicas".into())
    }

    /// The longest time since anti-entropy pulled from any partner. For a partner that it has never
    /// pulled from, that is the time since this node started.
    pub fn comparison_age(&self, view: &View) -> Option<Duration> {
        let partners = view.partners();
        let state = self.context.state();
        let pulled_at = |peer| {
            state
                .last_pull(peer)
                .map_or(self.started, |pull| pull.began)
        };
        let oldest = partners.into_iter().map(pulled_at).min()?;
        Some(self.context.env().now() - oldest)
    }

    /// Records which process a peer runs. One that has restarted may have another disk, so
    /// anti-entropy pulls from it again at once.
    pub fn observe_boot(&self, peer: NodeId, boot: BootId) {
        let now = self.context.env().now();
        self.context
            .state()
            .pull_again_if_restarted(peer, boot, now);
    }

    /// Forgets what was done in a cluster that this node has given up.
    pub fn reset(&self) {
        *self.context.state() = Default::default();
    }
}
