//! The library `cjson`. Strings pass through it as bytes, whether or not they are UTF-8.

use mlua::{Table, Value};

use super::json_parser::{MAX_DEPTH, parse};
use super::limits::Buffer;
use super::native::{Call, Keys, Natives, Raised, Returned, as_number, type_name};

/// An array up to this length may have any number of holes. In a longer one, half may be holes.
const SHORT_ARRAY: usize = 10;

pub fn install(natives: &Natives) -> mlua::Result<()> {
    let cjson = natives.library("cjson")?;
    cjson.raw_set("null", Value::NULL)?;
    natives.add(&cjson, "decode", |call| {
        call.expect_count(1)?;
        parse(call, &call.string(1)?.as_bytes())
    })?;
    natives.add(&cjson, "encode", |call| {
        call.expect_count(1)?;
        let mut encoder = Encoder {
            call,
            json: call.limits.buffer(),
        };
        encoder.value(call.value(1)?, 0)?;
        Ok(call.lua.create_string(encoder.json.bytes())?)
    })
}

struct Encoder<'a> {
    call: &'a Call<'a>,
    json: Buffer<'a>,
}

impl Encoder<'_> {
    fn value(&mut self, value: Value, depth: usize) -> Returned<()> {
        match value {
            Value::Nil | Value::LightUserData(_) => self.push(b"null"),
            Value::Boolean(true) => self.push(b"true"),
            Value::Boolean(false) => self.push(b"false"),
            Value::Integer(_) | Value::Number(_) => self.push(&self.digits(value)?.as_bytes()),
            Value::String(text) => self.string(&text.as_bytes()),
            Value::Table(_) if depth >= MAX_DEPTH => Err(Raised::new(format_args!(
                "Cannot serialise, excessive nesting ({})",
                depth + 1
            ))),
            Value::Table(table) => match Keys::of(&table, self.call.limits)? {
                Keys {
                    count,
                    highest: Some(length @ 1..),
                } => {
                    if length > SHORT_ARRAY.max(2 * count) {
                        return Err(refusal("table", "excessively sparse array"));
                    }
                    self.array(&table, length, depth + 1)
                }
                _ => self.object(&table, depth + 1),
            },
            other => Err(refusal(type_name(&other), "type not supported")),
        }
    }

    fn array(&mut self, table: &Table, length: usize, depth: usize) -> Returned<()> {
        for index in 1..=length {
            self.push(if index == 1 { b"[" } else { b"," })?;
            self.value(table.raw_get(index)?, depth)?;
        }
        self.push(b"]")
    }

    fn object(&mut self, table: &Table, depth: usize) -> Returned<()> {
        self.push(b"{")?;
        for (index, pair) in table.pairs::<Value, Value>().enumerate() {
            let (key, value) = pair?;
            let name = match key {
                Value::String(name) => name,
                Value::Integer(_) | Value::Number(_) => self.digits(key)?,
                _ => {
                    let cause = "table key must be a number or string";
                    return Err(refusal(type_name(&key), cause));
                }
            };
            if index > 0 {
                self.push(b",")?;
            }
            self.string(&name.as_bytes())?;
            self.push(b":")?;
            self.value(value, depth)?;
        }
        self.push(b"}")
    }

    /// A number as Lua prints it, to 14 digits.
    fn digits(&self, number: Value) -> Returned<mlua::String> {
        let is_finite = as_number(&number).is_some_and(f64::is_finite);
        let text = self.call.lua.coerce_string(number)?.filter(|_| is_finite);
        text.ok_or_else(|| refusal("number", "must not be NaN or Inf"))
    }

    fn string(&mut self, mut text: &[u8]) -> Returned<()> {
        let needs_escape = |byte: &u8| byte.is_ascii_control() || b"\"\\/".contains(byte);
        self.push(b"\"")?;
        while let Some(position) = text.iter().position(needs_escape) {
            self.push(&text[..position])?;
            match text[position] {
                0x08 => self.push(b"\\b")?,
                b'\t' => self.push(b"\\t")?,
                b'\n' => self.push(b"\\n")?,
                0x0c => self.push(b"\\f")?,
                b'\r' => self.push(b"\\r")?,
                byte if byte.is_ascii_control() => {
                    self.push(format!("\\u{byte:04x}").as_bytes())?
                }
                byte => self.push(&[b'\\', byte])?,
            }
            text = &text[position + 1..];
        }
        self.push(text)?;
        self.push(b"\"")
    }

    fn push(&mut self, bytes: &[u8]) -> Returned<()> {
        Ok(self.json.push(bytes)?)
    }
}

fn refusal(kind: &str, cause: &str) -> Raised {
    Raised::new(format_args!("Cannot serialise {kind}: {cause}"))
}
