//! Publishes messages, and counts subscriptions, on every member.

use std::collections::BTreeMap;
use std::sync::Arc;
use std::time::Duration;

use bytes::Bytes;
use parking_lot::Mutex;
use tokio::time::{Instant, timeout};

use super::subscriptions::{Subscriber, Subscriptions};
use crate::Error;
use crate::cluster::{Calls, Cluster, OVERDUE, View, require_level_2};
use crate::env::{Bug, Mark};
use crate::protocol::MAX_KEY;
use crate::ring::NodeId;
use crate::transport::{
    BootId, ChannelRequest, ChannelResponse, Fence, Message, PeerRequest, PeerResponse, Reach,
    SubscriptionKind,
};
use crate::types::limits::check_size;

/// A publisher stops waiting for a member that has been silent for so long, or has not replied in `LONGEST_WAIT`.
const LONGEST_SILENCE: Duration = Duration::from_millis(500);
const LONGEST_WAIT: Duration = Duration::from_secs(5);

/// One node's part in pub/sub.
pub struct Channels {
    pub(super) cluster: Arc<Cluster>,
    pub(super) subscriptions: Arc<Subscriptions>,
    /// The series in which this node sends to each peer.
    series_sent: Mutex<BTreeMap<NodeId, u64>>,
    /// The latest that it has had from each.
    series_received: Mutex<BTreeMap<NodeId, (BootId, u64)>>,
    /// When some node has last said that it wants the notifications of expiry.
    pub(super) expiries_wanted_at: Mutex<Option<Instant>>,
}

impl Channels {
    pub(crate) fn new(cluster: Arc<Cluster>) -> Arc<Self> {
        Arc::new(Self {
            cluster,
            subscriptions: Arc::default(),
            series_sent: Mutex::default(),
            series_received: Mutex::default(),
            expiries_wanted_at: Mutex::default(),
        })
    }

    pub(crate) async fn new_subscriber(&self) -> Result<Subscriber, Error> {
        self.view().await?;
        Ok(self.subscriptions.new_subscriber())
    }

    /// Returns how many subscriptions have got each message, on the members that have replied.
    pub async fn publish(&self, messages: Vec<Message>) -> Result<Vec<u64>, Error> {
        let mut channels = messages.iter().map(|it| it.channel.len());
        channels.try_for_each(|length| check_size("channel", length, MAX_KEY))?;
        self.spread(messages).await
    }

    pub(super) async fn spread(&self, messages: Vec<Message>) -> Result<Vec<u64>, Error> {
        let view = self.view().await?;
        let request = |node| ChannelRequest::Publish {
            messages: messages.clone(),
            series: (
                self.cluster.boot_id(),
                self.series_sent.lock().get(&node).copied().unwrap_or(0),
            ),
        };
        let mut received = vec![0; messages.len()];
        for (node, response) in self.ask_all(&view, request).await {
            match response {
                Some(ChannelResponse::Received(counts)) => {
                    std::iter::zip(&mut received, counts).for_each(|(sum, count)| *sum += count);
                }
                _ => *self.series_sent.lock().entry(node).or_default() += 1,
            }
        }
        Ok(received)
    }

    /// The subscriptions to each name, on the members that reply. With `names`, only to those.
    pub async fn count(
        &self,
        kind: SubscriptionKind,
        names: Option<Vec<Bytes>>,
        asker: Reach,
    ) -> Result<BTreeMap<Bytes, u64>, Error> {
        let view = self.view().await?;
        let request = ChannelRequest::Count { kind, names, asker };
        let mut counts = BTreeMap::new();
        for (_, response) in self.ask_all(&view, |_| request.clone()).await {
            if let Some(ChannelResponse::Counted(counted)) = response {
                for (name, count) in counted {
                    *counts.entry(name).or_default() += count;
                }
            }
        }
        Ok(counts)
    }

    /// Answers a peer, or this node itself.
    pub fn serve(&self, caller: NodeId, request: ChannelRequest) -> ChannelResponse {
        let env = self.cluster.env();
        match request {
            ChannelRequest::Publish { messages, series } => {
                // Held while delivering, so that a later series cannot come in between.
                let mut latest = self.series_received.lock();
                let latest = latest.entry(caller).or_insert(series);
                if latest.0 == series.0
                    && latest.1 > series.1
                    && !env.planted(Bug::DeliverLateMessages)
                {
                    env.mark(Mark::LateMessageDropped);
                    return ChannelResponse::Received(Vec::new());
                }
                *latest = series;
                let deliver = |message| self.subscriptions.deliver(message);
                ChannelResponse::Received(messages.into_iter().map(deliver).collect())
            }
            ChannelRequest::Count { kind, names, asker } => {
                ChannelResponse::Counted(self.subscriptions.count(kind, names.as_deref(), &asker))
            }
            ChannelRequest::WantsExpiries => {
                *self.expiries_wanted_at.lock() = Some(env.now());
                ChannelResponse::Received(Vec::new())
            }
        }
    }

    /// Each member's response, or `None` for one that has given none in time.
    pub(super) async fn ask_all(
        &self,
        view: &View,
        request: impl Fn(NodeId) -> ChannelRequest,
    ) -> BTreeMap<NodeId, Option<ChannelResponse>> {
        let env = self.cluster.env();
        let mut responses = BTreeMap::new();
        let mut calls = Calls::default();
        for peer in view.peers() {
            // No record is read or written, so there is no fence.
            let call = view.call(Fence::default(), PeerRequest::Channels(request(peer)));
            calls.send(&self.cluster, view, peer, &call);
            responses.insert(peer, None);
        }
        responses.insert(view.me, Some(self.serve(view.me, request(view.me))));

        let end = env.now() + LONGEST_WAIT;
        let may_reply =
            |peer| view.is_alive(peer) && view.silence(peer, env.now()) < LONGEST_SILENCE;
        while env.now() < end && calls.awaited().any(may_reply) {
            let next = timeout(OVERDUE, calls.next(&self.cluster)).await;
            if let Ok(Some((peer, Ok(PeerResponse::Channels(response))))) = next {
                responses.insert(peer, Some(response));
            }
        }
        responses
    }

    async fn view(&self) -> Result<Arc<View>, Error> {
        let view = self.cluster.member()?;
        require_level_2(&self.cluster, &view, "pub/sub").await?;
        Ok(view)
    }
}
