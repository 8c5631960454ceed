//! A [`Disk`] on real files: a write-ahead log in front of an engine.
//!
//! A commit appends its batch to the active log, syncs that, and enters the batch in a table in memory.
//! When the log is long enough it changes places with a spare one, and a *checkpoint* on another thread
//! moves its table into the engine, syncs the engine, and only then empties the log.
//!
//! So a commit costs one sync whatever the engine, and a batch is atomic because its frame is. After a
//! crash the engine has everything older than the two logs, and perhaps part of the older log. Reading
//! both back into tables covers that part, and the checkpoint is simply done again.

use std::io;
use std::ops::{Bound, ControlFlow};
use std::panic::{AssertUnwindSafe, catch_unwind};
use std::path::Path;
use std::sync::Arc;
use std::sync::mpsc::{self, Receiver, RecvTimeoutError, Sender};
use std::thread::{self, JoinHandle};
use std::time::{Duration, Instant};

use bytes::Bytes;
use futures_util::future::BoxFuture;
use parking_lot::Mutex;
use tokio::sync::oneshot;

use super::disk::is_empty;
use super::engine::{EngineKind, sync_path};
use super::filtered::Filtered;
use super::layers::Layers;
use super::log::Log;
use super::space::Space;
use super::{Direction, Disk, DiskError, DiskSpace, KeyRange, Visitor, Write};

const LOGS: [&str; 2] = ["log.0", "log.1"];
/// fjall takes neither longer keys nor empty ones.
const MAX_KEY_BYTES: usize = u16::MAX as usize;
/// Free space is looked up after so many commits, so many bytes, or so long a silence.
const REFRESH_COMMITS: u32 = 64;
const REFRESH_BYTES: u64 = 1 << 20;
const REFRESH_PAUSE: Duration = Duration::from_millis(500);
/// After reclaiming space, the engine is left alone for so many times as long as that took.
const RECLAIM_REST: u32 = 10;
const FIRST_RETRY_PAUSE: Duration = Duration::from_millis(250);
const LAST_RETRY_PAUSE: Duration = Duration::from_secs(8);

pub struct DurableDisk {
    shared: Arc<Shared>,
    jobs: Sender<Job>,
    threads: Mutex<Vec<JoinHandle<()>>>,
}

struct Shared {
    layers: Layers,
    space: Space,
    /// The weight at which a log is due for a checkpoint.
    log_limit: u64,
    /// Why the checkpoint that is due has not happened.
    checkpoint_failure: Mutex<Option<DiskError>>,
}

enum Job {
    Commit(Arc<[Write]>, oneshot::Sender<Result<(), DiskError>>),
    Stop,
}

impl DurableDisk {
    /// Fills an empty directory with what [`Self::open`] expects.
    pub fn create(store: &Path, kind: EngineKind) -> io::Result<()> {
        LOGS.iter()
            .zip(0..)
            .try_for_each(|(name, number)| Log::create(&store.join(name), number))?;
        Filtered::create(store)?;
        kind.open(store, 0)?;
        sync_path(store)
    }

    pub fn open(
        store: &Path,
        kind: EngineKind,
        cache_bytes: u64,
        log_limit: u64,
    ) -> io::Result<Self> {
        let mut logs = [
            Log::open(&store.join(LOGS[0]))?,
            Log::open(&store.join(LOGS[1]))?,
        ];
        logs.sort_by_key(|(log, _)| log.number());
        let [(older, frozen), (log, active)] = logs;

        let space = Space::open(store)?;
        let opening_bytes = kind.opening_bytes(space.watermark());
        let layers = Layers::new(active, frozen, kind, store, cache_bytes);
        space.lend(opening_bytes, || catch_panic(|| layers.reopen_engine()))?;
        let log_limit = log_limit.min(space.watermark() / 8);
        let shared = Arc::new(Shared {
            layers,
            space,
            log_limit,
            checkpoint_failure: Mutex::default(),
        });
        shared.refresh_space();

        // There are two logs and one commit at a time, which bounds these queues.
        let (jobs, job_queue) = mpsc::channel();
        let (filled, filled_queue) = mpsc::channel();
        let (emptied, spare) = mpsc::channel();
        let _ = filled.send(older);
        let committer = Committer {
            shared: shared.clone(),
            log,
            filled,
            spare,
        };
        let checkpointer = Checkpointer {
            shared: shared.clone(),
            opening_bytes,
            engine_failed: false,
        };
        let threads = vec![
            thread::Builder::new()
                .name("commit".into())
                .spawn(move || committer.run(&job_queue))?,
            thread::Builder::new()
                .name("checkpoint".into())
                .spawn(move || checkpointer.run(&filled_queue, &emptied))?,
        ];
        Ok(Self {
            shared,
            jobs,
            threads: Mutex::new(threads),
        })
    }

