//! Takes a request to its namespace's sequencer, and to the next one if that falls silent.

use std::sync::Arc;
use std::sync::atomic::{AtomicBool, Ordering::SeqCst};
use std::time::Duration;

use bytes::Bytes;
use tokio::sync::oneshot;
use tokio::time::{Instant, timeout_at};

use super::draft::MAX_KEYS;
use super::job::{Job, Verdict, decode, encode, garbled};
use super::queue::{Caller, Preload, Reply};
use super::sequencer::{self, candidates, register_shard};
use crate::cluster::View;
use crate::env::Mark;
use crate::protocol::{MAX_KEY, Request, Response};
use crate::ring::NodeId;
use crate::transport::{PeerRequest, PeerResponse};
use crate::types::idempotency::answer::check_key;
use crate::types::keyspace::Keyspace;
use crate::types::limits::check_size;
use crate::types::scope::Scope;
use crate::version::Address;
use crate::{Applied, Code, Error};

/// The pause before all replicas of the register are tried again.
const RETRY_PAUSE: Duration = Duration::from_millis(50);
/// After so many preloads that a new cache has undone, the job reads what it lacks in its turn.
const MAX_PRELOADS: usize = 3;

/// Has a request of a transactional namespace run. Its outcome is unknown only if no sequencer could
/// tell until the deadline.
pub async fn submit(scope: &Scope<'_>, request: Request) -> Result<Response, Error> {
    check(scope, &request)?;
    let keyspace = scope.keyspace();
    let env = keyspace.env();
    let mut held = request.is_write().then(|| keyspace.tickets().take(env));
    let mut job = Arc::new(Job {
        namespace: scope.namespace().id,
        request,
        ticket: held.as_ref().map(|held| held.ticket),
        is_resent: false,
    });

    let mut tried = Vec::new();
    let mut error = Error::new(Code::Unavailable, "no replica of the register answers");
    while env.now() < scope.deadline() {
        let Ok(view) = keyspace.member() else { break };
        let Some(node) = choose(keyspace, &view, &job, &tried) else {
            if !job.is_resent {
                break;
            }
            tried.clear();
            let _ = timeout_at(scope.deadline(), env.sleep_about(RETRY_PAUSE)).await;
            continue;
        };

        match send(keyspace, &view, node, &job, scope.deadline()).await {
            Ok(Verdict::Answered(outcome)) => return outcome.into_result(),
            Ok(Verdict::Forgotten { safe_stamp }) => {
                keyspace.tickets().advance_to(env, safe_stamp);
                let renewed = held.insert(keyspace.tickets().take(env));
                Arc::make_mut(&mut job).ticket = Some(renewed.ticket);
            }
            Err(failure) => {
                if failure.applied == Applied::Unknown && job.ticket.is_some() {
                    env.mark(Mark::TransactionResent);
                    Arc::make_mut(&mut job).is_resent = true;
                }
                error = failure;
                if error.code != Code::Unavailable {
                    break;
                }
                tried.push(node);
            }
        }
    }
    error.applied = if job.is_resent {
        Applied::Unknown
    } else {
        Applied::No
    };
    Err(error)
}

/// Runs a job that another node has forwarded, and returns the encoded verdict.
pub async fn serve_forwarded_transaction(
    keyspace: &Arc<Keyspace>,
    encoded: &[u8],
    timeout: Duration,
) -> Result<Bytes, Error> {
    let job = Arc::new(decode(encoded)?);
    let verdict = sequence_here(keyspace, &job, keyspace.env().now() + timeout).await?;
    encode(&verdict).map_err(Error::maybe_applied)
}

fn check(scope: &Scope, request: &Request) -> Result<(), Error> {
    let write = scope.write_consistency();
    if write.sloppy || (request.is_write() && scope.writes_above_majority()) {
        let detail =
            "a transactional namespace writes to a majority, with no `sloppy` or higher `w`";
        return Err(Error::new(Code::BadRequest, detail));
    }
    let options = request.options();
    if let Some(key) = options.and_then(|options| options.idempotency_key.as_ref()) {
        check_key(key)?;
    }

    let Request::Transaction(transaction) = request else {
        return Ok(());
    };
    if transaction.guards.len().max(transaction.ops.len()) > MAX_KEYS {
        let detail =
            format!("a transaction has at most {MAX_KEYS} conditions, and as many operations");
        return Err(Error::new(Code::TooLarge, detail));
    }
    let mut keys = transaction.keys();
    keys.try_for_each(|key| check_size("key", key.len(), MAX_KEY))
}

