//! `put`, `get`, `delete`, `exists`, `touch`, `add`, `append` and `locate`.

use std::ffi::OsString;
use std::fs::File;
use std::io::{self, IsTerminal, Read};
use std::os::unix::ffi::OsStringExt;
use std::path::PathBuf;

use bytes::Bytes;
use http::header::{CONTENT_TYPE, ETAG, IF_MATCH, IF_NONE_MATCH, RANGE};
use http::{HeaderName, HeaderValue, Method, Response, StatusCode};
use serde::Serialize;

use super::Failure;
use super::errand::{Errand, Reach};
use super::output::{emit, emit_json, emit_line, or_dash, say, table};
use crate::Ttl;
use crate::api::http::wire::{self, JsonEntry, Patched, Siblings, ValuePatch};
use crate::protocol::{Location, MAX_VALUE};

#[derive(clap::Args)]
pub(super) struct Key {
    /// Any bytes, up to 8 KiB
    key: OsString,

    /// A field of the map at the key
    #[arg(long)]
    field: Option<OsString>,

    #[command(flatten)]
    pub reach: Reach,
}

#[derive(clap::Args)]
pub(super) struct Get {
    /// The version that was the newest then, such as 2030-01-31T12:00:00Z. The namespace must keep history
    #[arg(long, value_name = "TIME")]
    at: Option<String>,

    /// Only these bytes, such as 0-99, 100- or -100
    #[arg(long, value_name = "FIRST-LAST", allow_hyphen_values = true, value_parser = range)]
    range: Option<HeaderValue>,

    /// Read in the one order of the key's conditional writes
    #[arg(long, conflicts_with = "at")]
    linearizable: bool,

    #[command(flatten)]
    key: Key,
}

#[derive(clap::Args)]
pub(super) struct Delete {
    /// Only if the value has this ETag, or for * if it exists
    #[arg(long, value_name = "ETAG", conflicts_with = "context")]
    if_match: Option<HeaderValue>,

    /// Replace only the versions that this context saw
    #[arg(long, allow_hyphen_values = true)]
    context: Option<HeaderValue>,

    #[command(flatten)]
    key: Key,
}

#[derive(clap::Args)]
pub(super) struct Put {
    /// Take the value from a file
    #[arg(long, conflicts_with = "value")]
    file: Option<PathBuf>,

    /// Only if the key does not exist
    #[arg(long, conflicts_with_all = ["context", "if_match"])]
    if_absent: bool,

    /// The media type to serve the value with
    #[arg(long, value_name = "TYPE")]
    content_type: Option<HeaderValue>,

    /// How long it lives: a time such as 30m, seconds, or none [default: the namespace's]
    #[arg(long)]
    ttl: Option<Ttl>,

    #[command(flatten)]
    write: Delete,

    /// The value [default: the standard input]
    #[arg(allow_negative_numbers = true, help_heading = None)]
    value: Option<OsString>,
}

#[derive(clap::Args)]
pub(super) struct Touch {
    #[command(flatten)]
    key: Key,

    /// A time such as 30m, seconds, or none
    #[arg(help_heading = None)]
    ttl: Ttl,
}

#[derive(clap::Args)]
pub(super) struct Add {
    /// Refuse to take the value below this
    #[arg(long, allow_negative_numbers = true)]
    min: Option<i64>,

    #[command(flatten)]
    key: Key,

    #[arg(allow_negative_numbers = true, help_heading = None)]
    by: i64,
}

#[derive(clap::Args)]
pub(super) struct Append {
    #[command(flatten)]
    key: Key,

    #[arg(help_heading = None)]
    text: OsString,
}

pub(super) async fn add(Add { min, key, by }: Add) -> Result<(), Failure> {
    patch(
        &key,
        ValuePatch {
            add: Some(by),
            min,
            ..ValuePatch::default()
        },
    )
    .await
}

pub(super) async fn append(Append { key, text }: Append) -> Result<(), Failure> {
    let (append, append_base64) = wire::encode_bytes(&text.into_vec());
    patch(
        &key,
        ValuePatch {
            append,
            append_base64,
            ..ValuePatch::default()
        },
    )
    .await
}

async fn patch(key: &Key, patch: ValuePatch) -> Result<(), Failure> {
    let errand = key.errand()?;
    let answer @ (Patched::Value(number) | Patched::Length(number)) =
        errand.parse(&errand.patch(&patch).await?)?;
    Ok(if key.reach.remote.json {
        emit_json(&answer)
    } else {
        emit_line(number)
    }?)
}

pub(super) async fn put(args: Put) -> Result<(), Failure> {
    let value = match (args.value, &args.file) {
        (Some(value), _) => value.into_vec(),
        (None, Some(path)) => File::open(path)
            .and_then(read_value)
            .map_err(|error| Failure::Other(format!("cannot read {}: {error}", path.display())))?,
        (None, None) => {
            if io::stdin().is_terminal() {
                say("Type the value, and end it with Ctrl-D.");
            }
            read_value(io::stdin())?
        }
    };
    let errand = args
        .write
        .errand()?
        .header(&CONTENT_TYPE, args.content_type)
        .with("ttl", args.ttl);
    let errand = errand.header(
        &IF_NONE_MATCH,
        args.if_absent.then(|| HeaderValue::from_static("*")),
    );
    report(
        &errand.send(Method::PUT, value.into()).await?,
        &args.write.key.reach,
    )
}

