//! Reading a user's text file.

use std::fs::File;
use std::io::{self, BufRead, BufReader, Read};
use std::path::Path;

use encoding_rs_io::DecodeReaderBytesBuilder;
use serde::de::DeserializeOwned;

use super::failure::Failure;

/// Room for the largest value with every byte escaped.
const MAX_LINE: u64 = 128 << 20;

/// Opens the file, or for `None` and `-` the standard input.
pub(super) fn open(path: Option<&Path>) -> Result<Box<dyn Read>, Failure> {
    let Some(path) = path.filter(|path| *path != Path::new("-")) else {
        return Ok(Box::new(io::stdin()));
    };
    let file = File::open(path)
        .map_err(|error| Failure::Other(format!("cannot read {}: {error}", path.display())))?;
    Ok(Box::new(file))
}

/// A copy that can be read several times, which a pipe cannot.
pub(super) fn copy_of(path: &Path) -> Result<File, Failure> {
    let mut copy = tempfile::tempfile()?;
    io::copy(&mut open(Some(path))?, &mut copy).map_err(|cause| {
        Failure::Other(format!(
            "cannot copy {} to a temporary file: {cause}",
            path.display()
        ))
    })?;
    Ok(copy)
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

/// Parses each line that is not blank, and gives it with its number.
pub(super) fn json_lines<T: DeserializeOwned>(
    mut text: impl BufRead,
) -> impl Iterator<Item = Result<(u64, T), Failure>> {
    let mut number = 0;
    std::iter::from_fn(move || {
        loop {
            number += 1;
            let mut line = Vec::new();
            match (&mut text).take(MAX_LINE).read_until(b'\n', &mut line) {
                Ok(0) => return None,
                Ok(_) if line.trim_ascii().is_empty() => {}
                Ok(_) => return Some(parse_line(number, &line).map(|value| (number, value))),
                Err(error) => return Some(Err(error.into())),
            }
        }
    })
}

fn parse_line<T: DeserializeOwned>(number: u64, line: &[u8]) -> Result<T, Failure> {
    serde_json::from_slice(line).map_err(|error| {
        // serde_json ends its message with a position, whose line is not the file's.
        let message = error.to_string();
        let cause = message
            .rsplit_once(" at line ")
            .map_or(&message[..], |(cause, _)| cause);
        Failure::Other(format!("line {number}, column {}: {cause}", error.column()))
    })
}
