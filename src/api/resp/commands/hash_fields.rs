//! The commands on hashes that take a list of `FIELDS`. They do to each field what the command
//! without the `H` does to a key.

use std::collections::{BTreeMap, BTreeSet};

use bytes::Bytes;

use super::hashes::assign;
use super::set::{self, SetOptions};
use super::slot::{Slot, latest_value, ttl_until};
use super::{expiry, slot_requests};
use crate::api::resp::session::{
    REQUESTS_AT_ONCE, SMALL_REQUESTS_AT_ONCE, Session, request_in_waves,
};
use crate::api::resp::wire::{Args, Fault, Outcome, Reply};
use crate::protocol::{CasOp, CasRequest, Condition, Decision, KeyOp, Summary, Type};

const NO_SUCH_FIELD: Reply = Reply::Integer(-2);
const NO_EXPIRY: Reply = Reply::Integer(-1);
const DELETED: Reply = Reply::Integer(2);

/// The `HEXPIRE` and `HTTL` families, and `HPERSIST`.
pub async fn expire(session: &Session, mut args: Args) -> Outcome {
    let key = &args.bytes()?;
    let options = &take_options(&mut args, 1)?;
    let command = args.command;
    let sets_expiry = command.ends_with("expire") || command.ends_with("expireat");
    if sets_expiry {
        // Redis reports a bad argument before a wrong type.
        expiry::expire(options.clone(), &mut Slot::empty(session.now()))?;
    }

    let on_field = |field: Bytes| async move {
        let before = read_metadata(session, key, &field).await?;
        let mut slot = before.clone();
        let reply = if sets_expiry {
            expiry::expire(options.clone(), &mut slot)?
        } else if command == "hpersist" {
            slot.expires.take().map_or(NO_EXPIRY, |_| true.into())
        } else {
            expiry::time_left(options.clone(), &mut slot)?
        };
        if slot != before {
            write_expiry(session, key, field, &slot).await?;
        }

        Ok(match (before.value, slot.value) {
            (None, _) => NO_SUCH_FIELD,
            (_, None) => DELETED,
            _ => reply,
        })
    };
    let replies = on_each_field(session, SMALL_REQUESTS_AT_ONCE, args.rest(), on_field);
    replies.await.map(Reply::Array)
}

/// `HGETDEL`.
pub async fn get_and_delete(session: &Session, mut args: Args) -> Outcome {
    let key = &args.bytes()?;
    take_options(&mut args, 1)?.finish()?;

    let on_field = |field: Bytes| async move {
        let request = CasRequest {
            return_previous: true,
            ..CasRequest::lenient(CasOp::Delete(Type::Value))
        };
        let decision: Decision = session
            .on_field(key, Some(&field), request.into(), None)
            .await?;
        Ok(latest_value(&decision.entries))
    };
    let values = on_each_field(session, REQUESTS_AT_ONCE, args.rest(), on_field);
    values.await.map(Reply::array)
}

/// `HGETEX`.
pub async fn get_and_expire(session: &Session, mut args: Args) -> Outcome {
    let key = &args.bytes()?;
    let options = &take_options(&mut args, 1)?;

    let on_field = |field: Bytes| async move {
        let before = slot_requests::read(session, key, Some(&field)).await?;
        let mut slot = before.clone();
        let value = set::get_and_expire(options.clone(), &mut slot)?;
        if slot != before {
            write_expiry(session, key, field, &slot).await?;
        }
        Ok(value)
    };
    let values = on_each_field(session, REQUESTS_AT_ONCE, args.rest(), on_field);
    values.await.map(Reply::Array)
}