/// The first replica of the register that answers promptly. Nodes that agree on who is up choose the same.
fn choose(keyspace: &Keyspace, view: &View, job: &Job, tried: &[NodeId]) -> Option<NodeId> {
    if !keyspace.forwards_cas() && !tried.contains(&view.me) {
        return Some(view.me);
    }
    let now = keyspace.env().now();
    let candidates = candidates(view, job.namespace).iter().copied();
    let untried = candidates.filter(|node| !tried.contains(node));
    untried.min_by_key(|&node| (!view.is_prompt(node, now), !view.is_alive(node)))
}

async fn send(
    keyspace: &Arc<Keyspace>,
    view: &Arc<View>,
    node: NodeId,
    job: &Arc<Job>,
    deadline: Instant,
) -> Result<Verdict, Error> {
    if node == view.me {
        return sequence_here(keyspace, job, deadline).await;
    }
    let coordinator = keyspace.coordinator();
    let encoded = encode(&**job)?;
    let request = |wait| PeerRequest::ForwardTransaction { job: encoded, wait };
    let substitutes = candidates(view, job.namespace);
    let forwarded = coordinator.forward_unless_silent(view, node, substitutes, deadline, request);
    match forwarded.await? {
        PeerResponse::Decided(verdict) => decode(&verdict),
        _ => Err(garbled("its answer does not fit").maybe_applied()),
    }
}

/// Queues the job on this node, with the records that it names at hand.
async fn sequence_here(
    keyspace: &Arc<Keyspace>,
    job: &Arc<Job>,
    deadline: Instant,
) -> Result<Verdict, Error> {
    let mut addresses = job.addresses();
    // What is over a limit is left for the job to refuse.
    addresses.retain(|address| address.key().len() <= MAX_KEY);
    addresses.truncate(MAX_KEYS + 1);
    let addresses: Arc<[Address]> = addresses.into();
    let began = keyspace.env().now();
    let load_deadline = began + deadline.saturating_duration_since(began) / 2;

    // A job that is resent may have its answer, and then needs no record.
    let queues = keyspace.transaction_queues();
    let mut cache = queues.cache(job.namespace).filter(|_| !job.is_resent);
    let mut preloads = 0;
    loop {
        let mut preload = Preload::Wanted(addresses.clone());
        if let Some(cache) = cache {
            preloads += 1;
            match cache.preload(&addresses, load_deadline).await {
                Err(error) => preload = Preload::Failed(error),
                Ok(()) if preloads == MAX_PRELOADS => preload = Preload::Done,
                Ok(()) => {}
            }
        }
        match await_turn(keyspace, job, preload, deadline).await? {
            Reply::Verdict(verdict) => return Ok(verdict),
            Reply::PreloadFirst(current) => cache = Some(current),
        }
    }
}

async fn await_turn(
    keyspace: &Arc<Keyspace>,
    job: &Arc<Job>,
    preload: Preload,
    deadline: Instant,
) -> Result<Reply, Error> {
    let shard = register_shard(&*keyspace.member()?, job.namespace);
    let (reply, replied) = oneshot::channel();
    let is_claimed = Arc::new(AtomicBool::new(false));
    let caller = Caller {
        job: job.clone(),
        deadline,
        preload,
        reply,
        is_claimed: is_claimed.clone(),
        is_in_doubt: false,
    };
    if let Some(queue) = keyspace.transaction_queues().push(caller)? {
        let sequencer = sequencer::run(keyspace.clone(), shard, queue);
        keyspace.env().spawn(sequencer);
    }

    if let Ok(Ok(reply)) = timeout_at(deadline, replied).await {
        return reply;
    }
    let detail = "no majority of the register's replicas agreed in time";
    let error = Error::new(Code::DeadlinePassed, detail);
    let was_taken = is_claimed.swap(true, SeqCst);
    Err(if was_taken {
        error.maybe_applied()
    } else {
        error
    })
}
