//! Writes parts as the rows of a CSV or TSV table.
//!
//! The columns are known only after the last row, so the rows wait in a temporary file.

use std::collections::BTreeMap;
use std::fs::File;
use std::io::{self, BufReader, BufWriter, Seek, Write};

use bytes::Bytes;
use serde::{Deserialize, Serialize};
use serde_json::value::RawValue;
use serde_with::rust::maps_duplicate_key_is_error;

use super::formula::escape;
use super::part::Part;
use crate::api::content::{Content, Sibling};
use crate::api::http::wire;
use crate::cli::failure::Failure;
use crate::cli::output::say;
use crate::cli::text_file::json_lines;

/// As many as Excel opens.
const MAX_COLUMNS: usize = 16_384;

pub struct TableWriter {
    /// The rows so far, as JSON Lines.
    spool: BufWriter<File>,
    /// Each column's index, not counting the key's column.
    columns: BTreeMap<String, usize>,
    values_with_siblings: u64,
}

#[derive(Serialize, Deserialize)]
struct Row {
    key: String,
    /// By the index of their column.
    cells: BTreeMap<usize, String>,
}

/// Why a key cannot be a row.
#[derive(Debug, thiserror::Error)]
enum Unfit {
    #[error("holds bytes that are no text")]
    NotText,
    #[error("is a stream")]
    Stream,
    #[error("has the fields `key` and `value.key`, which would share a column")]
    SharedColumn,
}

impl TableWriter {
    pub fn new() -> io::Result<Self> {
        Ok(Self {
            spool: BufWriter::new(tempfile::tempfile()?),
            columns: BTreeMap::new(),
            values_with_siblings: 0,
        })
    }

    pub fn add(&mut self, part: Part) -> Result<(), Failure> {
        let row = self.row(part.key.clone(), part.content).map_err(|unfit| {
            let key = part.key.escape_ascii().to_string();
            Failure::Other(format!(
                "the key {key:?} {unfit}; only --format jsonl can have them"
            ))
        })?;
        if self.columns.len() >= MAX_COLUMNS {
            return Err(Failure::Other(format!(
                "the keys have over {MAX_COLUMNS} different fields; use --format jsonl, or --prefix"
            )));
        }
        Ok(self.spool.write_all(&wire::to_json(&row))?)
    }

    pub fn finish(self, output: impl Write, delimiter: u8) -> Result<(), Failure> {
        let mut spool = self.spool.into_inner().map_err(io::Error::from)?;
        spool.rewind()?;
        let mut columns = Vec::from_iter(self.columns);
        columns.sort_by_key(|(_, index)| *index);

        // Quote all text. Otherwise a spreadsheet that splits at another delimiter could find a
        // formula inside a cell.
        let mut table = csv::WriterBuilder::new()
            .delimiter(delimiter)
            .quote_style(csv::QuoteStyle::NonNumeric)
            .from_writer(output);
        write_row(&mut table, "key", columns.iter().map(|(name, _)| &name[..]))?;
        for line in json_lines::<Row>(BufReader::new(spool)) {
            let (_, row) = line?;
            let cell = |index| row.cells.get(&index).map_or("", String::as_str);
            write_row(&mut table, &row.key, (0..columns.len()).map(cell))?;
        }

        if self.values_with_siblings > 0 {
            say(format_args!(
                "warning: {} values have siblings, of which only the latest was written.",
                self.values_with_siblings
            ));
        }
        Ok(table.flush()?)
    }

    fn row(&mut self, key: Bytes, content: Content) -> Result<Row, Unfit> {
        let mut cells = BTreeMap::new();
        for (name, cell) in self.named_cells(content)? {
            if cells.insert(self.column_index(name), cell).is_some() {
                return Err(Unfit::SharedColumn);
            }
        }
        Ok(Row {
            key: text(key)?,
            cells,
        })
    }

    /// A JSON object or a map has a column for each member. Anything else goes under `value`.
    fn named_cells(&mut self, content: Content) -> Result<Vec<(String, String)>, Unfit> {
        let value = match content {
            Content::Value(siblings) => {
                let value = self.latest(siblings)?;
                match object_members(&value) {
                    Some(members) => return Ok(members),
                    None => value,
                }
            }
            Content::Map(fields) => {
                let cell = |(name, siblings)| Ok((text(name)?, self.latest(siblings)?));
                return fields.into_iter().map(cell).collect();
            }
            Content::Counter(count) => count.to_string(),
            Content::List(items) => json_array(items, text)?,
            Content::Set(members) => json_array(members, |(name, _)| text(name))?,
            Content::Stream(_) => return Err(Unfit::Stream),
            Content::SortedSet(members) => json_array(members, |(name, score)| {
                Ok((text(name)?, wire::Score::from(score)))
            })?,
        };
        Ok(vec![("value".to_owned(), value)])
    }

    fn latest(&mut self, mut siblings: Vec<Sibling>) -> Result<String, Unfit> {
        self.values_with_siblings += u64::from(siblings.len() > 1);
        let latest = siblings.pop().map(|sibling| sibling.value.bytes);
        text(latest.unwrap_or_default())
    }

    /// Adds the column if it is new. The name `key` is taken by the first column.
    fn column_index(&mut self, name: String) -> usize {
        let name = if name.eq_ignore_ascii_case("key") {
            format!("value.{name}")
        } else {
            name
        };
        let next_index = self.columns.len();
        *self.columns.entry(name).or_insert(next_index)
    }
}

fn write_row<'a>(
    table: &mut csv::Writer<impl Write>,
    key: &'a str,
    cells: impl Iterator<Item = &'a str>,
) -> io::Result<()> {
    let record = std::iter::once(key).chain(cells);
    Ok(table.write_record(record.map(|cell| escape(cell).into_owned()))?)
}

fn text(bytes: Bytes) -> Result<String, Unfit> {
    String::from_utf8(bytes.into()).map_err(|_| Unfit::NotText)
}

fn json_array<I, T: Serialize>(
    items: Vec<I>,
    convert: impl Fn(I) -> Result<T, Unfit>,
) -> Result<String, Unfit> {
    let items: Vec<T> = items.into_iter().map(convert).collect::<Result<_, _>>()?;
    Ok(serde_json::json!(items).to_string())
}

/// The members of a JSON object that has any, and no name twice, in their order. A string loses its
/// quotes, and anything else stays as it is written.
fn object_members(json: &str) -> Option<Vec<(String, String)>> {
    let mut object = serde_json::Deserializer::from_str(json);
    let members: BTreeMap<String, &RawValue> =
        maps_duplicate_key_is_error::deserialize(&mut object).ok()?;
    object.end().ok()?;
    if members.is_empty() {
        return None;
    }
    // The raw values point into `json`, so their addresses give the original order.
    let mut members = Vec::from_iter(members);
    members.sort_by_key(|(_, raw)| raw.get().as_ptr());

    let cell =
        |raw: &RawValue| serde_json::from_str(raw.get()).unwrap_or_else(|_| raw.get().to_owned());
    Some(
        members
            .into_iter()
            .map(|(name, raw)| (name, cell(raw)))
            .collect(),
    )
}
