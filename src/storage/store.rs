//! Staging and group commit: many writes share one sync.
//!
//! Writes are staged in memory, where reads see them at once. One task commits all that was staged
//! while the previous commit ran, and then wakes the callers of [`Store::sync`].

use std::collections::BTreeMap;
use std::sync::Arc;
use std::sync::atomic::{AtomicUsize, Ordering::Relaxed};
use std::time::Duration;

use arc_swap::ArcSwapOption;
use bytes::Bytes;
use parking_lot::Mutex;
use serde::Serialize;
use serde::de::DeserializeOwned;
use tokio::sync::{Notify, oneshot};

use super::disk::{
    Direction, Disk, DiskError, DiskSpace, KeyRange, Visitor, Write, is_empty_range,
};
use super::format;
use super::overdraft::{Growth, Overdraft};
use super::overlay::overlay;
use crate::config::Level;
use crate::env::{Env, Mark};
use crate::protocol::Partition;

const DATA_AREAS: usize = 16;
/// Writes are refused while this much waits for the disk.
const MAX_STAGED_BYTES: usize = 64 << 20;
const RETRY_PAUSE: Duration = Duration::from_millis(200);

type Waiter = oneshot::Sender<Result<(), DiskError>>;

/// One of several staging areas. Each has its own lock, so that threads seldom contend. A key must
/// always be read and written through the same area.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct StagingArea(usize);

impl StagingArea {
    /// The area of node metadata. A commit drains it last, so metadata that was staged before a
    /// record is never committed after that record.
    const METADATA: Self = Self(DATA_AREAS);

    pub fn of(partition: Partition) -> Self {
        Self(usize::from(partition.0) % DATA_AREAS)
    }

    /// Every area that holds records.
    pub fn all() -> impl Iterator<Item = Self> {
        (0..DATA_AREAS).map(Self)
    }
}

/// A disk with staging areas in front of it.
pub struct Store {
    disk: Arc<dyn Disk>,
    areas: [Mutex<Staged>; DATA_AREAS + 1],
    /// Held while a batch is gathered from the areas, and by [`Self::together`] to prevent that.
    gathering: Mutex<()>,
    /// The callers of [`Self::sync_all`] that the next commit will wake.
    sync_all_waiters: Mutex<Vec<Waiter>>,
    /// The size of all staged writes, including those that are being committed.
    staged_bytes: AtomicUsize,
    /// The format that the disk must be marked with before the next commit.
    required_format: Mutex<Level>,
    /// Why the latest commit failed, if it did.
    failure: ArcSwapOption<DiskError>,
    overdraft: Overdraft,
    /// Wakes the commit task.
    work: Notify,
}

/// One area's writes that are not on disk yet. A value of `None` is a removal.
#[derive(Default)]
struct Staged {
    /// Writes that wait for the next commit.
    pending: BTreeMap<Bytes, Option<Bytes>>,
    /// Writes of the commit that is under way, or of one that failed.
    committing: BTreeMap<Bytes, Option<Bytes>>,
    /// The size of what was staged in `pending`, including writes that later ones overwrote.
    pending_bytes: usize,
    /// The callers of [`Store::sync`] that the next commit will wake.
    waiters: Vec<Waiter>,
}

/// One group commit.
struct Batch {
    writes: Vec<Write>,
    /// What was staged since the previous batch, as `Store::staged_bytes` counts it.
    new_bytes: usize,
    waiters: Vec<Waiter>,
}

impl Store {
    /// Creates the store, and spawns its commit task.
    pub fn start(env: &Env, disk: Arc<dyn Disk>) -> Arc<Self> {
        let store = Arc::new(Self {
            disk,
            areas: Default::default(),
            gathering: Mutex::default(),
            sync_all_waiters: Mutex::default(),
            staged_bytes: AtomicUsize::new(0),
            required_format: Mutex::default(),
            failure: ArcSwapOption::empty(),
            overdraft: Overdraft::default(),
            work: Notify::new(),
        });
        env.spawn(store.clone().commit_forever(env.clone()));
        store
    }

    /// Reads a key, staged writes included.
    pub fn get(&self, area: StagingArea, key: &[u8]) -> Result<Option<Bytes>, DiskError> {
        let staged = self.areas[area.0].lock();
        if let Some(value) = staged
            .pending
            .get(key)
            .or_else(|| staged.committing.get(key))
        {
            return Ok(value.clone());
        }
        drop(staged);
        self.disk.get(key)
    }

    /// Visits a range that lies within these areas, staged writes included.
    pub fn scan(
        &self,
        areas: impl IntoIterator<Item = StagingArea>,
        range: KeyRange,
        direction: Direction,
        visit: &mut Visitor,
    ) -> Result<(), DiskError> {
        if is_empty_range(range) {
            return Ok(());
        }
        let mut staged = BTreeMap::new();
        for area in areas {
            let area = self.areas[area.0].lock();
            let committing = area.committing.range::<[u8], _>(range);
            let pending = area.pending.range::<[u8], _>(range);
            // Pending writes are newer, so they go in last.
            for (key, value) in committing.chain(pending) {
                staged.insert(key.clone(), value.clone());
            }
        }
        let mut staged = staged.into_iter();
        let staged = std::iter::from_fn(|| direction.next(&mut staged));
        overlay(staged, direction, visit, |visit| {
            self.disk.scan(range, direction, visit)
        })
    }

