//! The commands on keys of any type, and on whole namespaces.

use std::collections::{BTreeMap, BTreeSet};

use rand::seq::IndexedRandom;

use super::databases::namespace_for;
use super::scan::{parse_pattern, type_name};
use super::whole_key::WholeKey;
use crate::api::resp::listing::Listing;
use crate::api::resp::session::{Session, request_each};
use crate::api::resp::wire::{Args, Fault, OK, Outcome, Reply};
use crate::protocol::database_number;
use crate::protocol::{NamespaceSettings, Page, Request, Selection};
use crate::types::glob;

pub async fn delete(session: &Session, mut args: Args) -> Outcome {
    let distinct = Vec::from_iter(BTreeSet::from_iter(args.rest()));
    let existed = request_each(distinct, |key| async move { session.delete(&key).await }).await?;
    Ok(count_true(existed))
}

pub async fn exists(session: &Session, mut args: Args) -> Outcome {
    let exist = request_each(args.rest(), |key| async move { session.exists(&key).await }).await?;
    Ok(count_true(exist))
}

fn count_true(answers: Vec<bool>) -> Reply {
    answers.into_iter().filter(|&answer| answer).count().into()
}

pub async fn type_of(session: &Session, mut args: Args) -> Outcome {
    let summary = session.describe(&args.bytes()?).await?;
    let name = summary.holds.map_or("none", type_name);
    Ok(Reply::Status(name.into()))
}

/// `KEYS`.
pub async fn matching(session: &Session, mut args: Args) -> Outcome {
    let pattern = parse_pattern(&mut args)?;
    let selection = Selection::prefix(glob::prefix(&pattern));
    let items = Listing::keys(session, selection).all().await?;
    let keys = items.into_iter().map(|item| item.name);
    Ok(Reply::array(
        keys.filter(|key| glob::matches(&pattern, key)),
    ))
}

/// `RANDOMKEY` takes a key after a random hash or, if there is none, one from the first page.
pub async fn random(session: &Session, _: Args) -> Outcome {
    let scan = Request::ScanByHash {
        namespace: session.namespace.clone(),
        from: session.shared().env.random(),
        count: 1,
    };
    let mut items = session.request::<Page>(scan).await?.items;
    if items.is_empty() {
        items = Listing::keys(session, Selection::default())
            .at_least(1)
            .await?;
    }
    let chosen = items.choose(&mut session.rng());
    Ok(chosen.map(|item| item.name.clone()).into())
}

pub async fn flush(session: &Session, mut args: Args) -> Outcome {
    if !args.is_empty() {
        args.either("SYNC", "ASYNC")?;
        args.finish()?;
    }
    let mut namespaces = BTreeSet::from([session.namespace.clone()]);
    if args.command == "flushall" {
        // Spare the named namespaces, which may well belong to other applications.
        let all: BTreeMap<String, NamespaceSettings> = session.request(Request::Namespaces).await?;
        namespaces.extend(
            all.into_keys()
                .filter(|name| database_number(name).is_some()),
        );
    }

    for namespace in namespaces {
        // A flush is no part of any transaction.
        if session.is_past_first_level() && !session.is_isolated() {
            session.request::<i64>(Request::Flush { namespace }).await?;
            continue;
        }
        let session = &session.in_namespace(namespace);
        let mut keys = Listing::keys(session, Selection::default());
        while let Some(items) = keys.next_page().await? {
            request_each(
                items,
                |item| async move { session.delete(&item.name).await },
            )
            .await?;
        }
    }
    Ok(OK)
}

pub async fn copy(session: &Session, mut args: Args) -> Outcome {
    let from = args.bytes()?;
    let to = args.bytes()?;
    let mut replaces = false;
    let mut target = session.in_namespace(session.namespace.clone());
    while !args.is_empty() {
        if args.either("REPLACE", "DB")? {
            replaces = true;
        } else {
            let database = args.integer()?.to_string();
            target.namespace = namespace_for(session, database.as_bytes()).await?;
        }
    }
    if from == to && session.namespace == target.namespace {
        return Err(Fault::new("source and destination objects are the same"));
    }

    let Some((source, _)) = WholeKey::load(session, &from).await? else {
        return Ok(false.into());
    };
    if !replaces && target.exists(&to).await? {
        return Ok(false.into());
    }
    source.store(&target, &to).await?;
    Ok(true.into())
}
