//! The reads and writes of records, for a request about one key.

use std::ops::Deref;
use std::sync::atomic::{AtomicBool, Ordering::Relaxed};

use smallvec::SmallVec;
use tokio::time::Instant;

use super::Scope;
use crate::cluster::OVERDUE;
use crate::config::Shard;
use crate::coordinator::{MergedPage, Purpose};
use crate::protocol::{MAX_KEY, MAX_VALUE, Value, WallTime};
use crate::ring::NodeId;
use crate::transport::{Consistency, RangeQuery, Receipt, Write};
use crate::version::{
    Address, AddressRange, CausalContext, Edit, Header, Kind, Payload, Record, Role, Version,
};
use crate::{Code, Error};

const MAX_CONTENT_TYPE: usize = 256;
/// How many records are deleted in one write.
const ERASED_AT_ONCE: usize = 1000;

pub struct Key<'a> {
    scope: &'a Scope<'a>,
    pub shard: Shard,
    pub head: Address,
    /// An earlier step of the request has changed something.
    has_written: AtomicBool,
}

/// The record of a value or of one element, with what the key's head says.
pub(super) struct Cell {
    pub address: Address,
    pub record: Record,
    pub header: Header,
    /// For an element. A value's record is the head.
    pub head: Option<Record>,
    pub sloppy: bool,
    pub responsive: SmallVec<[NodeId; 4]>,
}

impl<'a> Key<'a> {
    pub fn new(scope: &'a Scope<'a>, key: &[u8]) -> Result<Self, Error> {
        check_size("key", key.len(), MAX_KEY)?;
        let shard = scope.view.shard_of(scope.namespace.id, key);
        Ok(Self {
            scope,
            shard,
            head: Address::head(key),
            has_written: false.into(),
        })
    }

    /// The address of a field or member.
    pub(super) fn element(&self, role: Role, name: &[u8]) -> Result<Address, Error> {
        check_size(
            if role == Role::Set { "member" } else { "field" },
            name.len(),
            MAX_KEY,
        )?;
        Ok(self.elements(role).join(name))
    }

    /// What the addresses of the collection's elements begin with.
    pub(super) fn elements(&self, role: Role) -> Address {
        Address::prefix(
            if role == Role::Set {
                Kind::Member
            } else {
                Kind::Field
            },
            &self.head.key(),
        )
    }

    /// Reads the key as a `role`: its head, or the element of this name.
    pub(super) async fn cell(
        &self,
        role: Role,
        name: Option<&[u8]>,
        metadata_only: bool,
    ) -> Result<Cell, Error> {
        let cell = match name {
            // Boxed, so that the future of a plain read stays small.
            Some(name) => {
                Box::pin(self.element_cell(self.element(role, name)?, metadata_only)).await?
            }
            None => self.head_cell(metadata_only).await?,
        };
        cell.header.check(role)?;
        Ok(cell)
    }

    pub(super) async fn head_cell(&self, metadata_only: bool) -> Result<Cell, Error> {
        let purpose = match (metadata_only, self.under_load) {
            (true, _) => Purpose::MetadataOnly,
            (false, true) => Purpose::ValuesUnderLoad,
            (false, false) => Purpose::Values,
        };
        let read = |consistency, until| {
            self.coordinator.read(
                self.view.clone(),
                self.shard,
                &self.head,
                consistency,
                purpose,
                until,
            )
        };
        let found = self.consult(metadata_only, read).await?;
        let (address, header) = (self.head.clone(), self.header(&found.record));
        Ok(Cell {
            address,
            header,
            record: found.record,
            head: None,
            sloppy: found.sloppy,
            responsive: found.responsive,
        })
    }

    async fn element_cell(&self, address: Address, metadata_only: bool) -> Result<Cell, Error> {
        let mut pages = self
            .read_range(
                vec![self.head.clone(), address.clone()],
                None,
                metadata_only,
            )
            .await?;
        let (head, record) = (pages.take(&self.head), pages.take(&address));
        let MergedPage {
            sloppy, responsive, ..
        } = pages;
        Ok(Cell {
            address,
            record,
            header: self.header(&head),
            head: Some(head),
            sloppy,
            responsive,
        })
    }

    pub(super) async fn read_range(
        &self,
        points: Vec<Address>,
        range: Option<AddressRange>,
        metadata_only: bool,
    ) -> Result<MergedPage, Error> {
        self.needs_disk("maps, sets or history")?;
        let query = RangeQuery {
            points,
            range,
            mode: metadata_only.into(),
        };
        let read_range = |consistency, until| {
            self.coordinator
                .read_range(self.view.clone(), self.shard, &query, consistency, until)
        };
        self.consult(metadata_only, read_range).await
    }

