//! Hands off this node's *stray* shards: those of which it holds records, and is no replica.
//!
//! It has them as a former replica, or as a fallback. Either copy may have counted toward some
//! write's W, so a record is dropped only when every replica has confirmed that it has it on disk.

use std::collections::BTreeMap;
use std::sync::Arc;

use futures_util::future::join_all;
use parking_lot::Mutex;

use super::context::{IDLE, RepairContext};
use super::push::push_lacking;
use super::report::{Inventory, Stray};
use super::session::{FailedPeers, Session};
use super::state::TaskStatus;
use super::throttle::VISIT_COST;
use crate::cluster::{Failure, View};
use crate::config::Shard;
use crate::env::{Bug, Mark};
use crate::ring::NodeId;
use crate::storage::Reader;
use crate::transport::{Fence, PeerError, Progress, Span};
use crate::version::Address;

pub(super) async fn run(context: Arc<RepairContext>) {
    let mut listener = context.notifier().listen();
    let delivered = Mutex::default();
    loop {
        listener.wait(IDLE).await;
        let Some(view) = context.view() else {
            continue;
        };
        let Some(inventory) = Inventory::of(context.replica(), &view) else {
            continue;
        };
        if inventory.strays.is_empty() {
            *delivered.lock() = Delivered::default();
            *context.state().handoff_status() = TaskStatus::default();
            continue;
        }

        let pass = Pass {
            context: &context,
            view: &view,
            delivered: &delivered,
            failed: Mutex::default(),
        };
        pass.run(&inventory.strays).await;
    }
}

/// What the passes have delivered since this node last had no strays.
#[derive(Default)]
struct Delivered {
    progress: Progress,
    partial: BTreeMap<Shard, PartialDelivery>,
}

/// A shard that has reached only some of its replicas. While the others are down, it need not be
/// offered to these again unless it changes.
struct PartialDelivery {
    /// The root of the shard's Merkle tree before the delivery.
    root: u64,
    recipients: Vec<NodeId>,
}

/// One try at all the stray shards.
struct Pass<'a> {
    context: &'a RepairContext,
    view: &'a View,
    delivered: &'a Mutex<Delivered>,
    failed: Mutex<FailedPeers>,
}

impl Pass<'_> {
    async fn run(self, strays: &[Stray]) {
        let context = self.context;
        let done_before = self.delivered.lock().progress.done;
        self.delivered.lock().progress.total = done_before + strays.len() as u64;
        let recipients = strays.iter().flat_map(|it| self.replicas_of(it.shard));
        let at_once =
            recipients.map(|peer| Session::new(context, self.view, peer).shards_at_once(1));
        for batch in strays.chunks(at_once.max().unwrap_or(1)) {
            let progress = self.delivered.lock().progress;
            context.state().handoff_status().progress = Some(progress);
            let outcomes = join_all(batch.iter().map(|&stray| self.hand_off(stray))).await;
            if outcomes.iter().any(Result::is_err) {
                break;
            }
        }

        let progress = self.delivered.lock().progress;
        *context.state().handoff_status() = TaskStatus {
            progress: Some(progress),
            troubles: self.failed.into_inner().into_troubles(),
        };
        if progress.done > done_before {
            context.notifier().notify();
        }
    }

    /// Delivers a shard chunk by chunk, and drops each chunk that all its replicas have confirmed.
    /// An error is this node's own: its fence has moved on, or its disk has failed.
    async fn hand_off(&self, stray: Stray) -> Result<(), PeerError> {
        let Stray { shard, root } = stray;
        let context = self.context;
        let replica = context.replica();
        let fence = replica.fence(self.view);

        let replicas = self.replicas_of(shard);
        let mut recipients = self.usable(&replicas);
        if recipients.len() < replicas.len() && self.was_delivered(stray, &recipients) {
            return Ok(());
        }

        let mut span = Span::all_of(shard);
        loop {
            let chunk = replica.walker().digests(fence, &span).await?;
            recipients = self.deliver(fence, shard, &chunk.items, recipients).await;
            if recipients.len() == replicas.len() {
                let _loads = replica
                    .records()
                    .preload(Reader::Background, chunk.places(shard))
                    .await;
                for (address, digest) in &chunk.items {
                    replica
                        .garbage()
                        .release(fence, shard, address, *digest)
                        .await?;
                }
                replica.store().keep_pace().await?;
            }

            // This node and each replica have read the chunk.
            let cost = chunk.visited * VISIT_COST * (1 + replicas.len());
            context.transfer_throttle().spend(cost).await;

            span.after = chunk.resume;
            if span.after.is_none() {
                break;
            }
        }

        if recipients.len() == replicas.len() {
            context.env().mark(Mark::HandedOff);
            self.delivered.lock().progress.done += 1;
            self.delivered.lock().partial.remove(&shard);
        } else {
            self.delivered
                .lock()
                .partial
                .insert(shard, PartialDelivery { root, recipients });
        }
        Ok(())
    }

    /// Delivers one chunk, and returns the recipients that have it on disk.
    async fn deliver(
        &self,
        fence: Fence,
        shard: Shard,
        digests: &[(Address, u64)],
        recipients: Vec<NodeId>,
    ) -> Vec<NodeId> {
        let (context, view) = (self.context, self.view);
        let push = async |peer| {
            let session = Session {
                context,
                view,
                fence,
                peer,
            };
            (peer, push_lacking(session, shard, digests).await)
        };
        // Most of the time with a far one is spent waiting.
        let (far, near): (Vec<_>, Vec<_>) = recipients.into_iter().partition(|&it| view.is_far(it));
        let mut outcomes = join_all(far.into_iter().map(&push)).await;
        for peer in near {
            outcomes.push(push(peer).await);
        }

        let mut confirmed = Vec::new();
        for (peer, outcome) in outcomes {
            match outcome {
                Ok(bytes) => {
                    self.delivered.lock().progress.bytes += bytes;
                    confirmed.push(peer);
                }
                Err(failure) => self.fail(peer, &failure),
            }
        }
        confirmed
    }

    /// The nodes that must confirm the shard: its replicas in both rings, apart from those that are
    /// gone.
    fn replicas_of(&self, shard: Shard) -> Vec<NodeId> {
        let env = self.context.env();
        let replicas = self.view.replicas(shard).into_iter();
        replicas
            .flat_map(|replicas| replicas.all())
            .filter(|&replica| self.view.is_present(replica) && !env.planted(Bug::DropFallbackCopy))
            .collect()
    }

    /// The replicas that are up and have not failed in this pass.
    fn usable(&self, replicas: &[NodeId]) -> Vec<NodeId> {
        let mut usable = Vec::new();
        for &replica in replicas {
            if !self.view.is_alive(replica) {
                self.fail(replica, &Failure::down());
            } else if !self.failed.lock().contains(replica) {
                usable.push(replica);
            }
        }
        usable
    }

    /// Whether an earlier pass gave these nodes the shard as it is now.
    fn was_delivered(&self, stray: Stray, recipients: &[NodeId]) -> bool {
        self.delivered
            .lock()
            .partial
            .get(&stray.shard)
            .is_some_and(|earlier| {
                earlier.root == stray.root
                    && recipients
                        .iter()
                        .all(|node| earlier.recipients.contains(node))
            })
    }

    fn fail(&self, peer: NodeId, failure: &Failure) {
        let what_failed = format!("cannot hand data over to {}", self.view.name_of(peer));
        self.failed.lock().add(peer, &what_failed, failure);
    }
}
