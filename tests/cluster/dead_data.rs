//! Deletes of large collections and whole namespaces, counts, and expiry while a member is away.

use std::ops::Range;
use std::time::Duration;

use serde_json::json;
use xxhash_rust::xxh3::xxh3_64;

use crate::common::{Cluster, Node, Redis, ensure, eventually};

/// More than go by a tombstone each, and more than one page.
const LARGE: usize = 3000;

fn add_members(redis: &mut Redis, key: &str, numbers: Range<usize>) {
    for chunk in Vec::from_iter(numbers).chunks(500) {
        let members = Vec::from_iter(chunk.iter().map(|number| format!("m{number}")));
        let reply = redis.say(&format!("SADD {key} {}", members.join(" ")));
        assert_eq!(reply, chunk.len().to_string());
    }
}

fn metric(node: &Node, name: &str) -> u64 {
    let metrics = node.fetch("/metrics").text();
    let prefix = format!("ringkv_{name} ");
    let value = metrics.lines().find_map(|line| line.strip_prefix(&prefix));
    value.expect(name).parse().unwrap()
}

fn await_at_most(node: &Node, name: &str, most: u64) {
    eventually(name, || {
        let value = metric(node, name);
        ensure(value <= most, value)
    });
}

/// Waits until the last node has all that the first has, and kills it.
fn kill_last_in_sync(cluster: &mut Cluster) {
    eventually("equal replicas", || {
        let records = [0, 1, 2].map(|index| metric(&cluster[index], "records"));
        ensure(records.iter().all(|count| *count == records[0]), records)
    });
    cluster[2].kill();
    let name = cluster[2].name.clone();
    cluster[0].await_death_of(&name);
    cluster[1].await_death_of(&name);
}

fn a_large_set_stays_deleted_when_a_replica_returns(engine: &'static str) {
    let mut cluster = Cluster::start(3, engine);
    let mut redis = cluster[0].redis();
    add_members(&mut redis, "s", 0..LARGE);
    assert_eq!(cluster[1].redis().say("SCARD s"), LARGE.to_string());
    kill_last_in_sync(&mut cluster);

    assert_eq!(redis.say("DEL s"), "1");
    assert_eq!(redis.say("EXISTS s"), "0");
    assert_eq!(redis.say("SADD s m7 new"), "2");
    assert_eq!(cluster[1].redis().say("SMEMBERS s"), "m7 new");
    await_at_most(&cluster[0], "records", 3);

    cluster[1].kill();
    cluster[2].restart();
    cluster[2].await_ready();
    let count = eventually("a quorum with the stale replica", || {
        let reply = cluster[2].redis().say("SCARD s");
        ensure(!reply.starts_with('-'), reply.clone()).map(|()| reply)
    });
    assert_eq!(count, "2");
    assert_eq!(cluster[2].redis().say("SMEMBERS s"), "m7 new");
    await_at_most(&cluster[2], "records", 3);
}

fn a_flush_takes_every_type_and_spares_other_databases(engine: &'static str) {
    let mut cluster = Cluster::start(3, engine);
    let mut other = cluster[0].redis();
    assert_eq!(other.say("SELECT 1"), "OK");
    assert_eq!(other.say("SET kept 1"), "OK");
    let mut redis = cluster[0].redis();
    add_members(&mut redis, "set", 0..LARGE);
    for command in [
        "SET text a",
        "INCR number",
        "HSET hash f 1",
        "RPUSH list a b",
        "ZADD ranking 1 a",
    ] {
        assert!(!redis.say(command).starts_with('-'), "{command}");
    }
    assert_eq!(redis.say("DBSIZE"), "6");
    kill_last_in_sync(&mut cluster);

    assert_eq!(redis.say("FLUSHDB"), "OK");
    assert_eq!(cluster[1].redis().say("DBSIZE"), "0");
    assert_eq!(redis.say("KEYS *"), "");
    assert_eq!(redis.say("INCR number"), "1");
    assert_eq!(redis.say("RPUSH list c"), "1");

    cluster[2].restart();
    cluster[0].kill();
    cluster[0].restart();
    cluster.settle();
    for node in cluster.running() {
        let mut redis = node.redis();
        assert_eq!(redis.say("DBSIZE"), "2");
        assert_eq!(redis.say("LRANGE list 0 -1"), "c");
        assert_eq!(redis.say("EXISTS set text hash ranking"), "0");
        assert_eq!(redis.say("SELECT 1"), "OK");
        assert_eq!(redis.say("GET kept"), "1");
        await_at_most(node, "records", 20);
    }
}

