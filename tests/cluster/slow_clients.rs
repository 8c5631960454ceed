//! Clients that send much before they read, that stop reading, or that are too many.

use std::io::{BufRead, BufReader, Read, Write};
use std::net::TcpStream;
use std::process::Command;
use std::sync::Arc;
use std::sync::atomic::{AtomicBool, Ordering::Relaxed};
use std::time::Duration;

use bytes::Bytes;
use http_body_util::Empty;
use hyper_util::rt::{TokioExecutor, TokioIo};
use rand::rngs::Xoshiro256PlusPlus;
use rand::{Rng, SeedableRng};
use rustix::process::Signal;
use rustls::pki_types::CertificateDer;
use rustls::pki_types::pem::PemObject;
use serde_json::json;

use crate::common::{Cluster, Node, PATIENCE, Redis, ensure, eventually};

const CLOSED: &str = "closing a client that has stopped reading";
const LARGE: usize = 10 << 20;

/// Bytes that do not compress.
fn noise(length: usize) -> Vec<u8> {
    let mut bytes = vec![0; length];
    Xoshiro256PlusPlus::seed_from_u64(1).fill_bytes(&mut bytes);
    bytes
}

fn with_large_value(nodes: usize) -> Cluster {
    let cluster = Cluster::start(nodes, "fjall");
    cluster[0].put("large", noise(LARGE)).is(204);
    cluster
}

fn connect(address: std::net::SocketAddr) -> TcpStream {
    let stream = TcpStream::connect(address).unwrap();
    stream.set_read_timeout(Some(PATIENCE)).unwrap();
    stream.set_write_timeout(Some(PATIENCE)).unwrap();
    stream
}

/// Adds clients that do not read until the node has closed one, and then waits for it to serve another.
async fn makes_room<T>(node: &Node, stall: impl AsyncFn() -> T) {
    let mut stalled = Vec::new();
    while !node.process().stderr().contains(CLOSED) {
        assert!(stalled.len() < 100, "no client is ever closed");
        stalled.push(stall().await);
        tokio::time::sleep(Duration::from_millis(500)).await;
    }
    await_large_value(node);
}

fn await_large_value(node: &Node) {
    eventually("a large value is served again", || {
        let status = node.get("large").status;
        ensure(status == 200, status)
    });
}

#[test]
fn a_redis_pipeline_of_100_mb_is_sent_before_any_reply_is_read() {
    let cluster = Cluster::start(1, "fjall");
    let mut redis = cluster[0].redis();
    let value = "v".repeat(1024);
    let mut pipeline = "INCR count\r\n".to_owned();
    for key in 0..10_000 {
        pipeline += &format!("SET k{} {value}\r\nGET k{key}\r\n", key + 32);
    }
    let echo = "e".repeat(80_000);
    pipeline += &format!("*2\r\n$4\r\nECHO\r\n$80000\r\n{echo}\r\n").repeat(1125);
    assert!(pipeline.len() > 100_000_000);
    redis.0.get_mut().write_all(pipeline.as_bytes()).unwrap();

    assert_eq!(redis.reply(), "1");
    for key in 0..10_000 {
        assert_eq!(redis.reply(), "OK");
        assert_eq!(redis.reply(), if key < 32 { "nil" } else { &value });
    }
    assert!((0..1125).all(|_| redis.reply() == echo));
    assert_eq!(redis.say("GET count"), "1");
}

#[test]
fn an_http_pipeline_of_100_mb_is_sent_before_any_reply_is_read() {
    let cluster = with_large_value(1);
    let request = |line, length| {
        format!("{line} HTTP/1.1\r\nhost: localhost\r\ncontent-length: {length}\r\n\r\n")
    };
    let put = request("PUT /v1/kv/default/k", 1_000_000) + &"v".repeat(1_000_000);
    let pipeline = request("GET /v1/kv/default/large", 0).repeat(3) + &put.repeat(100);
    let mut stream = connect(cluster[0].address);
    stream.write_all(pipeline.as_bytes()).unwrap();

    let lines = BufReader::new(stream).split(b'\n').map(Result::unwrap);
    let written = lines.filter(|line| line.ends_with(b"HTTP/1.1 204 No Content\r"));
    assert_eq!(written.take(100).count(), 100);
}

#[test]
fn a_client_past_its_bound_is_closed_and_logged() {
    let cluster = with_large_value(1);
    let mut stream = connect(cluster[0].resp_address());
    let gets = "GET large\r\n".repeat(100_000);
    assert!((0..200).any(|_| stream.write_all(gets.as_bytes()).is_err()));
    cluster[0]
        .process()
        .await_stderr("its backlog is at the limit");
}

