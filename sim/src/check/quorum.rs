//! What the quorums of two requests guarantee, given the faults around them.

use ringkv::internal::QuorumSetting::{self, Overall, Regional};
use ringkv::{Quorum, RegionalQuorum};

use crate::history::{History, Kind, Op};
use crate::tally::Excuse;

/// The rules that hold for every key of a history.
#[derive(Clone, Copy)]
pub struct QuorumRules<'a> {
    pub history: &'a History,
    /// N, the number of replicas of each key. If that has changed, the highest.
    pub n: usize,
}

impl QuorumRules<'_> {
    /// How many nodes must have had the write when it was acknowledged.
    pub fn copies_promised(&self, write: &Op) -> usize {
        let moments = [write.began, write.ended];
        let settings = self.history.settings_of(write);
        let [began, ended] = if settings.regional_w == Some(RegionalQuorum::Local) {
            moments.map(|it| {
                self.history
                    .localities
                    .get(&it.tick)
                    .map_or(1, |it| it.replicas)
            })
        } else {
            moments.map(|it| it.replicas)
        };
        size(at_least(settings.write_quorum()), began.min(ended))
    }

    pub fn is_majority(&self, quorum: Quorum) -> bool {
        2 * size(quorum, self.n) > self.n
    }

    /// Whether promise 3 says that `reader` meets a copy of the write. A write without a causal
    /// context is a reader too, since it first reads what to replace.
    pub fn must_see(&self, reader: &Op, write: &Op) -> bool {
        precedes(write, reader) && self.excuse_for_missing(reader, write).is_none()
    }

    /// Why the read had to show none of these writes, or `None` if it had to show one.
    pub fn excuse_for_read<'a>(
        &self,
        read: &Op,
        writes: impl Iterator<Item = &'a Op>,
    ) -> Option<Excuse> {
        let mut strongest = Excuse::NothingToShow;
        for write in writes.filter(|write| precedes(write, read)) {
            strongest = strongest.min(self.excuse_for_missing(read, write)?);
        }
        Some(strongest)
    }

    fn do_quorums_overlap(&self, reader: &Op, write: &Op) -> bool {
        const LOCAL: QuorumSetting = Regional(RegionalQuorum::Local);
        let region = |op: &Op| Some(&self.history.localities.get(&op.began.tick)?.region);
        let [of_reader, of_write] = [reader, write].map(|it| self.history.settings_of(it));
        match (of_reader.read_quorum(), of_write.write_quorum()) {
            (LOCAL, LOCAL) => region(reader) == region(write),
            (LOCAL, other) | (other, LOCAL) => {
                matches!(other, Regional(RegionalQuorum::Each) | Overall(Quorum::All))
            }
            (r, w) => {
                let (r, w) = (size(at_least(r), self.n), size(at_least(w), self.n));
                let are_majorities = 2 * r.min(w) > self.n;
                // Across a ring change R + W > N is not enough, and both must be majorities.
                let on_one_ring =
                    write.began.calm.is_some() && write.began.calm == reader.ended.calm;
                are_majorities || (r + w > self.n && on_one_ring)
            }
        }
    }

    /// Why `reader` may miss a write that was acknowledged before it began.
    fn excuse_for_missing(&self, reader: &Op, write: &Op) -> Option<Excuse> {
        // Only a get's answer tells whether a fallback counted toward R.
        let read_is_sloppy = if reader.kind == Kind::Get {
            reader.used_stand_in()
        } else {
            reader.settings.sloppy
        };

        if !self.do_quorums_overlap(reader, write) || read_is_sloppy || write.used_stand_in() {
            Some(Excuse::WeakQuorum)
        } else if self.may_be_forgotten(reader, write) {
            Some(Excuse::RestoredDisk)
        } else if self.may_be_missed_after_crash(reader, write) {
            Some(Excuse::CrashBeforeSync)
        } else {
            self.excuse_for_losing(write, reader.ended.tick)
        }
    }
}

/// Whether the write was acknowledged before `reader` began.
fn precedes(write: &Op, reader: &Op) -> bool {
    write.is_acknowledged() && write.ended.tick < reader.began.tick
}

/// A majority in each region is a majority of all, and a local quorum is one of its region's replicas.
fn at_least(quorum: QuorumSetting) -> Quorum {
    match quorum {
        Overall(quorum) => quorum,
        Regional(_) => Quorum::Majority,
    }
}

/// How many nodes the quorum is. The checkers do not share this arithmetic with the nodes.
fn size(quorum: Quorum, replicas: usize) -> usize {
    match quorum {
        Quorum::Majority => replicas / 2 + 1,
        Quorum::All => replicas,
        Quorum::Count(count) => count.into(),
    }
}
