//! The record, which is the one kind of thing that is stored and replicated, and its merge.

use bytes::Bytes;
use serde::{Deserialize, Serialize};
use smallvec::SmallVec;
use xxhash_rust::xxh3::{xxh3_64, xxh3_64_with_seed};

use super::clock::{ClockEntry, VectorClock};
use super::{Actor, Address, Dot, Expiry, GcEpoch, Role, Version};
use crate::protocol::{Conflicts, DEFAULT_TIMEOUT, WallTime};

/// Records with their addresses, all of one shard.
pub type Records = Vec<(Address, Record)>;

/// The live versions at one address, and a clock of every write to it that this copy has heard of.
#[derive(Clone, Debug, Default, PartialEq, Eq, Serialize, Deserialize)]
pub struct Record {
    pub(super) clock: VectorClock,
    /// Sorted by dot, so the latest is last. None is inline, since records are moved far more often than
    /// they are made.
    pub(super) versions: Vec<Version>,
}

impl Record {
    /// The siblings, in the order of their dots.
    pub fn versions(&self) -> &[Version] {
        &self.versions
    }

    /// The versions of one role, in the order of their dots.
    pub fn with_role(&self, role: Role) -> impl DoubleEndedIterator<Item = &Version> + Clone {
        let versions = self.versions.iter();
        versions.filter(move |version| version.role() == role)
    }

    pub fn has_role(&self, role: Role) -> bool {
        self.with_role(role).next().is_some()
    }

    /// Whether there is nothing to store, not even a tombstone.
    pub fn is_empty(&self) -> bool {
        self.clock.entries().is_empty()
    }

    pub fn is_tombstone(&self) -> bool {
        self.versions.is_empty() && !self.is_empty()
    }

    /// Whether it has heard of the write, which may be live or dead.
    pub fn covers(&self, dot: Dot) -> bool {
        self.clock.covers(dot)
    }

    /// Whether it knows that the write was replaced or deleted.
    pub fn has_dead(&self, dot: Dot) -> bool {
        !self.holds(dot) && self.covers(dot)
    }

    /// Whether it has heard of some actor's write that is later than all that `other` has.
    pub fn knows_writes_beyond(&self, other: &Record) -> bool {
        let mut entries = self.clock.entries().iter();
        entries.any(|entry| {
            let known = other.clock.get(entry.actor).map_or(0, ClockEntry::highest);
            !entry.actor.is_acceptor() && entry.highest() > known
        })
    }

    pub fn clock_entries(&self) -> usize {
        self.clock.entries().len()
    }

    /// The highest counter of any actor. A new dot goes above it, so that it sorts as the latest.
    pub fn highest_counter(&self) -> u64 {
        let counters = self.clock.entries().iter().map(ClockEntry::highest);
        counters.max().unwrap_or(0)
    }

    /// Whether some version has an expiry, or has had one.
    #[inline]
    pub fn has_any_expiry(&self) -> bool {
        let mut expiries = self.versions.iter().map(|version| version.expiry);
        expiries.any(|expiry| expiry.until.is_some() || expiry.turns > 0)
    }

    /// When the first of its versions expires.
    pub fn first_expiry(&self) -> Option<WallTime> {
        self.versions
            .iter()
            .filter_map(|version| version.expiry.until)
            .min()
    }

    /// The values, the latest last.
    ///
    /// A conditional write replaces all that it has seen. So an ordinary write that is left beside it
    /// has raced with it, and counts as the later whatever their dots say: that is the only order in
    /// which the condition held. One that is older than any request has only turned up late.
    pub fn values(&self) -> impl DoubleEndedIterator<Item = &Version> + Clone {
        let by_dot = self.with_role(Role::Value);
        let mut latest_first = by_dot.clone().rev();
        let overtaken = latest_first.next().filter(|latest| {
            let has_raced = |other: &Version| {
                WallTime(other.dot.counter) > WallTime(latest.dot.counter).minus(DEFAULT_TIMEOUT)
            };
            latest.dot.actor == Actor::DECIDED && latest_first.next().is_some_and(has_raced)
        });
        let others = by_dot.filter(move |it| overtaken.is_none_or(|first| first.dot != it.dot));
        overtaken.into_iter().chain(others)
    }

    /// The values that a reader is shown, the latest last.
    pub fn visible_values(
        &self,
        now: WallTime,
        oldest_generation: u32,
        conflicts: Conflicts,
    ) -> impl Iterator<Item = &Version> {
        let values = self.values();
        let values = values.filter(move |version| version.generation() >= oldest_generation);
        // The winner is picked before expiry is judged. Otherwise a loser would appear when it
        // expired.
        let losers = match conflicts {
            Conflicts::Latest => values.clone().count().saturating_sub(1),
            _ => 0,
        };
        values
            .skip(losers)
            .filter(move |version| !version.expiry.is_over(now))
    }

    /// Roughly the bytes that it takes in a message.
    pub fn size(&self) -> usize {
        const PER_CLOCK_ENTRY: usize = 24;
        const PER_VERSION: usize = 32;
        let version_size = |version: &Version| PER_VERSION + version.payload.bytes.len();
        let versions: usize = self.versions.iter().map(version_size).sum();
        self.clock_entries() * PER_CLOCK_ENTRY + versions
    }

