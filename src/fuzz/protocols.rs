//! What clients can send. It is carried out by a fresh node in memory, which must still serve afterwards.

use std::sync::Arc;
use std::time::Duration;

use bytes::Bytes;
use futures_util::future::{BoxFuture, FutureExt, ready};
use parking_lot::Mutex;
use serde_json::json;
use tokio::task::JoinSet;

use crate::api::{Access, AnonymousAccess, Service, resp as redis};
use crate::config::ClusterConfig;
use crate::env::{Env, Host, SystemHost};
use crate::node::{Core, Formation, Profile, Tuning};
use crate::protocol::{Request, WallTime};
use crate::quic::{NetError, Secret, frame};
use crate::ring::NodeId;
use crate::storage::MemoryDisk;
use crate::transport::{Call, Inbox, Network, Reply, Target};

/// Lies between requests. No MessagePack value begins with it.
const SEPARATOR: u8 = 0xc1;
/// A request may ask to wait for minutes.
const PATIENCE: Duration = Duration::from_secs(2);

/// Keeps the node's tasks, so that a panic in one is seen.
struct Keeper(SystemHost, Mutex<JoinSet<()>>);

impl Host for Keeper {
    fn wall(&self) -> WallTime {
        self.0.wall()
    }

    fn random(&self) -> u64 {
        self.0.random()
    }

    fn spawn(&self, task: BoxFuture<'static, ()>) {
        self.1.lock().spawn(task);
    }
}

struct NoNetwork;

fn unplugged<T: Send + 'static>() -> BoxFuture<'static, Result<T, NetError>> {
    ready(Err(NetError::NotSent("there is no network".into()))).boxed()
}

impl Network for NoNetwork {
    fn listen(&self, _: Arc<dyn Inbox>) {}

    fn call(&self, _: &Target, _: &Call) -> BoxFuture<'static, Result<Reply, NetError>> {
        unplugged()
    }

    fn datagram(&self, _: &Target, _: Bytes) {}

    fn disconnect(&self, _: NodeId) {}

    fn resolve(&self, _: &str) -> BoxFuture<'static, Result<Vec<Arc<str>>, NetError>> {
        unplugged()
    }
}

fn on_node<T>(work: impl AsyncFnOnce(Arc<Core>) -> T) -> Option<T> {
    let runtime = tokio::runtime::Builder::new_current_thread()
        .enable_time()
        .build();
    runtime
        .expect("a runtime without I/O needs nothing from the system")
        .block_on(async {
            let keeper = Arc::new(Keeper(
                SystemHost::new(Default::default()),
                Mutex::default(),
            ));
            let profile = Profile {
                name: None,
                zone: None,
                weight: None,
                address: "node:1".into(),
            };
            let formation = Formation {
                seeds: Vec::new(),
                bootstrap_expect: None,
                replace: None,
                partitions: 4,
                replicas: 1,
            };
            let (env, disk) = (Env::new(keeper.clone()), Arc::new(MemoryDisk::default()));
            let core = Core::start(
                env,
                disk,
                Arc::new(NoNetwork),
                profile,
                formation,
                Tuning::default(),
            );
            let core = core.await.expect("the settings are sound");
            let outcome = tokio::time::timeout(PATIENCE, work(core.clone()))
                .await
                .ok();
            core.call(Request::Status)
                .await
                .expect("the node still serves");
            let mut tasks = std::mem::take(&mut *keeper.1.lock());
            std::iter::from_fn(|| tasks.try_join_next())
                .for_each(|task| task.expect("no task panics"));
            outcome
        })
}

pub fn config() -> Arc<ClusterConfig> {
    on_node(async |core| core.config().ok())
        .flatten()
        .expect("a founder is a member")
}

pub fn native(input: &[u8]) -> bool {
    let frames = input.split(|&byte| byte == SEPARATOR);
    let requests: Vec<Request> = frames.filter_map(|body| frame::decode(body).ok()).collect();
    if requests.is_empty() {
        return false;
    }
    on_node(async |core| {
        for request in requests {
            if let Ok(response) = core.call(request).await {
                frame::Frame::new(&response, frame::Style::Named).expect("an answer can be sent");
            }
        }
    });
    true
}

