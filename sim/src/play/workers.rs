//! Clients that draw requests on the types other than plain values.

use std::time::Duration;

use ringkv::{Code, Quorum};
use tokio_util::sync::CancellationToken;

use super::clients::{Client, Clients, Order, request};
use super::{PATIENCE, Player, Verdict, Vigil};
use crate::deed::{Deed, Task, Told, Trade};
use crate::history::{History, Kind, Outcome};
use crate::script::Settings;
use crate::violation::Promise;
use crate::world::Place;

/// A key is left after this many deeds, or this many with an unknown outcome. That keeps it quick to judge.
const DEEDS_PER_KEY: usize = 50;
const DOUBTS_PER_KEY: usize = 4;

impl Clients {
    /// Returns the deed's number.
    pub async fn perform(&self, key: &str, task: Task, via: Place, settings: Settings) -> usize {
        let (op, field, ttl) = task.request(key);
        let request = request(
            &field.map_or(key.into(), |field| format!("{key}:{field}")),
            op,
            Some(Settings { ttl, ..settings }),
        );
        let kind = if task.is_write() { Kind::Put } else { Kind::Get };
        let number = {
            let mut history = self.history.lock();
            let op = self
                .op(&mut history, Order { kind, key: key.into(), label: None, via, basis: None, settings });
            history.deeds.push(Deed { op, task: task.clone(), told: None });
            history.deeds.len() - 1
        };
        let done =
            |told| (Outcome::Written { copies: 0, context: String::new().into(), sloppy: false }, Some(told));
        let (outcome, told) = match self.exchange(via, request, settings).await {
            Ok(Ok(response)) => done(task.interpret(response)),
            Ok(Err(error)) if error.code == Code::KeyNotFound => done(Told::default()),
            Ok(Err(error)) => (Outcome::Failed(error), None),
            Err(why) => (Outcome::Unanswered(why), None),
        };
        if let Outcome::Failed(error) = &outcome
            && matches!(error.code, Code::BadRequest | Code::WrongType | Code::NotANumber | Code::Internal)
        {
            self.cluster
                .journal
                .fail(Promise::TruthfulAnswers.broken_at(key, format!("@{number} was told: {error}")));
        }
        let mut history = self.history.lock();
        let ended = self.moment(&mut history, via);
        self.cluster.journal.trace(via, via, format!("{told:?}").as_bytes());
        let deed = &mut history.deeds[number];
        (deed.op.ended, deed.op.outcome, deed.told) = (ended, outcome, told);
        tracing::debug!("{key}: {}", history.describe_deed(number, &self.cluster.names()));
        number
    }
}

impl Player {
    /// Reads all of each key that was written since the last audit. With no fault on, that must succeed.
    pub(super) async fn audit(&mut self) -> Verdict {
        let written = self.clients.history.lock().deeds[self.audited..].to_vec();
        // Another namespace may have been dropped.
        let reads = written
            .into_iter()
            .filter(|deed| !deed.op.key.contains('/'))
            .filter_map(|deed| Some((deed.op.key, deed.task.audit()?)));
        for (key, task) in reads.collect::<std::collections::BTreeMap<_, _>>() {
            let vigil = Vigil::new(PATIENCE);
            while let Some(via) = self.any_node() {
                let number = self.clients.perform(&key, task.clone(), via, Settings::default()).await;
                if self.clients.history.lock().deeds[number].told.is_some() {
                    break;
                }
                vigil
                    .wait(Promise::NoMaster.broken_at(&key, format!("@{number} fails with no fault on")))
                    .await?;
            }
        }
        self.audited = self.clients.history.lock().deeds.len();
        Ok(())
    }
}

impl Client {
    pub(super) async fn work(self, trade: Trade, stop: CancellationToken) {
        let mut known = None;
        while stop.run_until_cancelled(self.think()).await.is_some() {
            if trade == Trade::Leases {
                self.lease(&stop).await;
                continue;
            }
            let (key, task) = self.draw_task(trade, &self.clients.history.lock(), known.take());
            let Some(deed) = self.perform(&key, task).await else { continue };
            known = deed.told.and_then(|told| {
                let value = match deed.task {
                    Task::Create(new) | Task::Swap { new, .. } if told.met => new,
                    _ => *told.numbers.first()?,
                };
                Some((key, told.etag?, value))
            });
        }
    }

