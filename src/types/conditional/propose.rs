//! Queues a CAS request on this node, and runs the task that takes its queue through Paxos.

use std::sync::Arc;

use tokio::sync::oneshot;
use tokio::time::{Instant, timeout_at};

use super::cache;
use super::queue::{Caller, CasOutcome, Pushed, QueueId};
use super::request::ForwardedCas;
use super::round::{self, Round};
use super::surroundings::Surroundings;
use crate::config::Shard;
use crate::coordinator::{CacheQuorums, PreparedBallot, Proposer, Trace, Traced};
use crate::env::{Bug, Mark};
use crate::protocol::WallTime;
use crate::transport::Fence;
use crate::types::key::Key;
use crate::types::keyspace::Keyspace;
use crate::types::scope::Scope;
use crate::version::{Address, BALLOT_STRIDE};
use crate::{Code, Error};

/// A proposal that was sent and may have been chosen.
struct Attempt {
    revision: u64,
    fence: Fence,
    /// What the batch's clients are told if it was.
    outcomes: Vec<CasOutcome>,
}

/// Has this node propose the request, and waits for the outcome.
pub(super) async fn propose(
    keyspace: &Arc<Keyspace>,
    shard: Shard,
    cas: ForwardedCas,
    deadline: Instant,
) -> CasOutcome {
    wait_in_queue(keyspace, shard, cas, deadline, None).await
}

/// `cache_quorums` are given in a memory namespace, whose queues go through rounds of another kind.
pub(super) async fn wait_in_queue(
    keyspace: &Arc<Keyspace>,
    shard: Shard,
    cas: ForwardedCas,
    deadline: Instant,
    cache_quorums: Option<CacheQuorums>,
) -> CasOutcome {
    let id = QueueId {
        shard,
        address: cas.address.clone(),
    };
    let cas = Arc::new(cas);
    let (reply, outcome) = oneshot::channel();
    let caller = Caller {
        cas: cas.clone(),
        arrived: keyspace.env().now(),
        deadline,
        reply,
        cache_quorums,
    };
    if keyspace.cas_queues().push(&id, caller)? == Pushed::OpenedQueue {
        let env = keyspace.env();
        match cache_quorums {
            Some(_) => env.spawn(cache::serve_queue(keyspace.clone(), id.clone())),
            None => env.spawn(serve_queue(keyspace.clone(), id.clone())),
        }
    }

    if let Ok(Ok(outcome)) = timeout_at(deadline, outcome).await {
        return outcome;
    }
    let error = Error::new(
        Code::DeadlinePassed,
        "no majority of the key's replicas agreed in time",
    );
    let was_still_queued = keyspace.cas_queues().withdraw(&id, &cas);
    if was_still_queued || !cas.request.is_write() {
        Err(error)
    } else {
        Err(error.maybe_applied())
    }
}

/// Decides one batch after another, until the queue is empty.
async fn serve_queue(keyspace: Arc<Keyspace>, id: QueueId) {
    let queues = keyspace.cas_queues();
    let mut proposer = Proposer::new(keyspace.coordinator(), id.shard, &id.address);
    while let Some(deadline) = queues.latest_deadline_or_close(&id) {
        let began = keyspace.env().now();
        let prepared = proposer.begin(deadline).await;
        let cutoff = match &prepared {
            Ok(prepared) => batch_cutoff(&keyspace, &id, &proposer, prepared, began).await,
            Err(_) => keyspace.env().now(),
        };
        let callers = queues.take_batch(&id, cutoff);

        let mut attempts = Vec::new();
        let decided = match prepared {
            Ok(prepared) => {
                decide_batch(&keyspace, &mut proposer, prepared, &callers, &mut attempts).await
            }
            Err(error) => Err(error),
        };
        let outcomes = decided.unwrap_or_else(|error| fail_batch(&callers, &attempts, &error));

        debug_assert_eq!(outcomes.len(), callers.len());
        for (caller, outcome) in callers.into_iter().zip(outcomes) {
            let _ = caller.reply.send(outcome);
        }
    }
}

/// The latest time of arrival with which a request may share the round that `began` then.
///
/// A request that came during the prepare must see the ordinary writes that were acknowledged before
/// it, and the promises may be older than those. So it joins only if a later read finds nothing new.
async fn batch_cutoff(
    keyspace: &Keyspace,
    id: &QueueId,
    proposer: &Proposer<'_>,
    prepared: &PreparedBallot,
    began: Instant,
) -> Instant {
    let now = keyspace.env().now();
    let may_join = keyspace.env().planted(Bug::AdmitLatecomers)
        || (keyspace.cas_queues().has_arrival_after(id, began)
            && proposer.is_still_current(prepared).await);
    if may_join { now } else { began }
}

