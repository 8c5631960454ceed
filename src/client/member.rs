//! One node as a client sees it: a connection, and whether anyone is at the other end.
//!
//! A dead or frozen process closes no UDP connection, so silence is the only sign. Whenever a node
//! has been quiet for a moment, the client pings it: before it entrusts a write to it, so that the
//! write can still go elsewhere, and while it waits for a reply, to tell a slow request from a lost one.

use std::net::{Ipv4Addr, Ipv6Addr, SocketAddr};
use std::pin::pin;
use std::sync::Arc;
use std::sync::atomic::Ordering::Relaxed;
use std::sync::atomic::{AtomicBool, AtomicU64};
use std::time::Duration;

use arc_swap::ArcSwapOption;
use futures_util::FutureExt;
use futures_util::future::{BoxFuture, Shared};
use parking_lot::Mutex;
use quinn::{ConnectError, Connecting, Connection, Endpoint};
use tokio::runtime::Handle;
use tokio::time::{Instant, sleep, timeout, timeout_at};

use crate::protocol::native::{Login, MAX_REQUEST, Welcome};
use crate::protocol::{MAX_VALUE, Outcome, Request, Response};
use crate::quic::{Caller, Frame, NetError, SERVER_NAME, Session, Style, dial, endpoint, frame};
use crate::{Code, Error};

/// A node that owes a reply and says nothing for this long is pinged, and passed over until it answers.
const OVERDUE: Duration = Duration::from_millis(75);
/// How long a node may be quiet before a write waits for a ping, and the least time that it has to answer.
const PATIENCE: Duration = Duration::from_millis(200);
/// Milliseconds for which a node that could not serve a request is asked last.
const SHUN_FOR: u64 = 1000;

/// What all of a client's connections share.
pub struct Dialer {
    pub runtime: Handle,
    config: quinn::ClientConfig,
    login: Login,
    /// For IPv4 and for IPv6, each bound when it is first needed.
    endpoints: Mutex<[Option<Endpoint>; 2]>,
    started: Instant,
}

pub struct Member {
    address: Arc<str>,
    dialer: Arc<Dialer>,
    line: ArcSwapOption<Line>,
    /// When it last answered, on the dialer's clock.
    heard: AtomicU64,
    shunned_until: AtomicU64,
    /// It has let a reply or a ping become overdue, and answered no ping since.
    silent: AtomicBool,
    probe: Mutex<Option<Probe>>,
}

/// Why a node gave no response. The error says whether a write may have been applied.
pub enum Miss {
    /// No other node would do better.
    Final(Error),
    /// This node cannot serve the request.
    Refused(Error),
    Unreachable(Error),
}

struct Line {
    caller: Arc<Caller<Outcome>>,
    connection: Connection,
}

/// A ping, or a dial, that everyone who needs the node waits for together.
type Probe = Shared<BoxFuture<'static, Result<(), Error>>>;

impl Member {
    pub fn new(address: &str, dialer: Arc<Dialer>) -> Arc<Self> {
        Arc::new(Self {
            address: address.into(),
            dialer,
            line: ArcSwapOption::empty(),
            heard: AtomicU64::new(0),
            shunned_until: AtomicU64::new(0),
            silent: AtomicBool::new(false),
            probe: Mutex::new(None),
        })
    }

    pub fn address(&self) -> &str {
        &self.address
    }

    pub fn is_connected(&self) -> bool {
        self.line
            .load()
            .as_ref()
            .is_some_and(|line| line.caller.takes_calls())
    }

    /// A silent node that is wanted is probed in the background, so its return is noticed.
    pub fn is_healthy(self: &Arc<Self>) -> bool {
        if self.silent.load(Relaxed) {
            drop(self.probe());
            return false;
        }
        let until = self.shunned_until.load(Relaxed);
        until == 0 || until <= self.dialer.clock()
    }

