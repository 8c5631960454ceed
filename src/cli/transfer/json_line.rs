//! A part as one line of JSON Lines, which `export` writes and `import` reads back exactly.

use std::time::SystemTime;

use bytes::Bytes;
use serde::{Deserialize, Serialize};
use serde_with::skip_serializing_none;

use super::part::Part;
use crate::api::content::{Content, Sibling};
use crate::api::http::wire::{Score, decode_bytes, encode_bytes, format_time, parse_time};
use crate::{Code, Error, Type, Value};

/// A line of JSON Lines, or an item or sibling within it. Bytes that are not UTF-8 go in the
/// field whose name ends in `_base64`.
#[skip_serializing_none]
#[derive(Default, Serialize, Deserialize)]
#[serde(default, deny_unknown_fields)]
pub struct Line {
    key: Option<String>,
    key_base64: Option<String>,
    #[serde(rename = "type")]
    holds: Option<Type>,
    name: Option<String>,
    name_base64: Option<String>,
    value: Option<String>,
    value_base64: Option<String>,
    content_type: Option<String>,
    count: Option<i64>,
    score: Option<Score>,
    expires: Option<String>,
    siblings: Option<Vec<Line>>,
    items: Option<Vec<Line>>,
}

impl From<Part> for Line {
    fn from(part: Part) -> Self {
        let holds = part.content.holds();
        let mut line = match part.content {
            Content::Value(siblings) => Self::from_siblings(siblings),
            Content::Counter(count) => Self {
                count: Some(count),
                ..Self::default()
            },
            Content::Map(fields) => Self::from_items(fields, |(name, siblings)| {
                Self::from_siblings(siblings).with_name(&name)
            }),
            Content::Set(members) => Self::from_items(members, |(name, expires)| {
                let line = Self {
                    expires: expires.map(format_time),
                    ..Self::default()
                };
                line.with_name(&name)
            }),
            Content::List(items) => {
                Self::from_items(items, |item| Self::from_sibling(Sibling::new(item)))
            }
            Content::Stream(pairs) => Self::from_items(pairs, |(name, value)| {
                Self::from_sibling(Sibling::new(value)).with_name(&name)
            }),
            Content::SortedSet(members) => Self::from_items(members, |(name, score)| {
                let line = Self {
                    score: Some(score.into()),
                    ..Self::default()
                };
                line.with_name(&name)
            }),
        };

        // A plain value is the default type, and its expiry is that of its sibling.
        if holds != Type::Value {
            line.holds = Some(holds);
            line.expires = part.expires.map(format_time);
        }
        (line.key, line.key_base64) = encode_bytes(&part.key);
        line
    }
}

impl TryFrom<Line> for Part {
    type Error = Error;

    fn try_from(mut line: Line) -> Result<Self, Error> {
        let key = required("key", line.key.take(), line.key_base64.take())?;
        let holds = line.holds.unwrap_or(Type::Value);
        let expires = if holds == Type::Value {
            None
        } else {
            line.expiry()?
        };

        let content = match holds {
            Type::Value => Content::Value(line.into_siblings()?),
            Type::Counter => Content::Counter(line.count.ok_or_else(|| missing("count"))?),
            Type::Map => Content::Map(
                line.into_items(|mut item| Ok((item.take_name()?, item.into_siblings()?)))?,
            ),
            Type::Set => {
                Content::Set(line.into_items(|mut item| Ok((item.take_name()?, item.expiry()?)))?)
            }
            Type::List => Content::List(
                line.into_items(|item| required("value", item.value, item.value_base64))?,
            ),
            Type::SortedSet => Content::SortedSet(line.into_items(Line::into_scored_member)?),
            Type::Stream => Content::Stream(line.into_items(|mut item| {
                Ok((
                    item.take_name()?,
                    required("value", item.value, item.value_base64)?,
                ))
            })?),
            Type::Other => {
                return Err(Error::new(
                    Code::BadRequest,
                    "its `type` is not one that this release knows",
                ));
            }
        };
        Ok(Self {
            key,
            expires,
            content,
        })
    }
}

impl Line {
    fn from_sibling(sibling: Sibling) -> Self {
        let (value, value_base64) = encode_bytes(&sibling.value.bytes);
        Self {
            value,
            value_base64,
            content_type: sibling.value.content_type,
            expires: sibling.expires.map(format_time),
            ..Self::default()
        }
    }

    /// A single sibling is written in place, and not in a list.
    fn from_siblings(siblings: Vec<Sibling>) -> Self {
        let mut lines: Vec<_> = siblings.into_iter().map(Self::from_sibling).collect();
        if lines.len() == 1 {
            return lines.remove(0);
        }
        Self {
            siblings: Some(lines),
            ..Self::default()
        }
    }

    fn from_items<T>(items: Vec<T>, to_line: impl Fn(T) -> Self) -> Self {
        Self {
            items: Some(items.into_iter().map(to_line).collect()),
            ..Self::default()
        }
    }

    fn with_name(mut self, name: &[u8]) -> Self {
        (self.name, self.name_base64) = encode_bytes(name);
        self
    }

    fn into_sibling(self) -> Result<Sibling, Error> {
        let expires = self.expiry()?;
        let value = Value::typed(
            required("value", self.value, self.value_base64)?,
            self.content_type,
        );
        Ok(Sibling {
            expires,
            ..Sibling::new(value)
        })
    }

    fn into_siblings(mut self) -> Result<Vec<Sibling>, Error> {
        let lines = self.siblings.take().unwrap_or_else(|| vec![self]);
        lines.into_iter().map(Self::into_sibling).collect()
    }

    fn into_items<T>(self, parse: impl Fn(Self) -> Result<T, Error>) -> Result<Vec<T>, Error> {
        let items = self.items.ok_or_else(|| missing("items"))?;
        items.into_iter().map(parse).collect()
    }

    fn into_scored_member(mut self) -> Result<(Bytes, f64), Error> {
        let name = self.take_name()?;
        let score = self.score.ok_or_else(|| missing("score"))?;
        Ok((name, score.number()?))
    }

    fn take_name(&mut self) -> Result<Bytes, Error> {
        required("name", self.name.take(), self.name_base64.take())
    }

    fn expiry(&self) -> Result<Option<SystemTime>, Error> {
        self.expires
            .as_deref()
            .map(parse_time)
            .transpose()
            .map_err(|cause| Error::new(Code::BadRequest, cause))
    }
}

fn required(name: &str, text: Option<String>, base64: Option<String>) -> Result<Bytes, Error> {
    decode_bytes(name, text, base64)?.ok_or_else(|| missing(name))
}

fn missing(name: &str) -> Error {
    Error::new(Code::BadRequest, format!("`{name}` is missing"))
}
