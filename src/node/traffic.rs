//! What a node counts of its clients' requests.

use std::collections::BTreeMap;
use std::sync::atomic::{AtomicU64, Ordering::Relaxed};
use std::time::Duration;

use bytes::Bytes;
use parking_lot::Mutex;
use prometheus::core::{Collector, Metric};
use prometheus::proto::MetricFamily;
use prometheus::{Histogram, HistogramOpts, HistogramVec, IntCounterVec, Opts};
use tokio::time::Instant;

use crate::Code;
use crate::protocol::{KeyOp, NamespaceId, Request};
use crate::transport::{Activity, Notable};

/// In seconds.
pub const LATENCY_BOUNDS: [f64; 14] = [
    0.00025, 0.0005, 0.001, 0.002, 0.004, 0.008, 0.015, 0.03, 0.06, 0.125, 0.25, 0.5, 1.0, 5.0,
];
const KINDS: [&str; 5] = ["read", "write", "conditional", "scan", "batch"];
pub(super) const WRITE: usize = 1;
const WATCHED_KEYS: usize = 128;
/// Heat is counted over this long.
const WINDOW: Duration = Duration::from_secs(5);
/// A busy node looks at one request in this many.
const SAMPLING: u64 = 16;

pub(super) struct Traffic {
    family: HistogramVec,
    latencies: [Histogram; KINDS.len()],
    errors: IntCounterVec,
    /// The errors that are the cluster's fault.
    failures: AtomicU64,
    draws: AtomicU64,
    heat: Mutex<Heat>,
}

/// The Misra-Gries sketch: any key with more than 1/128 of the requests is in it.
struct Heat {
    since: Instant,
    counts: BTreeMap<(NamespaceId, Bytes), u64>,
    /// Requests per second in the last whole window.
    hottest: Vec<Notable>,
}

impl Traffic {
    pub fn new(now: Instant) -> Self {
        let options = HistogramOpts::new(
            "ringkv_request_duration_seconds",
            "Requests that this node coordinated, by how long they took.",
        );
        let family = HistogramVec::new(options.buckets(LATENCY_BOUNDS.into()), &["kind"])
            .expect("the names are valid");
        let errors = IntCounterVec::new(
            Opts::new(
                "ringkv_request_errors_total",
                "Requests that ended in an error.",
            ),
            &["kind", "code"],
        );
        let errors = errors.expect("the names are valid");
        // A series that appears with its first error has no rate until its second.
        KINDS
            .iter()
            .for_each(|kind| _ = errors.with_label_values(&[kind, "unavailable"]));
        Self {
            latencies: KINDS.map(|kind| family.with_label_values(&[kind])),
            heat: Mutex::new(Heat {
                since: now,
                counts: BTreeMap::new(),
                hottest: Vec::new(),
            }),
            failures: AtomicU64::new(0),
            draws: AtomicU64::new(0),
            family,
            errors,
        }
    }

    /// Its place among the kinds, if it is a request for data.
    pub fn kind_of(request: &Request) -> Option<usize> {
        match request {
            Request::Key(request)
                if matches!(request.op, KeyOp::Conditional(_) | KeyOp::Claim { .. }) =>
            {
                Some(2)
            }
            Request::Key(request) => Some(if request.op.is_write() { WRITE } else { 0 }),
            Request::Scan { .. } | Request::ScanByHash { .. } => Some(3),
            Request::Batch { .. } => Some(4),
            _ => None,
        }
    }

    pub fn count(&self, kind: usize, took: Duration, error: Option<Code>) {
        self.latencies[kind].observe(took.as_secs_f64());
        if let Some(code) = error {
            self.errors
                .with_label_values(&[KINDS[kind], &code.name()])
                .inc();
            self.failures.fetch_add(code.is_failure().into(), Relaxed);
        }
    }

    /// It never waits for another thread.
    pub fn touch(&self, namespace: NamespaceId, key: &[u8], is_busy: bool, now: Instant) {
        let is_drawn =
            || self.draws.fetch_add(0x9e37_79b9_7f4a_7c15, Relaxed) < u64::MAX / SAMPLING;
        let Some(mut heat) = (!is_busy || is_drawn())
            .then(|| self.heat.try_lock())
            .flatten()
        else {
            return;
        };
        heat.roll(now);
        let weight = if is_busy { SAMPLING } else { 1 };
        *heat
            .counts
            .entry((namespace, Bytes::copy_from_slice(key)))
            .or_default() += weight;
        if heat.counts.len() > WATCHED_KEYS {
            heat.counts.retain(|_, count| {
                *count = count.saturating_sub(weight);
                *count > 0
            });
        }
    }

    pub fn families(&self) -> Vec<MetricFamily> {
        [self.family.collect(), self.errors.collect()].concat()
    }

    pub fn activity(&self, now: Instant, largest: Vec<Notable>) -> Activity {
        let (mut latencies, mut requests) = (vec![0; LATENCY_BOUNDS.len()], 0);
        for metric in self.latencies.iter().map(Histogram::metric) {
            requests += metric.get_histogram().get_sample_count();
            latencies
                .iter_mut()
                .zip(metric.get_histogram().get_bucket())
                .for_each(|(sum, bucket)| *sum += bucket.cumulative_count());
        }
        let mut heat = self.heat.lock();
        heat.roll(now);
        Activity {
            requests,
            failures: self.failures.load(Relaxed),
            latencies,
            hottest: heat.hottest.clone(),
            largest,
        }
    }
}

impl Heat {
    fn roll(&mut self, now: Instant) {
        let span = now.saturating_duration_since(self.since);
        if span >= WINDOW {
            let rate = |((namespace, key), count)| Notable {
                namespace,
                key,
                amount: count as f64 / span.as_secs_f64(),
            };
            (self.hottest, self.since) = (
                Notable::top(std::mem::take(&mut self.counts).into_iter().map(rate)),
                now,
            );
        }
    }
}
