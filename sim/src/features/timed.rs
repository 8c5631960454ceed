//! Requests on locks, lists and sorted sets, with all that their answers say: items, lengths,
//! ranks, scores, revisions and expiries.

use std::time::Duration;

use ringkv::internal::{self, CasOp, CasRequest, Edge, Extent, KeyOp, Response, Rule};
use ringkv::{Condition, Entry, Error, Ttl, Type};

use super::FeatureRequest;
use crate::typed::{micros_since_start, number, padded, text};

/// A lock's holder, a list's item or a sorted set's member, and then its score or 0.
pub type Item = (i64, i64);

#[derive(Clone, Debug)]
pub enum TimedRequest {
    Lock(LockOp),
    List(ListOp),
    Sorted(SortedOp),
    Read(Query, Way),
    /// Deletes a whole list or sorted set.
    Delete(Type),
    /// Gives a whole list or sorted set a time to live.
    Expire(Type, Duration),
    /// Reads whether the key exists, and its expiry, from a quorum.
    Describe(Type),
}

/// A change of a lock. The `etag` and the `revision` are from the client's last change of it.
#[derive(Clone, Debug)]
pub enum LockOp {
    Acquire {
        holder: i64,
        ttl: Duration,
    },
    Renew {
        etag: String,
        revision: u64,
        ttl: Duration,
    },
    Release {
        etag: String,
        revision: u64,
    },
}

#[derive(Clone, Debug)]
pub enum ListOp {
    /// With a time to live, it also sets the list's.
    Push(End, Vec<i64>, Option<Duration>),
    Pop(End, u64),
    /// Keeps the items between two indexes.
    Trim(i64, i64),
}

#[derive(Clone, Debug)]
pub enum SortedOp {
    Set(Item),
    Increment { member: i64, by: i64 },
    Remove(i64),
    Pop(End, u64),
}

/// What a read asks. Ranges include both ends, and an index below zero counts from the back.
#[derive(Clone, Debug)]
pub enum Query {
    Holder,
    Indexes(i64, i64),
    /// Ranks are counted from this end.
    Ranks(i64, i64, End),
    Scores(i64, i64),
    RankOf(i64, End),
    ScoreOf(i64),
}

/// The front of a sorted set has the lowest score.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum End {
    Front,
    Back,
}

/// How a read is served.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Way {
    Paxos,
    /// By a quorum read, which may see a write that is under way.
    Optimistic,
}

#[derive(Clone, Debug, Default)]
pub struct TimedAnswer {
    /// Whether the request's condition held, if it had one.
    pub met: bool,
    /// Whether the key existed before the request.
    pub existed: bool,
    /// A length, count or rank.
    pub number: Option<i64>,
    /// What was read or popped, or the lock's holder before the request.
    pub items: Vec<Item>,
    /// When the key expires, in microseconds since the run began, if the answer tells.
    pub expires: Option<i64>,
    pub revision: Option<u64>,
    pub etag: Option<String>,
}

impl TimedRequest {
    /// The type of the key.
    pub fn holds(&self) -> Type {
        match self {
            Self::Lock(_) | Self::Read(Query::Holder, _) => Type::Value,
            Self::List(_) | Self::Read(Query::Indexes(..), _) => Type::List,
            Self::Sorted(_) | Self::Read(..) => Type::SortedSet,
            Self::Delete(of) | Self::Expire(of, _) | Self::Describe(of) => *of,
        }
    }

    /// The time to live that the key has afterwards, if the request sets one.
    pub fn ttl(&self) -> Option<Duration> {
        match *self {
            Self::Lock(LockOp::Acquire { ttl, .. } | LockOp::Renew { ttl, .. })
            | Self::Expire(_, ttl) => Some(ttl),
            Self::List(ListOp::Push(_, _, ttl)) => ttl,
            _ => None,
        }
    }

    /// The read that shows all of a key of this type.
    pub fn read_all(of: Type, way: Way) -> Self {
        let query = match of {
            Type::List => Query::Indexes(0, -1),
            Type::SortedSet => Query::Ranks(0, -1, End::Front),
            _ => Query::Holder,
        };
        Self::Read(query, way)
    }

