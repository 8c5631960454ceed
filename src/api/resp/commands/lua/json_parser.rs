//! Parses JSON into Lua's values, for `cjson.decode`.
//!
//! serde_json would refuse a string that is not UTF-8, which `cjson.encode` lets through.

use mlua::Value;

use super::limits::Buffer;
use super::native::{Call, Raised, Returned};

/// Of arrays and objects in each other.
pub const MAX_DEPTH: usize = 128;

struct Parser<'a> {
    call: &'a Call<'a>,
    length: usize,
    rest: &'a [u8],
}

pub fn parse(call: &Call, json: &[u8]) -> Returned<Value> {
    let mut parser = Parser {
        call,
        length: json.len(),
        rest: json,
    };
    let value = parser.value(0)?;
    parser.rest = parser.rest.trim_ascii_start();
    if !parser.rest.is_empty() {
        return Err(parser.expected("the end"));
    }
    Ok(value)
}

impl Parser<'_> {
    fn value(&mut self, depth: usize) -> Returned<Value> {
        self.call.limits.spend(1)?;
        if self.take(b"\"") {
            self.string()
        } else if self.take(b"[") {
            self.array(depth + 1)
        } else if self.take(b"{") {
            self.object(depth + 1)
        } else if self.take(b"true") {
            Ok(Value::Boolean(true))
        } else if self.take(b"false") {
            Ok(Value::Boolean(false))
        } else if self.take(b"null") {
            Ok(Value::NULL)
        } else {
            self.number()
        }
    }

    fn array(&mut self, depth: usize) -> Returned<Value> {
        let array = self.new_table(depth)?;
        let mut length = 0;
        while !self.take(b"]") {
            if length > 0 {
                self.require(b",", "comma or array end")?;
            }
            length += 1;
            array.raw_set(length, self.value(depth)?)?;
        }
        Ok(Value::Table(array))
    }

    fn object(&mut self, depth: usize) -> Returned<Value> {
        let object = self.new_table(depth)?;
        let mut is_first = true;
        while !self.take(b"}") {
            if !std::mem::take(&mut is_first) {
                self.require(b",", "comma or object end")?;
            }
            self.require(b"\"", "object key string")?;
            let name = self.string()?;
            self.require(b":", "colon")?;
            object.raw_set(name, self.value(depth)?)?;
        }
        Ok(Value::Table(object))
    }

    fn new_table(&self, depth: usize) -> Returned<mlua::Table> {
        if depth > MAX_DEPTH {
            return Err(Raised::new(format_args!(
                "Found too many nested data structures ({depth})"
            )));
        }
        Ok(self.call.lua.create_table()?)
    }

    /// As cjson does, it takes `inf`, `nan` and a leading `+` or zero.
    fn number(&mut self) -> Returned<Value> {
        let is_part = |byte: &&u8| byte.is_ascii_alphanumeric() || b"+-.".contains(byte);
        let (digits, rest) = self
            .rest
            .split_at(self.rest.iter().take_while(is_part).count());
        let number = str::from_utf8(digits).ok().and_then(|it| it.parse().ok());
        let number = number.ok_or_else(|| self.expected("value"))?;
        self.rest = rest;
        Ok(Value::Number(number))
    }

    /// From after the opening quote.
    fn string(&mut self) -> Returned<Value> {
        let mut text = self.call.limits.buffer();
        loop {
            let end = memchr::memchr2(b'"', b'\\', self.rest);
            let end = end.ok_or_else(|| self.expected("the end of a string"))?;
            text.push(&self.rest[..end])?;
            let is_last = self.rest[end] == b'"';
            self.rest = &self.rest[end + 1..];
            if is_last {
                return Ok(Value::String(self.call.lua.create_string(text.bytes())?));
            }
            self.unescape(&mut text)?;
        }
    }

    /// From after the backslash.
    fn unescape(&mut self, text: &mut Buffer) -> Returned<()> {
        let character = match self.rest.split_off_first() {
            Some(&byte @ (b'"' | b'\\' | b'/')) => Some(byte.into()),
            Some(b'b') => Some('\u{8}'),
            Some(b'f') => Some('\u{c}'),
            Some(b'n') => Some('\n'),
            Some(b'r') => Some('\r'),
            Some(b't') => Some('\t'),
            Some(b'u') => self.utf16_character(),
            _ => None,
        };
        let character = character.ok_or_else(|| self.expected("an escape"))?;
        Ok(text.push(character.encode_utf8(&mut [0; 4]).as_bytes())?)
    }

    /// From after a `\u`. A surrogate needs its other half in a second escape.
    fn utf16_character(&mut self) -> Option<char> {
        let first = self.code_unit()?;
        char::from_u32(first.into()).or_else(|| {
            self.rest = self.rest.strip_prefix(b"\\u")?;
            char::decode_utf16([first, self.code_unit()?]).next()?.ok()
        })
    }

    fn code_unit(&mut self) -> Option<u16> {
        let mut digits = self.rest.split_off(..4)?.iter();
        digits.try_fold(0, |unit, &digit| {
            Some(unit * 16 + char::from(digit).to_digit(16)? as u16)
        })
    }

    /// Takes any blanks, and then the token if it comes next.
    fn take(&mut self, token: &[u8]) -> bool {
        self.rest = self.rest.trim_ascii_start();
        let after = self.rest.strip_prefix(token);
        after.inspect(|after| self.rest = after).is_some()
    }

    fn require(&mut self, token: &[u8], what: &str) -> Returned<()> {
        if self.take(token) {
            Ok(())
        } else {
            Err(self.expected(what))
        }
    }

    fn expected(&self, what: &str) -> Raised {
        let position = self.length - self.rest.len() + 1;
        Raised::new(format_args!("Expected {what} at character {position}"))
    }
}
