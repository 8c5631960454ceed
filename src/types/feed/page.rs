//! Reads one page of a feed, without waiting.

use std::collections::{BTreeMap, BTreeSet};
use std::sync::Arc;
use std::time::Duration;

use bytes::Bytes;
use futures_util::future::join_all;
use tokio::time::timeout;

use super::items::read_items;
use super::position::{FeedPosition, lost_track};
use crate::config::Feed;
use crate::env::Mark;
use crate::protocol::{FeedPage, FeedRequest, MAX_ITEMS, Options, Quorum};
use crate::ring::NodeId;
use crate::transport::{LogPage, LogPlace, LogRequest, PeerRequest, PeerResponse};
use crate::types::keyspace::Keyspace;
use crate::types::scope::Scope;
use crate::{Code, Error};

const DEFAULT_LIMIT: usize = 1000;
/// A log that takes longer is left for a later page.
const LOG_TIMEOUT: Duration = Duration::from_secs(1);

/// What one look at a feed has found.
pub struct Look {
    pub page: FeedPage,
    /// Whether a node that is up has failed to show its log.
    pub is_partial: bool,
}

pub async fn read_feed(keyspace: &Arc<Keyspace>, request: &FeedRequest) -> Result<Look, Error> {
    let limit = request.limit.unwrap_or(DEFAULT_LIMIT);
    if !(1..=MAX_ITEMS).contains(&limit) {
        let detail = format!("limit must be from 1 to {MAX_ITEMS}");
        return Err(Error::new(Code::BadRequest, detail));
    }
    let position = match &request.cursor {
        Some(cursor) => Some(resume(keyspace, cursor, &request.namespace).await?),
        None => None,
    };
    let scope = scope_of(keyspace, request)?;
    let view = scope.view();
    let mut position = match (position, scope.namespace().feed) {
        (Some(position), _) => position,
        (None, Some(feed)) => FeedPosition::now(view, feed),
        (None, None) => {
            let detail = "the namespace has no feed; its setting `changes` gives it one";
            return Err(Error::new(Code::Unsupported, detail));
        }
    };
    let feed = position.follow(view, scope.namespace())?;

    let open = position.open_logs(view, scope.namespace());
    let logs = read_logs(&scope, feed, &open, &request.prefix, limit).await?;
    let items = read_items(&scope, first_keys(&logs, limit), request.values).await?;

    let mut caught_up = true;
    for (&node, log) in &logs {
        let reported = log.keys.iter().take_while(|(_, it)| items.contains_key(it));
        let reached = match reported.count() {
            count if count == log.keys.len() => Some(log.reached),
            count => count.checked_sub(1).map(|last| log.keys[last].0),
        };
        caught_up &= log.is_at_end && reached == Some(log.reached);
        position
            .places
            .extend(reached.map(|it| (node, LogPlace::After(it))));
    }
    position.settle(view, feed, caught_up && logs.len() == open.len());
    let page = FeedPage {
        items: items.into_values().flatten().collect(),
        cursor: position.encode(view, &request.namespace),
        caught_up,
    };
    let is_missing = |node| view.is_alive(node) && !logs.contains_key(&node);
    let is_partial = open.into_keys().any(is_missing);
    Ok(Look { page, is_partial })
}

/// Decodes a cursor, and makes sure that this node's config is no older than the one which it was made by.
async fn resume(keyspace: &Keyspace, cursor: &str, namespace: &str) -> Result<FeedPosition, Error> {
    let view = keyspace.member()?;
    let position = FeedPosition::decode(cursor, &view, namespace)?;
    if position.epoch <= view.epoch {
        return Ok(position);
    }
    let cluster = keyspace.coordinator().cluster();
    let catch_up = |peer| timeout(LOG_TIMEOUT, cluster.catch_up(&view, peer));
    let fetched = join_all(view.peers().map(catch_up)).await;
    if position.epoch <= keyspace.member()?.epoch {
        return Ok(position);
    }
    if fetched.iter().all(Result::is_ok) && view.peers().all(|peer| view.is_alive(peer)) {
        return Err(lost_track("the cluster was restored to an earlier state"));
    }
    let detail = "the cursor comes from a newer cluster config than this node can reach";
    Err(Error::new(Code::Unavailable, detail))
}

