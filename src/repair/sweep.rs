//! Passes over this node's own disk.

use std::collections::BTreeSet;
use std::sync::Arc;
use std::time::Duration;

use super::throttle::Throttle;
use super::{IDLE, Repair};
use crate::cluster::View;
use crate::config::Shard;
use crate::protocol::{NamespaceId, Partition};
use crate::replica::IndexState;
use crate::storage::DiskError;
use crate::transport::{PeerError, Span};
use crate::version::{Address, GcEpoch};

/// Reaping is never urgent, so it keeps to about a tenth of a core.
const TRIM_LOOKS_PER_SECOND: u64 = 100_000;
/// One full step of a walk, which is 4 MiB at most.
const SCRUB_LOOKS_PER_SECOND: usize = 1024;
const SCRUB_PAUSE: Duration = Duration::from_secs(10);

impl Repair {
    /// Builds the Merkle tree of any shard that has none.
    pub(super) async fn survey_forever(self: Arc<Self>) {
        let mut notifier = self.cluster.notifier().listen();
        loop {
            let view = self.cluster.view();
            let shards = view
                .iter()
                .flat_map(|view| view.shards())
                .map(|(shard, _)| shard);
            let unsurveyed: Vec<Shard> = shards
                .filter(|&shard| self.replica.trees().summary(shard).is_none())
                .collect();
            if !unsurveyed.is_empty() {
                match self.survey(&unsurveyed).await {
                    Ok(()) => self.cluster.notifier().notify(),
                    Err(error) => tracing::error!(%error, "cannot read the stored records"),
                }
            }
            notifier.wait(IDLE).await;
        }
    }

    async fn survey(&self, shards: &[Shard]) -> Result<(), DiskError> {
        for &shard in shards {
            while self.replica.trees().load_more(shard)? > 0 {
                tokio::task::yield_now().await;
            }
        }
        Ok(())
    }

    /// Reads every record in turn. The Merkle trees are in memory, and know nothing of a copy that rots unread.
    pub(super) async fn scrub_forever(self: Arc<Self>) {
        let throttle = Throttle::new(self.cluster.env(), SCRUB_LOOKS_PER_SECOND as u64);
        loop {
            self.cluster.env().sleep_about(SCRUB_PAUSE).await;
            let Some(view) = self.cluster.view() else {
                continue;
            };
            for shard in view.shards().map(|(shard, _)| shard).collect::<Vec<_>>() {
                let mut span = Some(Span::all_of(shard));
                while let (Some(rest), Some(view)) = (span.take(), self.cluster.view()) {
                    // The walk itself deals with what it finds damaged.
                    let Ok(page) =
                        self.replica
                            .walker()
                            .records(self.replica.fence(&view), &rest, |_, _| false)
                    else {
                        break;
                    };
                    span = page.resume.map(|after| Span {
                        after: Some(after),
                        ..rest
                    });
                    throttle
                        .spend(if span.is_some() {
                            SCRUB_LOOKS_PER_SECOND
                        } else {
                            page.visited
                        })
                        .await;
                    tokio::task::yield_now().await;
                }
            }
        }
    }

    /// Deletes the records of namespaces that were dropped.
    pub(super) async fn purge_forever(self: Arc<Self>) {
        let (mut notifier, mut purged) = (self.cluster.notifier().listen(), BTreeSet::new());
        let throttle = Throttle::new(self.cluster.env(), TRIM_LOOKS_PER_SECOND);
        loop {
            notifier.wait(IDLE).await;
            let Some(view) = self.cluster.view() else {
                continue;
            };
            for id in (0..view.created_namespaces)
                .map(NamespaceId)
                .filter(|&id| view.namespace(id).is_none())
            {
                while !purged.contains(&(view.cluster, id)) {
                    match self
                        .replica
                        .garbage()
                        .purge(self.replica.fence(&view), id)
                        .await
                    {
                        Ok(0) => _ = purged.insert((view.cluster, id)),
                        Ok(count) => throttle.spend(count).await,
                        Err(_) => break,
                    }
                }
            }
        }
    }

    /// Builds the indexes that scans have asked for.
    pub(super) async fn index_forever(self: Arc<Self>) {
        let throttle = Throttle::new(self.cluster.env(), TRIM_LOOKS_PER_SECOND);
        loop {
            self.cluster.env().sleep_about(IDLE).await;
            let replica_state = self.replica.state().current();
            for (&namespace, _) in replica_state
                .indexes
                .iter()
                .filter(|(_, index)| **index == IndexState::Building)
            {
                if self.index(namespace, &throttle).await.is_ok() {
                    let _ = self
                        .replica
                        .indexer()
                        .finish(&replica_state, namespace)
                        .await;
                }
            }
        }
    }

    /// It takes the shards of other replicas too, whose copies here may yet become this node's.
    async fn index(&self, namespace: NamespaceId, throttle: &Throttle) -> Result<(), PeerError> {
        for number in 0..self.cluster.member()?.ring.partitions() {
            let shard = Shard {
                namespace,
                partition: Partition(number as u16),
            };
            let mut span = Some(Span {
                until: Some(Address::head(b"").prefix_end()),
                ..Span::all_of(shard)
            });
            while let Some(rest) = span {
                let chunk = self.replica.indexer().add_chunk(&rest)?;
                let looks = chunk.visited;
                span = chunk.resume.map(|after| Span {
                    after: Some(after),
                    ..rest
                });
                self.replica.store().keep_pace().await?;
                throttle.spend(looks).await;
                tokio::task::yield_now().await;
            }
        }
        Ok(())
    }

    /// Reaps tombstones and trims clocks, as the rounds allow.
    pub(super) async fn trim_forever(self: Arc<Self>) {
        let (mut notifier, throttle) = (
            self.cluster.notifier().listen(),
            Throttle::new(self.cluster.env(), TRIM_LOOKS_PER_SECOND),
        );
        loop {
            notifier.wait(IDLE).await;
            let Some(view) = self.cluster.view() else {
                continue;
            };
            for shard in view.shards().map(|(shard, _)| shard).collect::<Vec<_>>() {
                if self
                    .replica
                    .garbage()
                    .begin_trimming(shard, self.replica.gc_epoch())
                    && self.trim(&view, shard, &throttle).await.is_err()
                {
                    self.replica
                        .garbage()
                        .put_off_trimming(shard, Some(GcEpoch::default()));
                }
            }
        }
    }

    async fn trim(&self, view: &View, shard: Shard, throttle: &Throttle) -> Result<(), PeerError> {
        let mut span = Span::all_of(shard);
        loop {
            let fence = self.replica.fence(view);
            let page = self
                .replica
                .walker()
                .records(fence, &span, |_, record| record.garbage_since().is_some())?;
            for (address, _) in &page.items {
                self.replica.garbage().trim(fence, shard, address)?;
            }
            self.replica.store().keep_pace().await?;
            throttle.spend(page.visited).await;
            span.after = page.resume;
            if span.after.is_none() {
                return Ok(());
            }
        }
    }
}
