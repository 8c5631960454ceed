//! Imports a live server, and keeps up with it until the operator switches.

use std::io;
use std::time::{Duration, SystemTime, UNIX_EPOCH};

use bytes::Bytes;
use futures_util::{FutureExt, StreamExt, TryStreamExt, stream};
use tokio::time::{Instant, sleep};

use super::link::{Link, Listener};
use super::mover::{Mover, RedisFlags};
use super::source::{Connection, Reply, Source, command, unexpected};
use super::stale::Stale;
use crate::api::resp::rdb::read_payload;
use crate::cli::failure::Failure;
use crate::cli::output::say;
use crate::cli::remote::RemoteArgs;
use crate::cli::signals::StopSignals;
use crate::cli::transfer::retry::with_retries;
use crate::cli::transfer::target::{IfPresent, Target, has_expired, system_clock};
use crate::protocol::MAX_KEY;
use crate::{Selection, Ttl};

const KEYS_AT_ONCE: usize = 1000;
const CONCURRENT_DELETES: usize = 32;
const IDLE_PAUSE: Duration = Duration::from_millis(20);
/// The server must take no write for so long after the last copy.
const QUIET: Duration = Duration::from_secs(1);
const REPORT_INTERVAL: Duration = Duration::from_secs(5);

/// Its calls to the server block, since nothing else runs meanwhile.
struct Follower<'a, 'b> {
    mover: &'a mut Mover<'b>,
    source: &'a Source,
    server: Connection,
    /// Redis 7 tells when a key expires, and earlier ones only in how long.
    has_expire_time: bool,
    /// How many times a key has been copied or deleted since the snapshot.
    changes: u64,
}

pub async fn import_server(
    url: &str,
    flags: &RedisFlags,
    remote: &RemoteArgs,
    ttl: Option<Ttl>,
    is_dry_run: bool,
) -> Result<(), Failure> {
    let source = Source::parse(url)?;
    let failed = |cause| source.failure(cause);
    let only_database = flags.database.or(source.database);
    let mut mover = Mover::new(remote, only_database, ttl, is_dry_run).await?;
    let mut server = source.connect().map_err(failed)?;
    if let Some(database @ 1..) = only_database {
        server
            .call(&["SELECT", &database.to_string()])
            .map_err(failed)?;
    }
    if info(&mut server, "cluster_enabled").map_err(failed)? == Some(1) {
        if flags.follow {
            return Err(Failure::Usage(
                "--follow does not work with Redis Cluster, whose keys can move between servers"
                    .into(),
            ));
        }
        say(
            "This server is part of a cluster, and has only some of its keys. Import each of its primaries.",
        );
    }
    if flags.follow && !flags.prune {
        check_is_empty(&mut mover).await?;
    }

    say(format_args!("Asking {} for a snapshot.", source.name));
    let (link, snapshot) = Link::open(&source).map_err(failed)?;
    if !flags.follow {
        drop(link);
        mover.import_file(&snapshot).await?;
        return mover.finish();
    }
    let listener = link.listen(&source).map_err(failed)?;
    mover.import_file(&snapshot).await?;
    drop(snapshot);

    let mut server = source.connect().map_err(failed)?;
    let mut follower = Follower {
        has_expire_time: server.call(&["PEXPIRETIME", ""]).is_ok(),
        mover: &mut mover,
        source: &source,
        server,
        changes: 0,
    };
    if flags.prune {
        follower.prune().await?;
    }
    follower.follow(&listener).await?;
    say(format_args!(
        "Copied {} changes after the snapshot.",
        follower.changes
    ));
    mover.finish()
}

/// To follow is to make the namespaces equal to the databases, and a flush would delete what else they hold.
async fn check_is_empty(mover: &mut Mover<'_>) -> Result<(), Failure> {
    for database in mover.existing_databases().await? {
        let client = mover.client_of(database).await?;
        let mut selection = Selection {
            limit: Some(1),
            ..Selection::default()
        };
        loop {
            let page = client.scan(&selection).await?;
            if !page.items.is_empty() {
                let (name, _) = client.scope();
                return Err(Failure::Other(format!(
                    "the namespace {name} has keys; with --prune, those that the server lacks are deleted"
                )));
            }
            let Some(cursor) = page.cursor else { break };
            selection.cursor = Some(cursor);
        }
    }
    Ok(())
}

