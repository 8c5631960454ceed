//! `ringkv backup`.

use std::collections::BTreeMap;
use std::io::{self, IsTerminal, Write};
use std::path::PathBuf;

use bytes::Bytes;

use super::archive::{self, ArchiveEntry};
use super::destination::Destination;
use super::part::HistoryPart;
use super::progress::Progress;
use super::retry::reading_client;
use super::{history, large, reader};
use crate::cli::failure::Failure;
use crate::cli::output::{emit_json, say};
use crate::cli::remote::RemoteArgs;
use crate::protocol::{Library, Limits, Request, Response, StoredToken};
use crate::{Client, Code, Error, History, Storage};

/// The histories of so many values and fields are read together.
const SUBJECTS_AT_ONCE: usize = 256;

#[derive(clap::Args)]
#[command(
    after_help = "It holds all that the token may read, or only the namespace of --namespace."
)]
pub struct Backup {
    /// Where to write, or - for the standard output
    file: PathBuf,

    /// Fail if the tokens cannot be backed up, which takes an admin's rights
    #[arg(long, conflicts_with = "namespace")]
    with_tokens: bool,

    #[command(flatten)]
    remote: RemoteArgs,
}

/// What a backup is to hold.
#[derive(Default)]
pub struct Scope {
    pub only_namespace: Option<String>,
    pub needs_tokens: bool,
}

pub struct BackedUp {
    namespaces: Vec<String>,
    keys: u64,
    /// The keys whose values lack chunks.
    left_out: u64,
}

pub async fn backup(args: Backup) -> Result<(), Failure> {
    let Backup { file, remote, .. } = &args;
    if file.as_os_str() == "-" && (remote.json || io::stdout().is_terminal()) {
        let cause =
            "`backup -` needs the standard output to itself: redirect that, and leave out --json";
        return Err(Failure::Usage(cause.into()));
    }
    let client = remote.remote()?.into_client();
    let scope = Scope {
        only_namespace: remote.namespace.clone(),
        needs_tokens: args.with_tokens,
    };
    let (destination, backed_up) = write(&client, &scope, || Destination::open(file)).await?;
    destination.commit()?;

    let BackedUp {
        namespaces, keys, ..
    } = &backed_up;
    say(format_args!(
        "Backed up {keys} keys of {} to {}.",
        namespaces.join(", "),
        file.display()
    ));
    if remote.json {
        emit_json(&serde_json::json!({ "keys": keys, "namespaces": namespaces }))?;
    }
    backed_up.check_is_whole()
}

/// Writes a backup to the file that `open` gives, which it calls once there is something to back up.
pub async fn write<W: Write>(
    client: &Client,
    scope: &Scope,
    open: impl FnOnce() -> Result<W, Failure>,
) -> Result<(W, BackedUp), Failure> {
    check_limits(client).await?;
    let only = scope.only_namespace.as_ref();
    let mut namespaces = client.namespaces().await?;
    namespaces.retain(|name, _| only.is_none_or(|only| only == name));
    if namespaces.is_empty() {
        return Err(Failure::Other(
            "there is no such namespace, or the token may not read it".into(),
        ));
    }
    let mut backed_up = BackedUp {
        namespaces: namespaces.keys().cloned().collect(),
        keys: 0,
        left_out: 0,
    };

    let mut archive = archive::Writer::new(open()?)?;
    if only.is_none() {
        add_libraries_and_tokens(&mut archive, client, scope.needs_tokens).await?;
    }
    let mut progress = Progress::new("Keys read:", None);
    for (name, settings) in namespaces {
        // Of a memory namespace, only the settings are kept.
        let is_on_disk = settings.storage == Some(Storage::Disk);
        let keeps_history = settings.history != Some(History::Off);
        let client = reading_client(client, &name, &settings);
        archive.add(ArchiveEntry::Namespace(name.clone(), settings))?;
        if is_on_disk {
            add_indexes(&mut archive, &client).await?;
            let mut lost = Vec::new();
            backed_up.keys += add_keys(
                &mut archive,
                &client,
                keeps_history,
                &mut progress,
                &mut lost,
            )
            .await?;
            for key in lost.iter().map(|it| String::from_utf8_lossy(it)) {
                say(format_args!(
                    "{key:?} in {name} is left out, since a chunk of its value is lost."
                ));
                backed_up.keys -= 1;
                backed_up.left_out += 1;
            }
        }
    }
    Ok((archive.finish()?, backed_up))
}

