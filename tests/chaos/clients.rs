//! The clients of one round, on keys of their own, and the history that they leave.

use std::collections::BTreeMap;
use std::sync::atomic::{AtomicBool, Ordering::Relaxed};
use std::thread::sleep;
use std::time::Instant;

use parking_lot::Mutex;
use ringkv::{Applied, Client, Code, Error};
use ringkv_sim::judge::{
    self, Deed, Dice, Evidence, History, Kind, Moment, Op, Outcome, Settings, Tag, Task, Trade,
    Unanswered, Violation,
};
use tokio::runtime::Handle;

use crate::common::{ensure, eventually};
use crate::doors::{Door, Order, Protocol, http, written};
use crate::faults::ELDER;
use crate::lab::MACHINES;

const N: usize = 3;
const KEYS: usize = 120;
const TRADES: [Trade; 5] = [
    Trade::Sets,
    Trade::Counters,
    Trade::Registers,
    Trade::Locks,
    Trade::Lists,
];

pub struct Generation<'a> {
    /// What its keys begin with. The history has them without it.
    pub prefix: String,
    client: &'a Client,
    runtime: &'a Handle,
    start: Instant,
    history: Mutex<History>,
    pub successes: Mutex<BTreeMap<Protocol, usize>>,
}

impl<'a> Generation<'a> {
    pub fn new(number: usize, client: &'a Client, runtime: &'a Handle) -> Self {
        let (history, successes) = Default::default();
        Self {
            prefix: format!("g{number}-"),
            client,
            runtime,
            start: Instant::now(),
            history,
            successes,
        }
    }

