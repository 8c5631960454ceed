//! Keeps a marker beside every element that this replica holds.
//!
//! A marker and an element are two records. Conditional writes, repair and concurrent deletes can
//! each bring one without the other, and an element with no marker would be missed by scans, and so
//! by backups. So from level 2 on every replica keeps this invariant by itself:
//!
//! > If it holds a live element, its copy of the head has a marker that lasts as long.
//!
//! A change that would break it mints a new marker, in the same atomic write. That marker never
//! expires, and spreads as any version does.
//!
//! The opposite, a marker with no element, gives no wrong answer, since readers look for an element
//! before they say that the key exists. It only wastes space. A replica cannot tell whether the
//! others have elements, so it notes the head as unchecked, and `types` looks into it.

use std::collections::{BTreeMap, BTreeSet};
use std::ops::ControlFlow;

use super::change::Change;
use super::doomed::points_in;
use super::shards::ShardState;
use super::stored::{Budget, Entry, StoredShard};
use super::update::Update;
use crate::protocol::{Conflicts, WallTime};
use crate::storage::DiskError;
use crate::version::{Address, AddressRange, Header, RangeTombstone, Record, Role, Version};

/// Most searches end with one of the first few elements.
const LIKELY_SEARCH: usize = 4;

/// One of the two collections that a key can be.
#[derive(Clone, PartialEq, Eq, PartialOrd, Ord)]
pub(super) struct CollectionId {
    pub head: Address,
    pub role: Role,
}

/// The elements of one shard, as they are stored.
pub(super) struct StoredElements<'a> {
    pub shard_state: &'a ShardState,
    pub stored: &'a StoredShard<'a>,
}

/// What came of looking for an element.
pub(super) enum Search {
    Found(Address, Box<Record>),
    None,
    /// Too many others are in the way.
    Abandoned,
}

/// What a head record says of one collection's elements, at one moment.
pub(super) struct Marking<'a> {
    head: &'a Record,
    role: Role,
    oldest_generation: u32,
    range_tombstones: Vec<RangeTombstone>,
    now: WallTime,
}

/// What an update does to one collection.
pub(super) enum Finding {
    Sound,
    /// It may leave a marker with no element.
    MayBeEmpty,
    /// It leaves an element with no marker, in this generation or an earlier one.
    Unmarked {
        generation: u32,
    },
    /// It may do so, and to find out would take too long.
    MayBeUnmarked {
        generation: u32,
    },
}

impl StoredElements<'_> {
    /// The first live record of a collection that is `wanted`, among at most `limit`.
    pub fn find(
        &self,
        collection: &CollectionId,
        limit: usize,
        wanted: impl Fn(&Address, &Record) -> bool,
    ) -> Result<Search, DiskError> {
        self.find_among(collection, None, limit, wanted)
    }

    /// With `candidates`, it looks at no others.
    fn find_among(
        &self,
        collection: &CollectionId,
        candidates: Option<BTreeSet<Address>>,
        limit: usize,
        wanted: impl Fn(&Address, &Record) -> bool,
    ) -> Result<Search, DiskError> {
        let range = AddressRange::with_prefix(&collection.prefix(), LIKELY_SEARCH);
        let mut budget = Budget::of(limit);
        let mut search = Search::None;
        let visit = |entry: Entry| {
            if budget.spend(entry).is_break() {
                search = Search::Abandoned;
                return ControlFlow::Break(());
            }
            // A damaged record is left to the next read of it.
            match self.stored.decode_for_reader(entry) {
                Some((address, record)) if wanted(&address, &record) => {
                    search = Search::Found(address, Box::new(record));
                    ControlFlow::Break(())
                }
                _ => ControlFlow::Continue(()),
            }
        };
        match &candidates {
            Some(candidates) => self
                .stored
                .visit_each(points_in(&range, candidates), visit)?,
            None => self.shard_state.visit_live(self.stored, &range, visit)?,
        }
        Ok(search)
    }

    /// The elements that may survive a range tombstone which has just come to the head.
    fn survivors(&self, collection: &CollectionId, head: &Change) -> Option<BTreeSet<Address>> {
        let tombstone = head.new_range_tombstones(collection.role).next()?;
        self.shard_state
            .accounts
            .ledgers
            .get(&collection.prefix())?
            .survivors(&tombstone)
    }
}

impl CollectionId {
    fn prefix(&self) -> Address {
        Address::of_elements(self.role, &self.head.key())
    }
}

impl<'a> Marking<'a> {
    pub fn new(head: &'a Record, role: Role, now: WallTime) -> Self {
        Self {
            head,
            role,
            oldest_generation: head.oldest_generation(now),
            range_tombstones: head.range_tombstones_of(role).collect(),
            now,
        }
    }

    pub fn has_live_marker(&self) -> bool {
        self.live_markers().next().is_some()
    }

    pub fn is_live_element(&self, element: &Record) -> bool {
        self.live_values(element).next().is_some()
    }

