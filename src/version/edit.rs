//! What a client's write does to one record, on the home that mints its dot.

use serde::{Deserialize, Serialize};

use super::{Address, Dot, Header, Lease, Payload, Record, Role, Round, Seen, Version, check_sum};
use crate::env::WallTime;
use crate::{Code, Error};

const MAX_SIBLINGS: usize = 64;

/// Kills what the writer has seen, and then acts.
#[derive(Clone, Debug, Serialize, Deserialize)]
pub struct Edit {
    pub address: Address,
    pub seen: Seen,
    pub action: Action,
    /// Only a minter that has heard of these versions may carry it out, for it passes them on.
    beside: Vec<Dot>,
}

#[derive(Clone, Debug, Serialize, Deserialize)]
pub enum Action {
    Delete,
    /// Adds a version beside those that were not seen.
    Put(Payload, Lease),
    /// Adds a version in place of all of its role that the minter holds.
    Supplant(Payload, Lease),
    /// Renews a collection's mark in this era, to last as long as any element does.
    Mark(Role, u32, Lease),
    /// Gives this era a lifetime, in place of all that the minter holds for it. Only the latest would count.
    Lifetime(u32, Lease),
    /// Adds to the minting actor's own total in this era.
    Add(i64, u32),
    /// Changes the lease of versions. It makes no dot, and so cannot undo a delete.
    Touch(Vec<Dot>, Lease),
}

impl Edit {
    pub fn new(address: Address, seen: Seen, action: Action) -> Self {
        Self { address, seen, action, beside: Vec::new() }
    }

    pub fn delete(address: Address, seen: Seen) -> Self {
        Self::new(address, seen, Action::Delete)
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
        for staying in head.versions().iter().filter(|v| !chosen(v) && !v.dot.actor.is_acceptor()) {
            match &mut action {
                // `Seen::of` spares whatever a total replaced.
                _ if staying.role() == Role::Counter => {}
                // The new mark can stand for it, so that writes to a busy collection need not look for a minter.
                Action::Mark(role, era, lease) if (staying.role(), staying.era()) == (*role, *era) => {
                    *lease = std::cmp::max_by_key(*lease, staying.lease, |lease| lease.end());
                }
                _ => beside.push(staying.dot),
            }
        }
        Self { address, seen: Seen::of(head, chosen), action, beside }
    }

    /// Returns the dot that it used. `mint` is given the highest counter that the dot must pass.
    pub fn apply(
        &self,
        record: &mut Record,
        round: Round,
        now: WallTime,
        mint: impl FnOnce(u64) -> Dot,
    ) -> Result<Option<Dot>, Error> {
        check_heard(record, &self.beside)?;
        let before = record.versions().len();
        record.discard(&self.seen, round);
        if matches!(self.action, Action::Put(..)) && record.versions().len() >= MAX_SIBLINGS.max(before) {
            let detail = format!("the key has {before} siblings; read it, and write with that context");
            return Err(Error::new(Code::TooManySiblings, detail));
        }
        let dot = mint(record.highest_counter());
        Ok(self.action.apply(record, dot, round, now)?.then_some(dot))
    }

    /// Does again what can be done twice, to a record that must still hold the rest.
    pub fn reapply(&self, record: &mut Record, dot: Option<Dot>, round: Round) -> Result<(), Error> {
        if dot.is_some_and(|dot| !record.covers(dot)) {
            return Err(Error::new(Code::Unavailable, "the write's replica was moved under it"));
        }
        record.discard(&self.seen, round);
        if let Action::Touch(dots, lease) = &self.action { touch(record, dots, *lease) } else { Ok(()) }
    }
}

impl Action {
    /// Tells whether `dot` was used.
    fn apply(&self, record: &mut Record, dot: Dot, round: Round, now: WallTime) -> Result<bool, Error> {
        let (payload, lease) = match *self {
            Self::Delete => return Ok(false),
            Self::Touch(ref dots, lease) => return touch(record, dots, lease).map(|()| false),
            Self::Put(ref payload, lease) => {
                if payload.traits.role == Role::Value && !record.versions().is_empty() {
                    Header::of(record, now, false).check(Role::Value)?;
                }
                (payload.clone(), lease)
            }
            Self::Supplant(ref payload, lease) => {
                record.take(|version| version.role() == payload.traits.role, round);
                (payload.clone(), lease)
            }
            Self::Mark(role, era, lease) => {
                let marks = record.take(|version| (version.role(), version.era()) == (role, era), round);
                let longest =
                    marks.iter().map(|mark| mark.lease).chain([lease]).max_by_key(|lease| lease.end());
                (Payload::bare(role, era), Lease::until(longest.and_then(|lease| lease.until)))
            }
            Self::Lifetime(era, lease) => {
                record.take(|version| (version.role(), version.era()) == (Role::Lifetime, era), round);
                (Payload::bare(Role::Lifetime, era), lease)
            }
            Self::Add(by, era) => {
                let is_total = |version: &Version| (version.role(), version.era()) == (Role::Counter, era);
                check_sum(record.versions().iter().filter(|v| is_total(v)).map(Version::total).sum(), by)?;
                let own = record.take(|version| is_total(version) && version.dot.actor == dot.actor, round);
                let total = own.iter().map(Version::total).sum::<i128>() + i128::from(by);
                let bytes = total.to_be_bytes().to_vec().into();
                (Payload { bytes, ..Payload::bare(Role::Counter, era) }, Lease::default())
            }
        };
        record.add(Version { dot, payload, lease }, round);
        Ok(true)
    }
}

fn touch(record: &mut Record, dots: &[Dot], lease: Lease) -> Result<(), Error> {
    check_heard(record, dots).map(|()| record.prolong(dots, lease))
}

/// The refusal sends the write on to another home.
fn check_heard(record: &Record, dots: &[Dot]) -> Result<(), Error> {
    if !dots.iter().all(|&dot| record.covers(dot)) {
        return Err(Error::new(Code::Unavailable, "the replica has yet to receive the key's latest write"));
    }
    Ok(())
}
