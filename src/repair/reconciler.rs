//! Takes the steps that need all members' reports: finishing a ring change, dropping a member that
//! has left, and starting a GC epoch.
//!
//! This is no leader: it is safe for any node to take these steps, and for several at once. Only to
//! save messages, one node does most of the work. That *primary* is the voter with the lowest id
//! that is up, as each node sees it. The others seldom look at a ring change, and leave GC epochs
//! to it.

use std::sync::Arc;
use std::time::Duration;

use super::context::RepairContext;
use super::reaping;
use super::report::{Reports, collect_reports, has_finished_transfer, lacks_room};
use crate::cluster::{ConfigProposer, View};
use crate::config::{ClusterConfig, MemberState};
use crate::env::{Bug, Env, Mark};
use crate::ring::NodeId;
use crate::transport::Report;

/// How often the primary looks while the ring changes.
const RING_CHANGE_INTERVAL: Duration = Duration::from_millis(100);
/// How often the primary looks while there is something to reap.
const REAPING_INTERVAL: Duration = Duration::from_secs(1);
/// How often a node looks otherwise.
const IDLE_INTERVAL: Duration = Duration::from_secs(3);

pub(super) async fn run(context: Arc<RepairContext>) {
    let mut listener = context.notifier().listen();
    let env = context.env();
    let mut next_look = env.now();
    loop {
        listener
            .wait(next_look.saturating_duration_since(env.now()))
            .await;
        let Some(view) = context.view() else {
            next_look = env.now() + IDLE_INTERVAL;
            continue;
        };

        // A notification does not cause a look, but may bring word of a ring change.
        if is_primary(&view) && !view.is_settled() {
            next_look = next_look.min(env.now() + RING_CHANGE_INTERVAL);
        }
        if env.now() >= next_look {
            let interval = look(&context, &view).await;
            next_look = env.now() + env.about(interval);
        }
    }
}

fn is_primary(view: &View) -> bool {
    let first_live_voter = view
        .voters()
        .into_iter()
        .find(|&voter| view.is_alive(voter));
    first_live_voter == Some(view.me)
}

/// Takes the next step if the cluster is ready for it, and returns when to look again.
async fn look(context: &RepairContext, view: &View) -> Duration {
    let is_primary = is_primary(view);
    if !view.is_settled() {
        advance_ring_change(context, view).await;
        return if is_primary {
            RING_CHANGE_INTERVAL
        } else {
            IDLE_INTERVAL
        };
    }

    // A GC epoch needs every member, and is worth running only while there is something to reap.
    if !is_primary || !view.peers().all(|peer| view.is_alive(peer)) {
        return IDLE_INTERVAL;
    }
    let reports = collect_reports(context, view).await;
    let has_garbage = |report: &Report| report.stats.is_some_and(|stats| stats.with_garbage > 0);
    if !reports.values().any(has_garbage) {
        return IDLE_INTERVAL;
    }
    reaping::advance_if_finished(context, view, &reports);
    REAPING_INTERVAL
}

/// Finishes the ring change if its data has moved, and drops the leavers that hold nothing.
async fn advance_ring_change(context: &RepairContext, view: &View) {
    let reports = collect_reports(context, view).await;
    let can_finish = can_finish_change(context.env(), view, &reports);
    let drained = drained_leavers(view, &reports);
    if !can_finish && drained.is_empty() {
        return;
    }

    let edit = |config: &mut ClusterConfig| {
        // The reports say nothing about a ring that was planned since.
        if config.ring_epoch == view.ring_epoch {
            drained.iter().for_each(|&node| config.drop_leaver(node));
            if can_finish {
                config.finish_change();
            }
        }
        Ok(())
    };
    let outcome = ConfigProposer::new(context.cluster()).propose(edit).await;

    let is_left_behind = |node| !has_finished_transfer(view, &reports, node);
    if outcome.is_ok() && can_finish && view.present().any(is_left_behind) {
        context.env().mark(Mark::ChangeFinishedWithoutMember);
    }
}

/// Whether the next ring's members have their data. One that is down, or has no room for its data,
/// does not hold up the change unless it is joining or some shard's majority needs it. A full disk
/// can drop its former shards only once the change is over.
fn can_finish_change(env: &Env, view: &View, reports: &Reports) -> bool {
    let Some(next) = &view.next else {
        return false;
    };
    let has_data = |node| has_finished_transfer(view, reports, node);
    let is_full = |node| lacks_room(reports, node) && !env.planted(Bug::WaitForFullDisk);
    let can_be_spared = |node| view.ring.contains(node) && (!view.is_alive(node) || is_full(node));

    let mut members = next.members().iter().map(|member| member.node);
    members.all(|node| has_data(node) || can_be_spared(node))
        && view
            .replica_sets()
            .all(|replicas| view.can_take_over(replicas, has_data))
}

/// The leaving members that are out of the ring, and have handed off all their data.
fn drained_leavers(view: &View, reports: &Reports) -> Vec<NodeId> {
    let holds_nothing = |report: &Report| {
        report.fence.ring_epoch == view.ring_epoch && report.stats.is_some() && report.strays == 0
    };
    view.members
        .iter()
        .filter(|(_, member)| member.state == MemberState::Leaving)
        .map(|(&node, _)| node)
        .filter(|&node| !view.ring.contains(node) && reports.get(&node).is_some_and(holds_nothing))
        .collect()
}
