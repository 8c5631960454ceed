//! Whatever nodes survive, a command makes a cluster of them that serves what they hold.

use std::fs;
use std::path::PathBuf;
use std::process::Command;

use ringkv::Client;

use crate::common::{Cluster, Node, Running, ensure, eventually, ringkv};
use crate::membership::fill;

#[test]
fn a_leaver_that_outlives_the_other_node_can_be_forced_into_a_cluster() {
    let mut cluster = Cluster::empty("sled");
    cluster.launch("n0", &["--partitions", "64"]);
    cluster.join(&[]);
    cluster.settle();
    let keys = fill(&cluster, 400);
    cluster[0].stop();
    // At this rate the leaver takes minutes to hand its data over.
    let mut slowly = cluster[0].command();
    cluster[0].launch(slowly.args(["--transfer-rate", "1KiB"]));
    cluster.settle();

    cluster[0]
        .cli(&["node", "leave", "n0", "--no-wait"])
        .exits(0);
    await_waiting(&cluster[0], "n0 leaves when it has handed over");
    cluster[1].kill();
    cluster[0].stop();
    cluster[0].restart();
    cluster[0].await_death_of("n1");
    cluster[0].get(&keys[0]).is(503);
    let held = eventually("it has read its disk", || {
        let status = cluster[0].status();
        status["nodes"][0]["records"].as_u64().ok_or(status)
    });
    assert!(held > 0);

    cluster[0]
        .cli(&["node", "remove", "n1"])
        .exits(3)
        .says("--force");
    cluster[0]
        .cli(&["node", "remove", "n1", "--force"])
        .exits(0)
        .says("n0 will not leave");
    cluster.settle();
    let served = keys
        .iter()
        .filter(|key| cluster[0].get(key).text() == **key);
    assert_eq!(served.count() as u64, held);
    cluster[0].put("alone", "again").is(204);
}

#[test]
fn partitions_that_are_only_in_quarantine_fail_until_they_are_recovered() {
    let (cluster, keys) = restored_from_snapshots(&[]);
    let node = &cluster[0];
    let stranded = await_stranded_key(&cluster, &keys);
    assert_eq!(node.status()["settled"], false);
    node.get(&format!("{stranded}?r=one&sloppy=true")).is(503);
    node.cli(&["scan"]).exits(3);
    assert!(node.redis().say("DBSIZE").starts_with('-'));
    let backup = cluster.path().join("backup.ringkv");
    let mut backing_up = Running::start(
        ringkv()
            .env("RINGKV_URL", &node.url)
            .arg("backup")
            .arg(backup),
    );

    node.cli(&["node", "recover", "--dry-run"])
        .exits(0)
        .says("deleted or overwritten since the snapshots may return");
    let runtime = tokio::runtime::Runtime::new().unwrap();
    let ca = fs::read(node.dir.join("ca.pem")).unwrap();
    let client = runtime
        .block_on(Client::connect([cluster.seed()], ca))
        .unwrap();
    let warnings = runtime.block_on(client.plan_recovery()).unwrap();
    assert!(warnings[0].contains("namespace default"), "{warnings:?}");
    node.get(&stranded).is(503);

    node.cli(&["node", "recover"]).exits(0).says("may return");
    await_all_served(&cluster, &keys);
    // The backup retries for half a minute, and either fails or has every key.
    let backed_up = backing_up.wait();
    if backed_up.code == Some(0) {
        backed_up.says("40 keys");
    }
    node.cli(&["node", "recover"])
        .exits(0)
        .says("nothing to recover");
    assert!(runtime.block_on(client.recover()).unwrap().is_empty());
}

