//! `MULTI` blocks on one key, beside other clients of that key.

use std::collections::BTreeSet;
use std::sync::atomic::{AtomicUsize, Ordering::SeqCst};
use std::thread;

use serde_json::json;

use crate::common::{Cluster, Redis};

const WRITERS: usize = 3;

/// Sends the commands as one block, and returns the reply to `EXEC`.
#[track_caller]
fn block(redis: &mut Redis, commands: &[&str]) -> String {
    assert_eq!(redis.say("MULTI"), "OK");
    for command in commands {
        assert_eq!(redis.say(command), "QUEUED", "{command}");
    }
    redis.say("EXEC")
}

/// Sends `write(i)` for each `i` below `count` through all nodes, while the first `drainers` nodes
/// each repeat the block. Returns the words of its replies, without the last command's.
fn drain_beside(
    cluster: &Cluster,
    drainers: usize,
    commands: &[&str],
    count: usize,
    write: impl Fn(usize) -> String + Sync,
) -> Vec<String> {
    let running = AtomicUsize::new(WRITERS);
    let drain = |redis: &mut Redis| {
        let reply = block(redis, commands);
        assert!(!reply.contains('-'), "{commands:?}: {reply}");
        let mut words = Vec::from_iter(reply.split_whitespace().map(String::from));
        words.pop();
        words
    };

    let mut taken = Vec::new();
    thread::scope(|scope| {
        for writer in 0..WRITERS {
            let mut redis = cluster[writer].redis();
            let (write, running) = (&write, &running);
            scope.spawn(move || {
                let replies = (writer..count).step_by(WRITERS);
                let replies = Vec::from_iter(replies.map(|i| redis.say(&write(i))));
                running.fetch_sub(1, SeqCst);
                let failure = replies.iter().find(|reply| reply.parse::<u64>().is_err());
                assert_eq!(failure, None);
            });
        }
        let spawn = |node: usize| {
            let mut redis = cluster[node].redis();
            let running = &running;
            scope.spawn(move || {
                let mut words = Vec::new();
                while running.load(SeqCst) > 0 {
                    words.extend(drain(&mut redis));
                }
                words
            })
        };
        for drainer in Vec::from_iter((0..drainers).map(spawn)) {
            taken.extend(drainer.join().unwrap());
        }
    });
    assert!(!taken.is_empty(), "no block ran beside the writers");
    taken.extend(drain(&mut cluster[0].redis()));
    taken
}

fn numbers(words: &[String]) -> Vec<usize> {
    let mut numbers = Vec::from_iter(words.iter().filter_map(|word| word.parse().ok()));
    numbers.sort_unstable();
    numbers
}

#[test]
fn a_list_that_is_read_and_deleted_gives_each_item_once() {
    let cluster = Cluster::start(3, "sled");
    let commands = ["LRANGE q 0 -1", "DEL q"];
    let taken = drain_beside(&cluster, 2, &commands, 200, |i| format!("RPUSH q {i}"));
    assert_eq!(numbers(&taken), Vec::from_iter(0..200));
}

#[test]
fn a_number_that_is_read_and_deleted_gives_each_increment_once() {
    let cluster = Cluster::start(3, "sled");
    let taken = drain_beside(&cluster, 2, &["GET n", "DEL n"], 300, |_| "INCR n".into());
    assert_eq!(numbers(&taken).iter().sum::<usize>(), 300);
}

#[test]
fn a_delete_takes_only_the_fields_and_members_that_were_read() {
    let cluster = Cluster::start(3, "sled");
    let commands = ["HGETALL h", "DEL h"];
    let taken = drain_beside(&cluster, 1, &commands, 90, |i| format!("HSET h {i} v"));
    assert_eq!(numbers(&taken), Vec::from_iter(0..90));

    // The second read must not widen what the delete takes.
    let commands = ["SMEMBERS s", "SSCAN s 0 MATCH none", "UNLINK s"];
    let taken = drain_beside(&cluster, 1, &commands, 90, |i| format!("SADD s m{i}"));
    let members = BTreeSet::from_iter(taken.iter().filter(|word| word.starts_with('m')));
    assert_eq!(members.len(), 90);
    assert_eq!(cluster[1].redis().say("EXISTS h s"), "0");
}

#[test]
fn a_field_that_is_read_and_deleted_gives_each_increment_once() {
    let cluster = Cluster::start(3, "sled");
    for commands in [["HGETALL h", "DEL h"], ["HMGET h f0 f1", "HDEL h f0 f1"]] {
        // These start as ordinary writes, which no Paxos round has seen.
        cluster[0].redis().say("HSET h f0 1000 f1 1000");
        let add = |i| format!("HINCRBY h f{} 1", i % 2);
        let taken = drain_beside(&cluster, 1, &commands, 90, add);
        assert_eq!(numbers(&taken).iter().sum::<usize>(), 2090, "{commands:?}");
    }
}

