//! The operations on one key.

use std::time::SystemTime;

use bytes::Bytes;
use serde::{Deserialize, Serialize};

use super::{
    CasOp, CasRequest, Context, Manifest, Options, Selection, Ttl, Type, UploadOp, Value, read_some,
};

/// A request about one key.
#[derive(Clone, Debug, Serialize, Deserialize)]
#[serde(deny_unknown_fields)]
pub struct KeyRequest {
    pub namespace: String,
    pub key: Bytes,
    /// With this, an operation on a value is on that field of the key's map.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub field: Option<Bytes>,
    pub op: KeyOp,
    #[serde(default)]
    pub options: Options,
}

/// A get, put or delete in a batch.
#[derive(Clone, Debug, Serialize, Deserialize)]
#[serde(deny_unknown_fields)]
pub struct BatchOp {
    pub key: Bytes,
    pub op: KeyOp,
    #[serde(
        default,
        deserialize_with = "read_some",
        skip_serializing_if = "Option::is_none"
    )]
    pub ttl: Option<Ttl>,
}

/// What to do with a key. Each variant names the [`Response`](super::Response) variant that answers
/// it.
#[derive(Clone, Debug, Serialize, Deserialize)]
#[serde(rename_all = "snake_case", deny_unknown_fields)]
pub enum KeyOp {
    /// Answered by `Read`, which has no entries if the key is absent.
    Get,
    /// Answered by `Written`.
    Put {
        value: Value,
        context: Option<Context>,
    },
    /// Answered by `Written`.
    Delete { context: Option<Context> },
    /// What each replica holds. Answered by `Location`.
    Locate,
    /// Changes the expiry of what is there. Answered by `Written`.
    Touch { ttl: Ttl },
    /// A get of only these bytes of each value.
    GetPart { offset: u64, length: u64 },
    /// A get of the version that was the newest at `time`, from the history.
    GetAt { time: SystemTime },
    /// The versions that the namespace keeps. Answered by `Page`, newest first.
    History {
        #[serde(default)]
        selection: Selection,
    },
    /// A map's fields or a set's members. Answered by `Page`.
    List {
        of: Type,
        #[serde(default)]
        selection: Selection,
    },
    /// Changes elements together. A `lifetime` sets the expiry of the collection. Answered by
    /// `Written`.
    Change {
        of: Type,
        #[serde(default)]
        elements: Vec<Element>,
        #[serde(
            default,
            deserialize_with = "read_some",
            skip_serializing_if = "Option::is_none"
        )]
        lifetime: Option<Ttl>,
    },
    /// Deletes a map, set or counter. Answered by `Written`.
    Clear { of: Type },
    /// Answered by `Read`, which has no entries unless the set has the member.
    Contains { member: Bytes },
    /// Adds to a counter. Answered by `Count`, with the sum.
    Add { by: i64 },
    /// Reads a counter. Answered by `Count`.
    Count,
    /// A conditional request, or one on a list or sorted set. Answered by `Decision`.
    #[serde(rename = "apply")]
    Conditional(Box<CasRequest>),
    /// Removes a member of a set, so that only one client is told that it was there. Answered by
    /// `Decision`.
    Claim { member: Bytes },
    /// As `Claim`, if the member's one version has this ETag.
    ClaimVersion { member: Bytes, etag: String },
    /// The type and expiry of a key of any type. Answered by `Summary`.
    Describe,
    /// Puts the value, or deletes the key, whatever type it had. Answered by `Count`: 1 if there
    /// was anything.
    Replace { value: Option<Value> },
    /// Changes the expiry of a key of any type, or of a field. Answered by `Count`: 1 if it exists.
    Expire { ttl: Ttl },
    /// As `Change`, answered by `Count`: how many of the elements were there.
    Assign { of: Type, elements: Vec<Element> },
    /// As `Describe`, with the time at which a map or set loses its last element to the namespace's
    /// `ttl`, if that is earlier. It is for Redis's `TTL`.
    DescribeEnd,
    /// How many elements a map or set has. Answered by `Count`. It is for Redis.
    Length { of: Type },
    /// What tells later whether a key of a transactional namespace has changed. Answered by `KeyState`.
    Watch,
    /// Deletes a key of a transactional namespace if it has expired, and with `elements` some of those that
    /// have. The expiry sweep sends it. Answered by `Count`: 1 if the key had expired.
    DropExpired { elements: bool },
    /// For a restore. Answered by `Written`.
    PutRestored(Box<RestoredPut>),
    /// Restores earlier versions, if a current one has one of the times of `after`. Answered by `Count`: how many it added.
    AddHistory {
        after: Vec<SystemTime>,
        versions: Vec<PastVersion>,
    },
    /// A step of writing a large value.
    Upload(Box<UploadOp>),
    /// Reads one chunk of a large value. Answered by `Chunk`.
    GetChunk { upload: u64, index: u32 },
}

