//! Writes the parts of one counter, map, set, list or sorted set.
//!
//! A key that was absent, or is overwritten, gets all of them and their expiry. A key that is kept
//! gets only the elements that it lacks, so an interrupted restore can be run again. A list or a
//! counter has no way to tell what it lacks, and is left alone.

use std::collections::BTreeSet;

use bytes::Bytes;
use futures_util::{StreamExt, TryStreamExt, stream};

use super::part::Part;
use super::target::{PROBE, Target, has_expired};
use crate::api::content::{self, Content, Sibling};
use crate::protocol::{CasRequest, Decision, KeyOp, Rule, Summary};
use crate::{Code, Error, Read, Ttl, Type, Written};

const CONCURRENT_PROBES: usize = 8;

/// A collection whose first part has been written.
#[derive(Clone)]
pub struct OpenCollection {
    key: Bytes,
    holds: Type,
    /// The key held nothing before its first part was written.
    is_new: bool,
}

pub struct CollectionResult {
    /// How many of the parts changed something.
    pub written: u64,
    pub open: Option<OpenCollection>,
}

/// Writes consecutive parts of one key. They may continue the collection that is `open`.
pub async fn write_collection(
    target: &Target,
    parts: &[Part],
    mut open: Option<OpenCollection>,
) -> Result<CollectionResult, Error> {
    let mut written = 0;
    for part in parts.iter().filter(|part| !has_expired(part.expires)) {
        let collection = match open {
            Some(open) if open.key == part.key && open.holds == part.content.holds() => open,
            _ => OpenCollection::begin(target, part).await?,
        };

        match collection.write(target, &part.content).await {
            // A key that is kept may have another type than the part.
            Err(error) if error.code == Code::WrongType && !collection.is_new => {}
            has_changed => written += u64::from(has_changed?),
        }
        if collection.is_new
            && let Some(ttl @ (Ttl::Until(_) | Ttl::For(_))) = target.key_ttl(part.expires)
        {
            target
                .on_key::<i64>(&part.key, KeyOp::Expire { ttl }, None)
                .await?;
        }
        open = Some(collection);
    }
    Ok(CollectionResult { written, open })
}

impl OpenCollection {
    async fn begin(target: &Target, part: &Part) -> Result<Self, Error> {
        let is_new = if target.overwrites() {
            target.delete(&part.key).await?;
            true
        } else {
            let summary: Summary = target.on_key(&part.key, KeyOp::Describe, None).await?;
            summary.holds.is_none()
        };
        Ok(Self {
            key: part.key.clone(),
            holds: part.content.holds(),
            is_new,
        })
    }

    /// Tells whether it changed anything.
    async fn write(&self, target: &Target, content: &Content) -> Result<bool, Error> {
        let key = &self.key;
        let ttl = target.element_ttl(None).filter(|_| self.is_new);
        let mut has_changed = false;
        match content {
            Content::Value(_) => unreachable!("values are written in batches"),
            Content::Counter(_) | Content::List(_) if !self.is_new => {}
            Content::Counter(count) => {
                target
                    .on_key::<i64>(key, KeyOp::Add { by: *count }, ttl)
                    .await?;
                has_changed = true;
            }
            Content::List(items) => {
                for push in content::list_pushes(items) {
                    let decision: Decision = target
                        .on_key(key, CasRequest::new(push).into(), ttl)
                        .await?;
                    has_changed = decision.met;
                }
            }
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
            Content::Map(_) | Content::Set(_) => {
                has_changed = self
                    .write_elements(target, content.clone().into_elements())
                    .await?;
            }
        }
        Ok(has_changed)
    }

    /// Writes the elements that are absent and have not expired, and tells whether there were any.
    async fn write_elements(
        &self,
        target: &Target,
        elements: Vec<(Bytes, Vec<Sibling>)>,
    ) -> Result<bool, Error> {
        let present = self.find_present(target, &elements).await?;
        let mut plain = Vec::new();
        let mut with_siblings = Vec::new();
        for (name, mut siblings) in elements {
            siblings.retain(|sibling| !has_expired(sibling.expires));
            match siblings.len() {
                _ if present.contains(&name) => {}
                0 => {}
                1 => plain.push((name, siblings.remove(0))),
                _ => with_siblings.push((name, siblings)),
            }
        }
        let has_any = !plain.is_empty() || !with_siblings.is_empty();

        // Elements with the same expiry can share a request.
        plain.sort_by_key(|(_, only)| only.expires);
        for batch in
            content::element_batches(&plain, |(name, only)| name.len() + only.value.bytes.len())
        {
            let ttl = target.element_ttl(batch.expires);
            let change = KeyOp::Change {
                of: self.holds,
                elements: batch.elements,
                lifetime: None,
            };
            target.on_key::<Written>(&self.key, change, ttl).await?;
        }
        for (field, siblings) in with_siblings {
            self.write_siblings(target, &field, siblings).await?;
        }
        Ok(has_any)
    }

    /// Puts with the same causal context are concurrent, and so become siblings again.
    async fn write_siblings(
        &self,
        target: &Target,
        field: &[u8],
        siblings: Vec<Sibling>,
    ) -> Result<(), Error> {
        let Read { context, .. } = target.on_field(&self.key, Some(field), PROBE, None).await?;
        for sibling in siblings {
            let ttl = target.element_ttl(sibling.expires);
            let put = KeyOp::Put {
                value: sibling.value,
                context: Some(context.clone()),
            };
            target
                .on_field::<Written>(&self.key, Some(field), put, ttl)
                .await?;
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
            .buffer_unordered(CONCURRENT_PROBES);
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
