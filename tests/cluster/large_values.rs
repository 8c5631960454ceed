//! Values above 16 MiB.

use std::fs;
use std::io::{BufRead, Read, Write};
use std::net::TcpStream;

use ringkv::{Client, Code, Condition};
use serde_json::{Value, json};

use crate::common::{Cluster, Node, ensure, eventually};

const MIB: usize = 1 << 20;
const FILM: &str = "/v1/kv/films/film";

/// Just too large for one request. No two chunks are alike.
fn film(seed: u8) -> Vec<u8> {
    let mut bytes = vec![seed; 17 * MIB + 5];
    for (page, number) in bytes.chunks_exact_mut(4096).zip(0u32..) {
        page[..4].copy_from_slice(&number.to_be_bytes());
    }
    bytes
}

fn create_films(node: &Node, settings: &[&str]) {
    let create = ["namespace", "create", "films", "--max-value", "32MiB"];
    node.cli(&[&create, settings].concat()).exits(0);
}

#[track_caller]
fn assert_holds(node: &Node, path: &str, bytes: &[u8]) {
    assert!(node.fetch(path).is(200).body == bytes, "{path}");
}

fn await_records(cluster: &Cluster, most: u64) {
    eventually("chunks are collected", || {
        let nodes = cluster[0].status()["nodes"].clone();
        let is_small = |node: &Value| node["records"].as_u64() <= Some(most);
        ensure(nodes.as_array().unwrap().iter().all(is_small), nodes)
    });
}

on_both_engines!(a_large_value_outlives_the_node_that_took_it);

fn a_large_value_outlives_the_node_that_took_it(engine: &'static str) {
    let mut cluster = Cluster::start(3, engine);
    create_films(&cluster[0], &[]);
    let film = film(1);
    let video = [("content-type", "video/mp4")];
    cluster[2].send("PUT", FILM, &video, &film).is(204);
    cluster[2].kill();

    let node = &cluster[0];
    assert_holds(node, FILM, &film);
    let range = format!("bytes={}-{}", MIB - 3, 2 * MIB + 3);
    let part = node.send("GET", FILM, &[("range", &range)], b"").is(206);
    assert!(part.body == film[MIB - 3..=2 * MIB + 3]);
    let head = node.send("HEAD", FILM, &[], b"").is(200);
    assert_eq!(
        (head.header("content-length"), head.header("content-type")),
        (film.len().to_string().as_str(), "video/mp4")
    );
    let printed = cluster[1].cli(&["get", "film", "--namespace", "films"]);
    assert!(printed.exits(0).stdout == film);
}

#[test]
fn large_values_have_siblings_and_a_history_and_are_backed_up() {
    let (source, target) = (Cluster::start(1, "sled"), Cluster::start(1, "fjall"));
    let node = &source[0];
    create_films(node, &["--history", "5"]);
    let file = |name: &str| source.path().join(name).to_str().unwrap().to_owned();
    let put = |seed, flags: &[&str]| {
        fs::write(file("film"), film(seed)).unwrap();
        let put = ["put", "film", "--namespace", "films", "--file"];
        node.cli(&[&put[..], &[&file("film")], flags].concat())
    };
    put(1, &["--if-absent"]).exits(0);
    put(2, &["--if-absent"]).exits(3);
    let context = node.send("HEAD", FILM, &[], b"").context();
    put(2, &["--context", &context]).exits(0);
    put(3, &["--context", &context]).exits(0);

    node.cli(&["export", &file("export"), "--namespace", "films"])
        .exits(3)
        .says("backup");
    node.cli(&["backup", &file("backup")]).exits(0);
    target[0].cli(&["restore", &file("backup")]).exits(0);

    for node in [node, &target[0]] {
        let siblings = node.fetch(FILM).is(300).json()["siblings"].clone();
        for (sibling, seed) in siblings.as_array().unwrap().iter().zip(2..) {
            assert_eq!(sibling["large"]["size"], film(seed).len());
            let etag = sibling["large"]["etag"].as_str().unwrap();
            assert_holds(node, &format!("{FILM}?sibling={etag}"), &film(seed));
        }
        assert_eq!(siblings.as_array().unwrap().len(), 2);
        // A page ends after 4 MiB, and so has one large value.
        let page = |cursor: &str| {
            node.fetch(&format!("{FILM}?history=true{cursor}"))
                .is(200)
                .json()
        };
        let after = |page: Value| format!("&cursor={}", page["cursor"].as_str().unwrap());
        let history = page(&after(page(&after(page("")))));
        let first = history["items"][0]["time"].as_str().unwrap();
        assert_holds(node, &format!("{FILM}?at={first}"), &film(1));
    }
}

