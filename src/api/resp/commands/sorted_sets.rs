//! The commands on the members of one sorted set.

use bytes::Bytes;
use rand::RngExt;

use super::lists::MultiPop;
use super::random::{MIN_SAMPLE, RandomOptions};
use crate::api::content::scored_members;
use crate::api::resp::session::Session;
use crate::api::resp::wire::number::parse_double;
use crate::api::resp::wire::{Args, Fault, Outcome, Reply};
use crate::protocol::{CasOp, Decision, Extent, Rule, SortedOp};

pub const ALL_RANKS: Extent = Extent::Ranks(0, -1);

/// Whether a reply has each member's score.
#[derive(Clone, Copy, PartialEq)]
pub enum Scores {
    With,
    Without,
}

pub async fn apply(session: &Session, key: &Bytes, op: SortedOp) -> Outcome<Decision> {
    let decision = session.cas(key, CasOp::Sorted(op)).await;
    decision
        .map_err(|fault| fault.reword(&Fault::NOT_INTEGER, "resulting score is not a number (NaN)"))
}

pub async fn all_members(session: &Session, key: &Bytes) -> Outcome<Vec<(Bytes, f64)>> {
    members_from_rank(session, key, 0, u64::MAX).await
}

async fn members_from_rank(
    session: &Session,
    key: &Bytes,
    offset: u64,
    limit: u64,
) -> Outcome<Vec<(Bytes, f64)>> {
    let range = SortedOp::Range {
        extent: ALL_RANKS,
        reverse: false,
        offset,
        limit,
    };
    apply(session, key, range).await.map(scored_members)
}

/// Counts the members in `extent`, without reading them.
pub async fn count_in(session: &Session, key: &Bytes, extent: Extent) -> Outcome<Option<i64>> {
    let range = SortedOp::Range {
        extent,
        reverse: false,
        offset: 0,
        limit: 0,
    };
    Ok(apply(session, key, range).await?.number)
}

pub fn members_reply(members: Vec<(Bytes, f64)>, scores: Scores) -> Reply {
    let pairs = members
        .into_iter()
        .map(|(member, score)| (Reply::from(member), score.into()));
    match scores {
        Scores::With => Reply::Pairs(pairs.collect()),
        Scores::Without => Reply::array(pairs.map(|(member, _)| member)),
    }
}

/// The flags of `ZADD`.
#[derive(Default)]
struct AddOptions {
    rule: Rule,
    /// `CH`: the reply counts changed scores too, and not only new members.
    counts_changes: bool,
    increments: bool,
}

impl AddOptions {
    fn parse(args: &mut Args) -> Self {
        let mut options = Self {
            increments: args.command == "zincrby",
            ..Self::default()
        };
        loop {
            if args.flag("NX") {
                options.rule.only_new = true;
            } else if args.flag("XX") {
                options.rule.only_old = true;
            } else if args.flag("GT") {
                options.rule.only_higher = true;
            } else if args.flag("LT") {
                options.rule.only_lower = true;
            } else if args.flag("CH") {
                options.counts_changes = true;
            } else if args.flag("INCR") {
                options.increments = true;
            } else {
                return options;
            }
        }
    }

    fn check(&self, member_count: usize) -> Outcome<()> {
        let rule = self.rule;
        if rule.only_new && rule.only_old {
            return Err(Fault::new(
                "XX and NX options at the same time are not compatible",
            ));
        }
        let exclusive = [rule.only_new, rule.only_higher, rule.only_lower];
        if exclusive.into_iter().filter(|&is_set| is_set).count() > 1 {
            return Err(Fault::new(
                "GT, LT, and/or NX options at the same time are not compatible",
            ));
        }
        if self.increments && member_count > 1 {
            return Err(Fault::new(
                "INCR option supports a single increment-element pair",
            ));
        }
        Ok(())
    }
}

