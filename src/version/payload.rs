//! A version, and the payload that a write stores in it.

use bytes::Bytes;
use serde::de::{self, Visitor};
use serde::{Deserialize, Deserializer, Serialize, Serializer};

use super::defaults::is_default;
use super::{Dot, Expiry};
use crate::protocol::{WallTime, not_for_large_values};
use crate::{Code, Error};

/// Shorter values gain too little from compression.
const MIN_COMPRESSED_LENGTH: usize = 512;

/// One write that is live in a record.
#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize)]
pub struct Version {
    pub dot: Dot,
    pub payload: Payload,
    #[serde(default, skip_serializing_if = "is_default")]
    pub expiry: Expiry,
}

/// What a write stored. It never changes while its record is in use, so a digest needs only the dot.
#[derive(Clone, Debug, Default, PartialEq, Eq, Serialize, Deserialize)]
pub struct Payload {
    pub bytes: Bytes,
    pub content_type: Option<String>,
    #[serde(default, skip_serializing_if = "is_default")]
    pub attributes: Attributes,
}

/// How to read a payload. A short plain value has the defaults, which are not encoded.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, Serialize, Deserialize)]
pub struct Attributes {
    pub role: Role,
    /// The generation of its collection in which it was written. See [`Header`](super::Header).
    pub generation: u32,
    #[serde(rename = "compressed")]
    pub encoding: Encoding,
    /// Its place in the history, in a namespace that keeps one.
    pub time: Option<WallTime>,
    /// For a conditional write. Level 1 has only the default.
    #[serde(default, skip_serializing_if = "is_default")]
    pub deletes_seen: DeletesSeen,
}

/// What a payload's bytes are. It is stored as `false`, `true` or 2, since format 1 has a flag here.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq)]
pub enum Encoding {
    #[default]
    Plain,
    /// The original length, followed by an LZ4 block.
    Compressed,
    /// The manifest of a large value. Only level 2 has it.
    Manifest,
}

impl Serialize for Encoding {
    fn serialize<S: Serializer>(&self, serializer: S) -> Result<S::Ok, S::Error> {
        match self {
            Self::Plain => serializer.serialize_bool(false),
            Self::Compressed => serializer.serialize_bool(true),
            Self::Manifest => serializer.serialize_u8(Self::Manifest as u8),
        }
    }
}

impl<'de> Deserialize<'de> for Encoding {
    fn deserialize<D: Deserializer<'de>>(deserializer: D) -> Result<Self, D::Error> {
        struct FlagOrNumber;

        impl Visitor<'_> for FlagOrNumber {
            type Value = Encoding;

            fn expecting(&self, f: &mut std::fmt::Formatter) -> std::fmt::Result {
                f.write_str("the encoding of a payload")
            }

            fn visit_bool<E: de::Error>(self, is_compressed: bool) -> Result<Encoding, E> {
                Ok(if is_compressed {
                    Encoding::Compressed
                } else {
                    Encoding::Plain
                })
            }

            fn visit_u64<E: de::Error>(self, number: u64) -> Result<Encoding, E> {
                let known = (number == Encoding::Manifest as u64).then_some(Encoding::Manifest);
                known.ok_or_else(|| E::invalid_value(de::Unexpected::Unsigned(number), &self))
            }
        }
        deserializer.deserialize_any(FlagOrNumber)
    }
}

/// The numbers of the latest range tombstones that a conditional write knew of.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, Serialize, Deserialize)]
pub struct DeletesSeen {
    /// That of its namespace.
    pub flush: u32,
    /// That of its collection.
    pub range_tombstone: u32,
}

impl DeletesSeen {
    /// For a kept answer, since no flush takes back what a client was told.
    pub const EVERY_FLUSH: Self = Self {
        flush: u32::MAX,
        range_tombstone: 0,
    };
}

/// What a version stands for. All but `Value`, `Proposal`, `Register` and `Upload` occur only in a head record.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, PartialOrd, Ord, Serialize, Deserialize)]
pub enum Role {
    #[default]
    Value,
    /// The marker which says that the key may have fields.
    Map,
    /// The marker of a set.
    Set,
    /// One actor's running total.
    Counter,
    /// Carries the expiry of a whole map, set or counter.
    Lifetime,
    /// The root of a list's tree. Only conditional writes change it.
    List,
    /// The roots of a sorted set's trees. Only conditional writes change them.
    SortedSet,
    /// The Paxos proposal that this replica has accepted.
    Proposal,
    /// The totals that a counter's delete has read. Only level 2 has it.
    Offset,
    /// Deletes many elements at once. Only level 2 has it.
    RangeTombstone,
    /// The roots of a map's trees. This and the next three occur only in a transactional namespace.
    MapTree,
    /// The roots of a set's trees.
    SetTree,
    /// A whole counter.
    Integer,
    /// The value of a register that this replica has accepted.
    Register,
    /// The roots of a stream's trees, in either kind of namespace. Only level 2 has it.
    Stream,
    /// A chunk of a large value, or the entry or permit of its upload. Only level 2 has it.
    Upload,
}

