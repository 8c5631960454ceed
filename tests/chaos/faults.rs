//! What happens to the machines in one cycle.

use std::thread::sleep;

use ringkv_sim::judge::Rng;
use rustix::process::Signal;

use crate::cluster::{Cluster, Layout, MACHINES, region};
use crate::common::eventually;
use crate::protocols::http;

/// This node is never killed or retired, so that a leak in it adds up.
pub const STABLE_NODE: usize = 0;

#[derive(Clone, Copy, Debug)]
enum Fault {
    Partition,
    OneWayCut,
    PacketLoss,
    Freeze,
    Kill,
    PowerCut,
}

/// Each kind of fault comes once, in a random order. Meanwhile a node joins, and another leaves or
/// is removed.
pub fn run_cycle(cluster: &mut Cluster, rng: &Rng) {
    use Fault::*;
    let faults = rng.shuffled(vec![
        Partition, OneWayCut, PacketLoss, Freeze, Kill, PowerCut,
    ]);
    let joiner = cluster.spare;
    let leaver = rng.pick(&killable(cluster)).unwrap();
    cluster.start(joiner);
    inject(cluster, rng, &faults[..3], None);
    cluster.await_ring(&Vec::from_iter(0..MACHINES));

    let name = cluster.name(leaver).to_owned();
    let is_lost = rng.chance(30);
    println!(
        "  {name} {}",
        if is_lost {
            "is lost with its disk"
        } else {
            "leaves"
        }
    );
    cluster.spare = leaver;
    if is_lost {
        cluster.kill(leaver);
    }
    let change = format!(
        "/v1/cluster/{}?name={name}",
        if is_lost { "remove" } else { "leave" }
    );
    eventually("the change is taken", || {
        http::fetch(STABLE_NODE, "POST", &change)
    });
    inject(cluster, rng, &faults[3..], Some(leaver));
    cluster.await_ring(&cluster.members());
    cluster.retire(leaver);
}

/// The members that may be killed or retired.
fn killable(cluster: &Cluster) -> Vec<usize> {
    cluster
        .members()
        .into_iter()
        .filter(|&id| id != STABLE_NODE)
        .collect()
}

/// Injects the faults one after another. The leaver gets no signals, since it exits by itself at
/// some time.
fn inject(cluster: &mut Cluster, rng: &Rng, faults: &[Fault], leaver: Option<usize>) {
    for (number, &fault) in faults.iter().enumerate() {
        let mut everyone = rng.shuffled((0..MACHINES).collect());
        let mut struck = rng.between(1..=3);
        // The link between regions is cut in each cycle, and other faults often take a whole one.
        if cluster.layout == Layout::TwoRegions
            && (matches!(fault, Fault::Partition) || rng.chance(50))
        {
            let first = region(everyone[0]);
            everyone.sort_by_key(|&id| region(id) != first);
            struck = MACHINES / 2;
        }
        let (some, others) = everyone.split_at(struck);
        let running = Vec::from_iter(some.iter().copied().filter(|&id| Some(id) != leaver));
        let mut victims = rng.shuffled(killable(cluster));
        victims.truncate(rng.one_of([1, 1, 2, 4]));
        println!(
            "  {fault:?} at {:?}",
            if matches!(fault, Fault::Kill | Fault::PowerCut) {
                &victims
            } else {
                some
            }
        );
        match fault {
            Fault::Partition => {
                for &to in some {
                    cluster.drop_packets(others, to, 100);
                }
                for &to in others {
                    cluster.drop_packets(some, to, 100);
                }
            }
            Fault::OneWayCut => some
                .iter()
                .for_each(|&to| cluster.drop_packets(&others[1..], to, 100)),
            Fault::PacketLoss => some
                .iter()
                .for_each(|&to| cluster.drop_packets(others, to, rng.one_of([5, 30]))),
            Fault::Freeze => running
                .iter()
                .for_each(|&id| cluster.signal(id, Signal::STOP)),
            Fault::Kill => victims.iter().for_each(|&id| cluster.kill(id)),
            Fault::PowerCut => cluster.cut_power(&victims),
        }
        sleep(rng.millis(500..=5000));
        // Sometimes the fault is left on, and the next one comes on top of it.
        if rng.chance(70) || number + 1 == faults.len() {
            cluster.end_faults();
            sleep(rng.millis(500..=3000));
        }
    }
}
