//! A [`Disk`] on real files: two write-ahead logs in front of an engine.
//!
//! Reads that may wait run on a pool of threads. Commits go to the [`Committer`] thread, which passes each full
//! log to the [`Checkpointer`] thread. A commit costs one sync whatever the engine, and a batch is
//! atomic because it is one frame of a log. The [`Reclaimer`] thread gives space back.
//!
//! After a crash the engine has everything older than the two logs, and perhaps part of the older
//! log. Replaying both logs into memtables hides that part, and the checkpoint then runs again.

use std::io;
use std::ops::Bound;
use std::path::Path;
use std::sync::Arc;
use std::sync::mpsc::{self, Sender};
use std::thread::{self, JoinHandle};

use bytes::Bytes;
use futures_util::future::BoxFuture;
use parking_lot::Mutex;
use tokio::sync::{Semaphore, oneshot};

use super::checkpointer::Checkpointer;
use super::committer::{Command, Committer, MAX_KEY_BYTES, bad_key, closed, is_storable};
use super::direction::Direction;
use super::disk::{Disk, DiskError, DiskSpace, KeyRange, Visitor, Write, is_empty_range};
use super::disk_state::DiskState;
use super::engine::catch_panic;
use super::engine_kind::EngineKind;
use super::files::sync_path;
use super::filtered::Filtered;
use super::free_space::FreeSpace;
use super::layers::Layers;
use super::reclaimer::Reclaimer;
use super::wal::Wal;
use crate::config::Level;

const LOGS: [&str; 2] = ["log.0", "log.1"];
/// How many reads the disk is given at once.
const READ_THREADS: usize = 32;

pub struct DurableDisk {
    state: Arc<DiskState>,
    commands: Sender<Command>,
    read_threads: Arc<Semaphore>,
    /// Dropped to stop the reclaimer.
    keep_reclaiming: Mutex<Option<Sender<()>>>,
    threads: Mutex<Vec<JoinHandle<()>>>,
}

impl DurableDisk {
    /// Fills an empty directory with what [`Self::open`] expects.
    pub fn create(store: &Path, kind: EngineKind) -> io::Result<()> {
        for (number, name) in (0..).zip(LOGS) {
            Wal::create(&store.join(name), number)?;
        }
        Filtered::create(store)?;
        kind.open(store, 0)?;
        sync_path(store)
    }

    /// Replays the logs, opens the engine and starts the threads.
    pub fn open(
        store: &Path,
        kind: EngineKind,
        format: Level,
        cache_bytes: u64,
        log_limit: u64,
    ) -> io::Result<Self> {
        let mut logs = [
            Wal::open(&store.join(LOGS[0]))?,
            Wal::open(&store.join(LOGS[1]))?,
        ];
        logs.sort_by_key(|(log, _)| log.number());
        let [(older_log, frozen), (active_log, active)] = logs;

        let space = FreeSpace::open(store)?;
        let opening_bytes = kind.opening_bytes(space.watermark());
        let layers = Layers::new(active, frozen, kind, store, cache_bytes);
        space.lend_reserve(opening_bytes, || catch_panic(|| layers.reopen_engine()))?;

        let log_limit = log_limit.min(space.watermark() / 8);
        let state = Arc::new(DiskState {
            layers,
            space,
            log_limit,
            format: Mutex::new(format),
            checkpoint_failure: Mutex::default(),
            engine_failed: false.into(),
            log_weight: active_log.weight().into(),
            chunk_bytes: 0.into(),
            recent_weight: 0.into(),
            checkpoint_wanted: false.into(),
            trim_wanted: false.into(),
        });
        state.refresh_space();

        // There are two logs and one commit at a time, which bounds these queues.
        let (commands, command_receiver) = mpsc::channel();
        let (full_sender, full_receiver) = mpsc::channel();
        let (empty_sender, empty_receiver) = mpsc::channel();
        // The older log's checkpoint may not have finished, so it is always done again.
        let _ = full_sender.send(older_log);

        let committer = Committer {
            state: state.clone(),
            store: store.into(),
            engine: kind,
            active_log,
            full_logs: full_sender,
            empty_logs: empty_receiver,
            spare_log: None,
        };
        let checkpointer = Checkpointer::new(state.clone(), opening_bytes);
        let reclaimer = Reclaimer::new(state.clone());
        let (keep_reclaiming, closed) = mpsc::channel();
        let threads = vec![
            thread::Builder::new()
                .name("commit".into())
                .spawn(move || committer.run(&command_receiver))?,
            thread::Builder::new()
                .name("checkpoint".into())
                .spawn(move || checkpointer.run(&full_receiver, &empty_sender))?,
            thread::Builder::new()
                .name("reclaim".into())
                .spawn(move || reclaimer.run(&closed))?,
        ];
        Ok(Self {
            state,
            commands,
            read_threads: Arc::new(Semaphore::new(READ_THREADS)),
            keep_reclaiming: Mutex::new(Some(keep_reclaiming)),
            threads: Mutex::new(threads),
        })
    }

