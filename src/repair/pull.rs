//! Takes from a peer whatever it has and this node lacks.
//!
//! The two walk down their Merkle trees, and stop wherever the hashes agree, so the traffic follows
//! the size of the difference. There are three levels: groups of shards, the root of each shard,
//! and its 64 leaves. For the leaves that differ, this node sends the digests of its records, and
//! the peer answers with its other records.
//!
//! The trees need never become equal, since writes go on. Once a pull is complete, this node has
//! all that the peer had when it began.
//!
//! A full disk refuses some records, and the pull then fails. Anti-entropy's goes on to the end
//! first, since the deletes that it brings are what frees the disk.

use std::sync::atomic::{AtomicBool, Ordering::Relaxed};

use futures_util::future::try_join_all;

use super::session::Session;
use super::throttle::{VISIT_COST, cost_of};
use crate::cluster::Failure;
use crate::config::Shard;
use crate::env::Bug;
use crate::replica::{GROUPS, group_of};
use crate::storage::Reader;
use crate::storage::{DiskError, Priority};
use crate::transport::{BootId, PeerError, PeerResponse, ReplicaRequest, ShardRoot, Span};
use crate::version::{Kind, Records};

const SHARDS_AT_ONCE: usize = 4;
/// A leaf may differ only because a write is in flight. In a shard with more records than this, to
/// compare the leaves a second time is cheaper than to read the shard for nothing.
const COMPARE_TWICE_ABOVE: u64 = 128;
/// The hash of a root or a leaf with no records under it.
const EMPTY: u64 = 0;

/// What came of [`pull_shared`].
pub(super) struct SharedPull {
    /// The peer's process when the pull began.
    pub boot: BootId,
    /// How many shards had to be compared one by one.
    pub compared: usize,
    /// The size of the records that changed this node's copies.
    pub bytes: u64,
}

/// What came of [`pull_shards`].
pub(super) struct PullResult {
    /// For each shard, the state of the peer's copy.
    pub copies: Vec<CopyState>,
    /// The size of the records that changed this node's copies.
    pub bytes: u64,
}

/// How far one node's copy of a shard can be trusted.
#[derive(Clone, Copy, PartialEq, Eq)]
pub(super) enum CopyState {
    InSync,
    Rebuilding,
    /// It is rebuilding, and the node has quarantined records that may be the only ones left.
    Quarantined,
}

impl CopyState {
    pub fn of(root: &ShardRoot) -> Self {
        if root.in_sync {
            Self::InSync
        } else if *root == ShardRoot::QUARANTINED {
            Self::Quarantined
        } else {
            Self::Rebuilding
        }
    }
}

/// How one pull fares on this node's disk.
struct Intake {
    priority: Priority,
    has_skipped: AtomicBool,
}

struct PeerRoots {
    roots: Vec<ShardRoot>,
    /// How often the peer has lost data.
    losses: u64,
}

/// Pulls the chosen ones of the shards of which both nodes are replicas.
pub(super) async fn pull_shared(
    session: Session<'_>,
    is_chosen: impl Fn(Shard) -> bool,
) -> Result<SharedPull, Failure> {
    let Session {
        context,
        view,
        peer,
        ..
    } = session;
    let request = ReplicaRequest::Groups(context.cluster().boot_id());
    let PeerResponse::Groups {
        boot,
        hashes: theirs,
        ..
    } = session.ask(request).await?
    else {
        return Err(Failure::garbled());
    };
    if theirs.len() != GROUPS {
        return Err(Failure::garbled());
    }

    let ours = context.replica().trees().group_hashes(view, peer)?;
    let differs = |shard: &Shard| ours[group_of(*shard)] != theirs[group_of(*shard)];
    let mut shards = if ours == theirs {
        Vec::new()
    } else if view.level.is_first() {
        view.shared_with(peer).collect()
    } else {
        occupied_shards(session).await?
    };
    shards.retain(|shard| differs(shard) && view.shares(*shard, peer) && is_chosen(*shard));
    let mut pull = SharedPull {
        boot,
        bytes: 0,
        compared: shards.len(),
    };
    if !shards.is_empty() {
        pull.bytes = pull_shards(session, &shards, Priority::AntiEntropy)
            .await?
            .bytes;
    }
    Ok(pull)
}

/// Pulls these shards.
pub(super) async fn pull_shards(
    session: Session<'_>,
    shards: &[Shard],
    priority: Priority,
) -> Result<PullResult, Failure> {
    let trees = session.context.replica().trees();
    let PeerRoots { roots, losses } = peer_roots(session, shards).await?;
    let mut differing = Vec::new();
    for (&shard, theirs) in shards.iter().zip(&roots) {
        let ours = trees.summary(shard).ok_or(PeerError::Loading)?;
        if theirs.hash != EMPTY && theirs.hash != ours.root {
            differing.push((shard, ours.stats.records));
        }
    }

    let intake = Intake {
        priority,
        has_skipped: false.into(),
    };
    let mut bytes = 0;
    for batch in differing.chunks(session.shards_at_once(SHARDS_AT_ONCE)) {
        let pulls: Vec<_> = batch
            .iter()
            .map(|&(shard, own_records)| pull_shard(session, shard, own_records, &intake))
            .collect();
        bytes += try_join_all(pulls).await?.into_iter().sum::<u64>();
    }

    if intake.has_skipped.into_inner() {
        return Err(PeerError::Disk(DiskError::Full).into());
    }

    // The peer may have found damage while it read, in a copy that it had called in sync. Or it has
    // restarted, and presumes a higher ballot.
    if !differing.is_empty() && peer_roots(session, &[]).await?.losses != losses {
        return Err(PeerError::Loading.into());
    }
    let copies = roots.iter().map(CopyState::of).collect();
    Ok(PullResult { copies, bytes })
}

