//! The options of one request.

use std::time::Duration;

use serde::{Deserialize, Serialize};

#[cfg(feature = "server")]
use super::QuorumSetting;
use super::{Quorum, RegionalQuorum, Ttl, read_some};

/// Settings of one request. Whatever is left out comes from the namespace.
#[derive(Clone, Debug, Default, PartialEq, Eq, Serialize, Deserialize)]
#[serde(default, deny_unknown_fields)]
#[non_exhaustive]
pub struct Options {
    /// How many replicas must answer a read.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub r: Option<Quorum>,
    /// How many replicas must have stored a write.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub w: Option<Quorum>,
    /// Allows a sloppy quorum: the next live nodes on the ring count as fallbacks for replicas that
    /// are down.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub sloppy: Option<bool>,
    /// How long the request may take: five seconds by default, and five minutes at most.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub timeout: Option<Duration>,
    /// How long the values, fields and members that are written live. For a counter it is the whole
    /// counter's.
    #[serde(
        deserialize_with = "read_some",
        skip_serializing_if = "Option::is_none"
    )]
    pub ttl: Option<Ttl>,
    /// Makes a write safe to send again: for ten minutes, a repeat gets the first answer. It has up to
    /// 255 bytes. An ordinary namespace takes it on conditional writes, lists, sorted sets and counters.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub idempotency_key: Option<String>,
    /// In place of `r`.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub regional_r: Option<RegionalQuorum>,
    /// In place of `w`.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub regional_w: Option<RegionalQuorum>,
}

#[cfg(feature = "server")]
impl Options {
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
