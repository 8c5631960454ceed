//! A key, or one stretch of a large collection, as a file holds it.

use std::time::SystemTime;

use bytes::Bytes;
use serde::{Deserialize, Serialize};
use serde_with::skip_serializing_none;

use crate::api::http::wire::{Score, decode_bytes, encode_bytes, format_time, parse_time};
use crate::protocol::{MAX_KEY, MAX_VALUE};
use crate::{Code, Entry, Error, Ttl, Type, Value};

/// The parts of one key follow each other.
#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
pub struct Part {
    pub key: Bytes,
    /// That of a whole collection or counter.
    pub expires: Option<SystemTime>,
    pub content: Content,
}

#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
pub enum Content {
    Value(Vec<Stored>),
    Counter(i64),
    Map(Vec<(Bytes, Vec<Stored>)>),
    Set(Vec<(Bytes, Option<SystemTime>)>),
    List(Vec<Bytes>),
    SortedSet(Vec<(Bytes, f64)>),
}

/// One sibling.
#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
pub struct Stored {
    pub value: Value,
    pub expires: Option<SystemTime>,
}

/// A line of JSON Lines, or an item or sibling within it.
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

impl Part {
    pub fn plain(key: Bytes, value: Value) -> Self {
        Self {
            key,
            expires: None,
            content: Content::Value(vec![Stored {
                value,
                expires: None,
            }]),
        }
    }

    /// Roughly the memory that it takes.
    pub fn weight(&self) -> usize {
        self.sizes()
            .into_iter()
            .fold(self.key.len() + 200, |sum, (name, value)| {
                sum + 100 + name + value
            })
    }

    /// Refuses what a node would.
    pub fn check(&self) -> Result<(), String> {
        match self
            .sizes()
            .into_iter()
            .chain([(self.key.len(), 0)])
            .find(|&(name, value)| name > MAX_KEY || value > MAX_VALUE)
        {
            Some((name, _)) if name > MAX_KEY => Err(format!(
                "a key, field or member has {name} bytes, and the limit is {MAX_KEY}"
            )),
            Some((_, value)) => Err(format!(
                "a value has {value} bytes, and the limit is {MAX_VALUE}"
            )),
            None => Ok(()),
        }
    }

    /// Of each name and each value.
    fn sizes(&self) -> Vec<(usize, usize)> {
        let all = |name: usize, siblings: &[Stored]| {
            Vec::from_iter(
                siblings
                    .iter()
                    .map(|stored| (name, stored.value.bytes.len())),
            )
        };
        match &self.content {
            Content::Value(siblings) => all(0, siblings),
            Content::Counter(_) => Vec::new(),
            Content::Map(fields) => fields
                .iter()
                .flat_map(|(name, siblings)| all(name.len(), siblings))
                .collect(),
            Content::Set(members) => members.iter().map(|(name, _)| (name.len(), 0)).collect(),
            Content::List(items) => items.iter().map(|item| (0, item.len())).collect(),
            Content::SortedSet(members) => {
                members.iter().map(|(name, _)| (name.len(), 0)).collect()
            }
        }
    }
}

impl Content {
    pub fn holds(&self) -> Type {
        match self {
            Self::Value(_) => Type::Value,
            Self::Counter(_) => Type::Counter,
            Self::Map(_) => Type::Map,
            Self::Set(_) => Type::Set,
            Self::List(_) => Type::List,
            Self::SortedSet(_) => Type::SortedSet,
        }
    }
}

impl Stored {
    /// An element shows its collection's expiry as its own, which it must not be given.
    pub fn all(entries: Vec<Entry>, of_whole: Option<SystemTime>) -> Vec<Self> {
        entries
            .into_iter()
            .map(|entry| Self {
                value: entry.value,
                expires: entry.expires.filter(|&own| Some(own) != of_whole),
            })
            .collect()
    }
}

pub fn ttl_of(expires: Option<SystemTime>) -> Ttl {
    expires.map_or(Ttl::Forever, Ttl::Until)
}

