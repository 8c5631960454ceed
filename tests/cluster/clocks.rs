//! A node whose clock is a year off.

#![cfg(target_os = "linux")]

use std::path::PathBuf;
use std::process::Command;

use crate::common::{Cluster, Node, ensure, eventually, run};

/// Enough keys that each node is the proposer for some.
const KEYS: usize = 12;

/// A wall clock that the test can move, for one node.
struct ShiftedClock {
    library: PathBuf,
    link: PathBuf,
}

impl ShiftedClock {
    fn build(cluster: &Cluster) -> Self {
        let source = concat!(env!("CARGO_MANIFEST_DIR"), "/tests/cluster/shifted_clock.c");
        let library = cluster.path().join("shifted_clock.so");
        let mut compiler = Command::new("cc");
        run(compiler
            .args(["-shared", "-fPIC", source, "-o"])
            .arg(&library))
        .exits(0);
        let link = cluster.path().join("clock-shift");
        Self { library, link }
    }

    fn shift(&self, days: i32) {
        let next = self.link.with_extension("next");
        std::os::unix::fs::symlink(days.to_string(), &next).unwrap();
        std::fs::rename(next, &self.link).unwrap();
    }

    fn restart(&self, node: &mut Node) {
        node.stop();
        let mut command = node.command();
        command.env("LD_PRELOAD", &self.library);
        node.launch(command.env("CLOCK_SHIFT", &self.link));
    }
}

#[test]
fn one_wrong_clock_ends_nothing_early_and_is_named() {
    let mut cluster = Cluster::start(3, "sled");
    let clock = ShiftedClock::build(&cluster);
    clock.restart(&mut cluster[2]);
    await_time(&cluster);

    let mut redis = cluster[0].redis();
    for key in 0..KEYS {
        assert_eq!(redis.say(&format!("RPUSH list{key} first")), "1");
        assert_eq!(redis.say(&format!("EXPIRE list{key} 3600")), "1");
        assert_eq!(redis.say(&format!("SET count{key} 1 NX EX 3600")), "OK");
        assert_eq!(redis.say(&format!("SET lock{key} mine NX EX 3600")), "OK");
    }

    clock.shift(365);
    assert_keys_live(&cluster[0], 2);
    assert_keys_live(&cluster[2], 3);
    assert_only_n2_is_named(&cluster, "365 days ahead of");

    clock.restart(&mut cluster[2]);
    await_time(&cluster);
    assert_keys_live(&cluster[0], 4);
    assert_keys_live(&cluster[2], 5);

    clock.shift(-365);
    assert_eq!(cluster[2].redis().say("SET behind v EX 3600"), "OK");
    assert_eq!(redis.say("GET behind"), "v");
    assert_only_n2_is_named(&cluster, "365 days behind");
}

/// Waits until every node takes writes with a time to live.
fn await_time(cluster: &Cluster) {
    cluster.settle();
    for node in cluster.running() {
        eventually("the node knows the time", || {
            let reply = node.redis().say("SET probe v EX 3600");
            ensure(reply == "OK", reply)
        });
    }
}

/// Adds one to each list and count, which must bring it to `expected`, and tries each lock.
#[track_caller]
fn assert_keys_live(node: &Node, expected: usize) {
    let mut redis = node.redis();
    let expected = expected.to_string();
    for key in 0..KEYS {
        assert_eq!(redis.say(&format!("RPUSH list{key} next")), expected);
        assert_eq!(redis.say(&format!("INCR count{key}")), expected);
        assert_eq!(redis.say(&format!("SET lock{key} stolen NX")), "nil");
        let left: i64 = redis.say(&format!("TTL lock{key}")).parse().unwrap();
        assert!((1800..=3602).contains(&left), "{left} seconds are left");
    }
}

#[track_caller]
fn assert_only_n2_is_named(cluster: &Cluster, offset: &str) {
    let expected = format!("- the clock of n2 is {offset} the cluster's time");
    for node in cluster.running() {
        eventually("the status names the wrong clock alone", || {
            let status = node.cli(&["status"]).text();
            let lines = status.lines().filter(|line| line.contains("clock"));
            ensure(lines.eq([&expected]), status.clone())
        });

        for member in node.fetch("/v1/cluster").json()["nodes"]
            .as_array()
            .unwrap()
        {
            let days = member["clock_offset_seconds"]
                .as_f64()
                .map(|it| (it / 86_400.0).round());
            let sign = if offset.contains("ahead") { 1.0 } else { -1.0 };
            assert_eq!(days, (member["name"] == "n2").then_some(sign * 365.0));
        }

        let metrics = node.fetch("/metrics").text();
        let mut lines = metrics.lines();
        let skew = lines.find_map(|line| line.strip_prefix("ringkv_clock_skew_seconds "));
        let skew: f64 = skew.unwrap().parse().unwrap();
        assert_eq!(skew > 3600.0, node.name == "n2", "{}: {skew}", node.name);
    }
}
