//! The counted B-trees of which lists and sorted sets are made.
//!
//! The roots lie in the key's head, so a small collection is one record. Each other node is a record of
//! its own, and one step rewrites only the nodes on its path. A parent names the revision of each child,
//! so a node can be taken from any replica that has that one, and a reader never mixes two states.

use std::collections::BTreeMap;
use std::ops::Range;
use std::sync::Arc;

use bytes::Bytes;
use serde::de::DeserializeOwned;
use serde::{Deserialize, Serialize};

use crate::types::Key;
use crate::types::key::check_size;
use crate::version::{Address, Expiry, GcEpoch, Kind, Payload, Record, Role};
use crate::{Code, Error};

/// A node that is heavier is split, unless it has too few entries for that.
const NODE_BYTES: usize = 2048;
/// The most that one step may read or write.
const MAX_STEP_BYTES: usize = 32 << 20;

/// A key and a value. The keys of a list are empty.
pub(super) type Pair = (Bytes, Bytes);

/// What the head holds.
#[derive(Default, Serialize, Deserialize)]
pub(super) struct TreeRoots {
    /// The revision that created the collection. The addresses of its nodes begin with it.
    pub life: u64,
    nodes_made: u64,
    roots: [Arc<Node>; 2],
}

#[derive(Clone, Serialize, Deserialize)]
enum Node {
    Leaf(Vec<Pair>),
    Branch(Vec<Child>),
}

#[derive(Clone, Serialize, Deserialize)]
struct Child {
    first_key: Bytes,
    count: u64,
    id: u64,
    revision: u64,
}

/// The nodes that a draft has read or changed.
#[derive(Default)]
pub(super) struct NodeCache {
    read: BTreeMap<Address, Arc<Node>>,
    /// With the revision that changed each. `None` for one that is dropped.
    changed: BTreeMap<Address, (u64, Option<Arc<Node>>)>,
}

/// One step's view of a collection.
pub(super) struct Trees<'a> {
    key: &'a Key<'a>,
    node_cache: &'a mut NodeCache,
    roots: TreeRoots,
    revision: u64,
    changed: Option<BTreeMap<u64, Option<Arc<Node>>>>,
}

impl<'a> Trees<'a> {
    pub fn new(
        key: &'a Key<'a>,
        node_cache: &'a mut NodeCache,
        roots: TreeRoots,
        revision: u64,
    ) -> Self {
        Self {
            key,
            node_cache,
            roots,
            revision,
            changed: None,
        }
    }

    pub fn len(&self) -> u64 {
        self.roots.roots[0].count()
    }

    /// The pairs at these positions.
    pub async fn slice(&mut self, tree: usize, range: Range<u64>) -> Result<Vec<Pair>, Error> {
        let (mut pairs, mut bytes) = (Vec::new(), 0);
        while let Some(wanted) = range
            .end
            .checked_sub(range.start + pairs.len() as u64)
            .filter(|&wanted| wanted > 0)
        {
            let (_, leaf, at) = self.descend(tree, range.start + pairs.len() as u64).await?;
            if at >= leaf.len() {
                break;
            }
            let part = &leaf[at..leaf.len().min(at.saturating_add(wanted as usize))];
            bytes += part.iter().map(weigh_pair).sum::<usize>();
            check_size("range", bytes, MAX_STEP_BYTES)?;
            pairs.extend_from_slice(part);
        }
        Ok(pairs)
    }

    /// How many keys are below this one, and its value if it is there.
    pub async fn seek(&mut self, tree: usize, key: &[u8]) -> Result<(u64, Option<Bytes>), Error> {
        let (mut node, mut rank) = (self.roots.roots[tree].clone(), 0);
        loop {
            match &*node {
                Node::Branch(children) => {
                    let at = children
                        .partition_point(|child| child.first_key <= key)
                        .saturating_sub(1);
                    rank += children[..at].iter().map(|child| child.count).sum::<u64>();
                    node = self.load(&children[at]).await?;
                }
                Node::Leaf(pairs) => {
                    let at = pairs.partition_point(|pair| pair.0 < key);
                    return Ok((
                        rank + at as u64,
                        pairs
                            .get(at)
                            .filter(|pair| pair.0 == key)
                            .map(|pair| pair.1.clone()),
                    ));
                }
            }
        }
    }

