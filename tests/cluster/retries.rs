//! Writes that are sent again in an ordinary namespace, and are applied once.

use serde_json::json;

use crate::common::{Answer, Cluster, Http};
use crate::faults::during_faults;

const COUNTER: &str = "/v1/counters/default/visits";

fn post(http: &Http, key: &str, path: &str, body: &str) -> Answer {
    http.send("POST", path, &[("Idempotency-Key", key)], body.as_bytes())
}

fn create(http: &Http, key: &str, value: &str) -> Answer {
    let headers = [("Idempotency-Key", key), ("If-None-Match", "*")];
    http.key("PUT", "lock", &headers, value.as_bytes())
}

#[test]
fn a_repeat_gets_the_first_answer_through_any_node_and_after_restarts() {
    let mut cluster = Cluster::start(3, "sled");
    let [a, b, c] = &cluster.clients()[..] else {
        unreachable!()
    };
    let first = create(a, "first", "ada").is(204);
    create(a, "second", "bob").is(412);
    a.key("DELETE", "lock", &[("If-Match", "*")], b"").is(204);
    let list = "/v1/lists/default/jobs";
    let pushed = post(a, "push", list, r#"{"push": ["x", "y"]}"#).is(200);
    assert_eq!(post(a, "add", COUNTER, r#"{"by": 5}"#).json()["value"], 5);
    a.json("POST", COUNTER, json!({"by": 1})).is(200);

    for node in 0..3 {
        cluster[node].kill();
    }
    for node in 0..3 {
        cluster[node].restart();
    }
    cluster.settle();
    let repeat = create(b, "first", "ada").is(204);
    assert_eq!(repeat.header("etag"), first.header("etag"));
    create(c, "second", "bob").is(412);
    c.get("lock").is(404);
    assert_eq!(
        post(b, "push", list, r#"{"push": ["x", "y"]}"#).json(),
        pushed.json()
    );
    assert_eq!(cluster[2].redis().say("LLEN jobs"), "2");
    assert_eq!(post(c, "add", COUNTER, r#"{"by": 5}"#).json()["value"], 5);
    assert_eq!(b.fetch(COUNTER).json()["value"], 6);

    for path in [COUNTER, "/v1/counters/default/other"] {
        post(a, "add", path, r#"{"by": 4}"#).fails(422, "idempotency_key_reused", "another");
    }
    // A flush takes the counter, and not what its client was told.
    cluster[0].redis().say("FLUSHDB");
    assert_eq!(post(a, "add", COUNTER, r#"{"by": 5}"#).json()["value"], 5);
    a.fetch(COUNTER).is(404);
    assert_eq!(cluster[0].redis().say("DBSIZE"), "0");
}

#[test]
fn a_counter_keeps_its_expiry_and_its_deletes_with_idempotency_keys() {
    let cluster = Cluster::start(1, "sled");
    let http = cluster[0].client();
    let mut redis = cluster[0].redis();
    post(&http, "a", &format!("{COUNTER}?ttl=1h"), r#"{"by": 2}"#).is(200);
    assert_eq!(post(&http, "b", COUNTER, r#"{"by": 3}"#).json()["value"], 5);
    let left: u64 = redis.say("TTL visits").parse().unwrap();
    assert!((3000..=3600).contains(&left), "{left}");

    http.send("DELETE", COUNTER, &[], b"").is(204);
    assert_eq!(post(&http, "c", COUNTER, r#"{"by": 1}"#).json()["value"], 1);
    assert_eq!(redis.say("TTL visits"), "-1");
    http.put("name", "ada").is(204);
    post(&http, "d", "/v1/counters/default/name", r#"{"by": 1}"#).fails(409, "wrong_type", "value");
}

#[test]
fn what_cannot_honour_a_key_refuses_it_and_the_command_line_does_without() {
    let cluster = Cluster::start(1, "sled");
    let (node, http) = (&cluster[0], cluster[0].client());
    create(&http, &"k".repeat(256), "v").fails(400, "bad_request", "255");
    let keyed = [("Idempotency-Key", "k"), ("If-None-Match", "*")];
    for (name, settings, cause) in [
        ("notes", json!({"history": 3}), "`history`"),
        ("cache", json!({"storage": "memory"}), "memory"),
    ] {
        http.json("PUT", &format!("/v1/namespaces/{name}"), settings);
        let path = format!("/v1/kv/{name}/k");
        http.send("PUT", &path, &keyed, b"v")
            .fails(400, "unsupported", cause);
        http.fetch(&path).is(404);
    }
    let delete_list = || {
        http.send(
            "DELETE",
            "/v1/lists/notes/l",
            &[("Idempotency-Key", "l")],
            b"",
        )
    };
    for item in ["a", "b"] {
        http.json("POST", "/v1/lists/notes/l", json!({"push": [item]}))
            .is(200);
        delete_list().is(204);
    }
    assert!(http.fetch("/v1/lists/notes/l").text().contains(r#""b""#));

    // A malformed request leaves its key free.
    post(
        &http,
        "q",
        "/v1/counters/default/q?sloppy=true",
        r#"{"by": 1}"#,
    )
    .fails(400, "bad_request", "sloppy");
    post(&http, "q", "/v1/counters/default/q", r#"{"by": 2}"#).is(200);

    let add = ["add", "n", "1", "--namespace", "notes"];
    assert_eq!(node.cli(&add).exits(0).text().trim(), "1");

    for _ in 0..2 {
        let add = ["counter", "add", "hits", "--idempotency-key", "once"];
        assert_eq!(node.cli(&add).exits(0).text().trim(), "1");
    }
    node.cli(&["put", "k", "v", "--idempotency-key", "plain"])
        .exits(3)
        .says("`transactions`");
}

#[test]
fn increments_equal_the_count_under_kills_and_freezes() {
    let mut cluster = Cluster::start(3, "sled");
    let clients = cluster.clients();
    let count = during_faults(&mut cluster, &[0, 1, 2], |thread, round| {
        let key = format!("{thread}:{round}");
        let nodes = clients.iter().cycle().skip(thread + round as usize % 3);
        let mut sends = nodes
            .take(1000)
            .map(|http| post(http, &key, COUNTER, r#"{"by": 1}"#));
        assert!(sends.any(|answer| answer.status == 200));
    });
    assert_eq!(clients[1].fetch(COUNTER).json()["value"], count);
}

#[test]
fn no_write_through_another_node_fails_or_doubles_when_its_proposer_does() {
    const KEYS: u64 = 12;
    let mut cluster = Cluster::start(3, "sled");
    let http = cluster[0].client();
    // With so many keys, each node is the proposer of some.
    let count = during_faults(&mut cluster, &[1, 2], |_, round| {
        let path = format!("/v1/kv/default/n{}?timeout=20s", round % KEYS);
        http.json("PATCH", &path, json!({"add": 1})).is(200);
    });
    let value = |key| http.get(&format!("n{key}")).text().parse::<u64>().unwrap();
    assert_eq!((0..KEYS).map(value).sum::<u64>(), count);
}
