//! Cuts a client's bytes into commands.
//!
//! A command is an array of bulk strings (`*2\r\n$3\r\nGET\r\n$1\r\nk\r\n`) or an inline line
//! (`GET k\r\n`). The parser allocates only for bytes that have arrived, whatever size is claimed.

use bytes::{Buf, Bytes, BytesMut};

use super::number::parse_integer;
use crate::protocol::{MAX_LARGE_VALUE, MAX_VALUE};

pub const MAX_COMMAND: usize = 32 << 20;
const MAX_LINE: usize = 64 << 10;
/// What a word counts for against [`MAX_COMMAND`], besides its bytes.
const WORD_OVERHEAD: usize = 32;
const MAX_WORDS: usize = MAX_COMMAND / WORD_OVERHEAD;

const NO_LINE_END: &str = "a bulk string does not end in CRLF";

/// `Ok(None)` asks for more input.
type Parsed<T> = Result<Option<T>, String>;

#[derive(Default)]
pub struct Parser {
    /// The words so far of the command that is arriving.
    words: Vec<Bytes>,
    missing_words: usize,
    held_bytes: usize,
    large_value: LargeValue,
}

/// The value of a `SET` that is too large to be held. The connection takes it out of the input.
#[derive(Clone, Copy, Default, PartialEq)]
enum LargeValue {
    #[default]
    None,
    /// It comes next, and has this length.
    Ahead(usize),
    /// Its line end comes next.
    Taken,
}

impl Parser {
    /// The bytes of an unfinished command that have already left the input buffer.
    pub fn held_bytes(&self) -> usize {
        self.held_bytes
    }

    /// The key and the length of a large value that comes next. The caller must take that out of the input, and is
    /// then given the command with an empty value.
    pub fn begin_large_value(&mut self) -> Option<(Bytes, usize)> {
        let LargeValue::Ahead(length) = self.large_value else {
            return None;
        };
        self.large_value = LargeValue::Taken;
        Some((self.words.get(1)?.clone(), length))
    }

    /// `None` until a complete command has arrived. After an error, nothing more can be read.
    pub fn next(&mut self, input: &mut BytesMut) -> Parsed<Vec<Bytes>> {
        // Empty lines and empty arrays are skipped.
        while self.missing_words == 0 {
            let Some(length) = line_length(input)? else {
                return Ok(None);
            };
            let line = input.split_to(length);
            if let Some(count) = line.strip_prefix(b"*") {
                self.start_array(count)?;
                continue;
            }
            let words = split_inline(&line).ok_or("unbalanced quotes in request")?;
            if !words.is_empty() {
                return Ok(Some(words));
            }
        }

        while self.missing_words > 0 {
            let Some(word) = self.take_bulk_string(input)? else {
                return Ok(None);
            };
            self.missing_words -= 1;
            self.held_bytes += word.len() + WORD_OVERHEAD;
            self.words.push(word);
        }
        self.held_bytes = 0;
        Ok(Some(std::mem::take(&mut self.words)))
    }

    fn start_array(&mut self, count: &[u8]) -> Result<(), String> {
        let count = header_number(count)
            .filter(|&count| count <= MAX_WORDS as i64)
            .ok_or("invalid multibulk length")?;
        self.missing_words = count.max(0) as usize;
        self.held_bytes = if count > 0 { WORD_OVERHEAD } else { 0 };
        Ok(())
    }

