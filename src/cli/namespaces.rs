//! `namespace create`, `list`, `show`, `set` and `drop`.

use bytesize::ByteSize;
use http::Method;
use serde::de::DeserializeOwned;
use serde::de::value::{Error as ParseError, StrDeserializer};

use super::failure::Failure;
use super::membership::{ChangeFlags, change_ring};
use super::output::{emit_json, emit_line, or_dash, say, table};
use super::remote::{RESPONSE_TIMEOUT, Remote, RemoteArgs, escape};
use crate::api::http::wire::{self, NamedSettings, Namespaces};
use crate::protocol::{QuorumSetting, RegionCounts};
use crate::{Changes, Code, Conflicts, Error, History, NamespaceSettings, Storage, Ttl};

#[derive(clap::Args)]
pub(super) struct Args {
    #[command(subcommand)]
    action: Action,

    #[command(flatten)]
    remote: RemoteArgs,
}

#[derive(clap::Subcommand)]
enum Action {
    /// Create a namespace
    Create(Settings),
    /// Print every namespace with its settings
    List,
    /// Print one namespace's settings
    Show { name: String },
    /// Change the settings that are given. Another --n or --regions is a ring change, which this follows
    Set {
        #[command(flatten)]
        settings: Settings,
        #[command(flatten)]
        change: ChangeFlags,
    },
    /// Drop a namespace and all its data
    Drop { name: String },
}

#[derive(clap::Args)]
struct Settings {
    name: String,

    #[command(flatten)]
    flags: SettingFlags,
}

#[derive(clap::Args)]
pub(super) struct SettingFlags {
    /// Replicas of each key [default: as in namespace `default`]
    #[arg(short, long)]
    n: Option<u8>,

    /// Replicas in each region, such as eu=3,us=3, or none for the home region alone [default: none]
    #[arg(long, value_name = "COUNTS")]
    regions: Option<RegionCounts>,

    /// Replicas that must answer a read [default: quorum]
    #[arg(short, long, value_name = "QUORUM")]
    r: Option<QuorumSetting>,

    /// Replicas that must have a write [default: quorum]
    #[arg(short, long, value_name = "QUORUM")]
    w: Option<QuorumSetting>,

    /// Let fallback nodes take the place of replicas that are down [default: false]
    #[arg(long, num_args = 0..=1, default_missing_value = "true")]
    sloppy: Option<bool>,

    /// With false, a write is acknowledged before it is on disk [default: true]
    #[arg(long, num_args = 0..=1, default_missing_value = "true")]
    sync: Option<bool>,

    /// siblings keeps all concurrent writes, and latest only one [default: siblings]
    #[arg(long, value_parser = parse_enum::<Conflicts>)]
    conflicts: Option<Conflicts>,

    /// How long a write lives unless it says: a time, seconds, or none [default: none]
    #[arg(long)]
    ttl: Option<Ttl>,

    /// Earlier versions to keep: a count, a time such as 10d, or none [default: none]
    #[arg(long)]
    history: Option<History>,

    /// disk, or memory for a cache. It never changes [default: disk]
    #[arg(long, value_parser = parse_enum::<Storage>)]
    storage: Option<Storage>,

    /// What a memory namespace may hold on each node [default: 64MiB]
    #[arg(long, value_name = "SIZE")]
    max_bytes: Option<ByteSize>,

    /// Make every request strictly serializable, and allow transactions. It never changes
    #[arg(long)]
    transactions: bool,

    /// How long to keep a feed of changes: a time such as 24h, or none [default: none]
    #[arg(long, value_name = "TIME")]
    changes: Option<Changes>,

    /// The largest value, up to 1GiB [default: 16MiB]
    #[arg(long, value_name = "SIZE")]
    max_value: Option<ByteSize>,
}

impl From<&SettingFlags> for NamespaceSettings {
    fn from(given: &SettingFlags) -> Self {
        let settings = Self {
            n: given.n,
            regions: given.regions.clone().map(|it| it.0),
            sloppy: given.sloppy,
            sync: given.sync,
            conflicts: given.conflicts,
            ttl: given.ttl,
            history: given.history,
            storage: given.storage,
            max_bytes: given.max_bytes.map(|size| size.0),
            transactions: given.transactions.then_some(true),
            changes: given.changes,
            max_value: given.max_value.map(|size| size.0),
            ..Self::default()
        };
        settings.with_quorums(given.r, given.w)
    }
}

