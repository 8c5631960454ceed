//! Settings, and what a node refuses to start with.

use std::fs;
use std::net::{TcpListener, UdpSocket};
use std::os::unix::fs::PermissionsExt;

use crate::common::{Cluster, Node, SECRET, run};

on_both_engines!(
    a_data_directory_is_refused_to_a_second_process_another_engine_and_an_older_release
);

fn a_data_directory_is_refused_to_a_second_process_another_engine_and_an_older_release(
    engine: &'static str,
) {
    let mut cluster = Cluster::start(1, engine);
    cluster[0].put("key", "kept").is(204);
    let second = Node::new("second", cluster[0].dir.clone());
    run(&mut second.command())
        .exits(3)
        .says("in use by another process");
    cluster[0].stop();

    let other = if engine == "sled" { "fjall" } else { "sled" };
    run(cluster[0].command().args(["--engine", other]))
        .exits(3)
        .says(engine)
        .says(other);
    run(cluster[0].command().env("RINGKV_SECRET", SECRET.repeat(2)))
        .exits(2)
        .says("not this cluster's");

    let marker = cluster[0].dir.join("store/format.toml");
    let original = fs::read(&marker).unwrap();
    fs::write(&marker, "format = 99").unwrap();
    run(&mut cluster[0].command()).exits(3).says("format 99");
    fs::write(&marker, original).unwrap();

    cluster[0].restart();
    assert_eq!(cluster[0].get("key").is(200).text(), "kept");
}

#[test]
fn a_wrong_setting_is_named_and_creates_nothing() {
    let dir = tempfile::tempdir().unwrap();
    let node = Node::new("n0", dir.path().join("data"));
    for (arguments, named) in [
        ("--replica 3", "--replica"),
        ("--replicas 0", "replicas"),
        ("--partitions 0", "partitions"),
        ("--partitions 1000000", "partitions"),
        ("--weight 0", "weight"),
        ("--name a/b", "name"),
        ("--engine rocks", "rocks"),
        ("--cache-size 256", "cache-size"),
        ("--join nowhere", "nowhere"),
        (&format!("--join {}", node.address), "secret"),
        ("--bootstrap-expect 3", "--join"),
        ("--replace n1", "--join"),
        ("--advertise 0.0.0.0:0", "advertise"),
        ("--secret-file missing.txt", "missing.txt"),
        ("--config missing.toml", "missing.toml"),
    ] {
        run(node.command().current_dir(&dir).args(arguments.split(' ')))
            .exits(2)
            .says(named);
    }
    run(node.command().env("RINGKV_WEIGHT", "heavy"))
        .exits(2)
        .says("RINGKV_WEIGHT");
    run(node.command().env("RINGKV_SECRET", "short"))
        .exits(2)
        .says("needs 32");
    let config = dir.path().join("node.toml");
    fs::write(&config, "name = \"n0\"\nreplica = 3\n").unwrap();
    run(node.command().arg("--config").arg(config))
        .exits(2)
        .says("line 2 (replica)");

    let taken = TcpListener::bind(node.address).unwrap();
    run(&mut node.command())
        .exits(3)
        .says(&node.address.to_string())
        .says("in use");
    drop(taken);
    let _taken = UdpSocket::bind(node.address).unwrap();
    run(&mut node.command())
        .exits(3)
        .says(&node.address.to_string())
        .says("in use");
    assert!(!node.dir.exists());
}

#[test]
fn a_flag_wins_over_a_variable_and_that_over_the_file() {
    let dir = tempfile::tempdir().unwrap();
    let (mut node, config) = (
        Node::new("flag", dir.path().join("data")),
        dir.path().join("node.toml"),
    );
    fs::write(
        &config,
        "\u{feff}name = \"file\"\r\nzone = \"file\"\r\nweight = 7\r\n",
    )
    .unwrap();
    // Kubernetes sets the last one for a service named ringkv.
    let variables = [
        ("RINGKV_NAME", "variable"),
        ("RINGKV_ZONE", "variable"),
        ("RINGKV_PORT", "tcp://x:1"),
    ];
    node.launch(
        node.command()
            .envs(variables)
            .args(["--name", "flag", "--config"])
            .arg(config),
    );
    let member = &node.status()["nodes"][0];
    assert!(
        member["name"] == "flag" && member["zone"] == "variable" && member["weight"] == 7,
        "{member}"
    );
}

#[test]
fn a_founder_generates_a_secret_and_only_its_holders_join() {
    let dir = tempfile::tempdir().unwrap();
    let [mut founder, mut joiner] = ["n0", "n1"].map(|name| Node::new(name, dir.path().join(name)));
    founder.restart();
    let (secret, seed) = (founder.dir.join("secret"), founder.address.to_string());
    founder.process().await_stderr(secret.to_str().unwrap());
    assert_eq!(
        fs::metadata(&secret).unwrap().permissions().mode() & 0o777,
        0o600
    );

    joiner.launch(
        joiner
            .command()
            .args(["--join", &seed])
            .env("RINGKV_SECRET", SECRET),
    );
    joiner.wait().exits(3).says("another cluster secret");
    assert_eq!(founder.status()["nodes"].as_array().unwrap().len(), 1);

    joiner.launch(
        joiner
            .command()
            .args(["--join", &seed, "--secret-file"])
            .arg(secret),
    );
    joiner.await_ready();
    assert_eq!(joiner.status()["cluster"], founder.status()["cluster"]);
}

#[test]
fn a_peer_of_another_cluster_is_refused_even_with_the_same_secret() {
    let (mut ours, mut theirs) = (Cluster::start(2, "sled"), Cluster::empty("sled"));
    ours[0].put("key", "ours").is(204);
    ours[1].kill();
    theirs.launch_at("n1", ours[1].address, &[]);

    ours[0].put("other", "x").fails(503, "unavailable", "");
    ours[0].process().await_stderr("another cluster");
    theirs[0].get("key").is(404);
    theirs[0].get("other").is(404);
    assert_eq!(theirs[0].status()["nodes"].as_array().unwrap().len(), 1);
}

#[test]
fn a_joiner_that_advertises_a_members_address_is_refused() {
    let mut cluster = Cluster::start(2, "sled");
    cluster[0].put("key", "kept").is(204);
    let taken = cluster[1].address.to_string();
    let joiner = cluster.join(&["--advertise", &taken]);
    cluster[joiner].process().await_stderr(&taken);
    cluster[joiner].kill();
    cluster.settle();
    assert_eq!(cluster[1].get("key").is(200).text(), "kept");
}
