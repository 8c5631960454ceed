//! The responses to a read and to a plain write.

use std::ops::Range;

use axum::body::Body;
use axum::response::{IntoResponse, Response};
use futures_util::stream;
use http::{HeaderMap, HeaderValue, Method, StatusCode, header};
use http_range::{HttpRange, HttpRangeParseError};

use super::call::Call;
use super::wire::{self, JsonEntry, Siblings};
use super::{conditions, problem};
use crate::client::Download;
use crate::protocol::{Context, Entry, Read, Value, Written};
use crate::{Code, Error};

/// 404 for no version, the value for one, and 300 for siblings. Each has the causal context.
pub(super) fn read_response(call: &Call, read: Read) -> Result<Response, Error> {
    let Read {
        mut entries,
        context,
        sloppy,
    } = read;
    if let Some(wanted) = call.query.bytes("sibling") {
        entries.retain(|entry| entry.etag.as_bytes() == wanted.trim_ascii());
    }
    let mut response = match entries.len() {
        0 => problem::response(&Error::absent(), &Method::GET),
        1 if conditions::client_has(call, &entries[0].etag) => {
            let headers = [(header::ETAG, etag_header(&entries[0].etag))];
            (StatusCode::NOT_MODIFIED, headers).into_response()
        }
        1 => value_response(call, entries.remove(0)),
        _ => {
            let siblings = entries.into_iter().map(JsonEntry::from).collect();
            let mut response = call.json(&Siblings { siblings })?;
            *response.status_mut() = StatusCode::MULTIPLE_CHOICES;
            response
        }
    };

    let headers = response.headers_mut();
    add_context_header(headers, context);
    if sloppy {
        add_sloppy_header(headers);
    }
    Ok(response)
}

pub(super) fn written_response(written: Written) -> Response {
    let mut response = Response::new(Body::empty());
    *response.status_mut() = StatusCode::NO_CONTENT;

    let headers = response.headers_mut();
    add_context_header(headers, written.context);
    if written.sloppy {
        add_sloppy_header(headers);
    }
    if let Some(etag) = &written.etag {
        headers.insert(header::ETAG, etag_header(etag));
    }
    response
}

pub(super) fn add_context_header(headers: &mut HeaderMap, context: Context) {
    headers.insert(&wire::CONTEXT, ascii_header(context.0));
}

fn add_sloppy_header(headers: &mut HeaderMap) {
    headers.insert(&wire::SLOPPY, HeaderValue::from_static("true"));
}

pub(super) fn etag_header(etag: &str) -> HeaderValue {
    ascii_header(["\"", etag, "\""].concat())
}

/// One version of a value, or the part of it that the `Range` header asks for.
fn value_response(call: &Call, entry: Entry) -> Response {
    let Entry {
        mut value,
        etag,
        expires,
        ..
    } = entry;
    let etag = etag_header(&etag);
    let size = value.size() as usize;
    let content_type = value
        .content_type
        .take()
        .and_then(|text| HeaderValue::try_from(text).ok())
        .unwrap_or(const { HeaderValue::from_static(wire::OCTET_STREAM) });

    let mut response = match requested_part(&call.head.headers, &etag, size) {
        Part::All => bytes_response(call, value, 0..size),
        Part::Range(range) => {
            let mut response = bytes_response(call, value, range.clone());
            *response.status_mut() = StatusCode::PARTIAL_CONTENT;
            let content_range = format!("bytes {}-{}/{size}", range.start, range.end - 1);
            response
                .headers_mut()
                .insert(header::CONTENT_RANGE, ascii_header(content_range));
            response
        }
        Part::OutOfRange => return bad_range_response(size),
    };

    let headers = response.headers_mut();
    headers.insert(header::CONTENT_TYPE, content_type);
    headers.insert(header::ETAG, etag);
    if let Some(time) = expires {
        headers.insert(&wire::EXPIRES, ascii_header(wire::format_time(time)));
    }
    response
}

/// Which bytes of a value a request asks for.
enum Part {
    All,
    Range(Range<usize>),
    OutOfRange,
}

fn requested_part(headers: &HeaderMap, etag: &HeaderValue, size: usize) -> Part {
    let Some(requested) = headers.get(header::RANGE) else {
        return Part::All;
    };
    if headers
        .get(header::IF_RANGE)
        .is_some_and(|known| known != etag)
    {
        return Part::All;
    }
    match HttpRange::parse_bytes(requested.as_bytes(), size as u64).as_deref() {
        Ok([range]) if size > 0 => {
            Part::Range(range.start as usize..(range.start + range.length) as usize)
        }
        Err(HttpRangeParseError::NoOverlap) => Part::OutOfRange,
        // RFC 9110 lets a server send the whole value for several ranges, or for a malformed one.
        _ => Part::All,
    }
}

fn bad_range_response(size: usize) -> Response {
    let detail = format!("the range lies outside the value's {size} bytes");
    let mut response = problem::response(&Error::new(Code::BadRange, detail), &Method::GET);
    let content_range = ascii_header(format!("bytes */{size}"));
    response
        .headers_mut()
        .insert(header::CONTENT_RANGE, content_range);
    response
}

fn bytes_response(call: &Call, value: Value, range: Range<usize>) -> Response {
    let mut response = if value.is_large() {
        streamed_response(call, value, range.start as u64..range.end as u64)
    } else if range.len() == value.bytes.len() {
        Response::new(value.bytes.into())
    } else {
        Response::new(value.bytes.slice(range).into())
    };
    let headers = response.headers_mut();
    // Callers add more headers, and one allocation holds them all.
    headers.reserve(8);
    // A stored web page is somebody's data, and must not run with this node's origin.
    headers.insert(
        header::CONTENT_SECURITY_POLICY,
        const { HeaderValue::from_static("sandbox") },
    );
    headers.insert(
        header::X_CONTENT_TYPE_OPTIONS,
        const { HeaderValue::from_static("nosniff") },
    );
    response
}

/// For text that the node made itself, never for a client's.
fn ascii_header(text: String) -> HeaderValue {
    HeaderValue::try_from(text).expect("a node's own contexts, ETags and numbers are ASCII")
}

/// These bytes of a large value. If a chunk cannot be read, the body breaks off short of its length.
fn streamed_response(call: &Call, value: Value, range: Range<u64>) -> Response {
    let length = range.end - range.start;
    let download = Download::new(&call.client(), value)
        .range(range)
        .chunk_by_chunk();
    let pieces = stream::try_unfold(download, async |mut download| {
        let piece = download.next().await?;
        Ok::<_, Error>(piece.map(|piece| (piece, download)))
    });
    let mut response = Response::new(Body::from_stream(pieces));
    response
        .headers_mut()
        .insert(header::CONTENT_LENGTH, length.into());
    response
}