    /// `known` is a key, an ETag and the value that it named.
    fn draw_task(
        &self,
        trade: Trade,
        history: &History,
        known: Option<(String, String, i64)>,
    ) -> (String, Task) {
        let dice = &self.dice;
        let sorted = trade == Trade::Lists && self.clients.cluster.seed % 2 == 1;
        let key = current_key(history, &if sorted { "sorted".into() } else { trade.to_string() });
        let (fresh, known) = (dice.between(1 << 40..=1 << 50) as i64, known.filter(|known| known.0 == key));
        let increments =
            history.deeds.iter().filter(|deed| deed.op.key == key && deed.task.is_write()).count();
        let task = match (trade, dice.between(0..=19), known) {
            (Trade::Sets, 0..7, _) => Task::Insert(fresh % 6),
            (Trade::Sets, 7..12, _) => Task::Discard(fresh % 6),
            (Trade::Sets, ..) => Task::Members,
            (Trade::Counters, 0..12, _) => Task::Increment(dice.one_of([1, -1]) << increments.min(60)),
            (Trade::Counters, ..) => Task::Count,
            (Trade::Caches | Trade::Leases, roll, _) => {
                let task = match roll {
                    0..7 => Task::Cache(fresh),
                    7 => Task::Uncache,
                    _ => Task::Recall,
                };
                let keys = dice.one_of([2, 24]);
                return (format!("cache/{}-{}", generation(history), dice.between(1..=keys)), task);
            }
            (Trade::Registers, 0..7, Some((_, etag, old))) => Task::Swap { etag, old, new: fresh },
            (Trade::Registers, 7..9, Some((_, etag, old))) => Task::Release { etag, old },
            (Trade::Locks, 0..4, _) | (Trade::Lists, 0, _) => Task::Erase,
            (Trade::Locks, 4..6, _) | (Trade::Lists, 1, _) => Task::Prolong,
            (Trade::Registers | Trade::Locks, 0..11, _) => Task::Create(fresh),
            (Trade::Registers | Trade::Locks, 11..14, _) => Task::Add(fresh >> 20),
            (Trade::Registers | Trade::Locks, 14..16, _) => Task::Read,
            (Trade::Registers | Trade::Locks, ..) => Task::Peek,
            (Trade::Lists, 2..12, _) => Task::Push(fresh, dice.chance(30)),
            (Trade::Lists, 12..16, _) => Task::Pop(dice.chance(70)),
            (Trade::Lists, 16, _) => Task::Items,
            (Trade::Lists, ..) => Task::Glance,
        };
        (key, task)
    }

    /// Takes a lease on a new key and watches it, and may renew it, revoke it, or both at once.
    async fn lease(&self, stop: &CancellationToken) {
        let dice = &self.dice;
        let key = format!("{}-{:x}", dice.one_of(["lease", "whole"]), dice.word() >> 32);
        let time = || Duration::from_millis(dice.one_of([300, 1500, 4000, 60_000]));
        self.perform(&key, Task::Lease(time())).await;
        for step in 0..6 {
            let perform_if = async |chance, task| {
                _ = if step == 2 && dice.chance(chance) { self.perform(&key, task).await } else { None }
            };
            futures_util::join!(perform_if(60, Task::Renew(time())), perform_if(30, Task::Revoke));
            if stop.run_until_cancelled(tokio::time::sleep(dice.millis(1..=700))).await.is_none() {
                return;
            }
            self.perform(&key, Task::Look).await;
        }
    }

    async fn perform(&self, key: &str, task: Task) -> Option<Deed> {
        let settings =
            Settings { r: Quorum::Majority, w: Quorum::Majority, sloppy: false, ..self.load.settings };
        let number = self.clients.perform(key, task, self.draw_node()?, settings).await;
        Some(self.clients.history.lock().deeds[number].clone())
    }
}

/// What a rollback has touched cannot be judged, so new keys follow each.
fn generation(history: &History) -> usize {
    history.eras.iter().rev().skip(1).filter(|era| era.rolled_back).count()
}

fn current_key(history: &History, stem: &str) -> String {
    let stem = format!("{stem}{}-", generation(history));
    let Some(last) =
        history.deeds.iter().rfind(|deed| deed.op.key.starts_with(&stem) && deed.task.is_write())
    else {
        return stem + "0";
    };
    let on_it = || history.deeds.iter().filter(|deed| deed.op.key == last.op.key);
    let doubts = on_it().filter(|deed| {
        deed.task.is_write() && deed.told.is_none() && !deed.op.is_pending() && deed.op.may_have_happened()
    });
    if on_it().count() < DEEDS_PER_KEY && doubts.count() < DOUBTS_PER_KEY {
        last.op.key.clone()
    } else {
        format!("{stem}{}", history.deeds.len())
    }
}
