//! Conditional writes in memory namespaces, and the Memcached listener's access rules and limits.

use std::io::{BufRead, BufReader, Write};
use std::net::TcpStream;
use std::thread;

use crate::common::{Cluster, Node, PATIENCE, SECRET};

struct Memcached(BufReader<TcpStream>);

impl Memcached {
    fn connect(node: &Node) -> Self {
        let stream = TcpStream::connect(node.memcached_address()).unwrap();
        stream.set_read_timeout(Some(PATIENCE)).unwrap();
        Self(BufReader::new(stream))
    }

    /// The first line of the reply, or a value in its place.
    fn say(&mut self, command: &str) -> String {
        let command = format!("{command}\r\n");
        self.0.get_mut().write_all(command.as_bytes()).unwrap();
        match self.line() {
            header if header.starts_with("VALUE") => [self.line(), self.line()][0].clone(),
            line => line,
        }
    }

    fn line(&mut self) -> String {
        let mut line = String::new();
        self.0.read_line(&mut line).unwrap();
        line.trim_end().to_owned()
    }

    fn log_in(&mut self, token: &str) -> String {
        let credentials = format!("app {}", token.trim());
        self.say(&format!(
            "set auth 0 0 {}\r\n{credentials}",
            credentials.len()
        ))
    }
}

/// Runs twelve clients at once, spread over the nodes.
fn race<T: Send>(cluster: &Cluster, run: impl Fn(usize, Memcached) -> T + Sync) -> Vec<T> {
    let clients = Vec::from_iter((0..12).map(|number| Memcached::connect(&cluster[number % 3])));
    thread::scope(|scope| {
        let run = &run;
        let spawn = |(number, client)| scope.spawn(move || run(number, client));
        let threads = Vec::from_iter(clients.into_iter().enumerate().map(spawn));
        Vec::from_iter(threads.into_iter().map(|it| it.join().unwrap()))
    })
}

#[test]
fn increments_through_three_nodes_all_count_and_one_of_racing_adds_wins() {
    let mut cluster = Cluster::start(3, "sled");
    let mut first = Memcached::connect(&cluster[0]);
    assert_eq!(first.say("set hits 0 0 1\r\n0"), "STORED");
    let sums = race(&cluster, |number, mut client| {
        let own = (number..1000).step_by(12);
        Vec::from_iter(own.map(|_| client.say("incr hits 1").parse::<u32>().unwrap()))
    });
    let mut sums = sums.concat();
    sums.sort_unstable();
    assert_eq!(sums, Vec::from_iter(1..=1000));

    let wins = race(&cluster, |_, mut client| {
        let add = |lock: &u32| client.say(&format!("add lock{lock} 0 0 1\r\nx")) == "STORED";
        Vec::from_iter((0..50).filter(add))
    });
    let mut wins = wins.concat();
    wins.sort_unstable();
    assert_eq!(wins, Vec::from_iter(0..50));

    // Once every replica has the item, it outlives any one of them.
    assert_eq!(first.say("incr hits 1"), "1001");
    cluster[2].kill();
    assert_eq!(Memcached::connect(&cluster[1]).say("incr hits 1"), "1002");
}

#[test]
fn a_get_that_touches_an_item_can_win_its_refill() {
    let cluster = Cluster::start(3, "sled");
    let mut client = Memcached::connect(&cluster[0]);
    let dialogue = [
        ("ms stale 1\r\nx", "HD"),
        ("md stale I", "HD"),
        ("mg stale T200", "HD X W"),
        ("ms due 1 T20\r\nx", "HD"),
        ("mg due R300 T100", "HD W"),
    ];
    for (command, reply) in dialogue {
        assert_eq!(client.say(command), reply, "{command}");
    }
}

