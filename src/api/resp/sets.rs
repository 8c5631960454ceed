//! The commands on sets.
#![expect(clippy::disallowed_methods, reason = "this protocol lies outside the simulator")]

use std::collections::BTreeSet;

use bytes::Bytes;
use rand::seq::{IndexedRandom, SliceRandom};

use super::args::Args;
use super::content::Content;
use super::hashes::assign;
use super::keys::Scan;
use super::reply::{Fault, Outcome, Reply};
use super::session::{MAX_GATHERED, Session, for_each, too_much};
use crate::api::{Decision, Item, KeyOp, Read, Selection, Type};

/// Random elements are drawn from the first so many, so that a draw does not cost the whole collection.
const SAMPLE: usize = 256;
const MAX_DRAWN: u64 = 100_000;

/// The arguments of `SRANDMEMBER` and its kin.
pub(super) struct Draw {
    /// Below zero, elements may repeat.
    pub count: Option<i64>,
    with_values: bool,
}

impl Draw {
    pub fn parse(mut args: Args, flag: Option<&str>) -> Outcome<Self> {
        if flag.is_none() && args.len() > 1 {
            return Err(Fault::SYNTAX);
        }
        let count = (args.len() > 0).then(|| args.integer()).transpose()?;
        let with_values = flag.is_some_and(|flag| args.flag(flag));
        args.finish()?;
        if count.is_some_and(|count| count < -(MAX_DRAWN as i64)) {
            return Err(Fault::new("value is out of range"));
        }
        Ok(Self { count, with_values })
    }

    pub fn size(&self) -> usize {
        self.count.unwrap_or(1).max(1) as usize
    }

    pub fn reply(&self, mut from: Vec<(Bytes, Reply)>) -> Outcome {
        from.shuffle(&mut rand::rng());
        let drawn: Vec<_> = match self.count {
            None => return Ok(from.pop().map(|(name, _)| name).into()),
            Some(count @ 0..) => from.into_iter().take(count as usize).collect(),
            Some(count) => (count..0).filter_map(|_| from.choose(&mut rand::rng()).cloned()).collect(),
        };
        let size = |(name, value): &(Bytes, Reply)| {
            name.len() + if let Reply::Bulk(bytes) = value { bytes.len() } else { 0 }
        };
        if drawn.iter().map(size).sum::<usize>() > MAX_GATHERED {
            return Err(too_much());
        }
        let pairs = drawn.into_iter().map(|(name, value)| (name.into(), value));
        Ok(if self.with_values {
            Reply::Pairs(pairs.collect())
        } else {
            Reply::array(pairs.map(|(name, _): (Reply, _)| name))
        })
    }
}

pub(super) async fn sample(session: &Session, key: &Bytes, of: Type, least: usize) -> Outcome<Vec<Item>> {
    session.gather(Some((key, of)), Selection { limit: Some(SAMPLE), ..Selection::default() }, least).await
}

pub(super) async fn members(session: &Session, key: &Bytes) -> Outcome<BTreeSet<Bytes>> {
    let all = session.gather(Some((key, Type::Set)), Selection::default(), usize::MAX).await?;
    Ok(all.into_iter().map(|item| item.name).collect())
}

pub(super) async fn change(session: &Session, mut args: Args) -> Outcome {
    let (key, adds) = (args.bytes()?, args.command == "sadd");
    let (new, existed) = assign(
        session,
        &key,
        Type::Set,
        args.rest().into_iter().map(|member| (member, adds.then(Bytes::new))).collect(),
    )
    .await?;
    Ok(if adds { new } else { existed }.into())
}

pub(super) async fn contains(session: &Session, mut args: Args) -> Outcome {
    let key = &args.bytes()?;
    let found = for_each(args.rest(), |member| async move {
        Ok(!session.on_key::<Read>(key, KeyOp::Contains { member }).await?.entries.is_empty())
    })
    .await?;
    Ok(if args.command == "sismember" { found[0].into() } else { Reply::array(found) })
}

pub(super) async fn length(session: &Session, mut args: Args) -> Outcome {
    session.count(Some((&args.bytes()?, Type::Set))).await
}

pub(super) async fn pop(session: &Session, mut args: Args) -> Outcome {
    let key = args.bytes()?;
    let (count, mut popped) =
        (if args.len() > 1 { Err(Fault::SYNTAX) } else { args.count() }?, Vec::<Bytes>::new());
    loop {
        let (mut candidates, wanted) =
            (sample(session, &key, Type::Set, 1).await?, count.unwrap_or(1).min(MAX_DRAWN) as usize);
        let is_last = candidates.is_empty();
        candidates.shuffle(&mut rand::rng());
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
    let target = if args.command.ends_with("store") { args.optional() } else { None };
    let result = combined(session, args.command, args.rest()).await?;
    let Some(target) = target else { return Ok(Reply::Set(result.into_iter().map(Into::into).collect())) };
    let size = result.len();
    Content::set(result).store(session, &target, None).await.map(|()| size.into())
}

pub(super) async fn count_common(session: &Session, mut args: Args) -> Outcome {
    let count = args.at_least(1, "numkeys should be greater than 0")?;
    let keys =
        args.take(count).ok_or_else(|| Fault::new("Number of keys can't be greater than number of args"))?;
    let limit = limit(&mut args)?;
    Ok(combined(session, "sinter", keys).await?.len().min(limit).into())
}

/// The `LIMIT` of a count, where 0 is none.
pub(super) fn limit(args: &mut Args) -> Outcome<usize> {
    let mut limit = 0;
    while args.len() > 1 && args.flag("LIMIT") {
        limit = args.at_least(0, "LIMIT can't be negative")?;
    }
    args.finish().map(|()| if limit == 0 { usize::MAX } else { limit as usize })
}

pub(super) async fn scan(session: &Session, mut args: Args) -> Outcome {
    let (key, cursor) = (args.bytes()?, Scan::cursor(&mut args)?);
    let scan =
        if session.expect(&key, Type::Set).await? { Scan::parse(cursor, args)? } else { Scan::default() };
    let all = session.gather(Some((&key, Type::Set)), scan.selection(), usize::MAX).await?;
    Ok(scan.reply(None, all.into_iter().map(|item| (item.name, None))))
}

async fn combined(session: &Session, command: &str, keys: Vec<Bytes>) -> Outcome<BTreeSet<Bytes>> {
    let mut result = members(session, &keys[0]).await?;
    for key in &keys[1..] {
        let other = members(session, key).await?;
        match command.starts_with("sunion") {
            true => result.extend(other),
            false => result.retain(|member| other.contains(member) == command.starts_with("sinter")),
        }
        if result.iter().map(|member| 64 + member.len()).sum::<usize>() > MAX_GATHERED {
            return Err(too_much());
        }
    }
    Ok(result)
}

async fn claim(session: &Session, key: &Bytes, member: &Bytes) -> Outcome<bool> {
    Ok(session.on_key::<Decision>(key, KeyOp::Claim { member: member.clone() }).await?.existed)
}
