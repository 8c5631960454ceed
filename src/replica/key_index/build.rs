//! Gives a namespace its key index, and enters the keys that were there first.

use std::ops::ControlFlow;

use super::entries::is_listed;
use crate::protocol::NamespaceId;
use crate::replica::record_store::RecordStore;
use crate::replica::shards::check_known;
use crate::replica::state::{KeyIndexState, Presence, ReplicaState};
use crate::replica::walk::{WalkStep, walk};
use crate::storage::{Growth, Reader, StagingArea};
use crate::transport::{PeerError, Span};

pub struct KeyIndexer<'a> {
    records: &'a RecordStore,
}

impl<'a> KeyIndexer<'a> {
    pub(in crate::replica) fn new(records: &'a RecordStore) -> Self {
        Self { records }
    }

    /// From here on writes keep the namespace's index, and `repair` enters the keys that exist
    /// already.
    pub(in crate::replica) fn begin(&self, namespace: NamespaceId) {
        if !self
            .records
            .state()
            .peek()
            .key_indexes
            .contains_key(&namespace)
        {
            self.records.key_index_gaps().forget(namespace);
            self.records.state().modify(|state| {
                state
                    .key_indexes
                    .entry(namespace)
                    .or_insert(KeyIndexState::Building);
            });
        }
    }

    /// Enters the next keys of a span in the index.
    pub async fn add_chunk(&self, span: &Span) -> Result<WalkStep<()>, PeerError> {
        let step = || self.add_loaded(span);
        self.records.store().read(Reader::Background, step).await
    }

    fn add_loaded(&self, span: &Span) -> Result<WalkStep<()>, PeerError> {
        // Under the lock, a write is either met by the walk or sees that there is an index.
        let _locked = self.records.shards().lock(span.shard);
        let state = self.records.state().current();
        let store = self.records.store();
        check_known(&*self.records.cluster().member()?, span.shard)?;
        store.admit(Growth::default)?;

        let chunk = walk(store, state.record_set, span, |address, record, items| {
            items.extend(is_listed(store, &record).then_some((address, ())));
            ControlFlow::Continue(())
        })?;
        let addresses = chunk
            .items
            .iter()
            .map(|(address, ())| address)
            .chain(&chunk.damaged);
        let writes = addresses
            .filter_map(|address| state.key_index_write(span.shard, address, Presence::Present));
        store.stage(StagingArea::of(span.shard.partition), writes);
        Ok(chunk)
    }

    /// Ends a build that began in `before`, unless the records were quarantined since.
    pub async fn finish(
        &self,
        before: &ReplicaState,
        namespace: NamespaceId,
    ) -> Result<(), PeerError> {
        self.records.store().sync_all().await?;
        self.records.state().modify(|state| {
            if state.record_set == before.record_set
                && let Some(index) = state.key_indexes.get_mut(&namespace)
            {
                *index = KeyIndexState::Complete;
            }
        });
        Ok(())
    }
}
