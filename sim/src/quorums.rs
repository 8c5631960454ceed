//! What each choice of R and W costs and buys, under the same faults.

use std::fmt::Write;
use std::ops::{ControlFlow, Range};
use std::time::Duration;

use parking_lot::Mutex;

use crate::check::stale_reads;
use crate::history::Kind;
use crate::rng::Rng;
use crate::run::Run;
use crate::script::Script;
use crate::sweep::sweep;

/// The quorums of one row of the table.
#[derive(Clone, Copy)]
struct Choice {
    r: u8,
    w: u8,
    /// Whether fallbacks count toward the quorums.
    sloppy: bool,
}

const CHOICES: [Choice; 10] = [
    strict(1, 1),
    strict(1, 2),
    strict(1, 3),
    strict(2, 1),
    strict(2, 2),
    strict(2, 3),
    strict(3, 1),
    strict(3, 2),
    strict(3, 3),
    Choice {
        sloppy: true,
        ..strict(2, 2)
    },
];

const fn strict(r: u8, w: u8) -> Choice {
    Choice {
        r,
        w,
        sloppy: false,
    }
}

#[derive(Default)]
struct Row {
    reads: Requests,
    writes: Requests,
    stale: usize,
    failure: Option<String>,
}

#[derive(Default)]
struct Requests {
    sent: usize,
    /// The latencies of the requests that succeeded.
    latencies: Vec<Duration>,
}

/// A Markdown table, or the failure of a run.
pub fn table(seeds: Range<u64>, progress: impl Fn() + Sync) -> Result<String, String> {
    let rows = Mutex::new(CHOICES.map(|_| Row::default()));
    sweep(seeds, |seed| {
        for (index, choice) in CHOICES.into_iter().enumerate() {
            let run = Run::of(&script(seed, choice), None);
            rows.lock()[index].add(&run);
        }
        progress();
        ControlFlow::Continue(())
    });
    let mut table = String::from(
        "| R | W | Reads answered | Writes acknowledged | Stale reads | Read p50 / p99, ms | Write p50 / p99, ms |\n\
         |---|---|---:|---:|---:|---:|---:|\n",
    );
    for (choice, row) in CHOICES.into_iter().zip(rows.into_inner()) {
        let Choice { r, w, sloppy } = choice;
        let Row {
            mut reads,
            mut writes,
            stale,
            failure,
        } = row;
        if let Some(failure) = failure {
            return Err(failure);
        }
        let _ = writeln!(
            table,
            "| {r} | {w}{} | {:.1}% | {:.1}% | {:.2}% | {} | {} |",
            if sloppy { ", sloppy" } else { "" },
            percent(reads.latencies.len(), reads.sent),
            percent(writes.latencies.len(), writes.sent),
            percent(stale, reads.latencies.len()),
            reads.percentiles(),
            writes.percentiles(),
        );
    }
    Ok(table)
}

/// The clients are many and give up soon, so that they ask about as often in bad times as in good.
fn script(seed: u64, Choice { r, w, sloppy }: Choice) -> Script {
    let nodes = Rng::new(seed, "victims").shuffled(vec!["n1", "n2", "n3", "n4", "n5"]);
    let [a, b, c, d, e] = nodes[..] else {
        unreachable!("there are five")
    };
    let sloppy = if sloppy { 100 } else { 0 };
    let source = format!(
        "cluster nodes=5 partitions=64 seed={seed}
         network late=5% delay=50ms
         clients 40 keys=20 think=1s r={r} w={w} timeout=500ms reads=50% deletes=0% blind=100% sloppy={sloppy}%
         wait 10s
         crash {a}
         wait 10s
         start {a}
         wait 10s
         partition {b} {c}
         wait 10s
         heal
         wait 10s
         disk {d} slow
         wait 5s
         disk {d} sound
         restart {e}
         wait 5s"
    );
    source.parse().expect("the script is well formed")
}

impl Row {
    fn add(&mut self, run: &Run) {
        self.failure = self.failure.take().or(run.failure());
        self.stale += stale_reads(&run.history, 3);
        for op in &run.history.ops {
            let requests = if op.kind == Kind::Get {
                &mut self.reads
            } else {
                &mut self.writes
            };
            requests.sent += 1;
            requests
                .latencies
                .extend(op.succeeded().then(|| op.latency()));
        }
    }
}

impl Requests {
    fn percentiles(&mut self) -> String {
        self.latencies.sort_unstable();
        let at = |percent: usize| {
            self.latencies
                .get(self.latencies.len() * percent / 100)
                .map_or(0, Duration::as_millis)
        };
        format!("{} / {}", at(50), at(99))
    }
}

fn percent(part: usize, whole: usize) -> f64 {
    100.0 * part as f64 / whole.max(1) as f64
}
