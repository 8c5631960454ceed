//! What a cluster tells about itself. These are also the JSON bodies of the HTTP API.

use serde::{Deserialize, Serialize};

/// The cluster as one node sees it.
#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize)]
#[cfg_attr(feature = "server", derive(schemars::JsonSchema))]
pub struct ClusterStatus {
    /// This node is a member, no ring change is under way or waiting, and no recovery is needed.
    pub settled: bool,
    /// The config epoch.
    pub epoch: u64,
    /// The name of the node that answers.
    pub node: String,
    /// `None` until the node has founded or joined a cluster.
    pub cluster: Option<String>,
    pub partitions: u32,
    /// N of namespace `default`.
    pub replicas: u8,
    /// The GC epoch, which paces the reaping of tombstones.
    pub round: u64,
    /// The newest format that the nodes may write and send. A node of release 1 leaves it out.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub level: Option<u32>,
    /// In order of name.
    pub nodes: Vec<NodeStatus>,
    /// In plain words, what anything is waiting for.
    pub waiting: Vec<String>,
    /// In order of name. It is left out if there is only one.
    #[serde(default, skip_serializing_if = "Vec::is_empty")]
    pub regions: Vec<RegionStatus>,
}

/// One region, as the node that answers sees it.
#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
#[cfg_attr(feature = "server", derive(schemars::JsonSchema))]
pub struct RegionStatus {
    pub name: String,
    pub nodes: u32,
    pub alive: u32,
    /// To the nearest other node there that is up.
    pub round_trip_seconds: Option<f64>,
    /// The age of the oldest write from another region that it may lack. `None` if no other region reports.
    pub behind_seconds: Option<f64>,
}

/// One member. The fields that are optional are `None` if it did not report in time.
#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
#[cfg_attr(feature = "server", derive(schemars::JsonSchema))]
pub struct NodeStatus {
    pub name: String,
    pub alive: bool,
    pub state: NodeState,
    pub zone: Option<String>,
    pub weight: u32,
    /// Its fraction of all copies of partitions. The shares add up to one.
    pub share: f64,
    /// Its QUIC address.
    pub address: String,
    /// Records held, tombstones included.
    pub records: Option<u64>,
    pub tombstones: Option<u64>,
    /// Writes that it has yet to push to other nodes.
    pub hints: Option<u64>,
    /// What its memory namespaces hold, with the overhead of each entry.
    pub memory_bytes: Option<u64>,
    /// Seconds since anti-entropy last compared its data with every other replica.
    pub compared_seconds_ago: Option<u64>,
    pub transfer: Option<Transfer>,
    /// How many seconds its clock is ahead, or below zero behind. It is left out unless that is over one.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub clock_offset_seconds: Option<f64>,
    /// It is left out for the region `default`.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub region: Option<String>,
}

/// Where a node is in its life as a member.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize, Deserialize)]
#[cfg_attr(feature = "server", derive(schemars::JsonSchema))]
#[serde(rename_all = "snake_case")]
pub enum NodeState {
    Joining,
    Active,
    Leaving,
    /// Gone for good; its partitions are being copied from the other replicas.
    Removing,
}

/// The partitions that a node is receiving or handing over.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, Serialize, Deserialize)]
#[cfg_attr(feature = "server", derive(schemars::JsonSchema))]
pub struct Transfer {
    pub done: u64,
    pub total: u64,
    pub bytes: u64,
}

/// What a change of membership does.
#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize)]
#[cfg_attr(feature = "server", derive(schemars::JsonSchema))]
pub struct Plan {
    /// The epoch that holds the change. A dry run gives the current one.
    pub epoch: u64,
    pub shares: Vec<PlannedShare>,
    /// Copies of partitions that go to a new node.
    pub moved_copies: u64,
    pub total_copies: u64,
    /// An estimate from what the nodes report.
    pub moved_bytes: u64,
    /// What may be lost by a forced removal, or may return by a recovery.
    pub warnings: Vec<String>,
}

/// One node's share of the data before and after a change.
#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
#[cfg_attr(feature = "server", derive(schemars::JsonSchema))]
pub struct PlannedShare {
    pub name: String,
    pub before: f64,
    pub after: f64,
}

