//! Replies, in RESP2 and RESP3.

use std::borrow::Cow;
use std::io::Write;

use bytes::Bytes;

use crate::{Applied, Code, Error};

pub(super) const OK: Reply = Reply::Status(Cow::Borrowed("OK"));

#[derive(Clone, Debug, PartialEq)]
pub(super) enum Reply {
    Status(Cow<'static, str>),
    Error(Fault),
    Integer(i64),
    Bulk(Bytes),
    Double(f64),
    Null,
    /// RESP2 has a second null, for where an array was due.
    NullArray,
    Array(Vec<Reply>),
    Set(Vec<Reply>),
    Map(Vec<(Reply, Reply)>),
    /// Nested in RESP3, and flat in RESP2.
    Pairs(Vec<(Reply, Reply)>),
}

/// An error reply. Its first word is its kind.
#[derive(Clone, Debug, PartialEq)]
pub(super) struct Fault(pub Cow<'static, str>);

pub(super) type Outcome<T = Reply> = Result<T, Fault>;

impl Fault {
    pub const SYNTAX: Self = Self(Cow::Borrowed("ERR syntax error"));
    pub const NOT_INTEGER: Self =
        Self(Cow::Borrowed("ERR value is not an integer or out of range"));
    pub const NOT_FLOAT: Self = Self(Cow::Borrowed("ERR value is not a valid float"));
    pub const OVERFLOW: Self = Self(Cow::Borrowed("ERR increment or decrement would overflow"));
    pub const WRONG_TYPE: Self = Self(Cow::Borrowed(
        "WRONGTYPE Operation against a key holding the wrong kind of value",
    ));

    pub fn new(text: impl std::fmt::Display) -> Self {
        Self(format!("ERR {text}").into())
    }

    pub fn arity(command: &str) -> Self {
        Self::new(format_args!(
            "wrong number of arguments for '{command}' command"
        ))
    }

    /// Another text for what `known` says.
    pub fn reword(self, known: &Self, text: &str) -> Self {
        if self == *known {
            Self::new(text)
        } else {
            self
        }
    }
}

impl From<Error> for Fault {
    fn from(
        Error {
            code,
            detail,
            applied,
        }: Error,
    ) -> Self {
        match (code, applied) {
            (_, Applied::Unknown) => Self::new(format_args!("{detail} (it may have taken effect)")),
            (Code::WrongType, _) => Self::WRONG_TYPE,
            (Code::NotANumber, _) => Self::NOT_INTEGER,
            (Code::Overflow, _) => Self::OVERFLOW,
            (Code::KeyNotFound, _) => Self::new("no such key"),
            (Code::BadRange, _) => Self::new("index out of range"),
            (Code::Unauthorized, _) => Self("NOAUTH Authentication required.".into()),
            (Code::Forbidden, _) => Self(format!("NOPERM {detail}").into()),
            (Code::Unavailable | Code::Overloaded | Code::NotMember, _) => {
                Self(format!("TRYAGAIN {detail}").into())
            }
            _ => Self::new(detail),
        }
    }
}

impl Reply {
    pub fn array<T: Into<Self>>(items: impl IntoIterator<Item = T>) -> Self {
        Self::Array(items.into_iter().map(Into::into).collect())
    }

    pub fn write(&self, out: &mut Vec<u8>, resp3: bool) {
        let mut line =
            |mark: char, rest: &dyn std::fmt::Display| _ = write!(out, "{mark}{rest}\r\n");
        match self {
            // A line break in a user's text must not pass for the start of another reply.
            Self::Status(text) => line('+', &text.replace(['\r', '\n'], " ")),
            Self::Error(Fault(text)) => line('-', &text.replace(['\r', '\n'], " ")),
            Self::Integer(number) => line(':', number),
            Self::Double(number) if resp3 => line(',', &spell_double(*number)),
            Self::Double(number) => Self::from(spell_double(*number)).write(out, resp3),
            Self::Null | Self::NullArray if resp3 => line('_', &""),
            Self::Null => line('$', &-1),
            Self::NullArray => line('*', &-1),
            Self::Bulk(bytes) => {
                line('$', &bytes.len());
                out.extend_from_slice(bytes);
                out.extend_from_slice(b"\r\n");
            }
            Self::Array(items) | Self::Set(items) => {
                line(
                    if resp3 && matches!(self, Self::Set(_)) {
                        '~'
                    } else {
                        '*'
                    },
                    &items.len(),
                );
                items.iter().for_each(|item| item.write(out, resp3));
            }
            Self::Map(pairs) | Self::Pairs(pairs) => {
                let is_nested = resp3 && matches!(self, Self::Pairs(_));
                line(
                    if resp3 && !is_nested { '%' } else { '*' },
                    &(if resp3 { pairs.len() } else { 2 * pairs.len() }),
                );
                for (name, value) in pairs {
                    out.extend_from_slice(if is_nested { b"*2\r\n" } else { b"" });
                    name.write(out, resp3);
                    value.write(out, resp3);
                }
            }
        }
    }
}

/// The fewest digits that give the number back, with an exponent where Valkey writes one.
pub(super) fn spell_double(number: f64) -> String {
    let scientific = format!("{number:e}");
    let Some((mantissa, Ok(exponent))) = scientific
        .split_once('e')
        .map(|(digits, power)| (digits, power.parse::<i32>()))
    else {
        return scientific;
    };
    let decimals = mantissa.bytes().filter(u8::is_ascii_digit).count() as i32 - 1 - exponent;
    let is_plain = if decimals <= 0 {
        -decimals < 8 || number.abs() < 2f64.powi(62)
    } else {
        decimals < 7 || exponent.abs() < 4
    };
    if is_plain {
        number.to_string()
    } else {
        format!("{mantissa}e{exponent:+}")
    }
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

impl std::fmt::Display for Fault {
    fn fmt(&self, f: &mut std::fmt::Formatter) -> std::fmt::Result {
        self.0.fmt(f)
    }
}

impl std::error::Error for Fault {}
