//! Writes parts into a namespace: where nothing lives now, or in place of what does.

use std::collections::BTreeSet;
use std::time::SystemTime;

use bytes::Bytes;
use futures_util::{StreamExt, TryStreamExt, stream};

use super::part::{Content, Part, Stored, ttl_of};
use super::{is_passing, patiently};
use crate::protocol::{
    BatchOp, CasOp, CasRequest, Decision, Element, KeyOp, ListOp, Outcome, Request, Response, Rule,
    SortedOp, Summary, portions,
};
use crate::{Client, Code, Error, Read, Ttl, Type, Value};

const GATHERED_PARTS: usize = 2000;
const GATHERED_BYTES: usize = 4 << 20;
const COLLECTIONS_AT_ONCE: usize = 32;
/// A read that tells only whether there is a value, and its context.
const PROBE: KeyOp = KeyOp::GetPart {
    offset: 0,
    length: 0,
};

pub(super) struct Writer {
    client: Client,
    overwrites: bool,
    /// For what has no expiry of its own. `None` leaves that to the namespace.
    ttl: Option<Ttl>,
    parts: Vec<Part>,
    weight: usize,
    /// The last collection, which the next parts may continue.
    open: Option<Open>,
    /// The parts that changed something, and those that did not.
    pub written: u64,
    pub skipped: u64,
}

#[derive(Clone)]
struct Open {
    key: Bytes,
    holds: Type,
    /// It had nothing when its first part came.
    is_fresh: bool,
}

impl Writer {
    pub fn new(client: Client, overwrites: bool, ttl: Option<Ttl>) -> Self {
        Self {
            client,
            overwrites,
            ttl,
            parts: Vec::new(),
            weight: 0,
            open: None,
            written: 0,
            skipped: 0,
        }
    }

    pub async fn add(&mut self, part: Part) -> Result<(), Error> {
        if self.parts.len() >= GATHERED_PARTS || self.weight + part.weight() > GATHERED_BYTES {
            self.flush().await?;
        }
        self.weight += part.weight();
        self.parts.push(part);
        Ok(())
    }

    pub async fn flush(&mut self) -> Result<(), Error> {
        let (parts, total) = (std::mem::take(&mut self.parts), self.weight);
        let (count, (values, others)): (_, (Vec<_>, Vec<_>)) = (
            parts.len() as u64,
            parts
                .into_iter()
                .partition(|part| part.content.holds() == Type::Value),
        );
        let mut written = self.write_values(values).await?;
        let keys = stream::iter(others.chunk_by(|a, b| a.key == b.key))
            .map(|parts| self.write_collection(parts));
        let done: Vec<_> = keys.buffered(COLLECTIONS_AT_ONCE).try_collect().await?;
        for (count, open) in done {
            (written, self.open) = (written + count, open);
        }
        (self.written, self.skipped, self.weight) = (
            self.written + written,
            self.skipped + count - written,
            self.weight - total,
        );
        Ok(())
    }

    /// Each put has the context of the read before it, so one that a client makes in between is kept too.
    async fn write_values(&self, parts: Vec<Part>) -> Result<u64, Error> {
        let probes = parts.iter().map(|part| BatchOp {
            key: part.key.clone(),
            op: PROBE,
            ttl: None,
        });
        let (mut puts, mut written) = (Vec::new(), 0);
        for (found, Part { key, content, .. }) in
            self.batch(probes.collect()).await?.into_iter().zip(parts)
        {
            let read: Read = match found {
                Err(error) if error.code == Code::WrongType && !self.overwrites => continue,
                Err(error) if error.code == Code::WrongType => {
                    self.ask::<i64>(&key, None, KeyOp::Replace { value: None }, None)
                        .await?;
                    self.ask(&key, None, PROBE, None).await?
                }
                found => found?.try_into()?,
            };
            let Content::Value(mut siblings) = content else {
                continue;
            };
            siblings.retain(|stored| {
                is_live(stored.expires) && (self.overwrites || read.entries.is_empty())
            });
            written += u64::from(!siblings.is_empty());
            let put = |Stored { value, expires }| BatchOp {
                key: key.clone(),
                op: KeyOp::Put {
                    value,
                    context: Some(read.context.clone()),
                },
                ttl: self.ttl_for(expires),
            };
            puts.extend(siblings.into_iter().map(put));
        }
        for some in portions(&puts, |put| {
            if let KeyOp::Put { value, .. } = &put.op {
                value.bytes.len()
            } else {
                0
            }
        }) {
            self.batch(some.to_vec())
                .await?
                .into_iter()
                .try_for_each(|outcome| outcome.map(drop))?;
        }
        Ok(written)
    }

