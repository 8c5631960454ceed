//! Gives a value or field a new expiry, and sees to it that no conditional write puts the old one back.
//!
//! A conditional write such as an addition copies the expiry of the version that it replaces. If its
//! round has missed an ordinary touch of that version, the touch is lost. So it is then made again.

use super::cache::value::MemoryValue;
use super::conditional::Conditional;
use super::fetched::Fetched;
use super::key::Key;
use super::scope::Scope;
use super::values::Values;
use crate::env::{Bug, Mark};
use crate::protocol::{CasOp, CasRequest, Decision, Ttl, Type, Written};
use crate::transport::ReadMode;
use crate::version::{Actor, Address, Role, Version};
use crate::{Code, Error};

/// How a touch is read back while the replicas differ. With the values, a read repairs them.
const LOOKS_AFTER_TOUCH: [ReadMode; 4] = [
    ReadMode::MetadataOnly,
    ReadMode::Values,
    ReadMode::Values,
    ReadMode::Values,
];

/// The touch of the HTTP and QUIC APIs. It is an ordinary write, so siblings stay, and ETags and
/// contexts hold. Only where conditional writes keep replacing the value is it made by Paxos.
pub async fn touch(key: &Key<'_>, field: Option<&[u8]>, ttl: Ttl) -> Result<Written, Error> {
    key.scope().expiry(Some(ttl))?;
    if key.scope().is_in_memory() && field.is_none() {
        return Box::pin(MemoryValue::new(key).touch(ttl)).await;
    }
    let fetched = key.read_value(field, ReadMode::MetadataOnly).await?;
    let written = Values::new(key).touch(&fetched, ttl).await?;
    Box::pin(repeat_if_undone(key, &fetched, ttl))
        .await
        .map_err(Error::maybe_applied)?;
    Ok(written)
}

/// The touch of Redis and Memcached, of what a read has found. It goes by Paxos once that has been
/// used on the record. Returns whether the value or field exists.
pub(super) async fn touch_leniently(
    key: &Key<'_>,
    fetched: &Fetched,
    ttl: Ttl,
) -> Result<bool, Error> {
    let address = &fetched.address;
    let by_paxos = CasRequest::lenient(CasOp::Touch(Type::Value, ttl));
    if fetched.record.has_paxos_state() {
        // Of a value and a list that were created at once, Paxos can touch only the list.
        let has = |role| fetched.header.has(role);
        if has(Role::Value) && Role::SEQUENCES.into_iter().any(has) {
            key_existed(Values::new(key).touch(fetched, ttl).await)?;
        }
        return Ok(decide(key, address, by_paxos).await?.existed);
    }
    let existed = key_existed(Values::new(key).touch(fetched, ttl).await)?;
    if existed && !is_seen_by_every_round(key, fetched).await? {
        let scope = scope_of_repeat(key.scope(), ttl)?;
        let key = Key::new(&scope, &address.key())?;
        let repeated = decide(&key, address, by_paxos).await;
        repeated.map_err(Error::maybe_applied)?;
    }
    Ok(existed)
}

/// Whether a write found its key. A key that has changed its type was deleted in between.
pub(super) fn key_existed(outcome: Result<Written, Error>) -> Result<bool, Error> {
    match outcome {
        Ok(_) => Ok(true),
        Err(error) if matches!(error.code, Code::KeyNotFound | Code::WrongType) => Ok(false),
        Err(error) => Err(error),
    }
}

async fn repeat_if_undone(key: &Key<'_>, touched: &Fetched, ttl: Ttl) -> Result<(), Error> {
    let Some(successor) = read_if_undone(key, touched, ttl).await? else {
        return Ok(());
    };
    let scope = scope_of_repeat(key.scope(), ttl)?;
    let key = Key::new(&scope, &touched.address.key())?;
    Values::new(&key).touch(&successor, ttl).await?;
    if read_if_undone(&key, &successor, ttl).await?.is_some() {
        let by_paxos = CasRequest::new(CasOp::Touch(Type::Value, ttl));
        if !decide(&key, &touched.address, by_paxos).await?.existed {
            return Err(Error::absent());
        }
    }
    Ok(())
}

/// The record, if a conditional write has replaced a version that was just touched, and has kept its old expiry.
async fn read_if_undone(
    key: &Key<'_>,
    touched: &Fetched,
    ttl: Ttl,
) -> Result<Option<Fetched>, Error> {
    let scope = key.scope();
    let address = &touched.address;
    if scope.env().planted(Bug::TrustOrdinaryTouch) || is_seen_by_every_round(key, touched).await? {
        return Ok(None);
    }
    // This finishes or outbids each round that is under way, and any later one sees the touch.
    decide(key, address, CasRequest::lenient(CasOp::Read)).await?;
    let later = key
        .read_value(address.field().as_deref(), ReadMode::MetadataOnly)
        .await?;

    let until = scope.expiry(Some(ttl))?.until;
    let replaced = Vec::from_iter(touched.visible_values(scope));
    let has_old_expiry = |version: &Version| {
        version.dot.actor == Actor::DECIDED
            && version.expiry.until != until
            && replaced.iter().all(|it| it.dot != version.dot)
            && replaced
                .iter()
                .any(|it| it.expiry.until == version.expiry.until)
    };
    let is_undone = later.visible_values(scope).any(has_old_expiry);
    Ok(is_undone.then_some(later))
}

/// Whether no round of Paxos can have missed the ordinary write that was just made. None can have, if
/// a majority hold the write and have yet to promise anything.
async fn is_seen_by_every_round(key: &Key<'_>, touched: &Fetched) -> Result<bool, Error> {
    // A client that asks for fewer replicas cannot be served by Paxos.
    if !key.scope().writes_to_majority() {
        return Ok(true);
    }
    if touched.record.has_paxos_state() {
        return Ok(false);
    }
    let address = &touched.address;
    for mode in LOOKS_AFTER_TOUCH {
        let mut page = key.read_points(vec![address.clone()], mode).await?;
        let has_paxos_state = page.take(address).has_paxos_state();
        if has_paxos_state || page.is_unanimous {
            return Ok(!has_paxos_state);
        }
    }
    Ok(false)
}

/// A repeat ends with the expiry of the first touch, since after that it could hit the value that came next.
fn scope_of_repeat<'a>(scope: &Scope<'a>, ttl: Ttl) -> Result<Scope<'a>, Error> {
    scope.env().mark(Mark::TouchRepeated);
    let scope = scope.ending_by(scope.expiry(Some(ttl))?.end());
    if scope.env().now() >= scope.deadline() {
        let detail = "the expiry passed while another client was writing the key";
        return Err(Error::new(Code::DeadlinePassed, detail).maybe_applied());
    }
    Ok(scope)
}

async fn decide(key: &Key<'_>, address: &Address, request: CasRequest) -> Result<Decision, Error> {
    let conditional = Conditional::new(key);
    match address.field() {
        Some(field) => {
            conditional
                .apply_to_element(Type::Map, &field, request, None)
                .await
        }
        None => conditional.apply(request, None).await,
    }
}
