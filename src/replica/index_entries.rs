//! Keeps a key index in step with the records, and visits its entries.
//!
//! Once the disk is marked with format 2, the index lists only live heads. Release 1's scans need the
//! tombstones too.

use std::collections::BTreeMap;
use std::ops::ControlFlow;

use parking_lot::Mutex;

use super::change::Change;
use super::gaps::Gaps;
use super::sizes::is_one_in;
use super::state::{IndexState, Presence};
use super::stored::StoredShard;
use crate::protocol::NamespaceId;
use crate::storage::{DiskError, StagingArea, Store, Write, format};
use crate::version::{Address, AddressRange, Kind, Record};

/// The gaps that deleted keys have left in each index. Its lock comes after those of the shards.
#[derive(Default)]
pub(super) struct IndexGaps(Mutex<BTreeMap<NamespaceId, Gaps>>);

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

pub(super) fn is_listed(store: &Store, head: &Record) -> bool {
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
