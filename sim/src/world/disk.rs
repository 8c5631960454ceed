//! A disk that outlives its node's crashes, and can be slow, failing, full, damaged or restored.

use std::ops::{Bound, ControlFlow};
use std::sync::Arc;
use std::time::Duration;

use bytes::Bytes;
use futures_util::future::BoxFuture;
use parking_lot::Mutex;
use ringkv::internal::{
    Direction, Disk, DiskError, IndexFaults, KeyRange, Level, MemoryDisk, StoredConfig,
    StoredRecord, Visitor, Write, inspect, inspect_config, inspect_identity, inspect_indexes,
    inspect_is_replica,
};
use xxhash_rust::xxh3::xxh3_64_with_seed;

use super::{ClusterShape, Journal, MachineId, Tag};
use crate::rng::Rng;
use crate::violation::Promise;

/// The format is kept among the keys, so that snapshots and wipes cover it. No node uses this key.
const FORMAT_KEY: &[u8] = b"\0format";

/// So small that a run can use it up.
pub(super) const OVERDRAFT_LIMIT: u64 = 256 << 10;

/// Which keys are in memory changes this often.
const CACHE_PERIOD: Duration = Duration::from_millis(20);

/// The fault that a disk has at present.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq)]
pub enum DiskState {
    #[default]
    Sound,
    /// Commits take up to 400 ms, and reads up to 40.
    Slow,
    /// Each entry of a commit takes 5 ms, which limits the disk to 200 writes a second.
    Narrow,
    /// Half of the commits fail, and some reads.
    Failing,
    /// The free space is down to the reserve.
    Full,
}

#[derive(Clone)]
pub struct VirtualDisk(Arc<Inner>);

struct Inner {
    id: MachineId,
    journal: Arc<Journal>,
    rng: Rng,
    /// The percentage of keys that are not in memory at any one time.
    cold: u32,
    /// Added to every commit.
    sync: Duration,
    /// Holds exactly what would survive a power cut.
    durable: MemoryDisk,
    state: Mutex<DiskState>,
    /// The cluster config that was last committed.
    config: Mutex<Option<Arc<StoredConfig>>>,
    progress: Mutex<SyncProgress>,
}

/// How far the node's group commits have come. Each takes all that was staged before it began.
#[derive(Clone, Copy, Default)]
struct SyncProgress {
    /// When the last one that succeeded began.
    began: Duration,
    /// When it ended, unless another has begun since.
    idle_since: Option<Duration>,
}

impl VirtualDisk {
    pub fn new(id: MachineId, journal: Arc<Journal>, rng: Rng, shape: &ClusterShape) -> Self {
        Self(Arc::new(Inner {
            id,
            journal,
            rng,
            cold: shape.cold,
            sync: shape.sync,
            durable: MemoryDisk::default(),
            state: Mutex::default(),
            config: Mutex::default(),
            progress: Mutex::default(),
        }))
    }

    pub fn state(&self) -> DiskState {
        *self.0.state.lock()
    }

    pub fn set_state(&self, state: DiskState) {
        *self.0.state.lock() = state;
        let full_disks = &mut self.0.journal.observations().full_disks;
        if state == DiskState::Full {
            full_disks.entry(self.0.id).or_default();
        } else {
            full_disks.remove(&self.0.id);
        }
    }

    /// The records that the node uses, without those that are damaged or quarantined.
    pub fn records(&self) -> Vec<StoredRecord> {
        inspect(&self.0.durable)
    }

    pub fn index_faults(&self) -> IndexFaults {
        inspect_indexes(&self.0.durable)
    }

    /// Whether the stored config says that the node is no replica of the key.
    pub fn is_stray(&self, namespace: &str, key: &str) -> bool {
        inspect_is_replica(&self.0.durable, namespace, key.as_bytes()) == Some(false)
    }

    /// The size of all that is stored.
    pub fn bytes(&self) -> u64 {
        let size_of = |(key, value): Write| key.len() + value.map_or(0, |value| value.len());
        self.image().into_iter().map(size_of).sum::<usize>() as u64
    }

