//! An engine behind a cache of the values that were read or written most.
//!
//! An engine caches pages, and a read still has to search several. A hash table takes one step, and
//! is known not to wait for the disk.

use std::io;
use std::time::Duration;

use bytes::Bytes;
use quick_cache::Weighter;
use quick_cache::sync::{Cache, GuardResult};
use smallvec::SmallVec;

use super::direction::Direction;
use super::disk::{KeyRange, Visitor};
use super::engine::{Engine, KeyVisitor, Progress, Urgency};
use super::format::is_entry_key;
use super::memtable::{Entries, weight};

/// Longer values are not cached, since the search is a small part of what they cost to read.
const MAX_VALUE_BYTES: usize = 16 << 10;
const TYPICAL_WEIGHT: u64 = 1024;

/// A short key is stored inline in the cache's table, and compared without following a pointer.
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
        let expected_items = (bytes / TYPICAL_WEIGHT).min(1 << 20) as usize;
        Self {
            engine,
            values: Cache::with_weighter(expected_items, bytes, BySize),
        }
    }
}

impl Engine for Cached {
    fn get(&self, key: &[u8]) -> io::Result<Option<Bytes>> {
        // A checkpoint that changes the key replaces this placeholder, and inserting through it then
        // fails. So a value that was read before the checkpoint cannot be cached after it.
        let placeholder = match self
            .values
            .get_value_or_guard(&Key::from_slice(key), Some(Duration::ZERO))
        {
            GuardResult::Value(value) => return Ok(Some(value)),
            GuardResult::Guard(placeholder) => placeholder,
            GuardResult::Timeout => return self.engine.get(key),
        };
        let found = self.engine.get(key)?;
        if let Some(value) = found
            .as_ref()
            .filter(|value| value.len() <= MAX_VALUE_BYTES)
        {
            // A copy, since the engine's may keep a whole page alive.
            let _ = placeholder.insert(Bytes::copy_from_slice(value));
        }
        Ok(found)
    }

    fn get_from_memory(&self, key: &[u8]) -> Option<Option<Bytes>> {
        self.values.get(&Key::from_slice(key)).map(Some)
    }

    fn scan(&self, range: KeyRange, direction: Direction, visit: &mut Visitor) -> io::Result<()> {
        self.engine.scan(range, direction, visit)
    }

    fn length(&self, key: &[u8]) -> io::Result<u64> {
        self.engine.length(key)
    }

    fn scan_keys(&self, visit: &mut KeyVisitor) -> io::Result<()> {
        self.engine.scan_keys(visit)
    }

    fn ingest(&self, entries: &mut Entries) -> io::Result<()> {
        let mut written = Vec::new();
        self.engine
            .ingest(&mut entries.inspect(|&entry| written.push(entry)))?;
        for (key, value) in written.into_iter().filter(|(key, _)| !is_entry_key(key)) {
            let key = Key::from_slice(key);
            match value.filter(|value| value.len() <= MAX_VALUE_BYTES) {
                Some(value) => self.values.insert(key, Bytes::copy_from_slice(value)),
                None => _ = self.values.remove(&key),
            }
        }
        Ok(())
    }

    fn reclaim(&self, room: u64, urgency: Urgency) -> io::Result<Progress> {
        self.engine.reclaim(room, urgency)
    }

    fn has_failed(&self) -> bool {
        self.engine.has_failed()
    }
}
