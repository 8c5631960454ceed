//! What one CAS operation does and returns, and the operations that change a value in place.

use bytes::Bytes;

use crate::document::merge_patch;
use crate::protocol::{CasOp, CasRequest, Condition, Modification, Piece, Value};
use crate::types::entry::etag;
use crate::types::limits::checked_payload;
use crate::version::{Expiry, Payload, Role, Version};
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
        Condition::Expires(until) => {
            let latest = live.last().filter(|it| it.role() == Role::Value);
            latest.is_none_or(|it| it.expiry.until == *until)
        }
    }
}

/// `None` unless the operation makes a new value of the old one, which then gets this expiry.
pub(in crate::types) fn change_in_place(
    request: &CasRequest,
    live: &[Version],
    expiry: Expiry,
) -> Option<Result<Evaluation, Error>> {
    Some(match &request.op {
        CasOp::Add { by, min } => add(request, live, *by, *min, expiry),
        CasOp::Append(tail) => append(live, tail, expiry),
        CasOp::Merge(patch) => merge(live, patch, expiry),
        CasOp::Modify(modification) => modify(live, modification, expiry),
        _ => return None,
    })
}

fn modify(
    live: &[Version],
    modification: &Modification,
    expiry: Expiry,
) -> Result<Evaluation, Error> {
    let (value, number) = modified(sole_value(live)?, modification)?;
    let effect = Effect::Write(checked_payload(value)?, expiry);
    Ok(Evaluation::met(effect, Output::number(number)))
}

/// The new value, with its length or the number that it holds.
pub(super) fn modified(
    old: Option<Value>,
    modification: &Modification,
) -> Result<(Value, u64), Error> {
    let unsigned = |old: &Value| {
        let digits = str::from_utf8(old.bytes.trim_ascii()).ok();
        digits
            .and_then(|it| it.parse::<u64>().ok())
            .ok_or_else(not_an_integer)
    };
    let old_number = || old.as_ref().map_or(Ok(0), unsigned);
    let number = match modification {
        Modification::Increase(by) => old_number()?.wrapping_add(*by),
        Modification::Decrease(by) => old_number()?.saturating_sub(*by),
        Modification::Prepend(head) => {
            let old = old.unwrap_or_default();
            let bytes = Bytes::from([&head[..], &old.bytes].concat());
            let length = bytes.len() as u64;
            return Ok((Value { bytes, ..old }, length));
        }
    };
    let bytes = number.to_string().into();
    Ok((
        Value {
            bytes,
            ..old.unwrap_or_default()
        },
        number,
    ))
}

/// Adds to a value that is an integer in decimal. An absent value counts as 0.
fn add(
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
fn append(live: &[Version], tail: &[u8], expiry: Expiry) -> Result<Evaluation, Error> {
    let old = sole_value(live)?.unwrap_or_default();
    let bytes = Bytes::from([&old.bytes[..], tail].concat());
    let length = Output::number(bytes.len() as u64);
    let payload = checked_payload(Value { bytes, ..old })?;
    Ok(Evaluation::met(Effect::Write(payload, expiry), length))
}

/// Applies a JSON merge patch to a value.
fn merge(live: &[Version], patch: &[u8], expiry: Expiry) -> Result<Evaluation, Error> {
    let payload = checked_payload(merged(sole_value(live)?, patch)?)?;
    Ok(Evaluation::met(
        Effect::Write(payload, expiry),
        Output::default(),
    ))
}

pub(super) fn merged(old: Option<Value>, patch: &[u8]) -> Result<Value, Error> {
    let bytes = merge_patch(old.as_ref().map(|it| &it.bytes[..]), patch)?;
    let content_type = old.map_or(Some("application/json".into()), |it| it.content_type);
    Ok(Value::typed(bytes, content_type))
}

/// The value that is to be changed in place.
fn sole_value(live: &[Version]) -> Result<Option<Value>, Error> {
    let value_of = |only: &Version| {
        let payload = &only.payload;
        Ok(Value::typed(
            payload.decompressed()?,
            payload.content_type.clone(),
        ))
    };
    sole_version(live)?.map(value_of).transpose()
}

/// Siblings are an error, since all but one would be lost.
pub(super) fn sole_version(live: &[Version]) -> Result<Option<&Version>, Error> {
    match live {
        [] => Ok(None),
        [only] => Ok(Some(only)),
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
