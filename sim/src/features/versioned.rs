//! Requests on a value or field in a namespace that keeps history.

use std::time::{Duration, SystemTime};

use ringkv::internal::{CasOp, CasRequest, KeyOp, PastVersion, Response, RestoredPut};
use ringkv::{Code, Context, Entry, Error, Selection, Ttl, Type};

use super::FeatureRequest;
use crate::loss::key_of;
use crate::typed::{micros_since_start, number, text};
use crate::world::START_WALL_TIME;

/// The namespace's `history`.
pub const KEPT_VERSIONS: usize = 4;
/// A time that is later than any clock of a run gets.
pub const END_OF_TIME: i64 = 1 << 55;
/// The time that a restored version brings along: before the run began.
pub const RESTORED_AT: i64 = -60_000_000;

/// Times are in microseconds since the run began.
#[derive(Clone, Debug)]
pub enum VersionedRequest {
    /// Writes a number that no other request writes, perhaps with a time to live.
    Put(i64, Path, Option<Duration>),
    /// Adds a number with this time to the past of the restored version. Its answer has it, if it was added.
    AddPast(i64, i64),
    /// Takes the expiry from the current versions, by a touch.
    Persist,
    Delete(Path),
    /// An ordinary delete with the context of a read that saw nothing. It must remove nothing.
    DeleteNothing(Context),
    /// Deletes the value as Redis's `DEL` does, or the field together with its whole map.
    DeleteKey,
    List,
    /// Reads the version that was the newest at this time.
    At(i64),
}

/// How a write reaches the replicas.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Path {
    Ordinary,
    Conditional,
    /// As a restore writes a version from a backup. It replaces nothing.
    Restored,
}

/// One version in an answer.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct Version {
    pub number: i64,
    /// When it was written, by its own account.
    pub time: Option<i64>,
}

impl VersionedRequest {
    /// What the request on `path` is sent for, its operation, and the time to live that it carries.
    pub fn key_op<'a>(&self, path: &'a str) -> (&'a str, KeyOp, Option<Ttl>) {
        let key = key_of(path);
        let op = match *self {
            Self::Put(number, Path::Ordinary, _) => KeyOp::Put {
                value: text(number),
                context: None,
            },
            Self::Put(number, Path::Conditional, _) => {
                CasRequest::new(CasOp::Put(text(number))).into()
            }
            Self::Put(number, Path::Restored, _) => KeyOp::PutRestored(Box::new(RestoredPut {
                value: text(number),
                context: None,
                time: Some(system_time(RESTORED_AT)),
                newest_sibling: None,
                lifetime: None,
            })),
            Self::AddPast(number, time) => KeyOp::AddHistory {
                after: vec![system_time(RESTORED_AT)],
                versions: vec![PastVersion {
                    value: text(number),
                    time: system_time(time),
                    expires: None,
                }],
            },
            Self::Persist => KeyOp::Touch { ttl: Ttl::Forever },
            Self::Delete(Path::Conditional) => CasRequest::new(CasOp::Delete(Type::Value)).into(),
            Self::Delete(_) => KeyOp::Delete { context: None },
            Self::DeleteNothing(ref context) => KeyOp::Delete {
                context: Some(context.clone()),
            },
            Self::DeleteKey if key == path => KeyOp::Replace { value: None },
            Self::DeleteKey => return (key, KeyOp::Clear { of: Type::Map }, None),
            Self::List => KeyOp::History {
                selection: Selection::default(),
            },
            Self::At(time) => KeyOp::GetAt {
                time: system_time(time),
            },
        };
        (path, op, self.ttl().map(Ttl::For))
    }

    fn needs_a_value(&self) -> bool {
        matches!(self, Self::Persist | Self::List | Self::At(_))
    }

    pub fn ttl(&self) -> Option<Duration> {
        match *self {
            Self::Put(_, _, ttl) => ttl,
            _ => None,
        }
    }
}

impl FeatureRequest for VersionedRequest {
    /// The versions that a read shows, in its order. A put or delete has none.
    type Answer = Vec<Version>;

    fn is_write(&self) -> bool {
        !matches!(self, Self::List | Self::At(_))
    }

    fn interpret(&self, response: Result<Response, Error>) -> Result<Vec<Version>, Error> {
        let version = |entry: &Entry| Version {
            number: number(&entry.value.bytes),
            time: entry.time.map(micros_since_start),
        };
        Ok(match response {
            Ok(Response::Page(page)) => {
                let entries = page.items.iter().flat_map(|item| &item.entries);
                entries.map(version).collect()
            }
            Ok(Response::Read(read)) => read.entries.iter().map(version).collect(),
            Ok(Response::Count(1..)) if let Self::AddPast(number, time) = *self => {
                let time = Some(time);
                vec![Version { number, time }]
            }
            Ok(_) => Vec::new(),
            Err(error) if error.code == Code::KeyNotFound && self.needs_a_value() => Vec::new(),
            Err(error) => return Err(error),
        })
    }
}

fn system_time(time: i64) -> SystemTime {
    SystemTime::UNIX_EPOCH + Duration::from_micros(START_WALL_TIME.saturating_add_signed(time))
}
