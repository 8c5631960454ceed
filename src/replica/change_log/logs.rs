//! This node's change logs: finding them at a start, and appending to them.

use std::collections::BTreeMap;
use std::ops::{ControlFlow, Range};
use std::sync::Arc;

use bytes::Bytes;
use parking_lot::Mutex;
use tokio::time::Instant;

use super::block::{Block, LogId, can_share_block, size_of_row};
use crate::env::Env;
use crate::protocol::NamespaceId;
use crate::replica::state::ReplicaState;
use crate::storage::{Areas, Direction, DiskError, ScanRange, StagingArea, Store, format};
use crate::transport::LogPosition;

pub struct ChangeLogs {
    pub(super) env: Env,
    pub(super) store: Arc<Store>,
    /// It is held while rows are staged, so that a reader who has seen their offsets can sync them. It comes after
    /// the locks of the shards.
    pub(super) logs: Mutex<BTreeMap<LogId, Log>>,
}

#[derive(Clone)]
pub(super) struct Log {
    /// The rows before this offset are gone, or about to go.
    pub start: u64,
    /// The offset of the next row.
    pub end: u64,
    /// The rows before this offset are on disk.
    pub synced: u64,
    /// `None` until this process has written a row.
    pub last: Option<LogPosition>,
    /// The block that has that row, and its offset.
    open: Option<(u64, Block)>,
    opened: Instant,
    age_when_opened: u64,
}

impl ChangeLogs {
    /// The thread waits for the disk.
    pub(in crate::replica) fn open(env: Env, store: Arc<Store>) -> Result<Self, DiskError> {
        let mut logs = BTreeMap::new();
        let mut rest = Bytes::from_static(&[format::CHANGE_LOGS])
            ..Bytes::from_static(&[format::CHANGE_LOGS + 1]);
        while let Some((id, start, _)) = first_block(&store, rest.clone(), Direction::Forward)? {
            rest.start = id.key(u64::MAX);
            let blocks = id.key(start)..rest.start.clone();
            let last = first_block(&store, blocks, Direction::Reverse)?;
            let (_, last_offset, last_block) = last.unwrap_or((id, start, None));
            let end = last_offset + last_block.as_ref().map_or(1, Block::size);
            let age = last_block.map_or(0, |block| block.written_at);
            logs.insert(id, Log::new(start..end, env.now(), age));
        }
        let logs = Mutex::new(logs);
        Ok(Self { env, store, logs })
    }

    /// Stages a row for each key if the namespace has a feed, and then has `stage_records` stage their records.
    pub(in crate::replica) fn append(
        &self,
        state: &ReplicaState,
        namespace: NamespaceId,
        keys: impl IntoIterator<Item = Bytes>,
        stage_records: impl FnOnce(),
    ) {
        let Some(id) = LogId::current(state, namespace) else {
            return stage_records();
        };
        self.with_log(id, |log, last| {
            let now = self.env.now();
            for key in keys {
                self.push(id, log, last.incarnation, log.age(now), Some(key));
            }
            stage_records();
        });
    }

    /// Gives `work` the log and its last row, after this process has written its first.
    pub(super) fn with_log<T>(
        &self,
        id: LogId,
        work: impl FnOnce(&mut Log, LogPosition) -> T,
    ) -> T {
        let mut logs = self.logs.lock();
        let log = logs
            .entry(id)
            .or_insert_with(|| Log::new(0..0, self.env.now(), 0));
        let last = log.last.unwrap_or_else(|| {
            let age = log.age(self.env.now());
            self.push(id, log, self.env.random() as u32, age, None)
        });
        work(log, last)
    }

    fn push(
        &self,
        id: LogId,
        log: &mut Log,
        incarnation: u32,
        written_at: u64,
        key: Option<Bytes>,
    ) -> LogPosition {
        let offset = log.end;
        log.end += size_of_row(&key);
        log.open.take_if(|(first, block)| {
            block.written_at != written_at || !can_share_block(*first, offset)
        });
        let (first, block) = log.open.get_or_insert_with(|| {
            let keys = Vec::new();
            (
                offset,
                Block {
                    incarnation,
                    written_at,
                    keys,
                },
            )
        });
        block.keys.push(key);
        // The record's own staging decides when the commit begins.
        self.store
            .defer(StagingArea::CHANGE_LOGS, [block.write(id, *first)]);
        *log.last.insert(LogPosition {
            incarnation,
            offset,
        })
    }

    /// About how many bytes all logs take.
    pub fn bytes(&self) -> u64 {
        let logs = self.logs.lock();
        logs.values().map(|log| log.end - log.start).sum()
    }
}

impl LogId {
    /// `None` if the namespace has no feed.
    pub(super) fn current(state: &ReplicaState, namespace: NamespaceId) -> Option<Self> {
        Some(Self {
            namespace,
            began: state.feeds.get(&namespace)?.began,
            record_set: state.record_set,
        })
    }
}

impl Log {
    fn new(offsets: Range<u64>, opened: Instant, age_when_opened: u64) -> Self {
        Self {
            start: offsets.start,
            end: offsets.end,
            synced: offsets.end,
            last: None,
            open: None,
            opened,
            age_when_opened,
        }
    }

    /// As [`Block::written_at`] counts it.
    pub fn age(&self, now: Instant) -> u64 {
        self.age_when_opened + now.saturating_duration_since(self.opened).as_secs()
    }
}

fn first_block(
    store: &Store,
    keys: Range<Bytes>,
    direction: Direction,
) -> Result<Option<(LogId, u64, Option<Block>)>, DiskError> {
    let range = ScanRange {
        areas: Areas::All,
        keys,
        direction,
        expected: 1,
    };
    let mut first = None;
    store.scan_blocking(&range, &mut |key, value| {
        first = LogId::parse(key).map(|(id, offset)| (id, offset, format::decode(key, value)));
        ControlFlow::Break(())
    })?;
    Ok(first)
}
