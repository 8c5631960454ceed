//! The commands on one string, other than `SET`.
//!
//! Most are pure functions of a [`Slot`]. `APPEND` and the increments of integers are each a single
//! request, and so never retry.

use std::ops::Range;

use rustc_apfloat::Float;

use super::decimal;
use super::slot::Slot;
use crate::api::resp::session::Session;
use crate::api::resp::wire::{Args, Fault, Outcome};
use crate::protocol::{CasOp, MAX_VALUE};

pub fn get(_: Args, slot: &mut Slot) -> Outcome {
    Ok(slot.value.clone().into())
}

pub fn length(_: Args, slot: &mut Slot) -> Outcome {
    Ok(slot.bytes().len().into())
}

pub fn get_and_delete(_: Args, slot: &mut Slot) -> Outcome {
    Ok(slot.clear().into())
}

pub fn delete_if_equal(mut args: Args, slot: &mut Slot) -> Outcome {
    let is_equal = slot.value == Some(args.bytes()?);
    if is_equal {
        slot.clear();
    }
    Ok(is_equal.into())
}

pub fn get_range(mut args: Args, slot: &mut Slot) -> Outcome {
    let start = args.integer()?;
    let end = args.integer()?;
    let value = slot.value.clone().unwrap_or_default();
    Ok(value.slice(index_range(start, end, value.len())).into())
}

pub fn set_range(mut args: Args, slot: &mut Slot) -> Outcome {
    let offset =
        u64::try_from(args.integer()?).map_err(|_| Fault::new("offset is out of range"))?;
    let part = args.bytes()?;
    if !part.is_empty() {
        let mut bytes = zero_padded(slot, offset + part.len() as u64)?;
        bytes[offset as usize..][..part.len()].copy_from_slice(&part);
        slot.write(bytes.into());
    }
    length(args, slot)
}

pub async fn append(session: &Session, mut args: Args) -> Outcome {
    let key = args.bytes()?;
    let decision = session.cas(&key, CasOp::Append(args.bytes()?)).await?;
    Ok(decision.number.into())
}

/// `INCR`, `DECR`, `INCRBY` and `DECRBY`.
pub async fn add(session: &Session, mut args: Args) -> Outcome {
    let key = args.bytes()?;
    let by = parse_increment(&mut args)?;
    let decision = session.cas(&key, CasOp::Add { by, min: None }).await?;
    Ok(decision.number.into())
}

fn parse_increment(args: &mut Args) -> Outcome<i64> {
    let by = if args.command.ends_with("by") {
        args.integer()?
    } else {
        1
    };
    if args.command.starts_with("decr") {
        by.checked_neg()
            .ok_or_else(|| Fault::new("decrement would overflow"))
    } else {
        Ok(by)
    }
}

pub fn add_float(mut args: Args, slot: &mut Slot) -> Outcome {
    let by = decimal::parse(&args.bytes()?).ok_or(Fault::NOT_FLOAT)?;
    let old = decimal::parse(slot.value.as_deref().unwrap_or(b"0")).ok_or(Fault::NOT_FLOAT)?;
    let sum = (old + by).value;
    if !sum.is_finite() {
        return Err(Fault::new("increment would produce NaN or Infinity"));
    }
    slot.write(decimal::format(sum).into());
    get(args, slot)
}

/// The indexes from `start` to `end` inclusive, within `length`, as Redis counts them in a string.
/// A negative index counts from the end, and one before the beginning means the first.
pub fn index_range(start: i64, end: i64, length: usize) -> Range<usize> {
    if start < 0 && end < 0 && start > end {
        return 0..0;
    }
    let end = absolute_index(end, length).saturating_add(1).min(length);
    let start = absolute_index(start, length).min(end);
    start..end
}

pub fn absolute_index(index: i64, length: usize) -> usize {
    if index < 0 {
        index.saturating_add(length as i64).max(0) as usize
    } else {
        index as usize
    }
}

/// A copy of the value, extended with zeros to at least `length` bytes.
pub fn zero_padded(slot: &Slot, length: u64) -> Outcome<Vec<u8>> {
    if length > MAX_VALUE as u64 {
        return Err(Fault::new(
            "string exceeds maximum allowed size (proto-max-bulk-len)",
        ));
    }
    let mut bytes = slot.bytes().to_vec();
    bytes.resize(bytes.len().max(length as usize), 0);
    Ok(bytes)
}
