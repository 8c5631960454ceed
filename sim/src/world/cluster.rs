//! The machines of one run, and starting and stopping nodes on them.

use std::sync::Arc;
use std::sync::atomic::{AtomicBool, Ordering::Relaxed};

use parking_lot::{MappedMutexGuard, Mutex, MutexGuard};
use ringkv::internal::{
    Bug, Core, Disk, Env, Exit, Formation, Level, MemberSettings, Release, Service, StoredConfig,
};

use super::disk::VirtualDisk;
use super::layouts::{Layouts, attained};
use super::network::{Endpoint, VirtualNetwork};
use super::process::Process;
use super::{
    ClusterShape, Crash, DiskState, Event, Health, Journal, Machine, MachineId, Membership,
    NodeOptions,
};
use crate::rng::Rng;
use crate::violation::Promise;

/// The most seed nodes that a joiner is given.
const MAX_SEEDS: usize = 8;

/// All machines of a run, and the network between them.
pub struct Cluster {
    pub shape: ClusterShape,
    pub journal: Arc<Journal>,
    pub network: Arc<VirtualNetwork>,
    pub seed: u64,
    bug: Option<Bug>,
    machines: Mutex<Vec<Machine>>,
    /// Whether an abort was asked for since the ring last settled. If so, any joiner may exit.
    aborted: AtomicBool,
    /// What a machine that is added runs.
    joiners_release: Mutex<Release>,
    layouts: Mutex<Layouts>,
}

impl Cluster {
    pub fn new(shape: ClusterShape, bug: Option<Bug>) -> Arc<Self> {
        let seed = shape.seed;
        let journal = Arc::new(Journal::start());
        let network = Arc::new(VirtualNetwork::new(
            journal.clone(),
            Rng::new(seed, "network"),
            &shape,
        ));
        Arc::new(Self {
            joiners_release: Mutex::new(shape.release),
            layouts: Mutex::new(Layouts::new(&shape.regions[0], shape.replicas)),
            shape,
            journal,
            network,
            seed,
            bug,
            machines: Mutex::default(),
            aborted: false.into(),
        })
    }

    /// Adds a machine with an empty disk, without starting its node.
    pub fn add(&self, name: String, options: NodeOptions, membership: Membership) -> MachineId {
        let mut machines = self.machines.lock();
        let id = machines.len();
        let rng = Rng::new(self.seed, &format!("disk {name}"));
        let disk = VirtualDisk::new(id, self.journal.clone(), rng, &self.shape);
        let release = *self.joiners_release.lock();
        let region = options
            .region
            .as_ref()
            .unwrap_or(&self.shape.regions[0])
            .clone();
        self.network.links.add_machine(&region);
        machines.push(Machine::new(
            name, options, region, membership, release, disk,
        ));
        id
    }

    /// Every machine that the run has had.
    pub fn all_machines(&self) -> Vec<MachineId> {
        self.machines_where(|_| true)
    }

