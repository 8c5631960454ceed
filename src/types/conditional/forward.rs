//! Takes a CAS request to the node that proposes for its key.

use std::fmt::Display;
use std::sync::Arc;
use std::time::Duration;

use bytes::Bytes;
use tokio::time::{Instant, sleep_until, timeout_at};

use super::request::{ForwardedCas, adds_data};
use super::resent::propose_once;
use crate::cluster::View;
use crate::env::Mark;
use crate::protocol::{Decision, Resender, TimeReading, preferred_replica};
use crate::ring::{NodeId, QuorumRule};
use crate::storage::Priority;
use crate::transport::{Consistency, PeerRequest, PeerResponse};
use crate::types::key::Key;
use crate::types::keyspace::Keyspace;
use crate::{Applied, Code, Error};

/// Proposes a CAS request that another node has forwarded, and returns the encoded decision.
pub async fn serve_forwarded_cas(
    keyspace: &Arc<Keyspace>,
    encoded: &[u8],
    timeout: Duration,
) -> Result<Bytes, Error> {
    let cas: ForwardedCas = rmp_serde::from_slice(encoded).map_err(garbled)?;
    let shard = keyspace
        .member()?
        .shard_of(cas.namespace, &cas.address.key());
    let deadline = keyspace.env().now() + timeout;

    let decision = propose_once(keyspace, shard, cas, deadline).await?;
    Ok(rmp_serde::to_vec(&decision).map_err(garbled)?.into())
}

/// Has the request decided. A write with `each_quorum` then goes on to the regions that its majority left out.
pub(super) async fn send_to_proposer(key: &Key<'_>, cas: ForwardedCas) -> Result<Decision, Error> {
    let scope = key.scope();
    let each_region = Consistency::new(QuorumRule::Each, false);
    let must_spread = scope.write_consistency().quorum == QuorumRule::Each
        && scope.writes_above_majority()
        && cas.request.is_write();
    if !must_spread {
        return decide(key, cas).await;
    }

    let (coordinator, view, address) = (scope.coordinator(), scope.view(), cas.address.clone());
    coordinator.check_reach(view, key.shard(), each_region)?;
    let priority = if adds_data(&cas.request) {
        Priority::Ordinary
    } else {
        Priority::Freeing
    };
    let decision = Box::pin(decide(key, cas)).await?;
    if decision.met {
        let spread = coordinator.spread(
            view.clone(),
            key.shard(),
            &address,
            priority,
            each_region,
            scope.deadline(),
        );
        Box::pin(spread).await.map_err(Error::maybe_applied)?;
    }
    Ok(decision)
}

/// Asks the key's proposer: the next one if it stops or falls silent, or this node if it is unavailable.
async fn decide(key: &Key<'_>, mut cas: ForwardedCas) -> Result<Decision, Error> {
    let scope = key.scope();
    let (keyspace, env) = (scope.keyspace(), scope.env());
    let mut proposer = choose_proposer(key, env.now());
    if proposer.is_none() && cas.keyed.is_none() {
        return propose_once(keyspace, key.shard(), cas, scope.deadline()).await;
    }

    // Only the client that has made a ticket knows all of its windows, so it is left to resend that.
    let clients_ticket = cas.request.ticket;
    let is_repeatable = clients_ticket.is_some() || !cas.request.is_write();
    let mut resender = resender_for(key, &cas);
    loop {
        cas.request.ticket = clients_ticket.or_else(|| resender.next_ticket(env.now()));
        let outcome = match proposer {
            Some(node) => forward(key, node, &cas, is_repeatable || resender.can_resend()).await,
            None => propose_once(keyspace, key.shard(), cas.clone(), scope.deadline()).await,
        };
        let error = match outcome {
            Ok(decision) => {
                resender.note_answer(keyspace.forwarding_pace(), env.now());
                return Ok(decision);
            }
            Err(error) => error,
        };

        if let Some(time) = resender.resend_at(&error, env.now()) {
            if time >= scope.deadline() {
                let late = Error::new(Code::DeadlinePassed, error.detail);
                return Err(resender.conclude(late));
            }
            if resender.is_in_doubt() {
                env.mark(Mark::ConditionalWriteResent);
            }
            sleep_until(time).await;
            proposer = choose_proposer(key, env.now());
            continue;
        }
        let was_refused = error.applied == Applied::No && error.code == Code::Unavailable;
        let Some(node) = proposer.filter(|_| was_refused) else {
            return Err(resender.conclude(error));
        };
        proposer = if !scope.view().is_prompt(node, env.now()) {
            choose_proposer(key, env.now()).filter(|_| env.now() < scope.deadline())
        } else if let Some(successor) = Box::pin(successor_of_far(key, node)).await {
            Some(successor)
        } else {
            // Any node can propose, and this one may reach replicas that the other cannot.
            env.mark(Mark::ProposedInStead);
            None
        };
    }
}

