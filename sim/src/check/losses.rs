//! What a lost disk excuses: only the keys that it can affect, and only from then on.
//!
//! A destroyed disk is one lost copy of the keys that it held. That excuses nothing until as many
//! copies are lost as had acknowledged a write. A restored disk is worse, since its node goes on
//! answering without what it acknowledged after the snapshot. A quorum that includes it may miss a
//! write until the replicas converge. Paxos may meanwhile decide twice, which convergence does not
//! undo.

use std::collections::BTreeSet;
use std::ops::Range;

use super::quorum::QuorumRules;
use crate::history::{Moment, Op};
use crate::loss::{Loss, LossKind, LostKeys};
use crate::tally::Excuse;
use crate::world::MachineId;

impl QuorumRules<'_> {
    /// Whether a lost disk excuses an answer on `key`, of any type, that came at `answered`. The
    /// first request on the key began at `first`, and all of them used majorities.
    pub fn lost_disk_excuse(&self, key: &str, first: Moment, answered: Moment) -> Option<Excuse> {
        let majority = first.replicas.min(answered.replicas) / 2 + 1;
        let mut eras = first.era..=answered.era;
        if eras
            .clone()
            .any(|era| self.may_forget(key, era, first, answered.tick))
        {
            Some(Excuse::RestoredDisk)
        } else {
            let lost_in = |era| self.lost_copies(key, era, first.tick..answered.tick).len();
            eras.any(|era| lost_in(era) >= majority.min(self.fewest_copies(era)))
                .then_some(Excuse::DestroyedDisks)
        }
    }

    /// Whether every copy of the write may be lost in the end.
    pub fn may_be_lost(&self, write: &Op) -> bool {
        self.may_be_lost_by(write, u64::MAX)
    }

    /// Whether every copy of the write may have been lost before the tick.
    pub fn may_be_lost_by(&self, write: &Op, tick: u64) -> bool {
        self.excuse_for_losing(write, tick).is_some()
    }

    /// Why every copy of the write may have been lost before the tick. In the write's own era that
    /// takes W machines. By any later one, it has reached the disks of all its replicas.
    pub fn excuse_for_losing(&self, write: &Op, tick: u64) -> Option<Excuse> {
        let lost_in = |era| self.lost_copies(&write.key, era, write.began.tick..tick);
        let promised = self.copies_promised(write);
        let mut lost = lost_in(write.began.era);
        if lost.len() >= promised
            || (write.began.era..self.history.eras.len())
                .any(|era| lost_in(era).len() >= self.fewest_copies(era))
        {
            return Some(Excuse::DestroyedDisks);
        }
        lost.extend(self.crashed_unsynced(write));
        (lost.len() >= promised).then_some(Excuse::CrashBeforeSync)
    }

    /// Why the write did not have to be there when the replicas next converged. A loss after that
    /// does not take back the check that was made then.
    pub fn excuse_until_convergence(&self, write: &Op) -> Option<Excuse> {
        let mut losses = self.history.losses.iter();
        let later_loss = losses.find(|loss| loss.era > write.ended.era);
        self.excuse_for_losing(write, later_loss.map_or(u64::MAX, |loss| loss.tick))
    }

    /// Whether `reader` may have asked a restored disk that had forgotten the write.
    pub fn may_be_forgotten(&self, reader: &Op, write: &Op) -> bool {
        (reader.began.era..=reader.ended.era)
            .any(|era| self.may_forget(&write.key, era, write.began, reader.ended.tick))
    }

    /// How many lost disks can take every copy of a key in this era, whose ring may have shrunk for a while.
    fn fewest_copies(&self, era: usize) -> usize {
        *self.history.fewest_copies.get(&era).unwrap_or(&self.n)
    }

    /// The machines that lost their copy of the key in this era, within these ticks.
    fn lost_copies(&self, key: &str, era: usize, ticks: Range<u64>) -> BTreeSet<MachineId> {
        // A reaped delete leaves no record, so a disk may have known of it without holding the key.
        // That matters only if a snapshot brings the key back.
        let is_restored = self
            .losses(era)
            .any(|loss| loss.kind == LossKind::Restored && loss.keys.include(key));
        let takes_copy = |loss: &Loss| match loss.kind {
            LossKind::Destroyed => {
                ticks.contains(&loss.tick) && (is_restored || loss.keys.include(key))
            }
            // The node may quarantine all of its records at any later time.
            LossKind::Restored => loss.tick < ticks.end,
        };
        let machines = self.history.eras[era].lost.iter();
        machines
            .filter(|&&machine| {
                let losses = self.losses(era).filter(|loss| loss.machine == machine);
                any_or_unknown(losses, takes_copy)
            })
            .copied()
            .collect()
    }

    /// Whether a disk that was restored in this era, before the tick, may lack something that was
    /// done to the key from `since` on.
    fn may_forget(&self, key: &str, era: usize, since: Moment, tick: u64) -> bool {
        let forgets = |loss: &Loss| match loss.keys {
            LostKeys::Only(_) => since.tick <= loss.tick && loss.keys.include(key),
            // A node with an earlier ring asks the wrong replicas until it has caught up.
            LostKeys::All => since.tick <= loss.tick || since.calm.is_none(),
        };
        let restores = self
            .losses(era)
            .filter(|loss| loss.kind == LossKind::Restored);
        self.history.eras[era].rolled_back
            && any_or_unknown(restores, |loss| loss.tick < tick && forgets(loss))
    }

    fn losses(&self, era: usize) -> impl Iterator<Item = &Loss> {
        let losses = self.history.losses.iter();
        losses.filter(move |loss| loss.era == era)
    }
}

/// Whether one of the losses matters, or there are none to go by. The history of a real cluster
/// says only which machines were lost in an era, and so any key may be, at any time.
fn any_or_unknown<'a>(
    losses: impl Iterator<Item = &'a Loss>,
    matters: impl Fn(&Loss) -> bool,
) -> bool {
    let mut losses = losses.peekable();
    losses.peek().is_none() || losses.any(matters)
}
