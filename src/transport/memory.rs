//! The messages about a memory namespace. `replica::cache` says how tickets keep it from going
//! stale.

use serde::{Deserialize, Serialize};

use super::read_mode::ReadMode;
use crate::ring::NodeId;
use crate::version::{Expiry, Payload};

#[derive(Clone, Debug, Serialize, Deserialize)]
pub enum MemoryRequest {
    /// Reads the key, and takes a ticket for a write.
    Peek {
        /// The id of the write that the caller has. Its bytes are not sent.
        known: Option<u64>,
        mode: ReadMode,
    },
    /// Stores a write. Each replica finds its own ticket among these.
    Keep {
        tickets: Vec<(NodeId, Ticket)>,
        item: CachedWrite,
    },
    /// Changes the expiry of the write with this id.
    Touch { id: u64, expiry: Expiry },
}

/// One write to a key.
#[derive(Clone, Debug, Serialize, Deserialize)]
pub struct CachedWrite {
    /// Drawn at random.
    pub id: u64,
    /// `None` for a delete.
    pub payload: Option<Payload>,
    pub expiry: Expiry,
}

/// A place in the order in which one replica takes writes.
#[derive(Clone, Copy, Debug, Serialize, Deserialize)]
pub struct Ticket {
    /// The cache that gave it out. An emptied cache has a new id.
    pub cache: u64,
    pub number: u64,
}

/// The response to [`MemoryRequest::Peek`].
#[derive(Clone, Debug, Serialize, Deserialize)]
pub struct Peek {
    pub ticket: Ticket,
    pub item: Option<CachedWrite>,
}
