//! Keeps a shard's accounts in step with its records.
//!
//! Every write passes through [`ShardState::account`], and after a start every stored record through
//! [`ShardState::account_loaded`]. All of it is in memory, and under the shard's lock.

use std::collections::BTreeSet;
use std::ops::ControlFlow;

use super::accounts::Accounts;
use super::change::Change;
use super::doomed::points_in;
use super::merkle::{Loaded, MerkleTree};
use super::shards::ShardState;
use super::shortcut_queue::Shortcut;
use super::sizes::{Sizes, is_one_in};
use super::stored::{Entry, StoredShard};
use crate::storage::DiskError;
use crate::transport::Count;
use crate::version::{Address, AddressRange, GcEpoch, Kind, RangeTombstone, Record, Role};

impl ShardState {
    /// Accounts for writes that have just been staged.
    pub fn account(&mut self, changes: &[Change], stored: &StoredShard) {
        self.changes += 1;
        let sizes = stored.sizes;
        let mut needs_more = false;
        for change in changes {
            if self.tree.loaded.includes(change.address) {
                self.leave(change.address, change.before);
                self.enter(change.address, change.after, sizes);
            }
            // All that follows is for other records than a plain value that is overwritten.
            let is_plain =
                |record: &Record| matches!(record.versions(), [only] if only.is_content());
            needs_more |= !(change.address.is(Kind::Head)
                && is_plain(change.before)
                && is_plain(change.after));
        }
        if needs_more || !self.accounts.doomed.is_empty() {
            self.account_in_ranges(changes, stored);
        }
    }

    /// Accounts for a record that loading has reached.
    pub fn account_loaded(&mut self, address: &Address, record: &Record, stored: &StoredShard) {
        self.enter(address, record, stored.sizes);
        if !address.is(Kind::BallotFloor) && stored.flush().is_some_and(|it| it.hides_any(record)) {
            self.accounts.doomed.add(None, GcEpoch::default(), None);
        }
        let change = Change {
            address,
            before: &Record::default(),
            after: record,
        };
        self.look_around(&change, stored);
    }

    /// Dooms the shard if its namespace has been flushed since the last call. This must come before a
    /// write under the new fence, and before any use of the doomed ranges.
    #[inline]
    pub fn catch_up(&mut self, stored: &StoredShard) {
        if let Some(flush) = stored.flush() {
            self.catch_up_with(flush);
        }
    }

    /// Has everything be read anew, as when records have gone unaccounted for.
    pub fn forget_records(&mut self) {
        self.changes += 1;
        self.tree = MerkleTree::default();
        self.accounts = Accounts::default();
    }

    /// Visits every live record of a range that lies within one kind, and few of the dead ones.
    pub fn visit_live(
        &self,
        stored: &StoredShard,
        range: &AddressRange,
        visit: impl FnMut(Entry) -> ControlFlow<()>,
    ) -> Result<(), DiskError> {
        match self.accounts.doomed.survivors_around(&range.start) {
            Some(survivors) => stored.visit_each(points_in(range, survivors), visit),
            None => stored.visit_each(self.accounts.gaps.stretches(range.clone()), visit),
        }
    }

    /// Finds the gap around a record that has died. It may have come alive again.
    pub fn probe_gap(&mut self, dead: &Address, stored: &StoredShard) -> Result<(), DiskError> {
        let sizes = stored.sizes;
        let gaps = &mut self.accounts.gaps;
        if gaps.covers(dead) {
            return Ok(());
        }
        gaps.probe(
            dead,
            sizes.dead_per_probe(),
            sizes.chunk(),
            |range, visit| {
                // A damaged record counts as live, so that a read finds it.
                let is_live = |entry: Entry| entry.decode().is_none_or(|record| record.is_live());
                stored
                    .visit(range, |entry| visit(entry.address(), is_live(entry)))
                    .map(drop)
            },
        )?;
        self.shrink_gaps(sizes);
        Ok(())
    }

    fn catch_up_with(&mut self, flush: &RangeTombstone) {
        let accounts = &mut self.accounts;
        if flush.number != accounts.last_flush {
            accounts.last_flush = flush.number;
            if self.tree.summary.stats.records > 0 {
                let spares_none = self.tree.loaded == Loaded::All
                    && !accounts.has_uploads
                    && flush.hides_all(&accounts.frontier);
                accounts
                    .doomed
                    .add(None, GcEpoch::default(), spares_none.then(BTreeSet::new));
            }
        }
    }

