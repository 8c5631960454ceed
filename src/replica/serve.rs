//! A replica's answers to its peers.

use xxhash_rust::xxh3::xxh3_64_with_seed;

use super::{Holding, Replica};
use crate::cluster::View;
use crate::config::Shard;
use crate::ring::NodeId;
use crate::transport::{Fence, PeerError, PeerResponse, ReplicaRequest};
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
        fence: Fence,
        request: ReplicaRequest,
    ) -> Result<PeerResponse, PeerError> {
        if !request.is_request() {
            // The caller will rely on this node never again taking a write with an earlier stamp.
            self.check_fence(fence)?;
            self.store.sync_metadata().await?;
        }
        let answer = match request {
            ReplicaRequest::Read {
                shard,
                address,
                known,
                metadata_only,
            } => {
                return self.show(
                    fence,
                    known_shard(view, shard)?,
                    &address,
                    known,
                    metadata_only,
                );
            }
            ReplicaRequest::Store {
                shard,
                records,
                sync,
            } => {
                self.merge_all(fence, known_shard(view, shard)?, &records)?;
                // Even if nothing changed: the copy that was here may not be on disk yet.
                if sync {
                    self.sync(shard).await?;
                }
                return Ok(PeerResponse::Done);
            }
            ReplicaRequest::Promise {
                shard,
                address,
                ballot,
                known,
            } => {
                let promised = self.promise(fence, known_shard(view, shard)?, &address, ballot);
                return self
                    .confirm(shard, promised, |record| {
                        known != Some(record.digest(&address))
                    })
                    .await;
            }
            ReplicaRequest::Accept {
                shard,
                address,
                vote,
            } => {
                return self
                    .confirm(
                        shard,
                        self.accept(fence, known_shard(view, shard)?, &address, &vote),
                        |_| false,
                    )
                    .await;
            }
            ReplicaRequest::ReadRange(shard, query) => PeerResponse::Page(
                self.read_range(fence, known_shard(view, shard)?, &query)?
                    .into(),
            ),
            ReplicaRequest::Scan {
                namespace,
                range,
                metadata_only,
            } => PeerResponse::Page(
                Box::pin(self.scan(view, fence, namespace, *range, metadata_only))
                    .await?
                    .into(),
            ),
            ReplicaRequest::Memory(shard, address, request) => {
                return self.serve_memory(view, fence, shard, address, *request);
            }
            ReplicaRequest::Groups(_) => PeerResponse::Groups(
                self.cluster.boot,
                self.groups(view, caller)?,
                self.env().wall(),
            ),
            ReplicaRequest::Roots(shards) => {
                let before = self.replica_state();
                let root =
                    |shard| Some((self.summary(shard)?.root, !before.rebuild.contains(&shard)));
                let roots = shards.into_iter().map(root).collect::<Option<_>>();
                let roots = roots.filter(|_| self.replica_state().losses == before.losses);
                PeerResponse::Roots(roots.ok_or(PeerError::Loading)?, before.losses)
            }
            ReplicaRequest::Leaves(shard) => {
                PeerResponse::Leaves(self.leaves(shard).ok_or(PeerError::Loading)?)
            }
            ReplicaRequest::Fetch { span, mut known } => {
                known_shard(view, span.shard)?;
                known.sort_unstable();
                let page = self.records(fence, &span, |address, record| {
                    known.binary_search(&record.digest(address)).is_err()
                })?;
                PeerResponse::Chunk {
                    records: page.items,
                    resume: page.resume,
                }
            }
            ReplicaRequest::Lacks { shard, digests } => {
                let mut lacking = Vec::new();
                for (index, (address, digest)) in digests.iter().enumerate() {
                    if self
                        .read(fence, known_shard(view, shard)?, address)?
                        .record
                        .digest(address)
                        != *digest
                    {
                        lacking.push(index);
                    }
                }
                self.sync(shard).await?;
                PeerResponse::Lacking(lacking)
            }
        };
        self.check_fence(fence)?;
        Ok(answer)
    }

    /// A sum for each group of the shards that this node shares with the peer.
    pub fn groups(&self, view: &View, peer: NodeId) -> Result<Vec<u64>, PeerError> {
        let mut sums = vec![0; GROUPS];
        for shard in view.shared_with(peer) {
            let root = self.summary(shard).ok_or(PeerError::Loading)?.root;
            sums[group_of(shard)] ^=
                xxh3_64_with_seed(&root.to_le_bytes(), shard.namespace.0.into());
        }
        Ok(sums)
    }

    /// Answers a vote once it is on disk, with the record if that `is_news`.
    async fn confirm(
        &self,
        shard: Shard,
        vote: Result<Holding, PeerError>,
        is_news: impl FnOnce(&Record) -> bool,
    ) -> Result<PeerResponse, PeerError> {
        let Holding { record, in_sync } = match vote {
            Err(PeerError::Outbid(highest)) => return Ok(PeerResponse::Outbid(highest)),
            vote => vote?,
        };
        self.sync(shard).await?;
        Ok(PeerResponse::Copy {
            record: Some(record).filter(is_news),
            in_sync,
        })
    }

    fn show(
        &self,
        fence: Fence,
        shard: Shard,
        address: &Address,
        known: Option<u64>,
        metadata_only: bool,
    ) -> Result<PeerResponse, PeerError> {
        let Holding {
            mut record,
            in_sync,
        } = self.read(fence, shard, address)?;
        if known == Some(record.digest(address)) {
            return Ok(PeerResponse::Copy {
                record: None,
                in_sync,
            });
        }
        if metadata_only {
            record.strip_values();
        }
        Ok(PeerResponse::Copy {
            record: Some(record),
            in_sync,
        })
    }
}

pub(super) fn known_shard(view: &View, shard: Shard) -> Result<Shard, PeerError> {
    let unknown = || Error::new(Code::UnknownNamespace, "this node knows no such partition").into();
    view.replicas(shard).map(|_| shard).ok_or_else(unknown)
}
