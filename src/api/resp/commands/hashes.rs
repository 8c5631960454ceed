//! The commands on hashes, which ringkv calls maps.

use std::collections::BTreeMap;

use bytes::Bytes;
use rustc_apfloat::Float;

use super::multi_key::read_each;
use super::random::{self, RandomOptions};
use super::slot::{Slot, latest_value};
use super::{decimal, slot_requests, strings};
use crate::api::resp::listing::Listing;
use crate::api::resp::session::Session;
use crate::api::resp::wire::{Args, Fault, OK, Outcome, Reply};
use crate::protocol::{
    CasOp, CasRequest, Condition, Decision, Element, Item, KeyOp, Selection, Type, portions,
};

/// How many of the elements that [`assign`] was given were there before it, and how many were not.
pub struct Assigned {
    pub present: i64,
    pub absent: i64,
}

/// Writes elements of a hash or set, and removes those whose value is `None`.
pub async fn assign(
    session: &Session,
    key: &Bytes,
    of: Type,
    changes: BTreeMap<Bytes, Option<Bytes>>,
) -> Outcome<Assigned> {
    let changes = Vec::from_iter(changes);
    let mut present = 0;
    for portion in portions(&changes, |(_, value)| value.as_ref().map_or(0, Bytes::len)) {
        let elements = portion
            .iter()
            .cloned()
            .map(|(name, value)| Element {
                name,
                value: value.map(Into::into),
                context: None,
            })
            .collect();
        present += session
            .on_key::<i64>(key, KeyOp::Assign { of, elements })
            .await?;
    }
    Ok(Assigned {
        present,
        absent: changes.len() as i64 - present,
    })
}

pub async fn set(session: &Session, mut args: Args) -> Outcome {
    let key = args.bytes()?;
    let changes = args
        .pairs()?
        .into_iter()
        .map(|(field, value)| (field, Some(value)))
        .collect();
    let assigned = assign(session, &key, Type::Map, changes).await?;
    Ok(if args.command == "hmset" {
        OK
    } else {
        assigned.absent.into()
    })
}

pub async fn delete(session: &Session, mut args: Args) -> Outcome {
    let key = args.bytes()?;
    let changes = args.rest().into_iter().map(|field| (field, None)).collect();
    let assigned = assign(session, &key, Type::Map, changes).await?;
    Ok(assigned.present.into())
}

pub async fn set_if_absent(session: &Session, mut args: Args) -> Outcome {
    let key = args.bytes()?;
    let field = args.bytes()?;
    let request = CasRequest {
        conditions: vec![Condition::Absent],
        ..CasRequest::lenient(CasOp::Put(args.bytes()?.into()))
    };
    let decision: Decision = session
        .on_field(&key, Some(&field), request.into(), None)
        .await?;
    Ok(decision.met.into())
}

/// `HGET`, `HEXISTS` and `HSTRLEN`.
pub async fn get(session: &Session, mut args: Args) -> Outcome {
    let key = args.bytes()?;
    let field = args.bytes()?;
    let slot = slot_requests::read(session, &key, Some(&field)).await?;
    Ok(match args.command {
        "hexists" => slot.value.is_some().into(),
        "hstrlen" => slot.bytes().len().into(),
        _ => slot.value.into(),
    })
}

pub async fn get_many(session: &Session, mut args: Args) -> Outcome {
    let key = &args.bytes()?;
    let read = |field: Bytes| async move { slot_requests::read(session, key, Some(&field)).await };
    read_each(args.rest(), read).await.map(Reply::array)
}

/// `HGETALL`, `HKEYS` and `HVALS`.
pub async fn all(session: &Session, mut args: Args) -> Outcome {
    let key = args.bytes()?;
    let fields = Listing::elements(session, &key, Type::Map, Selection::default());
    let pairs = fields.all().await?.into_iter().map(field_and_value);
    Ok(match args.command {
        "hkeys" => Reply::array(pairs.map(|(field, _)| field)),
        "hvals" => Reply::array(pairs.map(|(_, value)| value)),
        _ => Reply::Map(pairs.map(|(field, value)| (field.into(), value)).collect()),
    })
}

pub async fn length(session: &Session, args: Args) -> Outcome {
    super::lengths::of_collection(session, args, Type::Map).await
}

/// `HINCRBY`.
pub async fn add(session: &Session, mut args: Args) -> Outcome {
    let key = args.bytes()?;
    let field = args.bytes()?;
    let by = args.integer()?;
    let request = CasRequest::lenient(CasOp::Add { by, min: None });
    let decision: Decision = session
        .on_field(&key, Some(&field), request.into(), None)
        .await
        .map_err(|fault| fault.reword(&Fault::NOT_INTEGER, "hash value is not an integer"))?;
    Ok(decision.number.into())
}

/// `HINCRBYFLOAT`.
pub async fn add_float(session: &Session, mut args: Args) -> Outcome {
    let key = args.bytes()?;
    let field = args.bytes()?;
    let by = decimal::parse(&args.clone().bytes()?).ok_or(Fault::NOT_FLOAT)?;
    if by.is_infinite() {
        return Err(Fault::new("value is NaN or Infinity"));
    }

    let add = |slot: &mut Slot| strings::add_float(args.clone(), slot);
    let sum = slot_requests::update(session, &key, Some(&field), add).await;
    sum.map_err(|fault| fault.reword(&Fault::NOT_FLOAT, "hash value is not a float"))
}

/// `HRANDFIELD`.
pub async fn random(session: &Session, mut args: Args) -> Outcome {
    let key = args.bytes()?;
    let options = RandomOptions::parse(args, Some("WITHVALUES"))?;
    let sample = random::sample(session, &key, Type::Map, options.distinct_count()).await?;
    options.reply(session, sample.into_iter().map(field_and_value).collect())
}

pub fn field_and_value(item: Item) -> (Bytes, Reply) {
    (item.name, latest_value(&item.entries).into())
}
