//! Group commit: many writes share one sync.
//!
//! A write is staged in memory, where reads see it at once, so a replica can read, merge and write
//! under a plain lock without waiting for the disk. One task commits all that has gathered while the
//! previous commit ran. Whoever must not answer before the disk has the write awaits [`Store::sync`].
//!
//! A batch whose commit fails stays staged and is tried again, while new writes are refused. So a
//! running process never forgets a write that it has shown to anyone.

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

use super::disk::is_empty;
use super::table::overlay;
use super::{Direction, Disk, DiskError, DiskSpace, KeyRange, Visitor, Write, format};
use crate::env::{Env, Mark};
use crate::protocol::Partition;

const DATA_STRIPES: usize = 16;
/// Writes are refused while this much waits for the disk.
const MAX_STAGED_BYTES: usize = 64 << 20;
const RETRY_PAUSE: Duration = Duration::from_millis(200);

type Waiter = oneshot::Sender<Result<(), DiskError>>;

/// One of several staging areas, so that threads seldom meet. A key always uses the same one.
#[derive(Clone, Copy, Debug)]
pub struct Stripe(usize);

impl Stripe {
    /// Drained last, so a note staged before a record is never committed after it.
    const METADATA: Self = Self(DATA_STRIPES);

    pub fn of(partition: Partition) -> Self {
        Self(usize::from(partition.0) % DATA_STRIPES)
    }

    /// Those of the partitions.
    pub fn all() -> impl Iterator<Item = Self> {
        (0..DATA_STRIPES).map(Self)
    }
}

/// Whether a write makes the stored data larger. A full disk refuses only the writes that do.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Growth {
    Grows,
    DoesNotGrow,
}

pub struct Store {
    disk: Arc<dyn Disk>,
    stripes: [Mutex<Staged>; DATA_STRIPES + 1],
    /// Held while a batch is gathered from the stripes.
    gathering: Mutex<()>,
    /// Those who wait for every stripe.
    barrier: Mutex<Vec<Waiter>>,
    staged_bytes: AtomicUsize,
    failure: ArcSwapOption<DiskError>,
    work: Notify,
}

#[derive(Default)]
struct Staged {
    fresh: BTreeMap<Bytes, Option<Bytes>>,
    committing: BTreeMap<Bytes, Option<Bytes>>,
    /// Counts overwritten entries too, until their batch is done.
    fresh_bytes: usize,
    waiters: Vec<Waiter>,
}

impl Store {
    pub fn start(env: &Env, disk: Arc<dyn Disk>) -> Arc<Self> {
        let store = Arc::new(Self {
            disk,
            stripes: Default::default(),
            gathering: Mutex::default(),
            barrier: Mutex::default(),
            staged_bytes: AtomicUsize::new(0),
            failure: ArcSwapOption::empty(),
            work: Notify::new(),
        });
        env.spawn(store.clone().commit_forever(env.clone()));
        store
    }

    pub fn get(&self, stripe: Stripe, key: &[u8]) -> Result<Option<Bytes>, DiskError> {
        let staged = self.stripes[stripe.0].lock();
        if let Some(value) = staged.fresh.get(key).or_else(|| staged.committing.get(key)) {
            return Ok(value.clone());
        }
        drop(staged);
        self.disk.get(key)
    }

