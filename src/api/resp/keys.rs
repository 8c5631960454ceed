//! The commands on keys of any type, and on whole namespaces.

use std::collections::{BTreeMap, BTreeSet};

use bytes::Bytes;
use rand::seq::IndexedRandom;

use super::args::{Args, shown};
use super::content::Content;
use super::glob;
use super::reply::{Fault, OK, Outcome, Reply};
use super::server::{namespace_for, number_of};
use super::session::{Session, for_each};
use crate::NamespaceSettings;
use crate::protocol::{Page, Request, Selection, Type};

const TYPE_NAMES: [(Type, &str); 6] = [
    (Type::Value, "string"),
    (Type::Map, "hash"),
    (Type::Set, "set"),
    (Type::List, "list"),
    (Type::SortedSet, "zset"),
    (Type::Counter, "counter"),
];

/// The arguments of `SCAN` and its kin.
#[derive(Default)]
pub(super) struct Scan {
    cursor: u64,
    count: usize,
    pattern: Option<Bytes>,
    holds: Option<String>,
    pub wants_names_only: bool,
}

impl Scan {
    pub fn cursor(args: &mut Args) -> Outcome<u64> {
        str::from_utf8(&args.bytes()?)
            .ok()
            .and_then(|text| text.parse().ok())
            .ok_or_else(|| Fault::new("invalid cursor"))
    }

    pub fn parse(cursor: u64, mut args: Args) -> Outcome<Self> {
        let mut scan = Self {
            cursor,
            count: 10,
            ..Self::default()
        };
        while let Some(option) = args.option() {
            match (&option[..], args.command) {
                ("MATCH", _) => scan.pattern = Some(pattern(args.bytes()?)?),
                ("COUNT", _) => {
                    scan.count = args
                        .integer()?
                        .try_into()
                        .ok()
                        .filter(|&count| count > 0)
                        .ok_or(Fault::SYNTAX)?
                }
                ("TYPE", "scan") => scan.holds = Some(shown(&args.bytes()?).to_lowercase()),
                ("NOVALUES", "hscan") | ("NOSCORES", "zscan") => scan.wants_names_only = true,
                _ => return Err(Fault::SYNTAX),
            }
        }
        Ok(scan)
    }

    pub fn selection(&self) -> Selection {
        Selection::prefix(glob::prefix(self.pattern.as_deref().unwrap_or_default()))
    }

    /// A collection comes whole in the first reply, as a small one does in Redis.
    pub fn reply(
        &self,
        cursor: Option<String>,
        found: impl IntoIterator<Item = (Bytes, Option<Reply>)>,
    ) -> Reply {
        let found = found.into_iter().filter(|(name, _)| {
            self.pattern
                .as_ref()
                .is_none_or(|pattern| glob::matches(pattern, name))
        });
        let items = found
            .flat_map(|(name, value)| [Some(name.into()), value.filter(|_| !self.wants_names_only)])
            .flatten();
        Reply::Array(vec![
            cursor.unwrap_or("0".into()).into(),
            Reply::array(items),
        ])
    }
}

pub(super) async fn delete(session: &Session, mut args: Args) -> Outcome {
    let deleted = for_each(
        Vec::from_iter(BTreeSet::from_iter(args.rest())),
        |key| async move { session.delete(&key).await },
    )
    .await?;
    Ok(deleted
        .into_iter()
        .filter(|&existed| existed)
        .count()
        .into())
}

pub(super) async fn exists(session: &Session, mut args: Args) -> Outcome {
    let found = for_each(
        args.rest(),
        |key| async move { session.describe(&key).await },
    )
    .await?;
    Ok(found
        .iter()
        .filter_map(|summary| summary.holds)
        .count()
        .into())
}

pub(super) async fn type_of(session: &Session, mut args: Args) -> Outcome {
    Ok(Reply::Status(
        session
            .describe(&args.bytes()?)
            .await?
            .holds
            .map_or("none", name_of)
            .into(),
    ))
}

