//! An engine behind a Bloom filter of every key that it was ever given.
//!
//! To learn that a key is absent, sled would read a page and fjall would ask each of its tables.

use std::fs;
use std::io;
use std::path::{Path, PathBuf};

use bytes::Bytes;

use super::bloom::BloomFilter;
use super::disk::{Direction, KeyRange, Visitor};
use super::engine::Engine;
use super::files::{if_found, sync_path};
use super::memtable::Entries;

/// Rules out 98% of absent keys once it has seen 3 million.
const FILTER_BYTES: usize = 4 << 20;
const FILE: &str = "filter";

pub struct Filtered {
    engine: Box<dyn Engine>,
    filter: BloomFilter,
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
            store: store.into(),
        })
    }
}

impl Engine for Filtered {
    fn get(&self, key: &[u8]) -> io::Result<Option<Bytes>> {
        if self.filter.may_contain(key) {
            self.engine.get(key)
        } else {
            Ok(None)
        }
    }

    fn scan(&self, range: KeyRange, direction: Direction, visit: &mut Visitor) -> io::Result<()> {
        self.engine.scan(range, direction, visit)
    }

    fn ingest(&self, entries: &mut Entries) -> io::Result<()> {
        let mut changed = false;
        let mut entries =
            entries.inspect(|(key, value)| changed |= value.is_some() && self.filter.insert(key));
        self.engine.ingest(&mut entries)?;
        if changed {
            save(&self.filter, &self.store)
        } else {
            Ok(())
        }
    }

    fn reclaim(&self, room: u64) -> io::Result<()> {
        self.engine.reclaim(room)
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
