//! Forgetting dead clock entries, without which clocks and tombstones would pile up for ever.
//!
//! An entry is dead if its actor has no live version in the record. It is still needed to kill the
//! stale copies on other replicas, until its [`GcEpoch`] is three behind the current one. A
//! tombstone that loses its last entry is empty, and so is reaped.

use super::{Actor, Dot, GcEpoch, RangeTombstone, Record, Role, Version};

/// Overwrites through different replicas leave a few dead entries, which are not worth a disk
/// write.
const TOLERATED_DEAD_ENTRIES: usize = 4;

impl Record {
    /// Forgets the dead clock entries that last changed before `horizon`, and the offsets and range
    /// tombstones from before it.
    pub fn trim(&mut self, horizon: GcEpoch) {
        let can_assert = self.can_assert();
        let has_proposal = self.accepted_ballot().is_some();
        let is_settled = self.settled_since().is_some_and(|since| since < horizon);
        if self.has_traces_of_deletes() {
            self.drop_traces_of_deletes(horizon);
        }

        self.clock.retain(|entry| {
            // Only this entry shows whether the proposal was committed.
            let proves_commit = has_proposal && entry.actor == Actor::DECIDED;
            // A proposal may bring back a version of a counter that this entry has killed.
            let outlives_round = !is_settled && entry.actor == Actor::COUNTED;
            entry.gc_epoch >= horizon
                || proves_commit
                || outlives_round
                || has_written(entry.actor, &self.versions)
        });
        debug_assert!(
            !can_assert || self.is_well_formed(),
            "trimming broke {self:?}"
        );
    }

    /// The GC epoch of the oldest dead clock entry, if the record is a tombstone or has enough such
    /// entries to be worth rewriting. A trace of a delete is always worth it.
    pub fn garbage_since(&self) -> Option<GcEpoch> {
        if self.has_traces_of_deletes()
            && let Some(since) = self.traces_of_deletes().map(|(_, minted)| minted).min()
        {
            return Some(since);
        }

        let entries = self.clock.entries().iter();
        let dead = entries.filter(|entry| !self.has_version_by(entry.actor));

        let is_worthwhile =
            self.versions.is_empty() || dead.clone().count() > TOLERATED_DEAD_ENTRIES;
        if !is_worthwhile {
            return None;
        }
        dead.map(|entry| entry.gc_epoch).min()
    }

    /// Has every clock entry count as changed in this epoch. A write that is stored late needs that,
    /// or its deletes could be reaped before they have reached every replica.
    pub fn set_gc_epoch(&mut self, gc_epoch: GcEpoch) {
        self.clock.set_gc_epoch(gc_epoch);
    }

    /// Readies a quarantined record for use in this epoch.
    ///
    /// A younger disk may have reaped an overdue range tombstone, and then taken conditional writes that
    /// know nothing of it. So from now on it hides only what its frontier covers.
    pub fn take_back(&mut self, gc_epoch: GcEpoch) {
        self.change_range_tombstones(|tombstone| {
            if tombstone.is_overdue(gc_epoch) {
                tombstone.number = 0;
            }
        });
        self.renew_deletes(gc_epoch);
    }

    /// Erases from a quarantined element what the overdue range tombstones of its own disk hide, before
    /// [`Self::take_back`] has them hide less.
    pub fn erase_by_overdue(&mut self, head: &Record, role: Role, gc_epoch: GcEpoch) {
        for tombstone in head.range_tombstones_of(role) {
            if tombstone.is_overdue(gc_epoch) {
                tombstone.erase(self);
            }
        }
    }

    /// Cuts a record from a restored disk down to what is safe to keep: the versions by this node's
    /// own actors, and the dead clock entries.
    ///
    /// Any other version may have been deleted and reaped since the snapshot, and would come back.
    /// Its clock entry goes with it, or the record would declare that version dead everywhere.
    pub fn retain_own_writes(&mut self, is_own: impl Fn(Actor) -> bool, gc_epoch: GcEpoch) {
        let can_assert = self.can_assert();

        self.clock
            .retain(|entry| is_own(entry.actor) || !has_written(entry.actor, &self.versions));
        self.versions.retain(|version| is_own(version.dot.actor));
        self.renew_deletes(gc_epoch);
        debug_assert!(!can_assert || self.is_well_formed());
    }

    /// Has every delete in a record that was out of use count as made in this epoch, so that it reaches
    /// every replica before it is reaped.
    fn renew_deletes(&mut self, gc_epoch: GcEpoch) {
        self.clock.set_gc_epoch(gc_epoch);
        self.change_range_tombstones(|tombstone| tombstone.gc_epoch = gc_epoch.next());
        self.renew_offsets(gc_epoch);
    }

    #[inline]
    fn has_traces_of_deletes(&self) -> bool {
        let mut versions = self.versions.iter();
        versions.any(|it| matches!(it.role(), Role::Offset | Role::RangeTombstone))
    }

    /// The versions that go as tombstones do, each with the epoch of its delete.
    #[cold]
    fn traces_of_deletes(&self) -> impl Iterator<Item = (Dot, GcEpoch)> {
        let versions = self.versions.iter();
        let range_tombstones =
            versions.filter_map(|it| Some((it.dot, RangeTombstone::of(it)?.gc_epoch)));
        // A round that missed the delete may yet commit a total that needs the offset.
        let settled_since = self.settled_since();
        let offsets = self.unused_offsets();
        let offsets =
            offsets.filter_map(move |(dot, minted)| Some((dot, minted.max(settled_since?))));
        offsets.chain(range_tombstones)
    }

    /// Every replica does this by itself, so it is no change that the others must hear of.
    #[cold]
    pub fn drop_traces_of_deletes(&mut self, horizon: GcEpoch) {
        let old = self
            .traces_of_deletes()
            .filter(|&(_, minted)| minted < horizon);
        let old = Vec::from_iter(old.map(|(dot, _)| dot));
        self.versions.retain(|version| !old.contains(&version.dot));
    }
}

fn has_written(actor: Actor, versions: &[Version]) -> bool {
    versions.iter().any(|version| version.dot.actor == actor)
}
