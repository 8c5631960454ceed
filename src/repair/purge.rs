//! Deletes the records of namespaces that were dropped.

use std::collections::BTreeSet;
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
    // Each with its cluster, since a node that joins another cluster meets the same ids again.
    let mut purged = BTreeSet::new();
    loop {
        listener.wait(IDLE).await;
        let Some(view) = context.view() else {
            continue;
        };

        // Ids are given in order and never reused, so one that is missing was dropped.
        for id in (0..view.created_namespaces).map(NamespaceId) {
            if view.namespace(id).is_some() || purged.contains(&(view.cluster, id)) {
                continue;
            }
            if purge(context.replica(), &view, id, &throttle).await.is_ok() {
                purged.insert((view.cluster, id));
            }
        }
    }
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
