//! The shards' due lists, as the expiry sweep uses them.

use std::ops::ControlFlow;

use super::record_store::RecordStore;
use super::walk::{WalkStep, walk};
use crate::config::Shard;
use crate::protocol::WallTime;
use crate::storage::{DiskError, Reader};
use crate::transport::Span;
use crate::version::Address;

pub struct Expiries<'a> {
    records: &'a RecordStore,
}

impl<'a> Expiries<'a> {
    pub(super) fn new(records: &'a RecordStore) -> Self {
        Self { records }
    }

    /// The records that are due by `now`, and may go. `None` if the shard must be listed to tell.
    pub fn due(&self, shard: Shard, now: WallTime) -> Option<Vec<Address>> {
        let is_held = self.hold();
        let shard_state = self.records.shards().lock_state(shard);
        let due = shard_state.accounts.due.entries_until(now)?;
        let free = due.filter(|(due, address)| !is_held(*due, address));
        Some(free.map(|(_, address)| address.clone()).collect())
    }

    /// Whether some record has a version that was freed, and waits to be deleted.
    pub fn has_freed(&self, shard: Shard) -> bool {
        self.records.shards().lock_state(shard).accounts.freed > 0
    }

    /// Lists the next records of a span that has begun as all of a shard, and returns those that are
    /// due by `now`, each with whether it is held.
    pub async fn list_more(&self, span: &Span, now: WallTime) -> Result<WalkStep<bool>, DiskError> {
        let step = || self.list_loaded(span, now);
        self.records.store().read(Reader::Background, step).await
    }

    /// Tells whether a record that is due at some time must stay all the same.
    fn hold(&self) -> impl Fn(WallTime, &Address) -> bool + use<> {
        let held_from = self.records.answer_hold().held_from(self.records.env());
        move |due, address| due >= held_from && address.is_kept_answer()
    }

    fn list_loaded(&self, span: &Span, now: WallTime) -> Result<WalkStep<bool>, DiskError> {
        let is_held = self.hold();
        let mut shard_state = self.records.shards().lock_state(span.shard);
        let limit = self
            .records
            .sizes()
            .due_entries(shard_state.tree.summary.stats.records);
        let list = &mut shard_state.accounts.due;
        if span.after.is_none() {
            list.begin_listing();
        }

        let record_set = self.records.state().peek().record_set;
        let chunk = walk(
            self.records.store(),
            record_set,
            span,
            |address, record, items| {
                if let Some(due) = record.first_due() {
                    list.add(due, &address, limit);
                    let is_held = is_held(due, &address);
                    items.extend((due <= now).then_some((address, is_held)));
                }
                ControlFlow::Continue(())
            },
        )?;
        if chunk.resume.is_none() {
            list.end_listing();
        }
        Ok(chunk)
    }
}
