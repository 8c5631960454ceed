//! Turns errors and panics into a status, and keeps their cause for the calling thread.

use std::cell::RefCell;
use std::ffi::{CString, c_char};
use std::panic::{AssertUnwindSafe, catch_unwind};

use ringkv::{Applied, Code, Error, NodeError};

/// What came of a call. After any but `RINGKV_OUTCOME_UNKNOWN`, a failed write has changed nothing.
#[repr(C)]
#[derive(Clone, Copy)]
#[expect(clippy::enum_variant_names, reason = "C has one namespace for all")]
pub enum Status {
    RingkvOk = 0,
    /// An argument or a setting is wrong, or over its limit.
    RingkvBadArgument = 1,
    /// The condition of `ringkv_put_if` does not hold.
    RingkvConditionFailed = 2,
    /// Too few nodes could serve the call now. It can be repeated.
    RingkvUnavailable = 3,
    /// The write may have taken effect, or may yet.
    RingkvOutcomeUnknown = 4,
    /// The token is missing or unknown, or does not allow this.
    RingkvDenied = 5,
    /// Any other failure.
    RingkvFailed = 6,
}

pub struct Failure {
    status: Status,
    cause: String,
}

thread_local! {
    static LAST_ERROR: RefCell<CString> = RefCell::default();
}

/// Why this thread's last failed call has failed, in words. It is never NULL, and is valid until the thread's next
/// call.
#[unsafe(no_mangle)]
pub extern "C" fn ringkv_last_error() -> *const c_char {
    let last = LAST_ERROR.try_with(|last| last.borrow().as_ptr());
    last.unwrap_or(c"".as_ptr())
}

/// No panic gets past this.
pub fn guarded(call: impl FnOnce() -> Result<(), Failure>) -> Status {
    let panicked = |_| {
        Err(Failure::new(
            Status::RingkvOutcomeUnknown,
            "ringkv has panicked, which is a bug",
        ))
    };
    let Err(Failure { status, cause }) =
        catch_unwind(AssertUnwindSafe(call)).unwrap_or_else(panicked)
    else {
        return Status::RingkvOk;
    };
    let cause = CString::new(cause.replace('\0', " ")).unwrap_or_default();
    // It fails only in a thread that is ending.
    _ = LAST_ERROR.try_with(|last| last.replace(cause));
    status
}

impl Failure {
    pub fn new(status: Status, cause: impl Into<String>) -> Self {
        Self {
            status,
            cause: cause.into(),
        }
    }

    pub fn argument(cause: impl Into<String>) -> Self {
        Self::new(Status::RingkvBadArgument, cause)
    }
}

impl From<Error> for Failure {
    fn from(error: Error) -> Self {
        let status = match error.code {
            _ if error.applied == Applied::Unknown => Status::RingkvOutcomeUnknown,
            Code::ConditionFailed => Status::RingkvConditionFailed,
            Code::Unauthorized | Code::Forbidden => Status::RingkvDenied,
            Code::BadRequest
            | Code::BadContext
            | Code::BadCursor
            | Code::TooLarge
            | Code::UnknownNamespace => Status::RingkvBadArgument,
            Code::Unavailable | Code::Overloaded | Code::DeadlinePassed | Code::NotMember => {
                Status::RingkvUnavailable
            }
            _ => Status::RingkvFailed,
        };
        Self::new(status, error.detail)
    }
}

impl From<NodeError> for Failure {
    fn from(error: NodeError) -> Self {
        let status = if error.is_bad_setting() {
            Status::RingkvBadArgument
        } else {
            Status::RingkvFailed
        };
        Self::new(status, error.to_string())
    }
}

impl From<std::io::Error> for Failure {
    fn from(error: std::io::Error) -> Self {
        Self::new(Status::RingkvFailed, error.to_string())
    }
}
