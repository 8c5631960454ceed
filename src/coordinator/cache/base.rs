//! What the promises of a round say that the key holds, and what became of an interrupted round.

use std::sync::Arc;
use std::time::Duration;

use crate::env::{Bug, Env, Mark};
use crate::protocol::WallTime;
use crate::ring::NodeId;
use crate::transport::{CachePromise, CachedWrite, Provenance, Witnesses};

/// A round's proposer looks for its write in later ones for as long as its requests last, which is mostly 5 s.
const REMEMBERED_FOR: Duration = Duration::from_secs(10);
const MAX_PROPOSERS: usize = 128;

/// The write on which a round builds.
pub struct Base {
    /// `None` if the key has none, or if it is lost.
    pub write: Option<CachedWrite>,
    /// Whether the key may have a live item that only a silent replica could vouch for.
    pub is_in_doubt: bool,
    /// Whether every later round finds the same, with no write by this one.
    pub is_chosen: bool,
    /// With the round's own witnesses.
    pub(super) provenance: Provenance,
}

/// A round's write, which some replicas may have stored.
pub struct Attempt {
    pub(super) ballot: u64,
    pub(super) provenance: Arc<Provenance>,
}

#[derive(Clone, Copy, PartialEq, Eq)]
pub enum Fate {
    /// The base is that write, or was made from it.
    Applied,
    /// It was not chosen, and never will be once this round has written.
    Lost,
    Unknown,
}

/// What one replica can say about a write.
#[derive(Clone, Copy, PartialEq, Eq)]
enum Stance {
    /// It knows of no later one.
    Vouches,
    /// It may have known of a later one.
    HasForgotten,
    /// It had no part in the write.
    CannotTell,
}

pub(super) type Choice<'a> = &'a dyn Fn(NodeId) -> bool;

/// The promises of one round.
pub(super) struct Evidence<'a> {
    pub env: &'a Env,
    pub promises: &'a [(NodeId, CachePromise)],
    pub ballot: u64,
    /// The number of the current ring.
    pub ring: u64,
    /// Whether some replica has not answered. One that has stopped does not count, since it comes back empty.
    pub has_silent: bool,
    /// Whether the chosen replicas are a quorum.
    pub is_quorum: &'a dyn Fn(Choice) -> bool,
}

