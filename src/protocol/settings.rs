//! The settings of a namespace, as users write them.

use std::collections::BTreeMap;

use serde::{Deserialize, Serialize};

use super::{Changes, History, Quorum, QuorumSetting, RegionalQuorum, Ttl};

/// The namespace that a new cluster has, and that a client uses unless it names another.
pub const DEFAULT_NAMESPACE: &str = "default";

/// The settings of a namespace. Whatever is left out keeps its value, or in a new one has its
/// default.
#[derive(Clone, Debug, Default, PartialEq, Eq)]
#[non_exhaustive]
pub struct NamespaceSettings {
    /// Replicas of each key. To change it begins a ring change.
    pub n: Option<u8>,
    /// How many replicas must answer a read that gives no `r`.
    pub r: Option<Quorum>,
    /// How many replicas must have stored a write that gives no `w`.
    pub w: Option<Quorum>,
    /// Whether fallbacks count toward R and W, for a request that does not say.
    pub sloppy: Option<bool>,
    /// With `false`, a write is acknowledged before it is on disk, and a power cut can lose it.
    pub sync: Option<bool>,
    /// What becomes of concurrent writes to one value.
    pub conflicts: Option<Conflicts>,
    /// The time to live of a write that gives none.
    pub ttl: Option<Ttl>,
    /// Which earlier versions of each value are kept.
    pub history: Option<History>,
    /// Where the data is kept. It never changes.
    pub storage: Option<Storage>,
    /// How many bytes a memory namespace may hold on each node.
    pub max_bytes: Option<u64>,
    /// Whether every request is strictly serializable, and may span several keys. It never changes.
    pub transactions: Option<bool>,
    /// How long the change feed is kept, if there is one.
    pub changes: Option<Changes>,
    /// Replicas of each key in each region. With none, all are in the home region. To change it begins a ring change.
    pub regions: Option<BTreeMap<String, u8>>,
    /// In place of `r`.
    pub regional_r: Option<RegionalQuorum>,
    /// In place of `w`.
    pub regional_w: Option<RegionalQuorum>,
    /// The most bytes of a plain value: from 16 MiB, which is the default, to 1 GiB.
    pub max_value: Option<u64>,
}

impl NamespaceSettings {
    pub(crate) fn read_quorum(&self) -> Option<QuorumSetting> {
        QuorumSetting::join(self.r, self.regional_r)
    }

    pub(crate) fn write_quorum(&self) -> Option<QuorumSetting> {
        QuorumSetting::join(self.w, self.regional_w)
    }

    #[must_use]
    pub(crate) fn with_quorums(
        mut self,
        r: Option<QuorumSetting>,
        w: Option<QuorumSetting>,
    ) -> Self {
        (self.r, self.regional_r) = QuorumSetting::split(r);
        (self.w, self.regional_w) = QuorumSetting::split(w);
        self
    }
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
