//! Finds the keys that get the most requests, in bounded memory.
//!
//! It uses the Misra-Gries sketch: whenever more than [`TRACKED_KEYS`] keys have a count, all
//! counts are lowered. A key with more than 1/128 of the requests is sure to keep its place.

use std::sync::atomic::{AtomicU64, Ordering::Relaxed};
use std::time::Duration;

use bytes::Bytes;
use parking_lot::Mutex;
use tokio::time::Instant;

use crate::protocol::NamespaceId;
use crate::transport::Notable;

const TRACKED_KEYS: usize = 128;
/// Counting starts afresh after this long.
const PERIOD: Duration = Duration::from_secs(5);
/// [`HotKeys::sample`] looks at one request in this many.
const SAMPLE_ONE_IN: u64 = 16;
/// 2^64 divided by the golden ratio. Its multiples spread evenly, with no short cycle that could
/// fall in step with a client's.
const GOLDEN_STEP: u64 = 0x9e37_79b9_7f4a_7c15;

pub(super) struct HotKeys {
    /// Chooses the requests to sample.
    sample_sequence: AtomicU64,
    sketch: Mutex<Sketch>,
}

struct Sketch {
    period_began: Instant,
    /// Sorted by namespace and key. They are few, and most are soon dropped, which costs more in a tree.
    counts: Vec<Count>,
    /// The top keys of the last complete period, in requests per second.
    hottest: Vec<Notable>,
}

struct Count {
    namespace: NamespaceId,
    key: Bytes,
    requests: u64,
}

impl HotKeys {
    pub fn new(now: Instant) -> Self {
        Self {
            sample_sequence: AtomicU64::new(0),
            sketch: Mutex::new(Sketch {
                period_began: now,
                counts: Vec::new(),
                hottest: Vec::new(),
            }),
        }
    }

    /// Counts a request for a key.
    pub fn count(&self, namespace: NamespaceId, key: &[u8], now: Instant) {
        self.add(namespace, key, 1, now);
    }

    /// A cheaper [`HotKeys::count`] for a node under load. It skips most requests, and weighs the
    /// others more.
    pub fn sample(&self, namespace: NamespaceId, key: &[u8], now: Instant) {
        let draw = self.sample_sequence.fetch_add(GOLDEN_STEP, Relaxed);
        if draw < u64::MAX / SAMPLE_ONE_IN {
            self.add(namespace, key, SAMPLE_ONE_IN, now);
        }
    }

    /// The top keys of the last complete period, in requests per second.
    pub fn hottest(&self, now: Instant) -> Vec<Notable> {
        let mut sketch = self.sketch.lock();
        sketch.end_period_if_due(now);
        sketch.hottest.clone()
    }

    fn add(&self, namespace: NamespaceId, key: &[u8], weight: u64, now: Instant) {
        // It is better to miss a request than to make it wait for another thread.
        let Some(mut sketch) = self.sketch.try_lock() else {
            return;
        };
        sketch.end_period_if_due(now);

        let counts = &mut sketch.counts;
        match counts.binary_search_by_key(&(namespace, key), |it| (it.namespace, &it.key)) {
            Ok(found) => counts[found].requests += weight,
            Err(place) => {
                let count = Count {
                    namespace,
                    key: Bytes::copy_from_slice(key),
                    requests: weight,
                };
                counts.insert(place, count);
            }
        }
        if counts.len() > TRACKED_KEYS {
            counts.retain_mut(|count| {
                count.requests = count.requests.saturating_sub(weight);
                count.requests > 0
            });
        }
    }
}

impl Sketch {
    fn end_period_if_due(&mut self, now: Instant) {
        let elapsed = now.saturating_duration_since(self.period_began);
        if elapsed < PERIOD {
            return;
        }

        let counts = std::mem::take(&mut self.counts);
        let rates = counts.into_iter().map(|count| Notable {
            namespace: count.namespace,
            key: count.key,
            amount: count.requests as f64 / elapsed.as_secs_f64(),
        });
        self.hottest = Notable::top(rates);
        self.period_began = now;
    }
}
