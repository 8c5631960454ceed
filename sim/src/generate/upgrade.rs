//! A rolling upgrade from release 1, as the lines of one era.

use super::generator::{ERA_MILLIS, Generator};
use crate::rng::Rng;

/// What follows the era. The config must be at rest before the next one, which may roll a disk
/// back.
pub const FINISHED: &str = "expect level = 2 within 120s\nconverge\n";

/// Upgrades the members at random times, some with a hold, and takes some back for a while. Nodes
/// that join meanwhile run release 1. At the end of the era, whatever is left is upgraded.
pub fn schedule(generator: &mut Generator, rng: &Rng) {
    generator.era.ring_changes = true;
    // With an early end, the level often rises while the faults go on.
    let last_upgrade = rng.one_of([500, 2000, ERA_MILLIS]);
    for node in generator.members.clone() {
        let upgraded = rng.between(0..=last_upgrade);
        let hold = if rng.chance(10) { " hold" } else { "" };
        generator.at(upgraded, format!("upgrade {node}{hold}"));
        if rng.chance(25) {
            let taken_back = upgraded + rng.between(1..=3000);
            generator.at(taken_back, format!("downgrade {node}"));
            generator.at(
                taken_back + rng.between(1..=3000),
                format!("upgrade {node}"),
            );
        }
    }
    generator.at_end("upgrade all");
}
