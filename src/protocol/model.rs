//! The words that clients use: values, contexts, and the options of a request.

use std::fmt;
use std::time::{Duration, SystemTime};

use bytes::Bytes;
use schemars::JsonSchema;
use serde::{Deserialize, Serialize};

use super::{Quorum, Ttl, read_some};

pub const DEFAULT_NAMESPACE: &str = "default";

/// The longest key, in bytes.
pub const MAX_KEY: usize = 8 << 10;
/// The largest value, in bytes.
pub const MAX_VALUE: usize = 16 << 20;
/// The most items in a page, a batch or one change of a collection.
pub const MAX_ITEMS: usize = 10_000;
pub const DEFAULT_TIMEOUT: Duration = Duration::from_secs(5);
pub const MAX_TIMEOUT: Duration = Duration::from_secs(300);

/// Bytes, with the media type that they were stored under.
#[derive(Clone, Debug, Default, PartialEq, Eq, Serialize, Deserialize)]
#[non_exhaustive]
pub struct Value {
    pub bytes: Bytes,
    #[serde(default)]
    pub content_type: Option<String>,
}

/// What a read or write saw of one key. A write that carries it replaces exactly those versions.
///
/// It is opaque, URL-safe text.
#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize)]
pub struct Context(pub(crate) String);

/// Settings of one request. Whatever is left out comes from the namespace.
#[derive(Clone, Debug, Default, PartialEq, Eq, Serialize, Deserialize)]
#[serde(default, deny_unknown_fields)]
#[non_exhaustive]
pub struct Options {
    #[serde(skip_serializing_if = "Option::is_none")]
    pub r: Option<Quorum>,
    #[serde(skip_serializing_if = "Option::is_none")]
    pub w: Option<Quorum>,
    /// Lets the next live nodes on the ring stand in for replicas that are down.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub sloppy: Option<bool>,
    /// Five seconds by default, and five minutes at most.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub timeout: Option<Duration>,
    /// How long the values, fields and members that are written live. For a counter it is the whole counter's.
    #[serde(
        deserialize_with = "read_some",
        skip_serializing_if = "Option::is_none"
    )]
    pub ttl: Option<Ttl>,
}

/// One version of a key.
#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize)]
#[non_exhaustive]
pub struct Entry {
    pub value: Value,
    /// Names this version. It has no quotes.
    pub etag: String,
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub expires: Option<SystemTime>,
    /// When it was written, in a namespace that keeps history.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub time: Option<SystemTime>,
}

/// The answer to a read.
#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize)]
#[non_exhaustive]
pub struct Read {
    /// None if the key is absent, and several if writes were concurrent. The latest is last.
    pub entries: Vec<Entry>,
    pub context: Context,
    /// A fallback counted toward R.
    pub sloppy: bool,
}

/// The answer to a write that W nodes have on disk.
#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize)]
#[non_exhaustive]
pub struct Written {
    pub context: Context,
    /// Names the new version. A delete makes none.
    pub etag: Option<String>,
    /// A fallback counted toward W.
    pub sloppy: bool,
}

/// What a key holds.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize, Deserialize, JsonSchema)]
#[serde(rename_all = "snake_case")]
#[non_exhaustive]
pub enum Type {
    Value,
    Map,
    Set,
    Counter,
    List,
    SortedSet,
    /// A type from a newer release.
    #[serde(other)]
    Other,
}

/// Which keys, fields or members to list. An empty bound is no bound.
#[derive(Clone, Debug, Default, PartialEq, Eq, Serialize, Deserialize)]
#[serde(default, deny_unknown_fields)]
#[non_exhaustive]
pub struct Selection {
    pub prefix: Bytes,
    pub start: Bytes,
    /// The first name that is left out, in either direction.
    pub end: Bytes,
    pub reverse: bool,
    /// The most items in a page: 1,000 by default, and up to 10,000.
    pub limit: Option<usize>,
    /// That of the page before.
    pub cursor: Option<String>,
    /// Whether a scan of keys brings their plain values.
    pub values: bool,
}

/// Part of a listing. It may be short or empty and still not the last.
#[derive(Clone, Debug, Default, PartialEq, Eq, Serialize, Deserialize)]
#[non_exhaustive]
pub struct Page {
    pub items: Vec<Item>,
    /// Leads to the next page, through any node. The last has none.
    pub cursor: Option<String>,
}

/// A key, field or member in a [`Page`], or one version in a history.
#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize)]
#[non_exhaustive]
pub struct Item {
    /// Empty in a history.
    pub name: Bytes,
    #[serde(rename = "type")]
    pub holds: Type,
    /// The versions of a value or field, if they were asked for.
    pub entries: Vec<Entry>,
    pub context: Option<Context>,
}

/// A change to one field or member.
#[derive(Clone, Debug, Serialize, Deserialize)]
#[serde(deny_unknown_fields)]
pub struct Element {
    pub name: Bytes,
    /// `None` removes it. A member's value is ignored.
    pub value: Option<Value>,
    pub context: Option<Context>,
}

/// What a key holds.
#[derive(Clone, Copy, Debug, Default, Serialize, Deserialize)]
pub struct Summary {
    #[serde(rename = "type")]
    pub holds: Option<Type>,
    pub expires: Option<SystemTime>,
}

impl Selection {
    /// All names that begin with `prefix`.
    pub fn prefix(prefix: impl AsRef<[u8]>) -> Self {
        Self {
            prefix: Bytes::copy_from_slice(prefix.as_ref()),
            ..Self::default()
        }
    }

    /// The names from `start` up to but not including `end`.
    pub fn range(start: impl AsRef<[u8]>, end: impl AsRef<[u8]>) -> Self {
        let [start, end] = [start.as_ref(), end.as_ref()].map(Bytes::copy_from_slice);
        Self {
            start,
            end,
            ..Self::default()
        }
    }
}

impl Item {
    pub(crate) fn new(name: Bytes, holds: Type) -> Self {
        Self {
            name,
            holds,
            entries: Vec::new(),
            context: None,
        }
    }
}

impl Value {
    pub fn new(bytes: impl Into<Bytes>) -> Self {
        Self {
            bytes: bytes.into(),
            content_type: None,
        }
    }

    #[must_use]
    pub fn with_content_type(self, content_type: impl Into<String>) -> Self {
        Self {
            content_type: Some(content_type.into()),
            ..self
        }
    }
}

impl From<Bytes> for Value {
    fn from(bytes: Bytes) -> Self {
        Self::new(bytes)
    }
}

impl From<Vec<u8>> for Value {
    fn from(bytes: Vec<u8>) -> Self {
        Self::new(bytes)
    }
}

impl From<&[u8]> for Value {
    fn from(bytes: &[u8]) -> Self {
        Self::new(bytes.to_vec())
    }
}

impl From<String> for Value {
    fn from(text: String) -> Self {
        Self::new(text)
    }
}

impl From<&str> for Value {
    fn from(text: &str) -> Self {
        text.as_bytes().into()
    }
}

impl Context {
    pub fn as_str(&self) -> &str {
        &self.0
    }
}

/// The text is checked when a node is given it.
impl From<String> for Context {
    fn from(text: String) -> Self {
        Self(text)
    }
}

impl fmt::Display for Context {
    fn fmt(&self, f: &mut fmt::Formatter) -> fmt::Result {
        f.write_str(&self.0)
    }
}
