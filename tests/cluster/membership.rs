//! A ring that grows and shrinks.

use std::net::{TcpListener, UdpSocket};

use rustix::process::Signal;
use serde_json::Value;

use crate::common::{Cluster, Load, Running, ensure, eventually, free_address, ringkv};

on_both_engines!(
    a_fourth_node_joins_a_cluster_that_holds_data,
    three_nodes_take_over_from_three_under_load
);

fn a_fourth_node_joins_a_cluster_that_holds_data(engine: &'static str) {
    let mut cluster = Cluster::start(3, engine);
    let keys = fill(&cluster, 200);
    cluster.join(&[]);
    cluster.settle();

    for node in cluster[0].status()["nodes"].as_array().unwrap() {
        assert!(
            (node["share"].as_f64().unwrap() - 0.25).abs() < 0.01,
            "{node}"
        );
    }
    let moved = keys.iter().filter(|key| {
        cluster[0]
            .locate(key)
            .iter()
            .any(|home| home["name"] == "n3")
    });
    assert!(moved.count() > 100);
    assert_whole(&cluster, &keys);
    eventually("the former owners have dropped their copies", || {
        let status = cluster[0].status();
        let records = status["nodes"]
            .as_array()
            .unwrap()
            .iter()
            .map(|node| node["records"].as_u64());
        ensure(records.sum::<Option<u64>>() == Some(3 * 200), status)
    });
}

fn three_nodes_take_over_from_three_under_load(engine: &'static str) {
    let mut cluster = Cluster::start(3, engine);
    let load = Load::start(cluster.clients());
    load.advance(100);
    (0..3).for_each(|_| _ = cluster.join(&[]));
    cluster.settle();

    for leaver in 0..3 {
        load.aim_at(cluster.clients()[1..].to_vec());
        load.advance(50);
        // The first is asked itself, and must answer before it exits.
        let asked = if leaver == 0 { 0 } else { 5 };
        cluster[asked]
            .cli(&["node", "leave", &format!("n{leaver}")])
            .exits(0);
        cluster[leaver].wait().exits(0);
    }
    cluster.settle();
    load.advance(50);
    let report = load.finish();
    report.assert_no_failure();
    report.assert_all_readable(&cluster[3]);
}

#[test]
fn nodes_with_the_same_arguments_found_one_cluster() {
    let mut cluster = Cluster::empty("sled");
    let addresses = [(); 4].map(|()| free_address());
    let seeds = addresses.map(|address| address.to_string())[..3].join(",");
    for (index, address) in addresses.into_iter().enumerate() {
        cluster.launch_at(
            &format!("n{index}"),
            address,
            &["--join", &seeds, "--bootstrap-expect", "3"],
        );
        if index < 2 {
            cluster[index].fetch("/healthz").is(200);
            cluster[index].fetch("/readyz").is(503);
            cluster[index]
                .put("early?timeout=1s", "x")
                .fails(503, "not_member", "");
        } else {
            cluster.settle();
        }
    }
    cluster[0].put("key?w=all", "value").is(204);
    assert_eq!(cluster[3].get("key").is(200).text(), "value");
}

#[test]
fn a_joiner_waits_for_a_seed_that_it_knows_by_name() {
    let mut cluster = Cluster::empty("sled");
    // `localhost` is shared with every other program, so the seed's port is held until it starts.
    let hold = |port| {
        Some((
            UdpSocket::bind(("127.0.0.1", port)).ok()?,
            TcpListener::bind(("127.0.0.1", port)).ok()?,
        ))
    };
    let held = (20_000..21_000).find_map(hold).unwrap();
    let address = held.0.local_addr().unwrap();
    cluster.launch("n1", &["--join", &format!("localhost:{}", address.port())]);
    cluster[0].cli(&["status"]).exits(0);
    assert_eq!(cluster[0].status()["cluster"], Value::Null);
    drop(held);
    cluster.launch_at("n0", address, &[]);
    cluster.settle();
}

#[test]
fn zones_and_weights_decide_the_shares() {
    let mut cluster = Cluster::empty("sled");
    cluster.launch("n0", &["--zone", "a", "--replicas", "2"]);
    cluster.join(&["--zone", "b"]);
    cluster.join(&["--zone", "b", "--weight", "3"]);
    cluster.settle();
    let status = cluster[0].status();
    for (node, share) in status["nodes"]
        .as_array()
        .unwrap()
        .iter()
        .zip([0.5, 0.125, 0.375])
    {
        assert!(
            (node["share"].as_f64().unwrap() - share).abs() < 0.01,
            "{status}"
        );
    }
}