/// Whether a node can be stopped with every partition keeping its quorums.
#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize)]
#[cfg_attr(feature = "server", derive(schemars::JsonSchema))]
pub struct Check {
    pub safe: bool,
    /// Why it is not safe.
    pub reasons: Vec<String>,
}

/// A key's partition, and what each of its replicas holds.
#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize)]
#[cfg_attr(feature = "server", derive(schemars::JsonSchema))]
pub struct Location {
    pub partition: u32,
    pub replicas: Vec<ReplicaStatus>,
}

/// What one replica holds of a key.
#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize)]
#[cfg_attr(feature = "server", derive(schemars::JsonSchema))]
pub struct ReplicaStatus {
    pub name: String,
    pub alive: bool,
    /// How many live versions it holds.
    pub versions: u32,
    /// Equal on replicas that agree. `None` where a replica holds nothing or cannot be reached.
    pub digest: Option<String>,
    /// The versions of a plain value.
    pub held: Vec<HeldVersion>,
}

/// One version of a value on one replica.
#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize)]
#[cfg_attr(feature = "server", derive(schemars::JsonSchema))]
pub struct HeldVersion {
    pub etag: String,
    pub bytes: u64,
    /// Its first bytes, as text.
    pub preview: String,
}

/// What the dashboard shows beyond the status.
#[derive(Clone, Debug, Serialize, Deserialize)]
#[cfg_attr(feature = "server", derive(schemars::JsonSchema))]
pub struct Insight {
    /// The name of each partition's owner.
    pub owners: Vec<String>,
    /// The upper bounds of the latency buckets, in seconds.
    pub latency_bounds: Vec<f64>,
    pub traffic: Vec<NodeTraffic>,
    /// The keys with the most requests per second, estimated from a sample.
    pub hottest: Vec<NotableKey>,
    /// The largest keys, by the stored bytes of their largest record.
    pub largest: Vec<NotableKey>,
}

/// The requests that a node has coordinated since it started.
#[derive(Clone, Debug, Serialize, Deserialize)]
#[cfg_attr(feature = "server", derive(schemars::JsonSchema))]
pub struct NodeTraffic {
    pub name: String,
    pub requests: u64,
    pub failures: u64,
    /// For each of `latency_bounds`, how many requests took at most that long.
    pub latencies: Vec<u64>,
}

/// A hot or large key. It is given as `key` if it is UTF-8, and otherwise as `key_base64`.
#[derive(Clone, Debug, Serialize, Deserialize)]
#[cfg_attr(feature = "server", derive(schemars::JsonSchema))]
pub struct NotableKey {
    pub namespace: String,
    #[serde(skip_serializing_if = "Option::is_none")]
    pub key: Option<String>,
    #[serde(skip_serializing_if = "Option::is_none")]
    pub key_base64: Option<String>,
    pub amount: f64,
}

/// Where keys live, so that a client can go straight to a replica.
#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize)]
#[cfg_attr(feature = "server", derive(schemars::JsonSchema))]
pub struct Topology {
    pub epoch: u64,
    /// The QUIC address of each node in the ring.
    pub addresses: Vec<String>,
    /// Each namespace's name, id and N.
    pub namespaces: Vec<(String, u32, u8)>,
    /// Each partition's preference list, as indexes into `addresses`. The first N are the replicas.
    pub preference: Vec<Vec<u16>>,
    /// What a client needs to give its conditional writes tickets, if the cluster takes those.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    #[cfg_attr(feature = "server", schemars(skip))]
    pub tickets: Option<TicketTerms>,
    /// If there are several, that of the node that answers first. The lists above are then the home region's.
    #[serde(default, skip_serializing_if = "Vec::is_empty")]
    #[cfg_attr(feature = "server", schemars(skip))]
    pub regions: Vec<RegionTopology>,
}

/// The ring of one region.
#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize)]
pub struct RegionTopology {
    pub name: String,
    /// Its nodes, as indexes into the cluster's `addresses`.
    pub nodes: Vec<u16>,
    /// As the cluster's, with each namespace's replicas in this region.
    pub namespaces: Vec<(String, u32, u8)>,
    pub preference: Vec<Vec<u16>>,
}

#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize)]
pub struct TicketTerms {
    /// The time that ballots follow.
    pub time: super::WallTime,
    /// The ids of the namespaces that take none.
    pub except: Vec<u32>,
}
