//! Waiting reads, blocking pops and reads of streams.

use std::io::Write;
use std::thread;

use serde_json::json;

use crate::common::{Cluster, Node, Redis, ensure, eventually};

/// Sends a command that must block, and returns its connection once it has.
fn block(node: &Node, namespace: &str, command: &str) -> Redis {
    let before = blocked_clients(node);
    let mut redis = node.redis();
    assert_eq!(redis.say(&format!("SELECT {namespace}")), "OK");
    writeln!(redis.0.get_mut(), "{command}").unwrap();
    await_blocked(node, before + 1);
    redis
}

fn blocked_clients(node: &Node) -> usize {
    let info = node.redis().say("INFO clients");
    let count = info
        .lines()
        .find_map(|it| it.strip_prefix("blocked_clients:"));
    count.unwrap().parse().unwrap()
}

fn await_blocked(node: &Node, count: usize) {
    eventually("clients are blocked", || {
        let blocked = blocked_clients(node);
        ensure(blocked == count, blocked)
    });
}

/// Three nodes, and a namespace of each kind.
fn start() -> (Cluster, [&'static str; 2]) {
    let cluster = Cluster::start(3, "sled");
    let settings = json!({"transactions": true});
    cluster[0].json("PUT", "/v1/namespaces/jobs", settings);
    cluster.settle();
    (cluster, ["default", "jobs"])
}

#[test]
fn pops_are_served_in_the_order_of_waiting_and_one_who_has_left_takes_nothing() {
    let (cluster, namespaces) = start();
    for namespace in namespaces {
        let mut producer = cluster[0].redis();
        producer.say(&format!("SELECT {namespace}"));
        let leaver = block(&cluster[1], namespace, "BLPOP queue 0");
        let mut first = block(&cluster[2], namespace, "BLPOP other queue 0\r\nECHO next");
        let mut second = block(&cluster[0], namespace, "BLMOVE queue taken LEFT LEFT 0");
        let mut third = block(&cluster[1], namespace, "BLMPOP 0 1 queue LEFT");
        drop(leaver);
        await_blocked(&cluster[1], 1);

        assert_eq!(producer.say("RPUSH queue a b c d"), "4");
        assert_eq!([first.reply(), first.reply()], ["queue a", "next"]);
        assert_eq!(second.reply(), "b");
        assert_eq!(third.reply(), "queue c");
        assert_eq!(producer.say("LRANGE queue 0 -1"), "d");
        assert_eq!(producer.say("BRPOP other 0.05"), "nil");

        let mut lowest = block(&cluster[1], namespace, "BZPOPMIN scores 0");
        producer.say("ZADD scores 2 b 1 a");
        assert_eq!(lowest.reply(), "scores a 1");
    }
}

#[test]
fn a_waiter_outlives_the_restart_of_the_other_nodes_and_ends_with_its_own() {
    let (mut cluster, namespaces) = start();
    let mut waiters = namespaces.map(|it| block(&cluster[0], it, "BLPOP queue 0"));
    for node in [1, 2] {
        cluster[node].kill();
        cluster[node].restart();
    }
    cluster.settle();
    for (namespace, waiter) in std::iter::zip(namespaces, &mut waiters) {
        let path = format!("/v1/lists/{namespace}/queue");
        cluster[1]
            .json("POST", &path, json!({"push": ["a"]}))
            .is(200);
        assert_eq!(waiter.reply(), "queue a");
    }

    let mut last = block(&cluster[0], "default", "BLPOP queue 0");
    cluster[0].stop();
    assert_eq!(last.reply(), "closed");
}

#[test]
fn a_new_entry_goes_to_every_reader_and_to_one_consumer_of_a_group() {
    let (cluster, namespaces) = start();
    for namespace in namespaces {
        let mut producer = cluster[0].redis();
        producer.say(&format!("SELECT {namespace}"));
        producer.say("XADD log 1-1 old 1");
        assert_eq!(producer.say("XGROUP CREATE log workers $"), "OK");
        let mut readers = [1, 2].map(|it| {
            block(
                &cluster[it],
                namespace,
                "XREAD BLOCK 0 STREAMS log other $ $",
            )
        });
        let read = "XREADGROUP GROUP workers ada BLOCK 0 STREAMS log >";
        let mut consumer = block(&cluster[1], namespace, read);

        producer.say("XADD log 2-1 new 2");
        for waiter in readers.iter_mut().chain([&mut consumer]) {
            assert_eq!(waiter.reply(), "log 2-1 new 2");
        }
        assert_eq!(
            producer.say("XREADGROUP GROUP workers bob BLOCK 20 STREAMS log >"),
            "nil"
        );
        assert_eq!(producer.say("XPENDING log workers"), "1 2-1 2-1 ada 1");

        await_blocked(&cluster[1], 0);
        let mut orphan = block(&cluster[1], namespace, read);
        producer.say("DEL log");
        assert!(orphan.reply().starts_with("-NOGROUP"));
    }
}

#[test]
fn a_backup_keeps_a_stream_with_its_groups() {
    let (cluster, namespaces) = start();
    let mut redis = cluster[0].redis();
    let mut in_each = |commands: &[String]| {
        namespaces.map(|namespace| {
            redis.say(&format!("SELECT {namespace}"));
            Vec::from_iter(commands.iter().map(|it| redis.say(it)))
        })
    };
    let mut fill =
        Vec::from_iter((1..=30).map(|it| format!("XADD log {it}-1 n {}", "x".repeat(500))));
    fill.extend(
        [
            "XGROUP CREATE log workers 0",
            "XREADGROUP GROUP workers ada COUNT 3 STREAMS log >",
            "XDEL log 30-1",
        ]
        .map(String::from),
    );
    in_each(&fill);
    let describe = ["XINFO STREAM log FULL COUNT 0".to_owned()];
    let before = in_each(&describe);
    assert!(
        before[0][0].starts_with("length 29 last-generated-id 30-1"),
        "{before:?}"
    );

    let file = cluster.path().join("all.backup");
    cluster[0].cli(&["backup", file.to_str().unwrap()]).exits(0);
    assert_eq!(in_each(&["DEL log".to_owned()]), [["1"], ["1"]]);
    cluster[0]
        .cli(&["restore", file.to_str().unwrap()])
        .exits(0);
    assert_eq!(in_each(&describe), before);
}

#[test]
fn an_http_read_waits_for_a_change_and_a_pop_for_an_item() {
    let (cluster, namespaces) = start();
    let [reader, writer, _] = &cluster.clients()[..] else {
        unreachable!()
    };
    for namespace in namespaces {
        let path = format!("/v1/kv/{namespace}/flag");
        let wait = |etag: &str, time: &str| {
            reader.send(
                "GET",
                &format!("{path}?wait={time}"),
                &[("If-None-Match", etag)],
                b"",
            )
        };
        let put = |query: &str, value: &[u8]| {
            writer
                .send("PUT", &format!("{path}{query}"), &[], value)
                .is(204)
        };
        reader.fetch(&format!("{path}?wait=20ms")).is(404);
        let first = put("", b"a");
        wait(first.header("etag"), "20ms").is(304);
        wait(first.header("etag"), "6m").fails(400, "bad_request", "five minutes");

        thread::scope(|scope| {
            let waiter = scope.spawn(|| wait(first.header("etag"), "100s"));
            // It is answered alike if the write comes first, so the pause only makes it wait as a rule.
            wait(first.header("etag"), "100ms").is(304);
            put("", b"b");
            assert_eq!(waiter.join().unwrap().is(200).text(), "b");
        });
        wait(put("?ttl=500ms", b"c").header("etag"), "100s").is(404);

        let list = format!("/v1/lists/{namespace}/queue");
        let pop = |time: &str| {
            reader
                .json("POST", &format!("{list}?wait={time}"), json!({"pop": 1}))
                .is(200)
                .json()
        };
        thread::scope(|scope| {
            let waiter = scope.spawn(|| pop("100s"));
            wait("\"none\"", "100ms").is(404);
            writer.json("POST", &list, json!({"push": ["a"]})).is(200);
            assert_eq!(waiter.join().unwrap()["items"][0]["value"], "a");
        });
        assert_eq!(pop("20ms")["items"], json!([]));
    }
}
