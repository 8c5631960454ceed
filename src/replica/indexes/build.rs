//! Entering the records that were stored before an index was, and deleting the entries of one that is dropped.

use std::ops::ControlFlow;

use super::entries::{entry_key, first_writes};
use crate::config::Shard;
use crate::replica::garbage::delete_first_keys;
use crate::replica::indexes::local::{LocalIndex, Stage};
use crate::replica::record_store::RecordStore;
use crate::replica::walk::{WalkStep, walk};
use crate::storage::{Growth, Reader, StagingArea};
use crate::transport::{PeerError, Span};
use crate::version::Record;

/// So many records are parsed at a time, under their shard's lock.
const RECORDS_AT_ONCE: usize = 256;

pub struct IndexBuilder<'a> {
    records: &'a RecordStore,
}

impl<'a> IndexBuilder<'a> {
    pub(in crate::replica) fn new(records: &'a RecordStore) -> Self {
        Self { records }
    }

    pub fn has_nothing_in(&self, shard: Shard) -> bool {
        self.records.shards().is_known_empty(shard)
    }

    /// Enters the next records of a span.
    pub async fn add_chunk(
        &self,
        local: &LocalIndex,
        span: &Span,
    ) -> Result<WalkStep<Record>, PeerError> {
        let store = self.records.store();
        let add = || {
            // Under the lock, a write is either met by the walk or sees that there is an index.
            let _locked = self.records.shards().lock(span.shard);
            let state = self.records.state().current();
            if state.indexes.get(local.namespace, local.id) != Some(local) {
                return Err(PeerError::Stale(state.fence.gc_epoch));
            }
            store.admit(Growth::default)?;

            let chunk = walk(store, state.record_set, span, |address, record, items| {
                items.push((address, record));
                if items.len() < RECORDS_AT_ONCE {
                    ControlFlow::Continue(())
                } else {
                    ControlFlow::Break(())
                }
            })?;
            let records = chunk.items.iter();
            let writes = records.flat_map(|(address, record)| {
                first_writes(local, state.record_set, address, record)
            });
            store.stage(
                StagingArea::of(span.shard.partition),
                Vec::from_iter(writes),
            );
            Ok(chunk)
        };
        store.read(Reader::Background, add).await
    }

    /// Deletes some entries of a dropped index, and says how many. Zero means done.
    pub async fn purge(&self, local: &LocalIndex) -> Result<usize, PeerError> {
        let record_set = self.records.state().current().record_set;
        let entries = entry_key(record_set, local, &[])..entry_key(record_set, local, &[u8::MAX]);
        Ok(delete_first_keys(self.records, entries).await?)
    }

    /// Records how far the work on an index has come, once that is on disk. `None` forgets the index.
    pub async fn advance(
        &self,
        before: &LocalIndex,
        stage: Option<Stage>,
    ) -> Result<(), PeerError> {
        self.records.store().sync_all().await?;
        self.records
            .state()
            .modify(|state| state.indexes.advance(before, stage));
        Ok(())
    }
}
