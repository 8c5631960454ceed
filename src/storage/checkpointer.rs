//! The thread that moves a full write-ahead log's writes into the engine, and then empties the log.

use std::io;
use std::ops::ControlFlow;
use std::sync::Arc;
use std::sync::atomic::Ordering::Relaxed;
use std::sync::mpsc::{Receiver, RecvTimeoutError, Sender};
use std::time::Duration;

use super::disk_state::{DiskState, lower_thread_priority};
use super::engine::catch_panic;
use super::wal::Wal;

const MIN_RETRY_PAUSE: Duration = Duration::from_millis(250);
const MAX_RETRY_PAUSE: Duration = Duration::from_secs(8);

pub(super) struct Checkpointer {
    state: Arc<DiskState>,
    /// The free space that reopening the engine needs.
    opening_bytes: u64,
}

impl Checkpointer {
    pub fn new(state: Arc<DiskState>, opening_bytes: u64) -> Self {
        Self {
            state,
            opening_bytes,
        }
    }

    /// Checkpoints each log that arrives, and sends it back empty. Ends when the committer has.
    pub fn run(self, full_logs: &Receiver<Wal>, empty_logs: &Sender<Wal>) {
        lower_thread_priority();
        while let Ok(mut log) = full_logs.recv() {
            if self.checkpoint_until_done(&mut log, full_logs).is_break() {
                return;
            }
            let _ = empty_logs.send(log);
        }
    }

    /// Retries a checkpoint, with backoff, until it succeeds. Breaks if the disk closes first.
    fn checkpoint_until_done(&self, log: &mut Wal, full_logs: &Receiver<Wal>) -> ControlFlow<()> {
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

    fn checkpoint(&self, log: &mut Wal, next_number: u64) -> io::Result<()> {
        let DiskState {
            layers,
            space,
            log_limit,
            engine_failed,
            ..
        } = &*self.state;
        if engine_failed.load(Relaxed) || layers.engine_has_failed() {
            // An engine that has met a full disk still serves reads, but one that fails to reopen
            // does not. So leave it alone until there is room to reopen it.
            space.require(self.opening_bytes)?;
            catch_panic(|| layers.reopen_engine())?;
            engine_failed.store(false, Relaxed);
        }
        if log.weight() > 0 {
            space.require(log.weight() + space.watermark() / 4)?;
        }

        // The engine must have the writes on disk before the log forgets them.
        catch_panic(|| layers.flush_frozen())
            .inspect_err(|_| engine_failed.store(true, Relaxed))?;
        log.reset(next_number, (*log_limit).max(1 << 20))
    }
}