    /// Waits for the commit and the checkpoint that are under way. The logs keep the rest.
    pub fn close(&self) {
        let _ = self.jobs.send(Job::Stop);
        for thread in self.threads.lock().drain(..) {
            let _ = thread.join();
        }
        self.shared.layers.close_engine();
    }
}

impl Disk for DurableDisk {
    fn get(&self, key: &[u8]) -> Result<Option<Bytes>, DiskError> {
        if is_storable(key) {
            Ok(self.shared.layers.get(key)?)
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
        if is_empty(range) {
            Ok(())
        } else {
            Ok(self.shared.layers.scan(range, direction, visit)?)
        }
    }

    fn commit(&self, batch: Arc<[Write]>) -> BoxFuture<'static, Result<(), DiskError>> {
        let (reply, outcome) = oneshot::channel();
        let _ = self.jobs.send(Job::Commit(batch, reply));
        Box::pin(async { outcome.await.unwrap_or_else(|_| Err(closed())) })
    }

    fn is_full(&self) -> bool {
        self.shared.space.is_full()
    }

    fn space(&self) -> Option<DiskSpace> {
        Some(DiskSpace {
            free_bytes: self.shared.space.free().ok()?,
            total_bytes: self.shared.space.size().ok()?,
        })
    }
}

impl Shared {
    fn refresh_space(&self) {
        if let Err(error) = self.space.refresh() {
            tracing::debug!(%error, "cannot measure or reserve free space");
        }
    }
}

struct Committer {
    shared: Arc<Shared>,
    log: Log,
    filled: Sender<Log>,
    spare: Receiver<Log>,
}

impl Committer {
    fn run(mut self, jobs: &Receiver<Job>) {
        loop {
            let (weight, mut silent) = (self.log.weight(), false);
            for _ in 0..REFRESH_COMMITS {
                match jobs.recv_timeout(REFRESH_PAUSE) {
                    Ok(Job::Commit(batch, reply)) => drop(reply.send(self.commit(&batch))),
                    Err(RecvTimeoutError::Timeout) => silent = true,
                    Ok(Job::Stop) | Err(RecvTimeoutError::Disconnected) => return,
                }
                if silent || self.log.weight().abs_diff(weight) > REFRESH_BYTES {
                    break;
                }
            }
            self.shared.refresh_space();
            // Do not wait for the next commit: a large batch takes memory, and deletes free space only in
            // the engine.
            let limit = if silent && self.shared.space.is_full() {
                1
            } else {
                self.shared.log_limit
            };
            let _ = self.make_room(limit, Duration::ZERO);
        }
    }

    fn commit(&mut self, batch: &[Write]) -> Result<(), DiskError> {
        // Once in the log, a key that the engine refuses would fail every checkpoint.
        if !batch.iter().all(|(key, _)| is_storable(key)) {
            return Err(bad_key());
        }
        self.keep_pace();
        let limit = self.shared.log_limit;
        while !self.make_room(limit, Duration::from_millis(50))? {
            match self.shared.checkpoint_failure.lock().clone() {
                // Puts have stopped, and this leaves room for deletes however full the log was by then.
                Some(DiskError::Full) if self.log.weight() < limit + limit / 4 => break,
                Some(failure) => return Err(failure),
                None => {}
            }
        }
        if let Err(error) = self.log.append(batch) {
            if DiskError::from(&error) != DiskError::Full {
                return Err(error.into());
            }
            self.shared.space.draw(self.log.room_for(batch))?;
            self.shared.refresh_space();
            self.log.append(batch)?;
        }
        self.shared.layers.apply(batch);
        Ok(())
    }

    /// Lets the log fill no faster than the checkpoint advances. When the engine is the slower one, each
    /// commit then waits a little, and none waits for a whole checkpoint.
    fn keep_pace(&self) {
        let Shared {
            layers,
            log_limit,
            checkpoint_failure,
            ..
        } = &*self.shared;
        let room = log_limit.saturating_sub(self.log.weight());
        while layers.backlog() / 4 * 3 > room && checkpoint_failure.lock().is_none() {
            thread::sleep(Duration::from_millis(1));
        }
    }

    /// Hands the log to the checkpointer once it weighs `limit`. False if that still has the other one.
    fn make_room(&mut self, limit: u64, patience: Duration) -> Result<bool, DiskError> {
        if self.log.weight() < limit {
            return Ok(true);
        }
        let spare = match self.spare.recv_timeout(patience) {
            Ok(spare) => spare,
            Err(RecvTimeoutError::Timeout) => return Ok(false),
            Err(RecvTimeoutError::Disconnected) => return Err(closed()),
        };
        self.shared.layers.freeze();
        let _ = self.filled.send(std::mem::replace(&mut self.log, spare));
        Ok(true)
    }
}

