//! The steps about the cluster's level, which decides whether release 1 can still take part.

use std::collections::BTreeMap;
use std::fs;
use std::path::{Path, PathBuf};
use std::process::{Command, Stdio};
use std::thread::sleep;
use std::time::{Duration, Instant};

use xxhash_rust::xxh3::xxh3_64;

use crate::common::{Node, Running, SECRET, ensure, eventually, run};
use crate::story::{Release, Stop, Story};

/// How long the test watches for something that must not happen.
const WATCH: Duration = Duration::from_secs(5);
const RISES_WITHIN: Duration = Duration::from_secs(30);

/// Every node runs the current release, says who holds the level, and stays at level 1.
pub fn assert_held_by(story: &Story, holder: &str) {
    for node in story.cluster().running() {
        eventually(&format!("{} waits for {holder}", node.name), || {
            let status = node.status();
            ensure(status["waiting"].to_string().contains(holder), status)
        });
    }

    let began = Instant::now();
    while began.elapsed() < WATCH {
        story.advance_load();
        for node in story.cluster().running() {
            assert_eq!(node.status()["level"], 1, "the level of {}", node.name);
        }
    }
}

pub fn await_level_2(story: &Story) {
    let began = Instant::now();
    for node in story.cluster().running() {
        eventually(&format!("{} is at level 2", node.name), || {
            let status = node.status();
            assert!(
                began.elapsed() < RISES_WITHIN,
                "the level is slow to rise: {status:#}"
            );
            ensure(status["level"] == 2, status)
        });
    }
}

/// Release 1 says why it will not start, and leaves the directory as it was for the current release.
pub fn assert_release_1_refuses_directory(story: &mut Story, index: usize) {
    story.stop_node(index, Stop::Graceful);
    let dir = story.cluster()[index].dir.clone();
    let before = checksums(&dir);

    let mut node = Node::new("old", dir.clone());
    node.binary = Release::First.binary();
    let refusal = run(node
        .command()
        .arg("--stop-with-stdin")
        .stdin(Stdio::piped()));
    assert!(matches!(refusal.code, Some(1..)), "{refusal:?}");
    refusal.says("newer than this ringkv's format 1: upgrade ringkv");
    assert_eq!(checksums(&dir), before);

    story.start_node(index, Release::Current, &[]);
}

/// Keeps a copy of a stopped node's data directory.
pub fn copy_directory(story: &Story, index: usize) {
    let cluster = story.cluster();
    let mut copy = Command::new("cp");
    run(copy
        .arg("-a")
        .arg(&cluster[index].dir)
        .arg(cluster.path().join("copy")))
    .exits(0);
}

/// A node that could not hear of the upgrade would serve its old data. It must exit by itself.
pub fn assert_release_1_stops_on_copy(story: &mut Story, index: usize) {
    story.stop_node(index, Stop::Graceful);
    let mut node = Node::new("old", story.cluster().path().join("copy"));
    node.binary = Release::First.binary();
    let mut command = node.command();
    let ending = run(command.arg("--stop-with-stdin").stdin(Stdio::piped()));
    assert!(matches!(ending.code, Some(1..)), "{ending:?}");
    ending.says("this node was removed from its cluster");

    story.start_node(index, Release::Current, &[]);
}

/// The node may give up or go on trying, but it never becomes a member.
pub fn assert_release_1_cannot_join(story: &Story) {
    let cluster = story.cluster();
    let mut node = Node::new("old", cluster.path().join("old"));
    node.binary = Release::First.binary();
    let mut process = Running::start(
        node.command()
            .args([
                "--name",
                "old",
                "--join",
                &cluster.seed(),
                "--stop-with-stdin",
            ])
            .env("RINGKV_SECRET", SECRET)
            .stdin(Stdio::piped()),
    );
    // Without this, a node that failed to start would pass.
    process.await_stdout("\n");

    let began = Instant::now();
    while began.elapsed() < WATCH && !process.has_ended() {
        assert_ne!(node.fetch("/readyz").status, 200, "{}", process.stderr());
        sleep(Duration::from_millis(100));
    }

    for member in cluster.running() {
        let status = member.status();
        let nodes = status["nodes"].as_array().unwrap();
        assert!(nodes.iter().all(|node| node["name"] != "old"), "{status:#}");
    }
}

/// A checksum for each file below `dir`, and `None` for each directory.
fn checksums(dir: &Path) -> BTreeMap<PathBuf, Option<u64>> {
    let mut found = BTreeMap::new();
    for entry in fs::read_dir(dir).unwrap() {
        let path = entry.unwrap().path();
        if path.is_dir() {
            found.extend(checksums(&path));
            found.insert(path, None);
        } else {
            let checksum = xxh3_64(&fs::read(&path).unwrap());
            found.insert(path, Some(checksum));
        }
    }
    found
}
