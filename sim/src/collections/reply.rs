//! From a node's response to what the checkers judge.

use std::fmt;
use std::time::{Duration, SystemTime};

use ringkv::internal::{Decision, Response};
use ringkv::{Code, Entry, Error, Item, Type};

use super::request::CollectionRequest;
use crate::typed::{micros_since_start, number};

/// The answer to a [`CollectionRequest`]. Its times count from the start of the run.
#[derive(Clone, Debug, PartialEq, Eq)]
pub enum Reply {
    /// A write went ahead, and says no more.
    Done,
    /// Whether the key or element that a write was meant for existed.
    Existed(bool),
    /// The key holds another type, and so nothing was done.
    WrongType,
    /// The name and value of each version that was read. A plain value's name is empty, and a
    /// member's value is 0.
    Versions(Vec<(String, i64)>),
    /// A counter's value, or `None` if it does not exist.
    Count(Option<i64>),
    /// How many elements a map or set has.
    Length(usize),
    /// The types under which a scan lists the key.
    Listed(Vec<Type>),
    Described {
        holds: Option<Type>,
        expires: Option<Duration>,
    },
    Decided(Decided),
}

/// The answer to a conditional request.
#[derive(Clone, Debug, PartialEq, Eq)]
pub struct Decided {
    pub met: bool,
    /// The element's value before the request. A member's is 0.
    pub before: Option<i64>,
    /// When that value was to expire.
    pub expires: Option<Duration>,
    /// The result of an addition.
    pub sum: Option<i64>,
    /// The ETag after the request.
    pub etag: Option<String>,
}

impl CollectionRequest {
    /// Reads a node's response to this request on `key`, which has no namespace in front.
    pub fn interpret(&self, key: &str, response: Response) -> Reply {
        match response {
            Response::Page(page) if *self == Self::Scan => {
                let items = page.items.iter().filter(|item| item.name == key);
                Reply::Listed(items.map(|item| item.holds).collect())
            }
            Response::Page(page) => Reply::Versions(page.items.iter().flat_map(versions).collect()),
            Response::Read(read) => {
                let name = match self {
                    Self::Element(_, name, _) => name.as_str(),
                    _ => "",
                };
                let entries = read.entries.iter();
                Reply::Versions(entries.map(|entry| (name.into(), value(entry))).collect())
            }
            Response::Count(_) if *self == Self::Flush => Reply::Done,
            Response::Count(count) if matches!(self, Self::Length(_)) => {
                Reply::Length(count as usize)
            }
            Response::Count(count) if self.of() == Some(Type::Counter) => Reply::Count(Some(count)),
            Response::Count(count) => Reply::Existed(count > 0),
            Response::Summary(summary) => Reply::Described {
                holds: summary.holds,
                expires: summary.expires.map(since_start),
            },
            Response::Decision(decision) => Reply::Decided(decision.into()),
            _ => Reply::Done,
        }
    }

    /// The answer that an error stands for, unless it is a failure.
    pub fn interpret_error(&self, error: &Error) -> Option<Reply> {
        match error.code {
            _ if error.applied != ringkv::Applied::No => None,
            Code::WrongType => Some(Reply::WrongType),
            Code::KeyNotFound if *self == Self::Contents(Type::Counter) => Some(Reply::Count(None)),
            Code::KeyNotFound => Some(Reply::Existed(false)),
            _ => None,
        }
    }
}

impl From<Decision> for Decided {
    fn from(decision: Decision) -> Self {
        let latest = decision.entries.last();
        Self {
            met: decision.met,
            before: decision.existed.then(|| latest.map_or(0, value)),
            expires: latest.and_then(|entry| entry.expires).map(since_start),
            sum: decision.number,
            etag: decision.etag,
        }
    }
}

impl Reply {
    /// The words by which a scenario expects this answer.
    pub fn words(&self) -> String {
        let name = |of: &Type| format!("{of:?}").to_lowercase();
        let mut words = match self {
            Self::Done | Self::Existed(true) => vec!["done".into()],
            Self::Existed(false) => Vec::new(),
            Self::WrongType => vec!["wrong_type".into()],
            Self::Versions(versions) => versions.iter().map(word_for_version).collect(),
            Self::Count(count) => count.iter().map(i64::to_string).collect(),
            Self::Length(length) => vec![length.to_string()],
            Self::Listed(types) => types.iter().map(name).collect(),
            Self::Described { holds, .. } => holds.iter().map(name).collect(),
            Self::Decided(decided) => {
                Vec::from_iter(decided.sum.or(decided.before).map(|sum| sum.to_string()))
            }
        };
        words.sort_unstable();
        if words.is_empty() {
            "absent".into()
        } else {
            words.join(" ")
        }
    }
}

impl fmt::Display for Reply {
    fn fmt(&self, f: &mut fmt::Formatter) -> fmt::Result {
        f.write_str(&self.words())?;
        if let Self::Decided(Decided { met: false, .. }) = self {
            f.write_str(", condition failed")?;
        }
        match self {
            Self::Described {
                expires: Some(time),
                ..
            }
            | Self::Decided(Decided {
                expires: Some(time),
                ..
            }) => write!(f, ", until {time:.3?}"),
            _ => Ok(()),
        }
    }
}

fn word_for_version((name, value): &(String, i64)) -> String {
    match (name.as_str(), value) {
        ("", _) => value.to_string(),
        (_, 0) => name.clone(),
        _ => format!("{name}={value}"),
    }
}

fn versions(item: &Item) -> Vec<(String, i64)> {
    let name = String::from_utf8_lossy(&item.name).into_owned();
    if item.entries.is_empty() {
        return vec![(name, 0)];
    }
    let entries = item.entries.iter();
    entries.map(|entry| (name.clone(), value(entry))).collect()
}

fn value(entry: &Entry) -> i64 {
    if entry.value.bytes.is_empty() {
        0
    } else {
        number(&entry.value.bytes)
    }
}

fn since_start(time: SystemTime) -> Duration {
    Duration::from_micros(micros_since_start(time).max(0) as u64)
}
