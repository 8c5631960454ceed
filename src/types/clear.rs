//! Deleting a whole map, set or counter.
//!
//! A small set goes by a tombstone for each member, all in one write. A large one goes by a
//! [range tombstone](RangeTombstone), and so does any collection on which a round of Paxos may be
//! building, since that would undo an ordinary delete. So does one that expires: a write that failed may
//! have spread its lifetime and not yet its elements, which would arrive after the delete and never expire.
//! Either way the delete takes effect at once and whole.
//!
//! Level 1 has no range tombstones, and deletes a page at a time.

use super::conditional::Conditional;
use super::deletes::{delete_range, deletes_of};
use super::fetched::Fetched;
use super::head::Head;
use super::history::versions::ValueHistory;
use super::key::Key;
use crate::Error;
use crate::env::Bug;
use crate::protocol::{CasOp, CasRequest, Type};
use crate::transport::{RangeQuery, ReadMode, Receipt};
use crate::version::{
    Action, Address, AddressRange, CausalContext, Edit, Expiry, RangeTombstone, Record, Role,
};

pub(super) struct Clear<'a> {
    key: &'a Key<'a>,
    role: Role,
    head: Fetched,
}

impl<'a> Clear<'a> {
    pub async fn run(key: &'a Key<'a>, role: Role) -> Result<Receipt, Error> {
        // The head is read first, so that the marker of an add that survives is spared.
        let head = key.read_head_as(role, ReadMode::MetadataOnly).await?;
        let clear = Self { key, role, head };
        if !role.is_marker() {
            return clear.write(None, Vec::new()).await;
        }

        if !key.scope().is_at_first_level() {
            if let Some(edits) = clear.deletes_if_small().await? {
                return clear.write(None, edits).await;
            }
            if let Some(tombstone) = clear.range_tombstone().await? {
                return clear.write_range_tombstone(tombstone).await;
            }
        }
        let edits = clear.delete_by_pages().await?;
        clear.write(None, edits).await
    }

    /// The edits that delete every record, if they are few and no round of Paxos can undo them.
    async fn deletes_if_small(&self) -> Result<Option<Vec<Edit>>, Error> {
        let key = self.key;
        if self.expires() {
            return Ok(None);
        }
        let mut edits = Vec::new();
        for prefix in Address::of_parts(self.role, &key.head().key()) {
            let query = RangeQuery {
                range: Some(AddressRange::with_prefix(
                    &prefix,
                    key.scope().large_collection(),
                )),
                ..RangeQuery::of_points(Vec::new(), ReadMode::MetadataOnly)
            };
            let page = key.read_page(query).await?;
            let needs_paxos =
                self.uses_paxos() && page.records.values().any(|it| self.may_be_built_on(it));
            if page.cut.is_some() || needs_paxos {
                return Ok(None);
            }
            edits.extend(deletes_of(page.records, |_| true));
        }
        Ok(Some(edits))
    }

    /// A field's first round may have begun since it was read, as for an `HINCRBY` after an `HSET`. A
    /// member has no value for a round to carry over.
    fn may_be_built_on(&self, record: &Record) -> bool {
        record.has_paxos_state() || (self.role == Role::Map && !record.versions().is_empty())
    }

    /// `None` if it would have to hide conditional writes, and is not to reach a majority.
    async fn range_tombstone(&self) -> Result<Option<RangeTombstone>, Error> {
        let mut frontier = self.key.read_frontier(self.role).await?;
        if self.expires() {
            for version in self.head.record.versions() {
                frontier.add_dot(version.dot);
            }
        }
        let tombstone = RangeTombstone::for_collection(self.role, frontier, &self.head.record);
        let last = self.head.record.range_tombstone_number(self.role);
        Ok(if self.uses_paxos() {
            Some(tombstone.with_conditional_writes(last))
        } else {
            (tombstone.frontier.number_needed <= last).then_some(tombstone)
        })
    }

    async fn write_range_tombstone(&self, tombstone: RangeTombstone) -> Result<Receipt, Error> {
        let key = self.key;
        let receipt = self.write(Some(tombstone), Vec::new()).await?;

        // If this fails, the replicas only wait longer before they erase.
        let confirmed = Expiry::default().touched(key.scope().now(), None);
        let confirm = Action::Touch(Vec::from_iter(receipt.dot), confirmed);
        let edit = Edit::new(key.head().clone(), CausalContext::default(), confirm);
        let _ = key.write(vec![edit], None, &self.head.responsive).await;
        Ok(receipt)
    }

    /// Deletes the records that it reads, and returns the edits for the last of them unwritten.
    /// Conditional elements are deleted by Paxos, one by one.
    async fn delete_by_pages(&self) -> Result<Vec<Edit>, Error> {
        let key = self.key;
        let header = &self.head.header;
        let mut history_edits = Vec::new();
        if self.role == Role::Map {
            let history = ValueHistory::new(key).prefix_of_all_fields();
            history_edits = delete_range(key, &history, |_| true).await?;
        }
        let is_conditional = |(_, record): &(Address, Record)| {
            self.uses_paxos()
                && record.has_paxos_state()
                && key
                    .scope()
                    .has_visible_value(record, header.oldest_generation)
        };

        let mut pages = key.pages_of(&key.element_prefix(self.role), None);
        let mut edits = Vec::new();
        while let Some(page) = pages.next().await? {
            let (conditional, ordinary): (Vec<_>, Vec<_>) =
                page.records.into_iter().partition(is_conditional);
            let delete = CasRequest::lenient(CasOp::Delete(Type::Value));
            let deletes = conditional
                .into_iter()
                .map(|(address, _)| (address, delete.clone()));
            Conditional::new(key)
                .apply_to_each(deletes.collect(), header)
                .await?;

            edits = deletes_of(ordinary, |_| true);
            if page.cut.is_some() && !edits.is_empty() {
                key.write(std::mem::take(&mut edits), None, &page.responsive)
                    .await?;
            }
        }
        edits.extend(history_edits);
        Ok(edits)
    }

    async fn write(
        &self,
        tombstone: Option<RangeTombstone>,
        edits: Vec<Edit>,
    ) -> Result<Receipt, Error> {
        let Fetched {
            record,
            header,
            responsive,
            ..
        } = &self.head;
        Head::new(self.key, record, header)
            .write_delete(self.role, tombstone, edits, responsive)
            .await
    }

    fn expires(&self) -> bool {
        self.head.header.until.is_some()
    }

    /// Paxos cannot serve a client that has asked for fewer replicas than a majority.
    fn uses_paxos(&self) -> bool {
        let scope = self.key.scope();
        scope.writes_to_majority() && !scope.env().planted(Bug::ClearWithoutPaxos)
    }
}