    /// Puts `pairs` in place of those at these positions.
    pub async fn splice(
        &mut self,
        tree: usize,
        range: Range<u64>,
        mut pairs: Vec<Pair>,
    ) -> Result<(), Error> {
        let mut left = range
            .end
            .min(self.roots.roots[tree].count())
            .saturating_sub(range.start) as usize;
        while left > 0 || !pairs.is_empty() {
            let (mut path, mut leaf, at) = self.descend(tree, range.start).await?;
            let removed = left.min(leaf.len() - at);
            left -= removed;
            leaf.splice(
                at..at + removed,
                if left == 0 {
                    std::mem::take(&mut pairs)
                } else {
                    Vec::new()
                },
            );
            let mut node = Node::Leaf(leaf);
            while let Some((mut children, at)) = path.pop() {
                let pieces = self.store(node.split(), Some(children[at].id));
                children.splice(at..=at, pieces);
                node = Node::Branch(children);
            }
            self.roots.roots[tree] = self.root_from(node).await?;
            self.changed.get_or_insert_default();
        }
        Ok(())
    }

    /// The new head, if anything has changed. Only now do the changes count.
    pub fn finish(self) -> Result<Option<TreeRoots>, Error> {
        let Some(changed) = &self.changed else {
            return Ok(None);
        };
        check_size(
            "change",
            changed.values().flatten().map(|node| node.weight()).sum(),
            MAX_STEP_BYTES,
        )?;
        for (&id, node) in changed {
            self.node_cache
                .changed
                .insert(self.address(id), (self.revision, node.clone()));
        }
        Ok(Some(self.roots))
    }

    /// The branches on the way to a position, its leaf, and its place in that.
    async fn descend(
        &mut self,
        tree: usize,
        mut position: u64,
    ) -> Result<(Vec<(Vec<Child>, usize)>, Vec<Pair>, usize), Error> {
        let (mut node, mut path) = (self.roots.roots[tree].clone(), Vec::new());
        loop {
            match Arc::unwrap_or_clone(node) {
                Node::Branch(children) => {
                    let mut at = 0;
                    while at + 1 < children.len() && position >= children[at].count {
                        (position, at) = (position - children[at].count, at + 1);
                    }
                    node = self.load(&children[at]).await?;
                    path.push((children, at));
                }
                Node::Leaf(pairs) => {
                    let at = pairs.len().min(position as usize);
                    return Ok((path, pairs, at));
                }
            }
        }
    }

    /// Grows the tree above a root that is too heavy, and cuts it back from one with a single child.
    async fn root_from(&mut self, node: Node) -> Result<Arc<Node>, Error> {
        let mut pieces = node.split();
        while pieces.len() > 1 {
            pieces = Node::Branch(self.store(pieces, None)).split();
        }
        let mut root = Arc::new(pieces.pop().unwrap_or_default());
        while let Node::Branch(children) = &*root.clone()
            && let [only] = &children[..]
        {
            root = self.load(only).await?;
            self.store(Vec::new(), Some(only.id));
        }
        Ok(root)
    }

    /// Stores nodes in place of the one with this id.
    fn store(&mut self, nodes: Vec<Node>, mut reused: Option<u64>) -> Vec<Child> {
        let changed = self.changed.get_or_insert_default();
        changed.extend(reused.map(|id| (id, None)));
        let child = |node: Node| {
            let id = reused.take().unwrap_or_else(|| {
                self.roots.nodes_made += 1;
                self.roots.nodes_made
            });
            let child = Child {
                first_key: node.first_key(),
                count: node.count(),
                id,
                revision: self.revision,
            };
            changed.insert(id, Some(Arc::new(node)));
            child
        };
        nodes.into_iter().map(child).collect()
    }

    async fn load(&mut self, child: &Child) -> Result<Arc<Node>, Error> {
        let address = self.address(child.id);
        let own = self
            .changed
            .as_ref()
            .and_then(|changed| changed.get(&child.id));
        let drafted = own
            .or(self.node_cache.changed.get(&address).map(|(_, node)| node))
            .and_then(Option::as_ref);
        if let Some(node) = drafted.or(self.node_cache.read.get(&address)) {
            return Ok(node.clone());
        }
        let wanted = |record: Record| {
            record
                .versions()
                .iter()
                .find(|version| version.dot.counter == child.revision)
                .cloned()
        };
        let (key, replica) = (self.key, &self.key.coordinator.replica());
        let version = match replica
            .records()
            .read(replica.fence(&key.view), key.shard, &address)
            .ok()
            .and_then(|own| wanted(own.record))
        {
            Some(version) => Some(version),
            None => wanted(
                key.read_range(vec![address.clone()], None, false)
                    .await?
                    .take(&address),
            ),
        };
        let missing = || {
            Error::new(
                Code::Unavailable,
                "a part of the collection is not on the replicas that answered",
            )
        };
        let node: Arc<Node> = decode(&version.ok_or_else(missing)?.payload)?;
        self.node_cache.read.insert(address, node.clone());
        Ok(node)
    }

