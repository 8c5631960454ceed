//! A rolling restart with no other fault, in which no request may fail.

use std::fmt::Write;

use super::generator::Generator;
use crate::rng::Rng;

/// The lines that stop and start some members in turn, and perhaps retire one. `clients` is the
/// load. There are none unless every key keeps a majority while one node is down.
pub fn roll(generator: &mut Generator, rng: &Rng, clients: &str) -> String {
    if !generator.tolerates_a_loss() {
        return String::new();
    }
    // What earlier faults have left: wrong clocks, and connections to processes that have crashed.
    let mut text = format!("clients 0\nclock all +0s\nreset all\nwait 6s\n{clients}\nmeasure\n");

    let members = rng.shuffled(generator.members.clone());
    for node in members.iter().take(3) {
        let up = rng.between(1..=600);
        // The longest pause lets the peers find the node unreachable.
        let longest = rng.one_of([20, 500, 2500]);
        let down = rng.between(longest / 2..=longest);
        let _ = writeln!(
            text,
            "wait {up}ms\nstop {node}\nwait {down}ms\nstart {node}\nexpect ready {node}"
        );
    }
    if let [leaver, _, _, _, ..] = &members[..]
        && rng.chance(50)
        && generator.regions.has_neighbour(leaver, &members)
    {
        generator.members.retain(|member| member != leaver);
        // Rivals can keep a proposer from its answer for a whole ring change, after which the
        // replicas cannot tell it. Real nodes forward to one proposer.
        if generator.has_rivals {
            return text
                + &format!("expect served\nleave {leaver}\nexpect exit {leaver} left\nconverge\n");
        }
        let _ = writeln!(text, "leave {leaver}\nexpect exit {leaver} left");
    }
    text + "wait 500ms\nclients 0\nexpect served\nconverge\n"
}
