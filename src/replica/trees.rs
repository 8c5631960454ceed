//! Loading the shards' Merkle trees, and answering questions from them without reading the disk.

use std::ops::ControlFlow;

use xxhash_rust::xxh3::xxh3_64_with_seed;

use super::markers::{Unchecked, is_of_collection};
use super::merkle::{LargestRecord, Loaded, Summary};
use super::record_store::RecordStore;
use super::walk::walk;
use crate::cluster::View;
use crate::config::Shard;
use crate::protocol::WallTime;
use crate::ring::NodeId;
use crate::storage::DiskError;
use crate::transport::{PeerError, Span};
use crate::version::Address;

/// The shards that two nodes share are compared in this many groups first.
pub const GROUPS: usize = 32;

pub fn group_of(shard: Shard) -> usize {
    usize::from(shard.partition.0) % GROUPS
}

pub struct Trees<'a> {
    records: &'a RecordStore,
}

impl<'a> Trees<'a> {
    pub(super) fn new(records: &'a RecordStore) -> Self {
        Self { records }
    }

    /// Adds the next stored records to the shard's tree, and says how many it read. Zero means
    /// done.
    pub fn load_more(&self, shard: Shard) -> Result<usize, DiskError> {
        let mut shard_state = self.records.shards().lock_state(shard);
        let after = match &shard_state.tree.loaded {
            Loaded::Nothing => None,
            Loaded::UpTo(last) => Some(last.clone()),
            Loaded::All => return Ok(0),
        };
        let span = Span {
            after,
            ..Span::all_of(shard)
        };
        let record_set = self.records.state().peek().record_set;
        let chunk = walk(
            self.records.store(),
            record_set,
            &span,
            |address, record, items| {
                items.push((address, record));
                ControlFlow::Continue(())
            },
        )?;

        if chunk.damaged.is_empty() {
            for (address, record) in &chunk.items {
                shard_state.tree.add(address, record);
            }
            // What was unchecked when the last process ended is not known.
            let mut loaded = chunk.items.iter();
            if loaded.any(|(address, record)| is_of_collection(address, record)) {
                self.records.unchecked().note(shard, Unchecked::Everything);
            }
            shard_state.tree.loaded = chunk.resume.map_or(Loaded::All, Loaded::UpTo);
        }
        // This drops them and empties the tree, so loading starts over.
        for address in &chunk.damaged {
            self.records.load(&mut shard_state, shard, address)?;
        }
        Ok(chunk.visited)
    }

    /// A hash for each group of the shards that this node shares with the peer.
    pub fn group_hashes(&self, view: &View, peer: NodeId) -> Result<Vec<u64>, PeerError> {
        let mut hashes = vec![0; GROUPS];
        for shard in view.shared_with(peer) {
            let root = self.summary(shard).ok_or(PeerError::Loading)?.root;
            hashes[group_of(shard)] ^=
                xxh3_64_with_seed(&root.to_le_bytes(), shard.namespace.0.into());
        }
        Ok(hashes)
    }

    /// `None` until the shard's tree is loaded.
    pub fn summary(&self, shard: Shard) -> Option<Summary> {
        let locked = self.records.shards().lock(shard);
        let tree = &locked.get(&shard)?.tree;
        (tree.loaded == Loaded::All).then_some(tree.summary)
    }

    /// `None` until the shard's tree is loaded.
    pub fn leaves(&self, shard: Shard) -> Option<Vec<u64>> {
        let locked = self.records.shards().lock(shard);
        let tree = &locked.get(&shard)?.tree;
        (tree.loaded == Loaded::All).then(|| tree.leaves())
    }

    pub fn largest(&self, shard: Shard) -> Option<LargestRecord> {
        let locked = self.records.shards().lock(shard);
        locked.get(&shard)?.tree.largest.clone()
    }

    /// The addresses that hold a Paxos proposal, each with its ballot.
    pub fn proposals(&self, shard: Shard) -> Vec<(Address, u64)> {
        let locked = self.records.shards().lock(shard);
        match locked.get(&shard) {
            Some(shard_state) => Vec::from_iter(shard_state.tree.proposals.clone()),
            None => Vec::new(),
        }
    }

    /// Whether the shard has versions that expire by `now`. If so, it forgets its earliest expiry,
    /// and the caller must [`Self::note_expiry`] for the versions that it leaves.
    pub fn begin_expiring(&self, shard: Shard, now: WallTime) -> bool {
        let mut locked = self.records.shards().lock(shard);
        let Some(shard_state) = locked.get_mut(&shard) else {
            return false;
        };
        let first_expiry = &mut shard_state.tree.summary.first_expiry;
        first_expiry.take_if(|at| *at <= now).is_some()
    }

    pub fn note_expiry(&self, shard: Shard, at: Option<WallTime>) {
        self.records.shards().lock_state(shard).tree.note_expiry(at);
    }
}
