//! The steps that wait for one address, and the task that has them decided.

use std::collections::{BTreeMap, VecDeque};
use std::sync::Arc;

use parking_lot::{Mutex, MutexGuard};
use tokio::sync::oneshot;
use tokio::time::{Instant, timeout_at};

use super::ForwardedCas;
use super::draft::CasBatch;
use crate::config::Shard;
use crate::coordinator::{PreparedBallot, Proposer};
use crate::env::Mark;
use crate::protocol::Decision;
use crate::types::{Key, Keyspace, Scope};
use crate::version::{Address, BALLOT_STRIDE, GcEpoch};
use crate::{Code, Error};

const MAX_WAITING: usize = 4096;
/// Steps share a round until they bring this much.
const MAX_SHARED_BYTES: usize = 1 << 20;

type Outcome = Result<Decision, Error>;
type Place = (Shard, Address);

/// An address is listed for as long as its task runs.
#[derive(Default)]
pub struct Queues([Mutex<BTreeMap<Place, VecDeque<Waiter>>>; 32]);

struct Waiter {
    job: Arc<ForwardedCas>,
    deadline: Instant,
    reply: oneshot::Sender<Outcome>,
}

/// A proposal whose fate is open, with the outcomes that it stands for.
struct Attempt {
    revision: u64,
    gc_epoch: GcEpoch,
    outcomes: Vec<Outcome>,
}

impl Keyspace {
    pub(super) async fn enqueue(
        self: &Arc<Self>,
        shard: Shard,
        job: ForwardedCas,
        deadline: Instant,
    ) -> Outcome {
        let (place, job, (reply, outcome)) = (
            (shard, job.address.clone()),
            Arc::new(job),
            oneshot::channel(),
        );
        let is_first = {
            let mut queues = self.queues.lock(&place);
            let is_first = !queues.contains_key(&place);
            let queue = queues.entry(place.clone()).or_default();
            if queue.len() >= MAX_WAITING {
                return Err(Error::new(
                    Code::Overloaded,
                    "too many conditional requests wait for this key",
                ));
            }
            queue.push_back(Waiter {
                job: job.clone(),
                deadline,
                reply,
            });
            is_first
        };
        if is_first {
            self.coordinator
                .replica()
                .env()
                .spawn(self.clone().serve_queue(place.clone()));
        }
        if let Ok(Ok(outcome)) = timeout_at(deadline, outcome).await {
            return outcome;
        }
        let late = Error::new(
            Code::DeadlinePassed,
            "no majority of the key's replicas agreed in time",
        );
        let withdraw = |queue: &mut VecDeque<Waiter>| {
            queue.remove(queue.iter().position(|w| Arc::ptr_eq(&w.job, &job))?)
        };
        let was_waiting = self
            .queues
            .lock(&place)
            .get_mut(&place)
            .and_then(withdraw)
            .is_some();
        Err(if was_waiting || !job.step.is_write() {
            late
        } else {
            late.maybe_applied()
        })
    }

    async fn serve_queue(self: Arc<Self>, place: Place) {
        let mut proposer = Proposer::new(&self.coordinator, place.0, &place.1);
        while let Some(deadline) = self.queues.last_deadline_or_close(&place) {
            // The steps are taken only now, so that those which came meanwhile share the round.
            let prepared = proposer.begin(deadline).await;
            let (waiters, mut attempts) = (self.queues.take(&place), Vec::new());
            let outcomes = match prepared {
                Ok(prepared) => {
                    self.settle(&mut proposer, prepared, &waiters, &mut attempts)
                        .await
                }
                Err(error) => Err(error),
            };
            let outcomes = outcomes.unwrap_or_else(|error| {
                let is_in_doubt =
                    |waiter: &Waiter| !attempts.is_empty() && waiter.job.step.is_write();
                waiters
                    .iter()
                    .map(|w| {
                        Err(if is_in_doubt(w) {
                            error.clone().maybe_applied()
                        } else {
                            error.clone()
                        })
                    })
                    .collect()
            });
            waiters
                .into_iter()
                .zip(outcomes)
                .for_each(|(waiter, outcome)| _ = waiter.reply.send(outcome));
        }
    }

    /// Proposes until something is chosen. The steps are applied anew only if no earlier attempt has been.
    async fn settle(
        self: &Arc<Self>,
        proposer: &mut Proposer<'_>,
        mut prepared: PreparedBallot,
        waiters: &[Waiter],
        attempts: &mut Vec<Attempt>,
    ) -> Result<Vec<Outcome>, Error> {
        let Some(last) = waiters.iter().max_by_key(|waiter| waiter.deadline) else {
            return Ok(Vec::new());
        };
        let env = self.coordinator.replica().env();
        loop {
            let scope = Scope::internal(self, last.job.namespace, last.deadline)?;
            let key = Key::new(&scope, &last.job.address.key())?;
            let (mut draft, mut outcomes) = (
                CasBatch::new(&key, prepared.record.clone(), prepared.gc_epoch()),
                Vec::new(),
            );
            for (revision, waiter) in (prepared.ballot..).zip(waiters) {
                outcomes.push(draft.apply(&waiter.job, revision).await);
            }
            let proposal = draft.proposal(&last.job.address);
            if let Some(proposal) = &proposal {
                attempts.push(Attempt {
                    revision: proposal.revision,
                    gc_epoch: prepared.gc_epoch(),
                    outcomes: outcomes.clone(),
                });
            }
            if proposer.decide(&prepared, proposal, last.deadline).await? {
                return Ok(outcomes);
            }
            prepared = proposer.begin(last.deadline).await?;
            let revision = prepared.record.revision();
            if let Some(chosen) = attempts
                .iter()
                .position(|attempt| attempt.revision == revision)
            {
                env.mark(Mark::OwnProposalFound);
                return Ok(attempts.swap_remove(chosen).outcomes);
            }
            // A later write hides whether ours came before it, and so does reaping.
            if attempts.iter().any(|attempt| {
                attempt.revision < revision || attempt.gc_epoch < prepared.gc_epoch().horizon()
            }) {
                env.mark(Mark::ProposalInDoubt);
                return Err(Error::new(
                    Code::Unavailable,
                    "another node wrote the key at the same time",
                ));
            }
        }
    }
}

impl Queues {
    fn lock(&self, (shard, _): &Place) -> MutexGuard<'_, BTreeMap<Place, VecDeque<Waiter>>> {
        self.0[usize::from(shard.partition.0) % self.0.len()].lock()
    }

    fn last_deadline_or_close(&self, place: &Place) -> Option<Instant> {
        let mut queues = self.lock(place);
        let deadline = queues
            .get(place)
            .into_iter()
            .flatten()
            .map(|waiter| waiter.deadline)
            .max();
        if deadline.is_none() {
            queues.remove(place);
        }
        deadline
    }

    fn take(&self, place: &Place) -> Vec<Waiter> {
        let (mut queues, mut taken, mut bytes) = (self.lock(place), Vec::new(), 0);
        while taken.len() < BALLOT_STRIDE as usize
            && bytes < MAX_SHARED_BYTES
            && let Some(waiter) = queues.get_mut(place).and_then(VecDeque::pop_front)
        {
            bytes += waiter.job.step.weight();
            taken.extend((!waiter.reply.is_closed()).then_some(waiter));
        }
        taken
    }
}
