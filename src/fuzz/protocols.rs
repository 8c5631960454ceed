//! The fuzz targets for what clients send. A fresh node in memory carries each input out, and must
//! still serve afterwards.

use std::sync::Arc;
use std::time::Duration;

use bytes::Bytes;
use futures_util::future::{BoxFuture, FutureExt, ready};
use parking_lot::Mutex;
use serde_json::json;
use tokio::task::JoinSet;

use crate::api::{Access, AnonymousAccess, Service};
use crate::cluster::Release;
use crate::config::ClusterConfig;
use crate::env::{Env, Host, SystemHost};
use crate::node::{Core, Formation, MemberSettings, Tuning};
use crate::protocol::{Request, WallTime};
use crate::quic::{NetError, Secret, frame};
use crate::ring::NodeId;
use crate::storage::MemoryDisk;
use crate::transport::{Call, Inbox, Network, Reply, Target};

/// Separates the requests in one input. No MessagePack value begins with it.
const SEPARATOR: u8 = 0xc1;
/// Ends an input early, since a request may ask to wait for minutes.
const TIME_LIMIT: Duration = Duration::from_secs(2);

/// A host that keeps the handles of the node's tasks, so that a panic in one is noticed.
struct TrackingHost {
    system: SystemHost,
    tasks: Mutex<JoinSet<()>>,
}

impl Host for TrackingHost {
    fn wall(&self) -> WallTime {
        self.system.wall()
    }

    fn random(&self) -> u64 {
        self.system.random()
    }

    fn spawn(&self, task: BoxFuture<'static, ()>) {
        self.tasks.lock().spawn(task);
    }
}

struct NoNetwork;

fn not_sent<T: Send + 'static>() -> BoxFuture<'static, Result<T, NetError>> {
    ready(Err(NetError::NotSent("there is no network".into()))).boxed()
}

impl Network for NoNetwork {
    fn listen(&self, _: Arc<dyn Inbox>) {}

    fn call(&self, _: &Target, _: &Call) -> BoxFuture<'static, Result<Reply, NetError>> {
        not_sent()
    }

    fn datagram(&self, _: &Target, _: Bytes) {}

    fn disconnect(&self, _: NodeId) {}

    fn resolve(&self, _: &str) -> BoxFuture<'static, Result<Vec<Arc<str>>, NetError>> {
        not_sent()
    }
}

/// Runs `work` against a new cluster of one. `None` if it takes too long.
fn on_node<T>(work: impl AsyncFnOnce(Arc<Core>) -> T) -> Option<T> {
    let runtime = tokio::runtime::Builder::new_current_thread()
        .enable_time()
        .build()
        .expect("a runtime without I/O needs nothing from the system");
    runtime.block_on(async {
        let host = Arc::new(TrackingHost {
            system: SystemHost::new(Default::default()),
            tasks: Mutex::default(),
        });
        let member = MemberSettings {
            release: Release::default(),
            name: None,
            zone: None,
            region: None,
            weight: None,
            address: "node:1".into(),
        };
        let formation = Formation {
            transactions: false,
            seeds: Vec::new(),
            bootstrap_expect: None,
            replace: None,
            partitions: 4,
            replicas: 1,
        };
        let env = Env::new(host.clone());
        let disk = Arc::new(MemoryDisk::default());
        let core = Core::start(
            env,
            disk,
            Arc::new(NoNetwork),
            member,
            formation,
            Tuning::default(),
        );
        let core = core.await.expect("the settings are sound");

        let outcome = tokio::time::timeout(TIME_LIMIT, work(core.clone()))
            .await
            .ok();

        core.call(Request::Status)
            .await
            .expect("the node still serves");
        let mut tasks = std::mem::take(&mut *host.tasks.lock());
        while let Some(ended) = tasks.try_join_next() {
            ended.expect("no task panics");
        }
        outcome
    })
}

pub fn config() -> Arc<ClusterConfig> {
    on_node(async |core| core.config().ok())
        .flatten()
        .expect("a founder is a member")
}

