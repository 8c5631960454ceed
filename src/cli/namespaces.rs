//! `namespace create`, `list`, `show`, `set` and `drop`.

use bytes::Bytes;
use bytesize::ByteSize;
use http::Method;
use serde::de::DeserializeOwned;
use serde::de::value::{Error as WordError, StrDeserializer};

use super::Failure;
use super::output::{emit_json, emit_line, or_dash, table};
use super::remote::{PATIENCE, RemoteArgs, escape};
use crate::api::http::wire::{self, NamedSettings, Namespaces};
use crate::{Code, Conflicts, History, NamespaceSettings, Quorum, Storage, Ttl};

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
    /// Change the settings that are given
    Set(Settings),
    /// Drop a namespace and all its data
    Drop { name: String },
}

#[derive(clap::Args)]
struct Settings {
    name: String,

    /// Replicas of each key. It never changes [default: as in namespace `default`]
    #[arg(short, long)]
    n: Option<u8>,

    /// Replicas that must answer a read [default: quorum]
    #[arg(short, long, value_name = "QUORUM")]
    r: Option<Quorum>,

    /// Replicas that must have a write [default: quorum]
    #[arg(short, long, value_name = "QUORUM")]
    w: Option<Quorum>,

    /// Let other nodes stand in for replicas that are down [default: false]
    #[arg(long, num_args = 0..=1, default_missing_value = "true")]
    sloppy: Option<bool>,

    /// With false, a write is acknowledged before it is on disk [default: true]
    #[arg(long, num_args = 0..=1, default_missing_value = "true")]
    sync: Option<bool>,

    /// siblings keeps all concurrent writes, and latest only one [default: siblings]
    #[arg(long, value_parser = word::<Conflicts>)]
    conflicts: Option<Conflicts>,

    /// How long a write lives unless it says: a time, seconds, or none [default: none]
    #[arg(long)]
    ttl: Option<Ttl>,

    /// Earlier versions to keep: a count, a time such as 10d, or none [default: none]
    #[arg(long)]
    history: Option<History>,

    /// disk, or memory for a cache. It never changes [default: disk]
    #[arg(long, value_parser = word::<Storage>)]
    storage: Option<Storage>,

    /// What a memory namespace may hold on each node [default: 64MiB]
    #[arg(long, value_name = "SIZE")]
    max_bytes: Option<ByteSize>,
}

pub(super) async fn run(
    Args {
        action,
        remote: args,
    }: Args,
) -> Result<(), Failure> {
    let remote = args.remote()?;
    let path = |name: &str| format!("/v1/namespaces/{}", escape(name));
    let show = async |name: &str| {
        remote
            .ask::<NamespaceSettings>(Method::GET, &path(name), PATIENCE)
            .await
    };
    let put = async |Settings {
                         name,
                         n,
                         r,
                         w,
                         sloppy,
                         sync,
                         conflicts,
                         ttl,
                         history,
                         storage,
                         max_bytes,
                     }| {
        let max_bytes = max_bytes.map(|size| size.0);
        let asked = NamespaceSettings {
            n,
            r,
            w,
            sloppy,
            sync,
            conflicts,
            ttl,
            history,
            storage,
            max_bytes,
        };
        let settings = remote
            .tell(
                Method::PUT,
                &path(&name),
                wire::to_json(&asked).into(),
                PATIENCE,
            )
            .await?;
        Ok::<_, Failure>(NamedSettings { name, settings })
    };
    let one = match action {
        Action::Create(asked) => match show(&asked.name).await {
            Ok(_) => {
                return Err(Failure::Other(format!(
                    "{} exists already; `namespace set` changes it",
                    asked.name
                )));
            }
            Err(error) if error.code == Code::UnknownNamespace => put(asked).await?,
            Err(error) => return Err(error.into()),
        },
        Action::Set(asked) => {
            show(&asked.name).await?;
            put(asked).await?
        }
        Action::Show { name } => NamedSettings {
            settings: show(&name).await?,
            name,
        },
        Action::Drop { name } => {
            return Ok(remote
                .tell(Method::DELETE, &path(&name), Bytes::new(), PATIENCE)
                .await?);
        }
        Action::List => {
            let all: Namespaces = remote.ask(Method::GET, "/v1/namespaces", PATIENCE).await?;
            return Ok(if args.json {
                emit_json(&all)
            } else {
                emit_line(describe(all.items))
            }?);
        }
    };
    Ok(if args.json {
        emit_json(&one)
    } else {
        emit_line(describe(vec![one]))
    }?)
}

fn describe(namespaces: Vec<NamedSettings>) -> String {
    let row = |NamedSettings { name, settings: s }| {
        let conflicts = s.conflicts.map(|word| format!("{word:?}").to_lowercase());
        let storage = s.max_bytes.map_or("disk".into(), |limit| {
            format!("memory, {}", ByteSize(limit))
        });
        let (n, r, w) = (or_dash(s.n), or_dash(s.r), or_dash(s.w));
        [
            name,
            n,
            r,
            w,
            or_dash(s.sloppy),
            or_dash(s.sync),
            or_dash(conflicts),
            or_dash(s.ttl),
            or_dash(s.history),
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
pub(super) fn word<T: DeserializeOwned>(text: &str) -> Result<T, WordError> {
    T::deserialize(StrDeserializer::new(text))
}
