//! The client commands, and `ringkv dev`.

use std::fs::{self, File};
use std::net::{SocketAddr, TcpListener};

use rustix::process::{Pid, Signal, kill_process};

use crate::common::{Cluster, Http, Running, ensure, eventually, free_address, ringkv, run};

#[test]
fn values_go_in_and_out_as_exact_bytes() {
    let cluster = Cluster::start(1, "sled");
    let (node, file, bytes) = (
        &cluster[0],
        cluster.path().join("value"),
        b"\xef\xbb\xbf\0\xff\r\n",
    );
    fs::write(&file, bytes).unwrap();
    assert!(
        node.cli(&["put", "a b/?#%+é", "text"])
            .exits(0)
            .stdout
            .is_empty()
    );
    node.cli(&["put", "file", "--file", file.to_str().unwrap()])
        .exits(0);
    run(ringkv()
        .args(["put", "stdin", "--url", &node.url])
        .stdin(File::open(&file).unwrap()))
    .exits(0);

    assert_eq!(node.cli(&["get", "a b/?#%+é"]).exits(0).text(), "text");
    assert_eq!(node.get("a%20b/%3F%23%25+%C3%A9").is(200).text(), "text");
    assert_eq!(node.cli(&["get", "file"]).exits(0).stdout, bytes);
    assert_eq!(
        node.cli(&["get", "stdin", "--json"]).exits(0).json()["value_base64"],
        "77u/AP8NCg=="
    );
}

#[test]
fn the_exit_status_tells_what_happened() {
    let cluster = Cluster::start(1, "sled");
    let node = &cluster[0];
    node.cli(&["exists", "key"]).exits(1);
    let absent = node.cli(&["get", "key", "--json"]).exits(1).json();
    for value in ["apples", "pears"] {
        node.cli(&[
            "put",
            "key",
            value,
            "--context",
            absent["context"].as_str().unwrap(),
        ])
        .exits(0);
    }
    node.cli(&["exists", "key"]).exits(0);
    let shown = node.cli(&["get", "key"]).exits(4).says("2 siblings").text();
    assert!(
        shown.contains("apples") && shown.contains("pears"),
        "{shown}"
    );
    node.cli(&[
        "put",
        "key",
        "both",
        "--context",
        shown.split("context: ").nth(1).unwrap().trim(),
    ])
    .exits(0);
    assert_eq!(node.cli(&["get", "key"]).exits(0).text(), "both");
    assert_eq!(
        node.cli(&["locate", "key", "--json"]).exits(0).json()["replicas"][0]["versions"],
        1
    );
    node.cli(&["delete", "key"]).exits(0);
    assert!(node.cli(&["get", "key"]).exits(1).stdout.is_empty());

    node.cli(&["get"]).exits(2).says("KEY");
    node.cli(&["get", "key", "-r", "most"])
        .exits(2)
        .says("most");
    node.cli(&["put", "key", "x", "--context", "damaged"])
        .exits(2)
        .says("context");
    node.cli(&["put", "key", "--file", "missing.txt"])
        .exits(3)
        .says("missing.txt");
    node.cli(&["exists", "key", "--namespace", "missing"])
        .exits(3)
        .says("missing");
    node.cli(&["exists", "key", "--url", &free_address().to_string()])
        .exits(3)
        .says("cannot reach");
}

#[test]
fn status_shows_the_members_and_says_when_they_are_too_few() {
    let cluster = Cluster::start(2, "sled");
    let shown = cluster[0].cli(&["status"]).exits(0).text();
    for text in [
        "n0",
        "n1",
        &cluster[1].address.to_string(),
        "50.0%",
        "HINTS",
        "COMPARED",
    ] {
        assert!(shown.contains(text), "{text} is not in {shown}");
    }
    let status = cluster[0].cli(&["status", "--json"]).exits(0).json();
    assert!(status["waiting"].to_string().contains("N"), "{status}");
}

#[test]
fn dev_runs_a_cluster_that_outlives_a_node_and_keeps_its_data() {
    let (dir, first) = (tempfile::tempdir().unwrap(), free_address());
    let node = |number: u16| Http::new(SocketAddr::new(first.ip(), first.port() + number - 1));
    let dev = || {
        Running::start(
            ringkv()
                .args(["dev", "--http", &first.to_string()])
                .current_dir(&dir),
        )
    };

    let taken = TcpListener::bind((first.ip(), first.port() + 2)).unwrap();
    dev().wait().exits(3).says("--http");
    assert_eq!(fs::read_dir(&dir).unwrap().count(), 0);
    drop(taken);

    let mut running = dev();
    let welcome = running.await_stdout("Ctrl-C");
    assert!(
        welcome.contains("is ready") && welcome.contains(&format!("curl {}", node(3).url)),
        "{welcome}"
    );
    node(1).put("key", "value").is(204);
    let pid = fs::read_to_string(dir.path().join("ringkv-dev/n1.pid")).unwrap();
    kill_process(
        Pid::from_raw(pid.trim().parse().unwrap()).unwrap(),
        Signal::TERM,
    )
    .unwrap();
    running.await_stderr("n1 has stopped");
    assert_eq!(node(2).get("key").is(200).text(), "value");
    running.signal(Signal::INT);
    running.wait().exits(0);
    node(2).fetch("/healthz").is(0);

    let mut running = dev();
    running.await_stdout("is ready");
    assert_eq!(node(1).get("key").is(200).text(), "value");
    running.signal(Signal::KILL);
    eventually("the nodes have followed their parent", || {
        let statuses = [1, 2, 3].map(|number| node(number).fetch("/healthz").status);
        ensure(statuses == [0; 3], statuses)
    });
}
