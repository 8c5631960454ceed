//! A view of a hash or set in which a delete takes only what the block's reads have returned.
//!
//! Elements are records of their own, so no one write can read and delete them all. In
//! `MULTI; HGETALL h; DEL h; EXEC` the listing is kept, and `DEL` removes just its elements:
//!
//! | Meanwhile another client | And so |
//! |---|---|
//! | Adds an element | It stays. |
//! | Overwrites a field | The new value stays, since the delete has the context of the old. |
//! | Increments a field from 5 to 6 | To leave 6 would count the 5 twice, and to delete it would lose 1. So a number is removed by a conditional request that returns it, and `HGETALL` is run again on the corrected snapshot. |
//!
//! An element that the block has not read, or has written since, is deleted as outside a block.

use std::collections::BTreeMap;
use std::sync::Arc;

use bytes::Bytes;
use futures_util::future::{BoxFuture, join_all};
use parking_lot::Mutex;

use super::commands::is_number;
use super::listing::{MAX_COLLECTED, size_of_item};
use super::seen_elements::{Seen, SeenElements};
use super::session::{FromResponse, Session};
use crate::protocol::{
    CasOp, CasRequest, Context, Decision, Element, Entry, Item, KeyOp, KeyRequest, Page, Read,
    Request, Response, Selection, Summary, Ttl, Type, Written, portions,
};
use crate::types::{KeyView, is_etag_of_conditional_write};
use crate::{Code, Error};

const FIELDS_AT_ONCE: usize = 32;

pub struct Snapshot {
    /// Its requests go to the cluster.
    session: Session,
    key: Bytes,
    state: Mutex<State>,
}

#[derive(Default)]
struct State {
    /// The type that was read. `None` before the first read.
    of: Option<Type>,
    elements: SeenElements,
    /// What each step was told of the key or a field, for when it is run again.
    summaries: BTreeMap<(usize, Option<Bytes>), Summary>,
    bytes: usize,
    has_failed_read: bool,
    is_corrected: bool,
    has_ended: bool,
}

#[derive(Clone, Copy, PartialEq)]
pub enum Purpose {
    /// The step returns elements to the client, and changes nothing.
    ReadElements,
    /// If it reads, as `SPOP` does, it needs what is there now.
    Other,
}

struct StepView {
    snapshot: Arc<Snapshot>,
    step: usize,
    purpose: Purpose,
}

impl Snapshot {
    pub fn new(session: &Session, key: &Bytes) -> Arc<Self> {
        Arc::new(Self {
            session: session.fork(),
            key: key.clone(),
            state: Mutex::default(),
        })
    }

    /// The view for the block's step with this index.
    pub fn view(self: &Arc<Self>, step: usize, purpose: Purpose) -> Arc<dyn KeyView> {
        Arc::new(StepView {
            snapshot: self.clone(),
            step,
            purpose,
        })
    }

    /// Whether the block has deleted or replaced the key, so that later steps need a new snapshot.
    pub fn has_ended(&self) -> bool {
        self.state.lock().has_ended
    }

    /// Whether a delete has taken something else than was read.
    pub fn is_corrected(&self) -> bool {
        self.state.lock().is_corrected
    }

    /// For when a read's reply does not reach the client.
    pub fn refuse_deletes(&self) {
        self.state.lock().has_failed_read = true;
    }

    async fn send<T: FromResponse>(&self, field: Option<&Bytes>, op: KeyOp) -> Result<T, Error> {
        let request = self.session.key_request(&self.key, field, op, None);
        self.session.request(request).await
    }

    async fn pass_on(&self, request: KeyRequest) -> Result<Response, Error> {
        self.session.call_cluster(Request::Key(request)).await
    }
}

impl KeyView for StepView {
    fn answer(&self, request: KeyRequest) -> BoxFuture<'_, Result<Response, Error>> {
        let snapshot = &self.snapshot;
        Box::pin(async move {
            if request.op.is_write() {
                return snapshot.write(request, self.step).await;
            }
            if self.purpose == Purpose::Other {
                return snapshot.pass_on(request).await;
            }
            snapshot
                .read(request, self.step)
                .await
                .inspect_err(|error| {
                    if !matches!(error.code, Code::WrongType | Code::Unsupported) {
                        snapshot.refuse_deletes();
                    }
                })
        })
    }
}

/// Reads.
impl Snapshot {
    async fn read(&self, request: KeyRequest, step: usize) -> Result<Response, Error> {
        let read_as = self.state.lock().of;
        let suits = |of: Type| read_as.is_none_or(|read_as| read_as == of);
        match (&request.op, &request.field) {
            (KeyOp::List { of, selection }, _) if suits(*of) => {
                self.read_all(*of, step).await?;
                let items = self.state.lock().elements.select(selection, step);
                Ok(Response::Page(Page {
                    items,
                    cursor: None,
                }))
            }
            (KeyOp::Get, Some(field)) if suits(Type::Map) => {
                self.read_one(Type::Map, field, &request, step).await
            }
            (KeyOp::Contains { member }, _) if suits(Type::Set) => {
                self.read_one(Type::Set, member, &request, step).await
            }
            (KeyOp::Describe, field) => {
                let id = (step, field.clone());
                let known = self.state.lock().summaries.get(&id).copied();
                let summary = match known {
                    Some(summary) => summary,
                    None => self.send(field.as_ref(), KeyOp::Describe).await?,
                };
                self.state.lock().summaries.insert(id, summary);
                Ok(Response::Summary(summary))
            }
            _ => self.pass_on(request).await,
        }
    }

