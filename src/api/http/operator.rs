//! The handlers for those who run the cluster: tokens, metrics, the dashboard and its data.

use axum::response::{IntoResponse, Response};
use http::StatusCode;
use http::header::{CACHE_CONTROL, CONTENT_SECURITY_POLICY, CONTENT_TYPE, X_CONTENT_TYPE_OPTIONS};

use super::call::Call;
use super::wire::Tokens;
use crate::Error;
use crate::api::access::check_is_public;
use crate::protocol::native::malformed;
use crate::protocol::{Insight, NewToken, Request, Token};

/// Lets the dashboard load and run nothing but its own files.
const DASHBOARD_POLICY: &str = "default-src 'none'; script-src 'self'; style-src 'self'; connect-src 'self'; img-src data:; frame-ancestors 'none'; form-action 'none'";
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

/// Serves one of the dashboard's files. They hold no data, so they need no token.
pub(super) async fn dashboard(
    _: Call<'_>,
    media: &'static str,
    text: &'static str,
) -> Result<Response, Error> {
    let headers = [
        (CONTENT_TYPE, media),
        (CONTENT_SECURITY_POLICY, DASHBOARD_POLICY),
        (X_CONTENT_TYPE_OPTIONS, "nosniff"),
        (CACHE_CONTROL, "no-cache"),
    ];
    Ok((headers, text).into_response())
}