impl Follower<'_, '_> {
    async fn follow(&mut self, listener: &Listener) -> Result<(), Failure> {
        let mut signals = StopSignals::new()?;
        say("The snapshot is in. To switch, stop the server's writers and press Ctrl-C.");
        let mut last_report = Instant::now();
        while signals.received().now_or_never().is_none() {
            let offset = self.copy_changes(listener).await?;
            if last_report.elapsed() >= REPORT_INTERVAL {
                let behind = self.server_offset()?.saturating_sub(offset);
                say(format_args!(
                    "Following, and {behind} bytes of commands behind."
                ));
                last_report = Instant::now();
            }
        }

        say("Copying what is left. Another Ctrl-C gives up.");
        let goal = self.server_offset()?;
        let catch_up = async {
            while self.copy_changes(listener).await? < goal {}
            Ok::<_, Failure>(())
        };
        tokio::select! {
            biased;
            caught_up = catch_up => caught_up?,
            () = signals.received() => return Err(Failure::Other("the copy is not complete".into())),
        }
        sleep(QUIET).await;
        // A server that has been shut down has no writers.
        let Ok(later) = listener.take() else {
            return Ok(());
        };
        if later.has_writes {
            return Err(Failure::Other(format!(
                "{} still takes writes, so the two differ; stop its writers, and run this again with --prune",
                self.source.name
            )));
        }
        self.copy(later).await
    }

    /// Returns how far into the server's commands the copy is complete.
    async fn copy_changes(&mut self, listener: &Listener) -> Result<u64, Failure> {
        let stale = listener.take().map_err(|it| self.source.failure(it))?;
        if stale.is_empty() {
            sleep(IDLE_PAUSE).await;
        }
        let offset = stale.offset;
        self.copy(stale).await?;
        listener.note_copied(offset);
        Ok(offset)
    }

    async fn copy(&mut self, stale: Stale) -> Result<(), Failure> {
        let Stale {
            keys,
            was_flushed,
            swapped,
            left_out,
            ..
        } = stale;
        for name in left_out {
            self.mover.leave_out(format!(
                "the effect of {name}, which names no key, after the snapshot"
            ));
        }
        if was_flushed {
            self.prune().await?;
        }
        for database in swapped {
            self.copy_database(database).await?;
        }
        for (database, keys) in keys {
            for keys in Vec::from_iter(keys).chunks(KEYS_AT_ONCE) {
                self.copy_keys(database, keys).await?;
            }
        }
        Ok(())
    }

    /// Makes these keys what they are on the server now.
    async fn copy_keys(&mut self, database: u64, keys: &[Bytes]) -> Result<(), Failure> {
        if !self.mover.wants(database) {
            return Ok(());
        }
        let failed = |cause| self.source.failure(cause);
        self.server
            .call(&["SELECT", &database.to_string()])
            .map_err(failed)?;
        let ask_expiry = if self.has_expire_time {
            "PEXPIRETIME"
        } else {
            "PTTL"
        };
        let asks = keys
            .iter()
            .flat_map(|key| ["DUMP", ask_expiry].map(|it| command(&[it.as_bytes(), key])));
        self.server
            .send(&Vec::from_iter(asks.flatten()))
            .map_err(failed)?;

        let mut parts = Vec::new();
        let mut gone = Vec::new();
        for key in keys {
            let dumped = self.read_dump().map_err(|it| self.source.failure(it))?;
            let live = dumped.filter(|&(_, expires)| !has_expired(expires, system_clock));
            let part = live.and_then(
                |(payload, expires)| match read_payload(&payload, u64::MAX) {
                    Ok(value) => self.mover.part_of(database, key.clone(), expires, value),
                    Err(cause) => {
                        self.mover.leave_out_key(database, key, &cause.to_string());
                        None
                    }
                },
            );
            match part {
                Some(part) => parts.push(part),
                None => gone.push(key.clone()),
            }
        }
        if self.mover.namespace_of(database).is_none() {
            return Ok(());
        }

        let mut writer = self.mover.writer(database).await?;
        for part in parts {
            writer.add(part).await?;
        }
        self.changes += writer.finish().await?.written + gone.len() as u64;
        self.delete(database, &gone).await
    }

