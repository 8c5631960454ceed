//! Walking through a shard in bounded steps.

use std::ops::{Bound, ControlFlow};

use super::Replica;
use super::tree::leaf_of;
use crate::storage::format::{self, RecordSet, SHARD_PREFIX};
use crate::storage::{Direction, DiskError, StagingArea};
use crate::transport::{Fence, PeerError, Span};
use crate::version::{Address, Record};

/// One step looks at no more than this, so that it holds up no request for long.
const MAX_LOOKS: usize = 1024;
const MAX_LOOKED_BYTES: usize = 4 << 20;
const MAX_PAGE_BYTES: usize = 1 << 20;

/// What one step found.
pub struct Page<T> {
    pub items: Vec<(Address, T)>,
    /// The last address looked at, if the span may have more.
    pub resume: Option<Address>,
    /// How many records were looked at.
    pub looks: usize,
    pub(super) damaged: Vec<Address>,
}

impl Replica {
    /// The next records of a span, apart from those that `wanted` passes over.
    pub fn records(
        &self,
        fence: Fence,
        span: &Span,
        wanted: impl Fn(&Address, &Record) -> bool,
    ) -> Result<Page<Record>, PeerError> {
        let mut room = (self.chunk_records, MAX_PAGE_BYTES);
        self.page(fence, span, |address, record| {
            if !wanted(address, &record) {
                return (None, true);
            }
            room = (
                room.0 - 1,
                room.1
                    .saturating_sub(address.as_bytes().len() + record.size()),
            );
            (Some(record), room.0 > 0 && room.1 > 0)
        })
    }

    /// The digests of the next records of a span.
    pub fn digests(&self, fence: Fence, span: &Span) -> Result<Page<u64>, PeerError> {
        self.page(fence, span, |address, record| {
            (Some(record.digest(address)), true)
        })
    }

    fn page<T>(
        &self,
        fence: Fence,
        span: &Span,
        pick: impl FnMut(&Address, Record) -> (Option<T>, bool),
    ) -> Result<Page<T>, PeerError> {
        // Under the lock, every write with an earlier stamp has either been staged or will be refused.
        let record_set = {
            let _stripe = self.lock(span.shard);
            self.check_fence(fence)?.record_set
        };
        let page = self.walk(record_set, span, pick)?;
        for address in &page.damaged {
            self.load(
                self.lock(span.shard).entry(span.shard).or_default(),
                span.shard,
                address,
            )?;
        }
        self.check_fence(fence)?;
        if page.damaged.is_empty() {
            Ok(page)
        } else {
            Err(DiskError::Failed("a record is damaged".into()).into())
        }
    }

    /// `pick` says what to keep of a record, and whether to go on.
    pub(super) fn walk<T>(
        &self,
        record_set: RecordSet,
        span: &Span,
        mut pick: impl FnMut(&Address, Record) -> (Option<T>, bool),
    ) -> Result<Page<T>, DiskError> {
        let key =
            |address: &Address| format::record_key(record_set, span.shard, address.as_bytes());
        let start = span
            .after
            .as_ref()
            .map_or_else(|| format::record_key(record_set, span.shard, &[]), key);
        let end = span
            .until
            .as_ref()
            .map_or_else(|| format::shard_end(record_set, span.shard), key);
        let range = (Bound::Excluded(&start[..]), Bound::Included(&end[..]));
        let mut page = Page {
            items: Vec::new(),
            resume: None,
            looks: 0,
            damaged: Vec::new(),
        };
        let mut looked_bytes = 0;
        self.store.scan(
            [StagingArea::of(span.shard.partition)],
            range,
            Direction::Forward,
            &mut |key, value| {
                let address = key.get(SHARD_PREFIX..).unwrap_or_default();
                (page.looks, looked_bytes) =
                    (page.looks + 1, looked_bytes + key.len() + value.len());
                let mut go_on = page.looks < MAX_LOOKS && looked_bytes < MAX_LOOKED_BYTES;
                if span.leaves >> leaf_of(address) & 1 == 1 {
                    let address = Address::from_bytes(address);
                    match format::decode(key, value).map(|record| pick(&address, record)) {
                        Some((item, more)) => {
                            page.items.extend(item.map(|item| (address, item)));
                            go_on &= more;
                        }
                        None => page.damaged.push(address),
                    }
                }
                if go_on {
                    return ControlFlow::Continue(());
                }
                page.resume = Some(Address::from_bytes(address));
                ControlFlow::Break(())
            },
        )?;
        Ok(page)
    }
}