/// A put of a version from a backup.
#[derive(Clone, Debug, Serialize, Deserialize)]
#[serde(deny_unknown_fields)]
pub struct RestoredPut {
    pub value: Value,
    /// Without one it replaces nothing, and becomes a sibling.
    pub context: Option<Context>,
    /// When it was first written, for a namespace that keeps history.
    pub time: Option<SystemTime>,
    /// The latest such time of it and its siblings, if it has any.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub newest_sibling: Option<SystemTime>,
    /// For a field, the expiry of its map.
    #[serde(
        default,
        deserialize_with = "read_some",
        skip_serializing_if = "Option::is_none"
    )]
    pub lifetime: Option<Ttl>,
}

/// A version in a history. Backup files store this type.
#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
#[serde(deny_unknown_fields)]
pub struct PastVersion {
    pub value: Value,
    pub time: SystemTime,
    pub expires: Option<SystemTime>,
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

impl KeyOp {
    /// The total length of the values that the operation writes. Conditional writes count as 0.
    pub fn value_bytes(&self) -> usize {
        match self {
            Self::Put { value, .. } | Self::Replace { value: Some(value) } => value.bytes.len(),
            Self::Change { elements, .. } | Self::Assign { elements, .. } => elements
                .iter()
                .flat_map(|element| &element.value)
                .map(|value| value.bytes.len())
                .sum(),
            Self::PutRestored(put) => put.value.bytes.len(),
            Self::AddHistory { versions, .. } => {
                versions.iter().map(|it| it.value.bytes.len()).sum()
            }
            Self::Upload(op) => match &**op {
                UploadOp::PutChunk { bytes, .. } => bytes.len(),
                _ => 0,
            },
            _ => 0,
        }
    }

    /// The values that the operation would make a key's own, or part of its history.
    pub fn values_mut(&mut self) -> impl Iterator<Item = &mut Value> {
        let (only, past): (_, &mut [PastVersion]) = match self {
            Self::Put { value, .. } | Self::Replace { value: Some(value) } => {
                (Some(value), &mut [])
            }
            Self::PutRestored(put) => (Some(&mut put.value), &mut []),
            Self::Conditional(request) => match &mut request.op {
                CasOp::Put(value) => (Some(value), &mut []),
                _ => (None, &mut []),
            },
            Self::AddHistory { versions, .. } => (None, versions),
            _ => (None, &mut []),
        };
        only.into_iter()
            .chain(past.iter_mut().map(|it| &mut it.value))
    }

    /// Those of the large ones among [`Self::values_mut`].
    pub fn manifests_mut(&mut self) -> impl Iterator<Item = &mut Manifest> {
        self.values_mut()
            .filter_map(|it| it.manifest.as_deref_mut())
    }

    /// Whether it writes a large value, or a part of one.
    #[inline]
    pub fn writes_large_value(&mut self) -> bool {
        match self {
            Self::Get => false,
            Self::Put { value, .. } => value.is_large(),
            Self::Upload(_) => true,
            other => other.manifests_mut().next().is_some(),
        }
    }

    /// Whether the operation can change anything.
    pub fn is_write(&self) -> bool {
        match self {
            Self::Conditional(request) => request.is_write(),
            Self::Put { .. }
            | Self::Delete { .. }
            | Self::Touch { .. }
            | Self::Change { .. }
            | Self::Clear { .. }
            | Self::Add { .. }
            | Self::Claim { .. }
            | Self::ClaimVersion { .. }
            | Self::Replace { .. }
            | Self::Expire { .. }
            | Self::DropExpired { .. }
            | Self::PutRestored(_)
            | Self::AddHistory { .. }
            | Self::Upload(_)
            | Self::Assign { .. } => true,
            Self::Get
            | Self::GetPart { .. }
            | Self::GetAt { .. }
            | Self::History { .. }
            | Self::Locate
            | Self::List { .. }
            | Self::Contains { .. }
            | Self::Count
            | Self::Describe
            | Self::DescribeEnd
            | Self::Watch
            | Self::GetChunk { .. }
            | Self::Length { .. } => false,
        }
    }
}

impl From<CasRequest> for KeyOp {
    fn from(request: CasRequest) -> Self {
        Self::Conditional(Box::new(request))
    }
}

impl From<RestoredPut> for KeyOp {
    fn from(put: RestoredPut) -> Self {
        Self::PutRestored(Box::new(put))
    }
}
