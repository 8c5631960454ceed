//! The state of a script that is being played, and the lookups that all kinds of step share.

use std::collections::BTreeMap;
use std::sync::Arc;

use parking_lot::Mutex;
use ringkv::internal::{ClusterStatus, KeyOp, Request, Response};
use tokio::task::JoinSet;

use super::backups::Transfers;
use super::baseline::Counts;
use super::clients::{Clients, key_request};
use super::holdings::Holdings;
use super::poller::{PATIENCE, Poller};
use super::pool::ClientPool;
use crate::rng::Rng;
use crate::script::Line;
use crate::violation::{Verdict, Violation};
use crate::world::{Cluster, Event, Health, Machine, MachineId, Tag};

/// The operator of a simulated cluster.
pub struct Player {
    pub(super) cluster: Arc<Cluster>,
    pub(super) clients: Clients,
    pub(super) rng: Rng,
    /// The names that `name` and `await` have given to machines.
    pub(super) aliases: BTreeMap<String, MachineId>,
    /// For each named client and key, the request whose causal context the client holds.
    pub(super) contexts: BTreeMap<(String, String), Tag>,
    /// The background clients of the last `clients` line.
    pub(super) pool: Option<ClientPool>,
    /// The requests whose answers the script did not wait for.
    pub(super) background: JoinSet<()>,
    pub(super) transfers: Transfers,
    /// The counts at the last `measure`.
    pub(super) baseline: Counts,
    /// How many of the history's typed requests have been audited.
    pub(super) audited: usize,
    pub(super) holdings: Mutex<Holdings>,
    /// Whether the script has had a `rescue`.
    pub(super) was_rescued: bool,
    /// The same for its requests on collections.
    pub(super) audited_collections: usize,
}

impl Player {
    pub fn new(clients: Clients) -> Self {
        let cluster = clients.cluster.clone();
        Self {
            rng: Rng::new(cluster.seed, "operator"),
            cluster,
            clients,
            aliases: BTreeMap::new(),
            contexts: BTreeMap::new(),
            pool: None,
            background: JoinSet::new(),
            transfers: Transfers::default(),
            baseline: Counts::default(),
            audited: 0,
            holdings: Mutex::default(),
            was_rescued: false,
            audited_collections: 0,
        }
    }

    /// A random node that an operator would turn to: a healthy member if there is one.
    pub(super) fn any_node(&self) -> Option<MachineId> {
        let mut running = self
            .rng
            .shuffled(self.cluster.machines_where(Machine::serves));
        running.sort_by_key(|&id| {
            let is_faulty = self.cluster.health(id) != Health::Up;
            let is_member = self.cluster.machine(id).is_member();
            (is_faulty, !is_member)
        });
        running.first().copied()
    }

    pub(super) fn in_service(&self) -> Vec<MachineId> {
        self.cluster.machines_where(Machine::is_in_service)
    }

    /// The machine that a name stands for. `sender` and `receiver` stand for none if their `await`
    /// timed out.
    pub(super) fn resolve(&self, name: &str) -> Option<MachineId> {
        let by_own_name = || {
            self.cluster
                .machines_where(|machine| machine.name == name)
                .pop()
        };
        self.aliases.get(name).copied().or_else(by_own_name)
    }

    /// The machines that a list of names stands for.
    pub(super) fn resolve_list(&self, names: &[String]) -> Vec<MachineId> {
        self.resolve_unless_all(names)
            .unwrap_or_else(|| self.cluster.all_machines())
    }

    /// As [`Self::resolve_list`], but `None` if one of the names is `all`.
    pub(super) fn resolve_unless_all(&self, names: &[String]) -> Option<Vec<MachineId>> {
        if names.iter().any(|name| name == "all") {
            return None;
        }
        Some(names.iter().filter_map(|name| self.resolve(name)).collect())
    }

    /// Sends an operator's request, which stays out of the history. Any failure gives `None`.
    pub(super) async fn query(&self, via: MachineId, request: Request) -> Option<Response> {
        let process = self.cluster.process(via)?;
        process.ask(request, PATIENCE).await.ok()?.ok()
    }

    pub(super) async fn status(&self, via: MachineId) -> Option<ClusterStatus> {
        match self.query(via, Request::Status).await? {
            Response::Status(status) => Some(status),
            _ => None,
        }
    }

    /// The names of a key's replicas, as some node reports them.
    pub(super) async fn replicas_of(&self, key: &str) -> Option<Vec<String>> {
        let request = key_request(key, KeyOp::Locate, None);
        let Response::Location(location) = self.query(self.any_node()?, request).await? else {
            return None;
        };
        Some(
            location
                .replicas
                .into_iter()
                .map(|replica| replica.name)
                .collect(),
        )
    }

    /// As [`Poller::wait`], but a failure also tells what each node says that it is waiting for.
    pub(super) async fn wait_or_diagnose(&self, poller: &Poller, violation: Violation) -> Verdict {
        let Err(mut violation) = poller.wait(violation).await else {
            return Ok(());
        };
        for id in self.in_service() {
            let report = match self.status(id).await {
                Some(status) => format!(
                    "config epoch {}, GC epoch {}. {}",
                    status.epoch,
                    status.round,
                    status.waiting.join(". ")
                ),
                None => "no answer".into(),
            };
            violation.detail += &format!("\n  {}: {report}", self.cluster.name(id));
        }
        Err(violation)
    }

    /// Puts a step on the run's timeline, with the machines that it was aimed at.
    pub(super) fn record_step(&self, line: &Line, targets: Vec<MachineId>) {
        self.cluster.journal.event(Event::Step {
            text: line.text.clone(),
            at: targets,
        });
        self.cluster.record_health();
    }

    /// Stops the background clients, once each has finished its request.
    pub(super) async fn stop_pool(&mut self) {
        if let Some(mut pool) = self.pool.take() {
            pool.stop().await;
        }
    }
}
