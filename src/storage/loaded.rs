//! What has been read from the disk for work that waits to run again.
//!
//! Work under a shard's lock must not wait for the disk. So the store answers only from memory, and
//! otherwise names what it *misses*. The work gives up, having changed nothing. A thread *loads*
//! what was missing, and the work runs again from its start.
//!
//! Writes go on meanwhile, so a load is entered here before the disk is read, and each commit that ends
//! from then on is laid over it:
//!
//! ```text
//! the load of k is entered
//! a thread reads k              "old"
//! k is written and committed    "new" is laid over the load, and leaves the staging area
//! the work runs again           it finds "new"
//! ```
//!
//! So the loads and the staged writes together always show what the store holds.

use std::collections::BTreeMap;
use std::ops::{Bound, ControlFlow, Range};
use std::sync::{Arc, OnceLock};

use bytes::Bytes;
use parking_lot::Mutex;

use super::direction::Direction;
use super::disk::{Disk, DiskError, KeyRange, Visitor};
use super::misses::RangeMiss;
use super::overlay::overlay;

/// The loads of one staging area.
#[derive(Default)]
pub(super) struct Loaded {
    keys: BTreeMap<Bytes, HeldKey>,
    ranges: Vec<Arc<RangeLoad>>,
}

/// One key's value, once it has been read. All who miss the key at one time share it.
pub(super) type KeyLoad = OnceLock<Result<Option<Bytes>, DiskError>>;

#[derive(Default)]
struct HeldKey {
    load: Arc<KeyLoad>,
    holders: usize,
}

/// The first entries of a range.
pub(super) struct RangeLoad {
    pub wanted: RangeMiss,
    found: OnceLock<Found>,
    /// What has been committed in the range since the load was entered.
    newer: Mutex<BTreeMap<Bytes, Option<Bytes>>>,
}

struct Found {
    /// The part of the wanted range that was read.
    keys: Range<Bytes>,
    /// In ascending order.
    entries: Vec<(Bytes, Bytes)>,
}

impl Loaded {
    /// `None` if no load has the answer.
    pub fn get(&self, key: &[u8]) -> Option<Result<Option<Bytes>, DiskError>> {
        let of_key = self.keys.get(key).and_then(|held| held.load.get().cloned());
        of_key.or_else(|| self.ranges.iter().find_map(|load| load.get(key)).map(Ok))
    }

    /// A load with which a scan of `keys` can begin.
    pub fn range_at(&self, keys: &Range<Bytes>, direction: Direction) -> Option<Arc<RangeLoad>> {
        let has_beginning = |found: &Found| match direction {
            Direction::Forward => found.keys.contains(&keys.start),
            Direction::Reverse => found.keys.start < keys.end && keys.end <= found.keys.end,
        };
        let mut loads = self.ranges.iter();
        loads
            .find(|load| load.found.get().is_some_and(has_beginning))
            .cloned()
    }

    pub fn hold_key(&mut self, key: Bytes) -> Arc<KeyLoad> {
        let held = self.keys.entry(key).or_default();
        held.holders += 1;
        // One failure must not be handed on for as long as the key is in demand.
        if let Some(Err(_)) = held.load.get() {
            held.load = Arc::default();
        }
        held.load.clone()
    }

    pub fn release_key(&mut self, key: &[u8]) {
        let held = self.keys.get_mut(key).expect("the key is held");
        held.holders -= 1;
        if held.holders == 0 {
            self.keys.remove(key);
        }
    }

    pub fn hold_range(&mut self, load: Arc<RangeLoad>) {
        self.ranges.push(load);
    }

    pub fn release_range(&mut self, load: &Arc<RangeLoad>) {
        self.ranges.retain(|held| !Arc::ptr_eq(held, load));
    }

    /// Lays a commit over the loads, before its writes leave the staging area.
    pub fn note_commit(&mut self, writes: &BTreeMap<Bytes, Option<Bytes>>) {
        if !self.keys.is_empty() {
            for (key, value) in writes {
                if let Some(held) = self.keys.get_mut(key) {
                    held.load = Arc::new(Ok(value.clone()).into());
                }
            }
        }
        for load in &self.ranges {
            let inside = writes.range::<[u8], _>(bounds_of(&load.wanted.keys));
            let inside = inside.map(|(key, value)| (key.clone(), value.clone()));
            load.newer.lock().extend(inside);
        }
    }
}

impl RangeLoad {
    pub fn new(wanted: RangeMiss) -> Self {
        Self {
            wanted,
            found: OnceLock::new(),
            newer: Mutex::default(),
        }
    }

    /// Reads the disk, and says how many bytes it has kept.
    pub fn read(&self, disk: &dyn Disk) -> Result<usize, DiskError> {
        let RangeMiss {
            ref keys,
            direction,
            amount,
            ..
        } = self.wanted;
        let mut covered = keys.clone();
        let mut entries = Vec::new();
        let mut bytes = 0;
        disk.scan(bounds_of(keys), direction, &mut |key, value| {
            let mut copy = Bytes::from([key, value].concat());
            bytes += copy.len();
            entries.push((copy.split_to(key.len()), copy));
            if entries.len() < amount.entries && bytes < amount.bytes {
                return ControlFlow::Continue(());
            }
            match direction {
                Direction::Forward => covered.end = [key, &[0]].concat().into(),
                Direction::Reverse => covered.start = Bytes::copy_from_slice(key),
            }
            ControlFlow::Break(())
        })?;
        if direction == Direction::Reverse {
            entries.reverse();
        }
        self.found.get_or_init(|| Found {
            keys: covered,
            entries,
        });
        Ok(bytes)
    }

    /// Visits what it has of `rest`, and takes that off. It must be a load that [`Loaded::range_at`] gave.
    pub fn visit(&self, rest: &mut Range<Bytes>, direction: Direction, visit: &mut Visitor) {
        let found = self.found.get().expect("the range has been read");
        let part =
            (&rest.start).max(&found.keys.start).clone()..(&rest.end).min(&found.keys.end).clone();
        let newer = self.newer.lock();
        let inside = newer.range::<[u8], _>(bounds_of(&part));
        let inside = Vec::from_iter(inside.map(|(key, value)| (key.clone(), value.clone())));
        drop(newer);

        let position = |bound: &Bytes| found.entries.partition_point(|(key, _)| key < bound);
        let mut older = found.entries[position(&part.start)..position(&part.end)].iter();
        let mut inside = inside.into_iter();
        let inside = std::iter::from_fn(|| direction.next(&mut inside));
        let Ok(()) = overlay::<std::convert::Infallible>(inside, direction, visit, |visit| {
            while direction
                .next(&mut older)
                .is_some_and(|(key, value)| visit(key, value).is_continue())
            {}
            Ok(())
        });

        match direction {
            Direction::Forward => rest.start = part.end,
            Direction::Reverse => rest.end = part.start,
        }
    }

    fn get(&self, key: &[u8]) -> Option<Option<Bytes>> {
        let found = self.found.get()?;
        if key < &found.keys.start[..] || key >= &found.keys.end[..] {
            return None;
        }
        let stored = || {
            let position = found
                .entries
                .binary_search_by(|(other, _)| other[..].cmp(key));
            Some(found.entries[position.ok()?].1.clone())
        };
        Some(self.newer.lock().get(key).cloned().unwrap_or_else(stored))
    }
}

pub(super) fn bounds_of(keys: &Range<Bytes>) -> KeyRange<'_> {
    (Bound::Included(&keys.start), Bound::Excluded(&keys.end))
}
