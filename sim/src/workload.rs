//! How a client of one of the typed workloads chooses its next request.

use std::fmt;

use crate::history::{History, TypedOp};
use crate::rng::Rng;
use crate::typed::{Invocation, SORTED_PREFIX};

/// Clients move to a new key after this many requests on one, or this many writes with an unknown
/// outcome. The checkers search among orders and subsets of requests, in exponential time.
pub const MAX_OPS_PER_KEY: usize = 50;
pub const MAX_UNKNOWN_PER_KEY: usize = 4;

/// A key, an ETag, and the value that the key had under that ETag.
pub type KnownEtag = (String, String, i64);

/// A kind of client, which uses one type and has a checker of its own.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord)]
pub enum Workload {
    Sets,
    Counters,
    /// Values and maps with a time to live.
    Leases,
    /// Values in a namespace that is kept in memory, and evicts.
    Caches,
    /// Compare-and-set by ETag.
    Registers,
    /// Create-if-absent, with Redis's `DEL` and `EXPIRE`.
    Locks,
    /// Lists or sorted sets.
    Lists,
}

impl Workload {
    pub const ALL: [Self; 7] = [
        Self::Sets,
        Self::Counters,
        Self::Leases,
        Self::Caches,
        Self::Registers,
        Self::Locks,
        Self::Lists,
    ];

    /// Draws a client's next request, and its key. `known` is what the client learnt from its last
    /// one. If `sorted`, the `Lists` workload uses sorted sets.
    pub fn draw(
        self,
        sorted: bool,
        rng: &Rng,
        history: &History,
        known: Option<KnownEtag>,
    ) -> (String, Invocation) {
        let key = if sorted && self == Self::Lists {
            current_key(history, SORTED_PREFIX)
        } else {
            current_key(history, &self.to_string())
        };
        let known = known.filter(|(known_key, ..)| *known_key == key);
        // From so wide a range that each number in a history points to one write.
        let fresh = rng.between(1 << 40..=1 << 50) as i64;
        let roll = rng.between(0..=19);

        let invocation = match (self, roll, known) {
            (Self::Sets, 0..7, _) => Invocation::Insert(fresh % 6),
            (Self::Sets, 7..12, _) => Invocation::Discard(fresh % 6),
            (Self::Sets, ..) => Invocation::Members,

            (Self::Counters, 0..12, _) => {
                // Each increment is another power of two, so a sum tells which ones it includes.
                let earlier = history
                    .deeds
                    .iter()
                    .filter(|typed| typed.op.key == key && typed.task.is_write())
                    .count();
                Invocation::Increment(rng.one_of([1, -1]) << earlier.min(60))
            }
            (Self::Counters, ..) => Invocation::Count,

            (Self::Caches | Self::Leases, ..) => {
                let invocation = match roll {
                    0..7 => Invocation::Cache(fresh),
                    7 => Invocation::Uncache,
                    _ => Invocation::Recall,
                };
                let keys = rng.one_of([2, 24]);
                let key = format!(
                    "cache/{}-{}",
                    past_rollbacks(history),
                    rng.between(1..=keys)
                );
                return (key, invocation);
            }

            (Self::Registers, 0..7, Some((_, etag, old))) => Invocation::Swap {
                etag,
                old,
                new: fresh,
            },
            (Self::Registers, 7..9, Some((_, etag, old))) => Invocation::Release { etag, old },
            (Self::Locks, 0..4, _) | (Self::Lists, 0, _) => Invocation::Erase,
            (Self::Locks, 4..6, _) | (Self::Lists, 1, _) => Invocation::Prolong,
            (Self::Registers | Self::Locks, 0..11, _) => Invocation::Create(fresh),
            (Self::Registers | Self::Locks, 11..14, _) => Invocation::Add(fresh >> 20),
            (Self::Registers | Self::Locks, 14..16, _) => Invocation::Read,
            (Self::Registers | Self::Locks, ..) => Invocation::Peek,

            (Self::Lists, 2..12, _) => Invocation::Push(fresh, rng.chance(30)),
            (Self::Lists, 12..16, _) => Invocation::Pop(rng.chance(70)),
            (Self::Lists, 16, _) => Invocation::Items,
            (Self::Lists, ..) => Invocation::Glance,
        };
        (key, invocation)
    }
}

/// The workload's name in a scenario, which its keys also begin with.
impl fmt::Display for Workload {
    fn fmt(&self, f: &mut fmt::Formatter) -> fmt::Result {
        f.write_str(&format!("{self:?}").to_lowercase())
    }
}

impl TypedOp {
    /// The ETag that this request returned, on which its client can make its next one conditional.
    pub fn lesson(self) -> Option<KnownEtag> {
        let completion = self.told?;
        let value = match self.task {
            Invocation::Create(new) | Invocation::Swap { new, .. } if completion.met => new,
            _ => *completion.numbers.first()?,
        };
        Some((self.op.key, completion.etag?, value))
    }
}

/// How many finished eras had a rollback. It is part of every key's name: a key that has lived
/// through a rollback cannot be judged, so the clients must move on to new ones.
fn past_rollbacks(history: &History) -> usize {
    let finished = history.eras.iter().rev().skip(1);
    finished.filter(|era| era.rolled_back).count()
}

/// The key that all clients of one workload use at present.
fn current_key(history: &History, workload: &str) -> String {
    let stem = format!("{workload}{}-", past_rollbacks(history));
    let last_write = history
        .deeds
        .iter()
        .rfind(|typed| typed.op.key.starts_with(&stem) && typed.task.is_write());
    let Some(key) = last_write.map(|write| &write.op.key) else {
        return stem + "0";
    };

    let ops = history.deeds.iter().filter(|typed| typed.op.key == *key);
    let unknown = ops.clone().filter(|typed| typed.op.is_write_in_doubt());
    if ops.count() < MAX_OPS_PER_KEY && unknown.count() < MAX_UNKNOWN_PER_KEY {
        key.clone()
    } else {
        format!("{stem}{}", history.deeds.len())
    }
}