    async fn write_collection(&self, parts: &[Part]) -> Result<(u64, Option<Open>), Error> {
        let (mut written, mut open) = (0, self.open.clone());
        for Part {
            key,
            expires,
            content,
        } in parts.iter().filter(|part| is_live(part.expires))
        {
            let holds = content.holds();
            let is_fresh = match open
                .take()
                .filter(|open| (&open.key, open.holds) == (key, holds))
            {
                Some(open) => open.is_fresh,
                None if self.overwrites => self
                    .ask::<i64>(key, None, KeyOp::Replace { value: None }, None)
                    .await
                    .map(|_| true)?,
                None => self
                    .ask::<Summary>(key, None, KeyOp::Describe, None)
                    .await?
                    .holds
                    .is_none(),
            };
            open = Some(Open {
                key: key.clone(),
                holds,
                is_fresh,
            });
            match self.write_content(key, content, is_fresh).await {
                Err(error) if error.code == Code::WrongType && !is_fresh => {}
                changed => written += u64::from(changed?),
            }
            if let Some(ttl @ (Ttl::Until(_) | Ttl::For(_))) =
                self.ttl_for(*expires).filter(|_| is_fresh)
            {
                self.ask::<i64>(key, None, KeyOp::Expire { ttl }, None)
                    .await?;
            }
        }
        Ok((written, open))
    }

    /// Tells whether that changed anything.
    async fn write_content(
        &self,
        key: &Bytes,
        content: &Content,
        is_fresh: bool,
    ) -> Result<bool, Error> {
        let (mut changed, lasting) = (false, self.ttl.map(|_| Ttl::Forever));
        match content {
            Content::Value(_) | Content::Counter(_) | Content::List(_) if !is_fresh => {}
            Content::Value(_) => {}
            Content::Counter(by) => {
                changed = self
                    .ask::<i64>(key, None, KeyOp::Add { by: *by }, lasting)
                    .await
                    .map(|_| true)?
            }
            Content::List(items) => {
                for items in portions(items, Bytes::len) {
                    let push = CasRequest::new(CasOp::List(ListOp::Push {
                        front: false,
                        items: items.to_vec(),
                    }));
                    changed = self
                        .ask::<Decision>(key, None, push.into(), lasting)
                        .await?
                        .met;
                }
            }
            Content::SortedSet(members) => {
                for members in portions(members, |member| member.0.len()) {
                    let add = SortedOp::Add {
                        members: members.to_vec(),
                        rule: Rule {
                            only_new: true,
                            ..Rule::default()
                        },
                    };
                    changed |= self
                        .ask::<Decision>(
                            key,
                            None,
                            CasRequest::new(CasOp::Sorted(add)).into(),
                            lasting.filter(|_| is_fresh),
                        )
                        .await?
                        .number
                        > Some(0);
                }
            }
            Content::Map(fields) => {
                changed = self
                    .write_elements(key, Type::Map, fields.clone(), is_fresh)
                    .await?
            }
            Content::Set(members) => {
                let members = members.iter().map(|(name, expires)| {
                    (
                        name.clone(),
                        vec![Stored {
                            value: Value::default(),
                            expires: *expires,
                        }],
                    )
                });
                changed = self
                    .write_elements(key, Type::Set, members.collect(), is_fresh)
                    .await?;
            }
        }
        Ok(changed)
    }

