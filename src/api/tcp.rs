//! Listening on TCP, within a limit on connections.

use std::io;
use std::net::SocketAddr;
use std::time::Duration;

use rustix::process::{Resource, getrlimit};
use tokio::net::{TcpListener, TcpSocket, TcpStream};
use tokio::task::JoinSet;
use tokio_util::sync::CancellationToken;

const MAX_CONNECTIONS: u64 = 65_536;
/// How long a client may leave an answer untaken.
pub const STALL: Duration = Duration::from_secs(30);
/// How long the requests under way get when the node stops.
const DRAIN: Duration = Duration::from_secs(10);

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

/// Runs `serve` on each connection until `stopping` is cancelled, and then gives them time to end. The
/// listener gets one of `shares` equal parts of the files that the process may open.
pub async fn accept_until<F: Future<Output = ()> + Send + 'static>(
    listener: TcpListener,
    shares: usize,
    stopping: &CancellationToken,
    serve: impl Fn(TcpStream) -> F,
) {
    let (mut connections, limit) = (JoinSet::new(), connection_limit() / shares);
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
    if tokio::time::timeout(DRAIN, async {
        while connections.join_next().await.is_some() {}
    })
    .await
    .is_err()
    {
        tracing::warn!("closing connections that did not finish in {DRAIN:?}");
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
                // These fail only on a connection that is already lost.
                let _ = stream.set_nodelay(true);
                let _ = rustix::net::sockopt::set_socket_keepalive(&stream, true);
                #[cfg(target_os = "linux")]
                let _ = rustix::net::sockopt::set_tcp_keepidle(&stream, 2 * STALL);
                #[cfg(target_os = "linux")]
                let _ =
                    rustix::net::sockopt::set_tcp_user_timeout(&stream, STALL.as_millis() as u32);
                return stream;
            }
            Err(error) => {
                tracing::warn!("cannot accept a connection: {error}");
                tokio::time::sleep(Duration::from_millis(100)).await;
            }
        }
    }
}
