//! What this replica's own copies say of maps and sets.

use super::markers::{CollectionId, Marking, Search, StoredElements, has_bare_lifetime};
use super::record_store::RecordStore;
use super::shards::ShardState;
use super::stored::StoredShard;
use super::unchecked::{Unchecked, UncheckedShards};
use crate::config::Shard;
use crate::protocol::WallTime;
use crate::storage::{DiskError, Reader};
use crate::transport::{Fence, PeerError};
use crate::version::{Address, CausalContext, Record, Records, Role};

/// How far a scan looks for a collection's first live element.
const WITNESS_SEARCH: usize = 64;

pub struct Collections<'a> {
    records: &'a RecordStore,
}

impl<'a> Collections<'a> {
    pub(super) fn new(records: &'a RecordStore) -> Self {
        Self { records }
    }

    pub fn unchecked(&self) -> &'a UncheckedShards {
        self.records.unchecked()
    }

    /// Gives the element at `address` a marker, if it lacks one.
    pub async fn mark(
        &self,
        fence: Fence,
        shard: Shard,
        address: &Address,
    ) -> Result<(), PeerError> {
        self.records.rewrite(fence, shard, address).await.map(drop)
    }

    /// The roles of the markers at `head`, and of its lifetime, for which this replica finds no element.
    ///
    /// A head with a bare marker stays unchecked. The element that another replica has may never arrive.
    pub async fn bare_markers(
        &self,
        fence: Fence,
        shard: Shard,
        head: &Address,
    ) -> Result<Vec<Role>, PeerError> {
        let now = self.records.env().wall();
        self.unchecked().note_judged_at(now);
        let search = |shard_state: &mut ShardState, stored: &StoredShard| {
            let record = self.records.load_for_reader(shard_state, stored, head)?;
            let searches = StoredElements {
                shard_state,
                stored,
            }
            .search_marked(head, &record, now, stored.sizes.search())?;
            if searches.iter().any(|(_, it)| matches!(it, Search::None)) {
                self.unchecked().note(shard, Unchecked::head(head));
            }
            let bare = searches
                .into_iter()
                .filter(|(_, search)| !matches!(search, Search::Found(..)));
            let lifetime = has_bare_lifetime(&record, now).then_some(Role::Lifetime);
            Ok(bare.map(|(role, _)| role).chain(lifetime).collect())
        };
        self.records
            .with_shard_loaded(Reader::Background, fence, shard, search)
            .await
    }

    /// A live element for each marker in a head, without its value. If enough replicas send the same
    /// *witness* with a scan, its coordinator need not look for one.
    pub(super) async fn witnesses(
        &self,
        fence: Fence,
        shard: Shard,
        head: &Address,
        record: &Record,
    ) -> Result<Records, PeerError> {
        if !has_marker(record) {
            return Ok(Records::new());
        }
        let now = self.records.env().wall();
        let search = |shard_state: &mut ShardState, stored: &StoredShard| {
            Ok(StoredElements {
                shard_state,
                stored,
            }
            .search_marked(head, record, now, WITNESS_SEARCH)?)
        };
        let searches = self
            .records
            .with_shard_loaded(Reader::Peer, fence, shard, search)
            .await?;
        let mut witnesses = Records::new();
        for (_, search) in searches {
            if let Search::Found(address, mut element) = search {
                element.strip_values();
                witnesses.push((address, *element));
            }
        }
        Ok(witnesses)
    }
}

impl StoredElements<'_> {
    /// Looks for a live element of each type that has a live marker in the head.
    pub fn search_marked(
        &self,
        head: &Address,
        record: &Record,
        now: WallTime,
        limit: usize,
    ) -> Result<Vec<(Role, Search)>, DiskError> {
        let mut searches = Vec::new();
        for role in Role::MARKERS {
            let marking = Marking::new(record, role, now);
            if marking.has_live_marker() {
                let collection = CollectionId {
                    head: head.clone(),
                    role,
                };
                searches.push((
                    role,
                    self.find(&collection, limit, |_, it| marking.is_live_element(it))?,
                ));
            }
        }
        Ok(searches)
    }

    /// Kills the markers in `record` for which this replica has no element, so that they keep no
    /// plain value out. A replica that has an element mints a new one, which release 1 would not.
    #[cold]
    pub fn drop_bare_markers(
        &self,
        head: &Address,
        record: &mut Record,
        now: WallTime,
    ) -> Result<(), DiskError> {
        for (role, search) in self.search_marked(head, record, now, self.stored.sizes.search())? {
            if let Search::None = search {
                let markers = CausalContext::of_chosen_only(record, |it| it.role() == role);
                record.discard(&markers, self.stored.state.fence.gc_epoch);
            }
        }
        Ok(())
    }
}

#[inline]
pub(super) fn has_marker(head: &Record) -> bool {
    head.versions().iter().any(|it| it.role().is_marker())
}
