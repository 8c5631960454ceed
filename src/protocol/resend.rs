//! Sending a conditional write again whose answer was lost, so that it is applied once.
//!
//! A sender that has no idempotency key gives the write a *ticket*, which costs the cluster no record and no
//! round trip. The ticket names a short *window* of time, and the write may be applied only under a ballot in
//! that window. Ballots follow the time, and only rise. So once a round has passed the window, the write either
//! is applied or never will be, however long it is held up, and the replicas can tell which.
//!
//! ```text
//! send 1, window up to 250     the proposer freezes
//! send 2, after 250            the next proposer wins a ballot above 250, finds no trace of send 1, and applies it
//! the first proposer wakes     its ballot is too low for the replicas, and any higher one is outside the window
//! ```
//!
//! A wrong clock can only make a write miss its window. It is then sent with a wider one, and at last with none.

use std::sync::atomic::{AtomicU64, Ordering::Relaxed};
use std::time::Duration;

use serde::{Deserialize, Serialize};
use tokio::time::Instant;

use super::WallTime;
use crate::{Applied, Code, Error};

/// How far a window reaches at least, to both sides of its send. A write whose proposer dies waits as long.
const MIN_REACH: Duration = Duration::from_millis(250);
/// What a large write adds, since it is slow to send.
const REACH_PER_MIB: Duration = Duration::from_millis(100);
const MAX_MISSES: u32 = 2;
const MAX_RESENDS: u32 = 4;
/// The pause before a request with an idempotency key is sent again.
const RESEND_PAUSE: Duration = Duration::from_millis(20);

/// What one send of a conditional write carries, to be applied at most once.
#[derive(Clone, Copy, Debug, Serialize, Deserialize)]
#[serde(deny_unknown_fields)]
pub struct CasTicket {
    /// The same in all sends of the write.
    pub id: u64,
    /// Where its window begins, and those of the earlier sends that are in doubt.
    pub earliest: WallTime,
    pub latest: WallTime,
    /// Where the windows of those sends end, if there are any.
    pub resent_after: Option<WallTime>,
}

/// A reading of the cluster's time, which the monotonic clock carries on.
#[derive(Clone, Copy)]
pub struct TimeReading {
    pub time: WallTime,
    pub at: Instant,
}

/// How long one sender's conditional writes have lately taken, in microseconds. Windows widen with it, so that
/// a slow cluster is not given each write twice.
#[derive(Default)]
pub struct Pace(AtomicU64);

/// The sends of one request.
#[derive(Default)]
pub struct Resender {
    windows: Option<Windows>,
    has_idempotency_key: bool,
    resends: u32,
    is_in_doubt: bool,
}

struct Windows {
    id: u64,
    clock: TimeReading,
    reach: Duration,
    misses: u32,
    /// The last send, and when it left.
    sent: Option<(CasTicket, Instant)>,
    /// The last send whose outcome is unknown.
    in_doubt: Option<CasTicket>,
}

impl CasTicket {
    pub fn admits(&self, ballot: u64) -> bool {
        (self.earliest..=self.latest).contains(&WallTime(ballot))
    }
}

impl TimeReading {
    /// For a time that another machine has told. Taken as of the asking, it leads by the way there, which a
    /// write has to go too.
    pub fn told(time: WallTime, asked: Instant, answered: Instant) -> Self {
        let at = answered - (answered - asked).min(MIN_REACH);
        Self { time, at }
    }
}

impl Pace {
    /// How far the first window of a write of so many bytes reaches.
    pub fn reach(&self, bytes: usize) -> Duration {
        let usual = Duration::from_micros(self.0.load(Relaxed));
        MIN_REACH.max(3 * usual) + REACH_PER_MIB * (bytes >> 20) as u32
    }

    fn observe(&self, taken: Duration) {
        let usual = self.0.load(Relaxed);
        let moved = usual - usual / 8 + taken.as_micros() as u64 / 8;
        self.0.store(moved, Relaxed);
    }
}

impl Resender {
    pub fn with_idempotency_key() -> Self {
        Self {
            has_idempotency_key: true,
            ..Self::default()
        }
    }

    /// `id` must be random.
    pub fn with_tickets(id: u64, clock: TimeReading, reach: Duration) -> Self {
        let windows = Windows {
            id,
            clock,
            reach,
            misses: 0,
            sent: None,
            in_doubt: None,
        };
        Self {
            windows: Some(windows),
            ..Self::default()
        }
    }

