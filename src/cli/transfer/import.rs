//! `ringkv import`. It reads the file twice: to check all of it, and then to write it.

use std::collections::{BTreeMap, BTreeSet};
use std::fs::File;
use std::io::{BufRead, Read, Seek};
use std::path::PathBuf;

use bytes::Bytes;
use encoding_rs::Encoding;
use serde_json::value::RawValue;
use serde_with::rust::maps_duplicate_key_is_error;
use xxhash_rust::xxh3::{xxh3_64, xxh3_128};

use super::format::Format;
use super::formula::unescape;
use super::json_line::Line;
use super::part::Part;
use super::progress::Progress;
use super::redis::{Mover, RedisFlags, import_server};
use super::retry::majority_client;
use super::table_reader::{Origin, TableFlags, TableReader, at_line};
use super::target::{IfPresent, check_takes_siblings};
use super::template::Template;
use super::writer::{Counts, Writer};
use crate::api::content::{Content, Sibling};
use crate::api::resp::rdb::has_rdb_header;
use crate::cli::failure::Failure;
use crate::cli::output::{emit_json, say};
use crate::cli::remote::RemoteArgs;
use crate::cli::text_file::{as_text, copy_of, json_lines};
use crate::{Ttl, Type, Value};

/// The parts in a file, each with the number of its line.
type Parts<'a> = Box<dyn Iterator<Item = Result<(u64, Part), Failure>> + 'a>;

#[derive(clap::Args)]
#[command(
    after_help = "Each row replaces what its key holds. Without --key, the file must be as `ringkv export` writes it."
)]
pub struct Import {
    /// CSV, TSV, JSON Lines or an RDB file; - for the standard input; or redis://HOST:PORT
    file: PathBuf,

    /// How a row's key is made from its columns, such as 'customer:{id}'
    #[arg(long, value_name = "TEMPLATE", value_parser = Template::parse)]
    key: Option<Template>,

    /// What a row becomes
    #[arg(long = "as", value_enum, default_value = "json")]
    shape: Shape,

    /// [default: by the file's name, or else by its first character]
    #[arg(long, value_enum, ignore_case = true)]
    format: Option<Format>,

    /// Such as windows-1252 [default: UTF-8, or what a byte-order mark says]
    #[arg(long, value_parser = |name: &str| Encoding::for_label(name.as_bytes()).ok_or("no encoding has that name"))]
    encoding: Option<&'static Encoding>,

    /// Drop the apostrophe that `export` puts before a cell that a spreadsheet would run
    #[arg(long)]
    unescape: bool,

    /// How long the rows live [default: the namespace's, or as an export in JSON Lines says]
    #[arg(long)]
    ttl: Option<Ttl>,

    /// Only check the file
    #[arg(long)]
    dry_run: bool,

    #[command(flatten)]
    table: TableFlags,

    #[command(flatten)]
    redis: RedisFlags,

    #[command(flatten)]
    remote: RemoteArgs,
}

#[derive(Clone, Copy, PartialEq, Eq, clap::ValueEnum)]
enum Shape {
    /// One value, a JSON object
    Json,
    /// A map with one field for each column
    Map,
}

/// What the first pass found.
struct Checked {
    rows: u64,
    keys: usize,
    /// The lines that repeat an earlier row exactly, and need not be written.
    duplicate_lines: BTreeSet<u64>,
    /// What the user should know of the text that is skipped.
    notes: Vec<String>,
    first_with_siblings: Option<Bytes>,
}

/// The last row so far that had some key.
struct KeyUse {
    line: u64,
    content_hash: u64,
}