#[test]
fn an_empty_cluster_of_one_joins_another_and_one_with_data_is_refused() {
    let mut cluster = Cluster::start(2, "sled");
    let (keys, seed) = (fill(&cluster, 20), cluster.seed());

    let used = cluster.launch("used", &[]);
    cluster[used].put("mine", "kept").is(204);
    cluster[used]
        .cli(&["node", "join", &seed])
        .exits(3)
        .says("data");
    assert_eq!(cluster[used].get("mine").is(200).text(), "kept");
    cluster[used].stop();

    let empty = cluster.launch("n2", &[]);
    let plan = cluster[empty]
        .cli(&["node", "join", &seed, "--dry-run", "--json"])
        .exits(0)
        .json();
    assert_eq!(plan["shares"].as_array().unwrap().len(), 3, "{plan}");
    assert_eq!(cluster[0].status()["nodes"].as_array().unwrap().len(), 2);
    cluster[empty].cli(&["node", "join", &seed]).exits(0);
    assert_eq!(cluster[empty].status()["settled"], true);
    cluster.settle();
    assert_whole(&cluster, &keys);
}

#[test]
fn a_dead_node_is_removed_and_cannot_come_back_with_its_data() {
    let mut cluster = Cluster::start(4, "sled");
    let keys = fill(&cluster, 50);
    cluster[0].cli(&["node", "check", "n2"]).exits(0);
    cluster[3].kill();
    cluster[0].await_death_of("n3");
    cluster[0].cli(&["node", "check", "n2"]).exits(3).says("n3");

    let epoch = cluster[0].status()["epoch"].clone();
    assert!(
        cluster[0]
            .cli(&["node", "remove", "n3", "--dry-run"])
            .exits(0)
            .text()
            .contains("33.3%")
    );
    assert_eq!(cluster[0].status()["epoch"], epoch);
    cluster[0].cli(&["node", "remove", "n3"]).exits(0);
    cluster.settle();
    assert_whole(&cluster, &keys);

    cluster[3].restart();
    cluster[3].wait().exits(3).says("removed");
    cluster.settle();
}

#[test]
fn without_a_majority_only_force_removes_a_node() {
    let mut cluster = Cluster::start(3, "sled");
    let keys = fill(&cluster, 20);
    cluster[1].kill();
    cluster[2].kill();
    cluster[0].await_death_of("n1");
    cluster[0].await_death_of("n2");
    cluster[0]
        .cli(&["node", "remove", "n1"])
        .exits(3)
        .says("--force");
    cluster[0]
        .cli(&["node", "remove", "n1", "--force", "--no-wait"])
        .exits(0)
        .says("warning");
    cluster[0]
        .cli(&["node", "remove", "n2", "--force"])
        .exits(0);
    cluster.settle();
    assert_whole(&cluster, &keys);
    cluster[0].put("alone", "again").is(204);
}

#[test]
fn a_new_node_replaces_a_dead_one_and_takes_only_its_partitions() {
    let mut cluster = Cluster::start(4, "sled");
    let keys = fill(&cluster, 50);
    let homes = |cluster: &Cluster| -> Vec<String> {
        let homes = keys.iter().flat_map(|key| cluster[0].locate(key));
        homes
            .map(|home| home["name"].as_str().unwrap().replace("n4", "n3"))
            .collect()
    };
    let before = homes(&cluster);
    cluster[3].kill();
    cluster.join(&["--replace", "n3"]);
    cluster.settle();
    assert_eq!(homes(&cluster), before);
    assert_whole(&cluster, &keys);
}

#[test]
fn a_join_whose_joiner_has_died_is_aborted() {
    let mut cluster = Cluster::start(3, "sled");
    let keys = fill(&cluster, 20);
    let joiner = slow_joiner(&mut cluster);
    cluster[joiner].kill();
    eventually("status says what the change waits for", || {
        let status = cluster[0].status();
        ensure(
            status["settled"] == false && status["waiting"].to_string().contains("n3"),
            status,
        )
    });
    cluster[1].put("meanwhile", "meanwhile").is(204);

    cluster[0].cli(&["node", "abort"]).exits(0);
    cluster.settle();
    assert_whole(&cluster, &[keys, vec!["meanwhile".into()]].concat());
}