    #[inline]
    fn enter(&mut self, address: &Address, record: &Record, sizes: Sizes) {
        if record.is_empty() {
            return;
        }
        let (leaf, digest) = (address.leaf(), record.digest(address));
        self.tree.add(address, record, leaf, digest);
        let accounts = &mut self.accounts;
        accounts.frontier.add(record);
        accounts
            .keys
            .count_toward_keys(address, record, digest, Count::add);
        if record.has_any_expiry() {
            accounts.freed += u64::from(record.has_freed());
            if let Some(due) = record.first_due() {
                accounts.due.add(
                    due,
                    address,
                    sizes.due_entries(self.tree.summary.stats.records),
                );
            }
        }
    }

    #[inline]
    fn leave(&mut self, address: &Address, record: &Record) {
        if record.is_empty() {
            return;
        }
        let (leaf, digest) = (address.leaf(), record.digest(address));
        self.tree.remove(address, record, leaf, digest);
        let accounts = &mut self.accounts;
        accounts
            .keys
            .count_toward_keys(address, record, digest, Count::remove);
        if record.has_any_expiry() {
            accounts.freed -= u64::from(record.has_freed());
            if let Some(due) = record.first_due() {
                accounts.due.remove(due, address);
            }
        }
    }

    #[inline(never)]
    fn account_in_ranges(&mut self, changes: &[Change], stored: &StoredShard) {
        let Accounts {
            ledgers,
            doomed,
            gaps,
            ..
        } = &mut self.accounts;
        for change in changes {
            ledgers.account(change, stored.sizes);
            if change.after.is_live() && !doomed.is_empty() {
                doomed.note_written(change.address, stored.sizes.survivors());
            }
            match (change.before.is_live(), change.after.is_live()) {
                _ if gaps.is_empty() => {}
                (false, true) => gaps.fill(change.address),
                (true, false) => gaps.vacate(change.address),
                _ => {}
            }
        }
        for change in changes {
            self.look_around(change, stored);
        }
        self.shrink_gaps(stored.sizes);
    }

    fn shrink_gaps(&mut self, sizes: Sizes) {
        let dead = self.tree.summary.stats.tombstones;
        self.accounts.gaps.shrink_to(sizes.gaps(dead));
    }

    /// Does what a change calls for beyond its own record.
    fn look_around(&mut self, change: &Change, stored: &StoredShard) {
        let Change {
            address,
            before,
            after,
        } = *change;
        let sizes = stored.sizes;
        self.accounts.has_uploads |= after.has_role(Role::Upload);
        let Accounts { ledgers, gaps, .. } = &self.accounts;
        let ask_for = |shortcut| stored.shortcuts.add(stored.shard, shortcut);

        let has_died = !after.is_live()
            && (before.is_live() || (before.is_empty() && !after.has_open_round()));
        if has_died && is_one_in(sizes.dead_per_probe(), address) && !gaps.covers(address) {
            ask_for(Shortcut::Gap(address.detached()));
        }

        // A large collection is sure to have an element that is picked.
        if before.is_empty()
            && let Some(prefix) = address.part_prefix()
            && is_one_in(sizes.large_collection(), address)
            && ledgers.get(&prefix).is_none()
        {
            ask_for(Shortcut::Ledger(prefix.detached()));
        }

        if before.has_role(Role::RangeTombstone) || after.has_role(Role::RangeTombstone) {
            self.follow_range_tombstones(change);
        }
    }

    #[cold]
    fn follow_range_tombstones(&mut self, head: &Change) {
        let Accounts {
            ledgers, doomed, ..
        } = &mut self.accounts;
        for role in Role::MARKERS {
            for prefix in Address::of_parts(role, &head.address.key()) {
                if head.after.range_tombstones_of(role).next().is_none() {
                    doomed.remove(&prefix);
                }
                for tombstone in head.new_range_tombstones(role) {
                    let survivors = ledgers.get(&prefix).and_then(|it| it.survivors(&tombstone));
                    doomed.add(Some(prefix.clone()), tombstone.gc_epoch, survivors);
                }
            }
        }
    }
}
