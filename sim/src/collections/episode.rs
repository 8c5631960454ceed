//! How a client draws the requests on one key.
//!
//! An *episode* is the whole life of a new key: a few requests that set it up, and then bursts of
//! requests that begin within milliseconds of each other, through different nodes. No burst waits
//! for the one before, so a request on a stalled node is overtaken by many.

use std::fmt;
use std::time::Duration;

use ringkv::Type;

use super::reply::Reply;
use super::request::{CollectionRequest, ElementOp, Life, Write};
use crate::rng::Rng;

/// The namespace of [`CollectionWorkload::Defaults`], which should have a `ttl`.
pub const TIMED_NAMESPACE: &str = "timed";
/// The namespace of [`CollectionWorkload::Flushed`].
pub const FLUSHED_NAMESPACE: &str = "flushed";
const AN_HOUR: Duration = Duration::from_secs(3600);

/// A kind of episode.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum CollectionWorkload {
    /// Conditional requests on fields, beside deletes of the map and its expiry.
    Fields,
    /// The same on the members of a set.
    Members,
    /// Maps and sets whose elements, or which as a whole, expire, are renewed and are deleted.
    Expiring,
    /// The same in a namespace with a `ttl`.
    Defaults,
    /// Keys that are created as several types at once, and emptied again.
    Types,
    /// Counters that are deleted and expire.
    Counters,
    /// Maps and sets through which many elements pass, and which are deleted whole.
    Churn,
    /// Any of the others, in a namespace that the script flushes.
    Flushed,
}

/// The state of one key's client.
pub struct Episode {
    workload: CollectionWorkload,
    of: Type,
    /// The names of the elements. With one, the collection is often empty.
    names: &'static [&'static str],
    /// Whether times to live are drawn. A wrong clock excuses nothing on a key without them.
    expires: bool,
    increments: u32,
    /// A field's name, with an ETag and the value that it had under that ETag.
    known_etag: Option<(String, String, i64)>,
}

impl CollectionWorkload {
    pub const ALL: [Self; 8] = [
        Self::Fields,
        Self::Members,
        Self::Expiring,
        Self::Defaults,
        Self::Types,
        Self::Counters,
        Self::Churn,
        Self::Flushed,
    ];

    /// The key of a new episode.
    pub fn draw_key(self, rng: &Rng) -> String {
        let key = format!("{self}.{:08x}", rng.word() >> 32);
        match self {
            Self::Defaults => format!("{TIMED_NAMESPACE}/{key}"),
            Self::Flushed => format!("{FLUSHED_NAMESPACE}/{key}"),
            _ => key,
        }
    }
}

/// The workload's name in a scenario, which its keys also begin with.
impl fmt::Display for CollectionWorkload {
    fn fmt(&self, f: &mut fmt::Formatter) -> fmt::Result {
        f.write_str(&format!("{self:?}").to_lowercase())
    }
}

impl Episode {
    pub fn new(workload: CollectionWorkload, rng: &Rng) -> Self {
        use CollectionWorkload::*;
        let workload = match workload {
            Flushed => rng.one_of([Fields, Members, Expiring, Types, Counters, Churn]),
            other => other,
        };
        Self {
            workload,
            of: match workload {
                Fields => Type::Map,
                Members => Type::Set,
                Counters => Type::Counter,
                _ => rng.one_of([Type::Map, Type::Map, Type::Set]),
            },
            names: match workload {
                Churn => &["a", "b", "c", "d", "e", "f", "g", "h"],
                _ => rng.one_of([&["a"][..], &["a", "b"], &["a", "b"]]),
            },
            expires: match workload {
                Expiring | Defaults => true,
                Fields | Members | Counters => rng.chance(60),
                _ => rng.chance(25),
            },
            increments: 0,
            known_etag: None,
        }
    }

    /// How many bursts the episode has. Types race only on an empty key, so theirs are short. A
    /// counter has room for 39 increments.
    pub fn bursts(&self) -> usize {
        match self.workload {
            CollectionWorkload::Types => 6,
            _ => 13,
        }
    }

