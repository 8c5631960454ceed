//! Through HTTP/1.1.

use std::time::Duration;

use base64::prelude::{BASE64_STANDARD, Engine};
use ringkv::{Code, Error};
use ringkv_sim::judge::{Outcome, Tag, Task, Told};
use serde_json::{Value, json};
use ureq::http::{Request, Response};

use super::{Order, done, failure, told, written};
use crate::lab::{PORT, ip};

type Answer = Response<Vec<u8>>;

/// Each request has a connection of its own, so that a refused one is known not to have been sent.
fn exchange(
    place: usize,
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
        .uri(format!("http://{}:{PORT}{path}", ip(place)));
    let request = header.into_iter().fold(request, |request, (name, value)| {
        request.header(name, value)
    });
    let lost = |error: ureq::Error| {
        let is_refused = matches!(&error, ureq::Error::Io(io) if io.kind() == std::io::ErrorKind::ConnectionRefused);
        failure(error, !is_refused)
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
    let mut error = failure(&problem, problem["applied"] == "unknown");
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

pub fn fetch(place: usize, method: &str, path: &str) -> Result<Value, String> {
    exchange(place, method, path, None, b"")
        .map(|answer| json_of(&answer))
        .map_err(|error| error.detail)
}

pub fn send(
    place: usize,
    Order {
        kind,
        key,
        value,
        context,
    }: &Order,
) -> Result<Outcome, Error> {
    let (path, given) = (format!("/v1/kv/default/{key}"), context.as_ref());
    let method = format!("{kind:?}").to_uppercase();
    let answer = exchange(
        place,
        &method,
        &path,
        given.map(|given| ("ringkv-context", given.as_str())),
        value,
    )?;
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

/// A failed condition does not show the value, and so counts only as a write that did not happen.
pub fn perform(place: usize, key: &str, task: &Task) -> Option<Result<Told, Error>> {
    let on = |kind: &str, rest: &str| format!("/v1/{kind}/default/{key}{rest}");
    let (method, path, body) = match task {
        Task::Insert(member) => ("PUT", on("sets", &format!("/{member}")), None),
        Task::Discard(member) => ("DELETE", on("sets", &format!("/{member}")), None),
        Task::Members => ("GET", on("sets", ""), None),
        Task::Increment(by) => ("POST", on("counters", ""), Some(json!({"by": by}))),
        Task::Count => ("GET", on("counters", ""), None),
        Task::Create(new) | Task::Swap { new, .. } => ("PUT", on("kv", ""), Some(json!(new))),
        Task::Release { .. } => ("DELETE", on("kv", ""), None),
        Task::Add(by) => ("PATCH", on("kv", ""), Some(json!({"add": by}))),
        Task::Read => ("GET", on("kv", "?linearizable=true"), None),
        Task::Peek => ("GET", on("kv", ""), None),
        _ => return None,
    };
    let condition = match task {
        Task::Create(_) => Some(("if-none-match", "*")),
        Task::Swap { etag, .. } | Task::Release { etag, .. } => Some(("if-match", &etag[..])),
        _ => None,
    };
    let body = body.map(|body| body.to_string()).unwrap_or_default();
    Some(
        exchange(place, method, &path, condition, body.as_bytes()).map(|answer| {
            let json = json_of(&answer);
            let member = |item: &Value| item["member"].as_str().unwrap().parse().unwrap();
            let told = match task {
                Task::Insert(_) | Task::Discard(_) | Task::Create(_) => done(),
                Task::Swap { old, .. } | Task::Release { old, .. } => told(vec![*old]),
                Task::Members => told(
                    json["items"]
                        .as_array()
                        .into_iter()
                        .flatten()
                        .map(member)
                        .collect(),
                ),
                _ => told(Vec::from_iter(json.as_i64().or(json["value"].as_i64()))),
            };
            let etag = header(&answer, "etag").map(|etag| etag.trim_matches('"').to_owned());
            Told {
                etag,
                revision: header(&answer, "ringkv-revision").map(|text| text.parse().unwrap()),
                ..told
            }
        }),
    )
}
