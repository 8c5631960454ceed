//! Which of a shard's records expire next.
//!
//! The expiry sweep and the counts ask this *due list*, and need not read the shard. It holds only the
//! earliest expiries. When time has passed the last of those, the shard is read to list the next. The
//! list grows with the shard, so that costs a few reads for each record that expires.

use std::collections::BTreeSet;

use crate::protocol::WallTime;

use crate::version::Address;

#[derive(Default)]
pub(super) struct DueList {
    entries: BTreeSet<(WallTime, Address)>,
    /// Records that are due from this time on may be missing.
    incomplete_from: Option<WallTime>,
    is_being_listed: bool,
}

impl DueList {
    /// Starts afresh. Nothing can be told until [`Self::end_listing`].
    pub fn begin_listing(&mut self) {
        *self = Self {
            is_being_listed: true,
            ..Self::default()
        };
    }

    pub fn end_listing(&mut self) {
        self.is_being_listed = false;
    }

    pub fn add(&mut self, due: WallTime, address: &Address, limit: usize) {
        if self.incomplete_from.is_some_and(|from| from <= due) {
            return;
        }
        self.entries.insert((due, address.detached()));
        if self.entries.len() > limit {
            let dropped = self.entries.pop_last().map(|(due, _)| due);
            self.incomplete_from = self.incomplete_from.into_iter().chain(dropped).min();
        }
    }

    pub fn remove(&mut self, due: WallTime, address: &Address) {
        self.entries.remove(&(due, address.clone()));
    }

    /// The records that are due by `now`. `None` if there may be others.
    pub fn until(&self, now: WallTime) -> Option<impl Iterator<Item = &Address>> {
        Some(self.entries_until(now)?.map(|(_, address)| address))
    }

    /// As [`Self::until`], with the time at which each is due.
    pub fn entries_until(
        &self,
        now: WallTime,
    ) -> Option<impl Iterator<Item = &(WallTime, Address)>> {
        let is_complete =
            !self.is_being_listed && self.incomplete_from.is_none_or(|from| now < from);
        let due = self.entries.iter().take_while(move |(due, _)| *due <= now);
        is_complete.then_some(due)
    }
}
