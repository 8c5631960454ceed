//! A client's write to one record, as it is applied by the *minter*: the replica that gives it its
//! dot. The other replicas never see the edit. They merge the record that results.

use std::cmp::max_by_key;

use serde::{Deserialize, Serialize};

use super::counter::Total;
use super::{
    Address, CausalContext, Dot, Expiry, Forgotten, GcEpoch, Header, Payload, RangeTombstone,
    Record, Role, Version, check_overflow,
};
use crate::protocol::{Conflicts, WallTime};
use crate::{Code, Error};

const MAX_SIBLINGS: usize = 64;

/// Kills the versions that the causal context covers, and then carries out the action.
#[derive(Clone, Debug, Serialize, Deserialize)]
pub struct Edit {
    pub address: Address,
    pub causal_context: CausalContext,
    pub action: Action,
    /// The writes that the minter must have heard of, so that its record carries them to the
    /// others.
    required_dots: Vec<Dot>,
}

#[derive(Clone, Debug, Serialize, Deserialize)]
pub enum Action {
    /// Adds nothing.
    Delete,
    /// Adds a version, as a sibling of those that the context does not cover.
    Put(Payload, Expiry),
    /// Adds a version in place of all that the minter holds with the same role, unless they are of
    /// a later generation.
    #[serde(rename = "Supplant")]
    Overwrite(Payload, Expiry),
    /// Renews a collection's marker. It keeps the latest expiry, so that it outlasts every element.
    #[serde(rename = "Mark")]
    Marker {
        role: Role,
        generation: u32,
        expiry: Expiry,
    },
    /// Sets a generation's lifetime, in place of all that the minter holds for that generation.
    Lifetime { generation: u32, expiry: Expiry },
    /// Adds to the minting actor's own running total of a counter.
    Add { by: i64, generation: u32 },
    /// Changes the expiry of these versions. It mints no dot, and so cannot undo a delete.
    Touch(Vec<Dot>, Expiry),
    /// Adds the offset of a counter's delete, which has read these totals. Only level 2 has it.
    Offset(Vec<Total>),
    /// Adds a range tombstone. Only level 2 has it.
    DeleteRange(Box<RangeTombstone>),
    /// Drops the bytes of these versions, if they still have these expiries. Only level 2 has it.
    Free(Vec<(Dot, Expiry)>),
}

impl Edit {
    pub fn new(address: Address, causal_context: CausalContext, action: Action) -> Self {
        Self {
            address,
            causal_context,
            action,
            required_dots: Vec::new(),
        }
    }

    pub fn delete(address: Address, causal_context: CausalContext) -> Self {
        Self::new(address, causal_context, Action::Delete)
    }

    /// Has these versions end at `until`. `None` if there are none.
    pub fn touch(
        address: &Address,
        versions: &[&Version],
        now: WallTime,
        until: Option<WallTime>,
    ) -> Option<Self> {
        let latest = versions.iter().map(|version| version.expiry).max()?;
        let dots = versions.iter().map(|version| version.dot).collect();
        let action = Action::Touch(dots, latest.touched(now, until));
        Some(Self::new(address.clone(), CausalContext::default(), action))
    }

    /// An edit that kills the chosen versions of a head record, and the dead ones.
    ///
    /// A version that stays may be what replaced a dead one. It must reach every replica that the
    /// edit reaches, so only a replica that has heard of it may mint the edit.
    pub fn of_head(
        address: Address,
        head: &Record,
        chosen: impl Fn(&Version) -> bool,
        mut action: Action,
    ) -> Self {
        let stays = |version: &&Version| !chosen(version) && !version.dot.actor.is_acceptor();
        let mut required_dots = Vec::new();
        for staying in head.versions().iter().filter(stays) {
            // The context never covers what a counter's total replaced.
            if staying.role() == Role::Counter {
                continue;
            }
            match &mut action {
                // A new marker that lasts as long does the old one's job. Requiring the old one
                // would make writes to a busy collection search for a minter that is up to date.
                Action::Marker {
                    role,
                    generation,
                    expiry,
                } if staying.is(*role, *generation) => {
                    *expiry = max_by_key(*expiry, staying.expiry, |expiry| expiry.end());
                }
                _ => required_dots.push(staying.dot),
            }
        }
        Self {
            address,
            causal_context: CausalContext::of_chosen_and_dead(head, chosen),
            action,
            required_dots,
        }
    }

    /// Lets a replica mint the edit although it lacks the markers of `head`. That is for a cluster
    /// whose replicas replace a marker that they lose.
    pub fn require_no_markers(mut self, head: &Record) -> Self {
        let markers = head.versions().iter().filter(|it| it.role().is_marker());
        self.required_dots
            .retain(|&dot| !markers.clone().any(|marker| marker.dot == dot));
        self
    }

