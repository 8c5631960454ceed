//! How the rows of a change log are stored: in blocks, each under the offset of its first row.
//!
//! The last block is staged anew with each row. So the engine gets one insert, and later one delete, for many rows.

use std::ops::{Bound, ControlFlow, Range};

use bytes::{Buf, BufMut, Bytes};
use serde::{Deserialize, Serialize};

use crate::protocol::NamespaceId;
use crate::storage::format::{self, RecordSet};
use crate::storage::{Direction, Disk, DiskError, Write};
use crate::transport::LogPosition;

/// What a row counts as besides the client's key. It takes no more on disk.
const ROW_OVERHEAD: u64 = 48;
/// No block has rows that begin on both sides of a multiple of this, so a scan knows where to look for one.
const WINDOW: u64 = 1024;

/// A feed that begins again gets a new log, and so does a disk whose records are quarantined.
#[derive(Clone, Copy, PartialEq, Eq, PartialOrd, Ord)]
pub(super) struct LogId {
    pub namespace: NamespaceId,
    pub began: u64,
    pub record_set: RecordSet,
}

/// Rows that one process has written in one second.
#[derive(Clone, Serialize, Deserialize)]
pub(super) struct Block {
    pub incarnation: u32,
    /// For how many seconds nodes had run with the log. No clock can shorten that, and nor can time spent down.
    pub written_at: u64,
    /// One for each row.
    pub keys: Vec<Option<Bytes>>,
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

    /// Visits the committed blocks that begin at these offsets. A damaged one is `None`.
    pub fn scan_blocks(
        self,
        disk: &dyn Disk,
        offsets: Range<u64>,
        mut visit: impl FnMut(u64, Option<Block>) -> ControlFlow<()>,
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

    /// Visits the committed rows at these offsets. `None` stands for those of a damaged block.
    pub fn scan_rows(
        self,
        disk: &dyn Disk,
        offsets: Range<u64>,
        mut visit: impl FnMut(Option<(LogPosition, Option<Bytes>)>) -> ControlFlow<()>,
    ) -> Result<(), DiskError> {
        let blocks = offsets.start / WINDOW * WINDOW..offsets.end;
        self.scan_blocks(disk, blocks, |mut offset, block| {
            let Some(Block {
                incarnation, keys, ..
            }) = block
            else {
                return if offsets.contains(&offset) {
                    visit(None)
                } else {
                    ControlFlow::Continue(())
                };
            };
            for key in keys {
                let position = LogPosition {
                    incarnation,
                    offset,
                };
                offset += size_of_row(&key);
                if offsets.contains(&position.offset) {
                    visit(Some((position, key)))?;
                }
            }
            ControlFlow::Continue(())
        })
    }
}

impl Block {
    pub fn size(&self) -> u64 {
        self.keys.iter().map(size_of_row).sum()
    }

    pub fn write(&self, id: LogId, offset: u64) -> Write {
        let key = id.key(offset);
        let value = format::encode(
            &key,
            self,
            self.keys.iter().flatten().map(|it| it.len() + 3).sum(),
        );
        (key, Some(value))
    }
}

pub(super) fn size_of_row(key: &Option<Bytes>) -> u64 {
    ROW_OVERHEAD + key.as_ref().map_or(0, |key| key.len() as u64)
}

pub(super) fn can_share_block(first_offset: u64, later_offset: u64) -> bool {
    first_offset / WINDOW == later_offset / WINDOW
}
