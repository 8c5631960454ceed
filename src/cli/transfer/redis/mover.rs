//! Writes the keys of Redis databases to their namespaces, and lists what cannot be carried.

use std::collections::BTreeSet;
use std::fs::File;
use std::io::{self, BufReader, Seek};
use std::time::SystemTime;

use bytes::Bytes;
use jiff::Timestamp;

use crate::api::resp::rdb::{Decoded, FileItem, FileReader};
use crate::api::resp::{DATABASES, parse_library};
use crate::cli::failure::Failure;
use crate::cli::output::{emit_json, say};
use crate::cli::remote::RemoteArgs;
use crate::cli::transfer::part::Part;
use crate::cli::transfer::progress::Progress;
use crate::cli::transfer::retry::majority_client;
use crate::cli::transfer::target::IfPresent;
use crate::cli::transfer::writer::{Counts, Writer};
use crate::protocol::Request;
use crate::{Client, NamespaceSettings, Ttl};

#[derive(clap::Args)]
#[command(next_help_heading = "From Redis")]
pub struct RedisFlags {
    /// Only this database, into --namespace [default: 0 into --namespace, and any other N into dbN]
    #[arg(long, value_name = "N")]
    pub database: Option<u64>,

    /// Keep up with the server until Ctrl-C, and then copy what is left
    #[arg(long, conflicts_with_all = ["dry_run", "ttl"])]
    pub follow: bool,

    /// Let --follow begin with namespaces that have keys, and delete those that the server lacks
    #[arg(long, requires = "follow")]
    pub prune: bool,
}

pub struct Mover<'a> {
    remote: &'a RemoteArgs,
    client: Client,
    only_database: Option<u64>,
    /// For the keys that have no expiry.
    ttl: Ttl,
    is_dry_run: bool,
    counts: Counts,
    /// The namespaces that are known to exist.
    ready: BTreeSet<String>,
    /// What has been listed as not carried.
    left_out: BTreeSet<String>,
}

impl<'a> Mover<'a> {
    /// Fails unless the namespace exists.
    pub async fn new(
        remote: &'a RemoteArgs,
        only_database: Option<u64>,
        ttl: Option<Ttl>,
        is_dry_run: bool,
    ) -> Result<Self, Failure> {
        let mut mover = Self {
            remote,
            client: remote.remote()?.into_client(),
            only_database,
            ttl: ttl.unwrap_or(Ttl::Forever),
            is_dry_run,
            counts: Counts::default(),
            ready: BTreeSet::new(),
            left_out: BTreeSet::new(),
        };
        if !is_dry_run {
            mover.client_of(only_database.unwrap_or(0)).await?;
        }
        Ok(mover)
    }

    /// Reads the file twice: to check all of it, and then to write it.
    pub async fn import_file(&mut self, file: &File) -> Result<(), Failure> {
        let keys = self.check(file)?;
        if self.is_dry_run {
            self.counts.written = keys;
            return Ok(());
        }
        let written = self.write(file, keys).await;
        written
            .inspect_err(|_| say("Only part of the snapshot is in. It is safe to run this again."))
    }

    async fn write(&mut self, file: &File, keys: u64) -> Result<(), Failure> {
        let mut progress = Progress::new("Importing", Some(keys));
        let mut reader = open(file)?;
        let mut open_writer: Option<(u64, Writer)> = None;
        while let Some(item) = reader.next_item().map_err(damaged)? {
            match item {
                FileItem::Key {
                    database,
                    key,
                    expires,
                    value,
                } => {
                    let Some(part) = self.part_of(database, key, expires, value) else {
                        continue;
                    };
                    if let Some((_, writer)) = open_writer.take_if(|(open, _)| *open != database) {
                        self.counts += writer.finish().await?;
                    }
                    let (_, writer) = match &mut open_writer {
                        Some(open) => open,
                        None => open_writer.insert((database, self.writer(database).await?)),
                    };
                    writer.add(part).await?;
                    progress.advance(1);
                }
                FileItem::Library(text) => self.put_library(&text).await,
                FileItem::LeftOut(_) => {}
            }
        }
        if let Some((_, writer)) = open_writer {
            self.counts += writer.finish().await?;
        }
        Ok(())
    }

    /// Fails if anything was not carried.
    pub fn finish(self) -> Result<(), Failure> {
        let Counts { written, skipped } = self.counts;
        if skipped > 0 {
            say(format_args!(
                "Skipped {skipped} keys that have expired or hold nothing."
            ));
        }
        if self.is_dry_run {
            say(format_args!(
                "This was a dry run. The snapshot is sound, and has {written} keys to import."
            ));
        } else {
            say(format_args!("Imported {written} keys."));
        }
        if self.remote.json {
            emit_json(&serde_json::json!({ "keys": written, "left_out": self.left_out }))?;
        }
        match self.left_out.len() {
            0 => Ok(()),
            count => Err(Failure::Other(format!(
                "{count} of the source's items could not be carried, as listed above"
            ))),
        }
    }