    pub fn config(&self) -> Option<Arc<StoredConfig>> {
        self.0.config.lock().clone()
    }

    /// The time before which all that the node has staged is on the disk. A node that has run since
    /// its last commit, and has begun no other, has had nothing to commit.
    pub fn synced_before(&self, ran_until: Duration) -> Duration {
        let SyncProgress { began, idle_since } = *self.0.progress.lock();
        match idle_since {
            Some(idle_since) if idle_since < ran_until => ran_until,
            _ => began,
        }
    }

    /// Records that a new process begins, which has staged nothing yet.
    pub fn forget_staged(&self) {
        let now = self.0.journal.now();
        *self.0.progress.lock() = SyncProgress {
            began: now,
            idle_since: Some(now),
        };
    }

    /// A copy of the whole disk, for [`Self::restore`].
    pub fn image(&self) -> Vec<Write> {
        let mut image = Vec::new();
        let everything = (Bound::Unbounded, Bound::Unbounded);
        let copied = self
            .0
            .durable
            .scan(everything, Direction::Forward, &mut |key, value| {
                image.push((
                    Bytes::copy_from_slice(key),
                    Some(Bytes::copy_from_slice(value)),
                ));
                ControlFlow::Continue(())
            });
        copied.expect("memory can be read");
        image
    }

    /// Replaces everything. An empty image wipes the disk.
    pub fn restore(&self, image: &[Write]) {
        *self.0.config.lock() = None;
        let erased = self.image().into_iter().map(|(key, _)| (key, None));
        self.apply(erased.chain(image.iter().cloned()).collect());
    }

    /// Flips a bit in the key's record, or in any record. Tells whether there was one.
    pub fn corrupt(&self, key: Option<&str>) -> bool {
        let mut records = self.image();
        // Records are stored under `d`. So are the entries of an index, which are empty.
        records.retain(|(stored, value)| {
            stored.starts_with(b"d")
                && stored.ends_with(key.unwrap_or("").as_bytes())
                && value.as_ref().is_some_and(|value| !value.is_empty())
        });
        let Some((key, Some(value))) = self.0.rng.pick(&records) else {
            return false;
        };
        let mut damaged = value.to_vec();
        let bit = self.0.rng.between(0..=7);
        let byte = self.0.rng.between(0..=value.len() - 1);
        damaged[byte] ^= 1 << bit;
        let batch = Arc::new([(key, Some(damaged.into()))]);
        drop(self.0.durable.commit(batch));
        true
    }

    /// Makes a batch durable, and tells the journal of the values and cluster configs in it.
    fn apply(&self, batch: Arc<[Write]>) {
        let Inner { id, journal, .. } = &*self.0;
        for (key, value) in batch.iter() {
            let value = value.as_deref().unwrap_or_default();
            self.count_growth(key, value.len());
            journal.trace(*id, *id, key);
            journal.trace(*id, *id, value);
            for tag in Tag::find_all(value) {
                journal
                    .observations()
                    .copies
                    .entry(tag)
                    .or_default()
                    .insert(*id);
            }
            if let Some(config) = inspect_config(key, value) {
                journal.adopted(*id, &config);
                *self.0.config.lock() = Some(Arc::new(config));
            }
        }
        // Memory applies a batch at once, and its future has nothing left to do.
        drop(self.0.durable.commit(batch));

        let format = self.format();
        if format > Level::FIRST
            && let Some(node) = inspect_identity(&self.0.durable)
        {
            journal.marked(node);
        }
        if let Some(config) = self.config()
            && config.level > format
        {
            let detail = format!(
                "a disk of format {format} holds a config of level {}",
                config.level
            );
            journal.fail(Promise::Upgrade.broken(detail));
        }
    }

