//! The messages about a memory namespace. `replica::cache` says how they keep it from going stale.

use serde::{Deserialize, Serialize};

use crate::ring::NodeId;
use crate::version::{Expiry, Payload};

#[derive(Clone, Debug, Serialize, Deserialize)]
pub enum MemoryRequest {
    /// The bytes are left out for an `metadata_only`, and if the item is the `known` one.
    Peek {
        known: Option<u64>,
        metadata_only: bool,
    },
    /// Each replica finds its own ticket among these.
    Keep(Vec<(NodeId, Ticket)>, Kept),
    /// Changes the lease of the item with this id.
    Touch(u64, Expiry),
}

/// One write to a key.
#[derive(Clone, Debug, Serialize, Deserialize)]
pub struct Kept {
    /// Drawn at random.
    pub id: u64,
    /// `None` for a delete.
    pub payload: Option<Payload>,
    pub expiry: Expiry,
}

/// A place in the order in which one replica takes writes.
#[derive(Clone, Copy, Debug, Serialize, Deserialize)]
pub struct Ticket {
    /// Drawn anew whenever the cache is emptied.
    pub life: u64,
    pub number: u64,
}

#[derive(Clone, Debug, Serialize, Deserialize)]
pub struct Peek {
    pub ticket: Ticket,
    pub item: Option<Kept>,
}
