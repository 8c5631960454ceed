//! HTTP/3, as another way into the router that serves HTTP/1.1 and HTTP/2.

use std::sync::Arc;
use std::time::{Duration, SystemTime};

use axum::Router;
use axum::body::Body;
use bytes::{Buf, Bytes};
use h3::error::{Code, StreamError};
use h3::server::RequestResolver;
use http::header::{CONNECTION, CONTENT_LENGTH, DATE, InvalidHeaderValue};
use http::{HeaderValue, Response, StatusCode};
use http_body_util::BodyExt;
use tokio::time::timeout;
use tower::ServiceExt;

use super::h3_guard::{Guarded, MAX_HEAD};
use crate::api::backlog::Backlog;
use crate::env::InFlight;

/// How long a client may take over each step: the handshake, a request's head, or reading a frame.
const STEP_TIMEOUT: Duration = Duration::from_secs(10);
/// The slowest download that is allowed to finish, in bytes per second.
const MIN_RATE: u32 = 64 << 10;

pub async fn serve(
    connection: quinn::Connection,
    router: Router,
    in_flight: InFlight,
    backlog: Arc<Backlog>,
) {
    let mut builder = h3::server::builder();
    let built = builder
        .max_field_section_size(MAX_HEAD)
        .build(Guarded(h3_quinn::Connection::new(connection)));
    let Ok(Ok(mut connection)) = timeout(STEP_TIMEOUT, built).await else {
        return;
    };
    while let Ok(Some(request)) = connection.accept().await {
        let router = router.clone();
        let in_flight = in_flight.clone();
        let backlog = backlog.clone();
        tokio::spawn(async move {
            if let Err(error) = answer(request, router, in_flight, backlog).await {
                tracing::trace!(?error, "an HTTP/3 request broke off");
            }
        });
    }
}

async fn answer(
    request: RequestResolver<Guarded<h3_quinn::Connection>, Bytes>,
    router: Router,
    in_flight: InFlight,
    backlog: Arc<Backlog>,
) -> Result<(), Box<dyn std::error::Error + Send + Sync>> {
    let (mut request, stream) = timeout(STEP_TIMEOUT, request.resolve_request()).await??;
    request.extensions_mut().insert(backlog);
    let (mut sender, receiver) = stream.split();
    let Ok(_under_way) = in_flight.admit() else {
        // This code promises the client that nothing was done.
        sender.stop_stream(Code::H3_REQUEST_REJECTED);
        return Ok(());
    };
    let chunks = futures_util::stream::try_unfold(receiver, async |mut receiver| {
        let chunk = receiver
            .recv_data()
            .await?
            .map(|mut chunk| chunk.copy_to_bytes(chunk.remaining()));
        Ok::<_, StreamError>(chunk.map(|chunk| (chunk, receiver)))
    });
    let body = Body::from_stream(futures_util::StreamExt::fuse(chunks));
    let Ok(response) = router.oneshot(request.map(|()| body)).await;

    let (mut head, mut body) = response.into_parts();
    head.headers.remove(CONNECTION);
    head.headers.insert(DATE, date_header()?);
    // axum gives these a length of 0, which a cache would take for that of the value.
    if matches!(
        head.status,
        StatusCode::NO_CONTENT | StatusCode::NOT_MODIFIED
    ) {
        head.headers.remove(CONTENT_LENGTH);
    }
    let send = async {
        timeout(
            STEP_TIMEOUT,
            sender.send_response(Response::from_parts(head, ())),
        )
        .await??;
        while let Some(frame) = body.frame().await {
            if let Ok(data) = frame?.into_data() {
                let allowed = STEP_TIMEOUT + Duration::from_secs(data.len() as u64) / MIN_RATE;
                timeout(allowed, sender.send_data(data)).await??;
            }
        }
        Ok(timeout(STEP_TIMEOUT, sender.finish()).await??)
    };
    // Reset the stream after an error. If it were only dropped, the response would look complete.
    send.await
        .inspect_err(|_| sender.stop_stream(Code::H3_REQUEST_CANCELLED))
}

/// hyper adds this in the other versions.
#[expect(clippy::disallowed_methods, reason = "QUIC lies outside the simulator")]
fn date_header() -> Result<HeaderValue, InvalidHeaderValue> {
    httpdate::fmt_http_date(SystemTime::now()).try_into()
}
