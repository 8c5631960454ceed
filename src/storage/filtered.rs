//! An engine behind a Bloom filter of its keys.
//!
//! To learn that a key is absent, sled would read a page and fjall would ask each of its tables.
//!
//! Removed keys stay in the filter and would fill it up, so after many removals it is rebuilt.

use std::fs;
use std::io;
use std::ops::ControlFlow;
use std::path::{Path, PathBuf};
use std::sync::Arc;
use std::sync::atomic::{AtomicUsize, Ordering::Relaxed};

use bytes::Bytes;
use parking_lot::Mutex;

use super::bloom::BloomFilter;
use super::direction::Direction;
use super::disk::{KeyRange, Visitor};
use super::engine::{Engine, KeyVisitor, Progress, Urgency};
use super::files::{if_found, sync_path};
use super::format::is_entry_key;
use super::memtable::Entries;

/// Rules out 98% of absent keys once it has seen 3 million.
const FILTER_BYTES: usize = 4 << 20;
/// The filter is rebuilt after one removal for this many of its bytes, which makes a million.
const BYTES_PER_REMOVAL: usize = 4;
/// A rebuild gives up at this many keys for each byte, since they fill the filter by themselves.
const MAX_KEYS_PER_BYTE: usize = 2;
const FILE: &str = "filter";

pub struct Filtered {
    engine: Box<dyn Engine>,
    filter: BloomFilter,
    /// The filter that a rebuild is filling. A checkpoint holds the lock throughout, so each of its
    /// keys is either in the engine before the rebuild's scan starts, or added here.
    next_filter: Mutex<Option<Arc<BloomFilter>>>,
    /// The removals since the engine was opened or the filter rebuilt.
    removals: AtomicUsize,
    store: PathBuf,
}

impl Filtered {
    pub fn create(store: &Path) -> io::Result<()> {
        save(&BloomFilter::empty(FILTER_BYTES), store)
    }

    pub fn open(store: &Path, engine: Box<dyn Engine>) -> io::Result<Self> {
        // A killed process may have renamed the file without syncing that.
        sync_path(store)?;
        let bytes = if_found(fs::read(store.join(FILE)))?.unwrap_or_default();
        let filter = BloomFilter::from_bytes(&bytes);
        Ok(Self {
            engine,
            filter,
            next_filter: Mutex::default(),
            removals: 0.into(),
            store: store.into(),
        })
    }

    fn may_contain(&self, key: &[u8]) -> bool {
        self.filter.may_contain(key) || is_entry_key(key)
    }

    /// Clears the filter of the keys that the engine no longer has.
    fn rebuild(&self) -> io::Result<()> {
        let rebuilt = Arc::new(BloomFilter::empty(self.filter.bytes()));
        *self.next_filter.lock() = Some(rebuilt.clone());
        self.removals.store(0, Relaxed);

        let max_keys = self.filter.bytes() * MAX_KEYS_PER_BYTE;
        let mut keys = 0;
        let scanned = self.engine.scan_keys(&mut |key| {
            if !is_entry_key(key) {
                rebuilt.insert(key);
                keys += 1;
            }
            if keys < max_keys {
                ControlFlow::Continue(())
            } else {
                ControlFlow::Break(())
            }
        });

        let mut next_filter = self.next_filter.lock();
        *next_filter = None;
        scanned?;
        if keys < max_keys {
            self.filter.copy_from(&rebuilt);
            save(&self.filter, &self.store)?;
        }
        Ok(())
    }
}

impl Engine for Filtered {
    fn get(&self, key: &[u8]) -> io::Result<Option<Bytes>> {
        if self.may_contain(key) {
            self.engine.get(key)
        } else {
            Ok(None)
        }
    }

    fn get_from_memory(&self, key: &[u8]) -> Option<Option<Bytes>> {
        if self.may_contain(key) {
            self.engine.get_from_memory(key)
        } else {
            Some(None)
        }
    }

    fn scan(&self, range: KeyRange, direction: Direction, visit: &mut Visitor) -> io::Result<()> {
        self.engine.scan(range, direction, visit)
    }

    fn length(&self, key: &[u8]) -> io::Result<u64> {
        if self.may_contain(key) {
            self.engine.length(key)
        } else {
            Ok(0)
        }
    }

    fn scan_keys(&self, visit: &mut KeyVisitor) -> io::Result<()> {
        self.engine.scan_keys(visit)
    }

    fn ingest(&self, entries: &mut Entries) -> io::Result<()> {
        let next_filter = self.next_filter.lock();
        let mut changed = false;
        let mut entries = entries.inspect(|(key, value)| {
            if is_entry_key(key) {
                return;
            }
            if value.is_none() {
                self.removals.fetch_add(1, Relaxed);
                return;
            }
            changed |= self.filter.insert(key);
            if let Some(next_filter) = &*next_filter {
                next_filter.insert(key);
            }
        });
        self.engine.ingest(&mut entries)?;
        if changed {
            save(&self.filter, &self.store)
        } else {
            Ok(())
        }
    }

    fn reclaim(&self, room: u64, urgency: Urgency) -> io::Result<Progress> {
        let progress = self.engine.reclaim(room, urgency)?;
        let is_stale = self.removals.load(Relaxed) > self.filter.bytes() / BYTES_PER_REMOVAL;
        if is_stale && urgency == Urgency::Routine {
            self.rebuild()?;
        }
        Ok(progress)
    }

    fn has_failed(&self) -> bool {
        self.engine.has_failed()
    }
}

/// Replaces the filter's file atomically.
fn save(filter: &BloomFilter, store: &Path) -> io::Result<()> {
    let temporary = store.join("filter.new");
    fs::write(&temporary, filter.to_bytes())?;
    sync_path(&temporary)?;
    fs::rename(&temporary, store.join(FILE))?;
    sync_path(store)
}

#[cfg(test)]
mod tests {
    use super::*;
    use crate::storage::sled::Sled;

    #[test]
    fn keys_that_pass_through_do_not_fill_the_filter() {
        let temp = tempfile::tempdir().unwrap();
        let store = temp.path();
        save(&BloomFilter::empty(1024), store).unwrap();
        let open = || {
            let engine = Sled::open(&store.join("sled"), 0).unwrap();
            Filtered::open(store, Box::new(engine)).unwrap()
        };
        let keys = Vec::from_iter((0..10_000u32).map(u32::to_be_bytes));
        let (live, removed) = keys.split_at(100);
        let ingest = |filtered: &Filtered, keys: &[[u8; 4]], value: Option<&'static [u8]>| {
            let mut entries = keys.iter().map(|key| (&key[..], value));
            filtered.ingest(&mut entries).unwrap();
        };

        let filtered = open();
        ingest(&filtered, &keys, Some(b"value"));
        ingest(&filtered, removed, None);
        filtered.reclaim(u64::MAX, Urgency::Routine).unwrap();
        drop(filtered);

        let filtered = open();
        assert!(live.iter().all(|key| filtered.get(key).unwrap().is_some()));
        let passing = removed
            .iter()
            .filter(|key| filtered.filter.may_contain(*key));
        assert!(passing.count() < 100);
    }
}
