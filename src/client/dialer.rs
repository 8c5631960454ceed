//! How a client dials a node and logs in.

use std::net::{Ipv4Addr, Ipv6Addr, SocketAddr};
use std::time::Duration;

use parking_lot::Mutex;
use quinn::{ConnectError, Connecting, Endpoint};
use tokio::runtime::Handle;
use tokio::time::Instant;

use crate::protocol::Outcome;
use crate::protocol::native::{Login, Welcome};
use crate::quic::{Frame, NetError, SERVER_NAME, Session, Style, dial, endpoint, frame};
use crate::{Code, Error};

/// What all of a client's connections share: credentials, sockets, a runtime and a clock.
pub struct Dialer {
    runtime: Handle,
    config: quinn::ClientConfig,
    login: Login,
    /// One for IPv4 and one for IPv6, each bound when it is first needed.
    endpoints: Mutex<[Option<Endpoint>; 2]>,
    started: Instant,
}

impl Dialer {
    pub fn new(ca_pem: &[u8], token: Option<String>) -> Result<Self, Error> {
        let config = endpoint::client_config(ca_pem, endpoint::NATIVE_ALPN).map_err(|error| {
            Error::new(
                Code::BadRequest,
                format!("cannot use the cluster's certificate (ca.pem): {error}"),
            )
        })?;
        // A token that was read from a file may have a byte-order mark and a newline.
        let token = token.map(|token| token.trim_start_matches('\u{feff}').trim().to_owned());
        Ok(Self {
            runtime: Handle::current(),
            config,
            login: Login { token },
            endpoints: Mutex::default(),
            started: Instant::now(),
        })
    }

    /// Milliseconds since the client was made. Unlike an `Instant`, this fits in an atomic.
    pub fn now_millis(&self) -> u64 {
        self.started.elapsed().as_millis() as u64
    }

    /// Runs a task on the runtime that made the client, which may not be the caller's.
    pub fn spawn(&self, task: impl Future<Output = ()> + Send + 'static) {
        self.runtime.spawn(task);
    }

    /// Dials a node and logs in.
    pub async fn connect(&self, address: &str) -> Result<Session, Error> {
        match dial::with_timeout(address, self.log_in(address)).await {
            Ok((session, answer)) => answer.into_result().map(|_| session),
            Err(NetError::HandshakeMismatch(why)) => Err(Error::new(Code::Unauthorized, why)),
            Err(NetError::NotSent(why) | NetError::Lost(why)) => {
                Err(Error::new(Code::Unavailable, why))
            }
        }
    }

    /// Returns the session, and the node's answer to the login.
    async fn log_in(&self, address: &str) -> Result<(Session, Outcome<Welcome>), NetError> {
        let failed = |why| NetError::NotSent(format!("cannot connect to {address}: {why}"));
        let untrusted = "has a certificate that the given ca.pem did not sign";
        let connection = dial::connect(address, untrusted, |to| self.start_handshake(to)).await?;
        let mut session = Session::open(connection).await.map_err(failed)?;

        let login = Frame::new(&self.login, Style::Named).map_err(failed)?;
        session.greet(login).await.map_err(failed)?;

        let reply = session.read_greeting().await.map_err(failed)?;
        let answer = frame::decode(reply.body).map_err(|error| failed(error.to_string()))?;
        Ok((session, answer))
    }

    fn start_handshake(&self, to: SocketAddr) -> Result<Connecting, ConnectError> {
        let any_port = if to.is_ipv4() {
            (Ipv4Addr::UNSPECIFIED, 0).into()
        } else {
            (Ipv6Addr::UNSPECIFIED, 0).into()
        };
        let slot = &mut self.endpoints.lock()[usize::from(to.is_ipv6())];
        if slot.is_none() {
            *slot = endpoint::for_client(any_port).ok();
        }
        let endpoint = slot
            .as_ref()
            .ok_or(ConnectError::InvalidRemoteAddress(to))?;
        endpoint.connect_with(self.config.clone(), to, SERVER_NAME)
    }
}

/// A duration in the unit of [`Dialer::now_millis`].
pub fn millis(duration: Duration) -> u64 {
    duration.as_millis() as u64
}
