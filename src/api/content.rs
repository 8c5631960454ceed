//! The content of a key of any type: how it is read out of responses, and cut into writes.
//!
//! Redis's `RENAME`, `COPY` and `*STORE` commands share this with backup, restore, import and
//! export. Each caller sends the requests itself, since they differ in paging, in retries and in
//! whether they keep siblings.

use std::time::SystemTime;

use bytes::Bytes;
use serde::{Deserialize, Serialize};

use crate::protocol::{
    CasOp, Decision, Element, Entry, Item, ListOp, MAX_KEY, MAX_VALUE, Rule, SortedOp, StreamOp,
    Ttl, Type, Value, portions,
};

/// What a key holds, or one page of a collection.
///
/// Backup files store this type and [`Sibling`], so the names of their variants and fields are
/// fixed.
#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
pub enum Content {
    Value(Vec<Sibling>),
    Counter(i64),
    /// Each field's name and siblings.
    Map(Vec<(Bytes, Vec<Sibling>)>),
    /// Each member and its own expiry.
    Set(Vec<(Bytes, Option<SystemTime>)>),
    List(Vec<Bytes>),
    /// Each member and its score.
    SortedSet(Vec<(Bytes, f64)>),
    /// The pairs that nodes store, in order of key.
    Stream(Vec<(Bytes, Bytes)>),
}

/// One version of a value or field. In a list of siblings, the latest is last.
#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
pub struct Sibling {
    pub value: Value,
    pub expires: Option<SystemTime>,
    /// When it was written, in a namespace that keeps history.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub time: Option<SystemTime>,
}

/// Elements that one request can write: they have the same expiry, and are not too many.
pub struct ElementBatch {
    pub elements: Vec<Element>,
    pub expires: Option<SystemTime>,
}

/// The bytes of one sibling or element.
pub struct Size {
    pub name: usize,
    pub value: usize,
}

impl Content {
    /// From the entries of a get.
    pub fn from_value(entries: Vec<Entry>) -> Self {
        Self::Value(siblings(entries))
    }

    /// From the listing of a map or set, with the elements' own expiries.
    pub fn from_elements(of: Type, items: Vec<Item>) -> Self {
        debug_assert!(matches!(of, Type::Map | Type::Set));
        let elements = items
            .into_iter()
            .map(|item| (item.name, siblings(item.entries)));
        if of == Type::Map {
            return Self::Map(elements.collect());
        }

        let members = elements.map(|(name, adds)| (name, adds.last().and_then(|add| add.expires)));
        Self::Set(members.collect())
    }

    pub fn is_empty(&self) -> bool {
        match self {
            Self::Value(siblings) => siblings.is_empty(),
            Self::Counter(_) => false,
            Self::Map(fields) => fields.is_empty(),
            Self::Set(members) => members.is_empty(),
            Self::List(items) => items.is_empty(),
            Self::SortedSet(members) => members.is_empty(),
            Self::Stream(pairs) => pairs.is_empty(),
        }
    }

    pub fn holds(&self) -> Type {
        match self {
            Self::Value(_) => Type::Value,
            Self::Counter(_) => Type::Counter,
            Self::Map(_) => Type::Map,
            Self::Set(_) => Type::Set,
            Self::List(_) => Type::List,
            Self::SortedSet(_) => Type::SortedSet,
            Self::Stream(_) => Type::Stream,
        }
    }

    /// Refuses a name or value that a node would refuse as too large.
    pub fn check_limits(&self) -> Result<(), String> {
        self.sizes().into_iter().try_for_each(Size::check)
    }

    pub fn sizes(&self) -> Vec<Size> {
        let size = |name: &[u8], value: &[u8]| Size {
            name: name.len(),
            value: value.len(),
        };
        let of_siblings = |name: &[u8], siblings: &[Sibling]| -> Vec<Size> {
            siblings
                .iter()
                .map(|sibling| size(name, &sibling.value.bytes))
                .collect()
        };
        match self {
            Self::Value(siblings) => of_siblings(b"", siblings),
            Self::Counter(_) => Vec::new(),
            Self::Map(fields) => fields
                .iter()
                .flat_map(|(name, siblings)| of_siblings(name, siblings))
                .collect(),
            Self::Set(members) => members.iter().map(|(name, _)| size(name, b"")).collect(),
            Self::List(items) => items.iter().map(|item| size(b"", item)).collect(),
            Self::Stream(pairs) => pairs.iter().map(|(_, value)| size(b"", value)).collect(),
            Self::SortedSet(members) => members.iter().map(|(name, _)| size(name, b"")).collect(),
        }
    }

