//! Operations on a key of whatever type, as Redis has them.
//!
//! A record that was written conditionally may hold a lock, or a number that was handed out. An
//! ordinary write could leave a sibling beside it. So where these operations find Paxos state in a
//! record, they change it by a conditional write too.

use futures_util::future::try_join_all;

use super::cache::value::MemoryValue;
use super::collections::Collection;
use super::conditional::Conditional;
use super::conflicts::ContextSource;
use super::default_expiry::end_of_collection;
use super::deletes::delete_range;
use super::entry::summary_of_head;
use super::key::Key;
use super::limits::admitted_payload;
use super::touch::{key_existed, touch, touch_leniently};
use super::values::Values;
use crate::Error;
use crate::protocol::{CasRequest, Element, Summary, Ttl, Type, Value};
use crate::transport::ReadMode;
use crate::version::{Expiry, Payload, Record, Role};

/// A key whose type the client has not named.
pub struct AnyType<'a> {
    key: &'a Key<'a>,
}

impl<'a> AnyType<'a> {
    pub fn new(key: &'a Key<'a>) -> Self {
        Self { key }
    }

    /// The type and expiry of the key or of a field. A field's expiry is its own, even if the map
    /// expires first.
    pub async fn describe(&self, field: Option<&[u8]>) -> Result<Summary, Error> {
        let key = self.key;
        if field.is_some() {
            let fetched = key.read_value(field, ReadMode::MetadataOnly).await?;
            let latest = fetched.visible_values(key.scope()).last();
            return Ok(summary_of_value(latest.map(|version| version.expiry)));
        }
        if key.scope().is_in_memory() {
            let entry = MemoryValue::new(key).lookup(ReadMode::MetadataOnly).await?;
            return Ok(Summary {
                holds: entry.as_ref().map(|_| Type::Value),
                expires: entry.and_then(|entry| entry.expires),
            });
        }

        let head = key.read_confirmed_head().await?;
        Ok(summary_of_head(&head.record, &head.header))
    }

    /// The key's type, and when it will be gone. In a namespace with a `ttl`, a map or set may lose
    /// its last element before its own expiry.
    pub async fn describe_end(&self) -> Result<Summary, Error> {
        let key = self.key;
        if key.scope().is_in_memory() {
            return self.describe(None).await;
        }
        let head = key.read_confirmed_head().await?;
        let mut summary = summary_of_head(&head.record, &head.header);
        if let Some(&role) = head.header.types.first().filter(|role| role.is_marker()) {
            let end = end_of_collection(key, role, &head.header).await?;
            summary.expires = end.map(Into::into);
        }
        Ok(summary)
    }

    /// Makes the key this value, or deletes it for `None`. Returns whether the key existed.
    pub async fn replace(&self, value: Option<Value>, ttl: Option<Ttl>) -> Result<bool, Error> {
        let key = self.key;
        if key.scope().is_in_memory() {
            return Ok(Box::pin(MemoryValue::new(key).set(value, ttl))
                .await?
                .existed);
        }
        let payload = value.clone().map(admitted_payload).transpose()?;
        let expiry = key.scope().expiry(ttl)?;
        if let Some(payload) = &payload
            && let Some(offered) = Values::new(key).offer(payload, expiry).await?
        {
            return Ok(offered.replaced > 0);
        }
        Box::pin(self.read_and_replace(value, payload, expiry, ttl)).await
    }

    /// `payload` and `expiry` are those of `value` and `ttl`.
    async fn read_and_replace(
        &self,
        value: Option<Value>,
        payload: Option<Payload>,
        expiry: Expiry,
        ttl: Option<Ttl>,
    ) -> Result<bool, Error> {
        let key = self.key;
        let mut head = key.read_confirmed_head().await?;
        for role in Role::MARKERS {
            if !head.header.has(role) && (head.record.has_role(role) || head.disputed.has(role)) {
                Box::pin(self.repeat_element_deletes(role)).await?;
            }
        }
        let had_collection = head.header.has_collection();
        if had_collection {
            for &role in &head.header.types {
                if !role.has_own_expiry() {
                    Box::pin(Collection::new(key, Type::of(role)).clear()).await?;
                }
            }
            head = Box::pin(key.read_confirmed_head()).await?;
        }

        if head.record.has_paxos_state() {
            let conditional = Conditional::new(key);
            let decision =
                Box::pin(conditional.apply(CasRequest::put_or_delete(value), ttl)).await?;
            return Ok(decision.existed || had_collection);
        }
        // A tombstone is written again, since it may be on fewer than W replicas. A history can outlast
        // its head, if a conditional delete broke off between the two.
        if value.is_some() || !head.record.is_empty() || key.scope().updates_history() {
            Values::new(key)
                .write(
                    head.causal_context(key.scope()),
                    ContextSource::Read,
                    payload,
                    expiry,
                    &head.responsive,
                )
                .await?;
        }
        Ok(had_collection || head.header.has(Role::Value))
    }