#[test]
fn small_replies_and_then_many_large_ones_all_arrive() {
    let cluster = Cluster::start(1, "fjall");
    let value = "v".repeat(LARGE);
    cluster[0].put("large", &value).is(204);
    let mut redis = cluster[0].redis();
    let pipeline = "GET none\r\n".repeat(32) + &"GET large\r\n".repeat(32);
    redis.0.get_mut().write_all(pipeline.as_bytes()).unwrap();
    assert!((0..32).all(|_| redis.reply() == "nil"));
    assert!((0..32).all(|_| redis.reply() == value));
}

#[test]
fn a_pipeline_gets_every_large_value_that_it_deletes() {
    let cluster = Cluster::start(1, "fjall");
    let value = "v".repeat(LARGE);
    let mut pipeline = String::new();
    for key in 0..16 {
        cluster[0].put(&key.to_string(), &value).is(204);
        pipeline += &format!("GET kept\r\nGETDEL {key}\r\n");
    }
    cluster[0].put("kept", &value).is(204);
    let mut redis = cluster[0].redis();
    redis.0.get_mut().write_all(pipeline.as_bytes()).unwrap();
    assert!((0..32).all(|_| redis.reply() == value));
}

#[test]
fn a_client_that_reads_slowly_is_kept_however_much_it_sends() {
    let cluster = Cluster::start(1, "fjall");
    let mut redis = cluster[0].redis();
    let echo = "e".repeat(10_000);
    let mut sender = redis.0.get_ref().try_clone().unwrap();
    std::thread::scope(|scope| {
        scope.spawn(|| {
            sender.write_all(
                format!("*2\r\n$4\r\nECHO\r\n$10000\r\n{echo}\r\n")
                    .repeat(15_000)
                    .as_bytes(),
            )
        });
        for number in 0..15_000 {
            assert!(redis.reply() == echo, "reply {number}");
            if number < 400 {
                std::thread::sleep(Duration::from_millis(20));
            }
        }
    });
}

#[test]
fn clients_that_do_not_read_hold_no_room_for_large_commands() {
    let cluster = Cluster::start(1, "fjall");
    let value = "v".repeat(LARGE);
    let echo = format!("*2\r\n$4\r\nECHO\r\n${LARGE}\r\n{value}\r\n");
    // The budget has room for eight.
    let mut clients = Vec::from_iter((0..12).map(|_| cluster[0].redis()));
    for redis in &mut clients {
        redis.0.get_mut().write_all(echo.as_bytes()).unwrap();
    }
    assert!(clients.iter_mut().rev().all(|redis| redis.reply() == value));
}

#[test]
fn others_are_served_under_a_memory_cap_beside_200_clients_that_do_not_read() {
    let cluster = with_large_value(3);
    let node = &cluster[0];
    node.put("medium", noise(100_000)).is(204);
    node.cap_memory(1024);
    let before = node.mebibytes("VmRSS:");

    let http = "GET /v1/kv/default/large HTTP/1.1\r\nhost: localhost\r\n\r\n";
    let stall = |number| {
        let (address, request) = match number % 4 {
            0 => (node.address, http),
            1 => (node.resp_address(), "GET large\r\n"),
            _ => (node.resp_address(), "GET medium\r\n"),
        };
        let mut stream = connect(address);
        stream.write_all(request.repeat(500).as_bytes()).unwrap();
        stream
    };
    let _stalled = Vec::from_iter((0..200).map(stall));

    node.process().await_stderr(CLOSED);
    await_large_value(node);
    for _ in 0..200 {
        node.put("small", "v").is(204);
        assert_eq!(node.redis().say("GET small"), "v");
    }
    let peak = node.mebibytes("VmHWM:");
    assert!(peak < before + 700, "from {before} MiB to {peak} MiB");
}

#[tokio::test(flavor = "multi_thread")]
async fn http2_clients_that_do_not_read_make_room() {
    let cluster = with_large_value(1);
    let node = &cluster[0];
    let stall = async || {
        let mut unread = Vec::new();
        let stream = TokioIo::new(tokio::net::TcpStream::connect(node.address).await.unwrap());
        let handshake = hyper::client::conn::http2::handshake(TokioExecutor::new(), stream);
        let (mut sender, connection) = handshake.await.unwrap();
        tokio::spawn(connection);
        for _ in 0..12 {
            let request = http::Request::get(format!("{}/v1/kv/default/large", node.url));
            unread.push(
                sender
                    .send_request(request.body(Empty::<Bytes>::new()).unwrap())
                    .await,
            );
        }
        unread
    };
    makes_room(node, stall).await;
}