    /// Takes as long to write the batch as the disk's state has it, and may fail.
    async fn write(&self, batch: Arc<[Write]>) -> Result<(), DiskError> {
        let rng = &self.0.rng;
        let duration = match self.state() {
            DiskState::Slow => rng.millis(20..=400),
            DiskState::Narrow => Duration::from_millis(5 * batch.len() as u64),
            _ => rng.millis(1..=4),
        };
        let outcome = self.may_fail(50);
        // A commit that fails or is cut short by a crash may have reached the disk all the same.
        let lands_early = rng.chance(25);
        if lands_early {
            self.apply(batch.clone());
        }
        tokio::time::sleep(duration + self.0.sync).await;
        if !lands_early && outcome.is_ok() {
            self.apply(batch);
        }
        outcome
    }

    /// While the disk is full, keeps count of how far its values have grown.
    fn count_growth(&self, key: &[u8], length: usize) {
        if let Some(growth) = self.0.journal.observations().full_disks.get_mut(&self.0.id) {
            let old = self.0.durable.get(key).expect("memory can be read");
            let old_length = old.map_or(0, |old| old.len());
            *growth = (*growth + length as u64).saturating_sub(old_length as u64);
        }
    }

    /// Fails `percent` of all calls while the disk is failing.
    fn may_fail(&self, percent: u32) -> Result<(), DiskError> {
        if self.state() == DiskState::Failing && self.0.rng.chance(percent) {
            return Err(DiskError::Failed("input/output error".into()));
        }
        Ok(())
    }
}

impl Disk for VirtualDisk {
    fn get(&self, key: &[u8]) -> Result<Option<Bytes>, DiskError> {
        self.may_fail(10)?;
        self.0.durable.get(key)
    }

    fn scan(
        &self,
        range: KeyRange,
        direction: Direction,
        visit: &mut Visitor,
    ) -> Result<(), DiskError> {
        self.may_fail(10)?;
        self.0.durable.scan(range, direction, visit)
    }

    fn get_from_memory(&self, key: &[u8]) -> Result<Option<Option<Bytes>>, DiskError> {
        let period = self.0.journal.now().as_millis() / CACHE_PERIOD.as_millis();
        let draw = xxh3_64_with_seed(key, (period as u64) << 8 | self.0.id as u64);
        if draw % 100 < self.0.cold.into() {
            return Ok(None);
        }
        self.get(key).map(Some)
    }

    fn is_in_memory(&self) -> bool {
        self.0.cold == 0
    }

    /// Commits may end both before the disk is read, and before its reader goes on.
    fn run_read(&self, read: Box<dyn FnOnce() + Send>) -> BoxFuture<'_, ()> {
        let longest = match self.state() {
            _ if self.is_in_memory() => 0,
            DiskState::Slow => 20,
            _ => 1,
        };
        let pause = move || async move {
            let duration = self.0.rng.millis(0..=longest);
            if !duration.is_zero() {
                tokio::time::sleep(duration).await;
            }
        };
        Box::pin(async move {
            pause().await;
            read();
            pause().await;
        })
    }

    fn commit(&self, batch: Arc<[Write]>) -> BoxFuture<'static, Result<(), DiskError>> {
        let disk = self.clone();
        Box::pin(async move {
            let began = disk.0.journal.now();
            disk.0.progress.lock().idle_since = None;
            disk.write(batch).await?;
            let idle_since = Some(disk.0.journal.now());
            *disk.0.progress.lock() = SyncProgress { began, idle_since };
            Ok(())
        })
    }

    fn format(&self) -> Level {
        let stored = self.0.durable.get(FORMAT_KEY).expect("memory can be read");
        stored.map_or(Level::FIRST, |bytes| Level(bytes[0].into()))
    }

    fn raise_format(&self, format: Level) -> BoxFuture<'static, Result<(), DiskError>> {
        let format = format.max(self.format());
        let value = Bytes::from(vec![format.0 as u8]);
        let batch = Arc::new([(Bytes::from_static(FORMAT_KEY), Some(value))]);
        let disk = self.clone();
        // A group commit may be waiting for this write.
        disk.0.progress.lock().idle_since = None;
        Box::pin(async move { disk.write(batch).await })
    }

    fn is_full(&self) -> bool {
        self.state() == DiskState::Full
    }

    fn overdraft_limit(&self) -> u64 {
        OVERDRAFT_LIMIT
    }
}
