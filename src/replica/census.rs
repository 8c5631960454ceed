//! Answers about many records at once, from the ledgers.
//!
//! A ledger counts what is stored. Only the records that are due, or whose markers are in doubt, may
//! be hidden from a reader all the same, so just those are read. Where that is not enough, the replica
//! says that it cannot tell, and the coordinator reads the records.

use std::collections::BTreeSet;

use super::ledger::{LeafCounts, Ledger, Totals};
use super::markers::{Search, StoredElements};
use super::merkle::Loaded;
use super::record_store::RecordStore;
use super::shards::ShardState;
use super::stored::StoredShard;
use crate::cluster::View;
use crate::config::{Namespace, Shard};
use crate::protocol::{NamespaceId, WallTime};
use crate::storage::{DiskError, Misses, Reader};
use crate::transport::{Census, CensusRequest, Count, Fence, PeerError};
use crate::version::{Address, Header, Kind, Record};
use crate::{Code, Error};

/// How many shards are counted before other requests may run.
const SHARDS_BETWEEN_YIELDS: usize = 64;

pub(super) struct CensusTaker<'a> {
    pub records: &'a RecordStore,
    pub view: &'a View,
    pub fence: Fence,
}

impl CensusTaker<'_> {
    pub async fn take(&self, request: CensusRequest) -> Result<Census, PeerError> {
        let before = self.records.state().check_fence(self.fence)?;
        let mut census = Census::default();
        let shards = match request {
            CensusRequest::Count { shard, prefix, now } => {
                self.count(shard, &prefix, now, &mut census).await?;
                vec![shard]
            }
            CensusRequest::Frontier { shard, prefixes } => {
                self.namespace(shard.namespace)?;
                for prefix in prefixes {
                    let frontier =
                        self.with_ledger(shard, &prefix, |_, _, ledger| Ok(ledger.frontier));
                    census.frontier.merge(&frontier.await?);
                }
                vec![shard]
            }
            CensusRequest::CountKeys { namespace, now } => {
                let settings = self.namespace(namespace)?;
                self.for_each_shard(namespace, |shard_state, stored| {
                    let leaves = self.count_keys(shard_state, stored, settings, now)?;
                    let count = leaves.map_or(Count::UNKNOWN, |leaves| Count::sum(&leaves));
                    census.shards.push((stored.shard.partition, count));
                    Ok(())
                })
                .await?
            }
            CensusRequest::NamespaceFrontier(namespace) => {
                self.for_each_shard(namespace, |shard_state, stored| {
                    census.frontier.merge(&shard_state.accounts.frontier);
                    if shard_state.tree.loaded != Loaded::All {
                        census.rebuilding.push(stored.shard.partition);
                    }
                    Ok(())
                })
                .await?
            }
        };

        let after = self.records.state().check_fence(self.fence)?;
        let rebuilding = shards
            .into_iter()
            .filter(|&shard| after.was_rebuilding_since(&before, shard));
        census
            .rebuilding
            .extend(rebuilding.map(|shard| shard.partition));
        census.rebuilding.sort_unstable();
        Ok(census)
    }

    async fn count(
        &self,
        shard: Shard,
        prefix: &Address,
        now: WallTime,
        census: &mut Census,
    ) -> Result<(), PeerError> {
        let namespace = self.namespace(shard.namespace)?;
        let leaves = if prefix.collection().is_none() {
            self.with_shard(shard, |shard_state, stored| {
                Ok(self.count_keys(shard_state, stored, namespace, now)?)
            })
            .await?
        } else {
            self.with_ledger(shard, prefix, |shard_state, stored, ledger| {
                let head = self.records.load_for_reader(
                    shard_state,
                    stored,
                    &Address::head(&prefix.key()),
                )?;
                census.oldest_generation = head.oldest_generation(now);
                let has_ended_elements = ledger
                    .oldest_generation
                    .is_some_and(|it| it < census.oldest_generation);
                let Some(mut due) =
                    due_records(shard_state, prefix, now).filter(|_| !has_ended_elements)
                else {
                    return Ok(None);
                };
                due.retain(|address| address.starts_with(prefix));
                let is_visible = |_: &ShardState, _: &Address, element: &Record| {
                    Ok(Some(
                        element
                            .visible_values(now, 0, namespace.conflicts)
                            .next()
                            .is_some(),
                    ))
                };
                self.without_hidden(ledger.leaves, due, shard_state, stored, is_visible)
            })
            .await?
        };
        census.leaves = leaves.unwrap_or_default();
        Ok(())
    }

    fn count_keys(
        &self,
        shard_state: &mut ShardState,
        stored: &StoredShard,
        namespace: &Namespace,
        now: WallTime,
    ) -> Result<Option<Vec<Count>>, DiskError> {
        let exists = |shard_state: &ShardState, head: &Address, record: &Record| {
            let header = Header::of(record, now, namespace.conflicts);
            if header.types.iter().any(|role| !role.is_marker()) {
                return Ok(Some(true));
            }
            let elements = StoredElements {
                shard_state,
                stored,
            };
            let mut exists = Some(false);
            for (_, search) in elements.search_marked(head, record, now, stored.sizes.search())? {
                match search {
                    Search::Found(..) => return Ok(Some(true)),
                    Search::Abandoned => exists = None,
                    Search::None => {}
                }
            }
            Ok(exists)
        };

        let all_heads = Address::head(b"");
        if let Some(survivors) = shard_state.accounts.doomed.survivors_around(&all_heads) {
            return self.count_survivors(survivors.clone(), shard_state, stored, exists);
        }
        // The sweep goes by this node's time, and may have emptied a collection that `now` has running.
        let unchecked = self.records.unchecked();
        let swept_until = now
            .max(self.records.env().wall())
            .max(unchecked.judged_until());
        let due = due_records(shard_state, &all_heads, swept_until);
        let Some((due, mut heads)) = due.zip(unchecked.heads_in(stored.shard)) else {
            return Ok(None);
        };
        heads.extend(due.iter().map(|address| Address::head(&address.key())));
        self.without_hidden(
            shard_state.accounts.keys.to_vec(),
            heads,
            shard_state,
            stored,
            exists,
        )
    }

    /// Counts the keys among what a flush spares. `None` if it is not known of one whether it exists.
    fn count_survivors(
        &self,
        survivors: BTreeSet<Address>,
        shard_state: &mut ShardState,
        stored: &StoredShard,
        exists: impl Fn(&ShardState, &Address, &Record) -> Result<Option<bool>, DiskError>,
    ) -> Result<Option<Vec<Count>>, DiskError> {
        let mut keys = LeafCounts::default();
        let mut misses = Misses::default();
        for address in survivors {
            let read = self.read_and_judge(shard_state, stored, &address, |shard_state, record| {
                if address.is(Kind::Head) {
                    exists(shard_state, &address, record)
                } else {
                    Ok(Some(true))
                }
            });
            match misses.gather(read)? {
                Some((record, Some(true))) => {
                    keys.count_toward_keys(&address, &record, record.digest(&address), Count::add);
                }
                Some((_, None)) => return Ok(None),
                Some((_, Some(false))) | None => {}
            }
        }
        misses.into_result().map(|()| Some(keys.to_vec()))
    }

    /// Takes those of the `doubtful` records that are not visible out of the counts. `None` if that is
    /// not known of some record.
    fn without_hidden(
        &self,
        mut leaves: Vec<Count>,
        doubtful: BTreeSet<Address>,
        shard_state: &mut ShardState,
        stored: &StoredShard,
        is_visible: impl Fn(&ShardState, &Address, &Record) -> Result<Option<bool>, DiskError>,
    ) -> Result<Option<Vec<Count>>, DiskError> {
        if doubtful.len() > stored.sizes.search() {
            return Ok(None);
        }
        let mut misses = Misses::default();
        for address in doubtful {
            let read = self.read_and_judge(shard_state, stored, &address, |shard_state, record| {
                is_visible(shard_state, &address, record)
            });
            match misses.gather(read)? {
                Some((_, Some(false))) => {
                    let stored_record = self.records.load(shard_state, stored.shard, &address)?;
                    leaves[address.leaf()].remove(stored_record.digest(&address));
                }
                Some((_, None)) => return Ok(None),
                Some((_, Some(true))) | None => {}
            }
        }
        misses.into_result().map(|()| Some(leaves))
    }

    /// A record as readers get it, and whether its count stands. Only a live one is put to `judge`.
    fn read_and_judge(
        &self,
        shard_state: &mut ShardState,
        stored: &StoredShard,
        address: &Address,
        judge: impl FnOnce(&ShardState, &Record) -> Result<Option<bool>, DiskError>,
    ) -> Result<(Record, Option<bool>), DiskError> {
        let record = self.records.load_for_reader(shard_state, stored, address)?;
        let stands = if record.is_live() {
            judge(shard_state, &record)?
        } else {
            Some(true)
        };
        Ok((record, stands))
    }

    /// Runs `work` under the shard's lock, once the collection's ledger is loaded.
    async fn with_ledger<T>(
        &self,
        shard: Shard,
        prefix: &Address,
        mut work: impl FnMut(&mut ShardState, &StoredShard, Totals) -> Result<T, DiskError>,
    ) -> Result<T, PeerError> {
        if prefix.part_prefix().as_ref() != Some(prefix) {
            return Err(Error::new(Code::Internal, "a census is not of a collection").into());
        }
        loop {
            let outcome = self
                .with_shard(shard, |shard_state, stored| {
                    let ledgers = &mut shard_state.accounts.ledgers;
                    ledgers.load_more(prefix, stored)?;
                    let totals = ledgers.get(prefix).map(Ledger::totals);
                    ledgers.drop_if_small(prefix, stored.sizes);
                    Ok(totals
                        .map(|totals| work(shard_state, stored, totals))
                        .transpose()?)
                })
                .await?;
            match outcome {
                Some(outcome) => return Ok(outcome),
                None => tokio::task::yield_now().await,
            }
        }
    }

    /// Visits this node's shards of the namespace that have records, and returns the empty ones too.
    async fn for_each_shard(
        &self,
        namespace: NamespaceId,
        mut visit: impl FnMut(&mut ShardState, &StoredShard) -> Result<(), PeerError>,
    ) -> Result<Vec<Shard>, PeerError> {
        let shards = self.records.shards();
        if !shards.is_surveyed() {
            return Err(PeerError::Loading);
        }
        let own = self.view.own_shards(self.namespace(namespace)?);
        for batch in own.chunks(SHARDS_BETWEEN_YIELDS) {
            for &shard in batch.iter().filter(|&&shard| shards.has_state(shard)) {
                self.with_shard(shard, &mut visit).await?;
            }
            tokio::task::yield_now().await;
        }
        Ok(own)
    }

    async fn with_shard<T>(
        &self,
        shard: Shard,
        work: impl FnMut(&mut ShardState, &StoredShard) -> Result<T, PeerError>,
    ) -> Result<T, PeerError> {
        self.records
            .with_shard_loaded(Reader::Peer, self.fence, shard, work)
            .await
    }

    fn namespace(&self, id: NamespaceId) -> Result<&Namespace, Error> {
        let unknown = || Error::new(Code::UnknownNamespace, "this node knows no such namespace");
        self.view.namespace(id).ok_or_else(unknown)
    }
}

/// The shard's records that are due. `None` if others around `prefix` may be hidden too.
fn due_records(
    shard_state: &ShardState,
    prefix: &Address,
    now: WallTime,
) -> Option<BTreeSet<Address>> {
    let accounts = &shard_state.accounts;
    let is_exact = shard_state.tree.loaded == Loaded::All && !accounts.doomed.covers(prefix);
    Some(
        accounts
            .due
            .until(now)
            .filter(|_| is_exact)?
            .cloned()
            .collect(),
    )
}
