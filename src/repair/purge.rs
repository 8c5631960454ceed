//! Deletes the records of namespaces that the cluster config does not have: those that were dropped,
//! and those that only the losing side of a fork had.

use std::sync::Arc;

use super::context::{IDLE, RepairContext};
use super::throttle::{BACKGROUND_RECORDS_PER_SECOND, Throttle};
use crate::cluster::View;
use crate::protocol::NamespaceId;
use crate::replica::Replica;
use crate::transport::PeerError;

pub(super) async fn run(context: Arc<RepairContext>) {
    let mut listener = context.notifier().listen();
    let throttle = Throttle::new(context.env(), BACKGROUND_RECORDS_PER_SECOND);
    // The config for which nothing is left to purge. A node can join another cluster.
    let mut purged_for = None;
    loop {
        listener.wait(IDLE).await;
        let Some(view) = context.view() else {
            continue;
        };
        let config = Some((view.cluster, view.epoch));
        if purged_for != config && purge_all(context.replica(), &view, &throttle).await.is_ok() {
            purged_for = config;
        }
    }
}

async fn purge_all(replica: &Replica, view: &View, throttle: &Throttle) -> Result<(), PeerError> {
    for namespace in replica.garbage().held_namespaces()? {
        if view.namespace(namespace).is_none() {
            purge(replica, view, namespace, throttle).await?;
        }
    }
    Ok(())
}

async fn purge(
    replica: &Replica,
    view: &View,
    namespace: NamespaceId,
    throttle: &Throttle,
) -> Result<(), PeerError> {
    loop {
        let deleted = replica
            .garbage()
            .purge(replica.fence(view), namespace)
            .await?;
        if deleted == 0 {
            return Ok(());
        }
        throttle.spend(deleted).await;
    }
}
