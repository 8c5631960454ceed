//! The commands on one sorted set.

use bytes::Bytes;

use super::args::{Args, float, integer};
use super::content::Content;
use super::draw::{Draw, RUN};
use super::keys::Scan;
use super::lists::pop_arguments;
use super::reply::{Fault, Outcome, Reply, spell_double};
use super::session::Session;
use crate::protocol::{CasOp, Decision, Edge, Extent, Rule, SortedOp, Type};

#[derive(Clone, Copy, PartialEq)]
enum By {
    Rank,
    Score,
    Lex,
}

async fn apply(session: &Session, key: &Bytes, op: SortedOp) -> Outcome<Decision> {
    let decision = session.act(key, CasOp::Sorted(op)).await;
    decision
        .map_err(|fault| fault.reword(&Fault::NOT_INTEGER, "resulting score is not a number (NaN)"))
}

fn scored(decision: Decision) -> Vec<(Bytes, f64)> {
    decision
        .pieces
        .into_iter()
        .filter_map(|piece| Some((piece.bytes, piece.score?)))
        .collect()
}

pub(super) fn reply(members: Vec<(Bytes, f64)>, with_scores: bool) -> Reply {
    let pairs = members
        .into_iter()
        .map(|(member, score)| (Reply::from(member), score.into()));
    if with_scores {
        Reply::Pairs(pairs.collect())
    } else {
        Reply::array(pairs.map(|(member, _)| member))
    }
}

async fn slice(
    session: &Session,
    key: &Bytes,
    extent: Extent,
    offset: u64,
    limit: u64,
) -> Outcome<Decision> {
    apply(
        session,
        key,
        SortedOp::Range {
            extent,
            reverse: false,
            offset,
            limit,
        },
    )
    .await
}

pub(super) async fn everything(session: &Session, key: &Bytes) -> Outcome<Vec<(Bytes, f64)>> {
    slice(session, key, Extent::Ranks(0, -1), 0, u64::MAX)
        .await
        .map(scored)
}

pub(super) async fn add(session: &Session, mut args: Args) -> Outcome {
    let (key, mut rule, mut counts_changes, mut increments) = (
        args.bytes()?,
        Rule::default(),
        false,
        args.command == "zincrby",
    );
    loop {
        let Rule {
            only_new,
            only_old,
            only_higher,
            only_lower,
        } = &mut rule;
        let flags = [
            ("NX", only_new),
            ("XX", only_old),
            ("GT", only_higher),
            ("LT", only_lower),
            ("CH", &mut counts_changes),
            ("INCR", &mut increments),
        ];
        let Some((_, is_set)) = flags.into_iter().find(|(name, _)| args.flag(name)) else {
            break;
        };
        *is_set = true;
    }
    let pairs = args
        .pairs()
        .ok()
        .filter(|pairs| !pairs.is_empty())
        .ok_or(Fault::SYNTAX)?;
    if rule.only_new && rule.only_old {
        return Err(Fault::new(
            "XX and NX options at the same time are not compatible",
        ));
    }
    if [rule.only_new, rule.only_higher, rule.only_lower]
        .iter()
        .filter(|&&is_set| is_set)
        .count()
        > 1
    {
        return Err(Fault::new(
            "GT, LT, and/or NX options at the same time are not compatible",
        ));
    }
    if increments && pairs.len() > 1 {
        return Err(Fault::new(
            "INCR option supports a single increment-element pair",
        ));
    }
    let members = pairs
        .into_iter()
        .map(|(score, member)| Ok((member, float(&score).ok_or(Fault::NOT_FLOAT)?)));
    let mut members: Vec<_> = members.collect::<Outcome<_>>()?;
    if let Some((member, by)) = members.pop_if(|_| increments) {
        return Ok(
            scored(apply(session, &key, SortedOp::Increment { member, by, rule }).await?)
                .pop()
                .map(|(_, score)| score)
                .into(),
        );
    }
    let decision = apply(session, &key, SortedOp::Add { members, rule }).await?;
    Ok(if counts_changes {
        decision.pieces.len().into()
    } else {
        decision.number.into()
    })
}

