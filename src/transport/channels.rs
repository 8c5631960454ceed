//! The messages of pub/sub between nodes. Only level 2 has them.

use bytes::Bytes;
use serde::{Deserialize, Serialize};

use super::versions::BootId;

#[derive(Clone, Debug, Serialize, Deserialize)]
pub enum ChannelRequest {
    /// Answered by how many subscriptions have got each message.
    Publish {
        messages: Vec<Message>,
        /// It rises when the sender has given up on a reply. What it sent before must then not overtake what follows.
        series: (BootId, u64),
    },
    /// Answered by each name that has subscriptions of this kind, with their number. With `names`, only those.
    Count {
        kind: SubscriptionKind,
        names: Option<Vec<Bytes>>,
        asker: Reach,
    },
    /// The caller has subscribers for the notifications of expiry.
    WantsExpiries,
}

#[derive(Clone, Debug, Serialize, Deserialize)]
pub enum ChannelResponse {
    Received(Vec<u64>),
    Counted(Vec<(Bytes, u64)>),
}

#[derive(Clone, Debug, Serialize, Deserialize)]
pub struct Message {
    pub channel: Bytes,
    pub payload: Bytes,
    pub is_sharded: bool,
    pub publisher: Reach,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord, Serialize, Deserialize)]
pub enum SubscriptionKind {
    Channel,
    Pattern,
    /// A channel of `SPUBLISH`, whose names are apart from the others.
    Sharded,
}

/// Whom a client may talk to, by its token.
#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize)]
pub struct Reach {
    /// The one that its connection has selected.
    pub namespace: String,
    /// Whether it has the right that it needs in every namespace.
    pub is_global: bool,
}

impl Reach {
    pub fn meets(&self, other: &Self) -> bool {
        (self.is_global && other.is_global) || self.namespace == other.namespace
    }
}
