//! One clock that is wrong by years, as the lines of one era.

use super::generator::{ERA_MILLIS, Generator};
use crate::rng::Rng;

/// Leaves the time for a measurement between the wrong clocks of two eras.
const EARLIEST_MILLIS: usize = 1200;

/// Sets one member's clock off, perhaps as its node starts, among the faults that the era already
/// has. Returns the line that sets it right, which is to follow the era.
///
/// A cluster that has ever had fewer than three members is left alone. Its nodes may go by their own
/// clocks, as after a rollback, and would rightly expire what the checkers take to last.
pub fn schedule(generator: &mut Generator, rng: &Rng) -> String {
    let members = rng.shuffled(generator.members.clone());
    let [node, other, ..] = &members[..] else {
        return String::new();
    };
    if generator.fewest_members < 3 {
        return String::new();
    }

    let sign = rng.one_of(['+', '+', '-']);
    let years = rng.one_of([2, 10, 45]);
    let jump = format!("clock {node} {sign}{years}y");
    let time = rng.between(EARLIEST_MILLIS..=ERA_MILLIS / 2);
    match rng.between(0..=4) {
        0 | 1 => generator.at(time, jump),
        2 => generator.at(time, format!("{jump}\nrestart {node}")),
        // The node starts with one clock fewer to compare, and its peer may have restarted too.
        roll => {
            let restarted = if roll == 3 { node } else { "all" };
            generator.at(time, format!("{jump}\nrestart {restarted}\ncrash {other}"));
            generator.at(time + rng.between(1..=2000), format!("start {other}"));
        }
    }
    format!("clock {node} +0s\n")
}
