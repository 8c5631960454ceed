//! What a script expects, beyond the promises that every run is held to.

use std::time::Duration;

use ringkv::internal::{Disk, Exit, Level, Service};

use super::baseline::Counts;
use super::clients::ValueRequest;
use super::player::Player;
use super::poller::{PATIENCE, Poller};
use super::requests::items;
use crate::history::{Kind, Op};
use crate::script::{Expectation, Measure};
use crate::settings::Settings;
use crate::violation::{Verdict, unmet};
use crate::world::{Health, Machine};

impl Player {
    /// Waits until the expectation is met, or fails once its time is up.
    pub(super) async fn expect(&mut self, expectation: &Expectation) -> Verdict {
        let poller = Poller::new(match expectation {
            Expectation::Number { within, .. } => *within,
            Expectation::Served => Duration::ZERO,
            Expectation::Waiting(_) | Expectation::Ready(_) => PATIENCE,
            Expectation::Exit(..) => PATIENCE + self.time_for_records() + self.transfer_time(),
        });
        let mut clients_rest = false;
        while let Some(reason) = self.why_unmet(expectation).await {
            if matches!(expectation, Expectation::Exit(..)) {
                clients_rest |= self.let_transfers_catch_up(&poller).await;
            }
            poller.wait(unmet(reason)).await?;
        }
        if clients_rest {
            self.restart_clients();
        }
        Ok(())
    }

    /// `None` if the expectation is met at present.
    async fn why_unmet(&self, expectation: &Expectation) -> Option<String> {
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
            Expectation::Ready(name) => {
                let process = self.resolve(name).and_then(|id| self.cluster.process(id));
                match process.and_then(|process| process.core()) {
                    Some(core) => core.ready().err(),
                    None => Some(format!("{name} does not run")),
                }
            }
            Expectation::Served => self.why_not_served(),
            Expectation::Waiting(words) => {
                let mut waiting = Vec::new();
                for id in self.cluster.machines_where(Machine::serves) {
                    if let Some(status) = self.status(id).await {
                        waiting.extend(status.waiting);
                    }
                }
                let is_met = waiting.iter().any(|line| line.contains(words));
                (!is_met).then(|| format!("the nodes wait for {waiting:?}"))
            }
            Expectation::Exit(name, words) => {
                let exit = self
                    .resolve(name)
                    .and_then(|id| self.cluster.machine(id).exit.clone());
                match exit {
                    Some(Exit::Left) if words == "left" => None,
                    Some(Exit::Failed(reason)) if reason.contains(words) => None,
                    Some(exit) => Some(format!("{name} ended so: {exit:?}")),
                    None => Some(format!("{name} has not ended")),
                }
            }
        }
    }

    /// A node that leaves must in the end refuse its own clients, so its failures do not count.
    fn why_not_served(&self) -> Option<String> {
        let staying = self.cluster.machines_where(|machine| !machine.may_exit);
        let staying = Vec::from_iter(staying.into_iter().map(|id| self.cluster.name(id)));
        let observations = self.cluster.journal.observations();
        let mut failed = observations.failed_requests[self.baseline.failed_requests..].iter();
        if let Some(failed) = failed.find(|failed| staying.contains(&failed.via)) {
            return Some(format!("through {}, {}", failed.via, failed.description));
        }
        (observations.served_requests == self.baseline.served_requests)
            .then(|| "no request was made".into())
    }

    async fn measure(&self, measure: &Measure) -> u64 {
        let then = &self.baseline;
        let now = Counts::now(&self.clients);
        match measure {
            Measure::Records => self
                .disk_contents()
                .values()
                .map(|copies| copies.len() as u64)
                .sum(),
            Measure::Bytes(name) => self
                .resolve(name)
                .map_or(0, |id| self.cluster.disk(id).bytes()),
            Measure::Members => self
                .any_node()
                .and_then(|id| self.cluster.disk(id).config())
                .map_or(0, |config| config.members.len() as u64),
            Measure::Level => {
                let level_of = |id| {
                    self.cluster
                        .disk(id)
                        .config()
                        .map_or(0, |config| config.level.0)
                };
                self.in_service()
                    .into_iter()
                    .map(level_of)
                    .min()
                    .unwrap_or(0)
                    .into()
            }
            Measure::Marked => {
                let is_marked = |machine: &Machine| {
                    machine.is_in_service() && machine.disk.format() > Level::FIRST
                };
                self.cluster.machines_where(is_marked).len() as u64
            }
            Measure::Alive => self.fewest_seen_alive().await,
            Measure::Items(key) => self.count_items(key).await,

            Measure::Siblings => self.max_over_requests(|op| op.values().map_or(0, <[_]>::len)),
            Measure::Context => self
                .max_over_requests(|op| op.context().map_or(0, |context| context.as_str().len())),
            Measure::Slowest => self.max_over_requests(|op| op.latency().as_millis() as usize),
            Measure::Successes => self.count_requests(Op::succeeded),
            Measure::Failures => self.count_requests(|op| !op.succeeded() && !op.is_pending()),

            Measure::Elapsed => (now.time - then.time).as_millis() as u64,
            Measure::Calls(None) => now.request_calls - then.request_calls,
            Measure::Calls(Some(name)) => now.calls(name) - then.calls(name),
            Measure::Mark(mark) => now.marks(*mark) - then.marks(*mark),
        }
    }

    fn max_over_requests(&self, figure: impl Fn(&Op) -> usize) -> u64 {
        self.map_requests(figure).into_iter().max().unwrap_or(0) as u64
    }

    fn count_requests(&self, counts: impl Fn(&Op) -> bool) -> u64 {
        self.map_requests(counts).into_iter().map(u64::from).sum()
    }

    /// Applies `figure` to each request since the last `measure`.
    fn map_requests<T>(&self, figure: impl Fn(&Op) -> T) -> Vec<T> {
        let history = self.clients.history.lock();
        let on_values = history.ops[self.baseline.ops..].iter();
        let on_types = history.deeds[self.baseline.typed_ops..].iter();
        let on_collections = history.collections[self.baseline.collection_ops..].iter();
        on_values
            .chain(on_types.map(|typed| &typed.op))
            .chain(on_collections.map(|sent| &sent.op))
            .map(figure)
            .collect()
    }

    /// How many items `append` has left under the key. A read that fails counts none.
    async fn count_items(&self, key: &str) -> u64 {
        let Some(via) = self.any_node() else { return 0 };
        let get = ValueRequest::new(Kind::Get, key, via, Settings::default());
        let read = self.clients.send(get).await;
        items(&self.clients.history.lock(), read).map_or(0, |items| items.len() as u64)
    }

    /// Over the nodes that run, the fewest members that one takes to be alive.
    async fn fewest_seen_alive(&self) -> u64 {
        let mut counts = Vec::new();
        for id in self.in_service() {
            if matches!(self.cluster.health(id), Health::Down | Health::Paused) {
                continue;
            }
            counts.push(match self.status(id).await {
                Some(status) => status.nodes.iter().filter(|node| node.alive).count(),
                None => 0,
            });
        }
        counts.into_iter().min().unwrap_or(0) as u64
    }
}