/// Returns whether any part of the input was a request of the native protocol.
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
    let cas = |op| on_key(json!({"apply": {"act": op}}));
    let value = json!({"bytes": "12"});
    let time = json!({"secs": 9, "nanos": 0});
    let put = json!({"put": {"value": value}});
    let selection = json!({"prefix": "k", "limit": 1});
    let elements = json!([{"name": "f", "value": value}, {"name": "g"}]);
    let sessions = [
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
            cas(json!({"put": value})),
            cas(json!({"add": {"by": -1, "min": 0}})),
            cas(json!({"append": "x"})),
        ],
        vec![
            cas(json!({"list": {"push": {"front": true, "items": ["a", "b"]}}})),
            cas(json!({"list": {"range": {"start": 0, "stop": -1}}})),
            cas(json!({"list": {"pop": {"front": true, "count": 1}}})),
        ],
        vec![
            cas(json!({"sorted": {"add": {"members": [["a", 1.5], ["b", 2]], "rule": {}}}})),
            cas(json!({"sorted": {"pop": {"highest": true, "count": 1}}})),
        ],
        vec![
            json!({"put_namespace": {"name": "c", "settings": {"storage": "memory"}}}),
            json!("insight"),
        ],
        vec![
            json!({"put_namespace": {"name": "default", "settings": {"max_value": "1GiB"}}}),
            on_key(json!({"upload": {"begin": {"size": 9}}})),
            on_key(json!({"upload": {"put_chunk": {"upload": 1, "index": 2, "bytes": "12"}}})),
            on_key(
                json!({"put": {"value": {"manifest": {"upload": 1, "size": 2, "chunk_size": 3}}}}),
            ),
            on_key(json!({"get_chunk": {"upload": 1, "index": 2}})),
            on_key(json!({"upload": {"settle": {"upload": 1}}})),
        ],
    ];
    let encoded = |request: serde_json::Value| {
        let request: Request = serde_json::from_value(request).expect("a sample is a request");
        rmp_serde::to_vec_named(&request).expect("a request can be encoded")
    };
    sessions
        .map(|session| Vec::from_iter(session.into_iter().map(encoded)).join(&SEPARATOR))
        .into()
}

/// Returns whether the first command got an answer that is no error.
pub fn resp(input: &[u8]) -> bool {
    converse(input).first().is_some_and(|&kind| kind != b'-')
}

/// The replies to some Redis commands, or none if they take too long.
pub fn converse(input: &[u8]) -> Vec<u8> {
    let output = on_node(async |core| {
        let server = core.redis_server(local_access(&core));
        let mut output = Vec::new();
        let _ = server.converse(tokio::io::join(input, &mut output)).await;
        output
    });
    let output = output.unwrap_or_default();
    assert!(output.is_empty() || output.ends_with(b"\r\n"));
    output
}

pub fn resp_samples() -> Vec<Vec<u8>> {
    let sessions = include_str!("commands.txt").lines();
    let framed = b"*3\r\n$3\r\nSET\r\n$1\r\nk\r\n$0\r\n\r\n*2\r\n$3\r\nGET\r\n$1\r\nk\r\n";
    sessions
        .map(|session| format!("{}\r\n", session.replace("; ", "\r\n")).into())
        .chain([framed.into()])
        .collect()
}

/// Returns whether the first command got an answer that is no error.
pub fn memcached(input: &[u8]) -> bool {
    let output = on_node(async |core| {
        let server = core.memcached_server(local_access(&core));
        let mut output = Vec::new();
        let _ = server.converse(tokio::io::join(input, &mut output)).await;
        output
    });
    let output = output.unwrap_or_default();
    assert!(output.is_empty() || output.ends_with(b"\r\n"));
    let first_word = output.split(u8::is_ascii_whitespace).next();
    first_word.is_some_and(|word| !word.is_empty() && !word.ends_with(b"ERROR"))
}

pub fn memcached_samples() -> Vec<Vec<u8>> {
    let sessions = [
        "set k 5 0 2; 12; gets k j; incr k 7; decr k 100; cas k 0 0 1 9; x; delete k",
        "add k 0 -1 1; a; replace k 0 9 1 noreply; b; append k 0 0 1; c; prepend k 0 0 1; d",
        "set k 0 2000000000 0; ; touch k 5; gats 0 k; flush_all 0; stats; version; verbosity 1; quit",
        "ms k 1 T9 F3 c; 7; mg k v f t c s k O1 T30 R99; md k I T5; mg k v; ma k D2 MD v t; mn",
        "mg aw== b N30 v k; ma n N0 J5 q; ms k 1 MA C3; z; md k q",
    ];
    let framed = |session: &str| format!("{}\r\n", session.replace("; ", "\r\n")).into();
    sessions.map(framed).into()
}

fn local_access(core: &Arc<Core>) -> Access {
    Access::new(
        core.clone(),
        Secret::generate(),
        [127, 0, 0, 1].into(),
        AnonymousAccess::OnlyOnLoopback,
    )
}