#[test]
fn a_transfer_that_is_cut_at_both_ends_finishes_unaided() {
    let mut cluster = Cluster::start(3, "sled");
    let keys = fill(&cluster, 20);
    slow_joiner(&mut cluster);
    cluster.nodes.iter_mut().for_each(|node| node.kill());
    cluster.nodes.iter_mut().for_each(|node| node.restart());
    cluster.settle();
    assert_whole(&cluster, &keys);
    (0..BULK).for_each(|number| cluster.await_agreement(&format!("bulk-{number}"), 1));
}

#[test]
fn a_change_goes_on_when_its_command_is_interrupted() {
    let mut cluster = Cluster::start(4, "sled");
    let keys = fill(&cluster, 20);
    // A change cannot end while a node that must receive data is frozen.
    cluster[2].signal(Signal::STOP);
    let mut command =
        Running::start(ringkv().args(["node", "leave", "n3", "--url", &cluster[0].url]));
    await_state(&cluster, "n3", "leaving");
    // Not SIGINT, which a test run that a script put in the background hands down as ignored.
    command.signal(Signal::TERM);
    assert_ne!(command.wait().code, Some(0));

    cluster[2].signal(Signal::CONT);
    cluster[3].wait().exits(0);
    cluster.settle();
    assert_whole(&cluster, &keys);
}

#[test]
fn a_change_that_makes_no_sense_is_refused_with_the_reason() {
    let mut cluster = Cluster::start(1, "sled");
    let epoch = cluster[0].status()["epoch"].clone();
    for action in ["leave", "remove", "check"] {
        cluster[0]
            .cli(&["node", action, "nobody"])
            .exits(3)
            .says("nobody");
    }
    cluster[0]
        .cli(&["node", "leave", "n0"])
        .exits(3)
        .says("last node");
    cluster[0].cli(&["node", "remove", "n0"]).exits(3);
    cluster[0]
        .cli(&["node", "abort"])
        .exits(3)
        .says("no ring change");
    cluster[0]
        .cli(&["node", "join", "nowhere"])
        .exits(2)
        .says("nowhere");

    let joiner = cluster.join(&["--replace", "nobody"]);
    cluster[joiner].wait().exits(3).says("nobody");
    assert_eq!(cluster[0].status()["epoch"], epoch);
}

const BULK: usize = 40;

/// Stores enough data that a throttled joiner is still receiving it when this returns.
fn slow_joiner(cluster: &mut Cluster) -> usize {
    (0..BULK).for_each(|number| {
        _ = cluster[0]
            .put(&format!("bulk-{number}"), vec![7; 128 << 10])
            .is(204)
    });
    let joiner = cluster.join(&["--transfer-rate", "1KiB"]);
    await_state(cluster, "n3", "joining");
    eventually("the transfer has begun", || {
        let status = cluster[0].status();
        ensure(
            status["nodes"][3]["transfer"]["bytes"].as_u64() > Some(0),
            status,
        )
    });
    joiner
}

#[track_caller]
fn await_state(cluster: &Cluster, name: &str, state: &str) {
    eventually(&format!("{name} is {state}"), || {
        let status = cluster[0].status();
        let nodes = status["nodes"].as_array().unwrap();
        ensure(
            nodes
                .iter()
                .any(|node| node["name"] == name && node["state"] == state),
            status,
        )
    });
}

/// Stores keys that are their own values.
pub fn fill(cluster: &Cluster, count: usize) -> Vec<String> {
    let keys: Vec<_> = (0..count).map(|number| format!("key-{number}")).collect();
    keys.iter()
        .for_each(|key| _ = cluster[0].put(&format!("{key}?w=all"), key).is(204));
    keys
}

/// Every home holds its copy before any read could repair it, and the values are right.
#[track_caller]
pub fn assert_whole(cluster: &Cluster, keys: &[String]) {
    let reader = cluster.running().last().unwrap();
    for key in keys {
        cluster.await_agreement(key, 1);
        assert_eq!(reader.get(key).is(200).text(), *key);
    }
}
