//! Whole clusters of detectors on paused time, over a network that loses what a test tells it to.

use std::collections::BTreeSet;
use std::sync::Weak;

use futures_util::future::BoxFuture;
use rand::RngExt;
use tokio::time::sleep;

use super::*;
use crate::config::Level;
use crate::env::Host;
use crate::protocol::WallTime;
use crate::quic::NetError;
use crate::transport::{Call, Inbox, Reply};

const SECOND: Duration = Duration::from_secs(1);

struct World {
    random: Xoshiro256PlusPlus,
    /// The roster: where each member was when it was admitted.
    members: BTreeMap<u64, Arc<str>>,
    running: BTreeMap<Arc<str>, Arc<Swim>>,
    cut: BTreeSet<(u64, u64)>,
    loss: f64,
    /// What the first node believes of the second.
    beliefs: BTreeMap<(u64, u64), (Arc<str>, bool)>,
    verdicts: Vec<(Instant, u64, u64, bool)>,
    datagrams: usize,
}

#[derive(Clone)]
struct Cluster(Arc<Mutex<World>>);

/// One run of a node, and all that it is handed.
struct Process {
    cluster: Cluster,
    hello: Hello,
    swim: Mutex<Weak<Swim>>,
}

impl Cluster {
    async fn of(size: u64, seed: u64) -> Self {
        let cluster = Self(Arc::new(Mutex::new(World {
            random: Xoshiro256PlusPlus::seed_from_u64(seed),
            members: (0..size)
                .map(|node| (node, format!("n{node}:1").into()))
                .collect(),
            running: BTreeMap::new(),
            cut: BTreeSet::new(),
            loss: 0.0,
            beliefs: BTreeMap::new(),
            verdicts: Vec::new(),
            datagrams: 0,
        })));
        (0..size).for_each(|node| cluster.start(node, 1, 1_000_000));
        cluster.agrees_within(2, |_, _| true).await;
        cluster
    }

    fn start(&self, node: u64, port: u16, start_number: u64) {
        let address: Arc<str> = format!("n{node}:{port}").into();
        let hello = Hello {
            cluster: None,
            node: NodeId(node),
            address: address.clone(),
            highest_level: Level::HIGHEST,
            level: Level::FIRST,
        };
        let process = Arc::new(Process {
            cluster: self.clone(),
            hello,
            swim: Mutex::default(),
        });
        let env = Env::new(process.clone());
        let swim = Swim::start(
            &env,
            process.clone(),
            NodeId(node),
            address.clone(),
            start_number,
            process.clone(),
        );
        *process.swim.lock() = Arc::downgrade(&swim);
        self.0.lock().running.insert(address, swim);
    }

    fn swim(&self, node: u64) -> Arc<Swim> {
        let world = self.0.lock();
        world
            .running
            .iter()
            .find(|(address, _)| address.starts_with(&format!("n{node}:")))
            .unwrap()
            .1
            .clone()
    }

    fn kill(&self, node: u64) {
        let swim = self.swim(node);
        swim.state.lock().take();
        let mut world = self.0.lock();
        world.running.retain(|_, other| !Arc::ptr_eq(other, &swim));
        world.beliefs.retain(|&(believer, _), _| believer != node);
    }

    fn cut(&self, is_cut: impl Fn(u64, u64) -> bool) {
        let mut world = self.0.lock();
        let size = world.members.len() as u64;
        world.cut = (0..size)
            .flat_map(|a| (0..size).map(move |b| (a, b)))
            .filter(|&(a, b)| is_cut(a, b))
            .collect();
    }

    /// Waits until each running node believes of each other member what `alive` says.
    async fn agrees_within(&self, seconds: u32, alive: impl Fn(u64, u64) -> bool) {
        let wrong = || {
            let world = self.0.lock();
            let runs = |node: &&u64| {
                world
                    .running
                    .keys()
                    .any(|address| address.starts_with(&format!("n{node}:")))
            };
            let pairs = world
                .members
                .keys()
                .filter(runs)
                .flat_map(|&a| world.members.keys().map(move |&b| (a, b)));
            let belief = |a, b| world.beliefs.get(&(a, b)).map(|belief| belief.1);
            pairs
                .filter(|&(a, b)| a != b && belief(a, b) != Some(alive(a, b)))
                .collect::<Vec<_>>()
        };
        for _ in 0..seconds * 4 {
            sleep(SECOND / 4).await;
            if wrong().is_empty() {
                return;
            }
        }
        panic!("after {seconds} s these beliefs are wrong: {:?}", wrong());
    }

