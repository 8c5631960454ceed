//! Decides when each request is sent, and from when it is timed.

use std::sync::Arc;
use std::sync::atomic::Ordering::Relaxed;
use std::sync::atomic::{AtomicBool, AtomicU64};
use std::time::{Duration, SystemTime};

use parking_lot::Mutex;
use tokio::task::JoinSet;
use tokio::time::{Instant, sleep, sleep_until, timeout};
use tokio_util::sync::CancellationToken;

use super::report::{Recorder, Report};
use super::session::{REQUEST_TIMEOUT, Session, timed_out};
use super::workload::Workload;

/// How long after the end a run that is behind its schedule may go on catching up.
const OVERTIME: Duration = Duration::from_secs(2);
/// Keeps a worker from spinning on a refused connection.
const PAUSE_AFTER_FAILURE: Duration = Duration::from_millis(10);
/// A run that has no time limit ends after this many failures.
const MAX_FAILURES: u64 = 1000;

pub(super) struct Progress {
    pub elapsed: Duration,
    /// The requests that have ended, including those that failed.
    pub requests: u64,
    pub failed: u64,
}

pub(super) struct Pace {
    /// Requests per second. Without it, a request is due when a worker is free.
    pub rate: Option<u32>,
    pub requests: Option<u64>,
    pub duration: Option<Duration>,
}

pub(super) struct Run {
    workload: Workload,
    pace: Pace,
    start: Instant,
    /// The number of the next request.
    next: AtomicU64,
    is_cut_short: AtomicBool,
    wake_sleepers: CancellationToken,
    recorder: Mutex<Recorder>,
}

impl Run {
    #[expect(
        clippy::disallowed_methods,
        reason = "lets a reader line the timeline up with other events"
    )]
    pub fn new(workload: Workload, mut pace: Pace, interval: Duration) -> Arc<Self> {
        if let (Some(rate), Some(duration)) = (pace.rate, pace.duration) {
            pace.requests = Some((duration.as_millis() as u64 * u64::from(rate)).div_ceil(1000));
        }
        Arc::new(Self {
            workload,
            pace,
            recorder: Mutex::new(Recorder::new(SystemTime::now(), interval)),
            start: Instant::now(),
            next: AtomicU64::new(0),
            is_cut_short: AtomicBool::new(false),
            wake_sleepers: CancellationToken::new(),
        })
    }

    pub async fn drive(self: Arc<Self>, sessions: Vec<impl Session>) -> Report {
        let workers = sessions
            .into_iter()
            .map(|session| self.clone().work(session));
        JoinSet::from_iter(workers).join_all().await;

        let Progress {
            mut elapsed,
            requests: sent,
            ..
        } = self.progress();
        let mut unsent = 0;
        if !self.is_cut_short.load(Relaxed) {
            unsent = self.pace.requests.map_or(0, |planned| planned - sent);
            elapsed = elapsed.max(self.pace.duration.unwrap_or_default());
        }
        self.recorder.lock().report(elapsed, unsent)
    }

    /// Lets the requests in flight finish, and sends no more.
    pub fn stop(&self) {
        self.is_cut_short.store(true, Relaxed);
        self.wake_sleepers.cancel();
    }

    pub fn progress(&self) -> Progress {
        let recorder = self.recorder.lock();
        Progress {
            elapsed: self.start.elapsed(),
            requests: recorder.requests(),
            failed: recorder.failed(),
        }
    }

    async fn work(self: Arc<Self>, mut session: impl Session) {
        let mut rng = rand::make_rng();
        while let Some((number, due)) = self.next_due().await {
            let operation = self.workload.operation(number, &mut rng);
            let kind = operation.kind();
            let result = timeout(REQUEST_TIMEOUT, session.execute(operation))
                .await
                .unwrap_or_else(|_| Err(timed_out()));
            let has_failed = result.is_err();
            self.recorder
                .lock()
                .record(kind, due - self.start, due.elapsed(), result);
            if has_failed {
                if self.pace.duration.is_none() && self.progress().failed >= MAX_FAILURES {
                    self.stop();
                }
                sleep(PAUSE_AFTER_FAILURE).await;
            }
        }
    }

    /// Waits until the next request is due, and returns its number and that time. If all workers
    /// were busy then, the time is in the past.
    async fn next_due(&self) -> Option<(u64, Instant)> {
        let number = self.next.fetch_add(1, Relaxed);
        let now = Instant::now();
        let overtime = if self.pace.rate.is_some() {
            OVERTIME
        } else {
            Duration::ZERO
        };
        let all_sent = self.pace.requests.is_some_and(|planned| number >= planned);
        let out_of_time = self
            .pace
            .duration
            .is_some_and(|duration| now >= self.start + duration + overtime);
        if self.is_cut_short.load(Relaxed) || all_sent || out_of_time {
            return None;
        }
        let Some(rate) = self.pace.rate else {
            return Some((number, now));
        };
        let due = self.start + Duration::from_secs(number) / rate;
        if due > now {
            self.wake_sleepers
                .run_until_cancelled(sleep_until(due))
                .await?;
        }
        Some((number, due))
    }
}
