//! Cuts a client's bytes into commands. It keeps only what has arrived, whatever size is claimed.

use bytes::{Buf, Bytes, BytesMut};

use crate::protocol::MAX_VALUE;

pub const MAX_COMMAND: usize = 32 << 20;
const MAX_LINE: usize = 64 << 10;
/// What an argument counts for, besides its bytes.
const OVERHEAD: usize = 32;

type Parsed<T> = Result<Option<T>, String>;

#[derive(Default)]
pub struct Parser {
    /// Of the command that is arriving.
    words: Vec<Bytes>,
    missing: usize,
    weight: usize,
}

impl Parser {
    /// The bytes of an unfinished command that have left the buffer.
    pub fn held(&self) -> usize {
        self.weight
    }

    /// `None` until a whole command has arrived. After an error, nothing more can be read.
    pub fn next(&mut self, input: &mut BytesMut) -> Parsed<Vec<Bytes>> {
        while self.missing == 0 {
            let Some(length) = line(input)? else {
                return Ok(None);
            };
            let line = input.split_to(length);
            let Some(count) = line.strip_prefix(b"*") else {
                match inline(&line).ok_or("unbalanced quotes in request")? {
                    words if words.is_empty() => continue,
                    words => return Ok(Some(words)),
                }
            };
            let count = number(count).filter(|&count| count <= (MAX_COMMAND / OVERHEAD) as i64);
            self.missing = count.ok_or("invalid multibulk length")?.max(0) as usize;
            self.weight = OVERHEAD * self.missing.min(1);
        }
        while self.missing > 0 {
            if let Some(other) = input.first().filter(|&&first| first != b'$') {
                return Err(format!("expected '$', got '{}'", other.escape_ascii()));
            }
            let Some(start) = line(input)? else {
                return Ok(None);
            };
            let length = number(&input[1..start]).and_then(|length| usize::try_from(length).ok());
            let length = length
                .filter(|&length| length <= MAX_VALUE)
                .ok_or("invalid bulk length")?;
            if self.weight + length > MAX_COMMAND {
                return Err(format!(
                    "the command is over the limit of {} MiB",
                    MAX_COMMAND >> 20
                ));
            }
            let Some(bulk) = input.get(start..start + length + 2) else {
                return Ok(None);
            };
            // A copy, so that a stored value does not keep the whole buffer alive.
            self.words.push(Bytes::copy_from_slice(
                bulk.strip_suffix(b"\r\n")
                    .ok_or("a bulk string does not end in CRLF")?,
            ));
            input.advance(start + length + 2);
            (self.missing, self.weight) = (self.missing - 1, self.weight + length + OVERHEAD);
        }
        self.weight = 0;
        Ok(Some(std::mem::take(&mut self.words)))
    }
}

/// The length of the first line, with its end.
fn line(input: &[u8]) -> Parsed<usize> {
    match input.iter().take(MAX_LINE).position(|&byte| byte == b'\n') {
        None if input.len() >= MAX_LINE => Err("too big inline request".into()),
        end => Ok(end.map(|end| end + 1)),
    }
}

fn number(line: &[u8]) -> Option<i64> {
    super::args::integer(line.strip_suffix(b"\r\n")?)
}

/// Words as they are typed into telnet, with Redis's quotes and escapes.
fn inline(line: &[u8]) -> Option<Vec<Bytes>> {
    let (mut words, mut rest) = (Vec::new(), line.trim_ascii());
    while !rest.is_empty() {
        let (mut word, mut quote) = (Vec::new(), None);
        loop {
            let (byte, taken) = match (quote, rest) {
                (None, []) => break,
                (Some(_), []) => return None,
                (None, [blank, ..]) if blank.is_ascii_whitespace() => break,
                (None, [mark @ (b'"' | b'\''), ..]) => (quote.replace(*mark), 1),
                (Some(open), [mark, next @ ..]) if open == *mark => {
                    next.first()
                        .is_none_or(u8::is_ascii_whitespace)
                        .then(|| quote = None)?;
                    (None, 1)
                }
                (Some(b'"'), [b'\\', b'x', high, low, ..])
                    if high.is_ascii_hexdigit() && low.is_ascii_hexdigit() =>
                {
                    (
                        u8::from_str_radix(str::from_utf8(&rest[2..4]).ok()?, 16).ok(),
                        4,
                    )
                }
                (Some(b'"'), [b'\\', code, ..]) => (
                    Some(
                        b"nrtba"
                            .iter()
                            .position(|known| known == code)
                            .map_or(*code, |at| b"\n\r\t\x08\x07"[at]),
                    ),
                    2,
                ),
                (Some(b'\''), [b'\\', b'\'', ..]) => (Some(b'\''), 2),
                (_, [byte, ..]) => (Some(*byte), 1),
            };
            word.extend(byte);
            rest = &rest[taken..];
        }
        words.push(word.into());
        rest = rest.trim_ascii_start();
    }
    Some(words)
}