    /// The requests that must succeed, one after the other, before the first burst.
    pub fn setup(&self, rng: &Rng) -> Vec<CollectionRequest> {
        use CollectionWorkload::{Fields, Members};
        if !(self.expires && matches!(self.workload, Fields | Members)) {
            return Vec::new();
        }
        // No later request names this element, so the collection lasts until its expiry.
        let anchor = |op| CollectionRequest::Element(self.of, "x".into(), op);
        let time = rng.millis(200..=1200);
        let value = fresh(rng);
        if rng.chance(50) {
            vec![anchor(ElementOp::Put(
                Write { value, ttl: None },
                Some(time),
            ))]
        } else {
            vec![
                anchor(ElementOp::Assign(value)),
                CollectionRequest::Expire(Life::For(time)),
            ]
        }
    }

    pub fn draw(&mut self, rng: &Rng) -> CollectionRequest {
        match self.workload {
            CollectionWorkload::Fields | CollectionWorkload::Members => self.conditional(rng),
            CollectionWorkload::Expiring | CollectionWorkload::Defaults => self.expiring(rng),
            CollectionWorkload::Types => self.of_any_type(rng),
            CollectionWorkload::Counters => self.on_counter(rng),
            CollectionWorkload::Churn | CollectionWorkload::Flushed => self.churn(rng),
        }
    }

    /// Keeps the ETag from an answer, on which a later request can be conditional.
    pub fn learn(&mut self, request: &CollectionRequest, reply: &Reply) {
        let (CollectionRequest::Element(_, name, op), Reply::Decided(decided)) = (request, reply)
        else {
            return;
        };
        let value = match *op {
            ElementOp::Create(value)
            | ElementOp::Swap { new: value, .. }
            | ElementOp::Update(Write { value, .. })
                if decided.met =>
            {
                Some(value)
            }
            _ => decided.sum.or(decided.before),
        };
        let known = decided.etag.clone().zip(value);
        self.known_etag = known.map(|(etag, value)| (name.clone(), etag, value));
    }

    fn conditional(&mut self, rng: &Rng) -> CollectionRequest {
        let op = match (self.of, rng.between(0..=23)) {
            (_, 0..4) => return self.read(rng),
            (_, 4 | 5) => return self.delete(rng),
            (_, 6) => ElementOp::Unassign,
            (Type::Set, 7..17) | (_, 7 | 8) => ElementOp::Assign(fresh(rng)),
            (Type::Set, _) => ElementOp::Claim,
            (_, 9..12) => ElementOp::Create(fresh(rng)),
            (_, 12) if self.expires && rng.chance(50) => ElementOp::Touch(ttl(rng)),
            (_, 12) if self.expires => ElementOp::Expire(ttl(rng)),
            (_, 13) if self.expires => ElementOp::Renew(ttl(rng)),
            (_, 14..17) => match self.known_etag.take() {
                Some((name, etag, old)) => {
                    let new = fresh(rng);
                    let swap = ElementOp::Swap { etag, old, new };
                    return CollectionRequest::Element(self.of, name, swap);
                }
                None => ElementOp::Read,
            },
            _ => ElementOp::Add(fresh(rng) >> 20),
        };
        self.on_element(self.of, op, rng)
    }

    fn expiring(&self, rng: &Rng) -> CollectionRequest {
        let op = match (self.of, rng.between(0..=29)) {
            (_, 0..12) => return self.read(rng),
            (_, 12) => return self.delete(rng),
            (_, 13..16) => return self.change_life(rng),
            (_, 16) => ElementOp::Remove,
            (_, 17) => ElementOp::Unassign,
            (_, 18) => ElementOp::Put(self.write(rng), Some(ttl(rng))),
            (_, 19 | 20) => ElementOp::Assign(fresh(rng)),
            (Type::Map, 21 | 22) => ElementOp::Touch(ttl(rng)),
            (Type::Map, 23) => ElementOp::Renew(ttl(rng)),
            (Type::Map, 24) => ElementOp::Expire(ttl(rng)),
            (Type::Map, 25) => ElementOp::Update(self.write(rng)),
            (Type::Map, 26) => ElementOp::Create(fresh(rng)),
            _ => ElementOp::Put(self.write(rng), None),
        };
        self.on_element(self.of, op, rng)
    }