/// The shards of which the peer's copy is anything but empty and in sync. It needs level 2.
pub(super) async fn occupied_shards(session: Session<'_>) -> Result<Vec<Shard>, Failure> {
    match session.ask(ReplicaRequest::Occupied).await? {
        PeerResponse::Occupied {
            shards,
            presumed_ballot,
        } => {
            presume(session, presumed_ballot);
            Ok(shards)
        }
        _ => Err(Failure::garbled()),
    }
}

async fn peer_roots(session: Session<'_>, shards: &[Shard]) -> Result<PeerRoots, Failure> {
    match session.ask(ReplicaRequest::Roots(shards.to_vec())).await? {
        PeerResponse::Roots {
            roots,
            losses,
            presumed_ballot,
        } if roots.len() == shards.len() => {
            presume(session, presumed_ballot);
            Ok(PeerRoots { roots, losses })
        }
        _ => Err(Failure::garbled()),
    }
}

/// The ballot stands for the promises that a crash has taken from the peer's records.
fn presume(session: Session<'_>, ballot: u64) {
    let records = session.context.replica().records();
    records.ballot_ceiling().presume(ballot);
}

/// Pulls a shard whose roots differ. Returns the size of the records that changed this node's copy.
async fn pull_shard(
    session: Session<'_>,
    shard: Shard,
    own_records: u64,
    intake: &Intake,
) -> Result<u64, Failure> {
    let mut span = Span::all_of(shard);
    if own_records > 0 {
        span.leaves = differing_leaves(session, shard).await?;
    }
    if own_records > COMPARE_TWICE_ABOVE && span.leaves != 0 {
        span.leaves &= differing_leaves(session, shard).await?;
    }
    if span.leaves == 0 {
        return Ok(0);
    }
    fetch_span(session, span, intake).await
}

/// One bit for each leaf in which the peer may have something new.
async fn differing_leaves(session: Session<'_>, shard: Shard) -> Result<u64, Failure> {
    let response = session.ask(ReplicaRequest::Leaves(shard)).await?;
    let trees = session.context.replica().trees();
    let ours = trees.leaves(shard).ok_or(PeerError::Loading)?;
    let theirs = match response {
        PeerResponse::Leaves(theirs) if theirs.len() == ours.len() => theirs,
        _ => return Err(Failure::garbled()),
    };

    let differs = |&leaf: &usize| theirs[leaf] != EMPTY && theirs[leaf] != ours[leaf];
    Ok((0..ours.len()).filter(differs).map(|leaf| 1 << leaf).sum())
}

/// Fetches and merges, chunk by chunk, the peer's records in a span that differ from this node's.
async fn fetch_span(session: Session<'_>, mut span: Span, intake: &Intake) -> Result<u64, Failure> {
    let context = session.context;
    let replica = context.replica();
    let mut bytes = 0;
    loop {
        // The request ends where our digests end, or the peer would send records that we have.
        let ours = replica.walker().digests(session.fence, &span).await?;
        let request = ReplicaRequest::Fetch {
            span: Span {
                until: ours.resume.clone(),
                ..span.clone()
            },
            known: ours.items.into_iter().map(|(_, digest)| digest).collect(),
        };
        let PeerResponse::Chunk {
            mut records,
            resume,
        } = session.ask(request).await?
        else {
            return Err(Failure::garbled());
        };
        if session.view.next.is_some() && context.env().planted(Bug::LoseAcceptorState) {
            strip_acceptor_state(&mut records);
        }

        let stored = replica.records();
        let places = Vec::from_iter(records.iter().map(|(address, _)| (span.shard, address)));
        let loads = stored.preload(Reader::Background, places).await;
        for (address, record) in &records {
            match stored
                .merge(session.fence, span.shard, address, record, intake.priority)
                .await
            {
                Ok(true) => bytes += (address.as_bytes().len() + record.size()) as u64,
                Ok(false) => {}
                Err(PeerError::Disk(DiskError::Full))
                    if intake.priority == Priority::AntiEntropy =>
                {
                    intake.has_skipped.store(true, Relaxed);
                }
                Err(refusal) => return Err(refusal.into()),
            }
        }
        drop(loads);
        replica.store().keep_pace().await.map_err(PeerError::from)?;
        let cost = cost_of(&records) + ours.visited * VISIT_COST;
        context.transfer_throttle().spend(cost).await;

        span.after = resume.or(ours.resume);
        if span.after.is_none() {
            return Ok(bytes);
        }
    }
}

/// Only for a planted bug, which the simulator must catch.
fn strip_acceptor_state(records: &mut Records) {
    records.retain(|(address, _)| !address.is(Kind::BallotFloor));
    for (_, record) in records {
        record.forget_acceptor_state();
    }
}
