//! Edits of the head record of a map, set or counter: its marker, its totals and its lifetime.

use super::key::Key;
use crate::env::Bug;
use crate::ring::NodeId;
use crate::transport::Receipt;
use crate::version::{
    Action, CausalContext, Edit, Expiry, Header, RangeTombstone, Record, Role, Version,
};
use crate::{Applied, Code, Error};

/// A head record as it was just read.
pub(super) struct Head<'a> {
    key: &'a Key<'a>,
    record: &'a Record,
    header: &'a Header,
}

impl<'a> Head<'a> {
    pub fn new(key: &'a Key<'a>, record: &'a Record, header: &'a Header) -> Self {
        Self {
            key,
            record,
            header,
        }
    }

    /// Whether the map or set exists, with a marker that would outlast a new element.
    pub fn has_marker(&self, role: Role, element: Expiry) -> bool {
        let outlasts = |marker: &Version| {
            marker.generation() >= self.header.generation && marker.expiry.end() >= element.end()
        };
        self.header.has(role) && self.record.with_role(role).any(outlasts)
    }

    /// Creates or renews the marker of a map or set, to last until `expiry` at least.
    ///
    /// `new_lifetime` is the lifetime that the same write sets, if any.
    pub fn renew_marker(&self, role: Role, expiry: Expiry, new_lifetime: Option<Expiry>) -> Edit {
        let action = Action::Marker {
            role,
            generation: self.header.generation,
            expiry,
        };
        self.create_or_update(action, new_lifetime)
    }

    /// Adds to the minting actor's total.
    ///
    /// `new_lifetime` is the lifetime that the same write sets, if any.
    pub fn add_to_total(&self, by: i64, new_lifetime: Option<Expiry>) -> Edit {
        let action = Action::Add {
            by,
            generation: self.header.generation,
        };
        self.create_or_update(action, new_lifetime)
    }

    /// Sets when the whole collection or counter expires.
    pub fn set_lifetime(&self, expiry: Expiry) -> Edit {
        let is_replaced = |version: &Version| self.is_running_lifetime(version);
        if expiry.until.is_none() {
            return self.edit(is_replaced, Action::Delete);
        }

        // An earlier lifetime that this context misses does no harm, since only the latest counts.
        let context = CausalContext::of_chosen_only(self.record, is_replaced);
        let action = Action::Lifetime {
            generation: self.header.generation,
            expiry,
        };
        Edit::new(self.key.head().clone(), context, action)
    }

    /// Deletes the markers or totals of `role`, and the lifetime unless another type shares it.
    /// A range `tombstone`, and the `others`, are written together with that.
    ///
    /// A lifetime that has ended stays, because it hides old elements until they are deleted. So
    /// does one that ends before the write is minted, or an element that the delete has missed
    /// would come back.
    pub async fn write_delete(
        &self,
        role: Role,
        tombstone: Option<RangeTombstone>,
        others: Vec<Edit>,
        responsive: &[NodeId],
    ) -> Result<Receipt, Error> {
        let write = |first: Edit, others: Vec<Edit>, not_after| {
            let edits = [first].into_iter().chain(others).collect();
            self.key.write(edits, not_after, responsive)
        };
        let tombstone = tombstone.as_ref();
        let mut types = self.header.types.iter();
        if types.any(|&other| other != role && !other.has_own_expiry()) {
            return write(self.delete(role, tombstone, |_| false), others, None).await;
        }
        let with_lifetime =
            self.delete(role, tombstone, |version| self.is_running_lifetime(version));
        let is_planted = self.key.scope().env().planted(Bug::DeleteEndedLifetime);
        let Some(until) = self.header.until.filter(|_| !is_planted) else {
            return write(with_lifetime, others, None).await;
        };

        match write(with_lifetime, others.clone(), Some(until)).await {
            Err(refusal) if refusal.code == Code::Unavailable => {
                if refusal.applied == Applied::Unknown {
                    self.key.note_written();
                }
                write(self.delete(role, tombstone, |_| false), others, None).await
            }
            outcome => outcome,
        }
    }

    pub fn delete_markers(&self, role: Role) -> Edit {
        self.delete(role, None, |_| false)
    }

    /// Deletes the markers or totals of `role`, and the versions that `is_also_deleted` chooses.
    fn delete(
        &self,
        role: Role,
        tombstone: Option<&RangeTombstone>,
        is_also_deleted: impl Fn(&Version) -> bool,
    ) -> Edit {
        let is_deleted = |version: &Version| version.role() == role || is_also_deleted(version);
        if let Some(tombstone) = tombstone {
            let is_replaced =
                |it: &Version| RangeTombstone::of(it).is_some_and(|it| tombstone.replaces(&it));
            let action = Action::DeleteRange(Box::new(tombstone.clone()));
            return self.edit(|it| is_deleted(it) || is_replaced(it), action);
        }
        if role == Role::Counter && self.leaves_offset() {
            let offset = Action::Offset(self.record.totals_to_delete(self.last_ended_generation()));
            return self.edit(|it| is_deleted(it) || it.role() == Role::Offset, offset);
        }
        self.edit(is_deleted, Action::Delete)
    }

    /// The running lifetime is deleted if the write brings a new one. It is also deleted if its
    /// collection is gone, or else the collection that this write creates would inherit it.
    fn create_or_update(&self, action: Action, new_lifetime: Option<Expiry>) -> Edit {
        let drops_lifetime = new_lifetime.is_some() || !self.header.has_collection();
        let is_deleted = |version: &Version| {
            (drops_lifetime && self.is_running_lifetime(version)) || self.is_obsolete(version)
        };
        self.edit(is_deleted, action)
    }

    /// Whether the version belongs to a generation that a later one hides. The sweep waits for every
    /// replica, and the head must not grow meanwhile.
    ///
    /// A replica that is away may have prolonged the last generation. So that one keeps its versions,
    /// and the one before it its lifetime.
    fn is_obsolete(&self, version: &Version) -> bool {
        let last_ended = self.last_ended_generation();
        match version.role() {
            Role::Map | Role::Set | Role::Counter => version.generation() < last_ended,
            Role::Lifetime => version.generation() < last_ended.saturating_sub(1),
            _ => false,
        }
    }

    /// Zero also if none has ended.
    fn last_ended_generation(&self) -> u32 {
        self.header.oldest_generation.saturating_sub(1)
    }

    fn edit(&self, is_deleted: impl Fn(&Version) -> bool, action: Action) -> Edit {
        let edit = Edit::of_head(self.key.head().clone(), self.record, is_deleted, action);
        // Replicas that have each minted a marker may have none of the others'.
        if self.key.scope().replicas_keep_markers() {
            return edit.require_no_markers(self.record);
        }
        edit
    }

    /// Release 1 cannot read an offset.
    fn leaves_offset(&self) -> bool {
        let scope = self.key.scope();
        self.record.has_role(Role::Counter)
            && !scope.is_at_first_level()
            && !scope.env().planted(Bug::DeleteWithoutOffset)
    }

    fn is_running_lifetime(&self, version: &Version) -> bool {
        version.role() == Role::Lifetime && version.generation() >= self.header.oldest_generation
    }
}