impl From<Part> for Line {
    fn from(
        Part {
            key,
            expires,
            content,
        }: Part,
    ) -> Self {
        let named = |name: &[u8], line: Self| {
            let (name, name_base64) = encode_bytes(name);
            Self {
                name,
                name_base64,
                ..line
            }
        };
        let whole = Self {
            holds: Some(content.holds()),
            expires: expires.map(format_time),
            ..Self::default()
        };
        let with = |items: Vec<Self>| Self {
            items: Some(items),
            holds: whole.holds,
            expires: whole.expires.clone(),
            ..Self::default()
        };
        let line = match content {
            Content::Value(siblings) => Self::holding(siblings),
            Content::Counter(count) => Self {
                count: Some(count),
                ..whole
            },
            Content::Map(fields) => with(
                fields
                    .into_iter()
                    .map(|(name, siblings)| named(&name, Self::holding(siblings)))
                    .collect(),
            ),
            Content::Set(members) => with(
                members
                    .into_iter()
                    .map(|(name, expires)| {
                        named(
                            &name,
                            Self {
                                expires: expires.map(format_time),
                                ..Self::default()
                            },
                        )
                    })
                    .collect(),
            ),
            Content::List(items) => with(
                items
                    .into_iter()
                    .map(|item| {
                        Self::holding(vec![Stored {
                            value: item.into(),
                            expires: None,
                        }])
                    })
                    .collect(),
            ),
            Content::SortedSet(members) => with(
                members
                    .into_iter()
                    .map(|(name, score)| {
                        named(
                            &name,
                            Self {
                                score: Some(score.into()),
                                ..Self::default()
                            },
                        )
                    })
                    .collect(),
            ),
        };
        let (key, key_base64) = encode_bytes(&key);
        Self {
            key,
            key_base64,
            ..line
        }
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
        let mut items = || {
            line.items
                .take()
                .ok_or_else(|| missing("items"))
                .map(Vec::into_iter)
        };
        let content = match holds {
            Type::Map => Content::Map(
                items()?
                    .map(|mut item| Ok((item.name()?, item.siblings()?)))
                    .collect::<Result<_, Error>>()?,
            ),
            Type::Set => Content::Set(
                items()?
                    .map(|mut item| Ok((item.name()?, item.expiry()?)))
                    .collect::<Result<_, Error>>()?,
            ),
            Type::List => Content::List(
                items()?
                    .map(|item| required("value", item.value, item.value_base64))
                    .collect::<Result<_, _>>()?,
            ),
            Type::SortedSet => {
                let member = |mut item: Line| {
                    Ok((
                        item.name()?,
                        item.score.ok_or_else(|| missing("score"))?.number()?,
                    ))
                };
                Content::SortedSet(items()?.map(member).collect::<Result<_, Error>>()?)
            }
            Type::Counter => Content::Counter(line.count.ok_or_else(|| missing("count"))?),
            Type::Value => Content::Value(line.siblings()?),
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
    fn holding(siblings: Vec<Stored>) -> Self {
        let one = |Stored {
                       value:
                           Value {
                               bytes,
                               content_type,
                           },
                       expires,
                   }| {
            let (value, value_base64) = encode_bytes(&bytes);
            Self {
                value,
                value_base64,
                content_type,
                expires: expires.map(format_time),
                ..Self::default()
            }
        };
        let mut lines: Vec<_> = siblings.into_iter().map(one).collect();
        if lines.len() == 1 {
            lines.remove(0)
        } else {
            Self {
                siblings: Some(lines),
                ..Self::default()
            }
        }
    }

    fn name(&mut self) -> Result<Bytes, Error> {
        required("name", self.name.take(), self.name_base64.take())
    }

    fn expiry(&self) -> Result<Option<SystemTime>, Error> {
        self.expires
            .as_deref()
            .map(parse_time)
            .transpose()
            .map_err(|cause| Error::new(Code::BadRequest, cause))
    }

    fn siblings(mut self) -> Result<Vec<Stored>, Error> {
        let one = |line: Self| {
            let expires = line.expiry()?;
            Ok(Stored {
                value: Value {
                    bytes: required("value", line.value, line.value_base64)?,
                    content_type: line.content_type,
                },
                expires,
            })
        };
        self.siblings
            .take()
            .unwrap_or_else(|| vec![self])
            .into_iter()
            .map(one)
            .collect()
    }
}

fn required(name: &str, text: Option<String>, base64: Option<String>) -> Result<Bytes, Error> {
    decode_bytes(name, text, base64)?.ok_or_else(|| missing(name))
}

fn missing(name: &str) -> Error {
    Error::new(Code::BadRequest, format!("`{name}` is missing"))
}
