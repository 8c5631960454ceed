//! The messages by which a follower of a feed reads a node's change log. Only level 2 has them.

use bytes::Bytes;
use serde::{Deserialize, Serialize};

use crate::protocol::NamespaceId;

#[derive(Clone, Debug, Serialize, Deserialize)]
pub struct LogRequest {
    pub namespace: NamespaceId,
    /// The config epoch in which the feed began.
    pub began: u64,
    pub from: LogPlace,
    /// Only the keys that begin with this.
    pub prefix: Bytes,
    pub limit: usize,
}

/// Where a follower stands in one log.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize, Deserialize)]
pub enum LogPlace {
    /// Before its first row, which must still be there.
    Origin,
    After(LogPosition),
    /// Wherever it ends when it is first reached.
    End,
}

/// Names a row of a log.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize, Deserialize)]
pub struct LogPosition {
    /// Drawn by the process that wrote the row, since a crash or a restored disk uses offsets again.
    pub incarnation: u32,
    pub offset: u64,
}

/// Rows that are on disk.
#[derive(Clone, Debug, Serialize, Deserialize)]
pub struct LogPage {
    pub keys: Vec<(LogPosition, Bytes)>,
    /// The last row that was looked at.
    pub reached: LogPosition,
    pub is_at_end: bool,
}
