//! HTTP/1.1 and HTTP/2 on one TCP port.

use std::convert::Infallible;
use std::io;
use std::net::SocketAddr;
use std::sync::Arc;
use std::time::Duration;

use futures_util::FutureExt;
use hyper::service::service_fn;
use hyper_util::rt::{TokioExecutor, TokioIo, TokioTimer};
use hyper_util::server::conn::auto::Builder;
use hyper_util::server::graceful::GracefulShutdown;
use rustix::process::{Resource, getrlimit};
use tokio::net::{TcpListener, TcpSocket, TcpStream};
use tokio::task::JoinSet;
use tokio_util::sync::CancellationToken;

use super::Api;
use crate::api::{Access, Service};

const MAX_CONNECTIONS: u64 = 65_536;
/// Room for the longest key with every byte escaped, and a large context.
const MAX_HEAD: usize = 128 << 10;
/// How long a connection may take to bring the head of its next request. Load balancers commonly
/// reuse one for 60 s, and must be the side that closes it.
const IDLE: Duration = Duration::from_secs(75);
/// How long a client may leave an answer or a ping untaken.
const STALL: Duration = Duration::from_secs(30);
/// How long the requests under way get when the node stops.
const DRAIN: Duration = Duration::from_secs(10);

pub fn bind(address: SocketAddr) -> io::Result<TcpListener> {
    let socket = if address.is_ipv4() { TcpSocket::new_v4() } else { TcpSocket::new_v6() }?;
    socket.set_reuseaddr(true)?;
    socket.bind(address)?;
    socket.listen(4096)
}

/// Serves until `stopping` is cancelled, then finishes the requests under way.
pub async fn serve(
    listener: TcpListener,
    service: Arc<dyn Service>,
    access: Access,
    stopping: CancellationToken,
) {
    let api = Api::new(service, access, stopping.clone());
    let (protocols, graceful, limit) = (protocols(), GracefulShutdown::new(), connection_limit());
    let mut connections = JoinSet::new();
    loop {
        let stream = tokio::select! {
            biased;
            () = stopping.cancelled() => break,
            Some(_) = connections.join_next() => continue,
            stream = accept(&listener), if connections.len() < limit => stream,
        };
        let api = api.clone();
        let answer = service_fn(move |request| api.clone().answer(request).map(Ok::<_, Infallible>));
        connections
            .spawn(graceful.watch(protocols.serve_connection(TokioIo::new(stream), answer).into_owned()));
        if connections.len() == limit {
            tracing::warn!("{limit} HTTP connections are open, so new ones must wait");
        }
    }
    drop(listener);
    if tokio::time::timeout(DRAIN, graceful.shutdown()).await.is_err() {
        tracing::warn!("closing HTTP connections that did not finish in {DRAIN:?}");
    }
    connections.shutdown().await;
}

fn protocols() -> Builder<TokioExecutor> {
    let mut builder = Builder::new(TokioExecutor::new());
    builder.http1().timer(TokioTimer::new()).header_read_timeout(IDLE).max_buf_size(MAX_HEAD);
    builder
        .http2()
        .timer(TokioTimer::new())
        .keep_alive_interval(IDLE)
        .keep_alive_timeout(STALL)
        .max_header_list_size(MAX_HEAD as u32)
        .max_concurrent_streams(256);
    builder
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
                #[cfg(target_os = "linux")]
                let _ = rustix::net::sockopt::set_tcp_user_timeout(&stream, STALL.as_millis() as u32);
                return stream;
            }
            Err(error) => {
                tracing::warn!("cannot accept an HTTP connection: {error}");
                tokio::time::sleep(Duration::from_millis(100)).await;
            }
        }
    }
}
