//! Fills one page of a listing from the merged sheets of its replicas.

use super::key::check_size;
use super::{Scope, cursor};
use crate::coordinator::MergedPage;
use crate::protocol::{Item, MAX_ITEMS, MAX_KEY, Page, Selection};
use crate::version::{Address, AddressRange, Record};
use crate::{Code, Error};

const DEFAULT_LIMIT: usize = 1000;
/// A page ends after the item that passes this.
const MAX_PAGE_BYTES: usize = 4 << 20;
/// Where tombstones are dense, a page is sent short after this many reads.
const MAX_READS: usize = 8;

pub(super) struct Pager {
    /// What is left to read, or `None` at the end of the listing.
    range: Option<AddressRange>,
    /// The last address that is accounted for.
    last: Option<Address>,
    /// The length of what all the addresses begin with.
    base: usize,
    binding: u64,
    limit: usize,
    items: Vec<Item>,
    bytes: usize,
    reads: usize,
}

impl Pager {
    /// For the selected names among the addresses that begin with `base`.
    pub fn new(scope: &Scope, base: &Address, selection: &Selection) -> Result<Self, Error> {
        let Selection {
            prefix,
            start,
            end,
            reverse,
            limit,
            cursor,
            ..
        } = selection;
        let limit = limit.unwrap_or(DEFAULT_LIMIT);
        if !(1..=MAX_ITEMS).contains(&limit) {
            return Err(Error::new(
                Code::BadRequest,
                format!("limit is {limit}, and must be from 1 to {MAX_ITEMS}"),
            ));
        }
        for (what, bound) in [("prefix", prefix), ("start", start), ("end", end)] {
            check_size(what, bound.len(), MAX_KEY)?;
        }
        let mut range = AddressRange {
            reverse: *reverse,
            ..AddressRange::with_prefix(&base.join(prefix), limit)
        };
        range.start = range.start.max(base.join(start));
        if !end.is_empty() {
            range.end = range.end.min(base.join(end));
        }
        let binding = scope.binding(base) ^ u64::from(*reverse);
        if let Some(cursor) = cursor {
            let damaged = || {
                Error::new(
                    Code::BadCursor,
                    "the cursor is damaged, or belongs to another listing",
                )
            };
            range.skip_past(&base.join(&cursor::decode(cursor, binding).ok_or_else(damaged)?));
        }
        let base = base.as_bytes().len();
        Ok(Self {
            range: Some(range),
            last: None,
            base,
            binding,
            limit,
            items: Vec::new(),
            bytes: 0,
            reads: 0,
        })
    }

    /// What to read next, until the page is ready.
    pub fn range(&self) -> Option<AddressRange> {
        // One more than fits, so that the last page of a listing has no cursor.
        let limit = MAX_ITEMS.min((self.limit.saturating_sub(self.items.len()) + 1) << self.reads);
        self.range
            .clone()
            .filter(|_| !self.is_full() && self.reads < MAX_READS)
            .map(|range| AddressRange { limit, ..range })
    }

    /// `items` says what a record is listed as: nothing if it is dead.
    pub fn take(
        &mut self,
        pages: MergedPage,
        items: impl Fn(&Address, &Record) -> Result<Vec<Item>, Error>,
    ) -> Result<(), Error> {
        let Some(mut range) = self.range.take() else {
            return Ok(());
        };
        let (mut records, mut cut) = (pages.records.into_iter(), pages.cut);
        while let Some((address, record)) = if range.reverse {
            records.next_back()
        } else {
            records.next()
        } {
            let items = items(&address, &record)?;
            if self.is_full() && !items.is_empty() {
                cut = self.last.take();
                break;
            }
            let values = items
                .iter()
                .flat_map(|item| &item.entries)
                .map(|entry| entry.value.bytes.len());
            self.bytes += values.sum::<usize>() + address.as_bytes().len();
            self.items.extend(items);
            self.last = Some(address);
        }
        self.range = cut.as_ref().map(|cut| {
            range.skip_past(cut);
            range
        });
        (self.last, self.reads) = (cut, self.reads + 1);
        Ok(())
    }

    pub fn finish(self) -> Page {
        let cursor = self
            .last
            .map(|last| cursor::encode(&last.as_bytes()[self.base..], self.binding));
        Page {
            items: self.items,
            cursor,
        }
    }

    fn is_full(&self) -> bool {
        self.items.len() >= self.limit || self.bytes >= MAX_PAGE_BYTES
    }
}
