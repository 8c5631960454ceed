//! What a backup holds besides keys, and restoring one namespace as another.

use serde_json::json;

use crate::common::{Cluster, Load, Node, SECRET, ensure, eventually};
use crate::history::history;
use crate::transfer::{export, stock};

fn write_versions(node: &Node, path: &str) {
    for version in 1..=5 {
        let value = format!("v{version}");
        node.send("PUT", &format!("/v1/{path}"), &[], value.as_bytes())
            .is(204);
    }
}

#[test]
fn applications_go_on_with_their_tokens_in_a_cluster_of_another_size() {
    let (source, target) = (Cluster::start(3, "sled"), Cluster::start(2, "fjall"));
    let (from, to) = (&source[0], &target[1]);
    for settings in [
        &["counted", "--history", "3"][..],
        &["aged", "--history", "10d", "--changes", "1h"],
        &["bank", "--transactions"],
        &["cache", "--storage", "memory"],
    ] {
        from.cli(&[&["namespace", "create"], settings].concat())
            .exits(0);
    }
    stock(from, "counted");
    let paths = [
        "kv/counted/k",
        "maps/counted/map/f",
        "kv/aged/k",
        "maps/aged/row/f",
    ];
    paths.iter().for_each(|path| write_versions(from, path));
    for conditional in &paths[2..] {
        from.send(
            "PUT",
            &format!("/v1/{conditional}"),
            &[("if-match", "*")],
            b"v6",
        )
        .is(204);
    }
    from.json("POST", "/v1/counters/bank/balance", json!({"by": 7}))
        .is(200);
    let mut redis = from.redis();
    redis.say("FUNCTION LOAD \"#!lua name=l\\nredis.register_function('answer', function() return 42 end)\"");
    redis.say("XADD app:events 1-1 a b");
    redis.say("XGROUP CREATE app:events workers 0");

    let path = source.path().join("all.backup");
    let file = path.to_str().unwrap();
    let token = from
        .cli(&["token", "create", "app", "--prefix", "app:"])
        .exits(0)
        .text();
    let admin = from.with_token(SECRET);
    let load = Load::start(vec![admin.clone()]);
    load.advance(20);
    from.cli(&["backup", file, "--token", SECRET]).exits(0);
    load.finish().assert_no_failure();
    from.cli(&["token", "revoke", "app", "--token", SECRET])
        .exits(0);

    to.cli(&["restore", file])
        .exits(0)
        .says("Restored 1 libraries");
    for path in paths
        .into_iter()
        .chain(["kv/counted/siblings", "kv/counted/lock"])
    {
        assert_eq!(history(to, path), history(from, path), "{path}");
    }
    assert_eq!(
        (history(to, paths[0]).len(), history(to, paths[3]).len()),
        (3, 6)
    );
    for namespace in ["counted", "aged", "bank"] {
        assert_eq!(export(to, namespace), export(from, namespace));
    }
    let settings = |node: &Node| node.fetch("/v1/namespaces").is(200).json();
    assert_eq!(settings(to), settings(from));

    to.cli(&["restore", file, "--overwrite"]).exits(0);
    assert_eq!(history(to, paths[0]), history(from, paths[0]));

    // A key that was deleted gets its past back. One that has gone on keeps its own.
    to.send("DELETE", "/v1/kv/aged/k", &[], b"").is(204);
    to.send("PUT", "/v1/kv/counted/k", &[], b"later").is(204);
    let gone_on = history(to, paths[0]);
    let again = to.cli(&["restore", file, "--json"]).exits(0).json();
    assert_eq!(
        (&again["written"], &again["versions"]),
        (&json!(1), &json!(5))
    );
    assert_eq!(
        (history(to, paths[0]), history(to, paths[2])),
        (gone_on, history(from, paths[2]))
    );

    to.cli(&["token", "create", "app"]).exits(0);
    let with_tokens = ["restore", file, "--with-tokens", "--token", SECRET];
    to.cli(&with_tokens)
        .exits(3)
        .says("another token named app");
    to.cli(&["token", "revoke", "app", "--token", SECRET])
        .exits(0);
    to.cli(&with_tokens).exits(0).says("Restored 1 tokens");
    let mut application = to.redis();
    assert_eq!(application.say(&format!("AUTH {}", token.trim())), "OK");
    assert_eq!(
        application.say("XREADGROUP GROUP workers w STREAMS app:events >"),
        "app:events 1-1 a b"
    );
    assert_eq!(application.say("FCALL answer 0"), "42");
    assert!(application.say("GET other").starts_with("-NOPERM"));
}

