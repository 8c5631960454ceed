//! `HSCAN`, `SSCAN` and `ZSCAN` in pages, through any node and beside writes.

use std::collections::BTreeSet;
use std::io::Write;

use crate::common::{Cluster, Redis, SECRET};

/// Just too many to come in one page.
const COUNT: usize = 1100;

/// The commands for one type of collection, whose key is `k`.
#[derive(Clone, Copy)]
struct Kind {
    scan: &'static str,
    names_only: &'static str,
    add: &'static str,
    remove: &'static str,
    element: fn(&str) -> Vec<&str>,
}

const HASH: Kind = Kind {
    scan: "HSCAN",
    names_only: "NOVALUES",
    add: "HSET",
    remove: "HDEL",
    element: |name| vec![name, "v"],
};
const SET: Kind = Kind {
    scan: "SSCAN",
    names_only: "",
    add: "SADD",
    remove: "SREM",
    element: |name| vec![name],
};
const SORTED_SET: Kind = Kind {
    scan: "ZSCAN",
    names_only: "NOSCORES",
    add: "ZADD",
    remove: "ZREM",
    element: |name| vec!["1.5", name],
};

impl Kind {
    fn add(self, redis: &mut Redis, names: &[String]) {
        let elements = names.iter().flat_map(|name| (self.element)(name));
        let words = Vec::from_iter([self.add, "k"].into_iter().chain(elements));
        assert_eq!(send(redis, &words), names.len().to_string());
    }

    fn remove(self, redis: &mut Redis, names: &[String]) {
        let names = names.iter().map(String::as_str);
        let words = Vec::from_iter([self.remove, "k"].into_iter().chain(names));
        assert_eq!(send(redis, &words), (words.len() - 2).to_string());
    }

    /// The next cursor and the names.
    fn page(self, redis: &mut Redis, cursor: u64, options: &str) -> (u64, Vec<String>) {
        let command = format!("{} k {cursor} {options} {}", self.scan, self.names_only);
        let reply = redis.say(&command);
        let mut words = reply.split_whitespace();
        let cursor: u64 = words.next().unwrap().parse().expect(&reply);
        assert!(cursor < 1 << 53, "{cursor} is not exact in a double");
        (cursor, words.map(String::from).collect())
    }

    /// Scans through the connections in turn, and calls `between` with each page but the last.
    /// Returns the pages.
    fn scan(
        self,
        connections: &mut [Redis],
        options: &str,
        mut between: impl FnMut(&mut Redis, &[String]),
    ) -> Vec<Vec<String>> {
        let mut pages = Vec::new();
        let mut cursor = 0;
        for turn in 0..100 {
            let redis = &mut connections[turn % connections.len()];
            let (next, names) = self.page(redis, cursor, options);
            cursor = next;
            pages.push(names);
            if cursor == 0 {
                return pages;
            }
            between(redis, &pages[turn]);
        }
        panic!("{} does not end", self.scan);
    }
}

/// Sends a command that may be too long for an inline one.
fn send(redis: &mut Redis, words: &[&str]) -> String {
    let mut command = format!("*{}\r\n", words.len());
    for word in words {
        command += &format!("${}\r\n{word}\r\n", word.len());
    }
    redis.0.get_mut().write_all(command.as_bytes()).unwrap();
    redis.reply()
}

fn names(prefix: &str, count: usize) -> Vec<String> {
    Vec::from_iter((0..count).map(|number| format!("{prefix}{number:04}")))
}

fn sorted(pages: &[Vec<String>]) -> Vec<String> {
    let mut names = pages.concat();
    names.sort();
    names
}

fn connect_to_all(cluster: &Cluster) -> Vec<Redis> {
    cluster.running().map(|node| node.redis()).collect()
}

#[test]
fn pages_give_each_element_once_through_any_node() {
    let cluster = Cluster::start(3, "sled");
    let nodes = &mut connect_to_all(&cluster);
    let all = names("a-long-common-prefix:", COUNT);
    for kind in [HASH, SET, SORTED_SET] {
        kind.add(&mut nodes[0], &all);
        let pages = kind.scan(nodes, "COUNT 200", |_, page| assert_eq!(page.len(), 200));
        assert_eq!(sorted(&pages), all);

        let pages = kind.scan(nodes, "MATCH *00 COUNT 300", |_, _| {});
        let hundreds = Vec::from_iter(all.iter().step_by(100).cloned());
        assert_eq!(sorted(&pages), hundreds);
        let pages = kind.scan(nodes, "MATCH a-long-common-prefix:01*", |_, _| {});
        assert_eq!(pages, [&all[100..200]]);

        // A client that replaces what it is given by higher names does not meet those.
        let pages = kind.scan(nodes, "COUNT 400", |redis, page| {
            kind.remove(redis, page);
            kind.add(
                redis,
                &Vec::from_iter(page.iter().map(|name| format!("z{name}"))),
            );
        });
        assert_eq!(sorted(&pages), all);
        assert_eq!(nodes[0].say("DEL k"), "1");
    }
}

