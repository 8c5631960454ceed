//! Serves the dashboard's files, which are built into the binary. They hold no data, so they need
//! no token.

use axum::response::{IntoResponse, Response};
use http::header::{CACHE_CONTROL, CONTENT_SECURITY_POLICY, CONTENT_TYPE, X_CONTENT_TYPE_OPTIONS};

use super::call::Call;
use crate::{Code, Error};

/// Lets the dashboard load and run nothing but its own files.
const POLICY: &str = "default-src 'none'; script-src 'self'; style-src 'self'; connect-src 'self'; img-src data:; base-uri 'none'; frame-ancestors 'none'; form-action 'none'";

const SCRIPT: &str = "text/javascript; charset=utf-8";

/// Pairs each name with the text of that file.
macro_rules! files {
    ($($name:literal,)*) => {
        &[$(($name, include_str!(concat!("dashboard/", $name)))),*]
    };
}

const FILES: &[(&str, &str)] = files![
    "actions.js",
    "api.js",
    "bytes.js",
    "chart.js",
    "cluster.js",
    "collections.js",
    "counter.js",
    "dom.js",
    "drafts.js",
    "editor.js",
    "expiry_input.js",
    "format.js",
    "json_text.js",
    "key_list.js",
    "key_view.js",
    "line_ends.js",
    "main.js",
    "namespaces.js",
    "nodes.js",
    "pager.js",
    "place.js",
    "queries.js",
    "rankings.js",
    "replicas.js",
    "ring.js",
    "sign_in.js",
    "stored_value.js",
    "style.css",
    "traffic.js",
    "value_view.js",
    "viewer.js",
    "whole_key.js",
];

pub(super) async fn page(_: Call<'_>) -> Result<Response, Error> {
    let text = include_str!("dashboard/index.html");
    Ok(respond("text/html; charset=utf-8", text))
}

pub(super) async fn file(call: Call<'_>) -> Result<Response, Error> {
    file_named(&call.target.name.unwrap_or_default())
}

/// The style sheet, at the path that release 1 gave it.
pub(super) async fn style(_: Call<'_>) -> Result<Response, Error> {
    file_named(b"style.css")
}

/// The script, at the path that release 1 gave it.
pub(super) async fn script(_: Call<'_>) -> Result<Response, Error> {
    Ok(respond(SCRIPT, "import \"./dashboard/main.js\";\n"))
}

fn file_named(wanted: &[u8]) -> Result<Response, Error> {
    let (name, text) = FILES
        .iter()
        .find(|(name, _)| name.as_bytes() == wanted)
        .ok_or_else(|| Error::new(Code::UnknownRoute, "the dashboard has no such file"))?;
    let media = match name.rsplit_once('.') {
        Some((_, "css")) => "text/css; charset=utf-8",
        _ => SCRIPT,
    };
    Ok(respond(media, text))
}

fn respond(media: &'static str, text: &'static str) -> Response {
    let headers = [
        (CONTENT_TYPE, media),
        (CONTENT_SECURITY_POLICY, POLICY),
        (X_CONTENT_TYPE_OPTIONS, "nosniff"),
        (CACHE_CONTROL, "no-cache"),
    ];
    (headers, text).into_response()
}
