//! What the clients sent and what came back, and which copies were destroyed meanwhile.

use std::collections::{BTreeMap, BTreeSet};
use std::time::Duration;

use ringkv::{Applied, Context, Error, RegionalQuorum};

use crate::clock_bounds::{ClockBounds, OwnClockSpans};
use crate::collections::{CollectionRequest, Reply};
use crate::features::{CacheRequest, FeatureRequest, TimedRequest, TokenRequest, VersionedRequest};
use crate::loss::{Loss, LossKind, LostKeys};
use crate::settings::{OpSettings, Settings};
use crate::typed::{Completion, Invocation};
use crate::world::{Crash, MachineId, Tag, Unanswered};

/// Stands for the end of a request that may never end.
const FAR_FUTURE: Duration = Duration::from_secs(1 << 30);

/// All that the checkers know of a run, apart from what is on the disks.
pub struct History {
    /// The requests on plain values and map fields. The writes are in the order in which they
    /// began. A put's index is its value's [`Tag`].
    pub ops: Vec<Op>,
    /// The requests on the other types, in the order in which they began. Messages call the one at
    /// index 7 `@7`.
    pub deeds: Vec<TypedOp>,
    /// The eras so far. The last is the current one.
    pub eras: Vec<Era>,
    /// Each change of a wall clock: when, on which machine, and its error from then on in
    /// microseconds.
    pub skews: Vec<(Duration, MachineId, i64)>,
    /// The logs of the requests on [`crate::features`], in the order in which they began. Messages
    /// call the one at index 7 `@7`.
    pub(crate) timed: Vec<Logged<TimedRequest>>,
    pub(crate) versioned: Vec<Logged<VersionedRequest>>,
    pub(crate) tokens: Vec<Logged<TokenRequest>>,
    pub(crate) cached: Vec<Logged<CacheRequest>>,
    /// The namespaces that were given `sync=false`.
    pub(crate) unsynced: BTreeSet<String>,
    pub(crate) crashes: Vec<Crash>,
    /// When processes began.
    pub(crate) starts: Vec<Duration>,
    /// From when to when they were stopping gracefully.
    pub(crate) stops: Vec<[Duration; 2]>,
    /// When the machines of each [`Era::lost`] were lost, and with which keys.
    pub(crate) losses: Vec<Loss>,
    pub(crate) own_clocks: OwnClockSpans,
    /// For an era with a disaster, a restore or a change of N: how many copies a key had, if it may be fewer than N.
    pub(crate) fewest_copies: BTreeMap<usize, usize>,
    /// By the tick of each moment.
    pub(crate) localities: BTreeMap<u64, Locality>,
    /// What [`Op::settings`] lacks, by the tick at which each request began.
    pub(crate) full_settings: BTreeMap<u64, Settings>,
    /// The requests on maps, sets and counters as whole keys, in the order in which they began.
    /// Messages call the one at index 7 `%7`.
    pub(crate) collections: Vec<CollectionOp>,
    /// The `ttl` of each namespace that has one.
    pub(crate) default_ttls: BTreeMap<String, Duration>,
    ticks: u64,
}

/// The time from one convergence to the next. Whatever was written before an era is on all of its
/// replicas when the era begins, so only losses within an era add up.
#[derive(Clone, Debug, Default)]
pub struct Era {
    /// The machines that were wiped, removed, rolled back or damaged.
    pub lost: BTreeSet<MachineId>,
    /// Whether some disk was restored from a snapshot.
    pub rolled_back: bool,
}

/// One request, from its start to its outcome.
#[derive(Clone, Debug)]
pub struct Op {
    pub kind: Kind,
    pub key: String,
    /// What a script calls a put's value.
    pub label: String,
    /// The machine to which the client sent the request.
    pub via: MachineId,
    /// The earlier request whose causal context this write carries.
    pub basis: Option<Tag>,
    pub settings: OpSettings,
    pub began: Moment,
    pub ended: Moment,
    pub outcome: Outcome,
    /// Whether this entry only records what a listing or a map's delete meant for one key. It is
    /// then checked, but not counted as a request.
    pub is_part: bool,
}

/// A request on a type other than a plain value.
#[derive(Clone, Debug)]
pub struct TypedOp {
    /// The key, the times, and whether the request succeeded.
    pub op: Op,
    /// What was asked.
    pub task: Invocation,
    /// The answer, if the request succeeded.
    pub told: Option<Completion>,
}

