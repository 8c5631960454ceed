//! One node as a client sees it: a connection, and whether the node is alive at the other end.
//!
//! A dead or frozen process closes no UDP connection, so silence is the only sign of failure. The
//! client pings a node that has been quiet for a moment, in two cases:
//!
//! - Before it sends a write. Until then the write can still go to another node.
//! - While it waits for a reply, to tell a slow request from a lost one.

use std::pin::pin;
use std::sync::Arc;
use std::sync::atomic::Ordering::Relaxed;
use std::sync::atomic::{AtomicBool, AtomicU64};
use std::time::Duration;

use arc_swap::ArcSwapOption;
use futures_util::FutureExt;
use futures_util::future::{BoxFuture, Shared};
use parking_lot::Mutex;
use quinn::Connection;
use tokio::sync::oneshot;
use tokio::time::{Instant, sleep, timeout, timeout_at};

use super::dialer::{Dialer, millis};
use crate::protocol::native::MAX_REQUEST;
use crate::protocol::{MAX_VALUE, Outcome, Request, Response};
use crate::quic::{Caller, Frame, NetError, Style, dial};
use crate::{Code, Error};

/// A node that owes a reply and says nothing for this long, beyond a round trip, is pinged, and passed over until it
/// answers.
const OVERDUE: Duration = Duration::from_millis(75);
/// The same for a request that the node is meant to hold.
const OVERDUE_WHILE_WAITING: Duration = Duration::from_secs(1);
/// A node that has been quiet for this long is pinged before it is sent a write.
const QUIET_BEFORE_WRITE: Duration = Duration::from_millis(200);
/// How long a request waits for a probe, beyond two round trips.
const PROBE_WAIT: Duration = Duration::from_millis(200);
/// How long a failed probe is remembered, so that requests do not dial in a loop.
const PROBE_BACKOFF: Duration = Duration::from_millis(200);
/// How long a node that could not serve a request is asked last.
const AVOID_FOR: Duration = Duration::from_secs(1);

pub struct RemoteNode {
    address: Arc<str>,
    dialer: Arc<Dialer>,
    link: ArcSwapOption<Link>,
    /// When the node last answered, on the dialer's clock.
    last_heard: AtomicU64,
    /// Until when it is asked last, on the dialer's clock. 0 if it has never refused a request.
    avoided_until: AtomicU64,
    /// It has let a reply or a ping become overdue, and answered no ping since.
    suspect: AtomicBool,
    probe: Mutex<Option<Probe>>,
}

/// Why a node gave no response. The error says whether a write may have been applied.
pub enum CallError {
    /// No other node would do better.
    Final(Error),
    /// This node answered that it cannot serve the request.
    Refused(Error),
    /// This node did not answer.
    Unreachable(Error),
}

impl CallError {
    pub fn error(&self) -> &Error {
        let (Self::Final(error) | Self::Refused(error) | Self::Unreachable(error)) = self;
        error
    }
}

/// A connection on which the client has logged in.
struct Link {
    caller: Arc<Caller<Outcome>>,
    connection: Connection,
}

/// A ping, or a dial if there is no connection. All requests that need the node share one.
type Probe = Shared<BoxFuture<'static, Result<(), Error>>>;

impl RemoteNode {
    /// The node is dialed when it is first needed.
    pub fn new(address: &str, dialer: Arc<Dialer>) -> Arc<Self> {
        Arc::new(Self {
            address: address.into(),
            dialer,
            link: ArcSwapOption::empty(),
            last_heard: AtomicU64::new(0),
            avoided_until: AtomicU64::new(0),
            suspect: AtomicBool::new(false),
            probe: Mutex::new(None),
        })
    }

    pub fn address(&self) -> &str {
        &self.address
    }

    pub fn is_connected(&self) -> bool {
        self.link
            .load()
            .as_ref()
            .is_some_and(|link| link.caller.takes_calls())
    }

