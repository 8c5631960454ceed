//! How many replicas must answer.

use std::fmt;
use std::str::FromStr;

use serde::{Deserialize, Serialize};

use crate::{Code, Error};

/// How many of a key's N replicas must answer a request: its R or W.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize, Deserialize)]
#[serde(rename_all = "snake_case")]
pub enum Quorum {
    /// More than half. It is written `quorum`.
    Majority,
    /// All N.
    All,
    /// Exactly this many, from one to N.
    Count(u8),
}

impl Quorum {
    /// The number of answers needed among this many replicas.
    pub(crate) fn of(self, replicas: usize) -> usize {
        match self {
            Self::Majority => replicas / 2 + 1,
            Self::All => replicas,
            Self::Count(count) => count.into(),
        }
    }
}

impl FromStr for Quorum {
    type Err = Error;

    fn from_str(text: &str) -> Result<Self, Self::Err> {
        match (text, text.parse()) {
            ("one", _) => Ok(Self::Count(1)),
            ("quorum", _) => Ok(Self::Majority),
            ("all", _) => Ok(Self::All),
            (_, Ok(count @ 1..)) => Ok(Self::Count(count)),
            _ => Err(Error::new(
                Code::BadQuorum,
                format!("{text:?} is not a quorum: use one, quorum, all or a number from 1 to N"),
            )),
        }
    }
}

impl fmt::Display for Quorum {
    fn fmt(&self, f: &mut fmt::Formatter) -> fmt::Result {
        match self {
            Self::Majority => f.write_str("quorum"),
            Self::All => f.write_str("all"),
            Self::Count(count) => count.fmt(f),
        }
    }
}
