//! Runs a CAS request for a handler, and turns its decision into a response.

use axum::body::Body;
use axum::response::Response;
use http::{StatusCode, header};

use super::call::Call;
use super::responses::{add_context_header, etag_header};
use super::{problem, wire};
use crate::protocol::{CasOp, CasRequest, Condition, Decision};
use crate::{Code, Error};

/// Runs `op` on the call's key. If the conditions held, `if_met` makes the response. Either way
/// the response gets the key's ETag, revision and context.
pub(super) async fn run(
    mut call: Call<'_>,
    op: CasOp,
    conditions: Vec<Condition>,
    if_met: impl FnOnce(&Call, &Decision) -> Result<Response, Error>,
) -> Result<Response, Error> {
    let decision = decide(&mut call, op, conditions).await?;
    respond(&call, decision, if_met)
}

pub(super) async fn decide(
    call: &mut Call<'_>,
    op: CasOp,
    conditions: Vec<Condition>,
) -> Result<Decision, Error> {
    let request = CasRequest {
        conditions,
        ..CasRequest::new(op)
    };
    call.execute_on_key(request.into()).await
}

pub(super) fn respond(
    call: &Call,
    decision: Decision,
    if_met: impl FnOnce(&Call, &Decision) -> Result<Response, Error>,
) -> Result<Response, Error> {
    let mut response = match decision.unmet() {
        Some(detail) => {
            let error = Error::new(Code::ConditionFailed, detail);
            problem::response(&error, &call.head.method)
        }
        None => if_met(call, &decision)?,
    };
    let headers = response.headers_mut();
    if let Some(etag) = &decision.etag {
        headers.insert(header::ETAG, etag_header(etag));
    }
    headers.insert(&wire::REVISION, decision.revision.into());
    add_context_header(headers, decision.context);
    Ok(response)
}

pub(super) fn no_content(_: &Call, _: &Decision) -> Result<Response, Error> {
    let mut response = Response::new(Body::empty());
    *response.status_mut() = StatusCode::NO_CONTENT;
    Ok(response)
}

/// Responds with 204, or with 404 if the key was absent.
pub(super) fn no_content_if_existed(call: &Call, decision: &Decision) -> Result<Response, Error> {
    if decision.existed {
        no_content(call, decision)
    } else {
        Err(Error::absent())
    }
}
