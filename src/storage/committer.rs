//! The thread that appends batches to the active write-ahead log, and swaps the logs when it is
//! full.

use std::ops::ControlFlow;
use std::path::PathBuf;
use std::sync::Arc;
use std::sync::atomic::Ordering::Relaxed;
use std::sync::mpsc::{Receiver, RecvTimeoutError, Sender};
use std::thread;
use std::time::Duration;

use tokio::sync::oneshot;

use super::disk::{DiskError, Write};
use super::disk_state::{DiskState, IDLE_TICK};
use super::engine_kind::EngineKind;
use super::format::is_chunk_key;
use super::format_file;
use super::wal::Wal;
use crate::config::Level;

/// fjall accepts neither longer keys nor empty ones.
pub(super) const MAX_KEY_BYTES: usize = u16::MAX as usize;
/// Free space is measured again after this many commits, after [`REFRESH_BYTES`], or when idle.
const REFRESH_COMMITS: u32 = 64;
const REFRESH_BYTES: u64 = 1 << 20;
/// How long a commit waits for the spare log before it checks whether the checkpoint has failed.
const SPARE_LOG_WAIT: Duration = Duration::from_millis(50);

/// More than a filesystem needs for a new format file.
const FORMAT_FILE_BYTES: u64 = 64 << 10;

pub(super) enum Command {
    Commit {
        batch: Arc<[Write]>,
        reply: oneshot::Sender<Result<(), DiskError>>,
    },
    RaiseFormat {
        format: Level,
        reply: oneshot::Sender<Result<(), DiskError>>,
    },
    Stop,
}

pub(super) struct Committer {
    pub state: Arc<DiskState>,
    /// The directory of the store, and its engine, for the format file.
    pub store: PathBuf,
    pub engine: EngineKind,
    pub active_log: Wal,
    /// Takes a full log to the checkpointer.
    pub full_logs: Sender<Wal>,
    /// Brings it back empty, as the spare log.
    pub empty_logs: Receiver<Wal>,
    /// The spare log, if it was taken from `empty_logs` before it was needed.
    pub spare_log: Option<Wal>,
}

#[derive(PartialEq, Eq)]
enum Activity {
    Busy,
    Idle,
}

impl Committer {
    pub fn run(mut self, commands: &Receiver<Command>) {
        while let ControlFlow::Continue(activity) = self.commit_until_refresh(commands) {
            self.state.refresh_space();

            // Start a checkpoint that is due without waiting for the next commit, since a large
            // batch holds memory until then. On a full, idle disk start one for any write at all,
            // since deletes free space only once they are in the engine.
            let is_wanted = self.state.checkpoint_wanted.swap(false, Relaxed);
            let limit = if is_wanted || activity == Activity::Idle && self.state.space.is_full() {
                1
            } else {
                self.state.log_limit
            };
            let _ = self.swap_log_if_full(limit, Duration::ZERO);

            if self.state.trim_wanted.swap(false, Relaxed) {
                self.trim_logs();
            }
        }
    }

    fn trim_logs(&mut self) {
        if let Ok(spare) = self.empty_logs.try_recv() {
            self.spare_log = Some(spare);
        }
        for log in self.spare_log.iter_mut().chain([&mut self.active_log]) {
            if let Err(error) = log.trim() {
                tracing::debug!(%error, "cannot trim a write-ahead log");
            }
        }
    }

    /// Serves commits until it is time to measure the free space, or the reclaimer wants something.
    /// Breaks when the disk closes.
    fn commit_until_refresh(&mut self, commands: &Receiver<Command>) -> ControlFlow<(), Activity> {
        let initial_weight = self.active_log.weight();
        for _ in 0..REFRESH_COMMITS {
            match commands.recv_timeout(IDLE_TICK) {
                Ok(Command::Commit { batch, reply }) => {
                    let _ = reply.send(self.commit(&batch));
                }
                Ok(Command::RaiseFormat { format, reply }) => {
                    let _ = reply.send(self.raise_format(format));
                }
                Err(RecvTimeoutError::Timeout) => return ControlFlow::Continue(Activity::Idle),
                Ok(Command::Stop) | Err(RecvTimeoutError::Disconnected) => {
                    return ControlFlow::Break(());
                }
            }
            if self.active_log.weight().abs_diff(initial_weight) > REFRESH_BYTES
                || self.state.checkpoint_wanted.load(Relaxed)
                || self.state.trim_wanted.load(Relaxed)
            {
                break;
            }
        }
        ControlFlow::Continue(Activity::Busy)
    }

