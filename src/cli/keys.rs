//! `put`, `get`, `delete`, `exists` and `locate`.

use std::ffi::OsString;
use std::fs::File;
use std::io::{self, IsTerminal, Read};
use std::os::unix::ffi::{OsStrExt, OsStringExt};
use std::path::PathBuf;
use std::time::Duration;

use bytes::Bytes;
use http::header::{CONTENT_TYPE, ETAG};
use http::{HeaderName, HeaderValue, Method, Response, StatusCode};
use serde::Serialize;

use super::Failure;
use super::output::{emit, emit_json, emit_line, or_dash, say, table};
use super::remote::{PATIENCE, RemoteArgs, escape};
use crate::api::Location;
use crate::api::http::wire::{self, JsonEntry, JsonValue, Siblings};
use crate::types::{MAX_KEY, MAX_VALUE};
use crate::{Code, Error, Quorum};

#[derive(clap::Args)]
pub(super) struct Locate {
    /// Any bytes, up to 8 KiB
    key: OsString,

    #[command(flatten)]
    remote: RemoteArgs,
}

#[derive(clap::Args)]
pub(super) struct Key {
    /// Replicas that must answer a read: one, quorum, all or a number
    #[arg(short, long, value_name = "QUORUM")]
    r: Option<Quorum>,

    /// Let other nodes stand in for replicas that are down
    #[arg(long)]
    sloppy: bool,

    /// The deadline of the request [default: 5s]
    #[arg(long, value_parser = humantime::parse_duration)]
    timeout: Option<Duration>,

    #[command(flatten)]
    at: Locate,
}

#[derive(clap::Args)]
pub(super) struct Delete {
    /// Replace only the versions that this context saw
    #[arg(long, allow_hyphen_values = true)]
    context: Option<HeaderValue>,

    /// Replicas that must have the write on disk: one, quorum, all or a number
    #[arg(short, long, value_name = "QUORUM")]
    w: Option<Quorum>,

    #[command(flatten)]
    key: Key,
}

#[derive(clap::Args)]
pub(super) struct Put {
    /// Take the value from a file
    #[arg(long, conflicts_with = "value")]
    file: Option<PathBuf>,

    /// The media type to serve the value with
    #[arg(long, value_name = "TYPE")]
    content_type: Option<HeaderValue>,

    #[command(flatten)]
    write: Delete,

    /// The value [default: the standard input]
    #[arg(allow_negative_numbers = true, help_heading = None)]
    value: Option<OsString>,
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
    write(Method::PUT, &args.write, args.content_type, value.into()).await
}

pub(super) async fn delete(args: Delete) -> Result<(), Failure> {
    write(Method::DELETE, &args, None, Bytes::new()).await
}

pub(super) async fn get(args: Key) -> Result<(), Failure> {
    let response = args.send(Method::GET, None, [], Bytes::new()).await?;
    let (json, mut report) = (args.at.remote.json, Report::of(&response));
    let outcome = match response.status() {
        StatusCode::NOT_FOUND => Err(Failure::NotFound),
        StatusCode::MULTIPLE_CHOICES => {
            let Siblings { siblings } = serde_json::from_slice(response.body()).map_err(io::Error::from)?;
            if !json {
                show_siblings(&siblings, report.context)?;
            }
            Err(Failure::Siblings(report.siblings.insert(siblings).len()))
        }
        _ if json => {
            report.entry = Some(JsonEntry::new(response.body(), header(&response, &CONTENT_TYPE)));
            Ok(())
        }
        _ => Ok(show_value(response.body())?),
    };
    report.print(json)?;
    outcome
}

pub(super) async fn exists(args: Key) -> Result<(), Failure> {
    // The answer to a HEAD could not say why it failed.
    let exists = args.send(Method::GET, None, [], Bytes::new()).await?.status() != StatusCode::NOT_FOUND;
    if args.at.remote.json {
        emit_json(&serde_json::json!({ "exists": exists }))?;
    }
    if exists { Ok(()) } else { Err(Failure::NotFound) }
}

