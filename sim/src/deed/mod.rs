//! Requests on the types other than plain values. All that they store and are told is numbers.

mod draw;
mod request;

use std::fmt;
use std::time::Duration;

use crate::history::Op;

#[derive(Clone, Debug)]
pub struct Deed {
    /// Its key, its times and whether it succeeded.
    pub op: Op,
    pub task: Task,
    pub told: Option<Told>,
}

#[derive(Clone, Debug, PartialEq, Eq)]
pub enum Task {
    Insert(i64),
    Discard(i64),
    Members,

    Increment(i64),
    Count,

    /// These are on a value, or on a whole map if the key begins with `whole`.
    Lease(Duration),
    Renew(Duration),
    Revoke,
    Look,

    Cache(i64),
    Uncache,
    Recall,

    /// Conditional requests on a value. `Swap` and `Release` name the ETag with which `old` was seen.
    Create(i64),
    Swap {
        etag: String,
        old: i64,
        new: i64,
    },
    Release {
        etag: String,
        old: i64,
    },
    Add(i64),
    Read,
    /// Redis's `DEL` and `EXPIRE`.
    Erase,
    Prolong,
    /// An ordinary read.
    Peek,

    /// On a list, or on a sorted set if the key begins with `sorted`. `true` is the front.
    Push(i64, bool),
    Pop(bool),
    Items,
    /// An ordinary read.
    Glance,
}

/// The answer to a deed that succeeded.
#[derive(Clone, Debug, Default)]
pub struct Told {
    /// Its condition held, or what it was about was there.
    pub met: bool,
    pub numbers: Vec<i64>,
    pub etag: Option<String>,
    pub revision: Option<u64>,
    /// In microseconds since the run began, on a clock that is right.
    pub expires: Option<i64>,
}

/// A kind of workload, each with its checker.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord)]
pub enum Trade {
    Sets,
    Counters,
    Leases,
    Caches,
    Registers,
    Locks,
    Lists,
}

impl Trade {
    pub const ALL: [Self; 7] = [
        Self::Sets,
        Self::Counters,
        Self::Leases,
        Self::Caches,
        Self::Registers,
        Self::Locks,
        Self::Lists,
    ];
}

impl Task {
    pub fn is_write(&self) -> bool {
        use Task::*;
        !matches!(
            self,
            Members | Count | Look | Recall | Read | Peek | Items | Glance
        )
    }

    /// The read that shows all that this task's key holds.
    pub fn audit(&self) -> Option<Self> {
        match self {
            Self::Insert(_) => Some(Self::Members),
            Self::Increment(_) => Some(Self::Count),
            Self::Create(_) | Self::Add(_) => Some(Self::Read),
            Self::Push(..) => Some(Self::Items),
            _ => None,
        }
    }
}

impl fmt::Display for Trade {
    fn fmt(&self, f: &mut fmt::Formatter) -> fmt::Result {
        f.write_str(&format!("{self:?}").to_lowercase())
    }
}

impl fmt::Display for Told {
    fn fmt(&self, f: &mut fmt::Formatter) -> fmt::Result {
        let mut numbers: Vec<_> = self.numbers.iter().map(i64::to_string).collect();
        numbers.sort_unstable();
        f.write_str(&if numbers.is_empty() {
            if self.met { "done" } else { "absent" }.into()
        } else {
            numbers.join(" ")
        })
    }
}
