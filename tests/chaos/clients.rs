//! The clients of one cycle, on keys of their own, and the history that they leave.

use std::collections::BTreeMap;
use std::ops::RangeInclusive;
use std::sync::atomic::{AtomicBool, Ordering::Relaxed};
use std::thread::sleep;
use std::time::Instant;

use parking_lot::Mutex;
use ringkv::internal::{CasOp, KeyOp};
use ringkv::{Applied, Client, Code, Error};
use ringkv_sim::judge::{
    self, Evidence, History, Invocation, Kind, Moment, Op, Outcome, Rng, Settings, Tag, TypedOp,
    Unanswered, Violation, Workload,
};
use tokio::runtime::Handle;

use crate::bank::Bank;
use crate::cluster::{Layout, MACHINES, region};
use crate::common::{ensure, eventually};
use crate::faults::STABLE_NODE;
use crate::protocols::{Protocol, Route, ValueRequest, http, written};
use crate::shop::Shop;

const FEWEST_IN_A_REGION: usize = 2;
const KEYS: usize = 120;
const BANK_CLIENTS: usize = 10;
const WORKLOADS: [Workload; 5] = [
    Workload::Sets,
    Workload::Counters,
    Workload::Registers,
    Workload::Locks,
    Workload::Lists,
];

/// Stops the clients when it is dropped. Without that, a panic in the faults would wait forever
/// for their threads.
struct SetOnDrop<'a>(&'a AtomicBool);

impl Drop for SetOnDrop<'_> {
    fn drop(&mut self) {
        self.0.store(true, Relaxed);
    }
}

/// The clients and the history of one cycle.
pub struct Cycle<'a> {
    /// What the cycle's keys begin with. The history has them without it.
    pub prefix: String,
    pub bank: Bank<'a>,
    layout: Layout,
    client: &'a Client,
    runtime: &'a Handle,
    start: Instant,
    history: Mutex<History>,
    successes: Mutex<BTreeMap<Protocol, usize>>,
}

impl<'a> Cycle<'a> {
    pub fn new(number: usize, layout: Layout, client: &'a Client, runtime: &'a Handle) -> Self {
        let prefix = format!("g{number}-");
        Self {
            bank: Bank::new(prefix.clone(), client, runtime),
            prefix,
            layout,
            client,
            runtime,
            start: Instant::now(),
            history: Mutex::default(),
            successes: Mutex::default(),
        }
    }

    /// How many requests have succeeded over each protocol.
    pub fn successes(&self) -> BTreeMap<Protocol, usize> {
        self.successes.lock().clone()
    }

    /// Keeps the clients at work for as long as `faults` takes.
    /// There is no `shop` before level 2, and then no bank either.
    pub fn work_during(&self, seed: u64, shop: Option<&Shop>, faults: impl FnOnce()) {
        let is_over = &AtomicBool::new(false);
        std::thread::scope(|scope| {
            let _stop = SetOnDrop(is_over);
            let on_types = WORKLOADS
                .into_iter()
                .flat_map(|workload| [Some(workload); 2]);
            let on_values = [None; 8];
            for (number, workload) in on_types.chain(on_values).enumerate() {
                let rng = Rng::new(seed, &format!("{}{number}", self.prefix));
                scope.spawn(move || self.run_client(workload, &rng, shop.is_some(), is_over));
            }
            if let Some(shop) = shop {
                scope.spawn(move || shop.work(seed, &self.prefix, is_over));
            }
            for number in (0..BANK_CLIENTS).filter(|_| shop.is_some()) {
                let rng = Rng::new(seed, &format!("{}bank{number}", self.prefix));
                scope.spawn(move || {
                    while !is_over.load(Relaxed) {
                        sleep(rng.millis(10..=200));
                        self.bank.transact(&rng);
                    }
                });
            }
            faults();
        });
    }

    /// One client: of a typed workload, or with `None` of plain values.
    fn run_client(
        &self,
        workload: Option<Workload>,
        rng: &Rng,
        has_level_2: bool,
        is_over: &AtomicBool,
    ) {
        let mut known_etag = None;
        let mut contexts = BTreeMap::new();
        while !is_over.load(Relaxed) {
            sleep(rng.millis(10..=200));
            let Some(workload) = workload else {
                self.use_value(rng, &mut contexts);
                continue;
            };
            let (key, invocation) =
                workload.draw(false, rng, &self.history.lock(), known_etag.take());
            let is_merge = matches!(invocation.request(&key).0, KeyOp::Conditional(cas) if matches!(cas.op, CasOp::Merge(_)));
            if is_merge && !has_level_2 {
                continue;
            }
            known_etag = self
                .send_typed(self.any_route(rng), &key, invocation)
                .lesson();
        }
    }

