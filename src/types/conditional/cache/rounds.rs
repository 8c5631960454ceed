//! Takes the queue of a key in a memory namespace through rounds, and applies each request once.

use std::sync::Arc;
use std::time::Duration;

use tokio::time::{Instant, sleep_until};

use super::block;
use super::item::{Item, is_blind};
use crate::coordinator::{Attempt, CacheQuorums, Fate, Promised};
use crate::env::{Bug, Mark};
use crate::protocol::{CasOp, Quorum};
use crate::transport::{CachedWrite, ReadMode};
use crate::types::cache::write::replicas_in_memory;
use crate::types::conditional::draft_requests::is_about_the_request;
use crate::types::conditional::queue::{Caller, CasOutcome, QueueId};
use crate::types::key::Key;
use crate::types::keyspace::Keyspace;
use crate::types::scope::Scope;
use crate::version::{BALLOT_STRIDE, Expiry};
use crate::{Code, Error};

/// A round that has lost waits for about this long, and twice as long each further time.
const FIRST_BACKOFF: Duration = Duration::from_millis(1);
const MAX_BACKOFF: Duration = Duration::from_millis(64);

struct Batch<'a> {
    keyspace: &'a Arc<Keyspace>,
    id: &'a QueueId,
    callers: &'a [Caller],
    deadline: Instant,
    /// The writes that were sent, and may have been chosen.
    sent: Vec<Sent>,
}

struct Sent {
    attempt: Attempt,
    /// What the clients are told if it was.
    outcomes: Vec<CasOutcome>,
}

/// Decides one batch after another, until the queue is empty.
pub(in crate::types::conditional) async fn serve_queue(keyspace: Arc<Keyspace>, id: QueueId) {
    let queues = keyspace.cas_queues();
    let mut highest_ballot = 0;
    while let Some(deadline) = queues.latest_deadline_or_close(&id) {
        let callers = queues.take_batch(&id, keyspace.env().now());
        if callers.is_empty() {
            continue;
        }
        let mut batch = Batch {
            keyspace: &keyspace,
            id: &id,
            callers: &callers,
            deadline,
            sent: Vec::new(),
        };
        let decided = batch.decide(&mut highest_ballot).await;
        let outcomes = decided.unwrap_or_else(|error| batch.failed(&error));
        for (caller, outcome) in callers.into_iter().zip(outcomes) {
            _ = caller.reply.send(outcome);
        }
    }
}

