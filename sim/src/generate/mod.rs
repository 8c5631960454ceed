//! Turns a seed into a script.
//!
//! Each seed turns on only some kinds of fault (swarm testing), so that a run can be all about one
//! of them, and rare mixes occur. A run has up to three eras, each a few seconds of faults. An era
//! ends with all nodes but one healed and a probe, and then with everything healed and converged.
//! At most one disk is destroyed in an era, so a write that a majority acknowledged must survive.
//!
//! Some seeds have several regions, or change N. Some begin on release 1, and upgrade under the faults of their first era. In some, one
//! clock is wrong by years in each era that has no upgrade. Some end with an era of `disaster`,
//! which loses more than the cluster can mend by itself. Others end with a rolling restart,
//! with disks that fill up, or with backups and a restore.
//!
//! `generator` lays the eras out in time, and `faults` has the kinds of fault.
//! A seed's script
//! depends on the order of all draws here: one more draw changes what every seed means.

mod backups;
mod collections;
mod cut_off;
mod disaster;
mod faults;
mod flushes;
mod full_disks;
mod generator;
mod indexes;
mod regions;
mod restarts;
mod tokens;
mod upgrade;
mod wrong_clock;

use collections::Collections;
use faults::FAULT_KINDS;
use generator::Generator;
use regions::Regions;

use crate::features::Feature;
use crate::redis::Family;
use crate::rng::Rng;
use crate::workload::Workload;
use crate::{bank, documents, downloads};

const BANK_CLIENTS: &str = " transactions=3";

/// Which kind of script a seed draws.
#[derive(Clone, Copy, PartialEq, Eq)]
pub enum Mode {
    Ordinary,
    /// At most one ordinary era, and then the loss of any nodes.
    Disaster,
}

/// The text of the seed's script. It has `nodes` nodes at first, if that is given.
pub fn draw(seed: u64, nodes: Option<usize>) -> String {
    draw_in(Mode::Ordinary, seed, nodes)
}

/// As [`draw`], in either mode.
pub fn draw_in(mode: Mode, seed: u64, nodes: Option<usize>) -> String {
    let rng = Rng::new(seed, "script");
    // Drawn even if it is not needed, so that `nodes` does not shift the later draws.
    let drawn_nodes = rng.one_of([1, 2, 3, 3, 3, 3, 4, 4, 4, 5, 5, 5, 5, 6, 7]);
    let n = rng.one_of([1, 2, 3, 3, 3, 3, 3, 3, 3, 3, 4, 5]);
    let upgrade_rng = Rng::new(seed, "upgrade");
    let mut upgrades = upgrade_rng.chance(15);
    // Several regions need more nodes, to have more than one in each.
    let more_nodes = !upgrades && Regions::draw(seed, 1, n, upgrades).are_several();
    let nodes = nodes.unwrap_or(drawn_nodes + 2 * usize::from(more_nodes));
    let regions = Regions::draw(seed, nodes, n, upgrades);
    let zones = rng.one_of([0, 0, 0, 2, 3]);
    let partitions = rng.one_of([8, 16, 32]).max(nodes.next_power_of_two() * 2);
    let tuning = draw_tuning(&rng);
    let large = Rng::new(seed, "large").one_of([1, 1, 2, 4, 256]);
    let cold = Rng::new(seed, "cold").one_of([0, 0, 2, 10, 40]);
    let features = match mode {
        Mode::Ordinary => draw_features(seed, upgrades),
        Mode::Disaster => Vec::new(),
    };
    let bootstrap = if nodes > 1 && rng.chance(25) && !regions.are_several() {
        " bootstrap"
    } else {
        ""
    };

    let collections = Collections::draw(seed);
    let mut clients = collections.add_to(draw_clients(&rng, &features, regions.extra_time()));
    clients += &(draw_redis(seed) + &regions.quorums());
    // Release 1 has no transactions.
    let has_bank = !upgrades && Rng::new(seed, "bank").chance(30);
    if has_bank {
        clients = format!(
            "namespace {} transactions\n{clients}{BANK_CLIENTS}",
            bank::NAMESPACE
        );
    }
    clients += draw_waiters(seed);
    let index_rng = Some(Rng::new(seed, "indexes")).filter(|it| !upgrades && it.chance(35));
    if index_rng.is_some() {
        let (namespaces, last_line) = clients.rsplit_once('\n').unwrap_or(("", &clients));
        clients = format!(
            "{namespaces}\n{}{last_line} documents=2",
            indexes::first_lines(
                &Rng::new(seed, "documents"),
                has_bank,
                features.contains(&Feature::Uploads)
            )
        );
    }
    let is_limited = !upgrades && Rng::new(seed, "limited").chance(20);
    if !upgrades {
        clients = add_followers(seed, clients, is_limited);
    }
    let limited = if is_limited { " limited" } else { "" };
    let release = if upgrades { " release=1" } else { "" };
    let places = regions.settings();
    let mut text = format!(
        "cluster nodes={nodes} n={n} partitions={partitions} zones={zones}{places} large={large} cold={cold}% {tuning}{bootstrap}{release}{limited} seed={seed}\n{clients}\n"
    );

    let mut kinds: Vec<_> = FAULT_KINDS
        .iter()
        .filter(|(percent, _)| rng.chance(*percent))
        .map(|&(_, kind)| kind)
        .collect();
    // One more, so that there is at least one.
    kinds.extend(rng.pick(FAULT_KINDS).map(|(_, kind)| kind));

    let clock_rng = Rng::new(seed, "wrong clock");
    let has_wrong_clocks = clock_rng.chance(25);

    let flush_rng = Rng::new(seed, "flushes");
    let mut generator = Generator::new(rng, nodes, regions, zones);
    text += &generator.spread_over_regions();
    generator.has_rivals = tuning.ends_with("rivals");
    if features.contains(&Feature::Tokens) {
        generator.token_rng = Some(Rng::new(seed, "tokens"));
    }
    let eras = match mode {
        Mode::Ordinary => generator.rng.one_of([1, 2, 2, 3]),
        Mode::Disaster => generator.rng.one_of([0, 0, 1]),
    };
    for _ in 0..eras {
        collections.schedule(&mut generator);
        if std::mem::take(&mut upgrades) {
            upgrade::schedule(&mut generator, &upgrade_rng);
            text += &generator.draw_era(&kinds, |_| String::new());
            text += upgrade::FINISHED;
            generator.regions.note_upgrade();
        } else {
            text += &generator.draw_era(&kinds, |generator| {
                collections.schedule_flushes(generator);
                generator.schedule_flushes(&features, &flush_rng);
                generator.schedule_regions();
                if let Some(rng) = &index_rng {
                    generator.schedule_indexes(rng);
                }
                if has_wrong_clocks {
                    wrong_clock::schedule(generator, &clock_rng)
                } else {
                    String::new()
                }
            });
        }
    }
    if mode == Mode::Disaster {
        if eras == 0 {
            // Something to lose, which is on all its replicas.
            text += "wait 2s\nconverge\n";
        }
        if upgrades {
            upgrade::schedule(&mut generator, &upgrade_rng);
        }
        return text + &disaster::lose_nodes(&mut generator, &kinds);
    }
    if generator.rng.chance(4) {
        return text + &generator.retake_locks_after_move();
    }
    match Rng::new(seed, "disaster").between(0..=9) {
        0 => text + &disaster::lose_nodes(&mut generator, &kinds),
        1 => text + &disaster::restore_disks(&mut generator, &kinds),
        _ => text + &draw_operations(&mut generator, seed, has_bank),
    }
}

