//! One life of a node, from its start to its crash: its tasks, its clock and its randomness.

use std::cell::Cell;
use std::panic::{self, AssertUnwindSafe};
use std::sync::atomic::{AtomicI64, Ordering::Relaxed};
use std::sync::{Arc, Once};
use std::task::{Context, Poll, Waker};
use std::time::Duration;

use futures_util::future::BoxFuture;
use parking_lot::Mutex;
use ringkv::internal::{
    Access, AnonymousAccess, Bug, Core, Host, InFlight, Mark, Request, Response, Secret, Service,
    Style, WallTime, resp,
};
use tokio::io::DuplexStream;
use tokio::sync::oneshot;
use tokio::task::JoinSet;

use super::Journal;
use super::samples;
use super::watched::Watched;
use crate::rng::Rng;
use crate::violation::Promise;

/// The wall clock at the start of every run, in microseconds: the first moment of 2030.
pub const START_WALL_TIME: u64 = 1_893_456_000_000_000;
/// The cluster secret, with which a Redis client logs in.
pub const SECRET: &str = "the-secret-of-every-simulated-cluster";
/// How many bytes a connection holds each way.
const SOCKET_BUFFER: usize = 1 << 20;
/// How long a node that is asked to stop may take, before its power is cut.
const STOP_TIMEOUT: Duration = Duration::from_secs(30);
/// A node that is polled this often while no time passes is spinning.
const MAX_POLLS_AT_ONCE: u32 = 1 << 20;

thread_local! {
    static IN_NODE: Cell<bool> = const { Cell::new(false) };
    static PANIC: Cell<Option<String>> = const { Cell::new(None) };
}

/// The [`Host`] of one simulated node.
#[derive(Clone)]
pub struct Process(Arc<Inner>);

/// Why a request has no answer.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Unanswered {
    /// The node was not running, so nothing was sent.
    NotRunning,
    /// The node crashed during the request.
    Crashed,
    /// The node was paused during the request, and may yet carry it out.
    Paused,
    /// The node ran all along, and let its own deadline pass.
    Hung,
}

struct Inner {
    name: String,
    journal: Arc<Journal>,
    rng: Rng,
    /// Microseconds by which the machine's wall clock is off.
    skew: Arc<AtomicI64>,
    bug: Option<Bug>,
    span: tracing::Span,
    /// The clients' requests and connections, as a real node's listeners count them.
    in_flight: InFlight,
    state: Mutex<State>,
}

#[derive(Default)]
struct State {
    node: Option<Arc<Watched>>,
    access: Option<Access>,
    redis: Option<resp::Server>,
    tasks: JoinSet<()>,
    dead: bool,
    /// While paused, the tasks that would have run.
    paused_tasks: Option<Vec<Waker>>,
    resumed_at: Duration,
    polls: u32,
    /// The time at the last check for spinning.
    last_progress: Duration,
}

/// Keeps the message and location of a node's panic for the run's verdict, in place of printing it.
pub fn capture_panics() {
    static HOOK: Once = Once::new();
    HOOK.call_once(|| {
        let usual = panic::take_hook();
        panic::set_hook(Box::new(move |info| {
            if IN_NODE.get() {
                PANIC.set(Some(info.to_string().replace('\n', " ")))
            } else {
                usual(info)
            }
        }));
    });
}

impl Process {
    pub fn new(
        name: &str,
        journal: Arc<Journal>,
        rng: Rng,
        skew: Arc<AtomicI64>,
        bug: Option<Bug>,
    ) -> Self {
        let span = tracing::error_span!(parent: None, "node", name = %name);
        Self(Arc::new(Inner {
            name: name.to_owned(),
            journal,
            rng,
            skew,
            bug,
            span,
            in_flight: InFlight::default(),
            state: Mutex::default(),
        }))
    }

    pub fn run(&self, task: impl Future<Output = ()> + Send + 'static) {
        self.spawn(Box::pin(task));
    }