    pub fn is_full(&self) -> bool {
        self.disk.is_full()
    }

    pub fn space(&self) -> Option<DiskSpace> {
        self.disk.space()
    }

    /// Checks whether a write of records should be accepted now. Call it before [`Self::stage`],
    /// which refuses nothing. Only a full disk asks for the `growth`.
    pub fn admit(&self, growth: impl FnOnce() -> Growth) -> Result<(), DiskError> {
        if let Some(failure) = &*self.failure.load() {
            return Err(DiskError::clone(failure));
        }
        if self.staged_bytes.load(Relaxed) > MAX_STAGED_BYTES {
            return Err(DiskError::Busy);
        }
        if self.disk.is_full() {
            self.overdraft.draw(growth(), self.disk.overdraft_limit())?;
        }
        Ok(())
    }

    /// Makes the writes visible to reads, and queues them to reach the disk in one batch.
    pub fn stage(&self, area: StagingArea, writes: impl IntoIterator<Item = Write>) {
        let mut staged = self.areas[area.0].lock();
        for (key, value) in writes {
            let bytes = key.len() + value.as_ref().map_or(0, Bytes::len);
            staged.pending_bytes += bytes;
            self.staged_bytes.fetch_add(bytes, Relaxed);
            staged.pending.insert(key, value);
        }
        drop(staged);
        self.work.notify_one();
    }

    /// Runs `stage`. All that it stages, in any areas, reaches the disk in one batch.
    pub fn together<T>(&self, stage: impl FnOnce() -> T) -> T {
        let _gathering = self.gathering.lock();
        stage()
    }

    /// Resolves once everything staged in the area so far is on disk.
    pub fn sync(&self, area: StagingArea) -> impl Future<Output = Result<(), DiskError>> + use<> {
        let (waiter, done) = oneshot::channel();
        let mut staged = self.areas[area.0].lock();
        if staged.pending.is_empty() && staged.committing.is_empty() {
            let _ = waiter.send(Ok(()));
        } else {
            staged.waiters.push(waiter);
            self.work.notify_one();
        }
        await_commit(done)
    }

    /// Resolves once everything staged so far is on disk.
    pub async fn sync_all(&self) -> Result<(), DiskError> {
        let (waiter, done) = oneshot::channel();
        self.sync_all_waiters.lock().push(waiter);
        self.work.notify_one();
        await_commit(done).await
    }

    /// Whether writes come faster than the disk takes them.
    pub fn is_behind(&self) -> bool {
        self.staged_bytes.load(Relaxed) > MAX_STAGED_BYTES / 64
    }

    /// Holds back bulk work while the disk is behind, so that it leaves room for clients' writes.
    pub async fn keep_pace(&self) -> Result<(), DiskError> {
        if self.is_behind() {
            self.sync_all().await
        } else {
            Ok(())
        }
    }

    /// Reads an item of node metadata, such as the node's identity or its Paxos vote.
    pub fn metadata<T: DeserializeOwned>(&self, name: &str) -> Result<Option<T>, DiskError> {
        let key = format::metadata_key(name);
        let Some(bytes) = self.get(StagingArea::METADATA, &key)? else {
            return Ok(None);
        };
        match format::decode(&key, &bytes) {
            Some(value) => Ok(Some(value)),
            None => Err(DiskError::Failed(format!(
                "the stored {name} is damaged; empty the data directory and join again"
            ))),
        }
    }

    /// Stages an item of node metadata, even on a full disk.
    pub fn set_metadata(&self, name: &str, value: &impl Serialize) {
        let key = format::metadata_key(name);
        let value = format::encode(&key, value, 0);
        self.stage(StagingArea::METADATA, [(key, Some(value))]);
    }

    pub fn remove_metadata(&self, name: &str) {
        self.stage(StagingArea::METADATA, [(format::metadata_key(name), None)]);
    }

    /// Resolves once the node metadata staged so far is on disk.
    pub async fn sync_metadata(&self) -> Result<(), DiskError> {
        self.sync(StagingArea::METADATA).await
    }

    pub fn format(&self) -> Level {
        self.disk.format()
    }

    /// Marks the disk with a format now. A failure holds up no write.
    pub async fn raise_format(&self, format: Level) -> Result<(), DiskError> {
        self.disk.raise_format(format).await
    }

    /// Has the disk marked with a format before anything that is staged from here on reaches it.
    pub fn require_format(&self, format: Level) {
        let mut required = self.required_format.lock();
        *required = format.max(*required);
    }

