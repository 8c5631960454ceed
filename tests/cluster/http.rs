//! The HTTP API of values.

use serde_json::json;

use crate::common::{Answer, Cluster, Http, Node, SECRET, ringkv, run};

const MAX_VALUE: usize = 16 << 20;

on_both_engines!(values_of_every_size_come_back_through_another_node);

fn values_of_every_size_come_back_through_another_node(engine: &'static str) {
    let mut cluster = Cluster::start(3, engine);
    let sizes = [0, 1, 4096, 200_000, MAX_VALUE];
    let value = |size| {
        (0..size)
            .map(|at| (at % 251) as u8 ^ (at >> 12) as u8)
            .collect::<Vec<_>>()
    };
    sizes
        .iter()
        .for_each(|&size| _ = cluster[0].put(&size.to_string(), value(size)).is(204));
    cluster[0].kill();
    for size in sizes {
        assert!(
            cluster[1].get(&size.to_string()).is(200).body == value(size),
            "{size} bytes differ"
        );
        let head = cluster[2].key("HEAD", &size.to_string(), &[], &[]).is(200);
        assert_eq!(head.header("content-length"), size.to_string());
    }
}

#[test]
fn a_value_keeps_its_type_and_etag_until_it_is_deleted() {
    let cluster = Cluster::start(1, "sled");
    let node = &cluster[0];
    let absent = node.get("page");
    let context = absent.context();
    absent.fails(404, "key_not_found", "");

    let headers = [("content-type", "text/html"), ("ringkv-context", &context)];
    let written = node.key("PUT", "page", &headers, b"<p>").is(204);
    let read = node.get("page").is(200);
    assert_eq!(
        (read.header("content-type"), read.header("etag")),
        ("text/html", written.header("etag"))
    );
    assert_eq!(read.header("content-security-policy"), "sandbox");

    // A delete removes only what its context saw.
    node.put_after(&context, "page", [0xff]).is(204);
    let siblings = node.get("page").is(300).json();
    assert_eq!(
        siblings["siblings"][1],
        json!({"value_base64": "/w==", "content_type": "application/octet-stream"})
    );
    node.key(
        "DELETE",
        "page",
        &[("ringkv-context", &read.context())],
        &[],
    )
    .is(204);
    assert_eq!(node.get("page").is(200).body, [0xff]);
    node.delete("page").is(204);
    node.get("page").is(404);
}

#[test]
fn a_key_is_bytes_and_is_decoded_once() {
    let cluster = Cluster::start(1, "sled");
    let longest = "%FF".repeat(8 << 10);
    let keys = [
        "a/b", "a+b", "a%20b", "a%252Fb", "%00%FE", "a//b/", &longest,
    ];
    keys.iter()
        .for_each(|key| _ = cluster[0].put(key, key).is(204));
    keys.iter()
        .for_each(|key| assert_eq!(cluster[0].get(key).is(200).text(), *key));
    assert_eq!(cluster[0].get("a%2Fb").is(200).text(), "a/b");
    assert_eq!(cluster[0].get("a%2Bb").is(200).text(), "a+b");
}

#[test]
fn a_bad_request_names_its_fault_and_changes_nothing() {
    let cluster = Cluster::start(3, "sled");
    let node = &cluster[0];
    let context = node.put("key", "kept").is(204).context();
    let foreign = node.put("other", "other").is(204).context();
    let refused = |answer: Answer, status, code, detail| {
        assert_eq!(answer.fails(status, code, detail)["applied"], "no");
    };

    for bad in ["", "not a context", &context[..context.len() - 2], &foreign] {
        refused(
            node.put_after(bad, "key", "x"),
            400,
            "bad_context",
            "context",
        );
    }
    for (query, detail) in [
        ("w=0", "w"),
        ("w=4", "4"),
        ("w=most", "most"),
        ("r=-1", "-1"),
    ] {
        refused(
            node.put(&format!("key?{query}"), "x"),
            400,
            "bad_quorum",
            detail,
        );
    }
    for (key, detail) in [
        ("key?quorum=2", "quorum"),
        ("key?w=1&w=2", "twice"),
        ("key?sloppy=maybe", "sloppy"),
        ("key?timeout=soon", "timeout"),
        ("key%2", "%2"),
        ("key%zz", "%zz"),
        ("", "empty"),
    ] {
        refused(node.put(key, "x"), 400, "bad_request", detail);
    }
    refused(
        node.put("key", vec![0; MAX_VALUE + 1]),
        413,
        "too_large",
        "16 MiB",
    );
    refused(
        node.put(&"k".repeat((8 << 10) + 1), "x"),
        413,
        "too_large",
        "key",
    );
    refused(
        node.key("POST", "key", &[], b"x"),
        405,
        "bad_method",
        "POST",
    );
    refused(
        node.send("PUT", "/v1/kv/missing/key", &[], b"x"),
        404,
        "unknown_namespace",
        "missing",
    );
    refused(
        node.send("PUT", "/key", &[], b"x"),
        404,
        "unknown_route",
        "/key",
    );
    assert_eq!(cluster[1].get("key?r=all").is(200).text(), "kept");
}

#[test]
fn a_key_with_too_many_siblings_takes_only_writes_that_reduce_them() {
    let cluster = Cluster::start(1, "sled");
    let blind = cluster[0].get("key").is(404).context();
    (0..64).for_each(|number| {
        _ = cluster[0]
            .put_after(&blind, "key", number.to_string())
            .is(204)
    });
    cluster[0]
        .put_after(&blind, "key", "one more")
        .fails(409, "too_many_siblings", "64");
    cluster[0]
        .put_after(&cluster[0].get("key").is(300).context(), "key", "merged")
        .is(204);
    assert_eq!(cluster[0].get("key").is(200).text(), "merged");
}

#[test]
fn a_listener_off_loopback_is_closed_to_strangers() {
    let dir = tempfile::tempdir().unwrap();
    let mut node = Node::new("n0", dir.path().into());
    let mut start = |anonymous: &str| {
        let mut command = ringkv();
        command.args([
            "serve",
            "--http",
            "0.0.0.0:0",
            "--quic",
            &node.address.to_string(),
            anonymous,
        ]);
        node.kill();
        node.launch(
            command
                .env("RINGKV_SECRET", SECRET)
                .env("RINGKV_DATA_DIR", dir.path()),
        );
        let listening: serde_json::Value = serde_json::from_str(&node.process().stdout()).unwrap();
        Http::new(
            listening["http"]
                .as_str()
                .unwrap()
                .replace("0.0.0.0", "127.0.0.1")
                .parse()
                .unwrap(),
        )
    };

    let http = start("--allow-anonymous=false");
    http.fetch("/healthz").is(200);
    http.fetch("/v1/cluster")
        .fails(401, "unauthorized", "secret");
    http.put("key", "x").fails(401, "unauthorized", "secret");
    http.key("PUT", "key", &[("authorization", "Bearer wrong")], b"x")
        .fails(401, "unauthorized", "token");
    http.key(
        "GET",
        "key",
        &[("authorization", &format!("Bearer {SECRET}"))],
        &[],
    )
    .is(404);
    let status = || {
        let mut command = ringkv();
        command.args(["status", "--url", &http.url]);
        command
    };
    run(&mut status()).exits(3).says("secret");
    run(status().env("RINGKV_TOKEN", SECRET)).exits(0);

    start("--allow-anonymous").get("key").is(404);
}
