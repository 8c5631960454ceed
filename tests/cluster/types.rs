//! Namespaces, expiry, scans, batches and collections, over HTTP and from the command line.

use std::collections::BTreeSet;

use serde_json::{Value, json};

use crate::common::{Cluster, Http, ensure, eventually};

fn column(page: &Value, name: &str) -> Vec<String> {
    page["items"]
        .as_array()
        .unwrap()
        .iter()
        .map(|item| item[name].as_str().unwrap_or("?").into())
        .collect()
}

fn fill(node: &Http, namespace: &str, keys: impl Iterator<Item = String>, value: &str) {
    let ops: Vec<_> = keys
        .map(|key| json!({"op": "put", "key": key, "value": value}))
        .collect();
    let results = node
        .json(
            "POST",
            &format!("/v1/batch/{namespace}?timeout=60s"),
            json!({"ops": ops}),
        )
        .is(200)
        .json();
    assert!(
        results["results"]
            .as_array()
            .unwrap()
            .iter()
            .all(|result| result["status"] == 204),
        "{results}"
    );
}

fn figures(cluster: &Cluster, name: &str) -> Vec<Value> {
    cluster[0].status()["nodes"]
        .as_array()
        .unwrap()
        .iter()
        .map(|node| node[name].clone())
        .collect()
}

fn await_no_records(cluster: &Cluster) {
    eventually("no record is left", || {
        Some(figures(cluster, "records"))
            .filter(|all| all.iter().all(|count| count == 0))
            .ok_or_else(|| cluster[0].status())
    });
}

#[test]
fn collections_merge_and_keep_to_their_type() {
    let cluster = Cluster::start(3, "sled");
    let (a, b) = (&cluster[0], &cluster[1]);
    a.json(
        "PATCH",
        "/v1/maps/default/user",
        json!({"fields": {"a:x": "1", "a:y": "2", "b": "3"}}),
    )
    .is(204);
    let context = b.fetch("/v1/maps/default/user/a:x").is(200).context();
    for value in ["left", "right"] {
        b.send(
            "PUT",
            "/v1/maps/default/user/a:x",
            &[("ringkv-context", &context)],
            value.as_bytes(),
        )
        .is(204);
    }
    let page = a
        .fetch("/v1/maps/default/user?prefix=a:&reverse=true")
        .is(200)
        .json();
    assert_eq!(
        (column(&page, "field"), &page["items"][0]["value"]),
        (vec!["a:y".into(), "a:x".into()], &json!("2"))
    );
    assert_eq!(page["items"][1]["siblings"].as_array().unwrap().len(), 2);

    a.send("PUT", "/v1/sets/default/tags/%FF", &[], b"").is(204);
    a.cli(&["set", "add", "tags", "red", "blue"]).exits(0);
    b.send("DELETE", "/v1/sets/default/tags/red", &[], b"")
        .is(204);
    b.send("HEAD", "/v1/sets/default/tags/blue", &[], b"")
        .is(200);
    b.cli(&["set", "has", "tags", "red"]).exits(1);
    assert_eq!(
        b.fetch("/v1/sets/default/tags").json(),
        json!({"items": [{"member": "blue"}, {"member_base64": "/w=="}], "cursor": null})
    );

    a.json("POST", "/v1/counters/default/n", json!({"by": i64::MAX}))
        .is(200);
    b.json("POST", "/v1/counters/default/n", json!({"by": 1}))
        .fails(409, "overflow", "64 bits");
    assert_eq!(
        b.cli(&["counter", "add", "n", "-7"]).exits(0).text(),
        format!("{}\n", i64::MAX - 7)
    );

    assert_eq!(
        a.json(
            "POST",
            "/v1/lists/default/queue",
            json!({"push": ["a", "b", "c"]})
        )
        .json()["length"],
        3
    );
    assert_eq!(
        b.json("POST", "/v1/lists/default/queue", json!({"pop": 1}))
            .json(),
        json!({"items": [{"value": "a"}], "length": 2})
    );
    assert_eq!(
        column(
            &a.fetch("/v1/lists/default/queue?offset=-1").json(),
            "value"
        ),
        ["c"]
    );
    for (member, score) in [("x", json!(2)), ("y", json!("-inf")), ("z", json!(1.5))] {
        a.json(
            "PUT",
            &format!("/v1/sorted-sets/default/top/{member}"),
            json!({"score": score}),
        )
        .is(200);
    }
    assert_eq!(
        column(
            &b.fetch("/v1/sorted-sets/default/top?min=0&reverse=true")
                .json(),
            "member"
        ),
        ["x", "z"]
    );
    assert_eq!(
        b.fetch("/v1/sorted-sets/default/top/y").json(),
        json!({"score": "-inf", "rank": 0})
    );

    let before = a.fetch("/v1/kv/default").json();
    assert_eq!(
        column(&before, "type"),
        ["counter", "list", "set", "sorted_set", "map"]
    );
    for key in ["user", "tags", "n", "queue", "top"] {
        assert_eq!(
            a.put(key, "v").fails(409, "wrong_type", "not a value")["applied"],
            "no"
        );
    }
    a.send("PUT", "/v1/sets/default/user/m", &[], b"")
        .fails(409, "wrong_type", "holds a map");
    a.json("PATCH", "/v1/maps/default/user", json!({"feilds": {}}))
        .fails(400, "bad_request", "feilds");
    assert_eq!(a.fetch("/v1/kv/default").json(), before);

    for path in [
        "maps/default/user",
        "sets/default/tags",
        "counters/default/n",
        "lists/default/queue",
        "sorted-sets/default/top",
    ] {
        b.send("DELETE", &format!("/v1/{path}"), &[], b"").is(204);
    }
    a.cli(&["counter", "get", "n"]).exits(1);
    await_no_records(&cluster);
}