    /// Locks all machines, so the guard must be dropped before the next call on the cluster.
    pub fn machine(&self, id: MachineId) -> MappedMutexGuard<'_, Machine> {
        MutexGuard::map(self.machines.lock(), |machines| &mut machines[id])
    }

    pub fn machines_where(&self, wanted: impl Fn(&Machine) -> bool) -> Vec<MachineId> {
        let machines = self.machines.lock();
        (0..machines.len())
            .filter(|&id| wanted(&machines[id]))
            .collect()
    }

    pub fn names(&self) -> Vec<String> {
        self.machines
            .lock()
            .iter()
            .map(|machine| machine.name.clone())
            .collect()
    }

    pub fn name(&self, id: MachineId) -> String {
        self.machine(id).name.clone()
    }

    pub fn disk(&self, id: MachineId) -> VirtualDisk {
        self.machine(id).disk.clone()
    }

    pub fn release(&self, id: MachineId) -> Release {
        self.machine(id).release
    }

    pub fn process(&self, id: MachineId) -> Option<Process> {
        self.machine(id).process.clone()
    }

    /// A host name that follows the machine from address to address.
    pub fn host(&self, id: MachineId) -> String {
        format!("{}.sim:7400", self.machine(id).name)
    }

    /// N, or less if the ring may have fewer nodes than that.
    pub fn fewest_replicas(&self) -> usize {
        self.layouts()
            .fewest(|region| self.count_in(region, Machine::is_member))
    }

    /// The fewest replicas of which a local quorum at this machine may be a majority.
    pub fn fewest_local_replicas(&self, id: MachineId) -> usize {
        let region = self.machine(id).region.clone();
        self.layouts()
            .fewest_in(&region, |region| self.count_in(region, Machine::is_member))
    }

    /// How many replicas each key has, once the ring has settled.
    pub fn settled_replicas(&self) -> usize {
        attained(self.layouts().wanted(), |region| {
            self.count_in(region, Machine::is_in_service)
        })
    }

    /// The highest N that the run has had.
    pub fn most_replicas(&self) -> usize {
        self.layouts().most()
    }

    pub fn layouts(&self) -> MutexGuard<'_, Layouts> {
        self.layouts.lock()
    }

    pub fn count_in(&self, region: &str, wanted: impl Fn(&Machine) -> bool) -> usize {
        let machines = self.machines.lock();
        machines
            .iter()
            .filter(|it| it.region == region && wanted(it))
            .count()
    }

    /// The cluster config, if every machine in service has the same one and no ring change is under
    /// way.
    pub fn settled_config(&self) -> Option<Arc<StoredConfig>> {
        let machines = self.machines.lock();
        let mut configs = machines
            .iter()
            .filter(|machine| machine.is_in_service())
            .map(|machine| machine.disk.config());
        let first = configs.next()?.filter(|config| config.settled)?;
        configs
            .all(|config| config.is_some_and(|config| config.hash == first.hash))
            .then_some(first)
    }

    /// Whether some node may go by its own clock: it runs release 1, or may take the cluster to have
    /// fewer than three members.
    pub fn own_clocks_may_count(&self) -> bool {
        let machines = self.machines.lock();
        let in_service = || machines.iter().filter(|machine| machine.is_in_service());
        // A node acts on a config before its disk has it, so those that may be leaving do not count.
        let staying = in_service().filter(|machine| !machine.may_exit);
        staying.count() < 3
            || in_service().any(|machine| {
                let config = machine.disk.config();
                machine.release.highest_level == Level::FIRST
                    || config.is_some_and(|config| config.staying.len() < 3)
            })
    }

    /// A node acts on a config before any disk has it.
    fn has_raised_level(&self) -> bool {
        let configs = self.all_machines().into_iter();
        let mut configs = configs.filter_map(|id| self.process(id)?.core()?.config().ok());
        self.journal.has_raised_level() || configs.any(|config| config.level > Level::FIRST)
    }

    pub fn set_joiners_release(&self, release: Release) {
        *self.joiners_release.lock() = release;
    }

    pub fn record_abort(&self) {
        self.aborted.store(true, Relaxed);
    }

    /// Records that every machine in service has turned out to be in the ring.
    pub fn record_settled(&self) {
        self.aborted.store(false, Relaxed);
        let mut machines = self.machines.lock();
        for machine in machines
            .iter_mut()
            .filter(|machine| machine.is_in_service())
        {
            machine.membership = Membership::Member;
            machine.may_exit = false;
        }
    }

    /// Whether the address is the machine's, or was before it moved.
    pub fn had_address(&self, id: MachineId, address: &str) -> bool {
        // A move changes only the second number of an address.
        let current = self.address(id);
        address.split('.').skip(2).eq(current.split('.').skip(2))
    }

    /// Starts the machine's node, unless it is running or was written off.
    pub fn start(self: &Arc<Self>, id: MachineId) {
        if self.process(id).is_some() || !self.machine(id).is_in_service() {
            return;
        }

        let now = self.journal.now();
        self.journal.observations().starts.push(now);
        // A release refuses a disk of a later format, and the operator then starts the new release.
        if self.disk(id).format() > self.release(id).highest_level {
            self.machine(id).release = Release::default();
        }
        let options = self.machine(id).options.clone();
        let formation = self.formation(id, &options);
        let address = self.address(id);
        self.network
            .set_name(self.host(id), address.as_str().into());
        let region = self.machine(id).region.clone();
        let profile = MemberSettings {
            region: Some(region),
            name: Some(self.name(id)),
            zone: options.zone,
            weight: options.weight,
            release: self.release(id),
            address: self.address(options.poses_as.unwrap_or(id)),
        };

        let process = self.new_process(id);
        let endpoint = Endpoint {
            network: self.network.clone(),
            id,
            address: address.into(),
            process: process.clone(),
        };
        process.run(self.clone().run_node(endpoint, profile, formation));
        self.record_health();
    }

    /// Gives the machine a process, with a stream of randomness that no earlier one had.
    fn new_process(&self, id: MachineId) -> Process {
        let mut machine = self.machine(id);
        machine.starts += 1;
        machine.disk.forget_staged();
        let stream = format!("process {} {}", machine.name, machine.starts);
        let process = Process::new(
            &machine.name,
            self.journal.clone(),
            Rng::new(self.seed, &stream),
            machine.skew.clone(),
            self.bug,
        );
        machine.process = Some(process.clone());
        machine.exit = None;
        process
    }

    /// A process's main task: it starts the node and waits for it to exit.
    async fn run_node(
        self: Arc<Self>,
        endpoint: Endpoint,
        profile: MemberSettings,
        formation: Formation,
    ) {
        let id = endpoint.id;
        let process = endpoint.process.clone();
        let disk = self.disk(id);
        let was_failing = disk.state() == DiskState::Failing;

        let started = Core::start(
            Env::new(Arc::new(process.clone())),
            Arc::new(disk.clone()),
            Arc::new(endpoint),
            profile,
            formation,
            self.shape.tuning.clone(),
        );
        match started.await {
            Ok(core) => {
                process.serve(core.clone(), self.shape.is_limited);
                let exit = core.ended().await;
                if exit == Exit::Left {
                    self.drain(id).await;
                }
                self.exited(id, exit);
            }
            // A node may rightly fail to start on a failing disk. A later `start` tries again.
            Err(_) if was_failing || disk.state() == DiskState::Failing => self.crash(id),
            Err(error) => self.exited(id, Exit::Failed(error.detail)),
        }
    }

    /// Has the machine's node finish its work and close its connections. A crash must follow.
    pub async fn drain(&self, id: MachineId) {
        if let Some(process) = self.process(id)
            && process.drain().await
        {
            self.network.reset(id);
        }
    }

    /// Cuts the machine's power.
    pub fn crash(&self, id: MachineId) {
        let Some(process) = self.machine(id).process.take() else {
            return;
        };
        let crash = Crash {
            machine: id,
            time: self.journal.now(),
            synced_before: self.disk(id).synced_before(process.ran_until()),
        };
        self.journal.observations().crashes.push(crash);
        process.kill();
        self.network.unplug(id);
        self.record_health();
    }

    pub fn health(&self, id: MachineId) -> Health {
        self.machine(id).health
    }

    /// Works out each machine's health, and adds any change to the journal.
    pub fn record_health(&self) {
        let mut machines = self.machines.lock();
        let cuts: Vec<_> = (0..machines.len())
            .map(|id| self.network.links.cuts_at(id))
            .collect();
        // Cutting one machine off cuts a link of every other, so only those with the
        // most cut links count as cut off.
        let most_cuts = cuts.iter().copied().max().unwrap_or(0).max(1);
        for (id, machine) in machines.iter_mut().enumerate() {
            let health = match &machine.process {
                None if machine.membership == Membership::WrittenOff => {
                    self.journal.written_off(id);
                    Health::Gone
                }
                None => Health::Down,
                Some(process) if process.is_paused() => Health::Paused,
                Some(_) if cuts[id] == most_cuts => Health::CutOff,
                Some(_) if machine.disk.state() != DiskState::Sound => Health::BadDisk,
                Some(_) => Health::Up,
            };
            if std::mem::replace(&mut machine.health, health) != health {
                self.journal.event(Event::Became(id, health));
            }
        }
    }

    fn address(&self, id: MachineId) -> String {
        let number = id + 1;
        format!(
            "10.{}.{}.{}:7400",
            self.machine(id).moves % 256,
            number / 256,
            number % 256
        )
    }

    /// How the machine's node is to find or found its cluster.
    fn formation(&self, id: MachineId, options: &NodeOptions) -> Formation {
        let bootstraps =
            self.shape.bootstrap && self.machine(id).starts == 0 && id < self.shape.nodes;

        let mut seeds = self.machines_where(Machine::may_be_member);
        seeds.retain(|&seed| !options.founds && (bootstraps || seed != id));
        // Machines that are known to be members come first, so that truncating keeps them.
        seeds.sort_by_key(|&seed| self.machine(seed).membership);
        if !bootstraps {
            seeds.truncate(MAX_SEEDS);
        }

        Formation {
            transactions: false,
            seeds: seeds.into_iter().map(|seed| self.host(seed)).collect(),
            bootstrap_expect: bootstraps.then_some(self.shape.nodes),
            replace: options.replace.clone(),
            partitions: self.shape.partitions,
            replicas: self.shape.replicas,
        }
    }

    /// Writes off a machine whose node has exited, and fails the run if it had no reason to.
    fn exited(self: &Arc<Self>, id: MachineId, exit: Exit) {
        tracing::info!("exits: {exit:?}");
        // Once the level has risen, a node of release 1 is told to stop, and the operator upgrades
        // it.
        if self.release(id).highest_level == Level::FIRST
            && self.has_raised_level()
            && !self.machine(id).may_exit
        {
            self.machine(id).release = Release::default();
            self.crash(id);
            return self.start(id);
        }
        let mut machine = self.machine(id);
        let name = &machine.name;
        let turned_away = !machine.is_member() && self.aborted.load(Relaxed);
        if !machine.may_exit && !turned_away {
            self.journal
                .fail(Promise::KeepsRunning.broken(format!("{name} ended by itself: {exit:?}")));
        }
        machine.membership = Membership::WrittenOff;
        machine.exit = Some(exit);
        drop(machine);
        self.crash(id);
    }
}
