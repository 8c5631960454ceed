//! Nodes stop, return and leave, while clients of other nodes write on every protocol.

use std::sync::atomic::{AtomicBool, AtomicUsize, Ordering::SeqCst};
use std::thread;

use parking_lot::Mutex;
use ringkv::{Client, Options};
use serde_json::json;

use crate::common::{Cluster, Node, PATIENCE, ensure, eventually};

/// So many keys of each type that the nodes which stop are the proposers of some, and so few that
/// clients meet on them.
const KEYS: usize = 6;
const PUSHERS: usize = 16;

/// One client's request of a round, which tells why it failed.
type Request = Box<dyn FnMut(usize) -> Result<(), String> + Send>;

#[derive(Default)]
struct Progress {
    rounds: AtomicUsize,
    failures: Mutex<Vec<String>>,
    is_over: AtomicBool,
}

/// Ends the clients when it is dropped, also by a panic.
struct Operator<'a>(&'a Progress);

#[test]
fn restarts_and_a_leave_fail_no_request_at_another_node() {
    let mut cluster = Cluster::start(4, "sled");
    let mut clients = vec![http(&cluster), quic(&cluster)];
    for command in ["INCR count", "HSET hash", "SET value"] {
        clients.push(redis(&cluster[0], command));
    }
    // Through two nodes, so that two proposers meet when a list's own one stops.
    for pusher in 0..PUSHERS {
        clients.push(redis(&cluster[pusher % 2], "RPUSH list"));
    }

    let progress = Progress::default();
    let rounds: Vec<usize> = thread::scope(|scope| {
        let operator = Operator(&progress);
        let spawn = |request| scope.spawn(|| progress.drive(request));
        let threads = Vec::from_iter(clients.into_iter().map(spawn));
        for index in 2..4 {
            operator.let_clients_work();
            cluster[index].stop();
            operator.let_clients_work();
            cluster[index].restart();
            cluster[index].await_ready();
        }
        cluster[0]
            .cli(&["node", "leave", "n3", "--no-wait"])
            .exits(0);
        cluster[3].wait().exits(0);
        operator.let_clients_work();
        drop(operator);
        threads
            .into_iter()
            .map(|thread| thread.join().unwrap())
            .collect()
    });
    assert_eq!(*progress.failures.lock(), [""; 0]);

    // Nor was any request applied twice, or not at all.
    let mut redis = cluster[1].redis();
    let mut total = |command: &str| -> usize {
        let of_key = |key| {
            redis
                .say(&format!("{command}{key}"))
                .parse::<usize>()
                .unwrap_or(0)
        };
        (0..KEYS).map(of_key).sum()
    };
    assert_eq!(total("GET stock"), rounds[0]);
    assert_eq!(total("LLEN queue"), rounds[1]);
    assert_eq!(total("LLEN list"), rounds[5..].iter().sum::<usize>());
    assert_eq!(total("GET count"), rounds[2]);
    assert_eq!(total("HLEN hash"), rounds[3]);
}

impl Progress {
    /// Returns how many rounds the client has made.
    fn drive(&self, mut request: Request) -> usize {
        let mut round = 0;
        while !self.is_over.load(SeqCst) {
            if let Err(failure) = request(round) {
                self.failures.lock().push(failure);
            }
            round += 1;
            self.rounds.fetch_add(1, SeqCst);
        }
        round
    }
}

impl Operator<'_> {
    fn let_clients_work(&self) {
        let goal = self.0.rounds.load(SeqCst) + 50;
        eventually("the clients go on", || {
            ensure(self.0.rounds.load(SeqCst) >= goal, ())
        });
    }
}

impl Drop for Operator<'_> {
    fn drop(&mut self) {
        self.0.is_over.store(true, SeqCst);
    }
}

/// `command` is a command's name and the stem of its keys.
fn redis(node: &Node, command: &'static str) -> Request {
    let mut redis = node.redis();
    Box::new(move |round| {
        let arguments = match command.split(' ').next() {
            Some("INCR") => String::new(),
            Some("HSET") => format!(" {round} x"),
            _ => format!(" {round}"),
        };
        let reply = redis.say(&format!("{command}{}{arguments}", round % KEYS));
        let is_success = reply == "OK" || reply.parse::<u64>().is_ok();
        ensure(is_success, format!("{command}: {reply}"))
    })
}

fn http(cluster: &Cluster) -> Request {
    let http = cluster[0].client();
    Box::new(move |round| {
        let key = round % KEYS;
        let path = format!("/v1/kv/default/stock{key}");
        let added = http.json("PATCH", &path, json!({"add": 1}));
        ensure(added.status == 200, format!("PATCH: {added:?}"))?;
        let put = http.put(&format!("page{key}"), "x");
        ensure(put.status == 204, format!("PUT: {put:?}"))
    })
}

/// The Rust client calls a key's replicas itself, and so also those that stop.
fn quic(cluster: &Cluster) -> Request {
    let runtime = tokio::runtime::Runtime::new().unwrap();
    let ca = std::fs::read(cluster[0].dir.join("ca.pem")).unwrap();
    let mut options = Options::default();
    options.timeout = Some(PATIENCE);
    let client = runtime.block_on(Client::connect([cluster.seed()], ca));
    let client = client.unwrap().with_options(options);
    Box::new(move |round| {
        let list = client.list(format!("queue{}", round % KEYS));
        let pushed = runtime.block_on(list.push_back(["x"]));
        pushed.map(drop).map_err(|error| format!("push: {error}"))
    })
}