#[test]
fn expiry_and_dropped_namespaces_free_their_space_unread() {
    let cluster = Cluster::start(3, "fjall");
    let node = &cluster[0];
    for wrong in [
        json!({"n": 0}),
        json!({"r": 4}),
        json!({"max_bytes": 9000}),
        json!({"history": 0}),
        json!({"tll": 1}),
        json!({"ttl": "soon"}),
    ] {
        node.json("PUT", "/v1/namespaces/logs", wrong).is(400);
    }
    node.fetch("/v1/kv/logs/k")
        .fails(404, "unknown_namespace", "logs");
    node.cli(&[
        "namespace",
        "create",
        "logs",
        "-n",
        "2",
        "--ttl",
        "1h",
        "--history",
        "2",
    ])
    .exits(0);
    node.json("PUT", "/v1/namespaces/logs", json!({"n": 200}))
        .fails(400, "bad_request", "n must be from 1");
    let shown = cluster[1].fetch("/v1/namespaces/logs").is(200).json();
    assert_eq!(
        (&shown["n"], &shown["ttl"], &shown["history"], &shown["r"]),
        (&json!(2), &json!("1h"), &json!(2), &json!("quorum"))
    );

    for value in ["one", "two", "three"] {
        cluster[2]
            .send("PUT", "/v1/kv/logs/k", &[], value.as_bytes())
            .is(204);
    }
    let history = node.fetch("/v1/kv/logs/k?history=true").json();
    assert_eq!(column(&history, "value"), ["three", "two"]);
    assert_eq!(
        node.fetch(&format!("/v1/kv/logs/k?at={}", column(&history, "time")[1]))
            .text(),
        "two"
    );
    assert!(
        node.fetch("/v1/kv/logs/k")
            .header("ringkv-expires")
            .starts_with("2")
    );
    node.json("PATCH", "/v1/kv/logs/k", json!({"ttl": null}))
        .is(204);
    assert!(
        !node
            .fetch("/v1/kv/logs/k")
            .headers
            .contains_key("ringkv-expires")
    );
    node.json("PATCH", "/v1/kv/logs/other", json!({"ttl": "1h"}))
        .fails(404, "key_not_found", "");
    node.cli(&["namespace", "drop", "logs"]).exits(0);

    node.put("value?ttl=1", "v").is(204);
    node.send("PUT", "/v1/maps/default/fields/f?ttl=500ms", &[], b"v")
        .is(204);
    node.json(
        "PATCH",
        "/v1/sets/default/whole",
        json!({"add": ["a", "b"], "ttl": 1}),
    )
    .is(204);
    node.json(
        "POST",
        "/v1/lists/default/long?ttl=1",
        json!({"push": vec!["an item of a list"; 1000]}),
    )
    .is(200);
    await_no_records(&cluster);
}

