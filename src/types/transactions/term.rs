//! The batches that a sequencer runs under one ballot.

use std::collections::BTreeSet;
use std::sync::Arc;
use std::time::Duration;

use tokio::time::{Instant, sleep};

use super::answer_records::{read_answer, write_answer};
use super::answers::{self, Lookup, MAX_INLINE_BYTES};
use super::cache::Cache;
use super::draft::Draft;
use super::job::{Job, Verdict, decode, encode};
use super::queue::{Caller, Preload, Queue, Reply};
use super::run::run;
use super::state::{Changes, State};
use crate::coordinator::{PreparedBallot, Proposer};
use crate::env::{Bug, Env, Mark};
use crate::protocol::{DEFAULT_TIMEOUT, Outcome, Request, Response, WallTime};
use crate::replica::ANSWER_TTL;
use crate::types::conditional::no_room;
use crate::types::idempotency::answer::Fingerprint;
use crate::types::keyspace::Keyspace;
use crate::version::BALLOT_STRIDE;
use crate::{Code, Error};

/// One transaction holds up the others for no longer. A script's own limit is half of it.
const MAX_TRANSACTION_TIME: Duration = Duration::from_secs(2);
/// A batch ends with the transaction that takes it past any of these.
const MAX_BATCH_JOBS: usize = 256;
const MAX_BATCH_BYTES: usize = 1 << 20;
const MAX_BATCH_TIME: Duration = Duration::from_millis(10);
/// Every vote carries the unstored records, so a batch waits a little for a large amount to be stored.
const LARGE_UNSTORED_BYTES: usize = 1 << 20;
const STORER_PATIENCE: Duration = Duration::from_millis(500);
const STORER_POLL_INTERVAL: Duration = Duration::from_millis(1);
/// Beyond this, writes that add data are refused.
const MAX_UNSTORED_BYTES: usize = 16 << 20;
/// A dry run's writes all have this revision, so that each run of them gives the same ETags.
const DRY_RUN_REVISION: u64 = 1 << 61;

pub(super) struct Term {
    keyspace: Arc<Keyspace>,
    pub prepared: PreparedBallot,
    pub cache: Arc<Cache>,
    state: State,
    votes_cast: u64,
    last_chosen: Option<ChosenVote>,
}

#[derive(Clone, Copy)]
pub(super) struct ChosenVote {
    pub number: u64,
    pub has_records: bool,
    time: WallTime,
}

#[derive(Default)]
struct Batch {
    verdicts: Vec<(Caller, Verdict)>,
    /// Of the records that it has written.
    bytes: usize,
    /// Of those that earlier batches have left unstored.
    unstored_bytes: usize,
    /// Whether the register must change for its answers to hold.
    needs_vote: bool,
}

impl Term {
    pub fn new(
        keyspace: Arc<Keyspace>,
        prepared: PreparedBallot,
        state: State,
        cache: Arc<Cache>,
    ) -> Self {
        Self {
            keyspace,
            prepared,
            cache,
            state,
            votes_cast: 0,
            last_chosen: None,
        }
    }

    pub fn last_chosen(&self) -> Option<ChosenVote> {
        self.last_chosen
    }

    /// Whether it can cast another vote.
    pub fn is_open(&self) -> bool {
        let coordinator = self.keyspace.coordinator();
        self.votes_cast < BALLOT_STRIDE && coordinator.is_current(self.prepared.fence())
    }

    /// Has the state chosen, with all that is proposed or unstored. It returns false if the term is over.
    pub async fn vote(&mut self, proposer: &mut Proposer<'_>) -> Result<bool, Error> {
        let number = self.prepared.ballot + self.votes_cast;
        self.votes_cast += 1;
        self.state.answers.prune(self.state.time);
        let (value, has_records) = self.cache.encode_vote(&self.state);

        let deadline = self.env().now() + DEFAULT_TIMEOUT;
        let voting = proposer.replace_register(&self.prepared, number, value, deadline);
        if !voting.await? {
            return Ok(false);
        }
        self.cache.choose_proposed();
        self.last_chosen = Some(ChosenVote {
            number,
            has_records,
            time: self.state.time,
        });
        Ok(true)
    }

