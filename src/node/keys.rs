//! Hands a request about one key, or each of a batch, to the type that does its job.

use std::collections::BTreeMap;
use std::sync::atomic::{AtomicUsize, Ordering::Relaxed};

use futures_util::{StreamExt, stream};

use super::locate::locate;
use crate::protocol::{
    BatchOp, CasOp, CasRequest, Condition, KeyOp, MAX_ITEMS, Outcome, Response, Ttl, Type,
    not_for_large_values,
};
use crate::types::{
    AnyType, Collection, Conditional, Counter, Key, Scope, ValueHistory, Values, add_history,
    count_elements, put_restored, read_chunk, run_upload_op, send_block, touch,
};
use crate::{Code, Error};

/// How many keys of a batch are worked on at once: enough that each message to a replica, and each
/// of its syncs, is shared by many.
pub(super) const KEYS_AT_ONCE: usize = 256;
/// Once the gets of a batch have read this many bytes, its remaining ones are refused.
const MAX_BATCH_READ: usize = 32 << 20;

/// Runs one operation on a key, or on a field of its map.
pub(super) async fn run_key_op(
    scope: &Scope<'_>,
    key: &[u8],
    field: Option<&[u8]>,
    op: KeyOp,
    ttl: Option<Ttl>,
) -> Result<Response, Error> {
    let key = Key::new(scope, key)?;
    let values = Values::new(&key);
    // All operations but a get are boxed, so that the future of a get stays small.
    match op {
        KeyOp::Get => values.get(field).await.map(Response::Read),
        KeyOp::Put { value, context } => {
            let put = Box::pin(values.set(field, Some(value), context, ttl));
            put.await.map(Response::Written)
        }
        KeyOp::Delete { context } => {
            let delete = Box::pin(values.set(field, None, context, ttl));
            delete.await.map(Response::Written)
        }
        KeyOp::Replace { value } if field.is_none() => {
            let existed = Box::pin(AnyType::new(&key).replace(value, ttl)).await;
            let existed = existed.map_err(|error| key.flag_partial_write(error))?;
            Ok(Response::Count(existed.into()))
        }
        op => Box::pin(run_rarer_op(&key, field, op, ttl))
            .await
            .map_err(|error| key.flag_partial_write(error)),
    }
}

/// Runs a batch, and returns an outcome for each operation. The operations on one key run in their
/// order, and those on different keys at once.
pub(super) async fn run_batch(
    scope: &Scope<'_>,
    ops: Vec<BatchOp>,
    ttl: Option<Ttl>,
) -> Result<Vec<Outcome>, Error> {
    let mut ops_by_key = BTreeMap::<_, Vec<_>>::new();
    for (index, op) in ops.into_iter().enumerate() {
        ops_by_key
            .entry(op.key.clone())
            .or_default()
            .push((index, op));
    }

    let bytes_read = &AtomicUsize::new(0);
    let run_in_order = |ops: Vec<(usize, BatchOp)>| async move {
        let mut outcomes = Vec::with_capacity(ops.len());
        for (index, op) in ops {
            let result = run_batch_op(scope, op, ttl, bytes_read).await;
            outcomes.push((index, Outcome::from(result)));
        }
        outcomes
    };
    let outcomes = stream::iter(ops_by_key.into_values())
        .map(run_in_order)
        .buffer_unordered(KEYS_AT_ONCE)
        .concat();
    let mut outcomes = if scope.view().level.is_first() {
        outcomes.await
    } else {
        scope.coordinator().cluster().bundling(outcomes).await
    };

    outcomes.sort_unstable_by_key(|(index, _)| *index);
    Ok(outcomes.into_iter().map(|(_, outcome)| outcome).collect())
}

/// The operations that may take a field, other than a get, put or delete.
async fn run_rarer_op(
    key: &Key<'_>,
    field: Option<&[u8]>,
    op: KeyOp,
    ttl: Option<Ttl>,
) -> Result<Response, Error> {
    Ok(match op {
        KeyOp::Touch { ttl } => Response::Written(touch(key, field, ttl).await?),
        KeyOp::GetPart { offset, length } => {
            let read = Values::new(key).get(field).await?;
            Response::Read(read.slice(offset, length))
        }
        KeyOp::GetAt { time } => Response::Read(ValueHistory::new(key).get_at(field, time).await?),
        KeyOp::History { selection } => {
            Response::Page(ValueHistory::new(key).list(field, &selection).await?)
        }
        KeyOp::PutRestored(put) => Response::Written(put_restored(key, field, *put, ttl).await?),
        KeyOp::AddHistory { after, versions } => {
            Response::Count(add_history(key, field, &after, versions).await? as i64)
        }
        KeyOp::Conditional(request) if request.is_block() && field.is_none() => {
            Response::Decision(send_block(key, *request).await?)
        }
        KeyOp::Conditional(request) => {
            let conditional = Conditional::new(key);
            Response::Decision(match field {
                Some(field) => {
                    conditional
                        .apply_to_element(Type::Map, field, *request, ttl)
                        .await?
                }
                None => conditional.apply(*request, ttl).await?,
            })
        }
        KeyOp::Describe => Response::Summary(AnyType::new(key).describe(field).await?),
        KeyOp::Expire { ttl } => {
            Response::Count(AnyType::new(key).set_expiry(field, ttl).await?.into())
        }
        op if field.is_none() => run_whole_key_op(key, op, ttl).await?,
        _ => {
            return Err(Error::new(
                Code::BadRequest,
                "this operation is on a whole key, and takes no field",
            ));
        }
    })
}

