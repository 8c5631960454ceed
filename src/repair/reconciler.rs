//! Takes the steps that need everyone's report: finishing a ring change, dropping a node that has left,
//! and starting a reaping round.
//!
//! This is no leader. Any node may take these steps, and several may at once. To save messages, the
//! voter with the lowest id that is up looks often, and the others seldom.

use std::collections::BTreeMap;
use std::sync::Arc;
use std::time::Duration;

use super::Repair;
use crate::cluster::ConfigProposer;
use crate::cluster::{Calls, View};
use crate::config::{ClusterConfig, MemberState};
use crate::env::Mark;
use crate::protocol::Quorum;
use crate::ring::NodeId;
use crate::transport::{Call, PeerRequest, PeerResponse, Report};

const REPORT_WAIT: Duration = Duration::from_secs(1);
const WHILE_CHANGING: Duration = Duration::from_millis(100);
const WHILE_REAPING: Duration = Duration::from_secs(1);
const OTHERWISE: Duration = Duration::from_secs(3);

pub type Reports = BTreeMap<NodeId, Report>;

impl Repair {
    /// The reports of the members that answer in time, this one's included.
    pub async fn reports(&self, view: &View) -> Reports {
        let (mut calls, mut reports) = (Calls::default(), Reports::new());
        let call = Call {
            config_version: view.config_version,
            fence: self.replica.fence(view),
            request: PeerRequest::Report,
        };
        view.peers()
            .filter(|&peer| view.is_alive(peer))
            .for_each(|peer| calls.send(&self.cluster, view, peer, &call));
        let deadline = self.cluster.env().now() + REPORT_WAIT;
        while let Ok(Some((peer, outcome))) =
            tokio::time::timeout_at(deadline, calls.next(&self.cluster)).await
        {
            if let Ok(PeerResponse::Report(report)) = outcome {
                self.replica.observe_gc_epoch(report.fence.gc_epoch);
                reports.insert(peer, *report);
            }
        }
        reports.insert(view.me, self.report(view));
        reports
    }

    pub(super) async fn steer_forever(self: Arc<Self>) {
        let (mut notifier, env) = (self.cluster.notifier().listen(), self.cluster.env());
        let mut next_look = env.now();
        loop {
            notifier
                .wait(next_look.saturating_duration_since(env.now()))
                .await;
            let Some(view) = self.cluster.view() else {
                next_look = env.now() + OTHERWISE;
                continue;
            };
            let is_first = view
                .voters()
                .into_iter()
                .find(|&voter| view.is_alive(voter))
                == Some(view.me);
            if is_first && !view.is_settled() {
                next_look = next_look.min(env.now() + WHILE_CHANGING);
            }
            if env.now() < next_look {
                continue;
            }
            let pause = match (view.is_settled(), is_first) {
                (true, true) => self.advance_gc_epoch(&view).await,
                (true, false) => OTHERWISE,
                (false, _) => {
                    self.advance_change(&view).await;
                    if is_first { WHILE_CHANGING } else { OTHERWISE }
                }
            };
            next_look = env.now() + env.about(pause);
        }
    }

    async fn advance_change(&self, view: &View) {
        let reports = self.reports(view).await;
        let (finish, drained) = (can_finish(view, &reports), drained(view, &reports));
        if !finish && drained.is_empty() {
            return;
        }
        let edit = |config: &mut ClusterConfig| {
            if config.ring_epoch == view.ring_epoch {
                config.members.retain(|node, _| !drained.contains(node));
                if finish {
                    config.finish_change();
                }
            }
            Ok(())
        };
        let decided = ConfigProposer::new(&self.cluster)
            .propose(edit)
            .await
            .is_ok();
        if decided && finish && view.present().any(|node| !is_filled(view, &reports, node)) {
            self.cluster.env().mark(Mark::ChangeFinishedWithoutMember);
        }
    }

    /// Says when to look again. Rounds run only while there is something to reap.
    async fn advance_gc_epoch(&self, view: &View) -> Duration {
        if !view.peers().all(|peer| view.is_alive(peer)) {
            return OTHERWISE;
        }
        let reports = self.reports(view).await;
        if reports
            .values()
            .all(|report| report.stats.is_none_or(|stats| stats.with_garbage == 0))
        {
            return OTHERWISE;
        }
        let fence = self.replica.fence(view);
        let done = |node| {
            reports
                .get(&node)
                .filter(|report| report.fence == fence)?
                .gc_epoch_done
                .as_ref()
        };
        if let Some(pulls) = view.present().map(done).collect::<Option<Vec<_>>>() {
            // What was pulled from an earlier run of a node says nothing about the disk that it has now.
            if pulls
                .into_iter()
                .flatten()
                .all(|(peer, boot)| reports.get(peer).is_some_and(|report| report.boot == *boot))
            {
                self.replica.observe_gc_epoch(fence.gc_epoch.next());
            } else {
                self.cluster.env().mark(Mark::GcEpochWaitedForRestart);
            }
        }
        WHILE_REAPING
    }
}

/// Whether the node has all its data for the change that is under way.
pub fn is_filled(view: &View, reports: &Reports, node: NodeId) -> bool {
    reports
        .get(&node)
        .is_some_and(|report| report.filled_for == view.ring_epoch)
}

/// A member that is down does not hold up a change, unless it is joining or some majority needs it.
fn can_finish(view: &View, reports: &Reports) -> bool {
    let Some(next) = &view.next else { return false };
    let filled = |node| is_filled(view, reports, node);
    let can_be_spared = |node| view.ring.contains(node) && !view.is_alive(node);
    let has_majority = |list: &[NodeId]| {
        list.iter().filter(|&&node| filled(node)).count() >= Quorum::Majority.of(list.len())
    };
    next.members()
        .iter()
        .all(|seat| filled(seat.node) || can_be_spared(seat.node))
        && view
            .shards()
            .filter_map(|(_, replicas)| replicas.moving_to())
            .all(has_majority)
}

/// The leavers that are out of the ring and hold nothing.
fn drained(view: &View, reports: &Reports) -> Vec<NodeId> {
    let is_empty = |report: &Report| {
        report.fence.ring_epoch == view.ring_epoch && report.stats.is_some() && report.strays == 0
    };
    let leavers = view
        .members
        .iter()
        .filter(|(_, member)| member.state == MemberState::Leaving)
        .map(|(&node, _)| node);
    leavers
        .filter(|&node| !view.ring.contains(node) && reports.get(&node).is_some_and(is_empty))
        .collect()
}
