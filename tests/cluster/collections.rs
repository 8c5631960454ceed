//! Maps, sets and counters where their elements, their expiry and their deletes meet.
//!
//! A step that must beat an expiry is repeated on a new key until it has, so a slow machine only
//! makes these tests take longer.

use std::sync::Barrier;
use std::sync::atomic::{AtomicBool, AtomicUsize, Ordering::SeqCst};
use std::thread;

use rustix::process::Signal;
use serde_json::json;

use crate::common::{Cluster, Http, Node, ensure, eventually};
use crate::transfer::export;

/// Far more than all the increments by one in a test add up to.
const LARGE: i64 = 1_000_000_000;

#[test]
fn writes_after_an_expiry_outlast_a_stalled_node() {
    let mut cluster = Cluster::start(3, "sled");
    let keys = Vec::from_iter((0..24).map(|number| format!("h{number}")));
    let mut redis = cluster[1].redis();
    for key in &keys {
        assert_eq!(redis.say(&format!("HSET {key} x 1")), "1");
    }

    let stop = AtomicBool::new(false);
    let sent = AtomicUsize::new(0);
    let mut written = Vec::new();
    thread::scope(|scope| {
        for key in &keys {
            let mut stalling = cluster[0].redis();
            let (stop, sent) = (&stop, &sent);
            scope.spawn(move || {
                while !stop.load(SeqCst) {
                    sent.fetch_add(1, SeqCst);
                    stalling.say(&format!("HINCRBY {key} f 1"));
                }
            });
        }
        await_count(&sent, 3 * keys.len());
        cluster[0].signal(Signal::STOP);
        stop.store(true, SeqCst);

        let expire_and_add = |key: &String| {
            let mut redis = cluster[1].redis();
            eventually("the hash has an expiry", || {
                let reply = redis.say(&format!("PEXPIRE {key} 200"));
                ensure(!reply.starts_with('-'), reply)
            });
            eventually("the hash has expired", || {
                let exists = redis.say(&format!("EXISTS {key}"));
                ensure(exists == "0", exists)
            });
            let sum = redis.say(&format!("HINCRBY {key} f {LARGE}"));
            sum.parse::<i64>().is_ok().then(|| key.clone())
        };
        written.extend(in_parallel(&keys, expire_and_add).into_iter().flatten());
        cluster[0].signal(Signal::CONT);
    });

    assert!(!written.is_empty());
    for key in written {
        let sum = field(&cluster[1], &key).expect("the field is there");
        assert!(sum >= LARGE, "{key} has {sum}");
    }
}

#[test]
fn a_field_has_its_key_though_its_coordinator_is_killed() {
    let mut cluster = Cluster::start(3, "sled");
    let created = AtomicUsize::new(0);
    let in_flight: Vec<String> = thread::scope(|scope| {
        let writers = Vec::from_iter((0..48).map(|_| {
            let mut redis = cluster[0].redis();
            let created = &created;
            scope.spawn(move || {
                loop {
                    let key = format!("h{}", created.fetch_add(1, SeqCst));
                    if redis.say(&format!("HSETNX {key} f 1")) == "closed" {
                        return key;
                    }
                }
            })
        }));
        await_count(&created, 150);
        cluster[0].kill();
        writers.into_iter().map(|it| it.join().unwrap()).collect()
    });
    cluster[0].restart();
    cluster.settle();

    let mut redis = cluster[1].redis();
    for key in &in_flight {
        // This read finishes a proposal that the dead node left.
        let has_field = field(&cluster[1], key).is_some();
        let exists = redis.say(&format!("EXISTS {key}"));
        assert_eq!(exists, u8::from(has_field).to_string(), "{key}");
    }
    assert_eq!(redis.say("FLUSHALL"), "OK");
    for key in &in_flight {
        assert_eq!(redis.say(&format!("HGET {key} f")), "nil", "{key}");
    }
}

