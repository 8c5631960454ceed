//! Counts, rates and latencies. Latencies include the requests that failed, and rates leave them
//! out.

use std::collections::BTreeMap;
use std::fmt;
use std::time::{Duration, SystemTime, UNIX_EPOCH};

use hdrhistogram::Histogram;
use serde::Serialize;

use super::session::Outcome;
use super::workload::OperationKind;
use crate::cli::output::table;
use crate::{Code, Error};

/// The last step of a timeline this long takes all later requests.
const MAX_STEPS: usize = 100_000;

/// The output of `--json`.
#[derive(Serialize)]
pub(super) struct Report {
    /// Seconds since 1970.
    pub started: f64,
    pub seconds: f64,
    pub all: Summary,
    pub reads: Summary,
    pub writes: Summary,
    /// Reads that found nothing.
    pub missing: u64,
    /// Reads that found more than one version.
    pub siblings: u64,
    /// Requests that were due, but still waited for a free worker at the end.
    pub unsent: u64,
    pub errors: BTreeMap<Code, Errors>,
    pub interval_seconds: f64,
    /// Requests count in the step in which they were due.
    pub timeline: Vec<Step>,
    /// Requests that succeeded, in the step in which their answers came.
    pub successes: Vec<u64>,
}

#[derive(Serialize)]
pub(super) struct Summary {
    pub requests: u64,
    pub failed: u64,
    pub per_second: f64,
    pub p50_ms: f64,
    pub p90_ms: f64,
    pub p99_ms: f64,
    pub p999_ms: f64,
    pub max_ms: f64,
}

#[derive(Clone, Serialize)]
pub(super) struct Errors {
    pub count: u64,
    pub first: String,
}

/// One interval of the timeline.
#[derive(Clone, Default, Serialize)]
pub(super) struct Step {
    pub requests: u64,
    pub failed: u64,
    pub max_ms: f64,
}

/// Collects the results of a run as they come.
pub(super) struct Recorder {
    started: SystemTime,
    interval: Duration,
    all: Series,
    reads: Series,
    writes: Series,
    missing: u64,
    siblings: u64,
    errors: BTreeMap<Code, Errors>,
    timeline: Vec<Step>,
    successes: Vec<u64>,
}

struct Series {
    micros: Histogram<u64>,
    failed: u64,
}

impl Report {
    /// Fails unless every request was sent and succeeded.
    pub fn verdict(&self) -> Result<(), String> {
        if let Some(commonest) = self.errors.values().max_by_key(|errors| errors.count) {
            let Summary {
                failed, requests, ..
            } = self.all;
            return Err(format!(
                "{failed} of {requests} requests failed: {}",
                commonest.first
            ));
        }
        match self.unsent {
            0 => Ok(()),
            unsent => Err(format!(
                "{unsent} requests were never sent: lower --rate or raise --concurrency"
            )),
        }
    }
}

impl fmt::Display for Report {
    fn fmt(&self, f: &mut fmt::Formatter) -> fmt::Result {
        let row = |(name, summary): (&str, &Summary)| {
            let ms = |latency: f64| format!("{latency:.2} ms");
            [
                name.into(),
                summary.requests.to_string(),
                summary.failed.to_string(),
                format!("{:.0}", summary.per_second),
                ms(summary.p50_ms),
                ms(summary.p90_ms),
                ms(summary.p99_ms),
                ms(summary.p999_ms),
                ms(summary.max_ms),
            ]
        };
        let mut rows = vec![("reads", &self.reads), ("writes", &self.writes)];
        rows.retain(|(_, summary)| summary.requests > 0);
        if rows.len() > 1 {
            rows.push(("all", &self.all));
        }
        let header = [
            "",
            "REQUESTS",
            "FAILED",
            "PER SECOND",
            "P50",
            "P90",
            "P99",
            "P99.9",
            "MAX",
        ];
        f.write_str(&table(header, rows.into_iter().map(row)))?;
        for (count, what) in [(self.missing, "nothing"), (self.siblings, "siblings")] {
            if count > 0 {
                write!(f, "\n{count} reads found {what}")?;
            }
        }
        self.errors
            .values()
            .try_for_each(|errors| write!(f, "\n{} failed like: {}", errors.count, errors.first))
    }
}

