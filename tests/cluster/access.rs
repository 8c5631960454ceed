//! Tokens and TLS, on every route and protocol.

use std::fs;

use ringkv::{Client, Code};
use serde_json::{Value, json};

use crate::common::{Cluster, Node, PATIENCE, Redis, SECRET, ringkv, run};

#[derive(Clone, Copy, Debug, PartialEq)]
enum Verdict {
    Served,
    Unknown,
    Forbidden,
}

/// What a request needs.
#[derive(Clone, Copy, Debug)]
pub enum Need {
    Nothing,
    AnyToken,
    Read,
    Write,
    ReadAll,
    Admin,
}

type Holder = (String, fn(Need) -> Verdict);

/// Each token, with what it may do in namespace `default`.
fn holders(node: &Node) -> Vec<Holder> {
    use {Need::*, Verdict::*};
    let create = |name, flags: &[&str]| {
        node.cli(&[&["token", "create", name, "--token", SECRET], flags].concat())
            .exits(0)
            .text()
            .trim()
            .to_owned()
    };
    let stranger = |need| if let Nothing = need { Served } else { Unknown };
    let holders: Vec<Holder> = vec![
        (String::new(), stranger),
        ("rkv_guess".into(), stranger),
        (create("revoked", &["--access", "admin"]), stranger),
        (create("reader", &["--access", "read"]), |need| {
            if let Write | Admin = need {
                Forbidden
            } else {
                Served
            }
        }),
        (
            create("elsewhere", &["--access", "admin", "--namespace", "other"]),
            |need| {
                if let Nothing | AnyToken = need {
                    Served
                } else {
                    Forbidden
                }
            },
        ),
        (create("writer", &["--namespace", "default"]), |need| {
            if let ReadAll | Admin = need {
                Forbidden
            } else {
                Served
            }
        }),
    ];
    node.cli(&["token", "revoke", "revoked", "--token", SECRET])
        .exits(0);
    holders
}

/// A request for a route that passes every check but that of its token, and harms nothing.
pub fn sample(path: &str, method: &str) -> (Need, String, Vec<u8>) {
    let part = path.split('/').nth(2).unwrap_or_default();
    let (need, body) = match (part, method) {
        ("", _) if path == "/metrics" => (Need::AnyToken, Value::Null),
        ("" | "{file}", _) => (Need::Nothing, Value::Null),
        ("access", _) => (Need::AnyToken, Value::Null),
        ("cluster", "get" | "head") => (Need::AnyToken, Value::Null),
        ("namespaces", "get" | "head") => (
            if path.contains('{') {
                Need::Read
            } else {
                Need::AnyToken
            },
            Value::Null,
        ),
        ("insight", _) => (Need::ReadAll, Value::Null),
        ("tokens", "post") => (Need::Admin, json!({"name": "more", "access": "read"})),
        ("tokens" | "namespaces" | "cluster", _) => (Need::Admin, Value::Null),
        ("indexes", "put") => (Need::Admin, json!({"path": "$.f", "type": "string"})),
        ("indexes", "delete") => (Need::Admin, Value::Null),
        ("query", _) => (Need::Read, json!({"where": {"unknown": 1}})),
        ("native", _) => {
            let put = json!({"key": {"namespace": "default", "key": "k", "op": {"delete": {"context": null}}}});
            return (Need::Write, path.into(), rmp_serde::to_vec(&put).unwrap());
        }
        (_, "get" | "head") => (Need::Read, Value::Null),
        ("batch" | "txn", _) => (
            Need::Write,
            json!({"ops": [{"op": "get", "key": "k"}, {"op": "delete", "key": "k"}]}),
        ),
        ("counters", "post") | ("sorted-sets", "put") => (Need::Write, json!({"by": 1})),
        (_, "post") => (Need::Write, json!({"pop": 1})),
        (_, "patch") => (Need::Write, json!({"ttl": "1h"})),
        _ => (Need::Write, Value::Null),
    };
    let query = match path.rsplit('/').next().unwrap() {
        "check" | "leave" | "remove" => "?name=nobody",
        "join" => "?seed=none",
        "replicas" => "?namespace=nowhere&n=3",
        _ => "",
    };
    let path = path
        .replace("{namespace}", "default")
        .replace(['{', '}'], "")
        + query;
    (
        need,
        path,
        if body.is_null() {
            Vec::new()
        } else {
            body.to_string().into()
        },
    )
}

