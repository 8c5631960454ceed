//! Takes a CAS request to the node that proposes for its key.

use std::fmt::Display;
use std::sync::Arc;
use std::time::Duration;

use bytes::Bytes;

use super::propose::propose;
use super::request::ForwardedCas;
use crate::env::Mark;
use crate::protocol::{Decision, preferred_replica};
use crate::ring::NodeId;
use crate::transport::{PeerRequest, PeerResponse};
use crate::types::key::Key;
use crate::types::keyspace::Keyspace;
use crate::types::scope::Scope;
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

    let decision = propose(keyspace, shard, cas, deadline).await?;
    Ok(rmp_serde::to_vec(&decision).map_err(garbled)?.into())
}

/// Has the key's proposer decide the request: the next one if it stops, or this node if it is
/// unavailable.
pub(super) async fn send_to_proposer(key: &Key<'_>, cas: ForwardedCas) -> Result<Decision, Error> {
    let scope = key.scope();
    while let Some(proposer) = choose_proposer(key)
        && proposer != scope.view().me
        && scope.keyspace().forwards_cas()
    {
        let encoded = rmp_serde::to_vec(&cas).map_err(garbled)?;
        let mut error = match forward(scope, proposer, encoded.into()).await {
            Ok(decision) => return rmp_serde::from_slice(&decision).map_err(garbled),
            Err(error) => error,
        };
        if !cas.request.is_write() {
            error.applied = Applied::No;
        }
        // A write that may have been applied must not be proposed a second time.
        if error.applied == Applied::Unknown || error.code != Code::Unavailable {
            return Err(error);
        }
        if !scope.view().has_stopped(proposer) {
            // Any node can propose, and this one may reach replicas that the other cannot.
            scope.env().mark(Mark::ProposedInStead);
            break;
        }
    }
    propose(scope.keyspace(), key.shard(), cas, scope.deadline()).await
}

/// Whether [`send_to_proposer`] would have this node propose.
pub(super) fn proposes_here(key: &Key) -> bool {
    let scope = key.scope();
    !scope.keyspace().forwards_cas() || choose_proposer(key) == Some(scope.view().me)
}

/// The first replica that answers promptly, starting from the key's preferred one. All nodes that
/// agree on who is up choose the same, so that its requests share batches and do not outbid each
/// other.
fn choose_proposer(key: &Key) -> Option<NodeId> {
    let scope = key.scope();
    let view = scope.view();
    let replicas = view
        .replicas(key.shard())
        .map_or(&[][..], |replicas| replicas.current);
    let preferred = preferred_replica(&key.head().key(), replicas.len());

    let (earlier, from_preferred) = replicas.split_at(preferred);
    let mut candidates = from_preferred.iter().chain(earlier).copied();
    candidates.find(|&node| view.is_prompt(node, scope.began()))
}

/// Sends an encoded [`ForwardedCas`], and returns the encoded [`Decision`].
async fn forward(scope: &Scope<'_>, proposer: NodeId, cas: Bytes) -> Result<Bytes, Error> {
    let request = |wait| PeerRequest::ForwardCas { request: cas, wait };
    let coordinator = scope.coordinator();
    let view = scope.view();
    let deadline = scope.deadline();
    match coordinator.forward(view, proposer, deadline, request).await {
        Ok(PeerResponse::Decided(decision)) => Ok(decision),
        Ok(_) => Err(garbled("its answer does not fit the question")),
        Err(failure) => Err(coordinator.forwarding_error(view, proposer, failure, deadline)),
    }
}

pub(super) fn garbled(cause: impl Display) -> Error {
    let detail = format!("a conditional write was garbled between nodes: {cause}");
    Error::new(Code::Internal, detail).maybe_applied()
}
