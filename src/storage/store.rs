//! Staging and group commit: many writes share one sync.
//!
//! Writes are staged in memory, where reads see them at once. One task commits all that was staged
//! while the previous commit ran, and then wakes the callers of [`Store::sync`].

use std::sync::Arc;
use std::sync::atomic::{AtomicUsize, Ordering::Relaxed};
use std::time::Duration;

use arc_swap::ArcSwapOption;
use bytes::Bytes;
use futures_util::FutureExt;
use futures_util::future::Map;
use parking_lot::{Mutex, MutexGuard};
use serde::Serialize;
use serde::de::DeserializeOwned;
use tokio::sync::oneshot::error::RecvError;
use tokio::sync::{Notify, Semaphore, oneshot};

use super::area::StagingArea;
use super::disk::{Disk, DiskError, DiskSpace, Write};
use super::format;
use super::overdraft::{Growth, Overdraft};
use super::staging::{Staged, Waiter, Writes};
use crate::config::Level;
use crate::env::{Bug, Env, Mark};

/// Writes are refused while this much waits for the disk.
const MAX_STAGED_BYTES: usize = 64 << 20;
/// How many threads background work may keep from clients.
const BACKGROUND_READS: usize = 4;
/// How long a deferred write waits for another to share its commit.
const LONGEST_DEFERRAL: Duration = Duration::from_millis(200);
const RETRY_PAUSE: Duration = Duration::from_millis(200);

