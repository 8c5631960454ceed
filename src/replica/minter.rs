//! Carrying out a client's write on this replica's copy, which gives each new version its dot.

use smallvec::SmallVec;
use tokio::time::Instant;

use super::collections::has_marker;
use super::markers::StoredElements;
use super::record_store::RecordStore;
use super::shards::{ActorChoice, ShardState};
use super::stored::StoredShard;
use super::update::Update;
use crate::env::Bug;
use crate::protocol::{Conflicts, WallTime};
use crate::storage::{DiskError, Priority, Reader};
use crate::transport::{Fence, PeerError, Write};
use crate::version::{Action, Actor, CausalContext, Dot, Edit, Forgotten, Record, Records};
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
    choice: ActorChoice,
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
        let actor = shard_state.actor(self.first_actor, self.choice);
        let dot = shard_state.mint(actor, counter.max(self.highest), self.now);
        self.dot.get_or_insert(dot);
        dot
    }
}

impl<'a> Minter<'a> {
    pub(super) fn new(records: &'a RecordStore) -> Self {
        Self { records }
    }

    pub async fn mint(
        &self,
        fence: Fence,
        write: &Write,
        deadline: Instant,
    ) -> Result<Minted, PeerError> {
        let records = self.records;
        let mint = |shard_state: &mut ShardState, stored: &StoredShard| {
            let (update, dots) = self.draft(shard_state, stored, write, records.env().wall())?;
            let updated = update.stage(records, stored, shard_state)?;
            Ok(Minted {
                records: updated.records,
                dots,
            })
        };
        records
            .with_shard_loaded(Reader::Client(deadline), fence, write.shard, mint)
            .await
    }

    /// Applies the write to copies of its records, and stages nothing.
    pub(super) fn draft(
        &self,
        shard_state: &mut ShardState,
        stored: &StoredShard,
        write: &Write,
        now: WallTime,
    ) -> Result<(Update, Dots), PeerError> {
        let env = self.records.env();
        let fence = stored.state.fence;
        if write.not_after.is_some_and(|expiry| expiry <= now) {
            let detail = "the key expired while it was being renewed";
            return Err(Error::new(Code::Unavailable, detail).into());
        }

        let loaded = self.load_if_several(shard_state, write)?;
        let counters = loaded.iter().map(|(_, record)| record.highest_counter());
        let mut write_dot = WriteDot {
            first_actor: self.records.first_actor(),
            choice: self
                .records
                .choose_actor(shard_state, write.edits.iter().map(|edit| &edit.address)),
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
            let forgotten = || {
                let is_in_sync = !stored.state.rebuild.contains(&write.shard);
                Forgotten {
                    horizon: is_in_sync.then(|| fence.gc_epoch.horizon()),
                    flush: stored.flush(),
                }
            };
            edit.causal_context.check_minter(record, forgotten)?;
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

            if matches!(edit.action, Action::Add { .. }) && env.planted(Bug::ReplaceAllTotals) {
                let actor = shard_state.actor(write_dot.first_actor, write_dot.choice);
                let others =
                    CausalContext::of_chosen_and_dead(record, |total| total.dot.actor != actor);
                record.discard(&others, fence.gc_epoch);
            }

            let next_dot = |highest| write_dot.above(highest, shard_state);
            dots.push(edit.apply(record, fence.gc_epoch, now, next_dot)?);
            Ok(())
        };
        let update = self.records.draft_update(
            Priority::Ordinary,
            shard_state,
            stored,
            loaded,
            edits,
            apply,
        )?;
        debug_assert_eq!(dots.len(), write.edits.len());
        Ok((update, dots))
    }

    /// The records to resend for a write that was minted in an earlier GC epoch. Those that `mint`
    /// gave may hold versions whose tombstones have been reaped since.
    pub async fn reissue(
        &self,
        fence: Fence,
        write: &Write,
        dots: &Dots,
        deadline: Instant,
    ) -> Result<Records, PeerError> {
        let reapply = || {
            let edits =
                std::iter::zip(&write.edits, dots).map(|(edit, dot)| (&edit.address, (edit, *dot)));
            self.records
                .update(fence, write.shard, edits, |_, record, (edit, dot)| {
                    Ok(edit.reapply(record, dot, fence.gc_epoch)?)
                })
        };
        let updated = self.records.store().read(Reader::Client(deadline), reapply);
        Ok(updated.await?.records)
    }

    /// Whether this process has minted as `actor` in the shard, or may yet.
    pub(super) fn is_own(&self, actor: Actor, shard_state: &ShardState) -> bool {
        shard_state.is_own(self.records.first_actor(), actor)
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
            .collect::<Result<_, _>>()
            .map_err(|error| {
                let addresses = write.edits.iter().map(|edit| &edit.address);
                self.records.also_missing(error, write.shard, addresses)
            })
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
