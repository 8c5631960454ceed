//! Maps and sets.
//!
//! Each element is a record of its own, so changing one costs the same however many there are. A
//! remove deletes only the versions that it has read, and so loses to a concurrent add.

use std::collections::BTreeMap;

use futures_util::future::try_join_all;

use super::clear::Clear;
use super::conflicts::{ContextSource, action_of_write, context_of_write};
use super::default_expiry::drop_default_expiries;
use super::existence::is_over;
use super::head::Head;
use super::history::versions::{ValueHistory, listed_entry};
use super::key::{Key, Offered};
use super::limits::{check_size, checked_payload};
use super::pager::Pager;
use super::scope::Scope;
use crate::coordinator::MergedPage;
use crate::protocol::{
    Element, Item, MAX_ITEMS, MAX_VALUE, Page, Read, Selection, Ttl, Type, Value, Written,
};
use crate::transport::ReadMode;
use crate::version::{
    Action, Address, CausalContext, Edit, Expiry, Header, Payload, Record, Role, Roles, Version,
};
use crate::{Code, Error};

/// A key as a map or a set.
///
/// A counter has no elements, but it is cleared and given a lifetime in the same way.
pub struct Collection<'a> {
    key: &'a Key<'a>,
    role: Role,
}

/// A checked change to one element.
struct Change {
    /// `None` removes the element.
    payload: Option<Payload>,
    /// The context that the client sent with it.
    context: Option<CausalContext>,
}

impl Change {
    /// What it replaces in the element's `record`.
    fn context_in(&self, scope: &Scope, record: &Record) -> CausalContext {
        let read = CausalContext::all_of(record);
        context_of_write(
            scope,
            record,
            read,
            self.context.clone(),
            self.payload.as_ref(),
        )
    }
}

/// What a change has found before it writes.
pub(super) struct Current {
    head: Record,
    pub header: Header,
    /// The records of the elements that it names.
    pub page: MergedPage,
}

type Changes = BTreeMap<Address, Change>;

impl<'a> Collection<'a> {
    pub fn new(key: &'a Key<'a>, of: Type) -> Self {
        Self {
            key,
            role: of.role(),
        }
    }

    /// Reads one element.
    pub async fn get(&self, name: &[u8]) -> Result<Read, Error> {
        let element = self
            .key
            .read_element(self.role, name, ReadMode::Values)
            .await?;
        element.to_read(self.key.scope())
    }

    /// Lists elements in byte order. A map's fields always come with their values.
    pub async fn list(&self, selection: &Selection) -> Result<Page, Error> {
        if !self.has_elements() {
            return Err(no_elements_error());
        }
        let key = self.key;
        let mut pager = Pager::new(key.scope(), &key.element_prefix(self.role), selection)?;
        while let Some(range) = pager.next_range() {
            let mut page = key.read_head_and_range(range, ReadMode::Values).await?;
            let head = page.take(key.head());
            let disputed = page.disputed(key.head());
            let mut header = key.scope().header(&head);
            key.check_type(&mut header, disputed, self.role).await?;
            pager.add(page, |address, record| {
                let item = self.item(address, record, &header, selection)?;
                Ok(Vec::from_iter(item))
            })?;
            if is_over(key.scope(), &head, disputed, self.role) {
                pager.skip_rest();
            }
        }
        Ok(pager.finish())
    }

    /// Writes and removes elements. Each written one lives for `ttl`, and the whole collection for
    /// `lifetime`. The answer is about the element whose name comes first.
    pub async fn change(
        &self,
        elements: Vec<Element>,
        ttl: Option<Ttl>,
        lifetime: Option<Ttl>,
    ) -> Result<Written, Error> {
        self.check_change(&elements, lifetime)?;
        self.read_and_write(elements, ttl, lifetime).await
    }

    /// Deletes the elements, or a counter's totals, as far as it has seen them.
    pub async fn clear(&self) -> Result<Written, Error> {
        if self.role.has_own_expiry() {
            return Err(Error::new(
                Code::BadRequest,
                "only a map, a set or a counter can be cleared",
            ));
        }
        let key = self.key;
        key.scope().require_disk("maps, sets or counters")?;
        let receipt = Clear::run(key, self.role).await?;
        Ok(key.scope().written(key.head(), receipt))
    }

    /// Refuses a change that is empty, too large, or not one for this type.
    pub(super) fn check_change(
        &self,
        elements: &[Element],
        lifetime: Option<Ttl>,
    ) -> Result<(), Error> {
        let count = elements.len();
        if count == 0 && lifetime.is_none() {
            return Err(Error::new(Code::BadRequest, "the request changes nothing"));
        }
        let sets_counter_lifetime = self.role == Role::Counter && count == 0;
        if !self.has_elements() && !sets_counter_lifetime {
            return Err(no_elements_error());
        }
        if count > MAX_ITEMS {
            let detail = format!("a request changes at most {MAX_ITEMS} elements, not {count}");
            return Err(Error::new(Code::TooLarge, detail));
        }
        Ok(())
    }

