//! The commands on strings.
//!
//! Each is a pure function. The most used also have a twin that is one request, and never tries again.

use std::collections::BTreeMap;
use std::ops::Range;

use bytes::Bytes;
use rustc_apfloat::Float;

use super::args::{Args, integer};
use super::decimal;
use super::expiry::{invalid, moment};
use super::reply::{Fault, OK, Outcome, Reply};
use super::session::{MAX_GATHERED, Session, for_each, too_much};
use super::slot::{self, Slot, until};
use crate::protocol::{CasOp, CasRequest, Condition, Decision, KeyOp, MAX_VALUE, Type};

/// `SET`, or one of the commands that it has replaced.
#[derive(Default)]
pub(super) struct Assignment {
    value: Bytes,
    must_exist: Option<bool>,
    pub fields_must_exist: Option<bool>,
    must_equal: Option<Bytes>,
    gets: bool,
    /// `KEEPTTL` for `SET`, and `PERSIST` for `GETEX`.
    pub has_ttl_flag: bool,
    pub expires: Option<i64>,
}

impl Assignment {
    pub fn parse(args: &mut Args, now: i64) -> Outcome<Self> {
        let (command, mut parsed, mut expiry) = (args.command, Self::default(), None);
        match command {
            "setex" | "psetex" => expiry = Some((command.to_owned(), args.bytes()?)),
            "setnx" | "msetnx" => parsed.must_exist = Some(false),
            "getset" => parsed.gets = true,
            _ => {}
        }
        let (is_set, is_on_fields) = (!command.ends_with("getex"), command.starts_with('h'));
        if is_set && !is_on_fields && !command.starts_with('m') {
            parsed.value = args.bytes()?;
        }
        while let Some(option) = args.option() {
            match &option[..] {
                "NX" | "XX"
                    if is_set
                        && parsed.must_equal.is_none()
                        && parsed.must_exist != Some(option == "NX") =>
                {
                    parsed.must_exist = Some(option == "XX")
                }
                "FNX" | "FXX"
                    if command == "hsetex" && parsed.fields_must_exist != Some(option == "FNX") =>
                {
                    parsed.fields_must_exist = Some(option == "FXX")
                }
                "IFEQ"
                    if command == "set"
                        && parsed.must_exist.is_none()
                        && parsed.must_equal.is_none() =>
                {
                    parsed.must_equal = Some(args.bytes()?)
                }
                "GET" if command == "set" => parsed.gets = true,
                "KEEPTTL" | "PERSIST" if is_set == (option == "KEEPTTL") && expiry.is_none() => {
                    parsed.has_ttl_flag = true
                }
                "EX" | "PX" | "EXAT" | "PXAT"
                    if !parsed.has_ttl_flag
                        && expiry.as_ref().is_none_or(|(given, _)| *given == option) =>
                {
                    expiry = Some((option, args.bytes()?));
                }
                _ => return Err(Fault::SYNTAX),
            }
        }
        if let Some((unit, amount)) = expiry {
            let amount = Some(integer(&amount).ok_or(Fault::NOT_INTEGER)?);
            let amount = amount.filter(|&amount| amount > 0 || amount == 0 && is_on_fields);
            parsed.expires = Some(moment(
                &unit,
                amount.ok_or_else(|| invalid(command))?,
                now,
                command,
            )?);
        }
        Ok(parsed)
    }

    /// Writes one key, and tells whether it did and what was there before.
    async fn carry_out(
        &self,
        session: &Session,
        key: &Bytes,
        value: Bytes,
    ) -> Outcome<(bool, Option<Bytes>)> {
        let ttl = match self.has_ttl_flag {
            true => session.describe(key).await?.expires.map(crate::Ttl::Until),
            false => self.expires.map(until),
        };
        // No conditional write can take away the elements of a collection.
        let is_collection = async || {
            Outcome::Ok(matches!(
                session.describe(key).await?.holds,
                Some(Type::Map | Type::Set | Type::Counter)
            ))
        };
        if !self.gets
            && (self.must_exist.is_none()
                || self.must_exist == Some(true) && is_collection().await?)
        {
            session
                .on_field::<i64>(
                    key,
                    None,
                    KeyOp::Replace {
                        value: Some(value.into()),
                    },
                    ttl,
                )
                .await?;
            return Ok((true, None));
        }
        let conditions = Vec::from_iter(self.must_exist.map(Condition::exists));
        let step = CasRequest {
            conditions,
            return_previous: self.gets,
            ..CasRequest::lenient(CasOp::Put(value.into()))
        };
        let decision: Decision = session.on_field(key, None, step.into(), ttl).await?;
        Ok((decision.met, Slot::of(&decision.entries).value))
    }

