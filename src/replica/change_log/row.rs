//! How the rows of a change log are stored.

use std::ops::{Bound, ControlFlow, Range};

use bytes::{Buf, BufMut, Bytes};
use serde::{Deserialize, Serialize};

use crate::protocol::NamespaceId;
use crate::storage::format::{self, RecordSet};
use crate::storage::{Direction, Disk, DiskError, Write};

/// About what a row takes on disk besides the client's key.
const ROW_OVERHEAD: u64 = 48;

/// A feed that begins again gets a new log, and so does a disk whose records are quarantined.
#[derive(Clone, Copy, PartialEq, Eq, PartialOrd, Ord)]
pub(super) struct LogId {
    pub namespace: NamespaceId,
    pub began: u64,
    pub record_set: RecordSet,
}

#[derive(Serialize, Deserialize)]
pub(super) struct Row {
    pub incarnation: u32,
    /// For how many seconds nodes had run with the log. No clock can shorten that, and nor can time spent down.
    pub written_at: u64,
    pub key: Option<Bytes>,
}

impl LogId {
    pub fn key(self, offset: u64) -> Bytes {
        let mut key = Vec::with_capacity(23);
        key.put_u8(format::CHANGE_LOGS);
        key.put_u32(self.namespace.0);
        key.put_u64(self.began);
        key.put_u16(self.record_set.0);
        key.put_u64(offset);
        key.into()
    }

    /// The log and the offset in a stored key.
    pub fn parse(mut key: &[u8]) -> Option<(Self, u64)> {
        key = key.strip_prefix(&[format::CHANGE_LOGS])?;
        let id = Self {
            namespace: NamespaceId(key.try_get_u32().ok()?),
            began: key.try_get_u64().ok()?,
            record_set: RecordSet(key.try_get_u16().ok()?),
        };
        Some((id, key.try_get_u64().ok()?))
    }

    /// Visits the committed rows at these offsets. A damaged one is `None`.
    pub fn scan(
        self,
        disk: &dyn Disk,
        offsets: Range<u64>,
        mut visit: impl FnMut(u64, Option<Row>) -> ControlFlow<()>,
    ) -> Result<(), DiskError> {
        let (start, end) = (self.key(offsets.start), self.key(offsets.end));
        let range = (Bound::Included(&start[..]), Bound::Excluded(&end[..]));
        disk.scan(
            range,
            Direction::Forward,
            &mut |key, value| match Self::parse(key) {
                Some((_, offset)) => visit(offset, format::decode(key, value)),
                None => ControlFlow::Continue(()),
            },
        )
    }
}

impl Row {
    pub fn size(&self) -> u64 {
        ROW_OVERHEAD + self.key.as_ref().map_or(0, |key| key.len() as u64)
    }

    pub fn write(&self, id: LogId, offset: u64) -> Write {
        let key = id.key(offset);
        let value = format::encode(&key, self, self.key.as_ref().map_or(0, Bytes::len));
        (key, Some(value))
    }
}
