//! Commands that change an expiry, or must leave it as it is.

use serde_json::json;

use crate::common::Cluster;

#[test]
fn a_field_does_not_take_over_the_expiry_of_its_hash() {
    let cluster = Cluster::start(1, "sled");
    let node = &cluster[0];
    node.json("PUT", "/v1/namespaces/bank", json!({"transactions": true}))
        .is(201);
    for namespace in ["default", "bank"] {
        let mut redis = node.redis();
        assert_eq!(redis.say(&format!("SELECT {namespace}")), "OK");
        assert_eq!(redis.say("HSET h f 1"), "1");
        assert_eq!(redis.say("EXPIRE h 1000"), "1");
        assert_eq!(redis.say("HINCRBYFLOAT h f 0.5"), "1.5");
        assert_eq!(redis.say("PERSIST h"), "1");
        assert_eq!(redis.say("HTTL h FIELDS 1 f"), "[-1]", "{namespace}");
    }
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
