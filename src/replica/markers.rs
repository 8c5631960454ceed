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
//! others have elements, so it notes the head as [`Unchecked`], and `types` looks into it.

use std::collections::{BTreeMap, BTreeSet};
use std::ops::ControlFlow;

use parking_lot::Mutex;

use super::change::Change;
use super::update::Update;
use super::visit::{address_of, visit_range};
use crate::config::Shard;
use crate::protocol::{Conflicts, WallTime};
use crate::storage::format::{self, RecordSet};
use crate::storage::{DiskError, StagingArea, Store};
use crate::version::{Address, AddressRange, Header, Record, Role, Version};

/// With more heads to check in one shard, all of its heads are checked.
const MAX_UNCHECKED_HEADS: usize = 256;

/// One of the two collections that a key can be.
#[derive(Clone, PartialEq, Eq, PartialOrd, Ord)]
pub(super) struct CollectionId {
    pub head: Address,
    pub role: Role,
}

/// Where a shard's markers may not agree with its elements.
pub enum Unchecked {
    /// These heads may have a marker or a lifetime, and no element.
    Heads(BTreeSet<Address>),
    /// Any head may.
    AllHeads,
    /// Any head may, and any element may lack its marker.
    Everything,
}

#[derive(Default)]
pub struct UncheckedShards(Mutex<BTreeMap<Shard, Unchecked>>);

/// The elements of one shard, as they are stored.
pub(super) struct StoredElements<'a> {
    pub store: &'a Store,
    pub record_set: RecordSet,
    pub shard: Shard,
}

/// What a head record says of one collection's elements, at one moment.
pub(super) struct Marking<'a> {
    head: &'a Record,
    role: Role,
    oldest_generation: u32,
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
}

impl UncheckedShards {
    pub fn note(&self, shard: Shard, new: Unchecked) {
        let mut shards = self.0.lock();
        let known = shards
            .entry(shard)
            .or_insert(Unchecked::Heads(BTreeSet::new()));
        match (known, new) {
            (Unchecked::Heads(known), Unchecked::Heads(new))
                if known.len() + new.len() <= MAX_UNCHECKED_HEADS =>
            {
                // Copies, since an address may be a slice of a large message.
                known.extend(new.iter().map(|head| Address::from_bytes(head.as_bytes())));
            }
            (known @ Unchecked::Everything, _) | (known, Unchecked::Everything) => {
                *known = Unchecked::Everything;
            }
            (known, _) => *known = Unchecked::AllHeads,
        }
    }

    /// The caller must note again what it cannot check.
    pub fn take(&self) -> BTreeMap<Shard, Unchecked> {
        std::mem::take(&mut self.0.lock())
    }
}

impl StoredElements<'_> {
    /// The first of a collection's first `limit` records that is `wanted`.
    pub fn find(
        &self,
        collection: &CollectionId,
        limit: usize,
        wanted: impl Fn(&Address, &Record) -> bool,
    ) -> Result<Option<(Address, Record)>, DiskError> {
        let prefix = Address::of_elements(collection.role, &collection.head.key());
        let range = AddressRange::with_prefix(&prefix, limit);
        let areas = [StagingArea::of(self.shard.partition)];
        let mut visited = 0;
        let mut found = None;
        let visit = |key: &[u8], value: &[u8]| {
            // A damaged record is left to the next read of it.
            let record = format::decode(key, value).map(|record| (address_of(key), record));
            found = record.filter(|(address, record)| wanted(address, record));
            visited += 1;
            if found.is_some() || visited >= limit {
                return ControlFlow::Break(());
            }
            ControlFlow::Continue(())
        };
        visit_range(
            self.store,
            self.record_set,
            self.shard,
            areas,
            &range,
            visit,
        )?;
        Ok(found)
    }
}

impl<'a> Marking<'a> {
    pub fn new(head: &'a Record, role: Role, now: WallTime) -> Self {
        Self {
            head,
            role,
            oldest_generation: head.oldest_generation(now),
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
        values.filter(|value| self.is_live(value))
    }

    fn is_live(&self, version: &Version) -> bool {
        version.generation() >= self.oldest_generation && !version.expiry.is_over(self.now)
    }
}

/// Whether the record is an element's, or has a marker or a lifetime.
#[inline]
pub(super) fn is_of_collection(address: &Address, record: &Record) -> bool {
    let mut versions = record.versions().iter();
    address.collection().is_some()
        || versions.any(|it| it.role().is_marker() || it.role() == Role::Lifetime)
}

#[inline]
pub(super) fn bears_on_markers(change: &Change) -> bool {
    is_of_collection(change.address, change.before)
        || is_of_collection(change.address, change.after)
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
        if stored.find(collection, usize::MAX, is_unmarked)?.is_some() {
            return Ok(Finding::Unmarked { generation });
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