    pub fn forget_times(&mut self) {
        let forget = |siblings: &mut [Sibling]| siblings.iter_mut().for_each(|it| it.time = None);
        match self {
            Self::Value(siblings) => forget(siblings),
            Self::Map(fields) => fields.iter_mut().for_each(|(_, siblings)| forget(siblings)),
            _ => {}
        }
    }

    /// The fields of a map, or the members of a set with empty values. Other types have none.
    pub fn into_elements(self) -> Vec<(Bytes, Vec<Sibling>)> {
        let as_field = |(name, expires)| {
            let member = Sibling::new(Value::default());
            (name, vec![Sibling { expires, ..member }])
        };
        match self {
            Self::Map(fields) => fields,
            Self::Set(members) => members.into_iter().map(as_field).collect(),
            _ => Vec::new(),
        }
    }
}

impl Size {
    pub fn check(self) -> Result<(), String> {
        let Self { name, value } = self;
        if name > MAX_KEY {
            return Err(format!(
                "a key, field or member has {name} bytes, and the limit is {MAX_KEY}"
            ));
        }
        if value > MAX_VALUE {
            return Err(format!(
                "a value has {value} bytes, and the limit is {MAX_VALUE}"
            ));
        }
        Ok(())
    }
}

impl Sibling {
    /// A sibling with no expiry of its own.
    pub fn new(value: impl Into<Value>) -> Self {
        Self {
            value: value.into(),
            expires: None,
            time: None,
        }
    }
}

fn siblings(entries: Vec<Entry>) -> Vec<Sibling> {
    let sibling = |entry: Entry| Sibling {
        value: entry.value,
        expires: entry.expires,
        time: entry.time,
    };
    entries.into_iter().map(sibling).collect()
}

/// The items that an operation on a list returned.
pub fn list_items(decision: Decision) -> Vec<Bytes> {
    let pieces = decision.pieces.into_iter();
    pieces.map(|piece| piece.bytes).collect()
}

/// The members, with their scores, that an operation on a sorted set returned.
pub fn scored_members(decision: Decision) -> Vec<(Bytes, f64)> {
    let pieces = decision.pieces.into_iter();
    pieces
        .filter_map(|piece| Some((piece.bytes, piece.score?)))
        .collect()
}

/// The keys and values that a read of a stream returned.
pub fn stream_pairs(decision: Decision) -> Vec<(Bytes, Bytes)> {
    let mut halves = decision.pieces.into_iter().map(|piece| piece.bytes);
    std::iter::from_fn(|| halves.next().zip(halves.next())).collect()
}

/// The operations that store `pairs` in a stream.
pub fn stream_writes(pairs: &[(Bytes, Bytes)]) -> impl Iterator<Item = CasOp> + Send {
    let portions = portions(pairs, |(key, value)| key.len() + value.len());
    portions.into_iter().map(|pairs| {
        let writes = pairs
            .iter()
            .map(|(key, value)| (key.clone(), Some(value.clone())));
        CasOp::Stream(StreamOp::Write(writes.collect()))
    })
}

/// The operations that append `items` to a list.
pub fn list_pushes(items: &[Bytes]) -> impl Iterator<Item = CasOp> + Send {
    portions(items, Bytes::len).into_iter().map(|items| {
        CasOp::List(ListOp::Push {
            front: false,
            items: items.to_vec(),
        })
    })
}

/// The operations that add `members` to a sorted set.
pub fn sorted_set_adds(members: &[(Bytes, f64)], rule: Rule) -> impl Iterator<Item = CasOp> + Send {
    let portions = portions(members, |(member, _)| member.len());
    portions.into_iter().map(move |members| {
        CasOp::Sorted(SortedOp::Add {
            members: members.to_vec(),
            rule,
        })
    })
}

/// Cuts elements into batches, in order. `size` gives the bytes that an element counts for.
pub fn element_batches(
    elements: &[(Bytes, Sibling)],
    size: fn(&(Bytes, Sibling)) -> usize,
) -> Vec<ElementBatch> {
    let element = |(name, sibling): &(Bytes, Sibling)| Element {
        name: name.clone(),
        value: Some(sibling.value.clone()),
        context: None,
    };
    elements
        .chunk_by(|(_, a), (_, b)| a.expires == b.expires)
        .flat_map(|same_expiry| portions(same_expiry, size))
        .map(|portion| ElementBatch {
            elements: portion.iter().map(element).collect(),
            expires: portion[0].1.expires,
        })
        .collect()
}

/// The TTL to write an element with. `None` leaves it to the namespace.
///
/// If the key as a whole is given a TTL, an element without an expiry of its own must not get the
/// namespace's, which could end it before its key.
pub fn element_ttl(expires: Option<SystemTime>, key_ttl: Option<Ttl>) -> Option<Ttl> {
    match expires {
        Some(time) => Some(Ttl::Until(time)),
        None => key_ttl.map(|_| Ttl::Forever),
    }
}
