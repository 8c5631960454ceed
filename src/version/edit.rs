//! What a client's write does to one record, on the replica that mints its dot.

use serde::{Deserialize, Serialize};

use super::{
    Address, CausalContext, Dot, Expiry, GcEpoch, Header, Payload, Record, Role, Version,
    check_overflow,
};
use crate::protocol::{Conflicts, WallTime};
use crate::{Code, Error};

const MAX_SIBLINGS: usize = 64;

/// Kills what the writer has seen, and then acts.
#[derive(Clone, Debug, Serialize, Deserialize)]
pub struct Edit {
    pub address: Address,
    pub causal_context: CausalContext,
    pub action: Action,
    /// Only a minter that has heard of these versions may carry it out, for it passes them on.
    beside: Vec<Dot>,
}

#[derive(Clone, Debug, Serialize, Deserialize)]
pub enum Action {
    Delete,
    /// Adds a version beside those that were not seen.
    Put(Payload, Expiry),
    /// Adds a version in place of all of its role that the minter holds.
    #[serde(rename = "Supplant")]
    Overwrite(Payload, Expiry),
    /// Renews a collection's mark in this era, to last as long as any element does.
    #[serde(rename = "Mark")]
    Marker {
        role: Role,
        generation: u32,
        expiry: Expiry,
    },
    /// Gives this era a lifetime, in place of all that the minter holds for it. Only the latest would count.
    Lifetime {
        generation: u32,
        expiry: Expiry,
    },
    /// Adds to the minting actor's own total in this era.
    Add {
        by: i64,
        generation: u32,
    },
    /// Changes the lease of versions. It makes no dot, and so cannot undo a delete.
    Touch(Vec<Dot>, Expiry),
}

impl Edit {
    pub fn new(address: Address, causal_context: CausalContext, action: Action) -> Self {
        Self {
            address,
            causal_context,
            action,
            beside: Vec::new(),
        }
    }

    pub fn delete(address: Address, causal_context: CausalContext) -> Self {
        Self::new(address, causal_context, Action::Delete)
    }

    /// Kills the chosen versions of a head, and what is dead. Some of that may have given way to a version that
    /// stays, which therefore has to travel with the edit.
    pub fn of_head(
        address: Address,
        head: &Record,
        chosen: impl Fn(&Version) -> bool,
        mut action: Action,
    ) -> Self {
        let mut beside = Vec::new();
        for staying in head
            .versions()
            .iter()
            .filter(|v| !chosen(v) && !v.dot.actor.is_acceptor())
        {
            match &mut action {
                // `CausalContext::of` spares whatever a total replaced.
                _ if staying.role() == Role::Counter => {}
                // The new mark can stand for it, so that writes to a busy collection need not look for a minter.
                Action::Marker {
                    role,
                    generation,
                    expiry,
                } if (staying.role(), staying.generation()) == (*role, *generation) => {
                    *expiry = std::cmp::max_by_key(*expiry, staying.expiry, |expiry| expiry.end());
                }
                _ => beside.push(staying.dot),
            }
        }
        Self {
            address,
            causal_context: CausalContext::of_chosen_and_dead(head, chosen),
            action,
            beside,
        }
    }

    /// Returns the dot that it used. `mint` is given the highest counter that the dot must pass.
    pub fn apply(
        &self,
        record: &mut Record,
        gc_epoch: GcEpoch,
        now: WallTime,
        mint: impl FnOnce(u64) -> Dot,
    ) -> Result<Option<Dot>, Error> {
        check_heard(record, &self.beside)?;
        let before = record.versions().len();
        record.discard(&self.causal_context, gc_epoch);
        if matches!(self.action, Action::Put(..))
            && record.versions().len() >= MAX_SIBLINGS.max(before)
        {
            let detail =
                format!("the key has {before} siblings; read it, and write with that context");
            return Err(Error::new(Code::TooManySiblings, detail));
        }
        let dot = mint(record.highest_counter());
        Ok(self
            .action
            .apply(record, dot, gc_epoch, now)?
            .then_some(dot))
    }

    /// Does again what can be done twice, to a record that must still hold the rest.
    pub fn reapply(
        &self,
        record: &mut Record,
        dot: Option<Dot>,
        gc_epoch: GcEpoch,
    ) -> Result<(), Error> {
        if dot.is_some_and(|dot| !record.covers(dot)) {
            return Err(Error::new(
                Code::Unavailable,
                "the write's replica was moved under it",
            ));
        }
        record.discard(&self.causal_context, gc_epoch);
        if let Action::Touch(dots, expiry) = &self.action {
            touch(record, dots, *expiry)
        } else {
            Ok(())
        }
    }
}

impl Action {
    /// Tells whether `dot` was used.
    fn apply(
        &self,
        record: &mut Record,
        dot: Dot,
        gc_epoch: GcEpoch,
        now: WallTime,
    ) -> Result<bool, Error> {
        let (payload, expiry) = match *self {
            Self::Delete => return Ok(false),
            Self::Touch(ref dots, expiry) => return touch(record, dots, expiry).map(|()| false),
            Self::Put(ref payload, expiry) => {
                if payload.attributes.role == Role::Value && !record.versions().is_empty() {
                    Header::of(record, now, Conflicts::Siblings).check(Role::Value)?;
                }
                (payload.clone(), expiry)
            }
            Self::Overwrite(ref payload, expiry) => {
                record.take(
                    |version| version.role() == payload.attributes.role,
                    gc_epoch,
                );
                (payload.clone(), expiry)
            }
            Self::Marker {
                role,
                generation,
                expiry,
            } => {
                let marks = record.take(
                    |version| (version.role(), version.generation()) == (role, generation),
                    gc_epoch,
                );
                let longest = marks
                    .iter()
                    .map(|mark| mark.expiry)
                    .chain([expiry])
                    .max_by_key(|expiry| expiry.end());
                (
                    Payload::empty(role, generation),
                    Expiry::until(longest.and_then(|expiry| expiry.until)),
                )
            }
            Self::Lifetime { generation, expiry } => {
                record.take(
                    |version| {
                        (version.role(), version.generation()) == (Role::Lifetime, generation)
                    },
                    gc_epoch,
                );
                (Payload::empty(Role::Lifetime, generation), expiry)
            }
            Self::Add { by, generation } => {
                let is_total = |version: &Version| {
                    (version.role(), version.generation()) == (Role::Counter, generation)
                };
                check_overflow(
                    record
                        .versions()
                        .iter()
                        .filter(|v| is_total(v))
                        .map(Version::total)
                        .sum(),
                    by,
                )?;
                let own = record.take(
                    |version| is_total(version) && version.dot.actor == dot.actor,
                    gc_epoch,
                );
                let total = own.iter().map(Version::total).sum::<i128>() + i128::from(by);
                let bytes = total.to_be_bytes().to_vec().into();
                (
                    Payload {
                        bytes,
                        ..Payload::empty(Role::Counter, generation)
                    },
                    Expiry::default(),
                )
            }
        };
        record.add(
            Version {
                dot,
                payload,
                expiry,
            },
            gc_epoch,
        );
        Ok(true)
    }
}

fn touch(record: &mut Record, dots: &[Dot], expiry: Expiry) -> Result<(), Error> {
    check_heard(record, dots).map(|()| record.update_expiry(dots, expiry))
}

/// The refusal sends the write on to another replica.
fn check_heard(record: &Record, dots: &[Dot]) -> Result<(), Error> {
    if !dots.iter().all(|&dot| record.covers(dot)) {
        return Err(Error::new(
            Code::Unavailable,
            "the replica has yet to receive the key's latest write",
        ));
    }
    Ok(())
}
