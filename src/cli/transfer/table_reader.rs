//! Reads CSV and TSV as spreadsheets and people save them: with any delimiter, a title above the
//! header, empty rows and repeated headers.
//!
//! It changes no cell. A row that could be read in two ways is refused, with the flag that decides.

use std::collections::BTreeSet;
use std::io::{self, BufRead, Read};

use super::header::{self, Case, Wanted, column_names};
use super::records::{Quotes, Record, Records, is_line_break};
use crate::cli::failure::Failure;

#[derive(clap::Args)]
#[command(next_help_heading = "CSV and TSV")]
pub struct TableFlags {
    /// What parts the cells [default: whichever of , ; | and tab does in the header]
    #[arg(long, value_name = "CHARACTER")]
    delimiter: Option<char>,

    /// What a " at the start of a cell means [default: enclosing, where that leaves no doubt]
    #[arg(long, value_enum)]
    quotes: Option<Quotes>,

    /// The number of the header's line [default: the first that names the key's columns]
    #[arg(long, value_name = "LINE")]
    header_line: Option<u64>,

    /// Read the cells that a short row lacks as empty
    #[arg(long)]
    pad: bool,

    /// Import a row that repeats the header, as is always done without --key
    #[arg(long)]
    keep_repeated_headers: bool,

    /// Keep the names of columns as typed, and not in lower case
    #[arg(long)]
    keep_case: bool,
}

pub struct TableReader<'a, R> {
    flags: &'a TableFlags,
    records: Records<R>,
    columns: Vec<String>,
    /// The header's names in lower case, unless a repeat of it is a row like any other.
    skipped_header: Option<Vec<String>>,
    /// TSV often has no quoting, so a row may just happen to begin or end with a quote.
    doubts_quotes: bool,
    skipped: Skipped,
}

/// Who has written a table.
#[derive(Clone, Copy, PartialEq, Eq)]
pub enum Origin {
    /// `ringkv export`, which writes the header once.
    Export,
    Unknown,
}

pub struct Row {
    pub line: u64,
    /// One for each column.
    pub cells: Vec<String>,
}

/// The text that is in no row.
#[derive(Default)]
struct Skipped {
    /// The header's line, if there is text above it.
    above_line: Option<u64>,
    repeated_headers: u64,
    first_repeat: Option<u64>,
}

impl<'a, R: BufRead> TableReader<'a, R> {
    /// Reads up to the header, which must name the `required` columns. `open` gives the file from
    /// its start.
    pub fn open(
        open: impl Fn() -> Result<R, Failure>,
        required: &[&str],
        origin: Origin,
        flags: &'a TableFlags,
    ) -> Result<Self, Failure> {
        if flags
            .delimiter
            .is_some_and(|it| !it.is_ascii() || "\"\r\n".contains(it))
        {
            let cause = "--delimiter must be ASCII, and no quote or line break";
            return Err(Failure::Usage(cause.into()));
        }
        let wanted = Wanted {
            columns: required,
            delimiter: flags.delimiter.map(|character| character as u8),
            line: flags.header_line,
            quotes: flags.quotes.unwrap_or(Quotes::Enclosing),
        };
        let mut start = Vec::new();
        open()?.take(header::MAX_BYTES).read_to_end(&mut start)?;
        let header = header::find(&start, &wanted)?;

        let mut text = open()?;
        io::copy(&mut (&mut text).take(header.offset as u64), &mut io::sink())?;
        let mut records = Records::new(text, header.line, header.delimiter, wanted.quotes);
        let names = records
            .next()?
            .ok_or(io::Error::from(io::ErrorKind::UnexpectedEof))?;
        to_text(&names)?;

        let case = if flags.keep_case {
            Case::AsTyped
        } else {
            Case::Lower
        };
        let skips_repeats = origin == Origin::Unknown && !flags.keep_repeated_headers;
        let columns = column_names(&names.cells, case);
        check_distinct(&columns, header.line)?;
        Ok(Self {
            flags,
            records,
            columns,
            skipped_header: skips_repeats.then(|| column_names(&names.cells, Case::Lower)),
            doubts_quotes: header.delimiter == b'\t'
                && flags.quotes.is_none()
                && !names.has_enclosed_cell,
            skipped: Skipped {
                above_line: (header.lines_above > 0).then_some(header.line),
                ..Skipped::default()
            },
        })
    }

    /// The names of the columns, trimmed. A name may be empty.
    pub fn columns(&self) -> &[String] {
        &self.columns
    }