/// The argument for the feed needs majorities, whatever the namespace reads with.
fn scope_of<'a>(keyspace: &'a Arc<Keyspace>, request: &FeedRequest) -> Result<Scope<'a>, Error> {
    let options = Options {
        r: Some(Quorum::Majority),
        sloppy: Some(false),
        timeout: request.options.timeout,
        ..Options::default()
    };
    let mut scope = Scope::new(keyspace, &request.namespace, &options)?;
    scope.read_synced();
    Ok(scope)
}

/// The pages of the members that answer, who must be a majority of each shard's replicas.
async fn read_logs(
    scope: &Scope<'_>,
    feed: Feed,
    places: &BTreeMap<NodeId, LogPlace>,
    prefix: &Bytes,
    limit: usize,
) -> Result<BTreeMap<NodeId, LogPage>, Error> {
    let (view, namespace) = (scope.view(), scope.namespace());
    let read = async |(&node, &from)| {
        let request = LogRequest {
            namespace: namespace.id,
            began: feed.began,
            from,
            prefix: prefix.clone(),
            // Each key is in N logs.
            limit: (limit * usize::from(namespace.n))
                .div_ceil(places.len())
                .min(limit),
        };
        Some((node, read_log(scope, node, request).await?))
    };
    let pending = Vec::from_iter(places.iter().map(read));
    let mut logs = BTreeMap::new();
    for (node, page) in join_all(pending).await.into_iter().flatten() {
        let Some(page) = page else {
            scope.env().mark(Mark::FollowerLostTrack);
            let name = view.name_of(node);
            return Err(lost_track(&format!(
                "it is too old for the log of {name}, or that disk was restored"
            )));
        };
        logs.insert(node, page);
    }

    if logs.len() < places.len() && !view.has_majorities(namespace, |it| logs.contains_key(&it)) {
        let silent = view.names_of(places.keys().copied().filter(|it| !logs.contains_key(it)));
        let detail = format!(
            "the feed needs a majority of every key's replicas, and has no answer from {silent}"
        );
        return Err(Error::new(Code::Unavailable, detail));
    }
    Ok(logs)
}

/// `None` if the node does not answer, and `Some(None)` if it lacks the rows.
async fn read_log(scope: &Scope<'_>, node: NodeId, request: LogRequest) -> Option<Option<LogPage>> {
    let (view, replica) = (scope.view(), scope.keyspace().replica());
    let wait = LOG_TIMEOUT.min((scope.deadline() - scope.began()) / 4);
    if node == view.me {
        let read = timeout(wait, replica.records().read_change_log(request));
        return read.await.ok()?.ok();
    }
    let request = PeerRequest::ReadLog(Box::new(request));
    let cluster = replica.cluster();
    match cluster
        .ask(view, node, replica.fence(view), request, wait)
        .await
    {
        Ok(PeerResponse::Log(page)) => Some(page.map(|page| *page)),
        _ => None,
    }
}

/// Takes from the logs in turn, so that none is starved, and a key that is in several is read once.
fn first_keys(logs: &BTreeMap<NodeId, LogPage>, limit: usize) -> Vec<Bytes> {
    let longest = logs.values().map(|log| log.keys.len()).max().unwrap_or(0);
    let rows = (0..longest).flat_map(|at| logs.values().filter_map(move |log| log.keys.get(at)));
    let mut seen = BTreeSet::new();
    let keys = rows.map(|(_, key)| key).filter(|key| seen.insert(*key));
    keys.take(limit).cloned().collect()
}
