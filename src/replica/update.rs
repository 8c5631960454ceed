//! One atomic change to some records of a shard, from their loading to their staging.

use smallvec::SmallVec;

use super::change::Change;
use super::growth::growth_of;
use super::indexes::entry_writes;
use super::key_index::entries::lists_only_live_heads;
use super::record_store::RecordStore;
use super::shards::ShardState;
use super::state::ReplicaState;
use super::stored::StoredShard;
use crate::config::Shard;
use crate::env::Bug;
use crate::storage::{DiskError, Priority, StagingArea, Write, format};
use crate::version::{Address, GcEpoch, Kind, Record, Records};

type Writes = SmallVec<[Write; 2]>;

pub(super) struct Update {
    /// The records as they are stored, in the order of `after`.
    before: SmallVec<[Record; 1]>,
    after: Records,
    /// The highest ballot that trimming has removed from any of the records.
    forgotten_ballot: u64,
    has_paxos_state: bool,
    /// What its sender claims of a full disk.
    priority: Priority,
}

pub(super) struct Updated {
    /// The records afterwards, changed or not.
    pub records: Records,
    /// Whether any of them had to be written.
    pub changed: bool,
}

impl Update {
    pub fn new(records: usize, priority: Priority) -> Self {
        Self {
            before: SmallVec::new(),
            after: Records::with_capacity(records),
            forgotten_ballot: 0,
            has_paxos_state: false,
            priority,
        }
    }

    /// Whether the record that was added last is at this address.
    pub fn is_at(&self, address: &Address) -> bool {
        self.after.last().is_some_and(|(last, _)| last == address)
    }

    /// Returns the record's place.
    pub fn add(&mut self, address: Address, stored: Record) -> usize {
        self.after.push((address, stored.clone()));
        self.before.push(stored);
        self.before.len() - 1
    }