    /// Returns how many keys are to be written.
    fn check(&mut self, file: &File) -> Result<u64, Failure> {
        let mut progress = Progress::new("Keys checked:", None);
        let mut reader = open(file)?;
        let (mut keys, mut unwanted) = (0, 0);
        while let Some(item) = reader.next_item().map_err(damaged)? {
            match item {
                FileItem::Key {
                    database,
                    key,
                    expires,
                    value,
                } => {
                    unwanted += u64::from(!self.wants(database));
                    keys += u64::from(self.part_of(database, key, expires, value).is_some());
                    progress.advance(1);
                }
                FileItem::Library(_) => {}
                FileItem::LeftOut(what) => self.leave_out(what),
            }
        }
        if unwanted > 0 {
            say(format_args!(
                "Passing over {unwanted} keys of other databases."
            ));
        }
        Ok(keys)
    }

    async fn put_library(&mut self, text: &Bytes) {
        let outcome = match parse_library(text) {
            Ok((name, library)) => {
                let library = Some(library);
                let stored = self
                    .client
                    .call(Request::PutLibrary { name, library })
                    .await;
                stored.map(drop).map_err(|error| error.detail)
            }
            Err(cause) => Err(cause),
        };
        if let Err(cause) = outcome {
            let header =
                String::from_utf8_lossy(text.split(|&it| it == b'\n').next().unwrap_or_default());
            self.leave_out(format!("the library of functions {header:.100}: {cause}"));
        }
    }
}

/// What following a server needs too.
impl Mover<'_> {
    pub(super) fn wants(&self, database: u64) -> bool {
        self.only_database.is_none_or(|only| only == database)
    }

    /// `None` unless the database is wanted, and has one.
    pub(super) fn namespace_of(&self, database: u64) -> Option<String> {
        match database {
            _ if !self.wants(database) => None,
            _ if database == self.only_database.unwrap_or(0) => {
                Some(self.remote.namespace().into())
            }
            _ => (database < DATABASES as u64).then(|| format!("db{database}")),
        }
    }

    /// The wanted databases whose namespaces exist.
    pub(super) async fn existing_databases(&self) -> Result<Vec<u64>, Failure> {
        let existing = self.client.namespaces().await?;
        let all = BTreeSet::from_iter((0..DATABASES as u64).chain(self.only_database));
        let exists = |&database: &u64| {
            self.namespace_of(database)
                .is_some_and(|it| existing.contains_key(&it))
        };
        Ok(all.into_iter().filter(exists).collect())
    }

    /// A missing `dbN` is created, of the same kind as the main namespace.
    pub(super) async fn client_of(&mut self, database: u64) -> Result<Client, Failure> {
        let name = self.namespace_of(database).unwrap_or_default();
        if !self.ready.contains(&name) {
            let main = self.remote.namespace().to_owned();
            let main: NamespaceSettings =
                self.client.ask(Request::Namespace { name: main }).await?;
            if name == self.remote.namespace() && database != self.only_database.unwrap_or(0) {
                return Err(Failure::Usage(format!(
                    "databases 0 and {database} would both go to {name}; give --database"
                )));
            }
            if !self.client.namespaces().await?.contains_key(&name) {
                let settings = NamespaceSettings {
                    transactions: main.transactions,
                    ..NamespaceSettings::default()
                };
                let name = name.clone();
                self.client
                    .call(Request::PutNamespace { name, settings })
                    .await?;
            }
            self.ready.insert(name.clone());
        }
        Ok(majority_client(&self.client, &name))
    }

    pub(super) async fn writer(&mut self, database: u64) -> Result<Writer, Failure> {
        Ok(Writer::new(
            self.client_of(database).await?,
            IfPresent::Overwrite,
            Some(self.ttl),
        ))
    }

    /// `None` if the key is not wanted, or cannot be carried.
    pub(super) fn part_of(
        &mut self,
        database: u64,
        key: Bytes,
        expires: Option<SystemTime>,
        value: Decoded,
    ) -> Option<Part> {
        if !self.wants(database) {
            return None;
        }
        if self.namespace_of(database).is_none() {
            self.leave_out(format!(
                "database {database}, since numbers end at {}; give --database",
                DATABASES - 1
            ));
            return None;
        }
        if let Some(what) = value.left_out {
            self.leave_out_key(database, &key, &what);
        }
        if expires.is_some_and(|it| Timestamp::try_from(it).is_err()) {
            self.leave_out_key(database, &key, "its expiry, which is cut to the year 9999");
        }
        let part = Part::new(key, value.content?).expiring(expires);
        if let Err(cause) = part.check_limits() {
            self.leave_out_key(database, &part.key, &cause);
            return None;
        }
        Some(part)
    }

    pub(super) fn leave_out_key(&mut self, database: u64, key: &[u8], what: &str) {
        let key = key.escape_ascii().to_string();
        self.leave_out(format!("key \"{key:.200}\" of database {database}: {what}"));
    }

    pub(super) fn leave_out(&mut self, what: String) {
        if !self.left_out.contains(&what) {
            say(format_args!("Not carried: {what}"));
            self.left_out.insert(what);
        }
    }
}

fn open(mut file: &File) -> Result<FileReader<BufReader<&File>>, Failure> {
    file.rewind()?;
    FileReader::new(BufReader::new(file)).map_err(damaged)
}

fn damaged(cause: io::Error) -> Failure {
    Failure::Other(match cause.kind() {
        io::ErrorKind::UnexpectedEof => "the RDB file is cut short, so nothing was written".into(),
        _ => format!("the RDB file cannot be read, so nothing was written: {cause}"),
    })
}
