//! The thread that gives back the space of removed and overwritten values when writes are few.
//!
//! A busy disk does that as it goes: its logs fill, checkpoints follow, and the engine compacts.
//! When the writes stop, the last removals would stay in the log, and the engine's garbage would
//! stay with them. So once the disk is *calm*, this thread
//!
//! 1. asks for an early checkpoint, if the log's writes would free enough to be worth one,
//! 2. lets the engine reclaim its garbage, and
//! 3. has the logs' files trimmed.
//!
//! It is not the checkpointer's thread, so that a long compaction holds up no commit if the writes
//! come back.

use std::sync::Arc;
use std::sync::atomic::Ordering::Relaxed;
use std::sync::mpsc::{Receiver, RecvTimeoutError};
use std::time::{Duration, Instant};

use super::disk_state::{DiskState, lower_thread_priority};
use super::engine::{Progress, Urgency, catch_panic};
use super::log_survey::LogSurvey;

const TICK: Duration = Duration::from_secs(1);
/// The disk is calm after [`CALM_TICKS`] in a row that each committed less than this weight.
const CALM_WEIGHT: u64 = 1 << 20;
const CALM_TICKS: u32 = 3;
/// The logs are trimmed only below this weight in a tick, since a sync that grows a file is slower.
const TRIM_WEIGHT: u64 = 128 << 10;
/// The least time between early checkpoints. Each one adds a table that fjall must merge.
const CHECKPOINT_SPACING: Duration = Duration::from_secs(20);
/// On a full disk any garbage is worth a compaction, so the engine then rests for this many times
/// as long as that took.
const FULL_DISK_REST_FACTOR: u32 = 10;

pub(super) struct Reclaimer {
    state: Arc<DiskState>,
    survey: LogSurvey,
    calm_ticks: u32,
    /// The time until an early checkpoint is allowed.
    checkpoint_rest: Duration,
    /// The time until the engine may reclaim.
    engine_rest: Duration,
}

impl Reclaimer {
    pub fn new(state: Arc<DiskState>) -> Self {
        Self {
            state,
            survey: LogSurvey::default(),
            calm_ticks: 0,
            checkpoint_rest: Duration::ZERO,
            engine_rest: Duration::ZERO,
        }
    }

    /// Runs until the sender of `closed` is dropped.
    pub fn run(mut self, closed: &Receiver<()>) {
        lower_thread_priority();
        while let Err(RecvTimeoutError::Timeout) = closed.recv_timeout(TICK) {
            self.tick();
        }
    }

    fn tick(&mut self) {
        self.checkpoint_rest = self.checkpoint_rest.saturating_sub(TICK);
        self.engine_rest = self.engine_rest.saturating_sub(TICK);
        let recent_weight = self.state.recent_weight.swap(0, Relaxed);
        self.calm_ticks = if recent_weight < CALM_WEIGHT {
            CALM_TICKS.min(self.calm_ticks + 1)
        } else {
            0
        };

        if self.state.space.is_full() {
            // The logs stay as long as they are, since deletes may need their blocks.
            self.reclaim(Urgency::DiskFull);
        } else if self.calm_ticks == CALM_TICKS {
            self.checkpoint_if_worthwhile(recent_weight);
            if recent_weight < TRIM_WEIGHT {
                self.state.trim_wanted.store(true, Relaxed);
            }
            self.reclaim(Urgency::Routine);
        }
    }

    fn checkpoint_if_worthwhile(&mut self, recent_weight: u64) {
        if !self.checkpoint_rest.is_zero() {
            return;
        }
        let state = &self.state;
        let log_weight = state.log_weight.load(Relaxed);
        if self
            .survey
            .is_worth_a_checkpoint(&state.layers, log_weight, recent_weight)
        {
            state.checkpoint_wanted.store(true, Relaxed);
            self.checkpoint_rest = CHECKPOINT_SPACING;
        }
    }

    fn reclaim(&mut self, urgency: Urgency) {
        let state = &self.state;
        if !self.engine_rest.is_zero() || state.engine_failed.load(Relaxed) {
            return;
        }
        // Leave a quarter of the watermark free, for a checkpoint.
        let free = state.space.free().unwrap_or(0);
        let Some(room) = free.checked_sub(state.space.watermark() / 4) else {
            return;
        };

        #[expect(
            clippy::disallowed_methods,
            reason = "real files lie outside the simulator"
        )]
        let start = Instant::now();
        match catch_panic(|| state.layers.reclaim(room, urgency)) {
            Ok(Progress::Done) if urgency == Urgency::DiskFull => {
                self.engine_rest = start.elapsed() * FULL_DISK_REST_FACTOR;
            }
            Ok(_) => {}
            Err(error) => {
                tracing::warn!(%error, "cannot give back the space of deleted values");
                state.engine_failed.store(true, Relaxed);
            }
        }
    }
}
