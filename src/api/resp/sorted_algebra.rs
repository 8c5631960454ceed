//! Unions, intersections and differences of sorted sets. A plain set counts with scores of 1.

use std::collections::BTreeMap;

use super::args::{Args, float};
use super::content::Content;
use super::reply::{Fault, Outcome};
use super::session::{MAX_GATHERED, Session, too_much};
use super::{sets, sorted};
use crate::Type;

pub(super) async fn combine(session: &Session, mut args: Args) -> Outcome {
    let (command, is_difference) = (args.command, args.command.starts_with("zdiff"));
    let target = if command.ends_with("store") {
        args.optional()
    } else {
        None
    };
    let count = u64::try_from(args.integer()?)
        .ok()
        .filter(|&count| count > 0);
    let count = count.ok_or_else(|| {
        Fault::new(format_args!(
            "at least 1 input key is needed for '{command}' command"
        ))
    })?;
    let mut sources = Vec::new();
    for key in args.take(count).ok_or(Fault::SYNTAX)? {
        match session.describe(&key).await?.holds {
            holds @ (None | Some(Type::Set | Type::SortedSet)) => {
                sources.push((key, holds == Some(Type::Set), 1.0))
            }
            _ => return Err(Fault::WRONG_TYPE),
        }
    }
    let limit = if command == "zintercard" {
        Some(sets::limit(&mut args)?)
    } else {
        None
    };
    let (mut join, mut with_scores): (fn(f64, f64) -> f64, _) = (|a, b| a + b, false);
    while let Some(option) = args.option() {
        match &option[..] {
            "WEIGHTS" if !is_difference && args.len() >= sources.len() => {
                for (_, _, weight) in &mut sources {
                    *weight = float(&args.bytes()?)
                        .ok_or_else(|| Fault::new("weight value is not a float"))?;
                }
            }
            "AGGREGATE" if !is_difference => {
                join = match args.option().as_deref() {
                    Some("SUM") => |a, b| a + b,
                    Some("MIN") => f64::min,
                    Some("MAX") => f64::max,
                    _ => return Err(Fault::SYNTAX),
                }
            }
            "WITHSCORES" if target.is_none() => with_scores = true,
            _ => return Err(Fault::SYNTAX),
        }
    }

    // Infinity times zero, or minus infinity, counts as zero.
    let (mut result, or_zero) = (
        BTreeMap::new(),
        |score: f64| if score.is_nan() { 0.0 } else { score },
    );
    for (index, (key, is_plain, weight)) in sources.into_iter().enumerate() {
        let members: BTreeMap<_, _> = match is_plain {
            true => sets::members(session, &key)
                .await?
                .into_iter()
                .map(|member| (member, 1.0))
                .collect(),
            false => sorted::everything(session, &key)
                .await?
                .into_iter()
                .collect(),
        };
        let admits_new = index == 0 || command.starts_with("zunion");
        result.retain(|member, _| admits_new || members.contains_key(member) != is_difference);
        for (member, score) in members
            .into_iter()
            .map(|(member, score)| (member, or_zero(score * weight)))
        {
            match result.get_mut(&member) {
                Some(known) => *known = or_zero(join(*known, score)),
                None => result.extend(admits_new.then_some((member, score))),
            }
        }
        if result.keys().map(|member| 64 + member.len()).sum::<usize>() > MAX_GATHERED {
            return Err(too_much());
        }
    }
    let (size, mut members) = (result.len(), Vec::from_iter(result));
    members.sort_by(|a, b| (a.1 + 0.0).total_cmp(&(b.1 + 0.0)));
    match (limit, target) {
        (Some(limit), _) => Ok(size.min(limit).into()),
        (_, Some(target)) => Content::Sorted(members)
            .store(session, &target, None)
            .await
            .map(|()| size.into()),
        _ => Ok(sorted::reply(members, with_scores)),
    }
}
