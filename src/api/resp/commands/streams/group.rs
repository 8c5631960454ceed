//! One consumer group, among the pairs of its stream. A name that more follows comes after its length.
//!
//! | Key | Value |
//! |---|---|
//! | 1, group | Its [`Progress`] |
//! | 2, group, consumer | The [`Consumer`] |
//! | 3, group, ID | A [`Pending`] entry: one that was delivered, and is not acknowledged |
//! | 4, group, consumer, ID | Nothing. It lists the same entry by its consumer |

use std::ops::RangeInclusive;

use bytes::Bytes;
use serde::{Deserialize, Serialize};

use super::id::Id;
use super::stream::{Extent, Stream, Write, decode, encode, id_range, under};
use crate::api::resp::wire::{Fault, Outcome, printable};
use crate::protocol::MAX_KEY;

const GROUPS: u8 = 1;
const CONSUMERS: u8 = 2;
const PENDING: u8 = 3;
const OWNED: u8 = 4;
/// A read that finds nothing notes the time only this often. Each note is a write, and wakes those who wait.
const SEEN_PRECISION_MILLIS: i64 = 1000;

pub struct Group<'a> {
    pub stream: &'a Stream<'a>,
    pub name: Bytes,
    pub progress: Progress,
}

#[derive(Clone, Copy, Serialize, Deserialize)]
pub struct Progress {
    /// The last entry that was delivered.
    pub last_id: Id,
    /// How many entries the stream had been given by then, if that is known.
    pub entries_read: Option<i64>,
}

/// The times are in milliseconds since 1970.
#[derive(Clone, Copy, Serialize, Deserialize)]
pub struct Consumer {
    /// When it last tried to read or claim.
    pub seen: i64,
    /// When it last got an entry.
    pub active: Option<i64>,
}

#[derive(Clone, Serialize, Deserialize)]
pub struct Pending {
    pub consumer: Bytes,
    pub delivered: i64,
    pub deliveries: i64,
}

impl<'a> Group<'a> {
    pub async fn find(stream: &'a Stream<'a>, name: &Bytes) -> Outcome<Option<Self>> {
        let progress = stream.get(&key_of_group(name)).await?;
        let name = name.clone();
        Ok(progress.map(|progress| Self {
            stream,
            name,
            progress,
        }))
    }

    /// Fails if the stream or the group is absent. `suffix` ends the message.
    pub async fn open(stream: &'a Stream<'a>, name: &Bytes, suffix: &str) -> Outcome<Self> {
        Self::find(stream, name).await?.ok_or_else(|| {
            let (key, name) = (printable(&stream.key), printable(name));
            Fault(format!("NOGROUP No such key '{key}' or consumer group '{name}'{suffix}").into())
        })
    }

    /// As [`Self::open`], for the commands that have found the stream.
    pub async fn open_existing(stream: &'a Stream<'a>, name: &Bytes) -> Outcome<Self> {
        Self::find(stream, name).await?.ok_or_else(|| {
            let (key, name) = (printable(&stream.key), printable(name));
            Fault(format!("NOGROUP No such consumer group '{name}' for key name '{key}'").into())
        })
    }

    pub async fn all(stream: &'a Stream<'a>) -> Outcome<Vec<Self>> {
        let group = |(key, value): (Bytes, Bytes)| {
            Ok(Self {
                stream,
                name: key.slice(1..),
                progress: decode(&value)?,
            })
        };
        let pairs = stream.pairs(under(&[GROUPS]), false, u64::MAX).await?;
        pairs.into_iter().map(group).collect()
    }

    pub fn progress_pair(&self) -> Write {
        (key_of_group(&self.name), encode(&self.progress))
    }

    pub async fn destroy(self) -> Outcome<()> {
        for table in [CONSUMERS, PENDING, OWNED] {
            self.stream
                .remove(under(&self.prefix(table)), u64::MAX)
                .await?;
        }
        self.stream
            .write(vec![(key_of_group(&self.name), None)])
            .await?;
        Ok(())
    }

    /// Counts the next entry as delivered.
    pub fn advance(&mut self, id: Id, extent: &Extent) {
        let is_behind_trim = self.progress.last_id < extent.first_id;
        self.progress.entries_read = match self.counted(extent).filter(|_| !is_behind_trim) {
            Some(read) => Some(read.saturating_add(1)),
            None => extent.added_up_to(id),
        };
        self.progress.last_id = id;
    }

    /// How many entries have yet to be delivered, if that can be told.
    pub fn lag(&self, extent: &Extent) -> Option<i64> {
        let added = extent.summary.entries_added;
        let read = self.counted(extent).filter(|_| added > 0);
        Some(added - read.or_else(|| extent.added_up_to(self.progress.last_id))?)
    }

    /// The count of entries read, unless deletes may have made it skip some.
    fn counted(&self, extent: &Extent) -> Option<i64> {
        let is_exact = !extent.has_gap_from(self.progress.last_id);
        self.progress.entries_read.filter(|_| is_exact)
    }

    fn prefix(&self, table: u8) -> Vec<u8> {
        prefix(&self.name, table)
    }
}