    /// A collection that some replica still has a marker for may look empty only by the tombstones of a
    /// delete that failed. They are written again, so that every later read meets them.
    async fn repeat_element_deletes(&self, role: Role) -> Result<(), Error> {
        let key = self.key;
        let edits = delete_range(key, &key.element_prefix(role), |_| false).await?;
        if !edits.is_empty() {
            key.write(edits, None, &[]).await?;
        }
        Ok(())
    }

    /// Gives the key, or a field of its map, a new expiry. Returns whether that exists.
    pub async fn set_expiry(&self, field: Option<&[u8]>, ttl: Ttl) -> Result<bool, Error> {
        let key = self.key;
        if field.is_some() {
            let fetched = key.read_value(field, ReadMode::MetadataOnly).await?;
            return touch_leniently(key, &fetched, ttl).await;
        }
        if key.scope().is_in_memory() {
            return key_existed(touch(key, None, ttl).await);
        }

        let head = key.read_confirmed_head().await?;
        match head.header.types.first() {
            Some(&role) if !role.has_own_expiry() => {
                let collection = Collection::new(key, Type::of(role));
                key_existed(collection.read_and_write(Vec::new(), None, Some(ttl)).await)
            }
            _ => touch_leniently(key, &head, ttl).await,
        }
    }

    /// Writes and removes elements of a map or set. Returns how many of them existed.
    pub async fn replace_elements(
        &self,
        of: Type,
        mut elements: Vec<Element>,
        ttl: Option<Ttl>,
    ) -> Result<u64, Error> {
        let key = self.key;
        let scope = key.scope();
        let collection = Collection::new(key, of);
        collection.check_change(&elements, None)?;
        keep_last_of_each_name(&mut elements);

        if let Some(offered) = collection.offer(&elements, ttl).await? {
            return Ok(offered.replaced as u64);
        }
        let current = collection.read_metadata(&elements).await?;
        let oldest_generation = current.header.oldest_generation;

        let prefix = key.element_prefix(of.role());
        let record_of = |element: &Element| current.page.records.get(&prefix.join(&element.name));
        let (with_paxos_state, ordinary): (Vec<_>, Vec<_>) = elements
            .into_iter()
            .partition(|element| record_of(element).is_some_and(Record::has_paxos_state));

        let mut existed = ordinary
            .iter()
            .filter_map(record_of)
            .filter(|record| scope.has_visible_value(record, oldest_generation))
            .count();
        if !ordinary.is_empty() {
            collection.write(ordinary, current, ttl, None).await?;
        }

        let conditional = Conditional::new(key);
        let mut pending = Vec::with_capacity(with_paxos_state.len());
        for element in &with_paxos_state {
            let value = match &element.value {
                // A set's members have no values.
                Some(_) if of == Type::Set => Some(Value::default()),
                value => value.clone(),
            };
            let request = CasRequest::put_or_delete(value);
            pending.push(conditional.apply_to_element(of, &element.name, request, ttl));
        }
        let decisions = try_join_all(pending).await.map_err(Error::maybe_applied)?;
        existed += decisions.iter().filter(|decision| decision.existed).count();
        Ok(existed as u64)
    }
}

/// `expiry` is that of the value, if there is one.
fn summary_of_value(expiry: Option<Expiry>) -> Summary {
    Summary {
        holds: expiry.map(|_| Type::Value),
        expires: expiry.and_then(|expiry| expiry.until).map(Into::into),
    }
}

/// Sorts by name. Of two changes to one element, the later counts.
fn keep_last_of_each_name(elements: &mut Vec<Element>) {
    // The sort is stable, and `dedup_by` keeps the first of equals.
    elements.reverse();
    elements.sort_by(|a, b| a.name.cmp(&b.name));
    elements.dedup_by(|a, b| a.name == b.name);
}