    pub async fn ask(
        self: &Arc<Self>,
        request: &Request,
        deadline: Instant,
    ) -> Result<Response, Miss> {
        let write = request.is_write();
        if !self.is_connected()
            || (write && (self.is_quiet_for(PATIENCE) || self.silent.load(Relaxed)))
        {
            self.answers().await.map_err(|error| match error.code {
                Code::Unavailable => Miss::Unreachable(error),
                _ => Miss::Refused(error),
            })?;
        }
        let late = || {
            Error::new(
                Code::DeadlinePassed,
                format!("{} did not answer in time", self.address),
            )
        };
        if Instant::now() >= deadline {
            return Err(Miss::Unreachable(late()));
        }
        let in_doubt = |error: Error| if write { error.maybe_applied() } else { error };
        let failed = |error| match error {
            NetError::Lost(why) => Miss::Unreachable(in_doubt(unavailable(why))),
            NetError::NotSent(why) | NetError::HandshakeMismatch(why) => {
                Miss::Unreachable(unavailable(why))
            }
        };
        let mut reply = pin!(
            self.send(encode(request).map_err(Miss::Final)?)
                .map_err(failed)?
        );

        let outcome = loop {
            if let Ok(outcome) =
                timeout_at(deadline.min(Instant::now() + OVERDUE), &mut reply).await
            {
                break outcome;
            }
            if Instant::now() >= deadline {
                return Err(Miss::Final(in_doubt(late())));
            }
            // Replies that were on their way when the node stopped do not speak for it.
            if self.is_quiet_for(OVERDUE / 2) {
                self.silent.store(true, Relaxed);
                tokio::select! {
                    biased;
                    outcome = &mut reply => break outcome,
                    answered = self.answers() => match answered {
                        Err(error) if !write => return Err(Miss::Unreachable(error)),
                        // A write cannot go elsewhere. It waits until the probe gives the connection up.
                        _ => {}
                    },
                }
            }
        };
        let outcome = outcome.map_err(failed)?;
        self.heard.store(self.dialer.clock(), Relaxed);
        outcome.into_result().map_err(|error| match error.code {
            Code::Unavailable | Code::NotMember => {
                self.shunned_until
                    .store(self.dialer.clock() + SHUN_FOR, Relaxed);
                Miss::Refused(error)
            }
            _ => Miss::Final(error),
        })
    }

    fn send(
        &self,
        frame: Frame,
    ) -> Result<impl Future<Output = Result<Outcome, NetError>> + use<>, NetError> {
        let line = self.line.load();
        line.as_ref()
            .ok_or_else(|| NetError::NotSent(self.silence()))?
            .caller
            .call(frame)
    }

    fn is_quiet_for(&self, span: Duration) -> bool {
        self.dialer.clock() >= self.heard.load(Relaxed) + span.as_millis() as u64
    }

    /// Waits a moment for a sign of life. The probe itself goes on for longer.
    async fn answers(self: &Arc<Self>) -> Result<(), Error> {
        let round_trip = self
            .line
            .load()
            .as_ref()
            .map(|line| line.connection.rtt())
            .unwrap_or_default();
        timeout(PATIENCE + 2 * round_trip, self.probe())
            .await
            .unwrap_or_else(|_| {
                self.silent.store(true, Relaxed);
                Err(unavailable(self.silence()))
            })
    }

