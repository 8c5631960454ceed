//! Whether a key exists and as which type, and the reads that check its type.
//!
//! A map or set exists exactly while it has a live element. Its marker only says where to look: the
//! last element may have expired, or a delete may have stopped half way. So an answer that depends
//! on whether the collection exists is *confirmed* by finding an element.
//!
//! Every replica has a marker for the elements that it holds, but another may know that marker to
//! be dead. Their merge then has none until repair has run. So a marker that is disputed among the
//! replies is a reason to look too.

use std::collections::VecDeque;

use super::fetched::Fetched;
use super::head::Head;
use super::key::Key;
use super::scope::Scope;
use crate::Error;
use crate::env::Bug;
use crate::protocol::MAX_ITEMS;
use crate::transport::ReadMode;
use crate::version::{Address, AddressRange, Header, Record, Role, Roles, Version};

/// How many records the search for an element reads at first.
const FIRST_SEARCH_LIMIT: usize = 4;
/// Each further page of that search is this many times as long as the last.
const SEARCH_GROWTH: usize = 4;

enum Search {
    Found {
        generation: u32,
    },
    /// `head` was read no later than the elements, so an add that the search missed has a marker
    /// that is not in it.
    Empty {
        head: Record,
    },
}

impl Key<'_> {
    /// Reads the plain value, or a field of the map. Fails if the key has another type.
    pub(super) async fn read_value(
        &self,
        field: Option<&[u8]>,
        mode: ReadMode,
    ) -> Result<Fetched, Error> {
        match field {
            // Boxed, so that the future of a plain read stays small.
            Some(field) => Box::pin(self.read_element(Role::Map, field, mode)).await,
            None => self.read_head_as(Role::Value, mode).await,
        }
    }

    /// Reads the head record. Fails if the key has another type than `role`.
    pub(super) async fn read_head_as(&self, role: Role, mode: ReadMode) -> Result<Fetched, Error> {
        let mut head = self.read_head(mode).await?;
        self.check_type(&mut head.header, head.disputed, role)
            .await?;
        Ok(head)
    }

    /// Reads the head record's metadata, with a header that has exactly the key's types.
    pub(super) async fn read_confirmed_head(&self) -> Result<Fetched, Error> {
        self.read_confirmed_head_in(ReadMode::MetadataOnly).await
    }

    pub(super) async fn read_confirmed_head_in(&self, mode: ReadMode) -> Result<Fetched, Error> {
        let mut head = self.read_head(mode).await?;
        if may_be_collection(&head.header, head.disputed) {
            Box::pin(self.confirm(&mut head.header, head.disputed)).await?;
        }
        Ok(head)
    }

    /// Reads an element together with the head. Fails if the key has another type than `role`.
    pub(super) async fn read_element(
        &self,
        role: Role,
        name: &[u8],
        mode: ReadMode,
    ) -> Result<Fetched, Error> {
        let address = self.element_address(role, name)?;
        let points = vec![self.head().clone(), address.clone()];
        let mut page = self.read_points(points, mode).await?;

        let disputed = page.disputed(self.head());
        let head = page.take(self.head());
        let mut header = self.scope().header(&head);
        self.check_type(&mut header, disputed, role).await?;
        Ok(Fetched {
            record: page.take(&address),
            address,
            header,
            disputed,
            collection_head: Some(head),
            sloppy: page.sloppy,
            responsive: page.responsive,
        })
    }

    /// Fails if the key exists and does not have this type.
    pub(super) async fn check_type(
        &self,
        header: &mut Header,
        disputed: Roles,
        role: Role,
    ) -> Result<(), Error> {
        if may_be_another_collection(header, disputed, role) {
            Box::pin(self.confirm(header, disputed)).await?;
        }
        header.check(role)
    }

    /// Confirms all that a write to these `elements` of a collection depends on: the key's other
    /// types, and whether a running lifetime is this collection's or was left by an emptied one.
    pub(super) async fn confirm_for_write<'r>(
        &self,
        header: &mut Header,
        disputed: Roles,
        role: Role,
        elements: impl IntoIterator<Item = &'r Record>,
    ) -> Result<(), Error> {
        let scope = self.scope();
        let oldest_generation = header.oldest_generation;
        let live = elements
            .into_iter()
            .flat_map(|element| scope.visible_values(element, oldest_generation));
        match live.map(Version::generation).max() {
            Some(generation) => header.set_collection(role, Some(generation)),
            None if header.until.is_some() || may_be_another_collection(header, disputed, role) => {
                Box::pin(self.confirm(header, disputed)).await?;
            }
            None => {}
        }
        Ok(())
    }

    /// Leaves the header with a map or a set exactly if that has an element.
    pub(super) async fn confirm(&self, header: &mut Header, disputed: Roles) -> Result<(), Error> {
        if self.scope().env().planted(Bug::TrustMarkers) {
            return Ok(());
        }
        for role in Role::MARKERS {
            if header.has(role) || disputed.has(role) {
                let generation = match self.find_element(role, None).await? {
                    Search::Found { generation } => Some(generation),
                    Search::Empty { .. } => None,
                };
                header.set_collection(role, generation);
            }
        }
        Ok(())
    }

    /// Deletes the marker and the lifetime of a collection that has no element. `removed` is an
    /// element that has just gone, if any.
    pub(super) async fn delete_marker_if_empty(
        &self,
        role: Role,
        removed: Option<&Address>,
    ) -> Result<(), Error> {
        if let Search::Empty { head } = self.find_element(role, removed).await? {
            Head::new(self, &head, &self.scope().header(&head))
                .write_delete(role, None, Vec::new(), &[])
                .await?;
        }
        Ok(())
    }

    /// As [`Self::delete_marker_if_empty`], for when a replica is away. That may have the only element,
    /// and would mint another marker, but needs the lifetime.
    pub(super) async fn delete_marker_alone_if_empty(&self, role: Role) -> Result<(), Error> {
        if let Search::Empty { head } = self.find_element(role, None).await? {
            let edit = Head::new(self, &head, &self.scope().header(&head)).delete_markers(role);
            self.write(vec![edit], None, &[]).await?;
        }
        Ok(())
    }

    /// Deletes a running lifetime if the key is no map, set or counter.
    pub(super) async fn delete_lifetime_if_unused(&self) -> Result<(), Error> {
        let mut head = self.read_head(ReadMode::MetadataOnly).await?;
        // Elements that release 1 left may still be waiting for their marker.
        let any_marker = Roles::from_iter(Role::MARKERS);
        self.confirm(&mut head.header, any_marker).await?;
        if head.header.until.is_some() && !head.header.has_collection() {
            Head::new(self, &head.record, &head.header)
                .write_delete(Role::Map, None, Vec::new(), &head.responsive)
                .await?;
        }
        Ok(())
    }

    /// Searches from the first name on. The neighbours of an element that was just `removed` are
    /// likely to be live, so the search also goes both ways from there, in turn.
    async fn find_element(&self, role: Role, removed: Option<&Address>) -> Result<Search, Error> {
        let scope = self.scope();
        let all = AddressRange::with_prefix(&self.element_prefix(role), FIRST_SEARCH_LIMIT);
        let mut ranges = VecDeque::from([(all.clone(), Reach::Whole)]);
        // From level 2 on, replicas skip the tombstones by themselves.
        if let Some(removed) = removed.filter(|_| scope.is_at_first_level()) {
            let above = AddressRange {
                start: removed.clone(),
                ..all.clone()
            };
            let below = AddressRange {
                end: removed.clone(),
                reverse: true,
                ..all
            };
            ranges.push_front((above, Reach::Nearby));
            ranges.push_back((below, Reach::Nearby));
        }

        let mut first_head = Record::default();
        while let Some((mut range, mut reach)) = ranges.pop_front() {
            let mut page = self
                .read_head_and_range(range.clone(), ReadMode::MetadataOnly)
                .await?;
            let head = page.take(self.head());
            let oldest_generation = head.oldest_generation(scope.now());
            let records = page.records.values();
            let live = records.flat_map(|record| scope.visible_values(record, oldest_generation));
            if let Some(generation) = live.map(Version::generation).max() {
                return Ok(Search::Found { generation });
            }

            if reach == Reach::Whole {
                first_head = head;
            }
            match page.cut {
                None if reach == Reach::Nearby => continue,
                None => break,
                // While it can, the search starts over with a longer page, which each replica reads
                // at one moment. Between two pages, one element could be added behind the search
                // and another removed ahead of it.
                Some(_) if reach == Reach::Whole && range.limit < MAX_ITEMS => {}
                Some(cut) => {
                    range.skip_past(&cut);
                    reach = reach.max(Reach::Rest);
                }
            }
            range.limit = MAX_ITEMS.min(SEARCH_GROWTH * range.limit);
            ranges.push_back((range, reach));
        }
        Ok(Search::Empty { head: first_head })
    }
}

