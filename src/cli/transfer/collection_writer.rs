//! Writes the parts of one counter, map, set, list or sorted set.
//!
//! A key that was absent, or is overwritten, gets all of them. Each write carries the key's expiry,
//! so that no interruption leaves the key without it. A key that is kept gets only the elements that
//! it lacks, so an interrupted restore can be run again. For a list those are the items after its
//! last, if it is the beginning of the parts' list. A counter is left alone.

use std::collections::BTreeSet;
use std::time::SystemTime;

use bytes::Bytes;
use futures_util::{StreamExt, TryStreamExt, stream};

use super::history::newest_of_several;
use super::part::Part;
use super::target::{DELETE, PROBE, Target, has_expired};
use crate::api::content::{self, Content, Sibling};
use crate::protocol::{
    CasOp, CasRequest, Decision, Element, KeyOp, ListOp, RestoredPut, Rule, STREAM_SUMMARY,
    StreamOp, Summary,
};
use crate::{Code, Condition, Context, Error, Read, Ttl, Type, Written};

const FIELDS_AT_ONCE: usize = 8;
/// A list that changes more often than this between a read and a push is in an application's hands.
const LIST_TRIES: usize = 3;

/// A collection whose first part has been written.
#[derive(Clone)]
pub struct OpenCollection {
    key: Bytes,
    holds: Type,
    /// The key held nothing before its first part was written.
    is_new: bool,
    /// For a key that is kept, and lacks the parts' expiry: the latest that their elements may end.
    elements_end: Option<SystemTime>,
    /// How many items of a list the parts so far had. `None` once the key is seen to hold others.
    list_length: Option<usize>,
}

pub struct CollectionResult {
    /// Whether any of the parts changed something.
    pub has_changed: bool,
    pub open: Option<OpenCollection>,
}

/// Writes consecutive parts of one key. They may continue the collection that is `open`.
pub async fn write_collection(
    target: &Target,
    parts: &[Part],
    mut open: Option<OpenCollection>,
) -> Result<CollectionResult, Error> {
    let mut has_changed = false;
    for part in parts
        .iter()
        .filter(|part| !part.has_expired((target.clock)()))
    {
        let mut collection = match open {
            Some(open) if open.key == part.key && open.holds == part.content.holds() => open,
            _ => OpenCollection::begin(target, part).await?,
        };

        match collection.write(target, part).await {
            // A key that is kept may have another type than the part.
            Err(error) if error.code == Code::WrongType && !collection.is_new => {}
            outcome => has_changed |= outcome?,
        }
        open = Some(collection);
    }
    Ok(CollectionResult { has_changed, open })
}

impl OpenCollection {
    async fn begin(target: &Target, part: &Part) -> Result<Self, Error> {
        let key = &part.key;
        let is_counter = part.content.holds() == Type::Counter;
        let mut kept = Summary::default();
        match (target.overwrites(), is_counter) {
            (true, true) => _ = target.on_all_replicas::<i64>(key, DELETE).await?,
            (true, false) => target.delete(key).await?,
            (false, true) => kept = target.on_all_replicas(key, KeyOp::Describe).await?,
            (false, false) => kept = target.on_key(key, KeyOp::Describe, None).await?,
        }
        let is_new = kept.holds.is_none();
        Ok(Self {
            key: part.key.clone(),
            holds: part.content.holds(),
            is_new,
            elements_end: part
                .expires
                .filter(|_| !is_new && kept.expires != part.expires),
            list_length: Some(0),
        })
    }

    /// Tells whether it changed anything.
    async fn write(&mut self, target: &Target, part: &Part) -> Result<bool, Error> {
        let key = &part.key;
        let content = &part.content;
        let ttl = target.key_ttl(part.expires).filter(|_| self.is_new);
        let mut has_changed = false;
        match content {
            Content::Value(_) => unreachable!("values are written in batches"),
            Content::Counter(_) if !self.is_new => {}
            Content::Counter(count) => {
                target
                    .on_key::<i64>(key, KeyOp::Add { by: *count }, ttl)
                    .await?;
                has_changed = true;
            }
            Content::List(items) => has_changed = self.write_list(target, items, ttl).await?,
            Content::SortedSet(members) => {
                let rule = Rule {
                    only_new: true,
                    ..Rule::default()
                };
                for add in content::sorted_set_adds(members, rule) {
                    let decision: Decision =
                        target.on_key(key, CasRequest::new(add).into(), ttl).await?;
                    has_changed |= decision.number.is_some_and(|added| added > 0);
                }
            }
            Content::Stream(_) if !self.is_new && self.is_whole_stream(target).await? => {}
            Content::Stream(pairs) => {
                for write in content::stream_writes(pairs) {
                    let write = CasRequest::new(write).into();
                    target.on_key::<Decision>(key, write, ttl).await?;
                    has_changed = true;
                }
            }
            Content::Map(_) | Content::Set(_) => {
                let lifetime = ttl.filter(|&ttl| ttl != Ttl::Forever);
                has_changed = self
                    .write_elements(target, content.clone().into_elements(), lifetime)
                    .await?;
            }
        }
        Ok(has_changed)
    }

