//! Decodes the path and the query of a request.

use std::borrow::Cow;
use std::fmt::Display;

use bytes::Bytes;
use http::Uri;
use percent_encoding::percent_decode_str;

use super::error::bad_request;
use super::parameters::{Parameter, Place};
use crate::{Code, Error};

/// What the path names. A part that it lacks is empty.
#[derive(Clone, Default)]
pub(super) struct Target {
    pub namespace: String,
    pub key: Bytes,
    /// What follows the key, such as a field or a member.
    pub name: Option<Bytes>,
}

/// The decoded query parameters.
pub(super) struct Query(Vec<(&'static str, Bytes)>);

impl Target {
    pub fn parse(parts: &matchit::Params) -> Result<Self, Error> {
        let mut target = Self::default();
        for (part, text) in parts.iter() {
            match (part, decode(text)?) {
                ("namespace", name) => {
                    target.namespace =
                        String::from_utf8(name).map_err(|_| not_text("the namespace"))?
                }
                ("key", key) => target.key = key.into(),
                (_, name) => target.name = Some(name.into()),
            }
        }
        Ok(target)
    }
}

impl Query {
    /// Refuses what is not `known`, since a misspelt parameter must not pass for its default.
    pub fn parse(uri: &Uri, known: &[&'static Parameter]) -> Result<Self, Error> {
        let mut query = Self(Vec::new());
        for (name, value) in pairs(uri) {
            let is_match = |known: &Parameter| known.place != Place::Header && known.name == name;
            let Some(parameter) = known.iter().find(|known| is_match(known)) else {
                return Err(bad_request(format!("unknown parameter {name:?}")));
            };
            let name = parameter.name;
            if query.bytes(name).is_some() {
                return Err(bad_request(format!("parameter `{name}` is given twice")));
            }
            // HTML forms and most HTTP libraries write a space as `+`.
            let value = decode(&value.replace('+', " "))?;
            query.0.push((name, value.into()));
        }
        Ok(query)
    }

    /// Whether the URI has this parameter, even if its query is otherwise invalid.
    pub fn has(uri: &Uri, name: &str) -> bool {
        pairs(uri).any(|(given, _)| given == name)
    }

    /// Overrides a parameter, for a value that the body gave instead.
    pub fn set(&mut self, name: &'static str, value: String) {
        self.0.insert(0, (name, value.into()));
    }

    pub fn bytes(&self, name: &str) -> Option<Bytes> {
        self.0
            .iter()
            .find(|(given, _)| *given == name)
            .map(|(_, value)| value.clone())
    }

    /// Parses an optional parameter. `code` is the error for a value that does not parse.
    pub fn get<T, E: Display>(
        &self,
        name: &str,
        code: Code,
        parse: impl FnOnce(&str) -> Result<T, E>,
    ) -> Result<Option<T>, Error> {
        let Some(value) = self.bytes(name) else {
            return Ok(None);
        };
        let text = str::from_utf8(&value).map_err(|_| not_text(&format!("parameter `{name}`")))?;
        parse(text)
            .map(Some)
            .map_err(|cause| Error::new(code, format!("parameter `{name}`: {cause}")))
    }

    pub fn flag(&self, name: &str) -> Result<bool, Error> {
        Ok(self
            .get(name, Code::BadRequest, str::parse)?
            .unwrap_or(false))
    }

    pub fn required(&self, name: &str) -> Result<String, Error> {
        self.get(name, Code::BadRequest, str::parse)?
            .ok_or_else(|| bad_request(format!("parameter `{name}` is missing")))
    }
}

fn pairs(uri: &Uri) -> impl Iterator<Item = (&str, &str)> {
    let pairs = uri
        .query()
        .unwrap_or_default()
        .split('&')
        .filter(|pair| !pair.is_empty());
    pairs.map(|pair| pair.split_once('=').unwrap_or((pair, "")))
}

/// Percent-decodes text.
fn decode(text: &str) -> Result<Vec<u8>, Error> {
    if !text.contains('%') {
        return Ok(text.into());
    }
    // The library lets a stray `%` through, which would give one key two spellings.
    for escape in text.split('%').skip(1) {
        let digits = escape.as_bytes().get(..2);
        if !digits.is_some_and(|digits| digits.iter().all(u8::is_ascii_hexdigit)) {
            let shown: String = escape.chars().take(2).collect();
            return Err(bad_request(format!(
                "bad escape `%{shown}`: write a percent sign as %25"
            )));
        }
    }
    Ok(Cow::from(percent_decode_str(text)).into_owned())
}

fn not_text(what: &str) -> Error {
    bad_request(format!("{what} is not UTF-8"))
}
