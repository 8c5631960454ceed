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

/// A quorum that goes by regions. Where one is given, it takes the place of the [`Quorum`] beside it.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize, Deserialize)]
#[non_exhaustive]
pub enum RegionalQuorum {
    /// A majority of the replicas in the region of the node that is asked. It is written `local_quorum`.
    #[serde(rename = "local_quorum")]
    Local,
    /// A majority of the replicas in every region. It is written `each_quorum`.
    #[serde(rename = "each_quorum")]
    Each,
}

/// An R or W of either kind.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize, Deserialize)]
#[serde(untagged)]
pub enum QuorumSetting {
    Overall(Quorum),
    Regional(RegionalQuorum),
}

impl QuorumSetting {
    /// From the two fields in which the public types hold one.
    pub fn join(overall: Option<Quorum>, regional: Option<RegionalQuorum>) -> Option<Self> {
        regional.map(Self::Regional).or(overall.map(Self::Overall))
    }

    pub fn split(setting: Option<Self>) -> (Option<Quorum>, Option<RegionalQuorum>) {
        match setting {
            Some(Self::Overall(quorum)) => (Some(quorum), None),
            Some(Self::Regional(quorum)) => (None, Some(quorum)),
            None => (None, None),
        }
    }

    /// Whether `n` replicas can meet it.
    pub fn fits(self, n: u8) -> bool {
        !matches!(self, Self::Overall(Quorum::Count(count)) if !(1..=n).contains(&count))
    }
}

impl From<Quorum> for QuorumSetting {
    fn from(quorum: Quorum) -> Self {
        Self::Overall(quorum)
    }
}

impl FromStr for QuorumSetting {
    type Err = Error;

    fn from_str(text: &str) -> Result<Self, Self::Err> {
        match text {
            "local_quorum" => Ok(Self::Regional(RegionalQuorum::Local)),
            "each_quorum" => Ok(Self::Regional(RegionalQuorum::Each)),
            _ => text.parse().map(Self::Overall).map_err(|error: Error| {
                let detail = format!(
                    "{}, or across regions local_quorum or each_quorum",
                    error.detail
                );
                Error::new(error.code, detail)
            }),
        }
    }
}

impl fmt::Display for QuorumSetting {
    fn fmt(&self, f: &mut fmt::Formatter) -> fmt::Result {
        match self {
            Self::Overall(quorum) => quorum.fmt(f),
            Self::Regional(RegionalQuorum::Local) => f.write_str("local_quorum"),
            Self::Regional(RegionalQuorum::Each) => f.write_str("each_quorum"),
        }
    }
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
