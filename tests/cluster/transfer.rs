//! Backup and restore, and the export that keeps everything.

use std::fs;

use serde_json::json;

use crate::common::{Cluster, Node, Running, ringkv_at};

/// Gives a namespace one key of every kind.
pub fn stock(node: &Node, namespace: &str) {
    let at = |route: &str, rest: &str| format!("/v1/{route}/{namespace}/{rest}");
    node.send(
        "PUT",
        &at("kv", "bytes%FF?ttl=2100-01-01T00:00:00Z"),
        &[("content-type", "image/png")],
        b"\xff\x00",
    )
    .is(204);
    node.send(
        "PUT",
        &at("kv", "packed"),
        &[],
        "text ".repeat(5000).as_bytes(),
    )
    .is(204);
    for place in [at("kv", "siblings"), at("maps", "map/both")] {
        let context = node.fetch(&place).context();
        [b"a", b"b"].into_iter().for_each(|value| {
            _ = node
                .send("PUT", &place, &[("ringkv-context", &context)], value)
                .is(204)
        });
    }
    node.send(
        "PUT",
        &at("maps", "map/brief?ttl=2090-01-01T00:00:00Z"),
        &[],
        b"v",
    )
    .is(204);
    node.json(
        "PATCH",
        &at("maps", "map"),
        json!({"fields": {"plain": "v"}, "ttl": "2100-01-01T00:00:00Z"}),
    )
    .is(204);
    node.json("PATCH", &at("sets", "set"), json!({"add": ["x", "y"]}))
        .is(204);
    node.json("POST", &at("counters", "counter"), json!({"by": -3}))
        .is(200);
    node.json(
        "POST",
        &at("lists", "list"),
        json!({"push": Vec::from_iter((0..1200).map(|item| item.to_string()))}),
    )
    .is(200);
    node.json("PUT", &at("sorted-sets", "sorted/m"), json!({"score": 0.1}))
        .is(200);
    node.send("PUT", &at("kv", "lock"), &[("if-none-match", "*")], b"held")
        .is(204);
}

pub fn export(node: &Node, namespace: &str) -> String {
    node.cli(&["export", "--namespace", namespace])
        .exits(0)
        .text()
}

#[test]
fn an_interrupted_restore_is_completed_by_the_next() {
    let cluster = Cluster::start(1, "fjall");
    let node = &cluster[0];
    let mut redis = node.redis();
    let items = Vec::from_iter((0..2500).map(|number| number.to_string())).join(" ");
    let mut keys = vec!["short".to_owned(), "other".to_owned()];
    for list in &keys {
        assert_eq!(redis.say(&format!("RPUSH {list} {items}")), "2500");
    }
    for number in 0..40 {
        for (command, arguments) in [("HSET", "f 1"), ("RPUSH", "a"), ("ZADD", "1 a")] {
            let key = format!("{command}{number}");
            assert_eq!(redis.say(&format!("{command} {key} {arguments}")), "1");
            keys.push(key);
        }
    }
    for key in &keys {
        assert_eq!(redis.say(&format!("EXPIRE {key} 3600")), "1");
    }
    let backup = cluster.path().join("all.backup");
    let restore = ["restore", backup.to_str().unwrap()];
    node.cli(&["backup", restore[1]]).exits(0);
    assert_eq!(redis.say("FLUSHALL"), "OK");

    let command = || {
        let mut command = ringkv_at(&node.binary);
        command.env("RINGKV_URL", &node.url).args(restore);
        command
    };
    let mut interrupted = Running::start(&mut command());
    while redis.say("EXISTS HSET0") == "0" && !interrupted.has_ended() {}
    drop(interrupted);
    Running::start(&mut command()).wait().exits(0);
    for key in &keys {
        let ttl: i64 = redis.say(&format!("TTL {key}")).parse().unwrap();
        assert!(ttl > 0, "{key} has {ttl}");
    }

    // An interruption leaves the beginning of a list. Any other list is the application's own.
    assert_eq!(redis.say("LTRIM short 0 1199"), "OK");
    assert_eq!(redis.say("LTRIM other 1 1199"), "OK");
    Running::start(&mut command()).wait().exits(0);
    assert_eq!(redis.say("LRANGE short 0 -1"), items);
    assert_eq!(redis.say("LLEN other"), "1199");
}