#[test]
fn a_field_that_is_renewed_beyond_its_namespaces_ttl_stays_listed() {
    let cluster = with_default_ttl();
    let node = &cluster[0];
    let key = on_a_new_key("renewed", |key| {
        let path = format!("/v1/maps/default/{key}/f");
        node.send("PUT", &path, &[], b"1").is(204);
        let renewal = node.send("PATCH", &path, &[("if-match", "*")], br#"{"ttl": "1h"}"#);
        renewal.status == 204
    });

    outwait(node, "1s");
    assert_eq!(listed(node), [key.as_str()]);
    assert!(export(node, "default").contains(&key));
}

#[test]
fn a_map_stays_listed_when_its_fields_are_touched_at_once() {
    let cluster = Cluster::start(3, "sled");
    let clients = cluster.clients();
    let renew_both = |number: usize| {
        on_a_new_key(&format!("m{number:02}"), |key| {
            let path = format!("/v1/maps/default/{key}");
            let fields = json!({"fields": {"long": "1", "short": "1"}});
            clients[2]
                .json("PATCH", &format!("{path}?ttl=1s"), fields)
                .is(204);
            let barrier = Barrier::new(2);
            let touches = [(0, "long", "1h"), (1, "short", "1500ms")];
            let statuses = in_parallel(&touches, |&(via, field, ttl)| {
                barrier.wait();
                let touch =
                    clients[via].json("PATCH", &format!("{path}/{field}"), json!({"ttl": ttl}));
                touch.status
            });
            statuses[0] == 204
        })
    };
    let keys = Vec::from_iter((0..20).map(renew_both));

    outwait(&cluster[0], "1500ms");
    let listed = listed(&cluster[2]);
    for key in keys {
        assert!(listed.contains(&key), "{key} is not among {listed:?}");
    }
}

#[test]
fn a_collections_expiry_replaces_its_namespaces_ttl() {
    let cluster = with_default_ttl();
    let node = &cluster[0];
    let mut redis = node.redis();
    let expired = on_a_new_key("expired", |key| {
        redis.say(&format!("HSET {key} a 1"));
        redis.say(&format!("EXPIRE {key} 3600"));
        redis.say(&format!("HGET {key} a")) == "1"
    });
    assert_eq!(redis.say(&format!("HSET {expired} b 2")), "1");
    let patched = on_a_new_key("patched", |key| {
        redis.say(&format!("HSET {key} a 1"));
        node.json(
            "PATCH",
            &format!("/v1/maps/default/{key}"),
            json!({"ttl": "1h"}),
        );
        redis.say(&format!("HGET {key} a")) == "1"
    });
    redis.say("HSET plain a 1");
    let ttl = redis.say("TTL plain");
    assert!(["1", "0", "-2"].contains(&ttl.as_str()), "{ttl}");

    outwait(node, "1s");
    assert_eq!(redis.say(&format!("HGETALL {expired}")), "a 1 b 2");
    assert_eq!(redis.say(&format!("HGETALL {patched}")), "a 1");
    let ttl: i64 = redis.say(&format!("TTL {expired}")).parse().unwrap();
    assert!((1..=3600).contains(&ttl), "{ttl}");
    assert_eq!(redis.say("EXISTS plain"), "0");
}

#[test]
fn hexpire_takes_effect_beside_hincrby() {
    let cluster = Cluster::start(3, "sled");
    let mut redis = cluster[0].redis();
    for round in 0..10 {
        let key = format!("h{round}");
        assert_eq!(redis.say(&format!("HINCRBY {key} f 1")), "1");
        beside_hincrby(&cluster, &key, || {
            eventually("HEXPIRE is answered", || {
                let reply = redis.say(&format!("HEXPIRE {key} 3600 FIELDS 1 f"));
                ensure(reply == "1", reply)
            });
        });
        let ttl = redis.say(&format!("HTTL {key} FIELDS 1 f"));
        assert!(ttl.parse::<i64>().unwrap() > 0, "{key} has {ttl}");
    }
}

#[test]
fn del_takes_effect_beside_hincrby() {
    let cluster = Cluster::start(3, "sled");
    let mut redis = cluster[0].redis();
    for round in 0..10 {
        let key = format!("h{round}");
        let sum = redis.say(&format!("HINCRBY {key} f {LARGE}"));
        assert_eq!(sum, LARGE.to_string());
        beside_hincrby(&cluster, &key, || {
            eventually("DEL is answered", || {
                let reply = redis.say(&format!("DEL {key}"));
                ensure(!reply.starts_with('-'), reply)
            });
        });
        let sum = field(&cluster[1], &key).unwrap_or(0);
        assert!(sum < LARGE, "{key} has {sum}");
    }
}

#[test]
fn a_deleted_counter_keeps_only_the_concurrent_increments() {
    let cluster = Cluster::start(3, "sled");
    let clients = cluster.clients();
    for round in 0..10 {
        let path = format!("/v1/counters/default/c{round}?timeout=60s");
        let add =
            |client: &Http, by: i64| _ = client.json("POST", &path, json!({"by": by})).is(200);
        clients.iter().for_each(|client| add(client, LARGE));
        let adders = clients.iter().map(|client| || add(client, 1));
        beside(adders, || {
            _ = clients[0].send("DELETE", &path, &[], b"").is(204)
        });

        let answer = clients[1].fetch(&path);
        if answer.status != 404 {
            let count = answer.is(200).json()["value"].as_i64().unwrap();
            assert!(count < LARGE, "c{round} has {count}");
        }
    }
}

/// One node, whose namespace `default` has a `ttl` of a second.
fn with_default_ttl() -> Cluster {
    let cluster = Cluster::start(1, "sled");
    cluster[0]
        .json("PUT", "/v1/namespaces/default", json!({"ttl": "1s"}))
        .is(200);
    cluster
}

/// Tries new keys until `is_in_time` holds for one, and returns that.
fn on_a_new_key(stem: &str, mut is_in_time: impl FnMut(&str) -> bool) -> String {
    let mut attempts = 0..;
    eventually("a request beats the expiry", || {
        let key = format!("{stem}-{}", attempts.next().unwrap());
        ensure(is_in_time(&key), key.clone()).map(|()| key)
    })
}

/// Waits until all that was written so far with this `ttl` has expired.
fn outwait(node: &Node, ttl: &str) {
    node.put(&format!("timer?ttl={ttl}"), "").is(204);
    eventually("the timer has expired", || {
        let answer = node.get("timer");
        ensure(answer.status == 404, answer)
    });
}

fn listed(node: &Node) -> Vec<String> {
    let page = node.fetch("/v1/kv/default?timeout=60s").is(200).json();
    let items = page["items"].as_array().unwrap().iter();
    items
        .map(|item| item["key"].as_str().unwrap().to_owned())
        .collect()
}

/// The number in field `f`, by a linearizable read.
fn field(node: &Node, key: &str) -> Option<i64> {
    eventually("the field can be read", || {
        let answer = node.fetch(&format!("/v1/maps/default/{key}/f?linearizable=true"));
        match answer.status {
            200 => Ok(Some(answer.text().parse().unwrap())),
            404 => Ok(None),
            _ => Err(answer),
        }
    })
}

/// Runs `act` while a client of each node adds to field `f`.
fn beside_hincrby(cluster: &Cluster, key: &str, act: impl FnOnce()) {
    let adders = cluster.running().map(|node| {
        let mut redis = node.redis();
        move || _ = redis.say(&format!("HINCRBY {key} f 1"))
    });
    beside(adders, act);
}

/// Runs `act` while each client repeats its request.
fn beside(clients: impl Iterator<Item = impl FnMut() + Send>, act: impl FnOnce()) {
    /// Stops the clients also if `act` panics.
    struct Stop<'a>(&'a AtomicBool);
    impl Drop for Stop<'_> {
        fn drop(&mut self) {
            self.0.store(true, SeqCst);
        }
    }

    let stop = AtomicBool::new(false);
    let answered = AtomicUsize::new(0);
    thread::scope(|scope| {
        let _stop = Stop(&stop);
        for mut request in clients {
            let (stop, answered) = (&stop, &answered);
            scope.spawn(move || {
                while !stop.load(SeqCst) {
                    request();
                    answered.fetch_add(1, SeqCst);
                }
            });
        }
        await_count(&answered, 6);
        act();
    });
}

fn in_parallel<T: Sync, R: Send>(items: &[T], work: impl Fn(&T) -> R + Sync) -> Vec<R> {
    thread::scope(|scope| {
        let threads = Vec::from_iter(items.iter().map(|item| scope.spawn(|| work(item))));
        threads.into_iter().map(|it| it.join().unwrap()).collect()
    })
}

fn await_count(counter: &AtomicUsize, count: usize) {
    eventually("the clients are under way", || {
        let reached = counter.load(SeqCst);
        ensure(reached >= count, reached)
    });
}
