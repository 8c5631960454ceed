//! A follower's place in the logs of all members, which its cursor holds.

use std::collections::BTreeMap;

use serde::{Deserialize, Serialize};
use xxhash_rust::xxh3::xxh3_64_with_seed;

use crate::config::{ClusterConfig, Feed, Member, Namespace};
use crate::protocol::Quorum;
use crate::ring::NodeId;
use crate::transport::LogPlace;
use crate::types::cursor;
use crate::{Code, Error};

#[derive(Serialize, Deserialize)]
pub(super) struct FeedPosition {
    /// The config epoch by which the members were last listed.
    pub epoch: u64,
    began: u64,
    pub places: BTreeMap<NodeId, LogPlace>,
    /// The number of the ring and the feed's departures, when the follower last reached the end of every log.
    ring: u64,
    departures: u64,
    /// How many logs could not be reached at its start, if it has not reached the end of every log since.
    unreached: u64,
}

impl FeedPosition {
    pub fn now(config: &ClusterConfig, feed: Feed) -> Self {
        Self {
            epoch: config.epoch,
            began: feed.began,
            places: config.present().map(|it| (it, LogPlace::End)).collect(),
            ring: config.ring_id.number,
            departures: feed.departures,
            unreached: 0,
        }
    }

    pub fn decode(text: &str, config: &ClusterConfig, namespace: &str) -> Result<Self, Error> {
        let bytes = cursor::decode_any_length(text, binding(config, namespace));
        let position = bytes.and_then(|bytes| rmp_serde::from_slice(&bytes).ok());
        let detail = "the cursor is damaged, or belongs to another feed";
        position.ok_or_else(|| Error::new(Code::BadCursor, detail))
    }

    pub fn encode(&self, config: &ClusterConfig, namespace: &str) -> String {
        let bytes = rmp_serde::to_vec(self).expect("our own types encode into memory");
        cursor::encode(&bytes, binding(config, namespace))
    }

    /// Takes in the members that have joined or left. The config must be no older than the position.
    pub fn follow(&mut self, config: &ClusterConfig, namespace: &Namespace) -> Result<Feed, Error> {
        let Some(feed) = namespace.feed.filter(|feed| feed.began == self.began) else {
            return Err(lost_track(
                "the feed has ended or begun again, as after a flush or the removal of a node",
            ));
        };
        // At the start, every shard had a majority of its logs. Once the ring has changed, any may lack them all.
        let departed = feed.departures.saturating_sub(self.departures);
        let n = usize::from(feed.fewest_replicas);
        let minority = (n - Quorum::Majority.of(n)) as u64;
        let has_changed = departed > 0 || config.ring_id.number != self.ring;
        if has_changed && departed + self.unreached > minority {
            return Err(lost_track(
                "too many nodes have left, or were down, with changes that it has not read",
            ));
        }

        self.epoch = config.epoch;
        self.places.retain(|&node, _| config.is_present(node));
        for node in config.present() {
            self.places.entry(node).or_insert(LogPlace::Origin);
        }
        Ok(feed)
    }

    /// The logs that may have new rows. One in a region with no replicas gets none until the ring changes.
    pub fn open_logs(
        &self,
        config: &ClusterConfig,
        namespace: &Namespace,
    ) -> BTreeMap<NodeId, LogPlace> {
        let mut open = self.places.clone();
        if config.next.is_none() && config.ring_id.number == self.ring {
            let counts = namespace.counts_in(&config.ring);
            let has_replicas = |it: &Member| counts.contains_key(it.region());
            open.retain(|node, place| {
                !matches!(place, LogPlace::After(_))
                    || config.members.get(node).is_none_or(has_replicas)
            });
        }
        open
    }

    /// Notes what came of reading the logs, once the places have been moved on.
    pub fn settle(&mut self, config: &ClusterConfig, feed: Feed, is_at_every_end: bool) {
        if is_at_every_end {
            self.ring = config.ring_id.number;
            self.departures = feed.departures;
            self.unreached = 0;
        }
        let unreached = self.places.values().filter(|it| **it == LogPlace::End);
        self.unreached = self.unreached.max(unreached.count() as u64);
    }
}

pub(super) fn lost_track(cause: &str) -> Error {
    let detail = format!("the cursor may have missed changes: {cause}; start again from a scan");
    Error::new(Code::CursorExpired, detail)
}

/// It goes by the name, so that a cursor of a dropped namespace is told that it has expired.
fn binding(config: &ClusterConfig, namespace: &str) -> u64 {
    xxh3_64_with_seed(namespace.as_bytes(), !config.cluster.0)
}
