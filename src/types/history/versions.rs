//! Earlier versions of a value or field.
//!
//! Each write also stores its value in a history record, under the same key and in the same atomic
//! write. That record's address ends in the time of the write and a random number, so the history
//! is one range, in order of time. Later writes trim it by count, and expiry trims it by age.

use std::collections::{BTreeMap, BTreeSet};
use std::time::SystemTime;

use bytes::Bytes;

use crate::env::Bug;
use crate::protocol::{Entry, History, Item, Page, Read, Selection, Type, WallTime};
use crate::transport::ReadMode;
use crate::types::deletes::delete_range;
use crate::types::entry::entry_of_version;
use crate::types::fetched::Fetched;
use crate::types::key::{Backdating, Key};
use crate::types::pager::Pager;
use crate::types::scope::Scope;
use crate::version::{
    Action, Address, AddressRange, CausalContext, Edit, Expiry, Payload, Record, Role, Version,
};
use crate::{Code, Error};

/// How many records beyond the kept ones are read, to find those that concurrent writes have left.
const EXTRA_RECORDS: usize = 8;

/// The newest records of a history.
#[derive(Default)]
pub(super) struct Newest {
    records: BTreeMap<Address, Record>,
    /// Those that a failed write may have left on too few replicas for every read to see them.
    partly_spread: BTreeSet<Address>,
    /// The record of the value or field itself.
    pub subject: Record,
    /// Whether that has no visible version, and some of its history may be left.
    pub has_outlasted_value: bool,
}

impl Newest {
    /// The live records that are older than `count` others. Only those that every read sees are counted, or a
    /// read could find a gap between what was trimmed in their favour and something older still.
    fn beyond(self, count: usize) -> impl Iterator<Item = (Address, Record)> {
        let live = self.records.into_iter().rev().filter(|it| it.1.is_live());
        let mut newer = 0;
        live.skip_while(move |(address, _)| {
            let is_kept = newer < count;
            newer += usize::from(!self.partly_spread.contains(address));
            is_kept
        })
    }
}

/// The history of a key's plain value or, where a method is given a `field`, of that field.
pub struct ValueHistory<'a> {
    pub(super) key: &'a Key<'a>,
    /// A write takes the versions of earlier generations for gone.
    pub(super) oldest_generation: u32,
}

impl<'a> ValueHistory<'a> {
    pub fn new(key: &'a Key<'a>) -> Self {
        Self::of_generations(key, 0)
    }

    /// For a write to the fields of a map.
    pub(in crate::types) fn of_generations(key: &'a Key<'a>, oldest_generation: u32) -> Self {
        Self {
            key,
            oldest_generation,
        }
    }

    /// Lists the versions, newest first. Only the `limit` and `cursor` of the selection count.
    pub async fn list(&self, field: Option<&[u8]>, selection: &Selection) -> Result<Page, Error> {
        let cursor = selection.cursor.clone();
        self.list_until(field, WallTime(u64::MAX), selection.limit, cursor)
            .await
    }

    /// The version that was the newest at `time`. Its context replaces nothing.
    pub async fn get_at(&self, field: Option<&[u8]>, time: SystemTime) -> Result<Read, Error> {
        let address = self.subject(field)?;

        // A page may be empty and yet not the last, where tombstones are dense.
        let mut cursor = None;
        let items = loop {
            let page = match self.list_until(field, time.into(), Some(1), cursor).await {
                Err(error) if error.code == Code::KeyNotFound => Page::default(),
                page => page?,
            };
            if page.cursor.is_none() || !page.items.is_empty() {
                break page.items;
            }
            cursor = page.cursor;
        };

        let entries = items.into_iter().flat_map(|item| item.entries);
        Ok(Read {
            entries: entries.take(1).collect(),
            context: self
                .key
                .scope()
                .encode_context(&address, &CausalContext::default()),
            sloppy: false,
        })
    }

