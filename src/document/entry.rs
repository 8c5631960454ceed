//! The bytes of an index's entries, which sort by the sort key and then by the document's key.
//!
//! ```text
//! entry    = section, position, source
//! position = sort key, 0 1, key, 0 1            a 0 within either is written 0 255
//! source   = 1 for a value, 3 for a large one, or 2 for a map and then what tells its records apart
//! ```
//!
//! Each record has entries of its own, so one that loses a sort key never deletes what another still needs.

use std::collections::BTreeSet;
use std::ops::Range;

use bytes::Bytes;
use smallvec::SmallVec;

use super::index::{Content, Index};

/// An entry holds only so much of a sort key. Longer ones that agree that far are in the order of their keys.
const MAX_SORT_KEY: usize = 1024;
/// The most that one version's entries in one index may take.
const MAX_BYTES_OF_VERSION: usize = 1 << 20;
/// What an entry counts for, besides its bytes.
const ENTRY_OVERHEAD: usize = 32;

const LONG_VALUE: usize = 128 << 10;

const END: [u8; 2] = [0, 1];
const ESCAPED_ZERO: [u8; 2] = [0, u8::MAX];
const OF_VALUE: u8 = 1;
const OF_MAP: u8 = 2;
const OF_LONG_VALUE: u8 = 3;

/// The first byte of an entry. Only the first section has sort keys.
#[derive(Clone, Copy)]
#[repr(u8)]
pub enum Section {
    Indexed = 0,
    /// The documents that would have too many entries. Every query reads them all.
    Oversized = 1,
    /// What is not JSON, or has another type at the path.
    Unindexed = 2,
}

/// A key that an entry names. Its document may have changed since, so it has to be read.
#[derive(Clone)]
pub struct Candidate {
    pub key: Bytes,
    pub is_map: bool,
    /// Few of those are read at a time.
    pub is_large: bool,
}

/// The record that an entry is of.
#[derive(Clone, Copy)]
pub enum Source<'a> {
    Value {
        size: usize,
    },
    /// `record` tells apart those of a map that could hold one field.
    Map {
        record: &'a [u8],
    },
}

impl Section {
    /// The entries of one sort key whose keys begin so. The other two sections have only the empty sort key.
    pub fn range(self, sort_key: &[u8], key_prefix: &[u8]) -> Range<Bytes> {
        let mut start = vec![self as u8];
        push_part(&mut start, cut_short(sort_key));
        push_escaped(&mut start, key_prefix);
        let mut end = start.clone();
        while end.pop_if(|byte| *byte == u8::MAX).is_some() {}
        *end.last_mut().expect("no section is 255") += 1;
        start.into()..end.into()
    }
}

impl Candidate {
    /// For a key that is known by other means, and may be a map.
    pub fn of_any(key: Bytes) -> Self {
        Self {
            key,
            is_map: true,
            is_large: false,
        }
    }
}

/// Adds the entries of one version of a record.
pub fn add_entries(
    index: &Index,
    key: &[u8],
    content: &Content,
    source: Source,
    entries: &mut Vec<Vec<u8>>,
) {
    let (kind, record): (u8, &[u8]) = match source {
        Source::Value { size } if size > LONG_VALUE => (OF_LONG_VALUE, b""),
        Source::Value { .. } => (OF_VALUE, b""),
        Source::Map { record } => (OF_MAP, record),
    };
    // The key may be long and the sort keys many, so it is added only to those that are kept.
    let mut sort_keys = BTreeSet::<SmallVec<[u8; 24]>>::new();
    let mut bytes = 0;
    let is_all_indexed = index.for_each_sort_key(key, content, |sort_key| {
        let sort_key = cut_short(sort_key);
        if bytes <= MAX_BYTES_OF_VERSION && sort_keys.insert(SmallVec::from_slice(sort_key)) {
            bytes += sort_key.len() + key.len() + ENTRY_OVERHEAD;
        }
    });

    let mut add = |section: Section, sort_key: &[u8]| {
        let mut entry = Vec::with_capacity(sort_key.len() + key.len() + record.len() + 8);
        entry.push(section as u8);
        push_part(&mut entry, sort_key);
        push_part(&mut entry, key);
        entry.push(kind);
        entry.extend_from_slice(record);
        entries.push(entry);
    };
    if bytes > MAX_BYTES_OF_VERSION {
        add(Section::Oversized, b"");
    } else {
        sort_keys.iter().for_each(|it| add(Section::Indexed, it));
    }
    if !is_all_indexed {
        add(Section::Unindexed, b"");
    }
}

/// The entries that hold these sort keys, and perhaps long ones that lie just outside.
pub fn range_of(sort_keys: &Range<Vec<u8>>) -> Range<Bytes> {
    let bound = |sort_key: &[u8]| {
        let mut bound = vec![Section::Indexed as u8];
        push_escaped(&mut bound, cut_short(sort_key));
        bound
    };
    let mut end = bound(&sort_keys.end);
    if sort_keys.end.len() > MAX_SORT_KEY {
        end.extend(ESCAPED_ZERO);
    }
    bound(&sort_keys.start).into()..end.into()
}

/// One half of a position.
pub fn sort_key_part(sort_key: &[u8]) -> Vec<u8> {
    key_part(cut_short(sort_key))
}

/// The other half.
pub fn key_part(key: &[u8]) -> Vec<u8> {
    let mut part = Vec::with_capacity(key.len() + END.len());
    push_part(&mut part, key);
    part
}

/// An entry's position and key. `None` if it is damaged.
pub fn parse(entry: &Bytes) -> Option<(Bytes, Candidate)> {
    let (_, rest) = split_part(entry.get(1..)?)?;
    let (key, source) = split_part(rest)?;
    let key = if key.contains(&0) {
        let mut pieces = key.split(|&byte| byte == 0);
        let first = pieces.next()?.iter().copied();
        first
            .chain(pieces.flat_map(|it| [0].into_iter().chain(it.iter().copied().skip(1))))
            .collect()
    } else {
        entry.slice_ref(key)
    };
    let kind = *source.first()?;
    Some((
        entry.slice(1..entry.len() - source.len()),
        Candidate {
            key,
            is_map: kind == OF_MAP,
            is_large: kind == OF_LONG_VALUE,
        },
    ))
}

fn cut_short(sort_key: &[u8]) -> &[u8] {
    &sort_key[..sort_key.len().min(MAX_SORT_KEY)]
}

fn push_part(out: &mut Vec<u8>, bytes: &[u8]) {
    push_escaped(out, bytes);
    out.extend(END);
}

fn push_escaped(out: &mut Vec<u8>, bytes: &[u8]) {
    for piece in bytes.split_inclusive(|&byte| byte == 0) {
        out.extend_from_slice(piece);
        if piece.ends_with(&[0]) {
            out.push(ESCAPED_ZERO[1]);
        }
    }
}

/// The first part, still escaped, and what follows its end.
fn split_part(bytes: &[u8]) -> Option<(&[u8], &[u8])> {
    let end = bytes.windows(END.len()).position(|pair| pair == END)?;
    Some((&bytes[..end], &bytes[end + END.len()..]))
}