#[test]
fn at_level_1_a_recovery_waits_for_the_upgrade() {
    let (mut cluster, keys) = restored_from_snapshots(&["--hold-upgrade"]);
    let stranded = await_stranded_key(&cluster, &keys);
    cluster[1]
        .send("POST", "/v1/cluster/recover", &[], &[])
        .fails(409, "refused", "n0 (--hold-upgrade)");

    cluster[0].stop();
    cluster[0].restart();
    eventually("the level has risen", || {
        let status = cluster[1].status();
        ensure(status["level"] == 2, status)
    });
    cluster[1].get(&stranded).is(503);
    eventually("every member answers the recovery", || {
        let answer = cluster[1].send("POST", "/v1/cluster/recover?wait=true", &[], &[]);
        ensure(answer.status == 200, answer)
    });
    await_all_served(&cluster, &keys);
}

/// Five nodes that were all restored, n4 from a snapshot that is one reaped delete younger. `flags`
/// are those of n0.
fn restored_from_snapshots(flags: &[&str]) -> (Cluster, Vec<String>) {
    let mut cluster = Cluster::empty("sled");
    cluster.launch("n0", &[&["--partitions", "16"], flags].concat());
    (1..5).for_each(|_| _ = cluster.join(&[]));
    cluster.settle();
    let keys = fill(&cluster, 40);
    let start = |cluster: &mut Cluster, index: usize| {
        let mut command = cluster[index].command();
        cluster[index].launch(command.args(if index == 0 { flags } else { &[] }));
    };

    for index in 0..4 {
        cluster[index].stop();
        let mut copy = Command::new("cp");
        copy.arg("-Rp")
            .arg(&cluster[index].dir)
            .arg(snapshot_of(&cluster[index]));
        assert!(copy.status().unwrap().success());
    }
    (0..4).for_each(|index| start(&mut cluster, index));
    cluster.settle();
    cluster[0].put("litter?w=all", "v").is(204);
    cluster[0].delete("litter?w=all").is(204);
    eventually("the delete is being reaped", || {
        let status = cluster[4].status();
        ensure(status["round"].as_u64() >= Some(3), status)
    });

    cluster.nodes.iter_mut().for_each(Node::kill);
    for node in &cluster.nodes[..4] {
        fs::remove_dir_all(&node.dir).unwrap();
        fs::rename(snapshot_of(node), &node.dir).unwrap();
    }
    (0..5).rev().for_each(|index| start(&mut cluster, index));
    for node in &cluster.nodes[..4] {
        node.process()
            .await_stderr("older than the cluster remembers");
    }
    (cluster, keys)
}

fn snapshot_of(node: &Node) -> PathBuf {
    node.dir.with_extension("snapshot")
}

/// Waits until the keys that n4 holds are served and `status` asks for a recovery, and returns one of
/// the other keys. No key may ever be "not found".
fn await_stranded_key(cluster: &Cluster, keys: &[String]) -> String {
    let node = &cluster[0];
    let is_on_n4 = |key: &&String| node.locate(key).iter().any(|home| home["name"] == "n4");
    let (rebuilt, stranded): (Vec<_>, Vec<_>) = keys.iter().partition(is_on_n4);
    for key in rebuilt {
        await_served(node, key);
    }
    for key in &stranded {
        node.get(&format!("{key}?r=all")).is(503);
    }
    await_waiting(node, "`ringkv node recover`");
    stranded[0].clone()
}

fn await_all_served(cluster: &Cluster, keys: &[String]) {
    cluster.settle();
    keys.iter().for_each(|key| await_served(&cluster[0], key));
}

fn await_served(node: &Node, key: &str) {
    let answer = eventually(&format!("{key} can be read"), || {
        let answer = node.get(&format!("{key}?r=all"));
        if answer.status == 503 {
            Err(answer)
        } else {
            Ok(answer)
        }
    });
    assert_eq!(answer.is(200).text(), key);
}

fn await_waiting(node: &Node, words: &str) {
    eventually(&format!("the status says {words:?}"), || {
        let waiting = node.status()["waiting"].to_string();
        ensure(waiting.contains(words), waiting)
    });
}