    /// Runs waiting jobs, and answers them. If the term is over or the register fails, they wait again.
    pub async fn serve_batch(
        &mut self,
        queue: &Queue,
        proposer: &mut Proposer<'_>,
    ) -> Result<bool, Error> {
        let mut batch = self.run_batch(queue).await;
        if batch.verdicts.is_empty() {
            return Ok(true);
        }
        if self.env().planted(Bug::AnswerBeforeChosen) {
            batch.answer();
        }

        // Under a later fence, its reads may have met a flush that its writes know nothing of.
        let decided = if !self.is_open() {
            Ok(false)
        } else if batch.needs_vote {
            self.vote(proposer).await
        } else if self.env().planted(Bug::ReadWithoutConfirming) {
            Ok(true)
        } else {
            let deadline = self.env().now() + DEFAULT_TIMEOUT;
            proposer.confirm(&self.prepared, deadline).await
        };

        if decided == Ok(true) {
            batch.answer();
        } else {
            self.env().mark(Mark::TransactionsRerun);
            queue.put_back(batch.verdicts.into_iter().map(|(caller, _)| caller));
        }
        decided
    }

    async fn run_batch(&mut self, queue: &Queue) -> Batch {
        let mut batch = Batch {
            unstored_bytes: self.let_storer_catch_up().await,
            ..Batch::default()
        };
        let end = self.env().now() + MAX_BATCH_TIME;
        while batch.verdicts.len() < MAX_BATCH_JOBS
            && batch.bytes < MAX_BATCH_BYTES
            && self.env().now() < end
            && let Some(caller) = queue.pop()
        {
            match self.judge(&caller, &mut batch).await {
                Some(verdict) => batch.verdicts.push((caller, verdict)),
                None => {
                    let reply = Reply::PreloadFirst(self.cache.clone());
                    let _ = caller.reply.send(Ok(reply));
                }
            }
        }
        batch
    }

    /// Returns how many bytes are still unstored.
    async fn let_storer_catch_up(&self) -> usize {
        let end = self.env().now() + STORER_PATIENCE;
        loop {
            let bytes = self.cache.unstored_bytes();
            let is_hopeless = || self.cache.any_stall().is_some() || self.env().now() >= end;
            if bytes <= LARGE_UNSTORED_BYTES || is_hopeless() {
                return bytes;
            }
            sleep(STORER_POLL_INTERVAL).await;
        }
    }

    /// `None` if the job must be preloaded first.
    async fn judge(&mut self, caller: &Caller, batch: &mut Batch) -> Option<Verdict> {
        let job = &*caller.job;
        let draft = Arc::new(self.new_draft(job, caller.deadline));
        if let Some(verdict) = self.earlier_verdict(caller, &draft).await {
            return Some(verdict);
        }
        let result = match &caller.preload {
            Preload::Wanted(addresses) if !self.cache.has_all(addresses) => return None,
            Preload::Failed(error) => Err(error.clone()),
            Preload::Wanted(_) | Preload::Done => self.run_once(job, &draft).await,
        };

        let committed = result.and_then(|outcome| self.commit(job, &draft, outcome, batch));
        let outcome = committed.unwrap_or_else(|error| {
            draft.take_changes();
            let outcome = Outcome::Error(error);
            // With no records, and so short an answer, this cannot fail.
            let recorded = self.commit(job, &draft, outcome.clone(), batch);
            recorded.unwrap_or(outcome)
        });
        let recorded_time = self.last_chosen.map(|vote| vote.time);
        batch.needs_vote |= Some(draft.time_relied_on()) > recorded_time;
        Some(Verdict::Answered(outcome))
    }

    fn new_draft(&mut self, job: &Job, deadline: Instant) -> Draft {
        let began = self.env().now();
        let now = self.state.advance_time(self.env().wall());
        // Revisions follow the time, so that they go on rising even after the register was lost.
        let last = self
            .state
            .revision
            .max(self.cache.highest_loaded_revision());
        let revision = match &job.request {
            Request::Transaction(transaction) if transaction.dry_run => DRY_RUN_REVISION,
            _ => now.0.max(last + 1),
        };
        // Half of the request's time is left for the vote.
        let time = MAX_TRANSACTION_TIME.min(deadline.saturating_duration_since(began) / 2);
        let flush = self.prepared.flush_number(job.namespace);
        let gc_epoch = self.prepared.gc_epoch();
        Draft::new(
            self.keyspace.clone(),
            self.cache.clone(),
            revision,
            now,
            began + time,
            gc_epoch,
            flush,
        )
    }

