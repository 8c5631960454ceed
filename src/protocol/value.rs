//! Values, their versions, and the answers to reads and writes of them.

use std::fmt;
use std::time::SystemTime;

use bytes::Bytes;
use serde::ser::{SerializeMap, SerializeStruct};
use serde::{Deserialize, Serialize, Serializer};

use super::Manifest;

/// Bytes, with the media type that they were stored under.
#[derive(Clone, Debug, Default, PartialEq, Eq, Deserialize)]
#[serde(try_from = "ValueAsSent")]
#[non_exhaustive]
pub struct Value {
    /// The content, of up to 16 MiB unless its namespace has a higher `max_value`.
    pub bytes: Bytes,
    /// The media type, which HTTP serves as `Content-Type`.
    pub content_type: Option<String>,
    /// For a large value, whose `bytes` are then empty. A user of the client never sees one.
    pub(crate) manifest: Option<Box<Manifest>>,
}

/// A large value has no `bytes`, so that a client which knows of no manifests cannot take it for an empty one.
#[derive(Deserialize)]
#[serde(rename = "Value")]
struct ValueAsSent {
    bytes: Option<Bytes>,
    #[serde(default)]
    content_type: Option<String>,
    #[serde(default)]
    manifest: Option<Box<Manifest>>,
}

impl TryFrom<ValueAsSent> for Value {
    type Error = &'static str;

    fn try_from(sent: ValueAsSent) -> Result<Self, Self::Error> {
        if sent.bytes.is_some() == sent.manifest.is_some() {
            return Err("a value has either `bytes` or a `manifest`");
        }
        Ok(Self {
            bytes: sent.bytes.unwrap_or_default(),
            content_type: sent.content_type,
            manifest: sent.manifest,
        })
    }
}

impl Serialize for Value {
    fn serialize<S: Serializer>(&self, serializer: S) -> Result<S::Ok, S::Error> {
        let Some(manifest) = &self.manifest else {
            let mut fields = serializer.serialize_struct("Value", 2)?;
            fields.serialize_field("bytes", &self.bytes)?;
            fields.serialize_field("content_type", &self.content_type)?;
            return fields.end();
        };
        // By name, also in a message whose other fields go by position.
        let mut fields = serializer.serialize_map(Some(2))?;
        fields.serialize_entry("manifest", manifest)?;
        fields.serialize_entry("content_type", &self.content_type)?;
        fields.end()
    }
}

/// The causal context of a read or write: the versions of one key that it saw. A write that carries
/// it replaces exactly those versions, and any other stays as a sibling.
///
/// It is opaque, URL-safe text.
#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize)]
pub struct Context(pub(crate) String);

/// One version of a key.
#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize)]
#[non_exhaustive]
pub struct Entry {
    /// What was written.
    pub value: Value,
    /// Names this version, for [`Condition::etag`](crate::Condition::etag). It has no quotes.
    pub etag: String,
    /// When it expires, if it does.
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
    /// Empty if the key is absent, and several siblings if writes were concurrent. The latest is
    /// last.
    pub entries: Vec<Entry>,
    /// Give this to a write to replace exactly these entries.
    pub context: Context,
    /// Whether a fallback counted toward R, so that the read may have missed a write.
    pub sloppy: bool,
}

/// The answer to a write that W nodes have on disk.
#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize)]
#[non_exhaustive]
pub struct Written {
    /// Give this to the next write to replace this one, with no read in between.
    pub context: Context,
    /// Names the new version. A delete makes none.
    pub etag: Option<String>,
    /// Whether a fallback counted toward W, so that a read may miss this write for a while.
    pub sloppy: bool,
}

/// What a key holds.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize, Deserialize)]
#[cfg_attr(feature = "server", derive(schemars::JsonSchema))]
#[serde(rename_all = "snake_case")]
#[non_exhaustive]
pub enum Type {
    /// Plain bytes, with siblings if writes were concurrent.
    Value,
    /// Ordered fields, each with a value.
    Map,
    /// Ordered members.
    Set,
    /// An integer that sums concurrent additions.
    Counter,
    /// Items in order of position.
    List,
    /// Members in order of score.
    SortedSet,
    /// Entries in order of ID, with consumer groups. Only the Redis protocol has commands for one.
    Stream,
    /// A type from a newer release.
    #[serde(other)]
    Other,
}

/// A key's type and expiry, without its content.
#[derive(Clone, Copy, Debug, Default, Serialize, Deserialize)]
pub struct Summary {
    /// `None` if the key is absent.
    #[serde(rename = "type")]
    pub holds: Option<Type>,
    pub expires: Option<SystemTime>,
}

impl Read {
    /// Cuts each value down to `length` bytes from `offset`, as far as it has them. A manifest stays.
    pub(crate) fn slice(mut self, offset: u64, length: u64) -> Self {
        for entry in &mut self.entries {
            let whole = &entry.value.bytes;
            let size = whole.len() as u64;
            let start = offset.min(size) as usize;
            let end = offset.saturating_add(length).min(size) as usize;
            // A copy, so that a short part does not keep a long value in memory.
            entry.value.bytes = Bytes::copy_from_slice(&whole[start..end]);
        }
        self
    }
}

impl Value {
    /// A value with no media type.
    pub fn new(bytes: impl Into<Bytes>) -> Self {
        Self {
            bytes: bytes.into(),
            content_type: None,
            manifest: None,
        }
    }

    pub(crate) fn typed(bytes: impl Into<Bytes>, content_type: Option<String>) -> Self {
        Self {
            content_type,
            ..Self::new(bytes)
        }
    }

    /// The length of the content, wherever that is.
    pub(crate) fn size(&self) -> u64 {
        let manifest = self.manifest.as_ref();
        manifest.map_or(self.bytes.len() as u64, |it| it.size)
    }

    #[inline]
    pub(crate) fn is_large(&self) -> bool {
        self.manifest.is_some()
    }

    /// The same bytes with this media type.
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
    /// The context as text, which `Context::from` takes back.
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
