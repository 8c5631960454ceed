//! The handlers for a value, or for one field of a map.

use axum::body::Body;
use axum::response::{IntoResponse, Response};
use bytes::Bytes;
use http::{HeaderMap, HeaderValue, Method, StatusCode, header};
use http_range::{HttpRange, HttpRangeParseError};

use super::conditions::{self, apply, if_existed, no_content};
use super::wire::{self, JsonEntry, JsonItem, JsonPage, Patched, Siblings, ValuePatch};
use super::{Call, bad_request, problem};
use crate::protocol::{
    CasOp, CasRequest, Context, Decision, Entry, KeyOp, Read, Type, Value, Written,
};
use crate::{Code, Error};

pub(super) async fn get(mut call: Call<'_>) -> Result<Response, Error> {
    let is_paged = ["limit", "cursor"]
        .iter()
        .any(|name| call.query.bytes(name).is_some());
    let op = match (
        call.query.get("at", Code::BadRequest, wire::parse_time)?,
        call.query.flag("history")?,
    ) {
        (at, history) if call.query.flag("linearizable")? => {
            if at.is_some() || history || is_paged {
                return Err(bad_request(
                    "a linearizable read is of the present, and takes nothing about the history",
                ));
            }
            return Box::pin(get_linearizable(call)).await;
        }
        (Some(_), true) => return Err(bad_request("give either `at` or `history`")),
        (None, true) => {
            let page = call
                .on_key(KeyOp::History {
                    selection: call.selection()?,
                })
                .await?;
            return call.json(&JsonPage::of(page, |_, _| JsonItem::default()));
        }
        _ if is_paged => return Err(bad_request("`limit` and `cursor` go with `history=true`")),
        (Some(time), _) => KeyOp::GetAt { time },
        (None, _) => KeyOp::Get,
    };
    let read = call.on_key(op).await?;
    read_response(&call, read)
}

pub(super) async fn put(mut call: Call<'_>) -> Result<Response, Error> {
    let content_type = call
        .header(&header::CONTENT_TYPE, Code::BadRequest)?
        .map(str::to_owned);
    let (value, conditions) = (
        Value {
            bytes: std::mem::take(&mut call.body),
            content_type,
        },
        conditions::of_write(&call)?,
    );
    if !conditions.is_empty() {
        return Box::pin(apply(call, CasOp::Put(value), conditions, no_content)).await;
    }
    call.on_key(KeyOp::Put {
        value,
        context: call.context()?,
    })
    .await
    .map(written_response)
}

pub(super) async fn delete(mut call: Call<'_>) -> Result<Response, Error> {
    let conditions = conditions::of_write(&call)?;
    if !conditions.is_empty() {
        return apply(call, CasOp::Delete(Type::Value), conditions, no_content).await;
    }
    call.on_key(KeyOp::Delete {
        context: call.context()?,
    })
    .await
    .map(written_response)
}

