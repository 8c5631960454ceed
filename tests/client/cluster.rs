//! Nodes in this process, each behind a relay.

use std::collections::BTreeSet;
use std::sync::Arc;
use std::sync::atomic::Ordering::SeqCst;
use std::time::Duration;

use ringkv::{Client, Node, Settings};
use tempfile::TempDir;

use crate::relay::{Relay, socket};

const SECRET: &str = "a secret for the client's tests alone";

/// Node `i` is named `i`.
pub struct Cluster {
    pub nodes: Vec<Node>,
    pub relays: Vec<Arc<Relay>>,
    pub addresses: Vec<String>,
    dir: TempDir,
}

impl Cluster {
    pub async fn start(size: usize, replicas: u8) -> Self {
        let dir = tempfile::tempdir().unwrap();
        let mut cluster = Self {
            nodes: Vec::new(),
            relays: Vec::new(),
            addresses: Vec::new(),
            dir,
        };
        let peers = Arc::new(parking_lot::Mutex::new(BTreeSet::new()));
        for i in 0..size {
            let config = cluster.dir.path().join("node.toml");
            let data = cluster.dir.path().join(i.to_string());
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

    pub fn ca(&self) -> Vec<u8> {
        std::fs::read(self.dir.path().join("0/ca.pem")).unwrap()
    }

    /// It is told of one node, and must learn the others.
    pub async fn client(&self) -> Client {
        Client::connect(&self.addresses[..1], self.ca())
            .await
            .unwrap()
    }

    /// How many marked packets each node has received since the last call.
    pub fn marked(&self) -> Vec<usize> {
        self.relays
            .iter()
            .map(|relay| relay.marked.swap(0, SeqCst))
            .collect()
    }
}

pub async fn fetch(node: &Node, path: &str) -> serde_json::Value {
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

pub async fn until(condition: impl AsyncFn() -> bool) {
    let wait = async {
        while !condition().await {
            tokio::time::sleep(Duration::from_millis(50)).await;
        }
    };
    tokio::time::timeout(Duration::from_secs(120), wait)
        .await
        .expect("the condition never held");
}
