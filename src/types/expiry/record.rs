//! Deletes the expired versions of one record, and the records that depend on them.
//!
//! They are deleted as a client would delete them, so that the tombstones reach every replica and
//! are reaped. The record is first read from all replicas, and expiry is judged by the earliest of
//! their clocks. A touch that any replica accepted in time is then among what was read, and a
//! later one is refused by every replica's clock.
//!
//! An expired collection's elements are hidden only by its lifetime. So that may go only when no
//! replica has one of them, or can get one:
//!
//! 1. The lifetime is stored on all replicas. Once its generation is sealed, none mints for it.
//! 2. Each open round of Paxos on an element or a counter is outbid, since it may have read the head in time.
//! 3. The elements are deleted on all replicas, and only then the lifetime.
//!
//! While a replica is away, the same versions are only *freed*, which that replica can undo. Lists and
//! sorted sets are deleted even then, since only a majority can change their expiry.

use bytes::Bytes;

use crate::Error;
use crate::coordinator::MergedPage;
use crate::env::{Bug, Mark};
use crate::protocol::{CasOp, CasRequest, WallTime};
use crate::transport::ReadMode;
use crate::types::conditional::Conditional;
use crate::types::conflicts::latest_value;
use crate::types::deletes::{delete_range, deletes_of};
use crate::types::history::versions::ValueHistory;
use crate::types::key::Key;
use crate::version::{
    Action, Address, CausalContext, Edit, Kind, Record, Role, SEALING_DELAY, Version,
};

/// Which of a shard's replicas are up.
#[derive(Clone, Copy, PartialEq, Eq)]
pub(in crate::types) enum Attendance {
    /// What has expired is deleted.
    All,
    /// Its bytes are freed.
    Majority,
}

#[derive(Clone, Copy, PartialEq, Eq)]
enum OpenRounds {
    Outbid,
    Leave,
}

/// A record in which this node has found an expired version, as the attending replicas have it.
pub(in crate::types) struct ExpiredRecord<'a> {
    key: &'a Key<'a>,
    address: Address,
    record: Record,
    attendance: Attendance,
    /// The earliest of the replicas' wall clocks.
    now: WallTime,
    /// Above zero if the record is a head with a generation that can be deleted.
    oldest_generation: u32,
    /// The latest value wins, and has expired. Its siblings go with it, or one would reappear.
    has_winner_expired: bool,
    /// Whether all copies are alike, so that none has the bytes of a freed version.
    is_unanimous: bool,
}

impl<'a> ExpiredRecord<'a> {
    /// The page must have been read from all attending replicas.
    pub fn take_from(
        page: &mut MergedPage,
        key: &'a Key<'a>,
        address: Address,
        attendance: Attendance,
    ) -> Self {
        let scope = key.scope();
        let now = if scope.env().planted(Bug::ExpireByOwnClock) {
            scope.now()
        } else {
            page.clock
        };
        let record = page.take(&address);
        let has_winner_expired = scope.latest_wins()
            && latest_value(&record).is_some_and(|winner| winner.expiry.has_passed(now));
        Self {
            key,
            address,
            record,
            attendance,
            now,
            oldest_generation: 0,
            has_winner_expired,
            is_unanimous: page.is_unanimous,
        }
    }

    /// Reads a head in whose `own_copy` a generation has ended. The key's scope must read from all
    /// attending replicas, and write to them.
    pub async fn read_sealed(
        key: &'a Key<'a>,
        own_copy: &Record,
        attendance: Attendance,
    ) -> Result<Self, Error> {
        if attendance == Attendance::All {
            let spread = Edit::of_head(key.head().clone(), own_copy, |_| false, Action::Delete);
            key.write(vec![spread], None, &[]).await?;
        }
        let mut head = Self::read_head(key, attendance).await?;
        if head.record.has_open_round() {
            let read = CasRequest::lenient(CasOp::Read);
            Conditional::new(key).apply(read, None).await?;
            // That round may have been finished. Any later one finds the time as far on.
            head = Self {
                now: head.now,
                ..Self::read_head(key, attendance).await?
            };
        }
        let sealed =
            |record: &Record| record.oldest_generation_by_clock(head.now.minus(SEALING_DELAY));
        head.oldest_generation = sealed(own_copy).min(sealed(&head.record));
        Ok(head)
    }

