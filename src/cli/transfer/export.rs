//! `export`.

use std::collections::BTreeMap;
use std::ffi::OsString;
use std::io::{self, BufReader, BufWriter, ErrorKind, Seek, Write};
use std::os::unix::ffi::OsStrExt;
use std::path::PathBuf;

use bytes::Bytes;
use serde_json::value::RawValue;

use super::part::{Content, Line, Part, Stored};
use super::rows::escape;
use super::{Format, Progress, careful, draft_of, publish, reader};
use crate::api::http::wire;
use crate::cli::Failure;
use crate::cli::output::say;
use crate::cli::remote::RemoteArgs;
use crate::cli::text_file::json_lines;

/// As many as Excel opens.
const MAX_COLUMNS: usize = 16_384;

#[derive(clap::Args)]
pub struct Export {
    /// Where to write [default: the standard output]
    #[arg(value_name = "FILE")]
    output: Option<PathBuf>,

    /// Only jsonl keeps types, siblings, expiry and bytes that are no text [default: by the file's name, or else jsonl]
    #[arg(long, value_enum, ignore_case = true)]
    format: Option<Format>,

    /// Only keys that begin with this
    #[arg(long)]
    prefix: Option<OsString>,

    #[command(flatten)]
    remote: RemoteArgs,
}

pub async fn export(args: Export) -> Result<(), Failure> {
    let path = args
        .output
        .as_deref()
        .filter(|path| path.as_os_str() != "-");
    let format = args.format.or(Format::of(path)).unwrap_or(Format::Jsonl);
    let Some(path) = path else {
        return match write(&args, format, &mut Stdout).await {
            Err(_) if crate::cli::output::is_closed() => Ok(()),
            result => result,
        };
    };
    let mut draft = draft_of(path)?;
    write(&args, format, &mut draft).await?;
    Ok(publish(draft, path)?)
}

async fn write(args: &Export, format: Format, output: &mut dyn Write) -> Result<(), Failure> {
    let (client, mut output) = (
        careful(
            &args.remote.remote()?.into_client(),
            args.remote.namespace(),
        ),
        BufWriter::new(output),
    );
    let (prefix, mut progress) = (
        args.prefix.as_deref().unwrap_or_default().as_bytes(),
        Progress::new("Keys read:", None),
    );
    let keys = if format == Format::Jsonl {
        reader::read(&client, prefix, &mut progress, |part| {
            Ok(output.write_all(&wire::to_json(&Line::from(part)))?)
        })
        .await?
    } else {
        // The columns are known only after the last row.
        let mut sheet = RangePage {
            spool: BufWriter::new(tempfile::tempfile()?),
            columns: BTreeMap::new(),
            conflicts: 0,
        };
        let keys = reader::read(&client, prefix, &mut progress, |part| sheet.add(part)).await?;
        sheet.write(
            &mut output,
            if format == Format::Tsv { b'\t' } else { b',' },
        )?;
        keys
    };
    drop(progress);
    output.flush()?;
    say(format_args!("Exported {keys} keys."));
    Ok(())
}

/// A key, and its cells by column.
type Row = (String, BTreeMap<usize, String>);

struct RangePage {
    spool: BufWriter<std::fs::File>,
    /// Each name's place, after the key's.
    columns: BTreeMap<String, usize>,
    conflicts: u64,
}

