//! The handlers for lists and sorted sets.

use axum::response::Response;

use super::conditions::{apply, if_existed, no_content};
use super::wire::{Lifetime, ListChange, Pieces, Pop, Ranked, Score, ScoreChange, unspell};
use super::{Call, bad_request};
use crate::protocol::{
    CasOp, CasRequest, Decision, Edge, Extent, ListOp, MAX_ITEMS, Rule, SortedOp, Type,
};
use crate::{Code, Error};

const DEFAULT_LIMIT: u64 = 1000;

pub(super) async fn items(call: Call<'_>) -> Result<Response, Error> {
    let start: i64 = call
        .query
        .get("offset", Code::BadRequest, str::parse)?
        .unwrap_or(0);
    let stop = start.saturating_add(limit(&call)? as i64 - 1);
    pieces(
        call,
        CasOp::List(ListOp::Range {
            start,
            stop: if start < 0 { stop.min(-1) } else { stop },
        }),
    )
    .await
}

pub(super) async fn change_list(call: Call<'_>) -> Result<Response, Error> {
    let ListChange {
        push,
        push_base64,
        pop,
        trim,
        front,
    } = call.json_body()?;
    let texts = push
        .into_iter()
        .map(|text| (Some(text), None))
        .chain(push_base64.into_iter().map(|text| (None, Some(text))));
    let items: Vec<_> = texts
        .filter_map(|(text, base64)| unspell("push", text, base64).transpose())
        .collect::<Result<_, _>>()?;
    let op = match (items.is_empty(), pop, trim) {
        (false, None, None) => ListOp::Push {
            front: front.unwrap_or(false),
            items,
        },
        (true, Some(count), None) => ListOp::Pop {
            front: front.unwrap_or(true),
            count,
        },
        (true, None, Some([start, stop])) => ListOp::Trim { start, stop },
        _ => return Err(bad_request("give one of `push`, `pop` and `trim`")),
    };
    pieces(call, CasOp::List(op)).await
}

pub(super) async fn members(call: Call<'_>) -> Result<Response, Error> {
    let edge = |name, none| {
        Ok::<_, Error>(
            call.query
                .get(name, Code::BadRequest, Score::parse)?
                .map_or(none, Edge::Including),
        )
    };
    let extent = Extent::Scores(edge("min", Edge::Lowest)?, edge("max", Edge::Highest)?);
    let offset = call
        .query
        .get("offset", Code::BadRequest, str::parse)?
        .unwrap_or(0);
    let op = SortedOp::Range {
        extent,
        reverse: call.query.flag("reverse")?,
        offset,
        limit: limit(&call)?,
    };
    pieces(call, CasOp::Sorted(op)).await
}

pub(super) async fn pop_members(call: Call<'_>) -> Result<Response, Error> {
    let Pop { pop, highest } = call.json_body()?;
    pieces(
        call,
        CasOp::Sorted(SortedOp::Pop {
            highest,
            count: pop,
        }),
    )
    .await
}

pub(super) async fn member(mut call: Call<'_>) -> Result<Response, Error> {
    let op = SortedOp::Rank {
        member: call.target.name.take().unwrap_or_default(),
        reverse: call.query.flag("reverse")?,
    };
    let Decision {
        number: rank,
        pieces,
        ..
    } = call
        .on_key(CasRequest::new(CasOp::Sorted(op)).into())
        .await?;
    let score = pieces.first().and_then(|piece| piece.score);
    let score = score.ok_or_else(|| {
        Error::new(
            Code::KeyNotFound,
            "the sorted set does not have that member",
        )
    })?;
    call.json(&Ranked {
        score: score.into(),
        rank,
    })
}

pub(super) async fn rescore(mut call: Call<'_>) -> Result<Response, Error> {
    let (member, rule) = (call.target.name.take().unwrap_or_default(), Rule::default());
    let (op, given) = match call.json_body()? {
        ScoreChange::Score(score) => {
            let score = score.number()?;
            (
                SortedOp::Add {
                    members: vec![(member, score)],
                    rule,
                },
                Some(score),
            )
        }
        ScoreChange::By(by) => (
            SortedOp::Increment {
                member,
                by: by.number()?,
                rule,
            },
            None,
        ),
    };
    let score = move |decision: &Decision| {
        given
            .or(decision.pieces.first().and_then(|piece| piece.score))
            .unwrap_or_default()
    };
    apply(call, CasOp::Sorted(op), Vec::new(), |call, decision| {
        call.json(&Ranked {
            score: score(decision).into(),
            rank: None,
        })
    })
    .await
}

pub(super) async fn remove_member(mut call: Call<'_>) -> Result<Response, Error> {
    let members = Vec::from_iter(call.target.name.take());
    apply(
        call,
        CasOp::Sorted(SortedOp::Remove { members }),
        Vec::new(),
        no_content,
    )
    .await
}

pub(super) async fn touch(call: Call<'_>, of: Type) -> Result<Response, Error> {
    let ttl = call
        .json_body::<Lifetime>()?
        .ttl
        .ok_or_else(|| bad_request("the body changes nothing: give a `ttl`"))?;
    apply(call, CasOp::Touch(of, ttl), Vec::new(), if_existed).await
}

pub(super) async fn delete(call: Call<'_>, of: Type) -> Result<Response, Error> {
    apply(call, CasOp::Delete(of), Vec::new(), no_content).await
}

async fn pieces(call: Call<'_>, act: CasOp) -> Result<Response, Error> {
    apply(call, act, Vec::new(), |call, decision| {
        call.json(&Pieces::of(decision))
    })
    .await
}

fn limit(call: &Call) -> Result<u64, Error> {
    let limit = call
        .query
        .get("limit", Code::BadRequest, str::parse)?
        .unwrap_or(DEFAULT_LIMIT);
    (1..=MAX_ITEMS as u64)
        .contains(&limit)
        .then_some(limit)
        .ok_or_else(|| bad_request(format!("limit must be from 1 to {MAX_ITEMS}")))
}