    /// Skips empty rows and repeats of the header.
    pub fn next_row(&mut self) -> Result<Option<Row>, Failure> {
        while let Some(record) = self.records.next()? {
            let line = record.line;
            self.check_quotes(&record)
                .map_err(|cause| at_line(line, cause))?;
            let mut cells = to_text(&record)?;
            let is_empty =
                |cell: &String| cell.is_empty() || (is_blank(cell) && !record.has_enclosed_cell);
            if cells.iter().all(is_empty) {
                continue;
            }
            if self
                .skipped_header
                .as_ref()
                .is_some_and(|it| *it == column_names(&record.cells, Case::Lower))
            {
                self.skipped.repeated_headers += 1;
                self.skipped.first_repeat.get_or_insert(line);
                continue;
            }

            self.check_cells(&record, &cells)
                .map_err(|cause| at_line(line, cause))?;
            cells.resize(self.columns.len(), String::new());
            return Ok(Some(Row { line, cells }));
        }
        Ok(None)
    }

    /// Tells of the text that has been skipped so far.
    pub fn notes(&self) -> Vec<String> {
        let Skipped {
            above_line,
            repeated_headers,
            first_repeat,
        } = self.skipped;
        let above = above_line.map(|line| {
            format!("The header is on line {line}, and the text above it is skipped. --header-line chooses another.")
        });
        let repeats = first_repeat.map(|line| {
            format!("Rows that repeat the header are skipped: {repeated_headers}, from line {line} on. --keep-repeated-headers imports them.")
        });
        above.into_iter().chain(repeats).collect()
    }

    fn check_quotes(&self, record: &Record) -> Result<(), String> {
        if let Some(number) = record.misquoted_cell {
            return Err(format!(
                "a quote opens cell {number}, and is never closed or has text after its end. If quotes are just text in this file, give --quotes literal"
            ));
        }
        if self.doubts_quotes && record.text.iter().any(is_line_break) {
            let is_whole_row =
                |line: &[u8]| line.split(|&byte| byte == b'\t').count() >= self.width();
            let mut lines = record
                .text
                .split(is_line_break)
                .filter(|line| !line.is_empty());
            if lines.all(is_whole_row) {
                return Err("a quote joins this line to the next, though each is a whole row. Give --quotes literal if it is just text, or else --quotes enclosing".into());
            }
        }
        Ok(())
    }

    fn check_cells(&self, record: &Record, cells: &[String]) -> Result<(), String> {
        if is_markdown(&record.text) {
            return Err("this line is Markdown, and no row; take it out".into());
        }
        for (index, cell) in cells.iter().enumerate() {
            if self.columns.get(index).is_none_or(String::is_empty) && !is_blank(cell) {
                let number = index + 1;
                return Err(format!(
                    "cell {number} is under no column's name; is a delimiter inside a cell not quoted?"
                ));
            }
        }
        if cells.len() < self.width() && !self.flags.pad {
            return Err(format!(
                "this row has {} of the header's {} cells; is the file cut off? If the others are meant to be empty, give --pad",
                cells.len(),
                self.width()
            ));
        }
        Ok(())
    }

    /// Up to the last column that has a name.
    fn width(&self) -> usize {
        let last = self.columns.iter().rposition(|name| !name.is_empty());
        last.map_or(0, |index| index + 1)
    }
}

fn check_distinct(columns: &[String], line: u64) -> Result<(), Failure> {
    let mut distinct = BTreeSet::new();
    let mut named = columns.iter().filter(|name| !name.is_empty());
    match named.find(|name| !distinct.insert(name.to_lowercase())) {
        Some(name) => Err(at_line(line, format!("two columns are named {name:?}"))),
        None => Ok(()),
    }
}

fn to_text(record: &Record) -> Result<Vec<String>, Failure> {
    let cells = record
        .cells
        .iter()
        .map(|cell| str::from_utf8(cell).map(String::from));
    cells.collect::<Result<_, _>>().map_err(|_| {
        let cause = "this is not UTF-8. Save the file as \"CSV UTF-8\", or name its encoding, as in --encoding windows-1252";
        at_line(record.line, cause.into())
    })
}

/// A fence around a table, or the rule under its header.
fn is_markdown(line: &[u8]) -> bool {
    let is_rule = line.contains(&b'|')
        && line.windows(2).any(|pair| pair == b"--")
        && line.iter().all(|byte| b"|-: ".contains(byte));
    is_rule || matches!(line.trim_ascii(), b"```" | b"~~~")
}

fn is_blank(cell: &str) -> bool {
    cell.trim().is_empty()
}

pub fn at_line(line: u64, cause: String) -> Failure {
    Failure::Other(format!("line {line}: {cause}"))
}
