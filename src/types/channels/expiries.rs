//! Tells subscribers of the keys that the expiry sweep has deleted, as Redis's keyspace notifications do.
//!
//! The sweep runs on every node, and mostly nobody listens. So a node that has such subscribers keeps telling the
//! others, and only then do they publish.

use std::sync::Arc;
use std::time::Duration;

use bytes::Bytes;

use super::hub::Channels;
use crate::protocol::{NamespaceId, database_number};
use crate::transport::{ChannelRequest, Message, Reach};

/// What the names of the channels begin with. A pattern must too, to ask for them.
const PREFIX: &[u8] = b"__key";
const ANNOUNCE_INTERVAL: Duration = Duration::from_secs(2);
const WANTED_FOR: Duration = Duration::from_secs(10);

impl Channels {
    /// Must follow a new subscription, before that is confirmed.
    pub async fn note_subscription(&self, name: &[u8]) {
        if name.starts_with(PREFIX) {
            self.announce().await;
        }
    }

    pub(crate) async fn announce_forever(self: Arc<Self>) {
        loop {
            tokio::time::sleep(ANNOUNCE_INTERVAL).await;
            if self.subscriptions.has_prefix(PREFIX) {
                self.announce().await;
            }
        }
    }

    pub(in crate::types) async fn publish_expiries(
        &self,
        namespace: NamespaceId,
        keys: Vec<Bytes>,
    ) {
        let wanted_at = *self.expiries_wanted_at.lock();
        let is_wanted = wanted_at.is_some_and(|at| self.cluster.env().now() < at + WANTED_FOR);
        let Some(view) = self
            .cluster
            .view()
            .filter(|_| is_wanted && !keys.is_empty())
        else {
            return;
        };
        let Some((name, _)) = view.namespaces.iter().find(|(_, it)| it.id == namespace) else {
            return;
        };
        let database = database_number(name).map_or_else(|| name.clone(), |it| it.to_string());
        let message = |channel: Vec<u8>, payload| Message {
            channel: channel.into(),
            payload,
            is_sharded: false,
            publisher: Reach {
                namespace: name.clone(),
                is_global: true,
            },
        };
        let of_key = |key: Bytes| {
            let about_key = [format!("__keyspace@{database}__:").as_bytes(), &key].concat();
            let about_event = format!("__keyevent@{database}__:expired").into_bytes();
            [
                message(about_key, "expired".into()),
                message(about_event, key),
            ]
        };
        let _ = self
            .spread(keys.into_iter().flat_map(of_key).collect())
            .await;
    }

    async fn announce(&self) {
        if let Some(view) = self.cluster.view() {
            self.ask_all(&view, |_| ChannelRequest::WantsExpiries).await;
        }
    }
}