/// A disk with staging areas in front of it.
pub struct Store {
    env: Env,
    disk: Arc<dyn Disk>,
    areas: [Mutex<Staged>; StagingArea::COUNT],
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
    /// Wakes it after [`LONGEST_DEFERRAL`].
    deferred_work: Notify,
    background_turns: Arc<Semaphore>,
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
            env: env.clone(),
            disk,
            areas: Default::default(),
            gathering: Mutex::default(),
            sync_all_waiters: Mutex::default(),
            staged_bytes: AtomicUsize::new(0),
            required_format: Mutex::default(),
            failure: ArcSwapOption::empty(),
            overdraft: Overdraft::default(),
            work: Notify::new(),
            deferred_work: Notify::new(),
            background_turns: Arc::new(Semaphore::new(BACKGROUND_READS)),
        });
        env.spawn(store.clone().commit_forever());
        store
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
        self.add_pending(&mut self.area(area), writes);
        self.work.notify_one();
    }

    /// As [`Self::stage`], but they begin no commit unless a sync asks for one. The next write would
    /// have to wait behind it.
    pub fn defer(&self, area: StagingArea, writes: impl IntoIterator<Item = Write>) {
        let mut staged = self.area(area);
        self.add_pending(&mut staged, writes);
        staged.has_deferred = true;
        self.deferred_work.notify_one();
    }

    fn add_pending(&self, staged: &mut Staged, writes: impl IntoIterator<Item = Write>) {
        for (key, value) in writes {
            let bytes = key.len() + value.as_ref().map_or(0, Bytes::len);
            staged.pending_bytes += bytes;
            self.staged_bytes.fetch_add(bytes, Relaxed);
            staged.pending.insert(key, value);
        }
    }

    /// Runs `stage`. All that it stages, in any areas, reaches the disk in one batch.
    pub fn together<T>(&self, stage: impl FnOnce() -> T) -> T {
        let _gathering = self.gathering.lock();
        stage()
    }

    /// Resolves once everything staged in the area so far is on disk.
    pub fn sync(&self, area: StagingArea) -> impl Future<Output = Result<(), DiskError>> + use<> {
        self.sync_if(area, |writes| !writes.is_empty())
    }

    /// Resolves once what was staged for this key so far is on disk.
    pub fn sync_key(
        &self,
        area: StagingArea,
        key: &[u8],
    ) -> impl Future<Output = Result<(), DiskError>> + use<> {
        self.sync_if(area, |writes| writes.contains_key(key))
    }

    /// Waits for the last commit whose writes in the area matter.
    fn sync_if<F: Fn(&Writes) -> bool>(&self, area: StagingArea, matter: F) -> Synced {
        let (waiter, done) = oneshot::channel();
        let mut staged = self.area(area);
        if matter(&staged.pending) {
            staged.waiters.push(waiter);
            if staged.has_deferred {
                self.work.notify_one();
            }
        } else if matter(&staged.committing) {
            staged.committing_waiters.push(waiter);
        } else {
            let _ = waiter.send(Ok(()));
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

    /// Holds back an upload until the engine has caught up with its chunks, for half a second at most.
    pub async fn keep_pace_with_chunks(&self) {
        for _ in 0..500 {
            if !self.disk.is_behind_with_chunks() {
                return;
            }
            tokio::time::sleep(Duration::from_millis(1)).await;
        }
    }

    /// Reads an item of node metadata, such as the node's identity or its Paxos vote. The thread
    /// waits for the disk, so this is for a node that starts.
    pub fn metadata<T: DeserializeOwned>(&self, name: &str) -> Result<Option<T>, DiskError> {
        let key = format::metadata_key(name);
        let staged = self.area(StagingArea::METADATA).get(&key);
        let Some(bytes) = staged.map_or_else(|| self.disk.get(&key), Ok)? else {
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

    pub(super) fn env(&self) -> &Env {
        &self.env
    }

    pub(super) fn disk(&self) -> &Arc<dyn Disk> {
        &self.disk
    }

    pub(super) fn area(&self, area: StagingArea) -> MutexGuard<'_, Staged> {
        self.areas[area.0].lock()
    }

    pub(super) fn background_turns(&self) -> &Arc<Semaphore> {
        &self.background_turns
    }

    /// The commit task: each turn of the loop is one group commit.
    async fn commit_forever(self: Arc<Self>) {
        // This accumulates over failed commits, whose writes are part of the next batch.
        let mut committing_bytes = 0;
        loop {
            self.await_work().await;
            // Let the tasks that are ready stage their writes first, so that they share this sync.
            tokio::task::yield_now().await;

            if !self.disk.is_full() {
                self.overdraft.clear();
            }
            let mut batch = self.gather_batch();
            committing_bytes += batch.new_bytes;
            let result = if batch.writes.is_empty() {
                Ok(())
            } else {
                self.commit(batch.writes).await
            };

            for area in &self.areas {
                let staged = &mut *area.lock();
                batch.waiters.append(&mut staged.committing_waiters);
                if result.is_ok() && !staged.committing.is_empty() {
                    if !self.env.planted(Bug::TrustStaleLoads) {
                        staged.loaded.note_commit(&staged.committing);
                    }
                    staged.committing.clear();
                }
            }
            if result.is_ok() {
                self.staged_bytes.fetch_sub(committing_bytes, Relaxed);
                committing_bytes = 0;
            }
            self.record_commit_result(&result);
            for waiter in batch.waiters {
                let _ = waiter.send(result.clone());
            }

            if result.is_err() {
                self.env.mark(Mark::CommitRetried);
                tokio::time::sleep(RETRY_PAUSE).await;
                self.work.notify_one();
            }
        }
    }

    async fn await_work(&self) {
        let deferred = async {
            self.deferred_work.notified().await;
            tokio::time::sleep(LONGEST_DEFERRAL).await;
        };
        tokio::select! {
            biased;
            () = self.work.notified() => {}
            () = deferred => {}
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
            staged.has_deferred = false;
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

/// Resolves when a commit has ended.
type Synced = Map<oneshot::Receiver<Outcome>, fn(Result<Outcome, RecvError>) -> Outcome>;
type Outcome = Result<(), DiskError>;

fn await_commit(done: oneshot::Receiver<Outcome>) -> Synced {
    done.map(|sent| sent.unwrap_or_else(|_| Err(DiskError::Failed("the node is stopping".into()))))
}
