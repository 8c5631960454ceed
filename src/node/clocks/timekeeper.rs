//! Keeps this node's agreed time.

use std::sync::Arc;
use std::time::Duration;

use futures_util::StreamExt;
use futures_util::stream::FuturesUnordered;
use parking_lot::Mutex;
use tokio::time::{Instant, timeout};

use super::median::{FirstTime, Interval, TOLERANCE, corrected, first_time};
use super::reading::{LONGEST_ROUND_TRIP, Reading};
use crate::cluster::View;
use crate::env::{Bug, Env, Mark, TimeSource};
use crate::replica::Replica;
use crate::ring::NodeId;

/// With its own clock, a node takes the median of five.
const PEERS_ASKED: usize = 4;
const MEASURE_EVERY: Duration = Duration::from_secs(2);
/// How often a node looks whether it must measure sooner.
const CHECK_EVERY: Duration = Duration::from_millis(250);

pub struct Timekeeper {
    replica: Arc<Replica>,
    /// When the last measurement began. It is locked while one is under way.
    last_measured: tokio::sync::Mutex<Option<Instant>>,
    /// How far this node's clock was from its peer's, if the last measurement had only one.
    distance_to_sole_peer: Mutex<Option<Duration>>,
}

impl Timekeeper {
    /// From here on, the node goes by its own clock only where there can be no agreed time.
    pub fn start(replica: &Arc<Replica>) -> Arc<Self> {
        let keeper = Arc::new(Self {
            replica: replica.clone(),
            last_measured: tokio::sync::Mutex::default(),
            distance_to_sole_peer: Mutex::default(),
        });
        keeper.set(match replica.cluster().view() {
            Some(view) if keeper.goes_by_own_clock(&view) => TimeSource::OwnClock,
            _ => TimeSource::Unknown,
        });
        keeper.env().spawn(keeper.clone().run());
        keeper
    }

    /// Tries to learn the time, on behalf of a request that may take `allowed`. Requests that wait
    /// together share a measurement. Returns what is left of `allowed`, which is half at least.
    pub async fn try_to_learn_time(&self, allowed: Duration) -> Duration {
        let arrived = self.env().now();
        let attempt = async {
            let mut last_measured = self.last_measured.lock().await;
            if !self.env().knows_time() && *last_measured <= Some(arrived) {
                self.measure(&mut last_measured).await;
            }
        };
        let _ = timeout(LONGEST_ROUND_TRIP.min(allowed / 2), attempt).await;
        allowed - (self.env().now() - arrived).min(allowed / 2)
    }

    /// How far this node's clock is from the agreed time or, without one, from the only other clock
    /// that it can read.
    pub fn skew(&self) -> Duration {
        let env = self.env();
        match env.time_source(env.now()).agreed() {
            Some(agreed) => Interval::exactly(agreed).distance(env.own_clock()),
            None => self.distance_to_sole_peer.lock().unwrap_or_default(),
        }
    }

    async fn run(self: Arc<Self>) {
        let mut listener = self.replica.cluster().notifier().listen();
        loop {
            let mut last_measured = self.last_measured.lock().await;
            if self.is_due(*last_measured) {
                self.measure(&mut last_measured).await;
            }
            drop(last_measured);
            listener.wait(CHECK_EVERY).await;
        }
    }

    fn is_due(&self, last_measured: Option<Instant>) -> bool {
        let now = self.env().now();
        let (Some(view), Some(last_measured)) = (self.replica.cluster().view(), last_measured)
        else {
            return true;
        };
        let needs_own_clock = self.goes_by_own_clock(&view);
        let is_urgent = match self.env().time_source(now) {
            TimeSource::Unknown => true,
            TimeSource::OwnClock => !needs_own_clock,
            // The own clock may be the right one: all clocks may have been stepped, or the machine
            // suspended, which stops its monotonic clock.
            TimeSource::Agreed(_) => needs_own_clock || self.skew() > TOLERANCE,
        };
        is_urgent || now - last_measured >= MEASURE_EVERY
    }

