//! One virtual machine, which outlives the processes that run on it.

use std::sync::Arc;
use std::sync::atomic::AtomicI64;

use ringkv::internal::{Exit, Release, Write};

use super::disk::VirtualDisk;
use super::process::Process;
use super::{Health, MachineId};

pub struct Machine {
    pub name: String,
    pub options: NodeOptions,
    pub region: String,
    pub membership: Membership,
    /// What its node runs at its next start.
    pub release: Release,
    pub disk: VirtualDisk,
    /// The copy of its disk that `rollback` restores.
    pub snapshot: Option<Vec<Write>>,
    /// Microseconds by which its wall clock is off.
    pub skew: Arc<AtomicI64>,
    /// `None` while its node is down.
    pub process: Option<Process>,
    /// How often its address has changed.
    pub moves: u32,
    /// Whether its node has a reason to exit, such as being told to leave. Any other exit fails the
    /// run.
    pub may_exit: bool,
    /// Why its node exited, if it did so by itself.
    pub exit: Option<Exit>,
    /// How often its node has been started.
    pub(super) starts: u32,
    pub(super) health: Health,
}

/// How a machine's node is configured.
#[derive(Clone, Debug, Default)]
pub struct NodeOptions {
    /// `None` for the founder's.
    pub region: Option<String>,
    pub zone: Option<String>,
    pub weight: Option<u32>,
    /// The name of the dead member whose partitions the node takes over.
    pub replace: Option<String>,
    /// The node is given no seeds, and so founds a cluster of its own.
    pub founds: bool,
    /// The node advertises that machine's address, by mistake.
    pub poses_as: Option<MachineId>,
}

/// What the operator knows of a machine without asking the cluster.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord)]
pub enum Membership {
    /// It is certainly in the ring.
    Member,
    /// It is joining or leaving.
    Uncertain,
    /// It began as a cluster of its own, which clients must keep away from.
    Foreign,
    /// It is given up, and is to be removed if the cluster still lists it.
    WrittenOff,
}

impl Machine {
    pub(super) fn new(
        name: String,
        options: NodeOptions,
        region: String,
        membership: Membership,
        release: Release,
        disk: VirtualDisk,
    ) -> Self {
        Self {
            name,
            options,
            region,
            membership,
            release,
            disk,
            snapshot: None,
            skew: Arc::default(),
            process: None,
            moves: 0,
            may_exit: false,
            exit: None,
            starts: 0,
            health: Health::Gone,
        }
    }

    /// Whether the operator still counts on this machine, even if it is down at present.
    pub fn is_in_service(&self) -> bool {
        self.membership != Membership::WrittenOff
    }

    pub fn is_member(&self) -> bool {
        self.membership == Membership::Member
    }

    /// Whether it is in the ring, or joining or leaving it.
    pub fn may_be_member(&self) -> bool {
        matches!(self.membership, Membership::Member | Membership::Uncertain)
    }

    /// Records that its node was asked to leave the ring, and so may exit.
    pub fn expect_to_leave(&mut self) {
        self.membership = self.membership.max(Membership::Uncertain);
        self.may_exit = true;
    }

    /// Whether a client can connect to it.
    pub fn serves(&self) -> bool {
        self.may_be_member()
            && self
                .process
                .as_ref()
                .is_some_and(|process| process.core().is_some())
    }
}