    /// Waits for the replicas to agree, reads every key once more, and judges the whole history.
    pub fn judge(&self) -> Evidence {
        let mut agreed = judge::Agreed::new();
        for key in (0..KEYS).map(|number| format!("k{number}")) {
            let values = self.converged_values(&key);
            agreed.insert(key, values);
        }
        self.audit();

        let history = self.history.lock();
        let n = *self.replicas().end();
        let verdict = judge::answers(&history, n).and_then(|evidence| {
            judge::outcome(&history, n, &agreed)?;
            Ok(evidence)
        });
        verdict.unwrap_or_else(|violation| {
            panic!(
                "{}{violation}\n{}",
                self.prefix,
                key_history(&history, &violation)
            )
        })
    }

    /// Waits until all replicas of a plain value have the same digest, and then reads it.
    fn converged_values(&self, key: &str) -> Vec<Tag> {
        let path = format!("/v1/locate/default/{}{key}", self.prefix);
        eventually(&format!("the replicas of {key} agree"), || {
            let located = http::fetch(STABLE_NODE, "GET", &path)?;
            let replicas = located["replicas"].as_array().unwrap();
            ensure(
                replicas
                    .iter()
                    .all(|replica| replica["digest"] == replicas[0]["digest"]),
                located.to_string(),
            )
        });
        eventually("a key can be read", || {
            let read = self.send(
                self.route(Protocol::Http, STABLE_NODE),
                Kind::Get,
                key,
                None,
                false,
            );
            let op = &self.history.lock().ops[read.0];
            op.values().map(<[Tag]>::to_vec).ok_or(op.outcome.clone())
        })
    }

    /// Reads each set, counter, register and list, which puts its final state before the checkers.
    fn audit(&self) {
        let typed_ops = self.history.lock().deeds.clone();
        let reads = typed_ops
            .into_iter()
            .filter_map(|typed| Some((typed.op.key, typed.task.audit()?)));
        for (key, read) in BTreeMap::from_iter(reads) {
            eventually("a key can be audited", || {
                let typed =
                    self.send_typed(self.route(Protocol::Quic, STABLE_NODE), &key, read.clone());
                typed.told.ok_or(typed.op.outcome)
            });
        }
    }

    /// Sends a random request on a plain value. A causal context is kept until the client next
    /// meets its key, so some are old when they are used.
    fn use_value(&self, rng: &Rng, contexts: &mut BTreeMap<String, Tag>) {
        let key = format!("k{}", rng.between(0..=rng.one_of([10, KEYS]) - 1));
        let kind = rng.one_of([
            Kind::Get,
            Kind::Get,
            Kind::Get,
            Kind::Put,
            Kind::Put,
            Kind::Delete,
        ]);
        // Returns the request if it gave a causal context, which one over RESP does not.
        let send = |kind, basis| {
            let mut route = self.any_route(rng);
            let is_local = self.layout == Layout::TwoRegions && rng.chance(60);
            if is_local {
                route.protocol = Protocol::Http;
            }
            let tag = self.send(route, kind, &key, basis, is_local);
            self.history.lock().ops[tag.0]
                .context()
                .is_some_and(|context| !context.as_str().is_empty())
                .then_some(tag)
        };

        let kept = contexts.get(&key).copied().filter(|_| rng.chance(30));
        let basis = if kind == Kind::Get || rng.chance(15) {
            None
        } else {
            let Some(basis) = kept.or_else(|| send(Kind::Get, None)) else {
                return;
            };
            Some(basis)
        };
        if let Some(tag) = send(kind, basis) {
            contexts.insert(key, tag);
        }
    }

    /// Sends a request on a plain value, with the causal context of `basis`, and records it.
    fn send(&self, route: Route, kind: Kind, key: &str, basis: Option<Tag>, is_local: bool) -> Tag {
        let mut history = self.history.lock();
        let tag = Tag(history.ops.len());
        let via = route.id;
        let op = self.pending_op(&mut history, kind, key, via);
        if is_local {
            history.note_local_quorum(&op);
        }
        let context = basis.and_then(|basis| history.ops[basis.0].context().cloned());
        history.ops.push(Op {
            basis,
            label: tag.to_string(),
            ..op
        });
        drop(history);

        let value = if kind == Kind::Put {
            tag.value([20, 200, 3000, 20_000][tag.0 % 4])
        } else {
            Default::default()
        };
        let request = ValueRequest {
            kind,
            key: &format!("{}{key}", self.prefix),
            value: &value,
            context,
            is_local,
        };
        let answer = self.exchange(route, |route| route.send(&request));
        let outcome = answer.unwrap_or_else(failed);

        let mut history = self.history.lock();
        history.ops[tag.0].ended = self.moment(&mut history, via);
        history.ops[tag.0].outcome = outcome;
        tag
    }

