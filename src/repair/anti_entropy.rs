//! Anti-entropy: pulls from every partner in turn, for ever.
//!
//! A *partner* is a peer that shares a shard with this node. Each node only pulls, and its partners
//! pull from it in their turn. The same pulls are this node's part of a GC epoch: see `reaping`.
//!
//! Across regions, the writes that are on their way make many shards differ all the time, and to compare those would
//! cost the long link more than the writes do. So after each pull from a far partner, this node rests.

use std::sync::Arc;
use std::time::Duration;

use super::context::{IDLE, RepairContext};
use super::pull::pull_shared;
use super::reaping;
use super::session::{Session, is_transient, lacked_room};
use super::state::LastPull;
use crate::cluster::{Failure, View};
use crate::env::Mark;
use crate::ring::NodeId;
use crate::transport::Fence;

/// The mean time between two pulls from one partner.
const PULL_INTERVAL: Duration = Duration::from_secs(5);
/// The pause after a transient failure.
const RETRY_PAUSE: Duration = Duration::from_millis(200);
/// The rest from a far partner, for each shard that had to be compared, and for each KiB that was fetched.
const REST_PER_SHARD: Duration = Duration::from_millis(100);
const REST_PER_KIB: Duration = Duration::from_millis(20);
const LONGEST_REST: Duration = Duration::from_secs(120);
/// A full disk rests this many times as long as its last pass took.
const REST_FACTOR: u32 = 10;

pub(super) async fn run(context: Arc<RepairContext>) {
    let mut listener = context.notifier().listen();
    loop {
        let began = context.env().now();
        let pause = match context.view() {
            Some(view) => run_pass(&context, &view).await,
            None => IDLE,
        };
        if context.state().lacks_room() {
            rest_while_full(&context, context.env().now() - began).await;
        }
        listener.wait(pause).await;
    }
}

/// Each pass fetches again all that a full disk has refused, which may be a great deal.
async fn rest_while_full(context: &RepairContext, last_pass: Duration) {
    let until = context.env().now() + PULL_INTERVAL + REST_FACTOR * last_pass;
    while context.replica().store().is_full() && context.env().now() < until {
        tokio::time::sleep(IDLE).await;
    }
}

/// Whether this node is in the ring of a formed cluster with all its copies in sync, or else why
/// not.
pub(super) fn check_full_replica(context: &RepairContext, view: &View) -> Result<(), String> {
    let rebuilding = context.replica().state().current().rebuild.len();
    if view.expected_nodes > 0 {
        Err(format!(
            "the cluster is forming, and needs {} nodes",
            view.expected_nodes
        ))
    } else if !view.ring.contains(view.me) {
        Err("it is not in the ring while it joins or leaves".into())
    } else if rebuilding > 0 {
        Err(format!(
            "rebuilding {rebuilding} partitions from the other replicas"
        ))
    } else {
        Ok(())
    }
}

/// Pulls from each live partner that is due, and returns the pause before the next pass.
async fn run_pass(context: &RepairContext, view: &Arc<View>) -> Duration {
    let fence = context.replica().fence(view);
    let mut partners = Vec::from_iter(view.partners());
    partners.sort_by_key(|&peer| view.is_far(peer));

    let mut must_retry = false;
    let mut lacks_room = false;
    for &peer in &partners {
        if view.is_alive(peer)
            && is_due(context, peer, fence)
            && let Err(failure) = pull_near_first(context, view, peer, &partners).await
        {
            must_retry |= is_transient(&failure);
            lacks_room |= lacked_room(context, &failure);
        }
    }
    context.state().set_lacks_room(lacks_room);
    if partners.is_empty() {
        ping_random_peer(context, view);
    }

    // A lasting failure does not count, or one broken partner would keep this node from being
    // ready.
    let replica = context.replica();
    if !must_retry && !replica.has_caught_up() && check_full_replica(context, view).is_ok() {
        replica.set_caught_up();
        tracing::info!("caught up with the other replicas");
    }
    reaping::finish_own_part(context, view, fence, &partners).await;

    if must_retry { RETRY_PAUSE } else { IDLE }
}

/// A new ring epoch or GC epoch makes every partner due at once.
fn is_due(context: &RepairContext, peer: NodeId, fence: Fence) -> bool {
    let last_pull = context.state().last_pull(peer);
    let now = context.env().now();
    last_pull.is_none_or(|it| it.next_due <= now || (it.fence != fence && it.rests_until <= now))
}

/// When a region has missed many writes, each of its nodes first fetches the shards in which it comes first there,
/// and then takes the others from its neighbours.
async fn pull_near_first(
    context: &RepairContext,
    view: &View,
    peer: NodeId,
    partners: &[NodeId],
) -> Result<(), Failure> {
    let is_neighbour = |node: &&NodeId| !view.is_far(**node) && view.is_alive(**node);
    let mut fetched = 0;
    if view.is_far(peer) && partners.iter().any(|node| is_neighbour(&node)) {
        let comes_first = |shard| {
            let replicas = view.replicas(shard).map(|it| it.current);
            replicas.unwrap_or_default().iter().find(is_neighbour) == Some(&view.me)
        };
        let turn = context.pull_turn().await;
        let pulled = pull_shared(Session::new(context, view, peer), comes_first).await;
        drop(turn);
        fetched = pulled.map_or(0, |it| it.bytes);
        if fetched > 0 {
            for &neighbour in partners.iter().filter(is_neighbour) {
                // What this leaves out comes from afar.
                let _ = pull_from(context, view, neighbour, 0).await;
            }
        }
    }
    pull_from(context, view, peer, fetched).await
}

/// `fetched` is the bytes that this turn has taken from the peer already.
async fn pull_from(
    context: &RepairContext,
    view: &View,
    peer: NodeId,
    fetched: u64,
) -> Result<(), Failure> {
    let _turn = context.pull_turn().await;
    let env = context.env();
    let session = Session::new(context, view, peer);
    let began = env.now();

    let pulled = pull_shared(session, |_| true)
        .await
        .inspect_err(|failure| {
            env.mark(Mark::PullFailed);
            tracing::debug!(peer = view.name_of(peer), %failure, "anti-entropy failed");
        })?;
    if pulled.bytes > 0 {
        env.mark(Mark::AntiEntropyPulled);
        tracing::debug!(
            peer = view.name_of(peer),
            bytes = pulled.bytes,
            "anti-entropy pulled"
        );
    }

    let mut rests_until = env.now();
    if view.is_far(peer) {
        let kib = ((fetched + pulled.bytes) >> 10).min(u32::MAX.into()) as u32;
        let rest = REST_PER_SHARD * pulled.compared as u32 + REST_PER_KIB * kib;
        rests_until += rest.min(LONGEST_REST);
    }
    let pull = LastPull {
        fence: session.fence,
        boot: pulled.boot,
        began,
        next_due: rests_until + env.about(PULL_INTERVAL),
        rests_until,
    };
    context.state().set_last_pull(peer, pull);
    Ok(())
}

/// A node learns that it was dropped from the cluster only from a reply. One that has no partners,
/// such as a leaver, must therefore call somebody.
fn ping_random_peer(context: &RepairContext, view: &Arc<View>) {
    let peers: Vec<NodeId> = view.peers().collect();
    let position = context.env().random() as usize % peers.len().max(1);
    if let Some(&peer) = peers.get(position) {
        context.cluster().ping(view, peer);
    }
}
