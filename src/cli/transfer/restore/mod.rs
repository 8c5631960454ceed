//! `ringkv restore`. It reads the file twice: to check all of it, and then to write it.
//!
//! | File | Job |
//! |---|---|
//! | [`mod@file`] | Reading the entries that are wanted |
//! | [`rules`] | What the operator has asked for |
//! | [`settings`] | What each namespace is to be |
//! | [`cluster_wide`] | Libraries of functions, and tokens |
//! | [`keys`] | Keys and their histories |
//! | [`indexes`] | The definitions of indexes |

mod cluster_wide;
mod file;
mod indexes;
mod keys;
mod rules;
mod settings;

use std::path::PathBuf;

use serde::Serialize;

pub use self::file::BackupFile;
use self::file::{BackedUpNamespace, Contents};
use self::keys::Restored;
pub use self::rules::Rules;
use super::target::{IfPresent, check_takes_siblings, siblings_error, system_clock};
use super::writer::Counts;
use crate::cli::failure::Failure;
use crate::cli::namespaces::SettingFlags;
use crate::cli::output::{emit_json, say};
use crate::cli::remote::RemoteArgs;
use crate::{Client, History, NamespaceSettings, Storage};

const NOT_INTO_MEMORY: &str = "a memory namespace cannot be restored into";

#[derive(clap::Args)]
#[command(after_help = "With --namespace, only that one is restored.")]
pub struct Restore {
    /// A backup, or - for the standard input
    file: PathBuf,

    /// Also put the backup's content in place of what its keys hold now, and its namespaces' settings in place of theirs
    #[arg(long)]
    overwrite: bool,

    /// Bring back the tokens too, also those that have been revoked since
    #[arg(long)]
    with_tokens: bool,

    /// Restore the namespace of --namespace under this name
    #[arg(long = "as", value_name = "NAME")]
    new_name: Option<String>,

    #[command(flatten)]
    remote: RemoteArgs,

    #[command(
        flatten,
        next_help_heading = "In place of the backup's settings, with --namespace"
    )]
    settings: SettingFlags,
}

pub async fn restore(args: Restore) -> Result<(), Failure> {
    let given = NamespaceSettings::from(&args.settings);
    args.check_flags(&given)?;
    let rules = Rules {
        if_present: if args.overwrite {
            IfPresent::Overwrite
        } else {
            IfPresent::Keep
        },
        with_tokens: args.with_tokens,
        given,
        clock: system_clock,
    };

    let only = args.remote.namespace.clone();
    let file = BackupFile::open(&args.file, only, args.new_name.clone())?;
    let contents = file.check()?;
    let client = args.remote.remote()?.into_client();
    let report = write(&client, &file, contents, &rules).await?;
    if args.remote.json {
        emit_json(&report)?;
    }
    if report.further_types > 0 {
        let cause = "all is restored but for the further types of the keys that are named above";
        return Err(Failure::Other(cause.into()));
    }
    Ok(())
}

/// How much of each kind a restore has written.
#[derive(Serialize)]
pub struct Report {
    written: u64,
    skipped: u64,
    versions: u64,
    indexes: u64,
    libraries: u64,
    tokens: u64,
    #[serde(skip)]
    further_types: u64,
}

/// Writes a backup that has been checked.
pub async fn write(
    client: &Client,
    file: &BackupFile<'_>,
    contents: Contents,
    rules: &Rules,
) -> Result<Report, Failure> {
    let (given, if_present) = (&rules.given, rules.if_present);
    let existing = client.namespaces().await?;
    for namespace in &contents.namespaces {
        let name = &namespace.name;
        if let Some(key) = &namespace.first_key_with_siblings {
            if given.transactions == Some(true) {
                return Err(siblings_error(name, key).into());
            }
            check_takes_siblings(client, name, key).await?;
        }
        let storage = existing.get(name).and_then(|it| it.storage);
        if storage == Some(Storage::Memory) && namespace.has_keys {
            return Err(Failure::Usage(format!(
                "{NOT_INTO_MEMORY}, so nothing was written; drop {name:?} first, or restore it --as another"
            )));
        }
    }
    let libraries = cluster_wide::missing_libraries(client, contents.libraries, if_present).await?;
    let tokens = if rules.with_tokens {
        cluster_wide::missing_tokens(client, contents.tokens).await?
    } else {
        Vec::new()
    };

    for namespace in &contents.namespaces {
        let mut backed_up = namespace.settings.clone();
        // It may have been lowered since those were put.
        let largest = namespace.largest.max(namespace.largest_earlier);
        backed_up.max_value = backed_up.max_value.max(largest);
        let wanted = settings::Wanted {
            backed_up,
            given,
            keeps_own: file.new_name().is_some(),
            if_present,
        };
        wanted.apply(client, &namespace.name).await?;
        if largest.is_some() {
            check_takes_largest(client, namespace).await?;
        }
    }
    let Restored {
        counts,
        versions,
        further_types,
    } = keys::restore(file, &contents.chunks, client, rules, contents.part_count).await?;
    let Counts { written, skipped } = counts;
    say(format_args!(
        "Restored {written} keys, and left {skipped} that are there already or have expired."
    ));
    let indexes = indexes::put_indexes(client, contents.indexes, if_present).await?;
    let libraries = cluster_wide::put_libraries(client, libraries).await?;
    // Last, since the first token locks out a client that has none.
    let tokens = cluster_wide::put_tokens(client, tokens).await?;

    let others = [
        (versions, "earlier versions"),
        (indexes, "indexes, which are built in the background"),
        (libraries, "libraries of functions"),
        (tokens, "tokens"),
    ];
    for (count, what) in others.into_iter().filter(|(count, _)| *count > 0) {
        say(format_args!("Restored {count} {what}."));
    }
    Ok(Report {
        written,
        skipped,
        versions,
        indexes,
        libraries,
        tokens,
        further_types,
    })
}

async fn check_takes_largest(
    client: &Client,
    namespace: &BackedUpNamespace,
) -> Result<(), Failure> {
    let name = &namespace.name;
    let settings = client.namespaces().await?.remove(name).unwrap_or_default();
    let keeps_history = settings.history != Some(History::Off);
    let earlier = namespace.largest_earlier.filter(|_| keeps_history);
    match namespace.largest.max(earlier) {
        Some(size) if settings.max_value < Some(size) => Err(Failure::Other(format!(
            "the namespace {name:?} takes no value of {size} bytes, as the backup has for it; no key was written"
        ))),
        _ => Ok(()),
    }
}

impl Restore {
    fn check_flags(&self, given: &NamespaceSettings) -> Result<(), Failure> {
        let changes_namespace = self.new_name.is_some() || *given != NamespaceSettings::default();
        let cause = match self.remote.namespace {
            None if changes_namespace => {
                "--as and settings are for one namespace; give --namespace"
            }
            Some(_) if self.with_tokens => {
                "tokens belong to a whole cluster; leave out --namespace"
            }
            _ if given.storage == Some(Storage::Memory) => NOT_INTO_MEMORY,
            _ => return Ok(()),
        };
        Err(Failure::Usage(cause.into()))
    }
}
