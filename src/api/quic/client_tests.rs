//! The Rust client against scripted nodes, behind the real listener on loopback.

use std::collections::VecDeque;
use std::sync::Arc;
use std::time::Duration;

use bytes::Bytes;
use futures_util::future::{BoxFuture, join_all};
use parking_lot::Mutex;
use tokio::sync::Notify;

use crate::api::{self, Access, AnonymousAccess, Service};
use crate::config::{ClusterConfig, Level, Member, MemberState};
use crate::env::InFlight;
use crate::protocol::{KeyOp, KeyRequest, MAX_VALUE, Request, Response, Topology};
use crate::quic::Secret;
use crate::ring::{ClusterId, NodeId};
use crate::transport::quic::QuicNetwork;
use crate::transport::{Call, Hello, Inbox, Network, Reply};
use crate::{Applied, Client, ClientBuilder, Code, Context, Error, Options, Read, Written};

const SECRET: &str = "0123456789abcdef0123456789abcdef";

/// What the next node to be asked about a key does, in place of succeeding.
enum Reaction {
    Fail(Error),
    /// Takes the request, and closes its port.
    Vanish,
    /// Succeeds once it is released.
    Wait,
}

#[derive(Default)]
struct Script {
    reactions: Mutex<VecDeque<Reaction>>,
    /// Which node was asked about a key, each time.
    asked: Mutex<Vec<usize>>,
    addresses: Mutex<Vec<String>>,
    waiting: Notify,
    released: Notify,
}

struct Fake {
    index: usize,
    script: Arc<Script>,
    network: Arc<QuicNetwork>,
    in_flight: InFlight,
}

impl Service for Fake {
    fn call(&self, request: Request) -> BoxFuture<'_, Result<Response, Error>> {
        Box::pin(async move {
            let Request::Key(KeyRequest { key, op, .. }) = request else {
                let addresses = self.script.addresses.lock().clone();
                return Ok(Response::Topology(Topology {
                    epoch: 1,
                    addresses,
                    namespaces: vec![("default".into(), 0, 3)],
                    preference: vec![vec![0, 1, 2, 3]],
                    tickets: None,
                    regions: Vec::new(),
                }));
            };
            self.script.asked.lock().push(self.index);
            let reaction = self.script.reactions.lock().pop_front();
            match reaction {
                Some(Reaction::Fail(error)) => return Err(error),
                Some(Reaction::Vanish) => self.network.abort(),
                Some(Reaction::Wait) => {
                    self.script.waiting.notify_one();
                    self.script.released.notified().await;
                }
                None => {}
            }
            let context = Context(String::from_utf8_lossy(&key).into());
            Ok(match op {
                KeyOp::Get => Response::Read(Read {
                    entries: Vec::new(),
                    context,
                    sloppy: false,
                }),
                _ => Response::Written(Written {
                    context,
                    etag: None,
                    sloppy: false,
                }),
            })
        })
    }

    fn config(&self) -> Result<Arc<ClusterConfig>, Error> {
        let founder = Member {
            name: "n".into(),
            zone: None,
            weight: 1,
            address: "".into(),
            state: MemberState::Active,
            region: None,
        };
        Ok(Arc::new(ClusterConfig::bootstrap(
            ClusterId(1),
            NodeId(1),
            founder,
            1,
            1,
        )))
    }
}

impl Inbox for Fake {
    fn hello(&self) -> Hello {
        Hello {
            cluster: None,
            node: NodeId(self.index as u64),
            address: "".into(),
            highest_level: Level::HIGHEST,
            level: Level::FIRST,
        }
    }

    fn call(self: Arc<Self>, _: Arc<Hello>, _: Call) -> BoxFuture<'static, Reply> {
        unreachable!("these nodes have no peers")
    }

    fn datagram(&self, _: &Hello, _: Bytes) {}
}

/// Four nodes with the rule of a listener that is not on loopback, so they want a token.
fn nodes(reactions: impl IntoIterator<Item = Reaction>) -> (Arc<Script>, Vec<Arc<Fake>>) {
    let script = Arc::new(Script {
        reactions: Mutex::new(reactions.into_iter().collect()),
        ..Script::default()
    });
    let secret = Secret::new(SECRET).unwrap();
    let start = |index| {
        let network =
            QuicNetwork::bind(([127, 0, 0, 1], 0).into(), &(&secret).into(), None).unwrap();
        script
            .addresses
            .lock()
            .push(network.local_addr().to_string());
        let node = Arc::new(Fake {
            index,
            script: script.clone(),
            network,
            in_flight: InFlight::default(),
        });
        let access = Access::new(
            node.clone(),
            secret.clone(),
            [0, 0, 0, 0].into(),
            AnonymousAccess::OnlyOnLoopback,
        );
        api::quic::serve(
            &node.network,
            access,
            axum::Router::new(),
            node.in_flight.clone(),
            Arc::default(),
        );
        node.network.listen(node.clone());
        node
    };
    let nodes = (0..4).map(start).collect();
    (script, nodes)
}

impl Script {
    fn builder(&self) -> ClientBuilder {
        Client::builder(
            self.addresses.lock().clone(),
            Secret::new(SECRET).unwrap().ca_pem(),
        )
    }

