//! The path and query of a request.

use std::borrow::Cow;
use std::fmt::Display;

use http::Uri;
use percent_encoding::percent_decode_str;

use super::bad_request;
use crate::api::{KeyOp, KeyRequest, Options};
use crate::{Code, Error};

/// Parses `{namespace}/{key}` and the query. The request is a read until the caller says otherwise.
pub(super) fn key_request(path: &str, uri: &Uri) -> Result<KeyRequest, Error> {
    let Some((namespace, key)) = path.split_once('/').filter(|(_, key)| !key.is_empty()) else {
        return Err(bad_request("the key is empty: the path must end in /{namespace}/{key}"));
    };
    let mut query = Query::of(uri)?;
    let options = Options {
        r: query.take("r", Code::BadQuorum, str::parse)?,
        w: query.take("w", Code::BadQuorum, str::parse)?,
        sloppy: query.take("sloppy", Code::BadRequest, str::parse)?,
        timeout: query.take("timeout", Code::BadRequest, humantime::parse_duration)?,
    };
    query.finish()?;
    let (namespace, key) = (decode_text(namespace)?.into_owned(), decode(key)?.into_owned().into());
    Ok(KeyRequest { namespace, key, op: KeyOp::Get, options })
}

/// The parameters that have not been taken yet.
pub(super) struct Query<'a>(Vec<(Cow<'a, str>, Cow<'a, str>)>);

impl<'a> Query<'a> {
    pub(super) fn of(uri: &'a Uri) -> Result<Self, Error> {
        let pairs = uri.query().unwrap_or_default().split('&').filter(|pair| !pair.is_empty()).map(|pair| {
            let (name, value) = pair.split_once('=').unwrap_or((pair, ""));
            Ok((decode_text(name)?, decode_text(value)?))
        });
        pairs.collect::<Result<_, _>>().map(Self)
    }

    pub(super) fn take<T, E: Display>(
        &mut self,
        name: &str,
        code: Code,
        parse: impl FnOnce(&str) -> Result<T, E>,
    ) -> Result<Option<T>, Error> {
        let Some(at) = self.0.iter().position(|(given, _)| given == name) else { return Ok(None) };
        let (_, value) = self.0.remove(at);
        if self.0.iter().any(|(given, _)| given == name) {
            return Err(bad_request(format!("parameter `{name}` is given twice")));
        }
        parse(&value).map(Some).map_err(|cause| Error::new(code, format!("parameter `{name}`: {cause}")))
    }

    pub(super) fn flag(&mut self, name: &str) -> Result<bool, Error> {
        Ok(self.take(name, Code::BadRequest, str::parse)?.unwrap_or(false))
    }

    pub(super) fn required(&mut self, name: &str) -> Result<String, Error> {
        self.take(name, Code::BadRequest, str::parse)?
            .ok_or_else(|| bad_request(format!("parameter `{name}` is missing")))
    }

    /// Refuses whatever is left, since a misspelt parameter must not pass for its default.
    pub(super) fn finish(self) -> Result<(), Error> {
        self.0.first().map_or(Ok(()), |(name, _)| Err(bad_request(format!("unknown parameter {name:?}"))))
    }
}

fn decode(text: &str) -> Result<Cow<'_, [u8]>, Error> {
    // The library lets a stray `%` through, which would give one key two spellings.
    for escape in text.split('%').skip(1) {
        if !escape.as_bytes().get(..2).is_some_and(|digits| digits.iter().all(u8::is_ascii_hexdigit)) {
            let shown: String = escape.chars().take(2).collect();
            return Err(bad_request(format!("bad escape `%{shown}`: write a percent sign as %25")));
        }
    }
    Ok(percent_decode_str(text).into())
}

fn decode_text(text: &str) -> Result<Cow<'_, str>, Error> {
    match decode(text)? {
        Cow::Borrowed(_) => Ok(text.into()),
        Cow::Owned(bytes) => String::from_utf8(bytes)
            .map(Cow::Owned)
            .map_err(|_| bad_request(format!("`{text}` is not UTF-8"))),
    }
}
