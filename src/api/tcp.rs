//! Listening on TCP, within a limit on connections.

use std::io;
use std::net::SocketAddr;
use std::sync::Arc;
use std::time::Duration;

use rustix::net::sockopt;
use rustix::process::{Resource, getrlimit};
use tokio::net::{TcpListener, TcpSocket, TcpStream};
use tokio::task::JoinSet;
use tokio::time::{Instant, timeout};
use tokio_util::sync::CancellationToken;

use super::backlog::{Backlog, Backlogs};
use super::read_ahead::ReadAhead;
use super::tls::{self, Tls};

const MAX_CONNECTIONS: u64 = 65_536;
/// The bytes that the kernel may hold for a client beyond those in flight.
const MAX_UNSENT: u32 = 256 << 10;
/// How many clients over the limit are told so at a time, and how long each gets to hear it.
const MAX_REFUSALS: usize = 16;
const REFUSAL_TIMEOUT: Duration = Duration::from_millis(500);
const WARNING_INTERVAL: Duration = Duration::from_secs(10);
/// How long a client may go without reading its response before it is disconnected.
pub const STALL: Duration = Duration::from_secs(30);
/// How long the requests under way get when the node stops.
const DRAIN_TIMEOUT: Duration = Duration::from_secs(10);

pub fn bind(address: SocketAddr) -> io::Result<TcpListener> {
    let socket = if address.is_ipv4() {
        TcpSocket::new_v4()
    } else {
        TcpSocket::new_v6()
    }?;
    socket.set_reuseaddr(true)?;
    socket.bind(address)?;
    socket.listen(4096)
}

pub struct Listener {
    pub socket: TcpListener,
    pub tls: Tls,
    pub backlogs: Arc<Backlogs>,
    /// It gets one of so many equal parts of the files that the process may open.
    pub shares: usize,
}

pub(super) struct Accepted {
    pub stream: tls::Stream,
    pub remote: SocketAddr,
    pub local: SocketAddr,
    pub backlog: Arc<Backlog>,
    /// The client is to be told so, and nothing more.
    pub is_over_limit: bool,
}

impl Listener {
    pub(super) fn max_connections(&self) -> usize {
        connection_limit() / self.shares
    }

    /// Runs `serve` on each connection until `stopping` is cancelled, and then gives them time to end.
    pub(super) async fn accept_until<F: Future<Output = ()> + Send + 'static>(
        self,
        stopping: &CancellationToken,
        serve: impl FnOnce(Accepted) -> F + Clone + Send + 'static,
    ) {
        let limit = self.max_connections();
        let mut connections = JoinSet::new();
        let mut refusals = JoinSet::new();
        let mut last_warning = None::<Instant>;
        loop {
            let (stream, remote) = tokio::select! {
                biased;
                () = stopping.cancelled() => break,
                Some(_) = connections.join_next() => continue,
                Some(_) = refusals.join_next() => continue,
                accepted = accept(&self.socket), if refusals.len() < MAX_REFUSALS => accepted,
            };
            let is_over_limit = connections.len() >= limit;
            let serving = self.open(stream, remote, is_over_limit, serve.clone());
            if !is_over_limit {
                connections.spawn(serving);
                continue;
            }
            refusals.spawn(timeout(REFUSAL_TIMEOUT, serving));
            if last_warning.is_none_or(|at| at.elapsed() > WARNING_INTERVAL) {
                tracing::warn!(
                    "{limit} connections are open on one listener, so new ones are refused"
                );
                last_warning = Some(Instant::now());
            }
        }
        drop(self);

        let all_finished = async { while connections.join_next().await.is_some() {} };
        if timeout(DRAIN_TIMEOUT, all_finished).await.is_err() {
            tracing::warn!("closing connections that did not finish in {DRAIN_TIMEOUT:?}");
        }
        connections.shutdown().await;
    }

    fn open<F: Future<Output = ()>, S: FnOnce(Accepted) -> F>(
        &self,
        stream: TcpStream,
        remote: SocketAddr,
        is_over_limit: bool,
        serve: S,
    ) -> impl Future<Output = io::Result<()>> + use<F, S> {
        let tls = self.tls.clone();
        let backlog = self.backlogs.open(remote);
        async move {
            let accepted = Accepted {
                remote,
                local: stream.local_addr()?,
                stream: tls.wrap(ReadAhead::new(stream, backlog.clone())).await?,
                backlog: backlog.clone(),
                is_over_limit,
            };
            backlog.while_open(Box::pin(serve(accepted))).await;
            Ok(())
        }
    }
}

/// Leaves descriptors for the storage engine, which must never run out of them.
fn connection_limit() -> usize {
    let files = getrlimit(Resource::Nofile).current.unwrap_or(u64::MAX);
    (files - (files / 2).min(2048)).min(MAX_CONNECTIONS) as usize
}

async fn accept(listener: &TcpListener) -> (TcpStream, SocketAddr) {
    loop {
        match listener.accept().await {
            Ok((stream, remote)) => {
                set_options(&stream);
                return (stream, remote);
            }
            Err(error) => {
                tracing::warn!("cannot accept a connection: {error}");
                tokio::time::sleep(Duration::from_millis(100)).await;
            }
        }
    }
}

/// Turns off Nagle's algorithm, and has the kernel drop a client that is dead or does not read.
/// Errors are ignored, since they occur only on a connection that is already lost.
fn set_options(stream: &TcpStream) {
    let _ = stream.set_nodelay(true);
    // Otherwise the kernel takes more only once it has sent MiB, and a slow reader looks stalled.
    #[cfg(target_os = "linux")]
    let _ = socket2::SockRef::from(stream).set_tcp_notsent_lowat(MAX_UNSENT);
    let _ = sockopt::set_socket_keepalive(stream, true);
    #[cfg(target_os = "linux")]
    let _ = sockopt::set_tcp_keepidle(stream, 2 * STALL);
    #[cfg(target_os = "linux")]
    let _ = sockopt::set_tcp_user_timeout(stream, STALL.as_millis() as u32);
}