    /// A stream's summary is its last pair. One that has it is left alone, since a merge would bring back entries
    /// that were trimmed or acknowledged.
    async fn is_whole_stream(&self, target: &Target) -> Result<bool, Error> {
        let read = StreamOp::Read {
            start: STREAM_SUMMARY.into(),
            end: vec![u8::MAX].into(),
            reverse: false,
            limit: 0,
        };
        let read = CasRequest::new(CasOp::Stream(read)).into();
        let decision: Decision = target.on_key(&self.key, read, None).await?;
        Ok(decision.number > Some(0))
    }

    /// Pushes those of the next part's items that the list lacks, and tells whether there were any.
    ///
    /// An interrupted run may have left a push in doubt, which no read shows and the next push completes. So that one
    /// has the condition that the list is as it was seen.
    async fn write_list(
        &mut self,
        target: &Target,
        items: &[Bytes],
        ttl: Option<Ttl>,
    ) -> Result<bool, Error> {
        let Some(start) = self.list_length.take() else {
            return Ok(false);
        };
        for _ in 0..LIST_TRIES {
            let found = match self.is_new {
                true => Some((items, (start == 0).then_some(Condition::Absent))),
                false => self.missing_items(target, start, items).await?,
            };
            let Some((missing, condition)) = found else {
                break;
            };
            let ttl = ttl.filter(|_| self.is_new);
            if self.push_if(target, missing, condition, ttl).await? {
                self.list_length = Some(start + items.len());
                return Ok(!missing.is_empty());
            }
            self.is_new = false;
        }
        Ok(false)
    }

    /// Tells whether the condition was met, which only the first push has.
    async fn push_if(
        &self,
        target: &Target,
        items: &[Bytes],
        mut condition: Option<Condition>,
        ttl: Option<Ttl>,
    ) -> Result<bool, Error> {
        for push in content::list_pushes(items) {
            let push = CasRequest::when(Vec::from_iter(condition.take()), push);
            let decision: Decision = target.on_key(&self.key, push.into(), ttl).await?;
            if !decision.met {
                return Ok(false);
            }
        }
        Ok(true)
    }

