//! `ringkv::Client` against real nodes on loopback.
#![allow(
    clippy::disallowed_methods,
    clippy::disallowed_types,
    reason = "these tests run in real time"
)]

use std::collections::{BTreeMap, BTreeSet};
use std::net::SocketAddr;
use std::sync::Arc;
use std::sync::atomic::Ordering::SeqCst;
use std::sync::atomic::{AtomicBool, AtomicUsize};
use std::time::Duration;

use futures_util::future::join_all;
use ringkv::{Applied, Client, Code, Entry, Node, Options, Quorum, Settings, Value};
use tempfile::TempDir;
use tokio::net::UdpSocket;

const SECRET: &str = "a secret for the client's tests alone";
/// No packet of a client but one that carries this value is between 700 and 1,000 bytes long.
const MARKED: &[u8] = &[b'm'; 700];

/// Stands between a node and everyone who dials it. It tampers only with the packets of clients.
#[derive(Default)]
struct Relay {
    peers: Arc<parking_lot::Mutex<BTreeSet<SocketAddr>>>,
    marked: AtomicUsize,
    /// Nothing passes, as if the node were frozen.
    frozen: AtomicBool,
    /// A marked request passes, and then nothing does.
    freeze_after_mark: AtomicBool,
}

impl Relay {
    async fn run(self: Arc<Self>, front: Arc<UdpSocket>, node: SocketAddr) {
        let (mut backs, mut packet) = (BTreeMap::new(), vec![0; 1 << 16]);
        while let Ok((length, from)) = front.recv_from(&mut packet).await {
            if self.drops(from) {
                continue;
            }
            if (700..1000).contains(&length) && !self.peers.lock().contains(&from) {
                self.marked.fetch_add(1, SeqCst);
                self.frozen
                    .fetch_or(self.freeze_after_mark.load(SeqCst), SeqCst);
            }
            let back = backs.entry(from).or_insert_with(|| {
                let back = socket();
                tokio::spawn(self.clone().run_back(back.clone(), front.clone(), from));
                back
            });
            back.send_to(&packet[..length], node).await.unwrap();
        }
    }

    async fn run_back(
        self: Arc<Self>,
        back: Arc<UdpSocket>,
        front: Arc<UdpSocket>,
        to: SocketAddr,
    ) {
        let mut packet = vec![0; 1 << 16];
        while let Ok(length) = back.recv(&mut packet).await {
            if !self.drops(to) {
                front.send_to(&packet[..length], to).await.unwrap();
            }
        }
    }

    fn drops(&self, dialer: SocketAddr) -> bool {
        self.frozen.load(SeqCst) && !self.peers.lock().contains(&dialer)
    }
}

fn socket() -> Arc<UdpSocket> {
    let socket = std::net::UdpSocket::bind("127.0.0.1:0").unwrap();
    socket.set_nonblocking(true).unwrap();
    Arc::new(UdpSocket::from_std(socket).unwrap())
}

/// Node `i` is named `i`.
struct Cluster {
    nodes: Vec<Node>,
    relays: Vec<Arc<Relay>>,
    addresses: Vec<String>,
    dir: TempDir,
}

impl Cluster {
    async fn start(size: usize, replicas: u8) -> Self {
        let dir = tempfile::tempdir().unwrap();
        let mut cluster = Self {
            nodes: Vec::new(),
            relays: Vec::new(),
            addresses: Vec::new(),
            dir,
        };
        let peers = Arc::new(parking_lot::Mutex::new(BTreeSet::new()));
        for i in 0..size {
            let (config, data) = (
                cluster.dir.path().join("node.toml"),
                cluster.dir.path().join(i.to_string()),
            );
            let text = format!("data-dir = {data:?}\npartitions = 24\nreplicas = {replicas}");
            std::fs::write(&config, text).unwrap();
            let front = socket();
            let address = front.local_addr().unwrap().to_string();
            let settings = Settings::from_file(config)
                .unwrap()
                .name(i.to_string())
                .secret(SECRET);
            let settings = settings
                .http("127.0.0.1:0")
                .quic("127.0.0.1:0")
                .advertise(&address);
            let node = Node::start(settings.join(cluster.addresses.first()))
                .await
                .unwrap();
            let relay = Arc::new(Relay {
                peers: peers.clone(),
                ..Relay::default()
            });
            peers.lock().insert(node.quic_addr());
            tokio::spawn(relay.clone().run(front, node.quic_addr()));
            cluster.nodes.push(node);
            cluster.relays.push(relay);
            cluster.addresses.push(address);
        }
        for node in &cluster.nodes {
            until(async || {
                let status = fetch(node, "/v1/cluster").await;
                status["settled"] == true && status["nodes"].as_array().unwrap().len() == size
            })
            .await;
        }
        cluster
    }

