//! The handler for a batch.

use axum::response::Response;

use super::call::Call;
use super::problem::status_of;
use super::transactions::parse_each;
use super::wire::{BatchBody, BatchResult, BatchResults, JsonItem};
use crate::protocol::{self, Outcome, Request};
use crate::{Code, Error};

pub(super) async fn run(call: Call<'_>) -> Result<Response, Error> {
    let BatchBody { ops } = call.json_body()?;
    let request = Request::Batch {
        namespace: call.target.namespace.clone(),
        ops: parse_each("ops", ops)?,
        options: call.options()?,
    };
    let outcomes: Vec<Outcome> = call.execute(request).await?;
    let results = outcomes.into_iter().map(result_of).collect();
    call.json(&BatchResults { results })
}

/// Gives an operation the status that it would have had as a request of its own.
fn result_of(outcome: Outcome) -> BatchResult {
    let result = |status, item, code| BatchResult {
        status,
        item,
        code,
        detail: None,
        applied: None,
    };
    match outcome {
        Outcome::Ok(protocol::Response::Read(read)) => {
            let versions = read.entries.len();
            let item = JsonItem::default().with_entries(read.entries, Some(read.context));
            match versions {
                0 => result(404, item, Some(Code::KeyNotFound)),
                1 => result(200, item, None),
                _ => result(300, item, None),
            }
        }
        Outcome::Ok(protocol::Response::Written(written)) => {
            let item = JsonItem::default().with_entries(Vec::new(), Some(written.context));
            result(204, item, None)
        }
        Outcome::Ok(_) => result(500, JsonItem::default(), Some(Code::Internal)),
        Outcome::Error(error) => BatchResult {
            status: status_of(error.code).as_u16(),
            item: JsonItem::default(),
            code: Some(error.code),
            detail: Some(error.detail),
            applied: Some(error.applied),
        },
    }
}
