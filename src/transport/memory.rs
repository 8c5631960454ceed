//! The messages about a memory namespace. `replica::cache::items` says how serials keep it from going
//! stale.

use std::cmp::Ordering;
use std::sync::Arc;

use serde::{Deserialize, Serialize};

use super::read_mode::ReadMode;
use crate::protocol::{MAX_ITEMS, WallTime};
use crate::ring::NodeId;
use crate::version::{Address, AddressRange, Expiry, Payload};

#[derive(Clone, Debug, Serialize, Deserialize)]
pub enum MemoryRequest {
    /// Reads the key, and takes a serial for a write.
    Peek {
        /// The id of the write that the caller has. Its bytes are not sent.
        known: Option<u64>,
        mode: ReadMode,
    },
    /// Stores a write. Each replica finds its own serial among these.
    Keep {
        serials: Vec<(NodeId, Serial)>,
        item: CachedWrite,
    },
    /// Changes the expiry of the write with this id.
    Touch { id: u64, expiry: Expiry },
    /// The first phase of a round, which is a `Peek` too. Only level 2 has this and the next.
    Promise {
        ballot: u64,
        known: Option<u64>,
        mode: ReadMode,
    },
    /// The second phase. Each replica finds the serial of its promise among these.
    Accept {
        serials: Vec<(NodeId, Serial)>,
        write: CachedWrite,
        provenance: Arc<Provenance>,
    },
}

/// One write to a key.
#[derive(Clone, Debug, Serialize, Deserialize)]
pub struct CachedWrite {
    /// Drawn at random.
    pub id: u64,
    /// `None` for a delete.
    pub payload: Option<Payload>,
    pub expiry: Expiry,
    /// That of the round which stored it, or zero. Level 1 has only zero.
    #[serde(default, skip_serializing_if = "is_zero")]
    pub ballot: u64,
}

/// Where the write of a round comes from.
#[derive(Clone, Debug, Serialize, Deserialize)]
pub struct Provenance {
    /// That of the last request which changed the item.
    pub revision: u64,
    /// The replicas that vouched for its base, or for an earlier write that led to it.
    pub witnesses: Witnesses,
    /// The first of the rounds that led to it found no such write. These are its witnesses and its ballot.
    pub origin: Witnesses,
    pub origin_ballot: u64,
    /// Each node's last round among those that changed the item, oldest first.
    pub proposers: Vec<(NodeId, u64)>,
    /// Of the ballots up to this one, it may be unknown whether their writes were chosen.
    pub forgotten: u64,
    /// Whether the first round found the item gone, and no sign that a replica had lost one.
    #[serde(default, skip_serializing_if = "std::ops::Not::not")]
    pub follows_no_loss: bool,
}

#[derive(Clone, Debug, Serialize, Deserialize)]
pub struct Witnesses {
    /// The number of the ring in which they were the key's replicas.
    pub ring: u64,
    pub serials: Vec<(NodeId, Serial)>,
}

/// A place in the order in which one replica takes writes.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize, Deserialize)]
pub struct Serial {
    /// The cache that gave it out. An emptied cache has a new id.
    pub cache: u64,
    pub number: u64,
}

/// The response to [`MemoryRequest::Peek`].
#[derive(Clone, Debug, Serialize, Deserialize)]
pub struct Peek {
    pub serial: Serial,
    pub item: Option<CachedWrite>,
}

/// The response to [`MemoryRequest::Promise`].
#[derive(Clone, Debug, Serialize, Deserialize)]
pub enum CacheVote {
    Promised(CachePromise),
    /// The next ballot must be above this.
    Outbid(u64),
}

#[derive(Clone, Debug, Serialize, Deserialize)]
pub struct CachePromise {
    pub serial: Serial,
    pub write: Option<CachedWrite>,
    pub provenance: Option<Arc<Provenance>>,
    /// No write of the key was stored under a later serial than this, or with a higher ballot than the next.
    pub last_stored: u64,
    pub highest_stored: u64,
    /// When the cache was last emptied.
    pub empty_since: WallTime,
}

/// Which keys to list.
#[derive(Clone, Debug, Serialize, Deserialize)]
pub enum CacheOrder {
    ByKey(AddressRange),
    ByHash { from: u64, limit: usize },
}

/// A key's place in a listing.
#[derive(Clone, Debug, PartialEq, Eq, PartialOrd, Ord, Serialize, Deserialize)]
pub struct CachePlace {
    /// Zero in a listing by key.
    pub hash: u64,
    pub address: Address,
}

/// One node's first keys.
#[derive(Clone, Debug, Serialize, Deserialize)]
pub struct CachePage {
    /// Those that are values, without their bytes.
    pub writes: Vec<(CachePlace, CachedWrite)>,
    /// The last place that the page accounts for, if there may be more.
    pub cut: Option<CachePlace>,
}

impl CachedWrite {
    pub fn is_live(&self, now: WallTime) -> bool {
        self.payload.is_some() && !self.expiry.is_over(now)
    }

    /// A round that stores a write again makes another of it, since its first copies may lose to a rival.
    pub fn is_same_as(&self, other: &Self) -> bool {
        (self.id, self.ballot) == (other.id, other.ballot)
    }
}

impl Witnesses {
    pub fn serial_of(&self, node: NodeId) -> Option<Serial> {
        let found = self.serials.iter().find(|(witness, _)| *witness == node);
        found.map(|(_, serial)| *serial)
    }

    /// Adds the serials of the replicas that have given none since.
    pub fn inherit(&mut self, earlier: &Self) {
        for &(node, serial) in &earlier.serials {
            if earlier.ring == self.ring && self.serial_of(node).is_none() {
                self.serials.push((node, serial));
            }
        }
    }

    /// Whether none that is among both has emptied its cache in between.
    pub fn has_same_caches_as(&self, other: &Self) -> bool {
        let is_same = |(node, serial): &(NodeId, Serial)| {
            other
                .serial_of(*node)
                .is_none_or(|it| it.cache == serial.cache)
        };
        self.ring == other.ring && self.serials.iter().all(is_same)
    }
}

impl CachePromise {
    pub fn holds_same_as(&self, other: &Self) -> bool {
        let writes = self.write.as_ref().zip(other.write.as_ref());
        writes.is_some_and(|(own, other)| own.is_same_as(other))
    }
}

impl CacheOrder {
    pub fn limit(&self) -> usize {
        let (Self::ByKey(AddressRange { limit, .. }) | Self::ByHash { limit, .. }) = self;
        (*limit).clamp(1, MAX_ITEMS)
    }

    pub fn compare(&self, a: &CachePlace, b: &CachePlace) -> Ordering {
        match self {
            Self::ByKey(range) if range.reverse => b.cmp(a),
            _ => a.cmp(b),
        }
    }
}

fn is_zero(number: &u64) -> bool {
    *number == 0
}