/// What a healed cluster may go through at the end of a run.
fn draw_operations(generator: &mut Generator, seed: u64, has_bank: bool) -> String {
    let bank_clients = if has_bank { BANK_CLIENTS } else { "" };
    let more_clients = &format!("{bank_clients}{}", draw_waiters(seed));
    let mut text = String::new();
    let cut_off_rng = Rng::new(seed, "cut off");
    if cut_off_rng.chance(20) {
        text += &cut_off::write_beside_majority(generator, &cut_off_rng);
    }
    let restart_rng = Rng::new(seed, "restarts");
    if restart_rng.chance(15) {
        // Waiters use the Redis protocol, which cannot be given more time.
        let others = if generator.regions.are_several() {
            bank_clients
        } else {
            more_clients
        };
        let clients = draw_patient_clients(generator, &restart_rng) + others;
        text += &restarts::roll(generator, &restart_rng, &clients);
    }
    let disk_rng = Rng::new(seed, "full disks");
    if disk_rng.chance(15) {
        let clients = draw_patient_clients(generator, &disk_rng) + more_clients;
        text += &full_disks::fill(generator, &disk_rng, &clients);
    }
    let backup_rng = Rng::new(seed, "backups");
    if backup_rng.chance(20) {
        text += &backups::back_up_and_restore(generator, &backup_rng);
    }
    text
}

/// One seed in four follows the feed of `default`, or of another namespace on disk that its clients use.
fn add_followers(seed: u64, clients: String, is_limited: bool) -> String {
    let rng = Rng::new(seed, "followers");
    if !rng.chance(25) {
        return clients;
    }
    let (namespaces, last_line) = clients.rsplit_once('\n').unwrap_or(("", &clients));
    let on_disk = namespaces
        .lines()
        .filter(|line| line.starts_with("namespace") && !line.contains("memory"));
    let others = Vec::from_iter(on_disk.filter_map(|line| line.split(' ').nth(1)));
    let other = rng.pick(&others).filter(|_| rng.chance(70));
    let followed = other.unwrap_or("default");
    let kept_for = rng.one_of(["1s", "1h", "1h"]);
    let part = match followed {
        _ if !is_limited => "",
        bank::NAMESPACE => "/book0",
        documents::NAMESPACE => "/d",
        downloads::UPLOADS_NAMESPACE => "/film1",
        _ => "/k",
    };
    format!(
        "{namespaces}\nnamespace {followed} changes={kept_for}\n{last_line} follow={followed}{part}"
    )
}

