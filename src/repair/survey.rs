//! Asks every member about the state of its copies, to find the shards that no replica can serve.

use std::collections::BTreeMap;
use std::time::Duration;

use futures_util::future::join_all;
use tokio::time::timeout;

use super::context::RepairContext;
use super::pull::CopyState;
use super::session::Session;
use crate::cluster::View;
use crate::config::Shard;
use crate::replica::serve;
use crate::ring::NodeId;
use crate::transport::{PeerResponse, ReplicaRequest};

/// A member that takes longer to answer is left out.
const ANSWER_TIMEOUT: Duration = Duration::from_secs(1);

/// What the members said about some shards.
#[derive(Default)]
pub struct Survey {
    /// The shards of which some current replica is in sync.
    pub in_sync: Vec<Shard>,
    /// The shards of which no current replica is in sync, and some member has quarantined records.
    pub stranded: Vec<Shard>,
    /// The shards that are stranded unless a replica which did not answer is in sync.
    pub in_doubt: Vec<Shard>,
    /// The members that did not answer.
    pub silent: Vec<NodeId>,
}

pub(super) async fn survey(context: &RepairContext, view: &View, shards: &[Shard]) -> Survey {
    let ask = async |node| (node, copies_at(context, view, node, shards).await);
    let mut survey = Survey::default();
    let mut answers = BTreeMap::new();
    for (node, copies) in join_all(view.present().map(ask)).await {
        match copies {
            Some(copies) => _ = answers.insert(node, copies),
            None => survey.silent.push(node),
        }
    }

    for (index, &shard) in shards.iter().enumerate() {
        let Some(replicas) = view.replicas(shard) else {
            continue;
        };
        let is_in_sync = |node| {
            let copies = answers.get(node);
            copies.is_some_and(|copies| copies[index] == CopyState::InSync)
        };
        let is_quarantined = |copies: &Vec<_>| copies[index] == CopyState::Quarantined;
        let is_silent = |node| survey.silent.contains(node);

        if replicas.current.iter().any(is_in_sync) {
            survey.in_sync.push(shard);
        } else if answers.values().any(is_quarantined) {
            if replicas.current.iter().any(is_silent) {
                survey.in_doubt.push(shard);
            } else {
                survey.stranded.push(shard);
            }
        }
    }
    survey
}

/// The state of the node's copy of each shard, or `None` if it does not tell.
async fn copies_at(
    context: &RepairContext,
    view: &View,
    node: NodeId,
    shards: &[Shard],
) -> Option<Vec<CopyState>> {
    let session = Session::new(context, view, node);
    let request = ReplicaRequest::Roots(shards.to_vec());
    let ask = async {
        if node == view.me {
            let own = serve(context.replica(), view, node, session.fence, request);
            own.await.ok()
        } else if view.is_alive(node) {
            session.ask(request).await.ok()
        } else {
            None
        }
    };
    match timeout(ANSWER_TIMEOUT, ask).await.ok()?? {
        PeerResponse::Roots { roots, .. } if roots.len() == shards.len() => {
            Some(roots.iter().map(CopyState::of).collect())
        }
        _ => None,
    }
}
