//! The requests that take `wait`: a read that waits for a change, and a pop that waits for an item.

use std::time::Duration;

use axum::response::Response;
use http::header;
use tokio::time::Instant;

use super::call::Call;
use super::error::bad_request;
use super::responses::read_response;
use super::wire::Pieces;
use super::{cas, conditions};
use crate::protocol::{self, CasOp, KeyOp, Read, Request, Summary, Type, Until, Wait, check_wait};
use crate::{Code, Error};

pub(super) fn duration(call: &Call) -> Result<Option<Duration>, Error> {
    let wait = call
        .query
        .get("wait", Code::BadRequest, humantime::parse_duration)?;
    wait.map(check_wait).transpose()
}

/// It waits as long as the answer would be 304. Without `If-None-Match`, it waits for the value to exist.
pub(super) async fn get(mut call: Call<'_>, at_most: Duration) -> Result<Response, Error> {
    let target = call.target.clone();
    let read: Read = call.execute_on_key(KeyOp::Get).await?;
    call.target = target;
    let known = match &read.entries[..] {
        [] if !call.head.headers.contains_key(header::IF_NONE_MATCH) => Vec::new(),
        [only] if conditions::client_has(&call, &only.etag) => vec![only.etag.clone()],
        _ => return read_response(&call, read),
    };
    let read = wait(&call, Until::Differs(known), at_most).await?;
    read_response(&call, read)
}

/// Pops until it has items, or the time is up. A client that goes away while it waits takes none.
pub(super) async fn pop(
    mut call: Call<'_>,
    of: Type,
    op: CasOp,
    at_most: Duration,
) -> Result<Response, Error> {
    if call.options()?.idempotency_key.is_some() {
        return Err(bad_request(
            "a pop that waits may try several times, and so takes no idempotency key",
        ));
    }
    let end = Instant::now() + at_most;
    loop {
        let target = call.target.clone();
        let decision = cas::decide(&mut call, op.clone(), Vec::new()).await?;
        call.target = target;
        let left = end.saturating_duration_since(Instant::now());
        if decision.existed || left.is_zero() {
            return cas::respond(&call, decision, |call, it| call.json(&Pieces::of(it)));
        }
        wait::<Summary>(&call, Until::HasItems(of), left).await?;
    }
}

async fn wait<T: TryFrom<protocol::Response, Error = Error>>(
    call: &Call<'_>,
    until: Until,
    at_most: Duration,
) -> Result<T, Error> {
    let wait = Wait {
        namespace: call.target.namespace.clone(),
        key: call.target.key.clone(),
        field: call.target.name.clone(),
        until,
        at_most,
        options: call.options()?,
    };
    call.execute(Request::Wait(Box::new(wait))).await
}