/// The key's proposer now, if a far one has refused since the ring has changed. From afar, this node would lose most
/// rounds to the successor.
async fn successor_of_far(key: &Key<'_>, refuser: NodeId) -> Option<NodeId> {
    let scope = key.scope();
    if !scope.view().is_far(refuser) {
        return None;
    }
    let catch_up = scope
        .coordinator()
        .cluster()
        .catch_up(scope.view(), refuser);
    timeout_at(scope.deadline(), catch_up).await.ok()?;
    let view = scope.keyspace().member().ok()?;
    let is_successor =
        |&node: &NodeId| node != refuser && view.ring_epoch != scope.view().ring_epoch;
    proposer_in(&view, key, scope.env().now()).filter(is_successor)
}

/// Whether [`send_to_proposer`] would have this node propose.
pub(super) fn proposes_here(key: &Key) -> bool {
    choose_proposer(key, key.scope().env().now()).is_none()
}

fn resender_for(key: &Key, cas: &ForwardedCas) -> Resender {
    let scope = key.scope();
    let request = &cas.request;
    if cas.keyed.is_some() {
        return Resender::with_idempotency_key();
    }
    let can_have_ticket = scope.view().uses_tickets() && scope.now().is_known();
    if !(can_have_ticket && request.is_write() && request.ticket.is_none()) {
        return Resender::default();
    }
    let clock = TimeReading {
        time: scope.now(),
        at: scope.began(),
    };
    let reach = scope.keyspace().forwarding_pace().reach(request.weight());
    Resender::with_tickets(scope.env().random(), clock, reach)
}

/// The first replica that answers promptly, starting from the key's preferred one, or `None` for this node. All
/// nodes that agree on who is up choose the same, so that its requests share batches and do not outbid each other.
fn choose_proposer(key: &Key, now: Instant) -> Option<NodeId> {
    proposer_in(key.scope().view(), key, now)
}

fn proposer_in(view: &View, key: &Key, now: Instant) -> Option<NodeId> {
    let scope = key.scope();
    let replicas = replicas_of(view, key);
    let preferred = preferred_replica(&key.head().key(), replicas.len());

    let (earlier, from_preferred) = replicas.split_at(preferred);
    let mut candidates = from_preferred.iter().chain(earlier).copied();
    let chosen = candidates.find(|&node| view.is_prompt(node, now));
    chosen.filter(|&node| node != view.me && scope.keyspace().forwards_cas())
}

fn replicas_of<'a>(view: &'a View, key: &Key) -> &'a [NodeId] {
    let replicas = view.replicas(key.shard());
    replicas.map_or(&[], |replicas| replicas.current)
}

/// With `may_give_up`, it does not wait for a proposer that has fallen silent.
async fn forward(
    key: &Key<'_>,
    proposer: NodeId,
    cas: &ForwardedCas,
    may_give_up: bool,
) -> Result<Decision, Error> {
    let scope = key.scope();
    let encoded = rmp_serde::to_vec(cas).map_err(garbled)?.into();
    let request = |wait| PeerRequest::ForwardCas {
        request: encoded,
        wait,
    };
    // With fewer than three replicas, no majority is left without the proposer.
    let substitutes = Some(replicas_of(scope.view(), key)).filter(|it| may_give_up && it.len() > 2);
    let forwarded = scope.coordinator().forward_unless_silent(
        scope.view(),
        proposer,
        substitutes.unwrap_or_default(),
        scope.deadline(),
        request,
    );
    match forwarded.await {
        Ok(PeerResponse::Decided(decision)) => rmp_serde::from_slice(&decision).map_err(garbled),
        Ok(_) => Err(garbled("its answer does not fit the question")),
        Err(error) if !cas.request.is_write() => Err(Error::new(error.code, error.detail)),
        Err(error) => Err(error),
    }
}

pub(super) fn garbled(cause: impl Display) -> Error {
    let detail = format!("a conditional write was garbled between nodes: {cause}");
    Error::new(Code::Internal, detail).maybe_applied()
}