/// The operations that take no field.
async fn run_whole_key_op(key: &Key<'_>, op: KeyOp, ttl: Option<Ttl>) -> Result<Response, Error> {
    Ok(match op {
        KeyOp::List { of, selection } => {
            Response::Page(Collection::new(key, of).list(&selection).await?)
        }
        KeyOp::Change {
            of,
            elements,
            lifetime,
        } => Response::Written(
            Collection::new(key, of)
                .change(elements, ttl, lifetime)
                .await?,
        ),
        KeyOp::Clear { of } => Response::Written(Collection::new(key, of).clear().await?),
        KeyOp::Contains { member } => {
            Response::Read(Collection::new(key, Type::Set).get(&member).await?)
        }
        KeyOp::Add { by } => Response::Count(Counter::new(key).add(by, ttl).await?),
        KeyOp::Count => Response::Count(Counter::new(key).get().await?),
        KeyOp::Claim { member } => claim(key, &member, Vec::new()).await?,
        KeyOp::ClaimVersion { member, etag } => {
            claim(key, &member, vec![Condition::etag(etag)]).await?
        }
        KeyOp::DescribeEnd => Response::Summary(AnyType::new(key).describe_end().await?),
        KeyOp::Assign { of, elements } => {
            let existed = AnyType::new(key)
                .replace_elements(of, elements, ttl)
                .await?;
            Response::Count(existed as i64)
        }
        KeyOp::Length { of } => Response::Count(count_elements(key, of).await? as i64),
        KeyOp::Watch | KeyOp::DropExpired { .. } => {
            return Err(Error::needs_transactions("to watch a key"));
        }
        KeyOp::Upload(op) => run_upload_op(key, *op).await?,
        KeyOp::GetChunk { upload, index } => Response::Chunk(read_chunk(key, upload, index).await?),
        KeyOp::Locate => Response::Location(locate(key).await?),
        // The callers have taken these.
        KeyOp::Get
        | KeyOp::Put { .. }
        | KeyOp::Delete { .. }
        | KeyOp::Replace { .. }
        | KeyOp::Touch { .. }
        | KeyOp::GetPart { .. }
        | KeyOp::GetAt { .. }
        | KeyOp::History { .. }
        | KeyOp::PutRestored(_)
        | KeyOp::AddHistory { .. }
        | KeyOp::Conditional(_)
        | KeyOp::Expire { .. }
        | KeyOp::Describe => return Err(Error::new(Code::Internal, "misrouted")),
    })
}

async fn claim(
    key: &Key<'_>,
    member: &[u8],
    conditions: Vec<Condition>,
) -> Result<Response, Error> {
    let remove = CasRequest {
        conditions,
        ..CasRequest::lenient(CasOp::Delete(Type::Value))
    };
    let conditional = Conditional::new(key);
    let decision = conditional.apply_to_element(Type::Set, member, remove, None);
    decision.await.map(Response::Decision)
}

pub(super) fn check_batch(ops: &mut [BatchOp]) -> Result<(), Error> {
    let count = ops.len();
    if count > MAX_ITEMS {
        let detail = format!("a batch has at most {MAX_ITEMS} operations, not {count}");
        return Err(Error::new(Code::TooLarge, detail));
    }

    let is_allowed = |op: &BatchOp| {
        matches!(
            op.op,
            KeyOp::Get
                | KeyOp::GetPart { .. }
                | KeyOp::Put { .. }
                | KeyOp::PutRestored(_)
                | KeyOp::Delete { .. }
        )
    };
    if !ops.iter().all(is_allowed) {
        return Err(Error::new(
            Code::BadRequest,
            "a batch takes only gets, puts and deletes",
        ));
    }
    if ops.iter_mut().any(|it| it.op.writes_large_value()) {
        return Err(not_for_large_values());
    }
    Ok(())
}

/// `bytes_read` counts what all gets of the batch have read so far.
async fn run_batch_op(
    scope: &Scope<'_>,
    BatchOp { key, op, ttl }: BatchOp,
    batch_ttl: Option<Ttl>,
    bytes_read: &AtomicUsize,
) -> Result<Response, Error> {
    if !op.is_write() {
        check_batch_read(bytes_read.load(Relaxed))?;
    }

    let response = run_key_op(scope, &key, None, op, ttl.or(batch_ttl)).await?;
    if let Response::Read(read) = &response {
        let bytes = read
            .entries
            .iter()
            .map(|entry| entry.value.bytes.len())
            .sum();
        // Many gets run at once, and all of them may have passed the first check.
        check_batch_read(bytes_read.fetch_add(bytes, Relaxed))?;
    }
    Ok(response)
}

fn check_batch_read(bytes_read: usize) -> Result<(), Error> {
    if bytes_read > MAX_BATCH_READ {
        return Err(Error::new(
            Code::TooLarge,
            "the batch has read over 32 MiB; ask for this key again",
        ));
    }
    Ok(())
}