    async fn client(&self) -> Client {
        self.builder().token(SECRET).connect().await.unwrap()
    }

    fn times_asked(&self) -> usize {
        self.asked.lock().len()
    }
}

fn refusal(code: Code) -> Reaction {
    Reaction::Fail(Error::new(code, "scripted"))
}

#[tokio::test]
async fn a_write_that_was_refused_goes_to_another_node() {
    let (script, _nodes) = nodes([refusal(Code::Unavailable), refusal(Code::NotMember)]);
    script.client().await.put("k", "v", None).await.unwrap();
    let asked = script.asked.lock().clone();
    assert!(
        matches!(asked[..], [a, b, c] if a != b && b != c && a != c),
        "{asked:?}"
    );
}

#[tokio::test]
async fn three_refusals_are_the_answer() {
    let (script, _nodes) = nodes([Code::Unavailable; 4].map(refusal));
    let error = script.client().await.put("k", "v", None).await.unwrap_err();
    assert_eq!(
        (error.code, error.applied, script.times_asked()),
        (Code::Unavailable, Applied::No, 3)
    );
}

#[tokio::test]
async fn a_write_that_may_have_been_applied_is_sent_once() {
    let in_doubt = Error::new(Code::Unavailable, "one of two replicas answered").maybe_applied();
    for reaction in [Reaction::Fail(in_doubt), Reaction::Vanish, Reaction::Wait] {
        let (script, _nodes) = nodes([reaction]);
        let options = Options {
            timeout: Some(Duration::from_secs(2)),
            ..Options::default()
        };
        let error = script
            .client()
            .await
            .with_options(options)
            .delete("k", None)
            .await
            .unwrap_err();
        assert_eq!(
            (error.applied, script.times_asked()),
            (Applied::Unknown, 1),
            "{error}"
        );
    }
}

#[tokio::test]
async fn a_read_whose_reply_is_lost_is_sent_again() {
    let (script, _nodes) = nodes([Reaction::Vanish]);
    script.client().await.get("k").await.unwrap();
    assert_eq!(script.times_asked(), 2);
}

#[tokio::test]
async fn what_no_other_node_would_do_better_is_not_resent() {
    for code in [Code::Overloaded, Code::BadContext, Code::DiskFull] {
        let (script, _nodes) = nodes([refusal(code)]);
        assert_eq!(
            script
                .client()
                .await
                .put("k", "v", None)
                .await
                .unwrap_err()
                .code,
            code
        );
        assert_eq!(script.times_asked(), 1);
    }
}

#[tokio::test]
async fn a_node_that_is_stopping_finishes_its_requests_and_takes_no_more() {
    let (script, nodes) = nodes([Reaction::Wait]);
    let client = script.client().await;
    let stop = async {
        script.waiting.notified().await;
        let first = script.asked.lock()[0];
        let mut drained = std::pin::pin!(nodes[first].in_flight.drain());
        assert!(futures_util::poll!(&mut drained).is_pending());
        client.put("k", "later", None).await.unwrap();
        assert_ne!(script.asked.lock()[1], first);
        script.released.notify_one();
        drained.await;
    };
    tokio::join!(client.put("k", "v", None), stop).0.unwrap();
}

#[tokio::test]
async fn requests_at_once_get_their_own_answers() {
    let (script, _nodes) = nodes([]);
    let client = script.client().await;
    let puts = (0..500).map(|i| {
        client.put(
            i.to_string(),
            vec![0; if i % 50 == 0 { 200_000 } else { i }],
            None,
        )
    });
    for (i, written) in join_all(puts).await.into_iter().enumerate() {
        assert_eq!(written.unwrap().context.as_str(), i.to_string());
    }
    assert_eq!(script.times_asked(), 500);
}

#[tokio::test]
async fn a_request_over_the_limit_is_never_sent() {
    let (script, _nodes) = nodes([]);
    let error = script
        .client()
        .await
        .append("k", vec![0; 2 * MAX_VALUE])
        .await
        .unwrap_err();
    assert_eq!(
        (error.code, error.applied, script.times_asked()),
        (Code::TooLarge, Applied::No, 0)
    );
}

#[tokio::test]
async fn a_public_listener_wants_the_secret() {
    let (script, _nodes) = nodes([]);
    for builder in [script.builder(), script.builder().token("not the secret")] {
        assert_eq!(
            builder.connect().await.unwrap_err().code,
            Code::Unauthorized
        );
    }
    script
        .builder()
        .token(format!("\u{feff}{SECRET}\r\n"))
        .connect()
        .await
        .unwrap();
}

#[tokio::test]
async fn bad_settings_are_named() {
    let ca = Secret::new(SECRET).unwrap().ca_pem();
    let cases = [
        (vec![], &*ca, "at least one node"),
        (vec!["http://127.0.0.1:0"], &ca, "host:port"),
        (vec!["127.0.0.1"], &ca, "host:port"),
        (vec!["127.0.0.1"], "data/ca.pem", "no PEM certificate"),
    ];
    for (seeds, ca, cause) in cases {
        let error = Client::connect(seeds, ca).await.unwrap_err();
        assert!(
            error.code == Code::BadRequest && error.detail.contains(cause),
            "{error}"
        );
    }
}
