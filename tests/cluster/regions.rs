//! Several regions, and a number of replicas that changes.

use std::net::SocketAddr;

use ringkv::{Client, Options, RegionalQuorum};
use rustix::process::Signal;
use serde_json::json;

use crate::common::{
    Answer, Cluster, Http, Load, Running, SECRET, ensure, eventually, free_address, ringkv,
};

/// `n0` to `n2` are in `eu`, and `n3` to `n5` in `us`. No namespace is there yet.
fn two_regions() -> Cluster {
    let mut cluster = Cluster::empty("sled");
    cluster.launch("n0", &["--region", "eu", "--partitions", "32"]);
    for region in ["eu", "eu", "us", "us", "us"] {
        cluster.join(&["--region", region]);
    }
    cluster.settle();
    cluster
}

fn set(cluster: &Cluster, flags: &[&str]) {
    let command = [&["namespace", "set", "default"], flags].concat();
    cluster[0].cli(&command).exits(0);
}

fn local(node: &Http, method: &str, key: &str, body: &str) -> Answer {
    let path = format!("/v1/kv/default/{key}?r=local_quorum&w=local_quorum&timeout=20s");
    node.send(method, &path, &[], body.as_bytes())
}

fn replica_names(cluster: &Cluster, key: &str) -> Vec<String> {
    let replicas = cluster[0].locate(key);
    let mut names = Vec::from_iter(
        replicas
            .iter()
            .map(|it| it["name"].as_str().unwrap().into()),
    );
    names.sort();
    names
}

#[test]
fn a_region_takes_data_when_asked_and_then_outlives_the_first() {
    let mut cluster = two_regions();
    let load = Load::start(cluster.clients());
    load.advance(50);
    assert_eq!(replica_names(&cluster, "key"), ["n0", "n1", "n2"]);

    let mistyped = ["namespace", "set", "default", "--regions", "eu=3,su=3"];
    cluster[0]
        .cli(&mistyped)
        .exits(2)
        .says("the regions are eu, us");
    set(&cluster, &["--regions", "eu=3,us=3", "--dry-run"]);
    assert_eq!(replica_names(&cluster, "key").len(), 3);
    set(&cluster, &["--regions", "eu=3,us=3"]);
    assert_eq!(replica_names(&cluster, "key").len(), 6);
    load.advance(50);
    let report = load.finish();
    report.assert_no_failure();

    (0..3).for_each(|index| cluster[index].kill());
    for name in ["n0", "n1", "n2"] {
        cluster[3].await_death_of(name);
    }
    local(&cluster[3], "PUT", "key", "written in us").is(204);
    assert_eq!(local(&cluster[4], "GET", "key", "").text(), "written in us");
    let create = [("if-none-match", "*")];
    cluster[3].key("PUT", "lock", &create, b"1").is(503);
    let region = &cluster[3].status()["regions"][0];
    assert_eq!(
        [&region["name"], &region["alive"]],
        [&json!("eu"), &json!(0)]
    );

    let remove = |name| ["node", "remove", name, "--force", "--no-wait"];
    for name in ["n0", "n1", "n2"] {
        eventually("the removal is taken", || {
            let outcome = cluster[3].cli(&remove(name));
            let nodes = cluster[3].status()["nodes"].clone();
            let is_out =
                |node: &serde_json::Value| node["name"] != name || node["state"] != "active";
            ensure(nodes.as_array().unwrap().iter().all(is_out), outcome.text())
        });
    }
    cluster.settle();
    report.assert_all_readable(&cluster[5]);
    cluster[3].key("PUT", "lock", &create, b"1").is(204);
}

#[test]
fn a_region_that_was_away_catches_up_and_revives_nothing() {
    let mut cluster = two_regions();
    set(&cluster, &["--regions", "eu=3,us=3"]);
    cluster[0].put("gone", "soon").is(204);
    cluster.await_agreement("gone", 1);

    (3..6).for_each(|index| cluster[index].stop());
    local(&cluster[0], "PUT", "new", "value").is(204);
    local(&cluster[1], "DELETE", "gone", "").is(204);
    eventually("us is behind", || {
        let status = cluster[2].status();
        ensure(
            status["regions"][1]["behind_seconds"].as_f64() > Some(0.0),
            status,
        )
    });

    // A restart loses the hints, but the region is no less behind.
    for index in 0..3 {
        cluster[index].stop();
        cluster[index].restart();
    }
    eventually("us is still behind", || {
        let status = cluster[2].status();
        let region = &status["regions"][1];
        ensure(
            region["alive"] == 0 && region["behind_seconds"].as_f64() > Some(0.0),
            status,
        )
    });
    for name in ["n3", "n4", "n5"] {
        cluster[0].await_death_of(name);
    }
    let metrics = cluster[0].fetch("/metrics").text();
    assert!(metrics.contains("ringkv_region_members_down{region=\"us\"} 3"));

    (3..6).for_each(|index| cluster[index].restart());
    cluster.settle();
    cluster.await_agreement("new", 1);
    cluster.await_agreement("gone", 0);
    local(&cluster[5], "GET", "gone", "").is(404);
}

