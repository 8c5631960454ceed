//! Changing maps and sets.
//!
//! Each element is a record of its own, so touching one costs the same however many there are. A remove
//! kills only the versions that it has read, and so loses to a concurrent add.

use std::collections::BTreeMap;

use futures_util::future::try_join_all;

use super::Key;
use super::key::{check_size, payload};
use crate::coordinator::MergedPage;
use crate::protocol::{Element, History, MAX_ITEMS, MAX_VALUE, Read, Ttl, Type, Written};
use crate::version::{
    Action, Address, AddressRange, CausalContext, Edit, Expiry, Header, Payload, Record, Role,
    Version,
};
use crate::{Code, Error};

impl Key<'_> {
    pub async fn contains(&self, member: &[u8]) -> Result<Read, Error> {
        self.read_of(&self.cell(Role::Set, Some(member), false).await?)
    }

    /// Writes and removes elements, each to live for `ttl`, and gives the whole a new `lifetime`.
    pub async fn change(
        &self,
        of: Type,
        elements: Vec<Element>,
        ttl: Option<Ttl>,
        lifetime: Option<Ttl>,
    ) -> Result<Written, Error> {
        self.check_change(of, elements.len(), lifetime)?;
        self.amend(of.role(), elements, ttl, lifetime).await
    }

    pub(super) fn check_change(
        &self,
        of: Type,
        elements: usize,
        lifetime: Option<Ttl>,
    ) -> Result<(), Error> {
        let fault = match (of, elements, lifetime) {
            (Type::Map | Type::Set, 1..=MAX_ITEMS, _)
            | (Type::Map | Type::Set | Type::Counter, 0, Some(_)) => return Ok(()),
            (Type::Map | Type::Set, 1.., _) => {
                let detail =
                    format!("a request changes at most {MAX_ITEMS} elements, not {elements}");
                return Err(Error::new(Code::TooLarge, detail));
            }
            (_, 0, None) => "the request changes nothing",
            _ => "only a map or a set has elements",
        };
        Err(Error::new(Code::BadRequest, fault))
    }

    /// The answer is about the element whose name comes first.
    pub(super) async fn amend(
        &self,
        role: Role,
        elements: Vec<Element>,
        ttl: Option<Ttl>,
        lifetime: Option<Ttl>,
    ) -> Result<Written, Error> {
        let pages = self.read_elements(role, &elements).await?;
        self.amend_read(role, elements, pages, ttl, lifetime).await
    }

    /// Their outlines, and the head.
    pub(super) async fn read_elements(
        &self,
        role: Role,
        elements: &[Element],
    ) -> Result<MergedPage, Error> {
        let points = elements
            .iter()
            .map(|element| self.element(role, &element.name));
        self.read_range(
            points
                .chain([Ok(self.head.clone())])
                .collect::<Result<_, _>>()?,
            None,
            true,
        )
        .await
    }

    pub(super) async fn amend_read(
        &self,
        role: Role,
        elements: Vec<Element>,
        mut pages: MergedPage,
        ttl: Option<Ttl>,
        lifetime: Option<Ttl>,
    ) -> Result<Written, Error> {
        let (expiry, lifetime) = (
            self.expiry(ttl)?,
            lifetime.map(|ttl| self.expiry(Some(ttl))).transpose()?,
        );
        let mut changes = self.checked(role, elements)?;
        let head = pages.take(&self.head);
        let header = self.header(&head);
        header.check(role)?;

        let mut archived = Vec::new();
        changes
            .values_mut()
            .flat_map(|(payload, _)| payload)
            .for_each(|payload| payload.attributes.generation = header.generation);
        if role == Role::Map && self.namespace.history != History::Off {
            let archiving = changes
                .iter_mut()
                .map(|(at, (payload, _))| self.archive(Some(at.name()), payload.as_mut(), expiry));
            archived = try_join_all(archiving.collect::<Vec<_>>()).await?;
        }
        let adds = changes.values().any(|(payload, _)| payload.is_some());
        let mut edits = Vec::new();
        for (address, (payload, given)) in changes {
            let record = pages.take(&address);
            let causal_context = self.replaced(
                &record,
                CausalContext::all_of(&record),
                given,
                payload.is_some(),
            );
            let action = match payload {
                Some(member) if role == Role::Set => Action::Overwrite(member, expiry),
                payload => self.action(payload, expiry),
            };
            edits.push(Edit::new(address, causal_context, action));
        }
        let first = edits.first().map(|edit| edit.address.clone());
        edits.extend(archived.into_iter().flatten());
        edits.extend(adds.then(|| {
            self.head_edit(
                &head,
                &header,
                Action::Marker {
                    role,
                    generation: header.generation,
                    expiry,
                },
                lifetime.is_some(),
            )
        }));
        let lifetime = lifetime.filter(|_| adds || header.has(role));
        edits.extend(lifetime.map(|expiry| self.lifetime_edit(&head, &header, expiry)));
        if edits.is_empty() {
            return Err(Error::absent());
        }
        let receipt = self
            .write(edits, lifetime.and(header.until), &pages.responsive)
            .await?;
        if let Some(removed) = first.as_ref().filter(|_| !adds && header.has(role)) {
            // If this fails, the key is still listed until it is deleted.
            let _ = self.unmark_if_empty(role, removed).await;
        }
        Ok(self.written(first.as_ref().unwrap_or(&self.head), receipt))
    }

    /// Deletes the elements, or the counts, that it sees.
    pub async fn clear(&self, of: Type) -> Result<Written, Error> {
        if of.role().has_own_expiry() {
            return Err(Error::new(
                Code::BadRequest,
                "only a map, a set or a counter can be cleared",
            ));
        }
        self.needs_disk("maps, sets or counters")?;
        let (role, mut edits) = (of.role(), Vec::new());
        // The head is read first, so the mark of an add that is missed is missed too.
        let cell = self.cell(role, None, true).await?;
        if role == Role::Map {
            edits.extend(self.erase(&self.history_of_fields(), |_| true).await?);
        }
        if role != Role::Counter {
            edits.extend(self.erase(&self.elements(role), |_| true).await?);
        }
        edits.insert(0, self.unmark(role, &cell.record, &cell.header));
        Ok(self.written(&self.head, self.write(edits, None, &cell.responsive).await?))
    }

    /// An edit that makes the key a collection or counter, or keeps it one. The lifetime of one that is
    /// gone is not passed on, and neither is one that the same write `renews`.
    pub(super) fn head_edit(
        &self,
        head: &Record,
        header: &Header,
        action: Action,
        renews: bool,
    ) -> Edit {
        let ends = |version: &Version| {
            (renews || !header.has_collection()) && is_running_lifetime(version, header)
        };
        Edit::of_head(self.head.clone(), head, ends, action)
    }

    pub(super) fn lifetime_edit(&self, head: &Record, header: &Header, expiry: Expiry) -> Edit {
        let (address, is_running) = (self.head.clone(), |version: &Version| {
            is_running_lifetime(version, header)
        });
        if expiry.until.is_none() {
            return Edit::of_head(address, head, is_running, Action::Delete);
        }
        // An earlier lifetime that this misses does no harm, since the latest counts.
        Edit::new(
            address,
            CausalContext::of_chosen_only(head, is_running),
            Action::Lifetime {
                generation: header.generation,
                expiry,
            },
        )
    }

    /// A collection goes with its last element. The search starts where one was just removed, so it
    /// seldom wades through tombstones.
    pub(super) async fn unmark_if_empty(&self, role: Role, removed: &Address) -> Result<(), Error> {
        let all = AddressRange::with_prefix(&self.elements(role), 4);
        let (above, below) = (
            AddressRange {
                start: removed.clone(),
                ..all.clone()
            },
            AddressRange {
                end: removed.clone(),
                reverse: true,
                ..all
            },
        );
        let (mut windows, mut first_head) = (vec![below, above], None);
        while let Some(mut range) = windows.pop() {
            let mut pages = self
                .read_range(vec![self.head.clone()], Some(range.clone()), true)
                .await?;
            let head = pages.take(&self.head);
            let floor = self
                .header(first_head.get_or_insert(head))
                .oldest_generation;
            if pages
                .records
                .values()
                .any(|record| self.visible(record, floor).next().is_some())
            {
                return Ok(());
            }
            if let Some(cut) = pages.cut {
                range.skip_past(&cut);
                windows.insert(
                    0,
                    AddressRange {
                        limit: MAX_ITEMS.min(4 * range.limit),
                        ..range
                    },
                );
            }
        }
        let Some(head) = first_head else {
            return Ok(());
        };
        self.write(
            vec![self.unmark(role, &head, &self.header(&head))],
            None,
            &[],
        )
        .await
        .map(drop)
    }

    /// A lifetime that has ended stays, for it hides elements until `expiry` has removed them.
    fn unmark(&self, role: Role, head: &Record, header: &Header) -> Edit {
        let is_alone = header
            .types
            .iter()
            .all(|&other| other == role || other.has_own_expiry());
        let goes = |version: &Version| {
            version.role() == role || is_alone && is_running_lifetime(version, header)
        };
        Edit::of_head(self.head.clone(), head, goes, Action::Delete)
    }

    /// Of two changes to one element, the later counts.
    fn checked(
        &self,
        role: Role,
        elements: Vec<Element>,
    ) -> Result<BTreeMap<Address, Change>, Error> {
        let size = elements
            .iter()
            .flat_map(|element| &element.value)
            .map(|value| value.bytes.len())
            .sum();
        check_size(
            if elements.len() == 1 {
                "value"
            } else {
                "sum of the values"
            },
            size,
            MAX_VALUE,
        )?;
        let check = |Element {
                         name,
                         value,
                         context,
                     }| {
            let address = self.element(role, &name)?;
            let value = value.map(|value| {
                if role == Role::Set {
                    Default::default()
                } else {
                    value
                }
            });
            let causal_context = context
                .map(|context| self.causal_context(&address, &context))
                .transpose()?;
            Ok((address, (value.map(payload).transpose()?, causal_context)))
        };
        elements.into_iter().map(check).collect()
    }
}

/// What to write in an element, and the context that came with it.
type Change = (Option<Payload>, Option<CausalContext>);

fn is_running_lifetime(version: &Version, header: &Header) -> bool {
    version.role() == Role::Lifetime && version.generation() >= header.oldest_generation
}