#[test]
fn a_change_of_score_hides_no_member() {
    let cluster = Cluster::start(1, "sled");
    let nodes = &mut connect_to_all(&cluster);
    let all = names("m", COUNT);
    SORTED_SET.add(&mut nodes[0], &all);
    assert!(nodes[0].say("ZSCAN k 0 COUNT 1").ends_with(" m1099 1.5"));

    let mut sign = 1;
    let pages = SORTED_SET.scan(nodes, "COUNT 200", |redis, _| {
        sign = -sign;
        redis.say(&format!("ZADD k {} m0001 {} m0500", 9 * sign, -9 * sign));
    });
    assert_eq!(sorted(&pages), all);
}

#[test]
fn a_scan_ends_although_the_name_of_each_cursor_is_deleted() {
    let cluster = Cluster::start(2, "sled");
    let nodes = &mut connect_to_all(&cluster);
    let mut left = names("m", COUNT);
    SET.add(&mut nodes[0], &left);
    let mut delete_next = |redis: &mut Redis, page: &[String]| {
        let next = left.binary_search(&page[0]).unwrap() - 1;
        SET.remove(redis, &[left.remove(next)]);
    };

    // The node that made a cursor needs no element there.
    let pages = SET.scan(&mut nodes[..1], "COUNT 300", &mut delete_next);
    assert_eq!(pages.concat().len(), COUNT - 3);

    // Another node starts over twice, and then goes by hash.
    let pages = SET.scan(nodes, "COUNT 100", &mut delete_next);
    assert_eq!(pages.len(), 4);
    assert_eq!(sorted(&pages[3..]), left);
}

#[test]
fn a_hash_too_large_for_one_reply_comes_in_pages() {
    let cluster = Cluster::start(1, "fjall");
    let nodes = &mut connect_to_all(&cluster);
    // These are the longest names that there can be.
    let all = names(&"n".repeat(8188), 22);
    let value = "v".repeat(3 << 20);
    for name in &all {
        assert_eq!(send(&mut nodes[0], &["HSET", "k", name, &value]), "1");
    }
    assert!(nodes[0].say("HGETALL k").contains("over 64 MiB"));

    let pages = HASH.scan(nodes, "COUNT 1000", |_, page| assert_eq!(page.len(), 2));
    assert!(sorted(&pages) == all);

    // This is the first cursor of the pass in order of hash.
    let mut cursor = 3 << 51;
    let mut pages = Vec::new();
    while cursor != 0 {
        let (next, page) = HASH.page(&mut nodes[0], cursor, "");
        assert!(next == 0 || next > cursor);
        cursor = next;
        pages.push(page);
    }
    assert_eq!(pages.len(), 3);
    assert!(sorted(&pages) == all);
}

#[test]
fn a_cursor_outlives_a_restart_and_needs_only_read_access() {
    let mut cluster = Cluster::start(1, "sled");
    cluster[0].token = Some(SECRET);
    let create = [
        "token", "create", "r", "--access", "read", "--token", SECRET,
    ];
    let token = cluster[0].cli(&create).exits(0).text();
    let log_in = |cluster: &Cluster, token: &str| {
        let mut redis = cluster[0].redis();
        assert_eq!(redis.say(&format!("AUTH {}", token.trim())), "OK");
        redis
    };
    let all = names("m", COUNT);
    SORTED_SET.add(&mut log_in(&cluster, SECRET), &all);

    let (cursor, first) = SORTED_SET.page(&mut log_in(&cluster, &token), 0, "COUNT 600");
    cluster[0].stop();
    cluster[0].restart();
    cluster[0].await_ready();
    let (cursor, second) = SORTED_SET.page(&mut log_in(&cluster, &token), cursor, "COUNT 600");
    assert_eq!(cursor, 0);
    assert_eq!(sorted(&[first, second]), all);
}

#[test]
fn a_scan_in_a_block_returns_all_that_a_later_delete_takes() {
    let cluster = Cluster::start(1, "sled");
    let redis = &mut cluster[0].redis();
    let all = names("m", COUNT);
    for kind in [SET, SORTED_SET] {
        kind.add(redis, &all);
        let (cursor, first) = kind.page(redis, 0, "COUNT 5");
        let mut block = |commands: &[&str]| {
            redis.say("MULTI");
            for command in commands {
                assert_eq!(redis.say(command), "QUEUED");
            }
            redis.say("EXEC")
        };

        let scan = |cursor| format!("{} k {cursor} COUNT 2000 {}", kind.scan, kind.names_only);
        let rest = block(&[&scan(cursor)]);
        let seen = BTreeSet::from_iter(rest.split(' ').skip(1).chain(first.iter().map(|n| &**n)));
        assert!(seen.into_iter().eq(&all));

        let scan = format!("{} k 0 {}", kind.scan, kind.names_only);
        assert_eq!(block(&[&scan, "DEL k"]), format!("0 {} 1", all.join(" ")));
    }
}
