//! Clients that write at the same time, until the node is killed under them.

use std::sync::atomic::{AtomicBool, AtomicUsize, Ordering::SeqCst};

use rand::RngExt;

use crate::client::{Client, MAX_VALUE};
use crate::node::Node;

/// Lengths of values. They straddle 16 KiB, at which each engine moves a value out of its tree.
const SMALL: &[usize] = &[0, 1, 200, 200, 4 << 10, 12 << 10, 16_000];
pub const MEDIUM: &[usize] = &[0, 200, 16_300, 16 << 10, 64 << 10, 200_000];
const LARGE: &[usize] = &[MAX_VALUE, 0, 1 << 20, 200, 5 << 20];

/// Whether the writer of values up to 16 MiB takes part.
#[derive(Clone, Copy, PartialEq, Eq)]
pub enum LargeValues {
    With,
    Without,
}

pub struct Writers(Vec<Writer>);

/// A client that overwrites and deletes its keys, going through its lengths of value in turn.
struct Writer {
    client: Client,
    lengths: &'static [usize],
    keys: usize,
}

/// What the writers' threads share.
#[derive(Default)]
struct Progress {
    /// Acknowledged writes, apart from those of the writer of large values.
    writes: AtomicUsize,
    large_writes: AtomicUsize,
    killed: AtomicBool,
}

impl Writers {
    pub fn new() -> Self {
        let kinds = [
            (SMALL, 600),
            (SMALL, 600),
            (SMALL, 600),
            (SMALL, 20),
            (MEDIUM, 200),
            (LARGE, 3),
        ];
        let writers = kinds
            .into_iter()
            .enumerate()
            .map(|(name, (lengths, keys))| Writer {
                client: Client::new(name),
                lengths,
                keys,
            });
        Self(writers.collect())
    }

    /// Kills the node in mid-write, once it has acknowledged this many writes, and one of each large
    /// length if those take part.
    pub fn write_until_killed(&mut self, node: &Node, writes: usize, large: LargeValues) {
        let large_writes = match large {
            LargeValues::With => LARGE.len(),
            LargeValues::Without => 0,
        };
        let progress = &Progress::default();
        let is_enough = &|| {
            progress.writes.load(SeqCst) >= writes
                && progress.large_writes.load(SeqCst) >= large_writes
        };
        std::thread::scope(|scope| {
            for writer in &mut self.0 {
                if large == LargeValues::With || writer.lengths != LARGE {
                    scope.spawn(move || writer.run(node, progress, is_enough));
                }
            }
        });
    }

    /// Checks that the node has all that it acknowledged to any writer.
    pub fn check(&mut self, node: &Node) -> Result<(), String> {
        self.0
            .iter_mut()
            .try_for_each(|writer| writer.client.check(node))
    }
}

impl Writer {
    fn run(&mut self, node: &Node, progress: &Progress, is_enough: impl Fn() -> bool) {
        let acknowledged = if self.lengths == LARGE {
            &progress.large_writes
        } else {
            &progress.writes
        };
        // A `None` among the lengths is a delete.
        for length in self.lengths.iter().copied().map(Some).chain([None]).cycle() {
            let key = self.client.rng.random_range(0..self.keys);
            let status = self.client.write(node, key, length);
            if status != Some(204) {
                // Kill the node in any case, or the other writers would never end.
                let was_killed = progress.killed.swap(true, SeqCst);
                node.kill();
                assert!(was_killed && status.is_none(), "a write got {status:?}");
                return;
            }

            acknowledged.fetch_add(1, SeqCst);
            if is_enough() {
                progress.killed.store(true, SeqCst);
                node.kill();
                return;
            }
        }
    }
}
