//! Reading an index across the whole ring, and asking how far it is built.

use std::collections::BTreeMap;
use std::sync::Arc;
use std::time::Duration;

use bytes::Bytes;
use tokio::time::{Instant, timeout_at};

use super::Coordinator;
use super::scan::limit_per_node;
use crate::Error;
use crate::cluster::{Calls, View};
use crate::config::Namespace;
use crate::document::IndexId;
use crate::protocol::NamespaceId;
use crate::ring::{NodeId, QuorumRule};
use crate::transport::{IndexPage, IndexRead, PeerRequest, PeerResponse, ReplicaRequest};

/// A member that takes longer to tell of its builds is left out.
const BUILDS_TIMEOUT: Duration = Duration::from_secs(1);

impl Coordinator {
    /// The entries that any of a quorum of each shard has. So they include those of every acknowledged write, and
    /// perhaps of writes that have been replaced.
    pub async fn read_index(
        &self,
        view: Arc<View>,
        namespace: &Namespace,
        read: &IndexRead,
        quorum: QuorumRule,
        deadline: Instant,
    ) -> Result<IndexPage, Error> {
        let request_for = |view: &View| {
            let limit = limit_per_node(view, namespace, read.limit);
            ReplicaRequest::ReadIndex(Box::new(IndexRead {
                limit,
                ..read.clone()
            }))
        };
        let gathered = self
            .ask_ring::<IndexPage>(view, namespace, quorum, deadline, request_for)
            .await?;

        let in_order = |a: &Bytes, b: &Bytes| if read.reverse { b.cmp(a) } else { a.cmp(b) };
        let mut merged = IndexPage::default();
        for (_, page) in gathered.responses {
            merged.entries.extend(page.entries);
            merged.oversized.extend(page.oversized);
            // Past the earliest cut, not all have spoken.
            merged.cut = merged.cut.into_iter().chain(page.cut).min_by(in_order);
        }
        if let Some(cut) = &merged.cut {
            merged.entries.retain(|entry| in_order(entry, cut).is_le());
        }
        for entries in [&mut merged.entries, &mut merged.oversized] {
            entries.sort_by(in_order);
            entries.dedup();
        }
        Ok(merged)
    }

    /// For each member that answers, how many partitions of each of the namespace's indexes it has built.
    pub async fn index_builds(
        &self,
        view: &View,
        namespace: NamespaceId,
    ) -> BTreeMap<NodeId, BTreeMap<IndexId, u32>> {
        let call = view.call(
            self.replica.fence(view),
            PeerRequest::IndexBuilds(namespace),
        );
        let mut calls = Calls::default();
        for peer in view.peers().filter(|&peer| view.is_alive(peer)) {
            calls.send(self.cluster(), view, peer, &call);
        }

        let mut builds = BTreeMap::from([(view.me, self.replica.index_builds(view, namespace))]);
        let deadline = self.env().now() + BUILDS_TIMEOUT + calls.longest_round_trip();
        while let Ok(Some((peer, outcome))) = timeout_at(deadline, calls.next(self.cluster())).await
        {
            if let Ok(PeerResponse::IndexBuilds(built)) = outcome {
                builds.insert(peer, built);
            }
        }
        builds
    }
}
