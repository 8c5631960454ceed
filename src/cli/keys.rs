//! `put`, `get`, `delete`, `exists`, `touch`, `add`, `append`, `patch` and `locate`.

use std::ffi::OsString;
use std::fs::File;
use std::io::{self, IsTerminal, Read};
use std::os::unix::ffi::{OsStrExt, OsStringExt};
use std::path::PathBuf;
use std::time::Duration;

use bytes::Bytes;
use http::header::{CONTENT_TYPE, IF_MATCH, IF_NONE_MATCH, RANGE};
use http::{HeaderValue, Method, StatusCode};
use hyper::body::Body;

use super::failure::Failure;
use super::key_output::{print_metadata, print_siblings, print_value, print_written};
use super::large;
use super::output::{emit_json, emit_line, or_dash, say, table};
use super::request::{DataRequest, RequestArgs};
use super::text_file::open_text;
use crate::Ttl;
use crate::api::http::wire::{self, Patched, Siblings, ValuePatch};
use crate::protocol::{CasOp, CasRequest, Condition, Decision, Location, MAX_VALUE};

#[derive(clap::Args)]
pub(super) struct Key {
    /// Any bytes, up to 8 KiB
    key: OsString,

    /// A field of the map at the key
    #[arg(long)]
    field: Option<OsString>,

    #[command(flatten)]
    pub flags: RequestArgs,
}

#[derive(clap::Args)]
pub(super) struct Get {
    /// The version that was the newest then, such as 2030-01-31T12:00:00Z. The namespace must keep
    /// history
    #[arg(long, value_name = "TIME")]
    at: Option<String>,

    /// Only these bytes, such as 0-99, 100- or -100
    #[arg(long, value_name = "FIRST-LAST", allow_hyphen_values = true, value_parser = parse_range)]
    range: Option<HeaderValue>,

    /// Only the sibling with this ETag
    #[arg(long, value_name = "ETAG")]
    sibling: Option<String>,

    /// Read in the one order of the key's conditional writes
    #[arg(long, conflicts_with = "at")]
    linearizable: bool,

    /// Wait for so long, up to 5m, until the value exists
    #[arg(long, value_name = "TIME", value_parser = humantime::parse_duration, conflicts_with_all = ["at", "linearizable"])]
    wait: Option<Duration>,

    /// Wait until the value is no longer the one with this ETag. It fails if that does not happen
    #[arg(long, value_name = "ETAG", requires = "wait")]
    if_none_match: Option<HeaderValue>,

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

#[derive(clap::Args)]
pub(super) struct Patch {
    /// Only if the value has this ETag, or for * if it exists
    #[arg(long, value_name = "ETAG")]
    if_match: Option<HeaderValue>,

    #[command(flatten)]
    key: Key,