    fn probe(self: &Arc<Self>) -> Probe {
        let mut current = self.probe.lock();
        let start = || {
            let (sender, receiver) = tokio::sync::oneshot::channel();
            let member = self.clone();
            self.dialer.runtime.spawn(async move {
                let result = member.reach().await;
                member.silent.store(result.is_err(), Relaxed);
                if let Err(error) = result {
                    let _ = sender.send(Err(error));
                    // The failure stands for a moment, so that requests do not dial in a loop.
                    sleep(PATIENCE).await;
                    member.probe.lock().take();
                } else {
                    member.heard.store(member.dialer.clock(), Relaxed);
                    member.probe.lock().take();
                    let _ = sender.send(Ok(()));
                }
            });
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
        current.get_or_insert_with(start).clone()
    }

    /// Pings the node, or dials it if there is no connection or the ping finds it broken.
    async fn reach(&self) -> Result<(), Error> {
        if let Some(line) = self
            .line
            .load_full()
            .filter(|line| line.caller.takes_calls())
        {
            let pong = line
                .caller
                .call(Frame::empty())
                .map_err(|error| unavailable(error.to_string()))?;
            match timeout(dial::DIAL_TIMEOUT, pong).await {
                Ok(Ok(_)) => return Ok(()),
                Ok(Err(error)) => line.caller.close(error),
                Err(_) => {
                    line.caller.close(NetError::NotSent(self.silence()));
                    return Err(unavailable(self.silence()));
                }
            }
        }
        let session = self.dialer.log_in(&self.address).await?;
        let caller = Caller::new(self.address.clone());
        self.line.store(Some(Arc::new(Line {
            caller: caller.clone(),
            connection: session.connection.clone(),
        })));
        self.dialer
            .runtime
            .spawn(async move { caller.run(session).await });
        Ok(())
    }

    fn silence(&self) -> String {
        format!("{} does not answer on UDP", self.address)
    }
}

impl Drop for Line {
    fn drop(&mut self) {
        self.caller.retire();
    }
}

impl Dialer {
    pub fn new(ca_pem: &[u8], token: Option<String>) -> Result<Self, Error> {
        let config = endpoint::client_config(ca_pem, endpoint::NATIVE_ALPN).map_err(|error| {
            Error::new(
                Code::BadRequest,
                format!("cannot use the cluster's certificate (ca.pem): {error}"),
            )
        })?;
        let login = Login {
            token: token.map(|token| token.trim_start_matches('\u{feff}').trim().to_owned()),
        };
        Ok(Self {
            runtime: Handle::current(),
            config,
            login,
            endpoints: Mutex::default(),
            started: Instant::now(),
        })
    }

    /// Milliseconds since the client was made.
    pub fn clock(&self) -> u64 {
        self.started.elapsed().as_millis() as u64
    }

    async fn log_in(&self, address: &str) -> Result<Session, Error> {
        let dialing = dial::in_time(address, async {
            let failed = |why| NetError::NotSent(format!("cannot connect to {address}: {why}"));
            let untrusted = "has a certificate that the given ca.pem did not sign";
            let connection = dial::connect(address, untrusted, |to| self.start(to)).await?;
            let mut session = Session::open(connection).await.map_err(failed)?;
            session
                .greet(Frame::new(&self.login, Style::Named).map_err(failed)?)
                .await
                .map_err(failed)?;
            let (_, body) = session.reader.greeting().await.map_err(failed)?;
            let outcome: Outcome<Welcome> =
                frame::decode(body).map_err(|error| failed(error.to_string()))?;
            Ok(outcome.into_result().map(|_| session))
        });
        dialing.await.map_err(|error| match error {
            NetError::HandshakeMismatch(why) => Error::new(Code::Unauthorized, why),
            NetError::NotSent(why) | NetError::Lost(why) => unavailable(why),
        })?
    }

    fn start(&self, to: SocketAddr) -> Result<Connecting, ConnectError> {
        let any = if to.is_ipv4() {
            (Ipv4Addr::UNSPECIFIED, 0).into()
        } else {
            (Ipv6Addr::UNSPECIFIED, 0).into()
        };
        let slot = &mut self.endpoints.lock()[usize::from(to.is_ipv6())];
        if slot.is_none() {
            *slot = endpoint::for_client(any).ok();
        }
        let endpoint = slot
            .as_ref()
            .ok_or(ConnectError::InvalidRemoteAddress(to))?;
        endpoint.connect_with(self.config.clone(), to, SERVER_NAME)
    }
}

/// A node closes the connection over a request that is too long, so it is refused here.
fn encode(request: &Request) -> Result<Frame, Error> {
    let frame = Frame::new(request, Style::Named).map_err(|why| Error::new(Code::TooLarge, why))?;
    match frame.bytes().len() {
        ..=MAX_REQUEST => Ok(frame),
        size => Err(Error::new(
            Code::TooLarge,
            format!("the request has {size} bytes, but a value may have at most {MAX_VALUE}"),
        )),
    }
}

fn unavailable(why: String) -> Error {
    Error::new(Code::Unavailable, why)
}
