//! Counts the requests that this node coordinates, with their latencies and errors.

use std::sync::atomic::{AtomicU64, Ordering::Relaxed};
use std::time::Duration;

use prometheus::core::{Collector, Metric};
use prometheus::proto::MetricFamily;
use prometheus::{Histogram, HistogramOpts, HistogramVec, IntCounterVec, Opts};
use tokio::time::Instant;

use super::hot_keys::HotKeys;
use crate::Code;
use crate::protocol::{KeyOp, Request};
use crate::transport::{Activity, Notable};

/// The upper bounds of the latency histogram's buckets, in seconds.
pub const LATENCY_BOUNDS: [f64; 14] = [
    0.00025, 0.0005, 0.001, 0.002, 0.004, 0.008, 0.015, 0.03, 0.06, 0.125, 0.25, 0.5, 1.0, 5.0,
];
/// The `kind` label of each [`RequestKind`], in the order of its variants.
const KIND_LABELS: [&str; 7] = [
    "read",
    "write",
    "conditional",
    "scan",
    "batch",
    "transaction",
    "query",
];

/// The kinds of request for data, which are counted apart.
#[derive(Clone, Copy)]
pub(super) enum RequestKind {
    Read,
    Write,
    Conditional,
    Scan,
    Batch,
    Transaction,
    Query,
}

impl RequestKind {
    /// `None` unless it is a request for data.
    pub fn of(request: &Request) -> Option<Self> {
        match request {
            Request::Key(request) => Some(match &request.op {
                KeyOp::Conditional(_) | KeyOp::Claim { .. } => Self::Conditional,
                op if op.is_write() => Self::Write,
                _ => Self::Read,
            }),
            Request::Scan { .. } | Request::ScanByHash { .. } | Request::CountKeys { .. } => {
                Some(Self::Scan)
            }
            Request::Query(_) => Some(Self::Query),
            Request::Batch { .. } => Some(Self::Batch),
            Request::Transaction(_) => Some(Self::Transaction),
            _ => None,
        }
    }
}

pub(super) struct Traffic {
    latencies: HistogramVec,
    /// The members of `latencies`, so that counting a request needs no look-up by label.
    latencies_by_kind: [Histogram; KIND_LABELS.len()],
    errors: IntCounterVec,
    /// Counts the errors that are the cluster's fault, and not the client's.
    failures: AtomicU64,
    hot_keys: HotKeys,
}

impl Traffic {
    pub fn new(now: Instant) -> Self {
        let options = HistogramOpts::new(
            "ringkv_request_duration_seconds",
            "Requests that this node coordinated, by how long they took.",
        );
        let latencies = HistogramVec::new(options.buckets(LATENCY_BOUNDS.into()), &["kind"])
            .expect("the names are valid");

        let options = Opts::new(
            "ringkv_request_errors_total",
            "Requests that ended in an error.",
        );
        let errors = IntCounterVec::new(options, &["kind", "code"]).expect("the names are valid");
        // These start at zero. A series that appears with its first error has no rate until its
        // second.
        for kind in KIND_LABELS {
            errors.with_label_values(&[kind, "unavailable"]);
        }

        Self {
            latencies_by_kind: KIND_LABELS.map(|kind| latencies.with_label_values(&[kind])),
            latencies,
            errors,
            failures: AtomicU64::new(0),
            hot_keys: HotKeys::new(now),
        }
    }

    /// Counts a request that has ended.
    pub fn count(&self, kind: RequestKind, latency: Duration, error: Option<Code>) {
        self.latencies_by_kind[kind as usize].observe(latency.as_secs_f64());
        if let Some(code) = error {
            self.errors
                .with_label_values(&[KIND_LABELS[kind as usize], &code.name()])
                .inc();
            self.failures.fetch_add(code.is_failure().into(), Relaxed);
        }
    }

    pub fn hot_keys(&self) -> &HotKeys {
        &self.hot_keys
    }

    pub fn metric_families(&self) -> Vec<MetricFamily> {
        [self.latencies.collect(), self.errors.collect()].concat()
    }

    /// The totals over all kinds of request, for the dashboard.
    pub fn activity(&self, now: Instant, largest: Vec<Notable>) -> Activity {
        let mut requests = 0;
        let mut latencies = vec![0; LATENCY_BOUNDS.len()];
        for metric in self.latencies_by_kind.iter().map(Histogram::metric) {
            let histogram = metric.get_histogram();
            requests += histogram.get_sample_count();
            for (sum, bucket) in latencies.iter_mut().zip(histogram.get_bucket()) {
                *sum += bucket.cumulative_count();
            }
        }

        Activity {
            requests,
            failures: self.failures.load(Relaxed),
            latencies,
            hottest: self.hot_keys.hottest(now),
            largest,
        }
    }
}