/// `HSETEX`.
pub async fn set_and_expire(session: &Session, mut args: Args) -> Outcome {
    let key = &args.bytes()?;
    let mut options = take_options(&mut args, 2)?;
    let key_exists = session.exists_as(key, Type::Map).await?;
    let pairs = args.pairs()?;

    // Redis reports a syntax error first, then an unmet `NX` or `XX`, and only then a bad expiry.
    let unmet_option = if key_exists { b"NX" } else { b"XX" };
    let is_unmet = options
        .iter()
        .any(|word| word.eq_ignore_ascii_case(unmet_option));
    let options = SetOptions::parse(&mut options, session.now());
    if is_unmet && options.as_ref().err() != Some(&Fault::SYNTAX) {
        return Ok(false.into());
    }
    let options = &options?;

    let fields = Vec::from_iter(pairs.iter().map(|(field, _)| field.clone()));
    let read = |field: Bytes| async move { session.describe_field(key, Some(&field)).await };
    let found = request_in_waves(SMALL_REQUESTS_AT_ONCE, fields, read).await?;
    if let Some(must_exist) = options.fields_must_exist
        && found.iter().any(|it| it.holds.is_some() != must_exist)
    {
        return Ok(false.into());
    }

    let changes: BTreeMap<_, _> = std::iter::zip(pairs, found)
        .map(|((field, value), before)| (field, (value, before)))
        .collect();
    let changes = &changes;
    let write = |field: Bytes| async move {
        let (value, before) = &changes[&field];
        set_field(session, key, &field, value.clone(), *before, options).await
    };
    let fields = Vec::from_iter(changes.keys().cloned());
    if options.fields_must_exist.is_none() {
        on_each_field(session, SMALL_REQUESTS_AT_ONCE, fields, write).await?;
        return Ok(true.into());
    }
    // Write in the order of the fields, so that of two clients who race for the same ones, one gets
    // all.
    for field in fields {
        if !write(field).await? {
            return Ok(false.into());
        }
    }
    Ok(true.into())
}

/// Works on several fields at a time, unless their order can matter: one is named twice, or a view answers.
async fn on_each_field<T, F: Future<Output = Outcome<T>>>(
    session: &Session,
    at_once: usize,
    fields: Vec<Bytes>,
    work: impl Fn(Bytes) -> F,
) -> Outcome<Vec<T>> {
    let is_ordered = session.has_view()
        || session.is_isolated()
        || BTreeSet::from_iter(&fields).len() < fields.len();
    request_in_waves(if is_ordered { 1 } else { at_once }, fields, work).await
}

/// Tells whether the condition on the field held.
async fn set_field(
    session: &Session,
    key: &Bytes,
    field: &Bytes,
    value: Bytes,
    before: Summary,
    options: &SetOptions,
) -> Outcome<bool> {
    let op = if options.expires.is_some_and(|time| time <= session.now()) {
        CasOp::Delete(Type::Value)
    } else {
        CasOp::Put(value.into())
    };
    let request = CasRequest {
        conditions: Vec::from_iter(options.fields_must_exist.map(Condition::exists)),
        ..CasRequest::lenient(op)
    };
    let field = Some(field);
    let decision: Decision = if options.keeps_expiry {
        slot_requests::put_keeping_expiry(session, key, field, request, before).await?
    } else {
        let ttl = options.expires.map(ttl_until);
        session.on_field(key, field, request.into(), ttl).await?
    };
    Ok(decision.met)
}

/// Takes `options... FIELDS count` off the arguments and returns the options. What remains must be
/// `words_per_field` words for each field.
fn take_options(args: &mut Args, words_per_field: i64) -> Outcome<Args> {
    let option_count = args
        .iter()
        .position(|word| word.eq_ignore_ascii_case(b"FIELDS"))
        .ok_or(Fault::SYNTAX)?;
    let options = args.take(option_count as u64).unwrap_or_default();
    let _fields_keyword = args.bytes()?;

    let count = args.integer()?;
    if count < 1 || count.checked_mul(words_per_field) != Some(args.len() as i64) {
        return Err(Fault::new(
            "numfields should be greater than 0 and match the provided number of fields",
        ));
    }
    Ok(Args::new(args.command, options))
}

async fn read_metadata(session: &Session, key: &Bytes, field: &Bytes) -> Outcome<Slot> {
    let summary = session.describe_field(key, Some(field)).await?;
    Ok(Slot::from_summary(summary, session.now()))
}

/// Gives the field the slot's expiry, or deletes it if the slot is empty.
async fn write_expiry(session: &Session, key: &Bytes, field: Bytes, slot: &Slot) -> Outcome<()> {
    if slot.value.is_none() {
        assign(session, key, Type::Map, [(field, None)].into()).await?;
    } else {
        let expire = KeyOp::Expire { ttl: slot.ttl() };
        session
            .on_field::<i64>(key, Some(&field), expire, None)
            .await?;
    }
    Ok(())
}
