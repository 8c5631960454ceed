//! This node's change logs: finding them at a start, and appending to them.

use std::collections::BTreeMap;
use std::ops::{ControlFlow, Range};
use std::sync::Arc;

use bytes::Bytes;
use parking_lot::Mutex;
use tokio::time::Instant;

use super::row::{LogId, Row};
use crate::env::Env;
use crate::protocol::NamespaceId;
use crate::replica::state::ReplicaState;
use crate::storage::{Areas, Direction, DiskError, ScanRange, Store, Write, format};
use crate::transport::LogPosition;

pub struct ChangeLogs {
    pub(super) env: Env,
    pub(super) store: Arc<Store>,
    /// It is held while rows are staged, so that a reader who has seen their offsets can sync them. It comes after
    /// the locks of the shards.
    pub(super) logs: Mutex<BTreeMap<LogId, Log>>,
}

#[derive(Clone, Copy)]
pub(super) struct Log {
    /// The rows before this offset are gone, or about to go.
    pub start: u64,
    /// The offset of the next row.
    pub end: u64,
    /// The rows before this offset are on disk.
    pub synced: u64,
    /// `None` until this process has written a row.
    pub last: Option<LogPosition>,
    opened: Instant,
    age_when_opened: u64,
}

impl ChangeLogs {
    /// The thread waits for the disk.
    pub(in crate::replica) fn open(env: Env, store: Arc<Store>) -> Result<Self, DiskError> {
        let mut logs = BTreeMap::new();
        let mut rest = Bytes::from_static(&[format::CHANGE_LOGS])
            ..Bytes::from_static(&[format::CHANGE_LOGS + 1]);
        while let Some((id, start, _)) = first_row(&store, rest.clone(), Direction::Forward)? {
            rest.start = id.key(u64::MAX);
            let rows = id.key(start)..rest.start.clone();
            let last = first_row(&store, rows, Direction::Reverse)?;
            let (_, last_offset, last_row) = last.unwrap_or((id, start, None));
            let end = last_offset + last_row.as_ref().map_or(1, Row::size);
            let age = last_row.map_or(0, |row| row.written_at);
            logs.insert(id, Log::new(start..end, env.now(), age));
        }
        let logs = Mutex::new(logs);
        Ok(Self { env, store, logs })
    }

    /// Gives `stage` the rows for these keys, which it must stage together with their records. There are none if the
    /// namespace has no feed.
    pub(in crate::replica) fn append(
        &self,
        state: &ReplicaState,
        namespace: NamespaceId,
        keys: impl IntoIterator<Item = Bytes>,
        stage: impl FnOnce(Vec<Write>),
    ) {
        match LogId::current(state, namespace) {
            Some(id) => _ = self.append_to(id, keys, stage),
            None => stage(Vec::new()),
        }
    }

    /// Returns the log as it is afterwards, and its last row.
    pub(super) fn append_to(
        &self,
        id: LogId,
        keys: impl IntoIterator<Item = Bytes>,
        stage: impl FnOnce(Vec<Write>),
    ) -> (Log, LogPosition) {
        let now = self.env.now();
        let mut logs = self.logs.lock();
        let log = logs.entry(id).or_insert_with(|| Log::new(0..0, now, 0));

        let mut writes = Vec::new();
        let mut push = |log: &mut Log, incarnation, key| {
            let offset = log.end;
            let row = Row {
                incarnation,
                written_at: log.age(now),
                key,
            };
            log.end += row.size();
            writes.push(row.write(id, offset));
            *log.last.insert(LogPosition {
                incarnation,
                offset,
            })
        };
        let mut last = match log.last {
            Some(last) => last,
            None => push(log, self.env.random() as u32, None),
        };
        for key in keys {
            last = push(log, last.incarnation, Some(key));
        }
        stage(writes);
        (*log, last)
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
            opened,
            age_when_opened,
        }
    }

    /// As [`Row::written_at`] counts it.
    pub fn age(&self, now: Instant) -> u64 {
        self.age_when_opened + now.saturating_duration_since(self.opened).as_secs()
    }
}

fn first_row(
    store: &Store,
    keys: Range<Bytes>,
    direction: Direction,
) -> Result<Option<(LogId, u64, Option<Row>)>, DiskError> {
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
