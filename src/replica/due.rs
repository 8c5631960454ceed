//! Which of a shard's records expire next.
//!
//! The expiry sweep and the counts ask this *due list*, and need not read the shard. It holds only the
//! earliest expiries. When time has passed the last of those, the shard is read to list the next. The
//! list grows with the shard, so that costs a few reads for each record that expires.

use std::collections::BTreeSet;
use std::ops::ControlFlow;

use super::record_store::RecordStore;
use super::walk::{Chunk, walk};
use crate::config::Shard;
use crate::protocol::WallTime;
use crate::storage::DiskError;
use crate::transport::Span;
use crate::version::Address;

#[derive(Default)]
pub(super) struct DueList {
    entries: BTreeSet<(WallTime, Address)>,
    /// Records that are due from this time on may be missing.
    incomplete_from: Option<WallTime>,
    is_being_listed: bool,
}

impl DueList {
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
        let is_complete =
            !self.is_being_listed && self.incomplete_from.is_none_or(|from| now < from);
        let due = self.entries.iter().take_while(move |(due, _)| *due <= now);
        is_complete.then(|| due.map(|(_, address)| address))
    }
}

/// The shards' due lists, as the expiry sweep uses them.
pub struct Expiries<'a> {
    records: &'a RecordStore,
}

impl<'a> Expiries<'a> {
    pub(super) fn new(records: &'a RecordStore) -> Self {
        Self { records }
    }

    /// The records that are due by `now`. `None` if the shard must be listed to tell.
    pub fn due(&self, shard: Shard, now: WallTime) -> Option<Vec<Address>> {
        let shard_state = self.records.shards().lock_state(shard);
        Some(shard_state.accounts.due.until(now)?.cloned().collect())
    }

    /// Whether some record has a version that was freed, and waits to be deleted.
    pub fn has_freed(&self, shard: Shard) -> bool {
        self.records.shards().lock_state(shard).accounts.freed > 0
    }

    /// Lists the next records of a span that has begun as all of a shard, and returns those that are
    /// due by `now`.
    pub fn list_more(&self, span: &Span, now: WallTime) -> Result<Chunk<()>, DiskError> {
        let mut shard_state = self.records.shards().lock_state(span.shard);
        let limit = self
            .records
            .sizes()
            .due_entries(shard_state.tree.summary.stats.records);
        let list = &mut shard_state.accounts.due;
        if span.after.is_none() {
            *list = DueList {
                is_being_listed: true,
                ..DueList::default()
            };
        }

        let record_set = self.records.state().peek().record_set;
        let chunk = walk(
            self.records.store(),
            record_set,
            span,
            |address, record, items| {
                if let Some(due) = record.first_due() {
                    list.add(due, &address, limit);
                    items.extend((due <= now).then_some((address, ())));
                }
                ControlFlow::Continue(())
            },
        )?;
        list.is_being_listed &= chunk.resume.is_some();
        Ok(chunk)
    }
}