    /// Merges another replica's copy into this one. Commutative, associative and idempotent.
    pub fn merge(&mut self, other: &Record) {
        let can_assert = self.can_assert() && other.can_assert();

        // Drop our versions that they know to be dead.
        self.versions.retain(|ours| !other.has_dead(ours.dot));

        // Where both hold a version, the later touch sets its expiry.
        for theirs in &other.versions {
            if theirs.expiry.has_changed() {
                self.take_later_expiry(theirs);
            }
        }

        // Take their versions that we never heard of. This needs our clock as it was before.
        let unheard = |theirs: &&Version| !self.clock.covers(theirs.dot);
        self.versions
            .extend(other.versions.iter().filter(unheard).cloned());
        self.versions.sort_by_key(|version| version.dot);

        self.clock.merge(&other.clock);

        if can_assert {
            debug_assert!(self.is_well_formed(), "a merge broke {self:?}");
            debug_assert!(other.dots().all(|dot| self.covers(dot)));
        }
    }

    /// Adds a version that was just minted. This record must be the minting actor's own copy,
    /// because the clock comes to cover all of that actor's earlier dots: any that is not held here
    /// is thereby declared dead.
    pub fn add(&mut self, version: Version, gc_epoch: GcEpoch) {
        let dot = version.dot;
        let can_assert = self.can_assert();

        let entry = self.clock.entry(dot.actor);
        entry.add_dots_of(&ClockEntry::ending_at(dot));
        entry.gc_epoch = gc_epoch;

        let index = self.versions.partition_point(|held| held.dot < dot);
        self.versions.reserve_exact(1);
        self.versions.insert(index, version);
        debug_assert!(
            !can_assert || self.is_well_formed(),
            "{dot:?} was minted twice"
        );
    }

    /// Drops the bytes of every value, for a metadata-only read. Manifests stay. The result must never be stored.
    pub fn strip_values(&mut self) {
        for version in &mut self.versions {
            if matches!(version.role(), Role::Value | Role::Register | Role::Upload)
                && !version.payload.is_manifest()
            {
                version.payload.bytes = Bytes::new();
            }
        }
    }

    /// A hash that is equal on replicas that agree about this address, and zero for an empty
    /// record.
    pub fn digest(&self, address: &Address) -> u64 {
        if self.is_empty() {
            return 0;
        }
        let mut words = SmallVec::<[[u8; 8]; 16]>::new();
        let mut put = |word: u64| words.push(word.to_le_bytes());

        put(self.clock_entries() as u64);
        for entry in self.clock.entries() {
            put(entry.actor.0);
            put(entry.up_to);
            put(entry.gc_epoch.0);
            put(entry.loose.len() as u64);
            entry.loose.iter().copied().for_each(&mut put);
        }
        for version in &self.versions {
            put(version.dot.actor.0);
            put(version.dot.counter);
            // Until a touch, the dot stands for the expiry as it does for the payload.
            if version.expiry.has_changed() {
                put(version.expiry.serial);
                put(version.expiry.end().0);
                if version.expiry.turns > 0 {
                    put(version.expiry.turns.into());
                }
            }
        }
        xxh3_64_with_seed(words.as_flattened(), xxh3_64(address.as_bytes()))
    }

    /// Kills the chosen versions, and returns them. The clock still covers their dots.
    pub(super) fn take(
        &mut self,
        chosen: impl Fn(&Version) -> bool,
        gc_epoch: GcEpoch,
    ) -> Vec<Version> {
        let to_take = self.versions.iter().filter(|version| chosen(version));
        let taken: Vec<Version> = to_take.cloned().collect();
        self.versions.retain(|version| !chosen(version));
        for version in &taken {
            self.clock.entry(version.dot.actor).gc_epoch = gc_epoch;
        }
        taken
    }

    /// Gives `expiry` to the live versions among `dots`, unless a later touch has reached them.
    pub(super) fn update_expiry(&mut self, dots: &[Dot], expiry: Expiry) {
        for version in &mut self.versions {
            if dots.contains(&version.dot) {
                version.expiry = version.expiry.max(expiry);
            }
        }
    }

    /// Takes the expiry of another copy of a version if that is the later, and frees or restores the
    /// bytes as that copy has.
    fn take_later_expiry(&mut self, theirs: &Version) {
        let ours = self.versions.iter_mut().find(|it| it.dot == theirs.dot);
        if let Some(ours) = ours.filter(|ours| ours.expiry < theirs.expiry) {
            if ours.expiry.is_freed() != theirs.expiry.is_freed() {
                ours.payload = theirs.payload.clone();
            }
            ours.expiry = theirs.expiry;
        }
    }

    /// The dots of the live versions, ascending.
    pub(super) fn dots(&self) -> impl Iterator<Item = Dot> {
        self.versions.iter().map(|version| version.dot)
    }

    pub(super) fn has_version_by(&self, actor: Actor) -> bool {
        self.dots().any(|dot| dot.actor == actor)
    }

    /// Whether the clock and the versions are sorted, no dot occurs twice, and every dot is
    /// covered.
    pub(super) fn is_well_formed(&self) -> bool {
        self.clock.is_well_formed()
            && self.dots().is_sorted_by(|a, b| a < b)
            && self.dots().all(|dot| self.covers(dot))
    }

    /// Whether an operation that starts from this record may assert its result. A record from a
    /// peer or a damaged disk can be malformed, and that must not cause a panic.
    pub(super) fn can_assert(&self) -> bool {
        cfg!(debug_assertions) && self.is_well_formed()
    }

    fn holds(&self, dot: Dot) -> bool {
        self.dots().any(|held| held == dot)
    }
}