    fn ca(&self) -> Vec<u8> {
        std::fs::read(self.dir.path().join("0/ca.pem")).unwrap()
    }

    /// It is told of one node, and must learn the others.
    async fn client(&self) -> Client {
        Client::connect(&self.addresses[..1], self.ca())
            .await
            .unwrap()
    }

    fn marked(&self) -> Vec<usize> {
        self.relays
            .iter()
            .map(|relay| relay.marked.swap(0, SeqCst))
            .collect()
    }
}

async fn fetch(node: &Node, path: &str) -> serde_json::Value {
    let url = format!("http://{}{path}", node.http_addr().unwrap());
    let get = move || {
        ureq::get(url)
            .config()
            .proxy(None)
            .build()
            .call()?
            .into_body()
            .read_to_vec()
    };
    serde_json::from_slice(&tokio::task::spawn_blocking(get).await.unwrap().unwrap()).unwrap()
}

async fn until(condition: impl AsyncFn() -> bool) {
    let wait = async {
        while !condition().await {
            tokio::time::sleep(Duration::from_millis(50)).await;
        }
    };
    tokio::time::timeout(Duration::from_secs(120), wait)
        .await
        .expect("the condition never held");
}

async fn values(client: &Client, key: &str) -> Vec<Vec<u8>> {
    client
        .get(key)
        .await
        .unwrap()
        .entries
        .into_iter()
        .map(|entry| entry.value.bytes.into())
        .collect()
}

fn keys() -> impl Iterator<Item = String> {
    (0..40).map(|i| format!("k{i}"))
}

#[tokio::test]
async fn values_of_every_size_come_back_as_they_went() {
    let cluster = Cluster::start(3, 3).await;
    let mut options = Options::default();
    (options.w, options.timeout) = (Some(Quorum::All), Some(Duration::from_secs(60)));
    let client = cluster.client().await.with_options(options);
    for size in [0, 200, 64 << 10, 16 << 20] {
        let value = Value::new(vec![size as u8; size]).with_content_type("text/x");
        let written = client.put(b"\xff\0", value.clone(), None).await.unwrap();
        let read = client.get(b"\xff\0").await.unwrap();
        assert!(
            matches!(&read.entries[..], [entry] if entry.value == value),
            "{size} bytes"
        );
        assert_eq!(Some(&read.entries[0].etag), written.etag.as_ref());
        client.delete(b"\xff\0", Some(read.context)).await.unwrap();
        assert!(client.get(b"\xff\0").await.unwrap().entries.is_empty());
    }
    let error = client
        .put("k", vec![0; (16 << 20) + 1], None)
        .await
        .unwrap_err();
    assert_eq!((error.code, error.applied), (Code::TooLarge, Applied::No));
    assert_eq!(
        client.namespace("nowhere").get("k").await.unwrap_err().code,
        Code::UnknownNamespace
    );
}

#[tokio::test]
async fn a_request_goes_straight_to_a_home() {
    let cluster = Cluster::start(4, 2).await;
    let client = cluster.client().await;
    // A request may pass over a home that is still being dialed.
    for key in keys() {
        client.put(key, "", None).await.unwrap();
    }
    let mut used = BTreeSet::new();
    for key in keys() {
        let location = fetch(&cluster.nodes[0], &format!("/v1/locate/default/{key}")).await;
        let homes = location["replicas"].as_array().unwrap();
        cluster.marked();
        client.put(&key, MARKED, None).await.unwrap();
        for (node, _) in cluster
            .marked()
            .into_iter()
            .enumerate()
            .filter(|(_, count)| *count > 0)
        {
            assert!(
                homes.iter().any(|home| home["name"] == *node.to_string()),
                "{key} went to {node}"
            );
            used.insert(node);
        }
    }
    assert_eq!(used.len(), 4);
}

