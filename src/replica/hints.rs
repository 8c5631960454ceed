//! Hinted handoff's memory: the addresses at which a peer has missed a write.
//!
//! When a replica never confirms a write, the write's minter keeps a *hint*, and pushes the record
//! once the replica is back.
//!
//! Unlike Dynamo's, a hint holds no value. The record is read when it is pushed, so a late hint
//! cannot bring back what was deleted since. And a hint only speeds up what anti-entropy would do
//! anyway, so hints are bounded and kept in memory alone.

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
    pending: BTreeMap<NodeId, BTreeSet<(Shard, Address)>>,
    weight: usize,
}

impl Hints {
    pub fn new(capacity: usize) -> Self {
        Self {
            capacity,
            state: Mutex::default(),
        }
    }

    /// Remembers that `node` missed a write, and tells whether there was room for that.
    pub fn add(&self, node: NodeId, shard: Shard, address: &Address) -> bool {
        let mut state = self.state.lock();
        if state.weight + weight(address) > self.capacity {
            return false;
        }
        // A copy, since the address may be a slice of a large message.
        let hint = (shard, Address::from_bytes(address.as_bytes()));
        if state.pending.entry(node).or_default().insert(hint) {
            state.weight += weight(address);
        }
        true
    }

    /// Removes some of a node's hints, all for one shard.
    pub fn take(&self, node: NodeId, most: usize) -> Option<(Shard, Vec<Address>)> {
        let state = &mut *self.state.lock();
        let pending = state.pending.get_mut(&node)?;
        let &(shard, _) = pending.first()?;
        let mut addresses = Vec::new();
        while addresses.len() < most && pending.first().is_some_and(|(next, _)| *next == shard) {
            addresses.extend(pending.pop_first().map(|(_, address)| address));
        }
        if pending.is_empty() {
            state.pending.remove(&node);
        }
        state.weight -= addresses.iter().map(weight).sum::<usize>();
        Some((shard, addresses))
    }

    /// The nodes for which there are hints.
    pub fn recipients(&self) -> Vec<NodeId> {
        self.state.lock().pending.keys().copied().collect()
    }

    pub fn has_any_for(&self, nodes: &[NodeId]) -> bool {
        let state = self.state.lock();
        state.pending.keys().any(|node| nodes.contains(node))
    }

    pub fn count(&self) -> usize {
        self.state.lock().pending.values().map(BTreeSet::len).sum()
    }
}

fn weight(address: &Address) -> usize {
    1 + address.as_bytes().len() / BYTES_PER_HINT
}
