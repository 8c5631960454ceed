//! One stream, as pairs of bytes.
//!
//! | Key | Value |
//! |---|---|
//! | 0, ID | The entry's fields and values, in turn |
//! | 1 to 4, ... | Those of consumer groups: see `group` |
//! | 254 | The [`Summary`], which keeps even an empty stream in being |
//!
//! Values are stored by position, and backups hold them as they are. So the order of their fields is fixed.

use std::ops::{Range, RangeInclusive};

use bytes::Bytes;
use serde::de::DeserializeOwned;
use serde::{Deserialize, Serialize};

use super::id::Id;
use crate::api::content::stream_pairs;
use crate::api::resp::session::Session;
use crate::api::resp::wire::{Fault, Outcome, Reply};
use crate::protocol::{CasOp, Decision, STREAM_ENTRY, STREAM_SUMMARY, StreamOp, portions};

const ENTRIES: &[u8] = &[STREAM_ENTRY];

/// A key with its new value, or with `None` to remove it.
pub type Write = (Bytes, Option<Bytes>);

pub struct Stream<'a> {
    session: &'a Session,
    pub key: Bytes,
    pub exists: bool,
    pub summary: Summary,
}

#[derive(Clone, Copy, Default, Serialize, Deserialize)]
pub struct Summary {
    /// The highest that it has ever had.
    pub last_id: Id,
    /// The highest that `XDEL` has removed.
    pub max_deleted_id: Id,
    pub entries_added: i64,
}

/// What tells how far a group is behind.
#[derive(Clone, Copy)]
pub struct Extent {
    pub summary: Summary,
    pub length: i64,
    /// Zero if there is no entry.
    pub first_id: Id,
}

pub struct Entry {
    pub id: Id,
    fields: Vec<Bytes>,
}

impl<'a> Stream<'a> {
    /// Fails if the key has another type.
    pub async fn open(session: &'a Session, key: Bytes) -> Outcome<Self> {
        let mut stream = Self {
            session,
            key,
            exists: false,
            summary: Summary::default(),
        };
        let summary_key = Bytes::from_static(STREAM_SUMMARY);
        let read = stream.read(point(&summary_key), false, 1).await?;
        stream.exists = read.existed;
        match stream_pairs(read).pop() {
            Some((_, summary)) => stream.summary = decode(&summary)?,
            None if stream.exists => {
                return Err(Fault::new(
                    "the stream has been copied or restored only in part",
                ));
            }
            None => {}
        }
        Ok(stream)
    }

    pub fn session(&self) -> &'a Session {
        self.session
    }

    pub async fn length(&self) -> Outcome<i64> {
        self.count(under(ENTRIES)).await
    }

    pub async fn extent(&self) -> Outcome<Extent> {
        let first = self.read(under(ENTRIES), false, 1).await?;
        Ok(Extent {
            summary: self.summary,
            length: first.number.unwrap_or(0),
            first_id: first
                .pieces
                .first()
                .map_or(Id::MIN, |it| Id::ending(&it.bytes)),
        })
    }

    /// The first `limit` of these, or with `reverse` the last, from the last back.
    pub async fn entries(
        &self,
        ids: RangeInclusive<Id>,
        reverse: bool,
        limit: u64,
    ) -> Outcome<Vec<Entry>> {
        let read = self.read(id_range(ENTRIES, ids), reverse, limit).await?;
        let entry = |(key, value): (Bytes, Bytes)| {
            Ok(Entry {
                id: Id::ending(&key),
                fields: decode(&value)?,
            })
        };
        stream_pairs(read).into_iter().map(entry).collect()
    }

    pub async fn entry(&self, id: Id) -> Outcome<Option<Entry>> {
        Ok(self.entries(id..=id, false, 1).await?.pop())
    }

    pub async fn last_entry(&self) -> Outcome<Option<Entry>> {
        Ok(self.entries(Id::MIN..=Id::MAX, true, 1).await?.pop())
    }

    pub async fn count_below(&self, id: Id) -> Outcome<i64> {
        self.count(Bytes::from_static(ENTRIES)..id.under(ENTRIES))
            .await
    }

    pub async fn append(&mut self, id: Id, fields: &[Bytes]) -> Outcome<()> {
        self.summary.last_id = id;
        self.summary.entries_added = self.summary.entries_added.saturating_add(1);
        let entry = entry_pair(id, fields);
        // In one request, so that an entry which is too large changes nothing.
        self.apply(StreamOp::Write(vec![entry, self.summary_pair()]))
            .await?;
        Ok(())
    }

    /// Returns whether the entry was there.
    pub async fn delete(&self, id: Id) -> Outcome<bool> {
        Ok(self.write(vec![(id.under(ENTRIES), None)]).await? > 0)
    }

    pub async fn delete_first(&self, count: u64) -> Outcome<i64> {
        self.remove(under(ENTRIES), count).await
    }

    pub fn summary_pair(&self) -> Write {
        self.summary.pair()
    }
}