    /// [`Self::change`], for a caller that knows the change to pass [`Self::check_change`].
    pub(super) async fn read_and_write(
        &self,
        elements: Vec<Element>,
        ttl: Option<Ttl>,
        lifetime: Option<Ttl>,
    ) -> Result<Written, Error> {
        if lifetime.is_none()
            && let Some(first) = elements.iter().map(|element| &element.name).min()
            && let Some(offered) = self.offer(&elements, ttl).await?
        {
            let first = self.key.element_address(self.role, first)?;
            return Ok(self.key.scope().written(&first, offered.receipt));
        }
        let current = self.read_metadata(&elements).await?;
        self.write(elements, current, ttl, lifetime).await
    }

    /// Writes elements in one round trip, if the replicas agree on them, and that the key is nothing but a
    /// collection of this type in its first generation. `None` if nothing has changed.
    pub(super) async fn offer(
        &self,
        elements: &[Element],
        ttl: Option<Ttl>,
    ) -> Result<Option<Offered>, Error> {
        let key = self.key;
        let scope = key.scope();
        let is_blind_add = |element: &Element| element.value.is_some() && element.context.is_none();
        let Some(mut assumed) = key
            .begin_offer()
            .filter(|_| elements.iter().all(is_blind_add))
        else {
            return Ok(None);
        };
        let is_simple = |head: &Record| {
            let is_expected = |it: &Version| it.role() == self.role || it.role() == Role::Lifetime;
            head.versions().iter().all(is_expected) && head.oldest_generation(scope.now()) == 0
        };
        let Some(head) = key.assume(&mut assumed, key.head()).await.filter(is_simple) else {
            return Ok(None);
        };

        let mut changes = self.checked_changes(elements.to_vec())?;
        let _loads = key.preload(changes.keys()).await;
        let mut records = Vec::with_capacity(changes.len());
        for address in changes.keys() {
            let Some(mut record) = key.assume(&mut assumed, address).await else {
                return Ok(None);
            };
            record.strip_values();
            records.push(record);
        }
        let mut header = scope.header(&head);
        key.confirm_for_write(&mut header, Roles::default(), self.role, &records)
            .await?;
        if header.check(self.role).is_err() {
            return Ok(None);
        }

        let expiry = scope.element_expiry(ttl, header.lifetime())?;
        set_generation(&mut changes, header.generation);
        let edits = std::iter::zip(changes, &records)
            .map(|((address, change), record)| self.element_edit(address, record, change, expiry));
        let marker = Head::new(key, &head, &header).renew_marker(
            self.role,
            Expiry::until(expiry.until),
            None,
        );
        let edits = edits.chain([marker]).collect();
        let replaced = records
            .iter()
            .filter(|it| scope.has_visible_value(it, 0))
            .count();
        let receipt = key.offer(edits, assumed).await?;
        Ok(receipt.map(|receipt| Offered { receipt, replaced }))
    }

    /// A metadata-only read of these elements and of the head. Fails if the key has another type.
    pub(super) async fn read_metadata(&self, elements: &[Element]) -> Result<Current, Error> {
        let key = self.key;
        let mut points = Vec::with_capacity(elements.len() + 1);
        for element in elements {
            points.push(self.key.element_address(self.role, &element.name)?);
        }
        points.push(key.head().clone());
        let mut page = key.read_points(points, ReadMode::MetadataOnly).await?;

        let disputed = page.disputed(key.head());
        let head = page.take(key.head());
        let mut header = key.scope().header(&head);
        if elements.is_empty() {
            key.confirm(&mut header, disputed).await?;
        } else {
            let named = page.records.values();
            key.confirm_for_write(&mut header, disputed, self.role, named)
                .await?;
        }
        header.check(self.role)?;
        Ok(Current { head, header, page })
    }