#[tokio::test]
async fn a_frozen_node_and_a_stopped_one_are_passed_over() {
    let mut cluster = Cluster::start(3, 3).await;
    let client = cluster.client().await;
    for key in keys() {
        client.put(key, "first", None).await.unwrap();
    }
    cluster.relays[0].frozen.store(true, SeqCst);
    for key in keys() {
        assert_eq!(values(&client, &key).await, [b"first"]);
    }
    for key in keys() {
        client.put(key, "second", None).await.unwrap();
    }
    cluster.nodes.remove(1).stop().await;
    for key in keys() {
        client.put(&key, "third", None).await.unwrap();
        assert_eq!(values(&client, &key).await, [b"third"]);
    }

    cluster.relays[0].frozen.store(false, SeqCst);
    until(async || {
        for key in keys() {
            client.put(key, MARKED, None).await.unwrap();
        }
        cluster.marked()[0] > 0
    })
    .await;
}

#[tokio::test]
async fn a_write_whose_reply_is_lost_is_not_sent_again() {
    let cluster = Cluster::start(3, 3).await;
    let client = cluster.client().await;
    let absent = client.get("k").await.unwrap().context;
    cluster
        .relays
        .iter()
        .for_each(|relay| relay.freeze_after_mark.store(true, SeqCst));
    let error = client.put("k", MARKED, Some(absent)).await.unwrap_err();
    assert_eq!(error.applied, Applied::Unknown);
    assert_eq!(cluster.marked().iter().sum::<usize>(), 1);
    // With this context, a second sending would have made a sibling.
    assert_eq!(values(&client, "k").await, [MARKED]);
}

#[tokio::test]
async fn updates_that_race_lose_nothing() {
    fn items(siblings: &[Entry]) -> BTreeSet<u8> {
        siblings
            .iter()
            .flat_map(|entry| entry.value.bytes.to_vec())
            .collect()
    }
    let cluster = Cluster::start(3, 3).await;
    let clients = [
        cluster.client().await,
        cluster.client().await,
        cluster.nodes[2].client(),
    ];
    let shop = async |(client, first): (&Client, u8)| {
        for item in first..first + 30 {
            let add =
                |siblings: &[Entry]| Vec::from_iter(items(siblings).into_iter().chain([item]));
            client.update("cart", add).await.unwrap();
        }
    };
    join_all(clients.iter().zip([0, 30, 60]).map(shop)).await;
    clients[0]
        .update("cart", |siblings| Vec::from_iter(items(siblings)))
        .await
        .unwrap();
    assert_eq!(values(&clients[1], "cart").await, [Vec::from_iter(0..90)]);
}

#[tokio::test]
async fn only_the_clusters_own_certificate_is_trusted() {
    let (cluster, elsewhere) = (Cluster::start(1, 3).await, tempfile::tempdir().unwrap());
    let other = Node::start(Settings::new(elsewhere.path()).quic("127.0.0.1:0"))
        .await
        .unwrap();
    let error = Client::connect([other.quic_addr().to_string()], cluster.ca())
        .await
        .unwrap_err();
    assert!(
        error.code == Code::Unauthorized && error.detail.contains("ca.pem"),
        "{error}"
    );

    let from_windows = format!(
        "\u{feff}{}",
        String::from_utf8(cluster.ca())
            .unwrap()
            .replace('\n', "\r\n")
    );
    Client::connect(&cluster.addresses, from_windows)
        .await
        .unwrap()
        .get("k")
        .await
        .unwrap();
}

#[tokio::test]
async fn a_client_outlives_its_embedded_node() {
    let dir = tempfile::tempdir().unwrap();
    let start = async || {
        let node = Node::start(Settings::new(dir.path()).quic("127.0.0.1:0"))
            .await
            .unwrap();
        node.ready().await.unwrap();
        node
    };
    let node = start().await;
    let old = node.client();
    old.put("k", "kept", None).await.unwrap();
    node.stop().await;
    let error = old.put("k", "late", None).await.unwrap_err();
    assert_eq!(
        (error.code, error.applied),
        (Code::Unavailable, Applied::No)
    );

    let node = start().await;
    let client = node.client();
    assert_eq!(values(&client, "k").await, [b"kept"]);
    drop(node);
    assert_eq!(client.get("k").await.unwrap_err().code, Code::Unavailable);
}