/// A request on a map, set or counter as a whole key.
#[derive(Clone, Debug)]
pub struct CollectionOp {
    /// The key, the times, and whether the request was answered.
    pub op: Op,
    pub request: CollectionRequest,
    pub reply: Option<Reply>,
    /// The `ttl` of the key's namespace.
    pub default_ttl: Option<Duration>,
    /// Whether some node was still at level 1 when the request began.
    pub is_before_upgrade: bool,
}

/// What a request does. For a [`TypedOp`], any write is a `Put`.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Kind {
    Get,
    Put,
    Delete,
}

/// A request on one of the [`crate::features`].
#[derive(Clone, Debug)]
pub struct Logged<R: FeatureRequest> {
    /// The key, the times, and whether the request succeeded.
    pub op: Op,
    pub request: R,
    pub answer: Option<R::Answer>,
}

/// A point in a run, with the state of the ring at that point.
#[derive(Clone, Copy, Debug, Default)]
pub struct Moment {
    /// Orders what happens within one millisecond.
    pub tick: u64,
    pub time: Duration,
    /// An index into [`History::eras`].
    pub era: usize,
    /// The config epoch, if all nodes have the same one and no ring change is under way.
    pub calm: Option<u64>,
    /// N, or less if the ring may have fewer nodes.
    pub replicas: usize,
}

/// Where a request was made.
pub(crate) struct Locality {
    pub region: String,
    /// The fewest replicas that its local quorum may have been a majority of.
    pub replicas: usize,
}

/// How a request ended.
#[derive(Clone, Debug)]
pub enum Outcome {
    Pending,
    Read {
        values: Vec<Tag>,
        context: Context,
        sloppy: bool,
    },
    Written {
        /// How many disks had stored a put's value by the time it was acknowledged.
        copies: usize,
        context: Context,
        sloppy: bool,
    },
    Failed(Error),
    Unanswered(Unanswered),
}

impl Default for History {
    fn default() -> Self {
        Self {
            ops: Vec::new(),
            timed: Vec::new(),
            versioned: Vec::new(),
            tokens: Vec::new(),
            unsynced: BTreeSet::new(),
            cached: Vec::new(),
            crashes: Vec::new(),
            starts: Vec::new(),
            stops: Vec::new(),
            deeds: Vec::new(),
            skews: Vec::new(),
            own_clocks: OwnClockSpans::default(),
            eras: vec![Era::default()],
            losses: Vec::new(),
            fewest_copies: BTreeMap::new(),
            localities: BTreeMap::new(),
            full_settings: BTreeMap::new(),
            collections: Vec::new(),
            default_ttls: BTreeMap::new(),
            ticks: 0,
        }
    }
}

impl History {
    /// Advances the logical clock that orders all starts and ends of requests.
    pub fn tick(&mut self) -> u64 {
        self.ticks += 1;
        self.ticks
    }

    /// The current era.
    pub fn era(&mut self) -> &mut Era {
        self.eras.last_mut().expect("there is always an era")
    }

    /// Records in which region a moment was, and of at least how many replicas a local quorum was a majority.
    pub fn locate(&mut self, tick: u64, region: String, replicas: usize) {
        self.localities.insert(tick, Locality { region, replicas });
    }

    /// Records that the request has `local_quorum` in place of its R and W.
    pub fn note_local_quorum(&mut self, op: &Op) {
        let local = Settings {
            regional_r: Some(RegionalQuorum::Local),
            regional_w: Some(RegionalQuorum::Local),
            ..self.settings_of(op)
        };
        self.full_settings.insert(op.began.tick, local);
    }

    pub(crate) fn settings_of(&self, op: &Op) -> Settings {
        let OpSettings {
            r,
            w,
            sloppy,
            timeout,
            size,
            ttl,
        } = op.settings;
        let others = self.full_settings.get(&op.began.tick).copied();
        Settings {
            r,
            w,
            sloppy,
            timeout,
            size,
            ttl,
            ..others.unwrap_or_default()
        }
    }

    /// Records that this era may take all copies of a key with so few disks.
    pub(crate) fn note_fewest_copies(&mut self, copies: usize) {
        let fewest = self
            .fewest_copies
            .entry(self.eras.len() - 1)
            .or_insert(copies);
        *fewest = copies.min(*fewest);
    }

