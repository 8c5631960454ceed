//! The wires between machines: which of them are cut, and what happens to a packet on the others.

use std::collections::BTreeMap;
use std::sync::Arc;
use std::time::Duration;

use parking_lot::Mutex;
use tokio::time::sleep;

use super::{Journal, Place};
use crate::dice::Dice;

/// How long a sender waits before it repeats a lost packet. The wait doubles, up to the second figure.
const FIRST_RESEND: Duration = Duration::from_millis(30);
const LAST_RESEND: Duration = Duration::from_secs(2);

/// Faults of every link at once.
#[derive(Clone, Copy, Debug, Default)]
pub struct Weather {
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
    pub(super) dice: Dice,
    weather: Mutex<Weather>,
    /// Each direction that is cut: for good, or in every other period of the given length.
    cuts: Mutex<BTreeMap<(Place, Place), Option<Duration>>>,
}

impl Links {
    pub fn new(journal: Arc<Journal>, dice: Dice) -> Self {
        Self {
            journal,
            dice,
            weather: Mutex::default(),
            cuts: Mutex::default(),
        }
    }

    pub fn weather(&self) -> Weather {
        *self.weather.lock()
    }

    pub fn set_weather(&self, weather: Weather) {
        *self.weather.lock() = weather;
    }

    pub fn cut(&self, from: Place, to: Place, flapping: Option<Duration>) {
        if from != to {
            self.cuts.lock().insert((from, to), flapping);
        }
    }

    /// Mends every link but those of the given machines.
    pub fn heal_except(&self, places: &[Place]) {
        self.cuts
            .lock()
            .retain(|(from, to), _| places.contains(from) || places.contains(to));
    }

    /// How many of the machine's links are cut, counting each direction.
    pub fn cuts_at(&self, place: Place) -> usize {
        self.cuts
            .lock()
            .keys()
            .filter(|&&(from, to)| from == place || to == place)
            .count()
    }

    /// How long one packet takes, or `None` if it is lost.
    pub(super) fn flight(&self, from: Place, to: Place) -> Option<Duration> {
        let weather = self.weather();
        if self.is_cut(from, to) || self.dice.chance(weather.loss) {
            return None;
        }
        let held_up = if self.dice.chance(weather.late) {
            self.dice.up_to(weather.delay)
        } else {
            Duration::ZERO
        };
        Some(self.dice.millis(1..=2) + held_up)
    }

    /// Repeats a packet until it arrives, as QUIC does, and tells whether it did. A packet in flight
    /// arrives even if the sender has given up or died since.
    pub(super) async fn carry(
        &self,
        from: Place,
        to: Place,
        patience: Duration,
        wanted: impl Fn() -> bool,
    ) -> bool {
        let (mut waited, mut pause) = (Duration::ZERO, FIRST_RESEND);
        loop {
            if let Some(flight) = self.flight(from, to) {
                sleep(flight).await;
                return true;
            }
            sleep(pause).await;
            waited += pause;
            pause = LAST_RESEND.min(pause * 2);
            if waited >= patience || !wanted() {
                return false;
            }
        }
    }

    pub(super) fn is_cut(&self, from: Place, to: Place) -> bool {
        let is_off = |period: Duration| {
            (self.journal.now().as_millis() / period.as_millis().max(1)).is_multiple_of(2)
        };
        self.cuts
            .lock()
            .get(&(from, to))
            .is_some_and(|flapping| flapping.is_none_or(is_off))
    }
}
