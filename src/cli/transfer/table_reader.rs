//! Reads CSV and TSV as spreadsheets and people save them: with any delimiter, a title above the
//! header, empty rows and repeated headers.

use std::collections::{BTreeSet, VecDeque};
use std::io::{self, BufRead, Chain, Cursor, Read};

use csv::{ByteRecord, ReaderBuilder};

use crate::cli::failure::Failure;

const DELIMITERS: [u8; 4] = *b",;\t|";
/// The header is looked for in so many rows, within so many bytes.
const PREAMBLE_ROWS: usize = 50;
const PREAMBLE_BYTES: u64 = 1 << 20;
const MAX_ROW_BYTES: usize = 64 << 20;
/// A line that is appended to the file. It comes back as a row of its own unless a quote was left
/// open, which the CSV library does not report.
const END: &str = "\u{0}end of file\u{0}";

pub struct TableReader<R> {
    columns: Vec<String>,
    /// The header's names in lower case, to recognise a repeat of it.
    header: Vec<String>,
    reader: csv::Reader<LineCounter<Chain<R, Cursor<String>>>>,
    /// The record after the one that was returned last.
    lookahead: Option<Record>,
}

pub struct Row {
    pub line: u64,
    /// One for each column.
    pub cells: Vec<String>,
}

/// What is done to the names of columns.
#[derive(Clone, Copy)]
pub enum Case {
    Lower,
    AsTyped,
}

/// A row as it is in the file.
#[derive(Default)]
struct Record {
    line: u64,
    cells: ByteRecord,
}

/// Where the header is, and how it is split.
struct Layout {
    delimiter: u8,
    header_index: usize,
    width: usize,
}

impl<R: BufRead> TableReader<R> {
    /// Reads up to the header, which must name the `required` columns. `open` gives the file from
    /// its start.
    pub fn open(
        open: impl Fn() -> Result<R, Failure>,
        required: &[&str],
        delimiter: Option<u8>,
        case: Case,
    ) -> Result<Self, Failure> {
        let mut preamble = Vec::new();
        open()?.take(PREAMBLE_BYTES).read_to_end(&mut preamble)?;
        let layout = find_header(&preamble, required, delimiter)?;

        let text = LineCounter {
            text: open()?.chain(Cursor::new(format!("\n{END}"))),
            kept: VecDeque::new(),
            offset: 0,
            line: 1,
        };
        let mut table = Self {
            columns: Vec::new(),
            header: Vec::new(),
            reader: csv_reader(text, layout.delimiter),
            lookahead: None,
        };
        // Fill the lookahead, and skip the rows above the header.
        for _ in 0..=layout.header_index {
            table.next_record()?;
        }

        let header = table.next_record()?.unwrap_or_default();
        header.to_text()?;
        table.columns = column_names(&header.cells, case);
        table.header = column_names(&header.cells, Case::Lower);

        let mut distinct = BTreeSet::new();
        for name in table.columns.iter().filter(|name| !name.is_empty()) {
            if !distinct.insert(name.to_lowercase()) {
                return Err(at_line(
                    header.line,
                    format!("two columns are named {name:?}"),
                ));
            }
        }
        Ok(table)
    }

    /// The names of the columns, trimmed. A name may be empty.
    pub fn columns(&self) -> &[String] {
        &self.columns
    }

    /// Skips empty rows and repeats of the header.
    pub fn next_row(&mut self) -> Result<Option<Row>, Failure> {
        let is_blank = |cell: &String| cell.trim().is_empty();
        while let Some(record) = self.next_record()? {
            let mut cells = record.to_text()?;
            if cells.iter().all(is_blank) || column_names(&record.cells, Case::Lower) == self.header
            {
                continue;
            }

            for (index, cell) in cells.iter().enumerate() {
                if self.columns.get(index).is_none_or(String::is_empty) && !is_blank(cell) {
                    let number = index + 1;
                    let cause = format!(
                        "cell {number} is under no column's name; is a delimiter inside a cell not quoted?"
                    );
                    return Err(at_line(record.line, cause));
                }
            }
            cells.resize(self.columns.len(), String::new());
            return Ok(Some(Row {
                line: record.line,
                cells,
            }));
        }
        Ok(None)
    }