    /// What an earlier send of the job's ticket was told. `None` if the ticket is new.
    async fn earlier_verdict(&self, caller: &Caller, draft: &Draft) -> Option<Verdict> {
        let ticket = caller.job.ticket;
        let ticket = ticket.filter(|_| !self.env().planted(Bug::ForgetTicket))?;
        let gone = || Error::new(Code::Unavailable, "its answer is no longer kept");
        let encoded = match self.state.answers.look_up(ticket) {
            Lookup::New => return None,
            // With a new ticket, it could be applied twice.
            Lookup::Forgotten { .. } if caller.is_in_doubt || caller.job.is_resent => Err(gone()),
            Lookup::Forgotten { safe_stamp } => return Some(Verdict::Forgotten { safe_stamp }),
            Lookup::Inline(encoded) => Ok(encoded),
            Lookup::InRecord => {
                let read = read_answer(draft, &answers::address_of(ticket)).await;
                read.and_then(|encoded| encoded.ok_or_else(gone))
            }
        };
        self.env().mark(Mark::TicketFound);
        let outcome = encoded.and_then(|encoded| decode(&encoded));
        let unreadable = |error: Error| Outcome::Error(error.maybe_applied());
        Some(Verdict::Answered(outcome.unwrap_or_else(unreadable)))
    }

    /// Runs the request, unless its idempotency key has an answer. An error is one that a repeat may not meet.
    async fn run_once(&self, job: &Job, draft: &Arc<Draft>) -> Result<Outcome, Error> {
        let address = job.idempotency_address();
        let keyed = address.map(|address| (address, Fingerprint::of(&job.request)));
        if let Some((address, fingerprint)) = &keyed {
            if !draft.now().is_known() {
                return Err(Error::time_unknown());
            }
            let kept = read_answer(draft, address).await?;
            if let Some(outcome) = fingerprint.recall(self.env(), kept)? {
                return Ok(outcome);
            }
        }

        let mut result = match run(draft, job.request.clone()).await {
            Err(error) if error.code.is_failure() => return Err(error),
            result => result,
        };
        let is_applied = match &result {
            Ok(Response::Transacted(transacted)) => transacted.failure.is_none(),
            result => result.is_ok(),
        };
        if !is_applied || !job.request.is_write() {
            draft.take_changes();
        }
        if let Ok(Response::Transacted(transacted)) = &mut result {
            transacted.revision = if draft.has_written() {
                draft.revision()
            } else {
                self.state.revision
            };
        }

        let outcome = result.into();
        if let Some((address, fingerprint)) = keyed {
            write_answer(draft, address, fingerprint.keep(&outcome), ANSWER_TTL);
        }
        Ok(outcome)
    }

    /// Adds the draft's records and the answer to the batch, or else nothing.
    fn commit(
        &mut self,
        job: &Job,
        draft: &Draft,
        outcome: Outcome,
        batch: &mut Batch,
    ) -> Result<Outcome, Error> {
        let Some(ticket) = job.ticket.filter(|_| job.is_resent || draft.has_written()) else {
            return Ok(outcome);
        };
        let mut inline = Some(encode(&outcome)?);
        if let Some(large) = inline.take_if(|it| it.len() > MAX_INLINE_BYTES) {
            write_answer(draft, answers::address_of(ticket), large, answers::KEPT_FOR);
        }
        draft.check_bytes()?;
        let changes = draft.take_changes();
        self.admit(&changes, batch)?;

        if !changes.is_empty() {
            self.state.revision = draft.revision();
        }
        self.state.answers.insert(ticket, self.state.time, inline);
        batch.bytes += changes.iter().map(|(at, it)| it.size(at)).sum::<usize>();
        batch.needs_vote = true;
        self.cache.propose(changes);
        Ok(outcome)
    }

    /// Refuses changes that could not be stored now, since they would weigh on every vote until then.
    fn admit(&self, changes: &Changes, batch: &Batch) -> Result<(), Error> {
        let adds_data = changes.values().any(|change| change.adds_data);
        if adds_data && !self.prepared.has_room {
            return Err(no_room(self.env()));
        }
        if adds_data && batch.unstored_bytes > MAX_UNSTORED_BYTES {
            let detail = "too many of the namespace's writes wait for their replicas";
            return Err(Error::new(Code::Overloaded, detail));
        }

        let view = self.prepared.view();
        let namespace = self.cache.namespace();
        let shards = changes.keys().map(|it| view.shard_of(namespace, &it.key()));
        for shard in BTreeSet::from_iter(shards) {
            self.cache.check_stall(shard, adds_data)?;
            let coordinator = self.keyspace.coordinator();
            coordinator.check_majority(view, shard)?;
        }
        Ok(())
    }

    fn env(&self) -> &Env {
        self.keyspace.env()
    }
}

impl Batch {
    fn answer(&mut self) {
        for (caller, verdict) in self.verdicts.drain(..) {
            let _ = caller.reply.send(Ok(Reply::Verdict(verdict)));
        }
    }
}
