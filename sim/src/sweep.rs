//! Many runs on all cores, and what they add up to.

use std::collections::BTreeMap;
use std::fmt;
use std::ops::{ControlFlow, Range};

use parking_lot::Mutex;
use ringkv::internal::Mark;

use crate::check::HELD_VALUE;
use crate::run::Run;
use crate::tally::Tally;

/// Calls `visit` with each seed, from one thread per core, until it breaks.
pub fn sweep(seeds: Range<u64>, visit: impl Fn(u64) -> ControlFlow<()> + Sync) {
    let seeds = Mutex::new(seeds);
    let next = || seeds.lock().next();
    std::thread::scope(|scope| {
        for _ in 0..std::thread::available_parallelism().map_or(1, usize::from) {
            scope.spawn(|| {
                if std::iter::from_fn(next).try_for_each(&visit).is_break() {
                    *seeds.lock() = 0..0;
                }
            });
        }
    });
}

/// The sums over the runs of a sweep.
#[derive(Default)]
pub struct Totals {
    pub runs: usize,
    /// The seeds of the runs that failed.
    pub failed: Vec<u64>,
    /// The seeds of runs that passed, but with few answers to judge.
    pub excused: Vec<u64>,
    requests: usize,
    successes: usize,
    faults: usize,
    tally: Tally,
    marks: BTreeMap<Mark, u64>,
}

impl Totals {
    pub fn add(&mut self, seed: u64, run: &Run) {
        self.runs += 1;
        if run.violation.is_some() {
            self.failed.push(seed);
        } else if run.proves_little() {
            self.excused.push(seed);
        }
        self.failed.sort_unstable();
        self.excused.sort_unstable();
        self.requests += run.history.requests().count();
        self.successes += run.successes();
        self.faults += run.faults;
        self.tally.add(&run.notes.tally);
        for (&mark, count) in &run.notes.marks {
            *self.marks.entry(mark).or_default() += count;
        }
    }

    /// The reasons why this sweep of drawn scripts proves less than it seems to. Each is reported
    /// only if there were enough runs to rule out bad luck.
    pub fn weaknesses(&self) -> Vec<String> {
        let mut found = Vec::new();
        if self.runs >= 20 && 2 * self.successes <= self.requests {
            found.push("most requests failed".into());
        }
        if self.runs >= 500 && 50 * self.excused.len() >= self.runs {
            found.push("2% of the runs or more were excused".into());
        }
        if self.runs >= 1000 {
            let unreached = Mark::ALL
                .iter()
                .filter(|mark| !self.marks.contains_key(mark));
            found.extend(unreached.map(|mark| format!("no run reached the branch {mark:?}")));
            found.extend(hardly_judged(&self.tally));
        }
        found
    }

    /// The same for a sweep of disasters. It need not reach every branch, and many requests fail.
    pub fn weaknesses_of_disasters(&self) -> Vec<String> {
        let judged = self.tally.judged_of(HELD_VALUE);
        let mut found = Vec::new();
        if self.runs >= 20 && judged < self.runs {
            found.push(format!("only {judged} values of survivors were judged"));
        }
        if self.runs >= 100 && !self.marks.contains_key(&Mark::RemovedWithoutMajority) {
            found.push("no run lost a majority".into());
        }
        found
    }
}

impl fmt::Display for Totals {
    fn fmt(&self, f: &mut fmt::Formatter) -> fmt::Result {
        let Self {
            runs,
            requests,
            faults,
            tally,
            ..
        } = self;
        for row in Mark::ALL.chunks(2) {
            let cell = |mark| {
                format!(
                    "{:>9} {:<28}",
                    self.marks.get(mark).unwrap_or(&0),
                    format!("{mark:?}")
                )
            };
            writeln!(f, "{}", row.iter().map(cell).collect::<String>().trim_end())?;
        }
        let share = 100 * self.successes / self.requests.max(1);
        writeln!(
            f,
            "{requests} requests, of which {share}% succeeded, under {faults} faults and changes"
        )?;
        writeln!(f, "{tally}")?;
        writeln!(
            f,
            "excused {} runs that had too little to judge{}",
            self.excused.len(),
            list(&self.excused)
        )?;
        write!(f, "{} of {runs} seeds passed", runs - self.failed.len())?;
        if self.failed.is_empty() {
            Ok(())
        } else {
            write!(f, "; failed{}", list(&self.failed))
        }
    }
}

/// A complaint about each kind of request of which few answers were judged, or a small share.
fn hardly_judged(tally: &Tally) -> impl Iterator<Item = String> {
    const MIN_JUDGED: usize = 20;
    const MIN_PERCENT: usize = 10;
    tally.kinds().filter_map(|(kind, count)| {
        let judged = count.judged;
        let total = count.total();
        (judged < MIN_JUDGED || 100 * judged < MIN_PERCENT * total)
            .then(|| format!("only {judged} of {total} answers were judged for `{kind}`"))
    })
}

/// The first few seeds after a colon, or nothing if there are none.
fn list(seeds: &[u64]) -> String {
    const MAX_SHOWN: usize = 20;
    if seeds.is_empty() {
        return String::new();
    }
    let shown = Vec::from_iter(seeds.iter().take(MAX_SHOWN).map(u64::to_string)).join(" ");
    let more = if seeds.len() > MAX_SHOWN { " ..." } else { "" };
    format!(": {shown}{more}")
}

#[cfg(test)]
mod tests {
    use super::*;
    use crate::tally::Excuse;

    #[test]
    fn a_long_sweep_fails_if_a_kind_of_request_is_hardly_ever_judged() {
        let mut totals = Totals {
            runs: 1000,
            ..Totals::default()
        };
        totals.tally.expect(["never sent"]);
        for answer in 0..1000 {
            totals.tally.count(
                "half judged",
                (answer % 2 == 0).then_some(Excuse::NeverRead),
            );
            totals.tally.count(
                "mostly excused",
                (answer >= 50).then_some(Excuse::RestoredDisk),
            );
        }
        let mut complaints = totals.weaknesses();
        complaints.retain(|complaint| complaint.contains("judged for"));
        assert_eq!(
            complaints,
            [
                "only 50 of 1000 answers were judged for `mostly excused`",
                "only 0 of 0 answers were judged for `never sent`"
            ]
        );
    }
}
