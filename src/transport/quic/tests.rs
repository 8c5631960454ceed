//! Real endpoints on loopback.

use std::net::{SocketAddr, UdpSocket};
use std::sync::Arc;
use std::time::Duration;

use bytes::Bytes;
use futures_util::future::{BoxFuture, join_all};
use parking_lot::Mutex;
use tokio::sync::Semaphore;

use super::peer::Greeting;
use super::*;
use crate::config::{Level, Shard};
use crate::protocol::{NamespaceId, Partition};
use crate::quic::NetError;
use crate::quic::node_endpoint::NodeEndpoint;
use crate::quic::{Frame, SERVER_NAME, Secret, Session, endpoint, frame};
use crate::ring::{ClusterId, NodeId};
use crate::transport::ReadMode;
use crate::transport::{
    Call, Hello, Inbox, Network, PeerRequest, PeerResponse, ReplicaRequest, Reply, Target,
};
use crate::version::Address;

const PROTOCOL: u64 = Level::HIGHEST.0 as u64;

const SECRET: &str = "0123456789abcdef0123456789abcdef";

/// Answers a ping at once, echoes a read's address, and holds a report until it is released.
struct Echo {
    hello: Mutex<Hello>,
    callers: Mutex<Vec<Hello>>,
    datagrams: Mutex<Vec<Bytes>>,
    released: Semaphore,
}

struct Node {
    network: Arc<QuicNetwork>,
    echo: Arc<Echo>,
    target: Target,
}

impl Inbox for Echo {
    fn hello(&self) -> Hello {
        self.hello.lock().clone()
    }

    fn call(self: Arc<Self>, from: Arc<Hello>, call: Call) -> BoxFuture<'static, Reply> {
        self.callers.lock().push(Hello::clone(&from));
        Box::pin(async move {
            match call.request {
                PeerRequest::Replica(ReplicaRequest::Read { address, .. }) => {
                    let answer = PeerResponse::Chunk {
                        records: Default::default(),
                        resume: Some(address),
                    };
                    return Reply {
                        outcome: Ok(answer),
                        ..Reply::pong()
                    };
                }
                PeerRequest::Report => self.released.acquire().await.unwrap().forget(),
                _ => {}
            }
            Reply::pong()
        })
    }

    fn datagram(&self, _: &Hello, bytes: Bytes) {
        self.datagrams.lock().push(bytes);
    }
}

impl Node {
    fn new(node: u64) -> Self {
        Self::at(any_port(), SECRET, node, Some(1))
    }

    fn at(address: SocketAddr, secret: &str, node: u64, cluster: Option<u64>) -> Self {
        let network =
            QuicNetwork::bind(address, &(&Secret::new(secret).unwrap()).into(), None).unwrap();
        let address: Arc<str> = network.local_addr().to_string().into();
        let hello = Hello {
            cluster: cluster.map(ClusterId),
            node: NodeId(node),
            address: address.clone(),
            highest_level: Level::HIGHEST,
            level: Level::FIRST,
        };
        let echo = Arc::new(Echo {
            hello: Mutex::new(hello),
            callers: Mutex::default(),
            datagrams: Mutex::default(),
            released: Semaphore::new(0),
        });
        network.listen(echo.clone());
        Self {
            network,
            echo,
            target: Target {
                node: Some(NodeId(node)),
                address,
            },
        }
    }

    async fn ping(&self, to: &Target) -> Result<(), NetError> {
        self.network.call(to, &Call::ping()).await.map(drop)
    }

    fn held_call(&self, to: &Target) -> BoxFuture<'static, Result<Reply, NetError>> {
        self.network.call(
            to,
            &Call {
                request: PeerRequest::Report,
                ..Call::ping()
            },
        )
    }

    fn calls_received(&self) -> usize {
        self.echo.callers.lock().len()
    }
}

fn any_port() -> SocketAddr {
    "127.0.0.1:0".parse().unwrap()
}

fn echo_of(bytes: &[u8]) -> Call {
    let shard = Shard {
        namespace: NamespaceId(0),
        partition: Partition(0),
    };
    let read = ReplicaRequest::Read {
        synced: false,
        shard,
        address: Address::from_bytes(bytes),
        known: None,
        mode: ReadMode::Values,
    };
    Call {
        request: PeerRequest::Replica(read),
        ..Call::ping()
    }
}

fn echoed(reply: Result<Reply, NetError>) -> Address {
    let Ok(PeerResponse::Chunk {
        resume: Some(address),
        ..
    }) = reply.unwrap().outcome
    else {
        panic!("no echo")
    };
    address
}

async fn until(condition: impl Fn() -> bool) {
    let wait = async {
        while !condition() {
            tokio::time::sleep(Duration::from_millis(5)).await;
        }
    };
    tokio::time::timeout(Duration::from_secs(60), wait)
        .await
        .expect("the condition never held");
}