    fn deaths(&self) -> usize {
        self.0
            .lock()
            .verdicts
            .iter()
            .filter(|verdict| !verdict.3)
            .count()
    }
}

impl Host for Process {
    fn wall(&self) -> WallTime {
        WallTime::default()
    }

    fn random(&self) -> u64 {
        self.cluster.0.lock().random.random()
    }

    fn spawn(&self, task: BoxFuture<'static, ()>) {
        tokio::spawn(task);
    }
}

impl Roster for Process {
    fn peers(&self) -> Vec<Target> {
        let (world, me) = (self.cluster.0.lock(), self.hello.node.0);
        let target = |(&node, listed): (&u64, &Arc<str>)| {
            let address = world
                .beliefs
                .get(&(me, node))
                .map_or(listed, |belief| &belief.0)
                .clone();
            Target {
                node: Some(NodeId(node)),
                address,
            }
        };
        world
            .members
            .iter()
            .filter(|(node, _)| **node != me)
            .map(target)
            .collect()
    }

    fn observed(&self, node: NodeId, address: Arc<str>, liveness: Liveness) {
        let alive = liveness == Liveness::Alive;
        let mut world = self.cluster.0.lock();
        world
            .beliefs
            .insert((self.hello.node.0, node.0), (address, alive));
        world
            .verdicts
            .push((Instant::now(), self.hello.node.0, node.0, alive));
    }
}

impl Network for Process {
    fn datagram(&self, to: &Target, bytes: Bytes) {
        assert!(bytes.len() <= MAX_DATAGRAM);
        let world = &mut *self.cluster.0.lock();
        world.datagrams += 1;
        if world.cut.contains(&(self.hello.node.0, to.node.unwrap().0))
            || world.random.random_bool(world.loss)
        {
            return;
        }
        let Some(swim) = world.running.get(&to.address).cloned() else {
            return;
        };
        let (from, delay) = (
            self.hello.clone(),
            Duration::from_millis(world.random.random_range(1..20)),
        );
        tokio::spawn(async move {
            sleep(delay).await;
            swim.receive(&from, bytes);
        });
    }

    fn listen(&self, _: Arc<dyn Inbox>) {}

    fn disconnect(&self, _: NodeId) {}

    fn call(&self, _: &Target, _: &Call) -> BoxFuture<'static, Result<Reply, NetError>> {
        unreachable!("SWIM sends only datagrams")
    }

    fn resolve(&self, _: &str) -> BoxFuture<'static, Result<Vec<Arc<str>>, NetError>> {
        unreachable!("SWIM sends only datagrams")
    }
}

#[tokio::test(start_paused = true)]
async fn a_death_is_noticed_and_so_is_a_return() {
    for size in [2, 5, 30] {
        let cluster = Cluster::of(size, size).await;
        cluster.kill(0);
        cluster.agrees_within(12, |_, node| node != 0).await;
        assert_eq!(cluster.deaths() as u64, size - 1);
        cluster.start(0, 1, 2_000_000);
        cluster.agrees_within(2, |_, _| true).await;
    }
}

#[tokio::test(start_paused = true)]
async fn a_member_that_was_never_heard_from_is_down() {
    let cluster = Cluster::of(2, 0).await;
    cluster.0.lock().members.insert(2, "n2:1".into());
    cluster.agrees_within(8, |_, node| node != 2).await;
}

#[tokio::test(start_paused = true)]
async fn every_split_heals() {
    type Side = fn(u64) -> u64;
    let splits: [(u64, Side); 3] = [(2, |node| node), (5, |node| node % 2), (5, |node| node)];
    for (seed, &(size, side)) in splits.iter().cycle().take(15).enumerate() {
        let cluster = Cluster::of(size, seed as u64).await;
        cluster.cut(|a, b| side(a) != side(b));
        cluster.agrees_within(20, |a, b| side(a) == side(b)).await;
        sleep(3 * FORGET_AFTER).await;
        if size > 2 {
            cluster.kill(0);
        }
        cluster.cut(|_, _| false);
        cluster
            .agrees_within(15, |_, node| size == 2 || node != 0)
            .await;
        (1..size).for_each(|node| cluster.kill(node));
    }
}