#[test]
fn a_broken_or_refused_upload_leaves_nothing_behind() {
    let cluster = Cluster::start(1, "sled");
    let node = &cluster[0];
    create_films(node, &[]);
    let begin = |length: usize| {
        let mut stream = TcpStream::connect(node.address).unwrap();
        let head =
            format!("PUT {FILM} HTTP/1.1\r\nhost: localhost\r\ncontent-length: {length}\r\n\r\n");
        stream.write_all(head.as_bytes()).unwrap();
        stream
    };
    let mut status = [0; 12];
    begin(33 * MIB).read_exact(&mut status).unwrap();
    assert_eq!(&status, b"HTTP/1.1 413");

    let mut stream = begin(20 * MIB);
    stream.write_all(&film(1)[..9 * MIB]).unwrap();
    eventually("chunks are stored", || {
        let records = node.status()["nodes"][0]["records"].as_u64();
        ensure(records >= Some(8), records)
    });
    drop(stream);
    node.fetch(FILM).is(404);

    let brief = format!("{FILM}-2?ttl=1s");
    node.send("PUT", &brief, &[], &film(2)).is(204);
    await_records(&cluster, 0);
}

#[test]
fn redis_and_the_rust_client_read_what_the_other_wrote() {
    let cluster = Cluster::start(1, "fjall");
    let node = &cluster[0];
    let mut redis = node.redis();
    let mut set = |bytes: &[u8]| {
        let head = format!("*3\r\n$3\r\nSET\r\n$4\r\nfilm\r\n${}\r\n", bytes.len());
        let command = [head.as_bytes(), bytes, b"\r\n"].concat();
        redis.0.get_mut().write_all(&command).unwrap();
        redis.reply()
    };
    node.json(
        "PUT",
        "/v1/namespaces/default",
        json!({"max_value": "1GiB"}),
    )
    .is(200);
    assert_eq!(set(&film(b'a')), "OK");
    assert_eq!(redis.say("STRLEN film"), film(0).len().to_string());
    assert_eq!(redis.say("GETRANGE film -3 -1"), "aaa");
    for refused in ["APPEND film x", "MGET film", "GETSET film x", "INCR film"] {
        assert!(redis.say(refused).starts_with("-ERR"), "{refused}");
    }

    tokio::runtime::Runtime::new().unwrap().block_on(async {
        let ca = fs::read(node.dir.join("ca.pem")).unwrap();
        let client = Client::connect([cluster.seed()], ca).await.unwrap();
        let old = client.download("film").await.unwrap().versions.remove(0);
        let mut upload = client.upload("film");
        for piece in film(b'b').chunks(3 * MIB + 1) {
            upload.write(piece).await.unwrap();
        }
        upload.finish_if(Condition::etag(old.etag())).await.unwrap();

        // A reader that is under way goes on with its own version.
        let tail = old.range(17 * MIB as u64 + 1..u64::MAX).next().await;
        assert_eq!(tail.unwrap().unwrap(), "aaaa");
        assert!(client.get("film").await.unwrap().entries[0].value.bytes == film(b'b'));
        let appended = client.append("film", "x").await;
        assert_eq!(appended.unwrap_err().code, Code::TooLarge);
    });

    redis.0.get_mut().write_all(b"GET film\r\n").unwrap();
    redis.0.read_line(&mut String::new()).unwrap();
    let mut bytes = film(0);
    redis.0.read_exact(&mut bytes).unwrap();
    assert!(bytes == film(b'b'));
}

#[test]
fn a_lowered_max_value_does_not_stop_a_restore() {
    let cluster = Cluster::start(1, "sled");
    let node = &cluster[0];
    create_films(node, &[]);
    node.send("PUT", FILM, &[], &film(1)).is(204);
    node.cli(&["namespace", "set", "films", "--max-value", "16MiB"])
        .exits(0);
    let backup = cluster.path().join("backup");
    let backup = backup.to_str().unwrap();
    node.cli(&["backup", backup]).exits(0);

    let restore = ["restore", backup, "--namespace", "films", "--as"];
    node.cli(&[&restore[..], &["bank", "--transactions"]].concat())
        .exits(3)
        .says("takes no value of 17825797 bytes");
    node.cli(&[&restore[..], &["copy"]].concat()).exits(0);
    assert_holds(node, "/v1/kv/copy/film", &film(1));
}

#[test]
fn a_delete_takes_the_versions_of_a_history_that_was_turned_off() {
    let cluster = Cluster::start(1, "fjall");
    let node = &cluster[0];
    create_films(node, &["--history", "3"]);
    for seed in [1, 2] {
        node.send("PUT", FILM, &[], &film(seed)).is(204);
    }
    let set_history = |to| {
        node.cli(&["namespace", "set", "films", "--history", to])
            .exits(0)
    };
    set_history("none");
    node.send("DELETE", FILM, &[], b"").is(204);
    set_history("3");
    node.send("PUT", FILM, &[], b"again").is(204);
    let history = node.fetch(&format!("{FILM}?history=true")).is(200).json();
    assert_eq!(history["items"].as_array().unwrap().len(), 1, "{history}");
}