#[tokio::test(flavor = "multi_thread")]
async fn http3_clients_that_do_not_read_make_room() {
    let cluster = with_large_value(1);
    let node = &cluster[0];
    let stall = async || {
        let mut unread = Vec::new();
        let connection = h3_quinn::Connection::new(dial(node, "h3").await);
        let (driver, mut sender) = h3::client::new(connection).await.unwrap();
        for _ in 0..12 {
            let request = http::Request::get("https://ringkv/v1/kv/default/large");
            if let Ok(mut stream) = sender.send_request(request.body(()).unwrap()).await {
                let _ = stream.finish().await;
                unread.push(stream);
            }
        }
        (driver, sender, unread)
    };
    makes_room(node, stall).await;
}

#[tokio::test(flavor = "multi_thread")]
async fn native_clients_that_do_not_read_make_room() {
    let cluster = with_large_value(1);
    let node = &cluster[0];
    let stall = async || {
        let (mut sender, receiver) = log_in(node).await;
        sender
            .write_all(&on_key("large", json!("get")).repeat(12))
            .await
            .unwrap();
        (sender, receiver)
    };
    makes_room(node, stall).await;
}

#[tokio::test(flavor = "multi_thread")]
async fn a_native_pipeline_of_100_mb_is_sent_before_any_reply_is_read() {
    let cluster = Cluster::start(1, "fjall");
    cluster[0].put("medium", noise(50_000)).is(204);
    let (mut sender, mut receiver) = log_in(&cluster[0]).await;
    let put = json!({"put": {"value": {"bytes": "v".repeat(1_000_000)}}});
    let mut pipeline = on_key("medium", json!("get")).repeat(400);
    (0..100).for_each(|key| pipeline.extend(on_key(&key.to_string(), put.clone())));
    let sent = tokio::time::timeout(PATIENCE, sender.write_all(&pipeline));
    sent.await.unwrap().unwrap();

    let mut values = 0;
    for _ in 0..1 + 400 + 100 {
        let mut header = [0; 12];
        receiver.read_exact(&mut header).await.unwrap();
        let mut body = vec![0; u32::from_be_bytes(*header.first_chunk().unwrap()) as usize];
        receiver.read_exact(&mut body).await.unwrap();
        values += usize::from(body.len() > 50_000);
    }
    assert_eq!(values, 400);
}

#[test]
fn a_client_over_the_limit_of_connections_is_told_so() {
    let cluster = Cluster::empty("sled");
    let mut node = Node::new("n0", cluster.path().join("data"));
    let serve = node.command();
    let mut limited = Command::new("sh");
    limited.args(["-c", "ulimit -n 200 && exec \"$@\"", "sh"]);
    limited.arg(serve.get_program()).args(serve.get_args());
    node.launch(limited.args(["--resp", &node.resp_address().to_string()]));

    let mut admitted = Vec::from_iter((0..50).map(|_| node.redis()));
    assert!(admitted.iter_mut().all(|redis| redis.say("PING") == "PONG"));
    let mut refused = node.redis();
    assert_eq!(refused.say("PING"), "-ERR max number of clients reached");
    assert!(
        admitted[0]
            .say("INFO stats")
            .contains("rejected_connections:1\r\n")
    );
    admitted.pop();
    eventually("a place is free", || {
        let reply = Redis::connect(node.resp_address(), PATIENCE)
            .unwrap()
            .say("PING");
        ensure(reply == "PONG", reply)
    });

    let _idle = Vec::from_iter((0..50).map(|_| connect(node.address)));
    let mut refused = connect(node.address);
    refused
        .write_all(b"GET /healthz HTTP/1.1\r\nhost: localhost\r\n\r\n")
        .unwrap();
    let mut response = String::new();
    refused.read_to_string(&mut response).unwrap();
    assert!(
        response.starts_with("HTTP/1.1 503") && response.contains("too many connections"),
        "{response}"
    );
}

async fn dial(node: &Node, alpn: &str) -> quinn::Connection {
    let mut roots = rustls::RootCertStore::empty();
    roots
        .add(CertificateDer::from_pem_file(node.dir.join("ca.pem")).unwrap())
        .unwrap();
    #[allow(deprecated, reason = "the node uses ring too")]
    let provider = Arc::new(rustls::crypto::ring::default_provider());
    let mut tls = rustls::ClientConfig::builder_with_provider(provider)
        .with_safe_default_protocol_versions()
        .unwrap()
        .with_root_certificates(roots)
        .with_no_client_auth();
    tls.alpn_protocols = vec![alpn.into()];
    let tls = quinn::crypto::rustls::QuicClientConfig::try_from(tls).unwrap();

    let endpoint = quinn::Endpoint::client((node.address.ip(), 0).into()).unwrap();
    let connecting = endpoint.connect_with(
        quinn::ClientConfig::new(Arc::new(tls)),
        node.address,
        "ringkv",
    );
    connecting.unwrap().await.unwrap()
}

