//! Keeps a key index in step with the records, and visits its entries.
//!
//! Once the disk is marked with format 2, the index lists only live heads. Release 1's scans need the
//! tombstones too.

use std::collections::BTreeMap;
use std::ops::ControlFlow;

use parking_lot::Mutex;

use crate::protocol::NamespaceId;
use crate::replica::change::Change;
use crate::replica::gaps::Gaps;
use crate::replica::shortcut_queue::Shortcut;
use crate::replica::sizes::is_one_in;
use crate::replica::state::{KeyIndexState, Presence};
use crate::replica::stored::StoredShard;
use crate::storage::{DiskError, Reader, StagingArea, Store, Write, format};
use crate::version::{Address, AddressRange, Kind, Record};

/// The gaps that deleted keys have left in each index. Its lock comes after those of the shards.
#[derive(Default)]
pub(in crate::replica) struct KeyIndexGaps(Mutex<AllGaps>);

#[derive(Default)]
struct AllGaps {
    by_namespace: BTreeMap<NamespaceId, Gaps>,
    /// Rises whenever an entry may have been added, so that a reader can tell if what it saw still holds.
    additions: u64,
}

impl AllGaps {
    fn of(&mut self, namespace: NamespaceId) -> &mut Gaps {
        self.by_namespace.entry(namespace).or_default()
    }
}

impl KeyIndexGaps {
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
            shortcuts,
        } = *stored;
        let heads = changes
            .iter()
            .filter(|change| change.address.is(Kind::Head));
        let entries =
            Vec::from_iter(heads.filter_map(|it| Some((it.address, new_presence(store, it)?))));
        let index_writes = entries
            .iter()
            .filter_map(|&(address, presence)| state.key_index_write(shard, address, presence));
        let stage = || {
            store.stage(
                StagingArea::of(shard.partition),
                writes.into_iter().chain(index_writes),
            )
        };
        if entries.is_empty() {
            return stage();
        }

        let mut all_gaps = self.0.lock();
        let added = entries
            .iter()
            .filter(|(_, presence)| *presence == Presence::Present);
        all_gaps.additions += added.count() as u64;
        let gaps = all_gaps.of(shard.namespace);
        stage();
        for &(address, presence) in &entries {
            if presence == Presence::Present {
                gaps.fill(address);
                continue;
            }
            gaps.vacate(address);
            if is_one_in(sizes.dead_per_probe(), address) && !gaps.covers(address) {
                shortcuts.add(shard, Shortcut::IndexGap(address.detached()));
            }
        }
        gaps.shrink_to(sizes.search());
    }

    /// Finds the gap around a key that has left the index. It may have come back.
    pub fn probe(&self, gone: &Address, stored: &StoredShard) -> Result<(), DiskError> {
        let namespace = stored.shard.namespace;
        // While it is being built, entries are added behind the back of the gaps.
        if stored.state.key_indexes.get(&namespace) != Some(&KeyIndexState::Complete) {
            return Ok(());
        }
        let mut all_gaps = self.0.lock();
        let gaps = all_gaps.of(namespace);
        if !gaps.covers(gone) {
            gaps.probe(gone, stored.sizes.dead_per_probe(), 1, |range, visit| {
                key_index_of(stored)
                    .visit(range, |entry| visit(entry.address(), true))
                    .map(drop)
            })?;
            gaps.shrink_to(stored.sizes.search());
        }
        Ok(())
    }

    /// Visits the addresses in a range of the namespace's index, and perhaps a few that are not in it.
    /// `visit` must end that once it has more than the range's limit.
    ///
    /// A key that lies alone between two gaps would cost a seek in every scan. So the first one makes the
    /// gaps meet it, and they tell its address from then on.
    pub async fn visit(
        &self,
        stored: &StoredShard<'_>,
        range: &AddressRange,
        mut visit: impl FnMut(Address) -> ControlFlow<()>,
    ) -> Result<(), DiskError> {
        let mut rest = range.clone();
        let namespace = stored.shard.namespace;
        loop {
            let (stretch, additions) = {
                let mut all_gaps = self.0.lock();
                let Some(stretch) = all_gaps.of(namespace).take_stretch(&mut rest) else {
                    return Ok(());
                };
                (stretch, all_gaps.additions)
            };
            if stretch.is_point() {
                if visit(stretch.start).is_break() {
                    return Ok(());
                }
                continue;
            }

            let read = || {
                let mut entries = Vec::new();
                let flow = key_index_of(stored).visit(&stretch, |entry| {
                    entries.push(entry.address());
                    if entries.len() > rest.limit {
                        return ControlFlow::Break(());
                    }
                    ControlFlow::Continue(())
                });
                flow.map(|_| entries)
            };
            let entries = stored.store.read(Reader::Peer, read).await?;
            if entries.iter().cloned().try_for_each(&mut visit).is_break() || rest.is_empty() {
                return Ok(());
            }
            if let [only] = &entries[..] {
                let mut all_gaps = self.0.lock();
                if all_gaps.additions == additions {
                    all_gaps.of(namespace).close_in_on(only, &stretch);
                }
            }
        }
    }

    pub fn forget(&self, namespace: NamespaceId) {
        let mut all_gaps = self.0.lock();
        all_gaps.by_namespace.remove(&namespace);
        all_gaps.additions += 1;
    }
}

pub(in crate::replica) fn lists_only_live_heads(store: &Store) -> bool {
    !store.format().is_first()
}

pub(in crate::replica) fn is_listed(store: &Store, head: &Record) -> bool {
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

fn key_index_of<'a>(stored: &StoredShard<'a>) -> StoredShard<'a> {
    StoredShard {
        shard: format::key_index_of(stored.shard.namespace),
        ..*stored
    }
}
