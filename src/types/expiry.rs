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
//! 2. Each open round of Paxos on an element is outbid, since it may have read the head in time.
//! 3. The elements are deleted on all replicas, and only then the lifetime.

use smallvec::SmallVec;

use super::conditional::Conditional;
use super::conflicts::latest_value;
use super::history::ValueHistory;
use super::key::{Key, deletes_of};
use crate::Error;
use crate::env::{Bug, Mark};
use crate::protocol::{CasOp, CasRequest, WallTime};
use crate::ring::NodeId;
use crate::transport::ReadMode;
use crate::version::{Action, Address, CausalContext, Edit, Kind, Record, Role, Version};

#[derive(Clone, Copy, PartialEq, Eq)]
pub(super) enum Progress {
    /// All that has expired by this node's clock is gone.
    Done,
    /// Some of it may be left, and needs another sweep.
    Postponed,
}

#[derive(Clone, Copy, PartialEq, Eq)]
enum OpenRounds {
    Outbid,
    Leave,
}

/// A record in which this node has found an expired version, as all replicas have it.
pub(super) struct ExpiredRecord<'a> {
    key: &'a Key<'a>,
    address: &'a Address,
    record: Record,
    /// The earliest of the replicas' wall clocks.
    now: WallTime,
    /// Above zero if the record is a head with a generation that can be deleted.
    oldest_generation: u32,
    /// The latest value wins, and has expired. Its siblings go with it, or one would reappear.
    has_winner_expired: bool,
    responsive: SmallVec<[NodeId; 4]>,
}

impl<'a> ExpiredRecord<'a> {
    /// The key's scope must read from all replicas.
    pub async fn read(key: &'a Key<'a>, address: &'a Address) -> Result<Self, Error> {
        let scope = key.scope();
        let mut page = key
            .read_points(vec![address.clone()], ReadMode::MetadataOnly)
            .await?;
        let now = if scope.env().planted(Bug::ExpireByOwnClock) {
            scope.now()
        } else {
            page.clock
        };

        let record = page.take(address);
        let has_winner_expired = scope.latest_wins()
            && latest_value(&record).is_some_and(|winner| winner.expiry.is_over(now));
        Ok(Self {
            key,
            address,
            oldest_generation: 0,
            record,
            now,
            has_winner_expired,
            responsive: page.responsive,
        })
    }

    /// Reads a head in whose `own_copy` a generation has ended. The key's scope must also write to
    /// all replicas.
    pub async fn read_sealed(key: &'a Key<'a>, own_copy: &Record) -> Result<Self, Error> {
        let spread = Edit::of_head(key.head().clone(), own_copy, |_| false, Action::Delete);
        key.write(vec![spread], None, &[]).await?;

        let mut head = Self::read(key, key.head()).await?;
        let sealed = |record: &Record| record.oldest_unsealed_generation(head.now);
        head.oldest_generation = sealed(own_copy).min(sealed(&head.record));
        Ok(head)
    }

    /// `due` is the time by this node's clock, which may be ahead of another replica's.
    pub async fn delete(&self, due: WallTime) -> Result<Progress, Error> {
        let key = self.key;
        let versions = self.record.versions();

        // A CAS request that began before a list or sorted set expired may still be changing it. So
        // it is dropped by a CAS request too, which Paxos orders with the other.
        let is_expired_tree = |version: &Version| {
            matches!(version.role(), Role::List | Role::SortedSet)
                && version.expiry.is_over(self.now)
        };
        if versions.iter().any(is_expired_tree) {
            let request = CasRequest::new(CasOp::DropExpired(self.now));
            Conditional::new(key).apply(request, None).await?;
            return Ok(Progress::Postponed);
        }

        // The dependent records go first, since only this record's versions lead a sweep to them.
        self.delete_ended_generations().await?;
        let mut edits = self.delete_orphaned_nodes().await?;
        edits.extend(self.delete_history().await?);

        let is_dead = |version: &Version| self.is_dead(version);
        if versions.iter().any(is_dead) {
            key.scope().env().mark(Mark::Expired);
            let context = CausalContext::of_chosen_only(&self.record, is_dead);
            edits.push(Edit::delete(self.address.clone(), context));
            key.write(edits, None, &self.responsive).await?;
        }

        if self.loses_last_value()
            && let Some(role) = self.address.collection()
        {
            key.delete_marker_if_empty(role, Some(self.address)).await?;
        }

        let is_left_over = |version: &Version| version.expiry.is_over(due) && !is_dead(version);
        if versions.iter().any(is_left_over) {
            Ok(Progress::Postponed)
        } else {
            Ok(Progress::Done)
        }
    }

