//! Pulls the shards that a ring change brings to this node, and those that it must rebuild.
//!
//! Either way the aim is to have every acknowledged write. Each is on a majority of the shard's
//! current replicas, so it is enough to pull from any majority whose copies are in sync. The fence
//! makes each source adopt this ring first, so it takes no more writes that pass this node by.
//!
//! For example, a shard moves from A, B, C to A, B, D while B is down. D pulls from A and C. A
//! write that B and C acknowledged reaches it through C.
//!
//! Across regions it also takes a majority in this node's own, where local writes are. Near sources come first,
//! so the far ones mostly have only hashes to send.
//!
//! A replica that was away while a change finished has forgotten nothing, so its own copy is one of
//! that majority. A copy that was lost or damaged is not.
//!
//! Where no such majority is left, all remaining copies are the best that there is. The node then
//! pulls from every member that is up, since a leaver or a fallback may have what the replicas lost.
//! If no replica is in sync and some records are in quarantine, it waits: see `stranded`.
//!
//! Only the data itself records how far a transfer has come. After a restart, the Merkle trees show
//! at once which shards are complete.

use std::collections::{BTreeMap, BTreeSet};
use std::sync::Arc;
use std::time::Duration;

use futures_util::future::join_all;
use tokio::time::timeout;

use super::context::{IDLE, RepairContext};
use super::pull::{CopyState, occupied_shards, pull_shards};
use super::report::{Reports, collect_reports, lacks_room};
use super::session::{FailedPeers, Session, lacked_room};
use super::state::{LACKS_ROOM, TaskStatus};
use crate::cluster::{OVERDUE, View};
use crate::config::Shard;
use crate::env::{Bug, Mark};
use crate::protocol::Quorum;
use crate::replica::{ReplicaState, Unchecked};
use crate::ring::{NodeId, ReplicaSet};
use crate::storage::Priority;
use crate::transport::Progress;

/// The disk is synced, and progress reported, after this many shards.
const SHARDS_PER_BATCH: usize = 32;
/// A peer that takes longer to list its occupied shards is asked about each shard.
const LISTING_TIMEOUT: Duration = Duration::from_millis(500);
/// The pause between two passes while there is work.
const BUSY_PAUSE: Duration = Duration::from_millis(250);
/// The pause while all that is left waits for the operator.
const STRANDED_PAUSE: Duration = Duration::from_secs(2);

pub(super) async fn run(context: Arc<RepairContext>) {
    let mut listener = context.notifier().listen();
    let mut pulled = Pulled::default();
    loop {
        let pause = run_pass_if_needed(&context, &mut pulled).await;
        listener.wait(pause).await;
    }
}

/// Returns the pause before the next look.
async fn run_pass_if_needed(context: &RepairContext, pulled: &mut Pulled) -> Duration {
    let state = context.replica().state().current();
    let view = context.view();
    let Some(view) = view.filter(|view| view.ring_epoch == state.fence.ring_epoch) else {
        return IDLE;
    };
    pulled.reset_if_outdated(&state);

    let is_for_ring_change = view.next.is_some() && state.filled_for != view.ring_epoch;
    if !is_for_ring_change && state.rebuild.is_empty() {
        *context.state().transfer_status() = TaskStatus::default();
        return IDLE;
    }

    let reports = if context.replica().store().is_full() {
        collect_reports(context, &view).await
    } else {
        Reports::new()
    };
    let _turn = context.pull_turn().await;
    let pass = Pass {
        context,
        view: &view,
        state: &state,
        is_for_ring_change,
        pulled,
        failed: FailedPeers::default(),
        reports,
        lacks_room: false,
    };
    pass.run().await
}

/// What the passes so far have pulled. It holds only until the ring changes or this node loses
/// data.
#[derive(Default)]
struct Pulled {
    ring_epoch: u64,
    losses: u64,
    /// For each shard, the peers that it was pulled from.
    sources: BTreeMap<Shard, BTreeMap<NodeId, CopyState>>,
    /// For the peers that have told, the shards that are not empty there. The others need no pull.
    occupied: BTreeMap<NodeId, BTreeSet<Shard>>,
    /// The shards that have enough sources, and are on disk.
    complete: BTreeSet<Shard>,
    bytes: u64,
}

