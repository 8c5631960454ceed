//! Indexes, queries and merge patches, over HTTP and by the command.

use serde_json::{Value, json};

use crate::common::{Cluster, Http, Node, SECRET, ensure, eventually};

const MERGE_PATCH: (&str, &str) = ("Content-Type", "application/merge-patch+json");

on_both_engines!(indexes_follow_a_stale_replica_and_a_join);

fn create_index(node: &Node, name: &str, holds: &str) {
    node.cli(&["index", "create", name, "--type", holds])
        .exits(0);
}

fn ask(http: &Http, query: Value) -> Value {
    http.json("POST", "/v1/query/default?timeout=60s", query)
        .is(200)
        .json()
}

/// Of all pages.
fn keys(http: &Http, mut query: Value) -> String {
    let mut keys = Vec::new();
    loop {
        let page = ask(http, query.clone());
        keys.extend(
            page["items"]
                .as_array()
                .unwrap()
                .iter()
                .map(|it| it["key"].as_str().unwrap().to_owned()),
        );
        query["cursor"] = page["cursor"].clone();
        if query["cursor"].is_null() {
            return keys.join(" ");
        }
    }
}

fn stock_shop(node: &Node) {
    node.put(
        "p1",
        r#"{"kind": "tea", "price": 9.5, "title": "Thé vert"}"#,
    )
    .is(204);
    node.put("p2", r#"{"kind": ["tea", "gift"], "price": "12"}"#)
        .is(204);
    node.put("p3", r#"{"kind": "tea"}"#).is(204);
    node.put("p4", "no JSON").is(204);
    assert_eq!(
        node.redis()
            .say("HSET p5 kind tea price 3 title 静岡の緑茶"),
        "3"
    );
    for (name, holds) in [("kind", "string"), ("price", "number"), ("title", "text")] {
        create_index(node, name, holds);
    }
}

fn indexes_follow_a_stale_replica_and_a_join(engine: &'static str) {
    let mut cluster = Cluster::start(3, engine);
    stock_shop(&cluster[0]);
    let teas = json!({"where": {"kind": "tea"}, "order_by": "price", "limit": 1});
    assert_eq!(keys(&cluster[1], teas.clone()), "p5 p1 p2 p3");

    cluster[2].kill();
    cluster[0].await_death_of(&cluster[2].name);
    cluster[0]
        .put("p1", r#"{"kind": "pot", "price": 1}"#)
        .is(204);
    cluster[0]
        .put("p6", r#"{"kind": "tea", "price": 4}"#)
        .is(204);
    cluster[0].delete("p2").is(204);
    cluster[2].restart();
    cluster[2].await_ready();
    assert_eq!(keys(&cluster[2], teas.clone()), "p5 p6 p3");

    let joiner = cluster.join(&[]);
    cluster.settle();
    cluster[joiner]
        .cli(&["index", "create", "kind", "--type", "string"])
        .exits(0);
    create_index(&cluster[joiner], "price", "number");
    cluster[0].kill();
    assert_eq!(keys(&cluster[joiner], teas), "p5 p6 p3");
}

#[test]
fn both_kinds_of_namespace_give_the_same_answers() {
    for flags in [&[][..], &["--transactions"]] {
        let mut cluster = Cluster::empty("sled");
        cluster.launch("n1", flags);
        cluster.settle();
        let node = &cluster[0];
        stock_shop(node);
        // So many fields that a transactional map is a tree of several records.
        let fields = String::from_iter((0..300).map(|it| format!(" field{it} value{it}")));
        node.redis().say(&format!("HSET p5{fields}"));

        assert_eq!(
            keys(node, json!({"where": {"price": {"gt": 3, "lte": 12}}})),
            "p1 p2"
        );
        assert_eq!(
            keys(
                node,
                json!({"where": {"kind": "tea"}, "order_by": "price", "reverse": true})
            ),
            "p2 p1 p5 p3"
        );
        assert_eq!(
            keys(
                node,
                json!({"where": {"title": {"match": "緑茶"}, "kind": {"prefix": "te"}}})
            ),
            "p5"
        );
        let totals = json!({"aggregate": {"sum": "price", "max": "price"}, "group_by": "kind"});
        let groups = json!([
            {"group": "gift", "count": 1, "sum": 12, "max": 12},
            {"group": "tea", "count": 4, "sum": 24.5, "max": 12},
            {"group": null, "count": 1, "sum": 0, "max": null},
        ]);
        assert_eq!(ask(node, totals)["groups"], groups);
        let status = node.fetch("/v1/indexes/default/price").is(200).json();
        assert_eq!(
            (&status["ready"], &status["unindexed"]),
            (&json!(true), &json!(1))
        );

        node.key(
            "PATCH",
            "p1",
            &[MERGE_PATCH],
            br#"{"price": 2, "title": null}"#,
        )
        .is(204);
        assert_eq!(node.get("p1").text(), r#"{"kind":"tea","price":2}"#);
        node.key("PATCH", "p4", &[MERGE_PATCH], b"{}")
            .fails(409, "wrong_type", "not JSON");
        node.key(
            "PATCH",
            "p1",
            &[MERGE_PATCH, ("If-Match", "\"0-0\"")],
            b"{}",
        )
        .is(412);
        node.redis().say("HDEL p5 price");
        assert_eq!(keys(node, json!({"where": {"price": {"lt": 5}}})), "p1");

        assert_eq!(node.redis().say("FLUSHDB"), "OK");
        assert_eq!(
            ask(
                node,
                json!({"where": {"kind": "tea"}, "aggregate": {"count": true}})
            ),
            json!({"count": 0})
        );
    }
}

#[test]
fn siblings_expiry_and_oversized_documents() {
    let cluster = Cluster::start(1, "sled");
    let node = &cluster[0];
    create_index(node, "a", "number");
    create_index(node, "b", "number");
    let context = node.get("both").context();
    node.put_after(&context, "both", r#"{"a": 1, "b": 2}"#)
        .is(204);
    node.put_after(&context, "both", r#"{"a": 2, "b": 1}"#)
        .is(204);
    node.put("many", json!({"a": Vec::from_iter(2..60_000)}).to_string())
        .is(204);
    node.put("brief?ttl=1ms", r#"{"a": 1}"#).is(204);

    eventually("it has expired", || {
        let found = keys(node, json!({"where": {"a": {"gte": 1}}, "limit": 1}));
        ensure(found == "both many", found)
    });
    assert_eq!(keys(node, json!({"where": {"a": 1, "b": 1}})), "");
    assert_eq!(keys(node, json!({"where": {"a": 59_999}})), "many");
    let totals = ask(
        node,
        json!({"where": {"b": {"gte": 1}}, "aggregate": {"sum": "a"}}),
    );
    assert_eq!(totals, json!({"count": 1, "sum": 2}));
}

#[test]
fn prefixes_of_indexes_and_of_queries() {
    let cluster = Cluster::start(1, "sled");
    let node = &cluster[0];
    for (name, prefix) in [("price", "product:"), ("total", "order:")] {
        node.cli(&[
            "index", "create", name, "--type", "number", "--prefix", prefix,
        ])
        .exits(0);
    }
    let large = json!({"total": 3, "notes": "n".repeat(200_000)}).to_string();
    for (key, value) in [
        ("product:1", r#"{"price": 5}"#),
        ("order:1", r#"{"total": 3}"#),
        ("order:2", &large),
        ("other", &large),
    ] {
        node.put(key, value).is(204);
    }

    let of_both = json!({"aggregate": {"sum": "total", "max": "price"}});
    assert_eq!(ask(node, of_both), json!({"count": 3, "sum": 6, "max": 5}));
    let outside = json!({"aggregate": {"sum": "price"}, "prefix": "order:"});
    assert_eq!(ask(node, outside), json!({"count": 0, "sum": 0}));
    assert_eq!(
        keys(
            node,
            json!({"where": {"total": 3}, "limit": 1, "reverse": true})
        ),
        "order:2 order:1"
    );
    assert_eq!(
        keys(
            node,
            json!({"where": {"total": {"in": [2, 3]}}, "prefix": "order:2"})
        ),
        "order:2"
    );
}

#[test]
fn what_cannot_be_answered_is_refused_with_its_cause() {
    let cluster = Cluster::start(1, "sled");
    let node = &cluster[0];
    stock_shop(node);
    let cursor = ask(node, json!({"where": {"kind": "tea"}, "limit": 1}))["cursor"].clone();
    let refusals = [
        (
            json!({"where": {"weight": {"gt": 1}}}),
            "index_needed",
            "index create weight --path '$.weight' --type number",
        ),
        (
            json!({"where": {"price": "cheap"}}),
            "bad_request",
            "not a number",
        ),
        (
            json!({"where": {"price": {"lt": null}}}),
            "bad_request",
            "only strings and numbers",
        ),
        (
            json!({"where": {"price": {"$lt": 1}}}),
            "bad_request",
            "unknown field",
        ),
        (
            json!({"where": {"kind": {"match": "tea"}}}),
            "bad_request",
            "type text",
        ),
        (
            json!({"where": {"title": {"match": "?!"}}}),
            "bad_request",
            "0 words",
        ),
        (json!({"order_by": "title"}), "bad_request", "cannot use"),
        (
            json!({"aggregate": {"sum": "kind"}}),
            "bad_request",
            "cannot use",
        ),
        (
            json!({"aggregate": {}, "limit": 1}),
            "bad_request",
            "takes no",
        ),
        (json!({}), "bad_request", "needs a condition"),
        (
            json!({"where": {"kind": "gift"}, "cursor": cursor}),
            "bad_cursor",
            "another listing",
        ),
    ];
    for (query, code, detail) in refusals {
        node.json("POST", "/v1/query/default", query)
            .fails(400, code, detail);
    }
    let define = |body| node.json("PUT", "/v1/indexes/default/kind", body);
    define(json!({"path": "kind", "type": "string"})).fails(
        400,
        "bad_request",
        "does not begin with $",
    );
    define(json!({"path": "$.other", "type": "string"})).fails(409, "refused", "drop it first");
    node.send("DELETE", "/v1/indexes/default/kind", &[], b"")
        .is(204);
    node.fetch("/v1/indexes/default/kind")
        .fails(404, "unknown_index", "kind");
}

#[test]
fn the_command_queries_and_a_backup_keeps_the_indexes() {
    let (cluster, other) = (Cluster::start(1, "sled"), Cluster::start(1, "sled"));
    let node = &cluster[0];
    stock_shop(node);
    let query = |node: &Node, arguments: &[&str]| {
        node.cli(&[&["query"], arguments].concat()).exits(0).text()
    };
    node.cli(&["patch", "p3", r#"{"price": 20}"#]).exits(0);
    assert_eq!(
        query(
            node,
            &[
                "kind|=tea,pot",
                "price >= 5",
                "price<21",
                "--order-by",
                "price",
                "--reverse"
            ]
        ),
        "p3\np2\np1\n"
    );
    assert_eq!(query(node, &["title~THE", "--count"]), "1\n");
    assert!(
        query(node, &["--avg", "price", "--group-by", "kind"]).contains("tea    4      11.125")
    );
    node.cli(&["query", "price"]).exits(2).says("Quote it");

    let file = cluster.path().join("all.backup");
    node.cli(&["backup", file.to_str().unwrap()]).exits(0);
    other[0]
        .cli(&["restore", file.to_str().unwrap()])
        .exits(0)
        .says("3 indexes");
    create_index(&other[0], "title", "text");
    assert_eq!(query(&other[0], &["title~茶"]), "p5\n");
}

#[test]
fn a_limited_token_finds_only_what_it_may_read() {
    let cluster = Cluster::start(1, "sled");
    let node = &cluster[0];
    stock_shop(node);
    let holder = |name, limit: [&str; 2]| {
        let created =
            node.cli(&[&["token", "create", name, "--token", SECRET], &limit[..]].concat());
        node.with_token(created.exits(0).text().trim())
    };
    let teas = json!({"where": {"kind": "tea"}, "limit": 1});

    let tenant = holder("tenant", ["--prefix", "p2"]);
    assert_eq!(keys(&tenant, teas.clone()), "p2");
    assert_eq!(
        ask(&tenant, json!({"aggregate": {"sum": "price"}})),
        json!({"count": 1, "sum": 12})
    );
    assert!(tenant.fetch("/v1/indexes/default/price").is(200).json()["unindexed"].is_null());

    let family = holder("family", ["--family", "kind"]);
    assert_eq!(keys(&family, teas), "p5");
    family
        .json(
            "POST",
            "/v1/query/default",
            json!({"aggregate": {"sum": "price"}}),
        )
        .is(403);
}