pub(super) async fn scan(session: &Session, mut args: Args) -> Outcome {
    let scan = Scan::parse(Scan::cursor(&mut args)?, args)?;
    if let Some(unknown) = scan
        .holds
        .as_ref()
        .filter(|holds| *holds != "stream" && !TYPE_NAMES.iter().any(|(_, name)| name == holds))
    {
        return Err(Fault::new(format_args!("unknown type name '{unknown}'")));
    }
    // A prefix that few keys have is found in one step, however many others there are.
    let mut narrow = Some(Selection {
        limit: Some(scan.count.clamp(100, 10_000)),
        ..scan.selection()
    });
    let first = if scan.cursor == 0 {
        session.page(None, &mut narrow).await?
    } else {
        None
    };
    let Page { items, cursor } = match first.filter(|_| narrow.is_none()) {
        Some(items) => Page {
            items,
            cursor: None,
        },
        None => {
            session
                .ask(Request::ScanByHash {
                    namespace: session.namespace.clone(),
                    from: scan.cursor,
                    count: scan.count,
                })
                .await?
        }
    };
    let wanted = items.into_iter().filter(|item| {
        scan.holds
            .as_ref()
            .is_none_or(|holds| holds == name_of(item.holds))
    });
    Ok(scan.reply(cursor, wanted.map(|item| (item.name, None))))
}

pub(super) async fn keys(session: &Session, mut args: Args) -> Outcome {
    let pattern = pattern(args.bytes()?)?;
    let all = session
        .gather(None, Selection::prefix(glob::prefix(&pattern)), usize::MAX)
        .await?;
    Ok(Reply::array(
        all.into_iter()
            .map(|item| item.name)
            .filter(|key| glob::matches(&pattern, key)),
    ))
}

#[expect(
    clippy::disallowed_methods,
    reason = "this protocol lies outside the simulator"
)]
pub(super) async fn random(session: &Session, _: Args) -> Outcome {
    let Page { mut items, .. } = session
        .ask(Request::ScanByHash {
            namespace: session.namespace.clone(),
            from: rand::random(),
            count: 1,
        })
        .await?;
    if items.is_empty() {
        items = session.gather(None, Selection::default(), 1).await?;
    }
    Ok(items
        .choose(&mut rand::rng())
        .map(|item| item.name.clone())
        .into())
}

pub(super) async fn size(session: &Session, _: Args) -> Outcome {
    session.count(None).await
}

pub(super) async fn flush(session: &Session, mut args: Args) -> Outcome {
    if args.len() > 0 {
        args.either("SYNC", "ASYNC").and(args.finish())?;
    }
    let mut names = BTreeSet::from([session.namespace.clone()]);
    if args.command == "flushall" {
        // Named namespaces are no Redis databases, and may well be other applications'.
        let all: BTreeMap<String, NamespaceSettings> = session.ask(Request::Namespaces).await?;
        names.extend(all.into_keys().filter(|name| number_of(name).is_some()));
    }
    for name in names {
        let (session, mut selection) = (&session.within(name), Some(Selection::default()));
        while let Some(items) = session.page(None, &mut selection).await? {
            for_each(
                items,
                |item| async move { session.delete(&item.name).await },
            )
            .await?;
        }
    }
    Ok(OK)
}

pub(super) async fn rename(session: &Session, mut args: Args) -> Outcome {
    let (from, to, only_new) = (args.bytes()?, args.bytes()?, args.command == "renamenx");
    let (content, ttl) = Content::load(session, &from)
        .await?
        .ok_or_else(|| Fault::new("no such key"))?;
    let moves = from != to && !(only_new && session.describe(&to).await?.holds.is_some());
    if moves {
        content.store(session, &to, Some(ttl)).await?;
        session.delete(&from).await?;
    }
    Ok(if only_new { moves.into() } else { OK })
}

pub(super) async fn copy(session: &Session, mut args: Args) -> Outcome {
    let (from, to, mut replaces, mut target) = (
        args.bytes()?,
        args.bytes()?,
        false,
        session.within(session.namespace.clone()),
    );
    while args.len() > 0 {
        match args.either("REPLACE", "DB")? {
            true => replaces = true,
            false => {
                target.namespace =
                    namespace_for(session, args.integer()?.to_string().as_bytes()).await?
            }
        }
    }
    if (&from, &session.namespace) == (&to, &target.namespace) {
        return Err(Fault::new("source and destination objects are the same"));
    }
    match Content::load(session, &from).await? {
        Some((content, ttl)) if replaces || target.describe(&to).await?.holds.is_none() => content
            .store(&target, &to, Some(ttl))
            .await
            .map(|()| true.into()),
        _ => Ok(false.into()),
    }
}

fn name_of(holds: Type) -> &'static str {
    TYPE_NAMES
        .iter()
        .find(|(known, _)| *known == holds)
        .map_or("unknown", |(_, name)| name)
}

/// Matching costs the pattern's length for each byte of each key.
fn pattern(pattern: Bytes) -> Outcome<Bytes> {
    Some(pattern)
        .filter(|pattern| pattern.len() <= 1024)
        .ok_or_else(|| Fault::new("a pattern has at most 1,024 bytes"))
}
