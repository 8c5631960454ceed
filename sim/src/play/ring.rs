//! The operator's changes of membership, and waiting for them to finish.

use std::collections::BTreeSet;
use std::sync::Arc;
use std::time::Duration;

use ringkv::internal::{Change, Request, Response, StoredConfig, Topology};
use tokio::time::sleep;

use super::outcome::error_words;
use super::player::Player;
use super::poller::{PATIENCE, Poller};
use crate::script::{ExpectedOutcome, Joiner, Line, RingChange};
use crate::violation::{Promise, Verdict, unmet};
use crate::world::{Machine, MachineId, Membership, NodeOptions};

/// How long the operator waits for the answer to a change.
const CHANGE_TIMEOUT: Duration = Duration::from_secs(60);
/// How long the nodes may take to finish a change whose proposer died before it could tell anyone.
const ABANDONED_CHANGE_TIMEOUT: Duration = Duration::from_secs(10);

impl Player {
    /// Starts the nodes of the script's `cluster` line, and waits until they are one ring.
    pub(super) async fn form_cluster(&mut self) -> Verdict {
        let shape = &self.cluster.shape;
        for number in 0..shape.nodes {
            let founds = number == 0 && !shape.bootstrap;
            let options = NodeOptions {
                region: Some(shape.regions[number % shape.regions.len()].clone()),
                zone: (shape.zones > 0).then(|| format!("z{}", number % shape.zones + 1)),
                founds,
                ..NodeOptions::default()
            };
            let membership = if founds {
                Membership::Member
            } else {
                Membership::Uncertain
            };
            self.cluster
                .add(format!("n{}", number + 1), options, membership);
        }
        for id in 0..shape.nodes {
            self.cluster.start(id);
        }

        self.settle().await?;
        // The last nodes to join have yet to be heard from by everyone.
        sleep(Duration::from_secs(1)).await;
        Ok(())
    }

    pub(super) async fn change_ring(
        &mut self,
        line: &Line,
        change: &RingChange,
        via: Option<&str>,
        expected: &ExpectedOutcome,
    ) -> Verdict {
        let via = via.and_then(|name| self.resolve(name));
        let change = match change {
            RingChange::Join(joiner) => return self.join(line, joiner, via, expected).await,
            RingChange::Leave(name) => {
                let Some(id) = self.resolve(name) else {
                    return Ok(());
                };
                self.cluster.machine(id).expect_to_leave();
                self.record_step(line, vec![id]);
                Change::Leave {
                    name: self.cluster.name(id),
                }
            }
            RingChange::Remove { name, force } => {
                let Some(id) = self.resolve(name) else {
                    return Ok(());
                };
                self.write_off(id);
                self.record_step(line, vec![id]);
                Change::Remove {
                    name: self.cluster.name(id),
                    force: *force,
                }
            }
            RingChange::Replicas(replicas) => {
                self.record_step(line, Vec::new());
                let via = via.or_else(|| self.any_node());
                return self.change_replicas(replicas, via, expected).await;
            }
            RingChange::Abort => {
                self.cluster.record_abort();
                self.record_step(line, Vec::new());
                Change::Abort
            }
            RingChange::Reclaim => {
                self.record_step(line, Vec::new());
                Change::Recover
            }
        };
        let via = via.or_else(|| self.any_node());
        self.request_change(change, via, expected).await
    }

    /// Starts a new node. It joins by itself, unless it founds a cluster: then it is told to join.
    async fn join(
        &mut self,
        line: &Line,
        joiner: &Joiner,
        via: Option<MachineId>,
        expected: &ExpectedOutcome,
    ) -> Verdict {
        let replaced = joiner
            .replace
            .as_deref()
            .and_then(|name| self.resolve(name));
        if let Some(replaced) = replaced {
            self.write_off(replaced);
        }
        let options = NodeOptions {
            region: joiner.region.clone(),
            zone: joiner.zone.clone(),
            weight: joiner.weight,
            replace: replaced.map(|id| self.cluster.name(id)),
            founds: joiner.founded,
            poses_as: joiner
                .poses_as
                .as_deref()
                .and_then(|name| self.resolve(name)),
        };
        let seed = via.or_else(|| self.any_node());

        let membership = if joiner.founded {
            Membership::Foreign
        } else {
            Membership::Uncertain
        };
        let id = self.cluster.add(joiner.name.clone(), options, membership);
        self.cluster.machine(id).may_exit = joiner.poses_as.is_some();
        self.cluster.start(id);
        self.record_step(line, vec![id]);

        let Some(seed) = seed.filter(|_| joiner.founded) else {
            return Ok(());
        };
        // Time to found its own cluster.
        sleep(Duration::from_millis(500)).await;
        let seed = self.cluster.host(seed);
        self.request_change(Change::Join { seed }, Some(id), expected)
            .await
    }

    pub(super) async fn request_change(
        &mut self,
        change: Change,
        via: Option<MachineId>,
        expected: &ExpectedOutcome,
    ) -> Verdict {
        let process = via.and_then(|id| self.cluster.process(id));
        let request = Request::Change {
            change,
            dry_run: false,
        };
        let answer = async move { process?.ask(request, CHANGE_TIMEOUT).await.ok() };
        if expected.is_background() {
            self.background.spawn(async move { _ = answer.await });
            return Ok(());
        }
        match answer.await {
            Some(Ok(_)) => expected.check(&["ok".into()], "the change went ahead"),
            Some(Err(error)) => expected.check(&error_words(&error), &error.detail),
            None => expected.check(&["error".into(), "unknown".into()], "there was no answer"),
        }
    }