#[test]
fn a_backup_restores_every_type_into_a_cluster_of_another_size() {
    let (source, target) = (Cluster::start(3, "sled"), Cluster::start(1, "fjall"));
    let (from, to) = (&source[0], &target[0]);
    from.cli(&["namespace", "create", "shop", "--ttl", "3650d", "-w", "2"])
        .exits(0);
    stock(from, "default");
    from.cli(&["put", "k", "v", "--namespace", "shop", "--ttl", "none"])
        .exits(0);
    let path = source.path().join("all.backup");
    let file = path.to_str().unwrap();
    from.cli(&["backup", file]).exits(0).says("10 keys");

    let whole = fs::read(&path).unwrap();
    let flipped = |at: usize| [&whole[..at], &[whole[at] ^ 1], &whole[at + 1..]].concat();
    for damaged in [
        whole[..whole.len() - 1].into(),
        whole[..whole.len() - 18].into(),
        flipped(whole.len() / 2),
        flipped(15),
        [&whole[..], b"x"].concat(),
        Vec::new(),
    ] {
        fs::write(&path, damaged).unwrap();
        to.cli(&["restore", file]).exits(3).says("cannot restore");
    }
    assert_eq!(
        (
            export(to, "default"),
            to.fetch("/v1/namespaces/shop").status
        ),
        (String::new(), 404)
    );

    fs::write(&path, whole).unwrap();
    to.cli(&["restore", file]).exits(0);
    let original = export(from, "default");
    assert_eq!(export(to, "default"), original);
    assert_eq!(
        to.fetch("/v1/namespaces/shop").json(),
        from.fetch("/v1/namespaces/shop").json()
    );
    assert!(
        !to.fetch("/v1/kv/shop/k")
            .is(200)
            .headers
            .contains_key("ringkv-expires")
    );
    assert_eq!(
        to.cli(&["restore", file, "--json"]).exits(0).json()["written"],
        0
    );

    to.delete("packed").is(204);
    to.put("lock", "later").is(204);
    to.cli(&["map", "put", "map", "plain=later", "new=later"])
        .exits(0);
    to.cli(&["set", "remove", "set", "x"]).exits(0);
    assert_eq!(
        to.cli(&["restore", file, "--json"]).exits(0).json()["written"],
        2
    );
    assert_eq!(
        (to.get("packed").status, to.get("lock").text()),
        (200, "later".into())
    );
    to.cli(&["restore", file, "--overwrite"]).exits(0);
    assert_eq!(export(to, "default"), original);

    fs::write(&path, &original).unwrap();
    to.cli(&["namespace", "create", "copy"]).exits(0);
    to.cli(&["import", file, "--namespace", "copy"]).exits(0);
    assert_eq!(export(to, "copy"), original);
}

#[test]
fn a_namespaces_ttl_applies_to_imported_rows_but_not_to_an_exact_export() {
    let cluster = Cluster::start(1, "sled");
    let node = &cluster[0];
    stock(node, "default");
    node.cli(&["namespace", "create", "timed", "--ttl", "1h"])
        .exits(0);
    let (original, path) = (export(node, "default"), cluster.path().join("all.jsonl"));
    let import = ["import", path.to_str().unwrap(), "--namespace", "timed"];
    let expires = |key: &str| {
        let answer = node.fetch(&format!("/v1/kv/timed/{key}")).is(200);
        answer.headers.contains_key("ringkv-expires")
    };

    fs::write(&path, &original).unwrap();
    node.cli(&import).exits(0);
    assert_eq!(export(node, "timed"), original);
    node.cli(&[&import[..], &["--ttl", "1d"]].concat()).exits(0);
    assert!(expires("packed"));

    fs::write(&path, r#"{"id":"row"}"#).unwrap();
    node.cli(&[&import[..], &["--key", "{id}"]].concat())
        .exits(0);
    assert!(expires("row"));
}