fn expiry_frees_values_while_a_member_is_away(engine: &'static str) {
    const VALUES: u64 = 20;
    const SIZE: usize = 50_000;
    let mut cluster = Cluster::start(3, engine);
    let hashes = (0..SIZE / 8).map(|number| xxh3_64(&number.to_le_bytes()));
    let incompressible = Vec::from_iter(hashes.flat_map(u64::to_le_bytes));
    for number in 0..VALUES {
        cluster[0]
            .put(&format!("k{number}"), &incompressible)
            .is(204);
    }
    kill_last_in_sync(&mut cluster);
    assert!(metric(&cluster[1], "stored_bytes") > VALUES * SIZE as u64);

    let mut redis = cluster[0].redis();
    for number in 0..VALUES {
        assert_eq!(redis.say(&format!("PEXPIRE k{number} 200")), "1");
    }
    await_at_most(&cluster[0], "stored_bytes", SIZE as u64);
    await_at_most(&cluster[1], "stored_bytes", SIZE as u64);
    assert_eq!(redis.say("DBSIZE"), "0");

    cluster[2].restart();
    cluster.settle();
    for node in cluster.running() {
        await_at_most(node, "records", 0);
        node.get("k0").is(404);
    }
}

on_both_engines!(
    a_large_set_stays_deleted_when_a_replica_returns,
    a_flush_takes_every_type_and_spares_other_databases,
    expiry_frees_values_while_a_member_is_away,
);

#[test]
fn a_count_beside_a_delete_is_all_or_nothing() {
    let cluster = Cluster::start(3, "fjall");
    let mut redis = cluster[0].redis();
    add_members(&mut redis, "s", 0..LARGE);

    let mut reader = cluster[1].redis();
    std::thread::scope(|scope| {
        scope.spawn(|| assert_eq!(redis.say("DEL s"), "1"));
        eventually("an empty set", || {
            let count = reader.say("SCARD s");
            assert!(count == "0" || count == LARGE.to_string(), "{count}");
            ensure(count == "0", count)
        });
    });
}

/// The small writes raise the flush's frontier while another thread mints the large one.
#[test]
fn a_flush_takes_all_of_a_racing_write_or_none() {
    let mut cluster = Cluster::empty("fjall");
    cluster.launch("n1", &["--threads", "4"]);
    cluster.settle();
    let fields = Vec::from_iter((0..LARGE).map(|number| (format!("f{number}"), json!("v"))));
    let body = json!({"fields": serde_json::Map::from_iter(fields)});

    let mut redis = cluster[0].redis();
    let mut other = cluster[0].redis();
    let client = cluster[0].client();
    for round in 0..12 {
        let path = format!("/v1/maps/default/m{round}");
        std::thread::scope(|scope| {
            let large = scope.spawn(|| client.json("PATCH", &path, body.clone()));
            scope.spawn(|| {
                for number in 0..100 {
                    other.say(&format!("SET k{number} v"));
                }
            });
            std::thread::sleep(Duration::from_millis(10 * round));
            assert_eq!(redis.say("FLUSHDB"), "OK");
            large.join().unwrap();
        });
        let length = redis.say(&format!("HLEN m{round}"));
        assert!(length == "0" || length == LARGE.to_string(), "{length}");
    }
}

#[test]
fn counts_leave_out_what_has_expired() {
    let cluster = Cluster::start(3, "fjall");
    let mut redis = cluster[0].redis();
    add_members(&mut redis, "s", 0..LARGE);
    let brief = json!({"add": ["x", "y"], "ttl": "1h"});
    cluster[0]
        .json("PATCH", "/v1/sets/default/brief", brief)
        .is(204);
    assert_eq!(redis.say("DBSIZE"), "2");

    assert_eq!(redis.say("PEXPIRE s 100"), "1");
    eventually("the expiry", || {
        let reply = redis.say("EXISTS s");
        ensure(reply == "0", reply)
    });
    assert_eq!(redis.say("SCARD s"), "0");
    assert_eq!(redis.say("DBSIZE"), "1");
}
