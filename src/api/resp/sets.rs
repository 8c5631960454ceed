//! The commands on sets.

use std::collections::BTreeSet;

use bytes::Bytes;

use super::args::Args;
use super::content::Content;
use super::draw::{Draw, MAX_DRAWN, candidates, sample};
use super::hashes::assign;
use super::keys::Scan;
use super::reply::{Fault, Outcome, Reply};
use super::session::{MAX_GATHERED, Session, for_each, too_much};
use crate::protocol::{Decision, Item, KeyOp, Read, Selection, Type};

pub(super) async fn members(session: &Session, key: &Bytes) -> Outcome<BTreeSet<Bytes>> {
    let all = session
        .gather(Some((key, Type::Set)), Selection::default(), usize::MAX)
        .await?;
    Ok(all.into_iter().map(|item| item.name).collect())
}

pub(super) async fn change(session: &Session, mut args: Args) -> Outcome {
    let (key, adds) = (args.bytes()?, args.command == "sadd");
    let (new, existed) = assign(
        session,
        &key,
        Type::Set,
        args.rest()
            .into_iter()
            .map(|member| (member, adds.then(Bytes::new)))
            .collect(),
    )
    .await?;
    Ok(if adds { new } else { existed }.into())
}

pub(super) async fn contains(session: &Session, mut args: Args) -> Outcome {
    let key = &args.bytes()?;
    let found = for_each(args.rest(), |member| async move {
        Ok(!session
            .on_key::<Read>(key, KeyOp::Contains { member })
            .await?
            .entries
            .is_empty())
    })
    .await?;
    Ok(if args.command == "sismember" {
        found[0].into()
    } else {
        Reply::array(found)
    })
}

pub(super) async fn length(session: &Session, mut args: Args) -> Outcome {
    session.count(Some((&args.bytes()?, Type::Set))).await
}

pub(super) async fn pop(session: &Session, mut args: Args) -> Outcome {
    let key = args.bytes()?;
    let (count, mut popped) = (
        if args.len() > 1 {
            Err(Fault::SYNTAX)
        } else {
            args.count()
        }?,
        Vec::<Bytes>::new(),
    );
    loop {
        let (mut candidates, wanted) = (
            candidates(session, &key, Type::Set).await?,
            count.unwrap_or(1).min(MAX_DRAWN) as usize,
        );
        let is_last = candidates.is_empty();
        while let Some(Item { name, .. }) = candidates.pop().filter(|_| popped.len() < wanted) {
            match claim(session, &key, &name).await {
                Ok(is_ours) => popped.extend(is_ours.then_some(name)),
                // What has been taken must reach the client.
                Err(_) if !popped.is_empty() => {
                    return Ok(Reply::Set(popped.into_iter().map(Into::into).collect()));
                }
                Err(fault) => return Err(fault),
            }
        }
        if is_last || popped.len() >= wanted {
            return Ok(if count.is_some() {
                Reply::Set(popped.into_iter().map(Into::into).collect())
            } else {
                popped.pop().into()
            });
        }
    }
}

pub(super) async fn random(session: &Session, mut args: Args) -> Outcome {
    let (key, draw) = (args.bytes()?, Draw::parse(args, None)?);
    draw.reply(
        sample(session, &key, Type::Set, draw.size())
            .await?
            .into_iter()
            .map(|item| (item.name, Reply::Null))
            .collect(),
    )
}

pub(super) async fn move_member(session: &Session, mut args: Args) -> Outcome {
    let (from, to, member) = (args.bytes()?, args.bytes()?, args.bytes()?);
    if !session.expect(&from, Type::Set).await? {
        return Ok(false.into());
    }
    if session.expect(&to, Type::Set).await? && from == to {
        return contains(session, Args::new("sismember", [from, member])).await;
    }
    let moves = claim(session, &from, &member).await?;
    if moves {
        assign(session, &to, Type::Set, vec![(member, Some(Bytes::new()))]).await?;
    }
    Ok(moves.into())
}

pub(super) async fn combine(session: &Session, mut args: Args) -> Outcome {
    let target = if args.command.ends_with("store") {
        args.optional()
    } else {
        None
    };
    let result = combined(session, args.command, args.rest()).await?;
    let Some(target) = target else {
        return Ok(Reply::Set(result.into_iter().map(Into::into).collect()));
    };
    let size = result.len();
    Content::set(result)
        .store(session, &target, None)
        .await
        .map(|()| size.into())
}

pub(super) async fn count_common(session: &Session, mut args: Args) -> Outcome {
    let count = args.at_least(1, "numkeys should be greater than 0")?;
    let keys = args
        .take(count)
        .ok_or_else(|| Fault::new("Number of keys can't be greater than number of args"))?;
    let limit = limit(&mut args)?;
    Ok(combined(session, "sinter", keys)
        .await?
        .len()
        .min(limit)
        .into())
}

/// The `LIMIT` of a count, where 0 is none.
pub(super) fn limit(args: &mut Args) -> Outcome<usize> {
    let mut limit = 0;
    while args.len() > 1 && args.flag("LIMIT") {
        limit = args.at_least(0, "LIMIT can't be negative")?;
    }
    args.finish().map(|()| {
        if limit == 0 {
            usize::MAX
        } else {
            limit as usize
        }
    })
}

pub(super) async fn scan(session: &Session, mut args: Args) -> Outcome {
    let (key, cursor) = (args.bytes()?, Scan::cursor(&mut args)?);
    let scan = if session.expect(&key, Type::Set).await? {
        Scan::parse(cursor, args)?
    } else {
        Scan::default()
    };
    let all = session
        .gather(Some((&key, Type::Set)), scan.selection(), usize::MAX)
        .await?;
    Ok(scan.reply(None, all.into_iter().map(|item| (item.name, None))))
}

async fn combined(session: &Session, command: &str, keys: Vec<Bytes>) -> Outcome<BTreeSet<Bytes>> {
    let mut result = members(session, &keys[0]).await?;
    for key in &keys[1..] {
        let other = members(session, key).await?;
        match command.starts_with("sunion") {
            true => result.extend(other),
            false => {
                result.retain(|member| other.contains(member) == command.starts_with("sinter"))
            }
        }
        if result.iter().map(|member| 64 + member.len()).sum::<usize>() > MAX_GATHERED {
            return Err(too_much());
        }
    }
    Ok(result)
}

async fn claim(session: &Session, key: &Bytes, member: &Bytes) -> Outcome<bool> {
    Ok(session
        .on_key::<Decision>(
            key,
            KeyOp::Claim {
                member: member.clone(),
            },
        )
        .await?
        .existed)
}
