//! The commands on sets.

use std::collections::BTreeSet;

use bytes::Bytes;
use futures_util::future::join_all;

use super::destination::Destination;
use super::hashes::assign;
use super::random::{self, MAX_DRAWN, RandomOptions};
use crate::api::resp::listing::{ITEM_OVERHEAD, Listing, check_collected};
use crate::api::resp::session::{SMALL_REQUESTS_AT_ONCE, Session, request_each};
use crate::api::resp::wire::{Args, Fault, Outcome, Reply};
use crate::protocol::{Decision, KeyOp, MAX_ITEMS, Read, Selection, Type};

#[derive(Clone, Copy, PartialEq)]
pub enum SetOperation {
    Union,
    Intersection,
    Difference,
}

impl SetOperation {
    /// The operation that a command on sets or sorted sets is named after.
    pub fn of(command: &str) -> Self {
        if command.contains("union") {
            Self::Union
        } else if command.contains("inter") {
            Self::Intersection
        } else {
            Self::Difference
        }
    }
}

/// `SADD` and `SREM`.
pub async fn change(session: &Session, mut args: Args) -> Outcome {
    let key = args.bytes()?;
    let adds = args.command == "sadd";
    let value = adds.then(Bytes::new);
    let changes = args
        .rest()
        .into_iter()
        .map(|member| (member, value.clone()))
        .collect();

    let assigned = assign(session, &key, Type::Set, changes).await?;
    let changed = if adds {
        assigned.absent
    } else {
        assigned.present
    };
    Ok(changed.into())
}

/// `SISMEMBER` and `SMISMEMBER`.
pub async fn contains(session: &Session, mut args: Args) -> Outcome {
    let key = args.bytes()?;
    let found = request_each(args.rest(), |member| is_member(session, &key, member)).await?;
    if args.command == "sismember" {
        Ok(found[0].into())
    } else {
        Ok(Reply::array(found))
    }
}

pub async fn length(session: &Session, args: Args) -> Outcome {
    super::lengths::of_collection(session, args, Type::Set).await
}

/// `SPOP` claims the members of random samples, until it has enough or the set is empty.
pub async fn pop(session: &Session, mut args: Args) -> Outcome {
    let key = args.bytes()?;
    if args.len() > 1 {
        return Err(Fault::SYNTAX);
    }
    let count = args.pop_count()?;
    let wanted = count.unwrap_or(1).min(MAX_DRAWN) as usize;

    let mut popped = Vec::new();
    if let Err(fault) = claim_random(session, &key, wanted, &mut popped).await {
        // The error cannot carry the members that were removed, so they go back.
        let members = popped
            .into_iter()
            .map(|member| (member, Some(Bytes::new())));
        assign(session, &key, Type::Set, members.collect()).await?;
        return Err(fault);
    }
    Ok(match count {
        Some(_) => Reply::set(popped),
        None => popped.pop().into(),
    })
}

/// Adds members to `popped` until it has `wanted`, or the set is empty.
async fn claim_random(
    session: &Session,
    key: &Bytes,
    wanted: usize,
    popped: &mut Vec<Bytes>,
) -> Outcome<()> {
    loop {
        let mut candidates = random::shuffled_sample(
            session,
            key,
            Type::Set,
            (wanted - popped.len()).min(MAX_ITEMS),
        )
        .await?;
        let is_set_empty = candidates.is_empty();
        while popped.len() < wanted && !candidates.is_empty() {
            let count = SMALL_REQUESTS_AT_ONCE.min(wanted - popped.len());
            let wave = candidates.split_off(candidates.len().saturating_sub(count));
            let claims = wave.iter().map(|it| claim(session, key, &it.name));
            let outcomes = join_all(Vec::from_iter(claims)).await;

            let mut faults = Vec::new();
            for (candidate, outcome) in std::iter::zip(wave, outcomes) {
                match outcome {
                    Ok(is_ours) => popped.extend(is_ours.then_some(candidate.name)),
                    Err(fault) => faults.push(fault),
                }
            }
            match faults.into_iter().max_by_key(Fault::is_maybe_applied) {
                Some(fault) if popped.is_empty() || fault.is_maybe_applied() => return Err(fault),
                // A short reply loses nothing, whereas to put the members back could fail too.
                Some(_) => return Ok(()),
                None => {}
            }
        }
        if is_set_empty || popped.len() >= wanted {
            return Ok(());
        }
    }
}

