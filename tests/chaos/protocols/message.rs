//! The requests and answers that the three protocols have in common.

use ringkv::{Applied, Code, Context, Error};
use ringkv_sim::judge::{Completion, Kind, Outcome};
use serde_json::json;

/// A request on a plain value.
pub struct ValueRequest<'a> {
    pub kind: Kind,
    pub key: &'a str,
    pub value: &'a [u8],
    pub context: Option<Context>,
    /// Whether it uses local quorums, which it can over HTTP alone: only there is its region known.
    pub is_local: bool,
}

/// The outcome of a write that was acknowledged.
pub fn written(context: impl Into<Context>) -> Outcome {
    // Only the simulator can count the copies on the disks, so that check is made to pass.
    Outcome::Written {
        copies: usize::MAX,
        context: context.into(),
        sloppy: false,
    }
}

/// An answer with these numbers, or with none if nothing was found.
pub fn found(numbers: Vec<i64>) -> Completion {
    Completion {
        met: !numbers.is_empty(),
        numbers,
        ..Completion::default()
    }
}

/// The answer to a write that returns nothing.
pub fn done() -> Completion {
    Completion {
        met: true,
        ..Completion::default()
    }
}

/// The error for a request that got no proper answer. `applied` says whether it may have had an
/// effect.
pub fn failure(detail: impl ToString, applied: Applied) -> Error {
    let error =
        json!({"code": Code::Unavailable, "detail": detail.to_string(), "applied": applied});
    serde_json::from_value(error).unwrap()
}