    async fn write_elements(
        &self,
        key: &Bytes,
        of: Type,
        mut elements: Vec<(Bytes, Vec<Stored>)>,
        is_fresh: bool,
    ) -> Result<bool, Error> {
        let looks = elements
            .iter()
            .filter(|_| !is_fresh)
            .map(async |(name, _)| {
                let read: Read = match of {
                    Type::Map => self.ask(key, Some(name), PROBE, None).await?,
                    _ => {
                        self.ask(
                            key,
                            None,
                            KeyOp::Contains {
                                member: name.clone(),
                            },
                            None,
                        )
                        .await?
                    }
                };
                Ok::<_, Error>((!read.entries.is_empty()).then(|| name.clone()))
            });
        let there: BTreeSet<_> = stream::iter(looks)
            .buffer_unordered(8)
            .try_collect()
            .await?;
        elements.retain_mut(|(name, siblings)| {
            siblings.retain(|stored| is_live(stored.expires));
            !siblings.is_empty() && !there.contains(&Some(name.clone()))
        });
        let ttl = |stored: &Stored| {
            stored
                .expires
                .map(Ttl::Until)
                .or(self.ttl.map(|_| Ttl::Forever))
        };
        let (mut single, several): (Vec<_>, Vec<_>) = elements
            .into_iter()
            .partition(|(_, siblings)| siblings.len() == 1);
        single.sort_by_key(|(_, only)| only[0].expires);
        for alike in single
            .chunk_by(|a, b| a.1[0].expires == b.1[0].expires)
            .flat_map(|alike| {
                portions(alike, |(name, only)| name.len() + only[0].value.bytes.len())
            })
        {
            let elements = alike.iter().map(|(name, only)| Element {
                name: name.clone(),
                value: Some(only[0].value.clone()),
                context: None,
            });
            self.ask::<crate::Written>(
                key,
                None,
                KeyOp::Change {
                    of,
                    elements: elements.collect(),
                    lifetime: None,
                },
                ttl(&alike[0].1[0]),
            )
            .await?;
        }
        for (name, siblings) in &several {
            let Read { context, .. } = self.ask(key, Some(name), PROBE, None).await?;
            for stored in siblings {
                self.ask::<crate::Written>(
                    key,
                    Some(name),
                    KeyOp::Put {
                        value: stored.value.clone(),
                        context: Some(context.clone()),
                    },
                    ttl(stored),
                )
                .await?;
            }
        }
        Ok(!(single.is_empty() && several.is_empty()))
    }

    async fn batch(&self, ops: Vec<BatchOp>) -> Result<Vec<Result<Response, Error>>, Error> {
        if ops.is_empty() {
            return Ok(Vec::new());
        }
        let (namespace, options) = self.client.scope();
        let request = Request::Batch {
            namespace,
            ops: ops.clone(),
            options,
        };
        let outcomes: Vec<Outcome> =
            patiently(async || self.client.ask(request.clone()).await).await?;
        let mut results = Vec::new();
        for (outcome, BatchOp { key, op, ttl }) in outcomes.into_iter().zip(ops) {
            results.push(match outcome.into_result() {
                Err(error) if is_passing(&error) && op.is_write() => {
                    self.ask(&key, None, op, ttl).await.map(Response::Written)
                }
                Err(error) if is_passing(&error) => {
                    self.ask(&key, None, op, ttl).await.map(Response::Read)
                }
                result => result,
            });
        }
        Ok(results)
    }

    async fn ask<T: TryFrom<Response, Error = Error>>(
        &self,
        key: &Bytes,
        field: Option<&Bytes>,
        op: KeyOp,
        ttl: Option<Ttl>,
    ) -> Result<T, Error> {
        let client = ttl.map_or_else(|| self.client.clone(), |ttl| self.client.with_ttl(ttl));
        patiently(async || {
            client
                .on_key(key, field.map(|field| &field[..]), op.clone())
                .await
        })
        .await
    }

    fn ttl_for(&self, expires: Option<SystemTime>) -> Option<Ttl> {
        expires.map(|_| ttl_of(expires)).or(self.ttl)
    }
}

#[expect(
    clippy::disallowed_methods,
    reason = "a command lies outside the simulator"
)]
fn is_live(expires: Option<SystemTime>) -> bool {
    expires.is_none_or(|expires| expires > SystemTime::now())
}
