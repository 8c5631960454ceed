//! The change feed, as pages, as server-sent events and by `ringkv watch`.

use std::collections::BTreeMap;
use std::io::{BufRead, BufReader, Write};
use std::net::TcpStream;
use std::time::Duration;

use rustix::process::Signal;
use serde_json::{Value, json};

use crate::common::{Cluster, Node, Running, ensure, eventually, ringkv};

/// What the feed has said of each key: its value, its type, or `deleted`.
#[derive(Default)]
struct Follower {
    query: String,
    cursor: String,
    copy: BTreeMap<String, String>,
}

impl Follower {
    fn start(node: &Node, query: &str) -> Self {
        let mut follower = Self {
            query: format!("/v1/changes/{query}"),
            ..Self::default()
        };
        follower.read(node, "0s");
        follower
    }

    fn read(&mut self, node: &Node, wait: &str) {
        let path = format!("{}&wait={wait}&cursor={}", self.query, self.cursor);
        let page = node.fetch(&path).is(200).json();
        let text = |value: &Value| value.as_str().map(String::from);
        for item in page["items"].as_array().unwrap() {
            assert_eq!(item["deleted"], item["type"].is_null());
            let state = text(&item["value"]).or(text(&item["type"]));
            self.copy.insert(
                text(&item["key"]).unwrap(),
                state.unwrap_or("deleted".into()),
            );
        }
        self.cursor = text(&page["cursor"]).unwrap();
    }

    /// Reads until it has been told just this.
    #[track_caller]
    fn learns(&mut self, node: &Node, expected: &[(&str, &str)]) {
        eventually("the follower is told", || {
            self.read(node, "100ms");
            let told = self.copy.iter().map(|(key, state)| (&**key, &**state));
            ensure(told.eq(expected.iter().copied()), self.copy.clone())
        });
    }
}

fn start() -> Cluster {
    let cluster = Cluster::start(3, "sled");
    cluster[0]
        .cli(&["namespace", "set", "default", "--changes", "24h"])
        .exits(0);
    cluster.settle();
    cluster
}

#[test]
fn every_kind_of_change_is_reported_through_any_node_and_through_restarts() {
    let mut cluster = start();
    let settings = json!({"transactions": true, "changes": "1h"});
    cluster[0]
        .json("PUT", "/v1/namespaces/orders", settings)
        .is(200);
    for namespace in ["default", "orders"] {
        let mut redis = cluster[0].redis();
        redis.say(&format!("SELECT {namespace}"));
        let mut follower = Follower::start(
            &cluster[1],
            &format!("{namespace}?prefix=k&values=true&limit=2"),
        );
        for command in [
            "SET k1 a",
            "SET other b",
            "HSET k2 f 1 g 2",
            "RPUSH k3 x",
            "SET k4 brief PX 50",
        ] {
            assert!(!redis.say(command).starts_with('-'));
        }
        let expected = [
            ("k1", "a"),
            ("k2", "map"),
            ("k3", "list"),
            ("k4", "deleted"),
        ];
        follower.learns(&cluster[2], &expected);

        let mut of_field = Follower::start(&cluster[2], &format!("{namespace}?prefix=k2"));
        assert_eq!(redis.say("HDEL k2 f"), "1");
        of_field.learns(&cluster[0], &[("k2", "map")]);

        assert_eq!(redis.say("DEL k1 k2"), "2");
        assert_eq!(redis.say("LPOP k3"), "x");
        for node in 0..3 {
            cluster[node].kill();
        }
        (0..3).for_each(|node| cluster[node].restart());
        cluster.settle();
        follower.learns(&cluster[0], &expected.map(|(key, _)| (key, "deleted")));
    }
}

