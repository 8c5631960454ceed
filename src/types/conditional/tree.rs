//! Reads and changes the counted B-trees of which lists and sorted sets are made.
//!
//! The roots lie in the key's head record, so a small list is one record. Each other node is a
//! record of its own, and a request rewrites only the nodes on its path. A parent names the
//! revision of each child. So a node can be taken from any replica that has that revision, and a
//! reader never mixes two states of the tree.

use std::collections::BTreeMap;
use std::ops::Range;
use std::sync::Arc;

use bytes::Bytes;

use crate::protocol::WallTime;
use crate::storage::Reader;
use crate::transport::ReadMode;
use crate::types::key::Key;
use crate::types::limits::check_size;
use crate::version::{Address, Expiry, GcEpoch, Kind, Record};
use crate::version::{Child, Node, Pair, Tree, TreeRoots};
use crate::{Code, Error};

/// The most that one request may read or write.
const MAX_REQUEST_BYTES: usize = 32 << 20;

/// One request's view of a list or sorted set. Its changes count only after [`Trees::finish`].
pub(in crate::types) struct Trees<'a> {
    key: &'a Key<'a>,
    node_cache: &'a mut NodeCache,
    roots: TreeRoots,
    revision: u64,
    /// The nodes that this request has changed, by id. `None` stands for a deleted node.
    changed_nodes: BTreeMap<u64, Option<Arc<Node>>>,
    /// Whether anything has changed, if only a root.
    is_changed: bool,
    newer_nodes: Option<&'a dyn NewerNodes>,
}

/// Has the records of the nodes that transactions have written, and their replicas may lack.
pub(in crate::types) trait NewerNodes: Sync {
    fn newer(&self, address: &Address) -> Option<Record>;
}

/// The nodes that the requests of one batch have read or changed.
#[derive(Clone, Default)]
pub(in crate::types) struct NodeCache {
    read: BTreeMap<Address, Arc<Node>>,
    changed: BTreeMap<Address, ChangedNode>,
}

#[derive(Clone)]
struct ChangedNode {
    revision: u64,
    /// `None` if it was deleted.
    node: Option<Arc<Node>>,
}

/// Where a key is in a tree, or would be.
pub(in crate::types) struct KeyPosition {
    /// How many keys are below it.
    pub position: u64,
    /// Its value, if it is there.
    pub value: Option<Bytes>,
}

/// Copies of the nodes from a root down to one position.
struct Path {
    branches: Vec<PathBranch>,
    leaf: Vec<Pair>,
    /// The position within the leaf, which may be its end.
    index: usize,
}

