//! What a run records about itself, apart from the clients' history.

use std::cell::Cell;
use std::collections::{BTreeMap, BTreeSet};
use std::fmt;
use std::time::Duration;

use parking_lot::{Mutex, MutexGuard};
use ringkv::internal::{ClusterId, Level, Mark, NodeId, StoredConfig};
use tokio::time::Instant;
use tokio_util::sync::CancellationToken;
use tracing_subscriber::fmt::format::Writer;
use tracing_subscriber::fmt::time::FormatTime;
use xxhash_rust::xxh3::xxh3_64_with_seed;

use super::{LinkFaults, MachineId, Tag};
use crate::tally::Tally;
use crate::violation::{Promise, Violation};

thread_local! {
    /// When this thread's run began.
    static START: Cell<Option<Instant>> = const { Cell::new(None) };
}

/// Stamps log lines with the run's own time.
pub struct VirtualTime;

impl FormatTime for VirtualTime {
    fn format_time(&self, writer: &mut Writer) -> fmt::Result {
        let seconds = START
            .get()
            .map_or(0.0, |start| start.elapsed().as_secs_f64());
        write!(writer, "{seconds:>8.3}s")
    }
}

/// The record of a run, which all of its machines write to.
pub struct Journal {
    start: Instant,
    observations: Mutex<Observations>,
    failed: CancellationToken,
}

/// What a [`Journal`] has collected.
#[derive(Default)]
pub struct Observations {
    /// The hash of every message, commit and answer, with its time.
    pub trace: u64,
    /// How often each rare branch was taken.
    pub marks: BTreeMap<Mark, u64>,
    /// Calls between nodes, by name.
    pub calls: BTreeMap<&'static str, u64>,
    /// How many of those calls were sent for a client's request.
    pub request_calls: u64,
    pub events: Vec<(Duration, Event)>,
    pub(crate) crashes: Vec<Crash>,
    /// When processes began.
    pub(crate) starts: Vec<Duration>,
    /// From when to when they were stopping gracefully.
    pub(crate) stops: Vec<[Duration; 2]>,
    /// The machines whose disks have held each value.
    pub copies: BTreeMap<Tag, BTreeSet<MachineId>>,
    /// The answers that were judged and excused.
    pub(crate) tally: Tally,
    /// How many requests for data the nodes have served, and those that they could not.
    pub(crate) served_requests: u64,
    pub(crate) failed_requests: Vec<FailedRequest>,
    /// The disks that are full, each with the bytes by which it has grown since.
    pub(super) full_disks: BTreeMap<MachineId, u64>,
    /// The machines whose last stored config is of level 1.
    pub(super) at_first_level: BTreeSet<MachineId>,
    /// The first violation that was found while the run went on.
    pub violation: Option<Violation>,
    /// The hash of the first cluster config that was stored for each cluster and epoch.
    config_hashes: BTreeMap<(ClusterId, u64), u64>,
    /// A majority was restored from snapshots in this era, and may decide its epochs anew.
    may_fork: bool,
    /// The nodes whose disks have ever been marked with the new format.
    marked: BTreeSet<NodeId>,
    /// The clusters that have stored a config above the first level.
    raised: BTreeSet<ClusterId>,
}

/// A request that the cluster could not serve.
pub struct FailedRequest {
    pub via: String,
    pub description: String,
}

/// An entry in the timeline of a run.
pub enum Event {
    /// A line of the script that did something to the cluster.
    Step { text: String, at: Vec<MachineId> },
    /// The machine's health changed.
    Became(MachineId, Health),
    /// The faults of the links were set. `has_cuts` means that at least one link is cut.
    Network { faults: LinkFaults, has_cuts: bool },
    /// The machine stored a cluster config. `changing` means that a ring change is under way.
    Adopted {
        id: MachineId,
        epoch: u64,
        changing: bool,
    },
}

/// The end of a process, which takes with it what the node had staged and not synced.
#[derive(Clone, Copy, Debug)]
pub struct Crash {
    pub machine: MachineId,
    pub time: Duration,
    /// All that the node had staged before this time was on its disk.
    pub synced_before: Duration,
}

