//! What the clients asked and were told, and which copies were destroyed meanwhile.

use std::collections::{BTreeMap, BTreeSet};
use std::time::Duration;

use ringkv::{Applied, Context, Error};

use crate::deed::Deed;
use crate::script::Settings;
use crate::world::{Place, Tag, Unanswered};

pub struct History {
    /// The writes are in the order in which they began. A put's index is its value's [`Tag`].
    pub ops: Vec<Op>,
    pub deeds: Vec<Deed>,
    pub eras: Vec<Era>,
    /// When a machine's clock was set off, and by how many microseconds.
    pub skews: Vec<(Duration, Place, i64)>,
    ticks: u64,
}

/// The time from one convergence to the next. What it begins with is on every home.
#[derive(Clone, Debug, Default)]
pub struct Era {
    /// The machines that were wiped, removed, rolled back or damaged.
    pub lost: BTreeSet<Place>,
    pub rolled_back: bool,
}

#[derive(Clone, Debug)]
pub struct Op {
    pub kind: Kind,
    pub key: String,
    /// What a script calls a put's value.
    pub label: String,
    pub via: Place,
    /// The request whose context a write carries.
    pub basis: Option<Tag>,
    pub settings: Settings,
    pub began: Moment,
    pub ended: Moment,
    pub outcome: Outcome,
    /// It is what a listing or a map's delete meant for one key, and no request of its own.
    pub is_part: bool,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Kind {
    Get,
    Put,
    Delete,
}

#[derive(Clone, Copy, Debug, Default)]
pub struct Moment {
    /// Orders what happens within one millisecond.
    pub tick: u64,
    pub time: Duration,
    pub era: usize,
    /// The epoch, if all nodes have the same one and no ring change is under way.
    pub calm: Option<u64>,
    /// N, or less if the ring may have fewer nodes.
    pub replicas: usize,
}

#[derive(Clone, Debug)]
pub enum Outcome {
    Pending,
    Read {
        values: Vec<Tag>,
        context: Context,
        sloppy: bool,
    },
    /// `copies` is how many disks had had a put's value when it was acknowledged.
    Written {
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
            deeds: Vec::new(),
            skews: Vec::new(),
            eras: vec![Era::default()],
            ticks: 0,
        }
    }
}

impl History {
    pub fn tick(&mut self) -> u64 {
        self.ticks += 1;
        self.ticks
    }

    pub fn era(&mut self) -> &mut Era {
        self.eras.last_mut().expect("there is always an era")
    }

    pub fn requests(&self) -> impl Iterator<Item = &Op> {
        self.ops
            .iter()
            .filter(|op| !op.is_part)
            .chain(self.deeds.iter().map(|deed| &deed.op))
    }

    /// The earliest and the latest that the request's node can have read on its wall clock.
    pub fn walls(&self, op: &Op) -> [i64; 2] {
        let (began, ended) = (
            op.began.time,
            if op.over_by() == u64::MAX {
                Duration::from_secs(1 << 30)
            } else {
                op.ended.time
            },
        );
        let own = || self.skews.iter().filter(|skew| skew.1 == op.via);
        let first = own().rfind(|skew| skew.0 < began).map_or(0, |skew| skew.2);
        let skews = || {
            own()
                .filter(|skew| (began..=ended).contains(&skew.0))
                .map(|skew| skew.2)
        };
        [
            began.as_micros() as i64 + skews().fold(first, i64::min),
            ended.as_micros() as i64 + skews().fold(first, i64::max),
        ]
    }

    /// The latest time that the clocks of so many machines can have shown by `time`.
    pub fn reached_by(&self, machines: usize, time: Duration) -> i64 {
        let mut peaks = BTreeMap::<Place, i64>::new();
        for &(_, place, skew) in self.skews.iter().filter(|skew| skew.0 <= time) {
            peaks.insert(place, skew.max(peaks.get(&place).copied().unwrap_or(0)));
        }
        let mut peaks: Vec<_> = peaks.into_values().collect();
        peaks.sort_unstable();
        time.as_micros() as i64 + peaks.into_iter().nth_back(machines - 1).unwrap_or(0)
    }

    pub fn describe_deed(&self, number: usize, names: &[String]) -> String {
        let Deed { op, task, told } = &self.deeds[number];
        let told = told.as_ref().map_or_else(
            || op.failure(),
            |told| format!("{told} ({:?})", (told.met, told.revision, told.expires)),
        );
        format!(
            "@{number} {task:?} via {} -> {told}, in {:?}",
            names[op.via],
            op.latency()
        )
    }

    /// The values by their names, in sorted order.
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
        let Settings { r, w, sloppy, .. } = op.settings;
        let asked = match (op.kind, op.basis) {
            (Kind::Get, _) => format!("get r={r}"),
            (Kind::Put, None) => format!("put {} r={r} w={w}", op.label),
            (Kind::Put, Some(basis)) => {
                format!("put {} w={w} with the context of {basis}", op.label)
            }
            (Kind::Delete, None) => format!("delete r={r} w={w}"),
            (Kind::Delete, Some(basis)) => format!("delete w={w} with the context of {basis}"),
        };
        let told = match &op.outcome {
            Outcome::Read { values, .. } => self.labels(values),
            Outcome::Written { .. } => "ok".into(),
            _ => op.failure(),
        };
        let sloppy = if sloppy { " sloppy" } else { "" };
        let stand_in = if op.used_stand_in() {
            ", with a stand-in"
        } else {
            ""
        };
        format!(
            "{tag} {asked}{sloppy} via {} -> {told}{stand_in}, in {:?}",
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

    pub fn context(&self) -> Option<&Context> {
        match &self.outcome {
            Outcome::Read { context, .. } | Outcome::Written { context, .. } => Some(context),
            _ => None,
        }
    }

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

    pub fn used_stand_in(&self) -> bool {
        matches!(
            self.outcome,
            Outcome::Read { sloppy: true, .. } | Outcome::Written { sloppy: true, .. }
        )
    }

    pub fn may_have_happened(&self) -> bool {
        match &self.outcome {
            Outcome::Failed(error) => error.applied == Applied::Unknown,
            Outcome::Unanswered(why) => *why != Unanswered::NotRunning,
            _ => true,
        }
    }

    /// The tick by which its coordinator had stopped working on it.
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
