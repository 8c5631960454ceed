//! How far off a node's time can be, given which clocks were wrong and when.
//!
//! In a cluster of three or more, nodes go by the agreed time. One wrong clock cannot move that, so
//! all other nodes have the true time exactly. The node with that clock has it as nearly as it could
//! measure when it started. Two clocks that are wrong at once can move it, as far as both go.
//!
//! All errors are in microseconds, and positive if the time is ahead.

use std::collections::BTreeMap;
use std::time::Duration;

use crate::world::MachineId;

/// A node that starts with a wrong clock may be off by what two clocks that agree can differ, and a
/// round trip.
const MEASURING_ERROR: i64 = 2_000_000;
/// The readings of one measurement can be this far apart.
const MEASURING_TIME: Duration = Duration::from_secs(1);

/// The times in which some node may have gone by its own clock: it was in a cluster of one or two,
/// or ran release 1.
#[derive(Default)]
pub struct OwnClockSpans {
    spans: Vec<Span>,
    /// When the last observation was made.
    observed: Duration,
}

/// The errors of the machines' clocks during a run.
pub struct ClockBounds<'a> {
    errors: Vec<ClockError>,
    own_clock_spans: &'a [Span],
}

#[derive(Clone, Copy)]
struct Span {
    from: Duration,
    until: Duration,
}

#[derive(Clone, Copy)]
struct ClockError {
    machine: MachineId,
    skew: i64,
    span: Span,
}

impl OwnClockSpans {
    /// Records how things stand at `now`. They may have changed at any time since the last
    /// observation.
    pub fn observe(&mut self, now: Duration, own_clocks_count: bool) {
        let open = self.spans.last_mut();
        match open.filter(|span| span.until == Duration::MAX) {
            Some(open) if !own_clocks_count => open.until = now + MEASURING_TIME,
            None if own_clocks_count => self.spans.push(Span {
                from: self.observed,
                until: Duration::MAX,
            }),
            _ => {}
        }
        self.observed = now;
    }
}

impl<'a> ClockBounds<'a> {
    /// `changes` has each change of a clock, in order: when, where, and its error from then on.
    pub fn new(changes: &[(Duration, MachineId, i64)], own_clocks: &'a OwnClockSpans) -> Self {
        let mut errors = Vec::new();
        for (index, &(from, machine, skew)) in changes.iter().enumerate() {
            let next = changes[index + 1..].iter().find(|next| next.1 == machine);
            let until = next.map_or(Duration::MAX, |next| next.0);
            errors.push(ClockError {
                machine,
                skew,
                span: Span { from, until },
            });
        }
        Self {
            errors,
            own_clock_spans: &own_clocks.spans,
        }
    }

    /// The lowest and the highest error of the machine's time between two moments.
    pub fn of_machine(&self, machine: MachineId, from: Duration, until: Duration) -> [i64; 2] {
        let span = Span { from, until };
        let own = self
            .errors_by(until)
            .filter(|error| error.machine == machine);
        let own = own.map(|error| self.passed_on(error, span));
        let all = own.chain(self.of_agreed_time(until));
        all.fold([0, 0], |[low, high], skew| [low.min(skew), high.max(skew)])
    }

    /// The highest error that the times of so many different machines can all have had by `until`.
    pub fn reached_by(&self, machines: usize, until: Duration) -> i64 {
        let span = Span {
            from: Duration::ZERO,
            until,
        };
        let mut peaks = BTreeMap::<MachineId, i64>::new();
        for error in self.errors_by(until) {
            let peak = peaks.entry(error.machine).or_insert(0);
            *peak = self.passed_on(error, span).max(*peak);
        }
        let mut peaks: Vec<_> = peaks.into_values().collect();
        peaks.sort_unstable();
        let reached = peaks.into_iter().nth_back(machines - 1).unwrap_or(0);
        let [_, agreed] = self.of_agreed_time(until);
        reached.max(agreed)
    }

    /// How much of a clock's error its own node's time can have during `span`.
    fn passed_on(&self, error: ClockError, span: Span) -> i64 {
        let counts = |own: &Span| own.meets(span) && own.meets(error.span);
        if error.span.meets(span) && self.own_clock_spans.iter().any(counts) {
            error.skew
        } else {
            error.skew.clamp(-MEASURING_ERROR, MEASURING_ERROR)
        }
    }

    /// The lowest and the highest error that any node's agreed time can have had by `until`. A node
    /// that is cut off keeps its error after the clocks are set right.
    fn of_agreed_time(&self, until: Duration) -> [i64; 2] {
        let mut bounds = [0, 0];
        for a in self.errors_by(until).filter(|a| a.skew != 0) {
            for b in self.errors_by(until).filter(|b| b.skew != 0) {
                if a.machine == b.machine || !a.span.padded().meets(b.span) {
                    continue;
                }
                // A node that starts with one of the two clocks passes its measuring error on.
                let margin = a.skew.clamp(-MEASURING_ERROR, MEASURING_ERROR);
                let [low, high] = &mut bounds;
                *low = (a.skew.max(b.skew).min(0) + margin.min(0)).min(*low);
                *high = (a.skew.min(b.skew).max(0) + margin.max(0)).max(*high);
            }
        }
        bounds
    }

    fn errors_by(&self, until: Duration) -> impl Iterator<Item = ClockError> {
        let errors = self.errors.iter().copied();
        errors.filter(move |error| error.span.from <= until)
    }
}

impl Span {
    fn meets(self, other: Self) -> bool {
        self.from <= other.until && other.from <= self.until
    }

    fn padded(self) -> Self {
        Self {
            from: self.from.saturating_sub(MEASURING_TIME),
            until: self.until.saturating_add(MEASURING_TIME),
        }
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    const HOUR: i64 = 3_600_000_000;

    fn at(seconds: u64) -> Duration {
        Duration::from_secs(seconds)
    }

    #[test]
    fn one_wrong_clock_at_a_time_excuses_only_its_own_nodes_measuring() {
        let changes = [(at(1), 0, HOUR), (at(2), 0, 0), (at(5), 1, HOUR)];
        let spans = OwnClockSpans::default();
        let bounds = ClockBounds::new(&changes, &spans);
        assert_eq!(bounds.of_machine(2, at(6), at(7)), [0, 0]);
        assert_eq!(bounds.of_machine(1, at(6), at(7)), [0, MEASURING_ERROR]);
        assert_eq!(bounds.reached_by(3, at(7)), 0);
    }

    #[test]
    fn two_wrong_clocks_move_the_time_as_far_as_both_go() {
        let changes = [(at(1), 0, 24 * HOUR), (at(5), 1, HOUR)];
        let spans = OwnClockSpans::default();
        let bounds = ClockBounds::new(&changes, &spans);
        assert_eq!(bounds.of_machine(2, at(2), at(3)), [0, 0]);
        let moved = HOUR + MEASURING_ERROR;
        assert_eq!(bounds.of_machine(2, at(6), at(7)), [0, moved]);
    }

    #[test]
    fn a_wrong_clock_counts_only_while_nodes_go_by_their_own() {
        let mut spans = OwnClockSpans::default();
        spans.observe(at(2), true);
        spans.observe(at(4), false);
        let bounds = ClockBounds::new(&[(at(1), 0, -HOUR)], &spans);
        assert_eq!(bounds.of_machine(0, at(2), at(3)), [-HOUR, 0]);
        assert_eq!(bounds.of_machine(0, at(6), at(7)), [-MEASURING_ERROR, 0]);
    }
}