#[track_caller]
fn assert_mismatch(result: Result<(), NetError>, cause: &str) {
    assert!(
        matches!(&result, Err(NetError::HandshakeMismatch(why)) if why.contains(cause)),
        "{result:?}"
    );
}

#[tokio::test]
async fn calls_of_every_size_get_their_own_replies() {
    let a = Node::new(1);
    let b = Node::new(2);
    let around_the_threshold = frame::SMALL - 80..frame::SMALL;
    let sizes: Vec<_> = (0..500)
        .chain(around_the_threshold)
        .chain([1 << 20; 20])
        .chain([40 << 20])
        .collect();
    let payload = |size: usize| vec![size as u8; size];
    let calls: Vec<_> = sizes
        .iter()
        .map(|&size| a.network.call(&b.target, &echo_of(&payload(size))))
        .collect();
    for (size, reply) in sizes.into_iter().zip(join_all(calls).await) {
        assert!(echoed(reply).as_bytes() == payload(size), "{size} bytes");
    }
}

#[tokio::test]
async fn a_small_call_overtakes_large_and_slow_ones() {
    let a = Node::new(1);
    let b = Node::new(2);
    let _slow = a.held_call(&b.target);
    let _large = a.network.call(&b.target, &echo_of(&vec![0; 64 << 20]));
    a.ping(&b.target).await.unwrap();
    assert_eq!(b.calls_received(), 2);
}

#[tokio::test]
async fn a_dropped_call_and_an_early_datagram_still_arrive() {
    let a = Node::new(1);
    let b = Node::new(2);
    drop(a.network.call(&b.target, &Call::ping()));
    let datagram = Bytes::from(vec![7; crate::transport::MAX_DATAGRAM]);
    a.network.datagram(&b.target, datagram.clone());
    until(|| b.calls_received() == 1 && *b.echo.datagrams.lock() == [datagram.clone()]).await;
}

#[tokio::test]
async fn a_handshake_mismatch_is_named_and_no_call_arrives() {
    let a = Node::new(1);
    let b = Node::new(2);
    let other_secret = Node::at(any_port(), &SECRET.replace('0', "x"), 3, Some(1));
    assert_mismatch(a.ping(&other_secret.target).await, "another cluster secret");
    let other_cluster = Node::at(any_port(), SECRET, 4, Some(2));
    assert_mismatch(a.ping(&other_cluster.target).await, "another cluster (");
    assert_mismatch(
        a.ping(&Target {
            node: Some(NodeId(9)),
            ..b.target.clone()
        })
        .await,
        "another node",
    );
    assert_eq!(
        b.calls_received() + other_secret.calls_received() + other_cluster.calls_received(),
        0
    );
    a.ping(&Target {
        node: None,
        ..b.target.clone()
    })
    .await
    .unwrap();
}

#[tokio::test]
async fn another_protocol_version_is_named() {
    let a = Node::new(1);
    let later = NodeEndpoint::bind(any_port(), &(&Secret::new(SECRET).unwrap()).into(), None)
        .unwrap()
        .endpoint;
    let target = Target {
        node: None,
        address: later.local_addr().unwrap().to_string().into(),
    };
    let greet = async {
        let mut session = Session::accept(later.accept().await.unwrap().await.unwrap())
            .await
            .unwrap();
        session
            .greet(Frame::empty().with_id(PROTOCOL + 1))
            .await
            .unwrap();
        session
    };
    assert_mismatch(
        tokio::join!(a.ping(&target), greet).0,
        &format!("version {}", PROTOCOL + 1),
    );
}

#[tokio::test]
async fn the_public_certificate_does_not_make_a_peer() {
    let a = Node::new(1);
    let secret = Secret::new(SECRET).unwrap();
    let config = endpoint::client_config(secret.ca_pem().as_bytes(), endpoint::PEER_ALPN).unwrap();
    let client = endpoint::for_client(any_port()).unwrap();
    let connection = client
        .connect_with(config, a.network.local_addr(), SERVER_NAME)
        .unwrap()
        .await
        .unwrap();
    if let Ok(mut session) = Session::open(connection.clone()).await {
        assert!(
            Greeting {
                hello: a.echo.hello(),
                run: 0
            }
            .exchange(&mut session, "a")
            .await
            .is_err()
        );
    }
    assert!(
        connection
            .closed()
            .await
            .to_string()
            .contains("cluster secret")
    );
}