impl RangePage {
    /// A JSON object or a map has a column for each member. Anything else goes under `value`.
    fn add(&mut self, Part { key, content, .. }: Part) -> Result<(), Failure> {
        let no_text = || {
            Failure::Other(format!(
                "the key {:?} holds bytes that are no text; only --format jsonl can have them",
                key.escape_ascii().to_string()
            ))
        };
        let text = |bytes: Bytes| String::from_utf8(bytes.into()).map_err(|_| no_text());
        let mut latest = |mut siblings: Vec<Stored>| {
            self.conflicts += u64::from(siblings.len() > 1);
            text(
                siblings
                    .pop()
                    .map(|stored| stored.value.bytes)
                    .unwrap_or_default(),
            )
        };
        let array = |items: Vec<Bytes>| {
            Ok::<_, Failure>(
                serde_json::json!(items.into_iter().map(text).collect::<Result<Vec<_>, _>>()?)
                    .to_string(),
            )
        };
        let only = |cell: String| vec![("value".to_owned(), cell)];
        let cells = match content {
            Content::Value(siblings) => {
                latest(siblings).map(|value| members_of(&value).unwrap_or_else(|| only(value)))?
            }
            Content::Map(fields) => fields
                .into_iter()
                .map(|(name, siblings)| Ok((text(name)?, latest(siblings)?)))
                .collect::<Result<_, Failure>>()?,
            Content::Counter(count) => only(count.to_string()),
            Content::List(items) => only(array(items)?),
            Content::Set(members) => {
                only(array(members.into_iter().map(|(name, _)| name).collect())?)
            }
            Content::SortedSet(members) => {
                let pairs = members
                    .into_iter()
                    .map(|(name, score)| Ok((text(name)?, wire::Score::from(score))));
                only(serde_json::json!(pairs.collect::<Result<Vec<_>, Failure>>()?).to_string())
            }
        };
        let mut place = |name: String| {
            let next = self.columns.len();
            *self
                .columns
                .entry(if name.eq_ignore_ascii_case("key") {
                    format!("value.{name}")
                } else {
                    name
                })
                .or_insert(next)
        };
        let row: Row = (
            text(key.clone())?,
            cells
                .into_iter()
                .map(|(name, cell)| (place(name), cell))
                .collect(),
        );
        if self.columns.len() >= MAX_COLUMNS {
            return Err(Failure::Other(format!(
                "the keys have over {MAX_COLUMNS} different fields; use --format jsonl, or --prefix"
            )));
        }
        Ok(self.spool.write_all(&wire::to_json(&row))?)
    }

    fn write(self, output: impl Write, delimiter: u8) -> Result<(), Failure> {
        let (mut spool, mut names) = (
            self.spool.into_inner().map_err(io::Error::from)?,
            Vec::from_iter(self.columns),
        );
        spool.rewind()?;
        names.sort_by_key(|(_, place)| *place);
        // Quotes around all text keep a spreadsheet that splits at another character from finding a formula inside a cell.
        let mut table = csv::WriterBuilder::new()
            .delimiter(delimiter)
            .quote_style(csv::QuoteStyle::NonNumeric)
            .from_writer(output);
        let mut write = |cells: Vec<&str>| {
            table
                .write_record(cells.into_iter().map(|cell| escape(cell).into_owned()))
                .map_err(io::Error::from)
        };
        write(
            ["key"]
                .into_iter()
                .chain(names.iter().map(|(name, _)| &name[..]))
                .collect(),
        )?;
        for row in json_lines::<Row>(BufReader::new(spool)) {
            let (_, (key, cells)) = row?;
            write(
                [&key[..]]
                    .into_iter()
                    .chain(
                        (0..names.len()).map(|place| cells.get(&place).map_or("", String::as_str)),
                    )
                    .collect(),
            )?;
        }
        if self.conflicts > 0 {
            say(format_args!(
                "warning: {} values have siblings, of which only the latest was written.",
                self.conflicts
            ));
        }
        Ok(table.flush()?)
    }
}

/// The members of a JSON object, in their order. A text loses its quotes, and anything else stays as it is spelled.
fn members_of(json: &str) -> Option<Vec<(String, String)>> {
    let mut members =
        Vec::from_iter(serde_json::from_str::<BTreeMap<String, &RawValue>>(json).ok()?);
    members.sort_by_key(|(_, raw)| raw.get().as_ptr());
    let cell =
        |raw: &RawValue| serde_json::from_str(raw.get()).unwrap_or_else(|_| raw.get().to_owned());
    Some(
        members
            .into_iter()
            .map(|(name, raw)| (name, cell(raw)))
            .collect::<Vec<_>>(),
    )
    .filter(|members| !members.is_empty())
}

/// Stops the export once its reader has gone.
struct Stdout;

impl Write for Stdout {
    fn write(&mut self, bytes: &[u8]) -> io::Result<usize> {
        crate::cli::output::emit(bytes)?;
        if crate::cli::output::is_closed() {
            Err(ErrorKind::BrokenPipe.into())
        } else {
            Ok(bytes.len())
        }
    }

    fn flush(&mut self) -> io::Result<()> {
        Ok(())
    }
}
