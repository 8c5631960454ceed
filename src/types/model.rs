//! The words that clients use: values, contexts, and the options of a request.

use std::fmt;
use std::time::Duration;

use bytes::Bytes;
use serde::{Deserialize, Serialize};

use crate::ring::Quorum;

/// The longest key, in bytes.
pub const MAX_KEY: usize = 8 << 10;
/// The largest value, in bytes.
pub const MAX_VALUE: usize = 16 << 20;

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
}

/// One version of a key.
#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize)]
#[non_exhaustive]
pub struct Entry {
    pub value: Value,
    /// Names this version. It has no quotes.
    pub etag: String,
}

/// The answer to a read.
#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize)]
#[non_exhaustive]
pub struct Read {
    /// None if the key is absent, and several if writes were concurrent. The latest is last.
    pub entries: Vec<Entry>,
    pub context: Context,
    /// A stand-in counted toward R.
    pub sloppy: bool,
}

/// The answer to a write that W nodes have on disk.
#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize)]
#[non_exhaustive]
pub struct Written {
    pub context: Context,
    /// Names the new version. A delete makes none.
    pub etag: Option<String>,
    /// A stand-in counted toward W.
    pub sloppy: bool,
}

impl Value {
    pub fn new(bytes: impl Into<Bytes>) -> Self {
        Self { bytes: bytes.into(), content_type: None }
    }

    #[must_use]
    pub fn with_content_type(self, content_type: impl Into<String>) -> Self {
        Self { content_type: Some(content_type.into()), ..self }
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