    /// The edits that add a write to the history and trim it. The payload is given its time, unless
    /// it has one. With no payload the write is a conditional delete, which deletes the history too. So does
    /// any write once the history is off.
    pub(in crate::types) async fn edits_for_write(
        &self,
        field: Option<Bytes>,
        payload: Option<&mut Payload>,
        expiry: Expiry,
    ) -> Result<Vec<Edit>, Error> {
        let scope = self.key.scope();
        let prefix = self.prefix(field.as_deref());
        let Some(payload) = payload.filter(|_| scope.keeps_history()) else {
            return delete_range(self.key, &prefix, |_| true).await;
        };

        let max_count = self.max_count();
        let limit = max_count.map_or(1, |count| count + EXTRA_RECORDS);
        let subject = self.subject(field.as_deref())?;
        let earlier = self.read_newest(&subject, &prefix, limit).await?;

        // A write sorts after all that it has read, even if this node's clock is behind.
        let newest = earlier.records.keys().next_back();
        let newest_time = newest.and_then(|address| time_in_address(address, &prefix));
        let min_time = WallTime(newest_time.map_or(0, |time| time.0 + 1));
        let generation = payload.attributes.generation;
        let is_newest = |it: &Backdating| {
            let outdated_from = address_at(&prefix, it.outdated_from);
            let mut later = earlier.records.range(outdated_from..);
            earlier.has_outlasted_value
                || !later.any(|(_, record)| scope.has_visible_value(record, generation))
        };
        let own_time = self.key.backdating().filter(is_newest).map(|it| it.time);
        let time = own_time.unwrap_or(scope.now().max(min_time));
        let time = *payload.attributes.time.get_or_insert(time);

        let mut edits = Vec::new();
        if earlier.has_outlasted_value {
            edits = self.edits_for_ended(&subject, &earlier.subject).await?;
        } else if let Some(count) = max_count {
            // The new version takes one of the places.
            for (address, record) in earlier.beyond(count - 1) {
                edits.push(Edit::delete(address, CausalContext::all_of(&record)));
            }
        }

        let expiry = self.expiry_of_record(time, expiry);
        edits.push(self.put_record(&prefix, time, payload.clone(), expiry));
        Ok(edits)
    }

    /// The edits that give the records of these versions the expiry that a touch gives the versions.
    pub(in crate::types) async fn edits_for_touch(
        &self,
        subject: &Address,
        versions: &[&Version],
        until: Option<WallTime>,
    ) -> Result<Vec<Edit>, Error> {
        let scope = self.key.scope();
        if scope.env().planted(Bug::TouchPastHistory) {
            return Ok(Vec::new());
        }
        let prefix = self.prefix(subject.field().as_deref());
        let mut edits = Vec::new();
        for version in versions {
            let time = time_of(version);
            let until = self.expiry_of_record(time, Expiry::until(until)).until;
            let at_that_time = address_at(&prefix, time);
            let range = AddressRange::with_prefix(&at_that_time, EXTRA_RECORDS);
            let page = self.key.read_range(range, ReadMode::MetadataOnly).await?;
            for (address, record) in page.records {
                let copies = scope.visible_values(&record, version.generation());
                let outdated = Vec::from_iter(copies.filter(|it| it.expiry.until != until));
                edits.extend(Edit::touch(&address, &outdated, scope.now(), until));
            }
        }
        Ok(edits)
    }

    /// A record ends with its version, or when it has aged out.
    pub(in crate::types) fn expiry_of_record(&self, time: WallTime, of_version: Expiry) -> Expiry {
        let ages_out = match self.key.scope().namespace().history {
            History::Within(age) => Some(time.plus(age)),
            _ => None,
        };
        Expiry::until(of_version.until.into_iter().chain(ages_out).min())
    }

    pub(in crate::types) fn put_record(
        &self,
        prefix: &Address,
        time: WallTime,
        payload: Payload,
        expiry: Expiry,
    ) -> Edit {
        let address = address_at(prefix, time).join(&self.key.scope().env().random().to_be_bytes());
        Edit::new(
            address,
            CausalContext::default(),
            Action::Put(payload, expiry),
        )
    }

