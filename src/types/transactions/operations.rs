//! Applies any operation on one key to a draft. One that fails has changed nothing.

use std::collections::BTreeMap;

use bytes::Bytes;

use super::draft::Draft;
use super::draft_key::DraftKey;
use super::elements::{Elements, role_of};
use super::job::garbled;
use super::values::{ValueRequest, context_of};
use crate::protocol::{
    CasOp, CasRequest, Condition, Context, Decision, Element, KeyOp, KeyState, MAX_VALUE,
    Operation, Read, Response, Summary, Ttl, Type, Value, Written,
};
use crate::types::collections::Collection;
use crate::types::conditional::{NodeCache, TreeRoots, is_tree_op};
use crate::types::key::Key;
use crate::types::limits::check_size;
use crate::version::{Payload, Role, Version, check_overflow};
use crate::{Code, Error};

/// How many expired elements one sweep drops from a collection.
const ELEMENTS_PER_SWEEP: u64 = 1000;

/// A map's field, or a set's member.
type Name<'n> = (Type, &'n Bytes);

pub(super) async fn apply(draft: &Draft, operation: Operation) -> Result<Response, Error> {
    let scope = draft.scope()?;
    let key = Key::new(&scope, &operation.key)?;
    let key = &mut DraftKey::open(draft, &key).await?;
    let Operation { field, op, ttl, .. } = operation;
    let field = field.as_ref().map(|field| (Type::Map, field));

    Ok(match op {
        KeyOp::Get => Response::Read(get(key, field).await?),
        KeyOp::GetPart { offset, length } => {
            Response::Read(get(key, field).await?.slice(offset, length))
        }
        KeyOp::Put { value, context } => {
            let request = write_request(Some(value), context, ttl);
            written(decide(key, field, &request).await?)
        }
        KeyOp::Delete { context } => {
            written(decide(key, field, &write_request(None, context, None)).await?)
        }
        KeyOp::Touch { ttl } => {
            let touch = CasRequest::new(CasOp::Touch(Type::Value, ttl));
            let decision = decide(key, field, &ValueRequest::new(touch, None)).await?;
            if !decision.existed {
                return Err(Error::absent());
            }
            written(decision)
        }
        KeyOp::Conditional(cas) => {
            check_size("value", cas.weight(), MAX_VALUE)?;
            Response::Decision(decide(key, field, &ValueRequest::new(*cas, ttl)).await?)
        }
        KeyOp::Expire { ttl } => {
            let touch = CasRequest::lenient(CasOp::Touch(Type::Value, ttl));
            let decision = decide(key, field, &ValueRequest::new(touch, None)).await?;
            Response::Count(decision.existed.into())
        }
        KeyOp::Describe if field.is_some() => Response::Summary(describe_field(key, field).await?),
        KeyOp::GetAt { .. }
        | KeyOp::History { .. }
        | KeyOp::PutRestored(_)
        | KeyOp::AddHistory { .. } => {
            let detail = "a transactional namespace keeps no history";
            return Err(Error::new(Code::Unsupported, detail));
        }
        op if field.is_none() => Box::pin(apply_to_whole_key(key, op, ttl)).await?,
        _ => {
            return Err(bad_request(
                "this operation is on a whole key, and takes no field",
            ));
        }
    })
}

async fn apply_to_whole_key(
    key: &mut DraftKey<'_>,
    op: KeyOp,
    ttl: Option<Ttl>,
) -> Result<Response, Error> {
    let nodes = &mut NodeCache::default();
    Ok(match op {
        KeyOp::Replace { value } => {
            let request = ValueRequest::new(CasRequest::put_or_delete(value), ttl);
            Response::Count(request.apply_to(key).await?.existed.into())
        }
        KeyOp::Describe => Response::Summary(describe(key, false)?),
        KeyOp::DescribeEnd => Response::Summary(describe(key, key.scope().has_default_ttl())?),
        KeyOp::Watch => Response::KeyState(state_of(key).await?),
        KeyOp::DropExpired { elements } => {
            let had_expired = key.drop_if_expired()?;
            if elements {
                drop_expired_elements(key).await?;
            }
            Response::Count(had_expired.into())
        }

        KeyOp::List { of, selection } => {
            let mut elements = Elements::open(key, with_elements(of)?, nodes).await?;
            Response::Page(elements.list(&selection).await?)
        }
        KeyOp::Length { of } => {
            let elements = Elements::open(key, with_elements(of)?, nodes).await?;
            Response::Count(elements.count() as i64)
        }
        KeyOp::Contains { member } => Response::Read(get(key, Some((Type::Set, &member))).await?),
        KeyOp::Claim { member } => claim(key, &member, Vec::new()).await?,
        KeyOp::ClaimVersion { member, etag } => {
            claim(key, &member, vec![Condition::etag(etag)]).await?
        }
        KeyOp::Assign { of, elements } => {
            let decisions = change(key, of, elements, ttl, None).await?;
            Response::Count(decisions.iter().filter(|it| it.existed).count() as i64)
        }
        KeyOp::Change {
            of,
            elements,
            lifetime,
        } => {
            let decisions = change(key, of, elements, ttl, lifetime).await?;
            let first = decisions.into_iter().next();
            first.map_or_else(|| written_whole(key), written)
        }
        KeyOp::Clear { of } => {
            let role = match of {
                Type::Counter => Role::Integer,
                of => role_of(with_elements(of)?),
            };
            key.live_as(role)?;
            key.replace(None)?;
            written_whole(key)
        }

        KeyOp::Count => {
            let counter = key.live_as(Role::Integer)?.ok_or_else(Error::absent)?;
            Response::Count(number_of(counter)?)
        }
        KeyOp::Add { by } => Response::Count(add_to_counter(key, by, ttl)?),
        _ => return Err(bad_request("a transaction cannot hold this operation")),
    })
}

