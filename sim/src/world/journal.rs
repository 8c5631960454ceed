//! What a run records about itself, apart from the clients' history.

use std::cell::Cell;
use std::collections::{BTreeMap, BTreeSet};
use std::fmt;
use std::time::Duration;

use parking_lot::{Mutex, MutexGuard};
use ringkv::internal::{ClusterId, Mark, StoredConfig};
use tokio::time::Instant;
use tokio_util::sync::CancellationToken;
use tracing_subscriber::fmt::format::Writer;
use tracing_subscriber::fmt::time::FormatTime;
use xxhash_rust::xxh3::xxh3_64_with_seed;

use super::{Place, Tag};
use crate::violation::{Promise, Violation};

thread_local! {
    /// When this thread's run began.
    static START: Cell<Option<Instant>> = const { Cell::new(None) };
}

/// Stamps log lines with the run's own time.
pub struct VirtualTime;

impl FormatTime for VirtualTime {
    fn format_time(&self, writer: &mut Writer) -> fmt::Result {
        write!(
            writer,
            "{:>8.3}s",
            START
                .get()
                .map_or(0.0, |start| start.elapsed().as_secs_f64())
        )
    }
}

pub struct Journal {
    start: Instant,
    notes: Mutex<Notes>,
    failed: CancellationToken,
}

#[derive(Default)]
pub struct Notes {
    /// The hash of every message, commit and answer, with its time.
    pub trace: u64,
    pub marks: BTreeMap<Mark, u64>,
    /// Calls between nodes, by name.
    pub calls: BTreeMap<&'static str, u64>,
    /// Those of them that were sent for a client's request.
    pub request_calls: u64,
    pub events: Vec<(Duration, Event)>,
    /// The machines whose disks have held each value.
    pub copies: BTreeMap<Tag, BTreeSet<Place>>,
    /// The first one that was seen while the run went on.
    pub violation: Option<Violation>,
    documents: BTreeMap<(ClusterId, u64), u64>,
}

pub enum Event {
    /// A line of the script that did something to the cluster.
    Step {
        text: String,
        at: Vec<Place>,
    },
    Became(Place, Condition),
    /// The machine stored a cluster document.
    Adopted {
        place: Place,
        epoch: u64,
        changing: bool,
    },
}

/// The worst that is true of a machine.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Condition {
    Up,
    BadDisk,
    CutOff,
    Paused,
    Down,
    Gone,
}

impl Notes {
    /// The time and text of each step that did something, and the machines that it was aimed at.
    pub fn steps(&self) -> impl Iterator<Item = (Duration, &str, &[Place])> {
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
            notes: Mutex::default(),
            failed: CancellationToken::new(),
        }
    }

    /// Virtual time since the run began.
    pub fn now(&self) -> Duration {
        self.start.elapsed()
    }

    pub fn notes(&self) -> MutexGuard<'_, Notes> {
        self.notes.lock()
    }

    pub fn trace(&self, from: Place, to: Place, what: &[u8]) {
        let when_and_where =
            (self.now().as_millis() as u64) << 24 ^ (from as u64) << 12 ^ to as u64;
        let mut notes = self.notes();
        notes.trace = xxh3_64_with_seed(what, notes.trace ^ when_and_where);
    }

    pub fn event(&self, event: Event) {
        self.notes().events.push((self.now(), event));
    }

    /// Notes a document that reached a disk. Paxos must never decide two for one epoch.
    pub fn adopted(&self, place: Place, document: &StoredConfig) {
        let &StoredConfig {
            cluster,
            epoch,
            hash,
            settled,
            ..
        } = document;
        self.event(Event::Adopted {
            place,
            epoch,
            changing: !settled,
        });
        if *self
            .notes()
            .documents
            .entry((cluster, epoch))
            .or_insert(hash)
            != hash
        {
            self.fail(Promise::OneDocument.broken(format!(
                "two nodes stored different documents for epoch {epoch}"
            )));
        }
    }

    /// Ends the run.
    pub fn fail(&self, violation: Violation) {
        self.notes().violation.get_or_insert(violation);
        self.failed.cancel();
    }

    pub async fn failed(&self) {
        self.failed.cancelled().await;
    }
}
