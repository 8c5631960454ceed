//! The headers and JSON bodies of the HTTP API, shared by the server and the command line.
//!
//! Bytes that are UTF-8 travel as text, and others in a twin member whose name ends in `_base64`.

mod answers;
mod requests;
mod sequences;

use std::time::SystemTime;

use base64::Engine;
use base64::engine::general_purpose::STANDARD;
use bytes::Bytes;
use http::header::CONTENT_TYPE;
use http::{HeaderMap, HeaderName};
use jiff::Timestamp;
use serde::Serialize;
use serde::de::DeserializeOwned;

pub use answers::*;
pub use requests::*;
pub use sequences::*;

use super::bad_request;
use crate::Error;

pub static CONTEXT: HeaderName = HeaderName::from_static("ringkv-context");
pub static EXPIRES: HeaderName = HeaderName::from_static("ringkv-expires");
pub static REVISION: HeaderName = HeaderName::from_static("ringkv-revision");
/// `true` when a fallback counted toward the quorum.
pub static SLOPPY: HeaderName = HeaderName::from_static("ringkv-sloppy");

/// The type of a value that was stored without one.
pub const OCTET_STREAM: &str = "application/octet-stream";

pub fn is_json(headers: &HeaderMap) -> bool {
    headers
        .get(CONTENT_TYPE)
        .is_some_and(|media| media == "application/json")
}

/// One line of JSON.
pub fn to_json(body: &impl Serialize) -> Vec<u8> {
    let mut json = serde_json::to_vec(body).expect("our own types encode into memory");
    json.push(b'\n');
    json
}

/// A body may come straight from a file, with the byte-order mark that its editor wrote.
pub fn from_json<T: DeserializeOwned>(bytes: &[u8]) -> serde_json::Result<T> {
    serde_json::from_slice(bytes.strip_prefix("\u{feff}".as_bytes()).unwrap_or(bytes))
}

/// The member for text, and its twin for base64.
pub fn spell(bytes: &[u8]) -> (Option<String>, Option<String>) {
    str::from_utf8(bytes).map_or_else(
        |_| (None, Some(STANDARD.encode(bytes))),
        |text| (Some(text.into()), None),
    )
}

pub fn unspell(
    name: &str,
    text: Option<String>,
    base64: Option<String>,
) -> Result<Option<Bytes>, Error> {
    match (text, base64) {
        (Some(_), Some(_)) => Err(bad_request(format!(
            "give either `{name}` or `{name}_base64`"
        ))),
        (text, None) => Ok(text.map(Bytes::from)),
        (None, Some(base64)) => match STANDARD.decode(base64) {
            Ok(bytes) => Ok(Some(bytes.into())),
            Err(cause) => Err(bad_request(format!(
                "`{name}_base64` is not base64: {cause}"
            ))),
        },
    }
}

/// RFC 3339, in UTC.
pub fn spell_time(time: SystemTime) -> String {
    Timestamp::try_from(time)
        .unwrap_or(Timestamp::MAX)
        .to_string()
}

/// RFC 3339, or seconds since 1970.
pub fn parse_time(text: &str) -> Result<SystemTime, String> {
    let seconds = || std::time::Duration::try_from_secs_f64(text.parse().ok()?).ok();
    // The `+` of an offset arrives as a space unless it was escaped.
    let mended = || {
        text.rsplit_once(' ')
            .and_then(|(time, offset)| format!("{time}+{offset}").parse().ok())
    };
    let time = text
        .parse::<Timestamp>()
        .ok()
        .or_else(mended)
        .map(SystemTime::from);
    time.or_else(|| SystemTime::UNIX_EPOCH.checked_add(seconds()?))
        .ok_or_else(|| {
            format!("{text:?} is not a time such as 2030-01-31T12:00:00Z, or seconds since 1970")
        })
}
