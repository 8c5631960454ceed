//! What an update does to one record.

use crate::version::{Address, RangeTombstone, Record, Role, Version};

/// A record as it is stored, and as the update leaves it.
pub(super) struct Change<'a> {
    pub address: &'a Address,
    pub before: &'a Record,
    pub after: &'a Record,
}

impl<'a> Change<'a> {
    /// A record that stays as it is.
    pub fn none(address: &'a Address, record: &'a Record) -> Self {
        Self {
            address,
            before: record,
            after: record,
        }
    }

    pub fn differs(&self) -> bool {
        self.before != self.after
    }

    /// Whether a reader of the key may find it changed. A tombstone counts even where it kills nothing, since the
    /// reader may have seen the value at another replica.
    pub fn is_visible(&self) -> bool {
        let Self {
            address,
            before,
            after,
        } = self;
        let shown = |record: &'a Record| {
            let versions = record.versions().iter();
            versions
                .filter(|it| !it.dot.actor.is_acceptor())
                .map(|it: &Version| (it.dot, it.expiry))
        };
        address.is_head_or_element()
            && (!shown(before).eq(shown(after)) || after.knows_writes_beyond(before))
    }

    /// Whether it adds a promise, and neither a version nor a commit.
    pub fn is_only_promise(&self) -> bool {
        let Self { before, after, .. } = self;
        after.promised_ballot() > before.promised_ballot()
            && after.revision() == before.revision()
            && after.versions() == before.versions()
    }

    /// The range tombstones for this type of collection that it brings to a head. One that equals the one it
    /// replaces is new too: until it is confirmed, late copies of what it hides are stored again.
    pub fn new_range_tombstones(&self, role: Role) -> impl Iterator<Item = RangeTombstone> {
        let known = self.before.versions();
        let versions = self.after.with_role(Role::RangeTombstone);
        versions
            .filter(move |version| known.iter().all(|it| it.dot != version.dot))
            .filter_map(RangeTombstone::of)
            .filter(move |it| it.collection() == Some(role))
    }

    /// Whether it kills a version of this role.
    pub fn loses(&self, role: Role) -> bool {
        let mut versions = self.before.with_role(role);
        versions.any(|version| self.after.has_dead(version.dot))
    }
}
