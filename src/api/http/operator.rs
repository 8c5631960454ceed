//! The handlers for those who run the cluster: tokens, metrics and the dashboard's data.

use axum::response::{IntoResponse, Response};
use http::StatusCode;
use http::header::CONTENT_TYPE;

use super::call::Call;
use super::wire::{Rights, Tokens};
use crate::Error;
use crate::api::access::check_is_public;
use crate::protocol::native::malformed;
use crate::protocol::{Insight, NewToken, Request, Token};

const PROMETHEUS_TEXT: &str = "text/plain; version=0.0.4; charset=utf-8";
pub(super) const MESSAGE_PACK: &str = "application/vnd.msgpack";

pub(super) async fn tokens(call: Call<'_>) -> Result<Response, Error> {
    call.json(&Tokens {
        items: call.execute(Request::Tokens).await?,
    })
}

pub(super) async fn create_token(call: Call<'_>) -> Result<Response, Error> {
    let request = Request::CreateToken(call.json_body()?);
    let token: NewToken = call.execute(request).await?;
    call.json(&token)
}

pub(super) async fn revoke_token(call: Call<'_>) -> Result<Response, Error> {
    let name =
        String::from_utf8_lossy(call.target.name.as_deref().unwrap_or_default()).into_owned();
    call.execute::<Vec<Token>>(Request::RevokeToken { name })
        .await?;
    Ok(StatusCode::NO_CONTENT.into_response())
}

pub(super) async fn access(call: Call<'_>) -> Result<Response, Error> {
    let token = call.access.admit(call.caller)?;
    call.json(&Rights {
        token: token.as_deref().cloned(),
    })
}

pub(super) async fn metrics(call: Call<'_>) -> Result<Response, Error> {
    let text: String = call.execute(Request::Metrics).await?;
    Ok(([(CONTENT_TYPE, PROMETHEUS_TEXT)], text).into_response())
}

pub(super) async fn insight(call: Call<'_>) -> Result<Response, Error> {
    call.json(&call.execute::<Insight>(Request::Insight).await?)
}

/// A request of the native API, for a client that can reach only this port.
pub(super) async fn native(call: Call<'_>) -> Result<Response, Error> {
    let request = crate::quic::frame::decode(&call.body).map_err(|cause| malformed(&cause))?;
    check_is_public(&request)?;
    let response = call.access.call(call.caller, request).await?;
    let bytes = rmp_serde::to_vec_named(&response).expect("our own types encode into memory");
    Ok(([(CONTENT_TYPE, MESSAGE_PACK)], bytes).into_response())
}