#[test]
fn paging_through_a_join_and_a_leave_gives_each_key_once() {
    let mut cluster = Cluster::start(3, "sled");
    let keys: Vec<String> = (0..600)
        .map(|number| format!("customer:{number:04} +"))
        .collect();
    fill(
        &cluster[0],
        "default",
        keys.iter().cloned().chain(["other".into()]),
        "v",
    );
    let (mut seen, mut cursor) = (Vec::new(), String::new());
    for step in 0.. {
        match step {
            3 => _ = cluster.join(&[]),
            15 => cluster.settle(),
            16 => {
                _ = cluster[1]
                    .cli(&["node", "leave", "n0", "--no-wait"])
                    .exits(0)
            }
            28 => _ = cluster[0].wait().exits(0),
            _ => {}
        }
        let page = cluster[1 + step % 2]
            .fetch(&format!(
                "/v1/kv/default?prefix=customer:&limit=20&timeout=60s&cursor={cursor}"
            ))
            .is(200)
            .json();
        seen.extend(column(&page, "key"));
        let Some(next) = page["cursor"].as_str() else {
            break;
        };
        cursor = next.into();
    }
    assert_eq!(seen, keys);

    let node = &cluster[1];
    node.fetch(&format!("/v1/kv/default?cursor=x{cursor}"))
        .fails(400, "bad_cursor", "damaged");
    node.fetch("/v1/kv/default?limit=10001")
        .fails(400, "bad_request", "limit");
    assert_eq!(
        column(
            &node
                .fetch("/v1/kv/default?start=customer:0598+%2B&end=other&reverse=true")
                .json(),
            "key"
        ),
        [&keys[599][..], &keys[598]]
    );
    assert_eq!(
        node.cli(&["scan", "--reverse", "--limit", "2", "--values"])
            .exits(0)
            .text(),
        "other\tv\ncustomer:0599 +\tv\n"
    );
}

#[test]
fn batches_and_ranges() {
    let cluster = Cluster::start(1, "sled");
    let node = &cluster[0];
    node.json("POST", "/v1/counters/default/n", json!({"by": 1}))
        .is(200);
    let ops = json!([{"op": "put", "key": "a", "value_base64": "/w=="}, {"op": "get", "key": "a"}, {"op": "delete", "key": "a"}, {"op": "get", "key": "a"}, {"op": "get", "key": "n"}]);
    let results = node
        .json("POST", "/v1/batch/default", json!({"ops": ops}))
        .is(200)
        .json()["results"]
        .clone();
    assert_eq!(
        Vec::from_iter(
            results
                .as_array()
                .unwrap()
                .iter()
                .map(|result| result["status"].clone())
        ),
        [204, 200, 204, 404, 409]
    );
    assert_eq!(results[1]["value_base64"], "/w==");
    let put = json!({"op": "put", "key": "b", "value": ""});
    node.json(
        "POST",
        "/v1/batch/default",
        json!({"ops": vec![&put; 10_001]}),
    )
    .fails(413, "too_large", "10000");
    node.json(
        "POST",
        "/v1/batch/default",
        json!({"ops": [put, {"op": "put", "key": "c"}]}),
    )
    .fails(400, "bad_request", "ops[1]");
    node.get("b").is(404);

    let text = "0123456789".repeat(100_000);
    node.put("text", &text).is(204);
    let stored = node.fetch("/metrics").text().lines().find_map(|line| {
        line.strip_prefix("ringkv_stored_bytes ")?
            .parse::<usize>()
            .ok()
    });
    assert!(
        stored.is_none_or(|bytes| bytes < text.len() / 10)
            && node.get("text").body == text.as_bytes()
    );
    let part = node
        .key("GET", "text", &[("range", "bytes=-3")], b"")
        .is(206);
    assert_eq!(
        (part.text().as_str(), part.header("content-range")),
        ("789", "bytes 999997-999999/1000000")
    );
    node.key("GET", "text", &[("range", "bytes=1000000-")], b"")
        .fails(416, "bad_range", "1000000 bytes");
}

