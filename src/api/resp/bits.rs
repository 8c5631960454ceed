//! The commands on strings as bitmaps. Bit 0 is the highest of the first byte.

use std::ops::Range;

use bytes::Bytes;

use super::args::{Args, integer};
use super::reply::{Fault, Outcome, Reply};
use super::session::Session;
use super::slot::Slot;
use super::strings::{grown, read_many, span};
use crate::protocol::KeyOp;

pub(super) fn get(mut args: Args, slot: &mut Slot) -> Outcome {
    Ok(bit(slot.bytes(), offset(&args.bytes()?, None)?).into())
}

pub(super) fn set(mut args: Args, slot: &mut Slot) -> Outcome {
    let at = offset(&args.bytes()?, None)?;
    let is_on = integer(&args.bytes()?)
        .filter(|bit| matches!(bit, 0 | 1))
        .ok_or_else(|| Fault::new("bit is not an integer or out of range"))?;
    let (old, mut bytes) = (bit(slot.bytes(), at), grown(slot, at as u64 / 8 + 1)?);
    put_bit(&mut bytes, at, is_on == 1);
    slot.value = Some(bytes.into());
    Ok(old.into())
}

pub(super) fn count(args: Args, slot: &mut Slot) -> Outcome {
    let (bits, bytes) = (range(args, slot)?, slot.bytes());
    let whole = bits.start.div_ceil(8)..bits.start.div_ceil(8).max(bits.end / 8);
    let edges = (bits.start..bits.end.min(8 * whole.start)).chain(8 * whole.end..bits.end);
    let inner: usize = bytes
        .get(whole)
        .unwrap_or_default()
        .iter()
        .map(|byte| byte.count_ones() as usize)
        .sum();
    Ok((inner + edges.filter(|&at| bit(bytes, at)).count()).into())
}

pub(super) fn position(mut args: Args, slot: &mut Slot) -> Outcome {
    let wanted = match args.integer()? {
        bit @ (0 | 1) => bit == 1,
        _ => return Err(Fault::new("The bit argument must be 1 or 0.")),
    };
    let has_end = args.len() > 1;
    let (bits, bytes) = (range(args, slot)?, slot.bytes());
    let mut at = bits.start;
    while at < bits.end && bit(bytes, at) != wanted {
        at += if at % 8 == 0 && bytes[at / 8] == if wanted { 0 } else { u8::MAX } {
            8
        } else {
            1
        };
    }
    // Zeros follow the string, unless the search was given an end.
    let is_found =
        at < bits.end || !wanted && (slot.value.is_none() || !has_end && !bits.is_empty());
    Ok(if is_found {
        at.min(bits.end) as i64
    } else {
        -1
    }
    .into())
}

pub(super) fn field(mut args: Args, slot: &mut Slot) -> Outcome {
    let (mut steps, mut overflow) = (Vec::new(), "WRAP".to_owned());
    while let Some(verb) = args.option() {
        match (&verb[..], args.len()) {
            ("OVERFLOW", 1..) => {
                let known = args
                    .option()
                    .filter(|kind| ["WRAP", "SAT", "FAIL"].contains(&&kind[..]));
                overflow = known.ok_or_else(|| Fault::new("Invalid OVERFLOW type specified"))?;
            }
            ("GET", 2..) | ("SET" | "INCRBY", 3..) => {
                let (is_signed, width) = kind(&args.bytes()?)?;
                let at = offset(&args.bytes()?, Some(width))?;
                let operand = (verb != "GET").then(|| args.integer()).transpose()?;
                steps.push((
                    is_signed,
                    at..at + width,
                    operand,
                    verb == "SET",
                    overflow.clone(),
                ));
            }
            _ => return Err(Fault::SYNTAX),
        }
    }
    let written = steps
        .iter()
        .filter(|step| step.2.is_some())
        .map(|step| step.1.end.div_ceil(8) as u64)
        .max();
    if written.is_some() && args.command == "bitfield_ro" {
        return Err(Fault::new("BITFIELD_RO only supports the GET subcommand"));
    }
    let (mut bytes, mut replies) = (grown(slot, written.unwrap_or(0))?, Vec::new());
    for (is_signed, bits, operand, is_set, overflow) in steps {
        let (size, lowest) = (
            1i128 << bits.len(),
            if is_signed {
                -(1i128 << (bits.len() - 1))
            } else {
                0
            },
        );
        let wrap = |number: i128| (number - lowest).rem_euclid(size) + lowest;
        let old = wrap(
            bits.clone()
                .fold(0, |number, at| 2 * number + i128::from(bit(&bytes, at))),
        );
        // Redis reads the new value of an unsigned field as unsigned.
        let exact = operand.map(|operand| {
            if !is_set {
                old + i128::from(operand)
            } else if is_signed {
                operand.into()
            } else {
                (operand as u64).into()
            }
        });
        let new = exact.map(|exact| match &overflow[..] {
            "SAT" => Some(exact.clamp(lowest, lowest + size - 1)),
            "FAIL" => Some(exact).filter(|&exact| wrap(exact) == exact),
            _ => Some(wrap(exact)),
        });
        if let Some(new) = new.flatten() {
            bits.rev()
                .enumerate()
                .for_each(|(place, at)| put_bit(&mut bytes, at, new >> place & 1 == 1));
        }
        replies.push(
            new.unwrap_or(Some(old))
                .map(|new| if is_set { old } else { new } as i64),
        );
    }
    if written.is_some() {
        slot.value = Some(bytes.into());
    }
    Ok(Reply::array(replies))
}

