//! How many copies each seat should hold.
//!
//! Shares follow weights as far as the placement rule lets them. A node holds a partition at most once. With
//! N zones or more, a zone holds it at most once, and with fewer, at least once. What a node or zone cannot
//! take goes to the others by weight, as water finds one level in vessels of different widths and heights.

use std::collections::BTreeMap;

use super::{RingMember, ring_member};

/// One copy of one partition. Shares are whole multiples of a fraction of it, since every machine must get
/// the same result.
pub(super) const COPY: i64 = 256;

/// The fair load of each seat in units of [`COPY`], for `n` no greater than the number of seats.
pub(super) fn loads(seats: &[RingMember], partitions: usize, n: usize) -> Vec<i64> {
    let full = partitions as i64 * COPY;
    let mut zones: BTreeMap<usize, Vec<usize>> = BTreeMap::new();
    for (seat, zone) in ring_member::zones(seats).into_iter().enumerate() {
        zones.entry(zone).or_default().push(seat);
    }
    let (least, most) = if zones.len() >= n {
        (0, full)
    } else {
        (full, i64::MAX)
    };

    let of_seat =
        |seat: usize, level: i64| (level * i64::from(seats[seat].weight) / FINE).min(full);
    let of_seats =
        |zone: &[usize], level| zone.iter().map(|&seat| of_seat(seat, level)).sum::<i64>();
    let of_zone = |zone: &[usize], level| of_seats(zone, level).clamp(least, most);

    let level = level_for(full * n as i64, |level| {
        zones.values().map(|zone| of_zone(zone, level)).sum()
    });
    let mut loads = vec![0; seats.len()];
    for zone in zones.values() {
        let level = level_for(of_zone(zone, level), |level| of_seats(zone, level));
        for &seat in zone {
            loads[seat] = of_seat(seat, level);
        }
    }
    loads
}

/// A level is a load for each unit of weight, in steps this much finer than loads.
const FINE: i64 = 1024;

/// The lowest level at which `held` reaches `total`.
fn level_for(total: i64, held: impl Fn(i64) -> i64) -> i64 {
    let (mut low, mut high) = (0, total * FINE);
    while low < high {
        let middle = low.midpoint(high);
        if held(middle) < total {
            low = middle + 1;
        } else {
            high = middle;
        }
    }
    low
}
