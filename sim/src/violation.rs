//! The ways in which a run can fail.

use std::fmt;

/// What the cluster owes its users.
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
    Expiry,
    Caches,
    Linearizable,
    OneDocument,
    TruthfulAnswers,
    KeepsRunning,
    /// What a scenario's own line asks for.
    Expectation,
}

#[derive(Clone, Debug, PartialEq, Eq)]
pub struct Violation {
    pub promise: Promise,
    pub detail: String,
    /// The key whose story explains it.
    pub key: Option<String>,
    /// The line of the script at which it came to light.
    pub line: Option<usize>,
}

impl Violation {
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
        Violation {
            key: Some(key.to_owned()),
            ..self.broken(detail)
        }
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
            Self::Expiry => "what has a time to live lasts that long, and no longer",
            Self::Caches => "a cache may miss, but is never stale",
            Self::Linearizable => "conditional requests are linearizable",
            Self::OneDocument => "one cluster document for each epoch",
            Self::TruthfulAnswers => "answers tell the truth",
            Self::KeepsRunning => "a node never panics, hangs or quits unasked",
            Self::Expectation => "the scenario's expectation",
        })
    }
}

impl fmt::Display for Violation {
    fn fmt(&self, f: &mut fmt::Formatter) -> fmt::Result {
        self.line
            .map_or(Ok(()), |line| write!(f, "at line {line}, "))?;
        write!(f, "{}: {}", self.promise, self.detail)
    }
}
