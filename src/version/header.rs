//! What a key's head record says about the key as a whole: its type, and how long it lives.
//!
//! A map or set has a record for each element, and these cannot all be expired in one write. So the
//! head holds one version, the *lifetime*, whose expiry is that of the whole collection, and every
//! element carries the *generation* in which it was written. When the lifetime expires, its
//! generation is over. That hides all its elements at once, and keeps them hidden when the key is
//! written again in the next generation. A counter expires in the same way.

use smallvec::SmallVec;

use super::{Record, Role, Version};
use crate::protocol::{Conflicts, WallTime};
use crate::{Code, Error};

/// The roles that give a key its type.
const TYPE_ROLES: [Role; 6] = [
    Role::Value,
    Role::Map,
    Role::Set,
    Role::Counter,
    Role::List,
    Role::SortedSet,
];

/// A summary of a head record at one moment. It is computed for each request, and never stored.
#[derive(Clone, Debug)]
pub struct Header {
    /// The oldest generation that is not over.
    pub oldest_generation: u32,
    /// The generation that a new write belongs to.
    pub generation: u32,
    /// When the map, set or counter expires.
    pub until: Option<WallTime>,
    /// The key's types. It has several only if they were created concurrently.
    pub types: SmallVec<[Role; 2]>,
    now: WallTime,
}

impl Header {
    pub fn of(head: &Record, now: WallTime, conflicts: Conflicts) -> Self {
        let oldest_generation = oldest_generation(head, now);
        let mut header = Self {
            oldest_generation,
            generation: oldest_generation,
            until: None,
            types: SmallVec::new(),
            now,
        };

        for role in TYPE_ROLES {
            // If the latest value wins, the losers must not show when the winner has expired.
            let only_latest = role == Role::Value && conflicts == Conflicts::Latest;
            let candidates = if only_latest { 1 } else { usize::MAX };
            let latest_first = versions_with(head, role).rev().take(candidates);
            let visible = latest_first.filter(|version| header.is_visible(version));
            if let Some(generation) = visible.map(Version::generation).max() {
                header.types.push(role);
                header.generation = header.generation.max(generation);
            }
        }

        if header.has_collection() {
            let lifetime = latest_lifetime(head, header.generation);
            header.until = lifetime.and_then(|lifetime| lifetime.expiry.until);
        }
        header
    }

    /// Whether a version of the head has neither expired nor belongs to a generation that is over.
    pub fn is_visible(&self, version: &Version) -> bool {
        !version.expiry.is_over(self.now)
            && (version.role().has_own_expiry() || version.generation() >= self.oldest_generation)
    }

    pub fn has(&self, role: Role) -> bool {
        self.types.contains(&role)
    }

    /// Whether the key is a map, a set or a counter.
    pub fn has_collection(&self) -> bool {
        self.types.iter().any(|role| !role.has_own_expiry())
    }

    /// Fails if the key exists and does not have this type.
    pub fn check(&self, role: Role) -> Result<(), Error> {
        match self.types.first() {
            Some(actual) if !self.has(role) => Err(actual.wrong_type_error(role)),
            _ => Ok(()),
        }
    }

    /// The value of the counter: the sum of every actor's running total.
    pub fn sum(&self, head: &Record) -> i128 {
        versions_with(head, Role::Counter)
            .filter(|total| self.is_visible(total))
            .map(Version::total)
            .sum()
    }
}

/// Refuses an increment that would take a counter out of the range of `i64`.
pub fn check_overflow(sum: i128, by: i64) -> Result<(), Error> {
    let after = sum + i128::from(by);
    // Concurrent increments can overshoot the range, so a step back toward it is always allowed.
    if i64::try_from(after).is_ok() || after.abs() <= sum.abs() {
        return Ok(());
    }
    let detail = format!("the counter is {sum}, and adding {by} would overflow 64 bits");
    Err(Error::new(Code::Overflow, detail))
}

/// The generation after the last one whose lifetime has expired.
fn oldest_generation(head: &Record, now: WallTime) -> u32 {
    let is_over = |&generation: &u32| {
        latest_lifetime(head, generation).is_some_and(|lifetime| lifetime.expiry.is_over(now))
    };
    let generations = versions_with(head, Role::Lifetime).map(Version::generation);
    generations.filter(is_over).max().map_or(0, |last| last + 1)
}

/// Of concurrent lifetimes for one generation, only the latest counts.
fn latest_lifetime(head: &Record, generation: u32) -> Option<&Version> {
    versions_with(head, Role::Lifetime).rfind(|lifetime| lifetime.generation() == generation)
}

fn versions_with(head: &Record, role: Role) -> impl DoubleEndedIterator<Item = &Version> {
    let versions = head.versions().iter();
    versions.filter(move |version| version.role() == role)
}
