//! A [`Disk`] that keeps everything in memory.

use std::collections::BTreeMap;
use std::sync::Arc;

use bytes::Bytes;
use futures_util::future::BoxFuture;
use parking_lot::RwLock;

use super::disk::{Direction, Disk, DiskError, KeyRange, Visitor, Write, is_empty_range};

#[derive(Default)]
pub struct MemoryDisk(RwLock<BTreeMap<Bytes, Bytes>>);

impl Disk for MemoryDisk {
    fn get(&self, key: &[u8]) -> Result<Option<Bytes>, DiskError> {
        Ok(self.0.read().get(key).cloned())
    }

    fn scan(
        &self,
        range: KeyRange,
        direction: Direction,
        visit: &mut Visitor,
    ) -> Result<(), DiskError> {
        if is_empty_range(range) {
            return Ok(());
        }
        let entries = self.0.read();
        let mut entries = entries.range::<[u8], _>(range);
        let _ = match direction {
            Direction::Forward => entries.try_for_each(|(key, value)| visit(key, value)),
            Direction::Reverse => entries.rev().try_for_each(|(key, value)| visit(key, value)),
        };
        Ok(())
    }

    fn commit(&self, batch: Arc<[Write]>) -> BoxFuture<'static, Result<(), DiskError>> {
        let mut entries = self.0.write();
        for (key, value) in batch.iter().cloned() {
            match value {
                Some(value) => entries.insert(key, value),
                None => entries.remove(&key),
            };
        }
        Box::pin(std::future::ready(Ok(())))
    }

    fn is_full(&self) -> bool {
        false
    }
}
