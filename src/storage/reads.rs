//! Reading the store without waiting for the disk.
//!
//! [`Store::get`] and [`Store::scan`] answer from memory, or fail with [`DiskError::NotLoaded`]. Work that
//! calls them runs within [`Store::read`], which loads what it has missed and runs it again.

use std::collections::BTreeMap;
use std::ops::{ControlFlow, Range};
use std::sync::Arc;
use std::sync::atomic::{AtomicUsize, Ordering::Relaxed};
use std::time::Duration;

use bytes::Bytes;
use futures_util::future::try_join_all;
use tokio::sync::oneshot;
use tokio::time::{Instant, timeout_at};

use super::area::{Areas, StagingArea};
use super::direction::Direction;
use super::disk::{Disk, DiskError, Visitor};
use super::loaded::{KeyLoad, RangeLoad, bounds_of};
use super::misses::{Amount, Miss, Misses, RangeMiss};
use super::overlay::overlay;
use super::read_error::ReadError;
use super::store::Store;
use crate::env::Mark;

/// The misses of one piece of work are shared out among so many threads at most.
const THREADS_PER_LOAD: usize = 8;
/// To wake a thread costs more than a read from the page cache, so each takes at least so many misses.
const MISSES_PER_THREAD: usize = 8;
/// A load leaves the remaining misses for the next, once it has read this much.
const MAX_LOAD_BYTES: usize = 4 << 20;
const PEER_TIMEOUT: Duration = Duration::from_secs(10);
const BACKGROUND_TIMEOUT: Duration = Duration::from_secs(60);

/// Whom a read is for, which decides its turn at the disk and how long it may wait.
#[derive(Clone, Copy, PartialEq, Eq)]
pub enum Reader {
    /// A client's request on this node, with its deadline.
    Client(Instant),
    /// A client's request on another node.
    Peer,
    Background,
}

/// The keys of a scan.
pub struct ScanRange {
    pub areas: Areas,
    pub keys: Range<Bytes>,
    pub direction: Direction,
    /// How many entries the scan is likely to visit. That many are loaded at first.
    pub expected: usize,
}

/// Keeps what was loaded in memory, until it is dropped.
pub struct Loads<'a> {
    store: &'a Store,
    held: Vec<Load>,
}

#[derive(Clone)]
enum Load {
    Key(StagingArea, Bytes, Arc<KeyLoad>),
    Range(Arc<RangeLoad>),
}

/// Reads from memory.
impl Store {
    /// Reads a key, staged writes included.
    #[inline]
    pub fn get(&self, area: StagingArea, key: &[u8]) -> Result<Option<Bytes>, DiskError> {
        let staged = self.area(area).get(key);
        match staged {
            Some(value) => Ok(value),
            None => match self.disk().get_from_memory(key)? {
                Some(value) => Ok(value),
                None => self.get_loaded(area, key),
            },
        }
    }

    /// Visits a range, staged writes included. After an error it has visited some first part.
    pub fn scan(&self, range: &ScanRange, visit: &mut Visitor) -> Result<(), DiskError> {
        if self.disk().is_in_memory() {
            return self.scan_blocking(range, visit);
        }
        self.scan_staged_over(range, visit, |visit| self.scan_loaded(range, visit))
    }

    /// As [`Self::scan`], but the thread waits for the disk.
    pub fn scan_blocking(&self, range: &ScanRange, visit: &mut Visitor) -> Result<(), DiskError> {
        self.scan_staged_over(range, visit, |visit| {
            self.disk()
                .scan(bounds_of(&range.keys), range.direction, visit)
        })
    }

    fn get_loaded(&self, area: StagingArea, key: &[u8]) -> Result<Option<Bytes>, DiskError> {
        let loaded = self.area(area).loaded.get(key);
        loaded.unwrap_or_else(|| Err(Miss::Key(area, Bytes::copy_from_slice(key)).into()))
    }

    fn scan_staged_over(
        &self,
        range: &ScanRange,
        visit: &mut Visitor,
        scan_committed: impl FnOnce(&mut Visitor) -> Result<(), DiskError>,
    ) -> Result<(), DiskError> {
        if range.keys.is_empty() {
            return Ok(());
        }
        let bounds = bounds_of(&range.keys);
        let mut staged = BTreeMap::new();
        for area in range.areas.iter() {
            let area = self.area(area);
            let committing = area.committing.range::<[u8], _>(bounds);
            let pending = area.pending.range::<[u8], _>(bounds);
            // Pending writes are newer, so they go in last.
            for (key, value) in committing.chain(pending) {
                staged.insert(key.clone(), value.clone());
            }
        }
        let mut staged = staged.into_iter();
        let staged = std::iter::from_fn(|| range.direction.next(&mut staged));
        overlay(staged, range.direction, visit, scan_committed)
    }

    fn scan_loaded(&self, range: &ScanRange, visit: &mut Visitor) -> Result<(), DiskError> {
        let direction = range.direction;
        let mut rest = range.keys.clone();
        let mut visited = Amount::default();
        let mut flow = ControlFlow::Continue(());
        while flow.is_continue() && !rest.is_empty() {
            let load = self
                .area(range.areas.first())
                .loaded
                .range_at(&rest, direction);
            let Some(load) = load else {
                let miss = RangeMiss {
                    areas: range.areas,
                    keys: rest,
                    direction,
                    amount: visited.next(range.expected),
                };
                return Err(Miss::Range(miss).into());
            };
            load.visit(&mut rest, direction, &mut |key, value| {
                visited.entries += 1;
                visited.bytes += key.len() + value.len();
                flow = visit(key, value);
                flow
            });
        }
        Ok(())
    }
}