/// Its consumers.
impl Group<'_> {
    pub async fn consumers(&self) -> Outcome<Vec<(Bytes, Consumer)>> {
        let prefix = self.prefix(CONSUMERS);
        let pairs = self.stream.pairs(under(&prefix), false, u64::MAX).await?;
        let consumer =
            |(key, value): (Bytes, Bytes)| Ok((key.slice(prefix.len()..), decode(&value)?));
        pairs.into_iter().map(consumer).collect()
    }

    pub async fn count_consumers(&self) -> Outcome<i64> {
        self.stream.count(under(&self.prefix(CONSUMERS))).await
    }

    pub async fn consumer(&self, name: &[u8]) -> Outcome<Option<Consumer>> {
        check_name(name)?;
        self.stream.get(&key_of_consumer(&self.name, name)).await
    }

    /// Notes that the consumer has tried to get entries, and makes it if it is new.
    pub async fn note_visit(&self, name: &[u8], has_got_any: bool) -> Outcome<Option<Write>> {
        let now = self.stream.session().now();
        let known = self.consumer(name).await?;
        let is_fresh = known.is_some_and(|it| it.seen.abs_diff(now) < SEEN_PRECISION_MILLIS as u64);
        let consumer = Consumer {
            seen: now,
            active: has_got_any
                .then_some(now)
                .or(known.and_then(|it| it.active)),
        };
        Ok((has_got_any || !is_fresh)
            .then(|| (key_of_consumer(&self.name, name), encode(&consumer))))
    }

    /// Returns how many entries were pending with it.
    pub async fn delete_consumer(&self, name: &[u8]) -> Outcome<usize> {
        let owned = self
            .pending_ids(Some(name), Id::MIN..=Id::MAX, false, u64::MAX)
            .await?;
        let mut writes = Vec::from_iter(owned.iter().flat_map(|&id| self.release(id, name)));
        writes.push((key_of_consumer(&self.name, name), None));
        self.stream.write(writes).await?;
        Ok(owned.len())
    }
}

/// Its pending entries. With a `consumer`, only those of that one.
impl Group<'_> {
    pub async fn pending(&self, id: Id) -> Outcome<Option<Pending>> {
        self.stream.get(&id.under(&self.prefix(PENDING))).await
    }

    pub async fn count_pending(&self, consumer: Option<&[u8]>) -> Outcome<i64> {
        self.stream
            .count(under(&self.prefix_of_pending(consumer)))
            .await
    }

    pub async fn pending_ids(
        &self,
        consumer: Option<&[u8]>,
        ids: RangeInclusive<Id>,
        reverse: bool,
        limit: u64,
    ) -> Outcome<Vec<Id>> {
        let keys = id_range(&self.prefix_of_pending(consumer), ids);
        let pairs = self.stream.pairs(keys, reverse, limit).await?;
        Ok(pairs.iter().map(|(key, _)| Id::ending(key)).collect())
    }

    /// The writes that make an entry pending, in place of what it was.
    pub fn assign(&self, id: Id, pending: &Pending, before: Option<&Pending>) -> Vec<Write> {
        let owned = |it: &Pending| id.under(&self.prefix_of_pending(Some(&it.consumer)));
        let mut writes = Vec::from_iter(before.map(|it| (owned(it), None)));
        writes.extend(pending_pairs(&self.name, id, pending));
        writes
    }

    /// The writes after which an entry is no longer pending.
    pub fn release(&self, id: Id, consumer: &[u8]) -> [Write; 2] {
        [None, Some(consumer)].map(|by| (id.under(&self.prefix_of_pending(by)), None))
    }

    fn prefix_of_pending(&self, consumer: Option<&[u8]>) -> Vec<u8> {
        match consumer {
            Some(name) => prefix_of_owned(&self.name, name),
            None => self.prefix(PENDING),
        }
    }
}

pub fn check_name(name: &[u8]) -> Outcome<()> {
    if name.len() > MAX_KEY {
        return Err(Fault::new(
            "the name of a group or consumer has at most 8 KiB",
        ));
    }
    Ok(())
}

pub fn key_of_consumer(group: &[u8], name: &[u8]) -> Bytes {
    [&prefix(group, CONSUMERS), name].concat().into()
}

pub fn pending_pairs(group: &[u8], id: Id, pending: &Pending) -> [Write; 2] {
    let owned = id.under(&prefix_of_owned(group, &pending.consumer));
    [
        (id.under(&prefix(group, PENDING)), encode(pending)),
        (owned, Some(Bytes::new())),
    ]
}

pub fn key_of_group(name: &[u8]) -> Bytes {
    [&[GROUPS], name].concat().into()
}

fn prefix(group: &[u8], table: u8) -> Vec<u8> {
    [&[table], &with_length(group)[..]].concat()
}

fn prefix_of_owned(group: &[u8], consumer: &[u8]) -> Vec<u8> {
    [prefix(group, OWNED), with_length(consumer)].concat()
}

fn with_length(name: &[u8]) -> Vec<u8> {
    [&(name.len() as u32).to_be_bytes(), name].concat()
}
