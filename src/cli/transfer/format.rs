//! The text formats of `import` and `export`.

use std::path::Path;

#[derive(Clone, Copy, PartialEq, Eq, clap::ValueEnum)]
pub enum Format {
    Csv,
    Tsv,
    Jsonl,
}

impl Format {
    /// The format that the file's extension names, if any.
    pub fn of(path: Option<&Path>) -> Option<Self> {
        match &path?.extension()?.to_str()?.to_ascii_lowercase()[..] {
            "csv" => Some(Self::Csv),
            "tsv" | "tab" => Some(Self::Tsv),
            "jsonl" | "ndjson" | "json" => Some(Self::Jsonl),
            _ => None,
        }
    }
}