/// Whether a shard was pulled from enough nodes.
#[derive(Clone, Copy, PartialEq, Eq)]
enum Completeness {
    Complete,
    LacksReplicas,
    /// The replicas make no majority that is in sync, and other members are yet to be asked.
    LacksOtherNodes,
    /// No replica is in sync, and some member has quarantined records.
    Stranded,
}

impl Pulled {
    fn reset_if_outdated(&mut self, state: &ReplicaState) {
        if self.ring_epoch != state.fence.ring_epoch || self.losses != state.losses {
            *self = Self {
                ring_epoch: state.fence.ring_epoch,
                losses: state.losses,
                ..Self::default()
            };
        }
    }
}

/// One try at all the shards that are not complete yet.
struct Pass<'a> {
    context: &'a RepairContext,
    view: &'a View,
    /// The replica's state when the pass began.
    state: &'a ReplicaState,
    /// A ring change is under way, and this node has yet to report that it has its data.
    is_for_ring_change: bool,
    pulled: &'a mut Pulled,
    failed: FailedPeers,
    /// The members' reports, if this node's disk is full.
    reports: Reports,
    /// Whether the disk has refused something that was pulled.
    lacks_room: bool,
}

impl Pass<'_> {
    /// Returns the pause before the next pass.
    async fn run(mut self) -> Duration {
        let context = self.context;
        let mut wanted = self.select_shards();
        let total = wanted.len() + self.pulled.complete.len();
        self.list_occupied().await;
        self.commit_batch(&wanted).await;
        wanted.retain(|shard| !self.pulled.complete.contains(shard));
        wanted.sort_by_cached_key(|&shard| self.neighbours_ahead(shard).len());

        for batch in wanted.chunks(SHARDS_PER_BATCH) {
            context.state().transfer_status().progress = Some(self.progress(total));
            self.pull_batch(batch).await;
            self.commit_batch(batch).await;
        }

        let is_stranded = |&&shard: &&Shard| self.completeness(shard) == Completeness::Stranded;
        let stranded = wanted.iter().filter(is_stranded).count() as u64;
        let progress = self.progress(total);
        let troubles = if self.lacks_room && progress.done < progress.total {
            vec![LACKS_ROOM.into()]
        } else {
            self.failed.into_troubles()
        };
        *context.state().transfer_status() = TaskStatus {
            progress: Some(progress),
            troubles,
        };
        if progress.done == progress.total {
            if self.is_for_ring_change {
                context.replica().state().finish_transfer(self.state);
            }
            context.notifier().notify();
        } else if progress.done + stranded == progress.total {
            context.env().mark(Mark::ShardStranded);
            return STRANDED_PAUSE;
        }
        BUSY_PAUSE
    }

    /// Returns the shards to pull, and calls off the rebuild of those that are no longer this
    /// node's, or whose namespace is gone.
    fn select_shards(&self) -> Vec<Shard> {
        let me = self.view.me;
        let mut wanted = Vec::new();
        let is_dropped = |&shard: &Shard| self.view.replicas(shard).is_none();
        let mut not_ours = Vec::from_iter(self.state.rebuild.iter().copied().filter(is_dropped));
        for (shard, replicas) in self.view.shards() {
            if self.pulled.complete.contains(&shard) {
                continue;
            }
            let is_rebuilding = self.state.rebuild.contains(&shard);
            let is_arriving = self.is_for_ring_change
                && replicas.moving_to().is_some_and(|next| next.contains(&me));
            if is_rebuilding && !replicas.contains(me) {
                not_ours.push(shard);
            } else if is_rebuilding || is_arriving {
                wanted.push(shard);
            }
        }

        self.context
            .replica()
            .state()
            .finish_rebuild(self.state, &not_ours);
        wanted
    }

    async fn list_occupied(&mut self) {
        let Self { context, view, .. } = *self;
        if view.level.is_first() {
            return;
        }
        let now = context.env().now();
        let is_to_be_asked =
            |peer: &NodeId| view.is_prompt(*peer, now) && !self.pulled.occupied.contains_key(peer);
        let ask = async |peer| {
            let listing = occupied_shards(Session::new(context, view, peer));
            let shards = timeout(LISTING_TIMEOUT, listing).await.ok()?.ok()?;
            Some((peer, BTreeSet::from_iter(shards)))
        };
        let listings = join_all(view.peers().filter(is_to_be_asked).map(ask)).await;
        self.pulled.occupied.extend(listings.into_iter().flatten());
    }

    /// Pulls from one peer after another, until each shard has enough sources.
    async fn pull_batch(&mut self, batch: &[Shard]) {
        let peers = self.peers_by_health();
        for &peer in peers.iter().filter(|&&peer| self.view.is_alive(peer)) {
            let mut shards = batch.to_vec();
            shards.retain(|&shard| self.neighbours_ahead(shard).first() == Some(&peer));
            self.pull_from(peer, &shards).await;
        }
        for &peer in &peers {
            let mut shards = batch.to_vec();
            shards.retain(|&shard| self.needs_replica(shard, peer));
            self.pull_from(peer, &shards).await;
        }
        for &peer in &peers {
            let mut shards = batch.to_vec();
            shards.retain(|&shard| self.needs_other_node(shard, peer));
            let bytes_before = self.pulled.bytes;
            self.pull_from(peer, &shards).await;
            if self.pulled.bytes > bytes_before {
                self.context.env().mark(Mark::PulledFromStrays);
            }
        }
    }

    async fn pull_from(&mut self, peer: NodeId, shards: &[Shard]) {
        if shards.is_empty() || self.failed.contains(peer) {
            return;
        }
        let session = Session::new(self.context, self.view, peer);
        match pull_shards(session, shards, Priority::Transfer).await {
            Ok(result) => {
                self.pulled.bytes += result.bytes;
                for (&shard, source) in shards.iter().zip(result.copies) {
                    self.pulled
                        .sources
                        .entry(shard)
                        .or_default()
                        .insert(peer, source);
                }
            }
            Err(failure) => {
                self.context.env().mark(Mark::PullFailed);
                self.lacks_room |= lacked_room(self.context, &failure);
                let what_failed = format!("cannot copy from {}", self.view.name_of(peer));
                self.failed.add(peer, &what_failed, &failure);
            }
        }
    }

    /// Syncs the disk, and only then counts the shards that have enough sources as complete.
    async fn commit_batch(&mut self, batch: &[Shard]) {
        let replica = self.context.replica();
        let mut complete = batch.to_vec();
        complete.retain(|&shard| self.completeness(shard) == Completeness::Complete);
        if complete.is_empty() || replica.store().sync_all().await.is_err() {
            return;
        }

        if complete
            .iter()
            .any(|shard| self.state.rebuild.contains(shard))
        {
            self.context.env().mark(Mark::Rebuilt);
        }
        // The remaining copies may each have a part of a collection.
        for &shard in complete.iter().filter(|&&shard| !self.has_majority(shard)) {
            let unchecked = replica.collections().unchecked();
            unchecked.note(shard, Unchecked::Everything);
        }
        replica.state().release_quarantined(self.state, &complete);
        replica.state().finish_rebuild(self.state, &complete);
        self.pulled.complete.extend(complete);
    }

    /// The peers that answer promptly come first, the near ones before the far, and those that are down last.
    ///
    /// A full disk prefers the peers that lack writes themselves. They have the least to add, where
    /// the last one with room also holds every write that failed for want of a quorum.
    fn peers_by_health(&self) -> Vec<NodeId> {
        let now = self.context.env().now();
        let mut peers: Vec<NodeId> = self.view.peers().collect();
        peers.sort_by_key(|&peer| {
            let is_down = !self.view.is_alive(peer);
            let is_late = self.view.silence(peer, now) >= OVERDUE;
            (
                is_down,
                is_late,
                self.view.is_far(peer),
                !lacks_room(&self.reports, peer),
            )
        });
        peers
    }

    /// For a shard that is new to this node's region: its replicas here that come before this node. Each node first
    /// fetches the shards in which none does, and takes the others from those, so that most cross the long link once.
    fn neighbours_ahead(&self, shard: Shard) -> Vec<NodeId> {
        let view = self.view;
        let is_new_here = |it: &ReplicaSet| it.current.iter().all(|&node| view.is_far(node));
        let next = view
            .replicas(shard)
            .filter(is_new_here)
            .and_then(|it| it.next);
        let near = next
            .unwrap_or_default()
            .iter()
            .filter(|&&node| !view.is_far(node));
        near.copied().take_while(|&node| node != view.me).collect()
    }

    /// Whether a pull from this replica would bring the shard closer to complete.
    fn needs_replica(&self, shard: Shard, peer: NodeId) -> bool {
        self.current_replicas(shard).contains(&peer)
            && self.source(shard, peer) != Some(CopyState::InSync)
            && self.completeness(shard) != Completeness::Complete
    }

    /// The same for a node that is no replica. It is asked only once the replicas fall short.
    fn needs_other_node(&self, shard: Shard, peer: NodeId) -> bool {
        !self.current_replicas(shard).contains(&peer)
            && self.view.is_alive(peer)
            && matches!(
                self.source(shard, peer),
                None | Some(CopyState::Quarantined)
            )
            && matches!(
                self.completeness(shard),
                Completeness::LacksOtherNodes | Completeness::Stranded
            )
    }

    /// How many of the shard's sources are replicas that are in sync.
    fn in_sync(&self, shard: Shard) -> usize {
        let is_in_sync = |&&node: &&NodeId| self.source(shard, node) == Some(CopyState::InSync);
        self.current_replicas(shard)
            .iter()
            .filter(is_in_sync)
            .count()
    }

    fn has_majority(&self, shard: Shard) -> bool {
        let view = self.view;
        let Some(replicas) = view.replicas(shard).filter(|_| self.in_sync(shard) > 0) else {
            return false;
        };
        // A copy that only missed a ring change completes a majority, but may itself be empty.
        let counts = |node| {
            self.source(shard, node) == Some(CopyState::InSync)
                || (node == view.me && self.state.intact.contains(&shard))
        };
        if self.context.env().planted(Bug::PullFromAnyMajority) {
            return ReplicaSet::of(replicas.current).have_quorum(Quorum::Majority, counts);
        }
        view.have_every_write(replicas, view.region, counts)
    }

    fn completeness(&self, shard: Shard) -> Completeness {
        if self.has_majority(shard) {
            return Completeness::Complete;
        }

        let (view, replicas) = (self.view, self.current_replicas(shard));
        let is_unasked = |node| self.source(shard, node).is_none();
        let is_quarantined = |node| self.source(shard, node) == Some(CopyState::Quarantined);
        if replicas
            .iter()
            .any(|&node| view.is_present(node) && is_unasked(node))
        {
            Completeness::LacksReplicas
        } else if view
            .peers()
            .any(|peer| view.is_alive(peer) && is_unasked(peer))
        {
            Completeness::LacksOtherNodes
        } else if self.in_sync(shard) == 0
            && view.present().any(is_quarantined)
            && !self.context.env().planted(Bug::RebuildFromNothing)
        {
            Completeness::Stranded
        } else {
            Completeness::Complete
        }
    }

    /// `None` if this node has yet to pull the other's copy. Its own needs no pull.
    fn source(&self, shard: Shard, node: NodeId) -> Option<CopyState> {
        if node != self.view.me {
            let is_empty = |occupied: &BTreeSet<Shard>| !occupied.contains(&shard);
            let pulled = self
                .pulled
                .sources
                .get(&shard)
                .and_then(|it| it.get(&node).copied());
            pulled.or_else(|| {
                self.pulled
                    .occupied
                    .get(&node)
                    .is_some_and(is_empty)
                    .then_some(CopyState::InSync)
            })
        } else if self.state.quarantined.contains_key(&shard) {
            Some(CopyState::Quarantined)
        } else if self.state.rebuild.contains(&shard) {
            Some(CopyState::Rebuilding)
        } else {
            Some(CopyState::InSync)
        }
    }

    fn current_replicas(&self, shard: Shard) -> &[NodeId] {
        let replicas = self.view.replicas(shard);
        replicas
            .map(|replicas| replicas.current)
            .unwrap_or_default()
    }

    fn progress(&self, total: usize) -> Progress {
        Progress {
            done: self.pulled.complete.len() as u64,
            total: total as u64,
            bytes: self.pulled.bytes,
        }
    }
}
