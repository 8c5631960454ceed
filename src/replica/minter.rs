//! Carrying out a client's write on this replica's copy, which gives each new version its dot.

use smallvec::SmallVec;

use super::collections::has_marker;
use super::markers::StoredElements;
use super::record_store::RecordStore;
use super::shards::ShardState;
use crate::env::Bug;
use crate::protocol::{Conflicts, WallTime};
use crate::storage::{DiskError, Priority};
use crate::transport::{Fence, PeerError, Write};
use crate::version::{Action, Actor, CausalContext, Dot, Edit, Record, Records};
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

/// The one dot that all the records of a write get, so that a frontier covers all of them or none.
struct WriteDot {
    first_actor: Actor,
    now: WallTime,
    /// The highest counter in any of the records.
    highest: u64,
    dot: Option<Dot>,
}

impl WriteDot {
    /// Only a second edit of one record needs a dot of its own.
    fn above(&mut self, counter: u64, shard_state: &mut ShardState) -> Dot {
        if let Some(dot) = self.dot.filter(|dot| dot.counter > counter) {
            return dot;
        }
        let dot = shard_state.mint(self.first_actor, counter.max(self.highest), self.now);
        self.dot.get_or_insert(dot);
        dot
    }
}

impl<'a> Minter<'a> {
    pub(super) fn new(records: &'a RecordStore) -> Self {
        Self { records }
    }

    pub fn mint(&self, fence: Fence, write: &Write) -> Result<Minted, PeerError> {
        self.records
            .with_shard(fence, write.shard, |shard_state, stored| {
                let env = self.records.env();
                let now = env.wall();
                if write.not_after.is_some_and(|expiry| expiry <= now) {
                    let detail = "the key expired while it was being renewed";
                    return Err(Error::new(Code::Unavailable, detail).into());
                }

                let loaded = self.load_if_several(shard_state, write)?;
                let counters = loaded.iter().map(|(_, record)| record.highest_counter());
                let mut write_dot = WriteDot {
                    first_actor: self.records.first_actor(),
                    now,
                    highest: counters.max().unwrap_or(0),
                    dot: None,
                };
                let mut dots = Dots::new();
                let edits = write.edits.iter().map(|edit| (&edit.address, edit));
                let apply = |shard_state: &mut ShardState, record: &mut Record, edit: &Edit| {
                    if !now.is_known() && self.needs_time(write, record) {
                        return Err(Error::time_unknown().into());
                    }
                    if matches!(edit.action, Action::Put(..))
                        && has_marker(record)
                        && !self.records.cluster().member()?.level.is_first()
                    {
                        StoredElements {
                            shard_state,
                            stored,
                        }
                        .drop_bare_markers(&edit.address, record, now)?;
                    }

                    if matches!(edit.action, Action::Add { .. })
                        && env.planted(Bug::ReplaceAllTotals)
                    {
                        let actor = shard_state.actor(write_dot.first_actor);
                        let others = CausalContext::of_chosen_and_dead(record, |total| {
                            total.dot.actor != actor
                        });
                        record.discard(&others, fence.gc_epoch);
                    }

                    let next_dot = |highest| write_dot.above(highest, shard_state);
                    dots.push(edit.apply(record, fence.gc_epoch, now, next_dot)?);
                    Ok(())
                };
                let updated = self.records.update_locked(
                    Priority::Ordinary,
                    shard_state,
                    stored,
                    loaded,
                    edits,
                    apply,
                )?;
                debug_assert_eq!(dots.len(), write.edits.len());
                Ok(Minted {
                    records: updated.records,
                    dots,
                })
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

    /// The records of a write to several, whose one dot must lie above the counters of them all.
    fn load_if_several(
        &self,
        shard_state: &mut ShardState,
        write: &Write,
    ) -> Result<Records, DiskError> {
        if write.edits.len() == 1 {
            return Ok(Records::new());
        }
        let edits_by_record = write.edits.chunk_by(|a, b| a.address == b.address);
        edits_by_record
            .map(|edits| {
                let address = &edits[0].address;
                let record = self.records.load(shard_state, write.shard, address)?;
                Ok((address.clone(), record))
            })
            .collect()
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
