//! The options of one request.

use std::time::Duration;

use serde::{Deserialize, Serialize};

use super::{Quorum, Ttl, read_some};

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
}