    async fn read_one(
        &self,
        of: Type,
        name: &Bytes,
        request: &KeyRequest,
        step: usize,
    ) -> Result<Response, Error> {
        if matches!(self.state.lock().elements.get(name, step), Seen::Unread) {
            let read = Read::try_from(self.pass_on(request.clone()).await?)?;
            let item = item_of(name, read.entries, read.context);
            self.charge(item.as_slice())?;
            let mut state = self.state.lock();
            state.of = Some(of);
            state.elements.set(name.clone(), step, item);
        }

        let entries = match self.state.lock().elements.get(name, step) {
            Seen::Present(item) => item.entries.clone(),
            Seen::Absent | Seen::Unread => Vec::new(),
        };
        Ok(Response::Read(Read {
            entries,
            context: Context(String::new()),
            sloppy: false,
        }))
    }

    async fn read_all(&self, of: Type, step: usize) -> Result<(), Error> {
        let is_known = |seen: &SeenElements| seen.is_listed() && seen.unread(step).is_empty();
        if is_known(&self.state.lock().elements) {
            return Ok(());
        }
        let mut listing = Vec::new();
        let mut next = Some(all_elements());
        while let Some(mut items) = self.next_page(of, &mut next).await? {
            let is_unread = |item: &Item| {
                matches!(
                    self.state.lock().elements.get(&item.name, step),
                    Seen::Unread
                )
            };
            items.retain(is_unread);
            self.charge(&items)?;
            listing.extend(items);
        }
        let mut state = self.state.lock();
        state.of = Some(of);
        state.elements.fill(listing, step);
        Ok(())
    }

    async fn next_page(
        &self,
        of: Type,
        next: &mut Option<Selection>,
    ) -> Result<Option<Vec<Item>>, Error> {
        let Some(selection) = next.take() else {
            return Ok(None);
        };
        let page: Page = self.send(None, KeyOp::List { of, selection }).await?;
        *next = page.cursor.map(|cursor| Selection {
            cursor: Some(cursor),
            ..all_elements()
        });
        Ok(Some(page.items))
    }

    fn charge(&self, items: &[Item]) -> Result<(), Error> {
        let mut state = self.state.lock();
        state.bytes += items.iter().map(size_of_item).sum::<usize>();
        if state.bytes > MAX_COLLECTED {
            return Err(Error::new(
                Code::TooLarge,
                "a transaction that deletes can read at most 64 MiB of a hash or set",
            ));
        }
        Ok(())
    }
}

/// Writes and deletes.
impl Snapshot {
    async fn write(&self, request: KeyRequest, step: usize) -> Result<Response, Error> {
        let removes = match &request.op {
            KeyOp::Replace { value } => value.is_none(),
            KeyOp::Assign { elements, .. } => elements.iter().all(|one| one.value.is_none()),
            _ => false,
        };
        if removes && self.state.lock().has_failed_read {
            return Err(Error::new(
                Code::Refused,
                "nothing was deleted, since a read before it in the transaction failed",
            ));
        }
        let Some(read_as) = self.state.lock().of else {
            return self.pass_on(request).await;
        };

        let (of, names) = match (&request.op, &request.field) {
            (KeyOp::Expire { .. }, None) => return self.pass_on(request).await,
            (KeyOp::Replace { value: None }, _) => {
                let existed = self.delete_key(read_as, step).await;
                // After a failure it is unknown what is left, so no later delete may go ahead.
                let mut state = self.state.lock();
                state.has_ended = existed.is_ok();
                state.has_failed_read = existed.is_err();
                return Ok(Response::Count(existed?.into()));
            }
            (KeyOp::Assign { of, elements }, _) => {
                let names = elements.iter().map(|element| element.name.clone());
                (Some(*of), names.collect())
            }
            (KeyOp::Claim { member }, _) => (Some(Type::Set), vec![member.clone()]),
            (_, Some(field)) => (Some(Type::Map), vec![field.clone()]),
            (_, None) => (None, Vec::new()),
        };
        if of != Some(read_as) {
            let response = self.pass_on(request).await?;
            self.state.lock().has_ended |= creates_key(&response, removes);
            return Ok(response);
        }

        let outcome = if removes {
            self.remove(read_as, &names, step)
                .await
                .map(Response::Count)
        } else {
            self.pass_on(request).await
        };
        let after = if removes && outcome.is_ok() {
            Seen::Absent
        } else {
            Seen::Unread
        };
        let mut state = self.state.lock();
        for name in names {
            state.elements.change(name, step, after.clone());
        }
        outcome
    }

