//! What earlier releases stored. `tests/formats` is never rewritten: a new format adds files beside it.

use std::fs;
use std::path::Path;
use std::process::Command;

use crate::common::{Cluster, Node};
use crate::transfer::{export, stock};

const STORED: &str = concat!(env!("CARGO_MANIFEST_DIR"), "/tests/formats/1");

on_both_engines!(a_stored_data_directory_opens_whole);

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

fn a_stored_data_directory_opens_whole(engine: &'static str) {
    let cluster = Cluster::empty(engine);
    tar(
        &["-xJf", &format!("{STORED}/{engine}.tar.xz")],
        cluster.path(),
    );
    let mut node = Node::new("n0", cluster.path().join("node-0"));
    node.launch(node.command().env("RINGKV_SECRET", crate::common::SECRET));
    node.await_ready();
    assert_eq!(
        [export(&node, "default"), export(&node, "logged")],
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

#[test]
#[ignore = "writes the files for a new format"]
fn store_this_format() {
    fs::create_dir_all(STORED).unwrap();
    for engine in ["sled", "fjall"] {
        let mut cluster = Cluster::start(1, engine);
        stock(&cluster[0], "default");
        // These fill the log, so that `default` is in the engine and `logged` in the log alone. The bytes
        // repeat too far apart for LZ4 to pack them (xz does), and the last write deletes them.
        let noise = Vec::from_iter(
            (0..1u64 << 14)
                .flat_map(|at| xxhash_rust::xxh3::xxh3_64(&at.to_le_bytes()).to_le_bytes()),
        );
        (0..330).for_each(|_| _ = cluster[0].put("filler", &noise).is(204));
        cluster[0].delete("filler").is(204);
        cluster[0]
            .cli(&["namespace", "create", "logged", "--history", "3"])
            .exits(0);
        stock(&cluster[0], "logged");
        fs::write(
            format!("{STORED}/content.jsonl"),
            export(&cluster[0], "default"),
        )
        .unwrap();
        cluster[0]
            .cli(&["backup", &format!("{STORED}/all.backup")])
            .exits(0);
        cluster[0].stop();
        tar(
            &[
                "-cJSf",
                &format!("{STORED}/{engine}.tar.xz"),
                "--exclude=reserve",
                "--exclude=secret",
                "--owner=0",
                "--group=0",
                "node-0",
            ],
            cluster.path(),
        );
    }
}
