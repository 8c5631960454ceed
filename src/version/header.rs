//! What a key's head record says about the key as a whole: its type, and how long it lives.
//!
//! A map or set has a record for each element, and these cannot all be expired in one write. So the
//! head holds one version, the *lifetime*, whose expiry is that of the whole collection, and every
//! element carries the *generation* in which it was written. When the lifetime expires, its
//! generation is over. That hides all its elements at once, and keeps them hidden when the key is
//! written again in the next generation. A counter expires in the same way.

use std::time::Duration;

use smallvec::SmallVec;

use super::{Expiry, Record, Role, Roles, Version};
use crate::protocol::{Conflicts, WallTime};
use crate::{Code, Error};

/// For this long after its end, a generation still takes the writes that were made for it. Then it
/// is *sealed*: no replica mints for it any more, and so its elements can be deleted for good.
pub const SEALING_DELAY: Duration = Duration::from_millis(500);

/// The roles that give a key its type.
const TYPE_ROLES: [Role; 10] = [
    Role::Value,
    Role::Map,
    Role::Set,
    Role::Counter,
    Role::List,
    Role::SortedSet,
    Role::Stream,
    Role::MapTree,
    Role::SetTree,
    Role::Integer,
];

/// A summary of a head record at one moment. It is computed for each request, and never stored.
#[derive(Clone, Debug)]
pub struct Header {
    /// The oldest generation that is not over.
    pub oldest_generation: u32,
    /// The generation that a new write belongs to.
    pub generation: u32,
    /// When the running lifetime ends. One may be left from a collection that has been emptied.
    pub until: Option<WallTime>,
    /// The key's types. It has several only if they were created concurrently. A map or set is
    /// listed for its marker, until [`Self::set_collection`] tells whether it has an element.
    pub types: SmallVec<[Role; 2]>,
    now: WallTime,
}

impl Header {
    pub fn of(head: &Record, now: WallTime, conflicts: Conflicts) -> Self {
        let mut header = Self {
            oldest_generation: 0,
            generation: 0,
            until: None,
            types: SmallVec::new(),
            now,
        };
        if head.has_role(Role::Lifetime) {
            header.oldest_generation = head.oldest_generation(now);
            header.generation = header.oldest_generation;
            header.until = head.first_end_of_generations(header.oldest_generation);
        }

        let held = Roles::from_iter(head.versions().iter().map(Version::role));
        for role in TYPE_ROLES.into_iter().filter(|&role| held.has(role)) {
            // If the latest value wins, the losers must not show when the winner has expired.
            let only_latest = role == Role::Value && conflicts == Conflicts::Latest;
            let generation = if only_latest {
                let latest = head.values().next_back();
                latest
                    .filter(|it| header.is_visible(it))
                    .map(Version::generation)
            } else {
                let visible = head.with_role(role).filter(|it| header.is_visible(it));
                visible.map(Version::generation).max()
            };
            if let Some(generation) = generation {
                header.types.push(role);
                header.generation = header.generation.max(generation);
            }
        }

        header
    }

    /// Corrects what the markers say of a map or set. `element` is the generation of one of its
    /// elements, or `None` if it has none.
    pub fn set_collection(&mut self, role: Role, element: Option<u32>) {
        self.types.retain(|other| *other != role);
        if let Some(generation) = element {
            self.types.push(role);
            self.types.sort_unstable();
            self.generation = self.generation.max(generation);
        }
    }

    /// The expiry of the map, set or counter, if the key is one and has been given an expiry.
    pub fn lifetime(&self) -> Option<Expiry> {
        let until = self.collection_expires()?;
        Some(Expiry::until(Some(until)))
    }

    /// When the map, set or counter expires, if the key is one.
    pub fn collection_expires(&self) -> Option<WallTime> {
        self.until.filter(|_| self.has_collection())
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
        head.count(|generation| generation >= self.oldest_generation)
    }

    /// The sum in a later copy of the head, of the generations that were running at this header's moment.
    pub fn sum_in_later(&self, later: &Record) -> i128 {
        later.count(|generation| (self.oldest_generation..=self.generation).contains(&generation))
    }
}

/// Refuses an increment that would take a counter out of the range of `i64`.
pub fn check_overflow(sum: i128, by: i64) -> Result<(), Error> {
    let after = sum.saturating_add(by.into());
    // Concurrent increments can overshoot the range, so a step back toward it is always allowed.
    if i64::try_from(after).is_ok() || after.unsigned_abs() <= sum.unsigned_abs() {
        return Ok(());
    }
    let detail = format!("the counter is {sum}, and adding {by} would overflow 64 bits");
    Err(Error::new(Code::Overflow, detail))
}

/// The lifetimes in a head record.
impl Record {
    /// The generation after the last one whose lifetime has expired.
    pub fn oldest_generation(&self, now: WallTime) -> u32 {
        self.generation_after(|expiry| expiry.is_over(now))
    }

    /// As [`Self::oldest_generation`], by this time alone. A lifetime that another node has freed
    /// does not count as ended for that reason.
    pub fn oldest_generation_by_clock(&self, now: WallTime) -> u32 {
        self.generation_after(|expiry| expiry.has_passed(now))
    }

    fn generation_after(&self, has_ended: impl Fn(Expiry) -> bool) -> u32 {
        let ended = self.lifetimes().filter(|it| has_ended(it.expiry));
        let last = ended.map(Version::generation).max();
        last.map_or(0, |last| last.saturating_add(1))
    }

    /// The generation after the last one that is sealed. See [`SEALING_DELAY`].
    pub fn oldest_unsealed_generation(&self, now: WallTime) -> u32 {
        self.oldest_generation(now.minus(SEALING_DELAY))
    }

    /// When the first of the generations from `oldest` on ends.
    fn first_end_of_generations(&self, oldest: u32) -> Option<WallTime> {
        let running = self.lifetimes().filter(|it| it.generation() >= oldest);
        running.filter_map(|lifetime| lifetime.expiry.until).min()
    }

    /// Of concurrent lifetimes for one generation, only the latest counts.
    fn lifetimes(&self) -> impl Iterator<Item = &Version> {
        let all = self.with_role(Role::Lifetime);
        all.clone().filter(move |lifetime| {
            let is_rival = |other: &&Version| other.generation() == lifetime.generation();
            let latest = all.clone().rfind(is_rival);
            latest.is_some_and(|latest| latest.dot == lifetime.dot)
        })
    }
}