    /// Returns whether there was anything to delete.
    async fn delete_key(&self, of: Type, step: usize) -> Result<bool, Error> {
        let before: Summary = self.send(None, KeyOp::Describe).await?;
        let removed = self.remove_all(of, step).await?;

        // Elements that were added meanwhile must not inherit the deleted key's expiry.
        if before.holds == Some(of) && before.expires.is_some() {
            let after: Summary = self.send(None, KeyOp::Describe).await?;
            if after.expires == before.expires {
                let persist = KeyOp::Expire { ttl: Ttl::Forever };
                self.send::<i64>(None, persist).await?;
            }
        }
        Ok(removed > 0)
    }

    async fn remove_all(&self, of: Type, step: usize) -> Result<i64, Error> {
        let (names, mut next) = {
            let elements = &self.state.lock().elements;
            let present = elements.select(&all_elements(), step);
            let mut names = elements.unread(step);
            names.extend(present.into_iter().map(|item| item.name));
            (names, (!elements.is_listed()).then(all_elements))
        };
        let mut removed = self.remove(of, &names, step).await?;

        while let Some(items) = self.next_page(of, &mut next).await? {
            let is_unread =
                |name: &Bytes| matches!(self.state.lock().elements.get(name, step), Seen::Unread);
            let names = Vec::from_iter(items.into_iter().map(|item| item.name).filter(is_unread));
            removed += self.remove(of, &names, step).await?;
        }
        Ok(removed)
    }

    /// Removes elements as far as they were read. Returns how many of them existed.
    async fn remove(&self, of: Type, names: &[Bytes], step: usize) -> Result<i64, Error> {
        let mut by_name = Vec::new();
        let mut by_context = Vec::new();
        let mut by_paxos = Vec::new();
        for name in names {
            match self.state.lock().elements.get(name, step) {
                Seen::Absent => {}
                Seen::Present(item) if of == Type::Map && needs_paxos(item) => by_paxos.push(name),
                Seen::Present(item) if of == Type::Map => {
                    by_context.push(removal(name, item.context.clone()));
                }
                // All versions of a member are alike, so to have read one is to have read them all.
                Seen::Present(_) | Seen::Unread => by_name.push(removal(name, None)),
            }
        }

        let mut removed = by_context.len() as i64;
        for portion in portions(&by_context, |element| element.name.len()) {
            let change = KeyOp::Change {
                of,
                elements: portion.to_vec(),
                lifetime: None,
            };
            self.send::<Written>(None, change).await?;
        }
        for portion in portions(&by_name, |element| element.name.len()) {
            let elements = portion.to_vec();
            removed += self
                .send::<i64>(None, KeyOp::Assign { of, elements })
                .await?;
        }
        for fields in by_paxos.chunks(FIELDS_AT_ONCE) {
            // None is dropped when another fails, since what it takes must reach the client.
            for existed in join_all(fields.iter().map(|field| self.take(field, step))).await {
                removed += i64::from(existed?);
            }
        }
        Ok(removed)
    }

    /// Reads and removes a field in one request, and corrects the snapshot by what it held.
    async fn take(&self, field: &Bytes, step: usize) -> Result<bool, Error> {
        let request = CasRequest {
            return_previous: true,
            ..CasRequest::lenient(CasOp::Delete(Type::Value))
        };
        let decision: Decision = self.send(Some(field), request.into()).await?;
        let taken = item_of(field, decision.entries, decision.context);

        let mut state = self.state.lock();
        let latest = |item: &Item| item.entries.last().map(|entry| entry.value.bytes.clone());
        let is_as_read = matches!(
            (state.elements.get(field, step), &taken),
            (Seen::Present(read), Some(taken)) if latest(read) == latest(taken)
        );
        if !is_as_read {
            state.is_corrected = true;
            state.elements.set(field.clone(), step, taken);
        }
        Ok(decision.existed)
    }
}

/// Whether the field could be incremented, or is in the care of conditional writes.
fn needs_paxos(field: &Item) -> bool {
    let mut entries = field.entries.iter();
    entries.any(|entry| is_number(&entry.value.bytes) || is_etag_of_conditional_write(&entry.etag))
}

/// Whether a write of another type than was read has left something under the key.
fn creates_key(response: &Response, removes: bool) -> bool {
    match response {
        Response::Decision(decision) => decision.etag.is_some(),
        _ => !removes,
    }
}

fn all_elements() -> Selection {
    Selection {
        values: true,
        ..Selection::default()
    }
}

fn item_of(name: &Bytes, entries: Vec<Entry>, context: Context) -> Option<Item> {
    (!entries.is_empty()).then(|| Item {
        entries,
        context: Some(context),
        ..Item::new(name.clone(), Type::Value)
    })
}

fn removal(name: &Bytes, context: Option<Context>) -> Element {
    Element {
        name: name.clone(),
        value: None,
        context,
    }
}
