//! Listening on TCP, within a limit on connections.

use std::io;
use std::net::SocketAddr;
use std::time::Duration;

use rustix::net::sockopt;
use rustix::process::{Resource, getrlimit};
use tokio::net::{TcpListener, TcpSocket, TcpStream};
use tokio::task::JoinSet;
use tokio_util::sync::CancellationToken;

const MAX_CONNECTIONS: u64 = 65_536;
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

/// Runs `serve` on each connection until `stopping` is cancelled, and then gives them time to end.
/// The listener gets one of `shares` equal parts of the files that the process may open.
pub async fn accept_until<F: Future<Output = ()> + Send + 'static>(
    listener: TcpListener,
    shares: usize,
    stopping: &CancellationToken,
    serve: impl Fn(TcpStream) -> F,
) {
    let limit = connection_limit() / shares;
    let mut connections = JoinSet::new();
    loop {
        let stream = tokio::select! {
            biased;
            () = stopping.cancelled() => break,
            Some(_) = connections.join_next() => continue,
            stream = accept(&listener), if connections.len() < limit => stream,
        };
        connections.spawn(serve(stream));
        if connections.len() == limit {
            tracing::warn!("{limit} connections are open on one listener, so new ones must wait");
        }
    }
    drop(listener);

    let all_finished = async { while connections.join_next().await.is_some() {} };
    if tokio::time::timeout(DRAIN_TIMEOUT, all_finished)
        .await
        .is_err()
    {
        tracing::warn!("closing connections that did not finish in {DRAIN_TIMEOUT:?}");
    }
    connections.shutdown().await;
}

/// Leaves descriptors for the storage engine, which must never run out of them.
fn connection_limit() -> usize {
    let files = getrlimit(Resource::Nofile).current.unwrap_or(u64::MAX);
    (files - (files / 2).min(2048)).min(MAX_CONNECTIONS) as usize
}

async fn accept(listener: &TcpListener) -> TcpStream {
    loop {
        match listener.accept().await {
            Ok((stream, _)) => {
                set_options(&stream);
                return stream;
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
    let _ = sockopt::set_socket_keepalive(stream, true);
    #[cfg(target_os = "linux")]
    let _ = sockopt::set_tcp_keepidle(stream, 2 * STALL);
    #[cfg(target_os = "linux")]
    let _ = sockopt::set_tcp_user_timeout(stream, STALL.as_millis() as u32);
}