    /// Waits until every node has the same settled ring, of just the machines that are in service.
    /// Meanwhile it removes the members that were written off, as an operator would.
    pub(super) async fn settle(&mut self) -> Verdict {
        while self.background.join_next().await.is_some() {}

        let poller = Poller::new(PATIENCE + self.time_for_records());
        let mut clients_rest = false;
        loop {
            // A `leave` that seemed to fail may have been accepted, and may still be finished.
            let leavers = self
                .cluster
                .machines_where(|machine| machine.is_in_service() && machine.may_exit);
            let may_yet_leave = !leavers.is_empty() && poller.elapsed() < ABANDONED_CHANGE_TIMEOUT;
            if !may_yet_leave
                && !self.cluster.machines_where(Machine::serves).is_empty()
                && let Some(config) = self.settled_config()
                && self.complete_replicas(&config).await
            {
                self.cluster.record_settled();
                if clients_rest {
                    self.restart_clients();
                }
                return self.check_placement().await;
            }

            clients_rest |= self.let_transfers_catch_up(&poller).await;
            self.remove_written_off().await;
            if !may_yet_leave {
                leavers.into_iter().for_each(|id| self.stop_if_stranded(id));
            }
            let violation = Promise::NoMaster.broken("the ring has not settled");
            self.wait_or_diagnose(&poller, violation).await?;
        }
    }

    fn settled_config(&self) -> Option<Arc<StoredConfig>> {
        let config = self.cluster.settled_config()?;
        let in_service = self
            .in_service()
            .into_iter()
            .map(|id| self.cluster.name(id));
        (BTreeSet::from_iter(in_service) == BTreeSet::from_iter(config.members.clone()))
            .then_some(config)
    }

    /// A node that has left cannot hear so if all the others have moved since, so the operator stops it.
    fn stop_if_stranded(&self, leaver: MachineId) {
        let name = self.cluster.name(leaver);
        let mut others = self.in_service();
        others.retain(|&id| id != leaver);
        let is_out_of_reach = |&id: &MachineId| {
            let config = self.cluster.disk(id).config();
            self.cluster.machine(id).moves > 0
                && config.is_some_and(|it| it.settled && !it.members.contains(&name))
        };
        if !others.is_empty() && others.iter().all(is_out_of_reach) {
            self.write_off(leaver);
        }
    }

    /// Crashes a machine for good.
    pub(super) fn write_off(&self, id: MachineId) {
        let was_in_service = self.cluster.machine(id).is_in_service();
        self.cluster.machine(id).membership = Membership::WrittenOff;
        if was_in_service {
            self.record_loss(id);
        }
        self.cluster.crash(id);
    }

    /// Asks for the removal of each member that was written off, and that no joiner replaces.
    async fn remove_written_off(&self) {
        let Some(via) = self.any_node() else { return };
        let Some(config) = self.cluster.disk(via).config() else {
            return;
        };
        let is_still_listed =
            |machine: &Machine| !machine.is_in_service() && config.staying.contains(&machine.name);
        for id in self.cluster.machines_where(is_still_listed) {
            let name = self.cluster.name(id);
            let replaces_it = |machine: &Machine| {
                machine.is_in_service() && machine.options.replace.as_ref() == Some(&name)
            };
            if self.cluster.machines_where(replaces_it).is_empty() {
                // Only force takes a region from the namespaces.
                let region = self.cluster.machine(id).region.clone();
                let force = self.cluster.count_in(&region, Machine::is_member) == 0
                    && self.cluster.count_in(&region, |_| true) < self.cluster.all_machines().len();
                let change = Change::Remove { name, force };
                self.query(
                    via,
                    Request::Change {
                        change,
                        dry_run: false,
                    },
                )
                .await;
            }
        }
    }

    /// No partition may have two replicas on one node, or needlessly in one zone.
    async fn check_placement(&self) -> Verdict {
        let via = self
            .any_node()
            .ok_or_else(|| unmet("no node runs".into()))?;
        let Some(Response::Topology(topology)) = self.query(via, Request::Topology).await else {
            return Ok(());
        };
        let wanted = self.cluster.layouts().wanted().clone();
        let check =
            |(region, count): (String, u8)| self.check_region(&topology, &region, count.into());
        wanted.into_iter().try_for_each(check)
    }

    fn check_region(&self, topology: &Topology, region: &str, count: usize) -> Verdict {
        let members = self
            .cluster
            .machines_where(|it| it.is_in_service() && it.region == region);
        let of_region = topology.regions.iter().find(|it| it.name == region);
        let preference = of_region.map_or(&topology.preference, |it| &it.preference);

        let n = members.len().min(count);
        let zone_of = |&id: &MachineId| self.cluster.machine(id).options.zone.clone();
        // Zones are checked only if every member has one.
        let zones: Option<BTreeSet<_>> = members.iter().map(zone_of).collect();
        let min_zones = zones.map_or(0, |zones| zones.len().min(n));

        let machine_at = |address: &String| {
            members
                .iter()
                .copied()
                .find(|&id| self.cluster.had_address(id, address))
        };
        let machines: Vec<_> = topology.addresses.iter().map(machine_at).collect();
        for (partition, preference_list) in preference.iter().enumerate() {
            let replicas: BTreeSet<_> = preference_list
                .iter()
                .take(n)
                .filter_map(|&index| *machines.get(usize::from(index))?)
                .collect();
            let zones_used = BTreeSet::from_iter(replicas.iter().map(zone_of)).len();
            if replicas.len() != n || zones_used < min_zones {
                let detail = format!(
                    "partition {partition} is on {} nodes in {zones_used} zones",
                    replicas.len()
                );
                return Err(Promise::Stored.broken(detail));
            }
        }
        Ok(())
    }
}
