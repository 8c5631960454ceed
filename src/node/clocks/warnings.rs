//! Names the clocks that are off, for the status.

use std::time::Duration;

use futures_util::future::join_all;

use super::median::Interval;
use super::reading::Reading;
use super::timekeeper::can_outvote_a_clock;
use crate::cluster::View;
use crate::protocol::WallTime;
use crate::replica::Replica;

/// Reads the clock of every member that is up, and gives a line for each that is over a second off.
pub async fn clock_warnings(replica: &Replica, view: &View) -> Vec<String> {
    let alive = view.peers().filter(|&peer| view.is_alive(peer));
    let readings = join_all(alive.map(|peer| Reading::take(replica, view, peer))).await;

    let env = replica.env();
    let now = env.now();
    let own_clock = env.own_clock();
    let peers = readings.iter().flatten();
    let clocks = peers
        .map(|reading| (reading.peer, reading.at(now).own))
        .chain([(view.me, Interval::exactly(own_clock))]);

    // Without an agreed time, nobody can tell which of two clocks is the wrong one.
    let me = view.name_of(view.me);
    let (time, reference) = match env.time_source(now).agreed() {
        Some(agreed) => (agreed, "the cluster's time".to_owned()),
        None => (own_clock, format!("that of {me}")),
    };
    let mut lines = Vec::new();
    for (node, clock) in clocks.filter(|(_, clock)| !clock.confirms(time)) {
        let name = view.name_of(node);
        let offset = describe_offset(clock, time);
        lines.push(format!("the clock of {name} is {offset} {reference}"));
    }
    if can_outvote_a_clock(view) && !env.knows_time() {
        lines.push(format!(
            "{me} refuses what depends on the time, until another member's clock confirms it"
        ));
    }
    lines
}

/// Such as "365 days ahead of".
fn describe_offset(clock: Interval, time: WallTime) -> String {
    let direction = if clock.earliest > time {
        "ahead of"
    } else {
        "behind"
    };
    format!("{} {direction}", roughly(clock.distance(time)))
}

fn roughly(time: Duration) -> String {
    let seconds = time.as_secs_f64();
    let units = [(86_400.0, "days"), (3600.0, "hours"), (60.0, "minutes")];
    match units.into_iter().find(|(size, _)| seconds >= 2.0 * size) {
        Some((size, unit)) => format!("{:.0} {unit}", seconds / size),
        None => format!("{seconds:.1} seconds"),
    }
}