pub fn native_samples() -> Vec<Vec<u8>> {
    let on_key = |op| json!({"key": {"namespace": "default", "key": "k", "op": op}});
    let act = |act| on_key(json!({"apply": {"act": act}}));
    let (value, time) = (json!({"bytes": "12"}), json!({"secs": 9, "nanos": 0}));
    let (put, selection) = (
        json!({"put": {"value": value}}),
        json!({"prefix": "k", "limit": 1}),
    );
    let elements = json!([{"name": "f", "value": value}, {"name": "g"}]);
    let stories = [
        vec![
            on_key(put.clone()),
            on_key(json!({"get_part": {"offset": 1, "length": 2}})),
            on_key(json!("locate")),
        ],
        vec![
            on_key(put.clone()),
            on_key(json!({"touch": {"ttl": "1s"}})),
            on_key(json!({"delete": {}})),
        ],
        vec![
            json!({"batch": {"namespace": "default", "ops": [{"key": "k", "op": put}], "options": {"w": "all", "timeout": time}}}),
            json!({"scan": {"namespace": "default", "selection": selection}}),
            json!({"sweep": {"namespace": "default", "from": 1, "count": 2}}),
        ],
        vec![
            json!({"put_namespace": {"name": "default", "settings": {"history": 2, "ttl": "1h"}}}),
            on_key(put.clone()),
            on_key(json!({"history": {}})),
            on_key(json!({"get_at": {"time": {"secs_since_epoch": 5, "nanos_since_epoch": 0}}})),
        ],
        vec![
            on_key(json!({"change": {"of": "map", "elements": elements, "lifetime": "1h"}})),
            on_key(json!({"list": {"of": "map", "selection": selection}})),
            on_key(json!({"clear": {"of": "map"}})),
        ],
        vec![on_key(json!({"add": {"by": 5}})), on_key(json!("count"))],
        vec![
            act(json!({"put": value})),
            act(json!({"add": {"by": -1, "min": 0}})),
            act(json!({"append": "x"})),
        ],
        vec![
            act(json!({"list": {"push": {"front": true, "items": ["a", "b"]}}})),
            act(json!({"list": {"range": {"start": 0, "stop": -1}}})),
            act(json!({"list": {"pop": {"front": true, "count": 1}}})),
        ],
        vec![
            act(json!({"sorted": {"add": {"members": [["a", 1.5], ["b", 2]], "rule": {}}}})),
            act(json!({"sorted": {"pop": {"highest": true, "count": 1}}})),
        ],
        vec![
            json!({"put_namespace": {"name": "c", "settings": {"storage": "memory"}}}),
            json!("insight"),
        ],
    ];
    let encoded = |request: serde_json::Value| {
        let request: Request = serde_json::from_value(request).expect("a sample is a request");
        rmp_serde::to_vec_named(&request).expect("a request can be encoded")
    };
    stories
        .map(|story| Vec::from_iter(story.into_iter().map(encoded)).join(&SEPARATOR))
        .into()
}

/// Tells whether any command got an answer that is no error.
pub fn resp(input: &[u8]) -> bool {
    let output = on_node(async |core| {
        let access = Access::new(
            core,
            Secret::generate(),
            [127, 0, 0, 1].into(),
            AnonymousAccess::OnlyOnLoopback,
        );
        let mut output = Vec::new();
        let _ = redis::converse(tokio::io::join(input, &mut output), access).await;
        output
    });
    let output = output.unwrap_or_default();
    assert!(output.is_empty() || output.ends_with(b"\r\n"));
    output.first().is_some_and(|&kind| kind != b'-')
}

pub fn resp_samples() -> Vec<Vec<u8>> {
    let stories = include_str!("commands.txt").lines();
    let framed = b"*3\r\n$3\r\nSET\r\n$1\r\nk\r\n$0\r\n\r\n*2\r\n$3\r\nGET\r\n$1\r\nk\r\n";
    stories
        .map(|story| format!("{}\r\n", story.replace("; ", "\r\n")).into())
        .chain([framed.into()])
        .collect()
}
