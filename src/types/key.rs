//! The addresses of one key's records, and quorum reads and writes of them.

use std::sync::atomic::{AtomicBool, Ordering::Relaxed};

use tokio::time::Instant;

use super::fetched::Fetched;
use super::limits::check_size;
use super::scope::Scope;
use crate::Error;
use crate::cluster::OVERDUE;
use crate::config::Shard;
use crate::coordinator::{Assumed, MergedPage, Purpose};
use crate::protocol::{MAX_KEY, WallTime};
use crate::ring::NodeId;
use crate::storage::{Loads, Reader};
use crate::transport::{Consistency, LiveOnly, RangeQuery, ReadMode, Receipt, Write};
use crate::version::{Address, AddressRange, Edit, Frontier, Kind, Record, Role};

/// How many records [`Pages`] reads at a time, and so how many are changed in one write.
pub(super) const RECORDS_PER_PAGE: usize = 1000;

/// One key, for the time of one request.
pub struct Key<'a> {
    scope: &'a Scope<'a>,
    shard: Shard,
    head: Address,
    /// Whether a write of this request has succeeded.
    has_written: AtomicBool,
    backdating: Option<&'a Backdating>,
}

/// The time that a restore asks for the version that it puts.
#[derive(Clone, Copy)]
pub(super) struct Backdating {
    /// When it was first written.
    pub time: WallTime,
    /// It gets a new time if the history has a version from this time on.
    pub outdated_from: WallTime,
}

/// What came of an offer that was taken.
pub(super) struct Offered {
    pub receipt: Receipt,
    /// How many of the values or elements existed before.
    pub replaced: usize,
}

/// The metadata of all of a key's records that begin with some prefix, a page at a time.
pub(super) struct Pages<'a> {
    key: &'a Key<'a>,
    rest: Option<AddressRange>,
    /// The records that are read with each page.
    points: Vec<Address>,
    /// `None` to have the dead records too.
    live_only: Option<LiveOnly>,
    mode: ReadMode,
}

impl Pages<'_> {
    pub fn with_values(mut self) -> Self {
        self.mode = ReadMode::Values;
        self
    }

    /// Each page has these records too, as they were at the same moment.
    pub fn with_points(mut self, points: Vec<Address>) -> Self {
        self.points = points;
        self
    }

    /// From the last address down to the first.
    pub fn reversed(mut self) -> Self {
        if let Some(range) = &mut self.rest {
            range.reverse = true;
        }
        self
    }

    /// From the next page on, replicas may leave out the dead records.
    pub fn skip_dead_records(&mut self) {
        self.live_only = self.key.scope.live_only();
    }

    pub async fn next(&mut self) -> Result<Option<MergedPage>, Error> {
        let Some(mut range) = self.rest.take() else {
            return Ok(None);
        };
        let query = RangeQuery {
            points: self.points.clone(),
            range: Some(range.clone()),
            mode: self.mode,
            live_only: self.live_only.clone(),
        };
        let page = self.key.read_page(query).await?;
        if let Some(cut) = &page.cut {
            range.skip_past(cut);
            self.rest = Some(range);
        }
        Ok(Some(page))
    }
}

impl<'a> Key<'a> {
    pub fn new(scope: &'a Scope<'a>, key: &[u8]) -> Result<Self, Error> {
        check_size("key", key.len(), MAX_KEY)?;
        Ok(Self {
            scope,
            shard: scope.view().shard_of(scope.namespace().id, key),
            head: Address::head(key),
            has_written: false.into(),
            backdating: None,
        })
    }

    pub fn scope(&self) -> &'a Scope<'a> {
        self.scope
    }

    /// The same key, for a request that has not written yet.
    pub(super) fn backdated(&self, backdating: Option<&'a Backdating>) -> Self {
        Self {
            head: self.head.clone(),
            has_written: false.into(),
            backdating,
            ..*self
        }
    }

    pub(super) fn backdating(&self) -> Option<Backdating> {
        self.backdating.copied()
    }

    pub fn shard(&self) -> Shard {
        self.shard
    }

    /// The address of the head record.
    pub fn head(&self) -> &Address {
        &self.head
    }

    /// What the addresses of the key's records of one kind begin with.
    pub(super) fn prefix(&self, kind: Kind) -> Address {
        Address::prefix(kind, &self.head.key())
    }

    /// What the addresses of a set's members or a map's fields begin with.
    pub(super) fn element_prefix(&self, role: Role) -> Address {
        Address::of_elements(role, &self.head.key())
    }

    pub(super) fn element_address(&self, role: Role, name: &[u8]) -> Result<Address, Error> {
        let what = if role == Role::Set { "member" } else { "field" };
        check_size(what, name.len(), MAX_KEY)?;
        Ok(self.element_prefix(role).join(name))
    }

