//! The commands on hashes that take a list of `FIELDS`: what their twins for keys do, on each field.

use bytes::Bytes;

use super::args::Args;
use super::hashes::assign;
use super::reply::{Fault, Outcome, Reply};
use super::session::{Session, for_each};
use super::slot::{self, Slot, until};
use super::strings::Assignment;
use super::{expiry, strings};
use crate::protocol::{CasOp, CasRequest, Condition, Decision, KeyOp, Type, Written};

/// Takes the options and the count, and leaves `width` arguments for each field.
fn options(args: &mut Args, width: i64) -> Outcome<Args> {
    let miscounted =
        || Fault::new("numfields should be greater than 0 and match the provided number of fields");
    let before = args
        .iter()
        .position(|word| word.eq_ignore_ascii_case(b"FIELDS"))
        .ok_or(Fault::SYNTAX)?;
    let options = Args::new(args.command, args.take(before as u64).unwrap_or_default());
    let count = args.bytes().and_then(|_| args.integer())?;
    if count < 1 || count.checked_mul(width) != Some(args.len() as i64) {
        Err(miscounted())
    } else {
        Ok(options)
    }
}

async fn metadata_only(session: &Session, key: &Bytes, field: &Bytes) -> Outcome<Slot> {
    session
        .on_field(key, Some(field), KeyOp::Describe, None)
        .await
        .map(Slot::metadata_only)
}

/// Gives the field the slot's expiry, or deletes it if the slot is empty.
async fn renew(session: &Session, key: &Bytes, field: Bytes, slot: &Slot) -> Outcome<()> {
    match slot.value {
        None => assign(session, key, Type::Map, vec![(field, None)])
            .await
            .map(drop),
        _ => session
            .on_field::<Written>(key, Some(&field), KeyOp::Touch { ttl: slot.ttl() }, None)
            .await
            .map(drop),
    }
}

/// The `HEXPIRE` and `HTTL` families.
pub(super) async fn expire(session: &Session, mut args: Args) -> Outcome {
    let (key, own) = (args.bytes()?, options(&mut args, 1)?);
    if args.command.ends_with("expire") || args.command.ends_with("expireat") {
        // A mistake in the arguments is told before one in the type.
        expiry::expire(own.clone(), &mut Slot::new(None, None))?;
    }
    let mut replies = Vec::new();
    for field in args.rest() {
        let before = metadata_only(session, &key, &field).await?;
        let mut slot = before.clone();
        let reply = match args.command {
            name if name.ends_with("ttl") || name.ends_with("time") => {
                expiry::time_left(own.clone(), &mut slot)?
            }
            "hpersist" => if slot.expires.take().is_some() {
                1i64
            } else {
                -1
            }
            .into(),
            _ => expiry::expire(own.clone(), &mut slot)?,
        };
        if slot != before {
            renew(session, &key, field, &slot).await?;
        }
        replies.push(match (before.value, slot.value) {
            (None, _) => (-2i64).into(),
            (_, None) => 2i64.into(),
            _ => reply,
        });
    }
    Ok(Reply::Array(replies))
}

pub(super) async fn get_and_delete(session: &Session, mut args: Args) -> Outcome {
    let (key, mut values) = (args.bytes()?, Vec::new());
    options(&mut args, 1)?.finish()?;
    for field in args.rest() {
        let step = CasRequest {
            return_previous: true,
            ..CasRequest::lenient(CasOp::Delete(Type::Value))
        };
        let decision: Decision = session
            .on_field(&key, Some(&field), step.into(), None)
            .await?;
        values.push(Slot::of(&decision.entries).value);
    }
    Ok(Reply::array(values))
}

pub(super) async fn get_and_expire(session: &Session, mut args: Args) -> Outcome {
    let (key, own, mut values) = (args.bytes()?, options(&mut args, 1)?, Vec::new());
    for field in args.rest() {
        let before = slot::read(session, &key, Some(&field)).await?;
        let mut slot = before.clone();
        values.push(strings::get_and_expire(own.clone(), &mut slot)?);
        if slot != before {
            renew(session, &key, field, &slot).await?;
        }
    }
    Ok(Reply::Array(values))
}

pub(super) async fn set_and_expire(session: &Session, mut args: Args) -> Outcome {
    let (key, mut own) = (&args.bytes()?, options(&mut args, 2)?);
    let (exists, pairs) = (session.expect(key, Type::Map).await?, args.pairs()?);
    let is_barred = own
        .iter()
        .any(|word| word.eq_ignore_ascii_case(if exists { b"NX" } else { b"XX" }));
    // A condition on the key is judged before the expiry is read.
    let asked = match Assignment::parse(&mut own, Slot::new(None, None).now) {
        asked if is_barred && asked.as_ref().err() != Some(&Fault::SYNTAX) => {
            return Ok(false.into());
        }
        asked => asked?,
    };
    let fields = Vec::from_iter(pairs.iter().map(|(field, _)| field.clone()));
    let before = for_each(fields, |field| async move {
        metadata_only(session, key, &field).await
    })
    .await?;
    if asked
        .fields_must_exist
        .is_some_and(|wanted| before.iter().any(|slot| slot.value.is_some() != wanted))
    {
        return Ok(false.into());
    }
    // In the order of the fields, so that of two clients who race for the same ones, one gets all.
    let changes = pairs
        .into_iter()
        .zip(before)
        .map(|((field, value), slot)| (field, (value, slot)));
    for (field, (value, slot)) in std::collections::BTreeMap::from_iter(changes) {
        let expires = if asked.has_ttl_flag {
            slot.expires
        } else {
            asked.expires
        };
        let conditions = Vec::from_iter(asked.fields_must_exist.map(Condition::exists));
        let is_over = expires.is_some_and(|time| time <= slot.now);
        let act = if is_over {
            CasOp::Delete(Type::Value)
        } else {
            CasOp::Put(value.into())
        };
        let step = CasRequest {
            conditions,
            ..CasRequest::lenient(act)
        };
        if !session
            .on_field::<Decision>(key, Some(&field), step.into(), expires.map(until))
            .await?
            .met
        {
            return Ok(false.into());
        }
    }
    Ok(true.into())
}
