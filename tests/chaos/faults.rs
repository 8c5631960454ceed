//! What happens to the machines in one round.

use std::thread::sleep;

use ringkv_sim::judge::Dice;
use rustix::process::Signal;

use crate::common::eventually;
use crate::doors::http;
use crate::lab::{Lab, MACHINES};

/// This node is never killed or retired, so that a leak in it adds up.
pub const ELDER: usize = 0;

#[derive(Clone, Copy, Debug)]
enum Fault {
    Partition,
    OneWayCut,
    PacketLoss,
    Freeze,
    Kill,
    PowerCut,
}

/// Each kind of fault comes once, in a random order, while a node joins and another leaves or is removed.
pub fn round(lab: &mut Lab, dice: &Dice) {
    use Fault::*;
    let faults = dice.shuffled(vec![
        Partition, OneWayCut, PacketLoss, Freeze, Kill, PowerCut,
    ]);
    let (joiner, leaver) = (lab.spare, dice.pick(&mortals(lab)).unwrap());
    lab.start(joiner);
    inflict(lab, dice, &faults[..3], None);
    lab.await_ring(&Vec::from_iter(0..MACHINES));

    let name = lab.name(leaver).to_owned();
    let is_lost = dice.chance(30);
    println!(
        "  {name} {}",
        if is_lost {
            "is lost with its disk"
        } else {
            "leaves"
        }
    );
    lab.spare = leaver;
    if is_lost {
        lab.kill(leaver);
    }
    let change = format!(
        "/v1/cluster/{}?name={name}",
        if is_lost { "remove" } else { "leave" }
    );
    eventually("the change is taken", || {
        http::fetch(ELDER, "POST", &change)
    });
    inflict(lab, dice, &faults[3..], Some(leaver));
    lab.await_ring(&lab.members());
    lab.retire(leaver);
}

fn mortals(lab: &Lab) -> Vec<usize> {
    lab.members()
        .into_iter()
        .filter(|&place| place != ELDER)
        .collect()
}

/// A leaver exits by itself at some time, so it gets no signals.
fn inflict(lab: &mut Lab, dice: &Dice, faults: &[Fault], leaver: Option<usize>) {
    for (number, &fault) in faults.iter().enumerate() {
        let everyone = dice.shuffled((0..MACHINES).collect());
        let (some, others) = everyone.split_at(dice.between(1..=3));
        let running = Vec::from_iter(some.iter().copied().filter(|&place| Some(place) != leaver));
        let mut doomed = dice.shuffled(mortals(lab));
        doomed.truncate(dice.one_of([1, 1, 2, 4]));
        println!(
            "  {fault:?} at {:?}",
            if matches!(fault, Fault::Kill | Fault::PowerCut) {
                &doomed
            } else {
                some
            }
        );
        match fault {
            Fault::Partition => {
                some.iter()
                    .for_each(|&to| lab.drop_packets(others, to, 100));
                others
                    .iter()
                    .for_each(|&to| lab.drop_packets(some, to, 100));
            }
            Fault::OneWayCut => some
                .iter()
                .for_each(|&to| lab.drop_packets(&others[1..], to, 100)),
            Fault::PacketLoss => some
                .iter()
                .for_each(|&to| lab.drop_packets(others, to, dice.one_of([5, 30]))),
            Fault::Freeze => running
                .iter()
                .for_each(|&place| lab.signal(place, Signal::STOP)),
            Fault::Kill => doomed.iter().for_each(|&place| lab.kill(place)),
            Fault::PowerCut => lab.cut_power(&doomed),
        }
        sleep(dice.millis(500..=5000));
        // Otherwise the next one comes on top.
        if dice.chance(70) || number + 1 == faults.len() {
            lab.end_faults();
            sleep(dice.millis(500..=3000));
        }
    }
}