    /// Reads the head record, whatever the key's type.
    pub(super) async fn read_head(&self, mode: ReadMode) -> Result<Fetched, Error> {
        let scope = self.scope;
        let purpose = match mode {
            ReadMode::MetadataOnly => Purpose::MetadataOnly,
            ReadMode::Values if scope.is_under_load() => Purpose::ValuesUnderLoad,
            ReadMode::Values => Purpose::Values,
        };
        let read = |consistency, deadline| {
            let view = scope.view().clone();
            let coordinator = scope.coordinator();
            coordinator.read(view, self.shard, &self.head, consistency, purpose, deadline)
        };

        let found = self.with_read_quorum(mode, read).await?;
        scope
            .require_time_for([&found.record])
            .map_err(|error| self.flag_partial_write(error))?;
        Ok(Fetched {
            address: self.head.clone(),
            header: scope.header(&found.record),
            record: found.record,
            disputed: found.disputed,
            collection_head: None,
            sloppy: found.sloppy,
            responsive: found.responsive,
        })
    }

    /// Reads the records at these addresses.
    pub(super) async fn read_points(
        &self,
        points: Vec<Address>,
        mode: ReadMode,
    ) -> Result<MergedPage, Error> {
        self.read_page(RangeQuery::of_points(points, mode)).await
    }

    /// Reads the first page of a range. It may have no dead records.
    pub(super) async fn read_range(
        &self,
        range: AddressRange,
        mode: ReadMode,
    ) -> Result<MergedPage, Error> {
        self.read_page(self.live_query(Vec::new(), range, mode))
            .await
    }

    /// Reads the head record and the first page of a range, in one request to each replica.
    pub(super) async fn read_head_and_range(
        &self,
        range: AddressRange,
        mode: ReadMode,
    ) -> Result<MergedPage, Error> {
        self.read_point_and_range(self.head.clone(), range, mode)
            .await
    }

    /// As [`Self::read_head_and_range`], for any record of the key.
    pub(super) async fn read_point_and_range(
        &self,
        point: Address,
        range: AddressRange,
        mode: ReadMode,
    ) -> Result<MergedPage, Error> {
        self.read_page(self.live_query(vec![point], range, mode))
            .await
    }

