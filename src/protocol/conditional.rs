//! What a conditional request asks, and what it is told.

use bytes::Bytes;
use serde::{Deserialize, Serialize};

use super::{Context, Entry, ListOp, SortedOp, Ttl, Type, Value, WallTime};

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
    /// As in Redis: siblings count as the latest alone, and a put, delete or touch takes a list or sorted set too.
    #[serde(default)]
    pub lenient: bool,
}

#[derive(Clone, Debug, Serialize, Deserialize)]
#[serde(rename_all = "snake_case", deny_unknown_fields)]
pub enum CasOp {
    Read,
    Put(Value),
    Delete(Type),
    Touch(Type, Ttl),
    /// To a value that is an integer in decimal. An absent one counts as 0.
    Add {
        by: i64,
        min: Option<i64>,
    },
    Append(Bytes),
    List(ListOp),
    Sorted(SortedOp),
    /// Drops what had expired by then.
    #[doc(hidden)]
    #[serde(rename = "lapse")]
    DropExpired(WallTime),
}

/// What must be true of a value for a conditional write to go ahead. An expired one is absent.
#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize)]
#[serde(rename_all = "snake_case")]
#[non_exhaustive]
pub enum Condition {
    Absent,
    Present,
    /// It has one version, whose ETag is among these.
    Matches(Vec<String>),
}

#[derive(Clone, Debug, Serialize, Deserialize)]
pub struct Decision {
    /// Whether the conditions held, and so the op was carried out.
    pub met: bool,
    /// Whether there was anything before.
    pub existed: bool,
    /// That of the last conditional write, which may be this one.
    pub revision: u64,
    /// These two are of the value afterwards.
    pub etag: Option<String>,
    pub context: Context,
    /// The value before, if it was to be recalled.
    pub entries: Vec<Entry>,
    /// The sum, length, count or rank that the op gives.
    pub number: Option<i64>,
    pub pieces: Vec<Piece>,
}

/// An item of a list, or a member of a sorted set.
#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
pub struct Piece {
    pub bytes: Bytes,
    pub score: Option<f64>,
}

impl Condition {
    pub(crate) fn exists(exists: bool) -> Self {
        if exists { Self::Present } else { Self::Absent }
    }
}

impl CasRequest {
    pub fn new(op: CasOp) -> Self {
        Self {
            op,
            conditions: Vec::new(),
            return_previous: false,
            lenient: false,
        }
    }

    pub fn lenient(op: CasOp) -> Self {
        Self {
            lenient: true,
            ..Self::new(op)
        }
    }

    pub fn is_write(&self) -> bool {
        match &self.op {
            CasOp::Read => false,
            CasOp::List(op) => op.is_write(),
            CasOp::Sorted(op) => op.is_write(),
            _ => true,
        }
    }

    /// The bytes that it brings.
    pub(crate) fn weight(&self) -> usize {
        match &self.op {
            CasOp::Put(Value { bytes, .. }) | CasOp::Append(bytes) => bytes.len(),
            CasOp::List(op) => op.weight(),
            CasOp::Sorted(op) => op.weight(),
            _ => 0,
        }
    }
}

impl Decision {
    /// Why the op was not carried out.
    pub fn unmet(&self) -> Option<String> {
        (!self.met).then(|| match self.number {
            Some(number) => format!("the value is {number}, and would fall below the minimum"),
            None if self.existed => "the condition does not hold for the key's value".into(),
            None => "the condition does not hold, since the key does not exist".into(),
        })
    }
}
