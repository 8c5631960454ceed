//! Reading the first keys of a range, across all of a namespace's shards.
//!
//! A scan first finds the addresses of those keys' heads, and then reads only their records.

use std::collections::BTreeMap;
use std::ops::ControlFlow;
use std::time::Duration;

use tokio::sync::Semaphore;

use super::collections::Collections;
use super::key_index::build::KeyIndexer;
use super::key_index::entries::lists_only_live_heads;
use super::read_range::PageBuilder;
use super::record_store::RecordStore;
use super::state::{KeyIndexState, ReplicaState};
use super::stored::Entry;
use crate::cluster::View;
use crate::config::Shard;
use crate::env::Mark;
use crate::protocol::NamespaceId;
use crate::storage::{DiskError, Reader, format};
use crate::transport::{Fence, PeerError, RangePage, ReadMode};
use crate::version::{Address, AddressRange};

const CONCURRENT_SCANS: usize = 2;
const MAX_TURN_WAIT: Duration = Duration::from_secs(5);
/// How many shards and records a scan reads before it lets other requests run.
const READS_BETWEEN_YIELDS: usize = 64;

/// The first addresses of a range. One more than the range's limit shows that there is more.
type Heads = BTreeMap<Address, Shard>;

/// One request for the first heads of a range.
pub(super) struct Scan<'a> {
    pub records: &'a RecordStore,
    pub view: &'a View,
    pub fence: Fence,
    pub namespace: NamespaceId,
    pub range: AddressRange,
    pub mode: ReadMode,
    pub dead: DeadHeads,
}

#[derive(Clone, Copy, PartialEq, Eq)]
pub(super) enum DeadHeads {
    /// As level 1 needs them.
    Sent,
    /// Most of them are.
    LeftOut,
}

/// Makes scans take turns, so that many of them do not crowd out other requests.
pub(super) struct Scanner {
    turns: Semaphore,
}

impl Scanner {
    pub fn new() -> Self {
        Self {
            turns: Semaphore::new(CONCURRENT_SCANS),
        }
    }

    pub async fn run(&self, mut scan: Scan<'_>) -> Result<RangePage, PeerError> {
        let turn = tokio::time::timeout(MAX_TURN_WAIT, self.turns.acquire());
        let _turn = turn.await.map_err(|_| DiskError::Busy)?;
        scan.range.limit = scan.range.limit.max(1);
        scan.run().await
    }
}

