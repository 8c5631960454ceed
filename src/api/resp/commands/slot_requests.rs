//! Runs a pure command against the cluster: reads its [`Slot`], and writes back what it changed.

use std::time::Duration;

use bytes::Bytes;
use tokio::time::{Instant, timeout};

use super::large_strings;
use super::slot::{Slot, SlotCommand};
use crate::api::resp::session::Session;
use crate::api::resp::wire::{Args, Fault, Outcome};
use crate::protocol::{
    CasOp, CasRequest, Condition, Decision, Entry, KeyOp, Read, Summary, Ttl, Type, Value,
};

/// How long an update keeps retrying while other clients change its key.
const RETRY_TIMEOUT: Duration = Duration::from_secs(5);

pub async fn read(session: &Session, key: &Bytes, field: Option<&Bytes>) -> Outcome<Slot> {
    let read: Read = session.on_field(key, field, KeyOp::Get, None).await?;
    Ok(Slot::from_entries(&read.entries, session.now()))
}

/// Runs a command that only reads the string at its first argument.
pub async fn read_string(session: &Session, mut args: Args, command: SlotCommand) -> Outcome {
    let key = args.bytes()?;
    let get = session.key_request(&key, None, KeyOp::Get, None);
    let mut entries = match session
        .request_with_manifests(get)
        .await
        .and_then(Read::try_from)
    {
        Ok(read) => read.entries,
        Err(error) => return Err(prefer_argument_error(session, error.into(), args, command)),
    };
    match entries.pop_if(|latest| latest.value.is_large()) {
        Some(latest) => Box::pin(large_strings::read(session, args, latest.value)).await,
        None => command(args, &mut Slot::from_entries(&entries, session.now())),
    }
}

/// Runs a command that may change the string at its first argument.
pub async fn write_string(session: &Session, mut args: Args, command: SlotCommand) -> Outcome {
    let key = args.bytes()?;
    let outcome = update(session, &key, None, |slot| command(args.clone(), slot)).await;
    outcome.map_err(|fault| prefer_argument_error(session, fault, args, command))
}

/// Redis reports a bad argument before a wrong type, in all commands but `INCRBYFLOAT`.
fn prefer_argument_error(
    session: &Session,
    fault: Fault,
    args: Args,
    command: SlotCommand,
) -> Fault {
    if fault != Fault::WRONG_TYPE || args.command == "incrbyfloat" {
        return fault;
    }
    command(args, &mut Slot::empty(session.now()))
        .err()
        .unwrap_or(fault)
}

/// Runs a command on the existence and expiry of a key of any type. It is not atomic.
pub async fn on_any_key(session: &Session, mut args: Args, command: SlotCommand) -> Outcome {
    let key = args.bytes()?;
    let before = Slot::from_summary(
        session.on_key(&key, KeyOp::DescribeEnd).await?,
        session.now(),
    );
    let mut slot = before.clone();
    let reply = command(args, &mut slot)?;

    if slot == before {
        Ok(reply)
    } else if slot.value.is_none() {
        Ok(session.delete(&key).await?.into())
    } else {
        let existed: i64 = session
            .on_key(&key, KeyOp::Expire { ttl: slot.ttl() })
            .await?;
        Ok(existed.into())
    }
}

/// Applies `change` atomically: reads the slot, changes it, and writes it on condition that the
/// value is still the one that was read. If it is not, starts over from the newer value.
pub async fn update(
    session: &Session,
    key: &Bytes,
    field: Option<&Bytes>,
    change: impl Fn(&mut Slot) -> Outcome,
) -> Outcome {
    let deadline = Instant::now() + RETRY_TIMEOUT;
    // A draft is this command's alone, and a script that calls it cannot wait.
    let _guard = if session.has_view() || session.is_isolated() {
        None
    } else {
        let lock = session.shared().key_lock(key).lock();
        timeout(RETRY_TIMEOUT, lock).await.ok()
    };
    let read: Read = session.on_field(key, field, KeyOp::Get, None).await?;
    let mut entries = read.entries;

    while Instant::now() < deadline {
        // A field's entry shows the expiry of its hash if that is earlier, which must not become its own.
        let expiring = entries.last_mut().filter(|it| it.expires.is_some());
        if let Some(latest) = expiring.filter(|_| field.is_some()) {
            latest.expires = session.describe_field(key, field).await?.expires;
        }
        let before = Slot::from_entries(&entries, session.now());
        let mut slot = before.clone();
        let reply = change(&mut slot)?;

        let latest = entries.pop();
        let ttl = match &latest {
            // A slot has rounded it to milliseconds.
            Some(latest) if slot.expires == before.expires => Some(Ttl::ending_at(latest.expires)),
            // A new key without an expiry gets its namespace's.
            None if slot.expires.is_none() => None,
            _ => Some(slot.ttl()),
        };
        let request = write_back(latest, &before, slot);
        let decision: Decision = session.on_field(key, field, request.into(), ttl).await?;
        if decision.met {
            return Ok(reply);
        }
        entries = decision.entries;
    }
    Err(kept_changing())
}

/// Sends a put for `KEEPTTL`, with the expiry that a read has `found`. If that has changed since, starts over.
/// The request's own conditions may only be on the existence of the key or field.
pub async fn put_keeping_expiry(
    session: &Session,
    key: &Bytes,
    field: Option<&Bytes>,
    request: CasRequest,
    mut found: Summary,
) -> Outcome<Decision> {
    let deadline = Instant::now() + RETRY_TIMEOUT;
    while Instant::now() < deadline {
        let mut attempt = request.clone();
        attempt.conditions.extend([
            Condition::exists(found.holds.is_some()),
            Condition::Expires(found.expires.map(Into::into)),
        ]);
        let decision: Decision = session
            .on_field(key, field, attempt.into(), ttl_to_keep(&found))
            .await?;
        let unmet_by_client = Condition::exists(!decision.existed);
        if decision.met || request.conditions.contains(&unmet_by_client) {
            return Ok(decision);
        }
        found = session.describe_field(key, field).await?;
    }
    Err(kept_changing())
}

/// `None` for a new key, which gets its namespace's.
pub fn ttl_to_keep(found: &Summary) -> Option<Ttl> {
    found.holds.map(|_| Ttl::ending_at(found.expires))
}

fn kept_changing() -> Fault {
    Fault::try_again("other clients kept changing the key")
}

/// The CAS request that turns `before`, which was read from `latest`, into `after`.
fn write_back(latest: Option<Entry>, before: &Slot, after: Slot) -> CasRequest {
    let (conditions, content_type) = match latest {
        Some(latest) => (
            vec![
                Condition::Matches(vec![latest.etag]),
                Condition::Expires(latest.expires.map(Into::into)),
            ],
            latest.value.content_type,
        ),
        None => (vec![Condition::Absent], None),
    };
    // Even with nothing to write, the reply holds only if the value that was read is current.
    let op = if after == *before {
        CasOp::Read
    } else if after.value == before.value && !after.is_written {
        CasOp::Touch(Type::Value, after.ttl())
    } else if let Some(bytes) = after.value {
        CasOp::Put(Value::typed(bytes, content_type))
    } else {
        CasOp::Delete(Type::Value)
    };
    CasRequest {
        conditions,
        return_previous: true,
        ..CasRequest::lenient(op)
    }
}