/// Applies a request to the key itself, or to one of its elements.
async fn decide(
    key: &mut DraftKey<'_>,
    element: Option<Name<'_>>,
    request: &ValueRequest,
) -> Result<Decision, Error> {
    let Some((of, name)) = element else {
        // The expiry of a map or set is in its roots, since the head may end sooner.
        if let CasOp::Touch(_, lifetime) = request.cas.op
            && let Some(of) = collection_of(key)
        {
            let decision = request.apply_to(key).await?;
            if decision.met && key.live().is_some() {
                Box::pin(change(key, of, Vec::new(), None, Some(lifetime))).await?;
            }
            return Ok(decision);
        }
        return request.apply_to(key).await;
    };
    if is_tree_op(&request.cas) || request.cas.is_block() {
        return Err(bad_request(
            "this operation is on a whole key, and takes no field",
        ));
    }

    let mut nodes = NodeCache::default();
    let decided = Box::pin(async {
        let mut elements = Elements::open(key, of, &mut nodes).await?;
        let decision = elements.apply(name, request).await?;
        Ok::<_, Error>((decision, elements.finish().await?))
    });
    let (decision, changed) = decided.await?;
    if let Some(changed) = changed {
        changed.save(key, nodes)?;
    }
    Ok(decision)
}

async fn get(key: &mut DraftKey<'_>, element: Option<Name<'_>>) -> Result<Read, Error> {
    let decision = decide(key, element, &ValueRequest::new(CasRequest::get(), None)).await?;
    Ok(Read {
        entries: decision.entries,
        context: decision.context,
        sloppy: false,
    })
}

async fn claim(
    key: &mut DraftKey<'_>,
    member: &Bytes,
    conditions: Vec<Condition>,
) -> Result<Response, Error> {
    let remove = CasRequest {
        conditions,
        ..CasRequest::put_or_delete(None)
    };
    let request = ValueRequest::new(remove, None);
    let decision = decide(key, Some((Type::Set, member)), &request).await?;
    Ok(Response::Decision(decision))
}

/// Writes and removes elements, and sets the collection's lifetime. Returns a decision for each name, in
/// their order. Of two changes to one element, the later counts.
async fn change(
    key: &mut DraftKey<'_>,
    of: Type,
    changes: Vec<Element>,
    ttl: Option<Ttl>,
    lifetime: Option<Ttl>,
) -> Result<Vec<Decision>, Error> {
    Collection::new(key.key(), of).check_change(&changes, lifetime)?;
    let lifetime = lifetime
        .map(|it| key.scope().expiry(Some(it)))
        .transpose()?;
    if let (Type::Counter, Some(expiry)) = (of, lifetime) {
        let counter = key.live_as(Role::Integer)?.ok_or_else(Error::absent)?;
        key.update(counter.payload.clone(), expiry);
        return Ok(Vec::new());
    }
    if changes.is_empty() && key.live_as(role_of(of))?.is_none() {
        return Err(Error::absent());
    }

    let mut nodes = NodeCache::default();
    let mut elements = Elements::open(key, of, &mut nodes).await?;
    if let Some(lifetime) = lifetime {
        elements.set_lifetime(lifetime.until).await?;
    }
    let by_name = changes
        .into_iter()
        .map(|it| (it.name, (it.value, it.context)));
    let mut decisions = Vec::new();
    for (name, (value, context)) in BTreeMap::from_iter(by_name) {
        // A set's members have no values.
        let value = value.map(|it| {
            if of == Type::Set {
                Value::default()
            } else {
                it
            }
        });
        decisions.push(
            elements
                .apply(&name, &write_request(value, context, ttl))
                .await?,
        );
        key.draft().check_limits()?;
    }
    if let Some(changed) = elements.finish().await? {
        changed.save(key, nodes)?;
    }
    Ok(decisions)
}

