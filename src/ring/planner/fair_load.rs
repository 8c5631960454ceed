//! How many copies of partitions each member should hold.
//!
//! Loads follow weights as far as the placement rule lets them. A node holds a partition at most
//! once. With N zones or more, a zone holds it at most once, and with fewer, at least once. What a
//! node or zone cannot take goes to the others by weight.
//!
//! This is the water-filling algorithm. A *level* is a load for each unit of weight. Each member
//! takes its weight times the level, up to its bound, and the level rises until all copies are
//! placed.

use std::collections::BTreeMap;

use crate::ring::{RingMember, member};

/// One copy of one partition. Fair loads are fixed-point numbers with this as their 1, since
/// floating point might round differently on another machine.
pub const COPY: i64 = 256;

/// Levels are counted in steps this much finer than loads.
const LEVEL_SCALE: i64 = 1024;

/// The fair load of each member, where [`COPY`] is one copy. `n` must not exceed the number of
/// members.
pub fn fair_loads(members: &[RingMember], partitions: usize, n: usize) -> Vec<i64> {
    debug_assert!(n <= members.len());
    let copy_of_everything = partitions as i64 * COPY;

    let mut zones: BTreeMap<usize, Vec<usize>> = BTreeMap::new();
    for (member, zone) in member::zones(members).into_iter().enumerate() {
        zones.entry(zone).or_default().push(member);
    }

    let member_load = |member: usize, level: i64| {
        let weight = i64::from(members[member].weight);
        (level * weight / LEVEL_SCALE).min(copy_of_everything)
    };
    let sum_of_loads = |zone: &[usize], level: i64| -> i64 {
        zone.iter().map(|&member| member_load(member, level)).sum()
    };
    let zone_load = |zone: &[usize], level: i64| {
        if zones.len() >= n {
            sum_of_loads(zone, level).min(copy_of_everything)
        } else {
            sum_of_loads(zone, level).max(copy_of_everything)
        }
    };

    // First divide all copies among the zones, and then each zone's among its members.
    let cluster_level = lowest_level(copy_of_everything * n as i64, |level| {
        zones.values().map(|zone| zone_load(zone, level)).sum()
    });
    let mut loads = vec![0; members.len()];
    for zone in zones.values() {
        let total = zone_load(zone, cluster_level);
        let zone_level = lowest_level(total, |level| sum_of_loads(zone, level));
        for &member in zone {
            loads[member] = member_load(member, zone_level);
        }
    }
    loads
}

/// The lowest level at which `load_at` reaches `total`, by binary search.
fn lowest_level(total: i64, load_at: impl Fn(i64) -> i64) -> i64 {
    let mut low = 0_i64;
    let mut high = total * LEVEL_SCALE;
    while low < high {
        let middle = low.midpoint(high);
        if load_at(middle) < total {
            low = middle + 1;
        } else {
            high = middle;
        }
    }
    low
}
