//! The messages about a memory namespace. `replica::cache` says how they keep it from going stale.

use serde::{Deserialize, Serialize};

use crate::ring::NodeId;
use crate::version::{Lease, Payload};

#[derive(Clone, Debug, Serialize, Deserialize)]
pub enum MemoryAsk {
    /// The bytes are left out for an `outline`, and if the item is the `known` one.
    Peek { known: Option<u64>, outline: bool },
    /// Each home finds its own ticket among these.
    Keep(Vec<(NodeId, Ticket)>, Kept),
    /// Changes the lease of the item with this id.
    Touch(u64, Lease),
}

/// One write to a key.
#[derive(Clone, Debug, Serialize, Deserialize)]
pub struct Kept {
    /// Drawn at random.
    pub id: u64,
    /// `None` for a delete.
    pub payload: Option<Payload>,
    pub lease: Lease,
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
