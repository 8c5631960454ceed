//! One write that deletes a whole map or set, or a whole namespace.
//!
//! A *range tombstone* holds the [`Frontier`] that a quorum of replicas had reached in its range. It
//! hides each version there whose dot is covered, wherever and whenever that version turns up. An
//! add that the delete did not see has a later dot or another actor, and so survives:
//!
//! ```text
//! A has minted the members       A1 A2 A3
//! C, which is cut off, mints     C4
//! the delete asks A and B        frontier {A:3}
//! A mints one more               A5
//! what is left                   C4 A5
//! ```
//!
//! A conditional write builds on the value before it, so it must not survive unless it knew of the
//! delete. Range tombstones are therefore numbered, and each conditional write says which it has
//! seen. One that raced with the delete counts as having come before it.
//!
//! That of a namespace is in the cluster config. A collection's is a version in its head:
//!
//! 1. Readers hide its versions from the moment that they see it.
//! 2. Replicas *erase* them once it is *confirmed*, which says that a majority have it. Before that, a
//!    round of Paxos could find an element gone, not learn why, and write one that is hidden too. The
//!    delete confirms it by a touch. If it fails to, two GC epochs do.
//! 3. No replica completes the second of those epochs before it has erased them all. So it can be
//!    reaped as a tombstone from the first.

use serde::{Deserialize, Serialize};

use super::counter::Total;
use super::{Actor, DeletesSeen, Dot, Frontier, GcEpoch, Payload, Record, Role, Version};

#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize)]
pub struct RangeTombstone {
    pub range: DeletedRange,
    /// It hides the conditional writes that have seen only lower numbers.
    pub number: u32,
    pub frontier: Frontier,
    /// It is reaped as a tombstone of this epoch is.
    pub gc_epoch: GcEpoch,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize, Deserialize)]
pub enum DeletedRange {
    /// The members of a set, or the fields of a map with their history.
    Collection(Role),
    Namespace,
}

impl RangeTombstone {
    /// The one for a collection whose replicas have reached `frontier`. It hides the ordinary writes that those in
    /// the `head` do. It takes no number from them, since a majority may have reaped those and begun anew at zero.
    pub fn for_collection(role: Role, mut frontier: Frontier, head: &Record) -> Self {
        for earlier in head.range_tombstones_of(role) {
            frontier.merge(&earlier.frontier);
        }
        Self {
            range: DeletedRange::Collection(role),
            number: 0,
            frontier,
            gc_epoch: GcEpoch::default(),
        }
    }

    /// Has it follow number `last`, and hide every conditional write that does not know of it. It must then go
    /// to a majority.
    pub fn with_conditional_writes(self, last: u32) -> Self {
        let number = last.saturating_add(1).max(self.frontier.number_needed);
        Self { number, ..self }
    }

    /// Whether it does all the work of one that was in the head that it was made from.
    pub fn replaces(&self, earlier: &Self) -> bool {
        self.range == earlier.range && self.number >= earlier.number
    }

    /// `None` if the version is no range tombstone.
    pub fn of(version: &Version) -> Option<Self> {
        let is_one = version.role() == Role::RangeTombstone;
        is_one.then(|| rmp_serde::from_slice(&version.payload.bytes).ok())?
    }

    /// The type of its collection, unless it is for a namespace.
    pub fn collection(&self) -> Option<Role> {
        match self.range {
            DeletedRange::Collection(role) => Some(role),
            DeletedRange::Namespace => None,
        }
    }

    /// Whether replicas may have reaped it by this epoch.
    pub(super) fn is_overdue(&self, gc_epoch: GcEpoch) -> bool {
        self.gc_epoch < gc_epoch.horizon()
    }

    /// Whether it deletes this version, which must lie in its range.
    pub fn hides(&self, version: &Version) -> bool {
        let seen = version.payload.attributes.deletes_seen;
        let is_ordinary = !version.dot.actor.is_reserved();
        match (version.role(), self.range) {
            (Role::Proposal | Role::Register | Role::RangeTombstone | Role::Upload, _) => false,
            // A total includes all that its actor has counted in one run.
            (Role::Counter, _) if is_ordinary => {
                self.frontier.covers(Total::of(version).first_dot())
            }
            _ if is_ordinary => self.frontier.covers(version.dot),
            (_, DeletedRange::Collection(_)) => seen.range_tombstone < self.number,
            (_, DeletedRange::Namespace) => seen.flush < self.number,
        }
    }

    pub fn hides_any(&self, record: &Record) -> bool {
        record.versions.iter().any(|version| self.hides(version))
    }

