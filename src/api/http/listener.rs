//! HTTP/1.1 and HTTP/2 on one TCP port.

use std::convert::Infallible;
use std::pin::pin;
use std::sync::Arc;
use std::sync::atomic::{AtomicU64, Ordering::Relaxed};
use std::time::Duration;

use futures_util::FutureExt;
use hyper::service::service_fn;
use hyper_util::rt::{TokioExecutor, TokioIo, TokioTimer};
use hyper_util::server::conn::auto::Builder;
use tokio::net::TcpListener;
use tokio_util::sync::CancellationToken;

use super::Api;
use super::capped_reader::CappedReader;
use crate::api::tcp::{STALL, accept_until};
use crate::api::{Access, Tls};

pub const PROTOCOLS: &[&[u8]] = &[b"h2", b"http/1.1"];
/// Room for the longest key with every byte escaped, and a large context.
const MAX_HEAD: usize = 128 << 10;
/// How long a connection may take to bring the head of its next request. Load balancers commonly
/// reuse one for 60 s, and must be the side that closes it.
const IDLE: Duration = Duration::from_secs(75);

/// Serves until `stopping` is cancelled, then finishes the requests under way.
pub async fn serve(
    listener: TcpListener,
    shares: usize,
    tls: Tls,
    access: Access,
    stopping: CancellationToken,
) {
    let (api, protocols) = (Api::new(access, stopping.clone()), Arc::new(protocols()));
    let serve = |stream| {
        let (api, protocols, tls, stopping) = (
            api.clone(),
            protocols.clone(),
            tls.clone(),
            stopping.child_token(),
        );
        async move {
            let Ok(stream) = tls.wrap(stream).await else {
                return;
            };
            let requests = AtomicU64::new(0);
            let answer = service_fn(|request| {
                requests.fetch_add(1, Relaxed);
                api.clone().answer(request).map(Ok::<_, Infallible>)
            });
            let mut connection =
                pin!(protocols.serve_connection(TokioIo::new(CappedReader::new(stream)), answer));
            tokio::select! {
                biased;
                _ = &mut connection => return,
                // hyper has no timer for a client that never shows its protocol, or idles in HTTP/2.
                _ = stopping.run_until_cancelled(fallen_idle(&requests)) => connection.as_mut().graceful_shutdown(),
            }
            let _ = connection.await;
        }
    };
    accept_until(listener, shares, &stopping, serve).await;
}

async fn fallen_idle(requests: &AtomicU64) {
    loop {
        tokio::time::sleep(IDLE).await;
        if requests.swap(0, Relaxed) == 0 {
            return;
        }
    }
}

fn protocols() -> Builder<TokioExecutor> {
    let mut builder = Builder::new(TokioExecutor::new());
    builder
        .http1()
        .timer(TokioTimer::new())
        .header_read_timeout(IDLE)
        .max_buf_size(MAX_HEAD);
    builder
        .http2()
        .timer(TokioTimer::new())
        .keep_alive_interval(IDLE)
        .keep_alive_timeout(STALL)
        .max_header_list_size(MAX_HEAD as u32)
        .max_concurrent_streams(256);
    builder
}
