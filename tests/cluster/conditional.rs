//! Conditional writes between real nodes.

use std::collections::BTreeSet;
use std::sync::atomic::{AtomicUsize, Ordering::SeqCst};
use std::thread;

use serde_json::json;

use crate::common::{Answer, Cluster, Http, ensure, eventually};

fn revision(answer: &Answer) -> u64 {
    answer.header("ringkv-revision").parse().unwrap()
}

#[test]
fn conditions_hold_or_get_412() {
    let mut cluster = Cluster::start(3, "sled");
    let (a, b) = (cluster[0].client(), cluster[1].client());
    a.key("PUT", "k", &[("if-match", "*")], b"0")
        .fails(412, "condition_failed", "does not exist");
    let first = a.key("PUT", "k", &[("if-none-match", "*")], b"1").is(204);
    assert_eq!(
        b.key("PUT", "k", &[("if-none-match", "*")], b"2")
            .is(412)
            .header("etag"),
        first.header("etag")
    );
    b.key("GET", "k", &[("if-none-match", first.header("etag"))], b"")
        .is(304);
    let second = b
        .key(
            "PUT",
            "k",
            &[("if-match", &format!("\"x\", {}", first.header("etag")))],
            b"2",
        )
        .is(204);
    a.key("DELETE", "k", &[("if-match", first.header("etag"))], b"")
        .is(412);
    let read = a.get("k?linearizable=true").is(200);
    assert!(
        revision(&first) < revision(&second)
            && revision(&read) == revision(&second)
            && read.text() == "2"
    );

    // An ordinary write is seen, and siblings match no ETag.
    b.put("k", "5\n").is(204);
    assert_eq!(
        a.json("PATCH", "/v1/kv/default/k", json!({"add": -5, "min": 0}))
            .is(200)
            .json(),
        json!({"value": 0})
    );
    a.json("PATCH", "/v1/kv/default/k", json!({"add": -1, "min": 0}))
        .fails(412, "condition_failed", "is 0");
    assert_eq!(cluster[2].cli(&["append", "k", "x"]).exits(0).text(), "2\n");
    a.json("PATCH", "/v1/kv/default/k", json!({"add": 1}))
        .fails(409, "not_a_number", "integer");
    let sibling = a.put_after(&first.context(), "k", "other").is(204);
    a.key("PUT", "k", &[("if-match", sibling.header("etag"))], b"3")
        .is(412);
    a.key("DELETE", "k", &[("if-match", "*")], b"").is(204);
    cluster[2]
        .cli(&["put", "k", "new", "--if-absent", "--ttl", "100ms"])
        .exits(0);
    eventually("it has expired", || {
        ensure(
            b.key("PUT", "k", &[("if-none-match", "*")], b"4").status == 204,
            (),
        )
    });

    cluster[1].kill();
    cluster[2].kill();
    eventually("there is no majority", || {
        let answer = a.key("PUT", "k?timeout=1s", &[("if-match", "*")], b"5");
        ensure(
            answer.status == 503 && answer.json()["applied"] == "no",
            answer,
        )
    });
}

#[test]
fn sixteen_racing_creates_have_one_winner() {
    let cluster = Cluster::start(3, "fjall");
    let nodes = cluster.clients();
    for key in (0..20).map(|round| format!("name{round}")) {
        let create = |racer: usize| {
            nodes[racer % 3].key("PUT", &key, &[("if-none-match", "*")], &[racer as u8])
        };
        let answers: Vec<_> = thread::scope(|scope| {
            Vec::from_iter((0..16).map(|racer| scope.spawn(move || create(racer))))
                .into_iter()
                .map(|racer| racer.join().unwrap())
                .collect()
        });
        let winner = usize::from(nodes[0].get(&key).is(200).body[0]);
        for (racer, answer) in answers.iter().enumerate() {
            // A starved node can be passed over, and its proposal then meets another's.
            let is_in_doubt = answer.status == 503 && answer.json()["applied"] == "unknown";
            assert!(
                is_in_doubt || answer.status == if racer == winner { 204 } else { 412 },
                "{answers:?}"
            );
        }
    }
}

/// The numbers of the items sold, and how many buyers could not learn their outcome.
fn sell(nodes: &[Http], half_way: impl FnOnce()) -> (Vec<i64>, usize) {
    let (count, unknown) = (&AtomicUsize::new(0), &AtomicUsize::new(0));
    let buy = move |buyer: usize| {
        let (mut bought, mut node) = (Vec::new(), buyer);
        loop {
            let answer = nodes[node % 3].json(
                "PATCH",
                "/v1/kv/default/stock?timeout=60s",
                json!({"add": -1, "min": 0}),
            );
            match answer.status {
                200 => bought.push(answer.json()["value"].as_i64().unwrap()),
                412 => return bought,
                status => {
                    unknown.fetch_add(
                        usize::from(status == 0 || answer.json()["applied"] == "unknown"),
                        SeqCst,
                    );
                    node += 1;
                }
            }
            count.fetch_add(1, SeqCst);
        }
    };
    nodes[0].put("stock", "1000").is(204);
    thread::scope(|scope| {
        let buyers: Vec<_> = (0..64)
            .map(|buyer| scope.spawn(move || buy(buyer)))
            .collect();
        while count.load(SeqCst) < 500 && !buyers.iter().all(|buyer| buyer.is_finished()) {
            thread::yield_now();
        }
        half_way();
        (
            buyers
                .into_iter()
                .flat_map(|buyer| buyer.join().unwrap())
                .collect(),
            unknown.load(SeqCst),
        )
    })
}

#[test]
fn a_thousand_items_are_sold_once_each_whichever_node_dies() {
    let mut cluster = Cluster::start(3, "sled");
    for victim in [None, Some(0), Some(1), Some(2)] {
        let (sold, unknown) = sell(&cluster.clients(), || {
            victim.into_iter().for_each(|node| cluster[node].kill())
        });
        let distinct = BTreeSet::from_iter(sold.iter().copied());
        assert!(
            distinct.len() == sold.len() && distinct.iter().all(|item| (0..1000).contains(item)),
            "an item was sold twice"
        );
        assert!(
            sold.len() + unknown >= 1000,
            "{} were sold, and {unknown} are in doubt",
            sold.len()
        );
        victim.into_iter().for_each(|node| cluster[node].restart());
        cluster.settle();
    }
}
