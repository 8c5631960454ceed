//! Transactional namespaces, through HTTP, the command line and the Redis protocol.

use serde_json::{Value, json};

use crate::common::{Answer, Cluster, Http};
use crate::faults::during_faults;

fn start(count: usize) -> Cluster {
    let mut cluster = Cluster::empty("sled");
    cluster.launch("n0", &["--transactions"]);
    for _ in 1..count {
        cluster.join(&[]);
    }
    cluster.settle();
    cluster
}

fn txn(http: &Http, body: Value) -> Answer {
    http.json("POST", "/v1/txn/default", body)
}

fn with_key(http: &Http, key: &str, body: &Value) -> Answer {
    let headers = [("Idempotency-Key", key)];
    http.send(
        "POST",
        "/v1/txn/default",
        &headers,
        body.to_string().as_bytes(),
    )
}

fn checkout(order: &str) -> Value {
    json!({
        "if": [{"key": order, "absent": true}],
        "ops": [
            {"op": "add", "key": "stock:tea", "by": -1, "min": 0},
            {"op": "add", "key": "stock:cup", "by": -1, "min": 0},
            {"op": "put", "key": order, "value": "placed"},
        ],
    })
}

#[test]
fn a_checkout_is_all_or_nothing_and_applies_once() {
    let cluster = start(3);
    let [a, b, c] = &cluster.clients()[..] else {
        unreachable!()
    };
    a.put("stock:tea", "5").is(204);
    a.put("stock:cup", "1").is(204);

    let first = with_key(b, "one", &checkout("order:1")).is(200).json();
    assert_eq!(first["results"][0]["number"], 4);
    assert_eq!(
        with_key(c, "\"one\"", &checkout("order:1")).is(200).json(),
        first
    );
    with_key(a, "one", &checkout("order:2")).fails(422, "idempotency_key_reused", "another");

    let repeated = txn(c, checkout("order:1")).fails(412, "condition_failed", "if[0]");
    assert_eq!(repeated["failed"], json!({"if": 0}));
    let sold_out = txn(c, checkout("order:2")).fails(412, "condition_failed", "minimum");
    assert_eq!(sold_out["failed"], json!({"op": 1}));
    assert_eq!(a.get("stock:tea").text(), "4");
    a.get("order:2").is(404);

    let context = a.get("stock:tea").context();
    b.put("stock:tea", "9").is(204);
    c.put_after(&context, "stock:tea", "3")
        .fails(412, "condition_failed", "has changed");
    c.put_after(&a.get("stock:tea").context(), "stock:tea", "3")
        .is(204);

    let file = cluster.path().join("checkout.json");
    std::fs::write(&file, format!("\u{feff}{}\r\n", checkout("order:3"))).unwrap();
    let run = || cluster[0].cli(&["txn", file.to_str().unwrap()]);
    run().exits(3).says("ops[1]");
    a.put("stock:cup", "1").is(204);
    assert_eq!(run().exits(0).json()["results"][0]["number"], 2);
}

