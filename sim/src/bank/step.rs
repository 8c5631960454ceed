//! One operation of a transaction, as a Redis command and as a typed one.

use std::time::Duration;

use ringkv::internal::{CasOp, CasRequest, Element, KeyOp, ListOp, Operation, Outcome, Response};
use ringkv::{Selection, Ttl, Type};

use crate::redis::{Command, Reply};

/// Enough that a list or map of some dozens is a tree of several records.
const PADDING: usize = 60;

/// A key of the book, without its prefix.
pub type Name = &'static str;

/// What it stores is a number.
#[derive(Clone, Copy, Debug, PartialEq)]
pub enum Step {
    Add(Name, i64),
    /// Subtracts, or fails the transaction if that would leave less than nothing. Redis has no such command.
    Withdraw(Name, i64),
    Put(Name, i64),
    Delete(Name),
    Get(Name),
    Push(Name, i64),
    Pop(Name),
    Items(Name),
    PutField(Name, i64, i64),
    DeleteField(Name, i64),
    Fields(Name),
    GetField(Name, i64),
    /// Puts a value that expires. If the name is [`Self::LEASE_MAP`], that is a field.
    Lease(Name, i64, Duration),
    GetLease(Name),
    /// Lists the book's keys, apart from its leases. Only Redis can do that in a transaction.
    Keys,
}

impl Step {
    pub const LEASE_MAP: Name = "lease-map";

    pub fn is_write(self) -> bool {
        use Step::*;
        !matches!(
            self,
            Get(_) | Items(_) | Fields(_) | GetField(..) | GetLease(_) | Keys
        )
    }

    pub fn command(self, book: usize) -> Command {
        let key = |name| key_of(book, name);
        let line = match self {
            Self::Add(name, by) => format!("INCRBY {} {by}", key(name)),
            Self::Withdraw(name, by) => format!("DECRBY {} {by}", key(name)),
            Self::Put(name, number) => format!("SET {} {number}", key(name)),
            Self::Delete(name) => format!("DEL {}", key(name)),
            Self::Push(name, item) => format!("RPUSH {} {}", key(name), padded(item)),
            Self::Pop(name) => format!("LPOP {}", key(name)),
            Self::Items(name) => format!("LRANGE {} 0 -1", key(name)),
            Self::PutField(name, field, number) => {
                format!("HSET {} {} {number}", key(name), padded(field))
            }
            Self::DeleteField(name, field) => format!("HDEL {} {}", key(name), padded(field)),
            Self::GetField(name, field) => format!("HGET {} {}", key(name), padded(field)),
            Self::Fields(name) => format!("HGETALL {}", key(name)),
            Self::Lease(name @ Self::LEASE_MAP, number, time) => {
                format!(
                    "HSETEX {} PX {} FIELDS 1 f {number}",
                    key(name),
                    time.as_millis()
                )
            }
            Self::Lease(name, number, time) => {
                format!("SET {} {number} PX {}", key(name), time.as_millis())
            }
            Self::GetLease(name @ Self::LEASE_MAP) => format!("HGET {} f", key(name)),
            Self::Get(name) | Self::GetLease(name) => format!("GET {}", key(name)),
            Self::Keys => format!("KEYS {}*", key("k-")),
        };
        line.split(' ').map(String::from).collect()
    }