    /// The payload and the expiry of the next key that was asked for, unless that is absent.
    fn read_dump(&mut self) -> io::Result<Option<(Bytes, Option<SystemTime>)>> {
        #[expect(
            clippy::disallowed_methods,
            reason = "a command lies outside the simulator"
        )]
        let base = if self.has_expire_time {
            UNIX_EPOCH
        } else {
            SystemTime::now()
        };
        match (
            self.server.read()?.checked()?,
            self.server.read()?.checked()?,
        ) {
            (Reply::Nil, _) | (_, Reply::Integer(-2)) => Ok(None),
            (Reply::Text(payload), Reply::Integer(millis)) => {
                let left = u64::try_from(millis).ok().map(Duration::from_millis);
                Ok(Some((payload, left.map(|it| base + it))))
            }
            _ => Err(unexpected()),
        }
    }

    async fn copy_database(&mut self, database: u64) -> Result<(), Failure> {
        let mut cursor = Bytes::from("0");
        loop {
            let mut scan = || {
                self.server.call(&["SELECT", &database.to_string()])?;
                self.server.call(&[b"SCAN", &cursor[..], b"COUNT", b"1000"])
            };
            let found = scan().map_err(|it| self.source.failure(it))?.texts();
            let (next, keys) = found
                .split_first()
                .ok_or_else(|| self.source.failure(unexpected()))?;
            self.copy_keys(database, keys).await?;
            if next == "0" {
                return Ok(());
            }
            cursor = next.clone();
        }
    }

    /// Deletes the keys that the server lacks.
    async fn prune(&mut self) -> Result<(), Failure> {
        for database in self.mover.existing_databases().await? {
            // A namespace whose number the server does not have is none of its copies.
            match self.server.call(&["SELECT", &database.to_string()]) {
                Err(cause) if cause.to_string().contains("out of range") => continue,
                selected => selected.map_err(|it| self.source.failure(it))?,
            };
            let client = self.mover.client_of(database).await?;
            let mut selection = Selection::default();
            loop {
                let page = with_retries(async || client.scan(&selection).await).await?;
                let keys = page.items.into_iter().map(|item| item.name).collect();
                let gone = self
                    .absent_among(keys)
                    .map_err(|it| self.source.failure(it))?;
                self.delete(database, &gone).await?;
                let Some(cursor) = page.cursor else { break };
                selection.cursor = Some(cursor);
            }
        }
        Ok(())
    }

    fn absent_among(&mut self, keys: Vec<Bytes>) -> io::Result<Vec<Bytes>> {
        let asks = keys.iter().flat_map(|key| command(&[b"EXISTS", &key[..]]));
        self.server.send(&Vec::from_iter(asks))?;
        let mut absent = Vec::new();
        for key in keys {
            if matches!(self.server.read()?.checked()?, Reply::Integer(0)) {
                absent.push(key);
            }
        }
        Ok(absent)
    }

    async fn delete(&mut self, database: u64, keys: &[Bytes]) -> Result<(), Failure> {
        let target = Target::new(
            self.mover.client_of(database).await?,
            IfPresent::Overwrite,
            None,
        );
        let possible = keys.iter().filter(|key| key.len() <= MAX_KEY);
        let deletes = stream::iter(possible).map(|key| target.delete(key));
        Ok(deletes
            .buffer_unordered(CONCURRENT_DELETES)
            .try_collect()
            .await?)
    }

    fn server_offset(&mut self) -> Result<u64, Failure> {
        let offset =
            info(&mut self.server, "master_repl_offset").and_then(|it| it.ok_or_else(unexpected));
        offset.map_err(|it| self.source.failure(it))
    }
}

/// A number that `INFO` gives.
fn info(server: &mut Connection, name: &str) -> io::Result<Option<u64>> {
    let text = server.call(&["INFO"])?.texts().concat();
    let text = String::from_utf8_lossy(&text);
    let mut fields = text.lines().filter_map(|line| line.split_once(':'));
    Ok(fields
        .find(|(it, _)| *it == name)
        .and_then(|(_, value)| value.parse().ok()))
}
