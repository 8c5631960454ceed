//! Serves the requests that wait for a key. Only their looks at it are admitted and counted as requests.

use std::collections::BTreeSet;
use std::sync::Arc;
use std::time::Duration;

use bytes::Bytes;
use tokio::time::Instant;

use super::requests::DataService;
use crate::cluster::require_level_2;
use crate::coordinator::Waiter;
use crate::env::Env;
use crate::protocol::{
    KeyOp, KeyRequest, MAX_ITEMS, MAX_TIMEOUT, Options, Response, Type, Until, Wait, WallTime,
    check_wait,
};
use crate::types::{Keyspace, Scope};
use crate::{Code, Error};

/// How long a client keeps its place at the head of the line, for the pop that it is about to send.
const TURN: Duration = Duration::from_millis(250);
/// The least that a waiter sleeps for a value which is about to expire, by a clock that may be another node's.
const EXPIRY_PAUSE: Duration = Duration::from_millis(2);

pub(super) async fn new_waiter(
    keyspace: &Arc<Keyspace>,
    namespace: &str,
    keys: &[Bytes],
    pops_from: Option<Type>,
) -> Result<Waiter, Error> {
    let scope = Scope::new(keyspace, namespace, &Options::default())?;
    scope.require_disk("waiting")?;
    let coordinator = keyspace.coordinator();
    require_level_2(coordinator.cluster(), scope.view(), "waiting").await?;
    if keys.len() > MAX_ITEMS {
        let detail = format!("a client waits for at most {MAX_ITEMS} keys");
        return Err(Error::new(Code::TooLarge, detail));
    }
    coordinator.waiter(scope.namespace().id, keys, pops_from)
}

pub(super) async fn wait(data: &DataService, wait: Wait) -> Result<Response, Error> {
    let (op, pops_from) = match wait.until {
        Until::Differs(_) => (KeyOp::Get, None),
        Until::HasItems(of) => (KeyOp::Describe, Some(of)),
    };
    let keyspace = data.keyspace();
    let env = keyspace.coordinator().env();
    let end = env.now() + check_wait(wait.at_most)?;
    let keys = std::slice::from_ref(&wait.key);
    let mut waiter = new_waiter(keyspace, &wait.namespace, keys, pops_from).await?;
    let look = KeyRequest {
        namespace: wait.namespace,
        key: wait.key,
        field: wait.field,
        op,
        options: wait.options,
    };

    let mut has_waited = false;
    loop {
        waiter.arm().await;
        if !waiter.has_turn() && env.now() < end {
            has_waited = true;
            waiter.sleep(Some(end)).await?;
            continue;
        }
        let found = data.key(look.clone()).await;
        let mut until = end;
        match &found {
            Ok(response) if is_met(&wait.until, response) => {
                if pops_from.is_some() {
                    let end_of_turn = env.now() + TURN;
                    env.spawn(async move { _ = waiter.sleep(Some(end_of_turn)).await });
                }
                return found;
            }
            Ok(response) => until = first_expiry(env, response).map_or(end, |it| it.min(end)),
            // A client that has no place in line to lose does better at another node.
            Err(error) if has_waited && error.code.is_failure() => waiter.step_aside(),
            Err(_) => return found,
        }
        if env.now() >= end {
            return found;
        }
        has_waited = true;
        waiter.sleep(Some(until)).await?;
    }
}

fn is_met(until: &Until, found: &Response) -> bool {
    match (until, found) {
        (Until::Differs(known), Response::Read(read)) => {
            let etags = read.entries.iter().map(|entry| &entry.etag);
            BTreeSet::from_iter(etags) != BTreeSet::from_iter(known)
        }
        (_, Response::Summary(summary)) => summary.holds.is_some(),
        _ => true,
    }
}

/// No record changes at the moment when a value expires.
fn first_expiry(env: &Env, found: &Response) -> Option<Instant> {
    let Response::Read(read) = found else {
        return None;
    };
    let first = read.entries.iter().filter_map(|it| it.expires).min()?;
    let left = Duration::from_micros(WallTime::from(first).0.saturating_sub(env.wall().0));
    Some(env.now() + left.clamp(EXPIRY_PAUSE, MAX_TIMEOUT))
}
