//! The messages by which a waiter learns that a key has changed. Only level 2 has them.

use serde::{Deserialize, Serialize};
use xxhash_rust::xxh3::xxh3_64_with_seed;

use super::versions::BootId;
use crate::protocol::{NamespaceId, Type, WallTime};

#[derive(Clone, Debug, Serialize, Deserialize)]
pub enum WaitRequest {
    /// Asks a replica for one wake at the next change. It is answered by `Armed`, unless there is no room.
    Arm(Alarm),
    /// This waiter has gone.
    Leave(u64),
    /// Keeps the caller's alarms, and is answered by its `Registration`.
    Renew,
    /// Wakes these waiters, and is answered by those that are `Gone`.
    Wake(Vec<u64>),
    /// These keys have changed in a register, and their records cannot be stored yet.
    Changed(Vec<KeyHash>),
}

#[derive(Clone, Debug, Serialize, Deserialize)]
pub enum WaitResponse {
    /// Names the time for which the replica has kept all of the caller's alarms, if it has any.
    Registration(Option<u64>),
    Armed {
        registration: u64,
        /// Whether another is ahead of it in the line of each of its keys.
        is_behind: bool,
    },
    Gone(Vec<u64>),
}

/// What one waiter waits for.
#[derive(Clone, Debug, Serialize, Deserialize)]
pub struct Alarm {
    /// The run of its node. The alarms of an earlier one would hold up their lines.
    pub boot: BootId,
    /// Unique on its node.
    pub waiter: u64,
    pub keys: Vec<KeyHash>,
    /// If it waits in line for an item: the type that it would pop from, and when it began.
    pub line: Option<(Type, WallTime)>,
}

/// Stands for a key of a namespace, so that an alarm has a fixed size.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord, Serialize, Deserialize)]
pub struct KeyHash(u64);

impl KeyHash {
    pub fn of(namespace: NamespaceId, key: &[u8]) -> Self {
        Self(xxh3_64_with_seed(key, namespace.0.into()))
    }

    /// Stands for all of its keys.
    pub fn of_feed(namespace: NamespaceId) -> Self {
        Self(namespace.0.into())
    }
}
