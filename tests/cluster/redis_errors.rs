//! Redis commands that fail half way: their errors tell the truth, and no item is lost.

use std::collections::BTreeSet;
use std::io::Write;
use std::net::TcpStream;
use std::thread;

use rustix::process::Signal;
use serde_json::json;

use crate::common::{Cluster, Node, Redis, ensure, eventually};

const MAYBE_APPLIED: &str = "(it may have taken effect)";

/// Kills the last two of five nodes.
fn lose_two(cluster: &mut Cluster) {
    for index in [3, 4] {
        cluster[index].kill();
    }
    for name in ["n3", "n4"] {
        cluster[0].await_death_of(name);
    }
}

/// A key that begins with `prefix`, and has this many replicas on the last two nodes.
fn key_with_lost_replicas(node: &Node, namespace: &str, prefix: &str, lost: usize) -> String {
    let has_so_many = |key: &String| {
        let location = node
            .client()
            .fetch(&format!("/v1/locate/{namespace}/{key}"))
            .json();
        let replicas = location["replicas"].as_array().unwrap();
        let is_lost =
            |replica: &&serde_json::Value| replica["name"] == "n3" || replica["name"] == "n4";
        replicas.iter().filter(is_lost).count() == lost
    };
    let mut keys = (0..1000).map(|number| format!("{prefix}{number}"));
    keys.find(has_so_many)
        .expect("some partition has these replicas")
}

/// Sends a pipeline as go-redis does: all over again, while its first reply is `TRYAGAIN`. With
/// `is_split`, the first reply is out before the later commands arrive.
fn send_as_go_redis(redis: &mut Redis, [first, second]: [&str; 2], is_split: bool) -> [String; 2] {
    let mut attempt = || {
        if is_split {
            return [redis.say(first), redis.say(second)];
        }
        [redis.say(&format!("{first}\r\n{second}")), redis.reply()]
    };
    for _ in 0..3 {
        let replies = attempt();
        if !replies[0].starts_with("-TRYAGAIN ") {
            return replies;
        }
    }
    attempt()
}

#[test]
fn a_command_that_fails_half_way_does_not_say_that_nothing_changed() {
    let mut cluster = Cluster::start(5, "fjall");
    let [served, lost] =
        [0, 2].map(|lost| key_with_lost_replicas(&cluster[0], "default", "k", lost));
    let settings = json!({"w": "all"});
    cluster[0]
        .client()
        .json("PUT", "/v1/namespaces/strict", settings)
        .is(200);
    let [whole, weakened] =
        [0, 1].map(|lost| key_with_lost_replicas(&cluster[0], "strict", "k", lost));
    let mut strict = cluster[0].redis();
    assert_eq!(strict.say("SELECT strict"), "OK");
    assert_eq!(strict.say(&format!("SADD {whole} m")), "1");
    assert_eq!(strict.say(&format!("SADD {weakened} other")), "1");
    lose_two(&mut cluster);

    // The destination can be read and cannot be written.
    let reply = strict.say(&format!("SMOVE {whole} {weakened} m"));
    assert!(reply.starts_with('-'), "{reply}");
    assert_eq!(
        strict.say(&format!("SMEMBERS {whole}")),
        "m",
        "after {reply}"
    );

    let mut redis = cluster[0].redis();
    let pairs = String::from_iter((0..58).map(|number| format!(" m{number} v")));
    let reply = redis.say(&format!("MSET {served} v {lost} v{pairs}"));
    assert!(
        reply.starts_with("-ERR") && reply.ends_with(MAYBE_APPLIED),
        "{reply}"
    );
    assert_eq!(redis.say(&format!("GET {served}")), "v");

    let reply = redis.say(&format!("DEL {served} {lost}"));
    assert!(
        reply.starts_with("-ERR") && reply.ends_with(MAYBE_APPLIED),
        "{reply}"
    );
    assert_eq!(redis.say(&format!("GET {served}")), "nil");

    // These did change nothing.
    for command in [
        format!("MSET {lost} v"),
        format!("DEL {lost}"),
        "FLUSHDB".into(),
    ] {
        let reply = redis.say(&command);
        assert!(reply.starts_with("-TRYAGAIN "), "{command}: {reply}");
    }

    // With one node down, every key can be listed, and some cannot be deleted. A flush deletes none.
    cluster[4].restart();
    eventually("the keys can be listed", || {
        let reply = strict.say("DBSIZE");
        ensure(reply == "2", reply)
    });
    for number in 0..30 {
        cluster[0]
            .client()
            .send(
                "PUT",
                &format!("/v1/kv/strict/f{number}?w=quorum"),
                &[],
                b"v",
            )
            .is(204);
    }
    let reply = strict.say("FLUSHDB");
    assert!(reply.starts_with("-TRYAGAIN "), "{reply}");
    assert_eq!(strict.say("DBSIZE"), "32");
}

