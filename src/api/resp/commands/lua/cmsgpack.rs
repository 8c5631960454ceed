//! The library `cmsgpack`: MessagePack, in which a string may hold any bytes.

use std::io;

use mlua::{Table, Value, Variadic};
use rmp::{Marker, decode, encode};

use super::limits::Buffer;
use super::native::{Call, Keys, Natives, Raised, Returned, as_number, push_result};

/// Tables that lie deeper are packed as nil, which also ends a cycle.
const MAX_PACKED_DEPTH: usize = 16;
const MAX_UNPACKED_DEPTH: usize = 128;

pub fn install(natives: &Natives) -> mlua::Result<()> {
    let cmsgpack = natives.library("cmsgpack")?;
    natives.add(&cmsgpack, "pack", pack)?;
    natives.add(&cmsgpack, "unpack", |call| {
        unpack(call, i64::MAX, 0).map(|(_, values)| values)
    })?;
    natives.add(&cmsgpack, "unpack_one", |call| {
        unpack(call, 1, call.integer_or(2, 0)?)
    })?;
    natives.add(&cmsgpack, "unpack_limit", |call| {
        unpack(call, call.integer(2)?, call.integer_or(3, 0)?)
    })
}

fn pack(call: &Call) -> Returned<mlua::String> {
    if call.argument_count == 0 {
        return Err(call.bad_argument(0, "MessagePack pack needs input."));
    }
    let mut packer = Packer {
        call,
        packed: call.limits.buffer(),
    };
    for position in 1..=call.argument_count {
        packer.value(call.value(position)?, 0)?;
    }
    Ok(call.lua.create_string(packer.packed.bytes())?)
}

/// Up to `limit` values from an offset, after the offset of the next, which is -1 if there is none.
fn unpack(call: &Call, limit: i64, offset: i64) -> Returned<(i64, Variadic<Value>)> {
    let packed = call.string(1)?;
    let packed = packed.as_bytes();
    let rest = usize::try_from(offset).ok().and_then(|it| packed.get(it..));
    let rest = rest.filter(|_| limit >= 0);
    let mut unpacker = Unpacker {
        call,
        rest: rest.ok_or_else(|| Raised::new("the offset or the limit is out of range"))?,
    };

    let mut values = Vec::new();
    while !unpacker.rest.is_empty() && (values.len() as i64) < limit {
        push_result(&mut values, unpacker.value(0)?)?;
    }
    let next = match unpacker.rest.len() {
        0 => -1,
        left => (packed.len() - left) as i64,
    };
    Ok((next, values.into()))
}

struct Packer<'a> {
    call: &'a Call<'a>,
    packed: Buffer<'a>,
}

impl Packer<'_> {
    fn value(&mut self, value: Value, depth: usize) -> Returned<()> {
        if let Some(number) = as_number(&value) {
            return self.number(number);
        }
        match value {
            Value::Boolean(is_true) => self.token(|out| encode::write_bool(out, is_true)),
            Value::String(text) => {
                let text = text.as_bytes();
                self.token(|out| encode::write_str_len(out, text.len() as u32))?;
                Ok(self.packed.push(&text)?)
            }
            Value::Table(table) if depth < MAX_PACKED_DEPTH => self.table(&table, depth + 1),
            _ => self.token(encode::write_nil),
        }
    }

    /// In the shortest form that holds it exactly.
    fn number(&mut self, number: f64) -> Returned<()> {
        if number.fract() == 0.0 && (i64::MIN as f64..i64::MAX as f64).contains(&number) {
            self.token(|out| encode::write_sint(out, number as i64))
        } else if f64::from(number as f32) == number {
            self.token(|out| encode::write_f32(out, number as f32))
        } else {
            self.token(|out| encode::write_f64(out, number))
        }
    }

    fn table(&mut self, table: &Table, depth: usize) -> Returned<()> {
        let Keys { count, highest } = Keys::of(table, self.call.limits)?;
        if highest == Some(count) {
            self.token(|out| encode::write_array_len(out, count as u32))?;
            return (1..=count).try_for_each(|index| self.value(table.raw_get(index)?, depth));
        }
        self.token(|out| encode::write_map_len(out, count as u32))?;
        for pair in table.pairs::<Value, Value>() {
            let (key, value) = pair?;
            self.value(key, depth)?;
            self.value(value, depth)?;
        }
        Ok(())
    }

    /// Writes a marker, with the number or length that belongs to it.
    fn token<T, E: Into<io::Error>>(
        &mut self,
        write: impl FnOnce(&mut Vec<u8>) -> Result<T, E>,
    ) -> Returned<()> {
        let mut token = Vec::new();
        write(&mut token).map_err(|error| Raised::new(error.into()))?;
        Ok(self.packed.push(&token)?)
    }
}

