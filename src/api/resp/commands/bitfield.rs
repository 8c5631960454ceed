//! `BITFIELD` and `BITFIELD_RO`: integers of any width at any bit offset of a string.

use std::ops::Range;

use super::bits::{get_bit, parse_offset, put_bit};
use super::slot::Slot;
use super::strings::zero_padded;
use crate::api::resp::wire::number::parse_integer;
use crate::api::resp::wire::{Args, Fault, Outcome, Reply};

struct Operation {
    field: Field,
    action: Action,
    overflow: Overflow,
}

struct Field {
    bits: Range<usize>,
    is_signed: bool,
}

#[derive(Clone, Copy, PartialEq)]
enum Action {
    Get,
    Set(i64),
    Increment(i64),
}

/// What to do with a result that does not fit its field.
#[derive(Clone, Copy)]
enum Overflow {
    Wrap,
    Saturate,
    Fail,
}

pub fn run(mut args: Args, slot: &mut Slot) -> Outcome {
    let operations = parse_operations(&mut args)?;
    let written_length = operations
        .iter()
        .filter(|operation| operation.action != Action::Get)
        .map(|operation| operation.field.bits.end.div_ceil(8) as u64)
        .max();
    if written_length.is_some() && args.command == "bitfield_ro" {
        return Err(Fault::new("BITFIELD_RO only supports the GET subcommand"));
    }

    let mut bytes = zero_padded(slot, written_length.unwrap_or(0))?;
    let reply = Reply::array(
        operations
            .iter()
            .map(|operation| operation.apply(&mut bytes)),
    );
    if written_length.is_some() {
        slot.value = Some(bytes.into());
    }
    Ok(reply)
}

fn parse_operations(args: &mut Args) -> Outcome<Vec<Operation>> {
    let mut operations = Vec::new();
    let mut overflow = Overflow::Wrap;
    while let Some(verb) = args.option() {
        match (&verb[..], args.len()) {
            ("OVERFLOW", 1..) => {
                overflow = match args.option().as_deref() {
                    Some("WRAP") => Overflow::Wrap,
                    Some("SAT") => Overflow::Saturate,
                    Some("FAIL") => Overflow::Fail,
                    _ => return Err(Fault::new("Invalid OVERFLOW type specified")),
                };
            }
            ("GET", 2..) | ("SET" | "INCRBY", 3..) => {
                let field = Field::parse(args)?;
                let action = match &verb[..] {
                    "GET" => Action::Get,
                    "SET" => Action::Set(args.integer()?),
                    _ => Action::Increment(args.integer()?),
                };
                operations.push(Operation {
                    field,
                    action,
                    overflow,
                });
            }
            _ => return Err(Fault::SYNTAX),
        }
    }
    Ok(operations)
}

impl Operation {
    /// Gives the new value after an increment, and otherwise the old. `None` if it fails by
    /// overflow.
    fn apply(&self, bytes: &mut [u8]) -> Option<i64> {
        let field = &self.field;
        let old = field.read(bytes);
        let exact = match self.action {
            Action::Get => return Some(old as i64),
            Action::Increment(by) => old + i128::from(by),
            Action::Set(value) if field.is_signed => value.into(),
            // Redis reads the new value of an unsigned field as unsigned.
            Action::Set(value) => (value as u64).into(),
        };

        let new = match self.overflow {
            Overflow::Wrap => field.wrap(exact),
            Overflow::Saturate => exact.clamp(field.min(), field.min() + field.modulus() - 1),
            Overflow::Fail if field.wrap(exact) == exact => exact,
            Overflow::Fail => return None,
        };
        field.write(bytes, new);

        match self.action {
            Action::Set(_) => Some(old as i64),
            _ => Some(new as i64),
        }
    }
}

impl Field {
    /// Parses a type such as `u8`, and an offset. The offset `#3` means the fourth field of that
    /// type.
    fn parse(args: &mut Args) -> Outcome<Self> {
        let type_name = args.bytes()?;
        let sign = type_name.first().map(u8::to_ascii_lowercase);
        let width = match (sign, type_name.get(1..).and_then(parse_integer)) {
            (Some(b'i'), Some(width @ 1..=64)) | (Some(b'u'), Some(width @ 1..=63)) => {
                width as usize
            }
            _ => {
                return Err(Fault::new(
                    "Invalid bitfield type. Use something like i16 u8. Note that u64 is not supported but i64 is.",
                ));
            }
        };

        let offset = args.bytes()?;
        let start = match offset.strip_prefix(b"#") {
            Some(index) => parse_offset(index, width)?,
            None => parse_offset(&offset, 1)?,
        };
        Ok(Self {
            bits: start..start + width,
            is_signed: sign == Some(b'i'),
        })
    }

    fn modulus(&self) -> i128 {
        1 << self.bits.len()
    }

    fn min(&self) -> i128 {
        if self.is_signed {
            -self.modulus() / 2
        } else {
            0
        }
    }

    fn wrap(&self, number: i128) -> i128 {
        (number - self.min()).rem_euclid(self.modulus()) + self.min()
    }

    fn read(&self, bytes: &[u8]) -> i128 {
        let bits = self.bits.clone().map(|at| get_bit(bytes, at));
        self.wrap(bits.fold(0, |number, bit| 2 * number + i128::from(bit)))
    }

    fn write(&self, bytes: &mut [u8], number: i128) {
        for (place, at) in self.bits.clone().rev().enumerate() {
            put_bit(bytes, at, (number >> place) & 1 == 1);
        }
    }
}
