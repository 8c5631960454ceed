//! Gets, puts, deletes and touches of a key's plain value, or of one field of its map.

use smallvec::SmallVec;

use super::cache::value::MemoryValue;
use super::collections::Collection;
use super::conflicts::{ContextSource, action_of_write, context_of_write};
use super::fetched::Fetched;
use super::history::versions::ValueHistory;
use super::key::{Key, Offered};
use super::limits::admitted_payload;
use crate::protocol::{Context, Element, Read, Ttl, Type, Value, WallTime, Written};
use crate::ring::NodeId;
use crate::transport::{ReadMode, Receipt, Write};
use crate::version::{CausalContext, Edit, Expiry, Payload, Record, Role};
use crate::{Applied, Code, Error};

/// Each repair of its head can make a minter mint another marker.
const MAX_TRIES_PAST_MARKERS: usize = 4;

/// A key as a plain value or, where a method is given a `field`, as a map of values.
///
/// The rarer paths are boxed, so that the futures of a plain get and put stay small.
pub struct Values<'a> {
    key: &'a Key<'a>,
}

impl<'a> Values<'a> {
    pub fn new(key: &'a Key<'a>) -> Self {
        Self { key }
    }

    pub async fn get(&self, field: Option<&[u8]>) -> Result<Read, Error> {
        let scope = self.key.scope();
        if scope.is_in_memory() && field.is_none() {
            return Box::pin(MemoryValue::new(self.key).get()).await;
        }
        let fetched = self.key.read_value(field, ReadMode::Values).await?;
        fetched.to_read(scope)
    }

    /// Writes the value, or deletes it for `None`. Without a context, it replaces whatever a read
    /// would return.
    pub async fn set(
        &self,
        field: Option<&[u8]>,
        value: Option<Value>,
        context: Option<Context>,
        ttl: Option<Ttl>,
    ) -> Result<Written, Error> {
        let key = self.key;
        if let Some(field) = field {
            let element = Element {
                name: field.to_vec().into(),
                value,
                context,
            };
            let map = Collection::new(key, Type::Map);
            return Box::pin(map.read_and_write(vec![element], ttl, None)).await;
        }

        let scope = key.scope();
        let given = context
            .map(|context| scope.decode_context(key.head(), &context))
            .transpose()?;
        if scope.is_in_memory() {
            return Ok(Box::pin(MemoryValue::new(key).set(value, ttl))
                .await?
                .written);
        }
        let payload = value.map(admitted_payload).transpose()?;
        let expiry = scope.expiry(ttl)?;

        if given.is_none()
            && let Some(payload) = &payload
            && let Some(offered) = self.offer(payload, expiry).await?
        {
            return Ok(scope.written(key.head(), offered.receipt));
        }
        Box::pin(self.read_and_write(given, payload, expiry)).await
    }

    /// Replaces the plain value in one round trip, if the replicas agree that the key is nothing else.
    /// `None` if nothing has changed.
    pub(super) async fn offer(
        &self,
        payload: &Payload,
        expiry: Expiry,
    ) -> Result<Option<Offered>, Error> {
        let key = self.key;
        let scope = key.scope();
        let Some(mut assumed) = key.begin_offer() else {
            return Ok(None);
        };
        let is_plain = |head: &Record| head.versions().iter().all(|it| it.role() == Role::Value);
        let Some(head) = key.assume(&mut assumed, key.head()).await.filter(is_plain) else {
            return Ok(None);
        };
        let replaced = usize::from(scope.has_visible_value(&head, 0));
        let action = action_of_write(scope, Some(payload.clone()), expiry);
        let edit = Edit::new(key.head().clone(), CausalContext::all_of(&head), action);
        let receipt = key.offer(vec![edit], assumed).await?;
        Ok(receipt.map(|receipt| Offered { receipt, replaced }))
    }

    async fn read_and_write(
        &self,
        given: Option<CausalContext>,
        payload: Option<Payload>,
        expiry: Expiry,
    ) -> Result<Written, Error> {
        let key = self.key;
        let scope = key.scope();
        let mut responsive = SmallVec::new();
        let source = ContextSource::of(given.as_ref());
        let context = match given {
            // The client has said what it replaces, so there is no need to read first.
            Some(given) if !scope.latest_wins() => given,
            given => {
                // Confirmed, since a minter that has missed the last remove would believe a marker.
                let head = key.read_confirmed_head().await?;
                head.header.check(Role::Value)?;
                let read = head.causal_context(scope);
                responsive = head.responsive;
                context_of_write(scope, &head.record, read, given, payload.as_ref())
            }
        };
        self.write(context, source, payload, expiry, &responsive)
            .await
    }