pub(super) async fn combine(session: &Session, mut args: Args) -> Outcome {
    let (verb, target) = (args.option().unwrap_or_default(), args.bytes()?);
    let join: fn(u8, u8) -> u8 = match &verb[..] {
        "AND" => |a, b| a & b,
        "OR" => |a, b| a | b,
        "XOR" => |a, b| a ^ b,
        "NOT" if args.len() == 1 => |a, _| !a,
        "NOT" => {
            return Err(Fault::new(
                "BITOP NOT must be called with a single source key.",
            ));
        }
        _ => return Err(Fault::SYNTAX),
    };
    let sources = read_many(
        session,
        args.rest().into_iter().map(|key| (key, None)).collect(),
        false,
    )
    .await?;
    let length = sources.iter().flatten().map(Bytes::len).max().unwrap_or(0);
    let mut result = sources[0].as_deref().unwrap_or_default().to_vec();
    result.resize(length, 0);
    for source in sources.iter().skip(usize::from(verb != "NOT")) {
        let padded = source.iter().flatten().copied().chain(std::iter::repeat(0));
        result
            .iter_mut()
            .zip(padded)
            .for_each(|(byte, other)| *byte = join(*byte, other));
        tokio::task::yield_now().await;
    }
    session
        .on_key::<i64>(
            &target,
            KeyOp::Replace {
                value: (length > 0).then(|| result.into()),
            },
        )
        .await?;
    Ok(length.into())
}

/// The bits that an optional start, end and unit select.
fn range(mut args: Args, slot: &Slot) -> Outcome<Range<usize>> {
    if args.len() > 3 {
        return Err(Fault::SYNTAX);
    }
    let mut bound = |otherwise| {
        if args.len() > 0 {
            args.integer()
        } else {
            Ok(otherwise)
        }
    };
    let (start, end) = (bound(0)?, bound(-1));
    let unit = if args.len() == 0 || args.either("BYTE", "BIT")? {
        8
    } else {
        1
    };
    // Only BITCOUNT takes two negative bounds in the wrong order for an empty range.
    let (end, length) = (end?, slot.bytes().len() * 8 / unit);
    let start = if args.command == "bitpos" && start < 0 {
        start.saturating_add(length as i64).max(0)
    } else {
        start
    };
    let units = span(start, end, length);
    Ok(units.start * unit..units.end * unit)
}

/// With a `width`, `#3` means the fourth field of that width.
fn offset(text: &[u8], width: Option<usize>) -> Outcome<usize> {
    let (digits, scale) = text.strip_prefix(b"#").zip(width).unwrap_or((text, 1));
    let offset =
        integer(digits).and_then(|count| u32::try_from(count.checked_mul(scale as i64)?).ok());
    offset
        .map(|offset| offset as usize)
        .ok_or_else(|| Fault::new("bit offset is not an integer or out of range"))
}

fn kind(text: &[u8]) -> Outcome<(bool, usize)> {
    match text
        .split_first()
        .and_then(|(sign, width)| Some((sign.to_ascii_lowercase(), integer(width)?)))
    {
        Some((sign @ b'i', width @ 1..=64) | (sign @ b'u', width @ 1..=63)) => {
            Ok((sign == b'i', width as usize))
        }
        _ => Err(Fault::new(
            "Invalid bitfield type. Use something like i16 u8. Note that u64 is not supported but i64 is.",
        )),
    }
}

fn bit(bytes: &[u8], at: usize) -> bool {
    bytes
        .get(at / 8)
        .is_some_and(|byte| byte << (at % 8) >= 0x80)
}

fn put_bit(bytes: &mut [u8], at: usize, is_on: bool) {
    bytes[at / 8] = bytes[at / 8] & !(0x80 >> (at % 8)) | u8::from(is_on) << (7 - at % 8);
}
