//! The key index: a namespace's keys in one order across its shards, for scans.
//!
//! Records lie shard by shard, so without an index a page costs a seek in every partition. With
//! one, each new key costs a second entry on disk. So a namespace gets its index at its first scan.
//!
//! Once the disk is marked with format 2, the index lists only live heads. Release 1's scans need the
//! tombstones too.

use std::collections::BTreeMap;
use std::ops::ControlFlow;

use parking_lot::Mutex;

use super::change::Change;
use super::gaps::Gaps;
use super::record_store::RecordStore;
use super::shards::check_known;
use super::sizes::is_one_in;
use super::state::{IndexState, Presence, ReplicaState};
use super::stored::StoredShard;
use super::walk::{Chunk, walk};
use crate::protocol::NamespaceId;
use crate::storage::{DiskError, Growth, StagingArea, Store, Write, format};
use crate::transport::{PeerError, Span};
use crate::version::{Address, AddressRange, Kind, Record};

/// The gaps that deleted keys have left in each index. Its lock comes after those of the shards.
#[derive(Default)]
pub(super) struct IndexGaps(Mutex<BTreeMap<NamespaceId, Gaps>>);

pub struct Indexer<'a> {
    records: &'a RecordStore,
}

impl<'a> Indexer<'a> {
    pub(super) fn new(records: &'a RecordStore) -> Self {
        Self { records }
    }

    /// From here on writes keep the namespace's index, and `repair` enters the keys that exist
    /// already.
    pub(super) fn begin(&self, namespace: NamespaceId) {
        if !self.records.state().peek().indexes.contains_key(&namespace) {
            self.records.index_gaps().forget(namespace);
            self.records.state().modify(|state| {
                state
                    .indexes
                    .entry(namespace)
                    .or_insert(IndexState::Building);
            });
        }
    }

    /// Enters the next keys of a span in the index.
    pub fn add_chunk(&self, span: &Span) -> Result<Chunk<()>, PeerError> {
        // Under the lock, a write is either met by the walk or sees that there is an index.
        let _locked = self.records.shards().lock(span.shard);
        let state = self.records.state().current();
        let store = self.records.store();
        check_known(&*self.records.cluster().member()?, span.shard)?;
        store.admit(Growth::default)?;

        let chunk = walk(store, state.record_set, span, |address, record, items| {
            items.extend(is_listed(store, &record).then_some((address, ())));
            ControlFlow::Continue(())
        })?;
        let addresses = chunk
            .items
            .iter()
            .map(|(address, ())| address)
            .chain(&chunk.damaged);
        let writes = addresses
            .filter_map(|address| state.index_write(span.shard, address, Presence::Present));
        store.stage(StagingArea::of(span.shard.partition), writes);
        Ok(chunk)
    }

    /// Ends a build that began in `before`, unless the records were quarantined since.
    pub async fn finish(
        &self,
        before: &ReplicaState,
        namespace: NamespaceId,
    ) -> Result<(), PeerError> {
        self.records.store().sync_all().await?;
        self.records.state().modify(|state| {
            if state.record_set == before.record_set
                && let Some(index) = state.indexes.get_mut(&namespace)
            {
                *index = IndexState::Complete;
            }
        });
        Ok(())
    }
}

impl IndexGaps {
    /// Stages the writes of these changes, together with those that keep the index true.
    pub fn stage(
        &self,
        stored: &StoredShard,
        changes: &[Change],
        writes: impl IntoIterator<Item = Write>,
    ) {
        let StoredShard {
            store,
            state,
            shard,
            sizes,
        } = *stored;
        let heads = changes
            .iter()
            .filter(|change| change.address.is(Kind::Head));
        let entries =
            Vec::from_iter(heads.filter_map(|it| Some((it.address, new_presence(store, it)?))));
        let index_writes = entries
            .iter()
            .filter_map(|&(address, presence)| state.index_write(shard, address, presence));
        let stage = || {
            store.stage(
                StagingArea::of(shard.partition),
                writes.into_iter().chain(index_writes),
            )
        };
        // While it is being built, entries are added behind the back of the gaps.
        if entries.is_empty() || state.indexes.get(&shard.namespace) != Some(&IndexState::Complete)
        {
            return stage();
        }

        let mut all_gaps = self.0.lock();
        let gaps = all_gaps.entry(shard.namespace).or_default();
        stage();
        let index = index_of(stored);
        for &(address, presence) in &entries {
            if presence == Presence::Present {
                gaps.fill(address);
                continue;
            }
            gaps.vacate(address);
            if is_one_in(sizes.dead_per_probe(), address) && !gaps.covers(address) {
                let _ = gaps.probe(address, sizes.dead_per_probe(), 1, |range, visit| {
                    index
                        .visit(range, |entry| visit(entry.address(), true))
                        .map(drop)
                });
            }
        }
        gaps.shrink_to(sizes.search());
    }

    /// Visits the addresses in a range of the namespace's index.
    pub fn visit(
        &self,
        stored: &StoredShard,
        range: &AddressRange,
        mut visit: impl FnMut(Address) -> ControlFlow<()>,
    ) -> Result<(), DiskError> {
        let mut rest = range.clone();
        // The lock is not held while the disk is read.
        let stretches = std::iter::from_fn(|| {
            let mut all_gaps = self.0.lock();
            all_gaps
                .entry(stored.shard.namespace)
                .or_default()
                .take_stretch(&mut rest)
        });
        index_of(stored).visit_each(stretches, |entry| visit(entry.address()))
    }

    pub fn forget(&self, namespace: NamespaceId) {
        self.0.lock().remove(&namespace);
    }
}

pub(super) fn lists_only_live_heads(store: &Store) -> bool {
    !store.format().is_first()
}

fn is_listed(store: &Store, head: &Record) -> bool {
    head.is_live() || (!head.is_empty() && !lists_only_live_heads(store))
}

/// `None` if the entry of this head stays as it is.
fn new_presence(store: &Store, head: &Change) -> Option<Presence> {
    if head.after.is_empty() {
        // Even for a tombstone, whose entry may be from before the disk was marked.
        return Some(Presence::Absent);
    }
    match (is_listed(store, head.before), is_listed(store, head.after)) {
        (false, true) => Some(Presence::Present),
        (true, false) => Some(Presence::Absent),
        _ => None,
    }
}

fn index_of<'a>(stored: &StoredShard<'a>) -> StoredShard<'a> {
    StoredShard {
        shard: format::index_of(stored.shard.namespace),
        ..*stored
    }
}
