//! Conditional requests, which a key's replicas decide by Paxos, and their answers.

use bytes::Bytes;
use serde::{Deserialize, Serialize};

use super::{
    CasTicket, Context, Entry, Limits, ListOp, Read, SortedOp, StreamOp, Ttl, Type, Value, WallTime,
};

/// A compare-and-set: an operation that is applied only if its conditions hold.
#[derive(Clone, Debug, Serialize, Deserialize)]
#[serde(deny_unknown_fields)]
pub struct CasRequest {
    #[serde(rename = "act")]
    pub op: CasOp,
    /// All must hold, or nothing changes.
    #[serde(default)]
    pub conditions: Vec<Condition>,
    /// Asks for the value as it was before.
    #[serde(default, rename = "recall")]
    pub return_previous: bool,
    /// Follows Redis's rules: of several siblings only the latest counts, and a put, delete or
    /// touch also applies to a key that holds a list or sorted set.
    #[serde(default)]
    pub lenient: bool,
    /// Lets its sender repeat it. Level 1 has only `None`.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub ticket: Option<CasTicket>,
}

/// What a [`CasRequest`] does.
#[derive(Clone, Debug, Serialize, Deserialize)]
#[serde(rename_all = "snake_case", deny_unknown_fields)]
pub enum CasOp {
    /// Changes nothing. With `return_previous`, it is a linearizable read.
    Read,
    Put(Value),
    /// Deletes a value, list or sorted set.
    Delete(Type),
    /// Changes the expiry of a value, list or sorted set.
    Touch(Type, Ttl),
    /// Adds to a value that is an integer in decimal, unless that lowers it below `min`. An absent
    /// value counts as 0.
    Add {
        by: i64,
        min: Option<i64>,
    },
    Append(Bytes),
    List(ListOp),
    Sorted(SortedOp),
    /// Drops a list or sorted set that had expired by that time. Garbage collection sends it.
    #[doc(hidden)]
    #[serde(rename = "lapse")]
    DropExpired(WallTime),
    /// Runs several commands as one write. Only a node's Redis listener may send it.
    #[doc(hidden)]
    Block(Block),
    /// Takes the expiry from an element, if that is its namespace's. `EXPIRE` and `PERSIST` send it.
    #[doc(hidden)]
    DropDefaultExpiry,
    /// The Redis listener, and backups, send it.
    #[doc(hidden)]
    Stream(StreamOp),
    /// Applies a JSON merge patch to a value. An absent one counts as an empty object. It needs level 2.
    Merge(Bytes),
    /// The Memcached listener sends it. It needs level 2.
    #[doc(hidden)]
    Modify(Modification),
}

/// Memcached's changes of a value. An absent one counts as empty, or as zero.
#[derive(Clone, Debug, Serialize, Deserialize)]
#[serde(rename_all = "snake_case")]
pub enum Modification {
    Prepend(Bytes),
    /// Of an unsigned integer of 64 bits, which wraps around. The decision's `number` has its bits.
    Increase(u64),
    /// It stops at zero.
    Decrease(u64),
}

/// Commands on one key, which its proposer runs.
#[derive(Clone, Debug, Serialize, Deserialize)]
pub struct Block {
    /// The commands, as `api` encodes them.
    pub program: Bytes,
    /// If not, each write among them is refused.
    pub may_write: bool,
    /// Those of the client's token, for a block that may use any key.
    pub limits: Option<Box<Limits>>,
}

/// What must be true of a value for a conditional write to go ahead. An expired one is absent.
#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize)]
#[serde(rename_all = "snake_case")]
#[non_exhaustive]
pub enum Condition {
    /// There is no value.
    Absent,
    /// There is a value.
    Present,
    /// The value has no siblings, and its ETag is among these.
    Matches(Vec<String>),
    /// The latest value, if there is one, has this expiry of its own. A command that writes the
    /// expiry back sends it, since a touch need not change the ETag.
    #[doc(hidden)]
    Expires(Option<WallTime>),
}

