//! Three nodes in this process, on the least that a node needs: a host, a disk and a network.

use std::collections::BTreeMap;
use std::net::Ipv4Addr;
use std::sync::atomic::{AtomicU64, Ordering::Relaxed};
use std::sync::{Arc, OnceLock};
use std::time::Duration;

use axum::Router;
use bytes::Bytes;
use futures_util::future::{BoxFuture, ready};
use ringkv::internal::{
    Access, AnonymousAccess, Call, Core, Env, Formation, Host, Inbox, MemberSettings, MemoryDisk,
    NetError, Network, NodeId, Release, Reply, Secret, Service, Target, Tuning, WallTime, http,
};
use serde::Serialize;
use serde::de::DeserializeOwned;
use tokio::time::{Instant, sleep};
use tokio_util::sync::CancellationToken;
use xxhash_rust::xxh3::xxh3_64_with_seed;

const ADDRESSES: [&str; 3] = ["n0:7400", "n1:7400", "n2:7400"];
/// Simulated time for the joins to finish.
const FORMING: Duration = Duration::from_secs(30);
/// The wall clock at the start, in microseconds: the first moment of 2030.
const WALL_START: u64 = 1_893_456_000_000_000;

pub struct Cluster {
    /// The HTTP API of the first node.
    pub router: Router,
    /// A node that has been dropped answers no peer.
    _nodes: Vec<Arc<Core>>,
}

/// Forms a cluster with the default settings.
pub async fn start() -> Cluster {
    let inboxes = ADDRESSES.map(|address| (address, OnceLock::new()));
    let inboxes = Arc::new(Inboxes::from(inboxes));
    let mut nodes = Vec::new();
    for index in 0..ADDRESSES.len() {
        nodes.push(start_node(index, inboxes.clone()).await);
    }

    sleep(FORMING).await;
    for node in &nodes {
        assert_eq!(node.ready(), Ok(()));
    }

    let listener = Ipv4Addr::LOCALHOST.into();
    let access = Access::new(
        nodes[0].clone(),
        Secret::generate(),
        listener,
        AnonymousAccess::OnlyOnLoopback,
    );
    Cluster {
        router: http::router(access, CancellationToken::new()),
        _nodes: nodes,
    }
}

async fn start_node(index: usize, inboxes: Arc<Inboxes>) -> Arc<Core> {
    let address = ADDRESSES[index];
    let host = SeededHost {
        seed: index as u64,
        draws: AtomicU64::new(0),
        started: Instant::now(),
    };
    let member = MemberSettings {
        name: Some(format!("n{index}")),
        region: None,
        zone: None,
        weight: None,
        release: Release::default(),
        address: address.into(),
    };
    let formation = Formation {
        transactions: false,
        seeds: Vec::from_iter((index > 0).then(|| ADDRESSES[0].into())),
        bootstrap_expect: None,
        replace: None,
        partitions: 1024,
        replicas: 3,
    };

    let started = Core::start(
        Env::new(Arc::new(host)),
        Arc::new(MemoryDisk::default()),
        Arc::new(MemoryNetwork { address, inboxes }),
        member,
        formation,
        Tuning::default(),
    );
    started.await.unwrap()
}

struct SeededHost {
    seed: u64,
    draws: AtomicU64,
    started: Instant,
}

impl Host for SeededHost {
    fn wall(&self) -> WallTime {
        WallTime(WALL_START + self.started.elapsed().as_micros() as u64)
    }

    fn random(&self) -> u64 {
        let draw = self.draws.fetch_add(1, Relaxed);
        xxh3_64_with_seed(&draw.to_le_bytes(), self.seed)
    }

    fn spawn(&self, task: BoxFuture<'static, ()>) {
        tokio::spawn(task);
    }
}

/// Each node's inbox by its address, once the node listens.
type Inboxes = BTreeMap<&'static str, OnceLock<Arc<dyn Inbox>>>;

/// One node's side of a network that loses and delays nothing.
struct MemoryNetwork {
    address: &'static str,
    inboxes: Arc<Inboxes>,
}

impl MemoryNetwork {
    fn inbox(&self, address: &str) -> &Arc<dyn Inbox> {
        self.inboxes[address].get().expect("the node listens")
    }
}

impl Network for MemoryNetwork {
    fn listen(&self, inbox: Arc<dyn Inbox>) {
        self.inboxes[self.address].get_or_init(|| inbox);
    }

    fn call(&self, to: &Target, call: &Call) -> BoxFuture<'static, Result<Reply, NetError>> {
        let from = Arc::new(self.inbox(self.address).hello());
        let inbox = self.inbox(&to.address).clone();
        let call = encode(call);
        let reply = tokio::spawn(async move { encode(&inbox.call(from, decode(&call)).await) });
        Box::pin(async move { Ok(decode(&reply.await.unwrap())) })
    }

    fn datagram(&self, to: &Target, bytes: Bytes) {
        let from = self.inbox(self.address).hello();
        let inbox = self.inbox(&to.address).clone();
        tokio::spawn(async move { inbox.datagram(&from, bytes) });
    }

    fn disconnect(&self, _: NodeId) {}

    fn resolve(&self, address: &str) -> BoxFuture<'static, Result<Vec<Arc<str>>, NetError>> {
        Box::pin(ready(Ok(vec![address.into()])))
    }
}

/// Encodes as peers do. The buffer has room for any message of the workload, since real nodes reuse
/// theirs and pay for no growth.
fn encode(message: &impl Serialize) -> Vec<u8> {
    let mut bytes = Vec::with_capacity(1000);
    rmp_serde::encode::write(&mut bytes, message).unwrap();
    bytes
}

fn decode<T: DeserializeOwned>(bytes: &[u8]) -> T {
    rmp_serde::from_slice(bytes).unwrap()
}
