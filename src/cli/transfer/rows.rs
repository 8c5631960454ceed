//! Tables as spreadsheets and people save them.

use std::collections::{BTreeSet, VecDeque};
use std::io::{self, BufRead, Chain, Cursor, Read};

use csv::{ByteRecord, ReaderBuilder};

use crate::cli::Failure;

const DELIMITERS: [u8; 4] = *b",;\t|";
/// The header is looked for in so many rows, within so many bytes.
const PREAMBLE_ROWS: usize = 50;
const PREAMBLE_BYTES: u64 = 1 << 20;
const MAX_ROW_BYTES: usize = 64 << 20;
/// Is put after the file. It comes back as a row of its own unless a quote was left open.
const END: &str = "\u{0}end of file\u{0}";

pub(super) struct Table<R> {
    /// Trimmed, and in lower case unless that was to be kept. A column may have no name.
    pub columns: Vec<String>,
    header: ByteRecord,
    reader: csv::Reader<Counted<Chain<R, Cursor<String>>>>,
    /// The row after the one that was given last.
    ahead: Option<(u64, ByteRecord)>,
}

impl<R: BufRead> Table<R> {
    /// The header is the widest of the first rows that names all `wanted` columns, whatever parts them.
    pub fn open(
        open: impl Fn() -> Result<R, Failure>,
        wanted: &[&str],
        delimiter: Option<u8>,
        keeps_case: bool,
    ) -> Result<Self, Failure> {
        let mut start = Vec::new();
        open()?.take(PREAMBLE_BYTES).read_to_end(&mut start)?;
        let (mut best, mut widest) = (None::<(usize, u8, usize)>, Vec::new());
        for delimiter in delimiter.map_or(DELIMITERS.into(), |only| vec![only]) {
            for (index, row) in reader(&start[..], delimiter)
                .byte_records()
                .take(PREAMBLE_ROWS)
                .flatten()
                .enumerate()
            {
                let mut names = names(&row, false);
                names.retain(|name| !name.is_empty());
                if wanted
                    .iter()
                    .all(|name| names.contains(&name.to_lowercase()))
                    && best.is_none_or(|(width, ..)| names.len() > width)
                {
                    best = Some((names.len(), delimiter, index));
                }
                widest = if names.len() > widest.len() {
                    names
                } else {
                    widest
                };
            }
        }
        let Some((_, delimiter, index)) = best else {
            let found = if widest.is_empty() {
                "the file is empty".into()
            } else {
                format!("its header seems to be: {:.200}", widest.join(", "))
            };
            return Err(Failure::Other(format!(
                "no row at the top names the columns that the key needs ({}); {found}",
                wanted.join(", ")
            )));
        };
        let text_and_end = open()?.chain(Cursor::new(format!("\n{END}")));
        let reader = reader(
            Counted {
                text: text_and_end,
                kept: VecDeque::new(),
                offset: 0,
                line: 1,
            },
            delimiter,
        );
        let mut table = Self {
            columns: Vec::new(),
            header: ByteRecord::new(),
            reader,
            ahead: None,
        };
        (0..=index).try_for_each(|_| table.advance().map(drop))?;
        let (line, header) = table.advance()?.unwrap_or_default();
        text(line, &header)?;
        (table.columns, table.header) = (names(&header, keeps_case), header);
        let mut seen = BTreeSet::new();
        match table
            .columns
            .iter()
            .find(|name| !name.is_empty() && !seen.insert(name.to_lowercase()))
        {
            Some(twice) => Err(at(line, format!("two columns are named {twice:?}"))),
            None => Ok(table),
        }
    }

    /// The next row with its line, and with one cell for each column. Empty rows and repeats of the header are passed over.
    pub fn next_row(&mut self) -> Result<Option<(u64, Vec<String>)>, Failure> {
        while let Some((line, row)) = self.advance()? {
            let mut cells = text(line, &row)?;
            if cells.iter().all(|cell| cell.trim().is_empty())
                || names(&row, false) == names(&self.header, false)
            {
                continue;
            }
            let is_nameless = |index: usize| self.columns.get(index).is_none_or(String::is_empty);
            if let Some(index) = (0..cells.len())
                .find(|&index| is_nameless(index) && !cells[index].trim().is_empty())
            {
                return Err(at(
                    line,
                    format!(
                        "cell {} is under no column's name; is a delimiter inside a cell not quoted?",
                        index + 1
                    ),
                ));
            }
            cells.resize(self.columns.len(), String::new());
            return Ok(Some((line, cells)));
        }
        Ok(None)
    }