/// The worst fault that a machine has.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Health {
    Up,
    BadDisk,
    CutOff,
    Paused,
    Down,
    /// Written off, or not yet started.
    Gone,
}

impl Observations {
    /// The time and text of each step that did something, and the machines that it was aimed at.
    pub fn steps(&self) -> impl Iterator<Item = (Duration, &str, &[MachineId])> {
        self.events.iter().filter_map(|(time, event)| match event {
            Event::Step { text, at } => Some((*time, text.as_str(), at.as_slice())),
            _ => None,
        })
    }
}

impl Journal {
    pub fn start() -> Self {
        START.set(Some(Instant::now()));
        Self {
            start: Instant::now(),
            observations: Mutex::default(),
            failed: CancellationToken::new(),
        }
    }

    /// Virtual time since the run began.
    pub fn now(&self) -> Duration {
        self.start.elapsed()
    }

    pub fn observations(&self) -> MutexGuard<'_, Observations> {
        self.observations.lock()
    }

    /// Mixes something that happened, with its time and its two ends, into the trace hash.
    pub fn trace(&self, from: MachineId, to: MachineId, what: &[u8]) {
        let when_and_where =
            (self.now().as_millis() as u64) << 24 ^ (from as u64) << 12 ^ to as u64;
        let mut observations = self.observations();
        observations.trace = xxh3_64_with_seed(what, observations.trace ^ when_and_where);
    }

    pub fn event(&self, event: Event) {
        self.observations().events.push((self.now(), event));
    }

    /// Records that a cluster config reached a disk. Paxos must never decide two for one epoch.
    pub fn adopted(&self, id: MachineId, config: &StoredConfig) {
        self.event(Event::Adopted {
            id,
            epoch: config.epoch,
            changing: !config.settled,
        });

        let first_hash = *self
            .observations()
            .config_hashes
            .entry((config.cluster, config.epoch))
            .or_insert(config.hash);
        if first_hash != config.hash && !self.observations().may_fork {
            let detail = format!(
                "two nodes stored different configs for epoch {}",
                config.epoch
            );
            self.fail(Promise::OneConfig.broken(detail));
        }
        if config.level == Level::FIRST {
            self.observations().at_first_level.insert(id);
        } else {
            self.observations().at_first_level.remove(&id);
        }
        self.check_level(config);
    }

    pub fn allow_forks(&self) {
        self.observations().may_fork = true;
    }

    /// All nodes have one config again. Those of the forks that lost no longer bind any epoch.
    pub fn forbid_forks(&self) {
        let mut observations = self.observations();
        if std::mem::take(&mut observations.may_fork) {
            observations.config_hashes.clear();
        }
    }

    /// Records that the machine will never run again.
    pub fn written_off(&self, id: MachineId) {
        self.observations().at_first_level.remove(&id);
    }

    pub fn marked(&self, node: NodeId) {
        self.observations().marked.insert(node);
    }

    pub fn has_raised_level(&self) -> bool {
        !self.observations().raised.is_empty()
    }

    /// When a cluster's level rises, no member may still be able to go back to release 1.
    fn check_level(&self, config: &StoredConfig) {
        let mut observations = self.observations();
        if config.level == Level::FIRST || !observations.raised.insert(config.cluster) {
            return;
        }
        let unmarked = config
            .present
            .iter()
            .filter(|node| !observations.marked.contains(node))
            .count();
        drop(observations);
        if unmarked > 0 {
            let detail =
                format!("the level rose while {unmarked} members could go back to release 1");
            self.fail(Promise::Upgrade.broken(detail));
        }
    }

    /// Ends the run with this violation, unless it has one already.
    pub fn fail(&self, violation: Violation) {
        self.observations().violation.get_or_insert(violation);
        self.failed.cancel();
    }

    /// Waits until [`Self::fail`] is called.
    pub async fn failed(&self) {
        self.failed.cancelled().await;
    }
}
