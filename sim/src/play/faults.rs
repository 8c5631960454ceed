//! Injects a script's faults into machines and links. A fault that does not apply, such as a crash
//! of a node that is down, does nothing.

use std::sync::atomic::Ordering::Relaxed;

use ringkv::internal::Release;

use super::player::Player;
use crate::script::Fault;
use crate::world::{DiskState, LinkFaults, MachineId, Membership};

impl Player {
    /// Injects the fault, and returns the machines that it was aimed at.
    pub(super) async fn inject(&self, fault: &Fault) -> Vec<MachineId> {
        let cluster = &self.cluster;
        let links = &cluster.network.links;
        match fault {
            Fault::Stop(nodes) => {
                let ids = self.resolve_list(nodes);
                for &id in &ids {
                    let began = cluster.journal.now();
                    cluster.drain(id).await;
                    let stop = [began, cluster.journal.now()];
                    cluster.journal.observations().stops.push(stop);
                    cluster.crash(id);
                }
                ids
            }
            Fault::Crash(nodes) => self.for_each(nodes, |id| cluster.crash(id)),
            Fault::Start(nodes) => self.for_each(nodes, |id| cluster.start(id)),
            Fault::Restart(nodes) => self.for_each(nodes, |id| self.restart_after(id, || ())),
            Fault::Move(nodes) => self.for_each(nodes, |id| {
                self.restart_after(id, || cluster.machine(id).moves += 1)
            }),
            Fault::Pause(nodes) => self.for_each(nodes, |id| {
                if let Some(process) = cluster.process(id) {
                    process.pause();
                }
            }),
            Fault::Resume(nodes) => self.for_each(nodes, |id| {
                if let Some(process) = cluster.process(id) {
                    process.resume();
                }
            }),
            Fault::Partition(groups) => {
                let groups: Vec<_> = groups
                    .iter()
                    .map(|group| self.resolve_list(group))
                    .collect();
                groups.iter().for_each(|group| self.cut_off(group));
                groups.concat()
            }
            Fault::Isolate(nodes) => self.for_each(nodes, |id| self.cut_off(&[id])),
            Fault::Cut { from, to, flapping } => self.for_each(from, |from| {
                for to in self.resolve_list(to) {
                    links.cut(from, to, *flapping);
                }
            }),
            Fault::Heal => {
                links.heal_except(&[]);
                Vec::new()
            }
            Fault::Reset(nodes) => self.for_each(nodes, |id| cluster.network.reset(id)),
            Fault::Network(faults) => {
                links.set_faults(*faults);
                Vec::new()
            }
            Fault::Disk(nodes, state) => {
                self.for_each(nodes, |id| cluster.machine(id).disk.set_state(*state))
            }
            Fault::Clock(nodes, skew) => self.for_each(nodes, |id| {
                let change = (cluster.journal.now(), id, *skew);
                self.clients.history.lock().skews.push(change);
                cluster.machine(id).skew.store(*skew, Relaxed);
            }),
            Fault::Install(nodes, release) => {
                if nodes.iter().any(|node| node == "all") {
                    cluster.set_joiners_release(*release);
                }
                self.for_each(nodes, |id| self.install(id, *release))
            }
            Fault::Snapshot(nodes) => self.for_each(nodes, |id| {
                self.note_snapshot(id);
                let mut machine = cluster.machine(id);
                machine.snapshot = Some(machine.disk.image());
            }),
            Fault::Rollback(nodes) => self.for_each(nodes, |id| self.roll_back(id)),
            Fault::Lose(nodes) => self.lose(self.resolve_list(nodes)),
            Fault::Wipe(nodes) => self.for_each(nodes, |id| self.wipe(id)),
            Fault::Corrupt(nodes, key) => {
                self.for_each(nodes, |id| self.damage_disk(id, key.as_deref()))
            }
        }
    }

    /// Ends every fault except those of the given machines. Clocks stay wrong, since nothing may
    /// depend on them.
    pub(super) fn recover(&self, except: &[MachineId]) {
        let cluster = &self.cluster;
        cluster.network.links.heal_except(except);
        cluster.network.links.set_faults(LinkFaults::default());
        for id in cluster.all_machines() {
            if except.contains(&id) {
                continue;
            }
            cluster.disk(id).set_state(DiskState::Sound);
            if let Some(process) = cluster.process(id) {
                process.resume();
            }
            cluster.start(id);
        }
        cluster.record_health();
    }

    /// Does something to each of the named machines, and returns them.
    fn for_each(&self, nodes: &[String], act: impl FnMut(MachineId)) -> Vec<MachineId> {
        let ids = self.resolve_list(nodes);
        ids.iter().copied().for_each(act);
        ids
    }

    /// A node that is down stays down, and runs the release at its next start.
    fn install(&self, id: MachineId, release: Release) {
        let old = std::mem::replace(&mut self.cluster.machine(id).release, release);
        if old != release && self.cluster.process(id).is_some() {
            self.restart_after(id, || ());
        }
    }

    fn roll_back(&self, id: MachineId) {
        let Some(image) = self.cluster.machine(id).snapshot.clone() else {
            return;
        };
        self.restart_after(id, || {
            self.record_restore(id, || self.cluster.disk(id).restore(&image));
            self.note_restored_values(id);
        });
        self.note_fewest_copies();

        // Paxos assumes that no majority forgets its votes.
        let config = self.cluster.disk(id).config();
        let members = config.map_or(usize::MAX, |config| config.present.len());
        if 2 * self.holdings.lock().restored_machines() > members {
            self.cluster.journal.allow_forks();
        }
    }

    /// The node comes back empty under its name, and so replaces its former self.
    fn wipe(&self, id: MachineId) {
        if !self.cluster.machine(id).is_in_service() {
            return;
        }
        self.record_loss(id);
        self.holdings.lock().forget(id);
        self.restart_after(id, || {
            self.cluster.disk(id).restore(&[]);
            let mut machine = self.cluster.machine(id);
            machine.membership = Membership::Uncertain;
            machine.snapshot = None;
            machine.options.founds = false;
            machine.options.replace = None;
        });
    }

    /// Crashes the node, makes a change while it is down, and starts it again.
    fn restart_after(&self, id: MachineId, change: impl FnOnce()) {
        self.cluster.crash(id);
        change();
        self.cluster.start(id);
    }

    /// Cuts every link between the group and the other machines.
    fn cut_off(&self, group: &[MachineId]) {
        let links = &self.cluster.network.links;
        for outside in self.cluster.all_machines() {
            if group.contains(&outside) {
                continue;
            }
            for &inside in group {
                links.cut(inside, outside, None);
                links.cut(outside, inside, None);
            }
        }
    }
}