    pub(in crate::types) fn require_kept(&self) -> Result<(), Error> {
        if self.key.scope().keeps_history() {
            return Ok(());
        }
        Err(Error::new(
            Code::Unsupported,
            "the namespace keeps no history",
        ))
    }

    /// The address of the value or field itself.
    pub(super) fn subject(&self, field: Option<&[u8]>) -> Result<Address, Error> {
        match field {
            Some(field) => self.key.element_address(Role::Map, field),
            None => Ok(self.key.head().clone()),
        }
    }

    /// What the addresses of one value's or field's history begin with.
    pub(in crate::types) fn prefix(&self, field: Option<&[u8]>) -> Address {
        match field {
            // The length keeps one field's prefix from being the beginning of another's.
            Some(field) => self
                .prefix_of_all_fields()
                .join(&(field.len() as u16).to_be_bytes())
                .join(field),
            None => Address::of_value_history(&self.key.head().key()),
        }
    }

    pub(in crate::types) fn prefix_of_all_fields(&self) -> Address {
        Address::of_field_history(&self.key.head().key())
    }

    /// One page of the versions that were written up to and including `until`, newest first.
    async fn list_until(
        &self,
        field: Option<&[u8]>,
        until: WallTime,
        limit: Option<usize>,
        cursor: Option<String>,
    ) -> Result<Page, Error> {
        let key = self.key;
        let scope = key.scope();
        self.require_kept()?;

        let end = match until.0.checked_add(1) {
            Some(end) => Bytes::copy_from_slice(&end.to_be_bytes()),
            None => Bytes::new(),
        };
        let selection = Selection {
            end,
            reverse: true,
            limit,
            cursor,
            ..Selection::default()
        };
        let mut pager = Pager::new(scope, &self.prefix(field), &selection)?;

        let current = key.read_value(field, ReadMode::Values).await?;
        if current.visible_values(scope).next().is_none() {
            return Err(Error::absent());
        }

        let oldest_kept = self.oldest_kept(field, &current).await?;
        while let Some(mut range) = pager.next_range() {
            if let Some(oldest_kept) = &oldest_kept {
                range.start = range.start.max(oldest_kept.clone());
            }
            let page = key.read_range(range, ReadMode::Values).await?;
            pager.add(page, |_, record| {
                let versions = scope.visible_values(record, current.oldest_generation());
                versions.map(item_of).collect()
            })?;
        }

        let mut page = pager.finish();
        for version in current.visible_values(scope) {
            if time_of(version) <= until {
                insert_if_missing(&mut page, &selection, version)?;
            }
        }
        Ok(page)
    }

    /// Where the versions that the namespace's count allows begin, if there are so many. Older ones may linger
    /// until the next write, and must not be listed. Those of one time have no order, and so are all within.
    async fn oldest_kept(
        &self,
        field: Option<&[u8]>,
        current: &Fetched,
    ) -> Result<Option<Address>, Error> {
        let Some(count) = self.max_count() else {
            return Ok(None);
        };
        let prefix = self.prefix(field);
        let newest = self
            .read_newest(&current.address, &prefix, count + EXTRA_RECORDS)
            .await?;

        let scope = self.key.scope();
        let mut times = Vec::new();
        for (address, record) in &newest.records {
            if scope.has_visible_value(record, current.oldest_generation()) {
                times.extend(time_in_address(address, &prefix));
            }
        }
        // A current version is listed even if it has no record, and so takes a place too.
        for time in current.visible_values(scope).map(time_of) {
            if !times.contains(&time) {
                times.push(time);
            }
        }
        times.sort();
        let oldest = times.into_iter().nth_back(count - 1);
        Ok(oldest.map(|time| address_at(&prefix, time)))
    }

