//! What earlier releases stored. `tests/formats` is never rewritten: a new format adds files beside it.

use std::fs;
use std::path::Path;
use std::process::Command;

use serde_json::Value;

use crate::common::{Cluster, Node, SECRET, ensure, eventually};
use crate::transfer::export;

/// `default` is in the engine, and `logged` in the log alone.
const STORED: &str = concat!(env!("CARGO_MANIFEST_DIR"), "/tests/formats/1");

/// A data directory in which release 1 left fields without a key, as [`store_orphans`] made it.
const ORPHANS: &str = concat!(
    env!("CARGO_MANIFEST_DIR"),
    "/tests/formats/1-orphans/fjall.tar.xz"
);

/// What release 1 gave out for the data directories in [`STORED`]. A line is `ENGINE KIND PATH TEXT`: a
/// `GET` of the path was answered with that context, ETag or cursor.
const GIVEN_OUT: &str = include_str!("../formats/1-wire/stored-contexts.txt");

on_both_engines!(
    a_stored_data_directory_opens_whole,
    contexts_and_cursors_of_release_1_still_work
);

fn expected() -> String {
    fs::read_to_string(format!("{STORED}/content.jsonl")).unwrap()
}

fn tar(arguments: &[&str], dir: &Path) {
    assert!(
        Command::new("tar")
            .args(arguments)
            .current_dir(dir)
            .status()
            .unwrap()
            .success()
    );
}

/// A cluster of one node, which runs on a copy of the stored data directory.
fn open_stored(engine: &'static str) -> Cluster {
    open_archive(&format!("{STORED}/{engine}.tar.xz"), engine)
}

pub fn open_archive(archive: &str, engine: &'static str) -> Cluster {
    let mut cluster = Cluster::empty(engine);
    tar(&["-xJf", archive], cluster.path());
    let mut node = Node::new("n0", cluster.path().join("node-0"));
    node.launch(node.command().env("RINGKV_SECRET", SECRET));
    node.await_ready();
    cluster.nodes.push(node);
    cluster
}

fn a_stored_data_directory_opens_whole(engine: &'static str) {
    let cluster = open_stored(engine);
    let node = &cluster[0];
    assert_eq!(
        [export(node, "default"), export(node, "logged")],
        [expected(), expected()]
    );
    assert_eq!(
        node.fetch("/v1/kv/logged/siblings?history=true").json()["items"]
            .as_array()
            .unwrap()
            .len(),
        2
    );
    node.key(
        "PUT",
        "lock",
        &[("if-match", node.get("lock").header("etag"))],
        b"next",
    )
    .is(204);
}

fn contexts_and_cursors_of_release_1_still_work(engine: &'static str) {
    let cluster = open_stored(engine);
    let node = &cluster[0];

    let lines = Vec::from_iter(GIVEN_OUT.lines().filter(|line| line.starts_with(engine)));
    assert_eq!(lines.len(), 16);
    for line in lines {
        match Vec::from_iter(line.split(' '))[..] {
            [_, "context", path, context] => {
                assert_context_replaces_its_versions(node, path, context)
            }
            [_, "etag", path, etag] => assert_etag_matches_once(node, path, etag),
            [_, "cursor", path, cursor] => assert_cursor_gives_second_page(node, path, cursor),
            _ => panic!("a malformed line: {line}"),
        }
    }
}

/// The context covers the stored versions and no later one, so two writes with it leave just those two.
fn assert_context_replaces_its_versions(node: &Node, path: &str, context: &str) {
    for value in ["left", "right"] {
        node.send(
            "PUT",
            path,
            &[("ringkv-context", context)],
            value.as_bytes(),
        )
        .is(204);
    }
    assert_eq!(
        node.fetch(path).is(300).siblings(),
        ["left", "right"],
        "{path}"
    );
}