    /// Reads one record ahead, so that it can hold back the last one, which must be [`END`].
    fn next_record(&mut self) -> Result<Option<Record>, Failure> {
        let mut cells = ByteRecord::new();
        if self
            .reader
            .read_byte_record(&mut cells)
            .map_err(io::Error::from)?
        {
            let offset = cells.position().map_or(0, csv::Position::byte);
            let line = self.reader.get_mut().line_at(offset);
            return Ok(self.lookahead.replace(Record { line, cells }));
        }

        match self.lookahead.take() {
            Some(last) if last.cells.as_slice() != END.as_bytes() => Err(at_line(
                last.line,
                "a quote opens here and is never closed".into(),
            )),
            _ => Ok(None),
        }
    }
}

impl Record {
    fn to_text(&self) -> Result<Vec<String>, Failure> {
        let cells = self
            .cells
            .iter()
            .map(|cell| str::from_utf8(cell).map(String::from));
        cells.collect::<Result<_, _>>().map_err(|_| {
            let cause = "this is not UTF-8. Save the file as \"CSV UTF-8\", or name its encoding, as in --encoding windows-1252";
            at_line(self.line, cause.into())
        })
    }
}

/// The header is the widest of the first rows that names all `required` columns, with any
/// delimiter.
fn find_header(
    preamble: &[u8],
    required: &[&str],
    delimiter: Option<u8>,
) -> Result<Layout, Failure> {
    let mut best = None::<Layout>;
    // For the error message.
    let mut widest_row = Vec::new();
    for delimiter in delimiter.map_or(DELIMITERS.into(), |only| vec![only]) {
        let rows = csv_reader(preamble, delimiter).into_byte_records();
        for (header_index, row) in rows.take(PREAMBLE_ROWS).flatten().enumerate() {
            let mut names = column_names(&row, Case::Lower);
            names.retain(|name| !name.is_empty());
            let width = names.len();

            let has_required = required
                .iter()
                .all(|name| names.contains(&name.to_lowercase()));
            if has_required && best.as_ref().is_none_or(|best| width > best.width) {
                best = Some(Layout {
                    delimiter,
                    header_index,
                    width,
                });
            }
            if width > widest_row.len() {
                widest_row = names;
            }
        }
    }

    best.ok_or_else(|| {
        let found = if widest_row.is_empty() {
            "the file is empty".into()
        } else {
            format!("its header seems to be: {:.200}", widest_row.join(", "))
        };
        Failure::Other(format!(
            "no row at the top names the columns that the key needs ({}); {found}",
            required.join(", ")
        ))
    })
}

/// Finds the line on which a row starts. The CSV library's own count is of where it began to look
/// for the row, which is before any blank lines and before the LF of a CRLF.
struct LineCounter<R> {
    text: R,
    /// What has been read since the last row began.
    kept: VecDeque<u8>,
    /// The offset and the line of the first byte that is kept.
    offset: u64,
    line: u64,
}

impl<R> LineCounter<R> {
    /// The line of the first byte from `offset` on that is not a line break.
    fn line_at(&mut self, offset: u64) -> u64 {
        while let Some(byte) = self
            .kept
            .pop_front_if(|byte| self.offset < offset || matches!(byte, b'\r' | b'\n'))
        {
            self.offset += 1;
            let ends_line = byte == b'\n' || (byte == b'\r' && self.kept.front() != Some(&b'\n'));
            self.line += u64::from(ends_line);
        }
        self.line
    }
}

impl<R: Read> Read for LineCounter<R> {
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

fn csv_reader<R: Read>(text: R, delimiter: u8) -> csv::Reader<R> {
    ReaderBuilder::new()
        .delimiter(delimiter)
        .has_headers(false)
        .flexible(true)
        .from_reader(text)
}

fn column_names(row: &ByteRecord, case: Case) -> Vec<String> {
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

pub fn at_line(line: u64, cause: String) -> Failure {
    Failure::Other(format!("line {line}: {cause}"))
}
