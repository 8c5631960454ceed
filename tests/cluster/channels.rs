//! Pub/sub across a cluster.

use std::io::Write;

use crate::common::{Cluster, Node, SECRET};

#[test]
fn messages_reach_channels_and_patterns_on_every_node_in_order() {
    let cluster = Cluster::start(3, "sled");
    let [mut publisher, mut by_name, mut by_pattern] = [0, 1, 2].map(|it| cluster[it].redis());
    assert_eq!(by_name.say("SUBSCRIBE news"), "subscribe news 1");
    assert_eq!(by_pattern.say("PSUBSCRIBE n*"), "psubscribe n* 1");
    assert_eq!(publisher.say("PUBSUB NUMSUB news other"), "news 1 other 0");
    assert!(by_name.say("GET k").starts_with("-ERR Can't execute 'get'"));

    let pipeline = String::from_iter((0..100).map(|it| format!("PUBLISH news {it}\r\n")));
    publisher
        .0
        .get_mut()
        .write_all(pipeline.as_bytes())
        .unwrap();
    for number in 0..100 {
        assert_eq!(publisher.reply(), "2");
        assert_eq!(by_name.reply(), format!("message news {number}"));
        assert_eq!(by_pattern.reply(), format!("pmessage n* news {number}"));
    }

    assert_eq!(by_name.say("UNSUBSCRIBE"), "unsubscribe news 0");
    assert_eq!(publisher.say("PUBLISH news last"), "1");
    assert_eq!(by_name.say("GET k"), "nil");
}

#[test]
fn a_transaction_publishes_only_if_it_commits_and_an_expiry_is_announced() {
    let mut cluster = Cluster::empty("sled");
    cluster.launch("n0", &["--transactions"]);
    cluster.join(&[]);
    cluster.settle();
    let (mut writer, mut subscriber) = (cluster[0].redis(), cluster[1].redis());
    subscriber.say("SUBSCRIBE news");
    subscriber.say("SUBSCRIBE __keyevent@0__:expired");
    for command in [
        "WATCH k",
        "SET k 1",
        "MULTI",
        "PUBLISH news aborted",
        "SET k 2",
    ] {
        writer.say(command);
    }
    assert_eq!(writer.say("EXEC"), "nil");
    writer.say(r#"EVAL "redis.call('publish', 'news', redis.call('get', 'k'))" 0"#);
    assert_eq!(subscriber.reply(), "message news 1");

    writer.say("SET brief 1 PX 50");
    assert_eq!(subscriber.reply(), "message __keyevent@0__:expired brief");
    writer.say("SELECT 1");
    subscriber.say("SUBSCRIBE __keyspace@1__:brief");
    writer.say("SET brief 1 PX 50");
    assert_eq!(subscriber.reply(), "message __keyspace@1__:brief expired");
}

#[test]
fn channels_obey_tokens() {
    let mut cluster = Cluster::start(1, "sled");
    cluster[0].token = Some(SECRET);
    let node: &Node = &cluster[0];
    node.cli(&["namespace", "create", "other", "--token", SECRET])
        .exits(0);
    let log_in = |name, access, namespace| {
        let create = [
            "token",
            "create",
            name,
            "--access",
            access,
            "--namespace",
            namespace,
            "--token",
            SECRET,
        ];
        let mut redis = node.redis();
        assert_eq!(
            redis.say(&format!(
                "AUTH {}",
                node.cli(&create).exits(0).text().trim()
            )),
            "OK"
        );
        assert_eq!(redis.say(&format!("SELECT {namespace}")), "OK");
        redis
    };
    let mut reader = log_in("reader", "read", "default");
    let mut writer = log_in("writer", "write", "default");
    let mut stranger = log_in("stranger", "write", "other");
    assert!(reader.say("PUBLISH news a").starts_with("-NOPERM"));
    reader.say("PSUBSCRIBE *");
    assert_eq!(stranger.say("PUBLISH news b"), "0");
    assert_eq!(stranger.say("PUBSUB NUMPAT"), "0");
    assert_eq!(writer.say("PUBLISH news c"), "1");
    assert_eq!(reader.reply(), "pmessage * news c");

    node.cli(&["token", "revoke", "reader", "--token", SECRET])
        .exits(0);
    writer.say("PUBLISH news d");
    assert_eq!(reader.reply(), "closed");
}

#[test]
fn a_subscriber_that_does_not_read_is_dropped() {
    let cluster = Cluster::start(1, "sled");
    let (mut publisher, mut stalled) = (cluster[0].redis(), cluster[0].redis());
    stalled.say("SUBSCRIBE news");
    let payload = "x".repeat(1 << 20);
    let publish = format!(
        "*3\r\n$7\r\nPUBLISH\r\n$4\r\nnews\r\n${}\r\n{payload}",
        payload.len()
    );
    let counted = (0..300)
        .take_while(|_| publisher.say(&publish) == "1")
        .count();
    assert!((31..300).contains(&counted), "{counted} MiB were taken");
    while stalled.reply().ends_with('x') {}
    assert_eq!(stalled.reply(), "closed");
}
