//! The pairs of features that docs/combinations.md says are refused. Each must be, whichever comes first.

use serde_json::{Value, json};

use crate::common::Cluster;

#[test]
fn settings_that_do_not_go_together_are_refused_by_name() {
    let cluster = Cluster::start(1, "sled");
    let node = &cluster[0];
    let (transactions, cache) = (json!({"transactions": true}), json!({"storage": "memory"}));
    let (large, history) = (json!({"max_value": "1GiB"}), json!({"history": 3}));
    let pairs = [
        (&transactions, &large, "max_value"),
        (&transactions, &history, "history"),
        (&transactions, &cache, "memory"),
        (&cache, &json!({"changes": "1h"}), "feed"),
        (&cache, &large, "16 MiB"),
        (&cache, &history, "history"),
    ];
    let put = |name: &str, settings: &Value| {
        node.json("PUT", &format!("/v1/namespaces/{name}"), settings.clone())
    };
    for (number, (one, other, cause)) in pairs.into_iter().enumerate() {
        let mut both = one.clone();
        let members = other.as_object().unwrap().clone();
        both.as_object_mut().unwrap().extend(members);
        put("both", &both).fails(400, "bad_request", cause);
        for (side, [first, second]) in [[one, other], [other, one]].into_iter().enumerate() {
            let name = format!("pair{number}-{side}");
            put(&name, first).is(200);
            put(&name, second).is(400);
        }
    }

    put("cache", &cache).is(200);
    node.cli(&[
        "index",
        "create",
        "kind",
        "--type",
        "string",
        "--namespace",
        "cache",
    ])
    .exits(3)
    .says("a memory namespace has no indexes");
}