/// Proposes the batch until it is chosen, and returns an outcome for each caller.
///
/// The requests are applied anew only if no earlier attempt was chosen. After an error, `attempts`
/// holds the proposals that may yet be.
async fn decide_batch(
    keyspace: &Arc<Keyspace>,
    proposer: &mut Proposer<'_>,
    mut prepared: PreparedBallot,
    callers: &[Caller],
    attempts: &mut Vec<Attempt>,
) -> Result<Vec<CasOutcome>, Error> {
    debug_assert!(
        callers.len() as u64 <= BALLOT_STRIDE,
        "a batch's revisions must stay below the next ballot"
    );
    let Some(most_patient) = callers.iter().max_by_key(|caller| caller.deadline) else {
        return Ok(Vec::new());
    };
    let deadline = most_patient.deadline;
    let address = &most_patient.cas.address;

    let mut is_first_round = true;
    loop {
        let scope = Scope::internal(keyspace, most_patient.cas.namespace, deadline)?;
        let key = Key::new(&scope, &address.key())?;
        // Only the first is given up for this, so that ordinary writes cannot starve the batch.
        let is_too_old = std::mem::take(&mut is_first_round) && predates_record(&scope, &prepared);
        if !is_too_old
            && let Some(surroundings) =
                Surroundings::of_round(&key, address, proposer, &mut prepared).await?
        {
            let Round { outcomes, proposal } =
                round::run(&key, address, &surroundings, &prepared, callers).await?;
            if let Some(proposal) = proposal.as_ref().filter(|it| it.changes_own_record()) {
                attempts.push(Attempt {
                    revision: proposal.revision,
                    fence: prepared.fence(),
                    outcomes: outcomes.clone(),
                });
            }
            if proposer.decide(&prepared, proposal, deadline).await? {
                return Ok(outcomes);
            }
        }

        // The round was interrupted, but another proposer may have finished the proposal.
        prepared = proposer.begin(deadline).await?;
        let revision = prepared.record.revision();
        if let Some(chosen) = attempts
            .iter()
            .position(|attempt| attempt.revision == revision)
        {
            keyspace.env().mark(Mark::OwnProposalFound);
            return Ok(attempts.swap_remove(chosen).outcomes);
        }
        let resolved = resolve_doubts(&key, address, &prepared, attempts, deadline);
        if let Some(chosen) = resolved.await? {
            return Ok(chosen.outcomes);
        }
    }
}

/// Whether an ordinary write has come since the ballot was drawn. A history dates a conditional write by its
/// ballot, and would list it below the version that it replaces.
fn predates_record(scope: &Scope, prepared: &PreparedBallot) -> bool {
    let since_ballot = WallTime(prepared.ballot)..=scope.now();
    let mut times = prepared
        .record
        .values()
        .filter_map(|it| it.payload.attributes.time);
    scope.keeps_history() && times.any(|time| since_ballot.contains(&time))
}

/// Asks the replicas about each attempt that the record no longer shows. Returns the one that was
/// chosen, if any, and forgets those that were not.
async fn resolve_doubts(
    key: &Key<'_>,
    address: &Address,
    prepared: &PreparedBallot,
    attempts: &mut Vec<Attempt>,
    deadline: Instant,
) -> Result<Option<Attempt>, Error> {
    let coordinator = key.scope().coordinator();
    let env = coordinator.env();
    let is_in_doubt = |attempt: &Attempt| attempt.is_in_doubt(prepared);
    while let Some(index) = attempts.iter().position(is_in_doubt) {
        let revision = attempts[index].revision;
        let trace = Trace {
            shard: key.shard(),
            address,
            from: prepared.record.revision(),
            down_to: revision,
            ticket: None,
        };
        let traced = coordinator.trace(&trace, deadline).await;
        let Some(traced) = traced.filter(|_| !env.planted(Bug::DoubtEveryRival)) else {
            env.mark(Mark::ProposalInDoubt);
            let detail = "another node wrote the key at the same time";
            return Err(Error::new(Code::Unavailable, detail));
        };
        let attempt = attempts.swap_remove(index);
        if traced == Traced::Reached(revision) {
            env.mark(Mark::ReplacedProposalFound);
            return Ok(Some(attempt));
        }
        env.mark(Mark::ProposalProvedLost);
    }
    Ok(None)
}

fn fail_batch(callers: &[Caller], attempts: &[Attempt], error: &Error) -> Vec<CasOutcome> {
    let fail = |caller: &Caller| caller.failure(error, !attempts.is_empty());
    callers.iter().map(fail).collect()
}

impl Attempt {
    /// Whether the record could lack this attempt's revision although it was chosen: a later write
    /// may have replaced it, or its tombstone may have been reaped.
    fn is_in_doubt(&self, prepared: &PreparedBallot) -> bool {
        let revision = prepared.record.revision();
        self.revision < revision
            || (revision == 0 && self.fence.gc_epoch < prepared.gc_epoch().horizon())
    }
}
