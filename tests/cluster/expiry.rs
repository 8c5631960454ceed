//! Commands that change an expiry, or must leave it as it is.

use serde_json::{Value, json};

use crate::common::{Cluster, Node, Redis};

/// Makes an ordinary and a transactional namespace with these settings, and gives a client of each.
fn in_both_kinds(node: &Node, settings: Value) -> [Redis; 2] {
    [("ordinary", false), ("bank", true)].map(|(name, transactions)| {
        let mut settings = settings.clone();
        settings["transactions"] = transactions.into();
        node.json("PUT", &format!("/v1/namespaces/{name}"), settings)
            .is(200);
        select(node, name)
    })
}

fn select(node: &Node, namespace: &str) -> Redis {
    let mut redis = node.redis();
    assert_eq!(redis.say(&format!("SELECT {namespace}")), "OK");
    redis
}

#[track_caller]
fn check(redis: &mut Redis, table: &[(&str, &str)]) {
    for &(command, expected) in table {
        assert_eq!(redis.say(command), expected, "{command}");
    }
}

#[test]
fn a_field_does_not_take_over_the_expiry_of_its_hash() {
    let cluster = Cluster::start(1, "sled");
    for mut redis in in_both_kinds(&cluster[0], json!({})) {
        let table = [
            ("HSET h f 1", "1"),
            ("EXPIRE h 1000", "1"),
            ("HINCRBYFLOAT h f 0.5", "1.5"),
            ("PERSIST h", "1"),
            ("HTTL h FIELDS 1 f", "-1"),
        ];
        check(&mut redis, &table);
    }
}

#[test]
fn a_default_expiry_that_is_kept_stays_a_default() {
    let cluster = Cluster::start(1, "sled");
    for mut redis in in_both_kinds(&cluster[0], json!({"ttl": "1h"})) {
        let table = [
            ("HSET h float 1 kept 1", "2"),
            ("HINCRBYFLOAT h float 0.5", "1.5"),
            ("HSETEX h KEEPTTL FIELDS 1 kept 2", "1"),
            ("EXPIRE h 100000", "1"),
            ("HTTL h FIELDS 2 float kept", "-1 -1"),
            ("HSET replaced f 1", "1"),
        ];
        check(&mut redis, &table);
        let expires = redis.say("PEXPIRETIME replaced");
        let table = [
            ("SET replaced text KEEPTTL", "OK"),
            ("PEXPIRETIME replaced", &expires),
        ];
        check(&mut redis, &table);
    }
}

#[test]
fn a_copy_has_the_fields_own_expiries() {
    let cluster = Cluster::start(1, "fjall");
    let node = &cluster[0];
    let file = cluster.path().join("all.backup");
    let file = file.to_str().unwrap();
    let mut clients = in_both_kinds(node, json!({}));
    for redis in &mut clients {
        let table = [
            ("HSET h late 1 never 1", "2"),
            ("HEXPIREAT h 4100000000 FIELDS 1 late", "1"),
            ("EXPIREAT h 4000000000", "1"),
            ("COPY h copy", "1"),
        ];
        check(redis, &table);
    }
    node.cli(&["backup", file]).exits(0);
    for redis in &mut clients {
        check(redis, &[("DEL h", "1")]);
    }
    node.cli(&["restore", file]).exits(0);

    for redis in &mut clients {
        for key in ["h", "copy"] {
            let table = [
                (&*format!("EXPIRETIME {key}"), "4000000000"),
                (&format!("PERSIST {key}"), "1"),
                (
                    &format!("HEXPIRETIME {key} FIELDS 2 late never"),
                    "4100000000 -1",
                ),
            ];
            check(redis, &table);
        }
    }
}

#[test]
fn a_list_expires_in_a_namespace_with_history() {
    let cluster = Cluster::start(1, "sled");
    cluster[0]
        .json("PUT", "/v1/namespaces/kept", json!({"history": 2}))
        .is(200);
    let table = [
        ("RPUSH list a", "1"),
        ("EXPIREAT list 4000000000", "1"),
        ("EXPIRETIME list", "4000000000"),
    ];
    check(&mut select(&cluster[0], "kept"), &table);
}

#[test]
fn an_increment_counts_itself_though_its_counter_expires_at_once() {
    let cluster = Cluster::start(3, "sled");
    for key in 0..20 {
        let url = format!("/v1/counters/default/{key}?ttl=1ms");
        let answer = cluster[0].json("POST", &url, json!({"by": 7})).is(200);
        assert_eq!(answer.json()["value"], 7);
    }
}

#[test]
fn a_renewal_keeps_the_etag_of_a_conditional_write() {
    let cluster = Cluster::start(3, "fjall");
    let node = &cluster[0];
    let url = "/v1/kv/default/lock";
    let taken = node
        .send("PUT", url, &[("if-none-match", "*")], b"ada")
        .is(204);
    node.json("PATCH", url, json!({"ttl": "1h"})).is(204);
    node.send("DELETE", url, &[("if-match", taken.header("etag"))], b"")
        .is(204);
}
