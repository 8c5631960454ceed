//! The Paxos state of one address, kept inside its record.
//!
//! Conditional writes run Paxos among a key's replicas: `coordinator` proposes and `replica`
//! accepts. An acceptor must remember its highest promise and the proposal that it accepted last,
//! also after its data has moved to another node. Both only ever give way to a higher ballot, just
//! as a clock entry gives way to a higher counter. So they are stored under three reserved actors:
//!
//! | Actor | Its counter | Its version |
//! |---|---|---|
//! | `PROMISE` | The highest ballot promised | None |
//! | `PROPOSAL` | The highest ballot accepted | That [`Proposal`], unless it is empty or done with. In a register, its value |
//! | `DECIDED` | The *revision* of the last committed write | The value, as any read finds it |
//!
//! The ordinary merge then keeps the highest of each, and anti-entropy, transfers and reaping carry
//! Paxos state with no code of their own. One replica's record goes through a round like this:
//!
//! ```text
//!                PROMISE   PROPOSAL        DECIDED
//! before         256       256             256 "old"
//! promise 512    512       256             256 "old"
//! accept         512       512 proposal    256 "old"
//! commit         512       512             512 "new"
//! ```
//!
//! # Invariants
//!
//! - No counter falls until reaping forgets it, and the shard's ballot floor then takes its place.
//! - A version by a reserved actor replaces all of that actor's earlier ones.
//! - No causal context covers `PROMISE` or `PROPOSAL`, so no client's write can undo a vote.
//!
//! Repair may copy a proposal to an acceptor that never accepted it. That is safe, because only
//! the answers to its proposer count toward choosing it.

use bytes::Bytes;
use serde::de::IgnoredAny;
use serde::{Deserialize, Serialize};

use super::{Actor, Address, Dot, Expiry, GcEpoch, Payload, Record, Records, Role, Version};

/// Ballots are multiples of this. The writes of one CAS batch share a ballot, and take the numbers
/// from it up to the next one as their revisions.
pub const BALLOT_STRIDE: u64 = 256;

/// The lowest ballot that is greater than `counter`, if 64 bits have room for it and its revisions.
pub fn ballot_above(counter: u64) -> Option<u64> {
    let end_of_revisions = (counter / BALLOT_STRIDE + 2).checked_mul(BALLOT_STRIDE)?;
    Some(end_of_revisions - BALLOT_STRIDE)
}

/// Whether `counter` belongs to a later ballot than `other`. Each may be a ballot, or one of the revisions or
/// a register's votes that are counted up from it.
pub fn is_later_ballot(counter: u64, other: u64) -> bool {
    counter / BALLOT_STRIDE > other / BALLOT_STRIDE
}

impl Actor {
    /// Its clock entry is the highest ballot promised. It has no version.
    const PROMISE: Self = Self(0);
    /// Its clock entry is the highest ballot accepted, and its version is that ballot's proposal.
    const PROPOSAL: Self = Self(1);
    /// Its clock entry is the latest revision, and its version is what that write stored.
    pub const DECIDED: Self = Self(2);
    /// It mints the totals and lifetimes of counters that rounds of Paxos decide. Only level 2 has it.
    pub const COUNTED: Self = Self(3);

    /// Whether it is shared by all records, so that its counters in different ones are unrelated.
    pub fn is_reserved(self) -> bool {
        self <= Self::COUNTED
    }

    /// Whether it holds an acceptor's state, which a client can neither read nor replace.
    pub fn is_acceptor(self) -> bool {
        self <= Self::PROPOSAL
    }
}

/// The value that a Paxos round decides on.
#[derive(Clone, Debug, Serialize, Deserialize)]
pub struct Proposal {
    /// The revision that the address has once this is committed.
    pub revision: u64,
    /// The outcome as finished records, so that a second commit is a harmless merge. The first is
    /// at the address on which Paxos runs.
    pub records: Records,
    /// Level 1 has only `None`.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub lineage: Option<Lineage>,
}

/// What the acceptors of a proposal remember of it for a while, after its record has moved on.
#[derive(Clone, Debug, Serialize, Deserialize)]
pub struct Lineage {
    /// The revision that it was made from.
    pub base: u64,
    /// The id of each ticket that it applies, with the encoded answer. One that is too large is left empty.
    pub answers: Vec<(u64, Bytes)>,
}