    /// Gives a new expiry to the versions that a read has just found. It makes no new version, so it cannot
    /// undo a concurrent delete.
    pub(super) async fn touch(&self, fetched: &Fetched, ttl: Ttl) -> Result<Written, Error> {
        let key = self.key;
        let scope = key.scope();
        let until = scope.expiry(Some(ttl))?.until;

        let live: Vec<_> = fetched.visible_values(scope).collect();
        let touch = Edit::touch(&fetched.address, &live, scope.now(), until);
        let mut edits = vec![touch.ok_or_else(Error::absent)?];
        edits.extend(self.extend_markers(fetched, until));
        if scope.keeps_history() {
            let history = ValueHistory::new(key);
            edits.extend(Box::pin(history.edits_for_touch(&fetched.address, &live, until)).await?);
        }

        let not_after = live.iter().filter_map(|version| version.expiry.until).min();
        let receipt = key.write(edits, not_after, &fetched.responsive).await?;
        Ok(Written {
            context: scope.encode_context(&fetched.address, &fetched.causal_context(scope)),
            etag: None,
            sloppy: receipt.sloppy,
        })
    }

    /// Replaces the versions of the plain value that `context` covers, and updates its history.
    pub(super) async fn write(
        &self,
        context: CausalContext,
        source: ContextSource,
        mut payload: Option<Payload>,
        expiry: Expiry,
        responsive: &[NodeId],
    ) -> Result<Written, Error> {
        let key = self.key;
        let scope = key.scope();
        let history = ValueHistory::new(key);
        let history_edits = match &mut payload {
            _ if !scope.updates_history() => Vec::new(),
            Some(payload) => Box::pin(history.edits_for_write(None, Some(payload), expiry)).await?,
            None => Box::pin(history.edits_for_delete(key.head(), &context, source)).await?,
        };

        let action = action_of_write(scope, payload, expiry);
        let edit = Edit::new(key.head().clone(), context, action);
        let edits = [edit].into_iter().chain(history_edits).collect();
        let write = key.new_write(edits, None);
        let receipt = match key.send(&write, responsive).await {
            Err(error) if is_refused_for_type(&error) => {
                Box::pin(self.write_past_markers(write)).await?
            }
            receipt => receipt?,
        };
        Ok(scope.written(key.head(), receipt))
    }

    /// A minter that has missed a collection's last remove still has a marker, and refuses a value. If a
    /// quorum finds no element, the write replaces that marker too.
    async fn write_past_markers(&self, mut write: Write) -> Result<Receipt, Error> {
        let key = self.key;
        for _ in 0..MAX_TRIES_PAST_MARKERS {
            let head = key.read_confirmed_head().await?;
            head.header.check(Role::Value)?;
            // The key is a counter too, so the minter has refused rightly.
            if head.header.has(Role::Counter) {
                return Err(Role::Counter.wrong_type_error(Role::Value));
            }
            write.edits[0].causal_context.cover_markers_of(&head.record);
            match key.send(&write, &head.responsive).await {
                Err(error) if is_refused_for_type(&error) => {}
                receipt => return receipt,
            }
        }
        let detail = "the key's replicas do not agree on its type yet; try again";
        Err(Error::new(Code::Unavailable, detail))
    }

    /// A marker must last as long as any of the map's fields. So if a field is to live `until` after
    /// all of them, they are touched too.
    fn extend_markers(&self, field: &Fetched, until: Option<WallTime>) -> Option<Edit> {
        let markers: Vec<_> = field
            .collection_head
            .iter()
            .flat_map(Record::versions)
            .filter(|version| version.role() == Role::Map && field.header.is_visible(version))
            .collect();
        let field_end = Expiry::until(until).end();
        if markers
            .iter()
            .any(|marker| marker.expiry.end() >= field_end)
        {
            return None;
        }
        Edit::touch(self.key.head(), &markers, self.key.scope().now(), until)
    }
}

fn is_refused_for_type(error: &Error) -> bool {
    error.code == Code::WrongType && error.applied == Applied::No
}