#[test]
fn every_route_and_protocol_keeps_to_the_tokens() {
    let cluster = Cluster::start(2, "sled");
    let (node, mut early) = (&cluster[1], cluster[1].redis());
    assert_eq!(early.say("GET k"), "nil");
    let holders = holders(&cluster[0]);
    assert!(early.say("GET k").starts_with("-NOAUTH"));

    let (description, runtime) = (
        node.fetch("/openapi.json").is(200).json(),
        tokio::runtime::Runtime::new().unwrap(),
    );
    let routes = description["paths"]
        .as_object()
        .unwrap()
        .iter()
        .flat_map(|(path, methods)| {
            methods
                .as_object()
                .unwrap()
                .keys()
                .map(move |method| (path, method))
        });
    assert!(routes.clone().count() > 50);
    for (token, expected) in &holders {
        for (path, method) in routes.clone() {
            let ((need, path, body), bearer) = (sample(path, method), format!("Bearer {token}"));
            let answer = node.send(
                &method.to_uppercase(),
                &path,
                &[("authorization", &bearer[..])][..usize::from(!token.is_empty())],
                &body,
            );
            let verdict = [(401, Verdict::Unknown), (403, Verdict::Forbidden)]
                .into_iter()
                .find(|(status, _)| *status == answer.status);
            assert_eq!(
                verdict.map_or(Verdict::Served, |(_, verdict)| verdict),
                expected(need),
                "{method} {path} with {token:?}: {answer:?}"
            );
            assert!(
                (200..500).contains(&answer.status)
                    && (token.is_empty() || !answer.text().contains(token)),
                "{answer:?}"
            );
        }

        let mut redis = node.redis();
        redis.say(&format!("AUTH default \"{token}\""));
        let script = "EVAL \"return redis.call('set',KEYS[1],1)\" 1 s";
        for (command, need) in [
            ("PING", Need::AnyToken),
            ("GET k", Need::Read),
            ("SCAN 0", Need::Read),
            ("SET k v", Need::Write),
            (script, Need::Write),
            ("FLUSHDB", Need::Write),
            (
                "FUNCTION LOAD \"#!lua name=l\\nredis.register_function('f', next)\"",
                Need::Admin,
            ),
        ] {
            node.send(
                "PUT",
                "/v1/kv/default/there",
                &[("authorization", &format!("Bearer {SECRET}"))],
                b"",
            )
            .is(204);
            let reply = redis.say(command);
            let verdict = [
                ("-NOAUTH", Verdict::Unknown),
                ("-NOPERM", Verdict::Forbidden),
            ]
            .into_iter()
            .find(|(start, _)| reply.starts_with(start));
            assert_eq!(
                verdict.map_or(Verdict::Served, |(_, verdict)| verdict),
                expected(need),
                "{command} with {token:?}: {reply}"
            );
        }

        let codes = runtime.block_on(async {
            let builder = Client::builder(
                [node.address.to_string()],
                fs::read(node.dir.join("ca.pem")).unwrap(),
            );
            let client = match builder.token(token).connect().await {
                Ok(client) => client,
                Err(error) => return [Some(error.code); 3],
            };
            [
                client.get("k").await.err(),
                client.put("k", "v", None).await.err(),
                client.drop_namespace("default").await.err(),
            ]
            .map(|error| error.map(|error| error.code))
        });
        for (code, need) in codes
            .into_iter()
            .zip([Need::Read, Need::Write, Need::Admin])
        {
            let verdict = code.map_or(Verdict::Served, |code| {
                if code == Code::Unauthorized {
                    Verdict::Unknown
                } else {
                    Verdict::Forbidden
                }
            });
            assert_eq!(verdict, expected(need), "QUIC with {token:?}: {code:?}");
        }
    }

    let logs: String = cluster
        .running()
        .map(|node| node.process().stderr())
        .collect();
    let stored = fs::read(node.dir.join("store/log.0"))
        .unwrap()
        .into_iter()
        .chain(fs::read(node.dir.join("store/log.1")).unwrap());
    let stored = String::from_utf8_lossy(&Vec::from_iter(stored)).into_owned();
    assert!(
        stored.contains("elsewhere")
            && !stored.contains("rkv_")
            && !logs.contains("rkv_")
            && !logs.contains(SECRET)
    );
}

#[test]
fn clients_are_served_over_tls_with_the_operators_certificate() {
    let cluster = Cluster::empty("sled");
    let made = rcgen::generate_simple_self_signed([crate::common::free_address().ip().to_string()])
        .unwrap();
    let (certificate, key) = (
        cluster.path().join("cert.pem"),
        cluster.path().join("key.pem"),
    );
    fs::write(
        &certificate,
        format!("\u{feff}{}", made.cert.pem().replace('\n', "\r\n")),
    )
    .unwrap();
    let mut node = Node::new("n0", cluster.path().join("data"));
    let command = |node: &Node| {
        let mut command = node.command();
        command
            .args(["--log-format", "json", "--tls-cert"])
            .arg(&certificate)
            .arg("--tls-key")
            .arg(&key);
        command
    };
    fs::write(&key, rcgen::KeyPair::generate().unwrap().serialize_pem()).unwrap();
    run(&mut command(&node))
        .exits(2)
        .says("cannot be used with --tls-cert");
    fs::write(&key, made.signing_key.serialize_pem()).unwrap();
    node.launch(&mut command(&node));

    let url = node.url.replace("http:", "https:");
    run(ringkv()
        .args(["put", "k", "v", "--url", &url, "--ca-file"])
        .arg(&certificate))
    .exits(0);
    run(ringkv()
        .args(["get", "k", "--url", &url, "--ca-file"])
        .arg(node.dir.join("ca.pem")))
    .exits(3)
    .says("certificate");
    assert_ne!(node.fetch("/healthz").status, 200);
    assert_ne!(
        Redis::connect(node.resp_address(), PATIENCE)
            .unwrap()
            .say("PING"),
        "PONG"
    );
    assert!(
        node.process()
            .stderr()
            .lines()
            .all(|line| serde_json::from_str::<Value>(line).unwrap()["message"].is_string())
    );
}
