//! Admission control: refuses up front what the node could not finish in time.
//!
//! A request that waits out its deadline has cost as much as one that succeeds. So a crowded node
//! admits only as many requests as it has lately finished in [`TARGET_LATENCY`], whether the
//! processor, the disk or a peer holds them up. This is Little's law: a node that finishes 2,000
//! requests a second may have 3,000 under way.

use std::sync::atomic::{AtomicUsize, Ordering::Relaxed};
use std::time::Duration;

use parking_lot::Mutex;
use tokio::time::Instant;

use crate::{Code, Error};

/// The most requests that may be under way, where a batch or a scan counts as many.
const MAX_WEIGHT: usize = 16_384;
/// This many requests on single keys are always admitted. With more, the node is *crowded*.
const ALWAYS_ADMITTED: usize = 128;
/// How long the requests under way should take to finish.
const TARGET_LATENCY: Duration = Duration::from_millis(1500);
/// How often the limit is set anew. A burst that is over sooner is never limited.
const PERIOD: Duration = Duration::from_millis(500);

#[derive(Default)]
pub(super) struct AdmissionControl {
    /// The total weight of the requests under way.
    weight: AtomicUsize,
    /// The requests on single keys that are under way.
    singles: AtomicUsize,
    /// The requests on single keys that have ended in time, since the node started.
    finished: AtomicUsize,
    /// It is updated only while the node is crowded.
    measurement: Mutex<Option<Measurement>>,
}

/// The current period of measuring the node's throughput.
struct Measurement {
    began: Instant,
    /// The count of finished requests when the period began.
    finished_before: usize,
    /// The limit that earlier periods have set. The first period has none.
    limit: Option<usize>,
}

/// An admitted request. It counts as under way until this is dropped.
pub(super) struct Admitted<'a> {
    control: &'a AdmissionControl,
    weight: usize,
    is_single: bool,
    weight_of_others: usize,
}

impl AdmissionControl {
    /// Admits a batch or a scan. Only the fixed limit applies, since their durations vary too much
    /// to measure a rate.
    pub fn admit_bulk(&self, weight: usize) -> Result<Admitted<'_>, Error> {
        let admitted = Admitted {
            control: self,
            weight,
            is_single: false,
            weight_of_others: self.weight.fetch_add(weight, Relaxed),
        };
        if admitted.weight_of_others < MAX_WEIGHT {
            Ok(admitted)
        } else {
            Err(overloaded())
        }
    }

    /// Admits a request on a single key. `parked` tells how many of the others are in nobody's way.
    pub fn admit_single(
        &self,
        now: Instant,
        parked: impl FnOnce() -> usize,
    ) -> Result<Admitted<'_>, Error> {
        let mut admitted = self.admit_bulk(1)?;
        admitted.is_single = true;

        let others = self.singles.fetch_add(1, Relaxed);
        if others < ALWAYS_ADMITTED || others < self.limit(now).max(ALWAYS_ADMITTED) + parked() {
            Ok(admitted)
        } else {
            Err(overloaded())
        }
    }

    /// How many requests on single keys a crowded node may have under way.
    fn limit(&self, now: Instant) -> usize {
        let mut measurement = self.measurement.lock();
        let finished = self.finished.load(Relaxed);

        // A period that spans a quiet time would measure the demand, and not the capacity.
        measurement.take_if(|measurement| now - measurement.began > 3 * PERIOD);
        let measurement = measurement.get_or_insert(Measurement {
            began: now,
            finished_before: finished,
            limit: None,
        });

        let elapsed = now - measurement.began;
        if elapsed >= PERIOD {
            let done = finished.wrapping_sub(measurement.finished_before);
            let measured = (done as f64 * TARGET_LATENCY.div_duration_f64(elapsed)) as usize;
            // Group commit finishes requests in bursts, so one period alone is a poor measure.
            let smoothed = match measurement.limit {
                Some(before) => (3 * before + measured) / 4,
                None => measured,
            };
            *measurement = Measurement {
                began: now,
                finished_before: finished,
                limit: Some(smoothed),
            };
        }
        measurement.limit.unwrap_or(MAX_WEIGHT)
    }
}

impl Admitted<'_> {
    /// The weight of the requests that were under way when this one was admitted.
    pub fn weight_of_others(&self) -> usize {
        self.weight_of_others
    }

    /// Ends the request. It counts toward the throughput unless it timed out or was refused.
    pub fn finish<T>(self, outcome: &Result<T, Error>) {
        let was_too_slow = outcome
            .as_ref()
            .is_err_and(|error| matches!(error.code, Code::DeadlinePassed | Code::Overloaded));
        if !was_too_slow {
            self.control.finished.fetch_add(1, Relaxed);
        }
    }
}

impl Drop for Admitted<'_> {
    fn drop(&mut self) {
        self.control.weight.fetch_sub(self.weight, Relaxed);
        if self.is_single {
            self.control.singles.fetch_sub(1, Relaxed);
        }
    }
}

fn overloaded() -> Error {
    Error::new(
        Code::Overloaded,
        "too many requests are under way at this node",
    )
}
