//! Committed writes that the engine does not have yet, kept in memory for reads.

use std::collections::BTreeMap;
use std::ops::{Bound, ControlFlow};

use bytes::Bytes;
use parking_lot::RwLock;

use super::filter::Filter;
use super::{Direction, KeyRange, Visitor, Write};

const FILTER_BYTES: usize = 128 << 10;
const SHORT_BYTES: usize = 2 << 10;
/// What a table spends on an entry besides its key and value.
const ENTRY_OVERHEAD: usize = 200;

/// Distinct keys in order, each with its value or with `None` for a removal.
pub type Entries<'a, 'iter> = dyn Iterator<Item = (&'a [u8], Option<&'a [u8]>)> + 'iter;

pub struct Table {
    entries: RwLock<BTreeMap<Key, Option<Bytes>>>,
    /// Spares most reads the search and the lock.
    filter: Filter,
}

/// Sorts as its bytes do. The head settles most comparisons without following a pointer.
#[derive(PartialEq, Eq, PartialOrd, Ord)]
struct Key {
    head: [u64; 3],
    bytes: Bytes,
}

impl Default for Table {
    fn default() -> Self {
        Self {
            entries: RwLock::default(),
            filter: Filter::empty(FILTER_BYTES),
        }
    }
}

impl Table {
    pub fn apply(&self, batch: &[Write]) {
        for (key, _) in batch {
            self.filter.insert(key);
        }
        // Short keys and values are copied into one block. Thousands of small ones, freed much later by another
        // thread, would leave the allocator of the request threads with nothing but cold memory.
        let short = |bytes: &&Bytes| bytes.len() <= SHORT_BYTES;
        let parts = batch
            .iter()
            .flat_map(|(key, value)| [Some(key), value.as_ref()])
            .flatten()
            .filter(short);
        let mut block = Bytes::from(Vec::from_iter(parts.map(|bytes| &bytes[..])).concat());
        let mut keep = |bytes: &Bytes| {
            if short(&bytes) {
                block.split_to(bytes.len())
            } else {
                bytes.clone()
            }
        };
        let entries = batch
            .iter()
            .map(|(key, value)| (Key::new(keep(key)), value.as_ref().map(&mut keep)));
        self.entries.write().extend(entries);
    }

    /// `Some(None)` if the key was removed.
    pub fn get(&self, key: &[u8]) -> Option<Option<Bytes>> {
        self.filter
            .may_contain(key)
            .then(|| self.entries.read().get(&Key::copy(key)).cloned())?
    }

    pub fn is_empty(&self) -> bool {
        self.entries.read().is_empty()
    }

    pub fn with_entries<T>(&self, act: impl FnOnce(&mut Entries) -> T) -> T {
        act(&mut self
            .entries
            .read()
            .iter()
            .map(|(key, value)| (&key.bytes[..], value.as_deref())))
    }

    /// Holds no lock between steps, so a slow reader never delays a commit. The range is not empty.
    pub fn range(&self, range: KeyRange, direction: Direction) -> impl Iterator<Item = Write> {
        let mut rest = (range.0.map(Key::copy), range.1.map(Key::copy));
        std::iter::from_fn(move || {
            let entries = self.entries.read();
            let (key, value) =
                direction.next(&mut entries.range((rest.0.as_ref(), rest.1.as_ref())))?;
            let passed = Bound::Excluded(Key::new(key.bytes.clone()));
            match direction {
                Direction::Forward => rest.0 = passed,
                Direction::Reverse => rest.1 = passed,
            }
            Some((key.bytes.clone(), value.clone()))
        })
    }
}

impl Key {
    fn new(bytes: Bytes) -> Self {
        let mut head = [[0; 8]; 3];
        let length = bytes.len().min(size_of_val(&head));
        head.as_flattened_mut()[..length].copy_from_slice(&bytes[..length]);
        Self {
            head: head.map(u64::from_be_bytes),
            bytes,
        }
    }

    fn copy(bytes: &[u8]) -> Self {
        Self::new(Bytes::copy_from_slice(bytes))
    }
}

/// A bound on the room that an entry takes, in a table or in a log.
pub fn weight(key: &[u8], value: Option<&[u8]>) -> u64 {
    (ENTRY_OVERHEAD + key.len() + value.map_or(0, <[u8]>::len)) as u64
}

/// Visits what the scan `older` finds, as changed by `newer`. Both run in `direction`.
pub fn overlay<E>(
    newer: impl Iterator<Item = Write>,
    direction: Direction,
    visit: &mut Visitor,
    older: impl FnOnce(&mut Visitor) -> Result<(), E>,
) -> Result<(), E> {
    let mut newer = newer.peekable();
    // Visits the newer entries up to and including `limit`, and tells whether one replaces it.
    let mut catch_up = |limit: Option<&[u8]>, visit: &mut Visitor| {
        let due = |(key, _): &Write| match direction {
            Direction::Forward => limit.is_none_or(|limit| &key[..] <= limit),
            Direction::Reverse => limit.is_none_or(|limit| &key[..] >= limit),
        };
        let mut replaced = false;
        while let Some((key, value)) = newer.next_if(due) {
            replaced = limit == Some(&key);
            if let Some(value) = value {
                visit(&key, &value)?;
            }
        }
        ControlFlow::Continue(replaced)
    };
    let mut flow = ControlFlow::Continue(());
    older(&mut |key, value| {
        flow = match catch_up(Some(key), visit) {
            ControlFlow::Continue(false) => visit(key, value),
            replaced => replaced.map_continue(drop),
        };
        flow
    })?;
    if flow.is_continue() {
        let _ = catch_up(None, visit);
    }
    Ok(())
}
