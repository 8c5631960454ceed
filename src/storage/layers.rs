//! What reads see: two tables of recent writes, over the engine.

use std::io;
use std::path::{Path, PathBuf};
use std::sync::Arc;
use std::sync::atomic::{AtomicU64, Ordering::Relaxed};
use std::time::Duration;

use arc_swap::ArcSwap;
use bytes::Bytes;
use parking_lot::RwLock;

use super::engine::{Engine, EngineKind};
use super::table::{Entries, Table, overlay, weight};
use super::{Direction, KeyRange, Visitor, Write};

const MAX_REOPENING: Duration = Duration::from_secs(5);

pub struct Layers {
    tables: ArcSwap<Tables>,
    /// Locked for writing only to put an engine in or take it out.
    engine: RwLock<Option<Box<dyn Engine>>>,
    /// The weight that the running checkpoint has yet to give to the engine.
    backlog: AtomicU64,
    kind: EngineKind,
    store: PathBuf,
    cache_bytes: u64,
}

struct Tables {
    /// Takes new commits.
    active: Arc<Table>,
    /// Is on its way into the engine.
    frozen: Arc<Table>,
}

impl Layers {
    /// The engine is not open yet.
    pub fn new(
        active: Table,
        frozen: Table,
        kind: EngineKind,
        store: &Path,
        cache_bytes: u64,
    ) -> Self {
        let tables = ArcSwap::from_pointee(Tables {
            active: active.into(),
            frozen: frozen.into(),
        });
        Self {
            tables,
            engine: RwLock::default(),
            backlog: 0.into(),
            kind,
            store: store.into(),
            cache_bytes,
        }
    }

    pub fn get(&self, key: &[u8]) -> io::Result<Option<Bytes>> {
        let tables = self.tables.load();
        let recent = tables.active.get(key).or_else(|| tables.frozen.get(key));
        recent.map_or_else(|| self.with_engine(|engine| engine.get(key)), Ok)
    }

    pub fn scan(
        &self,
        range: KeyRange,
        direction: Direction,
        visit: &mut Visitor,
    ) -> io::Result<()> {
        // The tables come first: whatever has left them by now is in the engine.
        let tables = self.tables.load_full();
        overlay(
            tables.active.range(range, direction),
            direction,
            visit,
            |visit| {
                overlay(
                    tables.frozen.range(range, direction),
                    direction,
                    visit,
                    |visit| self.with_engine(|engine| engine.scan(range, direction, visit)),
                )
            },
        )
    }

    pub fn apply(&self, batch: &[Write]) {
        self.tables.load().active.apply(batch);
    }

    /// Starts a new active table. The frozen one must have been absorbed.
    pub fn freeze(&self) {
        let frozen = self.tables.load().active.clone();
        self.tables.store(Arc::new(Tables {
            active: Arc::default(),
            frozen,
        }));
    }

    /// Moves the frozen table into the engine, safe from a power cut.
    pub fn absorb(&self) -> io::Result<()> {
        let tables = self.tables.load_full();
        if !tables.frozen.is_empty() {
            let total = tables
                .frozen
                .with_entries(|entries| entries.map(|(key, value)| weight(key, value)).sum());
            self.backlog.store(total, Relaxed);
            let absorb = |entries: &mut Entries| {
                let mut entries = entries.inspect(|(key, value)| {
                    _ = self.backlog.fetch_sub(weight(key, *value), Relaxed)
                });
                self.with_engine(|engine| engine.absorb(&mut entries))
            };
            tables.frozen.with_entries(absorb)?;
        }
        self.tables.store(Arc::new(Tables {
            active: tables.active.clone(),
            frozen: Arc::default(),
        }));
        Ok(())
    }

    pub fn reclaim(&self, room: u64) -> io::Result<()> {
        self.with_engine(|engine| engine.reclaim(room))
    }

    pub fn backlog(&self) -> u64 {
        self.backlog.load(Relaxed)
    }

    pub fn engine_has_failed(&self) -> bool {
        self.with_engine(|engine| Ok(engine.has_failed()))
            .unwrap_or(true)
    }

    /// Reads wait for it, since they must go on when the disk is full.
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

    fn with_engine<T>(&self, act: impl FnOnce(&dyn Engine) -> io::Result<T>) -> io::Result<T> {
        // Recursive, because a scan's visitor may read too.
        let engine = self.engine.try_read_recursive_for(MAX_REOPENING);
        let engine = engine.as_ref().and_then(|engine| engine.as_deref());
        act(engine.ok_or_else(|| io::Error::other("the engine is closed"))?)
    }
}