fn assert_etag_matches_once(node: &Node, path: &str, etag: &str) {
    for status in [204, 412] {
        node.send("PUT", path, &[("if-match", etag)], b"next")
            .is(status);
    }
}

fn assert_cursor_gives_second_page(node: &Node, path: &str, cursor: &str) {
    let page_after = |cursor: &str| -> Value {
        node.fetch(&format!("{path}&cursor={cursor}"))
            .is(200)
            .json()
    };
    let first = node.fetch(path).is(200).json();
    let second = page_after(first["cursor"].as_str().unwrap());

    assert_ne!(second["items"][0], Value::Null, "{path}");
    assert_ne!(second["items"], first["items"], "{path}");
    assert_eq!(page_after(cursor)["items"], second["items"], "{path}");
}

#[test]
fn a_stored_backup_restores_whole() {
    let cluster = Cluster::start(1, "sled");
    cluster[0]
        .cli(&["restore", &format!("{STORED}/all.backup")])
        .exits(0);
    assert_eq!(
        [
            export(&cluster[0], "default"),
            export(&cluster[0], "logged")
        ],
        [expected(), expected()]
    );
}

/// Stops the cluster's one node, and packs its data directory.
pub fn store_directory(cluster: &mut Cluster, archive: &str) {
    cluster[0].stop();
    tar(
        &[
            "-cJSf",
            archive,
            "--exclude=reserve",
            "--exclude=secret",
            "--owner=0",
            "--group=0",
            "node-0",
        ],
        cluster.path(),
    );
}

#[test]
fn fields_that_release_1_left_without_a_key_are_listed_backed_up_and_deleted() {
    let cluster = open_archive(ORPHANS, "fjall");
    let mut redis = cluster[0].redis();
    assert_eq!(redis.say("HGET first f"), "kept");
    eventually("the maps are listed", || {
        let listed = redis.say("EXISTS first second") + " " + &redis.say("DBSIZE");
        ensure(listed == "2 2", listed)
    });

    let backup = cluster.path().join("all.backup");
    let backup = backup.to_str().unwrap();
    cluster[0].cli(&["backup", backup]).exits(0);
    assert_eq!(redis.say("DEL first"), "1");
    assert_eq!(redis.say("FLUSHALL"), "OK");
    assert_eq!(redis.say("HGET first f"), "nil");
    assert_eq!(redis.say("HGET second f"), "nil");

    cluster[0].cli(&["restore", backup]).exits(0);
    assert_eq!(redis.say("HGET first f"), "kept");
    assert_eq!(redis.say("HGET second f"), "kept");
}

/// In release 1, a conditional touch of a field does not renew its map's marker.
#[test]
#[ignore = "writes a stored directory, with release 1 as RINGKV_BINARY"]
fn store_orphans() {
    let mut cluster = Cluster::start(1, "fjall");
    let node = &cluster[0];
    for key in ["first", "second"] {
        let field = format!("/v1/maps/default/{key}/f");
        node.send("PUT", &format!("{field}?ttl=2s"), &[], b"kept")
            .is(204);
    }
    node.json(
        "PUT",
        "/v1/namespaces/default",
        serde_json::json!({"ttl": "2s"}),
    )
    .is(200);
    for key in ["first", "second"] {
        let field = format!("/v1/maps/default/{key}/f");
        node.send("PATCH", &field, &[("if-match", "*")], br#"{"ttl": "none"}"#)
            .is(204);
    }
    node.json(
        "PUT",
        "/v1/namespaces/default",
        serde_json::json!({"ttl": "none"}),
    )
    .is(200);

    eventually("the markers are gone", || {
        let heads = [node.locate("first"), node.locate("second")].concat();
        ensure(heads.iter().all(|head| head["versions"] == 0), heads)
    });
    assert_eq!(node.redis().say("HGET first f"), "kept");
    fs::create_dir_all(Path::new(ORPHANS).parent().unwrap()).unwrap();
    store_directory(&mut cluster, ORPHANS);
}