pub(super) async fn delete(args: Delete) -> Result<(), Failure> {
    report(
        &args.errand()?.send(Method::DELETE, Bytes::new()).await?,
        &args.key.reach,
    )
}

pub(super) async fn touch(Touch { key, ttl }: Touch) -> Result<(), Failure> {
    report(
        &key.errand()?
            .patch(&ValuePatch {
                ttl: Some(ttl),
                ..ValuePatch::default()
            })
            .await?,
        &key.reach,
    )
}

pub(super) async fn get(
    Get {
        at,
        range,
        linearizable,
        key,
    }: Get,
) -> Result<(), Failure> {
    let errand = key
        .errand()?
        .with("at", at)
        .flag("linearizable", linearizable)
        .header(&RANGE, range);
    let response = errand.send(Method::GET, Bytes::new()).await?;
    let (json, mut report) = (key.reach.remote.json, Report::of(&response));
    let outcome = match response.status() {
        StatusCode::NOT_FOUND => Err(Failure::NotFound),
        StatusCode::RANGE_NOT_SATISFIABLE => {
            return Err(Failure::Usage("--range lies outside the value".into()));
        }
        StatusCode::MULTIPLE_CHOICES => {
            let Siblings { siblings } = errand.parse(&response)?;
            if !json {
                show_siblings(&siblings, report.context)?;
            }
            Err(Failure::Siblings(report.siblings.insert(siblings).len()))
        }
        _ if json => {
            let [content_type, expires] =
                [&CONTENT_TYPE, &wire::EXPIRES].map(|name| header(&response, name).map(Into::into));
            report.entry = Some(JsonEntry {
                expires,
                ..JsonEntry::new(response.body(), content_type)
            });
            Ok(())
        }
        _ => Ok(show_value(response.body())?),
    };
    report.print(json)?;
    outcome
}

pub(super) async fn exists(args: Key) -> Result<(), Failure> {
    check_presence(&args.errand()?, &args.reach).await
}

pub(super) async fn check_presence(errand: &Errand, reach: &Reach) -> Result<(), Failure> {
    // The answer to a HEAD could not say why it failed.
    let exists = errand.send(Method::GET, Bytes::new()).await?.status() != StatusCode::NOT_FOUND;
    if reach.remote.json {
        emit_json(&serde_json::json!({ "exists": exists }))?;
    }
    if exists {
        Ok(())
    } else {
        Err(Failure::NotFound)
    }
}

pub(super) async fn locate(args: Key) -> Result<(), Failure> {
    let location: Location = args.reach.at("locate", &[&args.key])?.get().await?;
    if args.reach.remote.json {
        return Ok(emit_json(&location)?);
    }
    let rows = location.replicas.into_iter().map(|replica| {
        let alive = if replica.alive { "yes" } else { "no" };
        [
            replica.name,
            alive.into(),
            replica.versions.to_string(),
            or_dash(replica.digest),
        ]
    });
    let replicas = table(["REPLICA", "ALIVE", "VERSIONS", "DIGEST"], rows);
    Ok(emit_line(format_args!(
        "partition {}\n{replicas}",
        location.partition
    ))?)
}

/// Tells of a write.
pub(super) fn report(response: &Response<Bytes>, reach: &Reach) -> Result<(), Failure> {
    Ok(Report::of(response).print(reach.remote.json)?)
}

impl Key {
    pub fn errand(&self) -> Result<Errand, Failure> {
        match &self.field {
            Some(field) => self.reach.at("maps", &[&self.key, field]),
            None => self.reach.at("kv", &[&self.key]),
        }
    }
}

impl Delete {
    fn errand(&self) -> Result<Errand, Failure> {
        Ok(self
            .key
            .errand()?
            .header(&wire::CONTEXT, self.context.clone())
            .header(&IF_MATCH, self.if_match.clone()))
    }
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

    fn print(&self, json: bool) -> io::Result<()> {
        if json {
            return emit_json(self);
        }
        if self.sloppy {
            say("A stand-in counted toward the quorum.");
        }
        Ok(())
    }
}

fn header<'a>(response: &'a Response<Bytes>, name: &HeaderName) -> Option<&'a str> {
    response.headers().get(name)?.to_str().ok()
}

/// A node would answer a range that it cannot read with the whole value.
fn range(text: &str) -> Result<HeaderValue, &'static str> {
    let header = format!("bytes={text}");
    let is_one =
        http_range::HttpRange::parse(&header, u64::MAX).is_ok_and(|ranges| ranges.len() == 1);
    header
        .try_into()
        .ok()
        .filter(|_| is_one)
        .ok_or("it must look like 0-99, 100- or -100")
}

/// Stops one byte past the limit, which is enough for the node to refuse the value.
fn read_value(source: impl Read) -> io::Result<Vec<u8>> {
    let mut value = Vec::new();
    source.take(MAX_VALUE as u64 + 1).read_to_end(&mut value)?;
    Ok(value)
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