    /// A client that lowers only W wants to write with few replicas up, so a read that serves its
    /// write then makes do with W.
    async fn consult<T, F>(
        &self,
        metadata_only: bool,
        read: impl Fn(Consistency, Instant) -> F,
    ) -> Result<T, Error>
    where
        F: Future<Output = Result<T, Error>>,
    {
        let mut consistency = self.read;
        if metadata_only && self.write_needs_fewer {
            let soon = self.began + OVERDUE.min((self.deadline - self.began) / 2);
            if let Ok(found) = Box::pin(read(consistency, soon)).await {
                return Ok(found);
            }
            consistency = self.write;
        }
        read(consistency, self.deadline)
            .await
            .map_err(|error| self.blame(error))
    }

    /// The receipt is for the first edit. `responsive` nodes have just answered.
    pub(super) async fn write(
        &self,
        edits: Vec<Edit>,
        not_after: Option<WallTime>,
        responsive: &[NodeId],
    ) -> Result<Receipt, Error> {
        let write = Write {
            shard: self.shard,
            edits,
            sync: self.namespace.sync,
            not_after,
        };
        let written = self.coordinator.write(
            self.view.clone(),
            &write,
            self.write,
            responsive,
            self.deadline,
        );
        let receipt = written.await.map_err(|error| self.blame(error))?;
        self.has_written.store(true, Relaxed);
        Ok(receipt)
    }

    /// Deletes the chosen versions of all records that begin with `prefix`. The edits for the last of
    /// them are returned, to be written together with the caller's own.
    pub(super) async fn erase(
        &self,
        prefix: &Address,
        chosen: impl Fn(&Version) -> bool,
    ) -> Result<Vec<Edit>, Error> {
        let mut range = AddressRange::with_prefix(prefix, ERASED_AT_ONCE);
        loop {
            let MergedPage {
                records,
                cut,
                responsive,
                ..
            } = self
                .read_range(Vec::new(), Some(range.clone()), true)
                .await?;
            // A tombstone is written again, since it may be on fewer than W replicas.
            let doomed = records
                .into_iter()
                .filter(|(_, r)| r.is_tombstone() || r.versions().iter().any(&chosen));
            let edits: Vec<Edit> = doomed
                .map(|(address, record)| {
                    Edit::delete(address, CausalContext::of_chosen_only(&record, &chosen))
                })
                .collect();
            let Some(cut) = cut else { return Ok(edits) };
            if !edits.is_empty() {
                self.write(edits, None, &responsive).await?;
            }
            range.skip_past(&cut);
        }
    }

    fn blame(&self, error: Error) -> Error {
        if self.has_written.load(Relaxed) {
            error.maybe_applied()
        } else {
            error
        }
    }
}

impl<'a> Deref for Key<'a> {
    type Target = Scope<'a>;

    fn deref(&self) -> &Scope<'a> {
        self.scope
    }
}

impl Cell {
    /// The eras of a collection mean nothing to a plain value.
    pub fn floor(&self) -> u32 {
        if self.head.is_some() {
            self.header.oldest_generation
        } else {
            0
        }
    }

    pub fn causal_context(&self) -> CausalContext {
        if self.head.is_some() {
            CausalContext::all_of(&self.record)
        } else {
            context_of_value(&self.record, &self.header)
        }
    }
}

/// What a write of a plain value replaces in a head. Other types that live there are spared.
pub(super) fn context_of_value(head: &Record, header: &Header) -> CausalContext {
    CausalContext::of_chosen_and_dead(head, |version| match version.role() {
        Role::Value => true,
        Role::Lifetime | Role::List | Role::SortedSet | Role::Proposal => false,
        Role::Map | Role::Set | Role::Counter => !header.is_visible(version),
    })
}

pub(super) fn payload(
    Value {
        bytes,
        content_type,
    }: Value,
) -> Result<Payload, Error> {
    check_size("value", bytes.len(), MAX_VALUE)?;
    if let Some(content_type) = &content_type {
        check_size("content type", content_type.len(), MAX_CONTENT_TYPE)?;
        if !content_type
            .bytes()
            .all(|byte| byte == b'\t' || (b' '..=b'~').contains(&byte))
        {
            return Err(Error::new(
                Code::BadRequest,
                "the content type must be printable ASCII",
            ));
        }
    }
    Ok(Payload::value(bytes, content_type))
}

pub(super) fn check_size(what: &str, size: usize, limit: usize) -> Result<(), Error> {
    if size <= limit {
        return Ok(());
    }
    Err(Error::new(
        Code::TooLarge,
        format!("the {what} has {size} bytes, and the limit is {limit}"),
    ))
}
