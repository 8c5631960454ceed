//! The settings that a [`Core`](super::Core) starts with, and their limits.

use crate::cluster::Release;
use crate::config::{Member, MemberState};
use crate::protocol::MAX_PARTITIONS;
use crate::ring::{DEFAULT_REGION, MAX_REPLICAS, MAX_WEIGHT, NodeId};
use crate::types::Chunking;
use crate::{Code, Error};

/// The longest host name, a colon and a port.
const MAX_ADDRESS_LENGTH: usize = 261;
const MAX_BOOTSTRAP_EXPECT: usize = 100;

/// How a node presents itself to its cluster.
#[derive(Clone, Debug)]
pub struct MemberSettings {
    /// `None` keeps the stored name, or for an empty node makes one from its id.
    pub name: Option<String>,
    /// `None` keeps what the cluster knows; a new node has no zone.
    pub zone: Option<String>,
    /// `None` keeps what the cluster knows; a new node is in the default region.
    pub region: Option<String>,
    /// `None` keeps what the cluster knows; a new node weighs 1.
    pub weight: Option<u32>,
    /// Where peers reach it, as `host:port`.
    pub address: String,
    pub release: Release,
}

/// How an empty node founds or joins a cluster. A node with data uses only the seeds.
#[derive(Clone, Debug)]
pub struct Formation {
    /// With no seeds the node founds a cluster of one.
    pub seeds: Vec<String>,
    /// Founds a cluster once this many empty nodes are found among the seeds, and no cluster.
    pub bootstrap_expect: Option<usize>,
    /// The dead member whose partitions to take over.
    pub replace: Option<String>,
    /// How many partitions a new cluster has.
    pub partitions: u32,
    /// N, the replication factor of a new cluster.
    pub replicas: u8,
    /// Whether a new cluster's namespace `default` is transactional.
    pub transactions: bool,
}

/// Limits and switches whose defaults suit most clusters. The simulator varies them.
#[derive(Clone, Debug)]
pub struct Tuning {
    /// Bytes per second that a node pulls in transfers and repair. More finishes a ring change
    /// sooner, and leaves less for requests.
    pub transfer_rate: u64,
    /// Hints kept in memory. What does not fit is left to anti-entropy, which is slower.
    pub max_hints: usize,
    /// Records in one chunk of a transfer.
    pub chunk_records: usize,
    /// A map or set with more records is deleted by a range tombstone, and counted by its replicas.
    /// What they keep in memory about dead and expiring records is sized by this too.
    pub large_collection: usize,
    /// With this many other requests under way, a node is under load, and a read asks R replicas
    /// in place of all. That saves a third of its messages, but read repair finds less.
    pub busy_at: usize,
    /// With this many other requests under way, a new one on a single key waits in line.
    pub paced_from: usize,
    /// Whether a conditional write is forwarded to its key's first live replica. Otherwise every
    /// node proposes its own, which is as safe, but makes their Paxos rounds collide.
    pub forwards_cas: bool,
    pub chunking: Chunking,
}

impl Default for Tuning {
    fn default() -> Self {
        Self {
            transfer_rate: 64 << 20,
            max_hints: 100_000,
            chunk_records: 512,
            large_collection: 256,
            busy_at: 4,
            paced_from: 512,
            forwards_cas: true,
            chunking: Chunking::default(),
        }
    }
}

impl MemberSettings {
    pub(super) fn check(&self) -> Result<(), Error> {
        check_label("name", self.name.as_deref())?;
        check_label("zone", self.zone.as_deref())?;
        check_label("region", self.region.as_deref())?;
        if self.named_region().is_some() && self.release.holds_upgrade {
            let detail = "--region needs level 2, so it does not go with --hold-upgrade";
            return Err(Error::new(Code::BadRequest, detail));
        }
        check_range(
            "weight",
            self.weight.unwrap_or(1) as usize,
            MAX_WEIGHT as usize,
        )?;
        if !(1..=MAX_ADDRESS_LENGTH).contains(&self.address.len()) {
            return Err(Error::new(
                Code::BadRequest,
                "--advertise must be a HOST:PORT",
            ));
        }
        Ok(())
    }

    /// The entry in the cluster config that an empty node asks for.
    pub(super) fn to_member(&self, me: NodeId) -> Member {
        Member {
            name: self
                .name
                .clone()
                .unwrap_or_else(|| format!("node-{:08x}", me.0 >> 32)),
            zone: self.zone.clone(),
            weight: self.weight.unwrap_or(1),
            address: self.address.as_str().into(),
            state: MemberState::Joining { replaces: None },
            region: self.named_region(),
        }
    }

    fn named_region(&self) -> Option<String> {
        self.region.clone().filter(|it| it != DEFAULT_REGION)
    }
}

impl Formation {
    pub(super) fn check(&self) -> Result<(), Error> {
        check_label("replace", self.replace.as_deref())?;
        check_range(
            "bootstrap-expect",
            self.bootstrap_expect.unwrap_or(1),
            MAX_BOOTSTRAP_EXPECT,
        )?;
        check_range(
            "partitions",
            self.partitions as usize,
            MAX_PARTITIONS as usize,
        )?;
        check_range("replicas", self.replicas.into(), MAX_REPLICAS)
    }
}

fn check_label(setting: &str, label: Option<&str>) -> Result<(), Error> {
    match label {
        Some(label) => crate::config::check_label(&format!("--{setting}"), label),
        None => Ok(()),
    }
}

fn check_range(setting: &str, value: usize, max: usize) -> Result<(), Error> {
    if (1..=max).contains(&value) {
        return Ok(());
    }
    Err(Error::new(
        Code::BadRequest,
        format!("--{setting} is {value}, and must be from 1 to {max}"),
    ))
}
