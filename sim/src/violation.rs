//! The ways in which a run can fail.

use std::fmt;

/// What the cluster owes its users. The first six are the numbered promises of docs/design.md.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord)]
pub enum Promise {
    Stored,
    NoLoss,
    ReadYourWrites,
    StaysDeleted,
    Converges,
    NoMaster,
    Sets,
    Counters,
    Collections,
    Expiry,
    Caches,
    Linearizable,
    History,
    Tokens,
    FullDisks,
    Redis,
    Transactions,
    Waits,
    Feeds,
    Queries,
    LargeValues,
    Backups,
    OneConfig,
    Recovers,
    Upgrade,
    TruthfulAnswers,
    KeepsRunning,
    /// What a scenario's own line asks for.
    Expectation,
}

/// A broken promise, and the evidence for it.
#[derive(Clone, Debug, PartialEq, Eq)]
pub struct Violation {
    pub promise: Promise,
    pub detail: String,
    /// The key whose history explains the violation.
    pub key: Option<String>,
    /// The line of the script that was being played when the violation was found.
    pub line: Option<usize>,
}

/// The result of a step or a check.
pub type Verdict<T = ()> = Result<T, Violation>;

/// The violation of something that a scenario's own line asks for.
pub fn unmet(detail: String) -> Violation {
    Promise::Expectation.broken(detail)
}

impl Violation {
    pub(crate) fn at_key(self, key: &str) -> Self {
        Self {
            key: Some(key.to_owned()),
            ..self
        }
    }

    pub(crate) fn at_line(self, line: usize) -> Self {
        Self {
            line: Some(line),
            ..self
        }
    }
}

impl Promise {
    pub(crate) fn broken(self, detail: impl Into<String>) -> Violation {
        Violation {
            promise: self,
            detail: detail.into(),
            key: None,
            line: None,
        }
    }

    pub(crate) fn broken_at(self, key: &str, detail: impl Into<String>) -> Violation {
        self.broken(detail).at_key(key)
    }
}

impl fmt::Display for Promise {
    fn fmt(&self, f: &mut fmt::Formatter) -> fmt::Result {
        f.write_str(match self {
            Self::Stored => "promise 1, acknowledged means stored",
            Self::NoLoss => "promise 2, no silent loss",
            Self::ReadYourWrites => "promise 3, read your writes",
            Self::StaysDeleted => "promise 4, deleted stays deleted",
            Self::Converges => "promise 5, replicas converge unaided",
            Self::NoMaster => "promise 6, any node serves any request",
            Self::Sets => "an add beats a concurrent remove, and nothing else does",
            Self::Counters => "a counter is the exact sum",
            Self::Collections => {
                "a key holds what was written and not removed, in every view of it"
            }
            Self::Expiry => "what has a time to live lasts that long, and no longer",
            Self::Caches => "a cache may miss, but is never stale",
            Self::Linearizable => "conditional requests are linearizable",
            Self::History => "a history has the newest versions in order, until a delete",
            Self::Tokens => "a token works from its creation to its revocation, within its limits",
            Self::FullDisks => "whatever frees data goes on when disks are full",
            Self::Redis => "a Redis command keeps its guarantee, and its error is true",
            Self::Transactions => "transactions are strictly serializable, and applied once",
            Self::Feeds => "a follower of a feed ends with the namespace's content",
            Self::Queries => "a query finds each key that matches, once, and no other",
            Self::LargeValues => {
                "a large value is whole, and its chunks last just as long as it does"
            }
            Self::Backups => "a backup holds what the cluster does, and a restore brings it back",
            Self::Waits => "a waiter gets what it waits for, once and in order",
            Self::OneConfig => "one cluster config for each epoch",
            Self::Recovers => "the survivors can be made a cluster that serves what they hold",
            Self::Upgrade => "no node is left with what its release cannot read",
            Self::TruthfulAnswers => "answers tell the truth",
            Self::KeepsRunning => "a node never panics, hangs or quits unasked",
            Self::Expectation => "the scenario's expectation",
        })
    }
}

impl fmt::Display for Violation {
    fn fmt(&self, f: &mut fmt::Formatter) -> fmt::Result {
        if let Some(line) = self.line {
            write!(f, "at line {line}, ")?;
        }
        write!(f, "{}: {}", self.promise, self.detail)
    }
}