/// What part of a collection a range of the search is.
#[derive(Clone, Copy, PartialEq, Eq, PartialOrd, Ord)]
enum Reach {
    Whole,
    /// All that follows the pages that were read.
    Rest,
    /// Its end proves nothing about the other elements.
    Nearby,
}

pub(super) fn may_be_collection(header: &Header, disputed: Roles) -> bool {
    disputed.has_marker() || header.types.iter().any(|role| role.is_marker())
}

/// Whether markers alone would decide if the key may be used as `role`.
fn may_be_another_collection(header: &Header, disputed: Roles, role: Role) -> bool {
    if !role.is_marker() {
        return !header.has(role) && may_be_collection(header, disputed);
    }
    let is_other = |other: &Role| *other != role;
    let mut disputed = Role::MARKERS.iter().filter(|&&other| disputed.has(other));
    header.types.iter().any(is_other) || disputed.any(is_other)
}

/// Whether the head shows that the collection has expired or was deleted whole, and has had no element
/// since. Its records may be many, and are not worth reading.
pub(super) fn is_over(scope: &Scope, head: &Record, disputed: Roles, role: Role) -> bool {
    let header = scope.header(head);
    let has_ended = header.oldest_generation > 0 || head.has_role(Role::RangeTombstone);
    has_ended && scope.replicas_keep_markers() && !header.has(role) && !disputed.has(role)
}