async fn log_in(node: &Node) -> (quinn::SendStream, quinn::RecvStream) {
    let (mut sender, receiver) = dial(node, "ringkv/1").await.open_bi().await.unwrap();
    sender
        .write_all(&frame(json!({"token": null})))
        .await
        .unwrap();
    (sender, receiver)
}

fn on_key(key: &str, op: serde_json::Value) -> Vec<u8> {
    frame(json!({"key": {"namespace": "default", "key": key, "op": op}}))
}

fn frame(message: serde_json::Value) -> Vec<u8> {
    let body = rmp_serde::to_vec_named(&message).unwrap();
    [&(body.len() as u32).to_be_bytes()[..], &[0; 8], &body].concat()
}

/// Fills the list `queue` with items of 10 KB, and returns a pipeline that pops them all.
fn pops(redis: &mut Redis, count: usize) -> String {
    let push = format!("RPUSH queue {}", "i".repeat(10_000));
    (1..=count).for_each(|length| assert_eq!(redis.say(&push), length.to_string()));
    "LPOP queue\r\n".repeat(count)
}

#[test]
fn a_client_that_waits_for_the_node_has_not_stalled() {
    let cluster = with_large_value(1);
    let (node, has_ended) = (&cluster[0], &AtomicBool::new(false));
    let mut redis = node.redis();
    let pipeline = "GET large\r\n".to_owned() + &pops(&mut redis, 1);
    std::thread::scope(|threads| {
        // Together they leave no room for another large reply.
        for _ in 0..25 {
            let mut stream = connect(node.resp_address());
            stream.write_all(b"GET large\r\n").unwrap();
            stream.read_exact(&mut [0]).unwrap();
            threads.spawn(move || {
                while !has_ended.load(Relaxed)
                    && stream.read(&mut [0; 64 << 10]).is_ok_and(|it| it > 0)
                {
                    std::thread::sleep(Duration::from_millis(150));
                }
            });
        }
        // After a small reply, both commands run at once.
        assert_eq!(redis.say("GET nothing"), "nil");
        redis.0.get_mut().write_all(pipeline.as_bytes()).unwrap();
        let answered = redis.0.fill_buf().map(<[u8]>::len);
        has_ended.store(true, Relaxed);
        assert!(answered.unwrap() > 0, "the connection was closed");
    });
    redis.reply();
    assert_eq!(redis.reply().len(), 10_000);
}

#[test]
fn a_node_that_ends_a_connection_loses_none_of_its_replies() {
    let mut cluster = Cluster::start(1, "fjall");
    for ending in ["QUIT\r\n", "*1\r\nmalformed\r\n", "a stop"] {
        let mut redis = cluster[0].redis();
        let pipeline = pops(&mut redis, 20) + if ending == "a stop" { "" } else { ending };
        redis.0.get_mut().write_all(pipeline.as_bytes()).unwrap();
        eventually("all items are popped", || {
            let length = cluster[0].redis().say("LLEN queue");
            ensure(length == "0", length)
        });
        if ending == "a stop" {
            cluster[0].signal(Signal::TERM);
        }
        std::thread::sleep(Duration::from_millis(500));
        redis.0.get_mut().write_all(b"PING\r\n").unwrap();
        assert!((0..20).all(|_| redis.reply().len() == 10_000), "{ending}");
    }
    cluster[0].wait().exits(0);
}

#[test]
fn a_value_that_is_too_large_fails_only_its_own_command() {
    let cluster = Cluster::start(1, "fjall");
    let mut redis = cluster[0].redis();
    let value = "v".repeat(17 << 20);
    let set = format!(
        "*3\r\n$3\r\nSET\r\n$1\r\nk\r\n${}\r\n{value}\r\n",
        value.len()
    );
    let pipeline = pops(&mut redis, 1) + &set;
    redis.0.get_mut().write_all(pipeline.as_bytes()).unwrap();
    assert_eq!(redis.reply().len(), 10_000);
    assert!(redis.reply().contains("max_value of 16777216 bytes"));
    assert_eq!(redis.say("GET k"), "nil");
}
