//! Reading the first entries of some ranges of an index.

use std::ops::{ControlFlow, Range};

use bytes::Bytes;

use super::entries::entry_key;
use crate::cluster::View;
use crate::env::Bug;
use crate::replica::indexes::local::{LocalIndex, Stage};
use crate::replica::record_store::RecordStore;
use crate::storage::format::{ENTRY_PREFIX, RecordSet};
use crate::storage::{Areas, Direction, DiskError, Misses, Reader, ScanRange, Store};
use crate::transport::{Fence, IndexPage, IndexRead, PeerError};
use crate::{Code, Error};

/// A page is cut after the entry that passes this.
const MAX_PAGE_BYTES: usize = 4 << 20;
/// How many entries are loaded at first of a range that follows a missed one. It may not be needed.
const ENTRIES_AHEAD: usize = 8;

pub(in crate::replica) async fn read_index(
    records: &RecordStore,
    view: &View,
    fence: Fence,
    request: &IndexRead,
) -> Result<IndexPage, PeerError> {
    let before = records.state().check_fence(fence)?;
    let local = before.indexes.get(request.namespace, request.index);
    let is_built = |it: &&LocalIndex| {
        it.stage == Stage::Built || records.env().planted(Bug::QueryUnbuiltIndex)
    };
    let local = local.filter(is_built).ok_or_else(not_ready)?;
    let stored = StoredIndex {
        store: records.store(),
        record_set: before.record_set,
        local,
    };
    let mut page = stored
        .store
        .read(Reader::Peer, || stored.read(request))
        .await?;

    let after = records.state().check_fence(fence)?;
    if after
        .indexes
        .get(request.namespace, request.index)
        .is_none_or(|it| it.lapses != local.lapses)
    {
        return Err(not_ready().into());
    }
    // Listing a node's shards costs more than a short page.
    if before.losses != after.losses || !before.rebuild.is_empty() || !after.rebuild.is_empty() {
        let own_shards = view
            .namespace(request.namespace)
            .map(|it| view.own_shards(it));
        let rebuilding = own_shards
            .into_iter()
            .flatten()
            .filter(|&it| after.was_rebuilding_since(&before, it));
        page.rebuilding = rebuilding.map(|shard| shard.partition).collect();
    }
    Ok(page)
}

struct StoredIndex<'a> {
    store: &'a Store,
    record_set: RecordSet,
    local: &'a LocalIndex,
}

impl StoredIndex<'_> {
    fn read(&self, request: &IndexRead) -> Result<IndexPage, DiskError> {
        let limit = request.limit.max(1);
        let direction = if request.reverse {
            Direction::Reverse
        } else {
            Direction::Forward
        };
        let mut page = IndexPage::default();
        let mut misses = Misses::default();
        let mut bytes = 0;

        let mut ranges = request.ranges.iter();
        while page.cut.is_none()
            && let Some(range) = direction.next(&mut ranges)
        {
            let expected = if misses.is_empty() {
                limit + 1
            } else {
                ENTRIES_AHEAD
            };
            misses.gather(self.visit(range, direction, expected, |entry| {
                if page.entries.len() >= limit || bytes >= MAX_PAGE_BYTES {
                    page.cut = page.entries.last().cloned();
                    return ControlFlow::Break(());
                }
                bytes += entry.len();
                page.entries.push(Bytes::copy_from_slice(entry));
                ControlFlow::Continue(())
            }))?;
        }

        misses.gather(self.visit(
            &request.oversized,
            Direction::Forward,
            ENTRIES_AHEAD,
            |entry| {
                page.oversized.push(Bytes::copy_from_slice(entry));
                if page.oversized.len() > IndexPage::MAX_OVERSIZED {
                    return ControlFlow::Break(());
                }
                ControlFlow::Continue(())
            },
        ))?;
        misses.into_result()?;
        Ok(page)
    }

    fn visit(
        &self,
        entries: &Range<Bytes>,
        direction: Direction,
        expected: usize,
        mut visit: impl FnMut(&[u8]) -> ControlFlow<()>,
    ) -> Result<(), DiskError> {
        let key_of = |entry| entry_key(self.record_set, self.local, entry);
        let range = ScanRange {
            // An entry is staged with its record.
            areas: Areas::All,
            keys: key_of(&entries.start)..key_of(&entries.end),
            direction,
            expected,
        };
        self.store
            .scan(&range, &mut |key, _| visit(&key[ENTRY_PREFIX..]))
    }
}

fn not_ready() -> Error {
    Error::new(Code::IndexNotReady, "it has not built the index")
}