    /// The latest generation in which the element has a live value that no marker outlasts.
    fn unmarked_generation(&self, element: &Record) -> Option<u32> {
        let unmarked = self.live_values(element).filter(|it| !self.outlasts(it));
        unmarked.map(Version::generation).max()
    }

    /// If the change of the head from `before` may have left an element unmarked, the latest
    /// generation that it can have. An ended generation is live again once its lifetime is gone.
    fn exposed_since(&self, before: &Marking) -> Option<u32> {
        let lost = before.live_markers().filter(|marker| self.is_live(marker));
        let lost = lost.filter(|marker| !self.outlasts(marker));
        let revived = (self.oldest_generation..before.oldest_generation).next_back();
        lost.map(Version::generation).chain(revived).max()
    }

    fn outlasts(&self, version: &Version) -> bool {
        self.head.with_role(self.role).any(|marker| {
            marker.generation() >= version.generation()
                && marker.expiry.end() >= version.expiry.end()
        })
    }

    fn live_markers(&self) -> impl Iterator<Item = &Version> {
        let markers = self.head.with_role(self.role);
        markers.filter(|marker| self.is_live(marker))
    }

    fn live_values<'r>(&self, element: &'r Record) -> impl Iterator<Item = &'r Version> {
        let values = element.with_role(Role::Value);
        let is_hidden = |value| self.range_tombstones.iter().any(|it| it.hides(value));
        values.filter(move |value| self.is_live(value) && !is_hidden(value))
    }

    fn is_live(&self, version: &Version) -> bool {
        version.generation() >= self.oldest_generation && !version.expiry.is_over(self.now)
    }
}

/// Whether the record is part of a collection, or has a marker or a lifetime.
#[inline]
pub(super) fn is_of_collection(address: &Address, record: &Record) -> bool {
    let mut versions = record.versions().iter();
    address.part_of().is_some()
        || versions.any(|it| it.role().is_marker() || it.role() == Role::Lifetime)
}

/// Whether a head has a running lifetime and nothing for it to end, as when an expiry has met a
/// concurrent delete.
pub(super) fn has_bare_lifetime(head: &Record, now: WallTime) -> bool {
    let header = Header::of(head, now, Conflicts::Siblings);
    header.until.is_some() && !header.has_collection()
}

/// `elements` are the places of the collection's elements in the update.
pub(super) fn examine(
    collection: &CollectionId,
    head: &Change,
    elements: &[usize],
    update: &Update,
    stored: &StoredElements,
    now: WallTime,
) -> Result<Finding, DiskError> {
    let marking = Marking::new(head.after, collection.role, now);
    let elements = elements.iter().map(|&place| update.record(place));
    let unmarked = elements
        .clone()
        .map(|it| marking.unmarked_generation(it.after));
    let unmarked = unmarked.max().flatten();
    let exposed = marking.exposed_since(&Marking::new(head.before, collection.role, now));

    if let Some(generation) = unmarked {
        let generation = generation.max(exposed.unwrap_or(0));
        return Ok(Finding::Unmarked { generation });
    }
    if let Some(generation) = exposed {
        let updated = BTreeSet::from_iter(elements.clone().map(|element| element.address));
        let is_unmarked = |address: &Address, element: &Record| {
            !updated.contains(address) && marking.unmarked_generation(element).is_some()
        };
        let survivors = stored.survivors(collection, head);
        match stored.find_among(
            collection,
            survivors,
            stored.stored.sizes.search(),
            is_unmarked,
        )? {
            Search::Found(..) => return Ok(Finding::Unmarked { generation }),
            Search::Abandoned => return Ok(Finding::MayBeUnmarked { generation }),
            Search::None => {}
        }
    }

    let has_changed = head.differs() || elements.clone().any(|element| element.differs());
    let has_element = elements.clone().any(|it| marking.is_live_element(it.after));
    if has_changed && !has_element && marking.has_live_marker() {
        return Ok(Finding::MayBeEmpty);
    }
    Ok(Finding::Sound)
}

/// The collections that an update bears on, each with the places of its elements in the update.
pub(super) fn collections_in(update: &Update) -> BTreeMap<CollectionId, Vec<usize>> {
    let mut collections = BTreeMap::<_, Vec<_>>::new();
    for (index, change) in update.records().enumerate() {
        let id = |role| CollectionId {
            head: Address::head(&change.address.key()),
            role,
        };
        let has = |role| change.before.has_role(role) || change.after.has_role(role);
        match change.address.collection() {
            Some(role) if has(Role::Value) => collections.entry(id(role)).or_default().push(index),
            Some(_) => {}
            // A head that loses an ended lifetime may have lost its markers before.
            None => {
                let loses_lifetime = change.loses(Role::Lifetime);
                for role in Role::MARKERS {
                    if has(role) || loses_lifetime {
                        collections.entry(id(role)).or_default();
                    }
                }
            }
        }
    }
    collections
}
