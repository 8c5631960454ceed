//! Input past the limits, and clients that do not play along.

use std::io::{Read, Write};
use std::net::TcpStream;

use serde_json::json;

use crate::common::{Cluster, Node, PATIENCE};

fn raw(node: &Node, request: &str) -> TcpStream {
    let mut stream = TcpStream::connect(node.address).unwrap();
    stream.set_read_timeout(Some(PATIENCE)).unwrap();
    stream.write_all(request.as_bytes()).unwrap();
    stream
}

#[test]
fn input_past_each_limit_is_refused_under_a_memory_cap() {
    let cluster = Cluster::start(1, "sled");
    let node = &cluster[0];
    node.cap_memory(256);
    let before = node.mebibytes("VmRSS:");

    // No body follows, so only a node that refuses at once can answer.
    for length in [(16 << 20) + 1, 1u64 << 40] {
        let mut status = [0; 12];
        raw(
            node,
            &format!("PUT /v1/kv/default/k HTTP/1.1\r\nhost: localhost\r\ncontent-length: {length}\r\n\r\n"),
        )
        .read_exact(&mut status)
        .unwrap();
        assert_eq!(&status, b"HTTP/1.1 413");
    }
    let long = "k".repeat(8193);
    for path in [
        format!("kv/default/{long}"),
        format!("maps/default/m/{long}"),
        format!("sets/default/s/{long}"),
    ] {
        node.send("PUT", &format!("/v1/{path}"), &[], b"")
            .fails(413, "too_large", "8192");
    }
    let many = Vec::from_iter((0..10_001).map(|member| member.to_string()));
    node.json("PATCH", "/v1/sets/default/s", json!({"add": many}))
        .fails(413, "too_large", "10000");
    let context = node.get("siblings").context();
    (0..64).for_each(|_| _ = node.put_after(&context, "siblings", "v").is(204));
    node.put_after(&context, "siblings", "v")
        .fails(409, "too_many_siblings", "64");
    node.send(
        "POST",
        "/v1/native",
        &[],
        b"\x81\xa5batch\x81\xa3ops\xdd\xff\xff\xff\xff",
    )
    .fails(400, "bad_request", "malformed");

    for frame in [
        "*1\r\n$33554433",
        "*1\r\n$-5",
        "*99999999999",
        "*1\r\n:1",
        "GET \"open",
        &"x".repeat(65_536),
    ] {
        let mut redis = node.redis();
        assert!(
            redis.say(frame).starts_with("-ERR Protocol error") && redis.reply() == "closed",
            "{frame:.20}"
        );
    }
    let claims: Vec<_> = (0..100)
        .map(|_| node.redis())
        .map(|mut redis| {
            redis
                .0
                .get_mut()
                .write_all(b"*1000000\r\n$16000000\r\n")
                .map(|()| redis)
        })
        .collect();
    let mut redis = node.redis();
    assert!(
        redis.say("SETRANGE k 16777216 x").contains("exceeds")
            && redis.say("SETBIT k 4000000000 1").contains("exceeds")
    );
    assert_eq!(redis.say("POST / HTTP/1.1\r\nSET k v"), "closed");
    assert!(node.mebibytes("VmHWM:") < before + 200 && node.get("k").status == 404);
    drop(claims);
}

/// A listing is a series of pages, and the node keeps nothing between them.
#[test]
fn abandoned_listings_hold_neither_memory_nor_other_requests() {
    let cluster = Cluster::start(1, "fjall");
    let node = &cluster[0];
    node.cli(&[
        "bench",
        "--workload",
        "load",
        "--keys",
        "3000",
        "--value-size",
        "2KiB",
    ])
    .exits(0);
    let before = node.mebibytes("VmRSS:");
    let request = "GET /v1/kv/default?values=true&limit=10000 HTTP/1.1\r\nhost: localhost\r\n\r\n";
    let mut listings: Vec<_> = (0..50).map(|_| raw(node, request)).collect();
    listings.truncate(25);
    for listing in &mut listings {
        node.get("bench/1").is(200);
        listing.read_exact(&mut [0; 100]).unwrap();
    }
    assert!(node.mebibytes("VmHWM:") < before + 600);
}

#[test]
fn idle_connections_do_not_keep_the_room_of_a_large_body() {
    let cluster = Cluster::start(1, "sled");
    let (node, body) = (&cluster[0], "x".repeat(400_000));
    let request = format!(
        "PUT /v1/kv/none/k HTTP/1.1\r\nhost: localhost\r\ncontent-length: 400000\r\n\r\n{body}"
    );
    let connect = |_| {
        let (mut stream, mut status) = (raw(node, &request), [0; 12]);
        stream.read_exact(&mut status).unwrap();
        assert_eq!(&status, b"HTTP/1.1 404");
        stream
    };
    let (_first, before) = (
        Vec::from_iter((0..50).map(connect)),
        node.mebibytes("VmRSS:"),
    );
    let _idle = Vec::from_iter((0..600).map(connect));
    let after = node.mebibytes("VmRSS:");
    assert!(after < before + 45, "from {before} MiB to {after} MiB");
}
