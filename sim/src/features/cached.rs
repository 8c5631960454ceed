//! Requests on the items of memory namespaces. An item is a list of numbers, or one number that is incremented.

use std::time::Duration;

use ringkv::internal::{CasOp, CasRequest, KeyOp, Modification, Response};
use ringkv::{Condition, Entry, Error, Ttl, Type, Value};

use super::FeatureRequest;

/// It never has to evict.
pub const ROOMY_NAMESPACE: &str = "roomy";
/// It holds so few items that they are soon evicted.
pub const TIGHT_NAMESPACE: &str = "tight";

pub type CachedItem = Vec<i64>;

#[derive(Clone, Debug)]
pub enum CacheRequest {
    Set(i64, Option<Duration>),
    /// Sets the item if there is none.
    Add(i64),
    /// Sets the item if it is still the one that was read, with this ETag.
    Swap(CachedItem, String, i64),
    Append(i64),
    Increment(i64),
    Delete,
    Get,
    /// As `Get`, by a round.
    Read,
}

#[derive(Clone, Debug, Default)]
pub struct CacheAnswer {
    /// Whether the request's condition held.
    pub met: bool,
    /// The item as the request found it. A `Set` does not tell.
    pub found: Option<CachedItem>,
    pub etag: String,
}

impl CacheRequest {
    pub fn key_op(&self) -> (KeyOp, Option<Ttl>) {
        let value = |number: &i64| Value::new(number.to_string());
        let (op, condition) = match self {
            Self::Set(number, ttl) => {
                let put = KeyOp::Put {
                    value: value(number),
                    context: None,
                };
                return (put, ttl.map(Ttl::For));
            }
            Self::Get => return (KeyOp::Get, None),
            Self::Add(number) => (CasOp::Put(value(number)), Some(Condition::Absent)),
            Self::Swap(_, etag, number) => (CasOp::Put(value(number)), Some(Condition::etag(etag))),
            Self::Append(number) => (CasOp::Append(format!(" {number}").into()), None),
            Self::Increment(by) => (CasOp::Modify(Modification::Increase(*by as u64)), None),
            Self::Delete => (CasOp::Delete(Type::Value), None),
            Self::Read => (CasOp::Read, None),
        };
        let request = CasRequest {
            conditions: Vec::from_iter(condition),
            return_previous: true,
            ..CasRequest::new(op)
        };
        (request.into(), None)
    }
}

impl FeatureRequest for CacheRequest {
    type Answer = CacheAnswer;

    fn is_write(&self) -> bool {
        !matches!(self, Self::Get | Self::Read)
    }

    fn interpret(&self, response: Result<Response, Error>) -> Result<CacheAnswer, Error> {
        let (met, entries) = match response? {
            Response::Written(_) => (true, Vec::new()),
            Response::Read(read) => (true, read.entries),
            Response::Decision(decision) => (decision.met, decision.entries),
            other => panic!("{self:?} was answered by {other:?}"),
        };
        Ok(CacheAnswer {
            met,
            found: entries.last().map(item_of),
            etag: entries.last().map(|it| it.etag.clone()).unwrap_or_default(),
        })
    }
}

/// What is no number becomes one that nobody writes.
fn item_of(entry: &Entry) -> CachedItem {
    let text = String::from_utf8_lossy(&entry.value.bytes);
    let numbers = text.split_whitespace().map(|it| it.parse().unwrap_or(-1));
    numbers.collect()
}
