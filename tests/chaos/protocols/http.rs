//! Requests over HTTP/1.1.

use std::time::Duration;

use base64::prelude::{BASE64_STANDARD, Engine};
use ringkv::{Applied, Code, Error};
use ringkv_sim::judge::{Completion, Invocation, Outcome, Tag};
use serde_json::{Value, json};
use ureq::http::{Request, Response};

use super::message::{ValueRequest, done, failure, found, written};
use crate::cluster::{PORT, ip};
use crate::common::SECRET;

type Answer = Response<Vec<u8>>;

/// Sends one request. Each has a connection of its own, so that a refused one is known not to have
/// been sent.
fn exchange(
    id: usize,
    method: &str,
    path: &str,
    header: Option<(&str, &str)>,
    body: &[u8],
) -> Result<Answer, Error> {
    let config = ureq::Agent::config_builder()
        .proxy(None)
        .http_status_as_error(false)
        .max_redirects(0);
    let agent = config
        .timeout_global(Some(Duration::from_secs(6)))
        .build()
        .new_agent();
    let request = Request::builder()
        .method(method)
        .header("Authorization", format!("Bearer {SECRET}"))
        .uri(format!("http://{}:{PORT}{path}", ip(id)));
    let request = header.into_iter().fold(request, |request, (name, value)| {
        request.header(name, value)
    });
    let lost = |error: ureq::Error| {
        let is_refused = matches!(&error, ureq::Error::Io(io) if io.kind() == std::io::ErrorKind::ConnectionRefused);
        failure(
            error,
            if is_refused {
                Applied::No
            } else {
                Applied::Unknown
            },
        )
    };
    let (head, mut body) = agent
        .run(request.body(body).unwrap())
        .map_err(lost)?
        .into_parts();
    let answer = Response::from_parts(head, body.read_to_vec().map_err(lost)?);
    let problem = json_of(&answer);
    if answer.status().as_u16() < 400 || problem["code"] == "key_not_found" {
        return Ok(answer);
    }
    let applied = if problem["applied"] == "unknown" {
        Applied::Unknown
    } else {
        Applied::No
    };
    let mut error = failure(&problem, applied);
    error.code = serde_json::from_value(problem["code"].clone()).unwrap_or(Code::Unavailable);
    Err(error)
}

fn json_of(answer: &Answer) -> Value {
    serde_json::from_slice(answer.body()).unwrap_or_default()
}

fn header<'a>(answer: &'a Answer, name: &str) -> Option<&'a str> {
    answer
        .headers()
        .get(name)
        .map(|value| value.to_str().unwrap())
}

/// Sends an operator's request, and returns the JSON of its answer.
pub fn fetch(id: usize, method: &str, path: &str) -> Result<Value, String> {
    exchange(id, method, path, None, b"")
        .map(|answer| json_of(&answer))
        .map_err(|error| error.detail)
}

pub fn send_json(id: usize, method: &str, path: &str, body: &Value) -> Result<Value, Error> {
    exchange(id, method, path, None, body.to_string().as_bytes()).map(|it| json_of(&it))
}

/// Sends a transaction with an idempotency key, and returns the JSON of its answer.
pub fn transact(id: usize, namespace: &str, key: &str, body: &Value) -> Result<Value, Error> {
    let path = format!("/v1/txn/{namespace}");
    let header = Some(("Idempotency-Key", key));
    exchange(id, "POST", &path, header, body.to_string().as_bytes()).map(|it| json_of(&it))
}

pub fn send(id: usize, request: &ValueRequest) -> Result<Outcome, Error> {
    let ValueRequest {
        kind,
        key,
        value,
        context,
        is_local,
    } = request;
    let mut path = format!("/v1/kv/default/{key}");
    if *is_local {
        path += "?r=local_quorum&w=local_quorum";
    }
    let method = format!("{kind:?}").to_uppercase();
    let context_header = context
        .as_ref()
        .map(|context| ("ringkv-context", context.as_str()));
    let answer = exchange(id, &method, &path, context_header, value)?;

    let context = header(&answer, "ringkv-context").unwrap().to_owned();
    let tag = |sibling: &Value| {
        Tag::of(
            &BASE64_STANDARD
                .decode(sibling["value_base64"].as_str().unwrap())
                .unwrap(),
        )
    };
    let values = match answer.status().as_u16() {
        204 => return Ok(written(context)),
        200 => vec![Tag::of(answer.body())],
        300 => json_of(&answer)["siblings"]
            .as_array()
            .unwrap()
            .iter()
            .map(tag)
            .collect(),
        _ => Vec::new(),
    };
    Ok(Outcome::Read {
        values,
        context: context.into(),
        sloppy: false,
    })
}

/// Returns `None` for what HTTP cannot express. The answer to a failed condition does not show the
/// value, so it is recorded only as a write that did not happen.
pub fn send_typed(
    id: usize,
    key: &str,
    invocation: &Invocation,
) -> Option<Result<Completion, Error>> {
    let on = |kind: &str, rest: &str| format!("/v1/{kind}/default/{key}{rest}");
    let (method, path, body) = match invocation {
        Invocation::Insert(member) => ("PUT", on("sets", &format!("/{member}")), None),
        Invocation::Discard(member) => ("DELETE", on("sets", &format!("/{member}")), None),
        Invocation::Members => ("GET", on("sets", ""), None),
        Invocation::Increment(by) => ("POST", on("counters", ""), Some(json!({"by": by}))),
        Invocation::Count => ("GET", on("counters", ""), None),
        Invocation::Create(new) | Invocation::Swap { new, .. } => {
            ("PUT", on("kv", ""), Some(json!(new)))
        }
        Invocation::Release { .. } => ("DELETE", on("kv", ""), None),
        Invocation::Add(by) => ("PATCH", on("kv", ""), Some(json!({"add": by}))),
        Invocation::Read => ("GET", on("kv", "?linearizable=true"), None),
        Invocation::Peek => ("GET", on("kv", ""), None),
        _ => return None,
    };
    let condition = match invocation {
        Invocation::Create(_) => Some(("if-none-match", "*")),
        Invocation::Swap { etag, .. } | Invocation::Release { etag, .. } => {
            Some(("if-match", &etag[..]))
        }
        _ => None,
    };
    let body = body.map(|body| body.to_string()).unwrap_or_default();
    let answer = exchange(id, method, &path, condition, body.as_bytes());
    Some(answer.map(|answer| interpret(invocation, &answer)))
}

fn interpret(invocation: &Invocation, answer: &Answer) -> Completion {
    let json = json_of(answer);
    let member = |item: &Value| item["member"].as_str().unwrap().parse().unwrap();
    let completion = match invocation {
        Invocation::Insert(_) | Invocation::Discard(_) | Invocation::Create(_) => done(),
        Invocation::Swap { old, .. } | Invocation::Release { old, .. } => found(vec![*old]),
        Invocation::Members => found(
            json["items"]
                .as_array()
                .into_iter()
                .flatten()
                .map(member)
                .collect(),
        ),
        _ => found(Vec::from_iter(json.as_i64().or(json["value"].as_i64()))),
    };
    let etag = header(answer, "etag").map(|etag| etag.trim_matches('"').to_owned());
    Completion {
        etag,
        revision: header(answer, "ringkv-revision").map(|text| text.parse().unwrap()),
        ..completion
    }
}
