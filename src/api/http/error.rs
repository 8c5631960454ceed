//! The error for a malformed request.

use crate::{Code, Error};

pub(super) fn bad_request(detail: impl Into<String>) -> Error {
    Error::new(Code::BadRequest, detail)
}
