//! A namespace's change feed: its setting, the request for a page, and the page.

use std::fmt::{self, Display};
use std::str::FromStr;
use std::time::Duration;

use bytes::Bytes;
use serde::{Deserialize, Deserializer, Serialize, Serializer};

use super::time::format_duration;
use super::{Context, Entry, Options, Type, scalar};
use crate::{Code, Error};

/// Whether a namespace has a change feed. As text it is `none`, or a time such as `24h`.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
#[non_exhaustive]
pub enum Changes {
    /// It has no feed.
    Off,
    /// A follower may fall this far behind.
    KeptFor(Duration),
}

/// Asks for the keys that have changed. It changes nothing, so it may be given up or sent again at any time.
#[derive(Clone, Debug, Default, Serialize, Deserialize)]
#[serde(default, deny_unknown_fields)]
pub struct FeedRequest {
    pub namespace: String,
    /// Without one, the feed starts now.
    pub cursor: Option<String>,
    pub prefix: Bytes,
    /// Whether the items bring their plain values.
    pub values: bool,
    /// The most keys in the page: 1,000 by default.
    pub limit: Option<usize>,
    /// How long to wait while nothing has changed. The `timeout` of the options is that of each look.
    pub at_most: Duration,
    pub options: Options,
}

/// Some of the keys that have changed since a cursor, as they are now.
#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize)]
#[non_exhaustive]
pub struct FeedPage {
    /// They are in no order. A key that has two types at once has an item for each.
    pub items: Vec<FeedItem>,
    /// Leads to the later changes, through any node. Store it once the items are dealt with.
    pub cursor: String,
    /// Whether no further change was known when the page was read.
    pub caught_up: bool,
}

/// A key that has changed.
#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize)]
#[non_exhaustive]
pub struct FeedItem {
    /// The key.
    pub key: Bytes,
    /// What it holds. `None` if it is deleted or has expired.
    #[serde(rename = "type")]
    pub holds: Option<Type>,
    /// The versions of a plain value, if they were asked for.
    pub entries: Vec<Entry>,
    /// The causal context of `entries`, for a write that replaces them.
    pub context: Option<Context>,
}

impl FromStr for Changes {
    type Err = Error;

    fn from_str(text: &str) -> Result<Self, Error> {
        if text == "none" {
            return Ok(Self::Off);
        }
        let detail = || format!("{text:?} is not a time such as 24h, or none");
        humantime::parse_duration(text)
            .map(Self::KeptFor)
            .map_err(|_| Error::new(Code::BadRequest, detail()))
    }
}

impl Display for Changes {
    fn fmt(&self, f: &mut fmt::Formatter) -> fmt::Result {
        match *self {
            Self::Off => f.write_str("none"),
            Self::KeptFor(time) => format_duration(time, f),
        }
    }
}

impl Serialize for Changes {
    fn serialize<S: Serializer>(&self, serializer: S) -> Result<S::Ok, S::Error> {
        match self {
            Self::Off => serializer.serialize_none(),
            Self::KeptFor(_) => serializer.collect_str(self),
        }
    }
}

impl<'de> Deserialize<'de> for Changes {
    fn deserialize<D: Deserializer<'de>>(deserializer: D) -> Result<Self, D::Error> {
        scalar::read(deserializer)
    }
}