    /// Waits for the commit, checkpoint and compaction that are under way. Writes that are not in
    /// the engine yet stay in the logs, for the next start.
    pub fn close(&self) {
        let _ = self.commands.send(Command::Stop);
        self.keep_reclaiming.lock().take();
        for thread in self.threads.lock().drain(..) {
            let _ = thread.join();
        }
        self.state.layers.close_engine();
    }

    /// Sends the committer a command at once, and resolves to its reply.
    fn command(
        &self,
        command: impl FnOnce(oneshot::Sender<Result<(), DiskError>>) -> Command,
    ) -> BoxFuture<'static, Result<(), DiskError>> {
        let (reply, outcome) = oneshot::channel();
        let _ = self.commands.send(command(reply));
        Box::pin(async { outcome.await.unwrap_or_else(|_| Err(closed())) })
    }
}

impl Disk for DurableDisk {
    fn get(&self, key: &[u8]) -> Result<Option<Bytes>, DiskError> {
        if is_storable(key) {
            Ok(self.state.layers.get(key)?)
        } else {
            Ok(None)
        }
    }

    fn scan(
        &self,
        range: KeyRange,
        direction: Direction,
        visit: &mut Visitor,
    ) -> Result<(), DiskError> {
        let too_long =
            |bound| matches!(bound, Bound::Included(n) | Bound::Excluded(n) if n > MAX_KEY_BYTES);
        if too_long(range.0.map(<[u8]>::len)) || too_long(range.1.map(<[u8]>::len)) {
            return Err(bad_key());
        }
        if is_empty_range(range) {
            Ok(())
        } else {
            Ok(self.state.layers.scan(range, direction, visit)?)
        }
    }

    fn get_from_memory(&self, key: &[u8]) -> Result<Option<Option<Bytes>>, DiskError> {
        Ok(self.state.layers.get_from_memory(key))
    }

    fn is_in_memory(&self) -> bool {
        false
    }

    #[expect(
        clippy::disallowed_methods,
        reason = "this disk lies outside the simulator"
    )]
    fn run_read(&self, read: Box<dyn FnOnce() + Send>) -> BoxFuture<'_, ()> {
        Box::pin(async {
            let thread = self.read_threads.clone().acquire_owned().await;
            let _ = tokio::task::spawn_blocking(move || {
                read();
                drop(thread);
            })
            .await;
        })
    }

    fn commit(&self, batch: Arc<[Write]>) -> BoxFuture<'static, Result<(), DiskError>> {
        self.command(|reply| Command::Commit { batch, reply })
    }

    fn format(&self) -> Level {
        *self.state.format.lock()
    }

    fn raise_format(&self, format: Level) -> BoxFuture<'static, Result<(), DiskError>> {
        self.command(|reply| Command::RaiseFormat { format, reply })
    }

    fn is_full(&self) -> bool {
        self.state.space.is_full()
    }

    fn is_behind_with_chunks(&self) -> bool {
        self.state.is_log_full_of_chunks() && self.state.layers.sole_memtable().is_none()
    }

    fn overdraft_limit(&self) -> u64 {
        self.state.space.overdraft_limit()
    }

    fn space(&self) -> Option<DiskSpace> {
        Some(DiskSpace {
            free_bytes: self.state.space.free().ok()?,
            total_bytes: self.state.space.size().ok()?,
        })
    }
}
