//! `ringkv restore`. It reads the file twice: to check all of it, and then to write it.

use std::collections::BTreeMap;
use std::fs::File;
use std::io::{self, BufReader, Seek};
use std::path::PathBuf;

use bytes::Bytes;

use super::archive::{self, ArchiveEntry};
use super::part::Part;
use super::progress::Progress;
use super::retry::majority_client;
use super::target::{IfPresent, check_takes_siblings};
use super::writer::{Counts, Writer};
use crate::cli::failure::Failure;
use crate::cli::output::{emit_json, say};
use crate::cli::remote::RemoteArgs;
use crate::cli::text_file::copy_of;
use crate::{Client, Error, NamespaceSettings, Page, Quorum, Selection, Storage, Ttl};

#[derive(clap::Args)]
#[command(after_help = "With --namespace, only that one is restored.")]
pub struct Restore {
    /// A backup, or - for the standard input
    file: PathBuf,

    /// Also put the backup's content in place of what its keys hold now
    #[arg(long)]
    overwrite: bool,

    #[command(flatten)]
    remote: RemoteArgs,
}

/// What a backup holds of the namespaces that are to be restored.
#[derive(Default)]
struct Contents {
    namespaces: Vec<(String, NamespaceSettings)>,
    part_count: u64,
    /// The first key with siblings in each namespace.
    with_siblings: BTreeMap<String, Bytes>,
}

impl Contents {
    /// Notes a part of the last namespace.
    fn add(&mut self, part: Part) {
        self.part_count += 1;
        if let Some((name, _)) = self.namespaces.last().filter(|_| part.has_siblings()) {
            self.with_siblings.entry(name.clone()).or_insert(part.key);
        }
    }
}

pub async fn restore(args: Restore) -> Result<(), Failure> {
    let file = args.open_file()?;
    let contents = args.check_file(&file)?;
    if contents.namespaces.is_empty() {
        return Err(Failure::Other("the backup has no such namespace".into()));
    }

    let client = args.remote.remote()?.into_client();
    for (name, key) in &contents.with_siblings {
        check_takes_siblings(&client, name, key).await?;
    }
    for (name, settings) in contents.namespaces {
        args.restore_settings(&client, &name, settings).await?;
    }
    let Counts { written, skipped } = args
        .restore_parts(&file, &client, contents.part_count)
        .await?;

    say(format_args!(
        "Restored {written} keys, and left {skipped} that are there already or have expired."
    ));
    if args.remote.json {
        emit_json(&serde_json::json!({ "written": written, "skipped": skipped }))?;
    }
    Ok(())
}

impl Restore {
    fn check_file(&self, file: &File) -> Result<Contents, Failure> {
        let mut progress = Progress::new("Keys checked:", None);
        let mut contents = Contents::default();
        let mut is_wanted = false;
        let mut archive = self.read_from_start(file)?;
        while let Some(block) = self.next_block(&mut archive)? {
            for entry in block {
                match entry {
                    ArchiveEntry::Namespace(name, settings) => {
                        is_wanted = self.wants(&name);
                        if is_wanted {
                            contents.namespaces.push((name, settings));
                        }
                    }
                    ArchiveEntry::Part(part) if is_wanted => contents.add(part),
                    ArchiveEntry::Part(_) => {}
                }
                progress.advance(1);
            }
        }
        Ok(contents)
    }

    /// A namespace that is in use keeps its own settings, unless they are to be overwritten.
    async fn restore_settings(
        &self,
        client: &Client,
        name: &str,
        mut settings: NamespaceSettings,
    ) -> Result<(), Error> {
        if let Some(current) = client.namespaces().await?.remove(name) {
            if settings.transactions != current.transactions {
                let kind = match current.transactions {
                    Some(true) => "has transactions, which it did not have",
                    _ => "lacks the transactions that it had",
                };
                say(format_args!(
                    "The namespace {name:?} {kind} in the backup. That never changes, so it keeps its own settings."
                ));
                return Ok(());
            }
            // An existing namespace keeps its N, so drop an R or W that is larger than that.
            let fits = |quorum: &Quorum| Some(quorum.of(0)) <= current.n.map(usize::from);
            settings.n = current.n;
            settings.r = settings.r.filter(fits);
            settings.w = settings.w.filter(fits);

            if settings == current {
                return Ok(());
            }
            if !self.overwrite && is_in_use(client, name, &current).await? {
                return Ok(());
            }
        }
        client.put_namespace(name, settings).await?;
        Ok(())
    }

    async fn restore_parts(
        &self,
        file: &File,
        client: &Client,
        part_count: u64,
    ) -> Result<Counts, Failure> {
        let if_present = if self.overwrite {
            IfPresent::Overwrite
        } else {
            IfPresent::Keep
        };
        let mut progress = Progress::new("Restoring", Some(part_count));
        let mut counts = Counts::default();
        // `None` within a namespace that is not wanted.
        let mut writer = None::<Writer>;

        let mut archive = self.read_from_start(file)?;
        while let Some(block) = self.next_block(&mut archive)? {
            for entry in block {
                match entry {
                    ArchiveEntry::Namespace(name, _) => {
                        if let Some(previous) = writer.take() {
                            counts += previous.finish().await?;
                        }
                        if self.wants(&name) {
                            // What had no expiry must not get the namespace's.
                            let client = majority_client(client, &name);
                            writer = Some(Writer::new(client, if_present, Some(Ttl::Forever)));
                        }
                    }
                    ArchiveEntry::Part(part) => {
                        if let Some(writer) = &mut writer {
                            writer.add(part).await?;
                            progress.advance(1);
                        }
                    }
                }
            }
        }
        if let Some(last) = writer {
            counts += last.finish().await?;
        }
        Ok(counts)
    }

    fn wants(&self, namespace: &str) -> bool {
        self.remote
            .namespace
            .as_ref()
            .is_none_or(|only| only == namespace)
    }

    fn open_file(&self) -> Result<File, Failure> {
        if self.file.as_os_str() == "-" || self.file.metadata().is_ok_and(|it| !it.is_file()) {
            return copy_of(&self.file);
        }
        File::open(&self.file).map_err(|cause| self.unreadable(cause))
    }

    fn read_from_start<'a>(
        &self,
        mut file: &'a File,
    ) -> Result<archive::Reader<BufReader<&'a File>>, Failure> {
        file.rewind()
            .and_then(|()| archive::Reader::new(BufReader::new(file)))
            .map_err(|cause| self.unreadable(cause))
    }

    fn next_block(
        &self,
        archive: &mut archive::Reader<BufReader<&File>>,
    ) -> Result<Option<Vec<ArchiveEntry>>, Failure> {
        let block = archive
            .next_block()
            .map_err(|cause| self.unreadable(cause))?;
        Ok((!block.is_empty()).then_some(block))
    }

    fn unreadable(&self, cause: io::Error) -> Failure {
        Failure::Other(format!("cannot restore {}: {cause}", self.file.display()))
    }
}

/// A memory namespace always counts as in use.
async fn is_in_use(
    client: &Client,
    name: &str,
    settings: &NamespaceSettings,
) -> Result<bool, Error> {
    if settings.storage != Some(Storage::Disk) {
        return Ok(true);
    }
    let first_key = Selection {
        limit: Some(1),
        ..Selection::default()
    };
    Ok(majority_client(client, name).scan(&first_key).await? != Page::default())
}
