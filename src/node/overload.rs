//! Refuses at the door what the node could not finish in time.
//!
//! A request that waits out its deadline has cost as much as one that succeeds. So a crowded node lets in
//! only as many requests as it has lately finished in [`BACKLOG`], whatever it is that holds them up.

use std::sync::atomic::{AtomicUsize, Ordering::Relaxed};
use std::time::Duration;

use parking_lot::Mutex;
use tokio::time::Instant;

use crate::{Code, Error};

/// The most that may be under way, where a batch or a scan counts as many requests.
const MAX_WEIGHT: usize = 16_384;
/// So many requests on single keys are always let in.
const CROWD: usize = 128;
const BACKLOG: Duration = Duration::from_millis(1500);
/// How often the limit is set anew. A burst that is over sooner never meets it.
const PERIOD: Duration = Duration::from_millis(500);

#[derive(Default)]
pub(super) struct Workload {
    weight: AtomicUsize,
    /// The requests on single keys that are under way, and those that have ended before their deadline.
    singles: AtomicUsize,
    finished: AtomicUsize,
    gauge: Mutex<Option<Gauge>>,
}

/// CachedWrite only while the node is crowded.
struct Gauge {
    since: Instant,
    finished_before: usize,
    limit: Option<usize>,
}

/// One request's place among those under way.
pub(super) struct Slot<'a> {
    workload: &'a Workload,
    weight: usize,
    is_single: bool,
    /// The weight of the others when it came.
    pub others: usize,
}

impl Workload {
    /// For a batch or a scan, whose size says little about how long it should take.
    pub fn admit_bulk(&self, weight: usize) -> Result<Slot<'_>, Error> {
        let slot = Slot {
            workload: self,
            weight,
            is_single: false,
            others: self.weight.fetch_add(weight, Relaxed),
        };
        if slot.others < MAX_WEIGHT {
            Ok(slot)
        } else {
            Err(overloaded())
        }
    }

    pub fn admit_single(&self, now: Instant) -> Result<Slot<'_>, Error> {
        let mut slot = self.admit_bulk(1)?;
        slot.is_single = true;
        let others = self.singles.fetch_add(1, Relaxed);
        if others < CROWD || others < self.limit(now) {
            Ok(slot)
        } else {
            Err(overloaded())
        }
    }

    fn limit(&self, now: Instant) -> usize {
        let (mut gauge, finished) = (self.gauge.lock(), self.finished.load(Relaxed));
        // After a calm, what was finished tells the demand and not the capacity.
        gauge.take_if(|gauge| now - gauge.since > 3 * PERIOD);
        let gauge = gauge.get_or_insert(Gauge {
            since: now,
            finished_before: finished,
            limit: None,
        });
        if now - gauge.since >= PERIOD {
            let done = finished.wrapping_sub(gauge.finished_before);
            let fits = (done as f64 * BACKLOG.div_duration_f64(now - gauge.since)) as usize;
            // Group commit finishes requests in lumps, which one period alone would take for a rate.
            let limit = gauge.limit.map_or(fits, |before| (3 * before + fits) / 4);
            *gauge = Gauge {
                since: now,
                finished_before: finished,
                limit: Some(limit),
            };
        }
        gauge.limit.unwrap_or(MAX_WEIGHT)
    }
}

impl Slot<'_> {
    pub fn finish<T>(self, outcome: &Result<T, Error>) {
        if !outcome
            .as_ref()
            .is_err_and(|error| matches!(error.code, Code::DeadlinePassed | Code::Overloaded))
        {
            self.workload.finished.fetch_add(1, Relaxed);
        }
    }
}

impl Drop for Slot<'_> {
    fn drop(&mut self) {
        self.workload.weight.fetch_sub(self.weight, Relaxed);
        if self.is_single {
            self.workload.singles.fetch_sub(1, Relaxed);
        }
    }
}

fn overloaded() -> Error {
    Error::new(
        Code::Overloaded,
        "too many requests are under way at this node",
    )
}
