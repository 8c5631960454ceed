//! Reads the headers of a conditional request: `If-Match` and `If-None-Match`.

use axum::response::Response;
use http::StatusCode;
use http::header::{self, HeaderName};
use http::request::Parts;

use super::call::Call;
use crate::protocol::Condition;
use crate::{Code, Error};

/// The conditions on a write. If there are none, it is a plain write.
pub(super) fn of_write(call: &Call) -> Result<Vec<Condition>, Error> {
    let mut conditions = Vec::new();
    if let Some(etags) = etags(call.head, &header::IF_MATCH) {
        conditions.push(if etags == ["*"] {
            Condition::Present
        } else {
            Condition::Matches(etags)
        });
    }
    if let Some(etags) = etags(call.head, &header::IF_NONE_MATCH) {
        if etags != ["*"] {
            return Err(Error::new(
                Code::Unsupported,
                "on a write, the if-none-match header can only be *",
            ));
        }
        conditions.push(Condition::Absent);
    }
    Ok(conditions)
}

/// Passes the response to a read on, unless its `If-Match` does not hold. As RFC 9110 says, that is not
/// asked of an error or of siblings.
pub(super) fn check_read(head: &Parts, response: Response) -> Result<Response, Error> {
    if !head.method.is_safe() || !head.headers.contains_key(header::IF_MATCH) {
        return Ok(response);
    }
    let has_found = response.status().is_success() || response.status() == StatusCode::NOT_MODIFIED;
    let current = response
        .headers()
        .get(header::ETAG)
        .and_then(|etag| etag.to_str().ok());
    let matches =
        |etag: &String| etag == "*" || current.is_some_and(|it| it.trim_matches('"') == etag);
    if has_found && !etags(head, &header::IF_MATCH).iter().flatten().any(matches) {
        return Err(Error::new(
            Code::ConditionFailed,
            "the ETag is none of those in If-Match",
        ));
    }
    Ok(response)
}

/// Whether a read's `If-None-Match` says that the client has this version already.
pub(super) fn client_has(call: &Call, etag: &str) -> bool {
    let known = etags(call.head, &header::IF_NONE_MATCH).unwrap_or_default();
    known
        .iter()
        .any(|known| known == "*" || known.trim_start_matches("W/\"") == etag)
}

/// The ETags in a header, without their quotes, or `None` if it is absent. A weak ETag keeps its
/// `W/"` prefix, so that it never satisfies the condition of a write.
fn etags(head: &Parts, name: &HeaderName) -> Option<Vec<String>> {
    let mut etags = Vec::new();
    for line in head.headers.get_all(name) {
        let line = String::from_utf8_lossy(line.as_bytes());
        etags.extend(
            line.split(',')
                .map(|etag| etag.trim().trim_matches('"').to_owned()),
        );
    }
    (!etags.is_empty()).then_some(etags)
}
