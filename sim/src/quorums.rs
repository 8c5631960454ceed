//! What each choice of R and W costs and buys, under the same faults.

use std::fmt::Write;
use std::ops::{ControlFlow, Range};
use std::time::Duration;

use parking_lot::Mutex;

use crate::check::stale_reads;
use crate::dice::Dice;
use crate::history::Kind;
use crate::run::Run;
use crate::script::Script;
use crate::sweep::sweep;

/// R, W, and whether stand-ins count.
const CHOICES: [(u8, u8, bool); 10] = [
    (1, 1, false),
    (1, 2, false),
    (1, 3, false),
    (2, 1, false),
    (2, 2, false),
    (2, 3, false),
    (3, 1, false),
    (3, 2, false),
    (3, 3, false),
    (2, 2, true),
];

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
    /// Of those that succeeded.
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
    for (
        (r, w, sloppy),
        Row {
            mut reads,
            mut writes,
            stale,
            failure,
        },
    ) in CHOICES.into_iter().zip(rows.into_inner())
    {
        failure.map_or(Ok(()), Err)?;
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
fn script(seed: u64, (r, w, sloppy): (u8, u8, bool)) -> Script {
    let nodes = Dice::new(seed, "victims").shuffled(vec!["n1", "n2", "n3", "n4", "n5"]);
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
