//! Reading a user's text file.

use std::fs::File;
use std::io::{self, BufRead, BufReader, Read};
use std::path::Path;

use encoding_rs_io::DecodeReaderBytesBuilder;
use serde::de::DeserializeOwned;

use super::Failure;

/// Room for the largest value with every byte escaped.
const MAX_LINE: u64 = 128 << 20;

/// Opens the file, or for `None` and `-` the standard input.
pub(super) fn open(path: Option<&Path>) -> Result<Box<dyn Read>, Failure> {
    let Some(path) = path.filter(|path| *path != Path::new("-")) else {
        return Ok(Box::new(io::stdin()));
    };
    Ok(Box::new(File::open(path).map_err(|error| {
        Failure::Other(format!("cannot read {}: {error}", path.display()))
    })?))
}

pub(super) fn open_text(path: Option<&Path>) -> Result<impl BufRead + use<>, Failure> {
    Ok(as_text(open(path)?, None))
}

/// Drops a byte-order mark, and turns the UTF-16 that one announces into UTF-8.
pub(super) fn as_text<R: Read>(
    bytes: R,
    encoding: Option<&'static encoding_rs::Encoding>,
) -> impl BufRead + use<R> {
    BufReader::new(
        DecodeReaderBytesBuilder::new()
            .encoding(encoding)
            .bom_override(true)
            .utf8_passthru(true)
            .strip_bom(true)
            .build(bytes),
    )
}

/// Each line that is not blank, with its number.
pub(super) fn json_lines<T: DeserializeOwned>(
    mut text: impl BufRead,
) -> impl Iterator<Item = Result<(u64, T), Failure>> {
    let lines = (1..).map_while(move |number| {
        let mut line = Vec::new();
        let read = (&mut text).take(MAX_LINE).read_until(b'\n', &mut line);
        (!matches!(read, Ok(0))).then(|| read.map(|_| (number, line)))
    });
    lines
        .filter(|line| {
            !line
                .as_ref()
                .is_ok_and(|(_, line)| line.trim_ascii().is_empty())
        })
        .map(|line| {
            let (number, line) = line?;
            let value = serde_json::from_slice(&line).map_err(|error| {
                let cause = error.to_string();
                let cause = cause
                    .rsplit_once(" at line ")
                    .map_or(&cause[..], |(cause, _)| cause);
                Failure::Other(format!("line {number}, column {}: {cause}", error.column()))
            });
            Ok((number, value?))
        })
}
