//! The machines of one run, and starting and stopping nodes on them.

use std::sync::Arc;
use std::sync::atomic::{AtomicBool, AtomicI64, Ordering::Relaxed};

use parking_lot::{MappedMutexGuard, Mutex, MutexGuard};
use ringkv::internal::{Bug, Core, Env, Exit, Formation, Profile, StoredConfig, Write};

use super::disk::VirtualDisk;
use super::network::{Endpoint, VirtualNetwork};
use super::process::Process;
use super::{Condition, DiskState, Event, Journal, Place};
use crate::dice::Dice;
use crate::script::Shape;
use crate::violation::Promise;

const MAX_SEEDS: usize = 8;

pub struct Cluster {
    pub shape: Shape,
    pub journal: Arc<Journal>,
    pub network: Arc<VirtualNetwork>,
    pub seed: u64,
    bug: Option<Bug>,
    machines: Mutex<Vec<Machine>>,
    /// An abort was asked for since the ring last settled, and may turn any joiner away.
    aborted: AtomicBool,
}

pub struct Machine {
    pub name: String,
    pub entrance: Entrance,
    pub standing: Standing,
    pub disk: VirtualDisk,
    pub snapshot: Option<Vec<Write>>,
    /// Microseconds by which its wall clock is off.
    pub skew: Arc<AtomicI64>,
    pub process: Option<Process>,
    /// How often its address has changed.
    pub moves: u32,
    /// Whether something was done that may rightly end its node.
    pub may_exit: bool,
    pub exit: Option<Exit>,
    starts: u32,
    condition: Condition,
}

/// How a machine's node is configured.
#[derive(Clone, Debug, Default)]
pub struct Entrance {
    pub zone: Option<String>,
    pub weight: Option<u32>,
    pub replace: Option<String>,
    /// It is given no seeds, and so founds a cluster of its own.
    pub founds: bool,
    /// It advertises that machine's address, by mistake.
    pub poses_as: Option<Place>,
}

/// What the operator knows of a machine without asking the cluster.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord)]
pub enum Standing {
    /// It is certainly in the ring.
    Member,
    /// It is joining or leaving.
    Uncertain,
    /// It began as a cluster of its own, which clients must keep away from.
    Foreign,
    /// It is given up, and is to be removed if the cluster still lists it.
    WrittenOff,
}

impl Machine {
    pub fn is_in_service(&self) -> bool {
        self.standing != Standing::WrittenOff
    }

    /// Whether a client can connect to it.
    pub fn serves(&self) -> bool {
        self.standing <= Standing::Uncertain
            && self
                .process
                .as_ref()
                .is_some_and(|process| process.core().is_some())
    }
}

impl Cluster {
    pub fn new(shape: Shape, bug: Option<Bug>) -> Arc<Self> {
        let seed = shape.seed;
        let journal = Arc::new(Journal::start());
        let network = Arc::new(VirtualNetwork::new(
            journal.clone(),
            Dice::new(seed, "network"),
        ));
        Arc::new(Self {
            shape,
            journal,
            network,
            seed,
            bug,
            machines: Mutex::default(),
            aborted: false.into(),
        })
    }

    pub fn add(&self, name: String, entrance: Entrance, standing: Standing) -> Place {
        let mut machines = self.machines.lock();
        let place = machines.len();
        machines.push(Machine {
            disk: VirtualDisk::new(
                place,
                self.journal.clone(),
                Dice::new(self.seed, &format!("disk {name}")),
            ),
            name,
            entrance,
            standing,
            snapshot: None,
            skew: Arc::default(),
            process: None,
            moves: 0,
            may_exit: false,
            exit: None,
            starts: 0,
            condition: Condition::Gone,
        });
        place
    }

