//! `ringkv export`.

use std::ffi::OsString;
use std::io::{self, BufWriter, ErrorKind, Write};
use std::os::unix::ffi::OsStrExt;
use std::path::PathBuf;

use super::destination::Destination;
use super::format::Format;
use super::json_line::Line;
use super::part::Part;
use super::progress::Progress;
use super::reader;
use super::retry::reading_client;
use super::table_writer::TableWriter;
use crate::api::http::wire;
use crate::cli::failure::Failure;
use crate::cli::output::{emit, is_closed, say};
use crate::cli::remote::RemoteArgs;

#[derive(clap::Args)]
pub struct Export {
    /// Where to write [default: the standard output]
    #[arg(value_name = "FILE")]
    output: Option<PathBuf>,

    /// Only jsonl keeps types, siblings, expiry and bytes that are no text [default: by the file's
    /// name, or else jsonl]
    #[arg(long, value_enum, ignore_case = true)]
    format: Option<Format>,

    /// Begin CSV or TSV with a byte-order mark, which Excel needs to show accents
    #[arg(long)]
    bom: bool,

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
    if args.bom && format == Format::Jsonl {
        return Err(Failure::Usage("--bom is for CSV and TSV".into()));
    }
    let Some(path) = path else {
        return match write(&args, format, &mut Stdout).await {
            Err(_) if is_closed() => Ok(()),
            result => result,
        };
    };

    let mut file = Destination::open(path)?;
    write(&args, format, &mut file).await?;
    Ok(file.commit()?)
}

async fn write(args: &Export, format: Format, output: &mut dyn Write) -> Result<(), Failure> {
    let client = args.remote.remote()?.into_client();
    let name = args.remote.namespace();
    // The first read says why, if there is no such namespace or the token may not read it.
    let settings = client.namespaces().await?.remove(name).unwrap_or_default();
    let client = reading_client(&client, name, &settings);
    let prefix = args.prefix.as_deref().unwrap_or_default().as_bytes();
    let mut output = BufWriter::new(output);
    let mut progress = Progress::new("Keys read:", None);

    let keys = if format == Format::Jsonl {
        let write_line = async |part| {
            let line = Line::from(without_large_values(part)?);
            Ok(output.write_all(&wire::to_json(&line))?)
        };
        reader::read(&client, prefix, &mut progress, write_line).await?
    } else {
        let mut table = TableWriter::new()?;
        let add_row = async |part| table.add(without_large_values(part)?);
        let keys = reader::read(&client, prefix, &mut progress, add_row).await?;
        let delimiter = if format == Format::Tsv { b'\t' } else { b',' };
        if args.bom {
            output.write_all("\u{feff}".as_bytes())?;
        }
        table.finish(&mut output, delimiter)?;
        keys
    };
    drop(progress);
    output.flush()?;
    say(format_args!("Exported {keys} keys."));
    Ok(())
}

fn without_large_values(part: Part) -> Result<Part, Failure> {
    if part.large_values().next().is_none() {
        return Ok(part);
    }
    let key = String::from_utf8_lossy(&part.key);
    Err(Failure::Other(format!(
        "the value of {key:?} is over 16 MiB, which an export cannot hold; `ringkv backup` can"
    )))
}

/// The standard output. Writing fails once its reader has gone, which stops the export.
struct Stdout;

impl Write for Stdout {
    fn write(&mut self, bytes: &[u8]) -> io::Result<usize> {
        emit(bytes)?;
        if is_closed() {
            Err(ErrorKind::BrokenPipe.into())
        } else {
            Ok(bytes.len())
        }
    }

    fn flush(&mut self) -> io::Result<()> {
        Ok(())
    }
}
