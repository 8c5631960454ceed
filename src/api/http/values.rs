//! The handlers for a value, or for one field of a map.

use axum::response::Response;

use super::call::Call;
use super::cas::{self, no_content, no_content_if_existed};
use super::conditions;
use super::error::bad_request;
use super::responses::{read_response, written_response};
use super::waiting;
use super::wire::{self, JsonItem, Patched, ValuePatch};
use crate::protocol::{CasOp, CasRequest, Decision, KeyOp, Read, Type, Value};
use crate::{Code, Error};

pub(super) async fn get(mut call: Call<'_>) -> Result<Response, Error> {
    let is_paged = call.query.bytes("limit").is_some() || call.query.bytes("cursor").is_some();
    let at = call.query.get("at", Code::BadRequest, wire::parse_time)?;
    let history = call.query.flag("history")?;

    let is_linearizable = call.query.flag("linearizable")?;
    if let Some(wait) = waiting::duration(&call)? {
        if at.is_some() || history || is_paged || is_linearizable {
            return Err(bad_request("only a plain read can wait"));
        }
        return Box::pin(waiting::get(call, wait)).await;
    }
    if is_linearizable {
        if at.is_some() || history || is_paged {
            return Err(bad_request(
                "a linearizable read is of the present, and takes nothing about the history",
            ));
        }
        // Boxed, so that a plain get's future stays small.
        return Box::pin(get_linearizable(call)).await;
    }
    if history {
        if at.is_some() {
            return Err(bad_request("give either `at` or `history`"));
        }
        let selection = call.selection()?;
        let page = call.execute_on_key(KeyOp::History { selection }).await?;
        return Box::pin(call.json_page(page, |_, _| JsonItem::default())).await;
    }
    if is_paged {
        return Err(bad_request("`limit` and `cursor` go with `history=true`"));
    }

    let op = match at {
        Some(time) => KeyOp::GetAt { time },
        None => KeyOp::Get,
    };
    let read = call.execute_on_key(op).await?;
    read_response(&call, read)
}

pub(super) async fn put(mut call: Call<'_>) -> Result<Response, Error> {
    let content_type = call.content_type()?.map(str::to_owned);
    let value = Value::typed(std::mem::take(&mut call.body), content_type);

    let conditions = conditions::of_write(&call)?;
    if !conditions.is_empty() {
        // Boxed, so that a plain put's future stays small.
        return Box::pin(cas::run(call, CasOp::Put(value), conditions, no_content)).await;
    }
    let context = call.context()?;
    let written = call.execute_on_key(KeyOp::Put { value, context }).await?;
    Ok(written_response(written))
}

pub(super) async fn delete(mut call: Call<'_>) -> Result<Response, Error> {
    let conditions = conditions::of_write(&call)?;
    if !conditions.is_empty() {
        return cas::run(call, CasOp::Delete(Type::Value), conditions, no_content).await;
    }
    let context = call.context()?;
    let written = call.execute_on_key(KeyOp::Delete { context }).await?;
    Ok(written_response(written))
}

/// Adds to a value, appends to it, merges a patch into it, or changes only its expiry.
pub(super) async fn patch(mut call: Call<'_>) -> Result<Response, Error> {
    let content_type = call.content_type()?;
    let media_type = content_type.and_then(|it| it.split(';').next());
    if media_type.is_some_and(|it| it.trim().eq_ignore_ascii_case(wire::MERGE_PATCH)) {
        let op = CasOp::Merge(std::mem::take(&mut call.body));
        let conditions = conditions::of_write(&call)?;
        return cas::run(call, op, conditions, no_content).await;
    }

    let ValuePatch {
        ttl,
        add,
        min,
        append,
        append_base64,
    } = call.json_body()?;
    let conditions = conditions::of_write(&call)?;
    let append = wire::decode_bytes("append", append, append_base64)?;

    let (op, to_body): (_, fn(i64) -> Patched) = match (add, min, append, ttl) {
        (Some(by), min, None, _) => (CasOp::Add { by, min }, Patched::Value),
        (None, None, Some(bytes), _) => (CasOp::Append(bytes), Patched::Length),
        (None, None, None, Some(ttl)) if conditions.is_empty() => {
            let written = call.execute_on_key(KeyOp::Touch { ttl }).await?;
            return Ok(written_response(written));
        }
        (None, None, None, Some(ttl)) => {
            let op = CasOp::Touch(Type::Value, ttl);
            return cas::run(call, op, conditions, no_content_if_existed).await;
        }
        _ => {
            return Err(bad_request(
                "give `add` with or without `min`, or `append`, or `ttl` alone",
            ));
        }
    };

    if let Some(ttl) = ttl {
        call.query.set("ttl", ttl.to_string());
    }
    cas::run(call, op, conditions, |call, decision| {
        call.json(&to_body(decision.number.unwrap_or(0)))
    })
    .await
}

/// Reads by a CAS request that changes nothing, which orders the read among the key's CAS writes.
async fn get_linearizable(mut call: Call<'_>) -> Result<Response, Error> {
    let request = CasRequest {
        return_previous: true,
        ..CasRequest::new(CasOp::Read)
    };
    let decision: Decision = call.execute_on_key(request.into()).await?;

    let read = Read {
        entries: decision.entries,
        context: decision.context,
        sloppy: false,
    };
    let mut response = read_response(&call, read)?;
    response
        .headers_mut()
        .insert(&wire::REVISION, decision.revision.into());
    Ok(response)
}
