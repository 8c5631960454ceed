//! A stream in RDB, with its consumer groups.

use std::collections::BTreeMap;
use std::io::{self, Read};

use bytes::Bytes;
use rdb::constants::encoding_type::{STREAM_LIST_PACKS_2, STREAM_LIST_PACKS_3};

use super::input::{Input, malformed, number};
use super::listpack::read_listpack;
use crate::api::content::Content;
use crate::api::resp::commands::streams::{Consumer, Id, Image, Pending, Progress, Summary};

/// Since Redis 8.8, a pending entry may have been given back, and have no consumer.
pub(super) const STREAM_LIST_PACKS_5: u8 = 27;
/// The flags of an entry.
const DELETED: i64 = 1;
const SAME_FIELDS: i64 = 2;

pub(super) fn read_stream(input: &mut Input<impl Read>, encoding: u8) -> io::Result<Content> {
    let mut image = Image::default();
    input.sequence(|input| read_node(input, &mut image))?;

    let length = input.length()?;
    let mut summary = Summary {
        last_id: id(input)?,
        max_deleted_id: Id::MIN,
        entries_added: length as i64,
    };
    if encoding >= STREAM_LIST_PACKS_2 {
        let _first_id = id(input)?;
        summary.max_deleted_id = id(input)?;
        summary.entries_added = input.length()? as i64;
    }
    input.sequence(|input| read_group(input, encoding, &mut image))?;
    Ok(Content::Stream(image.into_pairs(summary)))
}

/// A node has an ID and the names of some fields. Each entry has its distance from that ID, and may share those names.
fn read_node(input: &mut Input<impl Read>, image: &mut Image) -> io::Result<()> {
    let base = Id::ending(&input.string()?);
    let items = read_listpack(input)?;
    let mut items = Items(&items);
    let _counts = items.take(2)?;
    let count = items.number()?;
    let names = items.take(count)?;
    let _end_of_names = items.take(1)?;

    while !items.0.is_empty() {
        let flags = items.number()?;
        let id = Id {
            millis: base.millis.wrapping_add_signed(items.number()?),
            sequence: base.sequence.wrapping_add_signed(items.number()?),
        };
        let fields = if flags & SAME_FIELDS == 0 {
            let count = items.number()?;
            items.take(count.saturating_mul(2))?.to_vec()
        } else {
            input.charge(0, names.iter().map(|name| name.len() as u64).sum())?;
            let pairs = std::iter::zip(names, items.take(count)?);
            pairs.flat_map(<[_; 2]>::from).cloned().collect()
        };
        let _length_of_entry = items.take(1)?;
        if flags & DELETED == 0 {
            image.add_entry(id, &fields);
        }
    }
    Ok(())
}

fn read_group(input: &mut Input<impl Read>, encoding: u8, image: &mut Image) -> io::Result<()> {
    let group = input.string()?;
    let mut progress = Progress {
        last_id: id(input)?,
        entries_read: None,
    };
    if encoding >= STREAM_LIST_PACKS_2 {
        progress.entries_read = input.length()?.try_into().ok();
    }
    image.add_group(&group, progress);

    let deliveries = input.sequence(|it| Ok((raw_id(it)?, (it.millis()?, it.length()? as i64))))?;
    let mut deliveries = BTreeMap::from_iter(deliveries);
    let add_pending = |image: &mut Image, id, consumer, (delivered, deliveries)| {
        image.add_pending(
            &group,
            id,
            &Pending {
                consumer,
                delivered,
                deliveries,
            },
        );
    };
    input.sequence(|input| {
        let name = input.string()?;
        let seen = input.millis()?;
        let active = if encoding >= STREAM_LIST_PACKS_3 {
            input.millis()?
        } else {
            seen
        };
        let active = (active >= 0).then_some(active);
        // Each pair has the names again.
        let names = (group.len() + name.len()) as u64;
        input.charge(1, names)?;
        image.add_consumer(&group, &name, Consumer { seen, active });
        for id in input.sequence(raw_id)? {
            let delivery = deliveries
                .remove(&id)
                .ok_or_else(|| malformed("a consumer has an entry that is not pending"))?;
            input.charge(2, 2 * names)?;
            add_pending(image, id, name.clone(), delivery);
        }
        Ok(())
    })?;

    if encoding >= STREAM_LIST_PACKS_5 {
        let _given_back = input.sequence(raw_id)?;
    }
    for (id, delivery) in deliveries {
        input.charge(2, 2 * group.len() as u64)?;
        add_pending(image, id, Bytes::new(), delivery);
    }
    Ok(())
}

fn id(input: &mut Input<impl Read>) -> io::Result<Id> {
    Ok(Id {
        millis: input.length()?,
        sequence: input.length()?,
    })
}

fn raw_id(input: &mut Input<impl Read>) -> io::Result<Id> {
    Ok(Id::ending(&input.array::<16>()?))
}

/// What is left of a node's items.
struct Items<'a>(&'a [Bytes]);

impl<'a> Items<'a> {
    fn take(&mut self, count: i64) -> io::Result<&'a [Bytes]> {
        let taken = usize::try_from(count)
            .ok()
            .and_then(|count| self.0.split_off(..count));
        taken.ok_or_else(|| malformed("a stream ends within an entry"))
    }

    fn number(&mut self) -> io::Result<i64> {
        number(&self.take(1)?[0])
    }
}
