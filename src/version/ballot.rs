//! What Paxos keeps in a record, for conditional writes to its address.
//!
//! Three actors are reserved, and their counters are ballots. So the ordinary merge keeps the highest
//! promise and the latest proposal, and repair, transfers and reaping carry them like any other version.
//! To copy a proposal to an acceptor that never accepted it is safe: only answers to its proposer count
//! toward choosing it.

use serde::{Deserialize, Serialize};

use super::{Actor, Dot, Expiry, GcEpoch, Payload, Record, Records, Role, Version};

/// Ballots are multiples of this. The numbers between them are the revisions of the writes that share one.
pub const BALLOT_STRIDE: u64 = 256;

impl Actor {
    /// Has no version. Its clock entry is the highest ballot promised.
    const PROMISE: Self = Self(0);
    /// Its version is the proposal accepted last. A bare entry says that the last one changed nothing.
    const PROPOSAL: Self = Self(1);
    /// Writes the versions that were decided.
    pub const DECIDED: Self = Self(2);

    /// Whether it is an acceptor's, and so nothing that a client can see or replace.
    pub fn is_acceptor(self) -> bool {
        self <= Self::PROPOSAL
    }
}

/// Finished records, so that to commit them twice is only a merge. The first is at the contested address.
#[derive(Clone, Debug, Serialize, Deserialize)]
pub struct Proposal {
    pub revision: u64,
    pub records: Records,
}

pub fn ballot_above(counter: u64) -> u64 {
    (counter / BALLOT_STRIDE + 1) * BALLOT_STRIDE
}

impl Record {
    /// The highest ballot or revision that it knows of. Zero if it never met a conditional write.
    pub fn ballot(&self) -> u64 {
        self.clock
            .0
            .iter()
            .take_while(|entry| entry.actor <= Actor::DECIDED)
            .map(|entry| entry.upto)
            .max()
            .unwrap_or(0)
    }

    pub fn has_paxos_state(&self) -> bool {
        self.ballot() > 0
    }

    /// That of the last conditional write that was committed here.
    pub fn revision(&self) -> u64 {
        self.clock.get(Actor::DECIDED).map_or(0, |entry| entry.upto)
    }

    /// The ballot of the proposal that it holds.
    pub fn accepted_ballot(&self) -> Option<u64> {
        self.proposed().map(|version| version.dot.counter)
    }

    pub fn proposal(&self) -> Option<Proposal> {
        rmp_serde::from_slice(&self.proposed()?.payload.bytes).ok()
    }

    pub fn promise(&mut self, ballot: u64, gc_epoch: GcEpoch) {
        self.supersede(Actor::PROMISE, ballot, None, gc_epoch);
    }

    /// With `None`, it only does away with earlier proposals.
    pub fn propose(&mut self, ballot: u64, proposal: Option<&Proposal>, gc_epoch: GcEpoch) {
        let payload = proposal.map(|proposal| {
            let bytes = rmp_serde::to_vec(proposal)
                .expect("records encode into memory")
                .into();
            (
                Payload {
                    bytes,
                    ..Payload::empty(Role::Proposal, 0)
                },
                Expiry::default(),
            )
        });
        self.supersede(Actor::PROPOSAL, ballot, payload, gc_epoch);
    }

    /// Replaces whatever was decided before.
    pub fn decide(&mut self, revision: u64, content: Option<(Payload, Expiry)>, gc_epoch: GcEpoch) {
        self.supersede(Actor::DECIDED, revision, content, gc_epoch);
    }

    /// What a planted bug lets a transfer keep.
    pub fn forget_acceptor_state(&mut self) {
        self.take(
            |version| version.dot.actor.is_acceptor(),
            GcEpoch::default(),
        );
        self.clock.0.retain(|entry| !entry.actor.is_acceptor());
    }

    fn proposed(&self) -> Option<&Version> {
        self.versions()
            .iter()
            .find(|version| version.dot.actor == Actor::PROPOSAL)
    }

    fn supersede(
        &mut self,
        actor: Actor,
        counter: u64,
        content: Option<(Payload, Expiry)>,
        gc_epoch: GcEpoch,
    ) {
        let mut news = Self::default();
        let entry = news.clock.entry(actor);
        (entry.upto, entry.gc_epoch) = (counter, gc_epoch);
        if let Some((payload, expiry)) = content {
            news.add(
                Version {
                    dot: Dot { counter, actor },
                    payload,
                    expiry,
                },
                gc_epoch,
            );
        }
        self.merge(&news);
    }
}

impl Proposal {
    /// Whether nothing at or above its revision has been decided.
    pub fn is_undecided_in(&self, record: &Record) -> bool {
        record.revision() < self.revision
    }

    /// A later revision would not prove it: a proposal that lost lingers where the winner's vote never came.
    pub fn is_committed_in(&self, record: &Record) -> bool {
        record.revision() == self.revision
    }

    /// Readies it to be proposed in a later round, in which its old stamps would pass for long dead.
    pub fn set_gc_epoch(&mut self, gc_epoch: GcEpoch) {
        self.records
            .iter_mut()
            .flat_map(|(_, record)| &mut record.clock.0)
            .for_each(|entry| entry.gc_epoch = gc_epoch);
    }
}
