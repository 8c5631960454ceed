//! The commands on lists.

use bytes::Bytes;

use super::args::Args;
use super::reply::{Fault, OK, Outcome, Reply};
use super::session::Session;
use crate::protocol::{CasOp, CasRequest, Condition, Decision, ListOp, Type};

const SEARCHED_AT_ONCE: i64 = 1000;

async fn apply(session: &Session, key: &Bytes, op: ListOp) -> Outcome<Decision> {
    session.act(key, CasOp::List(op)).await
}

fn items(decision: Decision) -> Vec<Bytes> {
    decision
        .pieces
        .into_iter()
        .map(|piece| piece.bytes)
        .collect()
}

pub(super) async fn push(session: &Session, mut args: Args) -> Outcome {
    let (key, front) = (args.bytes()?, args.command.starts_with('l'));
    let conditions = Vec::from_iter(args.command.ends_with('x').then_some(Condition::Present));
    let step = CasRequest {
        conditions,
        ..CasRequest::lenient(CasOp::List(ListOp::Push {
            front,
            items: args.rest(),
        }))
    };
    Ok(session
        .on_key::<Decision>(&key, step.into())
        .await?
        .number
        .unwrap_or(0)
        .into())
}

pub(super) async fn pop(session: &Session, mut args: Args) -> Outcome {
    let key = args.bytes()?;
    let count = if args.len() > 1 {
        Err(Fault::arity(args.command))
    } else {
        args.count()
    }?;
    let decision = apply(
        session,
        &key,
        ListOp::Pop {
            front: args.command == "lpop",
            count: count.unwrap_or(1),
        },
    )
    .await?;
    Ok(match count {
        None => items(decision).pop().into(),
        Some(_) if decision.existed => Reply::array(items(decision)),
        Some(_) => Reply::NullArray,
    })
}

/// The keys of `LMPOP` or `ZMPOP`, whether it names the first of two ends, and its count.
pub(super) fn pop_arguments(mut args: Args, ends: [&str; 2]) -> Outcome<(Vec<Bytes>, bool, u64)> {
    let count = args.at_least(1, "numkeys should be greater than 0")?;
    let (keys, is_first) = (
        args.take(count).ok_or(Fault::SYNTAX)?,
        args.either(ends[0], ends[1])?,
    );
    let count = if args.len() > 1 && args.flag("COUNT") {
        args.at_least(1, "count should be greater than 0")?
    } else {
        1
    };
    args.finish().map(|()| (keys, is_first, count))
}

pub(super) async fn pop_first(session: &Session, args: Args) -> Outcome {
    let (keys, front, count) = pop_arguments(args, ["LEFT", "RIGHT"])?;
    for key in keys {
        let decision = apply(session, &key, ListOp::Pop { front, count }).await?;
        if decision.existed {
            return Ok(Reply::Array(vec![
                key.into(),
                Reply::array(items(decision)),
            ]));
        }
    }
    Ok(Reply::NullArray)
}

pub(super) async fn length(session: &Session, mut args: Args) -> Outcome {
    Ok(
        apply(session, &args.bytes()?, ListOp::Range { start: 1, stop: 0 })
            .await?
            .number
            .into(),
    )
}

pub(super) async fn range(session: &Session, mut args: Args) -> Outcome {
    Ok(Reply::array(items(
        apply(
            session,
            &args.bytes()?,
            ListOp::Range {
                start: args.integer()?,
                stop: args.integer()?,
            },
        )
        .await?,
    )))
}

pub(super) async fn index(session: &Session, mut args: Args) -> Outcome {
    let key = args.bytes()?;
    match args.integer() {
        Ok(at) => Ok(items(
            apply(
                session,
                &key,
                ListOp::Range {
                    start: at,
                    stop: at,
                },
            )
            .await?,
        )
        .pop()
        .into()),
        Err(fault) => {
            if session.expect(&key, Type::List).await? {
                Err(fault)
            } else {
                Ok(Reply::Null)
            }
        }
    }
}

pub(super) async fn set(session: &Session, mut args: Args) -> Outcome {
    let key = args.bytes()?;
    match args.integer() {
        Ok(index) => apply(
            session,
            &key,
            ListOp::Set {
                index,
                item: args.bytes()?,
            },
        )
        .await
        .map(|_| OK),
        Err(fault) => Err(if session.expect(&key, Type::List).await? {
            fault
        } else {
            Fault::new("no such key")
        }),
    }
}