impl BackedUp {
    pub fn check_is_whole(&self) -> Result<(), Failure> {
        match self.left_out {
            0 => Ok(()),
            count => Err(Failure::Other(format!(
                "the backup is written, but lacks {count} keys"
            ))),
        }
    }
}

/// A part of a map would pass for all of it, and `restore --overwrite` would delete the rest.
async fn check_limits(client: &Client) -> Result<(), Failure> {
    let Limits { prefix, families } = match client.ask(Request::Limits).await {
        // Release 1 has none.
        Err(error) if error.code == Code::BadRequest => return Ok(()),
        limits => limits?,
    };
    if !families.is_empty() {
        let cause =
            "a token that is limited to families cannot make a backup, which holds whole maps";
        return Err(Failure::Other(cause.into()));
    }
    if !prefix.is_empty() {
        say(format_args!(
            "The backup has only the keys that begin with {prefix:?}, as the token has."
        ));
    }
    Ok(())
}

async fn add_libraries_and_tokens(
    archive: &mut archive::Writer<impl Write>,
    client: &Client,
    needs_tokens: bool,
) -> Result<(), Failure> {
    let libraries: Option<BTreeMap<String, Library>> =
        ask_if_allowed(client, Request::Libraries, "libraries of functions").await?;
    for (name, library) in libraries.into_iter().flatten() {
        archive.add(ArchiveEntry::Library(name, library))?;
    }

    let tokens: Option<Vec<StoredToken>> = if needs_tokens {
        Some(client.ask(Request::StoredTokens).await?)
    } else {
        ask_if_allowed(client, Request::StoredTokens, "tokens").await?
    };
    if let Some(tokens) = tokens {
        archive.add(ArchiveEntry::Tokens(tokens))?;
    }
    Ok(())
}

async fn add_indexes(
    archive: &mut archive::Writer<impl Write>,
    client: &Client,
) -> Result<(), Failure> {
    let indexes = match client.index_statuses(None, false).await {
        // Release 1 has none.
        Err(error) if error.code == Code::BadRequest => return Ok(()),
        indexes => indexes?,
    };
    for (name, status) in indexes {
        archive.add(ArchiveEntry::Index(name, status.definition))?;
    }
    Ok(())
}

/// Says so if `what` is left out.
async fn ask_if_allowed<T>(
    client: &Client,
    request: Request,
    what: &str,
) -> Result<Option<T>, Error>
where
    T: TryFrom<Response, Error = Error>,
{
    let cause = match client.ask(request).await {
        Err(error) if error.code == Code::Forbidden => error.detail,
        Err(error) if error.code == Code::BadRequest => "the node is of release 1".into(),
        answer => return answer.map(Some),
    };
    say(format_args!("The backup leaves out the {what}: {cause}."));
    Ok(None)
}

/// Returns how many keys there were. Those that lack chunks are left out, and added to `lost`.
async fn add_keys<W: Write>(
    archive: &mut archive::Writer<W>,
    client: &Client,
    keeps_history: bool,
    progress: &mut Progress,
    lost: &mut Vec<Bytes>,
) -> Result<u64, Failure> {
    let add_history = async |archive: &mut archive::Writer<W>, subjects| {
        let add = async |mut part: HistoryPart| {
            for version in std::mem::take(&mut part.versions) {
                match large::add_chunks(archive, client, &version.value).await? {
                    large::Chunks::Added => part.versions.push(version),
                    // It has left the history.
                    large::Chunks::Replaced => {}
                    large::Chunks::Lost => say(format_args!(
                        "warning: an earlier version of \"{}\" is left out, since a chunk of it is lost.",
                        part.of.key.escape_ascii()
                    )),
                }
            }
            Ok(archive.add(ArchiveEntry::History(part))?)
        };
        history::read(client, subjects, add).await
    };
    let mut subjects = Vec::new();
    let add_part = async |part| {
        let Some(part) = large::add_chunks_of(archive, client, part, lost).await? else {
            return Ok(());
        };
        if keeps_history {
            subjects.extend(history::subjects_in(&part));
        }
        archive.add(ArchiveEntry::Part(part))?;
        if subjects.len() >= SUBJECTS_AT_ONCE {
            add_history(archive, std::mem::take(&mut subjects)).await?;
        }
        Ok(())
    };
    let keys = reader::read(client, b"", progress, add_part).await?;
    add_history(archive, subjects).await?;
    Ok(keys)
}
