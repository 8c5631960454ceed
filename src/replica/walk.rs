//! Walking through a shard in bounded chunks, for background work.

use std::ops::{Bound, ControlFlow};

use super::record_store::RecordStore;
use crate::storage::format::{self, RecordSet, SHARD_PREFIX};
use crate::storage::{Direction, DiskError, StagingArea, Store};
use crate::transport::{Fence, PeerError, Span};
use crate::version::{Address, Record, leaf_of};

/// One chunk reads no more than this, so that it holds up no request for long.
const MAX_VISITED: usize = 1024;
const MAX_VISITED_BYTES: usize = 4 << 20;
/// A chunk of records ends after the record that passes this.
const MAX_CHUNK_BYTES: usize = 1 << 20;

/// What one step of a walk found.
pub struct Chunk<T> {
    pub items: Vec<(Address, T)>,
    /// The last address that was read, if the span may have more.
    pub resume: Option<Address>,
    /// How many records were read, which is what the step cost.
    pub visited: usize,
    pub(super) damaged: Vec<Address>,
}

pub struct Walker<'a> {
    records: &'a RecordStore,
    chunk_records: usize,
}

impl<'a> Walker<'a> {
    pub(super) fn new(records: &'a RecordStore, chunk_records: usize) -> Self {
        Self {
            records,
            chunk_records,
        }
    }

    /// The next records of a span that are `wanted`.
    pub fn records(
        &self,
        fence: Fence,
        span: &Span,
        wanted: impl Fn(&Address, &Record) -> bool,
    ) -> Result<Chunk<Record>, PeerError> {
        let mut bytes = 0;
        self.walk_fenced(fence, span, |address, record, items| {
            if wanted(&address, &record) {
                bytes += address.as_bytes().len() + record.size();
                items.push((address, record));
            }
            if items.len() < self.chunk_records && bytes < MAX_CHUNK_BYTES {
                ControlFlow::Continue(())
            } else {
                ControlFlow::Break(())
            }
        })
    }

    /// The digests of the next records of a span.
    pub fn digests(&self, fence: Fence, span: &Span) -> Result<Chunk<u64>, PeerError> {
        self.walk_fenced(fence, span, |address, record, items| {
            let digest = record.digest(&address);
            items.push((address, digest));
            ControlFlow::Continue(())
        })
    }

    fn walk_fenced<T>(
        &self,
        fence: Fence,
        span: &Span,
        visit: impl FnMut(Address, Record, &mut Vec<(Address, T)>) -> ControlFlow<()>,
    ) -> Result<Chunk<T>, PeerError> {
        let records = self.records;
        // Under the lock, every write with an earlier fence has either been staged or will be
        // refused.
        let record_set = {
            let _locked = records.shards().lock(span.shard);
            records.state().check_fence(fence)?.record_set
        };
        let chunk = walk(records.store(), record_set, span, visit)?;

        // Loading a damaged record drops it.
        for address in &chunk.damaged {
            records.load(
                &mut records.shards().lock_state(span.shard),
                span.shard,
                address,
            )?;
        }
        records.state().check_fence(fence)?;
        if !chunk.damaged.is_empty() {
            return Err(DiskError::Failed("a record is damaged".into()).into());
        }
        Ok(chunk)
    }
}

/// Reads the next records of a span. `visit` adds what it wants of each to the chunk's items, and
/// may end the chunk early.
pub(super) fn walk<T>(
    store: &Store,
    record_set: RecordSet,
    span: &Span,
    mut visit: impl FnMut(Address, Record, &mut Vec<(Address, T)>) -> ControlFlow<()>,
) -> Result<Chunk<T>, DiskError> {
    let after = span.after.as_ref().map_or(&[][..], Address::as_bytes);
    let start = format::record_key(record_set, span.shard, after);
    let end = match &span.until {
        Some(until) => format::record_key(record_set, span.shard, until.as_bytes()),
        None => format::shard_end(record_set, span.shard),
    };
    let keys = (Bound::Excluded(&start[..]), Bound::Included(&end[..]));

    let mut chunk = Chunk {
        items: Vec::new(),
        resume: None,
        visited: 0,
        damaged: Vec::new(),
    };
    let mut visited_bytes = 0;
    let areas = [StagingArea::of(span.shard.partition)];
    store.scan(areas, keys, Direction::Forward, &mut |key, value| {
        let address = key.get(SHARD_PREFIX..).unwrap_or_default();
        chunk.visited += 1;
        visited_bytes += key.len() + value.len();
        let mut is_full = chunk.visited >= MAX_VISITED || visited_bytes >= MAX_VISITED_BYTES;

        if span.has_leaf(leaf_of(address)) {
            let address = Address::from_bytes(address);
            match format::decode(key, value) {
                Some(record) => is_full |= visit(address, record, &mut chunk.items).is_break(),
                None => chunk.damaged.push(address),
            }
        }
        if is_full {
            chunk.resume = Some(Address::from_bytes(address));
            return ControlFlow::Break(());
        }
        ControlFlow::Continue(())
    })?;
    Ok(chunk)
}
