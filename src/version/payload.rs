//! What a write stores, and for how long.

use bytes::Bytes;
use serde::{Deserialize, Serialize};

use super::Dot;
use crate::protocol::WallTime;
use crate::{Code, Error};

/// Shorter values gain too little from compression.
const SHORTEST_PACKED: usize = 512;

#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize)]
pub struct Version {
    pub dot: Dot,
    pub payload: Payload,
    #[serde(default, skip_serializing_if = "is_default")]
    pub expiry: Expiry,
}

/// What a write stored. It never changes, so a dot stands for it in digests.
#[derive(Clone, Debug, Default, PartialEq, Eq, Serialize, Deserialize)]
pub struct Payload {
    pub bytes: Bytes,
    pub content_type: Option<String>,
    #[serde(default, skip_serializing_if = "is_default")]
    pub attributes: Attributes,
}

/// All of these are the default for a short plain value, which so pays nothing for them.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, Serialize, Deserialize)]
pub struct Attributes {
    pub role: Role,
    /// Which life of its collection it belongs to. When a collection expires, its next life begins.
    pub generation: u32,
    /// The bytes are an LZ4 block, after their original length.
    pub packed: bool,
    /// Its place in the history, in a namespace that keeps one.
    pub time: Option<WallTime>,
}

/// What a version is. Most roles occur only in a head.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, PartialOrd, Ord, Serialize, Deserialize)]
pub enum Role {
    #[default]
    Value,
    /// These two mark a key as a collection. Each write to it renews the mark.
    Map,
    Set,
    /// One actor's running total.
    Counter,
    /// Its lease is that of the whole collection or counter.
    Lifetime,
    /// These two hold the roots of their trees, and are only ever written conditionally.
    List,
    SortedSet,
    /// What an acceptor of conditional writes has accepted. Any record can have it.
    Proposal,
}

/// When a version expires. A touch gives it a higher `serial`, and a merge keeps the highest.
///
/// The time is absolute, so its passing never makes replicas differ.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, PartialOrd, Ord, Serialize, Deserialize)]
pub struct Expiry {
    pub serial: u64,
    pub until: Option<WallTime>,
}

impl Role {
    /// Whether it has its own expiry, and no part in eras.
    pub fn has_own_expiry(self) -> bool {
        matches!(self, Self::Value | Self::List | Self::SortedSet)
    }

    /// The refusal to treat a key of this type as another.
    pub fn wrong_type_error(self, wanted: Self) -> Error {
        let name = |role| format!("{role:?}").replace("dS", "d s").to_lowercase();
        Error::new(
            Code::WrongType,
            format!("the key holds a {}, and not a {}", name(self), name(wanted)),
        )
    }
}

impl Version {
    pub fn role(&self) -> Role {
        self.payload.attributes.role
    }

    pub fn generation(&self) -> u32 {
        self.payload.attributes.generation
    }

    /// The running total of a counter's version.
    pub fn total(&self) -> i128 {
        self.payload
            .bytes
            .first_chunk()
            .map_or(0, |bytes| i128::from_be_bytes(*bytes))
    }
}

impl Payload {
    /// Compresses the bytes, if that saves an eighth.
    pub fn value(bytes: Bytes, content_type: Option<String>) -> Self {
        let packed =
            (bytes.len() >= SHORTEST_PACKED).then(|| lz4_flex::compress_prepend_size(&bytes));
        let packed = packed.filter(|packed| packed.len() <= bytes.len() / 8 * 7);
        let attributes = Attributes {
            packed: packed.is_some(),
            ..Attributes::default()
        };
        Self {
            bytes: packed.map_or(bytes, |packed| packed.into_boxed_slice().into()),
            content_type,
            attributes,
        }
    }

    /// One with no bytes.
    pub fn empty(role: Role, generation: u32) -> Self {
        Self {
            attributes: Attributes {
                role,
                generation,
                ..Attributes::default()
            },
            ..Self::default()
        }
    }

    /// The bytes as the client gave them.
    pub fn decompressed(&self) -> Result<Bytes, Error> {
        if !self.attributes.packed {
            return Ok(self.bytes.clone());
        }
        let damaged = |error| {
            Error::new(
                Code::Internal,
                format!("a value cannot be decompressed: {error}"),
            )
        };
        lz4_flex::decompress_size_prepended(&self.bytes)
            .map(Bytes::from)
            .map_err(damaged)
    }
}

impl Expiry {
    pub fn until(until: Option<WallTime>) -> Self {
        Self { serial: 0, until }
    }

    pub fn is_over(self, now: WallTime) -> bool {
        self.until.is_some_and(|until| until <= now)
    }

    /// For comparing when leases end.
    pub fn end(self) -> WallTime {
        self.until.unwrap_or(WallTime(u64::MAX))
    }

    /// One that beats this lease, and concurrent touches that came earlier.
    pub fn touched(self, now: WallTime, until: Option<WallTime>) -> Self {
        Self {
            serial: now.0.max(self.serial + 1),
            until,
        }
    }
}

fn is_default<T: Default + PartialEq>(value: &T) -> bool {
    *value == T::default()
}
