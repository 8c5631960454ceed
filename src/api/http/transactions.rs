//! The handler for a transaction.

use axum::http::StatusCode;
use axum::response::Response;

use super::call::Call;
use super::problem;
use super::wire::{
    Failed, JsonItem, JsonPage, OperationResult, Pieces, ResultItems, TransactionBody,
    TransactionResults, TransactionVerb,
};
use crate::protocol::{self, Decision, Failure, Outcome, Read, Request, Transacted, Transaction};
use crate::{Code, Error};

pub(super) async fn run(call: Call<'_>) -> Result<Response, Error> {
    let TransactionBody { conditions, ops } = call.json_body()?;
    let verbs = Vec::from_iter(ops.iter().map(|it| it.op));
    let transaction = Transaction {
        namespace: call.target.namespace.clone(),
        guards: parse_each("if", conditions)?,
        ops: parse_each("ops", ops)?,
        options: call.options()?,
        ..Transaction::default()
    };

    let request = Request::Transaction(Box::new(transaction));
    let transacted: Transacted = call.execute(request).await?;
    if let Some(failure) = transacted.failure {
        return Ok(failure_response(failure));
    }
    let results = std::iter::zip(verbs, transacted.results);
    call.json(&TransactionResults {
        revision: transacted.revision,
        results: results.map(|(verb, it)| result_of(verb, it)).collect(),
    })
}

/// An error names the item of the array that caused it.
pub(super) fn parse_each<J, T: TryFrom<J, Error = Error>>(
    array: &str,
    items: Vec<J>,
) -> Result<Vec<T>, Error> {
    let parse = |(index, item)| T::try_from(item).map_err(|error| at_item(array, index, error));
    items.into_iter().enumerate().map(parse).collect()
}

fn at_item(array: &str, index: usize, error: Error) -> Error {
    Error {
        detail: format!("{array}[{index}]: {}", error.detail),
        ..error
    }
}

/// 412 if the keys are not as the transaction needs them. A mistake in the request keeps its own status.
fn failure_response(failure: Failure) -> Response {
    let (failed, error) = match failure {
        Failure::Guard(index) => {
            let error = Error::new(Code::ConditionFailed, "the condition does not hold");
            (Failed::If(index), at_item("if", index, error))
        }
        Failure::Operation(index, error) => (Failed::Op(index), at_item("ops", index, error)),
    };
    let status = match problem::status_of(error.code) {
        StatusCode::CONFLICT | StatusCode::NOT_FOUND => StatusCode::PRECONDITION_FAILED,
        status => status,
    };
    problem::of_transaction(status, &error, failed)
}

fn result_of(verb: TransactionVerb, outcome: Outcome) -> OperationResult {
    use TransactionVerb::*;

    let mut result = OperationResult::default();
    match (verb, outcome.into_result()) {
        (SetContains, Ok(protocol::Response::Read(read))) => {
            result.found = Some(!read.entries.is_empty());
        }
        (_, Ok(protocol::Response::Read(read))) => result = result_of_get(read),
        (_, Ok(protocol::Response::Written(written))) => {
            result.etag = written.etag;
            result.context = Some(written.context.0);
        }
        (CounterAdd, Ok(protocol::Response::Count(number))) => result.number = Some(number),
        (CounterGet, Ok(protocol::Response::Count(number))) => {
            result.found = Some(true);
            result.number = Some(number);
        }
        (_, Ok(protocol::Response::Count(existed))) => result.found = Some(existed > 0),
        (_, Ok(protocol::Response::Page(page))) => {
            let item_named = if verb == MapItems {
                JsonItem::field
            } else {
                JsonItem::member
            };
            let JsonPage { items, cursor } = JsonPage::of(page, |name, _| item_named(name));
            result.items = Some(ResultItems::Elements(items));
            result.cursor = cursor;
        }
        (_, Ok(protocol::Response::Decision(decision))) => {
            result = result_of_decision(verb, decision);
        }
        _ => result.found = Some(false),
    }
    result
}

fn result_of_get(mut read: Read) -> OperationResult {
    let entry = read.entries.pop();
    OperationResult {
        found: Some(entry.is_some()),
        etag: entry.as_ref().map(|entry| entry.etag.clone()),
        entry: entry.map(Into::into).unwrap_or_default(),
        context: Some(read.context.0),
        ..OperationResult::default()
    }
}

fn result_of_decision(verb: TransactionVerb, decision: Decision) -> OperationResult {
    use TransactionVerb::*;

    let mut result = OperationResult::default();
    let score = decision.pieces.first().and_then(|piece| piece.score);
    match verb {
        Delete => result.found = Some(decision.existed),
        Merge => {}
        Add => result.number = decision.number,
        Append | ListPush | ListTrim => result.length = decision.number,
        SortedSetPut => result.found = Some(decision.number == Some(0)),
        SortedSetAdd => result.score = score.map(Into::into),
        SortedSetRemove => result.found = Some(decision.number == Some(1)),
        SortedSetGet => {
            result.found = Some(score.is_some());
            result.score = score.map(Into::into);
            result.rank = decision.number;
        }
        _ => {
            let Pieces { items, length } = Pieces::of(&decision);
            result.items = Some(ResultItems::Pieces(items));
            result.length = Some(length);
        }
    }
    if matches!(verb, Add | Append | Merge) {
        result.etag = decision.etag;
    }
    result
}