#[tokio::test]
async fn only_a_call_that_never_left_is_not_sent() {
    let a = Node::new(1);
    let b = Node::new(2);
    let sent = a.held_call(&b.target);
    until(|| b.calls_received() == 1).await;
    // On this one thread, the writer cannot run between these lines.
    let queued = [
        a.held_call(&b.target),
        a.network.call(&b.target, &echo_of(&vec![0; 1 << 20])),
    ];
    a.network.disconnect(NodeId(2));
    assert!(matches!(sent.await, Err(NetError::Lost(_))));
    assert!(
        join_all(queued)
            .await
            .iter()
            .all(|result| matches!(result, Err(NetError::NotSent(_))))
    );

    // The handler outlives the connection, and the next call dials again.
    b.echo.released.add_permits(1);
    until(|| b.echo.released.available_permits() == 0).await;
    a.ping(&b.target).await.unwrap();
    assert_eq!(b.calls_received(), 2);
}

#[tokio::test]
async fn calls_to_a_silent_address_are_bounded_and_not_sent() {
    let a = Node::new(1);
    let silent = UdpSocket::bind(any_port()).unwrap();
    let target = Target {
        node: None,
        address: silent.local_addr().unwrap().to_string().into(),
    };
    let call = echo_of(&[0; 50_000]);
    let results = join_all((0..400).map(|_| a.network.call(&target, &call))).await;
    let not_sent = |cause| {
        results
            .iter()
            .filter(|result| matches!(result, Err(NetError::NotSent(why)) if why.contains(cause)))
            .count()
    };
    assert!(not_sent("too much is waiting") > 0);
    assert_eq!(
        not_sent("too much is waiting") + not_sent("does not answer"),
        400
    );

    let portless = a
        .ping(&Target {
            node: None,
            address: "127.0.0.1".into(),
        })
        .await;
    assert!(matches!(portless, Err(NetError::NotSent(why)) if why.contains("cannot resolve")));
}

#[tokio::test]
async fn joining_a_cluster_changes_who_is_welcome() {
    let member = Node::new(1);
    let joiner = Node::at(any_port(), SECRET, 2, None);
    let foreigner = Node::at(any_port(), SECRET, 3, Some(2));
    foreigner.ping(&joiner.target).await.unwrap();
    let join = joiner.held_call(&member.target);

    joiner.echo.hello.lock().cluster = Some(ClusterId(1));
    joiner.ping(&member.target).await.unwrap();
    until(|| member.calls_received() == 2).await;
    let clusters: Vec<_> = member
        .echo
        .callers
        .lock()
        .iter()
        .map(|hello| hello.cluster)
        .collect();
    assert!(clusters.contains(&None) && clusters.contains(&Some(ClusterId(1))));
    member.echo.released.add_permits(1);
    join.await.unwrap();

    assert!(foreigner.ping(&joiner.target).await.is_err());
    assert_mismatch(foreigner.ping(&joiner.target).await, "another cluster (");
    assert_eq!(joiner.calls_received(), 1);
}

#[tokio::test]
async fn a_peer_that_crashed_is_reached_again_without_a_timeout() {
    for speaks_first in [false, true] {
        let a = Node::new(1);
        let doomed = tokio::runtime::Builder::new_multi_thread()
            .enable_all()
            .build()
            .unwrap();
        let old = doomed.spawn(async { Node::new(2) }).await.unwrap();
        let address = old.network.local_addr();
        let target = old.target.clone();
        let open = a.held_call(&target);
        until(|| old.calls_received() == 1).await;
        // With its runtime gone, the node can say no goodbye.
        std::thread::spawn(move || drop((doomed, old)))
            .join()
            .unwrap();

        let b = Node::at(address, SECRET, 2, Some(1));
        let cause = if speaks_first {
            b.ping(&a.target).await.err()
        } else {
            a.ping(&target).await.err()
        };
        assert!(cause.is_none() || !speaks_first);
        let Err(NetError::Lost(why)) = open.await else {
            panic!("the open call was not lost")
        };
        assert!(why.contains("reset") || why.contains("restarted"), "{why}");
        a.ping(&target).await.unwrap();
    }
}

#[tokio::test]
async fn closing_tells_the_peers_and_frees_the_port() {
    let a = Node::new(1);
    let b = Node::new(2);
    let address = b.network.local_addr();
    let secret = Secret::new(SECRET).unwrap();
    assert!(
        QuicNetwork::bind(address, &(&secret).into(), None)
            .err()
            .unwrap()
            .to_string()
            .contains("already in use")
    );
    let open = a.held_call(&b.target);
    b.ping(&a.target).await.unwrap();
    until(|| b.calls_received() == 1).await;

    b.network.close().await;
    assert!(matches!(open.await, Err(NetError::Lost(why)) if why.contains("stopping")));
    assert!(matches!(b.ping(&a.target).await, Err(NetError::NotSent(_))));
    QuicNetwork::bind(address, &(&secret).into(), None).unwrap();
}
