//! The history of values and fields, where it meets expiry and deletes.

use serde_json::Value;

use crate::common::{Answer, Cluster, Node, ensure, eventually};

/// The values and times of the versions, newest first.
pub fn history(node: &Node, path: &str) -> Vec<(Value, Value)> {
    let page = node
        .fetch(&format!("/v1/{path}?history=true"))
        .is(200)
        .json();
    let versions = page["items"].as_array().unwrap().iter();
    versions
        .map(|it| (it["value"].clone(), it["time"].clone()))
        .collect()
}

/// Newest first.
fn values_in_history(node: &Node, path: &str) -> Vec<Value> {
    Vec::from_iter(history(node, path).into_iter().map(|it| it.0))
}

/// A cluster whose namespace `kept` has a history.
fn keeping_history(nodes: usize, engine: &'static str) -> Cluster {
    let cluster = Cluster::start(nodes, engine);
    cluster[0]
        .cli(&["namespace", "create", "kept", "--history", "5"])
        .exits(0);
    cluster
}

fn await_expiry(node: &Node, url: &str) {
    eventually("the value has expired", || {
        let answer = node.fetch(url);
        ensure(answer.status == 404, answer)
    });
}

/// Waits until every value that has been written with this ttl has expired.
fn outwait(node: &Node, ttl: &str) {
    let timer = "/v1/kv/kept/timer";
    node.send("PUT", &format!("{timer}?ttl={ttl}"), &[], b"")
        .is(204);
    await_expiry(node, timer);
}