    async fn read_head(key: &'a Key<'a>, attendance: Attendance) -> Result<Self, Error> {
        let head = key.head().clone();
        let mut page = key
            .read_points(vec![head.clone()], ReadMode::MetadataOnly)
            .await?;
        Ok(Self::take_from(&mut page, key, head, attendance))
    }

    /// Deals with the records that depend on this one, and returns the last edits unwritten. Those
    /// for this record are among them, since only its versions lead a sweep to the others.
    pub async fn edits(&self) -> Result<Vec<Edit>, Error> {
        let env = self.key.scope().env();
        // A CAS request that began before a list or sorted set expired may still be changing it. So
        // it is dropped by a CAS request too, which Paxos orders with the other.
        if self
            .record
            .versions()
            .iter()
            .any(|it| self.is_expired_tree(it))
        {
            let request = CasRequest::new(CasOp::DropExpired(self.now));
            Conditional::new(self.key).apply(request, None).await?;
            return Ok(Vec::new());
        }

        let mut edits = self.delete_orphaned_nodes().await?;
        let is_dead = |version: &Version| self.is_dead(version);
        if !self.deletes() {
            edits.extend(free_edit(&self.address, &self.record, is_dead));
            edits.iter().for_each(|_| env.mark(Mark::Freed));
            return Ok(edits);
        }
        edits.extend(self.delete_history().await?);
        if self.record.versions().iter().any(is_dead) {
            env.mark(Mark::Expired);
            let context = CausalContext::of_chosen_only(&self.record, is_dead);
            edits.push(Edit::delete(self.address.clone(), context));
        }
        Ok(edits)
    }

    /// The prefix of the collection that may lose its last element by the edits.
    pub fn emptied_collection(&self) -> Option<Address> {
        let is_emptied =
            self.deletes() && self.address.collection().is_some() && self.loses_last_value();
        self.address.part_prefix().filter(|_| is_emptied)
    }

    pub async fn delete_marker_if_empty(&self) -> Result<(), Error> {
        match self.address.collection() {
            Some(role) => {
                self.key
                    .delete_marker_if_empty(role, Some(&self.address))
                    .await
            }
            None => Ok(()),
        }
    }

    /// The key, if the edits take the last that it holds.
    pub fn ended_key(&self) -> Option<Bytes> {
        let mut content = self
            .record
            .versions()
            .iter()
            .filter(|it| it.is_content())
            .peekable();
        let is_ended = self.address.is(Kind::Head)
            && content.peek().is_some()
            && content.all(|it| self.is_dead(it) || self.is_expired_tree(it));
        is_ended.then(|| self.address.key())
    }

    /// Whether the edits leave one of the chosen versions to a later sweep.
    pub fn leaves(&self, is_chosen: impl Fn(&Version) -> bool) -> bool {
        let is_left = |version: &Version| !self.is_dead(version) && !self.is_expired_tree(version);
        self.record
            .versions()
            .iter()
            .any(|it| is_chosen(it) && is_left(it))
    }

    fn deletes(&self) -> bool {
        self.attendance == Attendance::All || self.address.is(Kind::OrphanedTree)
    }

    fn is_expired_tree(&self, version: &Version) -> bool {
        Role::SEQUENCES.contains(&version.role()) && version.expiry.is_over(self.now)
    }

    /// If the record names the nodes of a list or sorted set that is gone, deletes them.
    ///
    /// Like `delete_history`, it returns its last edits unwritten: see [`delete_range`].
    async fn delete_orphaned_nodes(&self) -> Result<Vec<Edit>, Error> {
        if !self.address.is(Kind::OrphanedTree) {
            return Ok(Vec::new());
        }
        self.key.scope().env().mark(Mark::OrphanedTreeCleared);
        let nodes = self.key.prefix(Kind::TreeNode).join(&self.address.name());
        delete_range(self.key, &nodes, |_| true).await
    }

    /// If the record is the head of an expired collection, deletes or frees its elements and their
    /// history.
    pub async fn end_generations(&self) -> Result<(), Error> {
        if self.oldest_generation == 0 {
            return Ok(());
        }
        let key = self.key;
        key.scope().env().mark(Mark::CollectionExpired);

        for prefix in Role::MARKERS
            .into_iter()
            .flat_map(|it| Address::of_parts(it, &key.head().key()))
        {
            if !self.deletes() {
                self.free_ended_under(&prefix).await?;
            } else if self.delete_ended_under(&prefix, OpenRounds::Outbid).await? {
                // A round that was finished in the first pass may have left a version.
                self.delete_ended_under(&prefix, OpenRounds::Leave).await?;
            }
        }
        Ok(())
    }