/// A [`Proposal`] that is decoded without its records.
#[derive(Deserialize)]
struct ProposalSummary(u64, IgnoredAny, #[serde(default)] Option<Lineage>);

impl Lineage {
    pub fn answer_to(&self, ticket: u64) -> Option<&Bytes> {
        let found = self.answers.iter().find(|(id, _)| *id == ticket);
        found.map(|(_, answer)| answer)
    }
}

impl Proposal {
    /// One that leaves the record at `address` as it is, and is only to carry others.
    pub fn without_change(address: &Address, ballot: u64) -> Self {
        Self {
            revision: ballot,
            records: vec![(address.clone(), Record::default())],
            lineage: None,
        }
    }

    /// If not, no revision shows its commit, and it counts as undecided until it is cleared.
    pub fn changes_own_record(&self) -> bool {
        self.records.first().is_some_and(|(_, own)| !own.is_empty())
    }

    /// Whether `record` knows of no commit at or above this revision.
    pub fn is_undecided_in(&self, record: &Record) -> bool {
        record.revision() < self.revision
    }

    /// Whether `record` proves that this proposal was committed. A later revision is no proof: a
    /// proposal that lost stays on an acceptor which the winner's accept message never reached.
    pub fn is_committed_in(&self, record: &Record) -> bool {
        record.revision() == self.revision
    }

    /// The records to store once it is chosen under `ballot`.
    ///
    /// A commit of one record clears the proposal. One of several leaves it until the next, so that a
    /// replica which gets only the first record by repair can still find the others.
    pub fn into_commit(mut self, ballot: u64, gc_epoch: GcEpoch) -> Records {
        if let [(_, only)] = &mut self.records[..] {
            only.propose(ballot, None, gc_epoch);
        }
        self.records
    }

    /// Readies it to be proposed again. With their old GC epochs, its tombstones could be reaped
    /// before they have reached every replica.
    pub fn set_gc_epoch(&mut self, gc_epoch: GcEpoch) {
        for (_, record) in &mut self.records {
            record.clock.set_gc_epoch(gc_epoch);
        }
    }
}

impl Record {
    /// The highest ballot or revision that it knows of. Zero if it never met a conditional write.
    pub fn ballot(&self) -> u64 {
        let entries = self.clock.entries().iter();
        let reserved = entries.take_while(|entry| entry.actor <= Actor::DECIDED);
        reserved.map(|entry| entry.up_to).max().unwrap_or(0)
    }

    pub fn has_paxos_state(&self) -> bool {
        self.ballot() > 0
    }

    /// Whether it holds a version that no round of Paxos has written.
    pub fn has_ordinary_version(&self) -> bool {
        self.dots().any(|dot| dot.actor > Actor::DECIDED)
    }

    /// Whether a round may be under way that can still change the record.
    pub fn has_open_round(&self) -> bool {
        let accepted = self
            .clock
            .get(Actor::PROPOSAL)
            .map_or(0, |entry| entry.up_to);
        self.promised_ballot() > accepted || self.accepted_ballot().is_some()
    }

    /// The revision of the last conditional write that was committed here, or zero.
    pub fn revision(&self) -> u64 {
        let decided = self.clock.get(Actor::DECIDED);
        decided.map_or(0, |entry| entry.up_to)
    }

    pub fn promised_ballot(&self) -> u64 {
        let promise = self.clock.get(Actor::PROMISE);
        promise.map_or(0, |entry| entry.up_to)
    }

    /// The ballot of the proposal that it holds.
    pub fn accepted_ballot(&self) -> Option<u64> {
        self.proposal_version().map(|version| version.dot.counter)
    }

    pub fn proposal(&self) -> Option<Proposal> {
        rmp_serde::from_slice(&self.proposal_version()?.payload.bytes).ok()
    }

    /// The revision and lineage of the proposal that it holds.
    pub fn lineage(&self) -> Option<(u64, Lineage)> {
        let bytes = &self.proposal_version()?.payload.bytes;
        let ProposalSummary(revision, _, lineage) = rmp_serde::from_slice(bytes).ok()?;
        Some((revision, lineage?))
    }

    /// The GC epoch of the last vote, or `None` while it holds a proposal. What that vote has chosen may reach
    /// this copy until the epoch is behind the horizon.
    pub(super) fn settled_since(&self) -> Option<GcEpoch> {
        let vote = self.clock.get(Actor::PROPOSAL);
        let since = vote.map_or(GcEpoch::default(), |entry| entry.gc_epoch);
        self.accepted_ballot().is_none().then_some(since)
    }

    /// Records a promise. The acceptor has checked that it may give it.
    pub fn promise(&mut self, ballot: u64, gc_epoch: GcEpoch) {
        self.write_reserved(Actor::PROMISE, ballot, None, gc_epoch);
    }

    /// Records a proposal in place of earlier ones. With `None`, it only removes those.
    pub fn propose(&mut self, ballot: u64, proposal: Option<&Proposal>, gc_epoch: GcEpoch) {
        let content = proposal.map(|proposal| {
            let bytes = rmp_serde::to_vec(proposal).expect("records encode into memory");
            let payload = Payload {
                bytes: bytes.into(),
                ..Payload::empty(Role::Proposal, 0)
            };
            (payload, Expiry::default())
        });
        self.write_reserved(Actor::PROPOSAL, ballot, content, gc_epoch);
    }

    /// The value of a register, whose dot has the number of its vote.
    pub fn register(&self) -> Option<&Version> {
        self.with_role(Role::Register).next()
    }

    /// Records a register's value in place of earlier ones. Unlike a proposal, it is never cleared.
    pub fn set_register(&mut self, number: u64, bytes: Bytes, gc_epoch: GcEpoch) {
        let payload = Payload {
            bytes,
            ..Payload::empty(Role::Register, 0)
        };
        let content = Some((payload, Expiry::default()));
        self.write_reserved(Actor::PROPOSAL, number, content, gc_epoch);
    }

    /// Records the outcome of a conditional write in place of earlier ones. `None` is a delete.
    pub fn decide(&mut self, revision: u64, content: Option<(Payload, Expiry)>, gc_epoch: GcEpoch) {
        self.write_reserved(Actor::DECIDED, revision, content, gc_epoch);
    }

    /// Takes back the write with this revision, so that another can have it. What that write
    /// replaced stays replaced. It is only for a record that has not left its proposer's batch.
    pub fn retract(&mut self, revision: u64) {
        if self.revision() == revision {
            self.versions
                .retain(|version| version.dot.actor != Actor::DECIDED);
            self.clock.entry(Actor::DECIDED).up_to = revision - 1;
        }
    }

    /// Drops the promise and the proposal, which breaks Paxos. Only a planted bug calls it, to show
    /// that the simulator notices.
    pub fn forget_acceptor_state(&mut self) {
        self.versions
            .retain(|version| !version.dot.actor.is_acceptor());
        self.clock.retain(|entry| !entry.actor.is_acceptor());
    }

    fn proposal_version(&self) -> Option<&Version> {
        self.versions
            .iter()
            .find(|it| it.dot.actor == Actor::PROPOSAL && it.role() != Role::Register)
    }

    /// Raises a reserved actor to `counter`, with `content` as its version. This is a merge, so a
    /// higher counter that is already here wins.
    fn write_reserved(
        &mut self,
        actor: Actor,
        counter: u64,
        content: Option<(Payload, Expiry)>,
        gc_epoch: GcEpoch,
    ) {
        debug_assert!(actor <= Actor::DECIDED);
        let ballot_before = self.can_assert().then(|| self.ballot());

        let mut update = Self::default();
        let entry = update.clock.entry(actor);
        entry.up_to = counter;
        entry.gc_epoch = gc_epoch;
        if let Some((payload, expiry)) = content {
            let version = Version {
                dot: Dot { counter, actor },
                payload,
                expiry,
            };
            update.add(version, gc_epoch);
        }
        self.merge(&update);

        if let Some(ballot_before) = ballot_before {
            let is_superseded = |dot: Dot| dot.actor == actor && dot.counter < counter;
            debug_assert!(!self.dots().any(is_superseded));
            debug_assert_eq!(self.ballot(), ballot_before.max(counter));
        }
    }
}
