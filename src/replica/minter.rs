//! Carrying out a client's write on this replica's copy, which gives each new version its dot.

use smallvec::SmallVec;

use super::collections::has_marker;
use super::markers::StoredElements;
use super::record_store::RecordStore;
use super::shards::ShardState;
use crate::env::Bug;
use crate::protocol::Conflicts;
use crate::transport::{Fence, PeerError, Write};
use crate::version::{Action, Actor, CausalContext, Dot, Record, Records};
use crate::{Code, Error};

/// The dot that each edit of a write used. An edit that adds no version, such as a delete, uses
/// none.
pub type Dots = SmallVec<[Option<Dot>; 1]>;

pub struct Minter<'a> {
    records: &'a RecordStore,
}

pub struct Minted {
    /// What the other replicas must merge.
    pub records: Records,
    pub dots: Dots,
}

impl<'a> Minter<'a> {
    pub(super) fn new(records: &'a RecordStore) -> Self {
        Self { records }
    }

    pub fn mint(&self, fence: Fence, write: &Write) -> Result<Minted, PeerError> {
        let env = self.records.env();
        let mut dots = Dots::new();
        let edits = write.edits.iter().map(|edit| (&edit.address, edit));
        let updated =
            self.records
                .update(fence, write.shard, edits, |shard_state, record, edit| {
                    let now = env.wall();
                    if !now.is_known() && self.needs_time(write, record) {
                        return Err(Error::time_unknown().into());
                    }
                    if write.not_after.is_some_and(|expiry| expiry <= now) {
                        let detail = "the key expired while it was being renewed";
                        return Err(Error::new(Code::Unavailable, detail).into());
                    }

                    if matches!(edit.action, Action::Put(..))
                        && has_marker(record)
                        && !self.records.cluster().member()?.level.is_first()
                    {
                        let state = self.records.state().current();
                        let stored = &self.records.stored(&state, write.shard);
                        StoredElements {
                            shard_state,
                            stored,
                        }
                        .drop_bare_markers(&edit.address, record, now)?;
                    }

                    let first_actor = self.records.first_actor();

                    if matches!(edit.action, Action::Add { .. })
                        && env.planted(Bug::ReplaceAllTotals)
                    {
                        let actor = shard_state.actor(first_actor);
                        let others = CausalContext::of_chosen_and_dead(record, |total| {
                            total.dot.actor != actor
                        });
                        record.discard(&others, fence.gc_epoch);
                    }

                    let next_dot = |highest| shard_state.mint(first_actor, highest, now);
                    dots.push(edit.apply(record, fence.gc_epoch, now, next_dot)?);
                    Ok(())
                })?;
        debug_assert_eq!(dots.len(), write.edits.len());
        Ok(Minted {
            records: updated.records,
            dots,
        })
    }

    /// The records to resend for a write that was minted in an earlier GC epoch. Those that `mint`
    /// gave may hold versions whose tombstones have been reaped since.
    pub fn reissue(&self, fence: Fence, write: &Write, dots: &Dots) -> Result<Records, PeerError> {
        let edits =
            std::iter::zip(&write.edits, dots).map(|(edit, dot)| (&edit.address, (edit, *dot)));
        let updated =
            self.records
                .update(fence, write.shard, edits, |_, record, (edit, dot)| {
                    Ok(edit.reapply(record, dot, fence.gc_epoch)?)
                })?;
        Ok(updated.records)
    }

    /// Whether this process has minted as `actor` in the shard, or may yet.
    pub(super) fn is_own(&self, actor: Actor, shard_state: &ShardState) -> bool {
        actor.0.wrapping_sub(self.records.first_actor().0) <= shard_state.retired_actors
    }

    /// Whether the record may have expired, or the write's dot is to say that it is the latest.
    #[cold]
    fn needs_time(&self, write: &Write, record: &Record) -> bool {
        let latest_wins = self.records.cluster().view().is_some_and(|view| {
            let namespace = view.namespace(write.shard.namespace);
            namespace.is_some_and(|namespace| namespace.conflicts == Conflicts::Latest)
        });
        latest_wins || write.not_after.is_some() || record.first_expiry().is_some()
    }
}
