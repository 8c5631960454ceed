//! `ringkv::Client` against real nodes on loopback.
#![allow(
    clippy::disallowed_methods,
    clippy::disallowed_types,
    reason = "these tests run in real time"
)]

use std::collections::{BTreeMap, BTreeSet};
use std::net::SocketAddr;
use std::ops::{Bound, RangeBounds};
use std::sync::Arc;
use std::sync::atomic::Ordering::SeqCst;
use std::sync::atomic::{AtomicBool, AtomicUsize};
use std::time::Duration;

use futures_util::future::join_all;
use ringkv::{
    Applied, Client, Code, Entry, Error, Node, Options, Quorum, ScoreCondition, ScoredMember,
    Settings, SortedRange, Value,
};
use tempfile::TempDir;
use tokio::net::UdpSocket;

const SECRET: &str = "a secret for the client's tests alone";
/// No packet of a client but one that carries this value is between 700 and 1,000 bytes long.
const MARKED: &[u8] = &[b'm'; 700];

/// Stands between a node and everyone who dials it. It tampers only with the packets of clients.
#[derive(Default)]
struct Relay {
    /// The addresses of the nodes, whose packets always pass.
    peers: Arc<parking_lot::Mutex<BTreeSet<SocketAddr>>>,
    /// How many packets with [`MARKED`] have passed.
    marked: AtomicUsize,
    /// Nothing passes, as if the node were frozen.
    frozen: AtomicBool,
    /// A marked request passes, and then nothing does.
    freeze_after_mark: AtomicBool,
}

