//! Tokens with a prefix or families, on every route and protocol, in both kinds of namespace.

use std::fs;

use ringkv::{Client, Code, Selection};
use serde_json::{Value, json};

use crate::access::{Need, sample};
use crate::common::{Cluster, Http, Node, Redis, SECRET};

/// Every name and value that a limited token must not see has this in it.
const HIDDEN: &str = "hidden";

fn start(founding: &[&str]) -> Cluster {
    let mut cluster = Cluster::empty("sled");
    cluster.token = Some(SECRET);
    cluster.launch("n0", &[&["--partitions", "8"], founding].concat());
    cluster.join(&[]);
    cluster.settle();
    let settings = json!({"changes": "1h"});
    cluster[0]
        .json("PUT", "/v1/namespaces/default", settings)
        .is(200);
    cluster
}

fn create(node: &Node, name: &str, flags: &[&str]) -> String {
    let arguments = [&["token", "create", name, "--token", SECRET], flags].concat();
    node.cli(&arguments).exits(0).text().trim().into()
}

fn log_in(node: &Node, token: &str) -> Redis {
    let mut redis = node.redis();
    assert_eq!(redis.say(&format!("AUTH {token}")), "OK");
    redis
}

/// `-` stands for a refusal.
#[track_caller]
fn check(redis: &mut Redis, table: &[(&str, &str)]) {
    for &(command, expected) in table {
        let reply = redis.say(command);
        let is_refused = reply.starts_with('-') && reply.contains("the token");
        assert_eq!(if is_refused { "-" } else { &reply }, expected, "{command}");
    }
}

/// The names in a listing, read one at a time.
fn list(http: &Http, path: &str) -> Vec<String> {
    let (mut names, mut cursor) = (Vec::new(), String::new());
    loop {
        let page = http
            .fetch(&format!("{path}&limit=1{cursor}"))
            .is(200)
            .json();
        assert!(!page.to_string().contains(HIDDEN), "{page}");
        let name = |item: &Value| {
            item.get("key")
                .unwrap_or(&item["field"])
                .as_str()
                .unwrap()
                .into()
        };
        names.extend(page["items"].as_array().unwrap().iter().map(name));
        let Some(next) = page["cursor"].as_str() else {
            return names;
        };
        cursor = format!("&cursor={next}");
    }
}

fn every_route_keeps_to_the_limits(node: &Node) {
    // The samples name `key`, `k` and `field`. A row tells by a route and method whether the token may use it.
    type Row = (&'static [&'static str], fn(&str, &str) -> bool);
    fn reads_any_map(path: &str, method: &str) -> bool {
        let paths = ["/v1/maps/{namespace}/{key}", "/v1/keys/{namespace}/{key}"];
        paths.contains(&path) && matches!(method, "get" | "head")
    }
    let rows: [Row; 4] = [
        (&["--prefix", "k"], |_, _| true),
        (&["--prefix", "other"], |_, _| false),
        (&["--family", "f"], |path, method| {
            path.ends_with("field}") || reads_any_map(path, method)
        }),
        (&["--family", "other"], reads_any_map),
    ];
    let description = node.fetch("/openapi.json").is(200).json();
    for (number, (flags, may_use)) in rows.into_iter().enumerate() {
        let http = node.with_token(&create(node, &format!("row{number}"), flags));
        for (route, methods) in description["paths"].as_object().unwrap() {
            for method in methods.as_object().unwrap().keys() {
                let (need, path, body) = sample(route, method);
                let is_allowed = match need {
                    Need::Nothing | Need::AnyToken => true,
                    Need::ReadAll | Need::Admin => false,
                    Need::Read if route.ends_with("{namespace}") || route.contains("/indexes/") => {
                        true
                    }
                    Need::Read | Need::Write => may_use(route, method),
                };
                let answer = http.send(&method.to_uppercase(), &path, &[], &body);
                assert_eq!(
                    answer.status != 403,
                    is_allowed,
                    "{method} {path} with {flags:?}: {answer:?}"
                );
                assert!(answer.status < 500 && answer.status != 401, "{answer:?}");
            }
        }
    }
    assert_eq!(log_in(node, SECRET).say("FLUSHDB"), "OK");
}