    fn commit(&mut self, batch: &[Write]) -> Result<(), DiskError> {
        // Once in the log, a key that the engine refuses would fail every checkpoint.
        if !batch.iter().all(|(key, _)| is_storable(key)) {
            return Err(bad_key());
        }
        if self.state.is_log_full_of_chunks() {
            self.swap_log_if_full(1, Duration::ZERO)?;
        }
        self.throttle();
        self.wait_for_log_room()?;
        let weight_before = self.active_log.weight();
        self.append(batch)?;
        self.state.layers.apply(batch);

        let weight = self.active_log.weight();
        self.state
            .recent_weight
            .fetch_add(weight - weight_before, Relaxed);
        self.state.log_weight.store(weight, Relaxed);
        for (_, chunk) in batch.iter().filter(|(key, _)| is_chunk_key(key)) {
            let length = chunk.as_ref().map_or(0, |it| it.len() as u64);
            self.state.chunk_bytes.fetch_add(length, Relaxed);
        }
        Ok(())
    }

    fn raise_format(&self, format: Level) -> Result<(), DiskError> {
        if format > *self.state.format.lock() {
            // A full disk must not keep a node from following its cluster.
            let write = || format_file::write(&self.store, format, self.engine);
            self.state.space.lend_reserve(FORMAT_FILE_BYTES, write)?;
            *self.state.format.lock() = format;
        }
        Ok(())
    }

    /// Lets the log fill no faster than the checkpoint advances. When the engine is the slower of
    /// the two, each commit then waits a little, and none waits for a whole checkpoint.
    fn throttle(&self) {
        let state = &self.state;
        let room = state.log_limit.saturating_sub(self.active_log.weight());
        while state.layers.backlog() / 4 * 3 > room && state.checkpoint_failure.lock().is_none() {
            thread::sleep(Duration::from_millis(1));
        }
    }

    /// If the active log is full, waits for the spare one. Fails if the checkpoint that would
    /// free it is failing.
    fn wait_for_log_room(&mut self) -> Result<(), DiskError> {
        let limit = self.state.log_limit;
        while !self.swap_log_if_full(limit, SPARE_LOG_WAIT)? {
            match self.state.checkpoint_failure.lock().clone() {
                // A full disk has already stopped puts. Let the log overrun by a quarter, so that
                // deletes still have room however full it was by then.
                Some(DiskError::Full) if self.active_log.weight() < limit + limit / 4 => break,
                Some(failure) => return Err(failure),
                None => {}
            }
        }
        Ok(())
    }

    /// Appends to the active log. On a full disk it tries once more, with space from the reserve.
    fn append(&mut self, batch: &[Write]) -> Result<(), DiskError> {
        match self.active_log.append(batch).map_err(DiskError::from) {
            Err(DiskError::Full) => {
                let needed = self.active_log.room_for(batch);
                self.state.space.release_reserve(needed)?;
                self.state.refresh_space();
                Ok(self.active_log.append(batch)?)
            }
            result => result,
        }
    }

    /// If the active log weighs at least `limit`, hands it to the checkpointer and switches to the
    /// spare one. Returns false if it is still full, because the spare did not come in `timeout`.
    fn swap_log_if_full(&mut self, limit: u64, timeout: Duration) -> Result<bool, DiskError> {
        if self.active_log.weight() < limit {
            return Ok(true);
        }
        let receive = || self.empty_logs.recv_timeout(timeout);
        let spare = match self.spare_log.take().map_or_else(receive, Ok) {
            Ok(spare) => spare,
            Err(RecvTimeoutError::Timeout) => return Ok(false),
            Err(RecvTimeoutError::Disconnected) => return Err(closed()),
        };
        debug_assert_eq!(spare.weight(), 0, "the spare log has been reset");

        self.state.log_weight.store(0, Relaxed);
        self.state.chunk_bytes.store(0, Relaxed);
        self.state.layers.freeze();
        let full_log = std::mem::replace(&mut self.active_log, spare);
        let _ = self.full_logs.send(full_log);
        Ok(true)
    }
}

pub(super) fn is_storable(key: &[u8]) -> bool {
    (1..=MAX_KEY_BYTES).contains(&key.len())
}

pub(super) fn bad_key() -> DiskError {
    DiskError::Failed(format!("a stored key must have 1 to {MAX_KEY_BYTES} bytes"))
}

pub(super) fn closed() -> DiskError {
    DiskError::Failed("the data directory is closed".into())
}
