//! Walking through a shard in bounded chunks, for background work.

use std::ops::ControlFlow;

use super::record_store::RecordStore;
use crate::config::Shard;
use crate::storage::format::{self, RecordSet, SHARD_PREFIX};
use crate::storage::{Areas, Direction, DiskError, Reader, ScanRange, StagingArea, Store, Visitor};
use crate::transport::{Fence, PeerError, Span};
use crate::version::{Address, Record, leaf_of};

/// One chunk reads no more than this, so that it holds up no request for long.
const MAX_VISITED: usize = 1024;
const MAX_VISITED_BYTES: usize = 1 << 20;
const LEAST_DIGESTS: usize = 16;

/// What one step of a walk found.
pub struct WalkStep<T> {
    pub items: Vec<(Address, T)>,
    /// The last address that was read, if the span may have more.
    pub resume: Option<Address>,
    /// How many records were read, which is what the step cost.
    pub visited: usize,
    pub(super) damaged: Vec<Address>,
}

impl<T> WalkStep<T> {
    pub fn places(&self, shard: Shard) -> Vec<(Shard, &Address)> {
        Vec::from_iter(self.items.iter().map(|(address, _)| (shard, address)))
    }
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
    pub async fn records(
        &self,
        fence: Fence,
        span: &Span,
        wanted: impl Fn(&Address, &Record) -> bool,
    ) -> Result<WalkStep<Record>, PeerError> {
        self.walk_fenced(fence, span, |address, record, items| {
            if wanted(&address, &record) {
                items.push((address, record));
            }
            if items.len() < self.chunk_records {
                ControlFlow::Continue(())
            } else {
                ControlFlow::Break(())
            }
        })
        .await
    }

    /// The digests of the next records of a span. They are read anew for each chunk that is fetched, and so are few
    /// more than that has.
    pub async fn digests(&self, fence: Fence, span: &Span) -> Result<WalkStep<u64>, PeerError> {
        self.walk_fenced(fence, span, |address, record, items| {
            let digest = record.digest(&address);
            items.push((address, digest));
            if items.len() < LEAST_DIGESTS.max(2 * self.chunk_records) {
                ControlFlow::Continue(())
            } else {
                ControlFlow::Break(())
            }
        })
        .await
    }

    async fn walk_fenced<T>(
        &self,
        fence: Fence,
        span: &Span,
        mut visit: impl FnMut(Address, Record, &mut Vec<(Address, T)>) -> ControlFlow<()>,
    ) -> Result<WalkStep<T>, PeerError> {
        let step = || self.walk_loaded(fence, span, &mut visit);
        self.records.store().read(Reader::Background, step).await
    }

    fn walk_loaded<T>(
        &self,
        fence: Fence,
        span: &Span,
        visit: impl FnMut(Address, Record, &mut Vec<(Address, T)>) -> ControlFlow<()>,
    ) -> Result<WalkStep<T>, PeerError> {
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
    visit: impl FnMut(Address, Record, &mut Vec<(Address, T)>) -> ControlFlow<()>,
) -> Result<WalkStep<T>, DiskError> {
    let range = keys_of(record_set, span);
    walk_by(|visitor| store.scan(&range, visitor), span, visit)
}

/// As [`walk`], but the thread waits for the disk.
pub(super) fn walk_blocking<T>(
    store: &Store,
    record_set: RecordSet,
    span: &Span,
    visit: impl FnMut(Address, Record, &mut Vec<(Address, T)>) -> ControlFlow<()>,
) -> Result<WalkStep<T>, DiskError> {
    let range = keys_of(record_set, span);
    walk_by(|visitor| store.scan_blocking(&range, visitor), span, visit)
}

fn keys_of(record_set: RecordSet, span: &Span) -> ScanRange {
    let key_after = |address: &Address| {
        format::record_key(record_set, span.shard, address.successor().as_bytes())
    };
    let start = match &span.after {
        Some(after) => key_after(after),
        None => format::record_key(record_set, span.shard, &[]),
    };
    let end = match &span.until {
        Some(until) => key_after(until),
        None => format::shard_end(record_set, span.shard),
    };
    ScanRange {
        areas: Areas::One(StagingArea::of(span.shard.partition)),
        keys: start..end,
        direction: Direction::Forward,
        expected: MAX_VISITED,
    }
}

fn walk_by<T>(
    scan: impl FnOnce(&mut Visitor) -> Result<(), DiskError>,
    span: &Span,
    mut visit: impl FnMut(Address, Record, &mut Vec<(Address, T)>) -> ControlFlow<()>,
) -> Result<WalkStep<T>, DiskError> {
    let mut chunk = WalkStep {
        items: Vec::new(),
        resume: None,
        visited: 0,
        damaged: Vec::new(),
    };
    let mut visited_bytes = 0;
    scan(&mut |key, value| {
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
