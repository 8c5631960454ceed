//! Replicas converge with no reads and no command, and deleted keys leave nothing behind.

use std::fs;
use std::process::Command;

use crate::common::{Cluster, ensure, eventually};
use crate::membership::{assert_whole, fill};

on_both_engines!(
    a_node_that_missed_writes_and_deletes_catches_up,
    a_node_that_comes_back_with_an_older_disk_catches_up,
    a_node_that_comes_back_empty_under_its_name_is_refilled,
    deleting_everything_brings_the_record_count_to_zero,
);

fn a_node_that_missed_writes_and_deletes_catches_up(engine: &'static str) {
    let mut cluster = Cluster::start(3, engine);
    let keys = fill(&cluster, 60);
    cluster[2].kill();
    change(&cluster, &keys);
    // The others lose their hints, so only anti-entropy is left.
    cluster.nodes.iter_mut().for_each(|node| node.kill());
    cluster.nodes.iter_mut().for_each(|node| node.restart());
    assert_changed(&cluster, &keys);
}

fn a_node_that_comes_back_with_an_older_disk_catches_up(engine: &'static str) {
    let mut cluster = Cluster::start(3, engine);
    let (keys, backup) = (fill(&cluster, 60), cluster.path().join("backup"));
    cluster[2].stop();
    assert!(
        Command::new("cp")
            .arg("-Rp")
            .arg(&cluster[2].dir)
            .arg(&backup)
            .status()
            .unwrap()
            .success()
    );
    cluster[2].restart();
    cluster.settle();
    change(&cluster, &keys);
    // Once the tombstones are reaped, nothing but the protocol keeps the old values from returning.
    await_records(&cluster, 60);

    cluster[2].stop();
    fs::remove_dir_all(&cluster[2].dir).unwrap();
    fs::rename(backup, &cluster[2].dir).unwrap();
    cluster[2].restart();
    assert_changed(&cluster, &keys);
}

fn a_node_that_comes_back_empty_under_its_name_is_refilled(engine: &'static str) {
    let mut cluster = Cluster::start(3, engine);
    let keys = fill(&cluster, 60);
    cluster[2].kill();
    cluster.launch_at("n2", cluster[2].address, &["--join", &cluster.seed()]);
    eventually("the new n2 is in the cluster", || {
        let status = cluster[3].status();
        ensure(status["settled"] == true, status)
    });
    cluster.settle();
    assert_whole(&cluster, &keys);
}

fn deleting_everything_brings_the_record_count_to_zero(engine: &'static str) {
    let cluster = Cluster::start(3, engine);
    let keys = fill(&cluster, 60);
    await_records(&cluster, 60);
    keys.iter()
        .for_each(|key| _ = cluster[1].delete(key).is(204));
    await_records(&cluster, 0);
    cluster[2].put(&keys[0], "again").is(204);
    assert_eq!(cluster[0].get(&keys[0]).is(200).text(), "again");
}

#[test]
fn a_stand_in_takes_a_sloppy_write_and_hands_it_to_the_homes() {
    let mut cluster = Cluster::start(5, "sled");
    let homes: Vec<usize> = cluster[0]
        .locate("key")
        .iter()
        .map(|home| home["name"].as_str().unwrap()[1..].parse().unwrap())
        .collect();
    homes[1..].iter().for_each(|&home| cluster[home].kill());
    homes[1..]
        .iter()
        .for_each(|home| cluster[homes[0]].await_death_of(&format!("n{home}")));

    let survivor = &cluster[homes[0]];
    survivor.get("key").fails(503, "unavailable", "");
    assert_eq!(
        survivor
            .put("key?sloppy=true", "value")
            .is(204)
            .header("ringkv-sloppy"),
        "true"
    );

    // The stand-in's copy is now the only one that can be reached.
    cluster[homes[0]].kill();
    homes[1..].iter().for_each(|&home| cluster[home].restart());
    eventually("the homes have the write", || {
        let replicas = cluster[homes[1]].locate("key");
        ensure(
            replicas
                .iter()
                .filter(|replica| replica["versions"] == 1)
                .count()
                == 2,
            replicas,
        )
    });
    assert_eq!(cluster[homes[1]].get("key").is(200).text(), "value");
}

/// Deletes the first third of the keys, overwrites the second, and adds as many new ones.
fn change(cluster: &Cluster, keys: &[String]) {
    for (deleted, overwritten) in keys[..20].iter().zip(&keys[20..40]) {
        cluster[0].delete(deleted).is(204);
        cluster[1].put(overwritten, "changed").is(204);
        cluster[1].put(&format!("new-{deleted}"), "new").is(204);
    }
}

fn assert_changed(cluster: &Cluster, keys: &[String]) {
    let expected = |number: usize| match number {
        ..20 => vec![
            (keys[number].clone(), None),
            (format!("new-{}", keys[number]), Some("new".into())),
        ],
        20..40 => vec![(keys[number].clone(), Some("changed".into()))],
        _ => vec![(keys[number].clone(), Some(keys[number].clone()))],
    };
    let expected: Vec<(String, Option<String>)> = (0..keys.len()).flat_map(expected).collect();
    expected
        .iter()
        .for_each(|(key, value)| cluster.await_agreement(key, value.is_some().into()));
    cluster.settle();
    for (key, value) in expected {
        let read = cluster[2]
            .get(&format!("{key}?r=all"))
            .is(if value.is_some() { 200 } else { 404 });
        assert!(
            value.is_none_or(|value| read.text() == value),
            "{key} reads as {read:?}"
        );
    }
}

#[track_caller]
fn await_records(cluster: &Cluster, count: u64) {
    eventually(
        &format!("each node holds {count} records and no tombstone"),
        || {
            let status = cluster[0].status();
            let nodes = status["nodes"].as_array().unwrap();
            ensure(
                nodes
                    .iter()
                    .all(|node| node["records"] == count && node["tombstones"] == 0),
                status,
            )
        },
    );
}