    fn reply(&self, command: &str, is_done: bool, old: Option<Bytes>) -> Reply {
        match command {
            "setnx" => is_done.into(),
            _ if self.gets => old.into(),
            _ => is_done.then_some(OK).into(),
        }
    }
}

pub(super) fn set(mut args: Args, slot: &mut Slot) -> Outcome {
    let (set, old) = (Assignment::parse(&mut args, slot.now)?, slot.value.clone());
    let is_done = set.must_exist.is_none_or(|exists| exists == old.is_some())
        && (set.must_equal.is_none() || set.must_equal == old);
    if is_done {
        slot.value = Some(set.value.clone());
        slot.expire_at(if set.has_ttl_flag {
            slot.expires
        } else {
            set.expires
        });
    }
    Ok(set.reply(args.command, is_done, old))
}

pub(super) async fn set_at_once(session: &Session, whole: Args) -> Outcome {
    let mut args = whole.clone();
    let (key, asked) = (
        args.bytes()?,
        Assignment::parse(&mut args, Slot::new(None, None).now)?,
    );
    if asked.must_equal.is_some() {
        return slot::on_string(session, whole, true, set).await;
    }
    let (is_done, old) = asked.carry_out(session, &key, asked.value.clone()).await?;
    Ok(asked.reply(args.command, is_done, old))
}

pub(super) fn get(_: Args, slot: &mut Slot) -> Outcome {
    Ok(slot.value.clone().into())
}

pub(super) fn length(_: Args, slot: &mut Slot) -> Outcome {
    Ok(slot.bytes().len().into())
}

pub(super) fn exists(_: Args, slot: &mut Slot) -> Outcome {
    Ok(slot.value.is_some().into())
}

pub(super) fn delete(_: Args, slot: &mut Slot) -> Outcome {
    Ok(slot.clear().is_some().into())
}

pub(super) fn get_and_delete(_: Args, slot: &mut Slot) -> Outcome {
    Ok(slot.clear().into())
}

pub(super) fn delete_if_equal(mut args: Args, slot: &mut Slot) -> Outcome {
    Ok((slot.value == args.optional() && slot.clear().is_some()).into())
}

pub(super) fn get_and_expire(mut args: Args, slot: &mut Slot) -> Outcome {
    let asked = Assignment::parse(&mut args, slot.now)?;
    let value = slot.value.clone();
    if value.is_some() && (asked.has_ttl_flag || asked.expires.is_some()) {
        slot.expire_at(asked.expires);
    }
    Ok(value.into())
}

/// From `start` to `end`, which is included, as strings count: an end before the first byte means the first.
pub(super) fn span(start: i64, end: i64, length: usize) -> Range<usize> {
    let [first, last] =
        [start, end].map(|at| if at < 0 { at.saturating_add(length as i64).max(0) } else { at } as usize);
    if start < 0 && end < 0 && start > end {
        0..0
    } else {
        first.min(last.saturating_add(1)).min(length)..last.saturating_add(1).min(length)
    }
}

pub(super) fn get_range(mut args: Args, slot: &mut Slot) -> Outcome {
    Ok(slot
        .value
        .clone()
        .unwrap_or_default()
        .slice(span(args.integer()?, args.integer()?, slot.bytes().len()))
        .into())
}

/// The value, filled up with zeros to this length.
pub(super) fn grown(slot: &Slot, length: u64) -> Outcome<Vec<u8>> {
    if length > MAX_VALUE as u64 {
        return Err(Fault::new(
            "string exceeds maximum allowed size (proto-max-bulk-len)",
        ));
    }
    let mut bytes = slot.bytes().to_vec();
    bytes.resize(bytes.len().max(length as usize), 0);
    Ok(bytes)
}

pub(super) fn set_range(mut args: Args, slot: &mut Slot) -> Outcome {
    let offset =
        u64::try_from(args.integer()?).map_err(|_| Fault::new("offset is out of range"))?;
    let part = args.bytes()?;
    if !part.is_empty() {
        let mut bytes = grown(slot, offset + part.len() as u64)?;
        bytes[offset as usize..][..part.len()].copy_from_slice(&part);
        slot.value = Some(bytes.into());
    }
    length(args, slot)
}