/// A `ttl`, given or the namespace's, applies to the whole counter.
fn add_to_counter(key: &mut DraftKey, by: i64, ttl: Option<Ttl>) -> Result<i64, Error> {
    let counter = key.live_as(Role::Integer)?;
    let number = counter.map_or(Ok(0), number_of)?;
    check_overflow(number.into(), by)?;
    let expiry = match (counter, key.scope().expiry(ttl)?) {
        (Some(counter), fresh) if ttl.is_none() && fresh.until.is_none() => counter.expiry,
        (_, fresh) => fresh,
    };

    let sum = number + by;
    let payload = Payload {
        bytes: Bytes::copy_from_slice(&sum.to_be_bytes()),
        ..Payload::empty(Role::Integer, 0)
    };
    key.replace(Some((payload, expiry)))?;
    key.draft().note_added_data();
    Ok(sum)
}

fn number_of(counter: &Version) -> Result<i64, Error> {
    let bytes = counter.payload.bytes[..].try_into().map_err(garbled)?;
    Ok(i64::from_be_bytes(bytes))
}

/// With `by_elements`, a map or set is said to expire with its last element if that is sooner.
fn describe(key: &DraftKey, by_elements: bool) -> Result<Summary, Error> {
    let Some(live) = key.live() else {
        return Ok(Summary::default());
    };
    let expires = match collection_of(key) {
        Some(_) if !by_elements => TreeRoots::decode(&live.payload)?.lifetime,
        _ => live.expiry.until,
    };
    Ok(Summary {
        holds: Some(Type::of(live.role())),
        expires: expires.map(Into::into),
    })
}

/// A field's expiry is its own, even if the map expires first.
async fn describe_field(key: &DraftKey<'_>, field: Option<Name<'_>>) -> Result<Summary, Error> {
    let Some((of, name)) = field else {
        return describe(key, false);
    };
    let mut nodes = NodeCache::default();
    let live = Elements::open(key, of, &mut nodes).await?.get(name).await?;
    Ok(Summary {
        holds: live.as_ref().map(|_| Type::Value),
        expires: live.and_then(|it| it.expiry.until).map(Into::into),
    })
}

async fn state_of(key: &DraftKey<'_>) -> Result<KeyState, Error> {
    let mut nodes = NodeCache::default();
    let expired_elements = match collection_of(key) {
        Some(of) => Elements::open(key, of, &mut nodes).await?.expired(),
        None => 0,
    };
    Ok(KeyState {
        revision: key.revision(),
        exists: key.live().is_some(),
        expired_elements,
        gc_epoch: key.draft().gc_epoch().0,
        flush: key.draft().flush(),
    })
}

async fn drop_expired_elements(key: &mut DraftKey<'_>) -> Result<(), Error> {
    let Some(of) = collection_of(key) else {
        key.set_elements_due(None);
        return Ok(());
    };
    let mut nodes = NodeCache::default();
    let mut elements = Elements::open(key, of, &mut nodes).await?;
    // This ends the sweep's visits if its own copy of the time was out of date.
    key.set_elements_due(elements.first_due());
    elements.drop_expired(ELEMENTS_PER_SWEEP).await?;
    match elements.finish().await? {
        Some(changed) => changed.save(key, nodes),
        None => Ok(()),
    }
}

/// The type of the key, if it is a map or a set.
fn collection_of(key: &DraftKey) -> Option<Type> {
    let holds = Type::of(key.live()?.role());
    with_elements(holds).ok()
}

fn with_elements(of: Type) -> Result<Type, Error> {
    match of {
        Type::Map | Type::Set => Ok(of),
        _ => Err(bad_request("only a map or a set has elements")),
    }
}

/// Puts the value, or for `None` deletes it.
fn write_request(value: Option<Value>, context: Option<Context>, ttl: Option<Ttl>) -> ValueRequest {
    let cas = CasRequest::new(value.map_or(CasOp::Delete(Type::Value), CasOp::Put));
    ValueRequest { cas, ttl, context }
}

fn written(decision: Decision) -> Response {
    Response::Written(Written {
        context: decision.context,
        etag: decision.etag,
        sloppy: false,
    })
}

fn written_whole(key: &DraftKey) -> Response {
    Response::Written(Written {
        context: context_of(key.scope(), key.key().head(), key.live()),
        etag: None,
        sloppy: false,
    })
}

fn bad_request(detail: &str) -> Error {
    Error::new(Code::BadRequest, detail)
}