impl Recorder {
    pub fn new(started: SystemTime, interval: Duration) -> Self {
        Self {
            started,
            interval,
            all: Series::new(),
            reads: Series::new(),
            writes: Series::new(),
            missing: 0,
            siblings: 0,
            errors: BTreeMap::new(),
            timeline: Vec::new(),
            successes: Vec::new(),
        }
    }

    /// `due` counts from the start of the run.
    pub fn record(
        &mut self,
        kind: OperationKind,
        due: Duration,
        latency: Duration,
        result: Result<Outcome, Error>,
    ) {
        let micros = latency.as_micros() as u64;
        let failed = u64::from(result.is_err());
        let of_kind = match kind {
            OperationKind::Read => &mut self.reads,
            OperationKind::Write => &mut self.writes,
        };
        for series in [&mut self.all, of_kind] {
            series.micros.saturating_record(micros);
            series.failed += failed;
        }
        *step_at(&mut self.successes, due + latency, self.interval) += 1 - failed;
        let step = step_at(&mut self.timeline, due, self.interval);
        step.requests += 1;
        step.failed += failed;
        step.max_ms = step.max_ms.max(millis(micros));
        match result {
            Ok(Outcome::Done) => {}
            Ok(Outcome::Missing) => self.missing += 1,
            Ok(Outcome::Siblings) => self.siblings += 1,
            Err(Error { code, detail, .. }) => {
                self.errors
                    .entry(code)
                    .or_insert(Errors {
                        count: 0,
                        first: detail,
                    })
                    .count += 1;
            }
        }
    }

    /// All requests that have ended, including those that failed.
    pub fn requests(&self) -> u64 {
        self.all.micros.len()
    }

    pub fn failed(&self) -> u64 {
        self.all.failed
    }

    pub fn report(&self, elapsed: Duration, unsent: u64) -> Report {
        let seconds = elapsed.as_secs_f64();
        Report {
            started: self
                .started
                .duration_since(UNIX_EPOCH)
                .unwrap_or_default()
                .as_secs_f64(),
            seconds,
            all: self.all.summary(seconds),
            reads: self.reads.summary(seconds),
            writes: self.writes.summary(seconds),
            missing: self.missing,
            siblings: self.siblings,
            unsent,
            errors: self.errors.clone(),
            interval_seconds: self.interval.as_secs_f64(),
            timeline: self.timeline.clone(),
            successes: self.successes.clone(),
        }
    }
}

impl Series {
    fn new() -> Self {
        // Three digits, up to twelve days.
        Self {
            micros: Histogram::new_with_max(1 << 40, 3).expect("the bounds are valid"),
            failed: 0,
        }
    }

    fn summary(&self, seconds: f64) -> Summary {
        let requests = self.micros.len();
        let failed = self.failed;
        let [p50_ms, p90_ms, p99_ms, p999_ms, max_ms] = [0.5, 0.9, 0.99, 0.999, 1.0]
            .map(|quantile| millis(self.micros.value_at_quantile(quantile)));
        let per_second = (requests - failed) as f64 / seconds;
        Summary {
            requests,
            failed,
            per_second,
            p50_ms,
            p90_ms,
            p99_ms,
            p999_ms,
            max_ms,
        }
    }
}

fn step_at<T: Default>(steps: &mut Vec<T>, time: Duration, interval: Duration) -> &mut T {
    let index = (time.div_duration_f64(interval) as usize).min(MAX_STEPS - 1);
    if index >= steps.len() {
        steps.resize_with(index + 1, T::default);
    }
    &mut steps[index]
}

fn millis(micros: u64) -> f64 {
    micros as f64 / 1e3
}
