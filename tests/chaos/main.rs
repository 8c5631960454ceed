//! Real nodes under real faults, judged by the simulator's checkers. `make chaos` runs this, as root.
//!
//! The test goes in cycles, each with keys of its own. A cycle's keys are written under its faults,
//! lie untouched through those of the next cycle, and are then judged and deleted. No later scan
//! may find them again.
//!
//! `cluster` has the machines and `faults` what happens to them. `clients` has the requests of one
//! cycle and their history, and `protocols` sends each request over HTTP, QUIC or RESP. `bank` has
//! the transactions, and `shop` the other features of level 2.
#![expect(
    clippy::disallowed_methods,
    reason = "real processes run on the real clock"
)]

mod bank;
mod clients;
mod cluster;
#[path = "../common/mod.rs"]
mod common;

mod faults;
#[path = "../power_cut/image.rs"]
#[expect(dead_code, reason = "no disk is filled here")]
mod image;
mod protocols;
mod shop;

use std::process::Command;
use std::time::{Duration, Instant};
use std::{env, fs};

use bank::Bank;
use clients::Cycle;
use cluster::{Cluster, Layout};
use common::{SECRET, eventually};
use faults::STABLE_NODE;
use ringkv::{Client, Selection};
use ringkv_sim::judge::{Rng, Tag};
use shop::Shop;
use tokio::runtime::Runtime;

/// Only a run this long is checked for leaks. In a shorter one the caches and logs are still
/// filling.
const LONG_RUN: Duration = Duration::from_secs(600);
/// The test whose nodes begin on release 1, and are upgraded during its first cycle.
const UPGRADE: &str = "upgrade";

#[test]
#[ignore = "needs root: run `make chaos`"]
fn sled() {
    in_own_namespaces("sled", "sled", Layout::OneRegion);
}

#[test]
#[ignore = "needs root: run `make chaos`"]
fn fjall() {
    in_own_namespaces("fjall", "fjall", Layout::OneRegion);
}

#[test]
#[ignore = "needs root: run `make chaos`"]
fn two_regions() {
    in_own_namespaces("two_regions", "sled", Layout::TwoRegions);
}

#[test]
#[ignore = "needs root and release 1: run `make chaos`"]
fn upgrade() {
    in_own_namespaces(UPGRADE, "fjall", Layout::OneRegion);
}

/// Runs the test again as the first process of new namespaces, so that its links, mounts and nodes
/// end with it.
fn in_own_namespaces(test: &str, engine: &'static str, layout: Layout) {
    let setting = |name| {
        env::var(name)
            .ok()
            .map(|text| text.parse::<u64>().expect(name))
    };
    let length = Duration::from_secs(setting("CHAOS_SECONDS").unwrap_or(60));

    let is_inside = std::process::id() == 1 && env::var_os("CHAOS_INSIDE").is_some();
    if is_inside {
        let routes = fs::read_to_string("/proc/net/route").unwrap();
        assert!(routes.lines().count() <= 1, "this is no new network");
        let seed = setting("CHAOS_SEED").unwrap_or_else(rand::random);
        let release_1 = (test == UPGRADE).then(|| env::var("RELEASE_1").expect("RELEASE_1"));
        return run(engine, layout, release_1, seed, length);
    }

    let scratch = tempfile::tempdir().unwrap();
    let limit = (length.as_secs() + 600).to_string();
    let status = Command::new("timeout")
        .args(["--foreground", "--signal=KILL", &limit])
        .args(["unshare", "--net", "--mount", "--pid", "--mount-proc"])
        .args(["--fork", "--kill-child"])
        .arg(env::current_exe().unwrap())
        .args([test, "--exact", "--ignored", "--nocapture"])
        .env("CHAOS_INSIDE", "1")
        .env("TMPDIR", scratch.path())
        .status()
        .unwrap();
    assert!(status.success());
}