/// `SRANDMEMBER`.
pub async fn random(session: &Session, mut args: Args) -> Outcome {
    let key = args.bytes()?;
    let options = RandomOptions::parse(args, None)?;
    let sample = random::sample(session, &key, Type::Set, options.distinct_count()).await?;
    let members = sample.into_iter().map(|item| (item.name, Reply::Null));
    options.reply(session, members.collect())
}

/// `SINTER`, `SUNION`, `SDIFF` and their `STORE` forms. `SMEMBERS` is the case of one set.
pub async fn combine(session: &Session, mut args: Args) -> Outcome {
    let destination = args.destination();
    let sources = args.rest();
    let destination = Destination::open(session, destination, Type::Set, &sources).await?;
    let result = evaluate(session, SetOperation::of(args.command), sources).await?;
    let Some(destination) = destination else {
        return Ok(Reply::set(result));
    };

    let size = result.len();
    destination.store_set(result).await?;
    Ok(size.into())
}

/// `SINTERCARD`.
pub async fn count_common(session: &Session, mut args: Args) -> Outcome {
    let key_count = args.at_least(1, "numkeys should be greater than 0")?;
    let keys = args
        .take(key_count)
        .ok_or_else(|| Fault::new("Number of keys can't be greater than number of args"))?;
    let limit = parse_limit(&mut args)?;
    let common = evaluate(session, SetOperation::Intersection, keys).await?;
    Ok(common.len().min(limit).into())
}

/// The `LIMIT` of `SINTERCARD` and `ZINTERCARD`, where 0 means no limit.
pub fn parse_limit(args: &mut Args) -> Outcome<usize> {
    let mut limit = 0;
    while args.len() > 1 && args.flag("LIMIT") {
        limit = args.at_least(0, "LIMIT can't be negative")?;
    }
    args.finish()?;
    Ok(if limit == 0 {
        usize::MAX
    } else {
        limit as usize
    })
}

pub async fn all_members(session: &Session, key: &Bytes) -> Outcome<BTreeSet<Bytes>> {
    let members = Listing::elements(session, key, Type::Set, Selection::default());
    let items = members.all().await?;
    Ok(items.into_iter().map(|item| item.name).collect())
}

async fn evaluate(
    session: &Session,
    operation: SetOperation,
    keys: Vec<Bytes>,
) -> Outcome<BTreeSet<Bytes>> {
    let mut result = all_members(session, &keys[0]).await?;
    for key in &keys[1..] {
        let other = all_members(session, key).await?;
        match operation {
            SetOperation::Union => result.extend(other),
            SetOperation::Intersection => result.retain(|member| other.contains(member)),
            SetOperation::Difference => result.retain(|member| !other.contains(member)),
        }
        check_collected(
            result
                .iter()
                .map(|member| ITEM_OVERHEAD + member.len())
                .sum(),
        )?;
    }
    Ok(result)
}

async fn is_member(session: &Session, key: &Bytes, member: Bytes) -> Outcome<bool> {
    let read: Read = session.on_key(key, KeyOp::Contains { member }).await?;
    Ok(!read.entries.is_empty())
}

/// Removes a member by a conditional write. Of the clients that race for it, only one gets `true`.
async fn claim(session: &Session, key: &Bytes, member: &Bytes) -> Outcome<bool> {
    let member = member.clone();
    let decision: Decision = session.on_key(key, KeyOp::Claim { member }).await?;
    Ok(decision.existed)
}