#[tokio::test(start_paused = true)]
async fn loss_and_a_one_way_cut_condemn_nobody() {
    for (size, one_way_cut) in [(2, false), (3, false), (3, true), (5, true), (20, true)] {
        let cluster = Cluster::of(size, size).await;
        cluster.0.lock().loss = 0.1;
        cluster.cut(|a, b| one_way_cut && (a, b) == (0, 1));
        sleep(3000 * SECOND / size as u32).await;
        assert_eq!(
            cluster.deaths(),
            0,
            "{size} nodes, one-way cut: {one_way_cut}"
        );
        (0..size).for_each(|node| cluster.kill(node));
    }
}

#[tokio::test(start_paused = true)]
async fn a_node_with_an_old_generation_gets_back_in_at_a_new_address() {
    for (away, start_number) in [(0, 7), (30, 7), (0, 1_000_000), (30, 1_000_000)] {
        let cluster = Cluster::of(3, start_number).await;
        cluster.kill(0);
        sleep(away * SECOND).await;
        cluster.start(0, 0, start_number);
        sleep(3 * SECOND).await;
        cluster.agrees_within(1, |_, _| true).await;
        assert!((1..3).all(|node| &*cluster.0.lock().beliefs[&(node, 0)].0 == "n0:0"));
        let deaths = cluster.deaths();
        sleep(30 * SECOND).await;
        assert_eq!(cluster.deaths(), deaths);
    }
}

#[tokio::test(start_paused = true)]
async fn a_node_that_leaves_is_down_at_once_and_is_forgotten_when_removed() {
    let cluster = Cluster::of(5, 0).await;
    cluster.swim(4).leave();
    cluster.kill(4);
    cluster.agrees_within(1, |_, node| node != 4).await;

    cluster.0.lock().members.remove(&4);
    sleep(2 * FORGET_AFTER).await;
    assert!((0..4).all(|node| {
        cluster
            .swim(node)
            .state
            .lock()
            .as_ref()
            .unwrap()
            .member(NodeId(4))
            .is_none()
    }));
    // What is left is one ping and one answer for each node and second.
    cluster.0.lock().datagrams = 0;
    sleep(10 * SECOND).await;
    assert!(cluster.0.lock().datagrams <= 4 * 2 * 11);
}

#[tokio::test(start_paused = true)]
async fn a_seed_replays_exactly() {
    let story = async || {
        let start = Instant::now();
        let cluster = Cluster::of(5, 9).await;
        cluster.0.lock().loss = 0.8;
        sleep(120 * SECOND).await;
        (0..5).for_each(|node| cluster.kill(node));
        assert!(cluster.deaths() > 0);
        let world = cluster.0.lock();
        world
            .verdicts
            .iter()
            .map(|&(at, a, b, alive)| (at - start, a, b, alive))
            .collect::<Vec<_>>()
    };
    assert_eq!(story().await, story().await);
}

#[test]
fn datagrams_keep_their_bytes() {
    use crate::pinned::Samples;
    use crate::quic::Style;

    let identity = |node| Identity {
        node: NodeId(node),
        start_number: 10 + node,
        address: format!("n{node}:7400").into(),
    };
    let mut samples = Samples::new(Style::Positional);
    samples.variants(
        "message",
        [
            Message::Ping(1),
            Message::Ack(2),
            Message::PingReq {
                target: identity(3),
                probe_number: 4,
            },
            Message::IndirectPing {
                origin: identity(3),
                probe_number: 4,
            },
            Message::IndirectAck {
                target: identity(3),
                probe_number: 4,
            },
            Message::ForwardedAck {
                origin: identity(3),
                probe_number: 4,
            },
            Message::Announce,
            Message::Feed,
            Message::Gossip,
            Message::Broadcast,
            Message::TurnUndead,
        ],
    );
    samples.variants(
        "state",
        [foca::State::Alive, foca::State::Suspect, foca::State::Down],
    );

    // The whole datagram, since its layout is foca's.
    let mut foca = Foca::new(
        identity(1),
        config(),
        Xoshiro256PlusPlus::seed_from_u64(0),
        MessagePack,
    );
    let mut effects = AccumulatingRuntime::new();
    foca.apply_many(
        std::iter::once(Member::alive(identity(2))),
        true,
        &mut effects,
    )
    .unwrap();
    foca.gossip(&mut effects).unwrap();
    samples.bytes("datagram", &effects.to_send().unwrap().1);
    samples.assert_as_in_release_1("peer-gossip");
}