/// Any of its pairs.
impl Stream<'_> {
    pub async fn get<T: DeserializeOwned>(&self, key: &Bytes) -> Outcome<Option<T>> {
        let found = self.pairs(point(key), false, 1).await?.pop();
        found.map(|(_, value)| decode(&value)).transpose()
    }

    pub async fn pairs(
        &self,
        keys: Range<Bytes>,
        reverse: bool,
        limit: u64,
    ) -> Outcome<Vec<(Bytes, Bytes)>> {
        Ok(stream_pairs(self.read(keys, reverse, limit).await?))
    }

    pub async fn count(&self, keys: Range<Bytes>) -> Outcome<i64> {
        Ok(self.read(keys, false, 0).await?.number.unwrap_or(0))
    }

    /// Returns how many of the keys were there.
    pub async fn write(&self, writes: Vec<Write>) -> Outcome<i64> {
        let mut existed = 0;
        let size = |(key, value): &Write| key.len() + value.as_ref().map_or(0, Bytes::len);
        for portion in portions(&writes, size) {
            let written = self.apply(StreamOp::Write(portion.to_vec())).await?;
            existed += written.number.unwrap_or(0);
        }
        Ok(existed)
    }

    pub async fn remove(&self, Range { start, end }: Range<Bytes>, limit: u64) -> Outcome<i64> {
        let removed = self.apply(StreamOp::Remove { start, end, limit }).await?;
        Ok(removed.number.unwrap_or(0))
    }

    async fn read(
        &self,
        Range { start, end }: Range<Bytes>,
        reverse: bool,
        limit: u64,
    ) -> Outcome<Decision> {
        let read = StreamOp::Read {
            start,
            end,
            reverse,
            limit,
        };
        self.apply(read).await
    }

    async fn apply(&self, op: StreamOp) -> Outcome<Decision> {
        self.session.cas(&self.key, CasOp::Stream(op)).await
    }
}

impl Summary {
    pub fn pair(&self) -> Write {
        (Bytes::from_static(STREAM_SUMMARY), encode(self))
    }
}

impl Extent {
    /// Whether an entry from `id` on may have been deleted.
    pub fn has_gap_from(&self, id: Id) -> bool {
        let deleted = self.summary.max_deleted_id;
        self.length > 0 && deleted != Id::MIN && id <= deleted
    }

    /// How many entries have been added up to `id`, where that can be told without having counted them.
    pub fn added_up_to(&self, id: Id) -> Option<i64> {
        let Summary {
            last_id,
            max_deleted_id,
            entries_added,
        } = self.summary;
        if entries_added == 0 || id == last_id || (self.length == 0 && id < last_id) {
            return Some(entries_added);
        }
        let is_before_delete = id != Id::MIN && id < max_deleted_id;
        let has_no_gap =
            !is_before_delete && (max_deleted_id == Id::MIN || max_deleted_id < self.first_id);
        let trimmed = entries_added - self.length;
        (id < last_id && id <= self.first_id && has_no_gap)
            .then(|| trimmed + i64::from(id == self.first_id))
    }
}

impl From<Entry> for Reply {
    fn from(entry: Entry) -> Self {
        Self::Array(vec![entry.id.into(), Self::array(entry.fields)])
    }
}

pub fn entry_pair(id: Id, fields: &[Bytes]) -> Write {
    (id.under(ENTRIES), encode(&fields))
}

/// All keys that begin with `prefix`, which must have a byte below 255.
pub fn under(prefix: &[u8]) -> Range<Bytes> {
    let mut end = prefix.to_vec();
    while end.pop_if(|byte| *byte == u8::MAX).is_some() {}
    end.last_mut().into_iter().for_each(|last| *last += 1);
    Bytes::copy_from_slice(prefix)..end.into()
}

/// The keys that are `prefix` and one of these IDs.
pub fn id_range(prefix: &[u8], ids: RangeInclusive<Id>) -> Range<Bytes> {
    ids.start().under(prefix)..point(&ids.end().under(prefix)).end
}

fn point(key: &Bytes) -> Range<Bytes> {
    key.clone()..[key, &[0][..]].concat().into()
}

pub fn encode(value: &impl Serialize) -> Option<Bytes> {
    Some(
        rmp_serde::to_vec(value)
            .expect("it encodes into memory")
            .into(),
    )
}

pub fn decode<T: DeserializeOwned>(bytes: &[u8]) -> Outcome<T> {
    rmp_serde::from_slice(bytes)
        .map_err(|cause| Fault::new(format_args!("the stream is garbled: {cause}")))
}
