//! The handlers for namespaces.

use std::collections::BTreeMap;

use axum::response::{IntoResponse, Response};
use http::StatusCode;

use super::call::Call;
use super::wire::{NamedSettings, Namespaces};
use crate::protocol::Request;
use crate::{Error, NamespaceSettings};

pub(super) async fn list(call: Call<'_>) -> Result<Response, Error> {
    let all: BTreeMap<String, NamespaceSettings> = call.execute(Request::Namespaces).await?;
    let items = all
        .into_iter()
        .map(|(name, settings)| NamedSettings { name, settings })
        .collect();
    call.json(&Namespaces { items })
}

pub(super) async fn show(call: Call<'_>) -> Result<Response, Error> {
    let name = call.target.namespace.clone();
    let settings: NamespaceSettings = call.execute(Request::Namespace { name }).await?;
    call.json(&settings)
}

pub(super) async fn put(call: Call<'_>) -> Result<Response, Error> {
    let settings = if call.body.is_empty() {
        NamespaceSettings::default()
    } else {
        call.json_body()?
    };
    let request = Request::PutNamespace {
        name: call.target.namespace.clone(),
        settings,
    };
    call.json(&call.execute::<NamespaceSettings>(request).await?)
}

pub(super) async fn drop(call: Call<'_>) -> Result<Response, Error> {
    let name = call.target.namespace.clone();
    let _: NamespaceSettings = call.execute(Request::DropNamespace { name }).await?;
    Ok(StatusCode::NO_CONTENT.into_response())
}