    /// Of the items that belong at `start`, those after the list's end, and the condition that the list is still the
    /// same. `None` if it has other items there.
    async fn missing_items<'a>(
        &self,
        target: &Target,
        start: usize,
        items: &'a [Bytes],
    ) -> Result<Option<(&'a [Bytes], Option<Condition>)>, Error> {
        let range = CasRequest::new(CasOp::List(ListOp::Range {
            start: start as i64,
            stop: (start + items.len()) as i64 - 1,
        }));
        let decision: Decision = match target.on_key(&self.key, range.into(), None).await {
            // The part's own items were read in one response, so these are others.
            Err(error) if error.code == Code::TooLarge => return Ok(None),
            decision => decision?,
        };
        let unchanged = decision
            .etag
            .clone()
            .map_or(Condition::Absent, Condition::etag);
        let missing = items.strip_prefix(&content::list_items(decision)[..]);
        Ok(missing.map(|missing| (missing, Some(unchanged))))
    }

    /// Writes the elements that are absent and have not expired, and tells whether there were any.
    async fn write_elements(
        &self,
        target: &Target,
        elements: Vec<(Bytes, Vec<Sibling>)>,
        lifetime: Option<Ttl>,
    ) -> Result<bool, Error> {
        let present = self.find_present(target, &elements).await?;
        let mut has_completed = false;
        let mut plain = Vec::new();
        let mut one_by_one = Vec::new();
        for (name, mut siblings) in elements {
            siblings.retain(|sibling| !has_expired(sibling.expires, target.clock));
            match siblings.len() {
                2.. if present.contains(&name) => {
                    let written = target.first_of(&self.key, Some(&name), &siblings).await?;
                    let kept = written.map_or(siblings.len(), |it| it.len());
                    has_completed |= kept < siblings.len();
                    self.put_siblings(target, &name, siblings, kept, None, lifetime)
                        .await?;
                }
                _ if present.contains(&name) => {}
                0 => {}
                1 if siblings[0].time.is_none() => plain.push((name, siblings.remove(0))),
                _ => one_by_one.push((name, siblings)),
            }
        }
        let has_any = has_completed || !plain.is_empty() || !one_by_one.is_empty();

        // Elements with the same expiry can share a request.
        plain.sort_by_key(|(_, only)| only.expires);
        for batch in
            content::element_batches(&plain, |(name, only)| name.len() + only.value.bytes.len())
        {
            let ttl = self.element_ttl(target, batch.expires);
            let change = KeyOp::Change {
                of: self.holds,
                elements: batch.elements,
                lifetime,
            };
            target.on_key::<Written>(&self.key, change, ttl).await?;
        }
        let write = async |(field, siblings)| {
            self.write_siblings(target, &field, siblings, lifetime)
                .await
        };
        let mut fields = one_by_one.into_iter();
        // The first creates the map.
        if let Some(first) = fields.next() {
            write(first).await?;
        }
        let rest = stream::iter(fields)
            .map(write)
            .buffer_unordered(FIELDS_AT_ONCE);
        rest.try_collect::<()>().await?;
        Ok(has_any)
    }

    fn element_ttl(&self, target: &Target, own: Option<SystemTime>) -> Option<Ttl> {
        target.element_ttl(own.into_iter().chain(self.elements_end).min())
    }

    /// Puts with the same causal context are concurrent, and so become siblings again.
    async fn write_siblings(
        &self,
        target: &Target,
        field: &Bytes,
        siblings: Vec<Sibling>,
        lifetime: Option<Ttl>,
    ) -> Result<(), Error> {
        let Read { context, .. } = target.on_field(&self.key, Some(field), PROBE, None).await?;
        self.put_siblings(target, field, siblings, 0, Some(context), lifetime)
            .await
    }

    /// Puts all but the first `kept`. With no context, they join the versions that are there.
    async fn put_siblings(
        &self,
        target: &Target,
        field: &Bytes,
        siblings: Vec<Sibling>,
        kept: usize,
        context: Option<Context>,
        lifetime: Option<Ttl>,
    ) -> Result<(), Error> {
        let newest_sibling = newest_of_several(&siblings);
        for Sibling {
            value,
            expires,
            time,
        } in siblings.into_iter().skip(kept)
        {
            let ttl = self.element_ttl(target, expires);
            let context = context.clone();
            if time.is_some() || context.is_none() {
                let put = RestoredPut {
                    value,
                    context,
                    time,
                    newest_sibling,
                    lifetime,
                };
                target
                    .on_field::<Written>(&self.key, Some(field), put.into(), ttl)
                    .await?;
                continue;
            }
            let element = Element {
                name: field.clone(),
                value: Some(value),
                context,
            };
            let put = KeyOp::Change {
                of: self.holds,
                elements: vec![element],
                lifetime,
            };
            target.on_key::<Written>(&self.key, put, ttl).await?;
        }
        Ok(())
    }

    /// The names among `elements` that the collection already has.
    async fn find_present(
        &self,
        target: &Target,
        elements: &[(Bytes, Vec<Sibling>)],
    ) -> Result<BTreeSet<Bytes>, Error> {
        let mut present = BTreeSet::new();
        if self.is_new {
            return Ok(present);
        }

        let mut probes = stream::iter(elements)
            .map(async |(name, _)| Ok::<_, Error>((name, self.contains(target, name).await?)))
            .buffer_unordered(FIELDS_AT_ONCE);
        while let Some((name, is_present)) = probes.try_next().await? {
            if is_present {
                present.insert(name.clone());
            }
        }
        Ok(present)
    }

    async fn contains(&self, target: &Target, name: &Bytes) -> Result<bool, Error> {
        let read: Read = if self.holds == Type::Map {
            target.on_field(&self.key, Some(name), PROBE, None).await?
        } else {
            let member = name.clone();
            target
                .on_key(&self.key, KeyOp::Contains { member }, None)
                .await?
        };
        Ok(!read.entries.is_empty())
    }
}
