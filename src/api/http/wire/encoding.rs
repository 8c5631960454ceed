//! How bytes and times are written in JSON.
//!
//! Bytes that are UTF-8 go in a member such as `value`, as text. Other bytes go in its twin
//! `value_base64`.

use std::time::{Duration, SystemTime};

use base64::Engine;
use base64::engine::general_purpose::STANDARD;
use bytes::Bytes;

use jiff::Timestamp;
use serde::Serialize;
use serde::de::DeserializeOwned;

use crate::Error;
use crate::api::http::error::bad_request;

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

/// The contents of a member and of its `_base64` twin. Exactly one of them is set.
pub fn encode_bytes(bytes: &[u8]) -> (Option<String>, Option<String>) {
    match str::from_utf8(bytes) {
        Ok(text) => (Some(text.into()), None),
        Err(_) => (None, Some(STANDARD.encode(bytes))),
    }
}

/// The bytes in the member `name` or in its `_base64` twin, if either is given.
pub fn decode_bytes(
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

/// The items of the array `name`, followed by those of its `_base64` twin.
pub fn decode_list(
    name: &str,
    texts: Vec<String>,
    base64: Vec<String>,
) -> Result<Vec<Bytes>, Error> {
    let mut items: Vec<_> = texts.into_iter().map(Bytes::from).collect();
    for item in base64 {
        items.extend(decode_bytes(name, None, Some(item))?);
    }
    Ok(items)
}

/// RFC 3339, in UTC.
pub fn format_time(time: SystemTime) -> String {
    Timestamp::try_from(time)
        .unwrap_or(Timestamp::MAX)
        .to_string()
}

/// RFC 3339, or seconds since 1970.
pub fn parse_time(text: &str) -> Result<SystemTime, String> {
    parse_rfc3339(text)
        .map(SystemTime::from)
        .or_else(|| parse_unix_seconds(text))
        .ok_or_else(|| {
            format!("{text:?} is not a time such as 2030-01-31T12:00:00Z, or seconds since 1970")
        })
}

fn parse_rfc3339(text: &str) -> Option<Timestamp> {
    text.parse().ok().or_else(|| {
        // In a query, the `+` of an offset arrives as a space unless it was escaped.
        let (time, offset) = text.rsplit_once(' ')?;
        format!("{time}+{offset}").parse().ok()
    })
}

fn parse_unix_seconds(text: &str) -> Option<SystemTime> {
    let since_epoch = Duration::try_from_secs_f64(text.parse().ok()?).ok()?;
    SystemTime::UNIX_EPOCH.checked_add(since_epoch)
}