    /// Keeps the clients at work for as long as `faults` takes.
    pub fn work_during(&self, seed: u64, faults: impl FnOnce()) {
        struct Stop<'a>(&'a AtomicBool);
        impl Drop for Stop<'_> {
            fn drop(&mut self) {
                self.0.store(true, Relaxed);
            }
        }
        let is_over = &AtomicBool::new(false);
        std::thread::scope(|scope| {
            let _stop = Stop(is_over);
            let trades = TRADES
                .into_iter()
                .flat_map(|trade| [Some(trade); 2])
                .chain([None; 8]);
            for (number, trade) in trades.enumerate() {
                scope.spawn(move || {
                    let dice = Dice::new(seed, &format!("{}{number}", self.prefix));
                    let (mut known, mut contexts) = (None, BTreeMap::new());
                    while !is_over.load(Relaxed) {
                        sleep(dice.millis(10..=200));
                        let Some(trade) = trade else {
                            self.use_value(&dice, &mut contexts);
                            continue;
                        };
                        let (key, task) =
                            trade.draw(false, &dice, &self.history.lock(), known.take());
                        known = self.perform(self.any_door(&dice), &key, task).lesson();
                    }
                });
            }
            faults();
        });
    }

    /// Waits for the replicas to agree, reads every key once more, and judges all of it.
    pub fn judge(&self) -> Evidence {
        let (deeds, mut agreed) = (self.history.lock().deeds.clone(), judge::Agreed::new());
        for key in (0..KEYS).map(|number| format!("k{number}")) {
            eventually(&format!("the replicas of {key} agree"), || {
                let located = http::fetch(
                    ELDER,
                    "GET",
                    &format!("/v1/locate/default/{}{key}", self.prefix),
                )?;
                let homes = located["replicas"].as_array().unwrap();
                ensure(
                    homes
                        .iter()
                        .all(|home| home["digest"] == homes[0]["digest"]),
                    located.to_string(),
                )
            });
            let values = eventually("a key can be read", || {
                let read = self.send(self.door(Protocol::Http, ELDER), Kind::Get, &key, None);
                let op = &self.history.lock().ops[read.0];
                op.values().map(<[Tag]>::to_vec).ok_or(op.outcome.clone())
            });
            agreed.insert(key, values);
        }
        let audits = deeds
            .into_iter()
            .filter_map(|deed| Some((deed.op.key, deed.task.audit()?)));
        for (key, task) in BTreeMap::from_iter(audits) {
            eventually("a key can be audited", || {
                let deed = self.perform(self.door(Protocol::Quic, ELDER), &key, task.clone());
                deed.told.ok_or(deed.op.outcome)
            });
        }
        let history = self.history.lock();
        let evidence = judge::answers(&history, N);
        let verdict =
            evidence.and_then(|evidence| judge::outcome(&history, N, &agreed).map(|()| evidence));
        verdict.unwrap_or_else(|violation| {
            panic!(
                "{}{violation}\n{}",
                self.prefix,
                story(&history, &violation)
            )
        })
    }

    /// A context is kept until the client next meets its key, so some are old when used.
    fn use_value(&self, dice: &Dice, contexts: &mut BTreeMap<String, Tag>) {
        let key = format!("k{}", dice.between(0..=dice.one_of([10, KEYS]) - 1));
        let kind = dice.one_of([
            Kind::Get,
            Kind::Get,
            Kind::Get,
            Kind::Put,
            Kind::Put,
            Kind::Delete,
        ]);
        let ask = |kind, basis| {
            let tag = self.send(self.any_door(dice), kind, &key, basis);
            self.history.lock().ops[tag.0]
                .context()
                .is_some_and(|context| !context.as_str().is_empty())
                .then_some(tag)
        };
        let basis = match contexts.get(&key).copied().filter(|_| dice.chance(30)) {
            _ if kind == Kind::Get || dice.chance(15) => None,
            None => match ask(Kind::Get, None) {
                None => return,
                read => read,
            },
            old => old,
        };
        if let Some(tag) = ask(kind, basis) {
            contexts.insert(key, tag);
        }
    }

    fn send(&self, mut door: Door, kind: Kind, key: &str, basis: Option<Tag>) -> Tag {
        let mut history = self.history.lock();
        let (tag, op) = (
            Tag(history.ops.len()),
            self.begin(&mut history, kind, key, door.place),
        );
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
        let order = Order {
            kind,
            key: &format!("{}{key}", self.prefix),
            value: &value,
            context,
        };
        let outcome = self
            .through(&mut door, |door| door.send(&order))
            .unwrap_or_else(failed);
        let mut history = self.history.lock();
        (history.ops[tag.0].ended, history.ops[tag.0].outcome) =
            (self.moment(&mut history), outcome);
        tag
    }

    fn perform(&self, mut door: Door, key: &str, task: Task) -> Deed {
        let mut history = self.history.lock();
        let op = self.begin(
            &mut history,
            if task.is_write() {
                Kind::Put
            } else {
                Kind::Get
            },
            key,
            door.place,
        );
        let number = history.deeds.len();
        history.deeds.push(Deed {
            op,
            task: task.clone(),
            told: None,
        });
        drop(history);
        let told = self.through(&mut door, |door| {
            door.perform(&format!("{}{key}", self.prefix), &task)
        });
        let mut history = self.history.lock();
        let (ended, deed) = (self.moment(&mut history), &mut history.deeds[number]);
        (deed.op.ended, deed.told) = (ended, told.clone().ok());
        deed.op.outcome = told.map_or_else(failed, |_| written(String::new()));
        deed.clone()
    }

    /// What the door's protocol cannot say goes over QUIC, which can say everything.
    fn through<T>(
        &self,
        door: &mut Door,
        ask: impl Fn(&Door) -> Option<Result<T, Error>>,
    ) -> Result<T, Error> {
        let answer = ask(door).or_else(|| {
            door.protocol = Protocol::Quic;
            ask(door)
        });
        answer
            .unwrap()
            .inspect(|_| *self.successes.lock().entry(door.protocol).or_default() += 1)
    }

    fn any_door(&self, dice: &Dice) -> Door<'a> {
        let protocol = dice.one_of([
            Protocol::Http,
            Protocol::Http,
            Protocol::Resp,
            Protocol::Resp,
            Protocol::Quic,
        ]);
        self.door(protocol, dice.between(0..=MACHINES - 1))
    }

    fn door(&self, protocol: Protocol, place: usize) -> Door<'a> {
        Door {
            protocol,
            place,
            client: self.client,
            runtime: self.runtime,
        }
    }

    fn begin(&self, history: &mut History, kind: Kind, key: &str, via: usize) -> Op {
        let (began, settings, outcome) =
            (self.moment(history), Settings::default(), Outcome::Pending);
        let (key, label) = (key.into(), String::new());
        Op {
            kind,
            key,
            label,
            via,
            basis: None,
            settings,
            began,
            ended: began,
            outcome,
            is_part: false,
        }
    }

    fn moment(&self, history: &mut History) -> Moment {
        Moment {
            tick: history.tick(),
            time: self.start.elapsed(),
            era: 0,
            calm: None,
            replicas: N,
        }
    }
}

/// A frozen node can carry a request out at any later time.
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

fn story(history: &History, violation: &Violation) -> String {
    let names = Vec::from_iter((0..MACHINES).map(|place| format!("m{place}")));
    let values = history
        .ops
        .iter()
        .enumerate()
        .map(|(at, op)| (op, history.describe(Tag(at), &names)));
    let deeds = history
        .deeds
        .iter()
        .enumerate()
        .map(|(at, deed)| (&deed.op, history.describe_deed(at, &names)));
    let lines = values
        .chain(deeds)
        .filter(|(op, _)| Some(&op.key) == violation.key.as_ref());
    lines
        .map(|(op, line)| format!("{:>8.3}s {line}\n", op.began.time.as_secs_f64()))
        .collect()
}
