//! The handler for a batch.

use axum::response::Response;

use super::Call;
use super::problem::status_of;
use super::wire::{BatchBody, BatchResult, BatchResults, JsonItem};

use crate::protocol::{Outcome, Request};
use crate::{Code, Error};

pub(super) async fn run(call: Call<'_>) -> Result<Response, Error> {
    let BatchBody { ops } = call.json_body()?;
    let numbered = |index, error: Error| Error {
        detail: format!("ops[{index}]: {}", error.detail),
        ..error
    };
    let ops = ops
        .into_iter()
        .enumerate()
        .map(|(index, op)| op.try_into().map_err(|error| numbered(index, error)));
    let (namespace, ops) = (
        call.target.namespace.clone(),
        ops.collect::<Result<_, _>>()?,
    );
    let outcomes: Vec<Outcome> = call
        .ask(Request::Batch {
            namespace,
            ops,
            options: call.options()?,
        })
        .await?;
    call.json(&BatchResults {
        results: outcomes.into_iter().map(result).collect(),
    })
}

fn result(outcome: Outcome) -> BatchResult {
    let (status, item, code) = match outcome {
        Outcome::Ok(crate::protocol::Response::Read(read)) => {
            let status = [404, 200].get(read.entries.len()).copied().unwrap_or(300);
            let code = read.entries.is_empty().then_some(Code::KeyNotFound);
            (
                status,
                JsonItem::default().holding(read.entries, Some(read.context)),
                code,
            )
        }
        Outcome::Ok(crate::protocol::Response::Written(written)) => (
            204,
            JsonItem::default().holding(Vec::new(), Some(written.context)),
            None,
        ),
        Outcome::Ok(_) => (500, JsonItem::default(), Some(Code::Internal)),
        Outcome::Error(Error {
            code,
            detail,
            applied,
        }) => {
            let (status, item) = (status_of(code).as_u16(), JsonItem::default());
            return BatchResult {
                status,
                item,
                code: Some(code),
                detail: Some(detail),
                applied: Some(applied),
            };
        }
    };
    BatchResult {
        status,
        item,
        code,
        detail: None,
        applied: None,
    }
}
