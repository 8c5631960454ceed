//! Rotating the cluster secret.

use std::fs;

use ringkv::{Client, Code};
use tokio::runtime::Runtime;

use crate::common::{Cluster, Load, Node, Outcome, SECRET, ensure, eventually, run};

const NEW_SECRET: &str = "another-secret-that-only-these-tests-use";

fn rotate(cluster: &Cluster, token: &str, grace: &str) -> Outcome {
    let file = cluster.path().join("new-secret");
    fs::write(&file, format!("\u{feff}{NEW_SECRET}\r\n")).unwrap();
    let file = file.to_str().unwrap();
    cluster[0].cli(&[
        "secret",
        "rotate",
        "--new-secret-file",
        file,
        "--grace",
        grace,
        "--token",
        token,
    ])
}

fn ca_of(node: &Node) -> String {
    fs::read_to_string(node.dir.join("ca.pem")).unwrap()
}

fn status_with(node: &Node, token: &str) -> u16 {
    node.with_token(token).fetch("/v1/tokens").status
}

#[test]
fn the_secret_changes_under_load_and_clients_get_time() {
    let mut cluster = Cluster::start(3, "sled");
    let runtime = Runtime::new().unwrap();
    let connect = |node: &Node, ca: &str, token: &str| {
        let builder = Client::builder([node.address.to_string()], ca).token(token);
        runtime
            .block_on(builder.connect())
            .map_err(|error| error.code)
    };
    let old_ca = ca_of(&cluster[0]);
    let early = connect(&cluster[1], &old_ca, SECRET).unwrap();
    let mut redis = cluster[2].redis();
    assert_eq!(redis.say(&format!("AUTH {SECRET}")), "OK");

    let load = Load::start(cluster.clients());
    load.advance(50);
    rotate(&cluster, SECRET, "1h").exits(0).says("Within 1h");
    load.advance(50);
    let report = load.finish();
    report.assert_no_failure();
    report.assert_all_readable(&cluster[2]);

    for node in cluster.running() {
        assert_eq!(
            (status_with(node, SECRET), status_with(node, NEW_SECRET)),
            (401, 200)
        );
        assert!(!node.process().stderr().contains(NEW_SECRET));
    }
    assert!(redis.say("GET k").starts_with("-NOAUTH"));
    assert_eq!(
        runtime.block_on(early.get("k")).unwrap_err().code,
        Code::Unauthorized
    );
    let mut stranger = Node::new("stranger", cluster.path().join("stranger"));
    stranger.launch(
        stranger
            .command()
            .env("RINGKV_SECRET", SECRET)
            .args(["--join", &cluster.seed()]),
    );
    stranger.wait().exits(3).says("another cluster secret");

    // Its service file still has the old secret.
    let node = &mut cluster[1];
    node.stop();
    node.launch(node.command().env("RINGKV_SECRET", SECRET));
    cluster.settle();
    let both_cas = ca_of(&cluster[1]);
    assert_eq!(status_with(&cluster[1], SECRET), 401);
    assert!(connect(&cluster[1], &old_ca, NEW_SECRET).is_ok());
    assert!(connect(&cluster[1], &both_cas, NEW_SECRET).is_ok());

    rotate(&cluster, NEW_SECRET, "1s").exits(0);
    eventually("the grace ends", || {
        let outcome = connect(&cluster[1], &old_ca, NEW_SECRET).err();
        ensure(outcome == Some(Code::Unauthorized), outcome)
    });
    assert!(connect(&cluster[1], &both_cas, NEW_SECRET).is_ok());
    assert!(!ca_of(&cluster[1]).contains(&old_ca));
    assert!(
        !fs::read_to_string(cluster[1].dir.join("rotation"))
            .unwrap()
            .contains(SECRET)
    );
}

#[test]
fn a_member_that_was_down_learns_what_to_do() {
    let mut cluster = Cluster::start(3, "sled");
    cluster[1].stop();
    cluster[2].stop();
    rotate(&cluster, SECRET, "0s")
        .exits(3)
        .says("needs a majority");
    cluster[1].restart();
    cluster[1].await_ready();
    rotate(&cluster, SECRET, "0s").exits(0).says("n2 is down");
    cluster[0].put("missed", "value").is(204);

    let node = &mut cluster[2];
    node.restart();
    node.process().await_stderr("missed a rotation");
    node.stop();
    run(node.command().env("RINGKV_SECRET", NEW_SECRET))
        .exits(2)
        .says("delete that file");
    fs::remove_file(node.dir.join("secret")).unwrap();
    node.launch(node.command().env("RINGKV_SECRET", NEW_SECRET));
    cluster.settle();
    assert_eq!(
        cluster[2]
            .fetch("/v1/kv/default/missed?r=all")
            .is(200)
            .text(),
        "value"
    );
}

#[test]
fn the_status_names_a_rotation_that_broke_off() {
    const UNFINISHED: &str = "trusts two secrets";
    let cluster = Cluster::start(3, "sled");
    // A node writes the new secret under this name first, and so fails at the switch.
    let obstacle = cluster[2].dir.join(".secret.new");
    fs::create_dir(&obstacle).unwrap();
    rotate(&cluster, SECRET, "0s").says("the rotation stopped at n2");
    let status = || cluster[0].cli(&["status", "--token", NEW_SECRET]).text();
    eventually("every member is named", || {
        let status = status();
        ensure(status.matches(UNFINISHED).count() == 3, status)
    });

    fs::remove_dir(&obstacle).unwrap();
    rotate(&cluster, SECRET, "0s").exits(0);
    assert!(!status().contains(UNFINISHED));
}
