//! Regions, and how many replicas a namespace has in each.

use std::collections::BTreeMap;

use serde::{Deserialize, Serialize};
use xxhash_rust::xxh3::xxh3_64;

/// The region of a node that names none.
pub const DEFAULT_REGION: &str = "default";
pub const MAX_REGIONS: usize = 8;

/// The hash of a region's name, which is cheap to copy and compare.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord, Serialize, Deserialize)]
pub struct RegionId(u64);

impl RegionId {
    pub fn of(name: &str) -> Self {
        Self(xxh3_64(name.as_bytes()))
    }
}

/// For each region that has any, how many replicas of each key are there.
pub type ReplicaCounts = BTreeMap<String, u8>;

/// Where a namespace has its replicas.
#[derive(Clone, Debug, PartialEq, Eq, PartialOrd, Ord, Serialize, Deserialize)]
pub enum Layout {
    /// So many in the cluster's home region.
    AtHome(u8),
    InRegions(ReplicaCounts),
}

impl Layout {
    /// N.
    pub fn total(&self) -> u8 {
        match self {
            Self::AtHome(n) => *n,
            Self::InRegions(counts) => counts.values().copied().fold(0, u8::saturating_add),
        }
    }

    /// The most replicas in any one region.
    pub fn largest(&self) -> u8 {
        match self {
            Self::AtHome(n) => *n,
            Self::InRegions(counts) => counts.values().copied().max().unwrap_or(1),
        }
    }

    pub fn spans_regions(&self) -> bool {
        matches!(self, Self::InRegions(counts) if counts.len() > 1)
    }

    pub fn counts(&self, home: &str) -> ReplicaCounts {
        match self {
            Self::AtHome(n) => ReplicaCounts::from([(home.to_owned(), *n)]),
            Self::InRegions(counts) => counts.clone(),
        }
    }
}
