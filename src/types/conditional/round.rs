//! Gives each request of a batch its outcome under one ballot, and makes the proposal that stands for them.

use bytes::Bytes;

use super::batch::CasBatch;
use super::block;
use super::kept_answers::KeptAnswers;
use super::queue::{Caller, CasOutcome};
use super::request::{adds_data, no_room};
use super::surroundings::Surroundings;
use crate::coordinator::PreparedBallot;
use crate::env::{Bug, Mark};
use crate::protocol::{CasOp, Decision};
use crate::types::key::Key;
use crate::version::{Address, Lineage, Proposal};
use crate::{Code, Error};

/// The answers to tickets go to every replica's memory. Past this many bytes in a batch, they are left out.
const MAX_LINEAGE_BYTES: usize = 1 << 20;

/// What becomes of a batch, if its proposal is chosen.
pub(super) struct Round {
    /// One for each caller.
    pub outcomes: Vec<CasOutcome>,
    /// `None` if there is nothing to store.
    pub proposal: Option<Proposal>,
}

pub(super) async fn run(
    key: &Key<'_>,
    address: &Address,
    surroundings: &Surroundings,
    prepared: &PreparedBallot,
    callers: &[Caller],
) -> Result<Round, Error> {
    let env = key.scope().env();
    let gc_epoch = prepared.gc_epoch();
    let mut kept = KeptAnswers::read(key, callers).await?;
    let mut batch = CasBatch::new(key, surroundings, prepared.record.clone(), gc_epoch);

    let mut outcomes = Vec::new();
    for (revision, caller) in (prepared.ballot..).zip(callers) {
        let idempotency = caller.cas.idempotency();
        if let Some(outcome) = idempotency.and_then(|it| kept.recall(env, it)) {
            outcomes.push(outcome);
            continue;
        }
        let outcome = apply(&mut batch, caller, revision, &outcomes, prepared).await;
        if let Some(idempotency) = idempotency {
            kept.keep(env, idempotency, &outcome, revision, gc_epoch);
        }
        outcomes.push(outcome);
    }
    if let Some(record) = batch.changed_record() {
        surroundings.mark(key, record).await?;
    }

    let mut proposal = batch.into_proposal(address, prepared.flush_number(key.shard().namespace));
    if let Some(proposal) = &mut proposal
        && !prepared.view().level.is_first()
    {
        proposal.lineage = Some(lineage(prepared, callers, &outcomes));
    }
    let answers = kept.into_new_records();
    if !answers.is_empty() {
        let unchanged = || Proposal::without_change(address, prepared.ballot);
        let proposal = proposal.get_or_insert_with(unchanged);
        proposal.records.extend(answers);
    }
    Ok(Round { outcomes, proposal })
}

/// `earlier` are the batch's outcomes so far.
async fn apply(
    batch: &mut CasBatch<'_>,
    caller: &Caller,
    revision: u64,
    earlier: &[CasOutcome],
    prepared: &PreparedBallot,
) -> CasOutcome {
    let env = batch.key().scope().env();
    let request = &caller.cas.request;
    if request.ticket.is_some_and(|it| !it.admits(prepared.ballot))
        && !(request.is_write() && env.planted(Bug::IgnoreWindow))
    {
        env.mark(Mark::WindowMissed);
        let detail = "the round lies outside the window of the write's ticket";
        return Err(Error::new(Code::WindowMissed, detail));
    }
    match &request.op {
        CasOp::Block(block) => {
            Box::pin(block::apply(
                batch, caller, block, revision, earlier, prepared,
            ))
            .await
        }
        _ if !prepared.has_room && adds_data(request) => Err(no_room(env)),
        &CasOp::Add { by, .. } if caller.cas.is_on_counter() => {
            batch.count(&caller.cas, by, revision)
        }
        _ => batch.apply(&caller.cas, revision).await,
    }
}

/// A ticket whose write has changed nothing is left out. Nobody has its answer, so a resend may be decided anew.
fn lineage(prepared: &PreparedBallot, callers: &[Caller], outcomes: &[CasOutcome]) -> Lineage {
    let mut answers = Vec::new();
    let mut room = MAX_LINEAGE_BYTES;
    for ((revision, caller), outcome) in (prepared.ballot..).zip(callers).zip(outcomes) {
        if let (Some(ticket), Ok(decision)) = (caller.cas.request.ticket, outcome)
            && decision.revision == revision
        {
            let answer = encode_within(decision, room);
            room -= answer.len();
            answers.push((ticket.id, answer));
        }
    }
    Lineage {
        base: prepared.record.revision(),
        answers,
    }
}

fn encode_within(decision: &Decision, room: usize) -> Bytes {
    let encoded = rmp_serde::to_vec(decision).ok();
    let fitting = encoded.filter(|encoded| encoded.len() <= room);
    fitting.unwrap_or_default().into()
}
