//! Moving data in bulk: `backup`, `restore`, `import` and `export`.
//!
//! [`reader`] turns a namespace into a stream of [`part`]s, and [`writer`] turns such a stream into
//! writes. A backup and JSON Lines are two spellings of that stream, and [`rows`] of a table become one.

pub mod archive;
mod backup;
mod export;
mod import;
mod part;
mod reader;
mod rows;
mod writer;

use std::fs::File;
use std::path::Path;
use std::time::Duration;

pub(super) use backup::{Backup, Restore, backup, restore};
pub(super) use export::{Export, export};
pub(super) use import::{Import, import};
use indicatif::{ProgressBar, ProgressStyle};
use tempfile::NamedTempFile;
use tokio::time::Instant;

use super::Failure;
use super::output::say;
use crate::{Client, Code, Error, Options, Quorum};

#[derive(Clone, Copy, PartialEq, Eq, clap::ValueEnum)]
enum Format {
    Csv,
    Tsv,
    Jsonl,
}

impl Format {
    fn of(path: Option<&Path>) -> Option<Self> {
        match &path?.extension()?.to_str()?.to_ascii_lowercase()[..] {
            "csv" => Some(Self::Csv),
            "tsv" | "tab" => Some(Self::Tsv),
            "jsonl" | "ndjson" | "json" => Some(Self::Jsonl),
            _ => None,
        }
    }
}

/// A bar on a terminal, and elsewhere a line every few seconds.
struct Progress {
    bar: ProgressBar,
    told: Instant,
}

impl Progress {
    fn new(doing: &'static str, total: Option<u64>) -> Self {
        let template = if total.is_some() {
            "{msg} {bar:30} {human_pos}/{human_len}, {eta} left"
        } else {
            "{msg} {human_pos}, {elapsed}"
        };
        let style = ProgressStyle::with_template(template).expect("the templates are valid");
        Self {
            bar: total
                .map_or_else(ProgressBar::no_length, ProgressBar::new)
                .with_style(style)
                .with_message(doing),
            told: Instant::now(),
        }
    }

    fn advance(&mut self, count: usize) {
        self.bar.inc(count as u64);
        if self.bar.is_hidden() && self.told.elapsed() >= Duration::from_secs(3) {
            say(format_args!(
                "{} {}{}",
                self.bar.message(),
                self.bar.position(),
                self.bar
                    .length()
                    .map(|total| format!("/{total}"))
                    .unwrap_or_default()
            ));
            self.told = Instant::now();
        }
    }
}

impl Drop for Progress {
    fn drop(&mut self) {
        self.bar.finish_and_clear();
    }
}

/// Majorities, whatever the namespace says, so that all that was acknowledged by one is seen.
fn careful(client: &Client, namespace: &str) -> Client {
    let (majority, timeout) = (Some(Quorum::Majority), Some(Duration::from_secs(25)));
    client.namespace(namespace).with_options(Options {
        r: majority,
        w: majority,
        sloppy: Some(false),
        timeout,
        ttl: None,
    })
}

/// Tries again, for about half a minute, what a busy or changing cluster has refused without applying it.
async fn patiently<T>(request: impl AsyncFn() -> Result<T, Error>) -> Result<T, Error> {
    for pause in (0..8).map(|attempt| Duration::from_millis(100 << attempt)) {
        match request().await {
            Err(error) if is_passing(&error) => tokio::time::sleep(pause).await,
            result => return result,
        }
    }
    request().await
}

fn is_passing(error: &Error) -> bool {
    error.applied == crate::Applied::No
        && matches!(
            error.code,
            Code::Unavailable | Code::Overloaded | Code::DeadlinePassed
        )
}

/// A file that takes the place of `path` only once it is whole.
fn draft_of(path: &Path) -> Result<NamedTempFile, Failure> {
    if path.metadata().is_ok_and(|old| !old.is_file()) {
        return Err(Failure::Other(format!(
            "cannot write {}: it is no plain file",
            path.display()
        )));
    }
    NamedTempFile::with_prefix_in(".ringkv-", folder_of(path)).map_err(|cause| {
        Failure::Other(format!("cannot write {}: {}", path.display(), cause.kind()))
    })
}

fn publish(draft: NamedTempFile, path: &Path) -> std::io::Result<()> {
    draft.as_file().sync_all()?;
    draft.persist(path)?;
    File::open(folder_of(path))?.sync_all()
}

fn folder_of(path: &Path) -> &Path {
    path.parent()
        .filter(|parent| !parent.as_os_str().is_empty())
        .unwrap_or(Path::new("."))
}
