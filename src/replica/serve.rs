//! A replica's answers to its peers.

use xxhash_rust::xxh3::xxh3_64_with_seed;

use super::{Holding, Replica};
use crate::cluster::View;
use crate::ring::{NodeId, Shard};
use crate::transport::{Answer, Refusal, ReplicaAsk, Stamp};
use crate::version::{Address, Record};
use crate::{Code, Error};

/// The shards that two nodes share are compared in this many groups first.
pub const GROUPS: usize = 32;

pub fn group_of(shard: Shard) -> usize {
    usize::from(shard.partition.0) % GROUPS
}

impl Replica {
    pub async fn serve(
        &self,
        view: &View,
        caller: NodeId,
        stamp: Stamp,
        ask: ReplicaAsk,
    ) -> Result<Answer, Refusal> {
        if !ask.is_request() {
            // The caller will rely on this node never again taking a write with an earlier stamp.
            self.fence(stamp)?;
            self.store.sync_notes().await?;
        }
        let answer = match ask {
            ReplicaAsk::Read { shard, address, known, outline } => {
                return self.show(stamp, known_shard(view, shard)?, &address, known, outline);
            }
            ReplicaAsk::Store { shard, records, sync } => {
                self.merge_all(stamp, known_shard(view, shard)?, &records)?;
                // Even if nothing changed: the copy that was here may not be on disk yet.
                if sync {
                    self.sync(shard).await?;
                }
                return Ok(Answer::Done);
            }
            ReplicaAsk::Promise { shard, address, ballot, known } => {
                let promised = self.promise(stamp, known_shard(view, shard)?, &address, ballot);
                return self.confirm(shard, promised, |record| known != Some(record.digest(&address))).await;
            }
            ReplicaAsk::Accept { shard, address, vote } => {
                return self
                    .confirm(shard, self.accept(stamp, known_shard(view, shard)?, &address, &vote), |_| false)
                    .await;
            }
            ReplicaAsk::Browse(shard, query) => {
                Answer::Sheet(self.browse(stamp, known_shard(view, shard)?, &query)?.into())
            }
            ReplicaAsk::Scan { namespace, window, outline } => {
                Answer::Sheet(Box::pin(self.scan(view, stamp, namespace, *window, outline)).await?.into())
            }
            ReplicaAsk::Memory(shard, address, ask) => {
                return self.serve_memory(view, stamp, shard, address, *ask);
            }
            ReplicaAsk::Groups(_) => {
                Answer::Groups(self.cluster.boot, self.groups(view, caller)?, self.env().wall())
            }
            ReplicaAsk::Roots(shards) => {
                let before = self.standing();
                let root = |shard| Some((self.summary(shard)?.root, !before.refill.contains(&shard)));
                let roots = shards.into_iter().map(root).collect::<Option<_>>();
                let roots = roots.filter(|_| self.standing().losses == before.losses);
                Answer::Roots(roots.ok_or(Refusal::Surveying)?, before.losses)
            }
            ReplicaAsk::Leaves(shard) => Answer::Leaves(self.leaves(shard).ok_or(Refusal::Surveying)?),
            ReplicaAsk::Fetch { span, mut known } => {
                known_shard(view, span.shard)?;
                known.sort_unstable();
                let page = self.records(stamp, &span, |address, record| {
                    known.binary_search(&record.digest(address)).is_err()
                })?;
                Answer::Chunk { records: page.items, resume: page.resume }
            }
            ReplicaAsk::Lacks { shard, digests } => {
                let mut lacking = Vec::new();
                for (index, (address, digest)) in digests.iter().enumerate() {
                    if self.read(stamp, known_shard(view, shard)?, address)?.record.digest(address) != *digest
                    {
                        lacking.push(index);
                    }
                }
                self.sync(shard).await?;
                Answer::Lacking(lacking)
            }
        };
        self.fence(stamp)?;
        Ok(answer)
    }

    /// A sum for each group of the shards that this node shares with the peer.
    pub fn groups(&self, view: &View, peer: NodeId) -> Result<Vec<u64>, Refusal> {
        let mut sums = vec![0; GROUPS];
        for shard in view.shared_with(peer) {
            let root = self.summary(shard).ok_or(Refusal::Surveying)?.root;
            sums[group_of(shard)] ^= xxh3_64_with_seed(&root.to_le_bytes(), shard.namespace.0.into());
        }
        Ok(sums)
    }

    /// Answers a vote once it is on disk, with the record if that `is_news`.
    async fn confirm(
        &self,
        shard: Shard,
        vote: Result<Holding, Refusal>,
        is_news: impl FnOnce(&Record) -> bool,
    ) -> Result<Answer, Refusal> {
        let Holding { record, whole } = match vote {
            Err(Refusal::Outbid(highest)) => return Ok(Answer::Outbid(highest)),
            vote => vote?,
        };
        self.sync(shard).await?;
        Ok(Answer::Copy { record: Some(record).filter(is_news), whole })
    }

    fn show(
        &self,
        stamp: Stamp,
        shard: Shard,
        address: &Address,
        known: Option<u64>,
        outline: bool,
    ) -> Result<Answer, Refusal> {
        let Holding { mut record, whole } = self.read(stamp, shard, address)?;
        if known == Some(record.digest(address)) {
            return Ok(Answer::Copy { record: None, whole });
        }
        if outline {
            record.outline();
        }
        Ok(Answer::Copy { record: Some(record), whole })
    }
}

pub(super) fn known_shard(view: &View, shard: Shard) -> Result<Shard, Refusal> {
    let unknown = || Error::new(Code::UnknownNamespace, "this node knows no such partition").into();
    view.homes(shard).map(|_| shard).ok_or_else(unknown)
}
