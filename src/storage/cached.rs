//! An engine behind a cache of the values that were read most.
//!
//! An engine caches pages, and a read still has to search several. A hash table takes one step.

use std::io;
use std::time::Duration;

use bytes::Bytes;
use quick_cache::Weighter;
use quick_cache::sync::{Cache, GuardResult};
use smallvec::SmallVec;

use super::engine::Engine;
use super::table::{Entries, weight};
use super::{Direction, KeyRange, Visitor};

/// For a longer value the search is a small part of the cost.
const MAX_VALUE_BYTES: usize = 16 << 10;
const TYPICAL_WEIGHT: u64 = 1024;

/// A short one lies in the cache's own table, where it is compared without following a pointer.
type Key = SmallVec<[u8; 48]>;

pub struct Cached {
    engine: Box<dyn Engine>,
    values: Cache<Key, Bytes, BySize>,
}

#[derive(Clone)]
struct BySize;

impl Weighter<Key, Bytes> for BySize {
    fn weight(&self, key: &Key, value: &Bytes) -> u64 {
        weight(key, Some(value))
    }
}

impl Cached {
    pub fn new(engine: Box<dyn Engine>, bytes: u64) -> Self {
        Self {
            engine,
            values: Cache::with_weighter(
                (bytes / TYPICAL_WEIGHT).min(1 << 20) as usize,
                bytes,
                BySize,
            ),
        }
    }
}

impl Engine for Cached {
    fn get(&self, key: &[u8]) -> io::Result<Option<Bytes>> {
        // Removing a key voids its vacancy, so a value read before a checkpoint cannot be cached after it.
        let vacancy = match self
            .values
            .get_value_or_guard(&Key::from_slice(key), Some(Duration::ZERO))
        {
            GuardResult::Value(value) => return Ok(Some(value)),
            GuardResult::Guard(vacancy) => vacancy,
            GuardResult::Timeout => return self.engine.get(key),
        };
        let found = self.engine.get(key)?;
        if let Some(value) = found
            .as_ref()
            .filter(|value| value.len() <= MAX_VALUE_BYTES)
        {
            // A copy, since the engine's may keep a whole page alive.
            let _ = vacancy.insert(Bytes::copy_from_slice(value));
        }
        Ok(found)
    }

    fn scan(&self, range: KeyRange, direction: Direction, visit: &mut Visitor) -> io::Result<()> {
        self.engine.scan(range, direction, visit)
    }

    fn absorb(&self, entries: &mut Entries) -> io::Result<()> {
        let mut keys = Vec::new();
        self.engine
            .absorb(&mut entries.inspect(|(key, _)| keys.push(*key)))?;
        keys.into_iter()
            .for_each(|key| drop(self.values.remove(&Key::from_slice(key))));
        Ok(())
    }

    fn reclaim(&self, room: u64) -> io::Result<()> {
        self.engine.reclaim(room)
    }

    fn has_failed(&self) -> bool {
        self.engine.has_failed()
    }
}