#[test]
fn a_follower_goes_on_without_a_node_and_is_told_when_it_may_have_missed_something() {
    let mut cluster = start();
    let mut follower = Follower::start(&cluster[0], "default?values=true");
    cluster[2].kill();
    cluster[0].await_death_of(&cluster[2].name.clone());
    cluster[0].put("k", "1").is(204);
    follower.learns(&cluster[1], &[("k", "1")]);
    cluster[2].restart();
    cluster.settle();
    cluster[2].put("k", "2").is(204);
    follower.learns(&cluster[2], &[("k", "2")]);

    let resume = format!("/v1/changes/default?cursor={}", follower.cursor);
    assert_eq!(cluster[0].redis().say("FLUSHDB"), "OK");
    cluster[1]
        .fetch(&resume)
        .fails(410, "cursor_expired", "start again from a scan");
    let follower = Follower::start(&cluster[0], "default?values=true");
    cluster[0]
        .cli(&["namespace", "set", "default", "--conflicts", "latest"])
        .exits(0);
    cluster[0]
        .fetch(&format!("/v1/changes/default?cursor={}", follower.cursor))
        .fails(410, "cursor_expired", "start again from a scan");
    cluster[1]
        .fetch("/v1/changes/default?cursor=abc")
        .fails(400, "bad_cursor", "damaged");

    let change =
        |name: &str, settings| cluster[0].json("PUT", &format!("/v1/namespaces/{name}"), settings);
    change("cache", json!({"storage": "memory", "changes": "1h"})).fails(
        400,
        "bad_request",
        "no feed",
    );
    change("default", json!({"changes": 24})).fails(400, "bad_request", "such as 24h");
    change("default", json!({"changes": null})).is(200);
    cluster[1]
        .fetch("/v1/changes/default")
        .fails(400, "unsupported", "`changes`");
    eventually("the logs are deleted", || {
        let metrics = cluster[1].fetch("/metrics").text();
        ensure(metrics.contains("\nringkv_change_log_bytes 0\n"), ())
    });
}

/// The lines of a stream of events. HTTP/1.0 has no chunks.
fn events(node: &Node, headers: &str) -> impl Iterator<Item = String> + use<> {
    let mut socket = TcpStream::connect(node.address).unwrap();
    socket
        .set_read_timeout(Some(Duration::from_secs(60)))
        .unwrap();
    let request = "GET /v1/changes/default?values=true HTTP/1.0\r\nAccept: text/event-stream";
    write!(socket, "{request}\r\n{headers}\r\n").unwrap();
    BufReader::new(socket).lines().map(Result::unwrap)
}

#[test]
fn a_stream_of_events_is_resumed_by_its_last_id_and_ends_with_its_node() {
    let mut cluster = start();
    let field = |name: &'static str| move |line: String| line.strip_prefix(name).map(String::from);
    let mut first = events(&cluster[0], "");
    let id = first.find_map(field("id: ")).unwrap();
    cluster[1].put("k", "two\nlines").is(204);
    let data = first.find_map(field("data: ")).unwrap();
    assert_eq!(
        serde_json::from_str::<Value>(&data).unwrap()["value"],
        "two\nlines"
    );

    let mut resumed = events(&cluster[2], &format!("Last-Event-ID: {id}\r\n"));
    assert_eq!(resumed.find_map(field("data: ")).unwrap(), data);
    cluster[2].stop();
    assert!(resumed.all(|line| !line.contains("410")));

    assert_eq!(cluster[0].redis().say("FLUSHDB"), "OK");
    let last = first.filter_map(field("data: ")).last().unwrap();
    assert!(last.contains("cursor_expired"), "{last}");
}

#[test]
fn the_command_line_watches_resumes_and_waits() {
    let cluster = start();
    let cursor_in = |stderr: &str| stderr.split_whitespace().last().unwrap().to_owned();
    let now = cursor_in(
        &cluster[0]
            .cli(&["watch", "--until-caught-up"])
            .exits(0)
            .stderr,
    );
    let start =
        |words: &[&str]| Running::start(ringkv().env("RINGKV_URL", &cluster[1].url).args(words));
    let mut watch = start(&["watch", "--values", "--cursor", &now]);
    let mut get = start(&["get", "k", "--wait", "1m"]);

    cluster[0].put("k", "v").is(204);
    watch.await_stdout("changed\tk\tv\n");
    assert_eq!(get.wait().exits(0).text(), "v");
    watch.signal(Signal::INT);
    let later = cursor_in(&watch.wait().exits(0).stderr);

    cluster[0].delete("k").is(204);
    let rest = cluster[2]
        .cli(&["watch", "--until-caught-up", "--cursor", &later])
        .exits(0);
    assert!(rest.text().contains("deleted\tk"), "{}", rest.text());
}
