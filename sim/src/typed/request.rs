//! From an invocation to the operation that a node is sent.

use std::time::Duration;

use bytes::Bytes;
use ringkv::internal::{
    CasOp, CasRequest, Condition, Element, Extent, KeyOp, ListOp, Rule, SortedOp,
};
use ringkv::{Selection, Ttl, Type, Value};

use super::invocation::{Invocation, MAP_PREFIX, SORTED_PREFIX};
use crate::world::Tag;

/// Items of lists are padded to this size, so that a few of them fill a B-tree node and split it.
const PADDING: usize = 600;
/// The only field of a map that expires as a whole.
const FIELD: &str = "f";
const A_YEAR: Ttl = Ttl::For(Duration::from_secs(365 * 24 * 3600));

impl Invocation {
    /// The operation on `key`, and the field and time to live that the request must carry.
    pub fn request(&self, key: &str) -> (KeyOp, Option<&'static str>, Option<Ttl>) {
        let is_map = key.starts_with(MAP_PREFIX);
        let field = (is_map && *self == Self::Look).then_some(FIELD);
        let ttl = match self {
            Self::Lease(time) if !is_map => Some(Ttl::For(*time)),
            _ => None,
        };
        (self.key_op(key), field, ttl)
    }

    fn key_op(&self, key: &str) -> KeyOp {
        let is_map = key.starts_with(MAP_PREFIX);
        let is_sorted = key.starts_with(SORTED_PREFIX);
        match self {
            Self::Insert(member) => change_set(*member, Some(Value::default())),
            Self::Discard(member) => change_set(*member, None),
            Self::Members => KeyOp::List {
                of: Type::Set,
                selection: Selection::default(),
            },

            Self::Increment(by) => KeyOp::Add { by: *by },
            Self::Count => KeyOp::Count,

            Self::Lease(time) if is_map => {
                change_map(vec![element(FIELD.into(), Some(text(1)))], *time)
            }
            Self::Renew(time) if is_map => change_map(Vec::new(), *time),
            Self::Revoke if is_map => KeyOp::Clear { of: Type::Map },

            Self::Lease(_) => put(1),
            Self::Renew(time) => KeyOp::Touch {
                ttl: Ttl::For(*time),
            },
            Self::Cache(number) => put(*number),
            Self::Revoke | Self::Uncache => KeyOp::Delete { context: None },
            Self::Look | Self::Recall | Self::Peek => KeyOp::Get,

            Self::Create(number) => cas(CasOp::Put(text(*number)), Some(Condition::Absent)),
            // A patch that is no object takes the place of the value.
            Self::Swap { etag, new, .. } if new % 4 == 0 => {
                cas(CasOp::Merge(text(*new).bytes), Some(matching(etag)))
            }
            Self::Swap { etag, new, .. } => cas(CasOp::Put(text(*new)), Some(matching(etag))),
            Self::Release { etag, .. } => cas(CasOp::Delete(Type::Value), Some(matching(etag))),
            Self::Add(by) => cas(CasOp::Add { by: *by, min: None }, None),
            Self::Read => cas(CasOp::Read, None),
            Self::Erase => KeyOp::Replace { value: None },
            Self::Prolong => KeyOp::Expire { ttl: A_YEAR },

            // A read with a condition must go through Paxos. One without is tried optimistically.
            Self::Items if is_sorted => cas(read_sorted_set(), Some(Condition::Present)),
            Self::Items => cas(read_list(), Some(Condition::Present)),
            Self::Glance if is_sorted => cas(read_sorted_set(), None),
            Self::Glance => cas(read_list(), None),
            Self::Push(number, _) if is_sorted => {
                let add = SortedOp::Add {
                    members: vec![(padded(*number), *number as f64)],
                    rule: Rule::default(),
                };
                cas(CasOp::Sorted(add), None)
            }
            Self::Push(number, front) => {
                let push = ListOp::Push {
                    front: *front,
                    items: vec![padded(*number)],
                };
                cas(CasOp::List(push), None)
            }
            Self::Pop(front) if is_sorted => {
                let pop = SortedOp::Pop {
                    highest: !front,
                    count: 1,
                };
                cas(CasOp::Sorted(pop), None)
            }
            Self::Pop(front) => {
                let pop = ListOp::Pop {
                    front: *front,
                    count: 1,
                };
                cas(CasOp::List(pop), None)
            }
        }
    }
}

/// Deletes a whole list or sorted set.
pub fn delete_tree(key: &str) -> KeyOp {
    let is_sorted = key.starts_with(SORTED_PREFIX);
    let of = if is_sorted {
        Type::SortedSet
    } else {
        Type::List
    };
    cas(CasOp::Delete(of), None)
}

fn put(number: i64) -> KeyOp {
    KeyOp::Put {
        value: text(number),
        context: None,
    }
}

/// With no value, the element is removed.
fn element(name: String, value: Option<Value>) -> Element {
    Element {
        name: name.into(),
        value,
        context: None,
    }
}

fn change_set(member: i64, value: Option<Value>) -> KeyOp {
    KeyOp::Change {
        of: Type::Set,
        elements: vec![element(member.to_string(), value)],
        lifetime: None,
    }
}

fn change_map(elements: Vec<Element>, time_to_live: Duration) -> KeyOp {
    KeyOp::Change {
        of: Type::Map,
        elements,
        lifetime: Some(Ttl::For(time_to_live)),
    }
}

/// A conditional request that also returns the previous value, for the linearizability checker.
fn cas(op: CasOp, condition: Option<Condition>) -> KeyOp {
    KeyOp::from(CasRequest {
        conditions: Vec::from_iter(condition),
        return_previous: true,
        ..CasRequest::new(op)
    })
}

fn matching(etag: &str) -> Condition {
    Condition::Matches(vec![etag.to_owned()])
}

fn read_list() -> CasOp {
    CasOp::List(ListOp::Range { start: 0, stop: -1 })
}

fn read_sorted_set() -> CasOp {
    CasOp::Sorted(SortedOp::Range {
        extent: Extent::Ranks(0, -1),
        reverse: false,
        offset: 0,
        limit: u64::MAX,
    })
}

pub fn text(number: i64) -> Value {
    number.to_string().into()
}

/// The number, a space, and padding that does not compress.
pub fn padded(number: i64) -> Bytes {
    let padding = Tag(usize::MAX).value(PADDING);
    [format!("{number} ").as_bytes(), &padding].concat().into()
}
