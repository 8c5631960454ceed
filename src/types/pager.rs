//! Fills one page of a client's listing from range reads.
//!
//! A range read also returns expired records, and at level 1 tombstones, so one page may take several. The
//! caller reads [`Pager::next_range`] and hands the result to [`Pager::add`], until there is no
//! next range.

use std::collections::BTreeMap;

use super::cursor;
use super::limits::check_size;
use super::scope::Scope;
use crate::coordinator::MergedPage;
use crate::protocol::{Item, MAX_ITEMS, MAX_KEY, Page, Selection};
use crate::version::{Address, AddressRange, Record};
use crate::{Code, Error};

pub(super) const DEFAULT_LIMIT: usize = 1000;
/// A page ends with the item that takes it to this size.
pub(super) const MAX_PAGE_BYTES: usize = 4 << 20;
/// Where tombstones are dense, a page is sent short after this many reads.
const MAX_READS: usize = 8;
/// A scan reads a large page in slices of so many keys, since each keeps a thread from other requests.
const SLICE: usize = DEFAULT_LIMIT + 1;

pub(super) struct Pager {
    /// What is left to read, or `None` at the end of the listing.
    remaining: Option<AddressRange>,
    /// The address after which the next page starts, or `None` at the end of the listing.
    resume_after: Option<Address>,
    /// The length of what all the addresses begin with, which a cursor leaves out.
    base_len: usize,
    /// Ties a cursor to this listing and its direction.
    binding: u64,
    limit: usize,
    items: Vec<Item>,
    bytes: usize,
    reads: usize,
    /// The most records in one of the planned reads.
    slice: usize,
    /// How many reads the page takes if all of its records are live.
    planned_reads: usize,
}

impl Pager {
    /// Lists the selected names among the addresses that begin with `base`.
    pub fn new(scope: &Scope, base: &Address, selection: &Selection) -> Result<Self, Error> {
        let limit = checked_limit(selection.limit)?;
        let mut range = selected_range(base, selection, limit)?;

        let binding = scope.binding(base) ^ u64::from(selection.reverse);
        if let Some(cursor) = &selection.cursor {
            let last_name = cursor::decode(cursor, binding).ok_or_else(bad_cursor)?;
            range.skip_past(&base.join(&last_name));
        }

        Ok(Self {
            remaining: Some(range),
            resume_after: None,
            base_len: base.as_bytes().len(),
            binding,
            limit,
            items: Vec::new(),
            bytes: 0,
            reads: 0,
            slice: MAX_ITEMS,
            planned_reads: 1,
        })
    }

    /// For a listing whose items need not be read at one moment.
    pub fn in_slices(self) -> Self {
        Self {
            slice: SLICE,
            planned_reads: self.limit.div_ceil(DEFAULT_LIMIT),
            ..self
        }
    }

    /// What to read next, or `None` once the page is ready.
    pub fn next_range(&self) -> Option<AddressRange> {
        let extra_reads = (self.reads + 1).saturating_sub(self.planned_reads);
        if self.is_full() || extra_reads >= MAX_READS {
            return None;
        }
        // One more than fits, so that the last page of a listing is known as such and has no
        // cursor.
        let wanted = self.limit.saturating_sub(self.items.len()) + 1;
        // Each read that fell short doubles the next, to get past tombstones.
        let limit = MAX_ITEMS.min(wanted.min(self.slice) << extra_reads);
        let remaining = self.remaining.clone()?;
        Some(AddressRange { limit, ..remaining })
    }

    /// Takes in the result of a read. `items_of` says what a record is listed as, which is nothing
    /// if it is dead.
    pub fn add(
        &mut self,
        page: MergedPage,
        items_of: impl Fn(&Address, &Record) -> Result<Vec<Item>, Error>,
    ) -> Result<(), Error> {
        self.add_entries(page.records, page.cut, items_of)
    }

    /// As [`Self::add`], for whatever is stored by address. `cut` is as in a [`MergedPage`].
    pub fn add_entries<T>(
        &mut self,
        entries: BTreeMap<Address, T>,
        mut cut: Option<Address>,
        items_of: impl Fn(&Address, &T) -> Result<Vec<Item>, Error>,
    ) -> Result<(), Error> {
        let Some(mut remaining) = self.remaining.take() else {
            return Ok(());
        };
        let mut records = entries.into_iter();
        let mut next_record = || {
            if remaining.reverse {
                records.next_back()
            } else {
                records.next()
            }
        };

        while let Some((address, record)) = next_record() {
            let items = items_of(&address, &record)?;
            if self.is_full() && !items.is_empty() {
                cut = self.resume_after.take();
                break;
            }
            let entries = items.iter().flat_map(|item| &item.entries);
            let value_bytes: usize = entries.map(|entry| entry.value.size() as usize).sum();
            self.bytes += value_bytes + address.as_bytes().len();
            self.items.extend(items);
            self.resume_after = Some(address);
        }

        if let Some(cut) = &cut {
            remaining.skip_past(cut);
            self.remaining = Some(remaining);
        }
        self.resume_after = cut;
        self.reads += 1;
        Ok(())
    }

    /// Ends the listing, for a caller that knows the rest to be hidden.
    pub fn skip_rest(&mut self) {
        self.remaining = None;
        self.resume_after = None;
    }

    pub fn finish(self) -> Page {
        let cursor = self
            .resume_after
            .map(|last| cursor::encode(&last.as_bytes()[self.base_len..], self.binding));
        Page {
            items: self.items,
            cursor,
        }
    }

    fn is_full(&self) -> bool {
        self.items.len() >= self.limit || self.bytes >= MAX_PAGE_BYTES
    }
}

pub(super) fn checked_limit(limit: Option<usize>) -> Result<usize, Error> {
    let limit = limit.unwrap_or(DEFAULT_LIMIT);
    if !(1..=MAX_ITEMS).contains(&limit) {
        let detail = format!("limit is {limit}, and must be from 1 to {MAX_ITEMS}");
        return Err(Error::new(Code::BadRequest, detail));
    }
    Ok(limit)
}

pub(super) fn bad_cursor() -> Error {
    Error::new(
        Code::BadCursor,
        "the cursor is damaged, or belongs to another listing",
    )
}

/// The addresses under `base` that lie within the selection's prefix, start and end.
fn selected_range(
    base: &Address,
    selection: &Selection,
    limit: usize,
) -> Result<AddressRange, Error> {
    check_size("prefix", selection.prefix.len(), MAX_KEY)?;
    check_size("start", selection.start.len(), MAX_KEY)?;
    check_size("end", selection.end.len(), MAX_KEY)?;

    let mut range = AddressRange::with_prefix(&base.join(&selection.prefix), limit);
    range.reverse = selection.reverse;
    range.start = range.start.max(base.join(&selection.start));
    if !selection.end.is_empty() {
        range.end = range.end.min(base.join(&selection.end));
    }
    Ok(range)
}