struct Checkpointer {
    shared: Arc<Shared>,
    opening_bytes: u64,
    engine_failed: bool,
}

impl Checkpointer {
    fn run(mut self, filled: &Receiver<Log>, emptied: &Sender<Log>) {
        // Requests come first. On Linux this affects only the calling thread.
        #[cfg(target_os = "linux")]
        let _ = rustix::process::nice(5);
        let (mut has_garbage, mut rest) = (true, Duration::ZERO);
        loop {
            match filled.recv_timeout(REFRESH_PAUSE) {
                Ok(mut log) => {
                    if self.checkpoint_until_done(&mut log, filled).is_break() {
                        return;
                    }
                    let _ = emptied.send(log);
                    has_garbage = true;
                }
                Err(RecvTimeoutError::Timeout) if !rest.is_zero() => {
                    rest = rest.saturating_sub(REFRESH_PAUSE)
                }
                Err(RecvTimeoutError::Timeout) if has_garbage && self.shared.space.is_full() => {
                    (has_garbage, rest) = (false, self.reclaim() * RECLAIM_REST);
                }
                Err(RecvTimeoutError::Timeout) => {}
                Err(RecvTimeoutError::Disconnected) => return,
            }
        }
    }

    /// Breaks if the disk closes first.
    fn checkpoint_until_done(&mut self, log: &mut Log, filled: &Receiver<Log>) -> ControlFlow<()> {
        let (number, mut pause) = (log.number() + 2, FIRST_RETRY_PAUSE);
        while let Err(error) = self.checkpoint(log, number) {
            if self
                .shared
                .checkpoint_failure
                .lock()
                .replace((&error).into())
                .is_none()
            {
                tracing::error!(%error, "a checkpoint failed; its writes stay in the log until one succeeds");
            }
            // We hold the only log that could arrive, so this ends early only when the disk closes.
            if let Err(RecvTimeoutError::Disconnected) = filled.recv_timeout(pause) {
                return ControlFlow::Break(());
            }
            pause = LAST_RETRY_PAUSE.min(pause * 2);
        }
        if self.shared.checkpoint_failure.lock().take().is_some() {
            tracing::info!("checkpoints succeed again");
        }
        ControlFlow::Continue(())
    }

    /// An engine tidies up as it is written to, and a full disk stops the writes. Returns the time taken.
    fn reclaim(&mut self) -> Duration {
        let Shared { layers, space, .. } = &*self.shared;
        #[expect(
            clippy::disallowed_methods,
            reason = "real files lie outside the simulator"
        )]
        let start = Instant::now();
        // As much stays free as a checkpoint leaves.
        if let Some(room) = space.free().unwrap_or(0).checked_sub(space.watermark() / 4)
            && let Err(error) = catch_panic(|| layers.reclaim(room))
        {
            tracing::warn!(%error, "cannot give back the space of deleted values");
            self.engine_failed = true;
        }
        start.elapsed()
    }

    fn checkpoint(&mut self, log: &mut Log, next_number: u64) -> io::Result<()> {
        let Shared {
            layers,
            space,
            log_limit,
            ..
        } = &*self.shared;
        if self.engine_failed || layers.engine_has_failed() {
            // An engine that has met a full disk still serves reads, and one that cannot reopen does not.
            // So it is left alone until there is room.
            space.require(self.opening_bytes)?;
            catch_panic(|| layers.reopen_engine())?;
            self.engine_failed = false;
        }
        if log.weight() > 0 {
            space.require(log.weight() + space.watermark() / 4)?;
        }
        catch_panic(|| layers.absorb()).inspect_err(|_| self.engine_failed = true)?;
        log.restart(next_number, (*log_limit).max(1 << 20))
    }
}

/// Engines answer some failures of the disk with a panic.
fn catch_panic(act: impl FnOnce() -> io::Result<()>) -> io::Result<()> {
    catch_unwind(AssertUnwindSafe(act))
        .unwrap_or_else(|_| Err(io::Error::other("the engine panicked")))
}

fn is_storable(key: &[u8]) -> bool {
    (1..=MAX_KEY_BYTES).contains(&key.len())
}

fn bad_key() -> DiskError {
    DiskError::Failed(format!("a stored key must have 1 to {MAX_KEY_BYTES} bytes"))
}

fn closed() -> DiskError {
    DiskError::Failed("the data directory is closed".into())
}
