//! What one CAS operation does and returns, and the operations that change a value in place.

use bytes::Bytes;

use crate::document::merge_patch;
use crate::protocol::{CasRequest, Condition, Piece, Value};
use crate::types::entry::{etag, value_of_payload};
use crate::types::limits::checked_payload;
use crate::version::{Expiry, Payload, Version};
use crate::{Code, Error};

/// The result of an operation, before the record is changed.
pub(in crate::types) struct Evaluation {
    /// Whether the conditions held.
    pub met: bool,
    pub effect: Effect,
    pub output: Output,
}

/// What an operation does to the record.
pub(in crate::types) enum Effect {
    Keep,
    Remove,
    Write(Payload, Expiry),
}

/// What an operation returns to its client.
#[derive(Default)]
pub(in crate::types) struct Output {
    /// A sum, length, count or rank.
    pub number: Option<i64>,
    /// Items of a list, or members of a sorted set.
    pub pieces: Vec<Piece>,
}

impl Evaluation {
    pub fn met(effect: Effect, output: Output) -> Self {
        Self {
            met: true,
            effect,
            output,
        }
    }

    pub fn unmet(output: Output) -> Self {
        Self {
            met: false,
            effect: Effect::Keep,
            output,
        }
    }
}

impl Output {
    pub fn number(number: u64) -> Self {
        Self::with_pieces(number, Vec::new())
    }

    pub fn with_pieces(number: u64, pieces: Vec<Piece>) -> Self {
        Self {
            number: Some(number as i64),
            pieces,
        }
    }

    fn integer(integer: i64) -> Self {
        Self {
            number: Some(integer),
            pieces: Vec::new(),
        }
    }
}

/// `live` are the versions that the request is about, and `exists` says whether the key counts as present.
pub(in crate::types) fn meets(condition: &Condition, exists: bool, live: &[Version]) -> bool {
    match condition {
        Condition::Absent => !exists,
        Condition::Present => exists,
        Condition::Matches(etags) => matches!(live, [only] if etags.contains(&etag(only.dot))),
    }
}

/// Adds to a value that is an integer in decimal. An absent value counts as 0.
pub(in crate::types) fn add(
    request: &CasRequest,
    live: &[Version],
    by: i64,
    min: Option<i64>,
    expiry: Expiry,
) -> Result<Evaluation, Error> {
    let old = sole_value(live)?;
    let number = match &old {
        Some(old) if request.lenient => parse_exact_integer(&old.bytes)?,
        Some(old) => parse_integer(&old.bytes)?,
        None => 0,
    };
    let Some(sum) = number.checked_add(by) else {
        let detail = format!("the value is {number}, and adding {by} would overflow 64 bits");
        return Err(Error::new(Code::Overflow, detail));
    };

    // A value that is already below the minimum may still be raised.
    if by <= 0 && min.is_some_and(|min| sum < min) {
        return Ok(Evaluation::unmet(Output::integer(number)));
    }
    let payload = checked_payload(Value {
        bytes: sum.to_string().into(),
        ..old.unwrap_or_default()
    })?;
    Ok(Evaluation::met(
        Effect::Write(payload, expiry),
        Output::integer(sum),
    ))
}

/// Appends to a value, and returns its new length. An absent value counts as empty.
pub(in crate::types) fn append(
    live: &[Version],
    tail: &[u8],
    expiry: Expiry,
) -> Result<Evaluation, Error> {
    let old = sole_value(live)?.unwrap_or_default();
    let bytes = Bytes::from([&old.bytes[..], tail].concat());
    let length = Output::number(bytes.len() as u64);
    let payload = checked_payload(Value { bytes, ..old })?;
    Ok(Evaluation::met(Effect::Write(payload, expiry), length))
}

/// Applies a JSON merge patch to a value.
pub(in crate::types) fn merge(
    live: &[Version],
    patch: &[u8],
    expiry: Expiry,
) -> Result<Evaluation, Error> {
    let payload = checked_payload(merged(sole_value(live)?, patch)?)?;
    Ok(Evaluation::met(
        Effect::Write(payload, expiry),
        Output::default(),
    ))
}

pub(super) fn merged(old: Option<Value>, patch: &[u8]) -> Result<Value, Error> {
    let bytes = merge_patch(old.as_ref().map(|it| &it.bytes[..]), patch)?.into();
    let content_type = old.map_or(Some("application/json".into()), |it| it.content_type);
    Ok(Value {
        bytes,
        content_type,
    })
}

/// The value that is to be changed in place. Siblings are an error, since all but one would be
/// lost.
pub(super) fn sole_value(live: &[Version]) -> Result<Option<Value>, Error> {
    match live {
        [] => Ok(None),
        [only] => value_of_payload(&only.payload).map(Some),
        _ => {
            let detail = format!(
                "the key has {} siblings; put their merged value first",
                live.len()
            );
            Err(Error::new(Code::ConditionFailed, detail))
        }
    }
}

/// Allows a byte order mark and white space, such as the newline that `echo` adds.
fn parse_integer(bytes: &[u8]) -> Result<i64, Error> {
    let text = str::from_utf8(bytes).map_err(|_| not_an_integer())?;
    let digits = text.trim_start_matches('\u{feff}').trim();
    digits.parse().map_err(|_| not_an_integer())
}

/// Allows only the canonical spelling, as Redis does.
fn parse_exact_integer(bytes: &[u8]) -> Result<i64, Error> {
    let number = parse_integer(bytes)?;
    if number.to_string().as_bytes() != bytes {
        return Err(not_an_integer());
    }
    Ok(number)
}

fn not_an_integer() -> Error {
    Error::new(Code::NotANumber, "the value is not an integer of 64 bits")
}
