//! An engine behind a filter of every key that it was ever given.
//!
//! To learn that a key is absent, sled would read a page and fjall would ask each of its tables.

use std::fs;
use std::io;
use std::path::{Path, PathBuf};

use bytes::Bytes;

use super::engine::{Engine, if_found, sync_path};
use super::filter::Filter;
use super::table::Entries;
use super::{Direction, KeyRange, Visitor};

/// Rules out 98% of absent keys once it has seen 3 million.
const FILTER_BYTES: usize = 4 << 20;
const FILE: &str = "filter";

pub struct Filtered {
    engine: Box<dyn Engine>,
    filter: Filter,
    store: PathBuf,
}

impl Filtered {
    pub fn create(store: &Path) -> io::Result<()> {
        save(&Filter::empty(FILTER_BYTES), store)
    }

    pub fn open(store: &Path, engine: Box<dyn Engine>) -> io::Result<Self> {
        // A killed process may have renamed the file without syncing that.
        sync_path(store)?;
        let filter = Filter::from_bytes(&if_found(fs::read(store.join(FILE)))?.unwrap_or_default());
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

    fn absorb(&self, entries: &mut Entries) -> io::Result<()> {
        let mut changed = false;
        let mut entries =
            entries.inspect(|(key, value)| changed |= value.is_some() && self.filter.insert(key));
        self.engine.absorb(&mut entries)?;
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

fn save(filter: &Filter, store: &Path) -> io::Result<()> {
    let draft = store.join("filter.new");
    fs::write(&draft, filter.to_bytes())?;
    sync_path(&draft)?;
    fs::rename(&draft, store.join(FILE))?;
    sync_path(store)
}