    /// Whether it is safe to give up on a send, and make another.
    pub fn can_resend(&self) -> bool {
        (self.has_idempotency_key || self.windows.is_some()) && self.resends < MAX_RESENDS
    }

    pub fn is_in_doubt(&self) -> bool {
        self.is_in_doubt
    }

    /// What the send that leaves `now` must carry.
    pub fn next_ticket(&mut self, now: Instant) -> Option<CasTicket> {
        let windows = self.windows.as_mut()?;
        let time = windows.clock.time.plus(now - windows.clock.at);
        let in_doubt = windows.in_doubt;
        let ticket = CasTicket {
            id: windows.id,
            earliest: in_doubt.map_or(time.minus(windows.reach), |it| it.earliest),
            latest: time.plus(windows.reach),
            resent_after: in_doubt.map(|it| it.latest),
        };
        windows.sent = Some((ticket, now));
        Some(ticket)
    }

    pub fn note_answer(&self, pace: &Pace, now: Instant) {
        if let Some((_, left)) = self.windows.as_ref().and_then(|it| it.sent) {
            pace.observe(now - left);
        }
    }

    /// When to send again, if the last send has missed its window or is in doubt and another may settle that.
    pub fn resend_at(&mut self, error: &Error, now: Instant) -> Option<Instant> {
        if error.code == Code::WindowMissed {
            return self.widen(now);
        }
        if error.applied == Applied::No || error.code != Code::Unavailable || !self.can_resend() {
            return None;
        }
        self.resends += 1;
        self.is_in_doubt = true;
        let Some(windows) = &mut self.windows else {
            return Some(now + RESEND_PAUSE);
        };
        let (ticket, left) = windows.sent?;
        windows.in_doubt = Some(ticket);
        Some(left + windows.reach)
    }

    /// What the caller is told, if the last send has ended in this error.
    pub fn conclude(&self, error: Error) -> Error {
        if self.is_in_doubt {
            error.after_send_in_doubt()
        } else {
            error
        }
    }

    /// A send can miss its window only once the earlier ones are known not to have been applied.
    fn widen(&mut self, now: Instant) -> Option<Instant> {
        let windows = self.windows.as_mut()?;
        let (_, left) = windows.sent?;
        self.is_in_doubt = false;
        windows.in_doubt = None;
        windows.reach = 4 * windows.reach.max(now - left);
        windows.misses += 1;
        if windows.misses == MAX_MISSES {
            self.windows = None;
        }
        Some(now)
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    const START: WallTime = WallTime(1_000_000_000);

    fn resender(at: Instant) -> Resender {
        Resender::with_tickets(7, TimeReading { time: START, at }, MIN_REACH)
    }

    fn lost() -> Error {
        Error::new(Code::Unavailable, "lost").maybe_applied()
    }

    #[test]
    fn a_resend_waits_out_the_windows_in_doubt_and_names_them() {
        let start = Instant::now();
        let mut resender = resender(start);
        let first = resender.next_ticket(start).unwrap();
        let again = resender.resend_at(&lost(), start).unwrap();
        assert_eq!(START.plus(again - start), first.latest);

        // A send that was refused adds no doubt.
        resender.next_ticket(again);
        let refusal = Error::new(Code::Unavailable, "refused");
        assert_eq!(resender.resend_at(&refusal, again), None);
        let third = resender.next_ticket(again).unwrap();
        assert_eq!(
            (third.id, third.earliest, third.resent_after),
            (first.id, first.earliest, Some(first.latest))
        );
        assert_eq!(resender.conclude(refusal).applied, Applied::Unknown);
    }

    #[test]
    fn a_write_that_keeps_missing_its_window_goes_without_and_is_not_resent() {
        let now = Instant::now();
        let mut resender = resender(now);
        let missed = Error::new(Code::WindowMissed, "missed");
        let mut ends = Vec::new();
        while let Some(ticket) = resender.next_ticket(now) {
            ends.push(ticket.latest);
            assert_eq!(resender.resend_at(&missed, now), Some(now));
        }
        assert_eq!(ends, [START.plus(MIN_REACH), START.plus(4 * MIN_REACH)]);
        assert_eq!(resender.resend_at(&lost(), now), None);
    }
}
