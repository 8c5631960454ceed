//! `import`. The whole file is checked before anything is written.

use std::collections::BTreeMap;
use std::fs::File;
use std::io::{self, BufRead, Seek};
use std::path::PathBuf;

use encoding_rs::Encoding;
use serde_json::value::RawValue;
use xxhash_rust::xxh3::{xxh3_64, xxh3_128};

use super::part::{Content, Line, Part, Stored};
use super::rows::{Table, at, unescape};
use super::writer::Writer;
use super::{Format, Progress, careful};
use crate::cli::Failure;
use crate::cli::output::{emit_json, say};
use crate::cli::remote::RemoteArgs;
use crate::cli::text_file::{as_text, json_lines, open};
use crate::{Ttl, Type, Value};

type Parts<'a> = Box<dyn Iterator<Item = Result<(u64, Part), Failure>> + 'a>;

#[derive(clap::Args)]
#[command(
    after_help = "Each row replaces what its key holds. Without --key, the file must be as `ringkv export` writes it."
)]
pub struct Import {
    /// CSV, TSV or JSON Lines, or - for the standard input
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

    /// What parts the cells [default: whichever of , ; | and tab does in the header]
    #[arg(long, value_name = "CHARACTER")]
    delimiter: Option<char>,

    /// Such as windows-1252 [default: UTF-8, or what a byte-order mark says]
    #[arg(long, value_parser = |name: &str| Encoding::for_label(name.as_bytes()).ok_or("no encoding has that name"))]
    encoding: Option<&'static Encoding>,

    /// Keep the names of columns as typed, and not in lower case
    #[arg(long)]
    keep_case: bool,

    /// Drop the apostrophe that `export` puts before a cell that a spreadsheet would run
    #[arg(long)]
    unescape: bool,

    /// How long the rows live [default: the namespace's]
    #[arg(long)]
    ttl: Option<Ttl>,

    /// Only check the file
    #[arg(long)]
    dry_run: bool,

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

/// Text and the names of columns, in turn.
#[derive(Clone)]
struct Template(Vec<String>);

pub async fn import(args: Import) -> Result<(), Failure> {
    // A copy, since it is read twice, and may be a pipe or change meanwhile.
    let mut copy = tempfile::tempfile()?;
    io::copy(&mut open(Some(&args.file))?, &mut copy)
        .map_err(|cause| Failure::Other(format!("cannot read {}: {cause}", args.file.display())))?;
    let (mut progress, mut rows, mut seen, mut last) = (
        Progress::new("Rows checked:", None),
        0,
        BTreeMap::new(),
        None,
    );
    let mut repeats = std::collections::BTreeSet::new();
    for part in args.parts(&copy)? {
        let (line, part) = part?;
        part.check().map_err(|cause| at(line, cause))?;
        let (key, content) = (
            xxh3_128(&part.key),
            xxh3_64(&rmp_serde::to_vec(&part).unwrap_or_default()),
        );
        // `export` writes a large collection on several lines.
        let continues = last.replace(key) == Some(key)
            && args.key.is_none()
            && part.content.holds() != Type::Value;
        match seen.insert(key, (line, content)).filter(|_| !continues) {
            Some((_, earlier)) if earlier == content => _ = repeats.insert(line),
            Some((first, _)) => {
                return Err(at(
                    line,
                    format!(
                        "the key {:?} is on line {first} too, with other content",
                        String::from_utf8_lossy(&part.key)
                    ),
                ));
            }
            None => {}
        }
        rows += 1;
        progress.advance(1);
    }
    let keys = seen.len();
    drop((progress, seen));
    if !args.dry_run {
        let client = careful(
            &args.remote.remote()?.into_client(),
            args.remote.namespace(),
        );
        let (mut writer, mut progress) = (
            Writer::new(client, true, args.ttl),
            Progress::new("Importing", Some(rows)),
        );
        for part in args.parts(&copy)? {
            let (line, part) = part?;
            if !repeats.contains(&line) {
                writer.add(part).await?;
            }
            progress.advance(1);
        }
        writer.flush().await?;
    }
    say(format_args!(
        "{} {keys} keys.",
        if args.dry_run {
            "This was a dry run. The file is sound, and has"
        } else {
            "Imported"
        }
    ));
    if args.remote.json {
        emit_json(&serde_json::json!({ "keys": keys }))?;
    }
    Ok(())
}

impl Import {
    fn parts<'a>(&'a self, mut file: &'a File) -> Result<Parts<'a>, Failure> {
        let open = move || {
            let mut file = file;
            file.rewind()?;
            Ok::<_, Failure>(as_text(file, self.encoding))
        };
        file.rewind()?;
        let start = open()?.fill_buf()?.trim_ascii_start().to_vec();
        if start.starts_with(b"PK\x03\x04") || start.starts_with(b"\xd0\xcf\x11\xe0") {
            return Err(Failure::Other(
                "this is a workbook or an archive, and no text; save it as CSV".into(),
            ));
        }
        let is_json = self
            .format
            .or(Format::of(Some(&self.file)))
            .map_or(start.starts_with(b"{"), |format| format == Format::Jsonl);
        if is_json && start.starts_with(b"[") {
            return Err(Failure::Other("this is one JSON array, and not JSON Lines with an object on each line; `jq -c '.[]'` converts it".into()));
        }
        Ok(match (&self.key, is_json) {
            (Some(template), true) => Box::new(json_lines::<Box<RawValue>>(open()?).map(|line| {
                line.and_then(|(line, json)| {
                    self.of_object(template, &json)
                        .map(|part| (line, part))
                        .map_err(|cause| at(line, cause))
                })
            })),
            (None, true) => Box::new(json_lines::<Line>(open()?).map(|line| {
                match line {
                    Ok((line, json)) => Part::try_from(json)
                        .map(|part| (line, part))
                        .map_err(|error| at(line, error.detail)),
                    Err(Failure::Other(cause)) => Err(Failure::Other(format!(
                        "{cause:.200}. For rows of your own, give --key"
                    ))),
                    Err(failure) => Err(failure),
                }
            })),
            (template, false) => {
                let template = template
                    .clone()
                    .unwrap_or(Template(vec![String::new(), "key".into()]));
                let delimiter = self.delimiter.map(|character| {
                    u8::try_from(character)
                        .ok()
                        .filter(u8::is_ascii)
                        .ok_or(Failure::Usage("--delimiter must be ASCII".into()))
                });
                let mut table = Table::open(
                    open,
                    &Vec::from_iter(template.columns()),
                    delimiter.transpose()?,
                    self.keep_case,
                )?;
                Box::new(std::iter::from_fn(move || {
                    let row = table.next_row().transpose()?;
                    Some(row.and_then(|(line, cells)| {
                        self.of_row(&template, &table.columns, cells)
                            .map(|part| (line, part))
                            .map_err(|cause| at(line, cause))
                    }))
                }))
            }
        })
    }

