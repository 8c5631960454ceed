//! Carries out one request about a key, or a batch of them.

use std::collections::BTreeMap;
use std::sync::atomic::{AtomicUsize, Ordering::Relaxed};

use futures_util::{StreamExt, stream};

use super::Core;
use crate::protocol::{
    BatchOp, CasOp, CasRequest, HeldVersion, KeyOp, Location, MAX_ITEMS, Outcome, Quorum, Read,
    ReplicaStatus, Response, Ttl, Type,
};
use crate::ring::NodeId;
use crate::transport::ReadMode;
use crate::types::{Key, Scope, etag};
use crate::version::{Record, Role};
use crate::{Code, Error};

/// Enough that each packet to a replica, and each of its syncs, is shared by many.
pub(super) const KEYS_AT_ONCE: usize = 256;
/// Once the gets of a batch have read this much, its remaining ones are refused.
const MAX_BATCH_READ: usize = 32 << 20;

impl Core {
    pub(super) async fn carry_out(
        &self,
        scope: &Scope<'_>,
        key: &[u8],
        field: Option<&[u8]>,
        op: KeyOp,
        ttl: Option<Ttl>,
    ) -> Result<Response, Error> {
        let key = Key::new(scope, key)?;
        // The others are boxed, so that the future of a get stays small.
        let (value, context) = match op {
            KeyOp::Get => return key.get(field).await.map(Response::Read),
            KeyOp::Put { value, context } => (Some(value), context),
            KeyOp::Delete { context } => (None, context),
            KeyOp::Replace { value } if field.is_none() => {
                return Ok(Response::Count(
                    Box::pin(key.replace(value, ttl)).await?.into(),
                ));
            }
            op => return Box::pin(self.carry_out_other(&key, field, op, ttl)).await,
        };
        Box::pin(key.set(field, value, context, ttl))
            .await
            .map(Response::Written)
    }

    async fn carry_out_other(
        &self,
        key: &Key<'_>,
        field: Option<&[u8]>,
        op: KeyOp,
        ttl: Option<Ttl>,
    ) -> Result<Response, Error> {
        match op {
            KeyOp::Touch { ttl } => key.touch(field, ttl).await.map(Response::Written),
            KeyOp::GetPart { offset, length } => {
                Ok(Response::Read(part(key.get(field).await?, offset, length)))
            }
            KeyOp::GetAt { time } => key.get_at(field, time).await.map(Response::Read),
            KeyOp::History { selection } => {
                key.history(field, &selection).await.map(Response::Page)
            }
            KeyOp::Conditional(step) => key
                .apply(field.map(|field| (Role::Map, field)), *step, ttl)
                .await
                .map(Response::Decision),
            KeyOp::Describe => key.describe(field).await.map(Response::Summary),
            _ if field.is_some() => Err(Error::new(
                Code::BadRequest,
                "this operation is on a whole key, and takes no field",
            )),
            KeyOp::List { of, selection } => key.list(of, &selection).await.map(Response::Page),
            KeyOp::Change {
                of,
                elements,
                lifetime,
            } => key
                .change(of, elements, ttl, lifetime)
                .await
                .map(Response::Written),
            KeyOp::Clear { of } => key.clear(of).await.map(Response::Written),
            KeyOp::Contains { member } => key.contains(&member).await.map(Response::Read),
            KeyOp::Add { by } => key.add(by, ttl).await.map(Response::Count),
            KeyOp::Count => key.count().await.map(Response::Count),
            KeyOp::Claim { member } => key
                .apply(
                    Some((Role::Set, &member)),
                    CasRequest::lenient(CasOp::Delete(Type::Value)),
                    None,
                )
                .await
                .map(Response::Decision),
            KeyOp::Expire { ttl } => Ok(Response::Count(key.expire_in(ttl).await?.into())),
            KeyOp::Assign { of, elements } => {
                Ok(Response::Count(key.assign(of, elements, ttl).await? as i64))
            }
            KeyOp::Locate => self.locate(key).await.map(Response::Location),
            KeyOp::Get | KeyOp::Put { .. } | KeyOp::Delete { .. } | KeyOp::Replace { .. } => {
                Err(Error::new(Code::Internal, "misrouted"))
            }
        }
    }