    /// Visits a range that lies within these stripes, staged writes included.
    pub fn scan(
        &self,
        stripes: impl IntoIterator<Item = Stripe>,
        range: KeyRange,
        direction: Direction,
        visit: &mut Visitor,
    ) -> Result<(), DiskError> {
        if is_empty(range) {
            return Ok(());
        }
        let mut staged = BTreeMap::new();
        for stripe in stripes {
            let stripe = self.stripes[stripe.0].lock();
            let both = stripe
                .committing
                .range::<[u8], _>(range)
                .chain(stripe.fresh.range::<[u8], _>(range));
            staged.extend(both.map(|(key, value)| (key.clone(), value.clone())));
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

    /// Whether a write of records should be taken now.
    pub fn admit(&self, growth: Growth) -> Result<(), DiskError> {
        if let Some(failure) = &*self.failure.load() {
            return Err(DiskError::clone(failure));
        }
        if growth == Growth::Grows && self.disk.is_full() {
            return Err(DiskError::Full);
        }
        if self.staged_bytes.load(Relaxed) > MAX_STAGED_BYTES {
            return Err(DiskError::Busy);
        }
        Ok(())
    }

    /// The writes become visible now, and reach the disk together.
    pub fn stage(&self, stripe: Stripe, writes: impl IntoIterator<Item = Write>) {
        let mut staged = self.stripes[stripe.0].lock();
        for (key, value) in writes {
            let bytes = key.len() + value.as_ref().map_or(0, Bytes::len);
            staged.fresh_bytes += bytes;
            self.staged_bytes.fetch_add(bytes, Relaxed);
            staged.fresh.insert(key, value);
        }
        drop(staged);
        self.work.notify_one();
    }

    /// All that `stage` stages, in whatever stripes, reaches the disk together.
    pub fn together<T>(&self, stage: impl FnOnce() -> T) -> T {
        let _gathering = self.gathering.lock();
        stage()
    }

    /// Resolves once everything staged in the stripe so far is on disk.
    pub fn sync(&self, stripe: Stripe) -> impl Future<Output = Result<(), DiskError>> + use<> {
        let (waiter, done) = oneshot::channel();
        let mut staged = self.stripes[stripe.0].lock();
        if staged.fresh.is_empty() && staged.committing.is_empty() {
            let _ = waiter.send(Ok(()));
        } else {
            staged.waiters.push(waiter);
            self.work.notify_one();
        }
        outcome(done)
    }

    /// Resolves once everything staged so far is on disk.
    pub async fn sync_all(&self) -> Result<(), DiskError> {
        let (waiter, done) = oneshot::channel();
        self.barrier.lock().push(waiter);
        self.work.notify_one();
        outcome(done).await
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

    /// Reads one of the node's own notes, such as its identity or its vote.
    pub fn metadata<T: DeserializeOwned>(&self, name: &str) -> Result<Option<T>, DiskError> {
        let key = format::metadata_key(name);
        let damaged = || {
            DiskError::Failed(format!(
                "the stored {name} is damaged; empty the data directory and join again"
            ))
        };
        self.get(Stripe::METADATA, &key)?
            .map(|bytes| format::decode(&key, &bytes).ok_or_else(damaged))
            .transpose()
    }

    /// Stages a note, even on a full disk.
    pub fn set_metadata(&self, name: &str, value: &impl Serialize) {
        let key = format::metadata_key(name);
        let value = format::encode(&key, value, 0);
        self.stage(Stripe::METADATA, [(key, Some(value))]);
    }

    pub fn remove_metadata(&self, name: &str) {
        self.stage(Stripe::METADATA, [(format::metadata_key(name), None)]);
    }

    /// Resolves once the notes staged so far are on disk.
    pub async fn sync_metadata(&self) -> Result<(), DiskError> {
        self.sync(Stripe::METADATA).await
    }

    async fn commit_forever(self: Arc<Self>, env: Env) {
        let mut bytes = 0;
        loop {
            self.work.notified().await;
            // Lets the tasks that are ready stage their writes first.
            tokio::task::yield_now().await;
            let mut waiters = std::mem::take(&mut *self.barrier.lock());
            let mut batch = Vec::new();
            self.together(|| {
                for stripe in &self.stripes {
                    let staged = &mut *stripe.lock();
                    staged.committing.append(&mut staged.fresh);
                    batch.extend(
                        staged
                            .committing
                            .iter()
                            .map(|(key, value)| (key.clone(), value.clone())),
                    );
                    bytes += std::mem::take(&mut staged.fresh_bytes);
                    waiters.append(&mut staged.waiters);
                }
            });
            let result = if batch.is_empty() {
                Ok(())
            } else {
                self.disk.commit(batch.into()).await
            };
            if result.is_ok() {
                self.stripes
                    .iter()
                    .for_each(|stripe| stripe.lock().committing.clear());
                self.staged_bytes
                    .fetch_sub(std::mem::take(&mut bytes), Relaxed);
            }
            self.note_outcome(&result);
            for waiter in waiters {
                let _ = waiter.send(result.clone());
            }
            if result.is_err() {
                env.mark(Mark::CommitRetried);
                tokio::time::sleep(RETRY_PAUSE).await;
                self.work.notify_one();
            }
        }
    }

    fn note_outcome(&self, result: &Result<(), DiskError>) {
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

async fn outcome(done: oneshot::Receiver<Result<(), DiskError>>) -> Result<(), DiskError> {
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
            let (mut model, stripe) = (BTreeMap::new(), Stripe(0));
            let store = runtime.block_on(async {
                let env = Env::new(Arc::new(SystemHost::new(CancellationToken::new())));
                let store = Store::start(&env, Arc::new(MemoryDisk::default()));
                for (key, value, sync) in writes {
                    store.stage(stripe, [(vec![key].into(), value.map(|value| vec![value].into()))]);
                    model.insert([key], value);
                    if sync {
                        store.sync(stripe).await.unwrap();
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
            let mut seen = Vec::new();
            let range = (range.0.as_ref().map(|key| &key[..]), range.1.as_ref().map(|key| &key[..]));
            let direction = if reverse { Direction::Reverse } else { Direction::Forward };
            store.scan([stripe], range, direction, &mut |key, value| {
                seen.push((key[0], value[0]));
                if seen.len() == limit { ControlFlow::Break(()) } else { ControlFlow::Continue(()) }
            }).unwrap();
            prop_assert_eq!(seen, expected);
        }
    }
}
