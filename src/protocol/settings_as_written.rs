//! [`NamespaceSettings`] as JSON has them. There one setting holds a quorum of either kind.

use std::collections::BTreeMap;

use serde::de::Error as _;
use serde::{Deserialize, Deserializer, Serialize, Serializer};

use super::scalar::{Scalar, read_some};
use super::{Changes, Conflicts, History, NamespaceSettings, Quorum, QuorumSetting, Storage, Ttl};

/// The settings of a namespace. Whatever is left out keeps its value, or in a new one has its
/// default.
#[derive(Default, Serialize, Deserialize)]
#[cfg_attr(feature = "server", derive(schemars::JsonSchema))]
#[cfg_attr(feature = "server", schemars(rename = "NamespaceSettings"))]
#[serde(default, deny_unknown_fields)]
struct SettingsAsWritten {
    /// Replicas of each key. To change it begins a ring change.
    n: Option<u8>,
    /// How many replicas must answer a read that gives no `r`.
    #[serde(
        serialize_with = "write_quorum",
        deserialize_with = "read_some",
        skip_serializing_if = "Option::is_none"
    )]
    r: Option<QuorumSetting>,
    /// How many replicas must have stored a write that gives no `w`.
    #[serde(
        serialize_with = "write_quorum",
        deserialize_with = "read_some",
        skip_serializing_if = "Option::is_none"
    )]
    w: Option<QuorumSetting>,
    /// Whether fallbacks count toward R and W, for a request that does not say.
    sloppy: Option<bool>,
    /// With `false`, a write is acknowledged before it is on disk, and a power cut can lose it.
    sync: Option<bool>,
    /// What becomes of concurrent writes to one value.
    conflicts: Option<Conflicts>,
    /// The time to live of a write that gives none.
    #[serde(
        deserialize_with = "read_some",
        skip_serializing_if = "Option::is_none"
    )]
    ttl: Option<Ttl>,
    /// Which earlier versions of each value are kept.
    #[serde(
        deserialize_with = "read_some",
        skip_serializing_if = "Option::is_none"
    )]
    history: Option<History>,
    /// Where the data is kept. It never changes.
    storage: Option<Storage>,
    /// How many bytes a memory namespace may hold on each node.
    #[serde(deserialize_with = "read_size")]
    max_bytes: Option<u64>,
    /// Whether every request is strictly serializable, and may span several keys. It never changes.
    #[serde(skip_serializing_if = "Option::is_none")]
    transactions: Option<bool>,
    /// How long the change feed is kept, if there is one.
    #[serde(
        deserialize_with = "read_some",
        skip_serializing_if = "Option::is_none"
    )]
    changes: Option<Changes>,
    /// Replicas of each key in each region. With none, all are in the home region.
    #[serde(skip_serializing_if = "Option::is_none")]
    regions: Option<BTreeMap<String, u8>>,
    /// The most bytes of a plain value: from 16 MiB, which is the default, to 1 GiB.
    #[serde(
        deserialize_with = "read_size",
        skip_serializing_if = "Option::is_none"
    )]
    max_value: Option<u64>,
}

impl From<NamespaceSettings> for SettingsAsWritten {
    fn from(settings: NamespaceSettings) -> Self {
        Self {
            n: settings.n,
            r: settings.read_quorum(),
            w: settings.write_quorum(),
            sloppy: settings.sloppy,
            sync: settings.sync,
            conflicts: settings.conflicts,
            ttl: settings.ttl,
            history: settings.history,
            storage: settings.storage,
            max_bytes: settings.max_bytes,
            transactions: settings.transactions,
            changes: settings.changes,
            regions: settings.regions,
            max_value: settings.max_value,
        }
    }
}

impl From<SettingsAsWritten> for NamespaceSettings {
    fn from(written: SettingsAsWritten) -> Self {
        let settings = Self {
            n: written.n,
            sloppy: written.sloppy,
            sync: written.sync,
            conflicts: written.conflicts,
            ttl: written.ttl,
            history: written.history,
            storage: written.storage,
            max_bytes: written.max_bytes,
            transactions: written.transactions,
            changes: written.changes,
            regions: written.regions,
            max_value: written.max_value,
            ..Self::default()
        };
        settings.with_quorums(written.r, written.w)
    }
}

impl Serialize for NamespaceSettings {
    fn serialize<S: Serializer>(&self, serializer: S) -> Result<S::Ok, S::Error> {
        SettingsAsWritten::from(self.clone()).serialize(serializer)
    }
}

impl<'de> Deserialize<'de> for NamespaceSettings {
    fn deserialize<D: Deserializer<'de>>(deserializer: D) -> Result<Self, D::Error> {
        SettingsAsWritten::deserialize(deserializer).map(Self::from)
    }
}

#[cfg(feature = "server")]
impl schemars::JsonSchema for NamespaceSettings {
    fn schema_name() -> std::borrow::Cow<'static, str> {
        SettingsAsWritten::schema_name()
    }

    fn json_schema(generator: &mut schemars::SchemaGenerator) -> schemars::Schema {
        SettingsAsWritten::json_schema(generator)
    }
}

/// Reads a number of bytes, or a size such as `64MiB`.
fn read_size<'de, D: Deserializer<'de>>(deserializer: D) -> Result<Option<u64>, D::Error> {
    let Some(scalar) = Option::<Scalar>::deserialize(deserializer)? else {
        return Ok(None);
    };
    match scalar.parse::<bytesize::ByteSize, D::Error>() {
        Ok(size) => Ok(Some(size.0)),
        Err(error) => Err(D::Error::custom(format!(
            "max_bytes and max_value are sizes such as 64MiB: {error}"
        ))),
    }
}

/// Writes a quorum as users do: as a number or a word.
fn write_quorum<S: Serializer>(
    quorum: &Option<QuorumSetting>,
    serializer: S,
) -> Result<S::Ok, S::Error> {
    match quorum {
        Some(QuorumSetting::Overall(Quorum::Count(count))) => serializer.serialize_u8(*count),
        quorum => quorum
            .map(|quorum| quorum.to_string())
            .serialize(serializer),
    }
}