fn a_prefix_holds(node: &Node) {
    let token = create(node, "tenant", &["--prefix", "my:"]);
    let (http, mut redis, mut admin) = (
        node.with_token(&token),
        log_in(node, &token),
        log_in(node, SECRET),
    );
    let feed = http.fetch("/v1/changes/default").is(200).json();
    check(
        &mut admin,
        &[("MSET a:hidden hidden z:hidden hidden", "OK")],
    );
    check(
        &mut redis,
        &[
            ("MSET my:a 1 my:b 2", "OK"),
            ("MSET my:a 3 z:hidden 3", "-"),
            ("MGET my:a a:hidden", "-"),
            ("GET my:a", "1"),
            ("KEYS *", "my:a my:b"),
            ("DBSIZE", "2"),
            ("FLUSHDB", "-"),
            ("RENAME my:b my:c", "OK"),
            ("RENAME my:c z:hidden", "-"),
            ("COPY a:hidden my:d", "-"),
            ("RPUSH my:list hidden", "1"),
            ("SORT my:list BY nosort GET a:*", "-"),
            ("LMOVE my:list other LEFT LEFT", "-"),
            ("BLPOP other 1", "-"),
            ("LPOP my:list", "hidden"),
            ("EVAL \"return redis.call('get',KEYS[1])\" 1 my:c", "2"),
            ("EVAL \"return redis.call('get',KEYS[1])\" 1 a:hidden", "-"),
            ("PUBLISH my:news hello", "0"),
            ("PUBLISH news hello", "-"),
            ("PSUBSCRIBE *", "-"),
            ("SUBSCRIBE __keyevent@0__:expired", "-"),
            ("PUBSUB CHANNELS", "-"),
        ],
    );
    let undeclared =
        "EVAL \"redis.call('set',KEYS[1],9) return redis.call('get','a:hidden')\" 1 my:a";
    assert!(redis.say(undeclared).starts_with('-'));
    assert!(!redis.say("SCAN 0 COUNT 1000").contains(HIDDEN));
    check(&mut admin, &[("MGET my:a z:hidden", "1 hidden")]);

    assert_eq!(list(&http, "/v1/kv/default?values=true"), ["my:a", "my:c"]);
    assert_eq!(
        list(&http, "/v1/kv/default?reverse=true&prefix=m"),
        ["my:c", "my:a"]
    );
    http.fetch("/v1/kv/default?prefix=a")
        .fails(403, "forbidden", "my:");
    http.fetch("/v1/kv/default/a:hidden?wait=1s").is(403);
    let cursor = feed["cursor"].as_str().unwrap();
    let changes = http
        .fetch(&format!("/v1/changes/default?values=true&cursor={cursor}"))
        .is(200)
        .text();
    assert!(
        changes.contains("my:a") && !changes.contains(HIDDEN),
        "{changes}"
    );

    tokio::runtime::Runtime::new().unwrap().block_on(async {
        let ca = fs::read(node.dir.join("ca.pem")).unwrap();
        let builder = Client::builder([node.address.to_string()], ca);
        let client = builder.token(&token).connect().await.unwrap();
        assert_eq!(
            client.get("a:hidden").await.unwrap_err().code,
            Code::Forbidden
        );
        assert_eq!(
            client
                .scan(&Selection::default())
                .await
                .unwrap()
                .items
                .len(),
            2
        );
    });
}