fn run(
    engine: &'static str,
    layout: Layout,
    release_1: Option<String>,
    seed: u64,
    length: Duration,
) {
    println!("{engine}, {layout:?}: CHAOS_SEED={seed}");
    // The first cycle at level 2.
    let first_full = usize::from(release_1.is_some());
    let mut cluster = Cluster::new(engine, layout, release_1);
    let runtime = Runtime::new().unwrap();
    let rng = Rng::new(seed, engine);
    let client = cluster.connect(SECRET, runtime.handle());

    // fjall compacts at every eighth checkpoint, and has its usual size from the second compaction
    // on. One writer would take over ten minutes to get there, and `assert_no_growth` would mistake
    // that first filling for a leak.
    let writers = if engine == "fjall" { 4 } else { 1 };
    for first in 0..writers {
        runtime.spawn(churn(client.clone(), first, writers));
    }

    let start = Instant::now();
    let mut previous: Option<Cycle> = None;
    let mut shop = None;
    let mut usage = Vec::new();
    for number in 0.. {
        // The last cycle has no faults and no clients. It only judges the one before it.
        let cycle = Cycle::new(number, layout, &client, runtime.handle());
        let is_last = start.elapsed() > length && number > first_full;
        if number == first_full {
            Bank::create_namespace(&client, runtime.handle(), layout);
            shop = Some(Shop::open(&cluster, &client, runtime.handle()));
        }
        if !is_last {
            cycle.work_during(seed, shop.as_ref(), || {
                faults::run_cycle(&mut cluster, &rng);
                cluster.finish_upgrade();
            });
            if let Some(shop) = &shop {
                println!("{engine}: the shop: {:?}", shop.audit(&client));
            }
        }

        let mut older_keys = keys(&runtime, &client);
        older_keys.retain(|key| !key.starts_with(&cycle.prefix));
        if let Some(earlier) = previous.replace(cycle) {
            let evidence = earlier.judge();
            let successes = earlier.successes();
            assert!(
                evidence.writes >= 20 && evidence.deeds >= 20 && successes.len() == 3,
                "too little to judge"
            );
            let bank = (number > first_full).then(|| earlier.bank.judge());
            println!(
                "{engine}: cycle {} judged: {evidence:?}, {successes:?}, {}",
                number - 1,
                bank.unwrap_or_default()
            );

            for key in &older_keys {
                assert!(
                    key.starts_with(&earlier.prefix),
                    "{key} was deleted, and is back"
                );
            }
            for key in keys(&runtime, &client) {
                if key.starts_with(&earlier.prefix) {
                    delete(&key);
                }
            }
        }

        cluster.assert_no_panic();
        if is_last {
            break;
        }
        usage.push(cluster.usage(STABLE_NODE));
        println!("{engine}: at {:.0?}, {:?}", start.elapsed(), usage[number]);
    }

    assert_eq!(keys(&runtime, &client), [""; 0]);
    if length >= LONG_RUN {
        assert_no_growth("memory", usage.iter().map(|usage| usage.resident_mib));
        assert_no_growth("open files", usage.iter().map(|usage| usage.open_files));
        assert_no_growth("disk", usage.iter().map(|usage| usage.disk_mib));
    }
}

/// Overwrites a fixed set of keys, so that the engines go through checkpoints and compactions.
async fn churn(client: Client, first: usize, writers: usize) {
    for number in (0..).map(|turn| first + turn * writers) {
        let _ = client
            .put(
                format!("churn-{}", number % 500),
                Tag(number).value(15_000),
                None,
            )
            .await;
        tokio::time::sleep(Duration::from_millis(10)).await;
    }
}

/// The keys of all cycles that a scan finds.
fn keys(runtime: &Runtime, client: &Client) -> Vec<String> {
    let mut selection = Selection::prefix("g");
    let mut keys = Vec::new();
    loop {
        let page = eventually("a scan succeeds", || {
            runtime.block_on(client.scan(&selection))
        });
        keys.extend(
            page.items
                .iter()
                .map(|item| String::from_utf8_lossy(&item.name).into_owned()),
        );
        selection.cursor = page.cursor;
        if selection.cursor.is_none() {
            return keys;
        }
    }
}

fn delete(key: &str) {
    eventually("a key is deleted", || {
        protocols::resp::say(STABLE_NODE, &format!("DEL {key}"))
    });
}

/// The peak of the last third of the samples must be within a quarter of the peak before it. Steady
/// growth would make it a half more.
fn assert_no_growth(what: &str, samples: impl Iterator<Item = u64>) {
    let samples = Vec::from_iter(samples);
    let (earlier, last_third) = samples.split_at(samples.len() * 2 / 3);
    let before = *earlier.iter().max().unwrap();
    let last = *last_third.iter().max().unwrap();
    assert!(
        last <= before + before / 4,
        "{what} has grown from {before} to {last}"
    );
}