    fn of_row(
        &self,
        template: &Template,
        columns: &[String],
        cells: Vec<String>,
    ) -> Result<Part, String> {
        let mut row: Vec<_> = columns
            .iter()
            .cloned()
            .zip(cells)
            .filter(|(name, _)| !name.is_empty())
            .collect();
        if self.unescape {
            row.iter_mut()
                .flat_map(|(name, cell)| [name, cell])
                .for_each(unescape);
        }
        let key = template.fill(&row)?;
        if self.key.is_none() {
            row.retain(|(name, _)| !name.eq_ignore_ascii_case("key"));
        }
        let member = |(name, cell): &(String, String)| {
            format!(
                "{}:{}",
                serde_json::Value::from(&name[..]),
                serde_json::Value::from(&cell[..])
            )
        };
        Ok(match (&row[..], self.shape) {
            (_, Shape::Map) => as_map(key, row),
            ([(name, cell)], _) if self.key.is_none() && name.eq_ignore_ascii_case("value") => {
                Part::plain(key.into(), cell.clone().into())
            }
            _ => as_json(
                key,
                format!("{{{}}}", Vec::from_iter(row.iter().map(member)).join(",")),
            ),
        })
    }

    /// Numbers stay as they are spelled.
    fn of_object(&self, template: &Template, json: &RawValue) -> Result<Part, String> {
        let members: BTreeMap<String, &RawValue> =
            serde_json::from_str(json.get()).map_err(|_| "this is no JSON object")?;
        let text = |raw: &RawValue| {
            serde_json::from_str(raw.get()).unwrap_or_else(|_| Some(raw.get().to_owned()))
        };
        let row: Vec<_> = members
            .into_iter()
            .filter_map(|(name, raw)| Some((name, text(raw)?)))
            .collect();
        let key = template.fill(&row)?;
        Ok(if self.shape == Shape::Map {
            as_map(key, row)
        } else {
            as_json(key, json.get().into())
        })
    }
}

fn as_json(key: String, json: String) -> Part {
    Part::plain(
        key.into(),
        Value::new(json).with_content_type("application/json"),
    )
}

fn as_map(key: String, row: Vec<(String, String)>) -> Part {
    let fields = row.into_iter().map(|(name, cell)| {
        (
            name.into(),
            vec![Stored {
                value: cell.into(),
                expires: None,
            }],
        )
    });
    Part {
        key: key.into(),
        expires: None,
        content: Content::Map(fields.collect()),
    }
}

impl Template {
    fn parse(text: &str) -> Result<Self, &'static str> {
        let braces: String = text.matches(['{', '}']).collect();
        let template = Self(text.split(['{', '}']).map(String::from).collect());
        let is_sound = !braces.is_empty()
            && braces == "{}".repeat(braces.len() / 2)
            && template.columns().all(|name| !name.is_empty());
        is_sound
            .then_some(template)
            .ok_or("it must name a column in braces, as in customer:{id}")
    }

    fn columns(&self) -> impl Iterator<Item = &str> {
        self.0.iter().skip(1).step_by(2).map(|name| name.trim())
    }

    fn fill(&self, row: &[(String, String)]) -> Result<String, String> {
        let cell = |name: &str| {
            let named = row.iter().find(|(column, _)| column == name).or_else(|| {
                row.iter()
                    .find(|(column, _)| column.to_lowercase() == name.to_lowercase())
            });
            named
                .map(|(_, cell)| &cell[..])
                .filter(|cell| !cell.trim().is_empty())
                .ok_or_else(|| format!("there is no {name} for the key"))
        };
        self.0
            .iter()
            .enumerate()
            .map(|(index, piece)| {
                if index % 2 == 0 {
                    Ok(&piece[..])
                } else {
                    cell(piece.trim())
                }
            })
            .collect()
    }
}
