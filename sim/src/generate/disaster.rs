//! The eras that need an operator: any nodes are lost for good, or several disks are restored.
//!
//! Either is a run's last, since the generator cannot tell who is a member afterwards.

use super::generator::{FaultKind, Generator};

/// The faults of such an era begin within this many milliseconds.
const LATEST_MILLIS: usize = 3000;
/// The clients then get some time on the rescued cluster.
const RESCUE: &str = "rescue\nwait 2s\nconverge\n";

/// Some nodes are lost, under faults of these kinds, and mostly in the middle of a change.
pub fn lose_nodes(generator: &mut Generator, kinds: &[FaultKind]) -> String {
    let time = generator.rng.between(300..=LATEST_MILLIS);
    let mut text = String::new();
    let may_freeze_ring = !generator.era.ring_changes && generator.members.len() > 1;
    let in_the_middle = if may_freeze_ring && generator.rng.chance(15) {
        let node = generator.member();
        text += &format!("snapshot {node}\nrounds 2\n");
        freeze_ring(generator);
        generator.schedule_faults(kinds, time);
        generator.at(time, format!("rollback {node}"));
        Some(node)
    } else {
        generator.schedule_faults(kinds, time);
        begin_change(generator, time)
    };

    let moment = if generator.rng.chance(50) {
        let calls = [
            "prepare", "accept", "accept", "roots", "fetch", "fetch", "lacks",
        ];
        format!("await {}", generator.rng.one_of(calls))
    } else {
        let longest = generator.rng.one_of([20, 200, 1500]);
        format!("wait {}ms", generator.rng.between(1..=longest))
    };
    let lost = draw_lost(generator, in_the_middle).join(" ");
    let unnoticed = generator.rng.between(1..=1500);
    text + &generator.cut_era(time)
        + &format!("{moment}\nlose {lost}\nwait {unnoticed}ms\n{RESCUE}")
}

/// Several disks, or all, go back to snapshots of different ages, under faults of these kinds.
pub fn restore_disks(generator: &mut Generator, kinds: &[FaultKind]) -> String {
    let mut restored = generator.rng.shuffled(generator.members.clone());
    if generator.rng.chance(50) {
        restored.truncate(generator.rng.between(2..=restored.len().max(2)));
    }

    let mut text = String::new();
    // A node on an earlier ring would acknowledge too few copies if that ring had too few nodes.
    let spans_a_join = generator.has_all_replicas() && generator.rng.chance(25);
    let mut to_copy = restored.as_slice();
    while !to_copy.is_empty() {
        let (group, rest) = to_copy.split_at(generator.rng.between(1..=to_copy.len()));
        text += &format!("snapshot {}\n", group.join(" "));
        if spans_a_join && to_copy.len() == restored.len() {
            text += &format!("{}\nconverge\n", generator.join_line());
        }
        text += generator
            .rng
            .one_of(["rounds 2\n", "rounds 2\n", "wait 300ms\n"]);
        to_copy = rest;
    }

    freeze_ring(generator);
    generator.schedule_faults(kinds, LATEST_MILLIS);
    let first = generator.rng.between(0..=LATEST_MILLIS - 1000);
    let spread = generator.rng.one_of([0, 0, 20, 1000]);
    for node in restored {
        let time = first + generator.rng.between(0..=spread);
        generator.at(time, format!("rollback {node}"));
    }

    let mut faults = generator.cut_era(LATEST_MILLIS);
    if spans_a_join {
        // Each new address takes an epoch, by which a restored majority could outrun the join.
        faults = faults.replace("move ", "restart ");
    }
    text + &faults + RESCUE
}

/// Keeps the other faults from changing the ring and from destroying disks.
fn freeze_ring(generator: &mut Generator) {
    generator.era.ring_frozen = true;
    generator.era.destroys = true;
}

/// Mostly begins a join, a leave, a replacement or a removal. Returns the node that comes or goes.
fn begin_change(generator: &mut Generator, time: usize) -> Option<String> {
    if generator.era.ring_frozen {
        return None;
    }
    let node = generator.member();
    let is_alone = generator.members.len() == 1;
    match generator.rng.between(0..=9) {
        0 if !is_alone => None,
        1..=4 if !is_alone => {
            generator.at(time, format!("leave {node} &"));
            Some(node)
        }
        5 if generator.claim_disk_loss() => {
            generator.at(time, format!("remove {node} &"));
            None
        }
        6 if generator.claim_disk_loss() => {
            generator.at(time, format!("wipe {node}"));
            Some(node)
        }
        _ => {
            for _ in 0..generator.rng.one_of([1, 1, 2, 3]) {
                let line = generator.join_line();
                generator.at(time, line);
            }
            generator.names().pop()
        }
    }
}

/// Often all nodes but the one `in_the_middle` of a change. Otherwise any that include a member.
fn draw_lost(generator: &Generator, in_the_middle: Option<String>) -> Vec<String> {
    let mut lost = generator.rng.shuffled(generator.names());
    if let Some(survivor) = in_the_middle.filter(|_| generator.rng.chance(40)) {
        lost.retain(|name| *name != survivor);
        return lost;
    }
    let member = generator.member();
    lost.sort_by_key(|name| *name != member);
    lost.truncate(generator.rng.between(1..=(lost.len() - 1).max(1)));
    lost
}