fn families_hold(node: &Node) {
    let token = create(
        node,
        "columns",
        &["--family", "b:", "--family", "d:", "--family", "b:x"],
    );
    let (http, mut redis, mut admin) = (
        node.with_token(&token),
        log_in(node, &token),
        log_in(node, SECRET),
    );
    check(
        &mut admin,
        &[(
            "HSET row a:hidden hidden b:1 1 b:x 2 c:hidden hidden d:1 3",
            "5",
        )],
    );
    check(
        &mut redis,
        &[
            ("HGETALL row", "b:1 1 b:x 2 d:1 3"),
            ("HLEN row", "3"),
            ("HSCAN row 0", "0 b:1 1 b:x 2 d:1 3"),
            ("HGET row a:hidden", "-"),
            ("HSET row b:2 4 c:hidden 4", "-"),
            ("HINCRBY row d:1 1", "4"),
            ("HDEL row b:x", "1"),
            ("HSET row d:2 5", "1"),
            ("DEL row", "-"),
            ("HGETDEL row FIELDS 2 b:1 c:hidden", "-"),
            ("HEXPIRE row 0 FIELDS 2 b:1 c:hidden", "-"),
            ("SCRIPT FLUSH", "-"),
            ("EXPIRE row 1", "-"),
            ("RENAME row other", "-"),
            ("SET row text", "-"),
            ("GET my:a", "-"),
            ("KEYS *", "row"),
            ("PUBLISH news hello", "-"),
            ("MULTI", "OK"),
            ("HSET row b:1 6", "QUEUED"),
            ("HVALS row", "QUEUED"),
            ("EXEC", "0 6 4 5"),
        ],
    );
    check(&mut admin, &[("HVALS row", "hidden 6 hidden 4 5")]);
    assert_eq!(
        list(&http, "/v1/maps/default/row?prefix="),
        ["b:1", "d:1", "d:2"]
    );
    assert_eq!(
        list(&http, "/v1/maps/default/row?reverse=true"),
        ["d:2", "d:1", "b:1"]
    );
    http.fetch("/v1/maps/default/row?prefix=c").is(403);
    let block = ["MULTI", "HGETALL row", "DEL row", "EXEC"].map(|it| redis.say(it));
    assert!(block[3].contains("NOPERM"), "{block:?}");
    check(&mut admin, &[("HLEN row", "5")]);
    node.cli(&["backup", "-", "--token", &token])
        .exits(3)
        .says("whole maps");
    let keys = http.fetch("/v1/kv/default?values=true").is(200).json();
    assert_eq!(keys["items"].as_array().unwrap().len(), 1, "{keys}");
}

#[test]
fn limits_hold_in_an_ordinary_namespace() {
    let cluster = start(&[]);
    let node = &cluster[1];
    every_route_keeps_to_the_limits(node);
    a_prefix_holds(node);
    families_hold(node);

    for (flags, cause) in [
        (["--prefix", ""], "1 to 128 bytes"),
        (["--family=f", "--access=admin"], "admin"),
    ] {
        let arguments = [&["token", "create", "odd", "--token", SECRET], &flags[..]].concat();
        node.cli(&arguments).exits(2).says(cause);
    }
}

#[test]
fn limits_hold_in_a_transactional_namespace() {
    let cluster = start(&["--transactions"]);
    let node = &cluster[1];
    every_route_keeps_to_the_limits(node);
    a_prefix_holds(node);
    families_hold(node);

    let mut redis = log_in(node, &create(node, "scripts", &["--prefix", "my:"]));
    check(
        &mut redis,
        &[
            ("EVAL \"return redis.call('keys','*')\" 0", "my:a my:c"),
            (
                "EVAL \"redis.call('set','my:a',7) return redis.pcall('get','a:hidden')\" 0",
                "-",
            ),
            ("MULTI", "OK"),
            ("SET my:a 8", "QUEUED"),
            ("SET other 8", "QUEUED"),
            ("EXEC", "-"),
            (
                "EVAL \"redis.call('set','my:a',7) redis.pcall('publish','news',1)\" 0",
                "-",
            ),
            ("GET my:a", "1"),
        ],
    );
}