    /// The operation, and the time to live that its request must carry.
    pub fn key_op(&self) -> (KeyOp, Option<Ttl>) {
        let (op, condition) = match self {
            Self::Describe(_) => return (KeyOp::Describe, None),
            Self::Read(Query::Holder, Way::Optimistic) => return (KeyOp::Get, None),
            // A read with a condition must go through Paxos.
            Self::Read(query, way) => (
                query.cas_op(),
                (*way == Way::Paxos).then_some(Condition::Present),
            ),
            Self::Lock(LockOp::Acquire { holder, .. }) => {
                (CasOp::Put(text(*holder)), Some(Condition::Absent))
            }
            Self::Lock(LockOp::Renew { etag, ttl, .. }) => (
                CasOp::Touch(Type::Value, Ttl::For(*ttl)),
                Some(Condition::etag(etag)),
            ),
            Self::Lock(LockOp::Release { etag, .. }) => {
                (CasOp::Delete(Type::Value), Some(Condition::etag(etag)))
            }
            Self::List(op) => (CasOp::List(op.native()), None),
            Self::Sorted(op) => (CasOp::Sorted(op.native()), None),
            Self::Delete(of) => (CasOp::Delete(*of), None),
            Self::Expire(of, ttl) => (CasOp::Touch(*of, Ttl::For(*ttl)), None),
        };
        let ttl = self.ttl().filter(|_| !matches!(op, CasOp::Touch(..)));
        let request = CasRequest {
            conditions: Vec::from_iter(condition),
            return_previous: true,
            ..CasRequest::new(op)
        };
        (request.into(), ttl.map(Ttl::For))
    }
}

impl FeatureRequest for TimedRequest {
    type Answer = TimedAnswer;

    fn is_write(&self) -> bool {
        !matches!(self, Self::Read(..) | Self::Describe(_))
    }

    fn interpret(&self, response: Result<Response, Error>) -> Result<TimedAnswer, Error> {
        let decision = match response? {
            Response::Read(read) => return Ok(TimedAnswer::of_entries(&read.entries)),
            Response::Summary(summary) => {
                return Ok(TimedAnswer {
                    met: true,
                    existed: summary.holds == Some(self.holds()),
                    expires: summary.expires.map(micros_since_start),
                    ..TimedAnswer::default()
                });
            }
            other => internal::Decision::try_from(other)?,
        };

        let mut answer = TimedAnswer {
            met: decision.met,
            existed: decision.existed,
            number: decision.number,
            revision: Some(decision.revision),
            etag: decision.etag,
            ..TimedAnswer::of_entries(&decision.entries)
        };
        // A member without a score is one that is absent.
        let no_score = (self.holds() == Type::List).then_some(0.0);
        let pieces = decision.pieces.iter();
        answer
            .items
            .extend(pieces.filter_map(|piece| {
                Some((number(&piece.bytes), piece.score.or(no_score)? as i64))
            }));
        Ok(answer)
    }
}

impl TimedAnswer {
    fn of_entries(entries: &[Entry]) -> Self {
        let holders = entries.iter().map(|entry| (number(&entry.value.bytes), 0));
        let expires = entries.last().and_then(|entry| entry.expires);
        Self {
            met: true,
            existed: !entries.is_empty(),
            items: holders.collect(),
            expires: expires.map(micros_since_start),
            ..Self::default()
        }
    }
}

impl ListOp {
    fn native(&self) -> internal::ListOp {
        match *self {
            Self::Push(end, ref items, _) => internal::ListOp::Push {
                front: end == End::Front,
                items: items.iter().copied().map(padded).collect(),
            },
            Self::Pop(end, count) => internal::ListOp::Pop {
                front: end == End::Front,
                count,
            },
            Self::Trim(start, stop) => internal::ListOp::Trim { start, stop },
        }
    }
}

impl SortedOp {
    fn native(&self) -> internal::SortedOp {
        match *self {
            Self::Set((member, score)) => internal::SortedOp::Add {
                members: vec![(padded(member), score as f64)],
                rule: Rule::default(),
            },
            Self::Increment { member, by } => internal::SortedOp::Increment {
                member: padded(member),
                by: by as f64,
                rule: Rule::default(),
            },
            Self::Remove(member) => internal::SortedOp::Remove {
                members: vec![padded(member)],
            },
            Self::Pop(end, count) => internal::SortedOp::Pop {
                highest: end == End::Back,
                count,
            },
        }
    }
}

impl Query {
    fn cas_op(&self) -> CasOp {
        let range = |extent, from| internal::SortedOp::Range {
            extent,
            reverse: from == End::Back,
            offset: 0,
            limit: u64::MAX,
        };
        let edge = |score: i64| Edge::Including(score as f64);
        CasOp::Sorted(match *self {
            Self::Holder => return CasOp::Read,
            Self::Indexes(start, stop) => {
                return CasOp::List(internal::ListOp::Range { start, stop });
            }
            Self::Ranks(start, stop, from) => range(Extent::Ranks(start, stop), from),
            Self::Scores(low, high) => range(Extent::Scores(edge(low), edge(high)), End::Front),
            Self::RankOf(member, from) => internal::SortedOp::Rank {
                member: padded(member),
                reverse: from == End::Back,
            },
            Self::ScoreOf(member) => internal::SortedOp::Scores {
                members: vec![padded(member)],
            },
        })
    }
}