fn draw_waiters(seed: u64) -> &'static str {
    Rng::new(seed, "waiters").one_of(["", "", "", " waiters=2"])
}

/// The `redis=` of the `clients` line, which two seeds in five have.
fn draw_redis(seed: u64) -> String {
    let rng = Rng::new(seed, "redis");
    if !rng.chance(40) {
        return String::new();
    }
    let mut families = rng.shuffled(Family::ALL.into());
    families.truncate(rng.one_of([1, 2, 2]));
    format!(
        " redis={}",
        Vec::from_iter(families.iter().map(Family::to_string)).join(",")
    )
}

/// The settings of the `cluster` line that make rare branches common.
fn draw_tuning(rng: &Rng) -> String {
    let hints = rng.one_of([2, 1000, 1000]);
    let chunk = rng.one_of([1, 3, 512]);
    let load = rng.one_of(["busy=0 paced=1", "busy=4"]);
    let rate = rng.one_of(["", "", " rate=30000"]);
    let rivals = rng.one_of(["", " rivals"]);
    format!("hints={hints} chunk={chunk} {load}{rate}{rivals}")
}

/// Half of the seeds use one of the features that release 1 has. Any that do not upgrade may use the others.
fn draw_features(seed: u64, upgrades: bool) -> Vec<Feature> {
    let rng = Rng::new(seed, "feature");
    let (first, later) = Feature::ALL.split_at(6);
    let mut features = Vec::from_iter(
        rng.chance(50)
            .then(|| first[rng.between(0..=first.len() - 1)]),
    );
    features.extend(later.iter().filter(|_| !upgrades && rng.chance(15)));
    features
}

/// The `clients` line, after the namespaces that its workloads and its features need.
fn draw_clients(rng: &Rng, features: &[Feature], extra_millis: usize) -> String {
    let (r, w) = match rng.between(0..=19) {
        0 => ("one", "all"),
        1 => ("all", "one"),
        _ => ("quorum", "quorum"),
    };

    let mut workloads = rng.shuffled(Workload::ALL.into());
    workloads.truncate(rng.one_of([1, 1, 2]));
    let namespace = if workloads.contains(&Workload::Caches) {
        "namespace cache storage=memory max_bytes=4096\n"
    } else {
        ""
    };
    let with = Vec::from_iter(workloads.iter().map(Workload::to_string)).join(",");

    // A feature's clients take the place of one on plain values, so that the seed costs the same.
    let count = rng.between(3..=5) - usize::from(!features.is_empty());
    let own_namespaces = features.iter().filter_map(|it| it.namespace_lines());
    let own_namespaces = String::from_iter(own_namespaces.map(|lines| lines + "\n"));
    let features = match Vec::from_iter(features.iter().map(Feature::to_string)).join(",") {
        names if names.is_empty() => names,
        names => format!(" features={names}"),
    };
    let fields = rng.one_of([0, 0, 30]);
    let groups = rng.one_of([0, 5, 15]);
    let keys = rng.one_of([1, 3, 6, 12]);
    let think = rng.one_of([60, 100, 150]);
    let timeout = rng.one_of([200, 500, 1000]) + extra_millis;
    let reads = rng.one_of([20, 40, 60]);
    let deletes = rng.one_of([0, 5, 15, 40]);
    let blind = rng.one_of([0, 0, 10, 50, 100]);
    let sloppy = rng.one_of([0, 0, 0, 20, 60]);
    let mixed = rng.one_of([0, 0, 20, 50]);
    let resends = rng.one_of([0, 0, 20, 60]);
    format!(
        "{namespace}{own_namespaces}clients {count} with={with}{features} fields={fields}% \
         groups={groups}% keys={keys} think={think}ms r={r} w={w} timeout={timeout}ms reads={reads}% deletes={deletes}% \
         blind={blind}% sloppy={sloppy}% mixed={mixed}% resends={resends}%"
    )
}

/// A `clients` line with majorities, several workloads, and time enough for any request.
fn draw_patient_clients(generator: &Generator, rng: &Rng) -> String {
    let Generator {
        regions, members, ..
    } = generator;
    let mut workloads = rng.shuffled(Workload::ALL.into());
    // A cache is in one region, where two replicas need both for a majority.
    if regions.are_several() && !regions.has_three_in_each(members) {
        workloads.retain(|&it| it != Workload::Caches);
    }
    // While its proposer restarts, a key has rivals, and each round that one spoils costs long round trips.
    let seconds = if regions.are_several() { 30 } else { 5 };
    let with = Vec::from_iter(workloads.iter().take(3).map(Workload::to_string)).join(",");
    format!(
        "namespace cache storage=memory max_bytes=4096\n\
         clients 2 with={with} fields=30% groups=10% deletes=30% think=40ms timeout={seconds}s"
    )
}
