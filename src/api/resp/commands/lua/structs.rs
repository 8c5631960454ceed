//! The library `struct`: numbers and strings to and from binary records.
//!
//! A format such as `>I2c3` has a letter for each field, some with a size. `<` and `>` set the order of
//! bytes, and `!` the alignment, for the fields after them.

use mlua::{Value, Variadic};

use super::native::{Call, Natives, Raised, Returned, push_result};

const MAX_INTEGER_BYTES: usize = 32;

pub fn install(natives: &Natives) -> mlua::Result<()> {
    let library = natives.library("struct")?;
    natives.add(&library, "pack", pack)?;
    natives.add(&library, "unpack", unpack)?;
    natives.add(&library, "size", size)
}

#[derive(Clone, Copy, PartialEq)]
enum Kind {
    Signed,
    Unsigned,
    Float,
    Padding,
    /// With a size of 0, the whole argument is packed, and the number before it says how much is unpacked.
    Bytes,
    ZeroTerminated,
}

struct Field {
    kind: Kind,
    size: usize,
    /// The bytes before it that align it.
    padding: usize,
    is_big_endian: bool,
}

struct Format<'a> {
    call: &'a Call<'a>,
    rest: &'a [u8],
    alignment: usize,
    is_big_endian: bool,
}

fn pack(call: &Call) -> Returned<mlua::String> {
    let text = call.string(1)?;
    let text = text.as_bytes();
    let mut format = Format::new(call, &text);
    let mut packed = call.limits.buffer();
    let mut position = 1;
    while let Some(field) = format.next_field(packed.bytes().len())? {
        packed.push(&[0; MAX_INTEGER_BYTES][..field.padding])?;
        position += usize::from(field.kind != Kind::Padding);
        match field.kind {
            Kind::Padding => packed.push(&[0])?,
            Kind::Signed | Kind::Unsigned | Kind::Float => {
                // An argument may be a long string of digits.
                call.limits.check_time()?;
                packed.push(&field.encode(call.number(position)?))?;
            }
            Kind::Bytes if field.size > 0 => {
                let text = call.string(position)?;
                let text = text.as_bytes();
                let too_short = || call.bad_argument(position, "string too short");
                packed.push(text.get(..field.size).ok_or_else(too_short)?)?;
            }
            Kind::Bytes => packed.push(&call.string(position)?.as_bytes())?,
            Kind::ZeroTerminated => {
                packed.push(&call.string(position)?.as_bytes())?;
                packed.push(&[0])?;
            }
        }
    }
    Ok(call.lua.create_string(packed.bytes())?)
}

/// The fields, and then the position after them.
fn unpack(call: &Call) -> Returned<Variadic<Value>> {
    let text = call.string(1)?;
    let text = text.as_bytes();
    let data = call.string(2)?;
    let data = data.as_bytes();
    let mut offset = match call.integer_or(3, 1)? {
        position @ 1.. => position as usize - 1,
        _ => return Err(call.bad_argument(3, "offset must be 1 or greater")),
    };
    let too_short = || call.bad_argument(2, "data string too short");

    let mut format = Format::new(call, &text);
    let mut values = Vec::new();
    while let Some(field) = format.next_field(offset)? {
        let rest = data.get(offset + field.padding..).ok_or_else(too_short)?;
        let size = match field.kind {
            Kind::Bytes if field.size == 0 => {
                let size = call.lua.coerce_number(values.pop().unwrap_or_default())?;
                size.ok_or_else(|| Raised::new("format 'c0' needs a previous size"))? as usize
            }
            Kind::ZeroTerminated => {
                let end = memchr::memchr(0, rest);
                end.ok_or_else(|| Raised::new("unfinished string in data"))? + 1
            }
            _ => field.size,
        };
        let bytes = rest.get(..size).ok_or_else(too_short)?;
        offset += field.padding + size;

        let value = match field.kind {
            Kind::Padding => continue,
            Kind::Signed | Kind::Unsigned | Kind::Float => Value::Number(field.decode(bytes)),
            Kind::Bytes => Value::String(call.lua.create_string(bytes)?),
            Kind::ZeroTerminated => Value::String(call.lua.create_string(&bytes[..size - 1])?),
        };
        push_result(&mut values, value)?;
    }
    values.push(Value::Number(offset as f64 + 1.0));
    Ok(values.into())
}

