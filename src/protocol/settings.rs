//! The settings of a namespace, as users write them.

use serde::de::Error as _;
use serde::{Deserialize, Deserializer, Serialize, Serializer};

use super::scalar::{Scalar, read_some};
use super::{Changes, History, Quorum, Ttl};

/// The namespace that a new cluster has, and that a client uses unless it names another.
pub const DEFAULT_NAMESPACE: &str = "default";

/// The settings of a namespace. Whatever is left out keeps its value, or in a new one has its
/// default.
#[derive(Clone, Debug, Default, PartialEq, Eq, Serialize, Deserialize)]
#[cfg_attr(feature = "server", derive(schemars::JsonSchema))]
#[serde(default, deny_unknown_fields)]
#[non_exhaustive]
pub struct NamespaceSettings {
    /// Replicas of each key. It never changes.
    pub n: Option<u8>,
    /// How many replicas must answer a read that gives no `r`.
    #[serde(
        serialize_with = "write_quorum",
        deserialize_with = "read_some",
        skip_serializing_if = "Option::is_none"
    )]
    pub r: Option<Quorum>,
    /// How many replicas must have stored a write that gives no `w`.
    #[serde(
        serialize_with = "write_quorum",
        deserialize_with = "read_some",
        skip_serializing_if = "Option::is_none"
    )]
    pub w: Option<Quorum>,
    /// Whether fallbacks count toward R and W, for a request that does not say.
    pub sloppy: Option<bool>,
    /// With `false`, a write is acknowledged before it is on disk, and a power cut can lose it.
    pub sync: Option<bool>,
    /// What becomes of concurrent writes to one value.
    pub conflicts: Option<Conflicts>,
    /// The time to live of a write that gives none.
    #[serde(
        deserialize_with = "read_some",
        skip_serializing_if = "Option::is_none"
    )]
    pub ttl: Option<Ttl>,
    /// Which earlier versions of each value are kept.
    #[serde(
        deserialize_with = "read_some",
        skip_serializing_if = "Option::is_none"
    )]
    pub history: Option<History>,
    /// Where the data is kept. It never changes.
    pub storage: Option<Storage>,
    /// How many bytes a memory namespace may hold on each node.
    #[serde(deserialize_with = "read_size")]
    pub max_bytes: Option<u64>,
    /// Whether every request is strictly serializable, and may span several keys. It never changes.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub transactions: Option<bool>,
    /// How long the change feed is kept, if there is one.
    #[serde(
        deserialize_with = "read_some",
        skip_serializing_if = "Option::is_none"
    )]
    pub changes: Option<Changes>,
}

/// What becomes of concurrent writes to one value.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize, Deserialize)]
#[cfg_attr(feature = "server", derive(schemars::JsonSchema))]
#[serde(rename_all = "snake_case")]
#[non_exhaustive]
pub enum Conflicts {
    /// All are kept, for a reader to merge.
    Siblings,
    /// The latest wins, and the others are lost.
    Latest,
}

/// Where a namespace keeps its data.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize, Deserialize)]
#[cfg_attr(feature = "server", derive(schemars::JsonSchema))]
#[serde(rename_all = "snake_case")]
#[non_exhaustive]
pub enum Storage {
    /// On disk, where it survives a restart.
    Disk,
    /// In memory, as a cache in which a read may miss at any time.
    Memory,
}

/// Reads a number of bytes, or a size such as `64MiB`.
fn read_size<'de, D: Deserializer<'de>>(deserializer: D) -> Result<Option<u64>, D::Error> {
    let Some(scalar) = Option::<Scalar>::deserialize(deserializer)? else {
        return Ok(None);
    };
    match scalar.parse::<bytesize::ByteSize, D::Error>() {
        Ok(size) => Ok(Some(size.0)),
        Err(error) => Err(D::Error::custom(format!("max_bytes: {error}"))),
    }
}

/// Writes a quorum as users do: as a number, `quorum` or `all`.
fn write_quorum<S: Serializer>(quorum: &Option<Quorum>, serializer: S) -> Result<S::Ok, S::Error> {
    match quorum {
        Some(Quorum::Count(count)) => serializer.serialize_u8(*count),
        quorum => quorum
            .map(|quorum| quorum.to_string())
            .serialize(serializer),
    }
}

/// The number of a namespace as a Redis database, if it has one.
#[cfg(feature = "server")]
pub fn database_number(namespace: &str) -> Option<i64> {
    if namespace == DEFAULT_NAMESPACE {
        return Some(0);
    }
    let digits = namespace.strip_prefix("db")?;
    digits
        .parse()
        .ok()
        .filter(|number: &i64| number.to_string() == digits)
}
