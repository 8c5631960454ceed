//! What one key holds, in each of the encodings that RDB has had.

use std::io::{self, Read};

use bytes::Bytes;
use rdb::constants::encoding_type::*;

use super::input::{Input, malformed, number, time_of};
use super::listpack::read_listpack;
use super::stream::{STREAM_LIST_PACKS_5, read_stream};
use crate::api::content::{Content, Sibling};

/// A hash with the expiries of its fields. To Redis the number means a format that was never released.
const VALKEY_HASH_WITH_EXPIRIES: u8 = 22;
/// A node of a list that is one large item.
const PLAIN_NODE: u64 = 1;

pub struct Decoded {
    /// `None` if ringkv has no such type.
    pub content: Option<Content>,
    /// What of the key ringkv cannot hold.
    pub left_out: Option<String>,
}

pub(super) fn read_value(input: &mut Input<impl Read>, encoding: u8) -> io::Result<Decoded> {
    let mut left_out = None;
    let content = match encoding {
        STRING => Content::Value(vec![Sibling::new(input.string()?)]),

        LIST => Content::List(input.sequence(Input::string)?),
        LIST_ZIPLIST => Content::List(input.unpacked(encoding)?),
        LIST_QUICKLIST => Content::List(input.sequence(|it| it.unpacked(LIST_ZIPLIST))?.concat()),
        LIST_QUICKLIST_2 => Content::List(input.sequence(list_node)?.concat()),

        SET => set(input.sequence(Input::string)?),
        SET_INTSET => set(input.unpacked(encoding)?),
        SET_LIST_PACK => set(read_listpack(input)?),

        ZSET => sorted_set(input.sequence(|it| Ok((it.string()?, score_as_text(it)?)))?)?,
        ZSET_2 => {
            sorted_set(input.sequence(|it| Ok((it.string()?, f64::from_le_bytes(it.array()?))))?)?
        }
        ZSET_ZIPLIST => packed_sorted_set(input.unpacked(LIST_ZIPLIST)?)?,
        ZSET_LIST_PACK => packed_sorted_set(read_listpack(input)?)?,

        HASH => Content::Map(input.sequence(|it| Ok(field(it.string()?, it.string()?, 0)))?),
        HASH_ZIPMAP => packed_hash(input.unpacked(encoding)?)?,
        HASH_ZIPLIST => packed_hash(input.unpacked(LIST_ZIPLIST)?)?,
        HASH_LIST_PACK => packed_hash(read_listpack(input)?)?,
        VALKEY_HASH_WITH_EXPIRIES if input.is_valkey() => {
            Content::Map(input.sequence(|it| Ok(field(it.string()?, it.string()?, it.millis()?)))?)
        }
        HASH_METADATA if !input.is_valkey() => hash_with_expiries(input)?,
        HASH_LIST_PACK_EX if !input.is_valkey() => packed_hash_with_expiries(input)?,

        STREAM_LIST_PACKS | STREAM_LIST_PACKS_2 | STREAM_LIST_PACKS_3 => {
            read_stream(input, encoding)?
        }
        STREAM_LIST_PACKS_4 | STREAM_LIST_PACKS_5 if !input.is_valkey() => {
            let stream = read_stream(input, encoding)?;
            left_out = skip_producers(input)?.then(|| "the ids of its idempotent producers".into());
            stream
        }

        MODULE_2 => {
            let left_out = Some(format!(
                "a value of the module type {}",
                module_name(input.length()?)
            ));
            input.skip_module_data()?;
            return Ok(Decoded {
                content: None,
                left_out,
            });
        }
        _ => {
            return Err(malformed(format!(
                "type {encoding} of RDB version {} is not known",
                input.version
            )));
        }
    };
    let content = Some(content);
    Ok(Decoded { content, left_out })
}

/// An id has nine characters of six bits, and then ten bits of version.
pub(super) fn module_name(id: u64) -> String {
    const CHARACTERS: &[u8; 64] =
        b"ABCDEFGHIJKLMNOPQRSTUVWXYZabcdefghijklmnopqrstuvwxyz0123456789-_";
    let character = |index| char::from(CHARACTERS[(id >> (58 - 6 * index)) as usize % 64]);
    (0..9).map(character).collect()
}

fn list_node(input: &mut Input<impl Read>) -> io::Result<Vec<Bytes>> {
    if input.length()? == PLAIN_NODE {
        return Ok(vec![input.string()?]);
    }
    read_listpack(input)
}

fn set(members: Vec<Bytes>) -> Content {
    Content::Set(members.into_iter().map(|member| (member, None)).collect())
}

fn score_as_text(input: &mut Input<impl Read>) -> io::Result<f64> {
    match input.byte()? {
        253 => Ok(f64::NAN),
        254 => Ok(f64::INFINITY),
        255 => Ok(f64::NEG_INFINITY),
        length => number(&input.bytes(length.into())?),
    }
}

fn sorted_set(members: Vec<(Bytes, f64)>) -> io::Result<Content> {
    if members.iter().any(|(_, score)| score.is_nan()) {
        return Err(malformed("a score is not a number"));
    }
    Ok(Content::SortedSet(members))
}

fn packed_sorted_set(items: Vec<Bytes>) -> io::Result<Content> {
    sorted_set(map_groups(&items, |[member, score]| {
        Ok((member.clone(), number(score)?))
    })?)
}

/// A field has no expiry unless that is above zero.
fn field(name: Bytes, value: Bytes, expires: i64) -> (Bytes, Vec<Sibling>) {
    let sibling = Sibling {
        expires: (expires > 0).then(|| time_of(expires)),
        ..Sibling::new(value)
    };
    (name, vec![sibling])
}

fn packed_hash(items: Vec<Bytes>) -> io::Result<Content> {
    map_groups(&items, |[name, value]| {
        Ok(field(name.clone(), value.clone(), 0))
    })
    .map(Content::Map)
}

/// Each expiry is counted from the earliest, and from one.
fn hash_with_expiries(input: &mut Input<impl Read>) -> io::Result<Content> {
    let earliest = input.millis()?;
    let fields = input.sequence(|input| {
        let later = input.length()?.checked_sub(1);
        let expires = later.map_or(0, |later| earliest.saturating_add_unsigned(later));
        Ok(field(input.string()?, input.string()?, expires))
    });
    fields.map(Content::Map)
}

fn packed_hash_with_expiries(input: &mut Input<impl Read>) -> io::Result<Content> {
    let _earliest = input.millis()?;
    let items = read_listpack(input)?;
    let read = |[name, value, expires]: &[Bytes; 3]| {
        Ok(field(name.clone(), value.clone(), number(expires)?))
    };
    map_groups(&items, read).map(Content::Map)
}

fn map_groups<const N: usize, T>(
    items: &[Bytes],
    read: impl Fn(&[Bytes; N]) -> io::Result<T>,
) -> io::Result<Vec<T>> {
    match items.as_chunks() {
        (groups, []) => groups.iter().map(read).collect(),
        _ => Err(malformed("a packed collection ends within an element")),
    }
}

/// Passes over what Redis 8.6 keeps for `XADD IDMP`, and tells whether there was any.
fn skip_producers(input: &mut Input<impl Read>) -> io::Result<bool> {
    let _settings = (input.length()?, input.length()?);
    let producers = input.sequence(|input| {
        input.string()?;
        input
            .sequence(|it| Ok((it.string()?, it.length()?, it.length()?)))
            .map(drop)
    })?;
    let _counts = (input.length()?, input.length()?);
    Ok(!producers.is_empty())
}
