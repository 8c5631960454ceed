//! Transactions over several keys of a transactional namespace.

use bytes::Bytes;
use serde::{Deserialize, Serialize};

use super::conditional::{Block, Condition};
use super::key_op::KeyOp;
use super::options::Options;
use super::scalar::read_some;
use super::ttl::Ttl;

/// Operations that are applied in their order and all together, if every guard holds.
#[derive(Clone, Debug, Default, Serialize, Deserialize)]
#[serde(default, deny_unknown_fields)]
pub struct Transaction {
    pub namespace: String,
    #[serde(skip_serializing_if = "Vec::is_empty")]
    pub guards: Vec<Guard>,
    #[serde(skip_serializing_if = "Vec::is_empty")]
    pub ops: Vec<Operation>,
    /// It runs after `ops`. Only a node's Redis listener may send one.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub block: Option<Block>,
    /// The keys that the block names, to be read before its turn. It may use others.
    #[serde(skip_serializing_if = "Vec::is_empty")]
    pub block_keys: Vec<Bytes>,
    /// Gives the results, and changes nothing.
    #[serde(skip_serializing_if = "std::ops::Not::not")]
    pub dry_run: bool,
    pub options: Options,
}

/// What must be true of a key before a transaction.
#[derive(Clone, Debug, Serialize, Deserialize)]
#[serde(rename_all = "snake_case", deny_unknown_fields)]
pub enum Guard {
    /// A condition on a key of any type, or on a field of its map.
    Holds {
        key: Bytes,
        field: Option<Bytes>,
        condition: Condition,
    },
    /// Nothing has been written to the key, and nothing in it has expired, since a [`KeyOp::Watch`].
    Unchanged { key: Bytes, since: KeyState },
}

/// One operation of a transaction.
#[derive(Clone, Debug, Serialize, Deserialize)]
#[serde(deny_unknown_fields)]
pub struct Operation {
    pub key: Bytes,
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub field: Option<Bytes>,
    pub op: KeyOp,
    #[serde(
        default,
        deserialize_with = "read_some",
        skip_serializing_if = "Option::is_none"
    )]
    pub ttl: Option<Ttl>,
}

/// Enough of a key to tell later whether it has changed.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize, Deserialize)]
pub struct KeyState {
    /// That of its last write, which may be a delete. It is zero once that has been reaped.
    pub revision: u64,
    pub exists: bool,
    /// The elements that have expired, and that are still stored.
    pub expired_elements: u64,
    /// The cluster's GC epoch and the number of the namespace's last flush, which can each drop a tombstone.
    pub gc_epoch: u64,
    pub flush: u32,
}

impl Transaction {
    pub fn is_write(&self) -> bool {
        let block_writes = self.block.as_ref().is_some_and(|block| block.may_write);
        !self.dry_run && (block_writes || self.ops.iter().any(|it| it.op.is_write()))
    }

    /// The keys that it names, some perhaps several times.
    pub fn keys(&self) -> impl Iterator<Item = &Bytes> {
        let guarded = self.guards.iter().map(|guard| match guard {
            Guard::Holds { key, .. } | Guard::Unchanged { key, .. } => key,
        });
        let operated = self.ops.iter().map(|it| &it.key);
        guarded.chain(operated).chain(&self.block_keys)
    }
}

impl Operation {
    /// An operation on a whole key, with the namespace's `ttl`.
    pub fn new(key: Bytes, op: KeyOp) -> Self {
        Self {
            key,
            field: None,
            op,
            ttl: None,
        }
    }
}