    pub fn machine(&self, place: Place) -> MappedMutexGuard<'_, Machine> {
        MutexGuard::map(self.machines.lock(), |machines| &mut machines[place])
    }

    pub fn places(&self, wanted: impl Fn(&Machine) -> bool) -> Vec<Place> {
        let machines = self.machines.lock();
        (0..machines.len())
            .filter(|&place| wanted(&machines[place]))
            .collect()
    }

    pub fn names(&self) -> Vec<String> {
        self.machines
            .lock()
            .iter()
            .map(|machine| machine.name.clone())
            .collect()
    }

    pub fn name(&self, place: Place) -> String {
        self.machine(place).name.clone()
    }

    pub fn disk(&self, place: Place) -> VirtualDisk {
        self.machine(place).disk.clone()
    }

    pub fn process(&self, place: Place) -> Option<Process> {
        self.machine(place).process.clone()
    }

    /// A host name that follows the machine from address to address.
    pub fn host(&self, place: Place) -> String {
        format!("{}.sim:7400", self.machine(place).name)
    }

    /// N, or less if the ring may have fewer nodes than that.
    pub fn fewest_replicas(&self) -> usize {
        self.places(|machine| machine.standing == Standing::Member)
            .len()
            .clamp(1, self.shape.replicas.into())
    }

    /// The document, if every machine in service has the same one and no change is under way.
    pub fn settled_document(&self) -> Option<Arc<StoredConfig>> {
        let machines = self.machines.lock();
        let mut documents = machines
            .iter()
            .filter(|machine| machine.is_in_service())
            .map(|machine| machine.disk.document());
        let first = documents.next()?.filter(|document| document.settled)?;
        documents
            .all(|document| document.is_some_and(|document| document.hash == first.hash))
            .then_some(first)
    }

    pub fn note_abort(&self) {
        self.aborted.store(true, Relaxed);
    }

    /// Every machine in service has turned out to be in the ring.
    pub fn note_settled(&self) {
        self.aborted.store(false, Relaxed);
        for machine in self
            .machines
            .lock()
            .iter_mut()
            .filter(|machine| machine.is_in_service())
        {
            (machine.standing, machine.may_exit) = (Standing::Member, false);
        }
    }

    pub fn had_address(&self, place: Place, address: &str) -> bool {
        address
            .split('.')
            .skip(2)
            .eq(self.address(place).split('.').skip(2))
    }

    /// Starts the machine's node, unless it runs or was given up.
    pub fn start(self: &Arc<Self>, place: Place) {
        if self.process(place).is_some() || !self.machine(place).is_in_service() {
            return;
        }
        let (address, entrance) = (self.address(place), self.machine(place).entrance.clone());
        let formation = self.formation(place, &entrance);
        let advertised = self.address(entrance.poses_as.unwrap_or(place));
        self.network
            .set_name(self.host(place), address.as_str().into());

        let mut machine = self.machine(place);
        machine.starts += 1;
        let name = machine.name.clone();
        let dice = Dice::new(self.seed, &format!("process {name} {}", machine.starts));
        let process = Process::new(
            &name,
            self.journal.clone(),
            dice,
            machine.skew.clone(),
            self.bug,
        );
        (machine.process, machine.exit) = (Some(process.clone()), None);
        let disk = machine.disk.clone();
        drop(machine);

        let profile = Profile {
            name: Some(name),
            zone: entrance.zone,
            weight: entrance.weight,
            address: advertised,
        };
        let endpoint = Endpoint {
            network: self.network.clone(),
            place,
            address: address.into(),
            process: process.clone(),
        };
        let (cluster, env) = (self.clone(), Env::new(Arc::new(process.clone())));
        process.clone().run(async move {
            let was_failing = disk.state() == DiskState::Failing;
            let tuning = cluster.shape.tuning.clone();
            match Core::start(
                env,
                Arc::new(disk.clone()),
                Arc::new(endpoint),
                profile,
                formation,
                tuning,
            )
            .await
            {
                Ok(core) => {
                    process.serve(core.clone());
                    cluster.exited(place, core.ended().await);
                }
                Err(_) if was_failing || disk.state() == DiskState::Failing => cluster.crash(place),
                Err(error) => cluster.exited(place, Exit::Failed(error.detail)),
            }
        });
        self.note_conditions();
    }

    /// Cuts the machine's power.
    pub fn crash(&self, place: Place) {
        let Some(process) = self.machine(place).process.take() else {
            return;
        };
        process.kill();
        self.network.unplug(place);
        self.note_conditions();
    }

    pub fn condition(&self, place: Place) -> Condition {
        self.machine(place).condition
    }

    /// Records what has changed about any machine.
    pub fn note_conditions(&self) {
        let mut machines = self.machines.lock();
        let cuts: Vec<_> = (0..machines.len())
            .map(|place| self.network.links.cuts_at(place))
            .collect();
        // Cutting one machine off cuts a link of every other, but only it is to blame.
        let most_cuts = cuts.iter().copied().max().unwrap_or(0).max(1);
        for (place, machine) in machines.iter_mut().enumerate() {
            let condition = match &machine.process {
                None if machine.standing == Standing::WrittenOff => Condition::Gone,
                None => Condition::Down,
                Some(process) if process.is_paused() => Condition::Paused,
                Some(_) if cuts[place] == most_cuts => Condition::CutOff,
                Some(_) if machine.disk.state() != DiskState::Sound => Condition::BadDisk,
                Some(_) => Condition::Up,
            };
            if std::mem::replace(&mut machine.condition, condition) != condition {
                self.journal.event(Event::Became(place, condition));
            }
        }
    }

    fn address(&self, place: Place) -> String {
        let number = place + 1;
        format!(
            "10.{}.{}.{}:7400",
            self.machine(place).moves % 256,
            number / 256,
            number % 256
        )
    }

    fn formation(&self, place: Place, entrance: &Entrance) -> Formation {
        let founding =
            self.shape.bootstrap && self.machine(place).starts == 0 && place < self.shape.nodes;
        let mut members = self.places(|machine| machine.standing <= Standing::Uncertain);
        members.retain(|&member| !entrance.founds && (founding || member != place));
        members.sort_by_key(|&member| self.machine(member).standing);
        members.truncate(if founding { usize::MAX } else { MAX_SEEDS });
        Formation {
            seeds: members
                .into_iter()
                .map(|member| self.host(member))
                .collect(),
            bootstrap_expect: founding.then_some(self.shape.nodes),
            replace: entrance.replace.clone(),
            partitions: self.shape.partitions,
            replicas: self.shape.replicas,
        }
    }

    fn exited(&self, place: Place, exit: Exit) {
        tracing::info!("exits: {exit:?}");
        let mut machine = self.machine(place);
        let name = &machine.name;
        let turned_away = machine.standing != Standing::Member && self.aborted.load(Relaxed);
        if !machine.may_exit && !turned_away {
            self.journal
                .fail(Promise::KeepsRunning.broken(format!("{name} ended by itself: {exit:?}")));
        }
        (machine.standing, machine.exit) = (Standing::WrittenOff, Some(exit));
        drop(machine);
        self.crash(place);
    }
}