pub(super) async fn locate(args: Locate) -> Result<(), Failure> {
    let location: Location = args.remote.remote()?.ask(Method::GET, &args.path("locate")?, PATIENCE).await?;
    if args.remote.json {
        return Ok(emit_json(&location)?);
    }
    let rows = location.replicas.into_iter().map(|replica| {
        let alive = if replica.alive { "yes" } else { "no" };
        [replica.name, alive.into(), replica.versions.to_string(), or_dash(replica.digest)]
    });
    let replicas = table(["REPLICA", "ALIVE", "VERSIONS", "DIGEST"], rows);
    Ok(emit_line(format_args!("partition {}\n{replicas}", location.partition))?)
}

async fn write(
    method: Method,
    args: &Delete,
    content_type: Option<HeaderValue>,
    value: Bytes,
) -> Result<(), Failure> {
    let headers = [(&wire::CONTEXT, args.context.clone()), (&CONTENT_TYPE, content_type)];
    let response = args.key.send(method, args.w, headers, value).await?;
    Ok(Report::of(&response).print(args.key.at.remote.json)?)
}

impl Locate {
    fn path(&self, route: &str) -> Result<String, Error> {
        if self.key.len() > MAX_KEY {
            return Err(Error::new(Code::TooLarge, format!("the key is over the limit of {MAX_KEY} bytes")));
        }
        Ok(format!("/v1/{route}/{}/{}", escape(&self.remote.namespace), escape(self.key.as_bytes())))
    }
}

impl Key {
    /// Gives an answer about the key, which may be that it is absent.
    async fn send<const N: usize>(
        &self,
        method: Method,
        w: Option<Quorum>,
        headers: [(&HeaderName, Option<HeaderValue>); N],
        body: Bytes,
    ) -> Result<Response<Bytes>, Failure> {
        let parameters = [
            self.r.map(|r| format!("r={r}")),
            w.map(|w| format!("w={w}")),
            self.sloppy.then(|| "sloppy=true".into()),
            self.timeout.map(|timeout| format!("timeout={}ns", timeout.as_nanos())),
        ];
        let query = parameters.into_iter().flatten().collect::<Vec<_>>().join("&");
        let remote = self.at.remote.remote()?;
        let mut request = remote.request(method, &format!("{}?{query}", self.at.path("kv")?));
        for (name, value) in headers {
            request = value.into_iter().fold(request, |request, value| request.header(name, value));
        }
        // The second term lets a large value cross a slow link.
        let patience = PATIENCE + Duration::from_secs(body.len() as u64 >> 16);
        let response =
            remote.send(request, body, patience.saturating_add(self.timeout.unwrap_or_default())).await?;
        if response.headers().contains_key(&wire::CONTEXT) {
            Ok(response)
        } else {
            Err(remote.error_in(&response).into())
        }
    }
}

/// What `--json` prints about a key.
#[derive(Serialize)]
struct Report<'a> {
    #[serde(flatten)]
    entry: Option<JsonEntry<'a>>,
    #[serde(skip_serializing_if = "Option::is_none")]
    siblings: Option<Vec<JsonEntry<'a>>>,
    context: &'a str,
    #[serde(skip_serializing_if = "Option::is_none")]
    etag: Option<&'a str>,
    sloppy: bool,
}

impl<'a> Report<'a> {
    fn of(response: &'a Response<Bytes>) -> Self {
        Self {
            entry: None,
            siblings: None,
            context: header(response, &wire::CONTEXT).unwrap_or_default(),
            etag: header(response, &ETAG).map(|etag| etag.trim_matches('"')),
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
        Err(_) => {
            emit_line(format_args!("({} bytes that are not text: redirect them to a file)", bytes.len()))
        }
    }
}

fn show_siblings(siblings: &[JsonEntry], context: &str) -> io::Result<()> {
    for (number, sibling) in (1..).zip(siblings) {
        match &sibling.value {
            JsonValue::Text(text) => emit_line(format_args!("sibling {number}: {text}"))?,
            JsonValue::Base64(text) => emit_line(format_args!("sibling {number}, in base64: {text}"))?,
        }
    }
    emit_line(format_args!("context: {context}"))
}
