//! The one kind of thing that is stored, and the operations on it.

use bytes::Bytes;
use serde::{Deserialize, Serialize};
use smallvec::SmallVec;
use xxhash_rust::xxh3::{xxh3_64, xxh3_64_with_seed};

use super::clock::{Clock, Entry};
use super::{Actor, Address, CausalContext, Dot, Expiry, GcEpoch, Role, Version};
use crate::protocol::WallTime;

/// Overwrites through different replicas leave a few dead entries, which are not worth a disk write.
const HARMLESS_DEAD_ENTRIES: usize = 4;

/// The live versions at one address, and a clock of every dot that it has seen.
#[derive(Clone, Debug, Default, PartialEq, Eq, Serialize, Deserialize)]
pub struct Record {
    pub(super) clock: Clock,
    /// In order of dot, so the latest is last.
    versions: SmallVec<[Version; 1]>,
}

impl Record {
    pub fn versions(&self) -> &[Version] {
        &self.versions
    }

    /// Whether there is nothing to store, not even a tombstone.
    pub fn is_empty(&self) -> bool {
        self.clock.0.is_empty()
    }

    pub fn is_tombstone(&self) -> bool {
        self.versions.is_empty() && !self.is_empty()
    }

    pub fn covers(&self, dot: Dot) -> bool {
        self.clock.covers(dot)
    }

    pub fn clock_entries(&self) -> usize {
        self.clock.0.len()
    }

    /// The highest counter of any actor. A new dot goes above it, so that it sorts as the latest.
    pub fn highest_counter(&self) -> u64 {
        self.clock.0.iter().map(Entry::highest).max().unwrap_or(0)
    }

    /// Roughly the bytes that it takes in a message.
    pub fn size(&self) -> usize {
        self.clock.0.len() * 24
            + self
                .versions
                .iter()
                .map(|v| 32 + v.payload.bytes.len())
                .sum::<usize>()
    }

    /// Joins two replicas' records. Commutative, associative and idempotent.
    pub fn merge(&mut self, other: &Record) {
        self.versions
            .retain(|version| other.holds(version.dot) || !other.covers(version.dot));
        for theirs in other
            .versions
            .iter()
            .filter(|version| version.expiry.serial > 0)
        {
            self.update_expiry(&[theirs.dot], theirs.expiry);
        }
        self.versions.extend(
            other
                .versions
                .iter()
                .filter(|v| !self.clock.covers(v.dot))
                .cloned(),
        );
        self.versions.sort_by_key(|version| version.dot);
        self.clock.merge(&other.clock);
    }

    /// Kills the versions that a writer has seen, also those that have yet to arrive here.
    pub fn discard(&mut self, causal_context: &CausalContext, gc_epoch: GcEpoch) {
        // Taking back what every replica is about to forget would keep it in the clock for ever.
        for theirs in causal_context
            .0
            .0
            .iter()
            .filter(|entry| entry.gc_epoch >= gc_epoch.horizon())
        {
            let before = self.versions.len();
            self.versions.retain(|version| !theirs.covers(version.dot));
            let ours = self.clock.entry(theirs.actor);
            if ours.raise(theirs) | (self.versions.len() < before) {
                ours.gc_epoch = gc_epoch;
            }
        }
    }

    /// Adds a new version. This record must be the minting actor's own copy: the clock is raised over
    /// all of that actor's earlier dots, which says that those not held here are dead.
    pub fn add(&mut self, version: Version, gc_epoch: GcEpoch) {
        let entry = self.clock.entry(version.dot.actor);
        entry.raise(&Entry {
            upto: version.dot.counter,
            ..Entry::empty(version.dot.actor)
        });
        entry.gc_epoch = gc_epoch;
        let at = self.versions.partition_point(|held| held.dot < version.dot);
        self.versions.insert(at, version);
    }