impl Scan<'_> {
    async fn run(&self) -> Result<RangePage, PeerError> {
        let Self {
            records,
            view,
            fence,
            range,
            ..
        } = self;
        let before = records.state().check_fence(*fence)?;
        let mut page = PageBuilder::new(self.mode, records.env().wall());
        let namespace = view.namespace(self.namespace);
        let own_shards = namespace.map(|it| view.own_shards(it)).unwrap_or_default();

        let heads = if self.can_use_index(&before, &own_shards)? {
            records.env().mark(Mark::ScannedByIndex);
            self.heads_by_index(&before).await?
        } else {
            KeyIndexer::new(records).begin(self.namespace);
            self.heads_by_shard(&own_shards).await?
        };

        let mut heads = Vec::from_iter(heads);
        if range.reverse {
            heads.reverse();
        }
        for heads in heads.chunks(READS_BETWEEN_YIELDS) {
            if self
                .add_heads(heads, &own_shards, &mut page)
                .await?
                .is_break()
            {
                break;
            }
            tokio::task::yield_now().await;
        }

        let after = records.state().check_fence(*fence)?;
        let mut page = page.finish();
        let rebuilding = own_shards
            .into_iter()
            .filter(|&shard| after.was_rebuilding_since(&before, shard));
        page.rebuilding = rebuilding.map(|shard| shard.partition).collect();
        Ok(page)
    }

    /// Adds the records of these heads, and breaks if the page is full.
    async fn add_heads(
        &self,
        heads: &[(Address, Shard)],
        own_shards: &[Shard],
        page: &mut PageBuilder,
    ) -> Result<ControlFlow<()>, PeerError> {
        let Self { records, fence, .. } = *self;
        let places = Vec::from_iter(heads.iter().map(|(address, shard)| (*shard, address)));
        let _loads = records.preload(Reader::Peer, places).await;
        for &(ref address, shard) in heads {
            if page
                .advance_to(address.clone(), self.range.limit)
                .is_break()
            {
                return Ok(ControlFlow::Break(()));
            }
            // The index also lists what this node holds for others.
            if own_shards.binary_search(&shard).is_err() {
                continue;
            }
            let head = records
                .read(Reader::Peer, fence, shard, address)
                .await?
                .record;
            // Release 1 would list a witness as a key.
            if !self.view.level.is_first() {
                let collections = Collections::new(records);
                for (address, element) in
                    collections.witnesses(fence, shard, address, &head).await?
                {
                    page.add_point(address, element);
                }
            }
            page.add(head);
        }
        Ok(ControlFlow::Continue(()))
    }

    /// The index lists the keys of a flush until they are erased, and may lack the tombstones.
    fn can_use_index(&self, state: &ReplicaState, shards: &[Shard]) -> Result<bool, PeerError> {
        let records = self.records;
        let lacks_tombstones =
            self.dead == DeadHeads::Sent && lists_only_live_heads(records.store());
        if state.key_indexes.get(&self.namespace) != Some(&KeyIndexState::Complete)
            || lacks_tombstones
        {
            return Ok(false);
        }
        if state.flushes.contains_key(&self.namespace) {
            let heads = Address::head(b"");
            for &shard in shards
                .iter()
                .filter(|&&shard| records.shards().has_state(shard))
            {
                if records.with_shard(self.fence, shard, |it, _| {
                    Ok(it.accounts.doomed.covers(&heads))
                })? {
                    return Ok(false);
                }
            }
        }
        Ok(true)
    }

    async fn heads_by_index(&self, state: &ReplicaState) -> Result<Heads, DiskError> {
        let mut heads = Heads::new();
        let index = self
            .records
            .stored(state, format::key_index_of(self.namespace));
        self.records
            .key_index_gaps()
            .visit(&index, &self.range, |address| {
                let shard = self.view.shard_of(self.namespace, &address.key());
                heads.insert(address, shard);
                if heads.len() > self.range.limit {
                    return ControlFlow::Break(());
                }
                ControlFlow::Continue(())
            })
            .await?;
        Ok(heads)
    }

    /// Without an index, each shard is searched in turn. Once there are enough heads, the range ends at
    /// the last of them, so ever less of each further shard is read.
    async fn heads_by_shard(&self, shards: &[Shard]) -> Result<Heads, PeerError> {
        let wanted = self.range.limit.saturating_add(1);
        let mut heads = Heads::new();
        let mut narrowed = self.range.clone();
        let mut pacer = Pacer::default();

        for &shard in shards {
            if self.records.shards().is_known_empty(shard) {
                continue;
            }
            let search = || self.add_heads_of(shard, &narrowed, wanted, &mut heads);
            let visited = self.records.store().read(Reader::Peer, search).await?;
            if heads.len() == wanted
                && let Some((lowest, _)) = heads.first_key_value()
                && let Some((highest, _)) = heads.last_key_value()
            {
                if narrowed.reverse {
                    narrowed.start = lowest.clone();
                } else {
                    narrowed.end = highest.clone();
                }
            }
            // Stepping over a key costs less than the seek that finds the shard.
            pacer.count(1 + visited / 4).await;
        }
        Ok(heads)
    }

    /// Leaves the first `wanted` of these heads and the shard's. Returns how many records it has read.
    fn add_heads_of(
        &self,
        shard: Shard,
        range: &AddressRange,
        wanted: usize,
        heads: &mut Heads,
    ) -> Result<usize, PeerError> {
        let pop_farthest = if range.reverse {
            Heads::pop_first
        } else {
            Heads::pop_last
        };
        self.records
            .with_shard(self.fence, shard, |shard_state, stored| {
                let mut visited = 0;
                let visit = |entry: Entry| {
                    visited += 1;
                    // Past so many, the dead ones count too, so that the search ends.
                    let may_skip =
                        self.dead == DeadHeads::LeftOut && visited <= stored.sizes.search();
                    if may_skip
                        && stored
                            .decode_for_reader(entry)
                            .is_some_and(|(_, it)| !it.is_live())
                    {
                        return ControlFlow::Continue(());
                    }
                    let address = entry.address();
                    heads.insert(address.clone(), shard);
                    // The rest of this shard lies farther still.
                    if heads.len() > wanted
                        && pop_farthest(heads).is_some_and(|(it, _)| it == address)
                    {
                        return ControlFlow::Break(());
                    }
                    ControlFlow::Continue(())
                };
                match self.dead {
                    DeadHeads::LeftOut => shard_state.visit_live(stored, range, visit)?,
                    DeadHeads::Sent => stored.visit_each([range.clone()], visit)?,
                }
                Ok(visited)
            })
    }
}

/// Yields to other tasks now and then.
#[derive(Default)]
struct Pacer {
    reads: usize,
}

impl Pacer {
    async fn count(&mut self, reads: usize) {
        self.reads += reads;
        if self.reads >= READS_BETWEEN_YIELDS {
            self.reads = 0;
            tokio::task::yield_now().await;
        }
    }
}
