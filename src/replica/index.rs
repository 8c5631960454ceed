//! A namespace's keys in one order across its shards, for scans.
//!
//! Records lie shard by shard, so without an index a page costs a seek in every partition. With one, each
//! new key costs a second entry on disk. So a namespace gets its index at its first scan.

use bytes::Bytes;
use serde::{Deserialize, Serialize};

use super::{Replica, ReplicaState};
use crate::config::Shard;
use crate::protocol::NamespaceId;
use crate::storage::{Growth, StagingArea, Write, format};
use crate::transport::{PeerError, Span};
use crate::version::{Address, Kind};

/// Writes keep an index current in both states.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize, Deserialize)]
pub enum Index {
    Building,
    Complete,
}

impl ReplicaState {
    /// What the index needs when a record appears or goes. It must be staged together with the record.
    pub(super) fn index_entry(
        &self,
        shard: Shard,
        address: &Address,
        exists: bool,
    ) -> Option<Write> {
        (address.is(Kind::Head) && self.indexes.contains_key(&shard.namespace)).then(|| {
            let key = format::record_key(
                self.record_set,
                format::index_of(shard.namespace),
                address.as_bytes(),
            );
            (key, exists.then(Bytes::new))
        })
    }
}

impl Replica {
    pub(super) fn want_index(&self, namespace: NamespaceId) {
        self.amend(|replica_state| {
            _ = replica_state
                .indexes
                .entry(namespace)
                .or_insert(Index::Building)
        });
    }

    /// Enters the next keys of a span in the index. Gives how many it looked at, and where to go on.
    pub fn index(&self, span: &Span) -> Result<(usize, Option<Address>), PeerError> {
        // Under the lock, a write is either seen by the walk or sees that there is an index.
        let _stripe = self.lock(span.shard);
        let replica_state = self.replica_state();
        super::serve::known_shard(&*self.cluster.member()?, span.shard)?;
        self.store.admit(Growth::Grows)?;
        let page = self.walk(replica_state.record_set, span, |_, _| (Some(()), true))?;
        let addresses = page
            .items
            .iter()
            .map(|(address, ())| address)
            .chain(&page.damaged);
        let entries =
            addresses.filter_map(|address| replica_state.index_entry(span.shard, address, true));
        self.store
            .stage(StagingArea::of(span.shard.partition), entries);
        Ok((page.looks, page.resume))
    }

    /// Ends a build that began in `before`, unless the records were set aside since.
    pub async fn finish_index(
        &self,
        before: &ReplicaState,
        namespace: NamespaceId,
    ) -> Result<(), PeerError> {
        self.store.sync_all().await?;
        self.amend(|replica_state| {
            if replica_state.record_set == before.record_set {
                replica_state
                    .indexes
                    .entry(namespace)
                    .and_modify(|index| *index = Index::Complete);
            }
        });
        Ok(())
    }
}
