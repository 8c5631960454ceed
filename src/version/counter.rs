//! The versions of a counter: a running total for each actor, and the offsets that deletes leave.
//!
//! A delete kills the totals that it has read. An actor that increments before it hears of the
//! delete replaces its total with a larger one, which survives and still includes all that was
//! deleted. So the delete also writes an *offset*, which lists the totals that it has read, and a
//! reader subtracts them:
//!
//! ```text
//!                                      A's total    offset     value
//! A has counted 7                      7                       7
//! B deletes the counter                             A had 7    none
//! A adds 1, unaware of that            8                       8
//! the two copies merge                 8            A had 7    1
//! ```
//!
//! An actor that has heard of the delete has no total left, and begins a new *run* from zero. Each
//! total names the start of its run, so an offset is subtracted only from the run that it saw. Of
//! several deletes that saw one run, the one that saw its latest total counts.

use serde::{Deserialize, Serialize};

use super::{Dot, GcEpoch, Payload, Record, Role, Version};

/// One actor's running total.
#[derive(Clone, Copy, Debug, Serialize, Deserialize)]
pub struct Total {
    dot: Dot,
    generation: u32,
    /// The counter of the run's first dot. Release 1 left it out, which reads as zero.
    run_start: u64,
    sum: i128,
}

/// The payload of a version of role [`Role::Offset`].
#[derive(Default, Serialize, Deserialize)]
struct Offset {
    /// The epoch in which it was minted.
    gc_epoch: GcEpoch,
    deleted: Vec<Total>,
}

impl Total {
    pub(super) fn of(version: &Version) -> Self {
        let bytes = &version.payload.bytes;
        let (sum, rest) = bytes.split_first_chunk().unwrap_or((&[0; 16], &[]));
        Self {
            dot: version.dot,
            generation: version.generation(),
            run_start: rest.first_chunk().map_or(0, |it| u64::from_be_bytes(*it)),
            sum: i128::from_be_bytes(*sum),
        }
    }

    /// The first of the increments that it includes.
    pub(super) fn first_dot(self) -> Dot {
        Dot {
            counter: self.run_start,
            ..self.dot
        }
    }

    fn into_payload(self) -> Payload {
        let bytes = [&self.sum.to_be_bytes()[..], &self.run_start.to_be_bytes()].concat();
        Payload {
            bytes: bytes.into(),
            ..Payload::empty(Role::Counter, self.generation)
        }
    }

    fn has_same_owner(&self, other: &Self) -> bool {
        self.dot.actor == other.dot.actor && self.generation == other.generation
    }

    /// Whether this total was reached by adding to `earlier`.
    fn includes(&self, earlier: &Self) -> bool {
        self.has_same_owner(earlier)
            && (self.run_start..=self.dot.counter).contains(&earlier.dot.counter)
    }
}

impl Offset {
    fn of(version: &Version) -> Self {
        rmp_serde::from_slice(&version.payload.bytes).unwrap_or_default()
    }
}

impl Payload {
    /// What a delete leaves, which has read these totals.
    pub(super) fn offset(deleted: Vec<Total>, gc_epoch: GcEpoch) -> Self {
        let offset = Offset { gc_epoch, deleted };
        let bytes = rmp_serde::to_vec(&offset).expect("totals encode into memory");
        Self {
            bytes: bytes.into(),
            ..Self::empty(Role::Offset, 0)
        }
    }
}

impl Record {
    /// The sum of the totals of the chosen generations, less what deletes have taken from them.
    pub(super) fn count(&self, is_chosen: impl Fn(u32) -> bool) -> i128 {
        let deleted = Vec::from_iter(self.deleted_totals());
        let remainder = |total: Total| {
            let included = deleted.iter().filter(|earlier| total.includes(earlier));
            let latest = included.max_by_key(|earlier| earlier.dot);
            total.sum.saturating_sub(latest.map_or(0, |it| it.sum))
        };
        let totals = self.totals().filter(|total| is_chosen(total.generation));
        totals.map(remainder).fold(0, i128::saturating_add)
    }

    /// Merges a later copy, and keeps the offsets and lifetimes of this one. The result is only for counting.
    ///
    /// A flush may have come between the two. It leaves no trace of the totals that it erases, so
    /// those of this copy stay, and must not lose what reduces or hides them.
    pub fn merge_to_count(&mut self, later: &Self) {
        let reduces = |it: &&Version| matches!(it.role(), Role::Offset | Role::Lifetime);
        let mut kept = Vec::from_iter(self.versions.iter().filter(reduces).cloned());
        self.merge(later);
        kept.retain(|it| self.versions.iter().all(|other| other.dot != it.dot));
        self.versions.extend(kept);
    }

    /// What the offset of a delete must list: each actor's latest total, live or already deleted.
    /// That offset replaces the earlier ones. It leaves out the generations before `first_generation`.
    pub fn totals_to_delete(&self, first_generation: u32) -> Vec<Total> {
        let mut totals = Vec::from_iter(self.totals().chain(self.deleted_totals()));
        totals.retain(|total| total.generation >= first_generation);
        totals.sort_by_key(|total| (total.dot.actor, total.generation, !total.dot.counter));
        totals.dedup_by(|earlier, latest| earlier.has_same_owner(latest));
        totals
    }

