//! The background client that follows a feed as the docs say: a cursor, a scan, and then page after page.

use std::time::Duration;

use bytes::Bytes;
use ringkv::internal::{FeedRequest, Options, Request, Response};
use ringkv::{Code, FeedPage, Page, Selection};
use tokio::time::sleep;
use tokio_util::sync::CancellationToken;

use super::clients::Clients;
use crate::follower::{Content, Follower, add_scanned};
use crate::rng::Rng;
use crate::world::{Machine, MachineId};

const PATIENCE: Duration = Duration::from_secs(10);

pub struct FeedClient {
    clients: Clients,
    /// `NAMESPACE`, or `NAMESPACE/PREFIX`.
    followed: String,
    pub namespace: String,
    prefix: Bytes,
    /// The nodes to use, or with `None` whichever serve.
    via: Option<Vec<MachineId>>,
    rng: Rng,
}

#[derive(Clone, Copy, PartialEq, Eq)]
pub enum Progress {
    Scanned,
    Behind,
    CaughtUp,
}

impl FeedClient {
    pub fn new(clients: Clients, followed: &str, via: Option<Vec<MachineId>>, rng: Rng) -> Self {
        let (namespace, prefix) = followed.split_once('/').unwrap_or((followed, ""));
        Self {
            clients,
            followed: followed.into(),
            namespace: namespace.into(),
            prefix: prefix.to_owned().into(),
            via,
            rng,
        }
    }

    pub async fn run(self, stop: CancellationToken) {
        let follow = async {
            loop {
                let wait = Duration::from_millis(self.rng.one_of([0, 500]));
                self.step(wait).await;
                // Now and then it falls behind by seconds.
                let longest = if self.rng.chance(2) { 4000 } else { 60 };
                sleep(Duration::from_millis(self.rng.between(1..=longest) as u64)).await;
            }
        };
        stop.run_until_cancelled(follow).await;
    }

    /// Reads one page, or scans if the follower has no cursor. `None` if a request fails.
    pub async fn step(&self, wait: Duration) -> Option<Progress> {
        let cursor = self.with_follower(|it| it.cursor.clone());
        let is_new = cursor.is_none();
        let request = Request::Feed(Box::new(FeedRequest {
            namespace: self.namespace.clone(),
            prefix: self.prefix.clone(),
            cursor,
            values: true,
            limit: self.rng.one_of([None, None, Some(5)]),
            at_most: if is_new { Duration::ZERO } else { wait },
            ..FeedRequest::default()
        }));
        let page = match self.ask(request).await? {
            Ok(response) => FeedPage::try_from(response).ok()?,
            Err(error) => {
                tracing::debug!("follower of {}: {error}", self.namespace);
                // A restored founder may have made a cluster of its own, whose cursors no other takes.
                if matches!(error.code, Code::CursorExpired | Code::BadCursor) {
                    self.with_follower(|it| it.cursor = None);
                }
                return None;
            }
        };
        if is_new {
            let copy = self.scan().await?;
            let cursor = Some(page.cursor);
            self.with_follower(|it| *it = Follower { cursor, copy });
            return Some(Progress::Scanned);
        }
        tracing::debug!("follower of {}: {:?}", self.namespace, page.items);
        let progress = if page.caught_up {
            Progress::CaughtUp
        } else {
            Progress::Behind
        };
        self.with_follower(|it| it.apply(page));
        Some(progress)
    }

    pub async fn scan(&self) -> Option<Content> {
        let mut content = Content::new();
        let mut selection = Selection::prefix(&self.prefix);
        selection.values = true;
        loop {
            let request = Request::Scan {
                namespace: self.namespace.clone(),
                selection: selection.clone(),
                options: Options::default(),
            };
            let page = Page::try_from(self.ask(request).await?.ok()?).ok()?;
            add_scanned(&mut content, page.items);
            selection.cursor = page.cursor;
            if selection.cursor.is_none() {
                return Some(content);
            }
        }
    }

    pub fn with_follower<T>(&self, work: impl FnOnce(&mut Follower) -> T) -> T {
        let mut followers = self.clients.followers.lock();
        work(followers.entry(self.followed.clone()).or_default())
    }

    async fn ask(&self, request: Request) -> Option<Result<Response, ringkv::Error>> {
        let cluster = &self.clients.cluster;
        let serving = || cluster.machines_where(Machine::serves);
        let via = self.rng.pick(&self.via.clone().unwrap_or_else(serving))?;
        cluster.process(via)?.ask(request, PATIENCE).await.ok()
    }
}