    /// Records that the machine loses its copies of these keys now.
    pub(crate) fn record_loss(&mut self, machine: MachineId, kind: LossKind, keys: LostKeys) {
        self.era().lost.insert(machine);
        self.era().rolled_back |= kind == LossKind::Restored;
        self.losses.push(Loss {
            machine,
            kind,
            keys,
            tick: self.ticks,
            era: self.eras.len() - 1,
        });
    }

    /// One entry for each request that a client sent, on any type.
    pub fn requests(&self) -> impl Iterator<Item = &Op> {
        self.ops
            .iter()
            .filter(|op| !op.is_part)
            .chain(self.timed.iter().map(|entry| &entry.op))
            .chain(self.versioned.iter().map(|entry| &entry.op))
            .chain(self.tokens.iter().map(|entry| &entry.op))
            .chain(self.cached.iter().map(|entry| &entry.op))
            .chain(self.deeds.iter().map(|typed| &typed.op))
            .chain(self.collections.iter().map(|sent| &sent.op))
    }

    /// The earliest and the latest time that the request's node can have taken it to be during the
    /// request, in microseconds since the run began.
    pub fn walls(&self, op: &Op) -> [i64; 2] {
        let began = op.began.time;
        let ended = if op.over_by() == u64::MAX {
            FAR_FUTURE
        } else {
            op.ended.time
        };

        let bounds = ClockBounds::new(&self.skews, &self.own_clocks);
        let [lowest_skew, highest_skew] = bounds.of_machine(op.via, began, ended);
        [
            began.as_micros() as i64 + lowest_skew,
            ended.as_micros() as i64 + highest_skew,
        ]
    }

    /// How far the times of two nodes can have been apart between these moments.
    pub(crate) fn clock_spread(&self, from: Duration, until: Duration) -> Duration {
        let bounds = ClockBounds::new(&self.skews, &self.own_clocks);
        let (mut lowest, mut highest) = (0, 0);
        for &(_, machine, _) in &self.skews {
            let [low, high] = bounds.of_machine(machine, from, until);
            (lowest, highest) = (lowest.min(low), highest.max(high));
        }
        Duration::from_micros(highest.abs_diff(lowest))
    }

    /// The latest time that the nodes of `machines` different machines can all have taken it to be
    /// by `time`, in microseconds since the run began.
    pub fn reached_by(&self, machines: usize, time: Duration) -> i64 {
        let bounds = ClockBounds::new(&self.skews, &self.own_clocks);
        time.as_micros() as i64 + bounds.reached_by(machines, time)
    }

    /// One [`TypedOp`] in a line, given the machines' names.
    pub fn describe_deed(&self, number: usize, names: &[String]) -> String {
        let TypedOp { op, task, told } = &self.deeds[number];
        let answer = match told {
            Some(answer) => format!(
                "{answer} ({:?})",
                (answer.met, answer.revision, answer.expires)
            ),
            None => op.failure(),
        };
        format!(
            "@{number} {task:?} via {} -> {answer}, in {:?}",
            names[op.via],
            op.latency()
        )
    }

    /// One [`CollectionOp`] in a line, given the machines' names.
    pub(crate) fn describe_collection_op(&self, number: usize, names: &[String]) -> String {
        let CollectionOp {
            op, request, reply, ..
        } = &self.collections[number];
        let answer = reply
            .as_ref()
            .map_or_else(|| op.failure(), Reply::to_string);
        format!(
            "%{number} {request} via {} -> {answer}, in {:?}",
            names[op.via],
            op.latency()
        )
    }

    /// The labels of these values, sorted and joined by spaces, or `absent`.
    pub fn labels(&self, values: &[Tag]) -> String {
        let mut labels: Vec<_> = values
            .iter()
            .map(|tag| self.ops.get(tag.0).map_or("?", |op| &op.label))
            .collect();
        labels.sort_unstable();
        if labels.is_empty() {
            "absent".into()
        } else {
            labels.join(" ")
        }
    }

