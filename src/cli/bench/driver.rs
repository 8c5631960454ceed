//! When to ask, and from when a request is timed.

use std::sync::Arc;
use std::sync::atomic::Ordering::Relaxed;
use std::sync::atomic::{AtomicBool, AtomicU64};
use std::time::{Duration, SystemTime};

use parking_lot::Mutex;
use tokio::task::JoinSet;
use tokio::time::{Instant, sleep, sleep_until, timeout};
use tokio_util::sync::CancellationToken;

use super::report::{Report, Tally};
use super::workload::{Operation, Workload};
use crate::{Code, Error};

/// Twice a node's own deadline, so that the node gets to name the cause.
pub(super) const PATIENCE: Duration = Duration::from_secs(10);
/// How long after the end a run that is behind its schedule may go on catching up.
const OVERTIME: Duration = Duration::from_secs(2);
/// Keeps a worker from spinning on a refused connection.
const PAUSE_AFTER_FAILURE: Duration = Duration::from_millis(10);
/// Ends a run that has no time limit.
const MAX_FAILURES: u64 = 1000;

/// One worker's way to the cluster.
pub(super) trait Session: Send + 'static {
    fn ask(&mut self, operation: Operation) -> impl Future<Output = Result<Answer, Error>> + Send;
}

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub(super) enum Answer {
    Done,
    Missing,
    Siblings,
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
    tally: Mutex<Tally>,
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
            tally: Mutex::new(Tally::new(SystemTime::now(), interval)),
            start: Instant::now(),
            next: AtomicU64::new(0),
            is_cut_short: AtomicBool::new(false),
            wake_sleepers: CancellationToken::new(),
        })
    }

    pub async fn drive(self: Arc<Self>, sessions: Vec<impl Session>) -> Report {
        JoinSet::from_iter(
            sessions
                .into_iter()
                .map(|session| self.clone().work(session)),
        )
        .join_all()
        .await;
        let (mut elapsed, sent, _) = self.progress();
        let mut unsent = 0;
        if !self.is_cut_short.load(Relaxed) {
            unsent = self.pace.requests.map_or(0, |planned| planned - sent);
            elapsed = elapsed.max(self.pace.duration.unwrap_or_default());
        }
        self.tally.lock().report(elapsed, unsent)
    }

    /// Lets the requests in flight finish, and sends no more.
    pub fn stop(&self) {
        self.is_cut_short.store(true, Relaxed);
        self.wake_sleepers.cancel();
    }

    /// The time so far, the requests that have ended, and how many of them failed.
    pub fn progress(&self) -> (Duration, u64, u64) {
        let (requests, failed) = self.tally.lock().counts();
        (self.start.elapsed(), requests, failed)
    }

    async fn work(self: Arc<Self>, mut session: impl Session) {
        let mut rng = rand::make_rng();
        while let Some((number, due)) = self.next_due().await {
            let operation = self.workload.operation(number, &mut rng);
            let is_write = operation.value.is_some();
            let result = timeout(PATIENCE, session.ask(operation))
                .await
                .unwrap_or_else(|_| Err(silence()));
            let has_failed = result.is_err();
            self.tally
                .lock()
                .record(is_write, due - self.start, due.elapsed(), result);
            if has_failed {
                if self.pace.duration.is_none() && self.progress().2 >= MAX_FAILURES {
                    self.stop();
                }
                sleep(PAUSE_AFTER_FAILURE).await;
            }
        }
    }

    /// Waits for the next request's turn. If all workers were busy then, its time is in the past.
    async fn next_due(&self) -> Option<(u64, Instant)> {
        let (number, now) = (self.next.fetch_add(1, Relaxed), Instant::now());
        let overtime = if self.pace.rate.is_some() {
            OVERTIME
        } else {
            Duration::ZERO
        };
        if self.is_cut_short.load(Relaxed)
            || self.pace.requests.is_some_and(|planned| number >= planned)
            || self
                .pace
                .duration
                .is_some_and(|duration| now >= self.start + duration + overtime)
        {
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

pub(super) fn silence() -> Error {
    Error::new(
        Code::DeadlinePassed,
        format!("no answer within {PATIENCE:?}"),
    )
}