    /// Whether the node is worth asking first. For a suspect node this also starts a probe, since
    /// nothing else would notice its return.
    pub fn is_healthy(self: &Arc<Self>) -> bool {
        if self.suspect.load(Relaxed) {
            drop(self.probe());
            return false;
        }
        let until = self.avoided_until.load(Relaxed);
        until == 0 || until <= self.dialer.now_millis()
    }

    /// Sends the request once, and waits for its response. With `can_resend`, even a write gives up on a silent node.
    pub async fn call(
        self: &Arc<Self>,
        request: &Request,
        can_resend: bool,
        deadline: Instant,
    ) -> Result<Response, CallError> {
        if self.needs_probe_before(request) {
            self.confirm_alive()
                .await
                .map_err(|error| match error.code {
                    Code::Unavailable => CallError::Unreachable(error),
                    _ => CallError::Refused(error),
                })?;
        }
        if Instant::now() >= deadline {
            return Err(CallError::Unreachable(self.too_late()));
        }

        let frame = encode(request).map_err(CallError::Final)?;
        let outcome = self.exchange(request, frame, can_resend, deadline).await?;
        self.last_heard.store(self.dialer.now_millis(), Relaxed);

        outcome.into_result().map_err(|error| match error.code {
            Code::Unavailable | Code::NotMember => {
                let until = self.dialer.now_millis() + millis(AVOID_FOR);
                self.avoided_until.store(until, Relaxed);
                CallError::Refused(error)
            }
            _ => CallError::Final(error),
        })
    }

    fn needs_probe_before(&self, request: &Request) -> bool {
        let may_be_dead = || self.is_quiet_for(QUIET_BEFORE_WRITE) || self.suspect.load(Relaxed);
        !self.is_connected() || (request.is_write() && may_be_dead())
    }

    /// Sends the request's frame and waits for the reply, probing the node whenever it falls
    /// silent.
    async fn exchange(
        self: &Arc<Self>,
        request: &Request,
        frame: Frame,
        can_resend: bool,
        deadline: Instant,
    ) -> Result<Outcome, CallError> {
        let is_write = request.is_write();
        let after_sending = |error: Error| {
            if is_write {
                error.maybe_applied()
            } else {
                error
            }
        };
        let unreachable = |error| {
            CallError::Unreachable(match error {
                NetError::Lost(why) => after_sending(unavailable(why)),
                NetError::NotSent(why) | NetError::HandshakeMismatch(why) => unavailable(why),
            })
        };

        let mut reply = pin!(self.send(frame).map_err(unreachable)?);
        let sent = Instant::now();
        let patience = request
            .longest_wait()
            .map_or(OVERDUE, |_| OVERDUE_WHILE_WAITING);
        loop {
            let overdue = deadline.min(Instant::now() + patience);
            if let Ok(reply) = timeout_at(overdue, &mut reply).await {
                return reply.map_err(unreachable);
            }
            if Instant::now() >= deadline {
                return Err(CallError::Final(after_sending(self.too_late())));
            }

            let round_trip = self.round_trip();
            if Instant::now() < sent + round_trip + patience / 2 {
                continue;
            }
            // Only the second half of the wait counts. A reply that arrived in the first half may
            // have been on its way already when the node stopped.
            if !self.is_quiet_for(patience / 2 + round_trip) {
                continue;
            }
            self.suspect.store(true, Relaxed);
            tokio::select! {
                biased;
                reply = &mut reply => return reply.map_err(unreachable),
                alive = self.confirm_alive() => match alive {
                    Err(error) if can_resend || !is_write => {
                        return Err(CallError::Unreachable(after_sending(error)));
                    }
                    // This write cannot go elsewhere. It waits until the probe closes the connection.
                    _ => {}
                },
            }
        }
    }

    fn send(
        &self,
        frame: Frame,
    ) -> Result<impl Future<Output = Result<Outcome, NetError>> + use<>, NetError> {
        match &*self.link.load() {
            Some(link) => link.caller.call(frame),
            None => Err(NetError::NotSent(self.no_answer())),
        }
    }

