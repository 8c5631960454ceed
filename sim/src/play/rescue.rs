//! Losing any number of machines for good, and the operator's way back.
//!
//! The operator does what "When something is lost" in docs/operations.md says, and nothing else. It
//! knows which machines are gone, and learns the rest from `status`.

use std::time::Duration;

use futures_util::future::join_all;
use ringkv::Code;
use ringkv::internal::{Change, ClusterStatus, Exit, NodeState, Release, Request};
use tokio::time::sleep;

use super::player::Player;
use super::poller::{PATIENCE, Poller};
use crate::script::Fault;
use crate::violation::{Promise, Verdict};
use crate::world::{Machine, MachineId, Membership};

/// How long the operator lets the survivors run before looking at them.
const FIRST_LOOK: Duration = Duration::from_secs(3);

impl Player {
    /// Crashes the machines for good, and tells no node. If that would leave no node that has been
    /// in the cluster, the last such is spared.
    pub(super) fn lose(&self, mut ids: Vec<MachineId>) -> Vec<MachineId> {
        let has_config = |machine: &Machine| machine.is_in_service() && has_joined(machine);
        let with_config = self.cluster.machines_where(has_config);
        if with_config.iter().all(|id| ids.contains(id))
            && let Some(spared) = ids.iter().rposition(|id| with_config.contains(id))
        {
            ids.remove(spared);
        }

        self.note_fewest_copies();
        for &id in &ids {
            self.note_lost_values(id);
            self.write_off(id);
            self.holdings.lock().forget(id);
        }
        self.note_survivors_values();

        // An empty node is turned away if it is to replace a member whose data may be lost.
        for id in self.cluster.machines_where(|machine| !has_joined(machine)) {
            self.cluster.machine(id).may_exit = true;
        }
        ids
    }

    /// Tells the history that this era may take all copies of a key with fewer than N disks.
    pub(super) fn note_fewest_copies(&self) {
        let copies = self.cluster.fewest_replicas();
        self.clients.history.lock().note_fewest_copies(copies);
    }

    /// Makes a cluster of the machines that are left, and checks that it is settled, serves what
    /// they held, and takes writes through each of them.
    pub(super) async fn rescue(&mut self) -> Verdict {
        self.was_rescued = true;
        self.note_survivors_values();
        self.start_departed();
        self.redirect_joiners();
        sleep(FIRST_LOOK).await;
        self.forget_handed_off_values();

        // Where no copy is in sync, each survivor pulls from all the others, at the cluster's rate.
        let others = self.in_service().len().saturating_sub(1) as u32;
        let one_pull = self.transfer_time().max(self.time_for_records());
        let poller = Poller::new(PATIENCE + others * one_pull);
        while !self.take_next_steps().await {
            self.let_transfers_catch_up(&poller).await;
            let violation = Promise::Recovers.broken("the survivors are no settled cluster");
            self.wait_or_diagnose(&poller, violation).await?;
        }
        self.settle().await?;

        // A joiner whose change was aborted is no survivor, and its data was never counted on.
        let was_turned_away = |machine: &Machine| matches!(machine.exit, Some(Exit::Failed(_)));
        for id in self.cluster.machines_where(was_turned_away) {
            self.holdings.lock().forget(id);
        }
        if let Some(pool) = &mut self.pool {
            pool.stop().await;
        }
        self.check_holdings_are_served().await?;
        self.probe_through(self.in_service()).await?;
        self.restart_clients();
        Ok(())
    }

    /// Looks at every survivor's status, and does what it calls for. Returns true if that is nothing.
    async fn take_next_steps(&self) -> bool {
        // All at once: to ask far nodes in turn takes longer than a GC epoch lasts.
        let ask = async |id| (id, self.status(id).await.unwrap_or_default());
        let statuses = join_all(self.in_service().into_iter().map(ask)).await;
        let members = statuses
            .iter()
            .filter(|(_, status)| !status.nodes.is_empty());
        let Some((via, newest)) = members.max_by_key(|(_, status)| status.epoch) else {
            if self.start_departed() {
                self.redirect_joiners();
            }
            return false;
        };

        self.stop_unlisted(newest);
        for node in &newest.nodes {
            let survives = |machine: &Machine| {
                machine.name == node.name && machine.is_in_service() && has_joined(machine)
            };
            if node.state != NodeState::Removing && self.cluster.machines_where(survives).is_empty()
            {
                let name = node.name.clone();
                self.command(*via, Change::Remove { name, force: true })
                    .await;
            }
        }
        if let Some((via, _)) = statuses
            .iter()
            .find(|(_, status)| says(status, "node recover"))
            && self.command(*via, Change::Recover).await == Some(Code::Refused)
        {
            // The level is too low.
            self.inject(&Fault::Install(vec!["all".into()], Release::default()))
                .await;
        }

        statuses.iter().all(|(_, status)| {
            let is_at_rest =
                status.settled && !says(status, "rebuilding") && !says(status, "hand over");
            is_at_rest && status.epoch == newest.epoch && status.round == newest.round
        })
    }

    /// Stops the nodes that had left, or whose join was aborted, and that nobody is left to tell.
    fn stop_unlisted(&self, status: &ClusterStatus) {
        let is_unlisted = |machine: &Machine| {
            let is_listed = status.nodes.iter().any(|node| node.name == machine.name);
            let config = machine.disk.config();
            let is_behind = config.is_some_and(|config| config.epoch < status.epoch);
            machine.membership == Membership::Uncertain && is_behind && !is_listed
        };
        for id in self.cluster.machines_where(is_unlisted) {
            self.write_off(id);
            self.holdings.lock().forget(id);
        }
    }

    /// The only survivor may have heard that it is out, in the last message of a lost node. Started
    /// again, it has forgotten that. Tells whether one was started.
    fn start_departed(&self) -> bool {
        let is_member = |machine: &Machine| machine.is_in_service() && has_joined(machine);
        if !self.cluster.machines_where(is_member).is_empty() {
            return false;
        }
        let has_departed = |machine: &Machine| machine.exit.is_some() && has_joined(machine);
        let Some(id) = self.cluster.machines_where(has_departed).pop() else {
            return false;
        };
        self.cluster.machine(id).membership = Membership::Uncertain;
        self.cluster.start(id);
        true
    }

    /// Ends every fault, and gives the survivors' addresses to the nodes that still look for the cluster.
    fn redirect_joiners(&self) {
        for id in self.cluster.machines_where(|machine| !has_joined(machine)) {
            self.cluster.crash(id);
        }
        self.recover(&[]);
    }

    /// Runs a `node` command with `--no-wait`, and returns the code of its error.
    async fn command(&self, via: MachineId, change: Change) -> Option<Code> {
        tracing::info!("operator: {change:?} via {}", self.cluster.name(via));
        let request = Request::Change {
            change,
            dry_run: false,
        };
        let answer = self.cluster.process(via)?.ask(request, PATIENCE).await;
        let error = answer.ok()?.err()?;
        tracing::info!("operator was told: {error}");
        Some(error.code)
    }
}

fn has_joined(machine: &Machine) -> bool {
    machine.disk.config().is_some()
}

fn says(status: &ClusterStatus, words: &str) -> bool {
    status.waiting.iter().any(|line| line.contains(words))
}
