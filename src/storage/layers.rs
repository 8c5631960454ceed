//! What reads of a durable disk see: the two memtables, over the engine.

use std::io;
use std::path::{Path, PathBuf};
use std::sync::Arc;
use std::sync::atomic::{AtomicU64, Ordering::Relaxed};
use std::time::Duration;

use arc_swap::ArcSwap;
use bytes::Bytes;
use parking_lot::RwLock;

use super::direction::Direction;
use super::disk::{KeyRange, Visitor, Write};
use super::engine::{Engine, Progress, Urgency};
use super::engine_kind::EngineKind;
use super::memtable::{Entries, Memtable, weight};
use super::overlay::overlay;

/// How long a read waits for an engine that is being reopened.
const REOPEN_TIMEOUT: Duration = Duration::from_secs(5);

pub struct Layers {
    memtables: ArcSwap<Memtables>,
    /// Write-locked only to open or close the engine.
    engine: RwLock<Option<Box<dyn Engine>>>,
    /// The weight that the running checkpoint has yet to give to the engine.
    backlog: AtomicU64,
    kind: EngineKind,
    store: PathBuf,
    cache_bytes: u64,
}

struct Memtables {
    /// The writes of the active log. New commits go here.
    active: Arc<Memtable>,
    /// The writes of the other log, until a checkpoint has moved them into the engine.
    frozen: Arc<Memtable>,
}

impl Layers {
    /// Reads that reach the engine fail until [`Self::reopen_engine`] has been called.
    pub fn new(
        active: Memtable,
        frozen: Memtable,
        kind: EngineKind,
        store: &Path,
        cache_bytes: u64,
    ) -> Self {
        let memtables = ArcSwap::from_pointee(Memtables {
            active: active.into(),
            frozen: frozen.into(),
        });
        Self {
            memtables,
            engine: RwLock::default(),
            backlog: 0.into(),
            kind,
            store: store.into(),
            cache_bytes,
        }
    }

    pub fn get(&self, key: &[u8]) -> io::Result<Option<Bytes>> {
        let recent = self.get_recent(key);
        recent.map_or_else(|| self.with_engine(|engine| engine.get(key)), Ok)
    }

    /// `None` if only the engine's files can tell, or it is being reopened.
    pub fn get_from_memory(&self, key: &[u8]) -> Option<Option<Bytes>> {
        self.get_recent(key).or_else(|| {
            let engine = self.engine.try_read_recursive()?;
            engine.as_ref()?.get_from_memory(key)
        })
    }

    pub fn scan(
        &self,
        range: KeyRange,
        direction: Direction,
        visit: &mut Visitor,
    ) -> io::Result<()> {
        // Take the memtables before reading the engine: whatever has left them by now is in it.
        let memtables = self.memtables.load_full();
        let scan_engine =
            |visit: &mut Visitor| self.with_engine(|engine| engine.scan(range, direction, visit));
        let scan_frozen_and_engine = |visit: &mut Visitor| {
            let frozen = memtables.frozen.range(range, direction);
            overlay(frozen, direction, visit, scan_engine)
        };
        let active = memtables.active.range(range, direction);
        overlay(active, direction, visit, scan_frozen_and_engine)
    }

    /// Makes a committed batch visible to reads.
    pub fn apply(&self, batch: &[Write]) {
        self.memtables.load().active.apply(batch);
    }

    /// Freezes the active memtable and starts a new one. The previous frozen one must be in the
    /// engine.
    pub fn freeze(&self) {
        debug_assert!(
            self.memtables.load().frozen.is_empty(),
            "a checkpoint is unfinished"
        );
        let frozen = self.memtables.load().active.clone();
        self.memtables.store(Arc::new(Memtables {
            active: Arc::default(),
            frozen,
        }));
    }

    /// Moves the frozen memtable into the engine, and returns once that is safe from a power cut.
    pub fn flush_frozen(&self) -> io::Result<()> {
        let memtables = self.memtables.load_full();
        let frozen = &memtables.frozen;
        if !frozen.is_empty() {
            let total_weight =
                frozen.with_entries(|entries| entries.map(|(key, value)| weight(key, value)).sum());
            self.backlog.store(total_weight, Relaxed);
            frozen.with_entries(|entries| self.ingest(entries))?;
        }
        self.memtables.store(Arc::new(Memtables {
            active: memtables.active.clone(),
            frozen: Arc::default(),
        }));
        Ok(())
    }

    /// Gives entries to the engine, and lowers the backlog as it takes each one.
    fn ingest(&self, entries: &mut Entries) -> io::Result<()> {
        let mut entries = entries.inspect(|(key, value)| {
            self.backlog.fetch_sub(weight(key, *value), Relaxed);
        });
        self.with_engine(|engine| engine.ingest(&mut entries))
    }

    pub fn reclaim(&self, room: u64, urgency: Urgency) -> io::Result<Progress> {
        self.with_engine(|engine| engine.reclaim(room, urgency))
    }

    /// The active memtable, unless a checkpoint is under way.
    pub fn sole_memtable(&self) -> Option<Arc<Memtable>> {
        let memtables = self.memtables.load();
        memtables
            .frozen
            .is_empty()
            .then(|| memtables.active.clone())
    }

    /// The length of the value that the engine has under a key, whatever the memtables say.
    pub fn length_in_engine(&self, key: &[u8]) -> io::Result<u64> {
        self.with_engine(|engine| engine.length(key))
    }

    pub fn backlog(&self) -> u64 {
        self.backlog.load(Relaxed)
    }

    pub fn engine_has_failed(&self) -> bool {
        self.with_engine(|engine| Ok(engine.has_failed()))
            .unwrap_or(true)
    }

    /// Closes the engine and opens it again. Reads wait meanwhile, and do not fail, because they
    /// must keep working on a full disk.
    pub fn reopen_engine(&self) -> io::Result<()> {
        let mut engine = self.engine.write();
        *engine = None;
        *engine = Some(self.kind.open(&self.store, self.cache_bytes)?);
        Ok(())
    }

    pub fn close_engine(&self) {
        let engine = self.engine.write().take();
        drop(engine);
    }

    fn get_recent(&self, key: &[u8]) -> Option<Option<Bytes>> {
        let Memtables { active, frozen } = &**self.memtables.load();
        active.get(key).or_else(|| frozen.get(key))
    }

    fn with_engine<T>(&self, call: impl FnOnce(&dyn Engine) -> io::Result<T>) -> io::Result<T> {
        // Recursive, because a scan's visitor may read too.
        let engine = self.engine.try_read_recursive_for(REOPEN_TIMEOUT);
        let engine = engine.as_ref().and_then(|engine| engine.as_deref());
        call(engine.ok_or_else(|| io::Error::other("the engine is closed"))?)
    }
}
