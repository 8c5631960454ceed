//! Errors as `application/problem+json` (RFC 9457).

use axum::response::Response;
use http::header::{CONTENT_TYPE, RETRY_AFTER, WWW_AUTHENTICATE};
use http::{HeaderValue, Method, StatusCode};

use super::wire::{Failed, Problem, to_json};
use crate::{Applied, Code, Error};

pub(super) fn response(error: &Error, method: &Method) -> Response {
    with_status(status_of(error.code), error, method, None)
}

pub(super) fn of_transaction(status: StatusCode, error: &Error, failed: Failed) -> Response {
    with_status(status, error, &Method::POST, Some(failed))
}

/// RFC 9112 asks for 501 here.
pub(super) fn unknown_coding(method: &Method) -> Response {
    let error = Error::new(
        Code::Unsupported,
        "the only transfer coding that is supported is chunked",
    );
    with_status(StatusCode::NOT_IMPLEMENTED, &error, method, None)
}

/// What a failed read is told.
pub(super) fn body(status: StatusCode, error: &Error) -> Problem {
    Problem {
        title: status.canonical_reason().unwrap_or_default().into(),
        status: status.as_u16(),
        code: error.code,
        detail: error.detail.as_str().into(),
        applied: None,
        failed: None,
    }
}

fn with_status(
    status: StatusCode,
    error: &Error,
    method: &Method,
    failed: Option<Failed>,
) -> Response {
    let problem = Problem {
        applied: (!method.is_safe()).then_some(error.applied),
        failed,
        ..body(status, error)
    };
    let mut response = Response::new(to_json(&problem).into());
    *response.status_mut() = status;
    let headers = response.headers_mut();
    headers.insert(
        CONTENT_TYPE,
        HeaderValue::from_static("application/problem+json"),
    );
    match error.code {
        // Some clients and proxies resend whatever has this header.
        Code::Overloaded if error.applied == Applied::No => {
            headers.insert(RETRY_AFTER, HeaderValue::from_static("1"))
        }
        Code::Unauthorized => headers.insert(WWW_AUTHENTICATE, HeaderValue::from_static("Bearer")),
        _ => None,
    };
    response
}

pub(super) fn status_of(code: Code) -> StatusCode {
    match code {
        // `Unsupported` is not 501, because a load balancer would count that as the node's failure.
        Code::BadRequest
        | Code::BadContext
        | Code::BadQuorum
        | Code::BadCursor
        | Code::IndexNeeded
        | Code::Unsupported => StatusCode::BAD_REQUEST,
        Code::ConditionFailed => StatusCode::PRECONDITION_FAILED,
        Code::BadRange => StatusCode::RANGE_NOT_SATISFIABLE,
        Code::Unauthorized => StatusCode::UNAUTHORIZED,
        Code::Forbidden => StatusCode::FORBIDDEN,
        Code::KeyNotFound
        | Code::UnknownNamespace
        | Code::UnknownNode
        | Code::UnknownToken
        | Code::UnknownIndex
        | Code::UnknownRoute => StatusCode::NOT_FOUND,
        Code::BadMethod => StatusCode::METHOD_NOT_ALLOWED,
        Code::SlowRequest => StatusCode::REQUEST_TIMEOUT,
        Code::TooManySiblings
        | Code::WrongType
        | Code::Overflow
        | Code::NotANumber
        | Code::IndexNotReady
        | Code::Refused => StatusCode::CONFLICT,
        Code::CursorExpired => StatusCode::GONE,
        Code::IdempotencyKeyReused => StatusCode::UNPROCESSABLE_ENTITY,
        Code::TooLarge => StatusCode::PAYLOAD_TOO_LARGE,
        Code::NotMember | Code::Unavailable | Code::Overloaded | Code::WindowMissed => {
            StatusCode::SERVICE_UNAVAILABLE
        }
        Code::DeadlinePassed => StatusCode::GATEWAY_TIMEOUT,
        Code::DiskFull => StatusCode::INSUFFICIENT_STORAGE,
        Code::Internal | Code::Other => StatusCode::INTERNAL_SERVER_ERROR,
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn only_a_request_that_changed_nothing_is_asked_to_retry() {
        let asks = |error: Error| {
            response(&error, &Method::PUT)
                .headers()
                .contains_key(RETRY_AFTER)
        };
        let overloaded = Error::new(Code::Overloaded, "no room");
        assert!(asks(overloaded.clone()));
        assert!(!asks(overloaded.maybe_applied()));
    }
}
