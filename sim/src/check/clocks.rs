//! The time by which a request was judged, where any node may have been the one to judge it.

use crate::history::{History, Op, Outcome};

/// The earliest that any node can have taken the time to be during the request, and the latest that
/// any can have by its end, in microseconds since the run began. The latest includes all that came
/// before, since what has been deleted as expired stays so.
pub fn any_clock(history: &History, op: &Op) -> [i64; 2] {
    let mut op = op.clone();
    if op.is_write_in_doubt() {
        // The node to which it was forwarded may be at work long after the client gave up.
        op.outcome = Outcome::Pending;
    }
    let mut bounds = [
        op.began.time.as_micros() as i64,
        history.reached_by(1, op.ended.time),
    ];
    let skewed = history.skews.iter().map(|&(_, machine, _)| machine);
    for machine in skewed.chain([op.via]) {
        op.via = machine;
        let [earliest, latest] = history.walls(&op);
        bounds = [bounds[0].min(earliest), bounds[1].max(latest)];
    }
    bounds
}

/// Whether some node's time may have been off during the request, or ahead before it.
pub fn are_clocks_wrong(history: &History, op: &Op) -> bool {
    let true_times = [op.began.time, op.ended.time].map(|time| time.as_micros() as i64);
    any_clock(history, op) != true_times
}
