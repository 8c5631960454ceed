//! The commands on hashes, which are maps.

use bytes::Bytes;
use rustc_apfloat::Float;

use super::args::Args;
use super::draw::{Draw, sample};
use super::keys::Scan;
use super::reply::{Fault, OK, Outcome, Reply};
use super::session::Session;
use super::slot::{self, Slot};
use super::{decimal, strings};
use crate::protocol::{
    CasOp, CasRequest, Condition, Decision, Element, Item, KeyOp, Selection, Type, portions,
};

/// Writes or removes elements, and tells how many were new and how many were there.
pub(super) async fn assign(
    session: &Session,
    key: &Bytes,
    of: Type,
    changes: Vec<(Bytes, Option<Bytes>)>,
) -> Outcome<(i64, i64)> {
    let changes = Vec::from_iter(std::collections::BTreeMap::from_iter(changes));
    let mut existed = 0;
    for some in portions(&changes, |(_, value)| value.as_ref().map_or(0, Bytes::len)) {
        let elements = some.iter().cloned().map(|(name, value)| Element {
            name,
            value: value.map(Into::into),
            context: None,
        });
        existed += session
            .on_key::<i64>(
                key,
                KeyOp::Assign {
                    of,
                    elements: elements.collect(),
                },
            )
            .await?;
    }
    Ok((changes.len() as i64 - existed, existed))
}

pub(super) async fn set(session: &Session, mut args: Args) -> Outcome {
    let (key, pairs) = (args.bytes()?, args.pairs()?);
    let (new, _) = assign(
        session,
        &key,
        Type::Map,
        pairs
            .into_iter()
            .map(|(field, value)| (field, Some(value)))
            .collect(),
    )
    .await?;
    Ok(if args.command == "hmset" {
        OK
    } else {
        new.into()
    })
}

pub(super) async fn delete(session: &Session, mut args: Args) -> Outcome {
    let key = args.bytes()?;
    Ok(assign(
        session,
        &key,
        Type::Map,
        args.rest().into_iter().map(|field| (field, None)).collect(),
    )
    .await?
    .1
    .into())
}

pub(super) async fn set_if_absent(session: &Session, mut args: Args) -> Outcome {
    let (key, field) = (args.bytes()?, args.bytes()?);
    let step = CasRequest {
        conditions: vec![Condition::Absent],
        ..CasRequest::lenient(CasOp::Put(args.bytes()?.into()))
    };
    Ok(session
        .on_field::<Decision>(&key, Some(&field), step.into(), None)
        .await?
        .met
        .into())
}

pub(super) async fn get(session: &Session, mut args: Args) -> Outcome {
    let slot = slot::read(session, &args.bytes()?, Some(&args.bytes()?)).await?;
    Ok(match args.command {
        "hexists" => slot.value.is_some().into(),
        "hstrlen" => slot.bytes().len().into(),
        _ => slot.value.into(),
    })
}

pub(super) async fn get_many(session: &Session, mut args: Args) -> Outcome {
    let key = args.bytes()?;
    strings::read_many(
        session,
        args.rest()
            .into_iter()
            .map(|field| (key.clone(), Some(field)))
            .collect(),
        false,
    )
    .await
    .map(Reply::array)
}

pub(super) async fn all(session: &Session, mut args: Args) -> Outcome {
    let pairs = session
        .gather(
            Some((&args.bytes()?, Type::Map)),
            Selection::default(),
            usize::MAX,
        )
        .await?
        .into_iter()
        .map(pair);
    Ok(match args.command {
        "hkeys" => Reply::array(pairs.map(|(field, _)| field)),
        "hvals" => Reply::array(pairs.map(|(_, value)| value)),
        _ => Reply::Map(pairs.map(|(field, value)| (field.into(), value)).collect()),
    })
}

pub(super) async fn length(session: &Session, mut args: Args) -> Outcome {
    session.count(Some((&args.bytes()?, Type::Map))).await
}

pub(super) async fn add(session: &Session, mut args: Args) -> Outcome {
    let (key, field, step) = (
        args.bytes()?,
        args.bytes()?,
        CasRequest::lenient(CasOp::Add {
            by: args.integer()?,
            min: None,
        }),
    );
    let decision = session
        .on_field::<Decision>(&key, Some(&field), step.into(), None)
        .await;
    Ok(decision
        .map_err(|fault| fault.reword(&Fault::NOT_INTEGER, "hash value is not an integer"))?
        .number
        .into())
}

pub(super) async fn add_float(session: &Session, mut args: Args) -> Outcome {
    let (key, field) = (args.bytes()?, args.bytes()?);
    if decimal::parse(&args.clone().bytes()?)
        .ok_or(Fault::NOT_FLOAT)?
        .is_infinite()
    {
        return Err(Fault::new("value is NaN or Infinity"));
    }
    let sum = slot::update(session, &key, Some(&field), |slot| {
        strings::add_float(args.clone(), slot)
    })
    .await;
    sum.map_err(|fault| fault.reword(&Fault::NOT_FLOAT, "hash value is not a float"))
}

pub(super) async fn random(session: &Session, mut args: Args) -> Outcome {
    let (key, draw) = (args.bytes()?, Draw::parse(args, Some("WITHVALUES"))?);
    draw.reply(
        sample(session, &key, Type::Map, draw.size())
            .await?
            .into_iter()
            .map(pair)
            .collect(),
    )
}

pub(super) async fn scan(session: &Session, mut args: Args) -> Outcome {
    let (key, cursor) = (args.bytes()?, Scan::cursor(&mut args)?);
    let scan = if session.expect(&key, Type::Map).await? {
        Scan::parse(cursor, args)?
    } else {
        Scan::default()
    };
    let fields = session
        .gather(Some((&key, Type::Map)), scan.selection(), usize::MAX)
        .await?;
    Ok(scan.reply(
        None,
        fields
            .into_iter()
            .map(pair)
            .map(|(field, value)| (field, Some(value))),
    ))
}

fn pair(item: Item) -> (Bytes, Reply) {
    (item.name, Slot::of(&item.entries).value.into())
}