pub(super) fn append(mut args: Args, slot: &mut Slot) -> Outcome {
    slot.value = Some([slot.bytes(), &args.bytes()?].concat().into());
    length(args, slot)
}

pub(super) async fn append_at_once(session: &Session, mut args: Args) -> Outcome {
    Ok(session
        .act(&args.bytes()?, CasOp::Append(args.bytes()?))
        .await?
        .number
        .into())
}

fn increment(args: &mut Args) -> Outcome<i64> {
    let by = if args.command.ends_with("by") {
        args.integer()?
    } else {
        1
    };
    if args.command.starts_with("decr") {
        by.checked_neg()
            .ok_or_else(|| Fault::new("decrement would overflow"))
    } else {
        Ok(by)
    }
}

pub(super) fn add(mut args: Args, slot: &mut Slot) -> Outcome {
    let (by, old) = (
        increment(&mut args)?,
        slot.value
            .as_deref()
            .map_or(Some(0), integer)
            .ok_or(Fault::NOT_INTEGER)?,
    );
    let sum = old.checked_add(by).ok_or(Fault::OVERFLOW)?;
    slot.value = Some(sum.to_string().into());
    Ok(sum.into())
}

pub(super) async fn add_at_once(session: &Session, mut args: Args) -> Outcome {
    Ok(session
        .act(
            &args.bytes()?,
            CasOp::Add {
                by: increment(&mut args)?,
                min: None,
            },
        )
        .await?
        .number
        .into())
}

pub(super) fn add_float(mut args: Args, slot: &mut Slot) -> Outcome {
    let (old, by) = (slot.value.as_deref().unwrap_or(b"0"), args.bytes()?);
    let (old, by) = decimal::parse(old)
        .zip(decimal::parse(&by))
        .ok_or(Fault::NOT_FLOAT)?;
    let sum = (old + by).value;
    if !sum.is_finite() {
        return Err(Fault::new("increment would produce NaN or Infinity"));
    }
    slot.value = Some(decimal::spell(sum).into());
    get(args, slot)
}

pub(super) async fn get_many(session: &Session, mut args: Args) -> Outcome {
    let places = args.rest().into_iter().map(|key| (key, None)).collect();
    read_many(session, places, true).await.map(Reply::array)
}

/// With `is_lenient`, a key of another type reads as absent.
pub(super) async fn read_many(
    session: &Session,
    places: Vec<(Bytes, Option<Bytes>)>,
    is_lenient: bool,
) -> Outcome<Vec<Option<Bytes>>> {
    let total = &std::sync::atomic::AtomicUsize::new(0);
    for_each(places, |(key, field)| async move {
        let value = match slot::read(session, &key, field.as_ref()).await {
            Err(fault) if is_lenient && fault == Fault::WRONG_TYPE => None,
            slot => slot?.value,
        };
        let before = total.fetch_add(
            value.as_ref().map_or(0, Bytes::len),
            std::sync::atomic::Ordering::Relaxed,
        );
        if before > MAX_GATHERED {
            Err(too_much())
        } else {
            Ok(value)
        }
    })
    .await
}

pub(super) async fn set_many(session: &Session, mut args: Args) -> Outcome {
    let count = match args.command {
        "msetex" => args
            .at_least(1, "invalid numkeys value or out of range")?
            .saturating_mul(2),
        _ => args.len() as u64,
    };
    let pairs = Args::new(args.command, args.take(count).ok_or(Fault::SYNTAX)?).pairs()?;
    let pairs = Vec::from_iter(BTreeMap::from_iter(pairs));
    let asked = &Assignment::parse(&mut args, Slot::new(None, None).now)?;
    let set =
        |(key, value): (Bytes, Bytes)| async move { asked.carry_out(session, &key, value).await };
    let Some(must_exist) = asked.must_exist else {
        return for_each(pairs, set).await.map(|_| {
            if args.command == "mset" {
                OK
            } else {
                true.into()
            }
        });
    };
    let found = for_each(pairs.clone(), |(key, _)| async move {
        session.describe(&key).await
    })
    .await?;
    let mut is_done = found
        .iter()
        .all(|summary| summary.holds.is_some() == must_exist);
    // In the order of the keys, so that of two clients who race for the same ones, one gets all.
    for pair in pairs {
        is_done = is_done && set(pair).await?.0;
    }
    Ok(is_done.into())
}
