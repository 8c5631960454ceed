//! The headers and JSON bodies of the HTTP API, shared by the server and the command line.

use std::borrow::Cow;

use base64::Engine;
use base64::engine::general_purpose::STANDARD;
use http::HeaderName;
use serde::{Deserialize, Serialize};

use crate::{Applied, Code};

pub static CONTEXT: HeaderName = HeaderName::from_static("ringkv-context");
/// `true` when a stand-in counted toward the quorum.
pub static SLOPPY: HeaderName = HeaderName::from_static("ringkv-sloppy");

/// The type of a value that was stored without one.
pub const OCTET_STREAM: &str = "application/octet-stream";

#[derive(Serialize, Deserialize)]
pub struct Problem<'a> {
    pub title: Cow<'a, str>,
    pub status: u16,
    pub code: Code,
    pub detail: Cow<'a, str>,
    /// Only a failed write has it.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub applied: Option<Applied>,
}

#[derive(Serialize, Deserialize)]
pub struct Siblings<'a> {
    pub siblings: Vec<JsonEntry<'a>>,
}

#[derive(Serialize, Deserialize)]
pub struct JsonEntry<'a> {
    #[serde(flatten)]
    pub value: JsonValue<'a>,
    pub content_type: Cow<'a, str>,
}

#[derive(Serialize, Deserialize)]
pub enum JsonValue<'a> {
    #[serde(rename = "value")]
    Text(Cow<'a, str>),
    #[serde(rename = "value_base64")]
    Base64(String),
}

impl<'a> JsonEntry<'a> {
    pub fn new(bytes: &'a [u8], content_type: Option<&'a str>) -> Self {
        let value = match std::str::from_utf8(bytes) {
            Ok(text) => JsonValue::Text(text.into()),
            Err(_) => JsonValue::Base64(STANDARD.encode(bytes)),
        };
        Self { value, content_type: content_type.unwrap_or(OCTET_STREAM).into() }
    }
}

/// One line of JSON.
pub fn to_json(body: &impl Serialize) -> Vec<u8> {
    let mut json = serde_json::to_vec(body).expect("our own types encode into memory");
    json.push(b'\n');
    json
}