    /// `None` for a step that only Redis or a query has.
    pub fn operation(self, book: usize) -> Option<Operation> {
        let cas = |op| KeyOp::from(CasRequest::new(op));
        let put = |number: i64| KeyOp::Put {
            value: number.to_string().into(),
            context: None,
        };
        let assign = |field, number: Option<i64>| KeyOp::Assign {
            of: Type::Map,
            elements: vec![Element {
                name: padded(field).into(),
                value: number.map(|number| number.to_string().into()),
                context: None,
            }],
        };
        let (name, op) = match self {
            Self::Add(name, by) => (name, cas(CasOp::Add { by, min: None })),
            Self::Withdraw(name, by) => (
                name,
                cas(CasOp::Add {
                    by: -by,
                    min: Some(0),
                }),
            ),
            Self::Put(name, number) | Self::Lease(name, number, _) => (name, put(number)),
            Self::Delete(name) => (name, KeyOp::Replace { value: None }),
            Self::Get(name) | Self::GetLease(name) => (name, KeyOp::Get),
            Self::Push(name, item) => {
                let items = vec![padded(item).into()];
                (
                    name,
                    cas(CasOp::List(ListOp::Push {
                        front: false,
                        items,
                    })),
                )
            }
            Self::Pop(name) => (
                name,
                cas(CasOp::List(ListOp::Pop {
                    front: true,
                    count: 1,
                })),
            ),
            Self::Items(name) => (name, cas(CasOp::List(ListOp::Range { start: 0, stop: -1 }))),
            Self::PutField(name, field, number) => (name, assign(field, Some(number))),
            Self::DeleteField(name, field) => (name, assign(field, None)),
            Self::Fields(name) => {
                let selection = Selection::default();
                (
                    name,
                    KeyOp::List {
                        of: Type::Map,
                        selection,
                    },
                )
            }
            Self::Keys | Self::GetField(..) => return None,
        };

        let mut operation = Operation::new(key_of(book, name).into(), op);
        operation.field = (name == Self::LEASE_MAP).then(|| "f".into());
        if let Self::Lease(.., time) = self {
            operation.ttl = Some(Ttl::For(time));
        }
        Some(operation)
    }

    /// The numbers in the command's reply. Those of a put say nothing.
    pub fn numbers_of_reply(self, reply: &Reply) -> Vec<i64> {
        match (self, reply) {
            (_, Reply::Error(_)) => vec![i64::MIN],
            (Self::Put(..) | Self::Lease(..), _) | (_, Reply::Nil) => Vec::new(),
            (Self::Keys, Reply::Array(keys)) => vec![keys.len() as i64],
            (_, Reply::Array(items)) => {
                let numbers = items.iter().map(|item| self.numbers_of_reply(item));
                numbers.flatten().collect()
            }
            (_, Reply::Integer(number)) => vec![*number],
            (_, Reply::Text(text)) => vec![number_of(text.as_bytes())],
        }
    }

    /// The same numbers, from the operation's result.
    pub fn numbers_of_result(self, result: Outcome) -> Vec<i64> {
        match (self, result.into_result()) {
            (Self::Put(..) | Self::Lease(..), Ok(_)) => Vec::new(),
            (Self::PutField(..), Ok(Response::Count(existed))) => vec![1 - existed],
            (_, Ok(Response::Count(number))) => vec![number],
            (_, Ok(Response::Read(read))) => {
                let entries = read.entries.iter();
                entries.map(|it| number_of(&it.value.bytes)).collect()
            }
            (Self::Pop(_) | Self::Items(_), Ok(Response::Decision(decision))) => {
                let pieces = decision.pieces.iter();
                pieces.map(|it| number_of(&it.bytes)).collect()
            }
            (_, Ok(Response::Decision(decision))) => Vec::from_iter(decision.number),
            (_, Ok(Response::Page(page))) => {
                let values = |item: &ringkv::Item| {
                    let entries = item.entries.iter().map(|it| number_of(&it.value.bytes));
                    Vec::from_iter([number_of(&item.name)].into_iter().chain(entries))
                };
                page.items.iter().flat_map(values).collect()
            }
            _ => vec![i64::MIN],
        }
    }
}

pub fn key_of(book: usize, name: &str) -> String {
    format!("book{book}-{name}")
}

pub(super) fn padded(number: i64) -> String {
    format!("{number:0PADDING$}")
}

/// What is no number gets one that no model has.
fn number_of(bytes: &[u8]) -> i64 {
    String::from_utf8_lossy(bytes).parse().unwrap_or(i64::MIN)
}