#[test]
fn of_racing_gets_that_touch_an_item_on_disk_one_wins_and_none_fails() {
    let cluster = Cluster::start(3, "sled");
    cluster[0]
        .cli(&["namespace", "create", "memcached"])
        .exits(0);
    let mut first = Memcached::connect(&cluster[0]);
    for item in 0..20 {
        assert_eq!(first.say(&format!("ms due{item} 1 T200\r\nx")), "HD");
    }
    let replies = race(&cluster, |_, mut client| {
        Vec::from_iter((0..20).map(|item| client.say(&format!("mg due{item} R3000 T1000"))))
    });
    for item in 0..20 {
        let count = |reply| replies.iter().filter(|it| it[item] == reply).count();
        assert_eq!((count("HD W"), count("HD Z")), (1, replies.len() - 1));
    }
}

#[test]
fn a_memory_namespace_takes_what_a_redis_cache_is_sent() {
    let cluster = Cluster::start(3, "sled");
    cluster[0]
        .cli(&["namespace", "create", "db1", "--storage", "memory"])
        .exits(0);
    let mut clients = [0, 1, 2].map(|node| cluster[node].redis());
    for client in &mut clients {
        assert_eq!(client.say("SELECT 1"), "OK");
    }
    let dialogue = [
        ("SET lock a NX EX 100", "OK"),
        ("SET lock b NX", "nil"),
        ("APPEND lock c", "2"),
        ("TTL lock", "100"),
        ("INCRBY hits 5", "5"),
        ("EVAL \"return redis.call('incr', KEYS[1])\" 1 hits", "6"),
        ("SET gone x", "OK"),
        ("GETDEL gone", "x"),
        ("KEYS *", "hits lock"),
        ("SCAN 0 MATCH h* COUNT 10000", "0 hits"),
        ("DBSIZE", "2"),
        ("FLUSHDB", "OK"),
        ("GET lock", "nil"),
        ("INCR hits", "1"),
    ];
    for (turn, (command, reply)) in dialogue.into_iter().enumerate() {
        assert_eq!(clients[turn % 3].say(command), reply, "{command}");
    }
}

#[test]
fn memcached_clients_are_held_to_their_tokens() {
    let cluster = Cluster::start(1, "sled");
    let node = &cluster[0];
    let mut early = Memcached::connect(node);
    assert_eq!(early.say("set other 0 0 1\r\nx"), "STORED");
    let token = |arguments: &[&str]| {
        let command = [&["token"], arguments, &["--token", SECRET]].concat();
        node.cli(&command).exits(0).text()
    };
    let limited = token(&["create", "app", "--prefix", "app:"]);
    let reading = token(&["create", "reader", "--access", "read"]);
    assert_eq!(early.say("get other"), "CLIENT_ERROR unauthenticated");
    assert_eq!(early.log_in("wrong"), "CLIENT_ERROR authentication failure");

    assert_eq!(early.log_in(&limited), "STORED");
    assert_eq!(early.say("set app:k 0 0 1\r\ny"), "STORED");
    for refused in ["get other", "mg other v", "delete other", "flush_all"] {
        assert!(early.say(refused).starts_with("CLIENT_ERROR"), "{refused}");
    }
    let mut reader = Memcached::connect(node);
    assert_eq!(reader.log_in(&reading), "STORED");
    for refused in [
        "touch other 1",
        "gat 1 other",
        "mg absent N30",
        "md other I",
    ] {
        assert!(reader.say(refused).starts_with("CLIENT_ERROR"), "{refused}");
    }
    assert_eq!(reader.say("get other"), "x");

    token(&["revoke", "app"]);
    assert_eq!(early.say("get app:k"), "CLIENT_ERROR unauthenticated");
}

#[test]
fn neither_misses_nor_a_higher_limit_cost_an_item() {
    let cluster = Cluster::start(1, "sled");
    let node = &cluster[0];
    let settings = ["memcached", "--storage", "memory", "--max-bytes"];
    node.cli(&[&["namespace", "create"], &settings[..], &["256KiB"]].concat())
        .exits(0);
    let mut client = Memcached::connect(node);
    assert_eq!(client.say("add lock 0 0 1\r\nx"), "STORED");
    for number in 0..1000 {
        assert_eq!(client.say(&format!("touch absent{number} 10")), "NOT_FOUND");
    }
    node.cli(&["namespace", "set", "memcached", "--max-bytes", "256MiB"])
        .exits(0);
    assert_eq!(client.say("get lock"), "x");
}
