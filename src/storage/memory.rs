//! A [`Disk`] that keeps everything in memory.

use std::collections::BTreeMap;
use std::sync::Arc;

use bytes::Bytes;
use futures_util::future::BoxFuture;
use parking_lot::RwLock;

use super::direction::Direction;
use super::disk::{Disk, DiskError, KeyRange, Visitor, Write, is_empty_range};
use crate::config::Level;

#[derive(Default)]
pub struct MemoryDisk {
    entries: RwLock<BTreeMap<Bytes, Bytes>>,
    format: RwLock<Level>,
}

impl Disk for MemoryDisk {
    fn get(&self, key: &[u8]) -> Result<Option<Bytes>, DiskError> {
        Ok(self.entries.read().get(key).cloned())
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
        let entries = self.entries.read();
        let mut entries = entries.range::<[u8], _>(range);
        let _ = match direction {
            Direction::Forward => entries.try_for_each(|(key, value)| visit(key, value)),
            Direction::Reverse => entries.rev().try_for_each(|(key, value)| visit(key, value)),
        };
        Ok(())
    }

    fn commit(&self, batch: Arc<[Write]>) -> BoxFuture<'static, Result<(), DiskError>> {
        let mut entries = self.entries.write();
        for (key, value) in batch.iter().cloned() {
            match value {
                Some(value) => entries.insert(key, value),
                None => entries.remove(&key),
            };
        }
        Box::pin(std::future::ready(Ok(())))
    }

    fn format(&self) -> Level {
        *self.format.read()
    }

    fn raise_format(&self, format: Level) -> BoxFuture<'static, Result<(), DiskError>> {
        let mut current = self.format.write();
        *current = format.max(*current);
        Box::pin(std::future::ready(Ok(())))
    }

    fn is_full(&self) -> bool {
        false
    }
}