#[test]
fn a_renewed_version_stays_in_the_history() {
    let cluster = keeping_history(1, "fjall");
    let node = &cluster[0];
    let conditional = [("if-match", "*")];
    let cases = [
        ("kv/kept/plain", &[][..]),
        ("kv/kept/conditional", &conditional),
        ("maps/kept/map/plain", &[]),
        ("maps/kept/map/conditional", &conditional),
    ];
    for (path, headers) in cases {
        let url = format!("/v1/{path}");
        node.send("PUT", &url, &[], b"first").is(204);
        node.send("PUT", &format!("{url}?ttl=6s"), headers, b"renewed")
            .is(204);
        node.send("PATCH", &url, headers, br#"{"ttl": "1h"}"#)
            .is(204);
    }
    outwait(node, "6s");

    for (path, _) in cases {
        let values = || values_in_history(node, path);
        assert_eq!(values(), ["renewed", "first"], "{path}");
        node.send("PUT", &format!("/v1/{path}"), &[], b"last")
            .is(204);
        assert_eq!(values(), ["last", "renewed", "first"], "{path}");
    }
}

#[test]
fn a_sum_has_its_values_expiry_in_the_history() {
    let cluster = keeping_history(1, "sled");
    let node = &cluster[0];
    node.cli(&["namespace", "set", "kept", "--ttl", "1s"])
        .exits(0);
    let url = "/v1/kv/kept/value";
    node.send("PUT", &format!("{url}?ttl=1h"), &[], b"1")
        .is(204);
    for _ in 0..2 {
        node.send("PATCH", url, &[], br#"{"add": 1}"#).is(200);
    }
    outwait(node, "1s");
    assert_eq!(values_in_history(node, "kv/kept/value"), ["3", "2", "1"]);
}

#[test]
fn getex_adds_no_version() {
    let cluster = keeping_history(1, "sled");
    let mut redis = cluster[0].redis();
    for command in ["SELECT kept", "SET value first", "SET value second"] {
        assert_eq!(redis.say(command), "OK");
    }
    for option in ["EX 400", "EX 500", "PERSIST"] {
        assert_eq!(redis.say(&format!("GETEX value {option}")), "second");
        let values = values_in_history(&cluster[0], "kv/kept/value");
        assert_eq!(values, ["second", "first"], "{option}");
    }
}

#[test]
fn a_delete_with_an_old_context_leaves_the_history() {
    let cluster = keeping_history(1, "sled");
    let node = &cluster[0];
    for path in ["kv/kept/value", "maps/kept/map/field"] {
        let url = format!("/v1/{path}");
        let delete = |read: &Answer| {
            let context = [("ringkv-context", read.header("ringkv-context"))];
            node.send("DELETE", &url, &context, b"").is(204);
        };
        let put = |value: &str| node.send("PUT", &url, &[], value.as_bytes()).is(204);
        let values = || values_in_history(node, path);

        let first = put("first");
        put("second");
        delete(&first);
        let third = put("third");
        assert_eq!(values(), ["third", "second", "first"], "{path}");

        delete(&third);
        put("new");
        assert_eq!(values(), ["new"], "{path}");
    }
}

#[test]
fn a_deleted_sibling_does_not_outlast_one_that_expires() {
    let cluster = keeping_history(1, "sled");
    let node = &cluster[0];
    let url = "/v1/kv/kept/value";
    let of_nothing = node.fetch(url).is(404).context();
    let of_nothing = [("ringkv-context", of_nothing.as_str())];
    node.send("PUT", &format!("{url}?ttl=3s"), &of_nothing, b"brief")
        .is(204);
    let sibling = node.send("PUT", url, &of_nothing, b"deleted").is(204);
    node.send(
        "DELETE",
        url,
        &[("ringkv-context", &sibling.context())],
        b"",
    )
    .is(204);
    await_expiry(node, url);

    node.send("PUT", url, &[], b"new").is(204);
    let values = values_in_history(node, "kv/kept/value");
    assert_eq!(values, ["new"]);
}

#[test]
fn the_history_of_an_expired_value_stays_gone_while_a_member_is_away() {
    let mut cluster = keeping_history(3, "fjall");
    cluster[2].kill();
    let node = &cluster[0];
    let conditional = [("if-none-match", "*")];
    let cases = [
        ("kv/kept/plain", &[][..]),
        ("kv/kept/conditional", &conditional),
        ("maps/kept/map/plain", &[]),
        ("maps/kept/map/conditional", &conditional),
    ];
    for (path, _) in cases {
        let url = format!("/v1/{path}");
        node.send("PUT", &url, &[], b"old").is(204);
        node.send("PUT", &format!("{url}?ttl=1s"), &[], b"brief")
            .is(204);
    }
    outwait(node, "2s");

    for (path, headers) in cases {
        node.send("PUT", &format!("/v1/{path}"), headers, b"new")
            .is(204);
        let values = values_in_history(node, path);
        assert_eq!(values, ["new"], "{path}");
    }
}

#[test]
fn a_replica_that_missed_a_renewal_does_not_end_the_history() {
    // The fourth node stays up, to confirm the clock of the one that restarts.
    let mut cluster = keeping_history(4, "sled");
    let located = cluster[0].fetch("/v1/locate/kept/value").is(200).json();
    let [first, second, stale]: [usize; 3] = [0, 1, 2].map(|at| {
        let name = located["replicas"][at]["name"].as_str().unwrap();
        name[1..].parse().unwrap()
    });
    let url = "/v1/kv/kept/value";
    let put = |node: &Node, query: &str, value: &str| {
        node.send("PUT", &format!("{url}?{query}"), &[], value.as_bytes())
            .is(204);
    };
    put(&cluster[first], "w=all", "old");
    put(&cluster[first], "w=all&ttl=6s", "renewed");
    cluster[stale].kill();
    cluster[first]
        .send("PATCH", url, &[], br#"{"ttl": "1h"}"#)
        .is(204);
    outwait(&cluster[first], "6s");

    cluster[first].kill();
    cluster[second].kill();
    cluster[stale].restart();
    await_expiry(&cluster[stale], &format!("{url}?r=one"));
    put(&cluster[stale], "r=one&w=one", "new");

    // The only majority now includes the stale replica.
    cluster[first].restart();
    eventually("a majority is up", || {
        let answer = cluster[first].fetch(url);
        ensure(answer.status < 400, answer)
    });
    let values = values_in_history(&cluster[first], "kv/kept/value");
    assert_eq!(values, ["new", "renewed", "old"]);
}
