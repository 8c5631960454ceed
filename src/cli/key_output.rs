//! Prints what a node has said about one key: its value, its siblings, or the result of a write.

use std::io::{self, IsTerminal};

use bytes::Bytes;
use http::header::{CONTENT_TYPE, ETAG};
use http::{HeaderName, Response};
use serde::Serialize;

use super::failure::Failure;
use super::output::{emit, emit_json, emit_line, or_dash, say};
use super::request::RequestArgs;
use crate::Context;
use crate::api::http::wire::{self, JsonEntry};

/// Prints the response to a read of one version.
pub(super) fn print_value(response: &Response<Bytes>, flags: &RequestArgs) -> Result<(), Failure> {
    let mut report = Report::of(response);
    if flags.json() {
        let content_type = header(response, &CONTENT_TYPE).map(Into::into);
        let expires = header(response, &wire::EXPIRES).map(Into::into);
        report.entry = Some(JsonEntry {
            expires,
            ..JsonEntry::new(response.body(), content_type)
        });
    } else {
        show_value(response.body())?;
    }
    Ok(report.print(flags)?)
}

/// Prints the siblings in a response, with the context that replaces them.
pub(super) fn print_siblings(
    response: &Response<Bytes>,
    siblings: Vec<JsonEntry>,
    flags: &RequestArgs,
) -> Result<(), Failure> {
    let mut report = Report::of(response);
    if !flags.json() {
        show_siblings(&siblings, report.context)?;
    }
    report.siblings = Some(siblings);
    Ok(report.print(flags)?)
}

/// Prints a response that has no value: that to a write, or to a read of an absent key.
pub(super) fn print_metadata(
    response: &Response<Bytes>,
    flags: &RequestArgs,
) -> Result<(), Failure> {
    Ok(Report::of(response).print(flags)?)
}

/// The same for a write that was not sent as a plain HTTP request.
pub(super) fn print_written(
    context: &Context,
    etag: Option<String>,
    revision: Option<u64>,
    flags: &RequestArgs,
) -> Result<(), Failure> {
    let report = Report {
        entry: None,
        siblings: None,
        context: context.as_str(),
        etag: etag.as_deref(),
        revision,
        sloppy: false,
    };
    Ok(report.print(flags)?)
}

/// What `--json` prints about a key.
#[serde_with::skip_serializing_none]
#[derive(Serialize)]
struct Report<'a> {
    #[serde(flatten)]
    entry: Option<JsonEntry>,
    siblings: Option<Vec<JsonEntry>>,
    context: &'a str,
    etag: Option<&'a str>,
    revision: Option<u64>,
    sloppy: bool,
}

impl<'a> Report<'a> {
    fn of(response: &'a Response<Bytes>) -> Self {
        Self {
            entry: None,
            siblings: None,
            context: header(response, &wire::CONTEXT).unwrap_or_default(),
            etag: header(response, &ETAG).map(|etag| etag.trim_matches('"')),
            revision: header(response, &wire::REVISION).and_then(|text| text.parse().ok()),
            sloppy: response.headers().contains_key(&wire::SLOPPY),
        }
    }

    fn print(&self, flags: &RequestArgs) -> io::Result<()> {
        if flags.json() {
            return emit_json(self);
        }
        if self.sloppy {
            say("A fallback counted toward the quorum.");
        }
        Ok(())
    }
}

fn header<'a>(response: &'a Response<Bytes>, name: &HeaderName) -> Option<&'a str> {
    response.headers().get(name)?.to_str().ok()
}

/// A file or pipe gets the exact bytes, and a terminal gets text.
fn show_value(bytes: &[u8]) -> io::Result<()> {
    if !io::stdout().is_terminal() {
        return emit(bytes);
    }
    match std::str::from_utf8(bytes) {
        Ok(text) => emit_line(text.strip_suffix('\n').unwrap_or(text)),
        Err(_) => emit_line(format_args!(
            "({} bytes that are not text: redirect them to a file)",
            bytes.len()
        )),
    }
}

fn show_siblings(siblings: &[JsonEntry], context: &str) -> io::Result<()> {
    for (number, sibling) in (1..).zip(siblings) {
        if let Some(large) = &sibling.large {
            let (size, etag) = (large.size, &large.etag);
            emit_line(format_args!(
                "sibling {number}: {size} bytes, which --sibling {etag} prints"
            ))?;
            continue;
        }
        match (&sibling.value, &sibling.value_base64) {
            (Some(text), _) => emit_line(format_args!("sibling {number}: {text}"))?,
            (_, text) => emit_line(format_args!(
                "sibling {number}, in base64: {}",
                or_dash(text.as_ref())
            ))?,
        }
    }
    emit_line(format_args!("context: {context}"))
}
