//! A disk that outlives its node's crashes, and can be slow, failing, full, damaged or restored.

use std::ops::{Bound, ControlFlow};
use std::sync::Arc;
use std::time::Duration;

use bytes::Bytes;
use futures_util::future::BoxFuture;
use parking_lot::Mutex;
use ringkv::internal::{
    Direction, Disk, DiskError, KeyRange, MemoryDisk, StoredConfig, StoredRecord, Visitor, Write,
    inspect, inspect_config,
};

use super::{Journal, Place, Tag};
use crate::dice::Dice;

#[derive(Clone, Copy, Debug, Default, PartialEq, Eq)]
pub enum DiskState {
    #[default]
    Sound,
    /// Commits take up to 400 ms.
    Slow,
    /// Each entry of a commit takes 5 ms.
    Narrow,
    /// Half of the commits fail, and some reads.
    Failing,
    /// The free space is down to the reserve.
    Full,
}

#[derive(Clone)]
pub struct VirtualDisk(Arc<Inner>);

struct Inner {
    place: Place,
    journal: Arc<Journal>,
    dice: Dice,
    /// Holds exactly what would survive a power cut.
    durable: MemoryDisk,
    state: Mutex<DiskState>,
    document: Mutex<Option<Arc<StoredConfig>>>,
}

impl VirtualDisk {
    pub fn new(place: Place, journal: Arc<Journal>, dice: Dice) -> Self {
        let (durable, state, document) = Default::default();
        Self(Arc::new(Inner {
            place,
            journal,
            dice,
            durable,
            state,
            document,
        }))
    }

    pub fn state(&self) -> DiskState {
        *self.0.state.lock()
    }

    pub fn set_state(&self, state: DiskState) {
        *self.0.state.lock() = state;
    }

    /// The records in use.
    pub fn records(&self) -> Vec<StoredRecord> {
        inspect(&self.0.durable)
    }

    pub fn document(&self) -> Option<Arc<StoredConfig>> {
        self.0.document.lock().clone()
    }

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
        *self.0.document.lock() = None;
        let erased = self.image().into_iter().map(|(key, _)| (key, None));
        self.apply(erased.chain(image.iter().cloned()).collect());
    }

    /// Flips a bit in the key's record, or in any record. Tells whether there was one.
    pub fn corrupt(&self, key: Option<&str>) -> bool {
        let mut records = self.image();
        // The entries of an index are empty.
        records.retain(|(stored, value)| {
            stored.starts_with(b"d")
                && stored.ends_with(key.unwrap_or("").as_bytes())
                && value.as_ref().is_some_and(|value| !value.is_empty())
        });
        let Some((key, Some(value))) = self.0.dice.pick(&records) else {
            return false;
        };
        let mut damaged = value.to_vec();
        damaged[self.0.dice.between(0..=value.len() - 1)] ^= 1 << self.0.dice.between(0..=7);
        drop(
            self.0
                .durable
                .commit(Arc::new([(key, Some(damaged.into()))])),
        );
        true
    }

    fn apply(&self, batch: Arc<[Write]>) {
        let Inner { place, journal, .. } = &*self.0;
        for (key, value) in batch.iter() {
            let value = value.as_deref().unwrap_or_default();
            journal.trace(*place, *place, key);
            journal.trace(*place, *place, value);
            for tag in Tag::find_all(value) {
                journal
                    .notes()
                    .copies
                    .entry(tag)
                    .or_default()
                    .insert(*place);
            }
            if let Some(document) = inspect_config(key, value) {
                journal.adopted(*place, &document);
                *self.0.document.lock() = Some(Arc::new(document));
            }
        }
        // Memory applies a batch at once, and its future has nothing left to do.
        drop(self.0.durable.commit(batch));
    }

    fn may_fail(&self, percent: u32) -> Result<(), DiskError> {
        if self.state() == DiskState::Failing && self.0.dice.chance(percent) {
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

    fn commit(&self, batch: Arc<[Write]>) -> BoxFuture<'static, Result<(), DiskError>> {
        let disk = self.clone();
        Box::pin(async move {
            let dice = &disk.0.dice;
            let takes = match disk.state() {
                DiskState::Slow => dice.millis(20..=400),
                DiskState::Narrow => Duration::from_millis(5 * batch.len() as u64),
                _ => dice.millis(1..=4),
            };
            let outcome = disk.may_fail(50);
            // A commit that fails or is cut short by a crash may have reached the disk all the same.
            let early = dice.chance(25);
            if early {
                disk.apply(batch.clone());
            }
            tokio::time::sleep(takes).await;
            if !early && outcome.is_ok() {
                disk.apply(batch);
            }
            outcome
        })
    }

    fn is_full(&self) -> bool {
        self.state() == DiskState::Full
    }
}
