//! Looking at each replica's copy of a record, without repairing any.

use std::collections::BTreeMap;
use std::time::Duration;

use tokio::time::{Instant, timeout_at};

use super::Coordinator;
use crate::cluster::{Calls, Failure, View};
use crate::config::Shard;
use crate::ring::NodeId;
use crate::transport::{Call, PeerError, PeerRequest, PeerResponse, ReplicaRequest};
use crate::version::{Address, Record};

const WAIT: Duration = Duration::from_secs(1);

impl Coordinator {
    /// The record at each replica that answers.
    pub async fn copies(
        &self,
        view: &View,
        shard: Shard,
        address: &Address,
        deadline: Instant,
    ) -> BTreeMap<NodeId, Record> {
        let (cluster, mut copies) = (&self.replica.cluster, BTreeMap::new());
        let deadline = deadline.min(cluster.env.now() + WAIT);
        loop {
            let (fence, mut calls) = (self.replica.fence(view), Calls::default());
            let request = ReplicaRequest::Read {
                shard,
                address: address.clone(),
                known: None,
                metadata_only: false,
            };
            let call = Call {
                config_version: view.config_version,
                fence,
                request: PeerRequest::Replica(request),
            };
            for replica in view
                .replicas(shard)
                .into_iter()
                .flat_map(|replicas| replicas.all())
            {
                if replica == view.me {
                    copies.extend(
                        self.replica
                            .read(fence, shard, address)
                            .map(|own| (replica, own.record)),
                    );
                } else {
                    calls.send(cluster, view, replica, &call);
                }
            }
            while let Ok(Some((replica, outcome))) = timeout_at(deadline, calls.next(cluster)).await
            {
                match outcome {
                    Ok(PeerResponse::Copy {
                        record: Some(record),
                        ..
                    }) => _ = copies.insert(replica, record),
                    Err(Failure::Refused(PeerError::Stale(gc_epoch))) => {
                        self.replica.hear(gc_epoch)
                    }
                    _ => {}
                }
            }
            if self.replica.fence(view) == fence || cluster.env.now() >= deadline {
                return copies;
            }
        }
    }
}