    /// One request in a line, given the machines' names.
    pub fn describe(&self, tag: Tag, names: &[String]) -> String {
        let op = &self.ops[tag.0];
        let settings = self.settings_of(op);
        let (r, w, sloppy) = (
            settings.read_quorum(),
            settings.write_quorum(),
            settings.sloppy,
        );
        let asked = match (op.kind, op.basis) {
            (Kind::Get, _) => format!("get r={r}"),
            (Kind::Put, None) => format!("put {} r={r} w={w}", op.label),
            (Kind::Put, Some(basis)) => {
                format!("put {} w={w} with the context of {basis}", op.label)
            }
            (Kind::Delete, None) => format!("delete r={r} w={w}"),
            (Kind::Delete, Some(basis)) => format!("delete w={w} with the context of {basis}"),
        };
        let answer = match &op.outcome {
            Outcome::Read { values, .. } => self.labels(values),
            Outcome::Written { .. } => "ok".into(),
            _ => op.failure(),
        };
        let sloppy = if sloppy { " sloppy" } else { "" };
        let fallback = if op.used_stand_in() {
            ", with a fallback"
        } else {
            ""
        };
        format!(
            "{tag} {asked}{sloppy} via {} -> {answer}{fallback}, in {:?}",
            names[op.via],
            op.latency()
        )
    }
}

impl CollectionOp {
    /// Whether what the request writes depends on a clock.
    pub fn involves_expiry(&self) -> bool {
        self.default_ttl.is_some()
            || self.request.element_ttl().is_some()
            || self.request.lifetime().is_some()
    }
}

impl Outcome {
    /// A success for which the history needs no causal context and no count of copies.
    pub(crate) fn plain_success() -> Self {
        Self::Written {
            copies: 0,
            context: String::new().into(),
            sloppy: false,
        }
    }
}

impl<R: FeatureRequest> Logged<R> {
    /// The request in a line, given its number and the machines' names.
    pub fn describe(&self, number: usize, names: &[String]) -> String {
        let Self {
            op,
            request,
            answer,
        } = self;
        let answer = answer
            .as_ref()
            .map_or_else(|| op.failure(), |answer| format!("{answer:?}"));
        format!(
            "@{number} {request:?} via {} -> {answer}, in {:?}",
            names[op.via],
            op.latency()
        )
    }
}

impl Op {
    fn failure(&self) -> String {
        match &self.outcome {
            Outcome::Failed(error) if self.kind != Kind::Get && self.may_have_happened() => {
                format!("unknown ({error})")
            }
            Outcome::Failed(error) => format!("failed ({error})"),
            Outcome::Unanswered(why) => format!("no answer ({why:?})"),
            _ => "no answer yet".into(),
        }
    }

    /// The causal context that the request returned, if it succeeded.
    pub fn context(&self) -> Option<&Context> {
        match &self.outcome {
            Outcome::Read { context, .. } | Outcome::Written { context, .. } => Some(context),
            _ => None,
        }
    }

    /// The values that the request read, if it was a read and succeeded.
    pub fn values(&self) -> Option<&[Tag]> {
        if let Outcome::Read { values, .. } = &self.outcome {
            Some(values)
        } else {
            None
        }
    }

    pub fn succeeded(&self) -> bool {
        self.context().is_some()
    }

    pub fn is_pending(&self) -> bool {
        matches!(self.outcome, Outcome::Pending)
    }

    pub fn is_acknowledged(&self) -> bool {
        matches!(self.outcome, Outcome::Written { .. })
    }

    /// Whether a fallback counted toward the request's quorum.
    pub fn used_stand_in(&self) -> bool {
        matches!(
            self.outcome,
            Outcome::Read { sloppy: true, .. } | Outcome::Written { sloppy: true, .. }
        )
    }

    /// False only if the request is known to have had no effect.
    pub fn may_have_happened(&self) -> bool {
        match &self.outcome {
            Outcome::Failed(error) => error.applied == Applied::Unknown,
            Outcome::Unanswered(why) => *why != Unanswered::NotRunning,
            _ => true,
        }
    }

    /// Whether it is a write that has ended without telling if it took effect.
    pub(crate) fn is_write_in_doubt(&self) -> bool {
        self.kind != Kind::Get
            && !self.succeeded()
            && !self.is_pending()
            && self.may_have_happened()
    }

    /// Whether it is a write whose error said `applied: no`.
    pub(crate) fn is_refused_write(&self) -> bool {
        self.kind != Kind::Get
            && matches!(self.outcome, Outcome::Failed(_))
            && !self.may_have_happened()
    }

    /// The tick by which the coordinator had stopped working on the request, or `u64::MAX` if it
    /// may still be at work.
    pub fn over_by(&self) -> u64 {
        match self.outcome {
            Outcome::Pending | Outcome::Unanswered(Unanswered::Paused | Unanswered::Hung) => {
                u64::MAX
            }
            _ => self.ended.tick,
        }
    }

    pub fn latency(&self) -> Duration {
        self.ended.time - self.began.time
    }
}