pub(super) async fn insert(session: &Session, mut args: Args) -> Outcome {
    let (key, before) = (args.bytes()?, args.either("BEFORE", "AFTER")?);
    let decision = apply(
        session,
        &key,
        ListOp::Insert {
            before,
            pivot: args.bytes()?,
            item: args.bytes()?,
        },
    )
    .await?;
    Ok(decision
        .number
        .unwrap_or(-i64::from(decision.existed))
        .into())
}

pub(super) async fn remove(session: &Session, mut args: Args) -> Outcome {
    Ok(apply(
        session,
        &args.bytes()?,
        ListOp::Remove {
            count: args.signed()?,
            item: args.bytes()?,
        },
    )
    .await?
    .number
    .into())
}

pub(super) async fn trim(session: &Session, mut args: Args) -> Outcome {
    apply(
        session,
        &args.bytes()?,
        ListOp::Trim {
            start: args.integer()?,
            stop: args.integer()?,
        },
    )
    .await
    .map(|_| OK)
}

pub(super) async fn move_item(session: &Session, mut args: Args) -> Outcome {
    let (from, to) = (args.bytes()?, args.bytes()?);
    let (from_front, to_front) = if args.command == "lmove" {
        (args.either("LEFT", "RIGHT")?, args.either("LEFT", "RIGHT")?)
    } else {
        (false, true)
    };
    if from == to {
        return Ok(items(
            apply(
                session,
                &from,
                ListOp::Rotate {
                    from_front,
                    to_front,
                },
            )
            .await?,
        )
        .pop()
        .into());
    }
    if !session.expect(&from, Type::List).await? {
        return Ok(Reply::Null);
    }
    session.expect(&to, Type::List).await?;
    let moved = items(
        apply(
            session,
            &from,
            ListOp::Pop {
                front: from_front,
                count: 1,
            },
        )
        .await?,
    );
    if let Err(fault) = apply(
        session,
        &to,
        ListOp::Push {
            front: to_front,
            items: moved.clone(),
        },
    )
    .await
    {
        // Better twice than lost.
        apply(
            session,
            &from,
            ListOp::Push {
                front: from_front,
                items: moved,
            },
        )
        .await?;
        return Err(fault);
    }
    Ok(moved.into_iter().next().into())
}

pub(super) async fn position(session: &Session, mut args: Args) -> Outcome {
    let (key, wanted, mut rank, mut count, mut most) = (args.bytes()?, args.bytes()?, 1, None, 0);
    while let Some(option) = args.option() {
        match &option[..] {
            "RANK" => rank = args.signed()?,
            "COUNT" => count = Some(args.at_least(0, "COUNT can't be negative")?),
            "MAXLEN" => most = args.at_least(0, "MAXLEN can't be negative")? as i64,
            _ => return Err(Fault::SYNTAX),
        }
        if rank == 0 {
            return Err(Fault::new(
                "RANK can't be zero: use 1 to start from the first match, 2 from the second ... or use negative to start from the end of the list",
            ));
        }
    }
    let (skipped, taken) = (
        rank.unsigned_abs() as usize - 1,
        count.map_or(1, |count| {
            if count == 0 {
                usize::MAX
            } else {
                count as usize
            }
        }),
    );
    let (mut found, mut looked, mut end) = (Vec::new(), 0, if most == 0 { i64::MAX } else { most });
    while looked < end && found.len() < skipped.saturating_add(taken) {
        let last = end.min(looked + SEARCHED_AT_ONCE) - 1;
        let (start, stop) = if rank > 0 {
            (looked, last)
        } else {
            (-1 - last, -1 - looked)
        };
        let decision = apply(session, &key, ListOp::Range { start, stop }).await?;
        let (length, mut part) = (decision.number.unwrap_or(0), items(decision));
        if rank < 0 {
            part.reverse();
        }
        found.extend(
            (looked..)
                .zip(part)
                .filter(|(_, item)| *item == wanted)
                .map(|(at, _)| if rank > 0 { at } else { length - 1 - at }),
        );
        (looked, end) = (last + 1, end.min(length));
    }
    let mut found = found.into_iter().skip(skipped).take(taken);
    Ok(if count.is_some() {
        Reply::array(found)
    } else {
        found.next().into()
    })
}
