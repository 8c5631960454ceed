//! Loading the shards' Merkle trees, and answering questions from them without reading the disk.

use std::collections::BTreeMap;
use std::ops::{Bound, ControlFlow};

use bytes::Bytes;

use xxhash_rust::xxh3::xxh3_64_with_seed;

use super::markers::is_of_collection;
use super::merkle::{LargestRecord, Loaded, MerkleTree, Summary};
use super::record_store::RecordStore;
use super::shards::ShardState;
use super::unchecked::Unchecked;
use super::walk::walk;
use crate::cluster::View;
use crate::config::Shard;
use crate::protocol::NamespaceId;
use crate::ring::NodeId;
use crate::storage::format::RecordSet;
use crate::storage::{Direction, Disk, DiskError, Reader, format};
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
    pub async fn load_more(&self, shard: Shard) -> Result<usize, DiskError> {
        let step = || self.add_chunk(shard);
        self.records.store().read(Reader::Background, step).await
    }

    fn add_chunk(&self, shard: Shard) -> Result<usize, DiskError> {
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
        let state = self.records.state().current();
        let stored = self.records.stored(&state, shard);
        shard_state.catch_up(&stored);
        let chunk = walk(
            self.records.store(),
            state.record_set,
            &span,
            |address, record, items| {
                items.push((address, record));
                ControlFlow::Continue(())
            },
        )?;

        if chunk.damaged.is_empty() {
            for (address, record) in &chunk.items {
                shard_state.account_loaded(address, record, &stored);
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

    /// Finds the shards that have records on disk, unless that is done.
    pub async fn survey(&self) -> Result<(), DiskError> {
        if self.records.shards().is_surveyed() {
            return Ok(());
        }
        let record_set = self.records.state().peek().record_set;
        // A shard with staged records has a state already.
        let find = move |disk: &dyn Disk| shards_on(disk, record_set);
        let stored = self.records.store().read_committed(find).await?;
        self.records.shards().set_surveyed(stored);
        Ok(())
    }

    /// The view's shards of which this node has records, or whose trees are not loaded. Before the
    /// survey there may be others.
    pub fn occupied(&self, view: &View) -> Vec<Shard> {
        let mut shards = self.records.shards().filter(|shard_state| {
            shard_state.tree.summary.stats.records > 0 || shard_state.tree.loaded != Loaded::All
        });
        shards.retain(|&shard| view.replicas(shard).is_some());
        shards
    }

    /// The summary of each shard that has records. `None` until all trees are loaded.
    pub fn summaries(&self, view: &View) -> Option<Vec<(Shard, Summary)>> {
        if !self.records.shards().is_surveyed() {
            return None;
        }
        let occupied = self.occupied(view).into_iter();
        occupied
            .map(|shard| Some((shard, self.summary(shard)?)))
            .collect()
    }

    /// A hash for each group of the shards that this node shares with the peer: the XOR of the hashes
    /// of their roots.
    pub fn group_hashes(&self, view: &View, peer: NodeId) -> Result<Vec<u64>, PeerError> {
        let hash = |namespace: NamespaceId, root: u64| {
            xxh3_64_with_seed(&root.to_le_bytes(), namespace.0.into())
        };
        let mut hashes = vec![0; GROUPS];

        // First as if all were empty. Namespaces with one layout share the same partitions.
        let mut by_layout = BTreeMap::new();
        for namespace in view.disk_namespaces() {
            let layout = namespace.layout_in(&view.ring);
            by_layout.entry(layout).or_insert((namespace, 0)).1 ^= hash(namespace.id, 0);
        }
        for (namespace, empty_roots) in by_layout.into_values() {
            for (shard, replicas) in view.shards_of(namespace) {
                if view.are_both_in(replicas, peer) {
                    hashes[group_of(shard)] ^= empty_roots;
                }
            }
        }

        if !self.records.shards().is_surveyed() {
            return Err(PeerError::Loading);
        }
        for shard in self.occupied(view) {
            if view.shares(shard, peer) {
                let root = self.summary(shard).ok_or(PeerError::Loading)?.root;
                hashes[group_of(shard)] ^= hash(shard.namespace, 0) ^ hash(shard.namespace, root);
            }
        }
        Ok(hashes)
    }

    /// `None` until the shard's tree is loaded.
    pub fn summary(&self, shard: Shard) -> Option<Summary> {
        self.with_tree(shard, |tree| tree.summary)
    }

    /// `None` until the shard's tree is loaded.
    pub fn leaves(&self, shard: Shard) -> Option<Vec<u64>> {
        self.with_tree(shard, MerkleTree::leaves)
    }

    fn with_tree<T>(&self, shard: Shard, read: impl FnOnce(&MerkleTree) -> T) -> Option<T> {
        let shards = self.records.shards();
        match shards.lock(shard).get(&shard) {
            Some(ShardState { tree, .. }) => (tree.loaded == Loaded::All).then(|| read(tree)),
            None => shards.is_surveyed().then(|| read(&MerkleTree::default())),
        }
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
}

/// The shards that have records in a set, at one seek for each.
fn shards_on(disk: &dyn Disk, record_set: RecordSet) -> Result<Vec<Shard>, DiskError> {
    let end = record_set.next().prefix();
    let mut start = Bytes::copy_from_slice(&record_set.prefix());
    let mut shards = Vec::new();
    loop {
        let mut found = None;
        let rest = (Bound::Included(&start[..]), Bound::Excluded(&end[..]));
        disk.scan(rest, Direction::Forward, &mut |key, _| {
            found = format::shard_of_key(key);
            found.map_or(ControlFlow::Continue(()), |_| ControlFlow::Break(()))
        })?;
        let Some(shard) = found else {
            return Ok(shards);
        };
        start = format::key_after_shard(record_set, shard);
        shards.push(shard);
    }
}