#[test]
fn a_namespace_is_restored_under_another_name_with_other_settings() {
    let cluster = Cluster::start(1, "sled");
    let node = &cluster[0];
    node.cli(&[
        "namespace",
        "create",
        "shop",
        "--history",
        "5",
        "--ttl",
        "3650d",
    ])
    .exits(0);
    stock(node, "shop");
    write_versions(node, "kv/shop/k");
    let path = cluster.path().join("shop.backup");
    let file = path.to_str().unwrap();
    let restore =
        |flags: &[&str]| node.cli(&[&["restore", file, "--namespace", "shop"], flags].concat());
    node.cli(&["backup", file, "--namespace", "shop"]).exits(0);

    node.cli(&["restore", file, "--as", "other"])
        .exits(2)
        .says("--namespace");
    node.cli(&["restore", file, "--with-tokens"])
        .exits(3)
        .says("has no tokens");
    restore(&["--as", "short", "--history", "2"]).exits(0);
    assert_eq!(history(node, "kv/short/k"), history(node, "kv/shop/k")[..2]);
    assert_eq!(export(node, "short"), export(node, "shop"));
    // As an interrupted restore leaves them.
    node.cli(&["namespace", "create", "half"]).exits(0);
    for place in ["/v1/kv/half/siblings", "/v1/maps/half/map/both"] {
        node.send("PUT", place, &[], b"a").is(204);
        restore(&["--as", "half"]).exits(0);
        assert_eq!(node.fetch(place).siblings(), ["a", "b"]);
        node.send("DELETE", "/v1/maps/half/map", &[], b"").is(204);
    }
    restore(&["--as", "strict", "--transactions"])
        .exits(3)
        .says("siblings");
    node.fetch("/v1/namespaces/strict").is(404);

    for merged in ["kv/shop/siblings", "maps/shop/map/both"] {
        node.send("PUT", &format!("/v1/{merged}"), &[], b"merged")
            .is(204);
    }
    node.cli(&["backup", file, "--namespace", "shop"]).exits(0);
    restore(&["--as", "strict", "--transactions"])
        .exits(0)
        .says("keeps no history");
    assert_eq!(export(node, "strict"), export(node, "shop"));
    let settings = node.fetch("/v1/namespaces/strict").is(200).json();
    let of_shop = node.fetch("/v1/namespaces/shop").is(200).json();
    assert_eq!(
        (&settings["transactions"], &settings["ttl"]),
        (&json!(true), &of_shop["ttl"])
    );
}

#[test]
fn a_restore_names_what_it_cannot_vouch_for() {
    let mut cluster = Cluster::start(2, "sled");
    cluster[0]
        .json("POST", "/v1/counters/default/visits", json!({"by": 7}))
        .is(200);
    // Each node creates the key while the other is away.
    cluster[1].stop();
    cluster[0]
        .send("PUT", "/v1/kv/default/both?r=1&w=1", &[], b"plain")
        .is(204);
    cluster[0].stop();
    cluster[1].restart();
    let field = "/v1/maps/default/both/f?r=1&w=1";
    eventually("the other node takes the field", || {
        let answer = cluster[1].send("PUT", field, &[], b"field");
        ensure(answer.status == 204, answer)
    });
    cluster[0].restart();
    cluster.settle();
    let path = cluster.path().join("all.backup");
    let file = path.to_str().unwrap();
    cluster[0].cli(&["backup", file]).exits(0);

    let mut target = Cluster::start(3, "fjall");
    target[2].stop();
    let node = &target[0];
    for flags in [&[][..], &["--overwrite"]] {
        let outcome = node.cli(&[&["restore", file], flags].concat()).exits(3);
        let outcome = outcome.says("\"both\" in default was created as a Value and as a Map");
        if flags.is_empty() {
            outcome.says("may count twice");
        }
        assert_eq!(node.fetch("/v1/kv/default/both").is(200).text(), "plain");
        let visits = node.fetch("/v1/counters/default/visits").is(200).json();
        assert_eq!(visits["value"], 7);
    }
}

#[test]
fn a_restore_takes_nothing_away_unsaid() {
    let cluster = Cluster::start(1, "sled");
    let node = &cluster[0];
    let path = cluster.path().join("all.backup");
    let file = path.to_str().unwrap();
    let mut redis = node.redis();
    node.cli(&["namespace", "create", "pages"]).exits(0);
    node.send("PUT", "/v1/kv/pages/k", &[], b"v").is(204);
    for command in [
        "SET value old EX 6",
        "HSET map f old",
        "HEXPIRE map 6 FIELDS 1 f",
    ] {
        assert!(!redis.say(command).starts_with('-'), "{command}");
    }
    let backed_up = node.cli(&["backup", file, "--json"]).exits(0).json();
    assert_eq!(backed_up["keys"], 3);

    // What has expired in the backup replaces nothing.
    eventually("both have expired", || {
        let count = redis.say("EXISTS value map");
        ensure(count == "0", count)
    });
    redis.say("HSET value g new");
    redis.say("HSET map g new");
    node.json("PUT", "/v1/namespaces/pages", json!({"history": 5}))
        .is(200);
    node.cli(&["restore", file, "--overwrite"])
        .exits(0)
        .says("\"pages\" has the backup's settings now");
    assert_eq!(redis.say("EXISTS value map"), "2");

    node.send("DELETE", "/v1/namespaces/pages", &[], b"")
        .is(204);
    node.cli(&["namespace", "create", "pages", "--storage", "memory"])
        .exits(0);
    node.cli(&["restore", file])
        .exits(2)
        .says("cannot be restored into");
    node.fetch("/v1/kv/pages/k").is(404);

    // A token that may not change the settings restores its keys.
    redis.say("SET app:k v");
    let token = node
        .cli(&["token", "create", "app", "--prefix", "app:"])
        .exits(0)
        .text();
    let as_app = ["--namespace", "default", "--token", token.trim()];
    node.cli(&[&["backup", file], &as_app[..]].concat())
        .exits(0);
    let admin = node.with_token(SECRET);
    admin
        .json("PUT", "/v1/namespaces/default", json!({"history": 5}))
        .is(200);
    admin
        .send("DELETE", "/v1/kv/default/app:k", &[], b"")
        .is(204);
    node.cli(&[&["restore", file], &as_app[..]].concat())
        .exits(0)
        .says("keeps its own settings");
    admin.fetch("/v1/kv/default/app:k").is(200);
}
