//! Does to machines and links what a script says. A fault that does not apply does nothing.

use std::sync::atomic::Ordering::Relaxed;
use std::time::Duration;

use super::Player;
use crate::script::Fault;
use crate::world::{DiskState, Place, Standing, Weather};

/// How long a node that is asked to stop may take, before its power is cut.
const STOP_TIMEOUT: Duration = Duration::from_secs(2);

impl Player {
    /// Returns the machines that it was aimed at.
    pub(super) async fn inflict(&self, fault: &Fault) -> Vec<Place> {
        let (cluster, links) = (&self.cluster, &self.cluster.network.links);
        match fault {
            Fault::Stop(nodes) => {
                for process in self
                    .places(nodes)
                    .into_iter()
                    .filter_map(|place| cluster.process(place))
                {
                    process.drain(STOP_TIMEOUT).await;
                }
                self.each(nodes, |place| cluster.crash(place))
            }
            Fault::Crash(nodes) => self.each(nodes, |place| cluster.crash(place)),
            Fault::Start(nodes) => self.each(nodes, |place| cluster.start(place)),
            Fault::Restart(nodes) => self.each(nodes, |place| self.restart_after(place, || ())),
            Fault::Move(nodes) => self.each(nodes, |place| {
                self.restart_after(place, || cluster.machine(place).moves += 1)
            }),
            Fault::Pause(nodes) => self.each(nodes, |place| {
                cluster.process(place).iter().for_each(|p| p.pause())
            }),
            Fault::Resume(nodes) => self.each(nodes, |place| {
                cluster.process(place).iter().for_each(|p| p.resume())
            }),
            Fault::Partition(groups) => {
                let groups: Vec<_> = groups.iter().map(|group| self.places(group)).collect();
                groups.iter().for_each(|group| self.fence(group));
                groups.concat()
            }
            Fault::Isolate(nodes) => self.each(nodes, |place| self.fence(&[place])),
            Fault::Cut { from, to, flapping } => self.each(from, |from| {
                self.places(to)
                    .into_iter()
                    .for_each(|to| links.cut(from, to, *flapping))
            }),
            Fault::Heal => {
                links.heal_except(&[]);
                Vec::new()
            }
            Fault::Reset(nodes) => self.each(nodes, |place| cluster.network.reset(place)),
            Fault::Network(weather) => {
                links.set_weather(*weather);
                Vec::new()
            }
            Fault::Disk(nodes, state) => {
                self.each(nodes, |place| cluster.machine(place).disk.set_state(*state))
            }
            Fault::Clock(nodes, skew) => self.each(nodes, |place| {
                self.clients
                    .history
                    .lock()
                    .skews
                    .push((cluster.journal.now(), place, *skew));
                cluster.machine(place).skew.store(*skew, Relaxed);
            }),
            Fault::Snapshot(nodes) => self.each(nodes, |place| {
                let mut machine = cluster.machine(place);
                machine.snapshot = Some(machine.disk.image());
            }),
            Fault::Rollback(nodes) => self.each(nodes, |place| self.roll_back(place)),
            Fault::Wipe(nodes) => self.each(nodes, |place| self.wipe(place)),
            Fault::Corrupt(nodes, key) => self.each(nodes, |place| {
                if cluster.disk(place).corrupt(key.as_deref()) {
                    self.lose(place);
                }
            }),
        }
    }

    /// Clocks stay wrong, since nothing may depend on them.
    pub(super) fn recover(&self, except: &[Place]) {
        let cluster = &self.cluster;
        cluster.network.links.heal_except(except);
        cluster.network.links.set_weather(Weather::default());
        for place in cluster
            .places(|_| true)
            .into_iter()
            .filter(|place| !except.contains(place))
        {
            cluster.disk(place).set_state(DiskState::Sound);
            cluster
                .process(place)
                .iter()
                .for_each(|process| process.resume());
            cluster.start(place);
        }
        cluster.note_conditions();
    }

    /// The machine's copies no longer count toward any promise.
    pub(super) fn lose(&self, place: Place) {
        self.clients.history.lock().era().lost.insert(place);
    }

    fn each(&self, nodes: &[String], act: impl FnMut(Place)) -> Vec<Place> {
        let places = self.places(nodes);
        places.iter().copied().for_each(act);
        places
    }

    fn roll_back(&self, place: Place) {
        let Some(image) = self.cluster.machine(place).snapshot.clone() else {
            return;
        };
        self.lose(place);
        self.clients.history.lock().era().rolled_back = true;
        self.restart_after(place, || self.cluster.disk(place).restore(&image));
    }

    /// The node comes back empty under its name, and so replaces its former self.
    fn wipe(&self, place: Place) {
        if self.cluster.machine(place).standing == Standing::WrittenOff {
            return;
        }
        self.lose(place);
        self.restart_after(place, || {
            self.cluster.disk(place).restore(&[]);
            let mut machine = self.cluster.machine(place);
            (machine.standing, machine.snapshot) = (Standing::Uncertain, None);
            (machine.entrance.founds, machine.entrance.replace) = (false, None);
        });
    }

    fn restart_after(&self, place: Place, change: impl FnOnce()) {
        self.cluster.crash(place);
        change();
        self.cluster.start(place);
    }

    /// Cuts every link between the group and the other machines.
    fn fence(&self, group: &[Place]) {
        let links = &self.cluster.network.links;
        for outside in self
            .cluster
            .places(|_| true)
            .into_iter()
            .filter(|place| !group.contains(place))
        {
            for &inside in group {
                links.cut(inside, outside, None);
                links.cut(outside, inside, None);
            }
        }
    }
}