pub(super) async fn remove(session: &Session, mut args: Args) -> Outcome {
    Ok(apply(
        session,
        &args.bytes()?,
        SortedOp::Remove {
            members: args.rest(),
        },
    )
    .await?
    .number
    .into())
}

pub(super) async fn scores(session: &Session, mut args: Args) -> Outcome {
    let mut scores = apply(
        session,
        &args.bytes()?,
        SortedOp::Scores {
            members: args.rest(),
        },
    )
    .await?
    .pieces
    .into_iter()
    .map(|piece| piece.score);
    Ok(if args.command == "zscore" {
        scores.next().flatten().into()
    } else {
        Reply::array(scores)
    })
}

pub(super) async fn count(session: &Session, mut args: Args) -> Outcome {
    let (key, by) = (
        args.bytes()?,
        if args.command == "zcount" {
            By::Score
        } else {
            By::Lex
        },
    );
    let extent = if args.len() > 0 {
        extent(by, args.bytes()?, args.bytes()?)?
    } else {
        Extent::Ranks(0, -1)
    };
    Ok(slice(session, &key, extent, 0, 0).await?.number.into())
}

pub(super) async fn rank(session: &Session, mut args: Args) -> Outcome {
    let (key, member) = (args.bytes()?, args.bytes()?);
    let with_score = if args.len() > 1 {
        return Err(Fault::arity(args.command));
    } else {
        args.flag("WITHSCORE")
    };
    args.finish()?;
    let decision = apply(
        session,
        &key,
        SortedOp::Rank {
            member,
            reverse: args.command == "zrevrank",
        },
    )
    .await?;
    Ok(match (decision.number, scored(decision).pop()) {
        (rank, _) if !with_score => rank.into(),
        (Some(rank), Some((_, score))) => Reply::Array(vec![rank.into(), score.into()]),
        _ => Reply::NullArray,
    })
}

/// `ZRANGE`, `ZRANGESTORE`, and the older commands that fix the order or the kind of bounds by their name.
pub(super) async fn range(session: &Session, mut args: Args) -> Outcome {
    let target = if args.command == "zrangestore" {
        args.optional()
    } else {
        None
    };
    let (key, mut low, mut high) = (args.bytes()?, args.bytes()?, args.bytes()?);
    let is_open = matches!(args.command, "zrange" | "zrangestore");
    let (mut by, mut reverse, mut with_scores, mut window) = (
        by_name(args.command),
        args.command.starts_with("zrev"),
        false,
        (0, -1),
    );
    while let Some(option) = args.option() {
        match &option[..] {
            "WITHSCORES" if target.is_none() => with_scores = true,
            "LIMIT" if args.len() >= 2 => window = (args.integer()?, args.integer()?),
            "REV" if is_open && !reverse => reverse = true,
            "BYSCORE" if is_open && by == By::Rank => by = By::Score,
            "BYLEX" if is_open && by == By::Rank => by = By::Lex,
            _ => return Err(Fault::SYNTAX),
        }
    }
    match by {
        By::Rank if window.1 != -1 => {
            return Err(Fault::new(
                "syntax error, LIMIT is only supported in combination with either BYSCORE or BYLEX",
            ));
        }
        By::Lex if with_scores => {
            return Err(Fault::new(
                "syntax error, WITHSCORES not supported in combination with BYLEX",
            ));
        }
        By::Rank => window.0 = 0,
        _ if reverse => std::mem::swap(&mut low, &mut high),
        _ => {}
    }
    // An offset below zero leaves nothing, and a count below zero is no limit.
    let op = SortedOp::Range {
        extent: extent(by, low, high)?,
        reverse,
        offset: window.0 as u64,
        limit: window.1 as u64,
    };
    let members = scored(apply(session, &key, op).await?);
    let (size, Some(target)) = (members.len(), target) else {
        return Ok(reply(members, with_scores));
    };
    Content::Sorted(members)
        .store(session, &target, None)
        .await
        .map(|()| size.into())
}

pub(super) async fn remove_range(session: &Session, mut args: Args) -> Outcome {
    let (key, extent) = (
        args.bytes()?,
        extent(by_name(args.command), args.bytes()?, args.bytes()?)?,
    );
    Ok(apply(session, &key, SortedOp::RemoveRange { extent })
        .await?
        .number
        .into())
}