#[test]
fn a_block_answers_as_redis_does() {
    let cluster = Cluster::start(3, "sled");
    let long_push = format!("RPUSH k {}", vec!["x".repeat(100); 100].join(" "));
    let wrong_type = "-WRONGTYPE Operation against a key holding the wrong kind of value";
    let script = "EVAL \"redis.call('incr', KEYS[1]) return redis.call('get', KEYS[1])\" 1 k";
    let failing_script = "EVAL \"redis.call('del', KEYS[1]) error('no')\" 1 k";

    for node in 0..3 {
        let redis = &mut cluster[node].redis();
        let commands = [
            "INCR k",
            "LPOP k",
            "PING",
            "HGET k f",
            "EXPIRE k 99",
            "TTL k",
        ];
        let expected = format!("1 {wrong_type} PONG {wrong_type} 1 99");
        assert_eq!(block(redis, &commands), expected);
        let reply = block(redis, &[script, failing_script, "GET k"]);
        assert!(
            reply.starts_with("2 -ERR") && reply.ends_with(" 2"),
            "{reply}"
        );

        // Both lists are made by one revision, and are too long for a single record.
        let commands = [
            "DEL k",
            &long_push,
            "DEL k",
            &long_push,
            "RPUSH k y",
            "TTL k",
        ];
        assert_eq!(block(redis, &commands), "1 100 1 100 101 -1");
        assert_eq!(redis.say("LRANGE k 0 -1").len(), 100 * 101 + 1);

        let commands = [
            "LTRIM k 1 0",
            "ZADD k 1 a",
            "ZCARD k",
            "SET k v",
            "GETDEL k",
        ];
        assert_eq!(block(redis, &commands), "OK 1 1 OK v");
        let commands = ["SET k v", "DEL k", "HSET k a b", "HGETALL k", "DEL k"];
        assert_eq!(block(redis, &commands), "OK 1 1 a b 1");
        assert_eq!(redis.say("EXISTS k"), "0");
    }
}

#[test]
fn a_block_that_meets_a_limit_or_no_majority_changes_nothing() {
    let mut cluster = Cluster::start(3, "sled");
    let redis = &mut cluster[0].redis();
    assert_eq!(redis.say("SET k v"), "OK");
    let commands = ["SETRANGE k 16777215 x", "APPEND k x", "DEL k"];
    let reply = block(redis, &commands);
    assert!(reply.starts_with("-ERR the value has 16777217"), "{reply}");
    assert_eq!(redis.say("GET k"), "v");

    for node in [1, 2] {
        cluster[node].kill();
    }
    cluster[0].await_death_of("n1");
    cluster[0].await_death_of("n2");
    let reply = block(redis, &["CLIENT SETNAME a", "GET k", "DEL k"]);
    assert!(reply.starts_with("-TRYAGAIN"), "{reply}");
    assert_eq!(redis.say("CLIENT GETNAME"), "nil");
}

#[test]
fn a_block_obeys_its_namespace_and_its_token() {
    let cluster = Cluster::start(1, "sled");
    let node = &cluster[0];
    for settings in [
        &["cache", "--storage", "memory"][..],
        &["kept", "--history", "5"],
    ] {
        node.cli(&[&["namespace", "create"], settings].concat())
            .exits(0);
    }
    let redis = &mut node.redis();
    let commands = ["SELECT cache", "SET k v", "GET k", "DEL k", "SELECT kept"];
    assert_eq!(block(redis, &commands), "OK OK v 1 OK");

    let history = || {
        let page = node.client().fetch("/v1/kv/kept/k?history=true");
        let page = page.is(200).json();
        page["items"].as_array().unwrap().len()
    };
    redis.say("SET k 1");
    assert_eq!(block(redis, &["INCR k", "INCR k"]), "2 3");
    assert_eq!(history(), 2);
    assert_eq!(block(redis, &["DEL k", "SET k 7"]), "1 OK");
    assert_eq!(history(), 1);

    let about = json!({"name": "reader", "access": "read"});
    let created = node.client().json("POST", "/v1/tokens", about);
    let token = created.json()["token"].as_str().unwrap().to_owned();
    assert_eq!(redis.say(&format!("AUTH {token}")), "OK");
    let reply = block(redis, &["GET k", "DEL k", "GET k"]);
    assert!(
        reply.starts_with("7 -NOPERM") && reply.ends_with(" 7"),
        "{reply}"
    );
}
