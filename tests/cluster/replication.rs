//! Versions and quorums, while nodes stop and come back.

use rustix::process::Signal;
use serde_json::json;

use crate::common::{Cluster, Load, ensure, eventually, free_address};

on_both_engines!(
    concurrent_writes_make_siblings_and_their_context_resolves_them,
    one_node_down_stops_only_what_needs_all,
    reads_repair_a_node_that_returns,
    killing_every_node_under_load_loses_no_acknowledged_write,
);

fn concurrent_writes_make_siblings_and_their_context_resolves_them(engine: &'static str) {
    let cluster = Cluster::start(3, engine);
    let shared = cluster[0].put("cart", "empty").is(204).context();
    cluster[1].put_after(&shared, "cart", "apples").is(204);
    cluster[2].put_after(&shared, "cart", "pears").is(204);

    let conflict = cluster[0].get("cart").is(300);
    let mut siblings = conflict.json()["siblings"].as_array().unwrap().clone();
    siblings.sort_by_key(|sibling| sibling["value"].to_string());
    let sibling = |value| json!({ "value": value, "content_type": "application/octet-stream" });
    assert_eq!(siblings, [sibling("apples"), sibling("pears")]);

    cluster[1]
        .put_after(&conflict.context(), "cart", "apples, pears")
        .is(204);
    for node in &cluster.nodes {
        assert_eq!(node.get("cart").is(200).text(), "apples, pears");
    }
    cluster.await_agreement("cart", 1);
}

fn one_node_down_stops_only_what_needs_all(engine: &'static str) {
    let mut cluster = Cluster::start(3, engine);
    cluster[0].put("before?w=all", "old").is(204);
    cluster[0].kill();

    assert_eq!(cluster[1].get("before").is(200).text(), "old");
    for number in 0..20 {
        cluster[1].put(&format!("key-{number}"), "new").is(204);
        assert_eq!(
            cluster[2].get(&format!("key-{number}")).is(200).text(),
            "new"
        );
    }
    let problem = cluster[1]
        .put("strict?w=all", "x")
        .fails(503, "unavailable", "");
    assert!(
        problem["applied"] == "no" || problem["applied"] == "unknown",
        "{problem}"
    );
    cluster[2].get("before?r=all").fails(503, "unavailable", "");

    // With no quorum, "cannot tell" must not pass for "not found".
    cluster[1].kill();
    cluster[2].get("absent").fails(503, "unavailable", "");
    assert_eq!(cluster[2].get("before?r=one").is(200).text(), "old");
}

/// The other ways to heal are out of the way: the hints are lost in a restart, and anti-entropy is
/// throttled so that it would need hours.
fn reads_repair_a_node_that_returns(engine: &'static str) {
    let mut cluster = Cluster::start(3, engine);
    let (keys, value) = (
        (0..40).map(|number| format!("key-{number}")),
        vec![7; 256 << 10],
    );
    cluster[2].kill();
    keys.clone()
        .for_each(|key| _ = cluster[0].put(&key, &value).is(204));
    cluster.nodes.iter_mut().for_each(|node| node.kill());
    for node in &mut cluster.nodes {
        node.launch(node.command().args(["--transfer-rate", "1KiB"]));
    }
    // The third node will not be ready for hours, but it serves.
    eventually("all homes answer", || {
        let replicas = cluster[0].locate("key-0");
        ensure(
            replicas.iter().all(|replica| replica["alive"] == true),
            replicas,
        )
    });

    let is_stale = |key: &String| {
        cluster[0]
            .locate(key)
            .iter()
            .any(|replica| replica["versions"] == 0)
    };
    let stale: Vec<_> = keys.filter(is_stale).collect();
    assert!(
        stale.len() >= 10,
        "only {} keys are left for reads to repair",
        stale.len()
    );
    for key in stale {
        assert!(cluster[0].get(&key).is(200).body == value);
        cluster.await_agreement(&key, 1);
    }
}

fn killing_every_node_under_load_loses_no_acknowledged_write(engine: &'static str) {
    let mut cluster = Cluster::start(3, engine);
    let mut reports = Vec::new();
    for _ in 0..3 {
        let load = Load::start(cluster.clients());
        load.advance(200);
        cluster
            .nodes
            .iter_mut()
            .for_each(|node| node.signal(Signal::KILL));
        reports.push(load.finish());
        for node in &mut cluster.nodes {
            node.kill();
            node.restart();
        }
        cluster.settle();
    }
    reports
        .iter()
        .zip(&cluster.nodes)
        .for_each(|(report, node)| report.assert_all_readable(node));
}

#[test]
fn a_node_resumes_as_itself_on_another_address_and_serves_whatever_quorum_is_up() {
    let mut cluster = Cluster::start(3, "sled");
    cluster[0].put("key?w=all", "value").is(204);
    cluster.nodes.iter_mut().for_each(|node| node.stop());

    cluster[1].restart();
    cluster[1].await_ready();
    assert_eq!(cluster[1].get("key?r=one").is(200).text(), "value");

    cluster[2].address = free_address();
    cluster[2].restart();
    cluster[0].restart();
    cluster.settle();
    assert_eq!(cluster[2].status()["node"], "n2");
    cluster[0].put("key?w=all", "moved").is(204);
    assert_eq!(cluster[2].get("key?r=one").is(200).text(), "moved");
}

#[test]
fn a_frozen_node_of_five_fails_no_request_and_catches_up() {
    let mut cluster = Cluster::start(5, "sled");
    cluster[4].signal(Signal::STOP);
    cluster[0].await_death_of("n4");
    (1..4).for_each(|index| cluster[index].await_death_of("n4"));
    let load = Load::start(cluster.clients()[..4].to_vec());
    load.advance(200);
    cluster[4].signal(Signal::CONT);
    cluster.settle();

    let report = load.finish();
    report.assert_no_failure();
    report
        .acknowledged
        .iter()
        .take(100)
        .for_each(|(key, _)| cluster.await_agreement(key, 1));
}
