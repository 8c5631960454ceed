//! Looking at each replica's copy of a record, without repairing any.

use std::collections::BTreeMap;
use std::time::Duration;

use tokio::time::{Instant, timeout_at};

use super::Coordinator;
use crate::cluster::{Calls, Failure, View};
use crate::config::Shard;
use crate::ring::{NodeId, ReplicaSet};
use crate::storage::Reader;
use crate::transport::{PeerError, PeerRequest, PeerResponse, ReadMode, ReplicaRequest};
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
        let deadline = deadline.min(self.env().now() + WAIT);
        let mut copies = BTreeMap::new();
        loop {
            let fence = self.replica.fence(view);
            let request = ReplicaRequest::Read {
                synced: false,
                shard,
                address: address.clone(),
                known: None,
                mode: ReadMode::Values,
            };
            let call = view.call(fence, PeerRequest::Replica(request));

            let mut calls = Calls::default();
            for node in view.replicas(shard).into_iter().flat_map(ReplicaSet::all) {
                if node != view.me {
                    calls.send(self.cluster(), view, node, &call);
                } else if let Ok(own) = self
                    .replica
                    .records()
                    .read(Reader::Client(deadline), fence, shard, address)
                    .await
                {
                    copies.insert(node, own.record);
                }
            }
            while let Ok(Some((node, outcome))) =
                timeout_at(deadline, calls.next(self.cluster())).await
            {
                match outcome {
                    Ok(PeerResponse::Copy {
                        record: Some(record),
                        ..
                    }) => {
                        copies.insert(node, record);
                    }
                    Err(Failure::Refused(PeerError::Stale(gc_epoch))) => {
                        self.replica.observe_gc_epoch(gc_epoch)
                    }
                    _ => {}
                }
            }

            // If the GC epoch has moved on meanwhile, some replicas refused, and are asked again.
            if self.replica.fence(view) == fence || self.env().now() >= deadline {
                return copies;
            }
        }
    }
}
