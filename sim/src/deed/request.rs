//! From a task to a node's request, and from its response to numbers.

use std::time::SystemTime;

use bytes::Bytes;
use ringkv::internal::{
    CasOp, CasRequest, Condition, Element, Extent, KeyOp, ListOp, Response, Rule, SortedOp,
};
use ringkv::{Selection, Ttl, Type, Value};

use super::{Task, Told};
use crate::world::{EPOCH, Tag};

/// So that a few items fill a node of a tree.
const PADDING: usize = 600;
const FIELD: &str = "f";
const A_YEAR: Ttl = Ttl::For(std::time::Duration::from_secs(365 * 24 * 3600));

impl Task {
    /// The operation, and the field and time to live that go with it.
    pub fn request(&self, key: &str) -> (KeyOp, Option<&'static str>, Option<Ttl>) {
        let (whole, sorted) = (key.starts_with("whole"), key.starts_with("sorted"));
        let element = |name: String, value| {
            vec![Element {
                name: name.into(),
                value,
                context: None,
            }]
        };
        let change = |of, elements, lifetime| KeyOp::Change {
            of,
            elements,
            lifetime,
        };
        let step = |act, conditions| {
            KeyOp::from(CasRequest {
                conditions,
                return_previous: true,
                ..CasRequest::new(act)
            })
        };
        let matching = |etag: &String| vec![Condition::Matches(vec![etag.clone()])];
        let everything = || match sorted {
            true => CasOp::Sorted(SortedOp::Range {
                extent: Extent::Ranks(0, -1),
                reverse: false,
                offset: 0,
                limit: u64::MAX,
            }),
            false => CasOp::List(ListOp::Range { start: 0, stop: -1 }),
        };
        let op = match self {
            Self::Insert(member) => change(
                Type::Set,
                element(member.to_string(), Some(Value::default())),
                None,
            ),
            Self::Discard(member) => change(Type::Set, element(member.to_string(), None), None),
            Self::Members => KeyOp::List {
                of: Type::Set,
                selection: Selection::default(),
            },
            Self::Increment(by) => KeyOp::Add { by: *by },
            Self::Count => KeyOp::Count,
            Self::Lease(time) if whole => change(
                Type::Map,
                element(FIELD.into(), Some(text(1))),
                Some(Ttl::For(*time)),
            ),
            Self::Lease(time) => {
                return (
                    KeyOp::Put {
                        value: text(1),
                        context: None,
                    },
                    None,
                    Some(Ttl::For(*time)),
                );
            }
            Self::Renew(time) if whole => change(Type::Map, Vec::new(), Some(Ttl::For(*time))),
            Self::Renew(time) => KeyOp::Touch {
                ttl: Ttl::For(*time),
            },
            Self::Revoke if whole => KeyOp::Clear { of: Type::Map },
            Self::Look if whole => return (KeyOp::Get, Some(FIELD), None),
            Self::Cache(number) => KeyOp::Put {
                value: text(*number),
                context: None,
            },
            Self::Revoke | Self::Uncache => KeyOp::Delete { context: None },
            Self::Look | Self::Recall | Self::Peek => KeyOp::Get,
            Self::Create(number) => step(CasOp::Put(text(*number)), vec![Condition::Absent]),
            Self::Swap { etag, new, .. } => step(CasOp::Put(text(*new)), matching(etag)),
            Self::Release { etag, .. } => step(CasOp::Delete(Type::Value), matching(etag)),
            Self::Add(by) => step(CasOp::Add { by: *by, min: None }, Vec::new()),
            Self::Read => step(CasOp::Read, Vec::new()),
            Self::Erase => KeyOp::Replace { value: None },
            Self::Prolong => KeyOp::Expire { ttl: A_YEAR },
            Self::Push(number, _) if sorted => {
                let members = vec![(padded(*number), *number as f64)];
                step(
                    CasOp::Sorted(SortedOp::Add {
                        members,
                        rule: Rule::default(),
                    }),
                    Vec::new(),
                )
            }
            Self::Push(number, front) => step(
                CasOp::List(ListOp::Push {
                    front: *front,
                    items: vec![padded(*number)],
                }),
                Vec::new(),
            ),
            Self::Pop(front) if sorted => step(
                CasOp::Sorted(SortedOp::Pop {
                    highest: !front,
                    count: 1,
                }),
                Vec::new(),
            ),
            Self::Pop(front) => step(
                CasOp::List(ListOp::Pop {
                    front: *front,
                    count: 1,
                }),
                Vec::new(),
            ),
            Self::Items => step(everything(), vec![Condition::Present]),
            Self::Glance => step(everything(), Vec::new()),
        };
        (op, None, None)
    }

    pub fn interpret(&self, response: Response) -> Told {
        let told = |numbers: Vec<i64>| Told {
            met: !numbers.is_empty(),
            numbers,
            ..Told::default()
        };
        match response {
            Response::Read(read) => {
                let micros = |time: SystemTime| {
                    time.duration_since(SystemTime::UNIX_EPOCH)
                        .unwrap_or_default()
                        .as_micros()
                };
                let expires = read
                    .entries
                    .last()
                    .and_then(|entry| entry.expires)
                    .map(|time| micros(time) as i64 - EPOCH as i64);
                Told {
                    expires,
                    ..told(
                        read.entries
                            .iter()
                            .map(|entry| number(&entry.value.bytes))
                            .collect(),
                    )
                }
            }
            Response::Page(page) => {
                told(page.items.iter().map(|item| number(&item.name)).collect())
            }
            Response::Count(count) if matches!(self, Self::Erase | Self::Prolong) => Told {
                met: count > 0,
                ..Told::default()
            },
            Response::Count(count) => told(vec![count]),
            Response::Decision(decision) => {
                let before = decision
                    .entries
                    .iter()
                    .map(|entry| number(&entry.value.bytes));
                let numbers = match self {
                    Self::Add(_) => Vec::from_iter(decision.number),
                    Self::Push(..) => Vec::new(),
                    _ => before
                        .chain(decision.pieces.iter().map(|piece| number(&piece.bytes)))
                        .collect(),
                };
                let met = if self.is_write() {
                    decision.met
                } else {
                    decision.existed
                };
                Told {
                    met,
                    numbers,
                    etag: decision.etag,
                    revision: Some(decision.revision),
                    expires: None,
                }
            }
            _ => Told {
                met: true,
                ..Told::default()
            },
        }
    }
}

fn text(number: i64) -> Value {
    number.to_string().into()
}

fn padded(number: i64) -> Bytes {
    [
        format!("{number} ").as_bytes(),
        &Tag(usize::MAX).value(PADDING),
    ]
    .concat()
    .into()
}

/// What is not a number reads as one that no task writes.
fn number(bytes: &[u8]) -> i64 {
    let digits = bytes.split(|&byte| byte == b' ').next().unwrap_or_default();
    str::from_utf8(digits)
        .ok()
        .and_then(|digits| digits.parse().ok())
        .unwrap_or(i64::MIN)
}
