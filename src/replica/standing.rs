//! How far this node's copies can be trusted: its ring, its round, and what it has yet to refill.

use std::collections::{BTreeMap, BTreeSet};
use std::sync::Arc;

use serde::{Deserialize, Serialize};

use super::{Index, Replica};
use crate::cluster::Observer;
use crate::env::Mark;
use crate::ring::{Document, NamespaceId, Shard};
use crate::storage::format::Generation;
use crate::transport::{Refusal, Stamp};
use crate::version::Round;

/// It is stored before any record that depends on it.
#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize)]
pub struct Standing {
    pub generation: Generation,
    pub stamp: Stamp,
    /// The cluster cannot pass this round without this node. If it has, this disk is an old one.
    pub unfinished: Round,
    /// The ring epoch of the last change for which this node pulled all its data.
    pub filled_for: u64,
    /// Copies that may lack acknowledged writes, and so do not count toward R.
    pub refill: BTreeSet<Shard>,
    /// Counts the times that data went missing, so that a refill can tell if it happened again.
    pub losses: u64,
    #[serde(default)]
    pub indexes: BTreeMap<NamespaceId, Index>,
    /// Those in `refill` that only missed a ring change. They still have every write that they acknowledged.
    #[serde(default)]
    pub intact: BTreeSet<Shard>,
}

impl Standing {
    pub const NOTE: &str = "standing";

    pub(super) fn lose(&mut self, shards: impl IntoIterator<Item = Shard>) {
        for shard in shards {
            self.refill.insert(shard);
            self.intact.remove(&shard);
        }
        self.losses += 1;
    }

    fn miss(&mut self, shards: Vec<Shard>) {
        let intact: Vec<Shard> = shards.iter().copied().filter(|&shard| !self.has_lost(shard)).collect();
        self.lose(shards);
        self.intact.extend(intact);
    }

    /// Whether this copy may lack a write that it has acknowledged.
    pub fn has_lost(&self, shard: Shard) -> bool {
        self.refill.contains(&shard) && !self.intact.contains(&shard)
    }
}

impl Replica {
    pub fn standing(&self) -> Arc<Standing> {
        self.standing.load_full()
    }

    pub fn round(&self) -> Round {
        self.standing.load().stamp.round
    }

    /// Refuses work that began in another ring or round.
    pub fn fence(&self, stamp: Stamp) -> Result<Arc<Standing>, Refusal> {
        let standing = self.standing();
        let own = standing.stamp;
        if stamp == own {
            return Ok(standing);
        }
        if stamp.ring_epoch >= own.ring_epoch && stamp.round >= own.round {
            return Err(Refusal::Behind);
        }
        self.env().mark(if stamp.round < own.round {
            Mark::StaleRoundRefused
        } else {
            Mark::StaleRingRefused
        });
        Err(Refusal::Stale(own.round))
    }

    /// Moves on to a round that some member has reached.
    pub fn hear(&self, round: Round) {
        let standing = self.standing.load();
        if round <= standing.stamp.round {
            return;
        }
        if round > standing.unfinished {
            self.set_aside(round);
        } else {
            self.amend(|standing| standing.stamp.round = standing.stamp.round.max(round));
        }
        self.cluster.bell.ring();
    }

    /// Readies an empty node for a cluster that is in this round. The next one may have begun
    /// without it, but no later one.
    pub fn begin_at(&self, round: Round) {
        self.amend(|standing| (standing.stamp.round, standing.unfinished) = (round, round.next()));
    }

    /// Notes that this node has done its part of a round, if that is still the current one.
    pub fn finish_round(&self, stamp: Stamp) {
        self.amend(|standing| {
            if standing.stamp == stamp {
                standing.unfinished = standing.unfinished.max(stamp.round.next());
            }
        });
    }

    /// Notes what a fill that began in `before` has achieved, unless the ring has changed or data was lost since.
    pub fn note_filled(&self, before: &Standing, shards: &[Shard], whole_change: bool) {
        self.amend(|standing| {
            if (standing.losses, standing.stamp.ring_epoch) == (before.losses, before.stamp.ring_epoch) {
                standing.refill.retain(|shard| !shards.contains(shard));
                standing.intact.retain(|shard| !shards.contains(shard));
                if whole_change {
                    standing.filled_for = standing.stamp.ring_epoch;
                }
            }
        });
    }

    pub(super) fn amend(&self, change: impl FnOnce(&mut Standing)) {
        let _amending = self.amending.lock();
        let before = self.standing();
        let mut standing = Standing::clone(&before);
        change(&mut standing);
        if standing != *before {
            self.store.set_note(Standing::NOTE, &standing);
            self.standing.store(Arc::new(standing));
        }
    }
}

impl Observer for Replica {
    fn adopting(&self, old: Option<&Document>, new: &Document) {
        let me = self.cluster.me;
        self.amend(|standing| {
            standing.stamp.ring_epoch = new.ring_epoch;
            // Every epoch after that of a cluster of one needs this node, so only a restored disk skips any.
            // The rounds that it has run alone since then must not pass for the cluster's.
            if old.is_some_and(|old| old.members.len() == 1 && new.epoch > old.epoch + 1) {
                (standing.stamp.round, standing.unfinished) = Default::default();
            }
            let same_ring = old.map_or(new.epoch == 1, |old| old.ring_id == new.ring_id);
            if same_ring || standing.filled_for == new.ring_id.planned_in {
                return;
            }
            // The change was finished without this node. Only in the ring just before can it be sure
            // that a shard was its own all along.
            let previous = old.filter(|old| old.ring_id.number + 1 == new.ring_id.number);
            let kept = |shard| {
                previous.and_then(|old| old.homes(shard)).is_some_and(|homes| homes.current.contains(&me))
            };
            let missed = new.shards().filter(|(shard, homes)| homes.current.contains(&me) && !kept(*shard));
            let missed: Vec<Shard> = missed.map(|(shard, _)| shard).collect();
            if !missed.is_empty() {
                self.env().mark(Mark::MissedChangeRefilled);
                if old.is_some() { standing.miss(missed) } else { standing.lose(missed) }
            }
        });
        self.memory.adopt(self.env(), me, old, new);
    }
}