    /// Applies the edit to the minter's record, and returns the dot of the new version, if there is
    /// one. `mint` must return a dot above the counter that it is given.
    ///
    /// After an error the record may be half changed, and must not be stored.
    pub fn apply(
        &self,
        record: &mut Record,
        gc_epoch: GcEpoch,
        now: WallTime,
        mint: impl FnOnce(u64) -> Dot,
    ) -> Result<Option<Dot>, Error> {
        check_covers(record, &self.required_dots)?;
        if let Action::Put(payload, _) | Action::Overwrite(payload, _) = &self.action {
            payload.check_is_in_time(gc_epoch)?;
        }

        let siblings_before = record.versions().len();
        record.discard(&self.causal_context, gc_epoch);
        // Merges can take a record past the limit. A put that replaces a sibling is still allowed.
        let is_full = record.versions().len() >= MAX_SIBLINGS.max(siblings_before);
        if is_full && matches!(self.action, Action::Put(..)) {
            let detail = format!(
                "the key has {siblings_before} siblings; read it, and write with that context"
            );
            return Err(Error::new(Code::TooManySiblings, detail));
        }

        let highest_counter = record.highest_counter();
        let dot = mint(highest_counter);
        if dot.counter <= highest_counter {
            return Err(Error::new(
                Code::Internal,
                "the record's counters are used up",
            ));
        }

        let Some(version) = self.action.make_version(record, dot, gc_epoch, now)? else {
            return Ok(None);
        };
        record.add(version, gc_epoch);
        Ok(Some(dot))
    }

    /// Repeats the parts of an applied edit that are idempotent, so that its record can be sent
    /// again in a later GC epoch. `minted` is what [`Self::apply`] returned.
    pub fn reapply(
        &self,
        record: &mut Record,
        minted: Option<Dot>,
        gc_epoch: GcEpoch,
    ) -> Result<(), Error> {
        if minted.is_some_and(|dot| !record.covers(dot)) {
            return Err(Error::new(
                Code::Unavailable,
                "the write's replica was moved under it",
            ));
        }
        self.causal_context
            .check_minter(record, Forgotten::default)?;
        record.discard(&self.causal_context, gc_epoch);
        if let Action::Touch(dots, expiry) = &self.action {
            touch(record, dots, *expiry)?;
        }
        Ok(())
    }
}

impl Action {
    /// Makes the action's changes to the existing versions, and returns the one to add, if any.
    fn make_version(
        &self,
        record: &mut Record,
        dot: Dot,
        gc_epoch: GcEpoch,
        now: WallTime,
    ) -> Result<Option<Version>, Error> {
        let (payload, expiry) = match *self {
            Self::Delete => return Ok(None),
            Self::Touch(ref dots, expiry) => {
                touch(record, dots, expiry)?;
                return Ok(None);
            }
            Self::Free(ref expired) => {
                record.free(expired);
                return Ok(None);
            }
            Self::DeleteRange(ref tombstone) => {
                let tombstone = RangeTombstone {
                    gc_epoch: gc_epoch.next(),
                    ..*tombstone.clone()
                };
                (tombstone.into_payload(), Expiry::default())
            }
            Self::Put(ref payload, expiry) => {
                if payload.attributes.role == Role::Value && !record.versions().is_empty() {
                    Header::of(record, now, Conflicts::Siblings).check(Role::Value)?;
                }
                (payload.clone(), expiry)
            }
            Self::Overwrite(ref payload, expiry) => {
                let role = payload.attributes.role;
                let generation = payload.attributes.generation;
                let is_replaced = |it: &Version| it.role() == role && it.generation() <= generation;
                record.take(is_replaced, gc_epoch);
                (payload.clone(), expiry)
            }
            Self::Marker {
                role,
                generation,
                expiry,
            } => {
                check_generation(generation, record.oldest_unsealed_generation(now))?;
                let old_markers = record.take(|version| version.is(role, generation), gc_epoch);
                let expiries = old_markers.iter().map(|old| old.expiry).chain([expiry]);
                let latest = expiries.max_by_key(|expiry| expiry.end()).unwrap_or(expiry);
                (
                    Payload::empty(role, generation),
                    Expiry::until(latest.until),
                )
            }
            Self::Lifetime { generation, expiry } => {
                // A new lifetime for a generation that has ended would bring its elements back.
                check_generation(generation, record.oldest_generation(now))?;
                record.take(|version| version.is(Role::Lifetime, generation), gc_epoch);
                (Payload::empty(Role::Lifetime, generation), expiry)
            }
            Self::Add { by, generation } => {
                check_generation(generation, record.oldest_unsealed_generation(now))?;
                check_overflow(record.count(|other| other == generation), by)?;
                let total = record.next_total(dot, by, generation, gc_epoch);
                (total, Expiry::default())
            }
            Self::Offset(ref deleted) => (
                Payload::offset(deleted.clone(), gc_epoch),
                Expiry::default(),
            ),
        };
        Ok(Some(Version {
            dot,
            payload,
            expiry,
        }))
    }
}

/// Refuses a write that has taken so long that its collection has expired.
fn check_generation(generation: u32, oldest: u32) -> Result<(), Error> {
    if generation >= oldest {
        return Ok(());
    }
    Err(Error::new(
        Code::Unavailable,
        "the key expired while it was being written",
    ))
}

fn touch(record: &mut Record, dots: &[Dot], expiry: Expiry) -> Result<(), Error> {
    check_covers(record, dots)?;
    let mut touched = record.versions().iter().filter(|it| dots.contains(&it.dot));
    if touched.any(|version| version.expiry.is_freed()) {
        return Err(Error::new(
            Code::Unavailable,
            "the key expired while it was being renewed",
        ));
    }
    record.update_expiry(dots, expiry);
    Ok(())
}

/// Fails unless the record has heard of all these writes. The coordinator then tries another
/// replica.
fn check_covers(record: &Record, dots: &[Dot]) -> Result<(), Error> {
    if dots.iter().all(|&dot| record.covers(dot)) {
        return Ok(());
    }
    Err(Error::new(
        Code::Unavailable,
        "the replica has yet to receive the key's latest write",
    ))
}