impl Evidence<'_> {
    pub fn base(&self) -> Base {
        let holders = self.promises.iter().map(|(_, promise)| promise);
        let holders = holders.filter(|it| it.write.is_some());
        let vouched = holders.clone().filter(|holder| {
            self.has_quorum(|it| self.stance(it, holder) == Stance::Vouches)
                || self.env.planted(Bug::TrustForgetfulCache)
        });
        let latest = vouched.max_by_key(|it| it.write.as_ref().map(|it| it.ballot));
        if let Some(holder) = latest {
            return self.base_of(holder);
        }

        let now = self.env.wall();
        let mut live = holders
            .clone()
            .filter(|it| it.write.as_ref().is_some_and(|it| it.is_live(now)));
        let has_live = live.clone().next().is_some();
        if has_live {
            self.env.mark(Mark::CachedItemDoubted);
        }
        let may_be_latest =
            |holder| self.has_quorum(|it| self.stance(it, holder) != Stance::HasForgotten);
        let has_evicted = |it: &CachePromise| it.write.is_none() && it.highest_stored > 0;
        Base {
            write: None,
            is_in_doubt: self.has_silent && live.any(may_be_latest),
            is_chosen: holders.count() == 0,
            provenance: Provenance {
                follows_no_loss: !has_live && !self.promises.iter().any(|it| has_evicted(&it.1)),
                ..self.new_provenance(self.witnesses(|_| true))
            },
        }
    }

    fn base_of(&self, holder: &CachePromise) -> Base {
        let is_planted = self.env.planted(Bug::TrustForgetfulCache);
        // The promise of a replica that does not vouch may be later than a write which the others have yet to see.
        let mut witnesses =
            self.witnesses(|it| self.stance(it, holder) == Stance::Vouches || is_planted);
        let provenance = match holder.provenance.as_deref() {
            Some(earlier) => {
                witnesses.inherit(&earlier.witnesses);
                Provenance {
                    witnesses,
                    ..earlier.clone()
                }
            }
            None => self.new_provenance(witnesses),
        };
        Base {
            write: holder.write.clone(),
            is_in_doubt: false,
            is_chosen: self.has_quorum(|(_, it)| it.holds_same_as(holder)),
            provenance,
        }
    }

    fn new_provenance(&self, witnesses: Witnesses) -> Provenance {
        let highest_ballots = self.promises.iter().map(|(_, it)| it.highest_stored);
        Provenance {
            revision: 0,
            origin: witnesses.clone(),
            origin_ballot: self.ballot,
            witnesses,
            proposers: Vec::new(),
            forgotten: highest_ballots.max().unwrap_or(0),
            follows_no_loss: false,
        }
    }

    fn stance(&self, (node, promise): &(NodeId, CachePromise), holder: &CachePromise) -> Stance {
        if promise.holds_same_as(holder) {
            return Stance::Vouches;
        }
        let witnesses = holder.provenance.as_ref().map(|it| &it.witnesses);
        let Some(witnesses) = witnesses.filter(|it| it.ring == self.ring) else {
            return Stance::HasForgotten;
        };
        // The time only decides between a miss and an error.
        let written = WallTime(holder.write.as_ref().map_or(0, |it| it.ballot));
        match witnesses.serial_of(*node) {
            Some(serial) if serial.cache != promise.serial.cache => Stance::HasForgotten,
            Some(serial) if serial.number >= promise.last_stored => Stance::Vouches,
            _ if promise.write.is_none() && promise.highest_stored >= written.0 => {
                Stance::HasForgotten
            }
            None if promise.empty_since > written => Stance::HasForgotten,
            _ => Stance::CannotTell,
        }
    }

    fn witnesses(&self, is_chosen: impl Fn(&(NodeId, CachePromise)) -> bool) -> Witnesses {
        let chosen = self.promises.iter().filter(|it| is_chosen(it));
        Witnesses {
            ring: self.ring,
            serials: chosen.map(|(node, it)| (*node, it.serial)).collect(),
        }
    }

    fn has_quorum(&self, counts: impl Fn(&(NodeId, CachePromise)) -> bool) -> bool {
        (self.is_quorum)(&|node| self.promises.iter().any(|it| it.0 == node && counts(it)))
    }
}

impl Base {
    /// That of the last write that changed the item, or zero.
    pub fn revision(&self) -> u64 {
        self.provenance.revision
    }

    /// `me` has made the attempt, and no round on the key since that it has not kept track of.
    pub fn fate_of(&self, me: NodeId, attempt: &Attempt) -> Fate {
        let base = &self.provenance;
        if base.proposers.contains(&(me, attempt.ballot)) {
            return Fate::Applied;
        }
        // The base began with a round that found nothing. Had the attempt been chosen before that, one of the
        // replicas would have shown its ballot, unless it had restarted.
        let would_show = base.origin_ballot == attempt.provenance.origin_ballot
            || base
                .origin
                .has_same_caches_as(&attempt.provenance.witnesses);
        if attempt.ballot > base.forgotten && would_show {
            Fate::Lost
        } else {
            Fate::Unknown
        }
    }

    /// Whether the base goes back only to a round since the attempt, which may have found the item lost.
    pub fn follows_loss_since(&self, attempt: &Attempt) -> bool {
        let base = &self.provenance;
        let has_restarted = !base
            .origin
            .has_same_caches_as(&attempt.provenance.witnesses);
        base.origin_ballot > attempt.ballot && (has_restarted || !base.follows_no_loss)
    }

    /// Notes that the round with this ballot changes the item.
    pub(super) fn add_change(&mut self, me: NodeId, ballot: u64, revision: u64) {
        let provenance = &mut self.provenance;
        provenance.revision = revision;
        provenance.proposers.retain(|(node, _)| *node != me);
        provenance.proposers.push((me, ballot));
        let oldest_kept = WallTime(ballot).minus(REMEMBERED_FOR).0;
        while let Some(&(_, oldest)) = provenance.proposers.first()
            && (oldest < oldest_kept || provenance.proposers.len() > MAX_PROPOSERS)
        {
            provenance.forgotten = provenance.forgotten.max(oldest);
            provenance.proposers.remove(0);
        }
    }
}