impl Batch<'_> {
    async fn decide(&mut self, highest_ballot: &mut u64) -> Result<Vec<CasOutcome>, Error> {
        let env = self.keyspace.env();
        let mut backoff = FIRST_BACKOFF;
        loop {
            if let Some(outcomes) = self.run_round(highest_ballot).await? {
                return Ok(outcomes);
            }
            env.mark(Mark::CacheRoundOutbid);
            sleep_until(self.deadline.min(env.now() + env.about(backoff))).await;
            backoff = MAX_BACKOFF.min(2 * backoff);
            if env.now() >= self.deadline {
                let detail = "no majority of the key's replicas agreed in time";
                return Err(Error::new(Code::DeadlinePassed, detail));
            }
        }
    }

    /// `None` if another round is needed.
    async fn run_round(
        &mut self,
        highest_ballot: &mut u64,
    ) -> Result<Option<Vec<CasOutcome>>, Error> {
        let scope = Scope::internal(self.keyspace, self.id.shard.namespace, self.deadline)?;
        let key = Key::new(&scope, &self.id.address.key())?;
        let mut replicas = replicas_in_memory(&key);
        let needs_bytes =
            !self.sent.is_empty() || !matches!(self.callers, [only] if is_blind(&only.cas.request));
        let mode = if needs_bytes {
            ReadMode::Values
        } else {
            ReadMode::MetadataOnly
        };
        let Some(promised) = replicas
            .promise(self.quorums(&scope), mode, highest_ballot)
            .await?
        else {
            return Ok(None);
        };
        *highest_ballot = promised.ballot + BALLOT_STRIDE - 1;

        let mut item = Item::of(&promised.base);
        let outcomes = match self.outcomes_of_sent(&scope, &promised)? {
            // No write of the batch is left that could yet be chosen.
            Some(outcomes)
                if promised.base.is_chosen && self.is_last_applied(&scope, &promised) =>
            {
                return Ok(Some(outcomes));
            }
            Some(outcomes) => outcomes,
            None => self.apply(&mut item, &key, promised.ballot).await,
        };
        // An answer that rests on the base needs that chosen. And only a write of this round keeps an earlier
        // one of the batch from being chosen later.
        let has_answers = outcomes
            .iter()
            .any(|it| it.as_ref().map_or_else(is_about_the_request, |_| true));
        let needs_base =
            needs_bytes && has_answers && !promised.base.is_chosen && !promised.base.is_in_doubt;
        if !item.is_changed && !needs_base && self.sent.is_empty() {
            return Ok(Some(outcomes));
        }

        let write = item.write.unwrap_or_else(|| CachedWrite {
            id: scope.env().random(),
            payload: None,
            expiry: Expiry::default(),
            ballot: 0,
        });
        let revision = item.is_changed.then_some(item.revision);
        let note_sent = |attempt| {
            self.sent.extend(revision.map(|_| Sent {
                attempt,
                outcomes: outcomes.clone(),
            }))
        };
        let is_chosen = replicas
            .accept(promised, write, revision, note_sent)
            .await?;
        Ok(is_chosen.then_some(outcomes))
    }

    /// `None` if none of the writes that were sent has taken effect. It fails if that cannot be told.
    fn outcomes_of_sent(
        &self,
        scope: &Scope,
        promised: &Promised,
    ) -> Result<Option<Vec<CasOutcome>>, Error> {
        if scope.env().planted(Bug::RepeatCacheRound) {
            return Ok(None);
        }
        let fate_of = |sent: &Sent| promised.base.fate_of(scope.view().me, &sent.attempt);
        if let Some(applied) = self.sent.iter().find(|it| fate_of(it) == Fate::Applied) {
            scope.env().mark(Mark::CacheRoundFound);
            return Ok(Some(applied.outcomes.clone()));
        }
        let is_all_blind = self.callers.iter().all(|it| is_blind(&it.cas.request));
        let are_all_lost = self.sent.iter().all(|it| fate_of(it) == Fate::Lost);
        match self.sent.last() {
            None => Ok(None),
            // To go on would write over an item that a silent replica may still vouch for.
            Some(_) if promised.base.is_in_doubt => Err(in_doubt()),
            Some(_) if are_all_lost => Ok(None),
            // The item has since been evicted or flushed, and nobody can tell that they did not come just before.
            Some(last) if is_all_blind && promised.base.follows_loss_since(&last.attempt) => {
                Ok(Some(last.outcomes.clone()))
            }
            _ => Err(in_doubt()),
        }
    }

    fn is_last_applied(&self, scope: &Scope, promised: &Promised) -> bool {
        let fate_of = |sent: &Sent| promised.base.fate_of(scope.view().me, &sent.attempt);
        self.sent.last().map(fate_of) == Some(Fate::Applied)
    }

    async fn apply(&self, item: &mut Item, key: &Key<'_>, ballot: u64) -> Vec<CasOutcome> {
        let mut outcomes = Vec::with_capacity(self.callers.len());
        for (caller, revision) in self.callers.iter().zip(ballot..) {
            let cas = &caller.cas;
            outcomes.push(match &cas.request.op {
                CasOp::Block(block) => {
                    Box::pin(block::apply(item, key, caller, block, revision)).await
                }
                _ => item.apply(key, &cas.request, cas.ttl, revision),
            });
        }
        outcomes
    }

    /// The largest that any of the requests asks for.
    fn quorums(&self, scope: &Scope) -> CacheQuorums {
        let n = scope.namespace().n.into();
        let largest = |of: fn(CacheQuorums) -> Quorum| {
            let all = self
                .callers
                .iter()
                .filter_map(|it| it.cache_quorums)
                .map(of);
            all.max_by_key(|it| it.of(n)).unwrap_or(Quorum::Majority)
        };
        CacheQuorums {
            read: largest(|it| it.read),
            write: largest(|it| it.write),
        }
    }

    fn failed(&self, error: &Error) -> Vec<CasOutcome> {
        let failures = self
            .callers
            .iter()
            .map(|it| it.failure(error, !self.sent.is_empty()));
        failures.collect()
    }
}

fn in_doubt() -> Error {
    Error::new(
        Code::Unavailable,
        "a replica forgot the key, or fell silent, while it was being written",
    )
}
