//! The messages that read an index.

use std::ops::Range;

use bytes::Bytes;
use serde::{Deserialize, Serialize};

use crate::document::IndexId;
use crate::protocol::{NamespaceId, Partition};

/// Asks for the first entries of some ranges, across all of a node's shards.
#[derive(Clone, Debug, Serialize, Deserialize)]
pub struct IndexRead {
    pub namespace: NamespaceId,
    pub index: IndexId,
    /// In ascending order.
    pub ranges: Vec<Range<Bytes>>,
    /// The range of the oversized documents that matter.
    pub oversized: Range<Bytes>,
    /// Reads from the end of the last range down.
    pub reverse: bool,
    pub limit: usize,
}

#[derive(Clone, Debug, Default, Serialize, Deserialize)]
pub struct IndexPage {
    /// In the order of the read.
    pub entries: Vec<Bytes>,
    /// The last entry that the page accounts for, if the ranges have more.
    pub cut: Option<Bytes>,
    /// The entries of the documents that have too many to list them, wherever those would lie.
    pub oversized: Vec<Bytes>,
    /// The partitions whose copies are rebuilding, in order.
    pub rebuilding: Vec<Partition>,
}

impl IndexPage {
    /// A node sends one more than this if it has more, and the query is then refused.
    pub const MAX_OVERSIZED: usize = 1000;
}