#[test]
fn no_reply_makes_go_redis_resend_what_was_applied() {
    let mut cluster = Cluster::start(5, "fjall");
    let [counter, lost] =
        [0, 2].map(|lost| key_with_lost_replicas(&cluster[0], "default", "k", lost));
    let long_lost = key_with_lost_replicas(&cluster[0], "default", &"k".repeat(1200), 2);
    lose_two(&mut cluster);

    let mut redis = cluster[0].redis();
    let increment = format!("INCR {counter}");
    let [read, count] = send_as_go_redis(&mut redis, [&format!("GET {lost}"), &increment], false);
    assert!(
        read.starts_with('-') && !read.ends_with(MAYBE_APPLIED),
        "{read}"
    );
    assert_eq!(count, "1");

    // The first command fills a packet, and the next packet is late.
    let [_, count] = send_as_go_redis(&mut redis, [&format!("GET {long_lost}"), &increment], true);
    assert_eq!(count, "2");

    assert!(redis.say(&format!("GET {lost}")).starts_with("-TRYAGAIN "));
}

#[test]
fn a_node_that_stops_finishes_the_pipeline_that_it_has_begun() {
    let mut cluster = Cluster::start(1, "fjall");
    let mut redis = cluster[0].redis();
    redis.0.get_mut().write_all(b"INCR k\r\nINCR").unwrap();
    assert_eq!(redis.reply(), "1");

    let address = cluster[0].resp_address();
    cluster[0].signal(Signal::TERM);
    eventually("the node stops listening", || {
        ensure(TcpStream::connect(address).is_err(), "it accepts")
    });
    assert_eq!(redis.say(" k"), "2");
    assert_eq!(redis.reply(), "closed");
}

#[test]
fn concurrent_moves_double_nothing_and_a_crash_among_them_loses_nothing() {
    let mut cluster = Cluster::start(3, "fjall");
    let items = BTreeSet::from_iter((0..24).map(|number| format!("i{number}")));
    let mut redis = cluster[0].redis();
    let all = Vec::from_iter(items.iter().cloned()).join(" ");
    assert_eq!(redis.say(&format!("RPUSH a {all}")), "24");

    let moved = thread::scope(|scope| {
        let movers = [0, 1, 2, 0, 1, 2].map(|index| {
            let mut redis = cluster[index].redis();
            scope.spawn(move || [(); 4].map(|()| redis.say("LMOVE a b LEFT RIGHT")))
        });
        BTreeSet::from_iter(movers.into_iter().flat_map(|mover| mover.join().unwrap()))
    });
    assert_eq!(moved, items);
    assert_eq!([redis.say("LLEN a"), redis.say("LLEN b")], ["0", "24"]);

    // Each mover has lists of its own, so that all of them are under way at the crash.
    thread::scope(|scope| {
        for item in &items {
            let mut mover = cluster[2].redis();
            assert_eq!(mover.say(&format!("RPUSH from-{item} {item}")), "1");
            let [there, back] = [("from", "to"), ("to", "from")]
                .map(|(from, to)| format!("RPOPLPUSH {from}-{item} {to}-{item}"));
            assert_eq!(mover.say(&there), *item);
            scope.spawn(
                move || while mover.say(&back) != "closed" && mover.say(&there) != "closed" {},
            );
        }
        cluster[2].kill();
    });
    for item in &items {
        // A write that the dead node left half done may still be finished between two reads.
        eventually(&format!("{item} is in one of its lists"), || {
            let lists = ["from", "to"].map(|list| redis.say(&format!("LINDEX {list}-{item} 0")));
            ensure(lists.contains(item), lists)
        });
    }
}

#[test]
fn rename_and_store_keep_what_they_are_given() {
    let cluster = Cluster::start(1, "fjall");
    let mut redis = cluster[0].redis();
    for (command, reply) in [
        ("SET s v EX 1000", "OK"),
        ("RENAME s t", "OK"),
        ("PERSIST t", "1"),
        ("HSET h n 1 w x", "2"),
        ("RENAMENX h t", "0"),
        ("RENAME h t", "OK"),
        ("HGETALL t", "n 1 w x"),
        ("ZADD z 1 a 2 b 3 c", "3"),
        ("RENAME z t", "OK"),
        ("EXPIRE t 1000", "1"),
        ("ZRANGESTORE t t 1 2", "2"),
        ("ZUNIONSTORE t 2 t t", "2"),
        ("ZRANGE t 0 -1 WITHSCORES", "b 4 c 6"),
        ("TTL t", "-1"),
        ("SADD x a b", "2"),
        ("SADD y b c", "2"),
        ("SINTERSTORE x x y", "1"),
        ("SMOVE y x c", "1"),
        ("SMOVE y x c", "0"),
        ("RENAME x t", "OK"),
        ("SMEMBERS t", "b c"),
        ("SDIFFSTORE y y t", "0"),
        ("RENAME y t", "-ERR no such key"),
        // No source is left, and no lock.
        ("KEYS *", "t"),
    ] {
        assert_eq!(redis.say(command), reply, "{command}");
    }
}
