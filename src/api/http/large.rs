//! The put of a large value, whose body is streamed.

use axum::body::HttpBody;
use axum::response::Response;
use bytes::Bytes;

use super::body::{BodyBudget, StreamedBody};
use super::call::Call;
use super::responses::written_response;
use super::{cas, conditions};
use crate::Error;
use crate::protocol::{CasOp, CasRequest, KeyOp, MAX_VALUE};

/// What an upload holds once it sends chunks, with room to spare.
const MEMORY_OF_CHUNKS: usize = 6 << 20;

/// Whether a put with a body of this length has to be streamed, and its namespace allows that.
pub(super) fn is_streamed(call: &Call, declared: Option<u64>) -> bool {
    let takes_large_values = || {
        let config = call.access.config().ok()?;
        config.namespaces.get(&call.target.namespace)?.max_value
    };
    declared.is_none_or(|length| length > MAX_VALUE as u64)
        && call.target.name.is_none()
        && takes_large_values().is_some()
}

/// As [`super::values::put`], for a call whose body has yet to be received.
pub(super) async fn put<B: HttpBody<Data = Bytes> + Unpin>(
    call: Call<'_>,
    budget: &BodyBudget,
    body: &mut B,
) -> Result<Response, Error> {
    let conditions = conditions::of_write(&call)?;
    let context = call.context()?;
    let client = call.client().namespace(&call.target.namespace);
    let mut upload = client
        .with_options(call.options()?)
        .upload(&call.target.key);
    if let Some(content_type) = call.content_type()? {
        upload = upload.with_content_type(content_type);
    }

    let mut body = StreamedBody::new(budget, call.head, body).await?;
    if let Some(length) = body.declared_length() {
        body.reserve(MEMORY_OF_CHUNKS).await?;
        upload.begin(length).await?;
    }
    while let Some(piece) = body.next().await? {
        if body.declared_length().is_none() && body.has_outgrown_reservation() {
            body.reserve(MAX_VALUE).await?;
        }
        upload.write(&piece).await?;
    }

    if conditions.is_empty() {
        let written = upload.finish(context).await?;
        return Ok(written_response(written));
    }
    let put = |value| KeyOp::from(CasRequest::when(conditions, CasOp::Put(value)));
    let decision = upload.commit(put).await?.try_into()?;
    cas::respond(&call, decision, cas::no_content)
}