    pub(super) async fn read_newest(
        &self,
        subject: &Address,
        prefix: &Address,
        limit: usize,
    ) -> Result<Newest, Error> {
        let mut range = AddressRange {
            reverse: true,
            ..AddressRange::with_prefix(prefix, limit)
        };
        let now = Some(self.key.scope().now());
        let mut newest = Newest::default();
        loop {
            let mut page = self
                .key
                .read_point_and_range(subject.clone(), range.clone(), ReadMode::MetadataOnly)
                .await?;
            newest.subject = page.take(subject);
            newest.records.append(&mut page.records);
            newest.partly_spread.append(&mut page.left_out_by_some);
            let live = newest.records.values().filter(|it| it.is_live()).count();
            newest.has_outlasted_value =
                (live > 0 || page.cut.is_some()) && self.has_ended(&newest.subject, &page);
            // After a clock was set back, the tombstones of a deleted history lie before the newest.
            match page.cut {
                Some(cut)
                    if live < self.max_count().unwrap_or(1)
                        && time_in_address(&cut, prefix) > now =>
                {
                    range.skip_past(&cut)
                }
                _ => return Ok(newest),
            }
        }
    }

    /// How many versions the namespace keeps, if it goes by count.
    pub(in crate::types) fn max_count(&self) -> Option<usize> {
        match self.key.scope().namespace().history {
            History::Last(count) => Some(count as usize),
            _ => None,
        }
    }
}

/// Lists a current version that has no history record, because that has aged out or was never
/// written. One that sorts before or after all of the page's items is left to the neighbouring
/// page.
fn insert_if_missing(
    page: &mut Page,
    selection: &Selection,
    version: &Version,
) -> Result<(), Error> {
    let item = item_of(version)?;
    let Entry { time, value, .. } = &item.entries[0];
    let start = page.items.partition_point(|it| it.entries[0].time > *time);
    let end = page.items.partition_point(|it| it.entries[0].time >= *time);
    // Concurrent writes can share a time, but not conditional ones.
    let is_conditional = version.payload.attributes.time.is_none();
    let is_listed = page.items[start..end]
        .iter()
        .any(|it| is_conditional || it.entries[0].value == *value);
    let is_before_page = start == 0 && selection.cursor.is_some();
    let is_after_page = end == page.items.len() && page.cursor.is_some();
    if !is_listed && !is_before_page && !is_after_page {
        page.items.insert(end, item);
    }
    Ok(())
}

/// In a namespace that keeps history it has its time, by which a backup ties the history to it.
pub(in crate::types) fn listed_entry(
    scope: &Scope,
    version: &Version,
    collection_expires: Option<WallTime>,
) -> Result<Entry, Error> {
    let mut entry = entry_of_version(version, collection_expires)?;
    if scope.keeps_history() {
        entry.time = Some(time_of(version).into());
    }
    Ok(entry)
}

fn item_of(version: &Version) -> Result<Item, Error> {
    let entry = Entry {
        time: Some(time_of(version).into()),
        ..entry_of_version(version, None)?
    };
    Ok(Item {
        entries: vec![entry],
        ..Item::new(Bytes::new(), Type::Value)
    })
}

/// A conditional write's version has no time, nor has one from before the namespace kept history. Its dot's counter
/// follows the wall clock, and so serves instead.
pub(in crate::types) fn time_of(version: &Version) -> WallTime {
    let time = version.payload.attributes.time;
    time.unwrap_or(WallTime(version.dot.counter))
}

/// What the addresses of a history's records of this time begin with.
pub(super) fn address_at(prefix: &Address, time: WallTime) -> Address {
    prefix.join(&time.0.to_be_bytes())
}

pub(in crate::types) fn time_in_address(address: &Address, prefix: &Address) -> Option<WallTime> {
    let suffix = &address.as_bytes()[prefix.as_bytes().len()..];
    Some(WallTime(u64::from_be_bytes(*suffix.first_chunk()?)))
}
