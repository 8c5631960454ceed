//! The nodes of a counted B-tree, as they are stored.
//!
//! Structs are stored by position and enum variants by name, so neither may change.

use std::sync::Arc;

use bytes::Bytes;
use serde::de::DeserializeOwned;
use serde::{Deserialize, Serialize};

use super::{Payload, Role};
use crate::protocol::WallTime;

use crate::{Code, Error};

/// A larger node is split, unless it has too few entries for that.
const MAX_NODE_BYTES: usize = 2048;
/// A branch that is split keeps at least this many children, so that the tree stays shallow.
const MIN_CHILDREN: usize = 2;

/// One of the two trees that a key can have.
#[derive(Clone, Copy, PartialEq, Eq)]
pub enum Tree {
    /// A list's items, or a sorted set's members in order of score, or a stream's entries.
    Main = 0,
    /// A sorted set's members in order of name, or a stream's other pairs. A list leaves it empty.
    ByMember = 1,
}

/// What the head record of a list or sorted set holds.
#[derive(Default, Serialize, Deserialize)]
pub struct TreeRoots {
    id: u64,
    last_node_id: u64,
    roots: [Arc<Node>; 2],
    /// When a map or set expires as a whole. Only a transactional namespace keeps those in trees.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub lifetime: Option<WallTime>,
}

#[derive(Clone, Serialize, Deserialize)]
pub enum Node {
    Leaf(Vec<Pair>),
    Branch(Vec<Child>),
}

#[derive(Clone, Serialize, Deserialize)]
pub struct Pair {
    /// Empty in a list, which is ordered by position alone.
    pub key: Bytes,
    pub value: Bytes,
}

/// A branch's reference to a node below it.
#[derive(Clone, Serialize, Deserialize)]
pub struct Child {
    pub first_key: Bytes,
    /// How many pairs lie under the node. This lets a position be found without reading them.
    pub count: u64,
    pub id: u64,
    /// The revision that last wrote the node.
    pub revision: u64,
}

impl TreeRoots {
    /// Empty trees, for a list or sorted set that this revision creates.
    pub fn new(revision: u64) -> Self {
        Self {
            id: revision,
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

    /// The revision that created the list or sorted set. The addresses of its nodes begin with it,
    /// which keeps them apart from those of an earlier one under the same key.
    pub fn id(&self) -> u64 {
        self.id
    }

    pub fn root(&self, tree: Tree) -> &Arc<Node> {
        &self.roots[tree as usize]
    }

    pub fn set_root(&mut self, tree: Tree, root: Arc<Node>) {
        self.roots[tree as usize] = root;
    }

    pub fn new_node_id(&mut self) -> u64 {
        self.last_node_id += 1;
        self.last_node_id
    }

    pub fn is_empty(&self) -> bool {
        self.roots.iter().all(|root| root.count() == 0)
    }

    /// Whether any node lies outside the head record.
    pub fn has_child_nodes(&self) -> bool {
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
    pub fn decode(payload: &Payload) -> Result<Self, Error> {
        decode(payload)
    }

    pub fn encode(&self) -> Payload {
        encode(self)
    }

    /// How many pairs lie under the node.
    pub fn count(&self) -> u64 {
        match self {
            Self::Leaf(pairs) => pairs.len() as u64,
            Self::Branch(children) => children.iter().map(|child| child.count).sum(),
        }
    }

    pub fn first_key(&self) -> Bytes {
        let first_key = match self {
            Self::Leaf(pairs) => pairs.first().map(|pair| &pair.key),
            Self::Branch(children) => children.first().map(|child| &child.first_key),
        };
        first_key.cloned().unwrap_or_default()
    }

    /// Roughly its stored size, in bytes.
    pub fn size(&self) -> usize {
        match self {
            Self::Leaf(pairs) => pairs.iter().map(Pair::size).sum(),
            Self::Branch(children) => children.iter().map(Child::size).sum(),
        }
    }

    /// The nodes that take its place: none if it is empty, and several if it is too large.
    pub fn split(self) -> Vec<Self> {
        match self {
            Self::Leaf(pairs) => {
                let chunks = split_entries(pairs, 1, Pair::size);
                chunks.into_iter().map(Self::Leaf).collect()
            }
            Self::Branch(children) => {
                let chunks = split_entries(children, MIN_CHILDREN, Child::size);
                chunks.into_iter().map(Self::Branch).collect()
            }
        }
    }
}

impl Pair {
    pub fn size(&self) -> usize {
        8 + self.key.len() + self.value.len()
    }
}

impl Child {
    fn size(&self) -> usize {
        24 + self.first_key.len()
    }
}

/// One chunk if the entries fit in a node. Otherwise, chunks of about half a node, each with
/// `min_entries` or more.
fn split_entries<T>(entries: Vec<T>, min_entries: usize, size_of: fn(&T) -> usize) -> Vec<Vec<T>> {
    let must_split = entries.iter().map(size_of).sum::<usize>() > MAX_NODE_BYTES;
    let total = entries.len();

    let mut chunks = Vec::new();
    let mut chunk = Vec::new();
    let mut chunk_bytes = 0;
    for (index, entry) in entries.into_iter().enumerate() {
        let can_end_chunk = chunk.len() >= min_entries && total - index >= min_entries;
        if must_split && chunk_bytes >= MAX_NODE_BYTES / 2 && can_end_chunk {
            chunks.push(std::mem::take(&mut chunk));
            chunk_bytes = 0;
        }
        chunk_bytes += size_of(&entry);
        chunk.push(entry);
    }
    if !chunk.is_empty() {
        chunks.push(chunk);
    }
    chunks
}

fn encode(content: &impl Serialize) -> Payload {
    let bytes = rmp_serde::to_vec(content).expect("a node encodes into memory");
    Payload::value(bytes.into(), None)
}

fn decode<T: DeserializeOwned>(payload: &Payload) -> Result<T, Error> {
    rmp_serde::from_slice(&payload.decompressed()?).map_err(|cause| {
        Error::new(
            Code::Internal,
            format!("a part of the collection cannot be read: {cause}"),
        )
    })
}