pub(super) async fn patch(mut call: Call<'_>) -> Result<Response, Error> {
    let ValuePatch {
        ttl,
        add,
        min,
        append,
        append_base64,
    } = call.json_body()?;
    let conditions = conditions::of_write(&call)?;
    let (act, answer): (_, fn(i64) -> Patched) = match (
        add,
        min,
        wire::unspell("append", append, append_base64)?,
        ttl,
    ) {
        (Some(by), min, None, _) => (CasOp::Add { by, min }, Patched::Value),
        (None, None, Some(bytes), _) => (CasOp::Append(bytes), Patched::Length),
        (None, None, None, Some(ttl)) if conditions.is_empty() => {
            return call
                .on_key(KeyOp::Touch { ttl })
                .await
                .map(written_response);
        }
        (None, None, None, Some(ttl)) => {
            return apply(call, CasOp::Touch(Type::Value, ttl), conditions, if_existed).await;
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
    apply(call, act, conditions, |call, decision| {
        call.json(&answer(decision.number.unwrap_or(0)))
    })
    .await
}

async fn get_linearizable(mut call: Call<'_>) -> Result<Response, Error> {
    let Decision {
        entries,
        context,
        revision,
        ..
    } = call
        .on_key(
            CasRequest {
                return_previous: true,
                ..CasRequest::new(CasOp::Read)
            }
            .into(),
        )
        .await?;
    let mut response = read_response(
        &call,
        Read {
            entries,
            context,
            sloppy: false,
        },
    )?;
    response
        .headers_mut()
        .insert(&wire::REVISION, revision.into());
    Ok(response)
}

pub(super) fn read_response(
    call: &Call,
    Read {
        mut entries,
        context,
        sloppy,
    }: Read,
) -> Result<Response, Error> {
    let mut response = match entries.len() {
        0 => problem::response(&Error::absent(), &Method::GET),
        1 if conditions::is_known(call, &entries[0].etag) => (
            StatusCode::NOT_MODIFIED,
            [(header::ETAG, quoted(&entries[0].etag))],
        )
            .into_response(),
        1 => value_response(call, entries.remove(0))?,
        _ => {
            let mut response = call.json(&Siblings {
                siblings: entries.into_iter().map(JsonEntry::from).collect(),
            })?;
            *response.status_mut() = StatusCode::MULTIPLE_CHOICES;
            response
        }
    };
    add_context_headers(response.headers_mut(), context, sloppy);
    Ok(response)
}

pub(super) fn written_response(
    Written {
        context,
        etag,
        sloppy,
    }: Written,
) -> Response {
    let mut response = Response::new(Body::empty());
    *response.status_mut() = StatusCode::NO_CONTENT;
    add_context_headers(response.headers_mut(), context, sloppy);
    response
        .headers_mut()
        .extend(etag.map(|etag| (header::ETAG, quoted(&etag))));
    response
}

fn value_response(
    call: &Call,
    Entry {
        value,
        etag,
        expires,
        ..
    }: Entry,
) -> Result<Response, Error> {
    let (etag, size) = (quoted(&etag), value.bytes.len());
    let mut response =
        match range(&call.head.headers, &etag, size).map(|ranges| ranges.map(Vec::into_iter)) {
            Some(Ok(mut ranges)) if ranges.len() == 1 && size > 0 => {
                let part = ranges.next().map_or(0..size, |part| {
                    part.start as usize..(part.start + part.length) as usize
                });
                let mut response = bytes_response(call, value.bytes.slice(part.clone()))?;
                *response.status_mut() = StatusCode::PARTIAL_CONTENT;
                response.headers_mut().insert(
                    header::CONTENT_RANGE,
                    own(format!("bytes {}-{}/{size}", part.start, part.end - 1)),
                );
                response
            }
            Some(Err(HttpRangeParseError::NoOverlap)) => {
                let error = Error::new(
                    Code::BadRange,
                    format!("the range lies outside the value's {size} bytes"),
                );
                let mut response = problem::response(&error, &Method::GET);
                response
                    .headers_mut()
                    .insert(header::CONTENT_RANGE, own(format!("bytes */{size}")));
                return Ok(response);
            }
            // RFC 9110 lets a server answer several ranges, or one that it cannot read, with the whole.
            _ => bytes_response(call, value.bytes)?,
        };
    let headers = response.headers_mut();
    let content_type = value
        .content_type
        .and_then(|text| HeaderValue::try_from(text).ok());
    headers.insert(
        header::CONTENT_TYPE,
        content_type.unwrap_or(const { HeaderValue::from_static(wire::OCTET_STREAM) }),
    );
    headers.insert(header::ETAG, etag);
    if let Some(time) = expires {
        headers.insert(&wire::EXPIRES, own(wire::spell_time(time)));
    }
    Ok(response)
}

fn range(
    headers: &HeaderMap,
    etag: &HeaderValue,
    size: usize,
) -> Option<Result<Vec<HttpRange>, HttpRangeParseError>> {
    let asked = headers.get(header::RANGE)?;
    headers
        .get(header::IF_RANGE)
        .is_none_or(|known| known == etag)
        .then(|| HttpRange::parse_bytes(asked.as_bytes(), size as u64))
}

fn bytes_response(call: &Call, bytes: Bytes) -> Result<Response, Error> {
    let is_empty = bytes.is_empty();
    let mut response = Response::new(call.api.budget.send(bytes)?.into());
    let headers = response.headers_mut();
    headers.reserve(7);
    // A stored page is somebody's data, and must not run as a page of this node.
    headers.insert(
        header::CONTENT_SECURITY_POLICY,
        const { HeaderValue::from_static("sandbox") },
    );
    headers.insert(
        header::X_CONTENT_TYPE_OPTIONS,
        const { HeaderValue::from_static("nosniff") },
    );
    if is_empty {
        // hyper leaves this out of its answer to a HEAD.
        headers.insert(
            header::CONTENT_LENGTH,
            const { HeaderValue::from_static("0") },
        );
    }
    Ok(response)
}

pub(super) fn add_context_headers(headers: &mut HeaderMap, context: Context, sloppy: bool) {
    headers.insert(&wire::CONTEXT, own(context.0));
    if sloppy {
        headers.insert(&wire::SLOPPY, HeaderValue::from_static("true"));
    }
}

pub(super) fn quoted(etag: &str) -> HeaderValue {
    own(["\"", etag, "\""].concat())
}

fn own(text: String) -> HeaderValue {
    HeaderValue::try_from(text).expect("a node's own contexts, ETags and numbers are ASCII")
}
