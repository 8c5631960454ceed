//! Conditional requests: their headers, and their answers.

use axum::body::Body;
use axum::response::Response;
use http::header::{self, HeaderName};
use http::{HeaderValue, StatusCode};

use super::values::{add_context_headers, quoted};
use super::{Call, problem, wire};
use crate::protocol::{CasOp, CasRequest, Condition, Decision};
use crate::{Code, Error};

pub(super) fn of_write(call: &Call) -> Result<Vec<Condition>, Error> {
    let wanted = etags(call, &header::IF_MATCH).map(|etags| match etags {
        etags if etags == ["*"] => Condition::Present,
        etags => Condition::Matches(etags),
    });
    let unwanted = etags(call, &header::IF_NONE_MATCH).map(|etags| match etags {
        etags if etags == ["*"] => Ok(Condition::Absent),
        _ => Err(Error::new(
            Code::Unsupported,
            "on a write, the if-none-match header can only be *",
        )),
    });
    Ok(wanted.into_iter().chain(unwanted.transpose()?).collect())
}

/// Whether a reader has this version already.
pub(super) fn is_known(call: &Call, etag: &str) -> bool {
    let known = etags(call, &header::IF_NONE_MATCH).unwrap_or_default();
    known
        .iter()
        .any(|known| known == "*" || known.trim_start_matches("W/\"") == etag)
}

/// `answer` makes the response of a step whose conditions held.
pub(super) async fn apply(
    mut call: Call<'_>,
    act: CasOp,
    conditions: Vec<Condition>,
    answer: impl FnOnce(&Call, &Decision) -> Result<Response, Error>,
) -> Result<Response, Error> {
    let decision: Decision = call
        .on_key(
            CasRequest {
                conditions,
                ..CasRequest::new(act)
            }
            .into(),
        )
        .await?;
    let mut response = match decision.unmet() {
        Some(detail) => problem::response(
            &Error::new(Code::ConditionFailed, detail),
            &call.head.method,
        ),
        None => answer(&call, &decision)?,
    };
    let headers = response.headers_mut();
    headers.extend(decision.etag.map(|etag| (header::ETAG, quoted(&etag))));
    headers.insert(&wire::REVISION, decision.revision.into());
    add_context_headers(headers, decision.context, false);
    Ok(response)
}

pub(super) fn no_content(_: &Call, _: &Decision) -> Result<Response, Error> {
    let mut response = Response::new(Body::empty());
    *response.status_mut() = StatusCode::NO_CONTENT;
    Ok(response)
}

/// For an act that means nothing on a key that is absent.
pub(super) fn if_existed(call: &Call, decision: &Decision) -> Result<Response, Error> {
    if decision.existed {
        no_content(call, decision)
    } else {
        Err(Error::absent())
    }
}

/// Without their quotes. A weak one keeps its mark, and so matches nothing.
fn etags(call: &Call, name: &HeaderName) -> Option<Vec<String>> {
    let lines = call
        .head
        .headers
        .get_all(name)
        .iter()
        .map(HeaderValue::as_bytes)
        .map(String::from_utf8_lossy);
    let etags: Vec<_> = lines
        .flat_map(|line| {
            Vec::from_iter(
                line.split(',')
                    .map(|etag| etag.trim().trim_matches('"').to_owned()),
            )
        })
        .collect();
    (!etags.is_empty()).then_some(etags)
}
