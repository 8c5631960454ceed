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
use tokio::time::Instant;

use crate::config::Shard;
use crate::env::{Env, Mark};
use crate::ring::NodeId;
use crate::transport::HintBacklog;
use crate::version::Address;

/// A longer key counts as several hints.
const BYTES_PER_HINT: usize = 128;

pub struct Hints {
    capacity: usize,
    started: Instant,
    state: Mutex<State>,
}

#[derive(Default)]
struct State {
    pending: BTreeMap<NodeId, BTreeSet<(Shard, Address)>>,
    weight: usize,
    /// When the oldest write was made that each node is still owed.
    owed_since: BTreeMap<NodeId, Instant>,
    /// When a hint last found no room.
    overflowed: Option<Instant>,
}

impl Hints {
    pub fn new(capacity: usize, started: Instant) -> Self {
        Self {
            capacity,
            started,
            state: Mutex::default(),
        }
    }

    /// Remembers that `node` missed a write that was made at `time`, as far as there is room.
    pub fn add_all<'a>(
        &self,
        env: &Env,
        node: NodeId,
        shard: Shard,
        addresses: impl IntoIterator<Item = &'a Address>,
        time: Instant,
    ) {
        let mut state = self.state.lock();
        for address in addresses {
            if state.weight + weight(address) > self.capacity {
                state.overflowed = Some(env.now());
                return env.mark(Mark::HintOverflowed);
            }
            state.owed_since.entry(node).or_insert(time);
            // A copy, since the address may be a slice of a large message.
            let hint = (shard, Address::from_bytes(address.as_bytes()));
            if state.pending.entry(node).or_default().insert(hint) {
                state.weight += weight(address);
            }
        }
    }

    /// Notes that all the hints that were taken for the node have been delivered.
    pub fn note_delivered(&self, node: NodeId) {
        let mut state = self.state.lock();
        if !state.pending.contains_key(&node) {
            state.owed_since.remove(&node);
        }
    }

    pub fn backlog(&self, now: Instant) -> HintBacklog {
        let state = self.state.lock();
        let owed = state.owed_since.iter();
        HintBacklog {
            oldest: owed.map(|(&node, &since)| (node, now - since)).collect(),
            complete_for: now - state.overflowed.unwrap_or(self.started),
        }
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
        self.state.lock().owed_since.keys().copied().collect()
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