    /// The live records that begin with `prefix`, and perhaps dead ones.
    pub(super) fn pages(&'a self, prefix: &Address) -> Pages<'a> {
        self.pages_of(prefix, self.scope.live_only())
    }

    pub(super) fn pages_in(&'a self, range: AddressRange) -> Pages<'a> {
        Pages {
            key: self,
            rest: Some(range),
            points: Vec::new(),
            live_only: self.scope.live_only(),
            mode: ReadMode::MetadataOnly,
        }
    }

    /// With `None`, the dead records too.
    pub(super) fn pages_of(&'a self, prefix: &Address, live_only: Option<LiveOnly>) -> Pages<'a> {
        Pages {
            key: self,
            rest: Some(AddressRange::with_prefix(prefix, RECORDS_PER_PAGE)),
            points: Vec::new(),
            live_only,
            mode: ReadMode::MetadataOnly,
        }
    }

    /// The frontier of the collection's elements, and of their history.
    pub(super) async fn read_frontier(&self, role: Role) -> Result<Frontier, Error> {
        let scope = self.scope;
        let read = |consistency, deadline| {
            let prefixes = Address::of_parts(role, &self.head.key());
            scope.coordinator().frontier(
                scope.view().clone(),
                self.shard,
                prefixes,
                consistency,
                deadline,
            )
        };
        self.with_read_quorum(ReadMode::MetadataOnly, read).await
    }

    /// Writes the edits together, and returns the receipt for the first.
    ///
    /// `not_after` is the expiry that the write extends, if any: see [`Write::not_after`].
    /// `responsive` names nodes that have just answered, and so are good choices for the minter.
    pub(super) async fn write(
        &self,
        edits: Vec<Edit>,
        not_after: Option<WallTime>,
        responsive: &[NodeId],
    ) -> Result<Receipt, Error> {
        self.send(&self.new_write(edits, not_after), responsive)
            .await
    }

    /// The first half of [`Self::write`], for a write that may be sent more than once.
    pub(super) fn new_write(&self, edits: Vec<Edit>, not_after: Option<WallTime>) -> Write {
        debug_assert!(!edits.is_empty(), "a write needs an edit for its receipt");
        Write {
            shard: self.shard,
            edits,
            sync: self.scope.namespace().sync,
            not_after,
        }
    }

    pub(super) async fn send(
        &self,
        write: &Write,
        responsive: &[NodeId],
    ) -> Result<Receipt, Error> {
        let scope = self.scope;
        let writing = scope.coordinator().write(
            scope.view().clone(),
            write,
            scope.write_consistency(),
            responsive,
            scope.deadline(),
        );

        let receipt = writing
            .await
            .map_err(|error| self.flag_partial_write(error))?;
        self.note_written();
        Ok(receipt)
    }

    /// Begins a write whose reads are of this node's own copies. `None` if it must read a quorum.
    pub(super) fn begin_offer(&self) -> Option<Assumed> {
        let scope = self.scope;
        if !scope.may_offer() {
            return None;
        }
        let read = scope.read_consistency();
        scope
            .coordinator()
            .begin_offer(scope.view(), self.shard, read, scope.env().now())
    }

    /// This node's copy of a record that the offer will write. `None` if that must not be offered.
    pub(super) async fn assume(&self, assumed: &mut Assumed, address: &Address) -> Option<Record> {
        let scope = self.scope;
        let own = scope
            .coordinator()
            .assume(assumed, self.shard, address, scope.deadline());
        own.await.filter(|record| !record.has_paxos_state())
    }

    /// Has this node's copies at these addresses read from the disk together.
    pub(super) async fn preload(&self, addresses: impl Iterator<Item = &Address>) -> Loads<'a> {
        let places = Vec::from_iter(addresses.map(|address| (self.shard, address)));
        let records = self.scope.keyspace().replica().records();
        records
            .preload(Reader::Client(self.scope.deadline()), places)
            .await
    }

    /// As [`Self::write`]. `None` if nothing has changed, and the write must be made from a quorum read.
    pub(super) async fn offer(
        &self,
        edits: Vec<Edit>,
        assumed: Assumed,
    ) -> Result<Option<Receipt>, Error> {
        let scope = self.scope;
        let write = self.new_write(edits, None);
        let consistency = scope.write_consistency();
        let offer =
            scope
                .coordinator()
                .offer(scope.view(), &write, assumed, consistency, scope.deadline());
        let receipt = offer
            .await
            .map_err(|error| self.flag_partial_write(error))?;
        Ok(receipt.inspect(|_| self.note_written()))
    }

    /// From here on, no error may claim that nothing changed.
    pub(super) fn note_written(&self) {
        self.has_written.store(true, Relaxed);
    }

    fn live_query(&self, points: Vec<Address>, range: AddressRange, mode: ReadMode) -> RangeQuery {
        RangeQuery {
            points,
            range: Some(range),
            mode,
            live_only: self.scope.live_only(),
        }
    }

    /// The page lacks what the key's range tombstones hide.
    pub(super) async fn read_page(&self, mut query: RangeQuery) -> Result<MergedPage, Error> {
        let scope = self.scope;
        scope.require_disk("maps, sets or history")?;
        let mut addresses = query
            .points
            .iter()
            .chain(query.range.iter().map(|it| &it.start));
        let needs_head =
            addresses.any(|it| it.part_of().is_some()) && !query.points.contains(&self.head);
        if needs_head {
            query.points.push(self.head.clone());
        }
        let read = |consistency, deadline| {
            let view = scope.view().clone();
            let coordinator = scope.coordinator();
            coordinator.read_range(view, self.shard, &query, consistency, deadline)
        };
        let mut page = self.with_read_quorum(query.mode, read).await?;
        page.hide_deleted(&self.head);
        if needs_head {
            page.take(&self.head);
        }
        scope
            .require_time_for(page.records.values())
            .map_err(|error| self.flag_partial_write(error))?;
        Ok(page)
    }

    /// Runs `read` with the request's read quorum and deadline.
    ///
    /// A client that lowers only W wants to write while few replicas are up. So the metadata-only
    /// read before its write tries R replicas briefly, and then makes do with W.
    async fn with_read_quorum<T, F>(
        &self,
        mode: ReadMode,
        read: impl Fn(Consistency, Instant) -> F,
    ) -> Result<T, Error>
    where
        F: Future<Output = Result<T, Error>>,
    {
        let scope = self.scope;
        let mut consistency = scope.read_consistency();
        if mode == ReadMode::MetadataOnly && scope.only_w_is_lowered() {
            let timeout = scope.deadline() - scope.began();
            let early_deadline =
                scope.began() + (OVERDUE + scope.view().round_trip_to(self.shard)).min(timeout / 2);
            if let Ok(found) = Box::pin(read(consistency, early_deadline)).await {
                return Ok(found);
            }
            consistency = scope.write_consistency();
        }
        read(consistency, scope.deadline())
            .await
            .map_err(|error| self.flag_partial_write(error))
    }

    /// Once a write of the request has succeeded, no error may claim that nothing changed.
    pub fn flag_partial_write(&self, error: Error) -> Error {
        if self.has_written.load(Relaxed) {
            error.maybe_applied()
        } else {
            error
        }
    }
}