    /// Sends a request on another type, and records it.
    fn send_typed(&self, route: Route, key: &str, invocation: Invocation) -> TypedOp {
        let kind = if invocation.is_write() {
            Kind::Put
        } else {
            Kind::Get
        };
        let mut history = self.history.lock();
        let via = route.id;
        let op = self.pending_op(&mut history, kind, key, via);
        let number = history.deeds.len();
        history.deeds.push(TypedOp {
            op,
            task: invocation.clone(),
            told: None,
        });
        drop(history);

        let key = format!("{}{key}", self.prefix);
        let answer = self.exchange(route, |route| route.send_typed(&key, &invocation));

        let mut history = self.history.lock();
        let ended = self.moment(&mut history, via);
        let typed = &mut history.deeds[number];
        typed.op.ended = ended;
        typed.told = answer.clone().ok();
        typed.op.outcome = answer.map_or_else(failed, |_| written(String::new()));
        typed.clone()
    }

    /// Sends a request by the route. If its protocol cannot express the request, QUIC is used, which
    /// can express all.
    fn exchange<T>(
        &self,
        mut route: Route,
        send: impl Fn(&Route) -> Option<Result<T, Error>>,
    ) -> Result<T, Error> {
        let answer = send(&route).unwrap_or_else(|| {
            route.protocol = Protocol::Quic;
            send(&route).expect("QUIC can express every request")
        });
        if answer.is_ok() {
            *self.successes.lock().entry(route.protocol).or_default() += 1;
        }
        answer
    }

    fn any_route(&self, rng: &Rng) -> Route<'a> {
        let protocol = rng.one_of([
            Protocol::Http,
            Protocol::Http,
            Protocol::Resp,
            Protocol::Resp,
            Protocol::Quic,
        ]);
        self.route(protocol, rng.between(0..=MACHINES - 1))
    }

    fn route(&self, protocol: Protocol, id: usize) -> Route<'a> {
        Route {
            protocol,
            id,
            client: self.client,
            runtime: self.runtime,
        }
    }

    /// The history's entry for a request that begins now.
    fn pending_op(&self, history: &mut History, kind: Kind, key: &str, via: usize) -> Op {
        let began = self.moment(history, via);
        Op {
            kind,
            key: key.into(),
            label: String::new(),
            via,
            basis: None,
            settings: Settings::default(),
            began,
            ended: began,
            outcome: Outcome::Pending,
            is_part: false,
        }
    }

    /// How many replicas a key has, which goes by how many nodes each region has.
    fn replicas(&self) -> RangeInclusive<usize> {
        match self.layout {
            Layout::OneRegion => 3..=3,
            Layout::TwoRegions => 5..=6,
        }
    }

    fn moment(&self, history: &mut History, via: usize) -> Moment {
        let tick = history.tick();
        history.locate(tick, region(via).into(), FEWEST_IN_A_REGION);
        Moment {
            tick,
            time: self.start.elapsed(),
            era: 0,
            calm: None,
            replicas: *self.replicas().start(),
        }
    }
}

/// The outcome of a request that failed. One whose effect is unknown is recorded as paused, since a
/// frozen node can carry it out at any later time.
fn failed(error: Error) -> Outcome {
    assert!(
        !matches!(
            error.code,
            Code::BadRequest | Code::WrongType | Code::NotANumber
        ),
        "{error}"
    );
    if error.applied == Applied::No {
        Outcome::Failed(error)
    } else {
        Outcome::Unanswered(Unanswered::Paused)
    }
}

/// The requests on the violation's key, one to a line.
fn key_history(history: &History, violation: &Violation) -> String {
    let names = Vec::from_iter((0..MACHINES).map(|id| format!("m{id}")));
    let values = history
        .ops
        .iter()
        .enumerate()
        .map(|(at, op)| (op, history.describe(Tag(at), &names)));
    let typed_ops = history
        .deeds
        .iter()
        .enumerate()
        .map(|(at, typed)| (&typed.op, history.describe_deed(at, &names)));
    let lines = values
        .chain(typed_ops)
        .filter(|(op, _)| Some(&op.key) == violation.key.as_ref());
    lines
        .map(|(op, line)| format!("{:>8.3}s {line}\n", op.began.time.as_secs_f64()))
        .collect()
}