/// Waiting for the disk.
impl Store {
    /// Runs `work` until it misses nothing. A run that misses something must be harmless to repeat.
    #[inline]
    pub async fn read<T, E: ReadError>(
        &self,
        reader: Reader,
        mut work: impl FnMut() -> Result<T, E>,
    ) -> Result<T, E> {
        let error = match work() {
            Ok(done) => return Ok(done),
            Err(error) => error,
        };
        Box::pin(self.load_and_repeat(reader, error, work)).await
    }

    /// Loads at once what would otherwise be missed one by one. It may leave some out.
    pub async fn preload(&self, reader: Reader, misses: Misses) -> Loads<'_> {
        let mut loads = Loads::new(self);
        if !misses.is_empty() {
            let _ = loads.add(reader, self.deadline_of(reader), misses).await;
        }
        loads
    }

    /// Has a thread run `read` for background work. It sees only what is committed.
    pub async fn read_committed<T: Send + 'static>(
        &self,
        read: impl FnOnce(&dyn Disk) -> Result<T, DiskError> + Send + 'static,
    ) -> Result<T, DiskError> {
        self.on_thread(Reader::Background, read).await
    }

    async fn load_and_repeat<T, E: ReadError>(
        &self,
        reader: Reader,
        mut error: E,
        mut work: impl FnMut() -> Result<T, E>,
    ) -> Result<T, E> {
        let deadline = self.deadline_of(reader);
        let mut loads = Loads::new(self);
        while let Some(misses) = error.misses().map(std::mem::take) {
            if !loads.held.is_empty() {
                self.env().mark(Mark::LoadedAgain);
            }
            loads.add(reader, deadline, misses).await?;
            error = match work() {
                Ok(done) => return Ok(done),
                Err(error) => error,
            };
        }
        Err(error)
    }

    async fn on_thread<T: Send + 'static>(
        &self,
        reader: Reader,
        read: impl FnOnce(&dyn Disk) -> Result<T, DiskError> + Send + 'static,
    ) -> Result<T, DiskError> {
        let turn = match reader {
            Reader::Background => Some(self.background_turns().clone().acquire_owned().await),
            Reader::Client(_) | Reader::Peer => None,
        };
        let (reply, outcome) = oneshot::channel();
        let disk = self.disk().clone();
        let job = move || {
            let _ = reply.send(read(&*disk));
            // Only now, since the thread goes on even if its reader has given up.
            drop(turn);
        };
        self.disk().run_read(Box::new(job)).await;
        let panicked = |_| Err(DiskError::Failed("a read ended without a result".into()));
        outcome.await.unwrap_or_else(panicked)
    }

    fn deadline_of(&self, reader: Reader) -> Instant {
        match reader {
            Reader::Client(deadline) => deadline,
            Reader::Peer => self.env().now() + PEER_TIMEOUT,
            Reader::Background => self.env().now() + BACKGROUND_TIMEOUT,
        }
    }
}

impl<'a> Loads<'a> {
    fn new(store: &'a Store) -> Self {
        Self {
            store,
            held: Vec::new(),
        }
    }

    /// Loads the first of the misses, and as many of the others as fit.
    async fn add(
        &mut self,
        reader: Reader,
        deadline: Instant,
        misses: Misses,
    ) -> Result<(), DiskError> {
        let store = self.store;
        if store.env().now() >= deadline {
            return Err(DiskError::Busy);
        }
        let first = self.held.len();
        self.held
            .extend(misses.0.into_iter().map(|miss| Load::enter(store, miss)));
        let new = &self.held[first..];

        let bytes = Arc::new(AtomicUsize::new(0));
        let share = new.len().div_ceil(THREADS_PER_LOAD).max(MISSES_PER_THREAD);
        let jobs = new.chunks(share).map(|share| {
            let share = share.to_vec();
            let bytes = bytes.clone();
            store.on_thread(reader, move |disk| {
                for load in share {
                    if bytes.fetch_add(load.read(disk)?, Relaxed) > MAX_LOAD_BYTES {
                        break;
                    }
                }
                Ok(())
            })
        });
        let jobs = Vec::from_iter(jobs);
        let loaded = timeout_at(deadline, try_join_all(jobs)).await;
        loaded.map_err(|_| DiskError::Busy)?.map(drop)
    }
}

impl Drop for Loads<'_> {
    fn drop(&mut self) {
        for load in &self.held {
            match load {
                Load::Key(area, key, _) => self.store.area(*area).loaded.release_key(key),
                Load::Range(load) => {
                    for area in load.wanted.areas.iter() {
                        self.store.area(area).loaded.release_range(load);
                    }
                }
            }
        }
    }
}

impl Load {
    fn enter(store: &Store, miss: Miss) -> Self {
        match miss {
            Miss::Key(area, key) => {
                let load = store.area(area).loaded.hold_key(key.clone());
                Self::Key(area, key, load)
            }
            Miss::Range(wanted) => {
                let load = Arc::new(RangeLoad::new(wanted));
                for area in load.wanted.areas.iter() {
                    store.area(area).loaded.hold_range(load.clone());
                }
                Self::Range(load)
            }
        }
    }

    /// Says how many bytes it holds afterwards.
    fn read(&self, disk: &dyn Disk) -> Result<usize, DiskError> {
        match self {
            Self::Key(_, key, load) => {
                let value = load.get_or_init(|| disk.get(key)).clone()?;
                Ok(value.map_or(0, |value| value.len()))
            }
            Self::Range(load) => load.read(disk),
        }
    }
}
