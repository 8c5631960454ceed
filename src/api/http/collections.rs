//! The handlers for scans, maps, sets and counters.

use axum::response::Response;

use super::call::Call;
use super::responses::{read_response, written_response};
use super::wire::{Count, Increment, JsonItem, KeySummary, Lifetime, MapPatch, SetPatch};
use crate::protocol::{Element, KeyOp, Request, Summary, Type, Value};
use crate::{Error, Ttl};

pub(super) async fn scan(call: Call<'_>) -> Result<Response, Error> {
    let request = Request::Scan {
        namespace: call.target.namespace.clone(),
        selection: call.selection()?,
        options: call.options()?,
    };
    let page = call.execute(request).await?;
    call.json_page(page, JsonItem::key).await
}

pub(super) async fn describe(mut call: Call<'_>) -> Result<Response, Error> {
    let summary: Summary = call.execute_on_key(KeyOp::Describe).await?;
    call.json(&KeySummary::from(summary))
}

pub(super) async fn list(mut call: Call<'_>, of: Type) -> Result<Response, Error> {
    let selection = call.selection()?;
    let page = call.execute_on_key(KeyOp::List { of, selection }).await?;
    call.json_page(page, move |name, _| {
        if of == Type::Map {
            JsonItem::field(name)
        } else {
            JsonItem::member(name)
        }
    })
    .await
}

pub(super) async fn clear(mut call: Call<'_>, of: Type) -> Result<Response, Error> {
    call.execute_on_key(KeyOp::Clear { of })
        .await
        .map(written_response)
}

pub(super) async fn patch_map(call: Call<'_>) -> Result<Response, Error> {
    let patch: MapPatch = call.json_body()?;
    let lifetime = patch.ttl;
    change(call, Type::Map, patch.elements()?, lifetime).await
}

pub(super) async fn patch_set(call: Call<'_>) -> Result<Response, Error> {
    let patch: SetPatch = call.json_body()?;
    let lifetime = patch.ttl;
    change(call, Type::Set, patch.elements()?, lifetime).await
}

pub(super) async fn patch_counter(call: Call<'_>) -> Result<Response, Error> {
    let Lifetime { ttl } = call.json_body()?;
    change(call, Type::Counter, Vec::new(), ttl).await
}

pub(super) async fn contains(mut call: Call<'_>) -> Result<Response, Error> {
    let member = call.target.name.take().unwrap_or_default();
    let read = call.execute_on_key(KeyOp::Contains { member }).await?;
    read_response(&call, read)
}

pub(super) async fn add_member(call: Call<'_>) -> Result<Response, Error> {
    write_member(call, Some(Value::default())).await
}

pub(super) async fn remove_member(call: Call<'_>) -> Result<Response, Error> {
    write_member(call, None).await
}

/// A set's member is an element with an empty value, and no value removes it.
async fn write_member(mut call: Call<'_>, value: Option<Value>) -> Result<Response, Error> {
    let name = call.target.name.take().unwrap_or_default();
    let context = call.context()?;
    let element = Element {
        name,
        value,
        context,
    };
    change(call, Type::Set, vec![element], None).await
}

pub(super) async fn count(mut call: Call<'_>) -> Result<Response, Error> {
    let value = call.execute_on_key(KeyOp::Count).await?;
    call.json(&Count { value })
}

pub(super) async fn add(mut call: Call<'_>) -> Result<Response, Error> {
    let Increment { by } = call.json_body()?;
    let value = call.execute_on_key(KeyOp::Add { by }).await?;
    call.json(&Count { value })
}

async fn change(
    mut call: Call<'_>,
    of: Type,
    elements: Vec<Element>,
    lifetime: Option<Ttl>,
) -> Result<Response, Error> {
    call.execute_on_key(KeyOp::Change {
        of,
        elements,
        lifetime,
    })
    .await
    .map(written_response)
}
