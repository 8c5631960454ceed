//! Cuts a client's bytes into commands.
//!
//! A command is an array of bulk strings (`*2\r\n$3\r\nGET\r\n$1\r\nk\r\n`) or an inline line
//! (`GET k\r\n`). The parser allocates only for bytes that have arrived, whatever size is claimed.

use bytes::{Buf, Bytes, BytesMut};

use super::number::parse_integer;

pub const MAX_COMMAND: usize = 32 << 20;
const MAX_LINE: usize = 64 << 10;
/// What a word counts for against [`MAX_COMMAND`], besides its bytes.
const WORD_OVERHEAD: usize = 32;
const MAX_WORDS: usize = MAX_COMMAND / WORD_OVERHEAD;

/// `Ok(None)` asks for more input.
type Parsed<T> = Result<Option<T>, String>;

#[derive(Default)]
pub struct Parser {
    /// The words so far of the command that is arriving.
    words: Vec<Bytes>,
    missing_words: usize,
    held_bytes: usize,
}

impl Parser {
    /// The bytes of an unfinished command that have already left the input buffer.
    pub fn held_bytes(&self) -> usize {
        self.held_bytes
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

    fn take_bulk_string(&self, input: &mut BytesMut) -> Parsed<Bytes> {
        if let Some(other) = input.first().filter(|&&first| first != b'$') {
            return Err(format!("expected '$', got '{}'", other.escape_ascii()));
        }
        let Some(start) = line_length(input)? else {
            return Ok(None);
        };
        let length = header_number(&input[1..start])
            .and_then(|length| usize::try_from(length).ok())
            .filter(|&length| length <= MAX_COMMAND)
            .ok_or("invalid bulk length")?;
        if self.held_bytes + length > MAX_COMMAND {
            let limit = MAX_COMMAND >> 20;
            return Err(format!("the command is over the limit of {limit} MiB"));
        }

        let end = start + length + 2;
        let Some(bulk) = input.get(start..end) else {
            return Ok(None);
        };
        let bulk = bulk
            .strip_suffix(b"\r\n")
            .ok_or("a bulk string does not end in CRLF")?;
        // Copy it, so that a stored value does not keep the whole input buffer alive.
        let word = Bytes::copy_from_slice(bulk);
        input.advance(end);
        Ok(Some(word))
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