    async fn measure(&self, last_measured: &mut Option<Instant>) {
        let began = self.env().now();
        let Some(view) = self.replica.cluster().view() else {
            return self.set(TimeSource::Unknown);
        };
        let needs_own_clock = self.goes_by_own_clock(&view);
        if needs_own_clock {
            self.set(TimeSource::OwnClock);
        }
        if self.is_release_1() {
            *last_measured = Some(began);
            return;
        }

        let peers = peers_to_ask(&view, began);
        let majority_of_peers = peers.len().div_ceil(2);
        let mut pending: FuturesUnordered<_> = peers
            .into_iter()
            .map(|peer| Reading::take(&self.replica, &view, peer))
            .collect();
        let mut readings = Vec::new();
        while let Some(reading) = pending.next().await {
            readings.extend(reading);
            // Requests may be waiting for a first time, so that does not wait for the slowest peer.
            let is_first = self.env().time_source(began).agreed().is_none();
            let may_end = is_first && !needs_own_clock && readings.len() >= majority_of_peers;
            if may_end && self.agree(&readings) {
                break;
            }
        }

        *last_measured = Some(began);
        *self.distance_to_sole_peer.lock() = match &readings[..] {
            [sole] => Some(
                sole.at(self.env().now())
                    .own
                    .distance(self.env().own_clock()),
            ),
            _ => None,
        };
        if !needs_own_clock && !self.agree(&readings) {
            self.set(TimeSource::Unknown);
        }
    }

    /// Sets or corrects the agreed time. Returns false if there still is none.
    fn agree(&self, readings: &[Reading]) -> bool {
        let env = self.env();
        let now = env.now();
        let own_clock = env.own_clock();
        let peers: Vec<_> = readings.iter().map(|reading| reading.at(now)).collect();
        let is_far_from = |time, other| !Interval::exactly(time).confirms(other);

        let time = if let Some(agreed) = env.time_source(now).agreed() {
            let time = corrected(agreed, own_clock, &peers);
            if is_far_from(time, agreed) {
                tracing::warn!(
                    from = agreed.0,
                    to = time.0,
                    "most clocks have jumped, and the agreed time follows them"
                );
            }
            time
        } else {
            let time = match first_time(own_clock, &peers) {
                None => return false,
                Some(FirstTime::Measured(time)) => time,
                Some(FirstTime::Inherited(time)) => {
                    env.mark(Mark::AgreedTimeInherited);
                    time
                }
            };
            if is_far_from(time, own_clock) {
                env.mark(Mark::OwnClockOverruled);
                tracing::warn!("this machine's clock is wrong, so the node goes by its peers'");
            }
            time
        };
        env.set_time_source(TimeSource::Agreed(time), now);
        true
    }

    fn goes_by_own_clock(&self, view: &View) -> bool {
        !can_outvote_a_clock(view)
            || self.is_release_1()
            || self.env().planted(Bug::JudgeByOwnClock)
    }

    /// Whether the simulator has this node play release 1, which keeps no agreed time.
    fn is_release_1(&self) -> bool {
        self.replica.cluster().release().highest_level.is_first()
    }

    fn set(&self, source: TimeSource) {
        self.env().set_time_source(source, self.env().now());
    }

    fn env(&self) -> &Env {
        self.replica.env()
    }
}

/// Whether the cluster has three members or more.
pub fn can_outvote_a_clock(view: &View) -> bool {
    view.peers().nth(1).is_some()
}

/// The next members after this one, with prompt ones first. So each node is asked by only a few.
fn peers_to_ask(view: &View, now: Instant) -> Vec<NodeId> {
    let mut peers: Vec<_> = view
        .peers()
        .filter(|&peer| view.is_reachable(peer))
        .collect();
    peers.sort_by_cached_key(|&peer| (!view.is_prompt(peer, now), peer < view.me));
    peers.truncate(PEERS_ASKED);
    peers
}