#[test]
fn a_transaction_has_operations_on_every_type() {
    let cluster = start(1);
    let http = cluster[0].client();
    let steps = [
        (
            json!({"op": "append", "key": "v", "value": "ab"}),
            "length",
            json!(2),
        ),
        (json!({"op": "get", "key": "v"}), "value", json!("ab")),
        (
            json!({"op": "expire", "key": "v", "ttl": "1h"}),
            "found",
            json!(true),
        ),
        (json!({"op": "delete", "key": "v"}), "found", json!(true)),
        (json!({"op": "get", "key": "v"}), "found", json!(false)),
        (
            json!({"op": "add", "key": "m", "field": "f", "by": 3}),
            "number",
            json!(3),
        ),
        (
            json!({"op": "map_items", "key": "m"}),
            "items/0/value",
            json!("3"),
        ),
        (
            json!({"op": "set_add", "key": "s", "member": "x"}),
            "found",
            json!(false),
        ),
        (
            json!({"op": "set_contains", "key": "s", "member": "x"}),
            "found",
            json!(true),
        ),
        (
            json!({"op": "set_items", "key": "s"}),
            "items",
            json!([{"member": "x"}]),
        ),
        (
            json!({"op": "set_remove", "key": "s", "member": "x"}),
            "found",
            json!(true),
        ),
        (
            json!({"op": "counter_get", "key": "c"}),
            "found",
            json!(false),
        ),
        (
            json!({"op": "counter_add", "key": "c", "by": -2}),
            "number",
            json!(-2),
        ),
        (
            json!({"op": "list_push", "key": "l", "value": "1"}),
            "length",
            json!(1),
        ),
        (
            json!({"op": "list_push", "key": "l", "value": "0", "front": true}),
            "length",
            json!(2),
        ),
        (
            json!({"op": "list_items", "key": "l", "offset": -1}),
            "items",
            json!([{"value": "1"}]),
        ),
        (
            json!({"op": "list_trim", "key": "l", "limit": 1}),
            "length",
            json!(1),
        ),
        (
            json!({"op": "list_pop", "key": "l"}),
            "items",
            json!([{"value": "0"}]),
        ),
        (
            json!({"op": "sorted_set_put", "key": "z", "member": "a", "score": 1}),
            "found",
            json!(false),
        ),
        (
            json!({"op": "sorted_set_add", "key": "z", "member": "b", "score": 2}),
            "score",
            json!(2.0),
        ),
        (
            json!({"op": "sorted_set_get", "key": "z", "member": "b"}),
            "rank",
            json!(1),
        ),
        (
            json!({"op": "sorted_set_items", "key": "z"}),
            "length",
            json!(2),
        ),
        (
            json!({"op": "sorted_set_pop", "key": "z", "reverse": true}),
            "items/0/member",
            json!("b"),
        ),
        (
            json!({"op": "sorted_set_remove", "key": "z", "member": "a"}),
            "found",
            json!(true),
        ),
    ];
    let ops = Vec::from_iter(steps.iter().map(|(op, ..)| op));
    let answer = txn(&http, json!({"ops": ops})).is(200).json();
    for (index, (op, path, wanted)) in steps.iter().enumerate() {
        let got = answer.pointer(&format!("/results/{index}/{path}"));
        assert_eq!(got, Some(wanted), "{op}");
    }
    let keys = http.fetch("/v1/kv/default").json();
    let wanted = json!([{"key": "c", "type": "counter"}, {"key": "m", "type": "map"}]);
    assert_eq!(keys["items"], wanted);

    let one = |op: Value| txn(&http, json!({"ops": [{"op": "delete", "key": "c"}, op]}));
    one(json!({"op": "get", "key": "m"})).fails(412, "wrong_type", "ops[1]");
    one(json!({"op": "get", "key": "v", "min": 1})).fails(400, "bad_request", "takes no `min`");
    assert_eq!(http.fetch("/v1/counters/default/c").json()["value"], -2);
}

#[test]
fn an_ordinary_namespace_names_the_setting() {
    let cluster = Cluster::start(1, "sled");
    let http = cluster[0].client();
    txn(&http, checkout("order")).fails(400, "unsupported", "`transactions`");
    let header = [("Idempotency-Key", "k")];
    http.key("PUT", "k", &header, b"v")
        .fails(400, "unsupported", "`transactions`");
    http.get("k").is(404);
    assert!(cluster[0].redis().say("WATCH k").contains("`transactions`"));

    let put = |name: &str, settings| http.json("PUT", &format!("/v1/namespaces/{name}"), settings);
    put("default", json!({"transactions": true})).fails(409, "refused", "never changes");
    put("new", json!({"transactions": true, "history": 3})).fails(400, "bad_request", "history");
}

#[test]
fn a_transaction_over_a_limit_changes_nothing() {
    let cluster = start(1);
    let mut redis = cluster[0].redis();
    for (body, cause) in [
        ("tostring()", "failed"),
        ("repeat until(false)", "changed nothing"),
    ] {
        let reply = redis.say(&format!("EVAL \"redis.call('incr','n');{body}\" 0"));
        assert!(reply.contains(cause), "{reply}");
        // As in Redis, only the script that raised an error keeps its write.
        assert_eq!(redis.say("GET n"), "1");
    }

    let ops = vec![json!({"op": "add", "key": "n", "by": 1}); 10_001];
    txn(&cluster[0].client(), json!({"ops": ops})).fails(413, "too_large", "at most 10000");
    assert_eq!(redis.say("GET n"), "1");
}

#[test]
fn orders_equal_the_stock_taken_under_kills_and_freezes() {
    const STOCK: u64 = 1_000_000;
    let mut cluster = start(3);
    let clients = cluster.clients();
    for item in ["stock:tea", "stock:cup"] {
        clients[0].put(item, STOCK.to_string()).is(204);
    }

    let placed = during_faults(&mut cluster, &[0, 1, 2], |buyer, round| {
        // With no condition, only the idempotency key keeps a repeat from counting.
        let order = format!("order:{buyer}:{round}");
        let mut body = checkout(&order);
        body["if"] = json!([]);
        let nodes = clients.iter().cycle().skip(buyer + round as usize % 3);
        let mut sends = nodes.take(1000).map(|http| with_key(http, &order, &body));
        assert!(sends.any(|answer| answer.status == 200));
    });

    let mut redis = cluster[1].redis();
    let left = STOCK - placed;
    assert_eq!(
        redis.say("MGET stock:tea stock:cup"),
        format!("{left} {left}")
    );
    assert_eq!(redis.say("DBSIZE"), (placed + 2).to_string());
}