    fn take_bulk_string(&mut self, input: &mut BytesMut) -> Parsed<Bytes> {
        match self.large_value {
            LargeValue::None => {}
            LargeValue::Ahead(_) => return Ok(None),
            LargeValue::Taken if input.len() < 2 => return Ok(None),
            LargeValue::Taken if input.split_to(2) == "\r\n" => {
                self.large_value = LargeValue::None;
                return Ok(Some(Bytes::new()));
            }
            LargeValue::Taken => return Err(NO_LINE_END.into()),
        }
        if let Some(other) = input.first().filter(|&&first| first != b'$') {
            return Err(format!("expected '$', got '{}'", other.escape_ascii()));
        }
        let Some(start) = line_length(input)? else {
            return Ok(None);
        };
        let length = header_number(&input[1..start])
            .and_then(|length| usize::try_from(length).ok())
            .filter(|&length| {
                length <= MAX_COMMAND || (length as u64 <= MAX_LARGE_VALUE && self.is_at_value())
            })
            .ok_or("invalid bulk length")?;
        if length > MAX_VALUE && self.is_at_value() {
            input.advance(start);
            self.large_value = LargeValue::Ahead(length);
            return Ok(None);
        }
        if self.held_bytes + length > MAX_COMMAND {
            let limit = MAX_COMMAND >> 20;
            return Err(format!("the command is over the limit of {limit} MiB"));
        }

        let end = start + length + 2;
        let Some(bulk) = input.get(start..end) else {
            return Ok(None);
        };
        let bulk = bulk.strip_suffix(b"\r\n").ok_or(NO_LINE_END)?;
        // Copy it, so that a stored value does not keep the whole input buffer alive.
        let word = Bytes::copy_from_slice(bulk);
        input.advance(end);
        Ok(Some(word))
    }

    /// Whether the next word is the value of a command that sets one string.
    fn is_at_value(&self) -> bool {
        let is = |name: &str| self.words[0].eq_ignore_ascii_case(name.as_bytes());
        match self.words.len() {
            2 => is("set") || is("setnx"),
            3 => is("setex") || is("psetex"),
            _ => false,
        }
    }
}

/// The length of the first line, with its line feed.
fn line_length(input: &[u8]) -> Parsed<usize> {
    match input.iter().take(MAX_LINE).position(|&byte| byte == b'\n') {
        None if input.len() >= MAX_LINE => Err("too big inline request".into()),
        end => Ok(end.map(|end| end + 1)),
    }
}

fn header_number(line: &[u8]) -> Option<i64> {
    parse_integer(line.strip_suffix(b"\r\n")?)
}

/// Splits a line as it is typed into telnet, with Redis's quotes and escapes.
fn split_inline(line: &[u8]) -> Option<Vec<Bytes>> {
    let mut words = Vec::new();
    let mut rest = line.trim_ascii();
    while !rest.is_empty() {
        words.push(take_inline_word(&mut rest)?);
        rest = rest.trim_ascii_start();
    }
    Some(words)
}

/// `None` if a quote is never closed, or is closed in the middle of the word.
fn take_inline_word(rest: &mut &[u8]) -> Option<Bytes> {
    let mut word = Vec::new();
    let mut open_quote = None;
    loop {
        *rest = match (open_quote, *rest) {
            (None, []) => break,
            (Some(_), []) => return None,
            (None, [blank, ..]) if blank.is_ascii_whitespace() => break,
            (None, [quote @ (b'"' | b'\''), after @ ..]) => {
                open_quote = Some(*quote);
                after
            }
            (Some(open), [quote, after @ ..]) if open == *quote => {
                if !after.first().is_none_or(u8::is_ascii_whitespace) {
                    return None;
                }
                open_quote = None;
                after
            }
            (Some(b'"'), [b'\\', b'x', high, low, after @ ..])
                if high.is_ascii_hexdigit() && low.is_ascii_hexdigit() =>
            {
                let digits = str::from_utf8(&rest[2..4]).ok()?;
                word.push(u8::from_str_radix(digits, 16).ok()?);
                after
            }
            (Some(b'"'), [b'\\', code, after @ ..]) => {
                word.push(unescape(*code));
                after
            }
            (Some(b'\''), [b'\\', b'\'', after @ ..]) => {
                word.push(b'\'');
                after
            }
            (_, [byte, after @ ..]) => {
                word.push(*byte);
                after
            }
        };
    }
    Some(word.into())
}

fn unescape(code: u8) -> u8 {
    match code {
        b'n' => b'\n',
        b'r' => b'\r',
        b't' => b'\t',
        b'b' => 0x08,
        b'a' => 0x07,
        other => other,
    }
}