    /// The commit task: each turn of the loop is one group commit.
    async fn commit_forever(self: Arc<Self>, env: Env) {
        // This accumulates over failed commits, whose writes are part of the next batch.
        let mut committing_bytes = 0;
        loop {
            self.work.notified().await;
            // Let the tasks that are ready stage their writes first, so that they share this sync.
            tokio::task::yield_now().await;

            if !self.disk.is_full() {
                self.overdraft.clear();
            }
            let batch = self.gather_batch();
            committing_bytes += batch.new_bytes;
            let result = if batch.writes.is_empty() {
                Ok(())
            } else {
                self.commit(batch.writes).await
            };

            if result.is_ok() {
                for area in &self.areas {
                    area.lock().committing.clear();
                }
                self.staged_bytes.fetch_sub(committing_bytes, Relaxed);
                committing_bytes = 0;
            }
            self.record_commit_result(&result);
            for waiter in batch.waiters {
                let _ = waiter.send(result.clone());
            }

            if result.is_err() {
                env.mark(Mark::CommitRetried);
                tokio::time::sleep(RETRY_PAUSE).await;
                self.work.notify_one();
            }
        }
    }

    async fn commit(&self, writes: Vec<Write>) -> Result<(), DiskError> {
        let required = *self.required_format.lock();
        if self.disk.format() < required {
            self.disk.raise_format(required).await?;
        }
        self.disk.commit(writes.into()).await
    }

    /// Moves every area's pending writes to `committing`, where reads still see them, and returns
    /// all that is now there.
    fn gather_batch(&self) -> Batch {
        let mut batch = Batch {
            writes: Vec::new(),
            new_bytes: 0,
            waiters: std::mem::take(&mut *self.sync_all_waiters.lock()),
        };
        let _gathering = self.gathering.lock();
        for area in &self.areas {
            let staged = &mut *area.lock();
            staged.committing.append(&mut staged.pending);
            let writes = staged.committing.iter();
            batch
                .writes
                .extend(writes.map(|(key, value)| (key.clone(), value.clone())));
            batch.new_bytes += std::mem::take(&mut staged.pending_bytes);
            batch.waiters.append(&mut staged.waiters);
        }
        batch
    }

    /// Starts or stops refusing writes, when a commit is the first to fail or to succeed again.
    fn record_commit_result(&self, result: &Result<(), DiskError>) {
        match (result, self.failure.load().is_some()) {
            (Err(error), false) => {
                tracing::error!(%error, "writes are refused until a commit succeeds")
            }
            (Ok(()), true) => tracing::info!("the disk takes writes again"),
            _ => return,
        }
        self.failure.store(result.clone().err().map(Arc::new));
    }
}

async fn await_commit(done: oneshot::Receiver<Result<(), DiskError>>) -> Result<(), DiskError> {
    done.await
        .unwrap_or_else(|_| Err(DiskError::Failed("the node is stopping".into())))
}

#[cfg(test)]
mod tests {
    use std::ops::{Bound, ControlFlow, RangeBounds};

    use proptest::prelude::*;
    use tokio_util::sync::CancellationToken;

    use super::*;
    use crate::env::SystemHost;
    use crate::storage::MemoryDisk;

    fn bound() -> impl Strategy<Value = Bound<[u8; 1]>> {
        prop_oneof![
            Just(Bound::Unbounded),
            (0..12u8).prop_map(|key| Bound::Included([key])),
            (0..12u8).prop_map(|key| Bound::Excluded([key]))
        ]
    }

    proptest! {
        #[test]
        fn scans_show_staged_writes_over_committed_ones(
            writes in prop::collection::vec((0..12u8, any::<Option<u8>>(), prop::bool::weighted(0.1)), 0..40),
            range in (bound(), bound()),
            reverse: bool,
            limit in 1..14usize,
        ) {
            let runtime = tokio::runtime::Builder::new_current_thread().build().unwrap();
            let mut model = BTreeMap::new();
            let area = StagingArea(0);
            let store = runtime.block_on(async {
                let env = Env::new(Arc::new(SystemHost::new(CancellationToken::new())));
                let store = Store::start(&env, Arc::new(MemoryDisk::default()));
                for (key, value, sync) in writes {
                    store.stage(area, [(vec![key].into(), value.map(|value| vec![value].into()))]);
                    model.insert([key], value);
                    if sync {
                        store.sync(area).await.unwrap();
                    }
                }
                store
            });
            let mut expected: Vec<_> =
                model.iter().filter(|(key, _)| range.contains(*key)).filter_map(|(k, v)| Some((k[0], (*v)?))).collect();
            if reverse {
                expected.reverse();
            }
            expected.truncate(limit);
            let mut visited = Vec::new();
            let range = (range.0.as_ref().map(|key| &key[..]), range.1.as_ref().map(|key| &key[..]));
            let direction = if reverse { Direction::Reverse } else { Direction::Forward };
            store.scan([area], range, direction, &mut |key, value| {
                visited.push((key[0], value[0]));
                if visited.len() == limit { ControlFlow::Break(()) } else { ControlFlow::Continue(()) }
            }).unwrap();
            prop_assert_eq!(visited, expected);
        }
    }
}
