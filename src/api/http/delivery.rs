//! The last steps of every response, whichever handler made it and whichever version of HTTP takes it.

use std::convert::Infallible;
use std::sync::Arc;

use axum::body::{Body, HttpBody};
use axum::response::Response;
use futures_util::{FutureExt, StreamExt, TryStreamExt, stream};
use http::header::{CACHE_CONTROL, CONTENT_LENGTH};
use http::{HeaderValue, Method, StatusCode};
use http_body_util::BodyExt;

use super::problem;
use crate::api::backlog::{Backlog, Claim, SMALL_REPLY};
use crate::{Code, Error};

/// Without a backlog, the body is not counted.
pub(super) fn prepare(
    mut response: Response,
    method: &Method,
    backlog: Option<&Arc<Backlog>>,
) -> Response {
    let length = response.body().size_hint().lower() as usize;
    if method == Method::HEAD {
        // hyper would send the body in HTTP/2.
        *response.body_mut() = Body::empty();
        if response.status() != StatusCode::NOT_MODIFIED {
            response
                .headers_mut()
                .entry(CONTENT_LENGTH)
                .or_insert(length.into());
        }
    } else if let Some(backlog) = backlog.filter(|_| response.body().size_hint().upper().is_none())
    {
        response = response.map(|stream| held_stream(stream, backlog.clone()));
    } else if let Some(backlog) = backlog.filter(|_| length > SMALL_REPLY) {
        // The response to a pop has the only copy of its items.
        let claim = if method.is_safe() {
            Claim::Reply
        } else {
            Claim::IrreplaceableReply
        };
        response = held(response, claim, backlog).unwrap_or_else(|| no_room(method));
    }

    // A cache may otherwise guess for how long a value or a 404 stays true.
    if method.is_safe() {
        let revalidate = const { HeaderValue::from_static("no-cache") };
        response
            .headers_mut()
            .entry(CACHE_CONTROL)
            .or_insert(revalidate);
    }
    response
}

/// Counts the body until the client has read it. `None` if there is no room.
fn held(response: Response, claim: Claim, backlog: &Arc<Backlog>) -> Option<Response> {
    let (mut head, body) = response.into_parts();
    let bytes = BodyExt::collect(body).now_or_never()?.ok()?.to_bytes();
    head.headers.insert(CONTENT_LENGTH, bytes.len().into());
    let pieces = backlog
        .hold(claim, bytes)?
        .into_iter()
        .map(Ok::<_, Infallible>);
    Some(Response::from_parts(
        head,
        Body::from_stream(stream::iter(pieces)),
    ))
}

/// Counts each part of a stream in the same way. The stream breaks off if there is no room.
fn held_stream(body: Body, backlog: Arc<Backlog>) -> Body {
    let parts = body.into_data_stream().map(move |part| {
        let pieces = backlog.hold(Claim::Reply, part?);
        let pieces = pieces.ok_or_else(|| axum::Error::new("the backlog has no room"))?;
        Ok::<_, axum::Error>(stream::iter(pieces).map(Ok::<_, axum::Error>))
    });
    Body::from_stream(parts.try_flatten())
}

fn no_room(method: &Method) -> Response {
    let error = Error::new(
        Code::Overloaded,
        "too many bytes wait for this node's clients",
    );
    // A write has already run by the time that its response finds no room.
    let error = if method.is_safe() {
        error
    } else {
        error.maybe_applied()
    };
    problem::response(&error, method)
}