    /// Such as '{"price": 7, "sale": null}', where null removes a member [default: the standard input]
    #[arg(help_heading = None)]
    patch: Option<OsString>,
}

pub(super) async fn patch(args: Patch) -> Result<(), Failure> {
    let patch = match args.patch {
        Some(patch) => patch.into_vec(),
        None => {
            let mut text = Vec::new();
            open_text(None)?
                .take(MAX_VALUE as u64 + 1)
                .read_to_end(&mut text)?;
            text
        }
    };
    let request = args
        .key
        .request()?
        .header(
            &CONTENT_TYPE,
            Some(HeaderValue::from_static(wire::MERGE_PATCH)),
        )
        .header(&IF_MATCH, args.if_match)
        .applied_once(true);
    let response = request.send(Method::PATCH, patch.into()).await?;
    print_metadata(&response, &args.key.flags)
}

pub(super) async fn add(args: Add) -> Result<(), Failure> {
    let body = ValuePatch {
        add: Some(args.by),
        min: args.min,
        ..ValuePatch::default()
    };
    patch_and_print(&args.key, body).await
}

pub(super) async fn append(args: Append) -> Result<(), Failure> {
    let (append, append_base64) = wire::encode_bytes(&args.text.into_vec());
    let body = ValuePatch {
        append,
        append_base64,
        ..ValuePatch::default()
    };
    patch_and_print(&args.key, body).await
}

/// Prints the sum or the length that results.
async fn patch_and_print(key: &Key, body: ValuePatch) -> Result<(), Failure> {
    let request = key.request()?.applied_once(true);
    let response = request.patch(&body).await?;
    let patched: Patched = request.parse(&response)?;
    if key.flags.json() {
        emit_json(&patched)?;
    } else {
        let (Patched::Value(number) | Patched::Length(number)) = patched;
        emit_line(number)?;
    }
    Ok(())
}

pub(super) async fn put(args: Put) -> Result<(), Failure> {
    let unreadable = |error| {
        let name = args
            .file
            .as_ref()
            .map_or("the value".into(), |it| it.display().to_string());
        Failure::Other(format!("cannot read {name}: {error}"))
    };
    let mut source: Box<dyn Read> = match (&args.value, &args.file) {
        (Some(value), _) => Box::new(value.as_bytes()),
        (None, Some(path)) => Box::new(File::open(path).map_err(unreadable)?),
        (None, None) => {
            if io::stdin().is_terminal() {
                say("Type the value, and end it with Ctrl-D.");
            }
            Box::new(io::stdin())
        }
    };
    let mut value = Vec::new();
    let mut beginning = source.by_ref().take(MAX_VALUE as u64 + 1);
    beginning.read_to_end(&mut value).map_err(unreadable)?;
    if value.len() > MAX_VALUE && args.write.key.field.is_none() {
        return put_large(&args, io::Cursor::new(value).chain(source)).await;
    }

    let if_none_match = args.if_absent.then(|| HeaderValue::from_static("*"));
    let request = args
        .write
        .request()?
        .header(&CONTENT_TYPE, args.content_type.clone())
        .with("ttl", args.ttl)
        .header(&IF_NONE_MATCH, if_none_match)
        .applied_once(args.if_absent || args.write.if_match.is_some());
    let response = request.send(Method::PUT, value.into()).await?;
    print_metadata(&response, &args.write.key.flags)
}

async fn put_large(args: &Put, source: impl Read) -> Result<(), Failure> {
    let text = |header: &HeaderValue| String::from_utf8_lossy(header.as_bytes()).into_owned();
    let Delete {
        if_match,
        context,
        key,
    } = &args.write;
    let mut client = key.flags.writing_client()?;
    if let Some(ttl) = args.ttl {
        client = client.with_ttl(ttl);
    }
    let mut upload = client.upload(key.key.as_bytes());
    if let Some(content_type) = &args.content_type {
        upload = upload.with_content_type(text(content_type));
    }
    upload.begin(MAX_VALUE as u64 + 1).await?;
    let upload = large::fill(upload, source).await?;

    let condition = match if_match.as_ref().map(text).as_deref() {
        Some("*") => Condition::Present,
        Some(etag) => Condition::etag(etag.trim_matches('"')),
        None if args.if_absent => Condition::Absent,
        None => {
            let written = upload
                .finish(context.as_ref().map(|it| text(it).into()))
                .await?;
            return print_written(&written.context, written.etag, None, &key.flags);
        }
    };
    let put = |value| CasRequest::when(vec![condition], CasOp::Put(value)).into();
    let decision: Decision = upload.commit(put).await?.try_into()?;
    match decision.unmet() {
        Some(reason) => Err(Failure::Other(reason)),
        None => print_written(
            &decision.context,
            decision.etag,
            Some(decision.revision),
            &key.flags,
        ),
    }
}

pub(super) async fn delete(args: Delete) -> Result<(), Failure> {
    let response = args.request()?.send(Method::DELETE, Bytes::new()).await?;
    print_metadata(&response, &args.key.flags)
}

pub(super) async fn touch(args: Touch) -> Result<(), Failure> {
    let body = ValuePatch {
        ttl: Some(args.ttl),
        ..ValuePatch::default()
    };
    let response = args.key.request()?.patch(&body).await?;
    print_metadata(&response, &args.key.flags)
}

pub(super) async fn get(args: Get) -> Result<(), Failure> {
    let request = args
        .key
        .request()?
        .with("at", args.at)
        .flag("linearizable", args.linearizable)
        .waiting(args.wait)
        .header(&IF_NONE_MATCH, args.if_none_match)
        .with("sibling", args.sibling)
        .header(&RANGE, args.range);
    let response = request.open(Method::GET, Bytes::new()).await?;

    let flags = &args.key.flags;
    let length = response.body().size_hint().lower();
    if response.status().is_success() && length > MAX_VALUE as u64 {
        if flags.json() {
            let cause =
                format!("the value has {length} bytes, so leave out --json, or give --range");
            return Err(Failure::Usage(cause));
        }
        return large::print(response, length).await;
    }
    let response = request.receive(response).await?;
    match response.status() {
        StatusCode::NOT_FOUND => {
            print_metadata(&response, flags)?;
            Err(Failure::NotFound)
        }
        StatusCode::NOT_MODIFIED => Err(Failure::Other("the value has not changed".into())),
        StatusCode::RANGE_NOT_SATISFIABLE => {
            Err(Failure::Usage("--range lies outside the value".into()))
        }
        StatusCode::MULTIPLE_CHOICES => {
            let Siblings { siblings } = request.parse(&response)?;
            let count = siblings.len();
            print_siblings(&response, siblings, flags)?;
            Err(Failure::Siblings(count))
        }
        _ => print_value(&response, flags),
    }
}

pub(super) async fn exists(args: Key) -> Result<(), Failure> {
    let first_byte = Some(HeaderValue::from_static("bytes=0-0"));
    check_presence(&args.request()?.header(&RANGE, first_byte), &args.flags).await
}

pub(super) async fn check_presence(
    request: &DataRequest,
    flags: &RequestArgs,
) -> Result<(), Failure> {
    // A GET, because the response to a HEAD has no body to say why it failed.
    let response = request.send(Method::GET, Bytes::new()).await?;
    let exists = response.status() != StatusCode::NOT_FOUND;
    if flags.json() {
        emit_json(&serde_json::json!({ "exists": exists }))?;
    }
    if exists {
        Ok(())
    } else {
        Err(Failure::NotFound)
    }
}

pub(super) async fn locate(args: Key) -> Result<(), Failure> {
    let location: Location = args.flags.request_to("locate", &[&args.key])?.get().await?;
    if args.flags.json() {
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

impl Key {
    pub fn request(&self) -> Result<DataRequest, Failure> {
        match &self.field {
            Some(field) => self.flags.request_to("maps", &[&self.key, field]),
            None => self.flags.request_to("kv", &[&self.key]),
        }
    }
}

impl Delete {
    fn request(&self) -> Result<DataRequest, Failure> {
        Ok(self
            .key
            .request()?
            .header(&wire::CONTEXT, self.context.clone())
            .header(&IF_MATCH, self.if_match.clone())
            .applied_once(self.if_match.is_some()))
    }
}

/// Checks `--range` here, because a node answers a malformed range with the whole value.
fn parse_range(text: &str) -> Result<HeaderValue, &'static str> {
    let header = format!("bytes={text}");
    let is_one_range =
        http_range::HttpRange::parse(&header, u64::MAX).is_ok_and(|ranges| ranges.len() == 1);
    match header.try_into() {
        Ok(header) if is_one_range => Ok(header),
        _ => Err("it must look like 0-99, 100- or -100"),
    }
}
