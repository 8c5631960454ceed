//! Clients that draw requests on the types other than plain values.

use std::time::Duration;

use ringkv::{Code, Quorum};
use tokio_util::sync::CancellationToken;

use super::clients::{Client, Clients, Order, request};
use super::{PATIENCE, Player, Verdict, Vigil};
use crate::deed::{Deed, Task, Told, Trade};
use crate::history::{Kind, Outcome};
use crate::script::Settings;
use crate::violation::Promise;
use crate::world::Place;

impl Clients {
    /// Returns the deed's number.
    pub async fn perform(&self, key: &str, task: Task, via: Place, settings: Settings) -> usize {
        let (op, field, ttl) = task.request(key);
        let request = request(
            &field.map_or(key.into(), |field| format!("{key}:{field}")),
            op,
            Some(Settings { ttl, ..settings }),
        );
        let kind = if task.is_write() {
            Kind::Put
        } else {
            Kind::Get
        };
        let number = {
            let mut history = self.history.lock();
            let op = self.op(
                &mut history,
                Order {
                    kind,
                    key: key.into(),
                    label: None,
                    via,
                    basis: None,
                    settings,
                },
            );
            history.deeds.push(Deed {
                op,
                task: task.clone(),
                told: None,
            });
            history.deeds.len() - 1
        };
        let done = |told| {
            (
                Outcome::Written {
                    copies: 0,
                    context: String::new().into(),
                    sloppy: false,
                },
                Some(told),
            )
        };
        let (outcome, told) = match self.exchange(via, request, settings).await {
            Ok(Ok(response)) => done(task.interpret(response)),
            Ok(Err(error)) if error.code == Code::KeyNotFound => done(Told::default()),
            Ok(Err(error)) => (Outcome::Failed(error), None),
            Err(why) => (Outcome::Unanswered(why), None),
        };
        if let Outcome::Failed(error) = &outcome
            && matches!(
                error.code,
                Code::BadRequest | Code::WrongType | Code::NotANumber | Code::Internal
            )
        {
            self.cluster.journal.fail(
                Promise::TruthfulAnswers.broken_at(key, format!("@{number} was told: {error}")),
            );
        }
        let mut history = self.history.lock();
        let ended = self.moment(&mut history, via);
        self.cluster
            .journal
            .trace(via, via, format!("{told:?}").as_bytes());
        let deed = &mut history.deeds[number];
        (deed.op.ended, deed.op.outcome, deed.told) = (ended, outcome, told);
        tracing::debug!(
            "{key}: {}",
            history.describe_deed(number, &self.cluster.names())
        );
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
                let number = self
                    .clients
                    .perform(&key, task.clone(), via, Settings::default())
                    .await;
                if self.clients.history.lock().deeds[number].told.is_some() {
                    break;
                }
                vigil
                    .wait(
                        Promise::NoMaster
                            .broken_at(&key, format!("@{number} fails with no fault on")),
                    )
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
            let sorted = self.clients.cluster.seed % 2 == 1;
            let (key, task) = trade.draw(
                sorted,
                &self.dice,
                &self.clients.history.lock(),
                known.take(),
            );
            known = self.perform(&key, task).await.and_then(Deed::lesson);
        }
    }

    /// Takes a lease on a new key and watches it, and may renew it, revoke it, or both at once.
    async fn lease(&self, stop: &CancellationToken) {
        let dice = &self.dice;
        let key = format!(
            "{}-{:x}",
            dice.one_of(["lease", "whole"]),
            dice.word() >> 32
        );
        let time = || Duration::from_millis(dice.one_of([300, 1500, 4000, 60_000]));
        self.perform(&key, Task::Lease(time())).await;
        for step in 0..6 {
            let perform_if = async |chance, task| {
                _ = if step == 2 && dice.chance(chance) {
                    self.perform(&key, task).await
                } else {
                    None
                }
            };
            futures_util::join!(
                perform_if(60, Task::Renew(time())),
                perform_if(30, Task::Revoke)
            );
            if stop
                .run_until_cancelled(tokio::time::sleep(dice.millis(1..=700)))
                .await
                .is_none()
            {
                return;
            }
            self.perform(&key, Task::Look).await;
        }
    }

    async fn perform(&self, key: &str, task: Task) -> Option<Deed> {
        let settings = Settings {
            r: Quorum::Majority,
            w: Quorum::Majority,
            sloppy: false,
            ..self.load.settings
        };
        let number = self
            .clients
            .perform(key, task, self.draw_node()?, settings)
            .await;
        Some(self.clients.history.lock().deeds[number].clone())
    }
}
