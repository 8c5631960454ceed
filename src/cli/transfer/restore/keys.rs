//! Writes the keys of a backup, and after them their histories.

use bytes::Bytes;

use super::file::BackupFile;
use super::rules::Rules;
use crate::cli::failure::Failure;
use crate::cli::output::say;
use crate::cli::transfer::archive::ArchiveEntry;
use crate::cli::transfer::history;
use crate::cli::transfer::large::BackedUpChunks;
use crate::cli::transfer::part::{HistoryPart, Part};
use crate::cli::transfer::progress::Progress;
use crate::cli::transfer::retry::majority_client;
use crate::cli::transfer::writer::{Counts, Writer};
use crate::protocol::Request;
use crate::{Client, Error, History, NamespaceSettings, Ttl, Type};

const MAX_BUFFERED_HISTORY: usize = 4 << 20;

#[derive(Default)]
pub struct Restored {
    pub counts: Counts,
    /// How many earlier versions were added.
    pub versions: u64,
    /// How many types were left out of keys that had several.
    pub further_types: u64,
}

/// The namespace that is being restored into.
struct Filling {
    name: String,
    client: Client,
    writer: Writer,
    chunks: BackedUpChunks,
    keeps_history: bool,
    history: Vec<HistoryPart>,
    history_bytes: usize,
    versions: u64,
    /// The key of the last part, and its types so far.
    last_key: (Bytes, Vec<Type>),
    further_types: u64,
}

pub async fn restore(
    file: &BackupFile<'_>,
    chunks: &BackedUpChunks,
    client: &Client,
    rules: &Rules,
    part_count: u64,
) -> Result<Restored, Failure> {
    let mut progress = Progress::new("Restoring", Some(part_count));
    let mut restored = Restored::default();
    let mut filling = None::<Filling>;

    let mut entries = file.entries()?;
    while let Some(entry) = entries.next()? {
        match (entry, &mut filling) {
            (ArchiveEntry::Namespace(name, backed_up), _) => {
                let next = Filling::begin(client, chunks, &name, &backed_up, rules).await?;
                if let Some(previous) = filling.replace(next) {
                    previous.finish(&mut restored).await?;
                }
            }
            (ArchiveEntry::Part(part), Some(filling)) => {
                filling.add(part).await?;
                progress.advance(1);
            }
            (ArchiveEntry::History(part), Some(filling)) => filling.add_history(part).await?,
            _ => {}
        }
    }
    if let Some(last) = filling {
        last.finish(&mut restored).await?;
    }
    Ok(restored)
}

impl Filling {
    async fn begin(
        client: &Client,
        chunks: &BackedUpChunks,
        name: &str,
        backed_up: &NamespaceSettings,
        rules: &Rules,
    ) -> Result<Self, Error> {
        let has_history = |settings: &NamespaceSettings| settings.history != Some(History::Off);
        let keeps_history =
            has_history(&client.ask(Request::Namespace { name: name.into() }).await?);
        if has_history(backed_up) && !keeps_history {
            say(format_args!(
                "The namespace {name:?} keeps no history, so earlier versions are left out."
            ));
        }
        let client = majority_client(client, name);
        Ok(Self {
            // What had no expiry must not get the namespace's.
            writer: Writer::new(client.clone(), rules.if_present, Some(Ttl::Forever))
                .with_clock(rules.clock)
                .with_chunks(chunks.clone()),
            chunks: chunks.clone(),
            client,
            keeps_history,
            history: Vec::new(),
            history_bytes: 0,
            versions: 0,
            name: name.into(),
            last_key: Default::default(),
            further_types: 0,
        })
    }

    async fn add(&mut self, mut part: Part) -> Result<(), Error> {
        if self.leaves_out(&part) {
            return Ok(());
        }
        if !self.keeps_history {
            part.content.forget_times();
        }
        self.writer.add(part).await
    }

    /// Only a race gives a key several types, and no request can. So the first is restored, and the others are named.
    fn leaves_out(&mut self, part: &Part) -> bool {
        let holds = part.content.holds();
        let (key, types) = &mut self.last_key;
        if *key != part.key {
            *key = part.key.clone();
            types.clear();
        }
        if !types.contains(&holds) {
            types.push(holds);
            if types.len() > 1 {
                self.further_types += 1;
                say(format_args!(
                    "\"{}\" in {} was created as a {:?} and as a {holds:?} at once. The {holds:?} is left out.",
                    key.escape_ascii(),
                    self.name,
                    types[0]
                ));
            }
        }
        holds != types[0]
    }

    async fn add_history(&mut self, part: HistoryPart) -> Result<(), Error> {
        if self.keeps_history {
            self.history_bytes += part.weight();
            self.history.push(part);
        }
        if self.history_bytes >= MAX_BUFFERED_HISTORY {
            self.flush().await?;
        }
        Ok(())
    }

    async fn flush(&mut self) -> Result<(), Error> {
        self.writer.flush().await?;
        self.history_bytes = 0;
        self.versions += history::write(
            &self.client,
            &self.chunks,
            std::mem::take(&mut self.history),
        )
        .await?;
        Ok(())
    }

    async fn finish(mut self, restored: &mut Restored) -> Result<(), Error> {
        self.flush().await?;
        restored.counts += self.writer.finish().await?;
        restored.versions += self.versions;
        restored.further_types += self.further_types;
        Ok(())
    }
}