/// `ZADD` and `ZINCRBY`.
pub async fn add(session: &Session, mut args: Args) -> Outcome {
    let key = args.bytes()?;
    let options = AddOptions::parse(&mut args);
    let pairs = match args.pairs() {
        Ok(pairs) if !pairs.is_empty() => pairs,
        _ => return Err(Fault::SYNTAX),
    };
    options.check(pairs.len())?;
    let mut members = Vec::new();
    for (score, member) in pairs {
        members.push((member, parse_double(&score).ok_or(Fault::NOT_FLOAT)?));
    }

    let rule = options.rule;
    if options.increments
        && let Some((member, by)) = members.pop()
    {
        let decision = apply(session, &key, SortedOp::Increment { member, by, rule }).await?;
        let new_score = scored_members(decision).pop().map(|(_, score)| score);
        return Ok(new_score.into());
    }

    let decision = apply(session, &key, SortedOp::Add { members, rule }).await?;
    if options.counts_changes {
        Ok(decision.pieces.len().into())
    } else {
        Ok(decision.number.into())
    }
}

pub async fn remove(session: &Session, mut args: Args) -> Outcome {
    let key = args.bytes()?;
    let members = args.rest();
    let decision = apply(session, &key, SortedOp::Remove { members }).await?;
    Ok(decision.number.into())
}

/// `ZSCORE` and `ZMSCORE`.
pub async fn scores(session: &Session, mut args: Args) -> Outcome {
    let key = args.bytes()?;
    let members = args.rest();
    let decision = apply(session, &key, SortedOp::Scores { members }).await?;
    let mut scores = decision.pieces.into_iter().map(|piece| piece.score);
    if args.command == "zscore" {
        Ok(scores.next().flatten().into())
    } else {
        Ok(Reply::array(scores))
    }
}

pub async fn rank(session: &Session, mut args: Args) -> Outcome {
    let key = args.bytes()?;
    let member = args.bytes()?;
    if args.len() > 1 {
        return Err(Fault::arity(args.command));
    }
    let with_score = args.flag("WITHSCORE");
    args.finish()?;

    let reverse = args.command == "zrevrank";
    let decision = apply(session, &key, SortedOp::Rank { member, reverse }).await?;
    if !with_score {
        return Ok(decision.number.into());
    }
    Ok(match (decision.number, scored_members(decision).pop()) {
        (Some(rank), Some((_, score))) => Reply::Array(vec![rank.into(), score.into()]),
        _ => Reply::NullArray,
    })
}

pub async fn pop(session: &Session, mut args: Args) -> Outcome {
    let key = args.bytes()?;
    if args.len() > 1 {
        return Err(Fault::SYNTAX);
    }
    let count = args.pop_count()?;

    let pop = SortedOp::Pop {
        highest: args.command == "zpopmax",
        count: count.unwrap_or(1),
    };
    let popped = scored_members(apply(session, &key, pop).await?);
    if count.is_some() {
        return Ok(members_reply(popped, Scores::With));
    }
    // Without a count, the pair is flat even in RESP3.
    let flat = popped
        .into_iter()
        .flat_map(|(member, score)| [Reply::from(member), score.into()]);
    Ok(Reply::array(flat))
}

/// `ZMPOP` pops from the first of its sorted sets that has members.
pub async fn pop_first(session: &Session, args: Args) -> Outcome {
    let MultiPop { keys, end, count } = MultiPop::parse(args, ["MAX", "MIN"])?;
    let highest = end == "MAX";
    for key in keys {
        let popped = scored_members(apply(session, &key, SortedOp::Pop { highest, count }).await?);
        if !popped.is_empty() {
            let pairs = popped
                .into_iter()
                .map(|(member, score)| Reply::Array(vec![member.into(), score.into()]));
            return Ok(Reply::Array(vec![key.into(), Reply::array(pairs)]));
        }
    }
    Ok(Reply::NullArray)
}

/// `ZRANDMEMBER` draws from a run of members that starts at a random rank.
pub async fn random(session: &Session, mut args: Args) -> Outcome {
    let key = args.bytes()?;
    let options = RandomOptions::parse(args, Some("WITHSCORES"))?;
    let length = count_in(session, &key, ALL_RANKS).await?.unwrap_or(0) as u64;
    let sample_size = match options.count {
        Some(count) => count.unsigned_abs().max(MIN_SAMPLE as u64),
        None => 1,
    };

    let first_rank = session
        .rng()
        .random_range(0..=length.saturating_sub(sample_size));
    let sample = members_from_rank(session, &key, first_rank, sample_size).await?;
    let members = sample
        .into_iter()
        .map(|(member, score)| (member, score.into()));
    options.reply(session, members.collect())
}
