//! Real nodes under real faults, judged by the simulator's checkers. `make chaos` runs this, as root.
//!
//! It goes in rounds. The keys of a round are written under its faults, lie through those of the next, and
//! are then judged and deleted. No later scan may find them again.
#![expect(
    clippy::disallowed_methods,
    reason = "real processes run on the real clock"
)]

mod clients;
#[path = "../common/mod.rs"]
mod common;
mod doors;
mod faults;
#[path = "../power_cut/image.rs"]
#[expect(dead_code, reason = "no disk is filled here")]
mod image;
mod lab;

use std::process::Command;
use std::time::{Duration, Instant};
use std::{env, fs};

use clients::Generation;
use common::{Redis, eventually};
use faults::ELDER;
use lab::{Lab, MACHINES, PORT, RESP_PORT, ip};
use ringkv::{Client, Selection};
use ringkv_sim::judge::{Dice, Tag};
use tokio::runtime::Runtime;

/// In a shorter run the caches and logs are still filling.
const LONG_RUN: Duration = Duration::from_secs(600);

#[test]
#[ignore = "needs root: run `make chaos`"]
fn sled() {
    in_own_namespaces("sled");
}

#[test]
#[ignore = "needs root: run `make chaos`"]
fn fjall() {
    in_own_namespaces("fjall");
}

/// Runs this test again as the first process of new namespaces. Its links, mounts and nodes end with it.
fn in_own_namespaces(engine: &'static str) {
    let setting = |name| {
        env::var(name)
            .ok()
            .map(|text| text.parse::<u64>().expect(name))
    };
    let length = Duration::from_secs(setting("CHAOS_SECONDS").unwrap_or(60));
    if std::process::id() == 1 && env::var_os("CHAOS_INSIDE").is_some() {
        assert!(
            fs::read_to_string("/proc/net/route")
                .unwrap()
                .lines()
                .count()
                <= 1,
            "this is no new network"
        );
        return run(
            engine,
            setting("CHAOS_SEED").unwrap_or_else(rand::random),
            length,
        );
    }
    let (scratch, limit) = (
        tempfile::tempdir().unwrap(),
        (length.as_secs() + 600).to_string(),
    );
    let mut command = Command::new("timeout");
    command.args(["--foreground", "--signal=KILL", &limit]);
    command.args([
        "unshare",
        "--net",
        "--mount",
        "--pid",
        "--mount-proc",
        "--fork",
        "--kill-child",
    ]);
    command
        .arg(env::current_exe().unwrap())
        .args([engine, "--exact", "--ignored", "--nocapture"]);
    assert!(
        command
            .env("CHAOS_INSIDE", "1")
            .env("TMPDIR", scratch.path())
            .status()
            .unwrap()
            .success()
    );
}

fn run(engine: &'static str, seed: u64, length: Duration) {
    println!("{engine}: CHAOS_SEED={seed}");
    let (mut lab, runtime, dice) = (
        Lab::new(engine),
        Runtime::new().unwrap(),
        Dice::new(seed, engine),
    );
    let seeds = (0..MACHINES).map(|place| format!("{}:{PORT}", ip(place)));
    let client = runtime
        .block_on(Client::connect(seeds, lab.ca_pem()))
        .unwrap();
    // fjall compacts at every eighth checkpoint, and is at its usual size from the second time on. One writer takes
    // over ten minutes to get there, and `assert_level` would compare that size with the first filling.
    let writers = if engine == "fjall" { 4 } else { 1 };
    for first in 0..writers {
        runtime.spawn(churn(client.clone(), first, writers));
    }
    let (start, mut resting, mut usage) = (Instant::now(), None, Vec::new());
    for round in 0.. {
        let (generation, is_over) = (
            Generation::new(round, &client, runtime.handle()),
            start.elapsed() > length,
        );
        if !is_over {
            generation.work_during(seed, || faults::round(&mut lab, &dice));
        }
        let mut stale = keys(&runtime, &client);
        stale.retain(|key| !key.starts_with(&generation.prefix));
        if let Some(earlier) = resting.replace(generation) {
            let (evidence, successes) = (earlier.judge(), earlier.successes.lock());
            assert!(
                evidence.writes >= 20 && evidence.deeds >= 20 && successes.len() == 3,
                "too little to judge"
            );
            println!(
                "{engine}: round {} judged: {evidence:?}, {successes:?}",
                round - 1
            );
            stale.iter().for_each(|key| {
                assert!(
                    key.starts_with(&earlier.prefix),
                    "{key} was deleted, and is back"
                )
            });
            keys(&runtime, &client)
                .iter()
                .filter(|key| key.starts_with(&earlier.prefix))
                .for_each(|key| delete(key));
        }
        lab.assert_no_panic();
        if is_over {
            break;
        }
        usage.push(lab.usage(ELDER));
        println!(
            "{engine}: at {:.0?}, [MiB resident, files, MiB on disk] are {:?}",
            start.elapsed(),
            usage[round]
        );
    }
    assert_eq!(keys(&runtime, &client), [""; 0]);
    if length >= LONG_RUN {
        assert_level(&usage);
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

fn keys(runtime: &Runtime, client: &Client) -> Vec<String> {
    let (mut selection, mut keys) = (Selection::prefix("g"), Vec::new());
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
        let mut redis = Redis::connect((ip(ELDER), RESP_PORT).into(), common::PATIENCE).unwrap();
        let reply = redis.say(&format!("DEL {key}"));
        reply.parse::<u8>().map_err(|_| reply)
    });
}

/// The peak of the last third is within a quarter of that before it. Steady growth would make it a half more.
fn assert_level(usage: &[[u64; 3]]) {
    let (before, last) = usage.split_at(usage.len() * 2 / 3);
    for (column, what) in ["memory", "open files", "disk"].into_iter().enumerate() {
        let [before, last] =
            [before, last].map(|part| part.iter().map(|row| row[column]).max().unwrap());
        assert!(
            last <= before + before / 4,
            "{what} has grown from {before} to {last}"
        );
    }
}