    fn round_trip(&self) -> Duration {
        match &*self.link.load() {
            Some(link) => link.connection.rtt(),
            None => Duration::ZERO,
        }
    }

    fn is_quiet_for(&self, span: Duration) -> bool {
        self.dialer.now_millis() >= self.last_heard.load(Relaxed) + millis(span)
    }

    /// Waits a moment for a sign of life. The probe itself goes on for longer.
    async fn confirm_alive(self: &Arc<Self>) -> Result<(), Error> {
        let Ok(result) = timeout(PROBE_WAIT + 2 * self.round_trip(), self.probe()).await else {
            self.suspect.store(true, Relaxed);
            return Err(unavailable(self.no_answer()));
        };
        result
    }

    /// The probe that is under way, or else a new one. It runs on a task of its own, so that it
    /// outlives the requests that give up on it.
    fn probe(self: &Arc<Self>) -> Probe {
        let start = || {
            let (sender, receiver) = oneshot::channel();
            self.dialer.spawn(self.clone().run_probe(sender));
            let stopped = |_| {
                Err(unavailable(
                    "the runtime that made this client has stopped".into(),
                ))
            };
            receiver
                .map(move |result| result.unwrap_or_else(stopped))
                .boxed()
                .shared()
        };
        self.probe.lock().get_or_insert_with(start).clone()
    }

    async fn run_probe(self: Arc<Self>, done: oneshot::Sender<Result<(), Error>>) {
        let result = self.ping_or_dial().await;
        self.suspect.store(result.is_err(), Relaxed);
        if result.is_ok() {
            self.last_heard.store(self.dialer.now_millis(), Relaxed);
            self.probe.lock().take();
            let _ = done.send(result);
        } else {
            let _ = done.send(result);
            sleep(PROBE_BACKOFF).await;
            self.probe.lock().take();
        }
    }

    /// Pings the node, or dials it if there is no connection or the ping finds it broken.
    async fn ping_or_dial(&self) -> Result<(), Error> {
        let open_link = self
            .link
            .load_full()
            .filter(|link| link.caller.takes_calls());
        if let Some(link) = open_link {
            // A node answers an empty frame at once.
            let pong = link.caller.call(Frame::empty());
            let pong = pong.map_err(|error| unavailable(error.to_string()))?;
            match timeout(dial::DIAL_TIMEOUT, pong).await {
                Ok(Ok(_)) => return Ok(()),
                Ok(Err(error)) => link.caller.close(error),
                Err(_) => {
                    link.caller.close(NetError::NotSent(self.no_answer()));
                    return Err(unavailable(self.no_answer()));
                }
            }
        }

        let session = self.dialer.connect(&self.address).await?;
        let caller = Caller::new(self.address.clone());
        self.link.store(Some(Arc::new(Link {
            caller: caller.clone(),
            connection: session.connection().clone(),
        })));
        self.dialer.spawn(async move { caller.run(session).await });
        Ok(())
    }

    fn no_answer(&self) -> String {
        format!("{} does not answer on UDP", self.address)
    }

    fn too_late(&self) -> Error {
        Error::new(
            Code::DeadlinePassed,
            format!("{} did not answer in time", self.address),
        )
    }
}

impl Drop for Link {
    fn drop(&mut self) {
        self.caller.retire();
    }
}

/// A node closes the connection over a request that is too long, so it is refused here.
fn encode(request: &Request) -> Result<Frame, Error> {
    let frame = Frame::new(request, Style::Named).map_err(|why| Error::new(Code::TooLarge, why))?;
    let size = frame.bytes().len();
    if size > MAX_REQUEST {
        return Err(Error::new(
            Code::TooLarge,
            format!("the request has {size} bytes, but a value may have at most {MAX_VALUE}"),
        ));
    }
    Ok(frame)
}

fn unavailable(why: String) -> Error {
    Error::new(Code::Unavailable, why)
}
