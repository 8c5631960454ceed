//! Finds a table's header, and with it the delimiter.
//!
//! It is the first line that names the columns which the key needs. Each line is tried by itself, so a
//! stray quote in a title or a comment does no harm.

use std::io::Read;

use csv::ByteRecord;

use super::records::{Quotes, Records, is_line_break};
use super::template::is_column;
use crate::cli::failure::Failure;

const DELIMITERS: [u8; 4] = *b",;\t|";
/// The header is looked for in so many lines, within so many bytes.
const MAX_LINES: usize = 1000;
pub const MAX_BYTES: u64 = 1 << 20;
/// How far a quoted name with a line break in it may reach past the header's first line.
const MAX_OVERHANG: u64 = 4 << 10;

/// What the flags say of the header.
pub struct Wanted<'a> {
    pub columns: &'a [&'a str],
    pub delimiter: Option<u8>,
    pub line: Option<u64>,
    pub quotes: Quotes,
}

pub struct Header {
    pub line: u64,
    pub offset: usize,
    pub delimiter: u8,
    /// Those that are not empty, in lower case.
    names: Vec<String>,
    /// How many of the lines above it have any text.
    pub lines_above: usize,
}

/// What is done to the names of columns.
#[derive(Clone, Copy)]
pub enum Case {
    Lower,
    AsTyped,
}

/// `start` is the start of the file.
pub fn find(start: &[u8], wanted: &Wanted) -> Result<Header, Failure> {
    let names_all = |header: &Header| {
        let is_named = |column: &&str| header.names.iter().any(|name| is_column(name, column));
        wanted.columns.iter().all(is_named)
    };
    let mut candidates =
        readings(start, wanted).filter_map(|line| widest(line.into_iter().filter(names_all)));
    let Some(first) = candidates.next() else {
        return Err(missing(start, wanted));
    };

    // A comment can mention a column, and a title can be just its name.
    let is_comment = start[first.offset..].starts_with(b"#");
    if first.names.len() > 1 && !is_comment {
        return Ok(first);
    }
    match candidates.find(|later| later.names.len() > first.names.len()) {
        None => Ok(first),
        Some(later) if is_comment || later.lines_above == first.lines_above + 1 => Ok(later),
        Some(later) => Err(Failure::Other(format!(
            "line {} and line {} could each be the header; say which with --header-line",
            first.line, later.line
        ))),
    }
}

/// For each line with any text, the header that it would be with each delimiter.
fn readings<'a>(start: &'a [u8], wanted: &'a Wanted) -> impl Iterator<Item = Vec<Header>> {
    let delimiters = wanted
        .delimiter
        .map_or(DELIMITERS.into(), |only| vec![only]);
    let has_text = |(_, (_, text)): &(u64, (usize, &[u8]))| {
        text.iter()
            .any(|byte| !byte.is_ascii_whitespace() && !DELIMITERS.contains(byte))
    };
    let with_text = (1..).zip(lines(start)).filter(has_text).enumerate();
    let chosen = with_text.filter(|(_, (line, _))| wanted.line.is_none_or(|only| only == *line));

    chosen
        .take(MAX_LINES)
        .map(move |(lines_above, (line, (offset, text)))| {
            let read = |&delimiter: &u8| {
                let reach = start[offset..].take(text.len() as u64 + MAX_OVERHANG);
                let record = Records::new(reach, line, delimiter, wanted.quotes)
                    .next()
                    .ok()??;
                let mut names = column_names(&record.cells, Case::Lower);
                names.retain(|name| !name.is_empty());
                record.misquoted_cell.is_none().then_some(Header {
                    line,
                    offset,
                    delimiter,
                    names,
                    lines_above,
                })
            };
            delimiters.iter().filter_map(read).collect()
        })
}

/// Each line with its offset. It ends in LF, CR or both.
fn lines(text: &[u8]) -> impl Iterator<Item = (usize, &[u8])> {
    let mut offset = 0;
    std::iter::from_fn(move || {
        let rest = text.get(offset..)?;
        let length = rest.iter().position(is_line_break).unwrap_or(rest.len());
        let line = (offset, &rest[..length]);
        offset += length + 1 + usize::from(rest[length..].starts_with(b"\r\n"));
        Some(line)
    })
}

/// The first of those that have the most columns.
fn widest(headers: impl Iterator<Item = Header>) -> Option<Header> {
    headers.min_by_key(|header| std::cmp::Reverse(header.names.len()))
}

fn missing(start: &[u8], wanted: &Wanted) -> Failure {
    let found = match widest(readings(start, wanted).flatten()) {
        Some(header) => format!("its header seems to be: {:.200}", header.names.join(", ")),
        None => "the file is empty there, or has a quote that needs --quotes literal".into(),
    };
    Failure::Other(format!(
        "no row at the top names the columns that the key needs ({}); {found}",
        wanted.columns.join(", ")
    ))
}

pub fn column_names(row: &ByteRecord, case: Case) -> Vec<String> {
    let name = |cell| {
        let text = String::from_utf8_lossy(cell);
        let name = text.trim_matches(|c: char| c.is_whitespace() || c == '\u{feff}');
        match case {
            Case::Lower => name.to_lowercase(),
            Case::AsTyped => name.to_owned(),
        }
    };
    row.iter().map(name).collect()
}
