//! The commands on strings as bitmaps. Bit 0 is the highest of the first byte.

use std::ops::Range;

use bytes::Bytes;

use super::multi_key::read_each;
use super::slot::Slot;
use super::slot_requests;
use super::strings::{absolute_index, index_range, zero_padded};
use crate::api::resp::session::Session;
use crate::api::resp::wire::number::parse_integer;
use crate::api::resp::wire::{Args, Fault, Outcome, Reply};
use crate::protocol::KeyOp;

pub fn get(mut args: Args, slot: &mut Slot) -> Outcome {
    let at = parse_offset(&args.bytes()?, 1)?;
    Ok(get_bit(slot.bytes(), at).into())
}

pub fn set(mut args: Args, slot: &mut Slot) -> Outcome {
    let at = parse_offset(&args.bytes()?, 1)?;
    let Some(bit @ (0 | 1)) = parse_integer(&args.bytes()?) else {
        return Err(Fault::new("bit is not an integer or out of range"));
    };

    let old = get_bit(slot.bytes(), at);
    let mut bytes = zero_padded(slot, at as u64 / 8 + 1)?;
    put_bit(&mut bytes, at, bit == 1);
    slot.value = Some(bytes.into());
    Ok(old.into())
}

/// `BITCOUNT` counts the full bytes in its range at once, and the bits at either end one by one.
pub fn count(args: Args, slot: &mut Slot) -> Outcome {
    let bits = parse_range(args, slot)?;
    let bytes = slot.bytes();
    let first_full = bits.start.div_ceil(8);
    let end_full = first_full.max(bits.end / 8);

    let full_bytes = bytes.get(first_full..end_full).unwrap_or_default();
    let in_full_bytes: usize = full_bytes
        .iter()
        .map(|byte| byte.count_ones() as usize)
        .sum();
    let leading = bits.start..bits.end.min(8 * first_full);
    let trailing = 8 * end_full..bits.end;
    let at_ends = leading
        .chain(trailing)
        .filter(|&at| get_bit(bytes, at))
        .count();
    Ok((in_full_bytes + at_ends).into())
}

/// `BITPOS`.
pub fn position(mut args: Args, slot: &mut Slot) -> Outcome {
    let wanted = match args.integer()? {
        bit @ (0 | 1) => bit == 1,
        _ => return Err(Fault::new("The bit argument must be 1 or 0.")),
    };
    let has_end = args.len() > 1;
    let bits = parse_range(args, slot)?;
    let bytes = slot.bytes();

    let byte_without_match = if wanted { 0 } else { u8::MAX };
    let mut at = bits.start;
    while at < bits.end && get_bit(bytes, at) != wanted {
        let skips_byte = at % 8 == 0 && bytes[at / 8] == byte_without_match;
        at += if skips_byte { 8 } else { 1 };
    }

    // The string counts as followed by zeros, unless the search was given an end.
    let is_followed_by_zeros = slot.value.is_none() || (!has_end && !bits.is_empty());
    if at < bits.end || (!wanted && is_followed_by_zeros) {
        Ok(at.min(bits.end).into())
    } else {
        Ok(Reply::Integer(-1))
    }
}

/// `BITOP`.
pub async fn combine(session: &Session, mut args: Args) -> Outcome {
    let operator = args.option().unwrap_or_default();
    let destination = args.bytes()?;
    let combine: fn(u8, u8) -> u8 = match &operator[..] {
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
    let read = |key: Bytes| async move { slot_requests::read(session, &key, None).await };
    let sources = read_each(args.rest(), read).await?;

    // The result starts as the first source. `NOT` has no other, and makes its one pass over that.
    let length = sources.iter().flatten().map(Bytes::len).max().unwrap_or(0);
    let mut result = sources[0].as_deref().unwrap_or_default().to_vec();
    result.resize(length, 0);
    let operands = if operator == "NOT" {
        &sources[..]
    } else {
        &sources[1..]
    };
    for operand in operands {
        let padded = operand
            .iter()
            .flatten()
            .copied()
            .chain(std::iter::repeat(0));
        for (byte, other) in result.iter_mut().zip(padded) {
            *byte = combine(*byte, other);
        }
        tokio::task::yield_now().await;
    }

    let value = (length > 0).then(|| result.into());
    session
        .on_key::<i64>(&destination, KeyOp::Replace { value })
        .await?;
    Ok(length.into())
}

/// The bits that an optional start, end and unit select.
fn parse_range(mut args: Args, slot: &Slot) -> Outcome<Range<usize>> {
    if args.len() > 3 {
        return Err(Fault::SYNTAX);
    }
    let mut start = if args.is_empty() { 0 } else { args.integer()? };
    // Redis reports a bad unit before a bad end.
    let end = if args.is_empty() {
        Ok(-1)
    } else {
        args.integer()
    };
    let counts_bytes = args.is_empty() || args.either("BYTE", "BIT")?;
    let end = end?;

    let unit_bits = if counts_bytes { 8 } else { 1 };
    let length = slot.bytes().len() * 8 / unit_bits;
    // Only `BITCOUNT` takes two negative bounds in the wrong order for an empty range.
    if args.command == "bitpos" {
        start = absolute_index(start, length) as i64;
    }
    let units = index_range(start, end, length);
    Ok(units.start * unit_bits..units.end * unit_bits)
}

/// A bit offset that is given in units of `unit_bits`.
pub fn parse_offset(text: &[u8], unit_bits: usize) -> Outcome<usize> {
    let offset = parse_integer(text).and_then(|units| units.checked_mul(unit_bits as i64));
    match offset.map(u32::try_from) {
        Some(Ok(offset)) => Ok(offset as usize),
        _ => Err(Fault::new("bit offset is not an integer or out of range")),
    }
}

/// A bit beyond the end is zero.
pub fn get_bit(bytes: &[u8], at: usize) -> bool {
    bytes.get(at / 8).is_some_and(|byte| byte & mask(at) != 0)
}

pub fn put_bit(bytes: &mut [u8], at: usize, bit: bool) {
    if bit {
        bytes[at / 8] |= mask(at);
    } else {
        bytes[at / 8] &= !mask(at);
    }
}

fn mask(at: usize) -> u8 {
    0x80 >> (at % 8)
}
