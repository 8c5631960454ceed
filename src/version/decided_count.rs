//! An increment of a counter that a round of Paxos decides, as one with an idempotency key needs.
//!
//! It is minted as any other, by the reserved actor `COUNTED`. An actor is valid while its store holds all that it
//! has minted, and this one's store is the record that a majority show to a proposer. So totals, lifetimes and
//! deletes need nothing new. Two things differ, since a proposal may be finished long after it was made:
//!
//! - It carries no other actor's version, which might have been deleted and reaped by then.
//! - Until it has settled, reaping keeps what a concurrent delete has left against it.

use super::{Actor, CausalContext, Dot, Edit, GcEpoch, Record};
use crate::Error;
use crate::protocol::WallTime;

impl Record {
    /// What these edits change in this record, as the conditional write with this `revision`.
    pub fn decide_count(
        &self,
        edits: &[Edit],
        revision: u64,
        gc_epoch: GcEpoch,
        now: WallTime,
    ) -> Result<Self, Error> {
        let mint = |highest: u64| Dot {
            counter: revision.max(highest.saturating_add(1)),
            actor: Actor::COUNTED,
        };
        let mut after = self.clone();
        for edit in edits {
            edit.apply(&mut after, gc_epoch, now, mint)?;
        }

        let replaced = CausalContext::of_chosen_only(self, |it| after.has_dead(it.dot));
        let mut delta = replaced.into_tombstone(gc_epoch);
        let versions = after.versions.into_iter();
        for version in versions.filter(|it| it.dot.actor == Actor::COUNTED) {
            delta.add(version, gc_epoch);
        }
        delta.decide(revision, None, gc_epoch);
        Ok(delta)
    }
}
