//! The task that wins ballots for one namespace's register, and serves its queue under each.

use std::sync::Arc;
use std::time::Duration;

use tokio::time::Instant;
use tokio_util::sync::CancellationToken;

use super::cache::Cache;
use super::queue::Queue;
use super::state::State;
use super::storer::Storer;
use super::term::Term;
use crate::Error;
use crate::cluster::View;
use crate::config::Shard;
use crate::coordinator::{PreparedBallot, Proposer};
use crate::env::{Bug, Mark};
use crate::protocol::{DEFAULT_TIMEOUT, NamespaceId};
use crate::ring::NodeId;
use crate::types::keyspace::Keyspace;
use crate::version::Address;

/// How long the queue must be empty before the sequencer looks at what else there is to do.
const IDLE: Duration = Duration::from_millis(200);
/// After so long without a request, it ends, and frees its cache.
const LINGER: Duration = Duration::from_secs(30);
/// Only a prepare tells that full disks have room again.
const TERM_WITHOUT_ROOM: Duration = Duration::from_secs(1);

struct Sequencer<'a> {
    keyspace: &'a Arc<Keyspace>,
    namespace: NamespaceId,
    queue: &'a Queue,
    proposer: Proposer<'a>,
    kept: Option<KeptCache>,
    last_request: Instant,
}

/// The cache of the last term, and what must be the same for the next to use it.
struct KeptCache {
    cache: Arc<Cache>,
    chosen_vote: u64,
    flush: u32,
}

pub(super) fn register_shard(view: &View, namespace: NamespaceId) -> Shard {
    view.shard_of(namespace, &Address::register().key())
}

/// The replicas of the register, in the order in which they take over.
pub(super) fn candidates(view: &View, namespace: NamespaceId) -> &[NodeId] {
    let replicas = view.replicas(register_shard(view, namespace));
    replicas.map_or(&[], |replicas| replicas.current)
}

pub(super) fn is_first_candidate(view: &View, namespace: NamespaceId) -> bool {
    let mut candidates = candidates(view, namespace).iter();
    candidates.find(|&&node| view.is_alive(node)) == Some(&view.me)
}

pub(super) async fn run(keyspace: Arc<Keyspace>, shard: Shard, queue: Arc<Queue>) {
    let register = Address::register();
    let mut sequencer = Sequencer {
        keyspace: &keyspace,
        namespace: shard.namespace,
        queue: &queue,
        proposer: Proposer::new(keyspace.coordinator(), shard, &register),
        kept: None,
        last_request: keyspace.env().now(),
    };
    loop {
        if queue.await_caller(IDLE).await || sequencer.must_store() {
            if let Err(error) = sequencer.serve_term().await {
                queue.fail_all(&error);
            }
        } else if sequencer.has_lingered()
            && keyspace
                .transaction_queues()
                .close_if_empty(shard.namespace)
        {
            return;
        }
    }
}

impl Sequencer<'_> {
    /// Whether it has unstored records, and no other node is more likely to look after them.
    fn must_store(&self) -> bool {
        let has_unstored = self
            .kept
            .as_ref()
            .is_some_and(|it| !it.cache.is_all_stored());
        let view = self.keyspace.view();
        has_unstored && view.is_some_and(|view| is_first_candidate(&view, self.namespace))
    }

    fn has_lingered(&self) -> bool {
        self.keyspace.env().now() >= self.last_request + LINGER
    }

    async fn serve_term(&mut self) -> Result<(), Error> {
        let env = self.keyspace.env();
        let prepared = self.proposer.begin(env.now() + DEFAULT_TIMEOUT).await?;
        let flush = prepared.flush_number(self.namespace);
        let mut term = self.open_term(prepared)?;

        // What the prepare has found may be on a minority, and so may a rival's value that it has missed.
        // Nothing is stored or answered until this vote has settled which counts.
        if !term.vote(&mut self.proposer).await? {
            return Ok(());
        }
        self.queue.set_cache(Some(term.cache.clone()));
        let storer = Storer {
            cache: term.cache.clone(),
            view: term.prepared.view().clone(),
            fence: term.prepared.fence(),
        };
        let term_ended = CancellationToken::new();
        let storing = term_ended.clone().run_until_cancelled_owned(storer.run());
        env.spawn(async { _ = storing.await });
        let _guard = term_ended.drop_guard();

        let served = self.serve_batches(&mut term).await;
        term.cache.drop_proposed();
        self.kept = term.last_chosen().map(|vote| KeptCache {
            cache: term.cache,
            chosen_vote: vote.number,
            flush,
        });
        served
    }

    fn open_term(&mut self, prepared: PreparedBallot) -> Result<Term, Error> {
        let env = self.keyspace.env();
        let (state, mut unstored) = State::of(&prepared.record)?;
        let latest_vote = prepared.record.register().map(|it| it.dot.counter);
        let is_current = |kept: &KeptCache| {
            (Some(kept.chosen_vote) == latest_vote || env.planted(Bug::KeepCacheAfterRival))
                && kept.flush == prepared.flush_number(self.namespace)
        };
        if let Some(kept) = self.kept.take().filter(is_current) {
            return Ok(Term::new(
                self.keyspace.clone(),
                prepared,
                state,
                kept.cache,
            ));
        }

        self.queue.set_cache(None);
        if !unstored.is_empty() {
            env.mark(Mark::UnstoredRecordsTakenOver);
        }
        if env.planted(Bug::SkipUnstored) {
            unstored.clear();
        }
        if let Some(flush) = prepared.view().flushes.get(&self.namespace) {
            for change in unstored.values_mut() {
                flush.tombstone.hide(&mut change.record);
            }
        }
        let cache = Cache::new(
            self.keyspace.coordinator().clone(),
            self.namespace,
            unstored,
        );
        Ok(Term::new(
            self.keyspace.clone(),
            prepared,
            state,
            Arc::new(cache),
        ))
    }

    async fn serve_batches(&mut self, term: &mut Term) -> Result<(), Error> {
        let env = self.keyspace.env();
        let recheck_room = env.now() + TERM_WITHOUT_ROOM;
        loop {
            let has_caller = self.queue.await_caller(IDLE).await;
            let may_have_room = !term.prepared.has_room && env.now() >= recheck_room;
            if !term.is_open() || (has_caller && may_have_room) {
                return Ok(());
            }

            let lists_stored_records =
                term.last_chosen().is_some_and(|it| it.has_records) && term.cache.is_all_stored();
            let goes_on = if has_caller {
                self.last_request = env.now();
                term.serve_batch(self.queue, &mut self.proposer).await?
            } else if lists_stored_records {
                term.vote(&mut self.proposer).await?
            } else {
                !(self.has_lingered() && term.cache.is_all_stored())
            };
            if !goes_on {
                return Ok(());
            }
        }
    }
}