    /// Records that the node has started, and takes requests.
    pub fn serve(&self, core: Arc<Core>, is_limited: bool) {
        let node = Arc::new(Watched {
            name: self.0.name.clone(),
            core: core.clone(),
            journal: self.0.journal.clone(),
            is_limited,
        });
        let access = Access::new(
            node.clone(),
            Secret::new(SECRET).expect("the secret is well formed"),
            [127, 0, 0, 1].into(),
            AnonymousAccess::OnlyOnLoopback,
        );
        let mut state = self.0.state.lock();
        state.access = Some(access.clone());
        state.redis = Some(core.redis_server(access));
        state.node = Some(node);
    }

    /// `None` while the node starts or stops, and once it is dead.
    pub fn core(&self) -> Option<Arc<Core>> {
        let core = self.node()?.core.clone();
        (!self.0.in_flight.is_closed()).then_some(core)
    }

    fn node(&self) -> Option<Arc<Watched>> {
        self.0.state.lock().node.clone()
    }

    /// Runs a request as one of the node's own tasks, so that it crashes and pauses with the node.
    pub async fn ask(
        &self,
        request: Request,
        timeout: Duration,
    ) -> Result<Result<Response, ringkv::Error>, Unanswered> {
        let node = self.node().ok_or(Unanswered::NotRunning)?;
        samples::offer("request", &request, Style::Named);
        let answer = self
            .answer(async move { node.call(request).await }, timeout)
            .await;
        if let Ok(Ok(response)) = &answer {
            samples::offer("response", response, Style::Named);
        }
        answer
    }

    /// As [`Self::ask`], behind the check of rights that a listener on loopback makes.
    pub async fn ask_with_token(
        &self,
        token: Option<String>,
        request: Request,
        timeout: Duration,
    ) -> Result<Result<Response, ringkv::Error>, Unanswered> {
        let access = self.0.state.lock().access.clone();
        let access = access.ok_or(Unanswered::NotRunning)?;
        let caller = access.identify(token.as_deref());
        self.answer(async move { access.call(caller, request).await }, timeout)
            .await
    }