struct PathBranch {
    children: Vec<Child>,
    /// The child through which the path goes.
    index: usize,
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
            changed_nodes: BTreeMap::new(),
            is_changed: false,
            newer_nodes: None,
        }
    }

    pub fn with_newer_nodes(self, newer_nodes: &'a dyn NewerNodes) -> Self {
        Self {
            newer_nodes: Some(newer_nodes),
            ..self
        }
    }

    pub fn lifetime(&self) -> Option<WallTime> {
        self.roots.lifetime
    }

    pub fn set_lifetime(&mut self, lifetime: Option<WallTime>) {
        self.roots.lifetime = lifetime;
        self.is_changed = true;
    }

    /// How many items or members there are.
    pub fn len(&self) -> u64 {
        self.count(Tree::Main)
    }

    pub fn count(&self, tree: Tree) -> u64 {
        self.roots.root(tree).count()
    }

    /// Takes the first of the `unread` positions that lie in one leaf, or with `reverse` the last, and
    /// returns their pairs in that order. They must exist.
    pub async fn take_from_leaf(
        &mut self,
        tree: Tree,
        unread: &mut Range<u64>,
        reverse: bool,
    ) -> Result<Vec<Pair>, Error> {
        let wanted = (unread.end - unread.start) as usize;
        if reverse {
            let Path { leaf, index, .. } = self.descend(tree, unread.end - 1).await?;
            let pairs = Vec::from_iter(leaf.into_iter().take(index + 1).rev().take(wanted));
            unread.end -= pairs.len() as u64;
            return Ok(pairs);
        }
        let Path { leaf, index, .. } = self.descend(tree, unread.start).await?;
        let pairs = Vec::from_iter(leaf.into_iter().skip(index).take(wanted));
        unread.start += pairs.len() as u64;
        Ok(pairs)
    }

    /// Sets a key's value in a tree that is ordered by key, or removes the key for `None`. Returns the
    /// value that it had.
    pub async fn put(
        &mut self,
        tree: Tree,
        key: Bytes,
        value: Option<Bytes>,
    ) -> Result<Option<Bytes>, Error> {
        let found = self.seek(tree, &key).await?;
        let replaced = found.position..found.position + u64::from(found.value.is_some());
        let pair = value.map(|value| Pair { key, value });
        self.splice(tree, replaced, Vec::from_iter(pair)).await?;
        Ok(found.value)
    }

    /// The pairs at these positions, as far as they exist.
    pub async fn slice(&mut self, tree: Tree, range: Range<u64>) -> Result<Vec<Pair>, Error> {
        let mut pairs = Vec::new();
        let mut bytes = 0;
        let mut position = range.start;
        while position < range.end {
            let Path { leaf, index, .. } = self.descend(tree, position).await?;
            let count = (leaf.len() - index).min((range.end - position) as usize);
            if count == 0 {
                break;
            }

            let part = &leaf[index..index + count];
            bytes += part.iter().map(Pair::size).sum::<usize>();
            check_size("range", bytes, MAX_REQUEST_BYTES)?;
            pairs.extend_from_slice(part);
            position += count as u64;
        }
        Ok(pairs)
    }

    /// Looks for a key in a tree that is ordered by key.
    pub async fn seek(&mut self, tree: Tree, key: &[u8]) -> Result<KeyPosition, Error> {
        let mut node = self.roots.root(tree).clone();
        let mut position = 0;
        loop {
            match &*node {
                Node::Branch(children) => {
                    let index = children
                        .partition_point(|child| child.first_key <= key)
                        .saturating_sub(1);
                    position += children[..index]
                        .iter()
                        .map(|child| child.count)
                        .sum::<u64>();
                    node = self.load(&children[index]).await?;
                }
                Node::Leaf(pairs) => {
                    let index = pairs.partition_point(|pair| pair.key < key);
                    let found = pairs.get(index).filter(|pair| pair.key == key);
                    return Ok(KeyPosition {
                        position: position + index as u64,
                        value: found.map(|pair| pair.value.clone()),
                    });
                }
            }
        }
    }

    /// Puts `pairs` in place of those at these positions.
    pub async fn splice(
        &mut self,
        tree: Tree,
        range: Range<u64>,
        mut pairs: Vec<Pair>,
    ) -> Result<(), Error> {
        let end = range.end.min(self.roots.root(tree).count());
        let mut to_remove = end.saturating_sub(range.start) as usize;
        // Each pass changes one leaf. The new pairs go in with the last removal.
        while to_remove > 0 || !pairs.is_empty() {
            let mut path = self.descend(tree, range.start).await?;
            let removed = to_remove.min(path.leaf.len() - path.index);
            to_remove -= removed;
            let inserted = if to_remove == 0 {
                std::mem::take(&mut pairs)
            } else {
                Vec::new()
            };
            path.leaf.splice(path.index..path.index + removed, inserted);
            self.write_back(tree, path).await?;
        }
        Ok(())
    }

    /// Hands the changed nodes to the batch, and returns the new roots if anything has changed.
    pub fn finish(self) -> Result<Option<TreeRoots>, Error> {
        if !self.is_changed {
            return Ok(None);
        }
        let written = self.changed_nodes.values().flatten();
        check_size(
            "change",
            written.map(|node| node.size()).sum(),
            MAX_REQUEST_BYTES,
        )?;

        for (&id, node) in &self.changed_nodes {
            let address = self.node_address(id);
            let changed = ChangedNode {
                revision: self.revision,
                node: node.clone(),
            };
            self.node_cache.changed.insert(address, changed);
        }
        Ok(Some(self.roots))
    }

    /// A position beyond the last pair leads to the end of the last leaf.
    async fn descend(&mut self, tree: Tree, mut position: u64) -> Result<Path, Error> {
        let mut node = self.roots.root(tree).clone();
        let mut branches = Vec::new();
        loop {
            match Arc::unwrap_or_clone(node) {
                Node::Branch(children) => {
                    let mut index = 0;
                    while index + 1 < children.len() && position >= children[index].count {
                        position -= children[index].count;
                        index += 1;
                    }
                    node = self.load(&children[index]).await?;
                    branches.push(PathBranch { children, index });
                }
                Node::Leaf(leaf) => {
                    let index = leaf.len().min(position as usize);
                    return Ok(Path {
                        branches,
                        leaf,
                        index,
                    });
                }
            }
        }
    }

    /// Stores a path whose leaf has changed, from the leaf up, and splits what has grown too large.
    async fn write_back(&mut self, tree: Tree, path: Path) -> Result<(), Error> {
        let mut node = Node::Leaf(path.leaf);
        for PathBranch {
            mut children,
            index,
        } in path.branches.into_iter().rev()
        {
            let replacements = self.store(node.split(), Some(children[index].id));
            children.splice(index..=index, replacements);
            node = Node::Branch(children);
        }

        let root = self.adjust_height(node).await?;
        self.roots.set_root(tree, root);
        self.is_changed = true;
        Ok(())
    }

    /// Adds levels above a root that is too large, and removes roots that have a single child.
    async fn adjust_height(&mut self, root: Node) -> Result<Arc<Node>, Error> {
        let mut top_level = root.split();
        while top_level.len() > 1 {
            top_level = Node::Branch(self.store(top_level, None)).split();
        }

        let mut root = Arc::new(top_level.pop().unwrap_or_default());
        while let Node::Branch(children) = &*root.clone()
            && let [only] = &children[..]
        {
            root = self.load(only).await?;
            self.changed_nodes.insert(only.id, None);
        }
        Ok(root)
    }

    /// Stores nodes in place of the one with `replaced_id`. The first takes over that id. If there
    /// is none, the replaced node is deleted.
    fn store(&mut self, nodes: Vec<Node>, mut replaced_id: Option<u64>) -> Vec<Child> {
        if let Some(id) = replaced_id {
            self.changed_nodes.insert(id, None);
        }
        let mut children = Vec::with_capacity(nodes.len());
        for node in nodes {
            let id = replaced_id
                .take()
                .unwrap_or_else(|| self.roots.new_node_id());
            children.push(Child {
                first_key: node.first_key(),
                count: node.count(),
                id,
                revision: self.revision,
            });
            self.changed_nodes.insert(id, Some(Arc::new(node)));
        }
        children
    }

    /// The node as this request or its batch has left it, or else as it is stored.
    async fn load(&mut self, child: &Child) -> Result<Arc<Node>, Error> {
        let address = self.node_address(child.id);
        let changed_by_request = self.changed_nodes.get(&child.id);
        let changed_by_batch = self
            .node_cache
            .changed
            .get(&address)
            .map(|changed| &changed.node);
        let changed = changed_by_request
            .or(changed_by_batch)
            .and_then(Option::as_ref);
        if let Some(node) = changed.or(self.node_cache.read.get(&address)) {
            return Ok(node.clone());
        }

        let node = Arc::new(self.fetch(&address, child.revision).await?);
        self.node_cache.read.insert(address, node.clone());
        Ok(node)
    }

    /// Reads one revision of a node: from the local replica if it has it, or else from a quorum.
    async fn fetch(&self, address: &Address, revision: u64) -> Result<Node, Error> {
        let key = self.key;
        let decode_revision = |record: &Record| {
            let mut versions = record.versions().iter();
            let version = versions.find(|version| version.dot.counter == revision)?;
            Some(Node::decode(&version.payload))
        };

        if let Some(newer) = self.newer_nodes.and_then(|nodes| nodes.newer(address))
            && let Some(node) = decode_revision(&newer)
        {
            return node;
        }

        let replica = key.scope().keyspace().replica();
        let fence = replica.fence(key.scope().view());
        let reader = Reader::Client(key.scope().deadline());
        if let Ok(local) = replica
            .records()
            .read(reader, fence, key.shard(), address)
            .await
            && let Some(node) = decode_revision(&local.record)
        {
            return node;
        }

        let mut page = key
            .read_points(vec![address.clone()], ReadMode::Values)
            .await?;
        decode_revision(&page.take(address)).unwrap_or_else(|| {
            Err(Error::new(
                Code::Unavailable,
                "a part of the collection is not on the replicas that answered",
            ))
        })
    }

    fn node_address(&self, id: u64) -> Address {
        let name = [self.roots.id().to_be_bytes(), id.to_be_bytes()].concat();
        self.key.prefix(Kind::TreeNode).join(&name)
    }
}

impl NodeCache {
    pub fn changed_bytes(&self) -> usize {
        let nodes = self.changed.values().flat_map(|changed| &changed.node);
        nodes.map(|node| node.size()).sum()
    }

    /// Drops the changes to the nodes whose addresses begin with `prefix`.
    pub fn forget_changes(&mut self, prefix: &Address) {
        self.changed
            .retain(|address, _| !address.as_bytes().starts_with(prefix.as_bytes()));
    }

    /// The changed nodes, as records for a proposal.
    pub fn into_records(self, gc_epoch: GcEpoch) -> impl Iterator<Item = (Address, Record)> {
        self.changed.into_iter().map(move |(address, changed)| {
            let content = changed.node.map(|node| (node.encode(), Expiry::default()));
            let mut record = Record::default();
            record.decide(changed.revision, content, gc_epoch);
            (address, record)
        })
    }
}