impl Relay {
    async fn run(self: Arc<Self>, front: Arc<UdpSocket>, node: SocketAddr) {
        // One socket toward the node for each dialer, so that the replies can be told apart.
        let mut backs = BTreeMap::new();
        let mut packet = vec![0; 1 << 16];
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

    fn ca(&self) -> Vec<u8> {
        std::fs::read(self.dir.path().join("0/ca.pem")).unwrap()
    }

    /// It is told of one node, and must learn the others.
    async fn client(&self) -> Client {
        Client::connect(&self.addresses[..1], self.ca())
            .await
            .unwrap()
    }

    /// How many marked packets each node has received since the last call.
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
    options.w = Some(Quorum::All);
    options.timeout = Some(Duration::from_secs(60));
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
async fn a_request_goes_straight_to_a_replica() {
    let cluster = Cluster::start(4, 2).await;
    let client = cluster.client().await;
    // A request may pass over a replica that is still being dialed.
    for key in keys() {
        client.put(key, "", None).await.unwrap();
    }
    let mut used = BTreeSet::new();
    for key in keys() {
        let location = fetch(&cluster.nodes[0], &format!("/v1/locate/default/{key}")).await;
        let replicas = location["replicas"].as_array().unwrap();
        cluster.marked();
        client.put(&key, MARKED, None).await.unwrap();
        for (node, _) in cluster
            .marked()
            .into_iter()
            .enumerate()
            .filter(|(_, count)| *count > 0)
        {
            assert!(
                replicas
                    .iter()
                    .any(|replica| replica["name"] == *node.to_string()),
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
    let cluster = Cluster::start(1, 3).await;
    let elsewhere = tempfile::tempdir().unwrap();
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

/// The code of a request that failed and changed nothing.
#[track_caller]
fn refusal<T: std::fmt::Debug>(result: Result<T, Error>) -> Code {
    let error = result.unwrap_err();
    assert_eq!(error.applied, Applied::No, "{error}");
    error.code
}

/// Members with their scores, as in `a=1 b=2.5`.
fn scored(members: Vec<ScoredMember>) -> String {
    let words: Vec<_> = members
        .iter()
        .map(|scored| format!("{}={}", scored.member.escape_ascii(), scored.score))
        .collect();
    words.join(" ")
}

const NOTHING: [&str; 0] = [];

#[tokio::test]
async fn a_list_is_changed_at_its_ends_and_in_the_middle() -> Result<(), Error> {
    let cluster = Cluster::start(3, 3).await;
    let list = cluster.client().await.list("list");

    assert_eq!(list.push_back(["c", "d"]).await?, 2);
    assert_eq!(list.push_front(["b", "a"]).await?, 4);
    assert_eq!(list.range(..).await?, ["a", "b", "c", "d"]);
    assert_eq!(list.len().await?, 4);

    assert_eq!(list.rotate_left().await?.unwrap(), "a");
    assert_eq!(list.range(..).await?, ["b", "c", "d", "a"]);
    assert_eq!(list.rotate_right().await?.unwrap(), "a");

    list.set(-1, "x").await?;
    assert_eq!(refusal(list.set(4, "x").await), Code::BadRange);
    assert_eq!(list.insert_before("a", "x").await?, Some(5));
    assert_eq!(list.insert_after("a", "x").await?, Some(6));
    assert_eq!(list.insert_after("b", "x").await?, Some(7));
    assert_eq!(list.insert_after("absent", "x").await?, None);
    assert_eq!(list.range(..).await?, ["x", "a", "x", "b", "x", "c", "x"]);

    assert_eq!(list.remove_first("x", 0).await?, 0);
    assert_eq!(list.remove_first("x", 1).await?, 1);
    assert_eq!(list.remove_last("x", 1).await?, 1);
    assert_eq!(list.range(..).await?, ["a", "x", "b", "x", "c"]);
    assert_eq!(list.remove_all("x").await?, 2);

    assert_eq!(list.pop_back(2).await?, ["c", "b"]);
    assert_eq!(list.pop_front(0).await?, NOTHING);
    assert_eq!(list.pop_front(u64::MAX).await?, ["a"]);
    assert!(list.is_empty().await?);
    Ok(())
}

#[tokio::test]
async fn positions_count_from_either_end() -> Result<(), Error> {
    let cluster = Cluster::start(1, 1).await;
    let client = cluster.client().await;
    let names = ["a", "b", "c"];
    let list = client.list("list");
    list.push_back(names).await?;
    let set = client.sorted_set("set");
    set.add(names.into_iter().zip([1.0, 2.0, 3.0])).await?;

    // The model: a negative bound counts from the end, and then the range works as usual.
    let absolute = |position: i64| if position < 0 { position + 3 } else { position };
    let bounds: Vec<_> = [i64::MIN, -4, -3, -1, 0, 1, 2, 3, i64::MAX]
        .into_iter()
        .flat_map(|position| [Bound::Included(position), Bound::Excluded(position)])
        .chain([Bound::Unbounded])
        .collect();
    for &start in &bounds {
        for &end in &bounds {
            let range = (start, end);
            let model = (start.map(absolute), end.map(absolute));
            let mut expected: Vec<_> = (0..3)
                .filter(|position| model.contains(position))
                .map(|position| names[position as usize])
                .collect();
            assert_eq!(list.range(range).await?, expected, "{range:?}");

            expected.reverse();
            let members = set.reverse_range(SortedRange::ranks(range), ..).await?;
            let members = Vec::from_iter(members.into_iter().map(|scored| scored.member));
            assert_eq!(members, expected, "{range:?}");
        }
    }

    assert_eq!(list.get(-1).await?.unwrap(), "c");
    assert_eq!(list.get(3).await?, None);
    assert_eq!(list.get(-4).await?, None);
    assert_eq!(list.trim(1..).await?, 2);
    assert_eq!(list.trim(..0).await?, 0);
    Ok(())
}

#[tokio::test]
async fn racing_clients_pop_each_item_once() -> Result<(), Error> {
    let cluster = Cluster::start(3, 3).await;
    let clients = [
        cluster.client().await,
        cluster.client().await,
        cluster.nodes[2].client(),
    ];
    clients[0]
        .list("jobs")
        .push_back((0..90u8).map(|job| [job]))
        .await?;

    let work = async |client: &Client| {
        let mut taken = Vec::new();
        while let Some(job) = client.list("jobs").pop_front(1).await.unwrap().pop() {
            taken.push(job[0]);
        }
        taken
    };
    let mut taken = join_all(clients.iter().map(work)).await.concat();
    taken.sort_unstable();
    assert_eq!(taken, Vec::from_iter(0..90));
    Ok(())
}

#[tokio::test]
async fn a_sorted_set_is_read_by_rank_score_and_member() -> Result<(), Error> {
    let cluster = Cluster::start(3, 3).await;
    let set = cluster.client().await.sorted_set("set");
    let all = SortedRange::all;

    assert_eq!(set.add([("d", 1.0), ("c", 9.0), ("b", 2.0)]).await?, 3);
    assert_eq!(set.add([("c", 2.0), ("a", f64::INFINITY)]).await?, 1);
    assert_eq!(scored(set.range(all(), ..).await?), "d=1 b=2 c=2 a=inf");
    assert_eq!(scored(set.range(all(), 1..3).await?), "b=2 c=2");
    assert_eq!(scored(set.reverse_range(all(), ..=1).await?), "a=inf c=2");
    assert_eq!(
        scored(set.range(SortedRange::scores(..2.0), ..).await?),
        "d=1"
    );
    assert_eq!(
        scored(
            set.reverse_range(SortedRange::scores(1.0..=2.0), 1..)
                .await?
        ),
        "b=2 d=1"
    );
    assert_eq!(
        scored(set.range(SortedRange::members("a".."c"), ..).await?),
        "a=inf b=2"
    );

    assert_eq!(set.len().await?, 4);
    assert_eq!(set.count(SortedRange::scores(2.0..)).await?, 3);
    assert_eq!(set.count(SortedRange::scores(5.0..1.0)).await?, 0);
    assert_eq!(set.scores(["d", "absent"]).await?, [Some(1.0), None]);
    assert_eq!(set.rank("b").await?, Some(1));
    assert_eq!(set.reverse_rank("b").await?, Some(2));
    assert_eq!(set.rank("absent").await?, None);

    assert_eq!(set.increment("d", 0.5).await?, 1.5);
    assert_eq!(set.increment("e", -1.0).await?, -1.0);
    assert_eq!(scored(set.pop_lowest(1).await?), "e=-1");
    assert_eq!(scored(set.pop_highest(2).await?), "a=inf c=2");
    assert_eq!(set.remove(["d", "absent"]).await?, 1);
    assert_eq!(set.remove_range(SortedRange::scores(2.0..)).await?, 1);
    assert!(set.is_empty().await?);
    Ok(())
}

#[tokio::test]
async fn a_score_is_written_only_if_its_condition_holds() -> Result<(), Error> {
    let cluster = Cluster::start(1, 1).await;
    let set = cluster.client().await.sorted_set("set");
    let cases = [
        (ScoreCondition::Absent, "new=5"),
        (ScoreCondition::Present, "up=6 down=4"),
        (ScoreCondition::AbsentOrHigher, "new=5 up=6"),
        (ScoreCondition::AbsentOrLower, "new=5 down=4"),
        (ScoreCondition::PresentAndHigher, "up=6"),
        (ScoreCondition::PresentAndLower, "down=4"),
    ];
    for (condition, written) in cases {
        set.clear().await?;
        set.add([("up", 5.0), ("down", 5.0)]).await?;
        let changes = [("new", 5.0), ("up", 6.0), ("down", 4.0)];
        assert_eq!(scored(set.add_if(changes, condition).await?), written);
    }

    assert_eq!(
        set.increment_if("up", 1.0, ScoreCondition::Present).await?,
        Some(6.0)
    );
    assert_eq!(
        set.increment_if("new", 1.0, ScoreCondition::Present)
            .await?,
        None
    );
    assert_eq!(set.score("new").await?, None);
    Ok(())
}

#[tokio::test]
async fn lists_and_sorted_sets_refuse_bad_input_and_change_nothing() -> Result<(), Error> {
    let cluster = Cluster::start(1, 1).await;
    let client = cluster.client().await;
    let list = client.list("list");
    let set = client.sorted_set("set");
    let hour = Duration::from_secs(3600);

    // Empty input creates no key.
    assert_eq!(list.push_back(NOTHING).await?, 0);
    assert_eq!(list.rotate_left().await?, None);
    assert_eq!(set.add(NOTHING.map(|member| (member, 0.0))).await?, 0);
    assert_eq!(set.remove(NOTHING).await?, 0);
    assert_eq!(set.scores(NOTHING).await?, []);
    assert_eq!(refusal(list.set(0, "x").await), Code::KeyNotFound);
    assert_eq!(refusal(list.expire(hour).await), Code::KeyNotFound);
    assert_eq!(refusal(set.expire(hour).await), Code::KeyNotFound);

    list.push_back([""]).await?;
    set.add([("a", f64::INFINITY)]).await?;
    client.put("value", "v", None).await?;

    let nan = f64::NAN;
    assert_eq!(
        refusal(set.add([("b", 1.0), ("c", nan)]).await),
        Code::NotANumber
    );
    assert_eq!(
        refusal(set.add_if([("a", nan)], ScoreCondition::Absent).await),
        Code::NotANumber
    );
    assert_eq!(refusal(set.increment("a", nan).await), Code::NotANumber);
    assert_eq!(
        refusal(set.increment("a", f64::NEG_INFINITY).await),
        Code::NotANumber
    );
    assert_eq!(
        refusal(set.remove_range(SortedRange::scores(..nan)).await),
        Code::NotANumber
    );

    let long_member = "m".repeat((8 << 10) + 1);
    assert_eq!(
        refusal(set.add([("b", 1.0), (&long_member, 1.0)]).await),
        Code::TooLarge
    );
    assert_eq!(
        refusal(list.push_back([vec![0; 18 << 20]]).await),
        Code::TooLarge
    );

    assert_eq!(refusal(client.list("set").len().await), Code::WrongType);
    assert_eq!(
        refusal(client.list("value").push_back(["x"]).await),
        Code::WrongType
    );
    assert_eq!(
        refusal(client.sorted_set("list").clear().await),
        Code::WrongType
    );

    assert_eq!(list.range(..).await?, [""]);
    assert_eq!(scored(set.range(SortedRange::all(), ..).await?), "a=inf");
    Ok(())
}

#[tokio::test]
async fn lists_and_sorted_sets_expire() -> Result<(), Error> {
    let cluster = Cluster::start(1, 1).await;
    let client = cluster.client().await;
    let brief = Duration::from_millis(100);

    let list = client.list("list");
    list.push_back(["a"]).await?;
    list.expire(brief).await?;
    let set = client.with_ttl(brief).sorted_set("set");
    set.add([("a", 1.0)]).await?;
    until(async || list.is_empty().await.unwrap() && set.is_empty().await.unwrap()).await;
    Ok(())
}
