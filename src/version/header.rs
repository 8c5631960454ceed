//! What a key's head says of the key as a whole: its type, and how long it lives.
//!
//! A collection expires by one version in its head, its *lifetime*. Every element carries the *era* in
//! which it was written. An expired lifetime ends its era, which hides all those elements at once, and
//! keeps them hidden when the key is written again.

use smallvec::SmallVec;

use super::{Record, Role, Version};
use crate::protocol::{Conflicts, WallTime};
use crate::{Code, Error};

#[derive(Clone, Debug)]
pub struct Header {
    /// The eras below this are over.
    pub oldest_generation: u32,
    /// The era of a write that is made now.
    pub generation: u32,
    /// When the collection or counter expires.
    pub until: Option<WallTime>,
    /// More than one only if they were created concurrently.
    pub types: SmallVec<[Role; 2]>,
    now: WallTime,
}

impl Header {
    /// With a `single_winner`, only the latest value counts.
    pub fn of(head: &Record, now: WallTime, conflicts: Conflicts) -> Self {
        let with = |role| {
            head.versions()
                .iter()
                .filter(move |version| version.role() == role)
        };
        let lifetime =
            |generation| with(Role::Lifetime).rfind(|version| version.generation() == generation);
        let ended = |&generation: &u32| {
            lifetime(generation).is_some_and(|latest| latest.expiry.is_over(now))
        };
        let oldest_generation = with(Role::Lifetime)
            .map(Version::generation)
            .filter(ended)
            .max()
            .map_or(0, |generation| generation + 1);
        let mut header = Self {
            oldest_generation,
            generation: oldest_generation,
            until: None,
            types: SmallVec::new(),
            now,
        };
        for role in [
            Role::Value,
            Role::Map,
            Role::Set,
            Role::Counter,
            Role::List,
            Role::SortedSet,
        ] {
            let counted = if role == Role::Value && conflicts == Conflicts::Latest {
                1
            } else {
                usize::MAX
            };
            let live = with(role)
                .rev()
                .take(counted)
                .filter(|version| header.is_visible(version));
            if let Some(generation) = live.map(Version::generation).max() {
                header.types.push(role);
                header.generation = header.generation.max(generation);
            }
        }
        if header.has_collection() {
            header.until = lifetime(header.generation).and_then(|latest| latest.expiry.until);
        }
        header
    }

    /// Whether a version of the head is neither expired nor of an era that is over.
    pub fn is_visible(&self, version: &Version) -> bool {
        !version.expiry.is_over(self.now)
            && (version.role().has_own_expiry() || version.generation() >= self.oldest_generation)
    }

    pub fn has(&self, role: Role) -> bool {
        self.types.contains(&role)
    }

    /// A map, a set or a counter.
    pub fn has_collection(&self) -> bool {
        self.types.iter().any(|role| !role.has_own_expiry())
    }

    /// Refuses to treat the key as a type that it does not have, unless it has none.
    pub fn check(&self, role: Role) -> Result<(), Error> {
        self.types
            .first()
            .filter(|_| !self.has(role))
            .map_or(Ok(()), |other| Err(other.wrong_type_error(role)))
    }

    /// The value of the counter.
    pub fn sum(&self, head: &Record) -> i128 {
        let totals = head
            .versions()
            .iter()
            .filter(|v| v.role() == Role::Counter && self.is_visible(v));
        totals.map(Version::total).sum()
    }
}

/// Refuses an increment that would take a counter out of its range.
pub fn check_overflow(sum: i128, by: i64) -> Result<(), Error> {
    let after = sum + i128::from(by);
    // Concurrent increments can overshoot, and there must be a way back.
    if i64::try_from(after).is_ok() || after.abs() <= sum.abs() {
        return Ok(());
    }
    Err(Error::new(
        Code::Overflow,
        format!("the counter is {sum}, and adding {by} would overflow 64 bits"),
    ))
}
