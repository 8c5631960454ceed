//! What a script expects, beyond the promises that every run is held to.

use std::collections::BTreeMap;

use ringkv::internal::{Exit, Mark};

use super::clients::Order;
use super::requests::items;
use super::{PATIENCE, Player, Verdict, Vigil, unmet};
use crate::history::{Kind, Op};
use crate::script::{Expectation, Measure, Settings};
use crate::world::{Condition, Place};

/// The counts at the last `measure`.
#[derive(Default)]
pub struct Window {
    ops: usize,
    deeds: usize,
    marks: BTreeMap<Mark, u64>,
    calls: BTreeMap<&'static str, u64>,
    request_calls: u64,
}

impl Player {
    pub(super) fn window_from_now(&self) -> Window {
        let (ops, deeds) = {
            let history = self.clients.history.lock();
            (history.ops.len(), history.deeds.len())
        };
        let notes = self.cluster.journal.notes();
        Window {
            ops,
            deeds,
            marks: notes.marks.clone(),
            calls: notes.calls.clone(),
            request_calls: notes.request_calls,
        }
    }

    pub(super) async fn expect(&self, expectation: &Expectation) -> Verdict {
        let vigil = Vigil::new(if let Expectation::Number { within, .. } = expectation {
            *within
        } else {
            PATIENCE
        });
        while let Some(complaint) = self.complaint(expectation).await {
            vigil.wait(unmet(complaint)).await?;
        }
        Ok(())
    }

    async fn complaint(&self, expectation: &Expectation) -> Option<String> {
        match expectation {
            Expectation::Number {
                measure,
                comparison,
                bound,
                ..
            } => {
                let found = self.measure(measure).await;
                (!comparison.holds(found, *bound)).then(|| format!("the figure is {found}"))
            }
            Expectation::Waiting(words) => {
                let mut waiting = Vec::new();
                for place in self.cluster.places(|machine| machine.serves()) {
                    waiting.extend(
                        self.status(place)
                            .await
                            .into_iter()
                            .flat_map(|status| status.waiting),
                    );
                }
                (!waiting.iter().any(|line| line.contains(words)))
                    .then(|| format!("the nodes wait for {waiting:?}"))
            }
            Expectation::Exit(name, words) => {
                match self
                    .place(name)
                    .and_then(|place| self.cluster.machine(place).exit.clone())
                {
                    Some(Exit::Left) if words == "left" => None,
                    Some(Exit::Failed(reason)) if reason.contains(words) => None,
                    Some(exit) => Some(format!("{name} ended so: {exit:?}")),
                    None => Some(format!("{name} has not ended")),
                }
            }
        }
    }

    async fn measure(&self, measure: &Measure) -> u64 {
        let (then, now) = (&self.window, self.window_from_now());
        match measure {
            Measure::Records => self
                .holdings()
                .values()
                .map(|copies| copies.len() as u64)
                .sum(),
            Measure::Members => self
                .any_node()
                .and_then(|place| self.cluster.disk(place).document())
                .map_or(0, |document| document.members.len() as u64),
            Measure::Alive => self.fewest_seen_alive().await,
            Measure::Items(key) => {
                let Some(via) = self.any_node() else { return 0 };
                let (key, settings) = (key.clone(), Settings::default());
                let read = self
                    .clients
                    .send(Order {
                        kind: Kind::Get,
                        key,
                        label: None,
                        via,
                        basis: None,
                        settings,
                    })
                    .await;
                items(&self.clients.history.lock(), read).map_or(0, |items| items.len() as u64)
            }
            Measure::Siblings => {
                self.over_requests(u64::max, |op| op.values().map_or(0, <[_]>::len))
            }
            Measure::Context => self.over_requests(u64::max, |op| {
                op.context().map_or(0, |context| context.as_str().len())
            }),
            Measure::Successes => {
                self.over_requests(u64::saturating_add, |op| op.succeeded().into())
            }
            Measure::Failures => self.over_requests(u64::saturating_add, |op| {
                (!op.succeeded() && !op.is_pending()).into()
            }),
            Measure::Slowest => {
                self.over_requests(u64::max, |op| op.latency().as_millis() as usize)
            }
            Measure::Calls(None) => now.request_calls - then.request_calls,
            Measure::Calls(Some(name)) => {
                count(&now.calls, name.as_str()) - count(&then.calls, name.as_str())
            }
            Measure::Mark(mark) => count(&now.marks, *mark) - count(&then.marks, *mark),
        }
    }

    fn over_requests(&self, combine: fn(u64, u64) -> u64, figure: impl Fn(&Op) -> usize) -> u64 {
        let history = self.clients.history.lock();
        let deeds = history.deeds[self.window.deeds..]
            .iter()
            .map(|deed| &deed.op);
        history.ops[self.window.ops..]
            .iter()
            .chain(deeds)
            .map(|op| figure(op) as u64)
            .fold(0, combine)
    }

    /// Over the nodes that run, the fewest members that one takes to be alive.
    async fn fewest_seen_alive(&self) -> u64 {
        let runs = |&place: &Place| {
            !matches!(
                self.cluster.condition(place),
                Condition::Down | Condition::Paused
            )
        };
        let mut counts = Vec::new();
        for place in self.in_service().into_iter().filter(runs) {
            counts.push(self.status(place).await.map_or(0, |status| {
                status.nodes.iter().filter(|node| node.alive).count()
            }));
        }
        counts.into_iter().min().unwrap_or(0) as u64
    }
}

fn count<K: Ord>(counts: &BTreeMap<K, u64>, key: K) -> u64 {
    counts.get(&key).copied().unwrap_or(0)
}
