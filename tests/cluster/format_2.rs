//! Data directories and a backup of format 2, with every feature in them.

use std::fs;
use std::process::Command;

use serde_json::json;
use xxhash_rust::xxh3::xxh3_64;

use crate::common::{Cluster, Node, SECRET, ensure, eventually};
use crate::formats::{open_archive, store_directory};
use crate::transfer::stock;

const STORED: &str = concat!(env!("CARGO_MANIFEST_DIR"), "/tests/formats/2");
const FILM: &str = "/v1/kv/shop/my:film";
/// Those whose exports are in `content.jsonl`.
const EXPORTED: [&str; 4] = ["default", "bank", "flushed", "cache"];

on_both_engines!(a_stored_data_directory_opens_whole);

/// It repeats too far apart for LZ4 to pack it. xz does.
fn film() -> Vec<u8> {
    let words = (0..17 << 17).map(|at: u64| xxh3_64(&(at % (1 << 14)).to_le_bytes()));
    Vec::from_iter(words.flat_map(u64::to_le_bytes))
}

fn admin(node: &Node, arguments: &[&str]) -> String {
    let arguments = [arguments, &["--token", SECRET]].concat();
    node.cli(&arguments).exits(0).text()
}

fn exports(node: &Node) -> String {
    String::from_iter(EXPORTED.map(|name| admin(node, &["export", "--namespace", name])))
}

/// The token and the feed's cursor that were given out for that engine's directory.
fn given_out(engine: &str) -> [String; 2] {
    let text = fs::read_to_string(format!("{STORED}/{engine}.txt")).unwrap();
    let lines = Vec::from_iter(text.lines().map(String::from));
    lines.try_into().unwrap()
}

