//! The interface to the clock, randomness and tasks, and a node's handle on it.

use std::sync::{Arc, mpsc};
use std::time::Duration;

use futures_util::future::BoxFuture;
use tokio::runtime::Handle;
use tokio::sync::oneshot;
use tokio::time::Instant;

use super::mark::{Bug, Mark};
use super::time_source::{TimeSource, TimeSourceCell};
use super::waits::{WaitingWork, Waits};
use crate::protocol::WallTime;

/// What differs between a real process and a simulated one, apart from the network and the disk.
pub trait Host: Send + Sync + 'static {
    /// The wall clock. It may be wrong, and may jump in either direction.
    fn wall(&self) -> WallTime;

    fn random(&self) -> u64;

    /// Runs a task until it ends or the node stops. Every task of a node starts here.
    fn spawn(&self, task: BoxFuture<'static, ()>);

    /// Runs work that keeps a processor busy. A real process gives it a thread, so that tasks go on.
    fn compute(&self, work: Box<dyn FnOnce() + Send>) {
        work();
    }

    /// As [`Self::compute`], for work that has to wait for futures. Those are run by the one that this
    /// returns, which ends with the work.
    ///
    /// Here the work and the node's tasks take strict turns, so that a run can be repeated.
    fn compute_with_waits(&self, work: WaitingWork) -> BoxFuture<'static, ()> {
        let (hand_over, futures) = mpsc::channel();
        let runtime = Handle::current();
        Box::pin(async move {
            std::thread::spawn(move || {
                let _clock = runtime.enter();
                work(Waits::new(move |future| _ = hand_over.send(future)));
            });
            while let Ok(future) = futures.recv() {
                future.await;
            }
        })
    }

    /// Records that a rare branch was taken.
    fn mark(&self, _mark: Mark) {}

    /// Whether the simulator planted this bug. Only builds with `--cfg planted_bugs` ask.
    fn planted(&self, _bug: Bug) -> bool {
        false
    }
}

/// A node's handle on its [`Host`].
#[derive(Clone)]
pub struct Env(Arc<Shared>);

struct Shared {
    host: Arc<dyn Host>,
    time_source: TimeSourceCell,
}

impl Env {
    pub fn new(host: Arc<dyn Host>) -> Self {
        let time_source = TimeSourceCell::new();
        Self(Arc::new(Shared { host, time_source }))
    }

    /// Monotonic time. It is tokio's, which the simulator pauses and advances.
    pub fn now(&self) -> Instant {
        Instant::now()
    }

    /// The time by which the node judges expiry and dates its writes. In a cluster of three or more
    /// it is the agreed time, or [`WallTime::UNKNOWN`] until the node has learnt that.
    pub fn wall(&self) -> WallTime {
        self.wall_at(self.now())
    }

    /// [`Self::wall`], for a caller that has just read [`Self::now`].
    #[inline]
    pub fn wall_at(&self, now: Instant) -> WallTime {
        match self.time_source(now) {
            TimeSource::Agreed(time) => time,
            // A clock that was reset to 1970 must not pass for an unknown time.
            TimeSource::OwnClock => self.own_clock().max(WallTime(1)),
            TimeSource::Unknown => WallTime::UNKNOWN,
        }
    }

    /// The machine's wall clock, which may be wrong by years.
    pub fn own_clock(&self) -> WallTime {
        self.0.host.wall()
    }

    pub fn knows_time(&self) -> bool {
        !self.0.time_source.is_unknown()
    }

    pub fn time_source(&self, now: Instant) -> TimeSource {
        self.0.time_source.get(now)
    }

    pub fn set_time_source(&self, source: TimeSource, now: Instant) {
        self.0.time_source.set(source, now);
    }

    pub fn random(&self) -> u64 {
        self.0.host.random()
    }

    pub fn spawn(&self, task: impl Future<Output = ()> + Send + 'static) {
        self.0.host.spawn(Box::pin(task));
    }

    /// Runs long work that does no I/O, without holding up other tasks. `None` if it panics.
    pub async fn compute<T: Send + 'static>(
        &self,
        work: impl FnOnce() -> T + Send + 'static,
    ) -> Option<T> {
        let (sender, result) = oneshot::channel();
        self.0
            .host
            .compute(Box::new(move || _ = sender.send(work())));
        result.await.ok()
    }

    /// As [`Self::compute`], for work that has to wait for futures.
    pub async fn compute_with_waits<T: Send + 'static>(
        &self,
        work: impl FnOnce(Waits) -> T + Send + 'static,
    ) -> Option<T> {
        let (sender, mut result) = oneshot::channel();
        let work = Box::new(move |waits: Waits| {
            // The host learns that the work has ended when the last copy is dropped.
            let _ = sender.send(work(waits.clone()));
        });
        self.0.host.compute_with_waits(work).await;
        result.try_recv().ok()
    }

    /// A random time from half to one and a half times `mean`, so that nodes do not act in
    /// lockstep.
    pub fn about(&self, mean: Duration) -> Duration {
        mean / 2 + mean * (self.random() % 1024) as u32 / 1024
    }

    /// Sleeps for `mean`, with the jitter of [`Self::about`].
    pub async fn sleep_about(&self, mean: Duration) {
        tokio::time::sleep(self.about(mean)).await;
    }

    pub fn mark(&self, mark: Mark) {
        self.0.host.mark(mark);
    }

    /// Whether the simulator planted this bug. Always false in an ordinary build, so the
    /// faulty branch is compiled out.
    #[inline]
    pub fn planted(&self, bug: Bug) -> bool {
        cfg!(planted_bugs) && self.0.host.planted(bug)
    }
}
