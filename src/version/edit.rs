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
}

#[derive(Clone, Debug, Serialize, Deserialize)]
pub enum Action {
    Delete,
    /// Deletes, but only on a minter that has heard of these versions, and so passes them on.
    DeleteBeside(Vec<Dot>),
    /// Adds a version beside those that were not seen.
    Put(Payload, Lease),
    /// Adds a version in place of all of its role that the minter holds.
    Supplant(Payload, Lease),
    /// Renews a collection's mark in this era, to last as long as any element does.
    Mark(Role, u32, Lease),
    /// Gives this era a lifetime, in place of all that the minter holds for it. Only the latest would count.
    Lifetime(u32, Lease),
    /// Adds to the minting actor's own total in this era. Totals that are known to be `dead` count for nothing.
    Add {
        by: i64,
        era: u32,
        dead: Seen,
    },
    /// Changes the lease of versions. It makes no dot, and so cannot undo a delete.
    Touch(Vec<Dot>, Lease),
}

impl Edit {
    pub fn delete(address: Address, seen: Seen) -> Self {
        Self { address, seen, action: Action::Delete }
    }

    /// Deletes the chosen versions and what is dead. Some of that may have given way to a version that stays,
    /// which therefore has to travel with the delete.
    pub fn delete_some(address: Address, record: &Record, chosen: impl Fn(&Version) -> bool) -> Self {
        // `Seen::of` already spares whatever a total replaced.
        let must_travel =
            |v: &&Version| !chosen(v) && v.role() != Role::Counter && !v.dot.actor.is_acceptor();
        let staying = record.versions().iter().filter(must_travel).map(|version| version.dot).collect();
        Self { address, seen: Seen::of(record, &chosen), action: Action::DeleteBeside(staying) }
    }

    /// Returns the dot that it used. `mint` is given the highest counter that the dot must pass.
    pub fn apply(
        &self,
        record: &mut Record,
        round: Round,
        now: WallTime,
        mint: impl FnOnce(u64) -> Dot,
    ) -> Result<Option<Dot>, Error> {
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
            Self::DeleteBeside(ref dots) => return check_heard(record, dots).map(|()| false),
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
            Self::Add { by, era, ref dead } => {
                let is_total = |version: &Version| (version.role(), version.era()) == (Role::Counter, era);
                record.take(|version| is_total(version) && dead.covers(version.dot), round);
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
