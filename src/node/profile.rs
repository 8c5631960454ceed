//! What a node is told when it starts.

use crate::config::{Member, MemberState};
use crate::protocol::MAX_PARTITIONS;
use crate::ring::{MAX_REPLICAS, MAX_WEIGHT, NodeId};
use crate::{Code, Error};

const MAX_ADDRESS: usize = 261;

/// How a node presents itself to its cluster.
#[derive(Clone, Debug)]
pub struct Profile {
    /// `None` keeps the stored name, or for an empty node makes one from its id.
    pub name: Option<String>,
    /// `None` keeps what the cluster knows; a new node has no zone.
    pub zone: Option<String>,
    /// `None` keeps what the cluster knows; a new node weighs 1.
    pub weight: Option<u32>,
    /// Where peers reach it, as `host:port`.
    pub address: String,
}

/// How an empty node comes to be in a cluster. A node with data uses only the seeds.
#[derive(Clone, Debug)]
pub struct Formation {
    /// With no seeds the node founds a cluster of one.
    pub seeds: Vec<String>,
    /// Founds a cluster once this many empty nodes are found among the seeds, and no cluster.
    pub bootstrap_expect: Option<usize>,
    /// The dead member whose partitions to take over.
    pub replace: Option<String>,
    pub partitions: u32,
    pub replicas: u8,
}

/// Bounds that suit most clusters.
#[derive(Clone, Debug)]
pub struct Tuning {
    /// Bytes per second that a node pulls in transfers and repair. More finishes a ring change
    /// sooner, and leaves less for requests.
    pub transfer_rate: u64,
    /// Hints kept in memory. What does not fit is left to anti-entropy, which is slower.
    pub max_hints: usize,
    /// Records in one chunk of a transfer.
    pub chunk_records: usize,
    /// With this many other requests under way, a read asks R replicas in place of all. That saves a third
    /// of its messages, and leaves more to hints and anti-entropy.
    pub busy_at: usize,
    /// With `false`, every node proposes its own conditional writes. That is as safe, and they collide.
    pub forwards_steps: bool,
}

impl Default for Tuning {
    fn default() -> Self {
        Self {
            transfer_rate: 64 << 20,
            max_hints: 100_000,
            chunk_records: 512,
            busy_at: 4,
            forwards_steps: true,
        }
    }
}

impl Profile {
    pub(super) fn check(&self) -> Result<(), Error> {
        check_label("name", self.name.as_deref())?;
        check_label("zone", self.zone.as_deref())?;
        check_range(
            "weight",
            self.weight.unwrap_or(1) as usize,
            MAX_WEIGHT as usize,
        )?;
        if !(1..=MAX_ADDRESS).contains(&self.address.len()) {
            return Err(Error::new(
                Code::BadRequest,
                "--advertise must be a HOST:PORT",
            ));
        }
        Ok(())
    }

    /// The entry that an empty node asks for.
    pub(super) fn member(&self, me: NodeId) -> Member {
        Member {
            name: self
                .name
                .clone()
                .unwrap_or_else(|| format!("node-{:08x}", me.0 >> 32)),
            zone: self.zone.clone(),
            weight: self.weight.unwrap_or(1),
            address: self.address.as_str().into(),
            state: MemberState::Joining { replaces: None },
        }
    }
}

impl Formation {
    pub(super) fn check(&self) -> Result<(), Error> {
        check_label("replace", self.replace.as_deref())?;
        check_range("bootstrap-expect", self.bootstrap_expect.unwrap_or(1), 100)?;
        check_range(
            "partitions",
            self.partitions as usize,
            MAX_PARTITIONS as usize,
        )?;
        check_range("replicas", self.replicas.into(), MAX_REPLICAS)
    }
}

fn check_label(setting: &str, label: Option<&str>) -> Result<(), Error> {
    label.map_or(Ok(()), |label| {
        crate::config::check_label(&format!("--{setting}"), label)
    })
}

fn check_range(setting: &str, value: usize, most: usize) -> Result<(), Error> {
    if (1..=most).contains(&value) {
        return Ok(());
    }
    Err(Error::new(
        Code::BadRequest,
        format!("--{setting} is {value}, and must be from 1 to {most}"),
    ))
}