    /// Kills the chosen versions, and returns them.
    pub(super) fn take(
        &mut self,
        chosen: impl Fn(&Version) -> bool,
        gc_epoch: GcEpoch,
    ) -> Vec<Version> {
        let taken: Vec<Version> = self
            .versions
            .iter()
            .filter(|version| chosen(version))
            .cloned()
            .collect();
        self.versions.retain(|version| !chosen(version));
        taken
            .iter()
            .for_each(|version| self.clock.entry(version.dot.actor).gc_epoch = gc_epoch);
        taken
    }

    /// Gives the lease to those of the versions that are live, unless they have a later one.
    pub(super) fn update_expiry(&mut self, dots: &[Dot], expiry: Expiry) {
        for version in self
            .versions
            .iter_mut()
            .filter(|version| dots.contains(&version.dot))
        {
            version.expiry = version.expiry.max(expiry);
        }
    }

    /// When the first of its versions expires.
    pub fn first_expiry(&self) -> Option<WallTime> {
        self.versions
            .iter()
            .filter_map(|version| version.expiry.until)
            .min()
    }

    /// Forgets the actors that have had no live version since before `horizon`.
    pub fn trim(&mut self, horizon: GcEpoch) {
        // While there is a proposal, only that entry shows whether it was committed.
        let (versions, witness) = (
            &self.versions,
            self.accepted_ballot().map(|_| Actor::DECIDED),
        );
        let is_needed =
            |actor| witness == Some(actor) || versions.iter().any(|v| v.dot.actor == actor);
        self.clock
            .0
            .retain(|entry| entry.gc_epoch >= horizon || is_needed(entry.actor));
    }

    /// If trimming is worth a write, the oldest stamp that stands in its way.
    pub fn garbage_since(&self) -> Option<GcEpoch> {
        let dead = || {
            self.clock
                .0
                .iter()
                .filter(|entry| !self.has_version_by(entry.actor))
        };
        let worthwhile = self.versions.is_empty() || dead().count() > HARMLESS_DEAD_ENTRIES;
        dead()
            .map(|entry| entry.gc_epoch)
            .min()
            .filter(|_| worthwhile)
    }

    /// What can be kept of a record from a restored disk: what `own` actors wrote, and knowledge of
    /// deaths. Anyone else's live version may have been deleted and reaped since.
    pub fn retain_own_writes(&mut self, own: impl Fn(Actor) -> bool, gc_epoch: GcEpoch) {
        let versions = &self.versions;
        self.clock.0.retain(|entry| {
            own(entry.actor) || versions.iter().all(|v| v.dot.actor != entry.actor)
        });
        self.versions.retain(|version| own(version.dot.actor));
        self.clock
            .0
            .iter_mut()
            .for_each(|entry| entry.gc_epoch = gc_epoch);
    }

    /// Drops the bytes of every value, for a reader that needs only to know what there is. The
    /// result must never be stored.
    pub fn strip_values(&mut self) {
        for version in self
            .versions
            .iter_mut()
            .filter(|version| version.role() == Role::Value)
        {
            version.payload.bytes = Bytes::new();
        }
    }

    /// Equal on replicas that agree about this address, and zero for an empty record.
    pub fn digest(&self, address: &Address) -> u64 {
        if self.is_empty() {
            return 0;
        }
        let mut words = SmallVec::<[u8; 128]>::new();
        let mut put = |word: u64| words.extend_from_slice(&word.to_le_bytes());
        put(self.clock.0.len() as u64);
        for entry in &self.clock.0 {
            [
                entry.actor.0,
                entry.upto,
                entry.gc_epoch.0,
                entry.loose.len() as u64,
            ]
            .into_iter()
            .for_each(&mut put);
            entry.loose.iter().copied().for_each(&mut put);
        }
        for version in &self.versions {
            put(version.dot.actor.0);
            put(version.dot.counter);
            if version.expiry.serial > 0 {
                put(version.expiry.serial);
                put(version.expiry.end().0);
            }
        }
        xxh3_64_with_seed(&words, xxh3_64(address.as_bytes()))
    }

    pub(super) fn has_version_by(&self, actor: Actor) -> bool {
        self.versions
            .iter()
            .any(|version| version.dot.actor == actor)
    }

    fn holds(&self, dot: Dot) -> bool {
        self.versions.iter().any(|version| version.dot == dot)
    }
}