impl Version {
    pub fn role(&self) -> Role {
        self.payload.attributes.role
    }

    pub fn generation(&self) -> u32 {
        self.payload.attributes.generation
    }

    /// Whether it gives its key a type or is an element, and has not been freed.
    #[inline]
    pub fn is_content(&self) -> bool {
        self.role().is_type() && !self.expiry.is_freed()
    }

    pub(super) fn is(&self, role: Role, generation: u32) -> bool {
        self.role() == role && self.generation() == generation
    }
}

impl Payload {
    /// A client's value. It is compressed if that saves an eighth.
    pub fn value(bytes: Bytes, content_type: Option<String>) -> Self {
        let compressed = compress(&bytes);
        let attributes = Attributes {
            encoding: match compressed {
                Some(_) => Encoding::Compressed,
                None => Encoding::Plain,
            },
            ..Attributes::default()
        };
        Self {
            bytes: compressed.unwrap_or(bytes),
            content_type,
            attributes,
        }
    }

    /// A payload with no bytes.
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

    /// The bytes as the client gave them. It fails for a large value.
    pub fn decompressed(&self) -> Result<Bytes, Error> {
        match self.attributes.encoding {
            Encoding::Plain => return Ok(self.bytes.clone()),
            Encoding::Manifest => return Err(not_for_large_values()),
            Encoding::Compressed => {}
        }
        match lz4_flex::decompress_size_prepended(&self.bytes) {
            Ok(bytes) => Ok(bytes.into()),
            Err(error) => {
                let detail = format!("a value cannot be decompressed: {error}");
                Err(Error::new(Code::Internal, detail))
            }
        }
    }
}

impl Role {
    /// The types that have elements.
    pub const MARKERS: [Self; 2] = [Self::Map, Self::Set];

    /// The types that are trees in an ordinary namespace, and that only conditional writes change.
    pub const SEQUENCES: [Self; 3] = [Self::List, Self::SortedSet, Self::Stream];

    pub fn is_marker(self) -> bool {
        matches!(self, Self::Map | Self::Set)
    }

    fn is_type(self) -> bool {
        !matches!(
            self,
            Self::Lifetime | Self::Proposal | Self::Offset | Self::RangeTombstone | Self::Register
        )
    }

    /// Whether its payload is the roots of B-trees.
    pub fn has_trees(self) -> bool {
        matches!(
            self,
            Self::List | Self::SortedSet | Self::Stream | Self::MapTree | Self::SetTree
        )
    }

    /// Whether a key of this type expires by its own version. The other types expire by a
    /// [`Role::Lifetime`], and have generations.
    pub fn has_own_expiry(self) -> bool {
        matches!(self, Self::Value | Self::Integer) || self.has_trees()
    }

    /// The error for a request that treats a key of this type as one of type `wanted`.
    pub fn wrong_type_error(self, wanted: Self) -> Error {
        let detail = format!(
            "the key holds a {}, and not a {}",
            self.name(),
            wanted.name()
        );
        Error::new(Code::WrongType, detail)
    }

    fn name(self) -> &'static str {
        match self {
            Self::Value => "value",
            Self::Map | Self::MapTree => "map",
            Self::Set | Self::SetTree => "set",
            Self::Counter | Self::Integer => "counter",
            Self::Lifetime => "lifetime",
            Self::List => "list",
            Self::SortedSet => "sorted set",
            Self::Stream => "stream",
            Self::Proposal => "proposal",
            Self::Offset => "offset",
            Self::RangeTombstone => "range tombstone",
            Self::Register => "register",
            Self::Upload => "upload",
        }
    }
}

/// `None` unless compression saves an eighth.
fn compress(bytes: &[u8]) -> Option<Bytes> {
    if bytes.len() < MIN_COMPRESSED_LENGTH {
        return None;
    }
    let compressed = lz4_flex::compress_prepend_size(bytes);
    let is_worthwhile = compressed.len() <= bytes.len() / 8 * 7;
    is_worthwhile.then(|| compressed.into_boxed_slice().into())
}