    /// Changes the elements, their history and the head in one write. `current` is what
    /// [`Self::read_metadata`] found.
    pub(super) async fn write(
        &self,
        elements: Vec<Element>,
        current: Current,
        ttl: Option<Ttl>,
        lifetime: Option<Ttl>,
    ) -> Result<Written, Error> {
        let key = self.key;
        let scope = key.scope();
        let Current {
            head,
            header,
            mut page,
        } = current;
        let head = Head::new(key, &head, &header);
        let lifetime = lifetime.map(|ttl| scope.expiry(Some(ttl))).transpose()?;
        let expiry = scope.element_expiry(ttl, lifetime.or(header.lifetime()))?;
        let mut changes = self.checked_changes(elements)?;

        let existed = header.has(self.role);
        let adds = changes.values().any(|change| change.payload.is_some());

        set_generation(&mut changes, header.generation);
        let history_edits = self
            .history_edits(&mut changes, &header, &page, expiry)
            .await?;

        let mut edits = Vec::new();
        for (address, change) in changes {
            let record = page.take(&address);
            edits.push(self.element_edit(address, &record, change, expiry));
        }
        let first_element = edits.first().map(|edit| edit.address.clone());
        edits.extend(history_edits.into_iter().flatten());

        // A lifetime alone does not create a collection.
        let lifetime = lifetime.filter(|_| adds || existed);
        let drops_defaults =
            lifetime.is_some() && existed && self.has_elements() && scope.has_default_ttl();
        if drops_defaults {
            edits.push(head.renew_marker(self.role, Expiry::default(), lifetime));
        } else if adds {
            edits.push(head.renew_marker(self.role, Expiry::until(expiry.until), lifetime));
        }

        edits.extend(lifetime.map(|expiry| head.set_lifetime(expiry)));
        if edits.is_empty() {
            return Err(Error::absent());
        }

        // The write deletes a lifetime that seems to be left over. If that has ended meanwhile, the
        // sweep may have taken its marker, and it must go on hiding its elements.
        let not_after = if header.has_collection() {
            lifetime.and(header.until)
        } else {
            header.until.filter(|_| adds)
        };
        let receipt = key.write(edits, not_after, &page.responsive).await?;
        if drops_defaults {
            drop_default_expiries(key, self.role, &header).await?;
        }
        if existed
            && !adds
            && let Some(removed) = &first_element
        {
            // If this fails, the marker is left to the audit.
            let _ = key.delete_marker_if_empty(self.role, Some(removed)).await;
        }
        Ok(scope.written(first_element.as_ref().unwrap_or(key.head()), receipt))
    }

    fn has_elements(&self) -> bool {
        matches!(self.role, Role::Map | Role::Set)
    }

    /// How an element is listed. `None` if it has no visible value.
    fn item(
        &self,
        address: &Address,
        record: &Record,
        header: &Header,
        selection: &Selection,
    ) -> Result<Option<Item>, Error> {
        let scope = self.key.scope();
        let lifetime = header.until.filter(|_| !selection.own_expiries);
        let entries: Vec<_> = scope
            .visible_values(record, header.oldest_generation)
            .map(|version| listed_entry(scope, version, lifetime))
            .collect::<Result<_, _>>()?;
        if entries.is_empty() {
            return Ok(None);
        }

        let mut item = Item::new(address.name(), Type::Value);
        if self.role == Role::Map || selection.values {
            item.context = Some(scope.encode_context(address, &CausalContext::all_of(record)));
            item.entries = entries;
        }
        Ok(Some(item))
    }

    /// Of two changes to one element, the later counts.
    fn checked_changes(&self, elements: Vec<Element>) -> Result<Changes, Error> {
        let values = elements.iter().flat_map(|element| &element.value);
        let size = values.map(|value| value.bytes.len()).sum();
        let what = if elements.len() == 1 {
            "value"
        } else {
            "sum of the values"
        };
        check_size(what, size, MAX_VALUE)?;

        let scope = self.key.scope();
        let mut changes = Changes::new();
        for element in elements {
            let address = self.key.element_address(self.role, &element.name)?;
            let context = element
                .context
                .map(|context| scope.decode_context(&address, &context))
                .transpose()?;
            let value = match element.value {
                // A set's members have no values.
                Some(_) if self.role == Role::Set => Some(Value::default()),
                value => value,
            };
            let payload = value.map(checked_payload).transpose()?;
            changes.insert(address, Change { payload, context });
        }
        Ok(changes)
    }

    /// For each changed field, the edits that update its history. Sets have none.
    async fn history_edits(
        &self,
        changes: &mut Changes,
        header: &Header,
        current: &MergedPage,
        expiry: Expiry,
    ) -> Result<Vec<Vec<Edit>>, Error> {
        if self.role != Role::Map || !self.key.scope().updates_history() {
            return Ok(Vec::new());
        }
        let history = &ValueHistory::of_generations(self.key, header.oldest_generation);
        let pending = changes.iter_mut().map(|(address, change)| async move {
            if let Some(payload) = &mut change.payload {
                let field = Some(address.name());
                return history.edits_for_write(field, Some(payload), expiry).await;
            }
            let record = current.records.get(address).cloned().unwrap_or_default();
            let context = change.context_in(self.key.scope(), &record);
            let source = ContextSource::of(change.context.as_ref());
            history.edits_for_delete(address, &context, source).await
        });
        try_join_all(Vec::from_iter(pending)).await
    }

    fn element_edit(
        &self,
        address: Address,
        record: &Record,
        change: Change,
        expiry: Expiry,
    ) -> Edit {
        let scope = self.key.scope();
        let context = change.context_in(scope, record);
        let action = match change.payload {
            // All versions of a member are alike, so there is no point in keeping siblings.
            Some(member) if self.role == Role::Set => Action::Overwrite(member, expiry),
            payload => action_of_write(scope, payload, expiry),
        };
        Edit::new(address, context, action)
    }
}

fn set_generation(changes: &mut Changes, generation: u32) {
    for payload in changes.values_mut().flat_map(|change| &mut change.payload) {
        payload.attributes.generation = generation;
    }
}

fn no_elements_error() -> Error {
    Error::new(Code::BadRequest, "only a map or a set has elements")
}
