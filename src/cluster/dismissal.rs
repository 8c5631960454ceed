//! Stopping a node whose release cannot read the cluster's level.
//!
//! Such a node can turn up at any time: it was removed while it was down, or its disk was restored
//! from before the upgrade. To refuse its connections would not do. It would take its peers for
//! down and serve its old data, and two such nodes would even make a quorum. So it is answered, in
//! words that its release knows, that it is no member. It then exits, and stores nothing of that.

use std::sync::Arc;

use super::local::Cluster;
use crate::config::{ClusterConfig, Level, MemberState};
use crate::env::Mark;
use crate::ring::NodeId;
use crate::transport::{Hello, PeerError, PeerRequest, PeerResponse, SeedStatus};
use crate::{Code, Error};

/// Whether the peer's release is too old for this node's cluster.
pub fn is_outdated(cluster: &Cluster, peer: &Hello) -> bool {
    // The first test spares nearly every call a look at the view.
    peer.highest_level < cluster.release().highest_level
        && cluster
            .view()
            .is_some_and(|view| peer.highest_level < view.level)
}

/// Answers a caller that [`is_outdated`]. Every reply names this node's config epoch, so whatever
/// the caller asks first, it asks for the config next.
pub fn dismiss(
    cluster: &Cluster,
    caller: &Hello,
    request: &PeerRequest,
) -> Result<PeerResponse, PeerError> {
    let view = cluster.member()?;
    let report = || {
        cluster.env().mark(Mark::OldReleaseDismissed);
        tracing::warn!(
            address = &*caller.address,
            level = %view.level,
            "a node runs a release that cannot read the cluster's level, and is told to stop; upgrade it"
        );
    };
    match request {
        PeerRequest::Probe { .. } => Ok(PeerResponse::Probed(SeedStatus::Member)),
        PeerRequest::Join(_) => {
            report();
            Err(too_old_to_join(view.level).into())
        }
        PeerRequest::GetConfig => {
            report();
            Ok(PeerResponse::Config(config_without(&view, caller.node)))
        }
        _ => Err(PeerError::UnknownCaller),
    }
}

pub(super) fn too_old_to_join(level: Level) -> Error {
    let detail = format!(
        "the cluster is at level {level}, which this node's release cannot read; upgrade ringkv"
    );
    Error::new(Code::Refused, detail)
}

/// The config as release 1 can read it, with the node declared gone. It is the only config that is
/// sent without having been decided, which is safe since a node never stores or passes on one that
/// it is no member of. Whatever a later level adds to the config must be taken out here.
fn config_without(config: &ClusterConfig, node: NodeId) -> Arc<ClusterConfig> {
    let mut config = config.clone();
    config.level = Level::FIRST;
    config.ancestry = Default::default();
    config.flushes.clear();
    config.tokens.retain(|_, token| !token.is_limited());
    for namespace in config.namespaces.values_mut() {
        *namespace = namespace.as_in_release_1();
    }
    config.ring = Arc::new(config.ring.as_in_release_1());
    config.next = None;
    config.members.values_mut().for_each(|it| it.region = None);
    if let Some(member) = config.members.get_mut(&node) {
        member.state = MemberState::Gone;
    }
    Arc::new(config)
}