/// All that a backup holds too.
fn assert_holds_everything(node: &Node, token: &str) {
    let content = fs::read_to_string(format!("{STORED}/content.jsonl")).unwrap();
    assert_eq!(exports(node), content);
    let namespaces = fs::read_to_string(format!("{STORED}/namespaces.json")).unwrap();
    let listed = node.with_token(SECRET).fetch("/v1/namespaces");
    assert_eq!(listed.is(200).text(), namespaces);

    let tenant = node.with_token(token);
    tenant.fetch("/v1/kv/shop/other").is(403);
    assert!(tenant.fetch(FILM).is(200).body == film());
    let history = tenant.fetch("/v1/kv/shop/my:tea?history=true").json();
    assert_eq!(history["items"][1]["value"], r#"{"price": 5}"#);
    eventually("the index finds the document", || {
        let found = tenant.json("POST", "/v1/query/shop", json!({"where": {"price": 7}}));
        ensure(found.json()["items"][0]["key"] == "my:tea", found)
    });

    let mut redis = node.redis();
    assert_eq!(redis.say(&format!("AUTH {SECRET}")), "OK");
    assert_eq!(redis.say("FCALL answer 0"), "42");
    let undelivered = redis.say("XREADGROUP GROUP workers w STREAMS events >");
    assert_eq!(undelivered, "events 1-2 c d");
}

fn a_stored_data_directory_opens_whole(engine: &'static str) {
    let cluster = open_archive(&format!("{STORED}/{engine}.tar.xz"), engine);
    let [token, cursor] = given_out(engine);
    assert_holds_everything(&cluster[0], &token);

    let node = cluster[0].with_token(SECRET);
    let changes = node.fetch(&format!("/v1/changes/shop?cursor={cursor}"));
    assert!(changes.is(200).text().contains("my:tea"));
    assert_eq!(node.status()["nodes"][0]["region"], "eu");
    node.json("POST", "/v1/counters/bank/balance", json!({"by": 1}))
        .is(200);
}

#[test]
fn a_stored_backup_restores_whole() {
    let cluster = Cluster::start(1, "sled");
    let backup = cluster.path().join("all.backup");
    let unpack = ["-dc", &format!("{STORED}/all.backup.xz")];
    let unpacked = Command::new("xz").args(unpack).output().unwrap();
    fs::write(&backup, unpacked.stdout).unwrap();
    admin(
        &cluster[0],
        &["restore", backup.to_str().unwrap(), "--with-tokens"],
    );
    assert_holds_everything(&cluster[0], &given_out("fjall")[0]);
}

#[test]
#[ignore = "writes tests/formats/2, which must not change once it is released"]
fn store_this_format() {
    fs::create_dir_all(STORED).unwrap();
    let write = |name: &str, text: String| fs::write(format!("{STORED}/{name}"), text).unwrap();
    for engine in ["sled", "fjall"] {
        let mut cluster = Cluster::empty(engine);
        cluster.launch("n0", &["--region", "eu", "--partitions", "16"]);
        cluster.settle();
        let node = &cluster[0];
        let cursor = stock_everything(node);
        let token = admin(node, &["token", "create", "tenant", "--prefix", "my:"]);

        write(
            &format!("{engine}.txt"),
            format!("{}\n{cursor}\n", token.trim()),
        );
        write("content.jsonl", exports(node));
        write(
            "namespaces.json",
            node.with_token(SECRET).fetch("/v1/namespaces").text(),
        );
        let backup = format!("{STORED}/all.backup");
        admin(node, &["backup", &backup]);
        assert!(
            Command::new("xz")
                .args(["-f", &backup])
                .status()
                .unwrap()
                .success()
        );
        store_directory(&mut cluster, &format!("{STORED}/{engine}.tar.xz"));
    }
}

/// Returns a cursor of the feed from before its changes.
fn stock_everything(node: &Node) -> String {
    let shop = json!({"max_value": "1GiB", "history": 3, "changes": "365d"});
    for (name, settings) in [
        ("shop", shop),
        ("bank", json!({"transactions": true})),
        ("flushed", json!({})),
        ("cache", json!({"storage": "memory"})),
    ] {
        node.json("PUT", &format!("/v1/namespaces/{name}"), settings)
            .is(200);
    }
    let feed = node.fetch("/v1/changes/shop").is(200).json();
    admin(
        node,
        &[
            "index",
            "create",
            "price",
            "--type",
            "number",
            "--namespace",
            "shop",
        ],
    );
    stock(node, "default");
    stock(node, "flushed");

    let members = Vec::from_iter((0..300).map(|it| it.to_string())).join(" ");
    let mut redis = node.redis();
    for command in [
        "FUNCTION LOAD \"#!lua name=l\\nredis.register_function('answer', function() return 42 end)\"",
        "XADD events 1-1 a b",
        "XGROUP CREATE events workers $",
        "XADD events 1-2 c d",
        // A range tombstone, and what it spares.
        &format!("SADD emptied {members}"),
        "DEL emptied",
        "SADD emptied later",
        "SELECT flushed",
        "FLUSHDB",
        "SET later 1",
        "SELECT bank",
        "HSET account owner ada",
        "SADD cards visa",
        "RPUSH journal opened",
        "ZADD ranks 1.5 ada",
        "SET note x EXAT 4102444800",
    ] {
        assert!(!redis.say(command).starts_with('-'), "{command}");
    }
    // The counter's delete leaves an offset.
    node.send("DELETE", "/v1/counters/default/counter", &[], b"")
        .is(204);
    for counter in ["default/counter", "bank/balance"] {
        node.json("POST", &format!("/v1/counters/{counter}"), json!({"by": 7}))
            .is(200);
    }

    // Its chunks take all the above into the engine. What follows is in the log alone.
    node.send("PUT", FILM, &[], &film()).is(204);
    for document in [r#"{"price": 5}"#, r#"{"price": 7}"#] {
        node.send("PUT", "/v1/kv/shop/my:tea", &[], document.as_bytes())
            .is(204);
    }
    feed["cursor"].as_str().unwrap().to_owned()
}