pub async fn import(args: Import) -> Result<(), Failure> {
    let RedisFlags {
        database, follow, ..
    } = args.redis;
    let url = args
        .file
        .to_str()
        .filter(|it| it.contains("://") && !args.file.exists());
    if let Some(url) = url {
        args.check_has_no_table_flags()?;
        return import_server(url, &args.redis, &args.remote, args.ttl, args.dry_run).await;
    }
    if follow {
        return Err(Failure::Usage(
            "--follow needs a server, as in redis://HOST:PORT".into(),
        ));
    }

    // Work on a copy, since the file may be a pipe, or may change between the two passes.
    let copy = copy_of(&args.file)?;
    if args.is_rdb(&copy)? {
        args.check_has_no_table_flags()?;
        let mut mover = Mover::new(&args.remote, database, args.ttl, args.dry_run).await?;
        mover.import_file(&copy).await?;
        return mover.finish();
    }
    if database.is_some() {
        return Err(Failure::Usage(
            "--database is only for an RDB file or a Redis server".into(),
        ));
    }

    let checked = args.check(&copy)?;
    checked.notes.iter().for_each(say);
    let mut keys = checked.keys as u64;
    if args.dry_run {
        say(format_args!(
            "This was a dry run. The file is sound, and has {keys} keys."
        ));
    } else {
        let Counts { written, skipped } = args.write(&copy, &checked).await?;
        if skipped > 0 {
            say(format_args!(
                "Skipped {skipped} keys that have expired or hold nothing."
            ));
        }
        keys = written;
        say(format_args!("Imported {keys} keys."));
    }
    if args.remote.json {
        emit_json(&serde_json::json!({ "keys": keys }))?;
    }
    Ok(())
}

impl Import {
    /// A file that is only named as one is then refused as one.
    fn is_rdb(&self, file: &File) -> Result<bool, Failure> {
        let is_named = self
            .file
            .extension()
            .is_some_and(|it| it.eq_ignore_ascii_case("rdb"));
        Ok(has_rdb_header(&first_bytes(file, 9)?) || (is_named && self.format.is_none()))
    }

    fn check_has_no_table_flags(&self) -> Result<(), Failure> {
        let has_any = self.key.is_some()
            || self.format.is_some()
            || self.encoding.is_some()
            || self.unescape
            || self.shape == Shape::Map;
        if has_any {
            let detail = "keys from Redis stay as they are, and take no --key, --as, --format, --encoding or --unescape";
            return Err(Failure::Usage(detail.into()));
        }
        Ok(())
    }

    /// Fails on a row that is broken or too large, and on two rows that differ but have one key.
    fn check(&self, file: &File) -> Result<Checked, Failure> {
        let mut progress = Progress::new("Rows checked:", None);
        let mut rows = 0;
        let mut duplicate_lines = BTreeSet::new();
        // Only hashes are kept, so that a large file needs little memory.
        let mut uses = BTreeMap::new();
        let mut previous = None;
        let mut notes = Vec::new();
        let mut first_with_siblings = None;

        self.check_encoding(file)?;
        for part in self.parts(file, &mut notes)? {
            let (line, part) = part?;
            part.check_limits().map_err(|cause| at_line(line, cause))?;
            if part.has_siblings() {
                first_with_siblings.get_or_insert_with(|| part.key.clone());
            }
            let key_hash = xxh3_128(&part.key);
            let content_hash = xxh3_64(&rmp_serde::to_vec(&part).unwrap_or_default());

            // `export` writes a large collection on several lines.
            let holds = part.content.holds();
            let continues_collection = previous.replace((key_hash, holds))
                == Some((key_hash, holds))
                && self.key.is_none()
                && !matches!(holds, Type::Value | Type::Counter);

            if let Some(earlier) = uses.insert(key_hash, KeyUse { line, content_hash })
                && !continues_collection
            {
                if earlier.content_hash != content_hash {
                    let key = String::from_utf8_lossy(&part.key);
                    let cause = format!(
                        "the key {key:?} is on line {} too, with other content",
                        earlier.line
                    );
                    return Err(at_line(line, cause));
                }
                duplicate_lines.insert(line);
            }
            rows += 1;
            progress.advance(1);
        }
        Ok(Checked {
            rows,
            keys: uses.len(),
            duplicate_lines,
            notes,
            first_with_siblings,
        })
    }