    /// Whether it deletes all that the records of this frontier held when it arrived.
    pub fn hides_all(&self, frontier: &Frontier) -> bool {
        self.frontier.includes(frontier)
            && (self.range == DeletedRange::Namespace || frontier.number_needed <= self.number)
    }

    /// Takes the hidden versions out of a record that was read.
    pub fn hide(&self, record: &mut Record) {
        record.versions.retain(|version| !self.hides(version));
    }

    /// Takes the hidden versions out of a record that is to be stored. The clock entries that it
    /// covers go too, since it stands in for their tombstone. Every replica gets the same result.
    pub fn erase(&self, record: &mut Record) {
        if !self.hides_any(record) {
            return;
        }
        self.hide(record);
        let versions = &record.versions;
        record.clock.retain(|entry| {
            let last = Dot {
                counter: entry.highest(),
                actor: entry.actor,
            };
            !self.frontier.covers(last) || versions.iter().any(|it| it.dot.actor == entry.actor)
        });
    }

    pub(super) fn into_payload(self) -> Payload {
        let bytes = rmp_serde::to_vec(&self).expect("a frontier encodes into memory");
        Payload {
            bytes: bytes.into(),
            ..Payload::empty(Role::RangeTombstone, 0)
        }
    }
}

/// The range tombstones in a head record.
impl Record {
    pub fn range_tombstones(&self) -> impl Iterator<Item = RangeTombstone> {
        self.versions.iter().filter_map(RangeTombstone::of)
    }

    pub fn range_tombstones_of(&self, role: Role) -> impl Iterator<Item = RangeTombstone> {
        let range = DeletedRange::Collection(role);
        self.range_tombstones().filter(move |it| it.range == range)
    }

    /// The highest number among them, or zero.
    pub fn range_tombstone_number(&self, role: Role) -> u32 {
        self.range_tombstones_of(role)
            .map(|it| it.number)
            .max()
            .unwrap_or(0)
    }

    /// Those whose versions may be erased in this epoch.
    pub fn confirmed_range_tombstones(
        &self,
        gc_epoch: GcEpoch,
    ) -> impl Iterator<Item = RangeTombstone> {
        self.versions.iter().filter_map(move |version| {
            let tombstone = RangeTombstone::of(version)?;
            (version.expiry.has_changed() || tombstone.gc_epoch < gc_epoch).then_some(tombstone)
        })
    }

    /// Only for a record out of quarantine, since a digest does not show the change.
    pub(super) fn change_range_tombstones(&mut self, change: impl Fn(&mut RangeTombstone)) {
        for version in &mut self.versions {
            if let Some(mut tombstone) = RangeTombstone::of(version) {
                change(&mut tombstone);
                version.payload.bytes = tombstone.into_payload().bytes;
            }
        }
    }

    /// Has the conditional write in this record say what it knew of.
    pub fn set_deletes_seen(&mut self, seen: DeletesSeen) {
        for version in &mut self.versions {
            if matches!(version.dot.actor, Actor::DECIDED | Actor::COUNTED) {
                version.payload.attributes.deletes_seen = seen;
            }
        }
    }
}

#[cfg(test)]
mod tests {
    use super::*;
    use crate::version::Expiry;

    const A: Actor = Actor(10);
    const C: Actor = Actor(12);

    fn member(actor: Actor, counter: u64) -> Record {
        let mut record = Record::default();
        let version = Version {
            dot: Dot { counter, actor },
            payload: Payload::default(),
            expiry: Expiry::default(),
        };
        record.add(version, GcEpoch(1));
        record
    }

    fn delete_after(seen: &Record) -> RangeTombstone {
        RangeTombstone::for_collection(Role::Set, Frontier::of(seen), &Record::default())
            .with_conditional_writes(0)
    }

    #[test]
    fn it_erases_what_it_saw_and_spares_later_and_unseen_adds() {
        let tombstone = delete_after(&member(A, 3));
        let left = [(A, 1), (A, 3), (A, 5), (C, 2)].map(|(actor, counter)| {
            let mut record = member(actor, counter);
            tombstone.erase(&mut record);
            !record.is_empty()
        });
        assert_eq!(left, [false, false, true, true]);
    }

    #[test]
    fn a_conditional_write_survives_only_if_it_knew_of_the_delete() {
        let tombstone = delete_after(&Record::default());
        let mut record = Record::default();
        record.decide(u64::MAX >> 8, Some(Default::default()), GcEpoch(1));
        assert!(tombstone.hides_any(&record));

        record.set_deletes_seen(DeletesSeen {
            flush: 0,
            range_tombstone: tombstone.number,
        });
        assert!(!tombstone.hides_any(&record));

        delete_after(&record).erase(&mut record);
        assert!(record.is_tombstone() && record.has_paxos_state());
    }
}
