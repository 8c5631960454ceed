//! The history of values and fields, where it meets expiry.

use serde_json::Value;

use crate::common::{Cluster, Node, ensure, eventually};

/// The values and times of the versions, newest first.
pub fn history(node: &Node, path: &str) -> Vec<(Value, Value)> {
    let page = node
        .fetch(&format!("/v1/{path}?history=true"))
        .is(200)
        .json();
    let versions = page["items"].as_array().unwrap().iter();
    versions
        .map(|it| (it["value"].clone(), it["time"].clone()))
        .collect()
}

#[test]
fn a_renewed_version_stays_in_the_history() {
    let cluster = Cluster::start(1, "fjall");
    let node = &cluster[0];
    node.cli(&["namespace", "create", "kept", "--history", "5"])
        .exits(0);
    let conditional = [("if-match", "*")];
    let cases = [
        ("kv/kept/plain", &[][..]),
        ("kv/kept/conditional", &conditional),
        ("maps/kept/map/plain", &[]),
        ("maps/kept/map/conditional", &conditional),
    ];
    for (path, headers) in cases {
        let url = format!("/v1/{path}");
        node.send("PUT", &url, &[], b"first").is(204);
        node.send("PUT", &format!("{url}?ttl=6s"), headers, b"renewed")
            .is(204);
        node.send("PATCH", &url, headers, br#"{"ttl": "1h"}"#)
            .is(204);
    }
    node.send("PUT", "/v1/kv/kept/timer?ttl=6s", &[], b"")
        .is(204);
    eventually("the first expiry has passed", || {
        let answer = node.fetch("/v1/kv/kept/timer");
        ensure(answer.status == 404, answer)
    });

    for (path, _) in cases {
        let values = || Vec::from_iter(history(node, path).into_iter().map(|it| it.0));
        assert_eq!(values(), ["renewed", "first"], "{path}");
        node.send("PUT", &format!("/v1/{path}"), &[], b"last")
            .is(204);
        assert_eq!(values(), ["last", "renewed", "first"], "{path}");
    }
}