    fn address(&self, id: u64) -> Address {
        Address::prefix(Kind::TreeNode, &self.key.head.key())
            .join(&[self.roots.life.to_be_bytes(), id.to_be_bytes()].concat())
    }
}

impl NodeCache {
    pub fn into_records(self, gc_epoch: GcEpoch) -> impl Iterator<Item = (Address, Record)> {
        self.changed
            .into_iter()
            .map(move |(address, (revision, node))| {
                let mut record = Record::default();
                record.decide(
                    revision,
                    node.map(|node| (encode(&node), Expiry::default())),
                    gc_epoch,
                );
                (address, record)
            })
    }
}

impl TreeRoots {
    pub fn new(life: u64) -> Self {
        Self {
            life,
            ..Self::default()
        }
    }

    pub fn decode(payload: &Payload) -> Result<Self, Error> {
        decode(payload)
    }

    pub fn encode(&self, role: Role) -> Payload {
        let mut payload = encode(self);
        payload.attributes.role = role;
        payload
    }

    pub fn is_empty(&self) -> bool {
        self.roots[0].count() == 0
    }

    pub fn has_nodes(&self) -> bool {
        self.roots
            .iter()
            .any(|root| matches!(**root, Node::Branch(_)))
    }
}

impl Default for Node {
    fn default() -> Self {
        Self::Leaf(Vec::new())
    }
}

impl Node {
    fn count(&self) -> u64 {
        match self {
            Self::Leaf(pairs) => pairs.len() as u64,
            Self::Branch(children) => children.iter().map(|child| child.count).sum(),
        }
    }

    fn first_key(&self) -> Bytes {
        match self {
            Self::Leaf(pairs) => pairs.first().map(|pair| pair.0.clone()),
            Self::Branch(children) => children.first().map(|child| child.first_key.clone()),
        }
        .unwrap_or_default()
    }

    fn weight(&self) -> usize {
        match self {
            Self::Leaf(pairs) => pairs.iter().map(weigh_pair).sum(),
            Self::Branch(children) => children.iter().map(weigh_child).sum(),
        }
    }

    /// None if it is empty. A branch keeps two children or more, so that the tree stays shallow.
    fn split(self) -> Vec<Self> {
        match self {
            Self::Leaf(pairs) => chunks(pairs, 1, weigh_pair)
                .into_iter()
                .map(Self::Leaf)
                .collect(),
            Self::Branch(children) => chunks(children, 2, weigh_child)
                .into_iter()
                .map(Self::Branch)
                .collect(),
        }
    }
}

/// One chunk if the items fit a node, and else chunks of half a node, with `fewest` items or more.
fn chunks<T>(items: Vec<T>, fewest: usize, weigh: fn(&T) -> usize) -> Vec<Vec<T>> {
    let is_heavy = items.iter().map(weigh).sum::<usize>() > NODE_BYTES;
    let (mut chunks, mut weight, total) = (Vec::<Vec<T>>::new(), 0, items.len());
    for (index, item) in items.into_iter().enumerate() {
        let is_full = |chunk: &Vec<T>| {
            is_heavy && weight >= NODE_BYTES / 2 && chunk.len().min(total - index) >= fewest
        };
        if chunks.last().is_none_or(is_full) {
            chunks.push(Vec::new());
            weight = 0;
        }
        weight += weigh(&item);
        chunks
            .last_mut()
            .expect("a chunk was just pushed")
            .push(item);
    }
    chunks
}

fn weigh_pair((key, value): &Pair) -> usize {
    8 + key.len() + value.len()
}

fn weigh_child(child: &Child) -> usize {
    24 + child.first_key.len()
}

fn encode(content: &impl Serialize) -> Payload {
    Payload::value(
        rmp_serde::to_vec(content)
            .expect("a node encodes into memory")
            .into(),
        None,
    )
}

fn decode<T: DeserializeOwned>(payload: &Payload) -> Result<T, Error> {
    let damaged = |cause| {
        Error::new(
            Code::Internal,
            format!("a part of the collection cannot be read: {cause}"),
        )
    };
    rmp_serde::from_slice(&payload.decompressed()?).map_err(damaged)
}