    fn churn(&self, rng: &Rng) -> CollectionRequest {
        let op = match rng.between(0..=19) {
            0..3 => return self.read(rng),
            3 | 4 => return CollectionRequest::Length(self.of),
            5 | 6 => return self.delete(rng),
            7 if self.expires => return self.change_life(rng),
            7..11 => ElementOp::Remove,
            _ => ElementOp::Put(self.write(rng), None),
        };
        self.on_element(self.of, op, rng)
    }

    fn of_any_type(&mut self, rng: &Rng) -> CollectionRequest {
        let of = rng.one_of([Type::Map, Type::Set]);
        let op = match rng.between(0..=19) {
            0 | 1 => return CollectionRequest::Scan,
            2 => return CollectionRequest::Describe,
            3 => return CollectionRequest::Contents(rng.one_of([of, Type::Value, Type::Counter])),
            4 | 5 => return CollectionRequest::Delete,
            6 => return CollectionRequest::Clear(rng.one_of([of, Type::Counter])),
            7..11 => return CollectionRequest::PutValue(fresh(rng)),
            11 => return self.increment(None, rng),
            12..15 => ElementOp::Remove,
            15 | 16 if of == Type::Map => ElementOp::Create(fresh(rng)),
            _ => ElementOp::Put(self.write(rng), None),
        };
        self.on_element(of, op, rng)
    }

    fn on_counter(&mut self, rng: &Rng) -> CollectionRequest {
        match rng.between(0..=19) {
            0..3 => CollectionRequest::Contents(Type::Counter),
            3 | 4 => self.read(rng),
            5..9 => self.delete(rng),
            9 if self.expires => self.change_life(rng),
            10 | 11 if self.expires => self.increment(Some(ttl(rng)), rng),
            _ => self.increment(None, rng),
        }
    }

    /// Each increment is another power of three, so a count tells which it includes, and how often.
    fn increment(&mut self, life: Option<Duration>, rng: &Rng) -> CollectionRequest {
        let by = rng.one_of([1, -1]) * 3_i64.pow(self.increments);
        self.increments += 1;
        CollectionRequest::Increment(by, life)
    }

    fn read(&self, rng: &Rng) -> CollectionRequest {
        match rng.between(0..=7) {
            0 => CollectionRequest::Scan,
            7 if self.of != Type::Counter => CollectionRequest::Length(self.of),
            1 => CollectionRequest::Describe,
            2 | 3 => CollectionRequest::DescribeEnd,
            4 if self.of != Type::Counter => self.on_element(self.of, ElementOp::Get, rng),
            _ => CollectionRequest::Contents(self.of),
        }
    }

    fn delete(&self, rng: &Rng) -> CollectionRequest {
        if rng.chance(50) {
            CollectionRequest::Delete
        } else {
            CollectionRequest::Clear(self.of)
        }
    }

    fn change_life(&self, rng: &Rng) -> CollectionRequest {
        let life = if rng.chance(15) {
            Life::Forever
        } else {
            Life::For(ttl(rng))
        };
        if rng.chance(50) {
            CollectionRequest::Expire(life)
        } else {
            CollectionRequest::Lifetime(self.of, life)
        }
    }

    fn write(&self, rng: &Rng) -> Write {
        Write {
            value: fresh(rng),
            ttl: (self.expires && rng.chance(50)).then(|| ttl(rng)),
        }
    }

    fn on_element(&self, of: Type, op: ElementOp, rng: &Rng) -> CollectionRequest {
        let name = self.names[rng.between(0..=self.names.len() - 1)];
        CollectionRequest::Element(of, name.into(), op)
    }
}

/// From so wide a range that each number in a history points to one write.
fn fresh(rng: &Rng) -> i64 {
    rng.between(1 << 40..=1 << 50) as i64
}

/// A time that ends within the episode, or one that no run reaches.
fn ttl(rng: &Rng) -> Duration {
    if rng.chance(30) {
        AN_HOUR
    } else {
        rng.millis(50..=1200)
    }
}