    async fn free_ended_under(&self, prefix: &Address) -> Result<(), Error> {
        let mut pages = self.key.pages(prefix);
        while let Some(page) = pages.next().await? {
            let records = page.records.iter();
            let edits = Vec::from_iter(records.filter_map(|(address, record)| {
                free_edit(address, record, |it| self.has_ended(it))
            }));
            if !edits.is_empty() {
                self.key.write(edits, None, &page.responsive).await?;
            }
        }
        Ok(())
    }

    /// Whether the version of an element belongs to a generation that can be deleted.
    fn has_ended(&self, version: &Version) -> bool {
        version.role() == Role::Value && version.generation() < self.oldest_generation
    }

    /// Returns whether it has outbid a round.
    async fn delete_ended_under(
        &self,
        prefix: &Address,
        rounds: OpenRounds,
    ) -> Result<bool, Error> {
        let key = self.key;
        let header = key.scope().header(&self.record);

        let mut has_outbid = false;
        // An open round, or a freed version, may be all that a record has.
        let mut pages = key.pages_of(prefix, None);
        while let Some(page) = pages.next().await? {
            if rounds == OpenRounds::Outbid {
                let open = page.records.iter().filter(|(_, it)| it.has_open_round());
                let read = CasRequest::new(CasOp::Read);
                let reads =
                    Vec::from_iter(open.map(|(address, _)| (address.clone(), read.clone())));
                has_outbid |= !reads.is_empty();
                Conditional::new(key).apply_to_each(reads, &header).await?;
            }
            let edits = deletes_of(page.records, |it| self.has_ended(it));
            if !edits.is_empty() {
                key.write(edits, None, &page.responsive).await?;
            }
        }
        Ok(has_outbid)
    }

    /// If a value or field has expired altogether, deletes its history.
    async fn delete_history(&self) -> Result<Vec<Edit>, Error> {
        let field = self.address.field();
        let has_history =
            self.key.scope().updates_history() && (field.is_some() || self.address.is(Kind::Head));
        if !has_history || !self.loses_last_value() {
            return Ok(Vec::new());
        }

        let history = ValueHistory::new(self.key);
        history.edits_for_ended(&self.address, &self.record).await
    }

    /// Whether an ordinary write may delete the version, or free it.
    fn is_dead(&self, version: &Version) -> bool {
        let has_expired =
            version.expiry.has_passed(self.now) || (version.expiry.is_freed() && self.is_unanimous);
        match version.role() {
            Role::Value => has_expired || (self.has_winner_expired && self.deletes()),
            Role::List | Role::SortedSet | Role::Stream => false,
            Role::MapTree | Role::SetTree | Role::Integer | Role::Upload => false,
            Role::Proposal | Role::Register | Role::Offset | Role::RangeTombstone => false,
            Role::Map | Role::Set | Role::Counter => {
                has_expired || version.generation() < self.oldest_generation
            }
            // One that a later lifetime has overruled hides nothing.
            Role::Lifetime => {
                version.generation() < self.oldest_generation
                    || (has_expired
                        && version.generation() >= self.record.oldest_generation(self.now))
            }
        }
    }

    /// Whether the record has values, and all of them are dead.
    fn loses_last_value(&self) -> bool {
        self.values().next().is_some() && self.values().all(|version| self.is_dead(version))
    }

    fn values(&self) -> impl Iterator<Item = &Version> {
        let versions = self.record.versions().iter();
        versions.filter(|version| version.role() == Role::Value)
    }
}

/// The edit that frees the chosen versions, unless none of them has bytes left.
fn free_edit(
    address: &Address,
    record: &Record,
    is_chosen: impl Fn(&Version) -> bool,
) -> Option<Edit> {
    let chosen = record
        .versions()
        .iter()
        .filter(|it| is_chosen(it) && !it.expiry.is_freed());
    let expired = Vec::from_iter(chosen.map(|version| (version.dot, version.expiry)));
    (!expired.is_empty()).then(|| {
        Edit::new(
            address.clone(),
            CausalContext::default(),
            Action::Free(expired),
        )
    })
}
