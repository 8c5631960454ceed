//! Disks that fill up under load, and a ring change beside them.

use std::fmt::Write;

use super::generator::Generator;
use crate::rng::Rng;

/// The lines that fill one disk, some or all, one after another. `clients` is the load.
pub fn fill(generator: &mut Generator, rng: &Rng, clients: &str) -> String {
    let members = rng.shuffled(generator.members.clone());
    let count = rng.one_of([1, rng.between(1..=members.len()), members.len()]);
    // After earlier faults, a node may still take another for down and refuse to create a namespace.
    let mut text = format!("wait 2s\n{clients}\nwait 1s\n");
    for node in &members[..count] {
        let _ = writeln!(text, "disk {node} full\nwait {}ms", rng.between(1..=400));
    }
    // Only where the others are a majority of every key's replicas, in each region, must a ring change end.
    let regions = &generator.regions;
    let can_be_spared = count == 1
        && generator.tolerates_a_loss()
        && (!regions.are_several() || regions.has_three_in_each(&members));
    if can_be_spared {
        // The disk misses more than its overdraft can make up for.
        text += "flood 40 for 1s size=16000\n";
    }
    text += "wait 1500ms\n";

    match rng.between(0..=3) {
        0 | 1 => {
            let _ = writeln!(text, "{}", generator.join_line());
            text += if can_be_spared {
                "settle\n"
            } else {
                "wait 2s\n"
            };
        }
        2 if members.len() > 3 => {
            let leaver = &members[rng.between(0..=members.len() - 1)];
            generator.members.retain(|member| member != leaver);
            let _ = writeln!(text, "leave {leaver} &\nwait 2s");
        }
        _ => {
            let _ = writeln!(text, "restart {}\nwait 2s", members[0]);
        }
    }
    text + "clients 0\nrecover\nconverge\n"
}