pub(super) async fn pop(session: &Session, mut args: Args) -> Outcome {
    let key = args.bytes()?;
    let count = if args.len() > 1 {
        Err(Fault::SYNTAX)
    } else {
        args.count()
    }?;
    let popped = scored(
        apply(
            session,
            &key,
            SortedOp::Pop {
                highest: args.command == "zpopmax",
                count: count.unwrap_or(1),
            },
        )
        .await?,
    );
    Ok(match count {
        Some(_) => reply(popped, true),
        None => Reply::array(
            popped
                .into_iter()
                .flat_map(|(member, score)| [Reply::from(member), score.into()]),
        ),
    })
}

pub(super) async fn pop_first(session: &Session, args: Args) -> Outcome {
    let (keys, highest, count) = pop_arguments(args, ["MAX", "MIN"])?;
    for key in keys {
        let popped = scored(apply(session, &key, SortedOp::Pop { highest, count }).await?);
        if !popped.is_empty() {
            let pairs = popped
                .into_iter()
                .map(|(member, score)| Reply::Array(vec![member.into(), score.into()]));
            return Ok(Reply::Array(vec![key.into(), Reply::array(pairs)]));
        }
    }
    Ok(Reply::NullArray)
}

/// From a run of members at a random rank.
pub(super) async fn random(session: &Session, mut args: Args) -> Outcome {
    let (key, draw) = (args.bytes()?, Draw::parse(args, Some("WITHSCORES"))?);
    let length = slice(session, &key, Extent::Ranks(0, -1), 0, 0)
        .await?
        .number
        .unwrap_or(0) as u64;
    let run = draw
        .count
        .map_or(1, |count| count.unsigned_abs().max(RUN as u64));
    let members = scored(
        slice(
            session,
            &key,
            Extent::Ranks(0, -1),
            rand::random_range(0..=length.saturating_sub(run)),
            run,
        )
        .await?,
    );
    draw.reply(
        members
            .into_iter()
            .map(|(member, score)| (member, score.into()))
            .collect(),
    )
}

pub(super) async fn scan(session: &Session, mut args: Args) -> Outcome {
    let (key, cursor) = (args.bytes()?, Scan::cursor(&mut args)?);
    let scan = if session.expect(&key, Type::SortedSet).await? {
        Scan::parse(cursor, args)?
    } else {
        Scan::default()
    };
    Ok(scan.reply(
        None,
        everything(session, &key)
            .await?
            .into_iter()
            .map(|(member, score)| (member, Some(spell_double(score).into()))),
    ))
}

fn by_name(command: &str) -> By {
    [("byscore", By::Score), ("bylex", By::Lex)]
        .into_iter()
        .find(|(end, _)| command.ends_with(end))
        .map_or(By::Rank, |(_, by)| by)
}

fn extent(by: By, low: Bytes, high: Bytes) -> Outcome<Extent> {
    let score = |text: &Bytes| match text.strip_prefix(b"(") {
        Some(number) => float(number).map(Edge::Excluding),
        None => float(text).map(Edge::Including),
    };
    let member = |text: &Bytes| match &text[..] {
        b"-" => Some(Edge::Lowest),
        b"+" => Some(Edge::Highest),
        [b'(', ..] => Some(Edge::Excluding(text.slice(1..))),
        [b'[', ..] => Some(Edge::Including(text.slice(1..))),
        _ => None,
    };
    match by {
        By::Rank => integer(&low)
            .zip(integer(&high))
            .map(|(low, high)| Extent::Ranks(low, high))
            .ok_or(Fault::NOT_INTEGER),
        By::Score => score(&low)
            .zip(score(&high))
            .map(|(low, high)| Extent::Scores(low, high))
            .ok_or_else(|| Fault::new("min or max is not a float")),
        By::Lex => member(&low)
            .zip(member(&high))
            .map(|(low, high)| Extent::Members(low, high))
            .ok_or_else(|| Fault::new("min or max not valid string range item")),
    }
}
