//! Names the clocks that are off, for the status.

use std::collections::BTreeMap;
use std::time::Duration;

use futures_util::future::join_all;

use super::median::Interval;
use super::reading::Reading;
use super::timekeeper::can_outvote_a_clock;
use crate::cluster::View;
use crate::replica::Replica;
use crate::ring::NodeId;

/// The clocks that are over a second off.
#[derive(Default)]
pub struct ClockWarnings {
    /// How many seconds each is ahead.
    pub offsets: BTreeMap<NodeId, f64>,
    pub lines: Vec<String>,
}

/// Reads the clock of every member that is up.
pub async fn clock_warnings(replica: &Replica, view: &View) -> ClockWarnings {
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
    let (mut offsets, mut lines) = (BTreeMap::new(), Vec::new());
    for (node, clock) in clocks.filter(|(_, clock)| !clock.confirms(time)) {
        let name = view.name_of(node);
        let distance = clock.distance(time);
        let (sign, direction) = if clock.earliest > time {
            (1.0, "ahead of")
        } else {
            (-1.0, "behind")
        };
        offsets.insert(node, sign * distance.as_secs_f64());
        let distance = roughly(distance);
        lines.push(format!(
            "the clock of {name} is {distance} {direction} {reference}"
        ));
    }
    if can_outvote_a_clock(view) && !env.knows_time() {
        lines.push(format!(
            "{me} refuses what depends on the time, until another member's clock confirms it"
        ));
    }
    ClockWarnings { offsets, lines }
}

fn roughly(time: Duration) -> String {
    let seconds = time.as_secs_f64();
    let units = [(86_400.0, "days"), (3600.0, "hours"), (60.0, "minutes")];
    match units.into_iter().find(|(size, _)| seconds >= 2.0 * size) {
        Some((size, unit)) => format!("{:.0} {unit}", seconds / size),
        None => format!("{seconds:.1} seconds"),
    }
}