    async fn write(&self, file: &File, checked: &Checked) -> Result<Counts, Failure> {
        let client = self.remote.remote()?.into_client();
        let client = majority_client(&client, self.remote.namespace());
        if let Some(key) = &checked.first_with_siblings {
            check_takes_siblings(&client, self.remote.namespace(), key).await?;
        }
        // Such an export gives every expiry, so a key without one had none.
        let is_exact = self.key.is_none() && self.is_json_lines(file)?;
        let ttl = self.ttl.or(is_exact.then_some(Ttl::Forever));
        let mut writer = Writer::new(client, IfPresent::Overwrite, ttl);
        let mut progress = Progress::new("Importing", Some(checked.rows));
        for part in self.parts(file, &mut Vec::new())? {
            let (line, part) = part?;
            if !checked.duplicate_lines.contains(&line) {
                writer.add(part).await?;
            }
            progress.advance(1);
        }
        Ok(writer.finish().await?)
    }

    /// Reads the file from its start, in the format that it turns out to have. `notes` are added at its end.
    fn parts<'a>(
        &'a self,
        file: &'a File,
        notes: &'a mut Vec<String>,
    ) -> Result<Parts<'a>, Failure> {
        if !self.is_json_lines(file)? {
            return self.table_parts(file, notes);
        }
        let text = self.text(file)?;
        Ok(match &self.key {
            Some(template) => Box::new(json_lines::<Box<RawValue>>(text).map(|object| {
                let (line, object) = object?;
                let part = self.object_to_part(template, &object);
                Ok((line, part.map_err(|cause| at_line(line, cause))?))
            })),
            None => Box::new(json_lines::<Line>(text).map(|exported| {
                let (line, exported) = exported.map_err(suggest_key)?;
                let part = Part::try_from(exported);
                Ok((line, part.map_err(|error| at_line(line, error.detail))?))
            })),
        })
    }

    fn text<'a>(&self, mut file: &'a File) -> Result<impl BufRead + use<'a>, Failure> {
        file.rewind()?;
        Ok(as_text(file, self.encoding))
    }

    /// The decoder puts U+FFFD in place of what it cannot read. UTF-8 does not pass through it.
    fn check_encoding(&self, file: &File) -> Result<(), Failure> {
        let marked = Encoding::for_bom(&first_bytes(file, 3)?).map(|(encoding, _)| encoding);
        if self.encoding.is_none() && marked.is_none_or(|it| it == encoding_rs::UTF_8) {
            return Ok(());
        }

        let replacement = char::REPLACEMENT_CHARACTER.to_string();
        let (mut line, mut last_bytes) = (1, [0; 3]);
        for byte in self.text(file)?.bytes() {
            last_bytes = [last_bytes[1], last_bytes[2], byte?];
            line += u64::from(last_bytes[2] == b'\n');
            if last_bytes == replacement.as_bytes() {
                let cause = "a character is damaged, or --encoding is not the file's; save the file as UTF-8";
                return Err(at_line(line, cause.into()));
            }
        }
        Ok(())
    }

    /// Also refuses the files that people commonly mistake for CSV or JSON Lines.
    fn is_json_lines(&self, file: &File) -> Result<bool, Failure> {
        let mut text = self.text(file)?;
        let start = text.fill_buf()?.trim_ascii_start();
        // The magic numbers of ZIP (.xlsx, .ods) and of .xls.
        if start.starts_with(b"PK\x03\x04") || start.starts_with(b"\xd0\xcf\x11\xe0") {
            return Err(Failure::Other(
                "this is a workbook or an archive, and no text; save it as CSV".into(),
            ));
        }

        let is_json = match self.format.or(Format::of(Some(&self.file))) {
            Some(format) => format == Format::Jsonl,
            None => start.starts_with(b"{"),
        };
        if is_json && start.starts_with(b"[") {
            let cause = "this is one JSON array, and not JSON Lines with an object on each line; `jq -c '.[]'` converts it";
            return Err(Failure::Other(cause.into()));
        }
        Ok(is_json)
    }

    fn table_parts<'a>(
        &'a self,
        file: &'a File,
        notes: &'a mut Vec<String>,
    ) -> Result<Parts<'a>, Failure> {
        let template = self.key.clone().unwrap_or_else(Template::key_column);
        let origin = match self.key {
            Some(_) => Origin::Unknown,
            None => Origin::Export,
        };
        let required = Vec::from_iter(template.columns());
        let mut table = TableReader::open(|| self.text(file), &required, origin, &self.table)?;

        let mut next_part = move || {
            let Some(row) = table.next_row()? else {
                *notes = table.notes();
                return Ok(None);
            };
            match self.row_to_part(&template, table.columns(), row.cells) {
                Ok(part) => Ok(Some((row.line, part))),
                Err(cause) => Err(at_line(row.line, cause)),
            }
        };
        Ok(Box::new(std::iter::from_fn(move || {
            next_part().transpose()
        })))
    }

    fn row_to_part(
        &self,
        template: &Template,
        columns: &[String],
        cells: Vec<String>,
    ) -> Result<Part, String> {
        let mut row: Vec<_> = columns.iter().cloned().zip(cells).collect();
        row.retain(|(name, _)| !name.is_empty());
        if self.unescape {
            for (name, cell) in &mut row {
                unescape(name);
                unescape(cell);
            }
        }

        let key = template.fill(&row)?;
        let is_exported = self.key.is_none();
        if is_exported {
            row.retain(|(name, _)| !name.eq_ignore_ascii_case("key"));
        }

        Ok(match (&row[..], self.shape) {
            (_, Shape::Map) => map_part(key, row),
            ([(name, cell)], Shape::Json) if is_exported && name.eq_ignore_ascii_case("value") => {
                Part::from_value(key, cell.clone().into())
            }
            (_, Shape::Json) => json_part(key, json_object(&row)),
        })
    }

    /// A map has room for only one member of a name. A JSON value is stored as it is written.
    fn members_of<'a>(
        &self,
        json: &'a RawValue,
    ) -> Result<BTreeMap<String, &'a RawValue>, &'static str> {
        let members = serde_json::from_str(json.get()).map_err(|_| "this is no JSON object")?;
        if self.shape == Shape::Json {
            return Ok(members);
        }
        let mut object = serde_json::Deserializer::from_str(json.get());
        maps_duplicate_key_is_error::deserialize(&mut object)
            .map_err(|_| "two members have one name, which only --as json can keep")
    }

    /// Numbers stay as they are written.
    fn object_to_part(&self, template: &Template, json: &RawValue) -> Result<Part, String> {
        let members = self.members_of(json)?;
        // A string loses its quotes, and a null is left out.
        let cell = |raw: &RawValue| match serde_json::from_str(raw.get()) {
            Ok(text) => Ok(text),
            Err(_) if raw.get().starts_with('"') && self.shape == Shape::Map => {
                Err("a string has half of a surrogate pair")
            }
            Err(_) => Ok(Some(raw.get().to_owned())),
        };
        let mut row = Vec::new();
        for (name, raw) in members {
            row.extend(cell(raw)?.map(|cell| (name, cell)));
        }

        let key = template.fill(&row)?;
        Ok(match self.shape {
            Shape::Map => map_part(key, row),
            Shape::Json => json_part(key, json.get().into()),
        })
    }
}

fn first_bytes(mut file: &File, count: u64) -> Result<Vec<u8>, Failure> {
    let mut start = Vec::new();
    file.rewind()?;
    file.take(count).read_to_end(&mut start)?;
    Ok(start)
}

/// A line that is not as `export` writes it is most likely a user's own row.
fn suggest_key(failure: Failure) -> Failure {
    match failure {
        Failure::Other(cause) => {
            Failure::Other(format!("{cause:.200}. For rows of your own, give --key"))
        }
        other => other,
    }
}

/// Keeps the order of the columns, which a `serde_json` map would not.
fn json_object(row: &[(String, String)]) -> String {
    let quote = |text: &str| serde_json::Value::from(text);
    let members = row
        .iter()
        .map(|(name, cell)| format!("{}:{}", quote(name), quote(cell)));
    format!("{{{}}}", Vec::from_iter(members).join(","))
}

fn json_part(key: String, json: String) -> Part {
    Part::from_value(key, Value::new(json).with_content_type("application/json"))
}

fn map_part(key: String, row: Vec<(String, String)>) -> Part {
    let fields = row
        .into_iter()
        .map(|(name, cell)| (name.into(), vec![Sibling::new(cell)]));
    Part::new(key, Content::Map(fields.collect()))
}
