//! What a node tells about its data and its repairs.

use std::collections::BTreeMap;
use std::time::Duration;

use bytes::Bytes;
use serde::{Deserialize, Serialize};

use super::versions::{BootId, Fence};
use crate::config::Level;
use crate::protocol::{NamespaceId, WallTime};
use crate::ring::NodeId;

#[derive(Clone, Debug, Serialize, Deserialize)]
pub struct Report {
    pub fence: Fence,
    pub boot: BootId,
    /// The ring epoch of the last change for which it has all its data.
    pub filled_for: u64,
    /// Once it has done its part of the fence's GC epoch: the processes that it pulled from.
    pub gc_epoch_done: Option<BTreeMap<NodeId, BootId>>,
    /// `None` while it is still reading its disk.
    pub stats: Option<ShardStats>,
    /// Shards that it holds for other nodes, in use or in quarantine.
    pub strays: u64,
    /// Shards whose copy does not count until it is rebuilt.
    pub rebuilding: u64,
    pub hints: u64,
    /// What its memory namespaces hold.
    pub memory_bytes: u64,
    /// The longest time since it compared its data with any one replica.
    pub compared: Option<Duration>,
    pub transfer: Option<Progress>,
    /// What holds up its transfers or a rotation, in words.
    pub troubles: Vec<String>,
    /// Only in a cluster of several regions, and so at level 2.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub backlog: Option<HintBacklog>,
}

/// What a node owes to others.
#[derive(Clone, Debug, Serialize, Deserialize)]
pub struct HintBacklog {
    /// For each peer that lacks a write, the age of the oldest.
    pub oldest: BTreeMap<NodeId, Duration>,
    /// For how long it has kept every hint: since it started, or last had no room for one.
    pub complete_for: Duration,
}

/// Where a node stands in a rolling upgrade.
#[derive(Clone, Copy, Debug, Serialize, Deserialize)]
pub struct UpgradeState {
    /// The highest level that its release can read.
    pub highest_level: Level,
    pub holds_upgrade: bool,
    /// The format with which its data directory is marked.
    pub format: Level,
    /// The epoch of its config. A caller that has an older one may not know of every member.
    pub epoch: u64,
}

/// What time it is at a node.
#[derive(Clone, Copy, Debug, Serialize, Deserialize)]
pub struct Clocks {
    /// Its machine's clock.
    pub own: WallTime,
    /// `None` if it goes by its own clock, or has yet to learn the time.
    pub agreed: Option<WallTime>,
}

/// A count of stored records.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, Serialize, Deserialize)]
pub struct ShardStats {
    pub records: u64,
    pub tombstones: u64,
    /// The records that are shards' ballot floors, and so no data.
    pub floors: u64,
    /// Values and fields with siblings.
    pub conflicts: u64,
    /// Tombstones, and records whose clocks are worth trimming. In a report, also whatever else waits for a GC epoch.
    pub with_garbage: u64,
    pub bytes: u64,
}

/// How many shards of a transfer are through.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, Serialize, Deserialize)]
pub struct Progress {
    pub done: u64,
    pub total: u64,
    pub bytes: u64,
}

/// The requests that a node has coordinated since it started, and the keys that stand out there.
#[derive(Clone, Debug, Serialize, Deserialize)]
pub struct Activity {
    pub requests: u64,
    pub failures: u64,
    /// A histogram: how many requests took at most each of the metrics' bounds.
    pub latencies: Vec<u64>,
    /// By requests per second.
    pub hottest: Vec<Notable>,
    /// By bytes.
    pub largest: Vec<Notable>,
}

#[derive(Clone, Debug, Serialize, Deserialize)]
pub struct Notable {
    pub namespace: NamespaceId,
    pub key: Bytes,
    pub amount: f64,
}

impl Notable {
    /// The ten with the highest amounts.
    pub fn top(all: impl Iterator<Item = Self>) -> Vec<Self> {
        let mut all: Vec<_> = all.collect();
        all.sort_by(|a, b| b.amount.total_cmp(&a.amount));
        all.truncate(10);
        all
    }
}

impl ShardStats {
    pub fn add(&mut self, other: ShardStats) {
        self.combine(other, u64::saturating_add);
    }

    pub fn subtract(&mut self, other: ShardStats) {
        self.combine(other, u64::saturating_sub);
    }

    fn combine(&mut self, other: ShardStats, by: fn(u64, u64) -> u64) {
        self.records = by(self.records, other.records);
        self.tombstones = by(self.tombstones, other.tombstones);
        self.floors = by(self.floors, other.floors);
        self.conflicts = by(self.conflicts, other.conflicts);
        self.with_garbage = by(self.with_garbage, other.with_garbage);
        self.bytes = by(self.bytes, other.bytes);
    }
}