struct Unpacker<'a> {
    call: &'a Call<'a>,
    rest: &'a [u8],
}

impl Unpacker<'_> {
    fn value(&mut self, depth: usize) -> Returned<Value> {
        self.call.limits.spend(1)?;
        if depth > MAX_UNPACKED_DEPTH {
            return Err(Raised::new("The input is nested too deeply."));
        }
        let rest = &mut self.rest;
        match Marker::from_u8(*rest.first().ok_or_else(|| cut_short(()))?) {
            Marker::Null => decode::read_nil(rest)
                .map(|()| Value::Nil)
                .map_err(cut_short),
            Marker::True | Marker::False => decode::read_bool(rest)
                .map(Value::Boolean)
                .map_err(cut_short),
            Marker::F32 => Ok(Value::Number(
                decode::read_f32(rest).map_err(cut_short)?.into(),
            )),
            Marker::F64 => decode::read_f64(rest).map(Value::Number).map_err(cut_short),
            Marker::FixStr(_) | Marker::Str8 | Marker::Str16 | Marker::Str32 => {
                let length = decode::read_str_len(rest).map_err(cut_short)?;
                self.string(length)
            }
            Marker::Bin8 | Marker::Bin16 | Marker::Bin32 => {
                let length = decode::read_bin_len(rest).map_err(cut_short)?;
                self.string(length)
            }
            Marker::FixArray(_) | Marker::Array16 | Marker::Array32 => {
                let array = self.call.lua.create_table()?;
                for index in 1..=decode::read_array_len(rest).map_err(cut_short)? {
                    array.raw_set(index, self.value(depth + 1)?)?;
                }
                Ok(Value::Table(array))
            }
            Marker::FixMap(_) | Marker::Map16 | Marker::Map32 => {
                let map = self.call.lua.create_table()?;
                for _ in 0..decode::read_map_len(rest).map_err(cut_short)? {
                    map.raw_set(self.key(depth + 1)?, self.value(depth + 1)?)?;
                }
                Ok(Value::Table(map))
            }
            _ => match decode::read_int(rest) {
                Ok(number) => Ok(Value::Number(number)),
                Err(decode::NumValueReadError::TypeMismatch(_)) => Err(bad_format()),
                Err(error) => Err(cut_short(error)),
            },
        }
    }

    fn key(&mut self, depth: usize) -> Returned<Value> {
        match self.value(depth)? {
            Value::Nil => Err(bad_format()),
            Value::Number(number) if number.is_nan() => Err(bad_format()),
            key => Ok(key),
        }
    }

    fn string(&mut self, length: u32) -> Returned<Value> {
        let text = self.rest.split_off(..length as usize);
        let text = text.ok_or_else(|| cut_short(()))?;
        Ok(Value::String(self.call.lua.create_string(text)?))
    }
}

fn cut_short<E>(_: E) -> Raised {
    Raised::new("Missing bytes in input.")
}

fn bad_format() -> Raised {
    Raised::new("Bad data format in input.")
}
