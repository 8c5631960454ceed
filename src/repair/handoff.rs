//! Delivers the records of which this node is no replica, and then drops them.
//!
//! They are a former owner's or a fallback's. Either copy may have counted toward some write's W, so
//! it goes only when every replica has confirmed that it has the record on disk.

use std::collections::BTreeMap;
use std::sync::Arc;

use super::repair_state::TaskStatus;
use super::throttle::LOOK_COST;
use super::{IDLE, Repair, RepairScope, is_passing};
use crate::cluster::{Failure, View};
use crate::config::Shard;
use crate::env::{Bug, Mark};
use crate::ring::NodeId;
use crate::transport::{PeerError, PeerResponse, Progress, ReplicaRequest, Span};
use crate::version::Address;

#[derive(Default)]
struct Handoff {
    progress: Progress,
    /// While some replica is down: each shard's root, and the replicas that were given it.
    shown: BTreeMap<Shard, (u64, Vec<NodeId>)>,
}

impl Repair {
    pub(super) async fn hand_off_forever(self: Arc<Self>) {
        let (mut notifier, mut handoff) = (self.cluster.notifier().listen(), Handoff::default());
        loop {
            notifier.wait(IDLE).await;
            let Some(view) = self.cluster.view() else {
                continue;
            };
            let Some(inventory) = self.inventory(&view) else {
                continue;
            };
            if inventory.strays.is_empty() {
                (handoff, self.repair_state.lock().handing_off) = Default::default();
                continue;
            }
            handoff.progress.total = handoff.progress.done + inventory.strays.len() as u64;
            let (mut failed, done_before) = (BTreeMap::new(), handoff.progress.done);
            for (shard, root) in inventory.strays {
                self.repair_state.lock().handing_off.progress = Some(handoff.progress);
                if self
                    .hand_off(&view, shard, root, &mut handoff, &mut failed)
                    .await
                    .is_err()
                {
                    break;
                }
            }
            let troubles = failed.into_values().flatten().collect();
            self.repair_state.lock().handing_off = TaskStatus {
                progress: Some(handoff.progress),
                troubles,
            };
            if handoff.progress.done > done_before {
                self.cluster.notifier().notify();
            }
        }
    }

    /// `failed` holds the replicas that are not tried again in this pass, with what there is to say about each.
    async fn hand_off(
        &self,
        view: &View,
        shard: Shard,
        root: u64,
        handoff: &mut Handoff,
        failed: &mut BTreeMap<NodeId, Option<String>>,
    ) -> Result<(), PeerError> {
        let fence = self.replica.fence(view);
        let trouble = |replica, failure: &Failure| {
            (!is_passing(failure)).then(|| {
                format!(
                    "cannot hand data over to {}: {failure}",
                    view.name_of(replica)
                )
            })
        };
        let mut replicas: Vec<NodeId> = view
            .replicas(shard)
            .into_iter()
            .flat_map(|replicas| replicas.all())
            .collect();
        replicas.retain(|&replica| {
            view.is_present(replica) && !self.cluster.env().planted(Bug::DropFallbackCopy)
        });
        for &replica in replicas.iter().filter(|&&replica| !view.is_alive(replica)) {
            failed.insert(replica, trouble(replica, &Failure::down()));
        }
        let mut willing: Vec<NodeId> = replicas
            .iter()
            .copied()
            .filter(|replica| !failed.contains_key(replica))
            .collect();
        let was_shown = |(shown, to): &(u64, Vec<NodeId>)| {
            *shown == root && willing.iter().all(|replica| to.contains(replica))
        };
        if willing.len() < replicas.len() && handoff.shown.get(&shard).is_some_and(was_shown) {
            return Ok(());
        }
        let mut span = Span::all_of(shard);
        loop {
            let page = self.replica.walker().digests(fence, &span)?;
            for replica in std::mem::take(&mut willing) {
                match (RepairScope {
                    repair: self,
                    view,
                    fence,
                    peer: replica,
                })
                .offer(shard, &page.items)
                .await
                {
                    Ok(bytes) => {
                        handoff.progress.bytes += bytes;
                        willing.push(replica);
                    }
                    Err(failure) => _ = failed.insert(replica, trouble(replica, &failure)),
                }
            }
            if willing.len() == replicas.len() {
                for (address, digest) in &page.items {
                    self.replica
                        .garbage()
                        .release(fence, shard, address, *digest)?;
                }
                self.replica.store().keep_pace().await?;
            }
            self.throttle
                .spend(page.visited * LOOK_COST * (1 + replicas.len()))
                .await;
            span.after = page.resume;
            if span.after.is_none() {
                break;
            }
        }
        if willing.len() == replicas.len() {
            self.cluster.env().mark(Mark::HandedOff);
            handoff.progress.done += 1;
            handoff.shown.remove(&shard);
        } else {
            handoff.shown.insert(shard, (root, willing));
        }
        Ok(())
    }
}

impl RepairScope<'_> {
    /// Makes sure that the peer has these records on disk. After a ring change it mostly has them already.
    async fn offer(&self, shard: Shard, digests: &[(Address, u64)]) -> Result<u64, Failure> {
        let PeerResponse::Lacking(lacking) = self
            .ask(ReplicaRequest::Lacks {
                shard,
                digests: digests.to_vec(),
            })
            .await?
        else {
            return Err(Failure::garbled());
        };
        let addresses = lacking
            .into_iter()
            .map(|index| Some(digests.get(index)?.0.clone()));
        self.push(
            shard,
            &addresses
                .collect::<Option<Vec<_>>>()
                .ok_or_else(Failure::garbled)?,
        )
        .await
    }
}