#[test]
fn a_backup_carries_every_type_and_the_setting() {
    let source = Cluster::start(1, "sled");
    source[0]
        .cli(&["namespace", "create", "shop", "--transactions"])
        .exits(0);
    let mut redis = source[0].redis();
    let reads = [
        "GET v",
        "HGETALL h",
        "SMEMBERS s",
        "LRANGE l 0 -1",
        "ZSCORE z m",
        "EXPIRETIME h",
    ];
    for write in [
        "SELECT shop",
        "SET v 1",
        "HSET h f 2",
        "SADD s m",
        "RPUSH l a b",
        "ZADD z 3 m",
    ] {
        redis.say(write);
    }
    redis.say("EXPIREAT h 4000000000");
    source[0]
        .client()
        .json("POST", "/v1/counters/shop/c", json!({"by": 4}))
        .is(200);
    let file = source.path().join("backup");
    source[0].cli(&["backup", file.to_str().unwrap()]).exits(0);

    let target = Cluster::start(1, "fjall");
    target[0].cli(&["restore", file.to_str().unwrap()]).exits(0);
    let http = target[0].client();
    assert_eq!(
        http.fetch("/v1/namespaces/shop").json()["transactions"],
        true
    );
    assert_eq!(http.fetch("/v1/counters/shop/c").json()["value"], 4);
    let mut restored = target[0].redis();
    restored.say("SELECT shop");
    assert_eq!(
        reads.map(|it| restored.say(it)),
        ["1", "f 2", "m", "a b", "3", "4000000000"]
    );
}

#[test]
fn siblings_and_another_kind_of_namespace_are_not_restored_in_silence() {
    let (ordinary, transactional) = (Cluster::start(1, "sled"), start(1));
    let dir = tempfile::tempdir().unwrap();
    let [lines, backup] = ["keys.jsonl", "all.backup"].map(|name| dir.path().join(name));
    let [lines, backup] = [&lines, &backup].map(|path| path.to_str().unwrap());
    let siblings = json!({"key": "k", "siblings": [{"value": "apples"}, {"value": "pears"}]});
    let plain = json!({"key": "a", "value": "1"});
    std::fs::write(lines, format!("{plain}\n{siblings}\n")).unwrap();
    ordinary[0].cli(&["import", lines]).exits(0);
    ordinary[0].cli(&["backup", backup]).exits(0);

    for command in [["import", lines], ["restore", backup]] {
        let refused = transactional[0].cli(&command).exits(3);
        refused.says(r#""k" has siblings"#);
        assert_eq!(transactional[0].redis().say("DBSIZE"), "0");
    }

    transactional[0].client().put("b", "2").is(204);
    transactional[0].cli(&["backup", backup]).exits(0);
    let restored = ordinary[0].cli(&["restore", backup]).exits(0);
    restored.says("lacks the transactions");
    assert_eq!(ordinary[0].redis().say("GET b"), "2");
}

#[test]
fn a_script_or_a_watch_does_not_reach_into_another_namespace() {
    let cluster = Cluster::start(1, "sled");
    let namespace = |arguments: &[&str]| cluster[0].cli(&[&["namespace"], arguments].concat());
    namespace(&["create", "shop", "--transactions"]).exits(0);
    let mut redis = cluster[0].redis();
    redis.say("SELECT shop");
    redis.say("MSET new 1 kept 2");
    let copy = r#"EVAL "return redis.call('copy','new','kept','DB',0,'REPLACE')" 0"#;
    assert!(redis.say(copy).contains("not allowed"));
    assert_eq!(redis.say("GET kept"), "2");

    assert_eq!(redis.say("WATCH kept"), "OK");
    let http = cluster[0].client();
    http.send("DELETE", "/v1/namespaces/shop", &[], b"").is(204);
    namespace(&["create", "shop"]).exits(0);
    redis.say("MULTI");
    redis.say("SET new 3");
    assert_eq!(redis.say("EXEC"), "nil");
}

#[test]
fn a_watch_notices_a_key_that_came_and_went_without_a_trace() {
    let cluster = start(1);
    let [mut watcher, mut other] = [(); 2].map(|()| cluster[0].redis());
    assert_eq!(watcher.say("WATCH lock"), "OK");
    other.say("SET lock 1");
    assert_eq!(other.say("FLUSHDB"), "OK");
    watcher.say("MULTI");
    watcher.say("SET x 1");
    assert_eq!(watcher.say("EXEC"), "nil");
}
