//! Keeps the answers to idempotency keys from the expiry sweep, until each has been here for ten minutes.
//!
//! Their expiries alone would not do, since the agreed time follows when most clocks are stepped. So an answer may
//! go only if it expires before all that have lately arrived. "Lately" is by the monotonic clock, and a node that
//! has just started takes every answer for new.

use std::collections::VecDeque;
use std::time::Duration;

use parking_lot::Mutex;
use tokio::time::Instant;

use super::change::Change;
use crate::env::{Bug, Env};
use crate::protocol::WallTime;

const HELD_FOR: Duration = Duration::from_secs(600);
/// Arrivals that are so close together share an entry.
const SLOT: Duration = Duration::from_secs(10);
/// It is a little longer than the hold, so that while the clocks are sound no answer is due and held.
pub const ANSWER_TTL: Duration = HELD_FOR.saturating_add(SLOT.saturating_mul(2));

/// When each slot ends, and the earliest expiry that arrived in it.
pub(super) struct AnswerHold(Mutex<VecDeque<(Instant, WallTime)>>);

impl AnswerHold {
    pub fn new(started: Instant) -> Self {
        Self(Mutex::new([(started, WallTime(0))].into()))
    }

    #[inline]
    pub fn note(&self, env: &Env, changes: &[Change]) {
        for change in changes.iter().filter(|it| it.address.is_kept_answer()) {
            let arrived = change.after.values();
            let arrived = arrived.filter(|version| !change.before.covers(version.dot));
            if let Some(expiry) = arrived.filter_map(|it| it.expiry.until).min() {
                self.add(env.now(), expiry);
            }
        }
    }

    /// The answers that expire at this time or later must stay.
    pub fn held_from(&self, env: &Env) -> WallTime {
        let slots = self.0.lock();
        let recent = slots.iter().filter(|(end, _)| env.now() < *end + HELD_FOR);
        let earliest = recent.map(|&(_, expiry)| expiry).min();
        earliest
            .filter(|_| !env.planted(Bug::SweepAnswersByClock))
            .unwrap_or(WallTime(u64::MAX))
    }

    #[inline(never)]
    fn add(&self, now: Instant, expiry: WallTime) {
        let mut slots = self.0.lock();
        slots.retain(|(end, _)| now < *end + HELD_FOR);
        match slots.back_mut() {
            Some((end, earliest)) if now < *end => *earliest = expiry.min(*earliest),
            _ => slots.push_back((now + SLOT, expiry)),
        }
    }
}
