//! The handlers for those who run the cluster: tokens, metrics, the dashboard and its data.

use axum::response::{IntoResponse, Response};
use http::StatusCode;
use http::header::{CACHE_CONTROL, CONTENT_SECURITY_POLICY, CONTENT_TYPE, X_CONTENT_TYPE_OPTIONS};

use super::wire::Tokens;
use super::{Call, openapi};
use crate::Error;
use crate::protocol::native::malformed;
use crate::protocol::{Insight, NewToken, Request, Token};

pub(super) const METRICS: &str = "text/plain; version=0.0.4; charset=utf-8";
pub(super) const MESSAGE_PACK: &str = "application/vnd.msgpack";

pub(super) async fn tokens(call: Call<'_>) -> Result<Response, Error> {
    call.json(&Tokens {
        items: call.ask(Request::Tokens).await?,
    })
}

pub(super) async fn create_token(call: Call<'_>) -> Result<Response, Error> {
    call.json(
        &call
            .ask::<NewToken>(Request::CreateToken(call.json_body()?))
            .await?,
    )
}

pub(super) async fn revoke_token(call: Call<'_>) -> Result<Response, Error> {
    let name =
        String::from_utf8_lossy(call.target.name.as_deref().unwrap_or_default()).into_owned();
    call.ask::<Vec<Token>>(Request::RevokeToken { name })
        .await?;
    Ok(StatusCode::NO_CONTENT.into_response())
}

pub(super) async fn metrics(call: Call<'_>) -> Result<Response, Error> {
    Ok((
        [(CONTENT_TYPE, METRICS)],
        call.ask::<String>(Request::Metrics).await?,
    )
        .into_response())
}

pub(super) async fn insight(call: Call<'_>) -> Result<Response, Error> {
    call.json(&call.ask::<Insight>(Request::Insight).await?)
}

pub(super) async fn openapi(call: Call<'_>) -> Result<Response, Error> {
    call.json(&openapi::describe(&call.api.table.operations))
}

/// A request of the native API, for a client that can reach only this port.
pub(super) async fn native(call: Call<'_>) -> Result<Response, Error> {
    let request = crate::quic::frame::decode(&call.body).map_err(|cause| malformed(&cause))?;
    let response = call.api.access.call(call.caller, request).await?;
    let bytes = rmp_serde::to_vec_named(&response).expect("our own types encode into memory");
    Ok((
        [(CONTENT_TYPE, MESSAGE_PACK)],
        call.api
            .budget
            .send(bytes.into())
            .map_err(Error::maybe_applied)?,
    )
        .into_response())
}

/// The files hold no data, so they need no token. The policy lets nothing run or load but themselves.
pub(super) async fn dashboard(
    _: Call<'_>,
    media: &'static str,
    text: &'static str,
) -> Result<Response, Error> {
    let policy = "default-src 'none'; script-src 'self'; style-src 'self'; connect-src 'self'; img-src data:; frame-ancestors 'none'; form-action 'none'";
    let headers = [
        (CONTENT_TYPE, media),
        (CONTENT_SECURITY_POLICY, policy),
        (X_CONTENT_TYPE_OPTIONS, "nosniff"),
        (CACHE_CONTROL, "no-cache"),
    ];
    Ok((headers, text).into_response())
}
