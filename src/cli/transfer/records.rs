//! Cuts CSV or TSV into records, and finds the quotes that have no one meaning.
//!
//! The CSV library reads anything: it drops the quotes of `"Heroes" (live)`, and lets one that is never
//! closed swallow the following rows. So each record is compared with the bytes that it came from.

use std::collections::VecDeque;
use std::io::{self, Read};

use csv::{ByteRecord, ReaderBuilder};

const MAX_ROW_BYTES: usize = 64 << 20;

/// What a `"` at the start of a cell means.
#[derive(Clone, Copy, PartialEq, Eq, clap::ValueEnum)]
pub enum Quotes {
    /// It encloses a cell, as in spreadsheets
    Enclosing,
    /// It is text like any other
    Literal,
}

pub struct Records<R> {
    reader: csv::Reader<Tape<R>>,
    quotes: Quotes,
    /// The offset and the line of the first byte on the tape.
    offset: u64,
    line: u64,
    /// Whether the byte before that is a CR, which an LF may still belong to.
    follows_return: bool,
}

/// A row as it is in the file.
pub struct Record {
    pub line: u64,
    pub cells: ByteRecord,
    /// Its bytes, without the line breaks around it.
    pub text: Vec<u8>,
    pub has_enclosed_cell: bool,
    /// The number of the first cell that opens a quote, and does not end where that closes.
    pub misquoted_cell: Option<usize>,
}

/// Keeps what has been read.
struct Tape<R> {
    text: R,
    kept: VecDeque<u8>,
}

impl<R: Read> Records<R> {
    /// `line` is the number of the text's first line.
    pub fn new(text: R, line: u64, delimiter: u8, quotes: Quotes) -> Self {
        let tape = Tape {
            text,
            kept: VecDeque::new(),
        };
        let reader = ReaderBuilder::new()
            .delimiter(delimiter)
            .quoting(quotes == Quotes::Enclosing)
            .has_headers(false)
            .flexible(true)
            .from_reader(tape);
        Self {
            reader,
            quotes,
            offset: 0,
            line,
            follows_return: false,
        }
    }

    /// Skips empty lines.
    pub fn next(&mut self) -> io::Result<Option<Record>> {
        let mut cells = ByteRecord::new();
        let has_record = self.reader.read_byte_record(&mut cells);
        let at_line = |cause| io::Error::other(format!("line {}: {cause}", self.line));
        if !has_record.map_err(at_line)? {
            return Ok(None);
        }

        let end = self.reader.position().byte();
        let length = (end - std::mem::replace(&mut self.offset, end)) as usize;
        let mut text = Vec::from_iter(self.reader.get_mut().kept.drain(..length));
        let breaks_before = text.iter().take_while(|byte| is_line_break(byte)).count();
        self.count_lines(text.drain(..breaks_before).as_slice());
        let line = self.line;
        self.count_lines(&text);
        while text.pop_if(|byte| is_line_break(byte)).is_some() {}

        let mut record = Record {
            line,
            cells,
            text,
            has_enclosed_cell: false,
            misquoted_cell: None,
        };
        if self.quotes == Quotes::Enclosing {
            record.check_quotes();
        }
        Ok(Some(record))
    }

    fn count_lines(&mut self, text: &[u8]) {
        for &byte in text {
            self.line += u64::from(byte == b'\r' || (byte == b'\n' && !self.follows_return));
            self.follows_return = byte == b'\r';
        }
    }
}

impl Record {
    fn check_quotes(&mut self) {
        let mut rest = &self.text[..];
        for (number, cell) in (1..).zip(&self.cells) {
            let mut length = cell.len();
            if rest.starts_with(b"\"") {
                self.has_enclosed_cell = true;
                let doubled = Vec::from_iter(cell.split(|&byte| byte == b'"')).join(&b"\"\""[..]);
                if !rest[1..].starts_with(&doubled) || rest.get(1 + doubled.len()) != Some(&b'"') {
                    self.misquoted_cell = Some(number);
                    return;
                }
                length = doubled.len() + 2;
            }
            rest = rest.get(length + 1..).unwrap_or_default();
        }
    }
}

impl<R: Read> Read for Tape<R> {
    fn read(&mut self, buffer: &mut [u8]) -> io::Result<usize> {
        let count = self.text.read(buffer)?;
        self.kept.extend(&buffer[..count]);
        if self.kept.len() > MAX_ROW_BYTES {
            return Err(io::Error::other(
                "a row is over 64 MiB; is a quote never closed?",
            ));
        }
        Ok(count)
    }
}

pub fn is_line_break(byte: &u8) -> bool {
    matches!(byte, b'\r' | b'\n')
}