    /// The operations on one key run in their order, and different keys at once.
    pub(super) async fn batch(
        &self,
        scope: &Scope<'_>,
        ops: Vec<BatchOp>,
        ttl: Option<Ttl>,
    ) -> Result<Vec<Outcome>, Error> {
        if ops.len() > MAX_ITEMS {
            let detail = format!(
                "a batch has at most {MAX_ITEMS} operations, not {}",
                ops.len()
            );
            return Err(Error::new(Code::TooLarge, detail));
        }
        if !ops.iter().all(|op| {
            matches!(
                op.op,
                KeyOp::Get | KeyOp::GetPart { .. } | KeyOp::Put { .. } | KeyOp::Delete { .. }
            )
        }) {
            return Err(Error::new(
                Code::BadRequest,
                "a batch takes only gets, puts and deletes",
            ));
        }
        let (mut by_key, bytes_read) = (BTreeMap::<_, Vec<_>>::new(), &AtomicUsize::new(0));
        ops.into_iter()
            .enumerate()
            .for_each(|(index, op)| by_key.entry(op.key.clone()).or_default().push((index, op)));
        let in_turn = |ops: Vec<(usize, BatchOp)>| async move {
            let mut outcomes = Vec::with_capacity(ops.len());
            for (index, BatchOp { key, op, ttl: own }) in ops {
                let outcome = match op {
                    KeyOp::Get if bytes_read.load(Relaxed) > MAX_BATCH_READ => Err(Error::new(
                        Code::TooLarge,
                        "the batch has read over 32 MiB; ask for this key again",
                    )),
                    op => self.carry_out(scope, &key, None, op, own.or(ttl)).await,
                };
                if let Ok(Response::Read(read)) = &outcome {
                    bytes_read.fetch_add(
                        read.entries
                            .iter()
                            .map(|entry| entry.value.bytes.len())
                            .sum(),
                        Relaxed,
                    );
                }
                outcomes.push((index, Outcome::from(outcome)));
            }
            outcomes
        };
        let mut outcomes = stream::iter(by_key.into_values())
            .map(in_turn)
            .buffer_unordered(KEYS_AT_ONCE)
            .concat()
            .await;
        outcomes.sort_unstable_by_key(|(index, _)| *index);
        Ok(outcomes.into_iter().map(|(_, outcome)| outcome).collect())
    }

    async fn locate(&self, key: &Key<'_>) -> Result<Location, Error> {
        // For each replica that answers, its count of versions and its digest.
        let mut held = BTreeMap::new();
        let copies: BTreeMap<NodeId, Option<(usize, u64)>> = if key.is_in_memory() {
            let peeks = key
                .in_memory()
                .peek(Quorum::Count(1), ReadMode::MetadataOnly, |_, _| false)
                .await?
                .into_iter();
            peeks
                .map(|(replica, peek)| {
                    (
                        replica,
                        peek.item.map(|item| (item.payload.iter().len(), item.id)),
                    )
                })
                .collect()
        } else {
            let records = self
                .keyspace
                .coordinator
                .copies(&key.view, key.shard, &key.head, key.deadline)
                .await
                .into_iter();
            let records =
                records.inspect(|(replica, record)| _ = held.insert(*replica, previews(record)));
            records
                .map(|(replica, r)| {
                    (
                        replica,
                        (!r.is_empty()).then(|| {
                            (
                                r.versions()
                                    .iter()
                                    .filter(|v| v.role() != Role::Proposal)
                                    .count(),
                                r.digest(&key.head),
                            )
                        }),
                    )
                })
                .collect()
        };
        let replicas = key
            .view
            .replicas(key.shard)
            .into_iter()
            .flat_map(|replicas| replicas.all())
            .map(|replica| {
                let copy = copies.get(&replica).copied().flatten();
                ReplicaStatus {
                    name: key.view.name_of(replica),
                    alive: copies.contains_key(&replica),
                    versions: copy.map_or(0, |(versions, _)| versions as u32),
                    held: held.remove(&replica).unwrap_or_default(),
                    digest: copy.map(|(_, digest)| format!("{digest:016x}")),
                }
            });
        Ok(Location {
            partition: key.shard.partition.0.into(),
            replicas: replicas.collect(),
        })
    }
}

fn part(mut read: Read, offset: u64, length: u64) -> Read {
    for bytes in read.entries.iter_mut().map(|entry| &mut entry.value.bytes) {
        let [start, end] =
            [offset, offset.saturating_add(length)].map(|at| at.min(bytes.len() as u64) as usize);
        // A copy, so that a short part does not keep a long value in memory.
        *bytes = bytes::Bytes::copy_from_slice(&bytes[start..end]);
    }
    read
}

fn previews(record: &Record) -> Vec<HeldVersion> {
    let values = record
        .versions()
        .iter()
        .filter(|version| version.role() == Role::Value);
    let held = values.map(|version| {
        let bytes = version.payload.decompressed().unwrap_or_default();
        let preview = String::from_utf8_lossy(&bytes[..bytes.len().min(200)]).into_owned();
        HeldVersion {
            etag: etag(version.dot),
            bytes: bytes.len() as u64,
            preview,
        }
    });
    held.collect()
}
