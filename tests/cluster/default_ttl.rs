//! Keys that are to outlive their namespace's `ttl`.

use serde_json::json;

use crate::common::Cluster;

#[test]
fn a_persistent_key_stays_so_through_any_node() {
    let cluster = Cluster::start(3, "sled");
    cluster[0]
        .json("PUT", "/v1/namespaces/default", json!({"ttl": "1h"}))
        .is(200);

    // Each key has one proposer, so two of the three nodes forward its conditional writes.
    for index in 0..3 {
        let mut redis = cluster[index].redis();
        let mut expect_persistent = |commands: &[&str], key: &str| {
            for command in commands {
                let reply = redis.say(command);
                assert!(!reply.starts_with('-'), "{command}: {reply}");
            }
            assert_eq!(redis.say(&format!("TTL {key}")), "-1", "{commands:?}");
        };
        expect_persistent(&["SET s 1", "GETEX s PERSIST"], "s");
        expect_persistent(&["INCRBYFLOAT s 0.5"], "s");
        expect_persistent(&["SET s 2 KEEPTTL"], "s");
        expect_persistent(&["RPUSH l 1", "PERSIST l", "RENAME l m"], "m");
        expect_persistent(&["ZADD z 1 a", "PERSIST z", "COPY z y REPLACE"], "y");
        expect_persistent(
            &["HSET h f 1", "PERSIST h", "HSETEX h KEEPTTL FIELDS 1 f 2"],
            "h",
        );
    }
}
