//! Reads a change log for a follower.

use std::ops::ControlFlow;

use super::block::LogId;
use super::logs::ChangeLogs;
use crate::env::Bug;
use crate::protocol::MAX_ITEMS;
use crate::replica::record_store::RecordStore;
use crate::storage::{Disk, DiskError};
use crate::transport::{LogPage, LogPlace, LogPosition, LogRequest, PeerError};

/// A page ends with the row that passes this many bytes of the log, whether or not it has the prefix.
const MAX_BYTES_READ: u64 = 1 << 20;

impl RecordStore {
    /// `None` if rows that the follower has yet to read may be gone.
    pub async fn read_change_log(&self, request: LogRequest) -> Result<Option<LogPage>, PeerError> {
        let id = LogId::current(&self.state().peek(), request.namespace);
        let id = id.filter(|id| id.began == request.began);
        let id = id.ok_or(PeerError::Behind)?;
        if request.from == LogPlace::End {
            // Past the shards' locks, no write is under way that began before the feed did.
            drop(self.shards().lock_all());
        }
        Ok(self.change_logs().read(id, request).await?)
    }
}

impl ChangeLogs {
    async fn read(&self, id: LogId, request: LogRequest) -> Result<Option<LogPage>, DiskError> {
        let (log, last) = self.with_log(id, |log, last| (log.clone(), last));
        if log.synced < log.end {
            self.store.sync_all().await?;
            if let Some(current) = self.logs.lock().get_mut(&id) {
                current.synced = current.synced.max(log.end);
            }
        }

        let at_end = LogPage {
            keys: Vec::new(),
            reached: last,
            is_at_end: true,
        };
        let (offset, incarnation) = match request.from {
            LogPlace::End => return Ok(Some(at_end)),
            LogPlace::After(position) if position == last => return Ok(Some(at_end)),
            LogPlace::After(position) => (position.offset, Some(position.incarnation)),
            LogPlace::Origin => (0, None),
        };
        let mut page = None;
        if (log.start..log.end).contains(&offset) {
            let read =
                move |disk: &dyn Disk| read_rows(disk, id, (offset, incarnation), last, &request);
            page = self.store.read_committed(read).await?;
        }
        // Rows may have been trimmed during the read.
        let start = self.logs.lock().get(&id).map(|log| log.start);
        let page = page.filter(|_| start.is_some_and(|start| start <= offset));
        Ok(page.or(self.env.planted(Bug::SkipLostRows).then_some(at_end)))
    }
}

/// The rows after the one at `offset`, up to `last`. `None` unless that one is there, and of this `incarnation`.
fn read_rows(
    disk: &dyn Disk,
    id: LogId,
    (offset, incarnation): (u64, Option<u32>),
    last: LogPosition,
    request: &LogRequest,
) -> Result<Option<LogPage>, DiskError> {
    let mut keys = Vec::new();
    let mut reached = None;
    id.scan_rows(disk, offset..last.offset + 1, |row| {
        let Some((position, key)) = row else {
            reached = None;
            return ControlFlow::Break(());
        };
        let at = position.offset;
        if reached.is_some() {
            let key = key.filter(|key| key.starts_with(&request.prefix));
            keys.extend(key.map(|key| (position, key)));
        } else if at != offset || incarnation.is_some_and(|it| it != position.incarnation) {
            return ControlFlow::Break(());
        }
        reached = Some(position);
        if keys.len() < request.limit.min(MAX_ITEMS) && at - offset < MAX_BYTES_READ {
            ControlFlow::Continue(())
        } else {
            ControlFlow::Break(())
        }
    })?;
    Ok(reached.map(|reached| LogPage {
        keys,
        reached,
        is_at_end: reached == last,
    }))
}
