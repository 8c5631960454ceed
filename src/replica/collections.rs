//! What this replica's own copies say of maps and sets.

use super::markers::{CollectionId, Marking, UncheckedShards, has_bare_lifetime};
use super::record_store::RecordStore;
use crate::config::Shard;
use crate::transport::{Fence, PeerError};
use crate::version::{Address, CausalContext, Record, Records, Role};

/// How far a scan looks for a collection's first live element.
const WITNESS_SEARCH: usize = 16;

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
    pub fn mark(&self, fence: Fence, shard: Shard, address: &Address) -> Result<(), PeerError> {
        // Every update does so, and one that changes nothing else is enough.
        self.records
            .update(fence, shard, [(address, ())], |_, _, ()| Ok(()))
            .map(drop)
    }

    /// The roles of the markers at `head`, and of its lifetime, for which this replica has no element.
    pub fn bare_markers(
        &self,
        fence: Fence,
        shard: Shard,
        head: &Address,
    ) -> Result<Vec<Role>, PeerError> {
        let record = self.records.read(fence, shard, head)?.record;
        let mut bare = self.markers_without_element(shard, head, &record)?;
        if has_bare_lifetime(&record, self.records.env().wall()) {
            bare.push(Role::Lifetime);
        }
        Ok(bare)
    }

    /// Kills the markers in `record` for which this replica has no element, so that they keep no
    /// plain value out. A replica that has an element mints a new one, which release 1 would not.
    #[cold]
    pub(super) fn drop_bare_markers(
        &self,
        fence: Fence,
        shard: Shard,
        head: &Address,
        record: &mut Record,
    ) -> Result<(), PeerError> {
        if !self.records.cluster().member()?.level.is_first() {
            let bare = self.markers_without_element(shard, head, record)?;
            let markers = CausalContext::of_chosen_only(record, |it| bare.contains(&it.role()));
            record.discard(&markers, fence.gc_epoch);
        }
        Ok(())
    }

    fn markers_without_element(
        &self,
        shard: Shard,
        head: &Address,
        record: &Record,
    ) -> Result<Vec<Role>, PeerError> {
        let mut bare = Vec::new();
        for role in Role::MARKERS {
            let marking = Marking::new(record, role, self.records.env().wall());
            if marking.has_live_marker()
                && self
                    .first_element(shard, head, role, &marking, usize::MAX)?
                    .is_none()
            {
                bare.push(role);
            }
        }
        Ok(bare)
    }

    /// A live element for each marker in a head, without its value. If enough replicas send the same
    /// *witness* with a scan, its coordinator need not look for one.
    pub(super) fn witnesses(
        &self,
        shard: Shard,
        head: &Address,
        record: &Record,
    ) -> Result<Records, PeerError> {
        let mut witnesses = Records::new();
        for role in Role::MARKERS.into_iter().filter(|&it| record.has_role(it)) {
            let marking = Marking::new(record, role, self.records.env().wall());
            let found = self.first_element(shard, head, role, &marking, WITNESS_SEARCH)?;
            if let Some((address, mut element)) = found {
                element.strip_values();
                witnesses.push((address, element));
            }
        }
        Ok(witnesses)
    }

    fn first_element(
        &self,
        shard: Shard,
        head: &Address,
        role: Role,
        marking: &Marking,
        limit: usize,
    ) -> Result<Option<(Address, Record)>, PeerError> {
        let head = head.clone();
        let elements = self.records.elements(shard);
        let is_live = |_: &Address, element: &Record| marking.is_live_element(element);
        Ok(elements.find(&CollectionId { head, role }, limit, is_live)?)
    }
}

#[inline]
pub(super) fn has_marker(head: &Record) -> bool {
    head.versions().iter().any(|it| it.role().is_marker())
}
