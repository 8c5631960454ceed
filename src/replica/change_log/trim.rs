//! Keeps the change logs within their bounds of time and bytes, and deletes those of feeds that have ended.

use std::ops::{ControlFlow, Range};
use std::sync::Arc;
use std::time::Duration;

use super::block::LogId;
use super::logs::{ChangeLogs, Log};
use crate::env::Mark;
use crate::replica::local::Replica;
use crate::storage::{Disk, DiskError, StagingArea};

const TRIM_INTERVAL: Duration = Duration::from_secs(2);
const BLOCKS_AT_ONCE: usize = 4096;

/// The blocks that must stay, together with the one before them, at which a follower may stand.
#[derive(Clone, Copy)]
struct Kept {
    written_from: u64,
    from_offset: u64,
}

impl Replica {
    pub async fn trim_change_logs_forever(self: Arc<Self>) {
        loop {
            tokio::time::sleep(TRIM_INTERVAL).await;
            // What fails is left for the next pass.
            let _ = self.trim_change_logs().await;
        }
    }

    async fn trim_change_logs(&self) -> Result<(), DiskError> {
        let logs = self.records().change_logs();
        // In this order, so that the state is no older than any of the logs, nor than the view.
        let all = logs.logs.lock().clone();
        let Some(view) = self.cluster().view() else {
            return Ok(());
        };
        let state = self.state().current();

        for (id, log) in all {
            if LogId::current(&state, id.namespace) == Some(id) {
                let kept_for = state.feeds[&id.namespace].kept_for;
                // Ages are rounded down.
                let seconds = kept_for.as_secs() + 2;
                let kept = Kept {
                    written_from: log.age(self.env().now()).saturating_sub(seconds),
                    from_offset: log.end.saturating_sub(self.sizes().change_log_bytes()),
                };
                logs.trim(id, log, kept).await?;
            } else if id.began <= view.epoch || id.record_set != state.record_set {
                logs.delete(id, log).await?;
            }
        }
        Ok(())
    }
}

impl ChangeLogs {
    async fn trim(&self, id: LogId, mut log: Log, kept: Kept) -> Result<(), DiskError> {
        while log.last.is_none_or(|last| log.start < last.offset) {
            let mut offsets = self
                .first_offsets(id, log.start..log.end, Some(kept))
                .await?;
            let Some(start) = offsets.pop().filter(|_| !offsets.is_empty()) else {
                break;
            };
            log.start = start;
            if let Some(current) = self.logs.lock().get_mut(&id) {
                current.start = start;
            }
            self.env.mark(Mark::ChangeLogTrimmed);
            self.delete_blocks(id, offsets).await?;
        }
        Ok(())
    }

    async fn delete(&self, id: LogId, mut log: Log) -> Result<(), DiskError> {
        self.store.sync_all().await?;
        loop {
            let offsets = self.first_offsets(id, log.start..log.end, None).await?;
            let Some(last) = offsets.last() else { break };
            log.start = last + 1;
            self.delete_blocks(id, offsets).await?;
        }
        // A write that was under way when the feed ended may have added a row.
        self.logs
            .lock()
            .retain(|other, current| *other != id || current.end > log.end);
        Ok(())
    }

    /// The offsets of the first committed blocks that are not `kept`.
    async fn first_offsets(
        &self,
        id: LogId,
        among: Range<u64>,
        kept: Option<Kept>,
    ) -> Result<Vec<u64>, DiskError> {
        let read = move |disk: &dyn Disk| {
            let mut offsets = Vec::new();
            id.scan_blocks(disk, among, |offset, block| {
                let is_kept = kept.zip(block).is_some_and(|(kept, block)| {
                    block.written_at >= kept.written_from && offset >= kept.from_offset
                });
                if is_kept || offsets.len() == BLOCKS_AT_ONCE {
                    return ControlFlow::Break(());
                }
                offsets.push(offset);
                ControlFlow::Continue(())
            })?;
            Ok(offsets)
        };
        self.store.read_committed(read).await
    }

    async fn delete_blocks(&self, id: LogId, offsets: Vec<u64>) -> Result<(), DiskError> {
        let area = StagingArea::CHANGE_LOGS;
        let deletes = offsets.into_iter().map(|offset| (id.key(offset), None));
        self.store.stage(area, deletes);
        self.store.sync(area).await
    }
}