    /// If the record names the nodes of a list or sorted set that is gone, deletes them.
    ///
    /// Like `delete_history`, it returns its last edits unwritten: see [`Key::delete_range`].
    async fn delete_orphaned_nodes(&self) -> Result<Vec<Edit>, Error> {
        if !self.address.is(Kind::OrphanedTree) {
            return Ok(Vec::new());
        }
        self.key.scope().env().mark(Mark::OrphanedTreeCleared);
        let nodes = self.key.prefix(Kind::TreeNode).join(&self.address.name());
        self.key.delete_range(&nodes, |_| true).await
    }

    /// If the record is the head of an expired collection, deletes its elements and their history.
    async fn delete_ended_generations(&self) -> Result<(), Error> {
        if self.oldest_generation == 0 {
            return Ok(());
        }
        let key = self.key;
        key.scope().env().mark(Mark::CollectionExpired);

        let prefixes = [
            key.element_prefix(Role::Map),
            key.element_prefix(Role::Set),
            ValueHistory::new(key).prefix_of_all_fields(),
        ];
        for prefix in prefixes {
            // A round that was finished in the first pass may have left a version.
            if self.delete_ended_under(&prefix, OpenRounds::Outbid).await? {
                self.delete_ended_under(&prefix, OpenRounds::Leave).await?;
            }
        }
        Ok(())
    }

    /// Returns whether it has outbid a round.
    async fn delete_ended_under(
        &self,
        prefix: &Address,
        rounds: OpenRounds,
    ) -> Result<bool, Error> {
        let key = self.key;
        let header = key.scope().header(&self.record);
        let has_ended = |version: &Version| {
            version.role() == Role::Value && version.generation() < self.oldest_generation
        };
        let mut has_outbid = false;
        let mut pages = key.pages(prefix);
        while let Some(page) = pages.next().await? {
            if rounds == OpenRounds::Outbid {
                let open = page.records.iter().filter(|(_, it)| it.has_open_round());
                let read = CasRequest::new(CasOp::Read);
                let reads =
                    Vec::from_iter(open.map(|(address, _)| (address.clone(), read.clone())));
                has_outbid |= !reads.is_empty();
                Conditional::new(key).apply_to_each(reads, &header).await?;
            }
            let edits = deletes_of(page.records, has_ended);
            if !edits.is_empty() {
                key.write(edits, None, &page.responsive).await?;
            }
        }
        Ok(has_outbid)
    }

    /// If a value or field has expired altogether, deletes its history. What a concurrent write has
    /// added since then stays.
    async fn delete_history(&self) -> Result<Vec<Edit>, Error> {
        let is_field = self.address.is(Kind::Field);
        let has_history =
            self.key.scope().keeps_history() && (is_field || self.address.is(Kind::Head));
        if !has_history || !self.loses_last_value() {
            return Ok(Vec::new());
        }

        let field = is_field.then(|| self.address.name());
        let prefix = ValueHistory::new(self.key).prefix(field.as_deref());
        let time_of = |version: &Version| version.payload.attributes.time;
        let last_time = self.values().filter_map(time_of).max();
        let is_not_later = |version: &Version| time_of(version) <= last_time;
        self.key.delete_range(&prefix, is_not_later).await
    }

    /// Whether an ordinary write may delete the version.
    fn is_dead(&self, version: &Version) -> bool {
        let has_expired = version.expiry.is_over(self.now);
        match version.role() {
            Role::Value => has_expired || self.has_winner_expired,
            Role::List | Role::SortedSet | Role::Proposal | Role::Offset => false,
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