/// The answer to a [`CasRequest`].
#[derive(Clone, Debug, Serialize, Deserialize)]
pub struct Decision {
    /// Whether the conditions held, and so the operation was carried out.
    pub met: bool,
    /// Whether the key or element existed before the operation.
    pub existed: bool,
    /// The revision of the key's last conditional write, which may be this one.
    pub revision: u64,
    /// The value's ETag after the operation, if it has exactly one version.
    pub etag: Option<String>,
    /// The value's causal context after the operation.
    pub context: Context,
    /// The value's versions before the operation, with `return_previous`.
    pub entries: Vec<Entry>,
    /// The sum, length, count or rank that the operation returns.
    pub number: Option<i64>,
    /// The items or members that an operation on a list or sorted set returns.
    pub pieces: Vec<Piece>,
}

/// An item of a list, or a member of a sorted set.
#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
pub struct Piece {
    pub bytes: Bytes,
    /// `None` for an item of a list, and for a member that is absent.
    pub score: Option<f64>,
}

impl Condition {
    /// The value has no siblings, and this ETag.
    pub fn etag(etag: impl Into<String>) -> Self {
        Self::Matches(vec![etag.into()])
    }

    pub(crate) fn exists(exists: bool) -> Self {
        if exists { Self::Present } else { Self::Absent }
    }
}

impl CasRequest {
    /// A request with no conditions.
    pub fn new(op: CasOp) -> Self {
        Self {
            op,
            conditions: Vec::new(),
            return_previous: false,
            lenient: false,
            ticket: None,
        }
    }

    pub(crate) fn when(conditions: Vec<Condition>, op: CasOp) -> Self {
        Self {
            conditions,
            ..Self::new(op)
        }
    }

    /// A request with no conditions, under Redis's rules.
    pub fn lenient(op: CasOp) -> Self {
        Self {
            lenient: true,
            ..Self::new(op)
        }
    }

    /// Returns the plain value, under Redis's rules.
    pub(crate) fn get() -> Self {
        Self {
            return_previous: true,
            ..Self::lenient(CasOp::Read)
        }
    }

    /// Puts the value or, for `None`, deletes the key, under Redis's rules.
    pub(crate) fn put_or_delete(value: Option<Value>) -> Self {
        Self::lenient(value.map_or(CasOp::Delete(Type::Value), CasOp::Put))
    }

    /// Whether the operation can change anything.
    pub fn is_write(&self) -> bool {
        match &self.op {
            CasOp::Read => false,
            CasOp::List(op) => op.is_write(),
            CasOp::Sorted(op) => op.is_write(),
            CasOp::Stream(op) => op.is_write(),
            CasOp::Block(block) => block.may_write,
            _ => true,
        }
    }

    pub(crate) fn is_block(&self) -> bool {
        matches!(self.op, CasOp::Block(_))
    }

    /// About how many bytes the operation stores, for the limits on size.
    pub(crate) fn weight(&self) -> usize {
        match &self.op {
            CasOp::Put(Value { bytes, .. })
            | CasOp::Append(bytes)
            | CasOp::Merge(bytes)
            | CasOp::Modify(Modification::Prepend(bytes)) => bytes.len(),
            CasOp::List(op) => op.weight(),
            CasOp::Sorted(op) => op.weight(),
            CasOp::Stream(op) => op.weight(),
            CasOp::Block(block) => block.program.len(),
            _ => 0,
        }
    }
}

impl Decision {
    /// The answer to a get, for a request with `return_previous`.
    pub fn into_read(self) -> Read {
        Read {
            entries: self.entries,
            context: self.context,
            sloppy: false,
        }
    }

    /// Why the operation was not carried out, or `None` if it was.
    pub fn unmet(&self) -> Option<String> {
        if self.met {
            return None;
        }
        Some(match self.number {
            Some(number) => format!("the value is {number}, and would fall below the minimum"),
            None if self.existed => "the condition does not hold for the key's value".into(),
            None => "the condition does not hold, since the key does not exist".into(),
        })
    }
}
