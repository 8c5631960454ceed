//! At rest, a follower that has read its feed to the end must hold what a scan finds.

use std::time::Duration;

use bytes::Bytes;

use super::feed_clients::{FeedClient, Progress};
use super::player::Player;
use super::poller::{PATIENCE, Poller};
use crate::follower::Content;
use crate::rng::Rng;
use crate::tally::Excuse;
use crate::violation::{Promise, Verdict};

/// What the tally calls a key that is compared.
const FOLLOWED_KEY: &str = "key in a follower's copy";

impl Player {
    pub(super) async fn audit_feeds(&self) -> Verdict {
        let journal = &self.cluster.journal;
        journal.observations().tally.expect([FOLLOWED_KEY]);
        let all_followed = Vec::from_iter(self.clients.followers.lock().keys().cloned());
        for followed in all_followed {
            let rng = Rng::new(self.cluster.seed, "audit of a feed");
            let client = FeedClient::new(self.clients.clone(), &followed, None, rng);
            self.audit_feed(&client).await?;
        }
        Ok(())
    }

    /// A key that has expired is reported once it is swept, so the two may differ for a while.
    async fn audit_feed(&self, client: &FeedClient) -> Verdict {
        let poller = Poller::new(PATIENCE);
        let mut excuse = None;
        while self.has_namespace(&client.namespace) {
            let progress = client.step(Duration::ZERO).await;
            if progress == Some(Progress::Scanned) {
                excuse = Some(Excuse::Rescanned);
            }
            let mut violation = Promise::Feeds.broken("the follower does not catch up");
            if progress == Some(Progress::CaughtUp)
                && let Some(content) = client.scan().await
            {
                let copy = client.with_follower(|it| it.copy.clone());
                let Some(key) = self.first_difference(&copy, &content) else {
                    let tally = &mut self.cluster.journal.observations().tally;
                    content
                        .keys()
                        .for_each(|_| tally.count(FOLLOWED_KEY, excuse));
                    break;
                };
                let (followed, scanned) = (copy.get(&key), content.get(&key));
                let detail = format!("the follower has {followed:?}, and a scan finds {scanned:?}");
                let key = String::from_utf8_lossy(&key);
                let path = match &*client.namespace {
                    "default" => key.into(),
                    namespace => format!("{namespace}/{key}"),
                };
                violation = Promise::Feeds.broken_at(&path, detail);
            }
            if progress != Some(Progress::Behind) || poller.elapsed() > PATIENCE {
                poller.wait(violation).await?;
            }
        }
        Ok(())
    }

    /// If clocks were wrong, a key may have looked expired to one reader and not to another, with no write between.
    fn first_difference(&self, copy: &Content, content: &Content) -> Option<Bytes> {
        let has_skews = !self.clients.history.lock().skews.is_empty();
        let can_expire = |key: &Bytes| {
            let mut records = self
                .in_service()
                .into_iter()
                .flat_map(|id| self.cluster.disk(id).records());
            records.any(|record| record.key == key && record.has_expiry)
        };
        let keys = copy.keys().chain(content.keys());
        let mut differing = keys.filter(|key| copy.get(*key) != content.get(*key));
        differing
            .find(|key| !(has_skews && can_expire(key)))
            .cloned()
    }

    /// A scenario may have dropped it.
    fn has_namespace(&self, name: &str) -> bool {
        let mut configs = self
            .in_service()
            .into_iter()
            .filter_map(|id| self.cluster.disk(id).config());
        configs.any(|config| config.namespaces.values().any(|it| it == name))
    }
}