pub(super) async fn run(args: Args) -> Result<(), Failure> {
    let remote = args.remote.remote()?;
    let namespace = match args.action {
        Action::Create(settings) => match fetch(&remote, &settings.name).await {
            Ok(_) => {
                let name = settings.name;
                return Err(Failure::Other(format!(
                    "{name} exists already; `namespace set` changes it"
                )));
            }
            Err(error) if error.code == Code::UnknownNamespace => {
                put(&remote, &settings.name, &(&settings.flags).into()).await?
            }
            Err(error) => return Err(error.into()),
        },
        Action::Set { settings, change } => {
            set(&remote, settings, &change, args.remote.json).await?
        }
        Action::Show { name } => {
            let settings = fetch(&remote, &name).await?;
            NamedSettings { name, settings }
        }
        Action::Drop { name } => {
            return Ok(remote
                .fetch_json(Method::DELETE, &path(&name), RESPONSE_TIMEOUT)
                .await?);
        }
        Action::List => {
            let all: Namespaces = remote
                .fetch_json(Method::GET, "/v1/namespaces", RESPONSE_TIMEOUT)
                .await?;
            if args.remote.json {
                emit_json(&all)?;
            } else {
                emit_line(describe(all.items))?;
            }
            return Ok(());
        }
    };

    if args.remote.json {
        emit_json(&namespace)?;
    } else {
        emit_line(describe(vec![namespace]))?;
    }
    Ok(())
}

fn path(name: &str) -> String {
    format!("/v1/namespaces/{}", escape(name))
}

async fn fetch(remote: &Remote, name: &str) -> Result<NamespaceSettings, Error> {
    remote
        .fetch_json(Method::GET, &path(name), RESPONSE_TIMEOUT)
        .await
}

/// Creates or changes a namespace, and returns all its settings.
async fn put(
    remote: &Remote,
    name: &str,
    settings: &NamespaceSettings,
) -> Result<NamedSettings, Error> {
    let body = wire::to_json(settings);
    let settings = remote
        .send_json(Method::PUT, &path(name), body.into(), RESPONSE_TIMEOUT)
        .await?;
    let name = name.to_owned();
    Ok(NamedSettings { name, settings })
}

/// Changes an existing namespace. A PUT alone would create one whose name was mistyped.
async fn set(
    remote: &Remote,
    given: Settings,
    change: &ChangeFlags,
    json: bool,
) -> Result<NamedSettings, Failure> {
    let Settings { name, flags } = given;
    let before = fetch(remote, &name).await?;
    let mut query = String::new();
    if let Some(n) = flags
        .n
        .filter(|&n| before.n != Some(n) || flags.regions.is_some())
    {
        query += &format!("n={n}&");
    }
    if let Some(regions) = &flags.regions {
        query += &format!("regions={}&", escape(&regions.to_string()));
    }
    let others = NamespaceSettings {
        n: None,
        regions: None,
        ..(&flags).into()
    };

    // A count of replicas to wait for must fit N all along, so one that is too high for now is set afterwards.
    let quorums = [flags.r, flags.w].into_iter().flatten();
    let comes_first = quorums.into_iter().all(|it| it.fits(before.n.unwrap_or(0)));
    let put_others = async |is_due: bool| {
        if is_due && !change.dry_run {
            put(remote, &name, &others).await?;
        }
        Ok::<_, Error>(())
    };
    put_others(comes_first).await?;
    if !query.is_empty() {
        let route = format!("replicas?namespace={}&{query}", escape(&name));
        change_ring(remote, &route, change, json).await?;
    } else if change.dry_run {
        say("This was a dry run, and no replica would move.");
    }
    put_others(!comes_first).await?;
    if change.dry_run {
        say("The settings stay as they are:");
    }
    let settings = fetch(remote, &name).await?;
    Ok(NamedSettings { name, settings })
}

fn describe(namespaces: Vec<NamedSettings>) -> String {
    let row = |NamedSettings { name, settings }: NamedSettings| {
        let conflicts = settings
            .conflicts
            .map(|word| format!("{word:?}").to_lowercase());
        let mut storage = match (settings.max_bytes, settings.transactions) {
            (Some(limit), _) => format!("memory, {}", ByteSize(limit)),
            (None, Some(true)) => "disk, transactions".into(),
            (None, _) => "disk".into(),
        };
        if let Some(kept_for) = settings.changes {
            storage += &format!(", changes {kept_for}");
        }
        if let Some(size) = settings.max_value {
            storage += &format!(", values to {}", ByteSize(size));
        }
        let regions = settings
            .regions
            .clone()
            .map(|it| format!(" ({})", RegionCounts(it)));
        [
            name,
            or_dash(settings.n) + &regions.unwrap_or_default(),
            or_dash(settings.read_quorum()),
            or_dash(settings.write_quorum()),
            or_dash(settings.sloppy),
            or_dash(settings.sync),
            or_dash(conflicts),
            or_dash(settings.ttl),
            or_dash(settings.history),
            storage,
        ]
    };
    table(
        [
            "NAME",
            "N",
            "R",
            "W",
            "SLOPPY",
            "SYNC",
            "CONFLICTS",
            "TTL",
            "HISTORY",
            "STORAGE",
        ],
        namespaces.into_iter().map(row),
    )
}

/// Reads a flag's value as the JSON API spells it.
pub(super) fn parse_enum<T: DeserializeOwned>(text: &str) -> Result<T, ParseError> {
    T::deserialize(StrDeserializer::new(text))
}
