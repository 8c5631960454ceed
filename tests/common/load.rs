//! Clients that write while a test does something to the cluster.

use std::sync::Arc;
use std::sync::atomic::{AtomicBool, AtomicUsize, Ordering::SeqCst};
use std::thread::{self, JoinHandle};
use std::time::Duration;

use parking_lot::{Mutex, RwLock};

use super::{Http, ensure, eventually};

const WRITERS: usize = 4;

/// Each writer puts a key through one node and reads it back at once through the next. Every other
/// write is to a new key; the rest overwrite one key, which must never show an old value or a sibling.
pub struct Load {
    shared: Arc<Shared>,
    writers: Vec<JoinHandle<()>>,
}

#[derive(Default)]
struct Shared {
    nodes: RwLock<Vec<Http>>,
    report: Mutex<Report>,
    rounds: AtomicUsize,
    stopping: AtomicBool,
}

#[derive(Default)]
pub struct Report {
    /// The keys that were written once and acknowledged, with their values.
    pub acknowledged: Vec<(String, String)>,
    /// Each request that failed or gave a wrong answer.
    pub failures: Vec<String>,
}

impl Load {
    pub fn start(nodes: Vec<Http>) -> Self {
        static LOADS: AtomicUsize = AtomicUsize::new(0);
        let (shared, load) = (
            Arc::new(Shared {
                nodes: nodes.into(),
                ..Shared::default()
            }),
            LOADS.fetch_add(1, SeqCst),
        );
        let writers = (0..WRITERS).map(|writer| {
            let shared = shared.clone();
            thread::spawn(move || shared.write(&format!("load-{load}-{writer}"), writer))
        });
        Self {
            writers: writers.collect(),
            shared,
        }
    }

    /// Goes on through these nodes, as a load balancer would. It returns once the others are idle.
    pub fn aim_at(&self, nodes: Vec<Http>) {
        *self.shared.nodes.write() = nodes;
    }

    /// Waits for this many further writes to be acknowledged and read back.
    #[track_caller]
    pub fn advance(&self, count: usize) {
        let goal = self.shared.rounds.load(SeqCst) + count;
        eventually("the load goes on", || {
            ensure(
                self.shared.rounds.load(SeqCst) >= goal,
                self.shared.report.lock().failures.last().cloned(),
            )
        });
    }

    pub fn finish(mut self) -> Report {
        self.shared.stopping.store(true, SeqCst);
        self.writers
            .drain(..)
            .for_each(|writer| writer.join().unwrap());
        std::mem::take(&mut self.shared.report.lock())
    }
}

impl Drop for Load {
    fn drop(&mut self) {
        self.shared.stopping.store(true, SeqCst);
    }
}

impl Shared {
    fn write(&self, prefix: &str, writer: usize) {
        for round in (0..).take_while(|_| !self.stopping.load(SeqCst)) {
            let nodes = self.nodes.read();
            let node = |offset: usize| &nodes[(writer + round / 2 + offset) % nodes.len()];
            let is_new = round % 2 == 0;
            let key = if is_new {
                format!("{prefix}-{round}")
            } else {
                prefix.into()
            };
            let value = format!("{prefix} {round};").repeat(1 + round % 50);

            let written = node(0).put(&key, &value);
            if written.status != 204 {
                self.fail(format!("PUT {key} at {}: {written:?}", node(0).url));
                continue;
            }
            if is_new {
                self.report
                    .lock()
                    .acknowledged
                    .push((key.clone(), value.clone()));
            }
            let read = node(1).get(&key);
            if read.status != 200 || read.body != value.as_bytes() {
                self.fail(format!(
                    "GET {key} at {} in round {round}: {read:?}",
                    node(1).url
                ));
                continue;
            }
            self.rounds.fetch_add(1, SeqCst);
            // Leaves the cores to other tests, and keeps the data small enough to read it all again.
            thread::sleep(Duration::from_millis(5));
        }
    }

    fn fail(&self, failure: String) {
        self.report.lock().failures.push(failure);
        thread::sleep(Duration::from_millis(50));
    }
}

impl Report {
    #[track_caller]
    pub fn assert_no_failure(&self) {
        let (count, first) = (
            self.failures.len(),
            self.failures.iter().take(10).collect::<Vec<_>>(),
        );
        assert!(count == 0, "{count} requests failed, first {first:#?}");
    }

    #[track_caller]
    pub fn assert_all_readable(&self, node: &Http) {
        assert!(!self.acknowledged.is_empty());
        for (key, value) in &self.acknowledged {
            let read = node.get(key);
            assert!(
                read.status == 200 && read.body == value.as_bytes(),
                "{key} reads as {read:?}"
            );
        }
    }
}