    async fn answer<T: Send + 'static>(
        &self,
        call: impl Future<Output = T> + Send + 'static,
        timeout: Duration,
    ) -> Result<T, Unanswered> {
        let under_way = self.0.in_flight.admit().or(Err(Unanswered::NotRunning))?;
        let began = self.0.journal.now();
        let (answer, answered) = oneshot::channel();
        self.run(async move {
            let _ = answer.send(call.await);
            drop(under_way);
        });
        match tokio::time::timeout(timeout, answered).await {
            Ok(answer) => answer.map_err(|_| Unanswered::Crashed),
            Err(_) => Err(self.why_silent_since(began)),
        }
    }

    /// Opens a connection to the node's Redis server, whose end crashes and pauses with the node.
    pub fn connect_redis(&self) -> Option<DuplexStream> {
        let server = self.0.state.lock().redis.clone()?;
        let (client_end, server_end) = tokio::io::duplex(SOCKET_BUFFER);
        let under_way = self.0.in_flight.admit().ok()?;
        self.run(async move {
            let _ = server.converse(server_end).await;
            drop(under_way);
        });
        Some(client_end)
    }

    /// Why a request that was sent at this time has no answer.
    pub fn why_silent_since(&self, began: Duration) -> Unanswered {
        if self.is_dead() {
            Unanswered::Crashed
        } else if self.is_paused() || self.0.state.lock().resumed_at > began {
            Unanswered::Paused
        } else {
            Unanswered::Hung
        }
    }

    /// Lets the node shut down cleanly, as it does on a signal. Tells whether it did so in time.
    pub async fn drain(&self) -> bool {
        let Some(node) = self.node().filter(|_| !self.is_paused()) else {
            return false;
        };
        let in_flight = self.0.in_flight.clone();
        let (done, drained) = oneshot::channel();
        self.run(async move {
            node.core.drain(in_flight.drain()).await;
            let _ = done.send(());
        });
        matches!(
            tokio::time::timeout(STOP_TIMEOUT, drained).await,
            Ok(Ok(()))
        )
    }

    /// Drops all tasks, wherever they are.
    pub fn kill(&self) {
        let dead = State {
            dead: true,
            ..State::default()
        };
        let old_state = std::mem::replace(&mut *self.0.state.lock(), dead);
        // Only now that the lock is released: a destructor may call back into the process.
        drop(old_state);
    }

    /// Stops polling the node's tasks, as `SIGSTOP` would.
    pub fn pause(&self) {
        self.0.state.lock().paused_tasks.get_or_insert_default();
    }

    pub fn resume(&self) {
        let mut state = self.0.state.lock();
        if let Some(wakers) = state.paused_tasks.take() {
            state.resumed_at = self.0.journal.now();
            // A resumed process finds timers and messages due together, in no particular order.
            self.0
                .rng
                .shuffled(wakers)
                .into_iter()
                .for_each(Waker::wake);
        }
    }

    pub fn is_dead(&self) -> bool {
        self.0.state.lock().dead
    }

    pub fn is_paused(&self) -> bool {
        self.0.state.lock().paused_tasks.is_some()
    }

    /// A time before which every task that was ready has run.
    pub fn ran_until(&self) -> Duration {
        let now = self.0.journal.now();
        if self.is_paused() || self.0.state.lock().resumed_at == now {
            Duration::ZERO
        } else {
            now
        }
    }

    /// Polls one of the node's tasks, unless the process is dead or paused. A task that panics or
    /// spins fails the run.
    fn poll(&self, task: &mut BoxFuture<'static, ()>, cx: &mut Context) -> Poll<()> {
        let mut state = self.0.state.lock();
        if state.dead {
            return Poll::Ready(());
        }
        if let Some(wakers) = &mut state.paused_tasks {
            wakers.push(cx.waker().clone());
            return Poll::Pending;
        }
        state.polls += 1;
        if state.polls.is_multiple_of(MAX_POLLS_AT_ONCE) {
            let now = self.0.journal.now();
            if std::mem::replace(&mut state.last_progress, now) == now {
                return self.fail("spins without waiting for anything");
            }
        }
        drop(state);
        let _span = self.0.span.enter();
        IN_NODE.set(true);
        let polled = panic::catch_unwind(AssertUnwindSafe(|| task.as_mut().poll(cx)));
        IN_NODE.set(false);
        polled.unwrap_or_else(|_| self.fail(&PANIC.take().unwrap_or_else(|| "panicked".into())))
    }

    fn fail(&self, how: &str) -> Poll<()> {
        self.0
            .journal
            .fail(Promise::KeepsRunning.broken(format!("{} {how}", self.0.name)));
        Poll::Ready(())
    }
}

impl Host for Process {
    fn wall(&self) -> WallTime {
        let true_time = START_WALL_TIME + self.0.journal.now().as_micros() as u64;
        WallTime(true_time.saturating_add_signed(self.0.skew.load(Relaxed)))
    }

    fn random(&self) -> u64 {
        self.0.rng.word()
    }

    fn spawn(&self, mut task: BoxFuture<'static, ()>) {
        let mut state = self.0.state.lock();
        if state.dead {
            return;
        }
        // Forget the tasks that have finished.
        while state.tasks.try_join_next().is_some() {}
        let process = self.clone();
        state
            .tasks
            .spawn(std::future::poll_fn(move |cx| process.poll(&mut task, cx)));
    }

    fn mark(&self, mark: Mark) {
        tracing::debug!("mark {mark:?}");
        *self.0.journal.observations().marks.entry(mark).or_default() += 1;
    }

    fn planted(&self, bug: Bug) -> bool {
        self.0.bug == Some(bug)
    }
}
