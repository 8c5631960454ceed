//! Taking from a peer whatever it has and this node lacks.
//!
//! The two walk down their Merkle trees (groups of shards, shards, leaves) and stop wherever the hashes
//! agree, so the traffic follows the size of the difference. The trees need never become equal: once
//! a pull is through, this node has all that the peer had when it began.

use std::time::Duration;

use futures_util::future::try_join_all;

use super::RepairScope;
use super::throttle::{LOOK_COST, cost_of};
use crate::cluster::Failure;
use crate::config::Shard;
use crate::env::Bug;
use crate::replica::{GROUPS, group_of};
use crate::transport::ShardRoot;
use crate::transport::{BootId, PeerError, PeerResponse, ReplicaRequest, Span};
use crate::version::Kind;

const SHARDS_AT_ONCE: usize = 4;
/// In a shard with more records, asking again is cheaper than a scan for a write that was in flight.
const WORTH_A_SECOND_LOOK: u64 = 128;

/// What a pull brought.
#[derive(Default)]
pub(super) struct PullResult {
    /// For each shard, whether the peer's copy was whole.
    pub in_sync: Vec<bool>,
    /// The size of the records that were news.
    pub bytes: u64,
}

impl RepairScope<'_> {
    /// Pulls every shard that the two share, and says which run of the peer that began with.
    pub(super) async fn pull_shared(&self) -> Result<(BootId, PullResult), Failure> {
        let asked = self.repair.cluster.env().wall();
        let (boot, theirs) = match self
            .ask(ReplicaRequest::Groups(self.repair.cluster.boot_id()))
            .await?
        {
            PeerResponse::Groups {
                boot,
                hashes: sums,
                clock: wall,
            } if sums.len() == GROUPS => {
                // It read its clock at some time between our two readings.
                let skew = asked
                    .0
                    .saturating_sub(wall.0)
                    .max(wall.0.saturating_sub(self.repair.cluster.env().wall().0));
                self.repair
                    .repair_state
                    .lock()
                    .skews
                    .insert(self.peer, Duration::from_micros(skew));
                (boot, sums)
            }
            _ => return Err(Failure::garbled()),
        };
        let ours = self
            .repair
            .replica
            .trees()
            .group_hashes(self.view, self.peer)?;
        let differs = |shard: &Shard| ours[group_of(*shard)] != theirs[group_of(*shard)];
        let shards: Vec<Shard> = self.view.shared_with(self.peer).filter(differs).collect();
        Ok((
            boot,
            if shards.is_empty() {
                PullResult::default()
            } else {
                self.pull(&shards).await?
            },
        ))
    }

    pub(super) async fn pull(&self, shards: &[Shard]) -> Result<PullResult, Failure> {
        let (roots, losses) = self.roots(shards).await?;
        let mut differing = Vec::new();
        for (&shard, &ShardRoot { hash: root, .. }) in shards.iter().zip(&roots) {
            let ours = self
                .repair
                .replica
                .trees()
                .summary(shard)
                .ok_or(PeerError::Loading)?;
            if root != 0 && root != ours.root {
                differing.push((shard, ours.stats.records));
            }
        }
        let mut bytes = 0;
        for some in differing.chunks(SHARDS_AT_ONCE) {
            let pulls: Vec<_> = some
                .iter()
                .map(|&(shard, held)| self.pull_shard(shard, held))
                .collect();
            bytes += try_join_all(pulls).await?.into_iter().sum::<u64>();
        }
        // A copy that passed for whole may have turned out to be damaged as it was read.
        if !differing.is_empty() && self.roots(&[]).await?.1 != losses {
            return Err(PeerError::Loading.into());
        }
        Ok(PullResult {
            in_sync: roots.into_iter().map(|root| root.in_sync).collect(),
            bytes,
        })
    }

    async fn roots(&self, shards: &[Shard]) -> Result<(Vec<ShardRoot>, u64), Failure> {
        match self.ask(ReplicaRequest::Roots(shards.to_vec())).await? {
            PeerResponse::Roots { roots, losses } if roots.len() == shards.len() => {
                Ok((roots, losses))
            }
            _ => Err(Failure::garbled()),
        }
    }

    async fn pull_shard(&self, shard: Shard, held: u64) -> Result<u64, Failure> {
        let replica = &self.repair.replica;
        let mut span = Span::all_of(shard);
        if held > 0 {
            span.leaves = self.differing_leaves(shard).await?;
        }
        if held > WORTH_A_SECOND_LOOK && span.leaves != 0 {
            span.leaves &= self.differing_leaves(shard).await?;
        }
        let mut bytes = 0;
        while span.leaves != 0 {
            let ours = replica.walker().digests(self.fence, &span)?;
            let known = ours.items.into_iter().map(|(_, digest)| digest).collect();
            let request = ReplicaRequest::Fetch {
                span: Span {
                    until: ours.resume.clone(),
                    ..span.clone()
                },
                known,
            };
            let PeerResponse::Chunk {
                mut records,
                resume,
            } = self.ask(request).await?
            else {
                return Err(Failure::garbled());
            };
            if self.view.next.is_some() && replica.env().planted(Bug::LoseAcceptorState) {
                records.retain(|(address, _)| !address.is(Kind::BallotFloor));
                records
                    .iter_mut()
                    .for_each(|(_, record)| record.forget_acceptor_state());
            }
            for (address, record) in &records {
                if replica
                    .records()
                    .merge(self.fence, shard, address, record)?
                {
                    bytes += (address.as_bytes().len() + record.size()) as u64;
                }
            }
            replica.store().keep_pace().await.map_err(PeerError::from)?;
            self.repair
                .throttle
                .spend(cost_of(&records) + ours.visited * LOOK_COST)
                .await;
            span.after = resume.or(ours.resume);
            if span.after.is_none() {
                break;
            }
        }
        Ok(bytes)
    }

    /// One bit for each leaf in which the peer may have something new.
    async fn differing_leaves(&self, shard: Shard) -> Result<u64, Failure> {
        let answer = self.ask(ReplicaRequest::Leaves(shard)).await?;
        let ours = self
            .repair
            .replica
            .trees()
            .leaves(shard)
            .ok_or(PeerError::Loading)?;
        match answer {
            PeerResponse::Leaves(theirs) if theirs.len() == ours.len() => Ok((0..ours.len())
                .filter(|&leaf| theirs[leaf] != 0 && theirs[leaf] != ours[leaf])
                .map(|leaf| 1 << leaf)
                .sum()),
            _ => Err(Failure::garbled()),
        }
    }
}
