//! Addresses that a peer missed a write to.
//!
//! A hint holds no value: the record is read when it is pushed, so a late hint cannot bring back
//! anything. And it only speeds up what anti-entropy would do, so hints need not be stored.

use std::collections::{BTreeMap, BTreeSet};

use parking_lot::Mutex;

use crate::config::Shard;
use crate::ring::NodeId;
use crate::version::Address;

/// A longer key counts as several hints.
const BYTES_PER_HINT: usize = 128;

pub struct Hints {
    capacity: usize,
    state: Mutex<State>,
}

#[derive(Default)]
struct State {
    owed: BTreeMap<NodeId, BTreeSet<(Shard, Address)>>,
    weight: usize,
}

impl Hints {
    pub fn new(capacity: usize) -> Self {
        Self {
            capacity,
            state: Mutex::default(),
        }
    }

    /// Tells whether there was room.
    pub fn add(&self, node: NodeId, shard: Shard, address: &Address) -> bool {
        let mut state = self.state.lock();
        if state.weight + weight(address) > self.capacity {
            return false;
        }
        // A copy, since the address may be a slice of a large message.
        if state
            .owed
            .entry(node)
            .or_default()
            .insert((shard, Address::from_bytes(address.as_bytes())))
        {
            state.weight += weight(address);
        }
        true
    }

    /// Removes some of a node's hints, all for one shard.
    pub fn take(&self, node: NodeId, most: usize) -> Option<(Shard, Vec<Address>)> {
        let state = &mut *self.state.lock();
        let owed = state.owed.get_mut(&node)?;
        let shard = owed.first()?.0;
        let mut addresses = Vec::new();
        while addresses.len() < most && owed.first().is_some_and(|hint| hint.0 == shard) {
            addresses.extend(owed.pop_first().map(|hint| hint.1));
        }
        if owed.is_empty() {
            state.owed.remove(&node);
        }
        state.weight -= addresses.iter().map(weight).sum::<usize>();
        Some((shard, addresses))
    }

    pub fn creditors(&self) -> Vec<NodeId> {
        self.state.lock().owed.keys().copied().collect()
    }

    pub fn count(&self) -> usize {
        self.state.lock().owed.values().map(BTreeSet::len).sum()
    }
}

fn weight(address: &Address) -> usize {
    1 + address.as_bytes().len() / BYTES_PER_HINT
}