    /// Each record with its stored form, changed or not.
    pub fn records(&self) -> impl Iterator<Item = Change<'_>> {
        debug_assert_eq!(self.before.len(), self.after.len());
        (0..self.after.len()).map(|index| self.record(index))
    }

    pub fn record(&self, index: usize) -> Change<'_> {
        let (address, after) = &self.after[index];
        Change {
            address,
            before: &self.before[index],
            after,
        }
    }

    pub fn len(&self) -> usize {
        self.after.len()
    }

    /// A record as it is stored, and to be changed.
    pub fn before_and_after(&mut self, index: usize) -> (&Record, &mut Record) {
        (&self.before[index], &mut self.after[index].1)
    }

    pub fn position(&self, address: &Address) -> Option<usize> {
        self.after.iter().rposition(|(other, _)| other == address)
    }

    pub fn record_mut(&mut self, index: usize) -> &mut Record {
        &mut self.after[index].1
    }

    pub fn last_record(&mut self) -> &mut Record {
        let (_, record) = self.after.last_mut().expect("a record was added");
        record
    }

    /// Drops the last record's dead clock entries from before `horizon`. Every change does so, or a
    /// merge with a replica that has yet to trim would bring them back.
    pub fn trim_last(&mut self, horizon: GcEpoch) {
        let record = self.last_record();
        let ballot = record.ballot();
        let revision = if ballot > 0 { record.revision() } else { 0 };
        record.trim(horizon);
        if record.ballot() < ballot {
            self.forgotten_ballot = self.forgotten_ballot.max(ballot);
        } else if revision > 0 && record.revision() == 0 {
            self.forgotten_ballot = self.forgotten_ballot.max(revision);
        }
        self.has_paxos_state |= ballot > 0;
    }

    /// Raises the shard's ballot floor to any ballot or revision that was trimmed away, so that no lower one is
    /// ever promised, and a trace of lineages knows where it cannot tell.
    pub fn raise_ballot_floor(
        &mut self,
        gc_epoch: GcEpoch,
        load: impl FnOnce(&Address) -> Result<Record, DiskError>,
    ) -> Result<(), DiskError> {
        if self.forgotten_ballot == 0 {
            return Ok(());
        }
        if !self
            .after
            .iter()
            .any(|(address, _)| address.is(Kind::BallotFloor))
        {
            let address = Address::ballot_floor();
            let floor = load(&address)?;
            self.add(address, floor);
        }
        for (address, record) in &mut self.after {
            if address.is(Kind::BallotFloor) && record.revision() < self.forgotten_ballot {
                record.decide(self.forgotten_ballot, Some(Default::default()), gc_epoch);
            }
        }
        Ok(())
    }

    /// Stages the changed records with their index entries, and accounts for them. If the store
    /// refuses, nothing has changed.
    pub fn stage(
        self,
        records: &RecordStore,
        stored: &StoredShard,
        shard_state: &mut ShardState,
    ) -> Result<Updated, DiskError> {
        let StoredShard {
            store,
            state,
            shard,
            ..
        } = *stored;
        let changes = self.changes();
        let changed = !changes.is_empty();
        if changed {
            store.admit(|| growth_of(&changes, self.priority))?;

            let mut writes = Writes::new();
            for change in &changes {
                writes.push(change.record_write(state, shard));
            }
            if !state.indexes.is_empty() {
                writes.extend(entry_writes(
                    &state.indexes,
                    state.record_set,
                    shard.namespace,
                    &changes,
                ));
            }
            if state.feeds.is_empty() {
                self.stage_writes(records, stored, &changes, writes);
            } else {
                self.stage_with_log(records, stored, &changes, writes);
            }
            shard_state.account(&changes, stored);
            records.answer_hold().note(records.env(), &changes);
            records
                .alarms()
                .note(records.env(), shard.namespace, &changes);
        }
        drop(changes);
        Ok(Updated {
            records: self.after,
            changed,
        })
    }

    /// Lends out the records as the update would leave them. It is of no use until they are
    /// [given back](Self::with_records).
    pub fn lend_records(&mut self) -> Records {
        std::mem::take(&mut self.after)
    }

    pub fn with_records(self, after: Records) -> Self {
        debug_assert_eq!(self.before.len(), after.len());
        Self { after, ..self }
    }

    #[inline]
    fn stage_writes(
        &self,
        records: &RecordStore,
        stored: &StoredShard,
        changes: &[Change],
        writes: Writes,
    ) {
        let StoredShard {
            store,
            state,
            shard,
            ..
        } = *stored;
        // A promise makes no head live, so the index stays as it is.
        if self.has_paxos_state
            && changes.iter().all(Change::is_only_promise)
            && lists_only_live_heads(store)
        {
            store.defer(StagingArea::of(shard.partition), writes);
        } else if state.key_indexes.contains_key(&shard.namespace) {
            records.key_index_gaps().stage(stored, changes, writes);
        } else {
            store.stage(StagingArea::of(shard.partition), writes);
        }
    }

    #[inline(never)]
    fn stage_with_log(
        &self,
        records: &RecordStore,
        stored: &StoredShard,
        changes: &[Change],
        writes: Writes,
    ) {
        // A record that goes without a tombstone was handed off, or hidden by one that has been logged.
        let is_logged = |change: &&Change| {
            change.is_visible()
                && !change.after.is_empty()
                && !(change.after.is_tombstone() && records.env().planted(Bug::LogNoDeletes))
        };
        let logged = changes.iter().filter(is_logged);
        let mut keys = SmallVec::<[_; 1]>::from_iter(logged.map(|it| it.address.key()));
        keys.dedup();
        let logs = records.change_logs();
        logs.append(stored.state, stored.shard.namespace, keys, || {
            self.stage_writes(records, stored, changes, writes);
        });
    }

    fn changes(&self) -> SmallVec<[Change<'_>; 1]> {
        self.records().filter(Change::differs).collect()
    }
}

impl Change<'_> {
    fn record_write(&self, state: &ReplicaState, shard: Shard) -> Write {
        let key = format::record_key(state.record_set, shard, self.address.as_bytes());
        let value =
            (!self.after.is_empty()).then(|| format::encode(&key, self.after, self.after.size()));
        (key, value)
    }
}
