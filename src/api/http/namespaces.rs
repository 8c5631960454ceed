//! The handlers for namespaces.

use std::collections::BTreeMap;

use axum::response::{IntoResponse, Response};
use http::StatusCode;

use super::Call;
use super::wire::{NamedSettings, Namespaces};
use crate::protocol::Request;
use crate::{Error, NamespaceSettings};

pub(super) async fn list(call: Call<'_>) -> Result<Response, Error> {
    let all: BTreeMap<String, NamespaceSettings> = call.ask(Request::Namespaces).await?;
    call.json(&Namespaces {
        items: all
            .into_iter()
            .map(|(name, settings)| NamedSettings { name, settings })
            .collect(),
    })
}

pub(super) async fn show(call: Call<'_>) -> Result<Response, Error> {
    call.json(
        &call
            .ask::<NamespaceSettings>(Request::Namespace {
                name: call.target.namespace.clone(),
            })
            .await?,
    )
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
    call.json(&call.ask::<NamespaceSettings>(request).await?)
}

pub(super) async fn drop(call: Call<'_>) -> Result<Response, Error> {
    call.ask::<NamespaceSettings>(Request::DropNamespace {
        name: call.target.namespace.clone(),
    })
    .await?;
    Ok(StatusCode::NO_CONTENT.into_response())
}
