//! The cluster that a run begins with.

use std::time::Duration;

use ringkv::internal::{Release, Tuning};

/// The cluster as it is before the first step. Its nodes are named `n1`, `n2` and so on.
#[derive(Clone, Debug)]
pub struct ClusterShape {
    pub nodes: usize,
    pub replicas: u8,
    pub partitions: u32,
    /// The nodes are dealt into this many zones, `z1` first.
    pub zones: usize,
    /// The nodes are dealt into these regions, the founder's first.
    pub regions: Vec<String>,
    /// Added to the flight of a packet from one region to the next, and twice to the one after that.
    pub far: Duration,
    /// All nodes start alike, with `--bootstrap-expect`. Otherwise `n1` founds and the others join.
    pub bootstrap: bool,
    pub tuning: Tuning,
    /// The percentage of records that a node must read from its disk. With any, so must every scan.
    pub cold: u32,
    /// Added to the flight of every packet.
    pub distance: Duration,
    /// Added to every commit.
    pub sync: Duration,
    /// What the nodes run at first.
    pub release: Release,
    /// Whether each request goes with a token that is limited to what it needs.
    pub is_limited: bool,
    /// Decides all that the script leaves to chance.
    pub seed: u64,
}