    /// Reads one row ahead, to know the last one, which must be [`END`].
    fn advance(&mut self) -> Result<Option<(u64, ByteRecord)>, Failure> {
        let mut row = ByteRecord::new();
        if !self
            .reader
            .read_byte_record(&mut row)
            .map_err(io::Error::from)?
        {
            return match self.ahead.take() {
                Some((line, last)) if last.as_slice() != END.as_bytes() => {
                    Err(at(line, "a quote opens here and is never closed".into()))
                }
                _ => Ok(None),
            };
        }
        Ok(self.ahead.replace((
            self.reader
                .get_mut()
                .line_at(row.position().map_or(0, csv::Position::byte)),
            row,
        )))
    }
}

/// Keeps what was read since the last row began. The library's own count of lines is of the place where
/// it began to look for a row, which is before any blank lines and the LF of a CRLF.
struct Counted<R> {
    text: R,
    kept: VecDeque<u8>,
    /// The offset and the line of the first byte that is kept.
    offset: u64,
    line: u64,
}

impl<R> Counted<R> {
    fn line_at(&mut self, offset: u64) -> u64 {
        while let Some(byte) = self
            .kept
            .pop_front_if(|byte| self.offset < offset || matches!(byte, b'\r' | b'\n'))
        {
            self.offset += 1;
            self.line +=
                u64::from(byte == b'\n' || byte == b'\r' && self.kept.front() != Some(&b'\n'));
        }
        self.line
    }
}

impl<R: Read> Read for Counted<R> {
    fn read(&mut self, buffer: &mut [u8]) -> io::Result<usize> {
        let count = self.text.read(buffer)?;
        self.kept.extend(&buffer[..count]);
        if self.kept.len() > MAX_ROW_BYTES {
            return Err(io::Error::other(format!(
                "line {}: a row is over 64 MiB; is a quote never closed?",
                self.line
            )));
        }
        Ok(count)
    }
}

fn reader<R: Read>(text: R, delimiter: u8) -> csv::Reader<R> {
    ReaderBuilder::new()
        .delimiter(delimiter)
        .has_headers(false)
        .flexible(true)
        .from_reader(text)
}

fn names(row: &ByteRecord, keeps_case: bool) -> Vec<String> {
    let name = |cell| {
        String::from_utf8_lossy(cell)
            .trim_matches(|c: char| c.is_whitespace() || c == '\u{feff}')
            .to_owned()
    };
    row.iter()
        .map(name)
        .map(|name| {
            if keeps_case {
                name
            } else {
                name.to_lowercase()
            }
        })
        .collect()
}

fn text(line: u64, row: &ByteRecord) -> Result<Vec<String>, Failure> {
    let cells = row
        .iter()
        .map(|cell| str::from_utf8(cell).map(String::from))
        .collect::<Result<_, _>>();
    cells.map_err(|_| at(line, "this is not UTF-8. Save the file as \"CSV UTF-8\", or name its encoding, as in --encoding windows-1252".into()))
}

pub(super) fn at(line: u64, cause: String) -> Failure {
    Failure::Other(format!("line {line}: {cause}"))
}

/// A cell that a spreadsheet would run gets an apostrophe, and so does one that looks as if it had got one.
pub(super) fn escape(cell: &str) -> std::borrow::Cow<'_, str> {
    if could_run(cell.trim_start_matches('\'')) {
        format!("'{cell}").into()
    } else {
        cell.into()
    }
}

pub(super) fn unescape(cell: &mut String) {
    if cell.starts_with('\'') && could_run(cell.trim_start_matches('\'')) {
        cell.remove(0);
    }
}

fn could_run(cell: &str) -> bool {
    let is_number = cell.strip_prefix('-').is_some_and(|rest| {
        rest.parse::<f64>().is_ok()
            && rest
                .bytes()
                .all(|byte| byte.is_ascii_digit() || byte == b'.')
    });
    !is_number
        && (cell.starts_with(['\t', '\r'])
            || cell
                .trim_start()
                .starts_with(['=', '+', '-', '@', '＝', '＋', '－', '＠']))
}
