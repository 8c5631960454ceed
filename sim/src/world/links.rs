//! The wires between machines: which of them are cut, and what happens to a packet on the others.

use std::collections::{BTreeMap, BTreeSet};
use std::sync::Arc;
use std::time::Duration;

use parking_lot::Mutex;
use tokio::time::sleep;

use super::{ClusterShape, Event, Journal, MachineId};
use crate::rng::Rng;

/// How long a sender waits before it repeats a lost packet. The wait doubles each time.
const FIRST_RESEND: Duration = Duration::from_millis(30);
const LONGEST_RESEND: Duration = Duration::from_secs(2);

/// Faults of every link at once.
#[derive(Clone, Copy, Debug, Default)]
pub struct LinkFaults {
    /// Percent of packets that are lost. A datagram is then gone, and a call is late.
    pub loss: u32,
    /// Percent of datagrams and repeatable calls that arrive twice.
    pub duplicate: u32,
    /// Percent of messages that are held up, and so overtaken, for as long as `delay`.
    pub late: u32,
    pub delay: Duration,
}

pub struct Links {
    journal: Arc<Journal>,
    pub(super) rng: Rng,
    /// Added to the flight of every packet.
    distance: Duration,
    /// Added for each step from one region to the next.
    far: Duration,
    /// The region of each machine.
    regions: Mutex<Vec<String>>,
    faults: Mutex<LinkFaults>,
    /// Each direction that is cut: for good, or in every other period of the given length.
    cuts: Mutex<BTreeMap<(MachineId, MachineId), Option<Duration>>>,
}

impl Links {
    pub fn new(journal: Arc<Journal>, rng: Rng, shape: &ClusterShape) -> Self {
        Self {
            journal,
            rng,
            distance: shape.distance,
            far: shape.far,
            regions: Mutex::default(),
            faults: Mutex::default(),
            cuts: Mutex::default(),
        }
    }

    /// Wires up the next machine.
    pub fn add_machine(&self, region: &str) {
        self.regions.lock().push(region.to_owned());
    }

    /// The regions lie in a row, in the order of their first machines.
    pub(super) fn distance(&self, from: MachineId, to: MachineId) -> Duration {
        if self.far.is_zero() {
            return self.distance;
        }
        let regions = self.regions.lock();
        let place = |id: MachineId| {
            let earlier = regions.iter().take_while(|it| **it != regions[id]);
            BTreeSet::from_iter(earlier).len()
        };
        self.distance + self.far * place(from).abs_diff(place(to)) as u32
    }

    pub fn faults(&self) -> LinkFaults {
        *self.faults.lock()
    }

    pub fn set_faults(&self, faults: LinkFaults) {
        *self.faults.lock() = faults;
        self.record();
    }

    /// Cuts one direction of a link: for good, or in every other period of length `flapping`.
    pub fn cut(&self, from: MachineId, to: MachineId, flapping: Option<Duration>) {
        if from != to {
            self.cuts.lock().insert((from, to), flapping);
            self.record();
        }
    }

    /// Mends every link but those of the given machines.
    pub fn heal_except(&self, ids: &[MachineId]) {
        self.cuts
            .lock()
            .retain(|(from, to), _| ids.contains(from) || ids.contains(to));
        self.record();
    }

    /// Adds the present faults to the journal, for the report.
    fn record(&self) {
        let faults = self.faults();
        let has_cuts = !self.cuts.lock().is_empty();
        self.journal.event(Event::Network { faults, has_cuts });
    }

    /// How many of the machine's links are cut, counting each direction.
    pub fn cuts_at(&self, id: MachineId) -> usize {
        self.cuts
            .lock()
            .keys()
            .filter(|&&(from, to)| from == id || to == id)
            .count()
    }

    /// How long one packet takes, or `None` if it is lost.
    pub(super) fn flight(&self, from: MachineId, to: MachineId) -> Option<Duration> {
        let faults = self.faults();
        if self.is_cut(from, to) || self.rng.chance(faults.loss) {
            return None;
        }
        let held_up = if self.rng.chance(faults.late) {
            self.rng.up_to(faults.delay)
        } else {
            Duration::ZERO
        };
        Some(self.rng.millis(1..=2) + self.distance(from, to) + held_up)
    }

    /// Resends a packet until it arrives, as QUIC does, and tells whether it did. The sender gives
    /// up after `timeout`, or once `keep_trying` is false. A packet in flight arrives even if the
    /// sender has given up or died since.
    pub(super) async fn carry(
        &self,
        from: MachineId,
        to: MachineId,
        timeout: Duration,
        keep_trying: impl Fn() -> bool,
    ) -> bool {
        let mut waited = Duration::ZERO;
        let mut pause = FIRST_RESEND;
        loop {
            if let Some(flight) = self.flight(from, to) {
                sleep(flight).await;
                return true;
            }
            sleep(pause).await;
            waited += pause;
            pause = LONGEST_RESEND.min(pause * 2);
            if waited >= timeout || !keep_trying() {
                return false;
            }
        }
    }

    pub(super) fn is_cut(&self, from: MachineId, to: MachineId) -> bool {
        let is_off = |period: Duration| {
            (self.journal.now().as_millis() / period.as_millis().max(1)).is_multiple_of(2)
        };
        self.cuts
            .lock()
            .get(&(from, to))
            .is_some_and(|flapping| flapping.is_none_or(is_off))
    }
}
