//! Replies, in RESP2 and RESP3.

use std::borrow::Cow;
use std::fmt::{self, Display};
use std::io::Write;

use bytes::Bytes;
use serde::{Deserialize, Serialize};

use super::number::format_double;
use crate::protocol::{Value, not_for_large_values};
use crate::{Applied, Code, Error};

pub const OK: Reply = Reply::Status(Cow::Borrowed("OK"));

/// How an error begins if its command changed nothing, and may succeed if it is sent again.
const TRY_AGAIN: &str = "TRYAGAIN ";
/// How an error ends if its command may have changed something.
const MAYBE_APPLIED: &str = " (it may have taken effect)";

/// The version of the protocol, which a client chooses with `HELLO`.
#[derive(Clone, Copy, PartialEq)]
pub enum Version {
    Resp2 = 2,
    Resp3 = 3,
}

/// A block's replies pass between nodes, so no variant's name may change.
#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
pub enum Reply {
    Status(Cow<'static, str>),
    Error(Fault),
    Integer(i64),
    Bulk(Bytes),
    Double(f64),
    /// Only a script returns one. Commands answer with 0 and 1.
    Boolean(bool),
    Null,
    /// RESP2 has a second null, for where an array was due.
    NullArray,
    Array(Vec<Reply>),
    Set(Vec<Reply>),
    Map(Vec<(Reply, Reply)>),
    /// Nested in RESP3, and flat in RESP2.
    Pairs(Vec<(Reply, Reply)>),
    /// A map in RESP3, and an array of pairs in RESP2.
    NestedMap(Vec<(Reply, Reply)>),
    /// What pub/sub sends. RESP2 has an array for it.
    Push(Vec<Reply>),
    /// Replies that follow each other, for one command.
    Several(Vec<Reply>),
    /// Only a connection can send it, and only as a command's whole reply.
    Large(Box<LargeReply>),
}

/// These bytes of a large value, as a bulk string that is fetched while it is sent.
#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
pub struct LargeReply {
    pub value: Value,
    pub range: std::ops::Range<u64>,
}

/// An error reply. Its first word is its kind, such as `ERR` or `WRONGTYPE`.
#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
pub struct Fault(pub Cow<'static, str>);

pub type Outcome<T = Reply> = Result<T, Fault>;

impl Fault {
    pub const SYNTAX: Self = Self(Cow::Borrowed("ERR syntax error"));
    pub const NOT_INTEGER: Self =
        Self(Cow::Borrowed("ERR value is not an integer or out of range"));
    pub const NOT_FLOAT: Self = Self(Cow::Borrowed("ERR value is not a valid float"));
    pub const OVERFLOW: Self = Self(Cow::Borrowed("ERR increment or decrement would overflow"));
    pub const WRONG_TYPE: Self = Self(Cow::Borrowed(
        "WRONGTYPE Operation against a key holding the wrong kind of value",
    ));

    /// An error of the kind `ERR`.
    pub fn new(text: impl Display) -> Self {
        Self(format!("ERR {text}").into())
    }

    /// An error of the kind `TRYAGAIN`, for a command that has changed nothing.
    pub fn try_again(text: impl Display) -> Self {
        Self(format!("{TRY_AGAIN}{text}").into())
    }

    /// Whether clients may answer this error by sending their commands again.
    pub fn invites_resend(&self) -> bool {
        self.0.starts_with(TRY_AGAIN)
    }

    /// The same error, with `ERR` in place of `TRYAGAIN`.
    pub fn without_resend(self) -> Self {
        match self.0.strip_prefix(TRY_AGAIN) {
            Some(text) => Self::new(text),
            None => self,
        }
    }

    pub fn is_maybe_applied(&self) -> bool {
        self.0.ends_with(MAYBE_APPLIED)
    }

    /// The same error, for a command that may have changed something.
    pub fn maybe_applied(self) -> Self {
        if self.is_maybe_applied() {
            return self;
        }
        Self(format!("{}{MAYBE_APPLIED}", self.without_resend()).into())
    }

    pub fn arity(command: &str) -> Self {
        Self::new(format_args!(
            "wrong number of arguments for '{command}' command"
        ))
    }

    pub fn unknown_subcommand(command: &str, name: &str) -> Self {
        Self::new(format_args!(
            "unknown subcommand or wrong number of arguments for '{name}': ringkv has only part of {command}"
        ))
    }

    /// Replaces the error `known` by `text`, for a command in which Redis words it differently.
    pub fn reword(self, known: &Self, text: &str) -> Self {
        if self == *known {
            Self::new(text)
        } else {
            self
        }
    }
}

impl From<Error> for Fault {
    fn from(error: Error) -> Self {
        let detail = error.detail;
        match (error.code, error.applied) {
            (_, Applied::Unknown) => Self::new(detail).maybe_applied(),
            (Code::WrongType, _) => Self::WRONG_TYPE,
            (Code::NotANumber, _) => Self::NOT_INTEGER,
            (Code::Overflow, _) => Self::OVERFLOW,
            (Code::KeyNotFound, _) => Self::new("no such key"),
            (Code::BadRange, _) => Self::new("index out of range"),
            (Code::Unauthorized, _) => Self("NOAUTH Authentication required.".into()),
            (Code::Forbidden, _) => Self(format!("NOPERM {detail}").into()),
            (Code::Unavailable | Code::Overloaded | Code::NotMember, _) => Self::try_again(detail),
            _ => Self::new(detail),
        }
    }
}

impl Reply {
    pub fn array<T: Into<Self>>(items: impl IntoIterator<Item = T>) -> Self {
        Self::Array(items.into_iter().map(Into::into).collect())
    }

    pub fn set<T: Into<Self>>(items: impl IntoIterator<Item = T>) -> Self {
        Self::Set(items.into_iter().map(Into::into).collect())
    }

    /// About as many bytes as [`Self::write`] writes.
    pub fn size(&self) -> usize {
        let content = match self {
            Self::Status(text) | Self::Error(Fault(text)) => text.len(),
            Self::Bulk(bytes) => bytes.len(),
            Self::Array(items) | Self::Set(items) | Self::Push(items) | Self::Several(items) => {
                items.iter().map(Self::size).sum()
            }
            Self::Map(pairs) | Self::Pairs(pairs) | Self::NestedMap(pairs) => pairs
                .iter()
                .map(|(name, value)| name.size() + value.size())
                .sum(),
            _ => 0,
        };
        16 + content
    }

    pub fn write(&self, out: &mut Vec<u8>, version: Version) {
        let is_resp3 = version == Version::Resp3;
        match self {
            Self::Status(text) => write_text(out, '+', text),
            Self::Error(Fault(text)) => write_text(out, '-', text),
            Self::Large(_) => Self::Error(not_for_large_values().into()).write(out, version),
            Self::Integer(number) => write_line(out, ':', number),
            Self::Boolean(is_true) if is_resp3 => {
                write_line(out, '#', if *is_true { 't' } else { 'f' })
            }
            Self::Boolean(is_true) => Self::from(*is_true).write(out, version),
            Self::Double(number) if is_resp3 => write_line(out, ',', format_double(*number)),
            Self::Double(number) => Self::from(format_double(*number)).write(out, version),
            Self::Null | Self::NullArray if is_resp3 => write_line(out, '_', ""),
            Self::Null => write_line(out, '$', -1),
            Self::NullArray => write_line(out, '*', -1),
            Self::Bulk(bytes) => {
                write_line(out, '$', bytes.len());
                out.extend_from_slice(bytes);
                out.extend_from_slice(b"\r\n");
            }
            Self::Array(items) | Self::Set(items) | Self::Push(items) | Self::Several(items) => {
                match self {
                    Self::Several(_) => {}
                    Self::Set(_) if is_resp3 => write_line(out, '~', items.len()),
                    Self::Push(_) if is_resp3 => write_line(out, '>', items.len()),
                    _ => write_line(out, '*', items.len()),
                }
                for item in items {
                    item.write(out, version);
                }
            }
            Self::Map(pairs) | Self::Pairs(pairs) | Self::NestedMap(pairs) => {
                let is_nested = matches!(
                    (self, version),
                    (Self::Pairs(_), Version::Resp3) | (Self::NestedMap(_), Version::Resp2)
                );
                match version {
                    _ if is_nested => write_line(out, '*', pairs.len()),
                    Version::Resp2 => write_line(out, '*', 2 * pairs.len()),
                    Version::Resp3 => write_line(out, '%', pairs.len()),
                }
                for (name, value) in pairs {
                    if is_nested {
                        out.extend_from_slice(b"*2\r\n");
                    }
                    name.write(out, version);
                    value.write(out, version);
                }
            }
        }
    }
}

fn write_line(out: &mut Vec<u8>, type_marker: char, rest: impl Display) {
    _ = write!(out, "{type_marker}{rest}\r\n");
}

/// Blanks out line breaks, which would let a user's text pass for the start of another reply.
fn write_text(out: &mut Vec<u8>, type_marker: char, text: &str) {
    write_line(out, type_marker, text.replace(['\r', '\n'], " "));
}

macro_rules! replies_from {
    ($($from:ty => $make:expr,)*) => {$(
        impl From<$from> for Reply {
            fn from(value: $from) -> Self {
                $make(value)
            }
        }
    )*};
}

replies_from! {
    i64 => Self::Integer,
    f64 => Self::Double,
    Bytes => Self::Bulk,
    bool => |is: bool| Self::Integer(is.into()),
    usize => |count| Self::Integer(count as i64),
    String => |text: String| Self::Bulk(text.into()),
    &'static str => |text: &'static str| Self::Bulk(text.into()),
    Outcome => |outcome: Outcome| outcome.unwrap_or_else(Self::Error),
}

impl<T: Into<Reply>> From<Option<T>> for Reply {
    fn from(value: Option<T>) -> Self {
        value.map_or(Self::Null, Into::into)
    }
}

impl Display for Fault {
    fn fmt(&self, f: &mut fmt::Formatter) -> fmt::Result {
        self.0.fmt(f)
    }
}

impl std::error::Error for Fault {}