#[test]
fn a_conditional_write_with_each_quorum_needs_each_region() {
    let mut cluster = two_regions();
    set(
        &cluster,
        &[
            "--regions",
            "eu=3,us=2",
            "-r",
            "local_quorum",
            "-w",
            "each_quorum",
        ],
    );
    assert_eq!(cluster[0].redis().say("INCR n"), "1");
    assert_eq!(cluster[3].redis().say("GET n"), "1");

    (3..6).for_each(|index| cluster[index].stop());
    assert_ne!(cluster[0].redis().say("SET n 50"), "OK");
    let create = [("if-none-match", "*")];
    cluster[0]
        .send("PUT", "/v1/kv/default/lock?w=quorum", &create, b"1")
        .is(204);

    let seed = cluster.seed();
    let mut command = ringkv();
    command
        .env("RINGKV_SECRET", SECRET)
        .current_dir(cluster.path());
    let address = free_address().to_string();
    let flags = [
        "serve", "--name", "n5", "--join", &seed, "--http", &address, "--quic", &address,
    ];
    Running::start(command.args(flags)).await_stderr("`--region us`");
}

#[test]
fn the_client_stays_in_its_region() {
    let mut cluster = two_regions();
    set(&cluster, &["--regions", "eu=3,us=3"]);
    let runtime = tokio::runtime::Runtime::new().unwrap();
    let ca = std::fs::read(cluster[0].dir.join("ca.pem")).unwrap();
    let connecting = Client::builder([cluster.seed()], ca).region("us").connect();
    let mut options = Options::default();
    options.regional_w = Some(RegionalQuorum::Local);
    let client = runtime.block_on(connecting).unwrap().with_options(options);

    // A request that went to a frozen node would have an unknown outcome.
    (0..3).for_each(|index| cluster[index].signal(Signal::STOP));
    for number in 0..20 {
        let put = client.put(format!("key{number}"), "value", None);
        runtime.block_on(put).unwrap();
    }
    assert_eq!(local(&cluster[3], "GET", "key7", "").text(), "value");
}

#[test]
fn n_goes_up_and_down_under_load() {
    let cluster = Cluster::start(5, "fjall");
    let load = Load::start(cluster.clients());
    for n in [5, 3] {
        load.advance(50);
        set(&cluster, &["--n", &n.to_string()]);
        assert_eq!(replica_names(&cluster, "key").len(), n);
    }
    load.advance(50);
    let report = load.finish();
    report.assert_no_failure();
    report.assert_all_readable(&cluster[4]);
}

#[test]
fn dev_runs_two_regions() {
    let (dir, first) = (tempfile::tempdir().unwrap(), free_address());
    let flags = ["dev", "--regions", "2", "--nodes", "2", "--http"];
    let mut command = ringkv();
    let mut running = Running::start(command.args(flags).arg(first.to_string()).current_dir(&dir));
    running.await_stdout("Ctrl-C");

    let second = Http::new(SocketAddr::new(first.ip(), first.port() + 1));
    let settings = second.fetch("/v1/namespaces/default").is(200).json();
    assert_eq!(settings["regions"], json!({"r1": 3, "r2": 3}));
    assert_eq!(settings["w"], "local_quorum");
    assert_eq!(second.locate("key").len(), 2);
    running.signal(Signal::INT);
    running.wait().exits(0);
}

#[test]
fn a_large_value_is_never_acknowledged_by_one_region_alone() {
    let mut cluster = two_regions();
    set(
        &cluster,
        &["--regions", "eu=3,us=3", "--max-value", "32MiB"],
    );
    let film = "f".repeat(17 << 20);
    local(&cluster[0], "PUT", "film", &film).is(204);
    (0..3).for_each(|index| cluster[index].kill());
    assert!(local(&cluster[4], "GET", "film", "").is(200).text() == film);

    let chunks = ["put", "film", "-w", "local_quorum", "--file"];
    let file = cluster.path().join("film");
    std::fs::write(&file, film).unwrap();
    cluster[4]
        .cli(&[&chunks[..], &[file.to_str().unwrap()]].concat())
        .exits(3);
}
