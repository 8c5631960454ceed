//! The handlers for indexes and queries.

use std::collections::BTreeMap;

use axum::response::{IntoResponse, Response};
use http::StatusCode;

use super::call::Call;
use super::wire::{IndexBody, JsonAggregate, JsonIndex, JsonIndexes, JsonItem, QueryBody};
use crate::protocol::{IndexStatus, QueryRequest, Request};
use crate::{Code, Error};

type Statuses = BTreeMap<String, IndexStatus>;

pub(super) async fn query(call: Call<'_>) -> Result<Response, Error> {
    let body: QueryBody = call.json_body()?;
    let wants_count = body.wants_count();
    let query = QueryRequest {
        namespace: call.target.namespace.clone(),
        options: call.options()?,
        ..body.into_request()
    };
    let aggregate = query.aggregate.clone();
    let request = Request::Query(Box::new(query));
    match aggregate {
        Some(wanted) => call.json(&JsonAggregate::of(
            call.execute(request).await?,
            &wanted,
            wants_count,
        )),
        None => {
            call.json_page(call.execute(request).await?, JsonItem::key)
                .await
        }
    }
}

pub(super) async fn list_indexes(call: Call<'_>) -> Result<Response, Error> {
    let all: Statuses = call.execute(statuses_request(&call, None)).await?;
    let items = all.into_iter().map(JsonIndex::of).collect();
    call.json(&JsonIndexes { items })
}

pub(super) async fn show_index(call: Call<'_>) -> Result<Response, Error> {
    let request = statuses_request(&call, Some(index_name(&call)));
    respond_with_only(&call, call.execute(request).await?)
}

pub(super) async fn create_index(call: Call<'_>) -> Result<Response, Error> {
    let request = Request::CreateIndex {
        namespace: call.target.namespace.clone(),
        name: index_name(&call),
        definition: call.json_body::<IndexBody>()?.into(),
    };
    respond_with_only(&call, call.execute(request).await?)
}

pub(super) async fn drop_index(call: Call<'_>) -> Result<Response, Error> {
    let request = Request::DropIndex {
        namespace: call.target.namespace.clone(),
        name: index_name(&call),
    };
    let _: Statuses = call.execute(request).await?;
    Ok(StatusCode::NO_CONTENT.into_response())
}

fn statuses_request(call: &Call, name: Option<String>) -> Request {
    Request::Indexes {
        namespace: call.target.namespace.clone(),
        name,
        counts_unindexed: true,
    }
}

fn respond_with_only(call: &Call, mut statuses: Statuses) -> Result<Response, Error> {
    let missing = || Error::new(Code::Internal, "the index's status is missing");
    call.json(&JsonIndex::of(statuses.pop_first().ok_or_else(missing)?))
}

fn index_name(call: &Call) -> String {
    String::from_utf8_lossy(call.target.name.as_deref().unwrap_or_default()).into()
}