    /// Takes out the total of the actor that has minted `dot`, and returns it with `by` added.
    pub(super) fn next_total(
        &mut self,
        dot: Dot,
        by: i64,
        generation: u32,
        gc_epoch: GcEpoch,
    ) -> Payload {
        let is_own = |version: &Version| {
            version.is(Role::Counter, generation) && version.dot.actor == dot.actor
        };
        let previous = self.take(is_own, gc_epoch).last().map(Total::of);
        let total = Total {
            dot,
            generation,
            run_start: previous.map_or(dot.counter, |total| total.run_start),
            sum: previous.map_or(0, |it| it.sum).saturating_add(by.into()),
        };
        total.into_payload()
    }

    /// The offsets that are subtracted from no total, each with the epoch of its delete.
    ///
    /// They can go when a tombstone of that epoch could. An actor may count on until the delete
    /// reaches it, in the next epoch at the latest, and its total reaches every replica in the
    /// epoch after that.
    pub(super) fn unused_offsets(&self) -> impl Iterator<Item = (Dot, GcEpoch)> {
        self.with_role(Role::Offset).filter_map(|version| {
            let offset = Offset::of(version);
            let is_reduced = |total: Total| offset.deleted.iter().any(|it| total.includes(it));
            (!self.totals().any(is_reduced)).then_some((version.dot, offset.gc_epoch))
        })
    }

    /// Has the offsets count as minted in this epoch.
    pub(super) fn renew_offsets(&mut self, gc_epoch: GcEpoch) {
        for version in &mut self.versions {
            if version.role() == Role::Offset {
                version.payload.bytes =
                    Payload::offset(Offset::of(version).deleted, gc_epoch).bytes;
            }
        }
    }

    fn totals(&self) -> impl Iterator<Item = Total> {
        let totals = self.with_role(Role::Counter).filter(|it| it.is_content());
        totals.map(Total::of)
    }

    fn deleted_totals(&self) -> impl Iterator<Item = Total> {
        self.with_role(Role::Offset)
            .flat_map(|version| Offset::of(version).deleted)
    }
}

#[cfg(test)]
mod tests {
    use std::collections::BTreeSet;

    use proptest::prelude::*;

    use super::*;
    use crate::protocol::WallTime;
    use crate::version::{Action, Actor, Address, Edit};

    /// One replica's copy, beside the increments that it knows of and knows to be deleted.
    #[derive(Clone, Default)]
    struct Copy {
        record: Record,
        added: BTreeSet<i64>,
        deleted: BTreeSet<i64>,
    }

    impl Copy {
        fn mint(&mut self, replica: usize, counter: u64, kills: bool, action: Action) {
            let edit = Edit::of_head(Address::head(b"k"), &self.record, |_| kills, action);
            let actor = Actor(10 + replica as u64);
            let dot = |_| Dot { counter, actor };
            edit.apply(&mut self.record, GcEpoch(5), WallTime(0), dot)
                .unwrap();
        }

        fn add(&mut self, replica: usize, counter: u64, by: i64) {
            self.mint(replica, counter, false, Action::Add { by, generation: 0 });
            self.added.insert(by);
        }

        fn delete(&mut self, replica: usize, counter: u64) {
            let offset = Action::Offset(self.record.totals_to_delete(0));
            self.mint(replica, counter, true, offset);
            self.deleted = self.added.clone();
        }

        fn merge(&mut self, other: &Self) {
            self.record.merge(&other.record);
            self.added.extend(&other.added);
            self.deleted.extend(&other.deleted);
        }
    }

    #[test]
    fn a_flush_between_two_copies_does_not_undo_a_delete() {
        let (mut counting, mut deleting) = (Copy::default(), Copy::default());
        counting.add(0, 1, 7);
        deleting.merge(&counting);
        deleting.delete(1, 2);
        counting.add(0, 3, 10);
        deleting.merge(&counting);
        let mut read = deleting.record;

        let mut flushed = Copy::default();
        flushed.add(1, 4, 100);
        read.merge_to_count(&flushed.record);
        assert_eq!(read.count(|_| true), 110);
    }

    proptest! {
        #[test]
        fn a_count_is_the_sum_of_the_increments_that_no_delete_has_seen(
            steps in prop::collection::vec((0..3usize, 0..3usize, 0..5u8), 0..50),
        ) {
            let mut copies = vec![Copy::default(); 3];
            for (counter, (here, there, step)) in (1..).zip(steps) {
                let other = copies[there].clone();
                let copy = &mut copies[here];
                match step {
                    0 => copy.add(here, counter, 1 << counter),
                    1 => copy.add(here, counter, -1 << counter),
                    2 => copy.delete(here, counter),
                    _ => copy.merge(&other),
                }
                let remaining: i64 = copy.added.difference(&copy.deleted).sum();
                prop_assert_eq!(copy.record.count(|_| true), i128::from(remaining));
            }
        }
    }

    #[test]
    fn an_offset_is_reaped_unless_a_total_needs_it() {
        let mut counting = Copy::default();
        counting.add(0, 1, 7);
        let mut deleting = counting.clone();
        deleting.delete(1, 2);
        counting.add(0, 3, 1);
        counting.merge(&deleting);

        deleting.record.trim(GcEpoch(7).horizon());
        assert_eq!(deleting.record.garbage_since(), Some(GcEpoch(5)));
        deleting.record.trim(GcEpoch(8).horizon());
        assert!(deleting.record.is_empty());

        counting.record.trim(GcEpoch(8).horizon());
        assert_eq!(counting.record.garbage_since(), None);
        assert_eq!(counting.record.count(|_| true), 1);
    }
}