#[test]
fn a_memory_namespace_fed_ten_times_its_limit_keeps_its_hot_keys() {
    let cluster = Cluster::start(3, "sled");
    let (node, value) = (&cluster[0], "v".repeat(400));
    node.json(
        "PUT",
        "/v1/namespaces/cache",
        json!({"storage": "memory", "max_bytes": "256KiB"}),
    )
    .is(200);
    fill(node, "cache", (0..5).map(|hot| format!("hot{hot}")), &value);
    for round in 0..66 {
        fill(
            &cluster[round % 3],
            "cache",
            (0..100).map(|cold| format!("cold{round}-{cold}")),
            &value,
        );
        (0..5).for_each(|hot| {
            _ = node
                .fetch(&format!("/v1/kv/cache/hot{hot}?timeout=60s"))
                .is(200)
        });
    }
    node.fetch("/v1/kv/cache/cold0-0").is(404);
    eventually("every node reports", || {
        let held = figures(&cluster, "memory_bytes");
        ensure(
            held.iter().all(|bytes| {
                bytes
                    .as_u64()
                    .is_some_and(|bytes| (200 << 10..=256 << 10).contains(&bytes))
            }),
            held,
        )
    });
    assert_eq!(
        BTreeSet::from_iter(figures(&cluster, "hints").iter().filter_map(Value::as_u64)),
        [0].into()
    );
    await_no_records(&cluster);
}

#[test]
fn draws_from_a_large_set_reach_all_its_parts() {
    let cluster = Cluster::start(1, "sled");
    let (mut redis, members) = (
        cluster[0].redis(),
        Vec::from_iter((0..2000).map(|n| format!("m{n:04}"))),
    );
    assert_eq!(
        redis.say(&format!("SADD big {}", members.join(" "))),
        "2000"
    );
    let mut draw =
        |command: &str| BTreeSet::from_iter(redis.say(command).split(' ').map(String::from));

    // One run of neighbours would cover two of the eight parts at most.
    let drawn = BTreeSet::from_iter((0..60).flat_map(|_| draw("SRANDMEMBER big 20")));
    let parts = drawn
        .iter()
        .map(|member| members.binary_search(member).unwrap() / 250);
    assert!(BTreeSet::from_iter(parts).len() >= 6, "{drawn:?}");
    assert_eq!(draw("SRANDMEMBER big 1500").len(), 1500);
    assert_eq!(Vec::from_iter(draw("SRANDMEMBER big 5000")), members);

    let (popped, left) = (draw("SPOP big 300"), draw("SMEMBERS big"));
    assert_eq!(
        (popped.len(), left.len(), popped.union(&left).count()),
        (300, 1700, 2000)
    );
}

#[test]
fn a_page_that_is_read_in_slices_has_every_key_once() {
    let cluster = Cluster::start(1, "fjall");
    let node = &cluster[0];
    let mut keys = Vec::from_iter((0..3001).map(|number| format!("k{number:04}")));
    fill(node, "default", keys.iter().cloned(), "v");

    for reverse in [false, true] {
        let list = |cursor: &str| {
            let query = format!("limit=2500&timeout=120s&reverse={reverse}&cursor={cursor}");
            node.fetch(&format!("/v1/kv/default?{query}"))
                .is(200)
                .json()
        };
        let first = list("");
        assert_eq!(column(&first, "key"), keys[..2500]);
        let last = list(first["cursor"].as_str().unwrap());
        assert_eq!(column(&last, "key"), keys[2500..]);
        assert_eq!(last["cursor"], Value::Null);
        keys.reverse();
    }
}
