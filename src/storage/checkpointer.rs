//! The thread that moves a full write-ahead log's writes into the engine, and then empties the log.

use std::io;
use std::ops::ControlFlow;
use std::sync::Arc;
use std::sync::mpsc::{Receiver, RecvTimeoutError, Sender};
use std::time::{Duration, Instant};

use super::disk_state::{DiskState, IDLE_TICK};
use super::engine::catch_panic;
use super::wal::Wal;

/// After reclaiming space, the engine is left alone for this many times as long as that took.
const RECLAIM_COOLDOWN_FACTOR: u32 = 10;
const MIN_RETRY_PAUSE: Duration = Duration::from_millis(250);
const MAX_RETRY_PAUSE: Duration = Duration::from_secs(8);

pub(super) struct Checkpointer {
    state: Arc<DiskState>,
    /// The free space that reopening the engine needs.
    opening_bytes: u64,
    /// Whether a call into the engine has failed since it was last opened.
    engine_failed: bool,
}

impl Checkpointer {
    pub fn new(state: Arc<DiskState>, opening_bytes: u64) -> Self {
        Self {
            state,
            opening_bytes,
            engine_failed: false,
        }
    }

    /// Checkpoints each log that arrives, and sends it back empty. Ends when the committer has.
    pub fn run(mut self, full_logs: &Receiver<Wal>, empty_logs: &Sender<Wal>) {
        // Give requests priority. On Linux this affects only the calling thread.
        #[cfg(target_os = "linux")]
        let _ = rustix::process::nice(5);

        let mut may_have_garbage = true;
        let mut reclaim_cooldown = Duration::ZERO;
        loop {
            match full_logs.recv_timeout(IDLE_TICK) {
                Ok(mut log) => {
                    if self.checkpoint_until_done(&mut log, full_logs).is_break() {
                        return;
                    }
                    let _ = empty_logs.send(log);
                    may_have_garbage = true;
                }
                Err(RecvTimeoutError::Timeout) => {
                    if !reclaim_cooldown.is_zero() {
                        reclaim_cooldown = reclaim_cooldown.saturating_sub(IDLE_TICK);
                    } else if may_have_garbage && self.state.space.is_full() {
                        reclaim_cooldown = self.reclaim() * RECLAIM_COOLDOWN_FACTOR;
                        may_have_garbage = false;
                    }
                }
                Err(RecvTimeoutError::Disconnected) => return,
            }
        }
    }

    /// Retries a checkpoint, with backoff, until it succeeds. Breaks if the disk closes first.
    fn checkpoint_until_done(
        &mut self,
        log: &mut Wal,
        full_logs: &Receiver<Wal>,
    ) -> ControlFlow<()> {
        // The active log has the next number, and this one will follow it.
        let next_number = log.number() + 2;
        let mut pause = MIN_RETRY_PAUSE;
        while let Err(error) = self.checkpoint(log, next_number) {
            let earlier_failure = self
                .state
                .checkpoint_failure
                .lock()
                .replace((&error).into());
            if earlier_failure.is_none() {
                tracing::error!(%error, "a checkpoint failed; its writes stay in the log until one succeeds");
            }
            // No log can arrive while we hold the spare, so this is a sleep that ends early only
            // when the disk closes.
            if let Err(RecvTimeoutError::Disconnected) = full_logs.recv_timeout(pause) {
                return ControlFlow::Break(());
            }
            pause = MAX_RETRY_PAUSE.min(pause * 2);
        }

        if self.state.checkpoint_failure.lock().take().is_some() {
            tracing::info!("checkpoints succeed again");
        }
        ControlFlow::Continue(())
    }

    fn checkpoint(&mut self, log: &mut Wal, next_number: u64) -> io::Result<()> {
        let DiskState {
            layers,
            space,
            log_limit,
            ..
        } = &*self.state;
        if self.engine_failed || layers.engine_has_failed() {
            // An engine that has met a full disk still serves reads, but one that fails to reopen
            // does not. So leave it alone until there is room to reopen it.
            space.require(self.opening_bytes)?;
            catch_panic(|| layers.reopen_engine())?;
            self.engine_failed = false;
        }
        if log.weight() > 0 {
            space.require(log.weight() + space.watermark() / 4)?;
        }

        // The engine must have the writes on disk before the log forgets them.
        catch_panic(|| layers.flush_frozen()).inspect_err(|_| self.engine_failed = true)?;
        log.reset(next_number, (*log_limit).max(1 << 20))
    }

    /// Has the engine free the space of deleted values, and returns how long that took. An engine
    /// does so by itself only as it is written to, and a full disk stops the writes.
    fn reclaim(&mut self) -> Duration {
        let DiskState { layers, space, .. } = &*self.state;
        #[expect(
            clippy::disallowed_methods,
            reason = "real files lie outside the simulator"
        )]
        let start = Instant::now();

        // Leave a quarter of the watermark free, as a checkpoint does.
        if let Some(room) = space.free().unwrap_or(0).checked_sub(space.watermark() / 4)
            && let Err(error) = catch_panic(|| layers.reclaim(room))
        {
            tracing::warn!(%error, "cannot give back the space of deleted values");
            self.engine_failed = true;
        }
        start.elapsed()
    }
}
