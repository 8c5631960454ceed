//! HTTP/1.1 and HTTP/2 on one TCP port.

use std::convert::Infallible;
use std::pin::pin;
use std::sync::Arc;
use std::sync::atomic::{AtomicU64, Ordering::Relaxed};
use std::time::Duration;

use futures_util::FutureExt;
use http::header::CONNECTION;
use http::{HeaderValue, Request};
use hyper::body::Incoming;
use hyper::service::service_fn;
use hyper_util::rt::{TokioExecutor, TokioIo, TokioTimer};
use hyper_util::server::conn::auto::Builder;
use tokio_util::sync::CancellationToken;

use super::capped_reader::CappedReader;
use super::server::Server;
use super::{delivery, problem};
use crate::api::Access;
use crate::api::tcp::{Accepted, Listener, STALL};
use crate::{Code, Error};

/// The ALPN names to offer in TLS.
pub const PROTOCOLS: &[&[u8]] = &[b"h2", b"http/1.1"];
/// Room for the longest key with every byte escaped, and a large context.
const MAX_HEAD: usize = 128 << 10;
/// How long a connection may take to bring the head of its next request. Load balancers commonly
/// reuse one for 60 s, and must be the side that closes it.
const IDLE_TIMEOUT: Duration = Duration::from_secs(75);

/// Serves until `stopping` is cancelled, then finishes the requests under way.
pub async fn serve(listener: Listener, access: Access, stopping: CancellationToken) {
    let server = Server::new(access, stopping.clone());
    let builder = Arc::new(connection_builder());
    let stop_connections = stopping.clone();
    let serve = move |client: Accepted| async move {
        if client.is_over_limit {
            refuse(client, &builder).await;
        } else {
            serve_client(client, &builder, server, stop_connections.child_token()).await;
        }
    };
    listener.accept_until(&stopping, serve).await;
}

async fn serve_client(
    client: Accepted,
    builder: &Builder<TokioExecutor>,
    server: Arc<Server>,
    stopping: CancellationToken,
) {
    let requests = AtomicU64::new(0);
    let service = service_fn(|request| {
        requests.fetch_add(1, Relaxed);
        let response = server
            .clone()
            .respond(request, Some(client.backlog.clone()));
        response.map(Ok::<_, Infallible>)
    });
    let stream = TokioIo::new(CappedReader::new(client.stream));
    let mut connection = pin!(builder.serve_connection(stream, service));
    tokio::select! {
        biased;
        _ = &mut connection => return,
        // hyper has no timer for a client that never shows its protocol, or idles in HTTP/2.
        _ = stopping.run_until_cancelled(until_idle(&requests)) => connection.as_mut().graceful_shutdown(),
    }
    let _ = connection.await;
}

/// Tells a client that the listener has too many.
async fn refuse(client: Accepted, builder: &Builder<TokioExecutor>) {
    let service = service_fn(|request: Request<Incoming>| {
        let error = Error::new(Code::Overloaded, "this node has too many connections");
        let mut response = problem::response(&error, request.method());
        response
            .headers_mut()
            .insert(CONNECTION, HeaderValue::from_static("close"));
        std::future::ready(Ok::<_, Infallible>(delivery::prepare(
            response,
            request.method(),
            None,
        )))
    });
    let _ = builder
        .serve_connection(TokioIo::new(client.stream), service)
        .await;
}

/// Resolves after a whole [`IDLE_TIMEOUT`] in which no request came.
async fn until_idle(requests: &AtomicU64) {
    loop {
        tokio::time::sleep(IDLE_TIMEOUT).await;
        if requests.swap(0, Relaxed) == 0 {
            return;
        }
    }
}

fn connection_builder() -> Builder<TokioExecutor> {
    let mut builder = Builder::new(TokioExecutor::new());
    builder
        .http1()
        .timer(TokioTimer::new())
        .header_read_timeout(IDLE_TIMEOUT)
        .max_buf_size(MAX_HEAD);
    builder
        .http2()
        .timer(TokioTimer::new())
        .keep_alive_interval(IDLE_TIMEOUT)
        .keep_alive_timeout(STALL)
        .max_header_list_size(MAX_HEAD as u32)
        .max_concurrent_streams(256);
    builder
}
