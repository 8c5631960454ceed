//! The handlers for lists and sorted sets. Every operation on them, even a read, is a CAS request.

use axum::response::Response;

use super::call::Call;
use super::cas::{self, no_content, no_content_if_existed};
use super::error::bad_request;
use super::waiting;
use super::wire::{Lifetime, ListChange, Pieces, Pop, Ranked, Score, ScoreChange, decode_list};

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
    // A range that starts at a negative index must not run past the end and wrap to the front.
    let stop = if start < 0 { stop.min(-1) } else { stop };
    run_for_items(call, CasOp::List(ListOp::Range { start, stop })).await
}

pub(super) async fn change_list(call: Call<'_>) -> Result<Response, Error> {
    let ListChange {
        push,
        push_base64,
        pop,
        trim,
        front,
    } = call.json_body()?;
    let items = decode_list("push", push, push_base64)?;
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
    match (waiting::duration(&call)?, pop) {
        (None, _) => run_for_items(call, CasOp::List(op)).await,
        (Some(wait), Some(_)) => waiting::pop(call, Type::List, CasOp::List(op), wait).await,
        (Some(_), None) => Err(bad_request("only a pop can wait")),
    }
}

pub(super) async fn members(call: Call<'_>) -> Result<Response, Error> {
    let min = call.query.get("min", Code::BadRequest, Score::parse)?;
    let max = call.query.get("max", Code::BadRequest, Score::parse)?;
    let extent = Extent::Scores(
        min.map_or(Edge::Lowest, Edge::Including),
        max.map_or(Edge::Highest, Edge::Including),
    );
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
    run_for_items(call, CasOp::Sorted(op)).await
}

pub(super) async fn pop_members(call: Call<'_>) -> Result<Response, Error> {
    let Pop { pop, highest } = call.json_body()?;
    let op = SortedOp::Pop {
        highest,
        count: pop,
    };
    match waiting::duration(&call)? {
        Some(wait) => waiting::pop(call, Type::SortedSet, CasOp::Sorted(op), wait).await,
        None => run_for_items(call, CasOp::Sorted(op)).await,
    }
}

pub(super) async fn member(mut call: Call<'_>) -> Result<Response, Error> {
    let op = SortedOp::Rank {
        member: call.target.name.take().unwrap_or_default(),
        reverse: call.query.flag("reverse")?,
    };
    let request = CasRequest::new(CasOp::Sorted(op));
    let decision: Decision = call.execute_on_key(request.into()).await?;

    let rank = decision.number;
    let score = decision.pieces.first().and_then(|piece| piece.score);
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
    let member = call.target.name.take().unwrap_or_default();
    let rule = Rule::default();
    let (op, given_score) = match call.json_body()? {
        ScoreChange::Score(score) => {
            let score = score.number()?;
            let members = vec![(member, score)];
            (SortedOp::Add { members, rule }, Some(score))
        }
        ScoreChange::By(by) => {
            let by = by.number()?;
            (SortedOp::Increment { member, by, rule }, None)
        }
    };

    cas::run(call, CasOp::Sorted(op), Vec::new(), |call, decision| {
        let incremented_score = decision.pieces.first().and_then(|piece| piece.score);
        let score = given_score.or(incremented_score).unwrap_or_default();
        call.json(&Ranked {
            score: score.into(),
            rank: None,
        })
    })
    .await
}

pub(super) async fn remove_member(mut call: Call<'_>) -> Result<Response, Error> {
    let members = Vec::from_iter(call.target.name.take());
    let op = CasOp::Sorted(SortedOp::Remove { members });
    cas::run(call, op, Vec::new(), no_content).await
}

pub(super) async fn touch(call: Call<'_>, of: Type) -> Result<Response, Error> {
    let ttl = call
        .json_body::<Lifetime>()?
        .ttl
        .ok_or_else(|| bad_request("the body changes nothing: give a `ttl`"))?;
    cas::run(
        call,
        CasOp::Touch(of, ttl),
        Vec::new(),
        no_content_if_existed,
    )
    .await
}

pub(super) async fn delete(call: Call<'_>, of: Type) -> Result<Response, Error> {
    cas::run(call, CasOp::Delete(of), Vec::new(), no_content).await
}

/// Runs an operation, and responds with the items or members that it read or popped.
async fn run_for_items(call: Call<'_>, op: CasOp) -> Result<Response, Error> {
    cas::run(call, op, Vec::new(), |call, decision| {
        call.json(&Pieces::of(decision))
    })
    .await
}

fn limit(call: &Call) -> Result<u64, Error> {
    let limit = call
        .query
        .get("limit", Code::BadRequest, str::parse)?
        .unwrap_or(DEFAULT_LIMIT);
    if !(1..=MAX_ITEMS as u64).contains(&limit) {
        return Err(bad_request(format!("limit must be from 1 to {MAX_ITEMS}")));
    }
    Ok(limit)
}
