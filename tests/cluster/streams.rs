//! Backups and exports through pipes and links, and what a restore counts.

use std::fs;
use std::process::Command;

use crate::common::{Cluster, Outcome, Running, THIS_RELEASE, ringkv, run};
use crate::transfer::{export, stock};

/// Runs a line of the shell in the source's directory, with `$FROM` and `$TO` for the two clusters.
#[track_caller]
fn shell(source: &Cluster, target: &Cluster, line: &str) -> Outcome {
    let mut bash = Command::new("bash");
    bash.args(["-e", "-o", "pipefail", "-c", line])
        .current_dir(source.path());
    bash.env("RINGKV", THIS_RELEASE)
        .env("FROM", &source[0].url)
        .env("TO", &target[0].url);
    run(&mut bash)
}

#[test]
fn backups_and_exports_go_where_their_path_leads() {
    let (source, target) = (Cluster::start(1, "sled"), Cluster::start(1, "fjall"));
    stock(&source[0], "default");
    let original = export(&source[0], "default");

    for line in [
        "$RINGKV backup - --url $FROM | $RINGKV restore - --url $TO; test ! -e ./-",
        "$RINGKV restore <($RINGKV backup /dev/stdout --url $FROM) --url $TO",
        "mkfifo pipe; $RINGKV backup pipe --url $FROM & $RINGKV restore pipe --url $TO; wait $!; test -p pipe",
        "mkdir far; ln -s far/backup link; $RINGKV backup link --url $FROM; $RINGKV backup link --url $FROM; test -L link; $RINGKV restore far/backup --url $TO",
        "$RINGKV export pipe --url $FROM & $RINGKV import pipe --url $TO; wait $!",
        "$RINGKV export link --url $FROM; test -L link; $RINGKV import far/backup --url $TO",
    ] {
        assert_eq!(target[0].redis().say("FLUSHDB"), "OK");
        shell(&source, &target, line).exits(0);
        assert_eq!(export(&target[0], "default"), original, "{line}");
    }

    shell(
        &source,
        &target,
        "echo before > log; $RINGKV export /dev/stdout --url $FROM >> log",
    )
    .exits(0);
    assert_eq!(
        fs::read_to_string(source.path().join("log")).unwrap(),
        format!("before\n{original}")
    );
    shell(&source, &target, "$RINGKV backup /dev/full --url $FROM").exits(3);
    shell(&source, &target, "$RINGKV backup - --json --url $FROM").exits(2);
    let cut_short = "$RINGKV backup all --url $FROM; head -c -1 all | $RINGKV restore - --url $TO";
    shell(&source, &target, cut_short)
        .exits(3)
        .says("cut short");
}

#[test]
fn a_restore_counts_a_large_collection_as_one_key() {
    let cluster = Cluster::start(1, "fjall");
    let mut redis = cluster[0].redis();
    // Large enough for several flushes of the writer.
    let value = "v".repeat(1000);
    for first in (0..5000).step_by(50) {
        let fields =
            String::from_iter((first..first + 50).map(|field| format!(" {field} {value}")));
        assert_eq!(redis.say(&format!("HSET hash{fields}")), "50");
    }
    shell(&cluster, &cluster, "$RINGKV backup all --url $FROM").exits(0);
    let restore = || shell(&cluster, &cluster, "$RINGKV restore all --url $TO").exits(0);
    restore().says("Restored 0 keys, and left 1 ");
    assert_eq!(redis.say("HDEL hash 999"), "1");
    restore().says("Restored 1 keys, and left 0 ");
    assert_eq!(redis.say("DEL hash"), "1");
    restore().says("Restored 1 keys, and left 0 ");
}

#[test]
fn a_list_that_is_being_popped_is_copied_without_holes() {
    let cluster = Cluster::start(1, "fjall");
    let mut redis = cluster[0].redis();
    let items = Vec::from_iter((0..6000).map(|item| item.to_string())).join(" ");
    assert_eq!(redis.say(&format!("RPUSH queue {items}")), "6000");

    let file = cluster.path().join("all");
    let mut backup = Running::start(
        ringkv()
            .args(["backup", "--url", &cluster[0].url])
            .arg(&file),
    );
    for _ in (0..3000).take_while(|_| !backup.has_ended()) {
        redis.say("LPOP queue");
    }
    backup.wait().exits(0);
    assert_eq!(redis.say("DEL queue"), "1");
    cluster[0]
        .cli(&["restore", file.to_str().unwrap()])
        .exits(0);
    let restored = redis.say("LRANGE queue 0 -1");
    assert!(restored.ends_with("5999") && items.ends_with(&restored));
}