fn size(call: &Call) -> Returned<usize> {
    let text = call.string(1)?;
    let text = text.as_bytes();
    let mut format = Format::new(call, &text);
    let mut size = 0;
    while let Some(field) = format.next_field(size)? {
        if matches!(field.kind, Kind::Bytes | Kind::ZeroTerminated) && field.size == 0 {
            return Err(call.bad_argument(1, "the options 's' and 'c0' have no fixed size"));
        }
        size += field.padding + field.size;
    }
    Ok(size)
}

impl<'a> Format<'a> {
    fn new(call: &'a Call<'a>, text: &'a [u8]) -> Self {
        Self {
            call,
            rest: text,
            alignment: 1,
            is_big_endian: false,
        }
    }

    /// `offset` is where the field before it ends.
    fn next_field(&mut self, offset: usize) -> Returned<Option<Field>> {
        while let Some(&letter) = self.rest.split_off_first() {
            self.call.limits.spend(1)?;
            let Some((kind, size)) = self.apply(letter)? else {
                continue;
            };
            let padding = match kind {
                Kind::Bytes | Kind::ZeroTerminated => 0,
                _ => {
                    let mask = size.clamp(1, self.alignment) - 1;
                    (mask + 1 - (offset & mask)) & mask
                }
            };
            return Ok(Some(Field {
                kind,
                size,
                padding,
                is_big_endian: self.is_big_endian,
            }));
        }
        Ok(None)
    }

    /// The kind and size of the letter's field, or `None` if it only changes a setting.
    fn apply(&mut self, letter: u8) -> Returned<Option<(Kind, usize)>> {
        let integer = if letter.is_ascii_lowercase() {
            Kind::Signed
        } else {
            Kind::Unsigned
        };
        match letter {
            b'b' | b'B' => return Ok(Some((integer, 1))),
            b'h' | b'H' => return Ok(Some((integer, 2))),
            b'l' | b'L' | b'T' => return Ok(Some((integer, 8))),
            b'i' | b'I' => match self.take_number(4)? {
                size @ ..=MAX_INTEGER_BYTES => return Ok(Some((integer, size))),
                _ => return Err(Raised::new("an integer has at most 32 bytes")),
            },
            b'f' => return Ok(Some((Kind::Float, 4))),
            b'd' => return Ok(Some((Kind::Float, 8))),
            b'x' => return Ok(Some((Kind::Padding, 1))),
            b'c' => return Ok(Some((Kind::Bytes, self.take_number(1)?))),
            b's' => return Ok(Some((Kind::ZeroTerminated, 0))),
            b'>' | b'<' => self.is_big_endian = letter == b'>',
            b'!' => match self.take_number(8)? {
                alignment if alignment.is_power_of_two() => self.alignment = alignment,
                _ => return Err(Raised::new("the alignment is not a power of 2")),
            },
            b' ' => {}
            _ => {
                let cause = format!("invalid format option '{}'", letter.escape_ascii());
                return Err(self.call.bad_argument(1, &cause));
            }
        }
        Ok(None)
    }

    fn take_number(&mut self, default: usize) -> Returned<usize> {
        let count = self
            .rest
            .iter()
            .take_while(|it| it.is_ascii_digit())
            .count();
        if count == 0 {
            return Ok(default);
        }
        let digits = self.rest.split_off(..count).unwrap_or_default();
        let number = String::from_utf8_lossy(digits).parse::<i32>();
        Ok(number.map_err(|_| Raised::new("integral size overflow"))? as usize)
    }
}

impl Field {
    /// An integer wraps around, and one of over 8 bytes is filled up with zeros.
    fn encode(&self, number: f64) -> Vec<u8> {
        let bits = match (self.kind, self.size) {
            (Kind::Float, 4) => (number as f32).to_bits().into(),
            (Kind::Float, _) => number.to_bits(),
            _ if number < 0.0 => number as i64 as u64,
            _ => number as u64,
        };
        let mut bytes = bits.to_le_bytes().to_vec();
        bytes.resize(self.size, 0);
        if self.is_big_endian {
            bytes.reverse();
        }
        bytes
    }

    fn decode(&self, bytes: &[u8]) -> f64 {
        let add_byte = |bits: u64, byte: &u8| bits << 8 | u64::from(*byte);
        let bits = if self.is_big_endian {
            bytes.iter().fold(0, add_byte)
        } else {
            bytes.iter().rfold(0, add_byte)
        };
        match (self.kind, self.size) {
            (Kind::Float, 4) => f32::from_bits(bits as u32).into(),
            (Kind::Float, _) => f64::from_bits(bits),
            (Kind::Signed, 1..) => {
                let unused = 64 - 8 * self.size.min(8);
                ((bits << unused) as i64 >> unused) as f64
            }
            _ => bits as f64,
        }
    }
}
