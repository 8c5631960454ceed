//! How many answers of each kind a checker read, and why the others were excused.
//!
//! A run passes if no checker objects, which is also so if none looked. So each checker names the
//! kinds of request that it judges, and counts every answer as judged or excused. An answer counts
//! as judged only if a wrong one in its place would have failed the run.

use std::collections::BTreeMap;
use std::fmt;

/// Why a wrong answer would have passed.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord)]
pub enum Excuse {
    /// Every disk that had acknowledged some write to the key may have been destroyed.
    DestroyedDisks,
    /// A disk was restored from a snapshot, and forgot something about the key.
    RestoredDisk,
    /// The key was written before every node knew of level 2, by release 1's protocols.
    BeforeUpgrade,
    /// The key has a time to live, and clocks were wrong.
    WrongClocks,
    /// A node crashed before it had synced a write, in a namespace with `sync=false`.
    CrashBeforeSync,
    /// The read's quorum need not meet that of any earlier write.
    WeakQuorum,
    /// No write was acknowledged before the read, so it could have shown nothing.
    NothingToShow,
    /// A command with an unknown outcome could explain it too.
    FailedCommand,
    /// No later read had to show what the write did.
    NeverRead,
    /// A cache may always miss.
    CacheMiss,
    /// The node may or may not have heard of a change to the cluster config.
    ChangeUnderWay,
    /// The promise needs messages that the cluster may not send at level 1.
    FirstLevel,
    /// A full disk has grown by nearly as much as it may.
    OverdraftUsedUp,
    /// A follower had lost track of the feed, and had its copy from a scan at rest.
    Rescanned,
    /// Some of the key has expired since it was backed up.
    Expired,
}

/// The answers to one kind of request.
#[derive(Clone, Debug, Default)]
pub struct Count {
    pub judged: usize,
    pub excused: BTreeMap<Excuse, usize>,
}

/// The counts of one run or of a sweep, by kind of request.
#[derive(Clone, Debug, Default)]
pub struct Tally(BTreeMap<String, Count>);

impl Tally {
    /// Names kinds of request that seeds must draw. A checker calls it in every run, so that a
    /// sweep can tell that a kind never came up.
    pub fn expect<'a>(&mut self, kinds: impl IntoIterator<Item = &'a str>) {
        for kind in kinds {
            self.entry(kind);
        }
    }

    /// Counts one answer: as excused if there is an excuse, and otherwise as judged.
    pub fn count(&mut self, kind: &str, excuse: Option<Excuse>) {
        let count = self.entry(kind);
        match excuse {
            Some(excuse) => *count.excused.entry(excuse).or_default() += 1,
            None => count.judged += 1,
        }
    }

    pub fn add(&mut self, other: &Self) {
        for (kind, theirs) in other.kinds() {
            let ours = self.entry(kind);
            ours.judged += theirs.judged;
            for (&excuse, count) in &theirs.excused {
                *ours.excused.entry(excuse).or_default() += count;
            }
        }
    }

    pub fn kinds(&self) -> impl Iterator<Item = (&str, &Count)> {
        self.0.iter().map(|(kind, count)| (kind.as_str(), count))
    }

    pub fn judged_of(&self, kind: &str) -> usize {
        let count = self.kinds().find(|(other, _)| *other == kind);
        count.map_or(0, |(_, count)| count.judged)
    }

    /// How many answers were judged, of all kinds.
    pub fn judged(&self) -> usize {
        self.0.values().map(|count| count.judged).sum()
    }

    fn entry(&mut self, kind: &str) -> &mut Count {
        self.0.entry(kind.to_owned()).or_default()
    }
}

impl Count {
    pub fn total(&self) -> usize {
        self.judged + self.excused.values().sum::<usize>()
    }
}

impl fmt::Display for Excuse {
    fn fmt(&self, f: &mut fmt::Formatter) -> fmt::Result {
        f.write_str(match self {
            Self::DestroyedDisks => "destroyed disks",
            Self::RestoredDisk => "a restored disk",
            Self::BeforeUpgrade => "release 1's protocols",
            Self::WrongClocks => "wrong clocks",
            Self::CrashBeforeSync => "a crash before the sync",
            Self::WeakQuorum => "quorums that need not meet",
            Self::NothingToShow => "having nothing to show",
            Self::FailedCommand => "another command that failed",
            Self::NeverRead => "no later read",
            Self::CacheMiss => "being misses",
            Self::ChangeUnderWay => "a change under way",
            Self::FirstLevel => "level 1",
            Self::Expired => "having expired",
            Self::Rescanned => "a new scan",
            Self::OverdraftUsedUp => "a used-up overdraft",
        })
    }
}

/// The totals, and a line for each kind that had an answer.
impl fmt::Display for Tally {
    fn fmt(&self, f: &mut fmt::Formatter) -> fmt::Result {
        let total: usize = self.0.values().map(Count::total).sum();
        let judged = self.judged();
        write!(f, "judged {judged} answers, and excused {}", total - judged)?;
        for (kind, count) in self.kinds().filter(|(_, count)| count.total() > 0) {
            write!(f, "\n{:>9} {kind}", count.judged)?;
            let mut separator = "; excused";
            for (excuse, times) in &count.excused {
                write!(f, "{separator} {times} for {excuse}")?;
                separator = ",";
            }
        }
        Ok(())
    }
}
