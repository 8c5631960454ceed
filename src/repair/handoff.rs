//! Delivers the records of which this node is no home, and then drops them.
//!
//! They are a former owner's or a stand-in's. Either copy may have counted toward some write's W, so
//! it goes only when every home has confirmed that it has the record on disk.

use std::collections::BTreeMap;
use std::sync::Arc;

use super::ledger::Chore;
use super::throttle::LOOK_COST;
use super::{Errand, IDLE, Repair, is_passing};
use crate::cluster::{Failure, View};
use crate::env::{Bug, Mark};
use crate::ring::{NodeId, Shard};
use crate::transport::{Answer, Progress, Refusal, ReplicaAsk, Span};
use crate::version::Address;

#[derive(Default)]
struct Handoff {
    progress: Progress,
    /// While some home is down: each shard's root, and the homes that were given it.
    shown: BTreeMap<Shard, (u64, Vec<NodeId>)>,
}

impl Repair {
    pub(super) async fn hand_off_forever(self: Arc<Self>) {
        let (mut bell, mut handoff) = (self.cluster.bell.listen(), Handoff::default());
        loop {
            bell.wait(IDLE).await;
            let Some(view) = self.cluster.view() else { continue };
            let Some(inventory) = self.inventory(&view) else { continue };
            if inventory.strays.is_empty() {
                (handoff, self.ledger.lock().handing_off) = Default::default();
                continue;
            }
            handoff.progress.total = handoff.progress.done + inventory.strays.len() as u64;
            let (mut failed, done_before) = (BTreeMap::new(), handoff.progress.done);
            for (shard, root) in inventory.strays {
                self.ledger.lock().handing_off.progress = Some(handoff.progress);
                if self.hand_off(&view, shard, root, &mut handoff, &mut failed).await.is_err() {
                    break;
                }
            }
            let troubles = failed.into_values().flatten().collect();
            self.ledger.lock().handing_off = Chore { progress: Some(handoff.progress), troubles };
            if handoff.progress.done > done_before {
                self.cluster.bell.ring();
            }
        }
    }

    /// `failed` holds the homes that are not tried again in this pass, with what there is to say about each.
    async fn hand_off(
        &self,
        view: &View,
        shard: Shard,
        root: u64,
        handoff: &mut Handoff,
        failed: &mut BTreeMap<NodeId, Option<String>>,
    ) -> Result<(), Refusal> {
        let stamp = self.replica.stamp(view);
        let trouble = |home, failure: &Failure| {
            (!is_passing(failure))
                .then(|| format!("cannot hand data over to {}: {failure}", view.name_of(home)))
        };
        let mut homes: Vec<NodeId> = view.homes(shard).into_iter().flat_map(|homes| homes.all()).collect();
        homes.retain(|&home| view.is_present(home) && !self.cluster.env.planted(Bug::DropStandInCopy));
        for &home in homes.iter().filter(|&&home| !view.is_alive(home)) {
            failed.insert(home, trouble(home, &Failure::down()));
        }
        let mut willing: Vec<NodeId> =
            homes.iter().copied().filter(|home| !failed.contains_key(home)).collect();
        let was_shown =
            |(shown, to): &(u64, Vec<NodeId>)| *shown == root && willing.iter().all(|home| to.contains(home));
        if willing.len() < homes.len() && handoff.shown.get(&shard).is_some_and(was_shown) {
            return Ok(());
        }
        let mut span = Span::all_of(shard);
        loop {
            let page = self.replica.digests(stamp, &span)?;
            for home in std::mem::take(&mut willing) {
                match (Errand { repair: self, view, stamp, peer: home }).offer(shard, &page.items).await {
                    Ok(bytes) => {
                        handoff.progress.bytes += bytes;
                        willing.push(home);
                    }
                    Err(failure) => _ = failed.insert(home, trouble(home, &failure)),
                }
            }
            if willing.len() == homes.len() {
                for (address, digest) in &page.items {
                    self.replica.release(stamp, shard, address, *digest)?;
                }
                self.replica.store.keep_pace().await?;
            }
            self.throttle.spend(page.looks * LOOK_COST * (1 + homes.len())).await;
            span.after = page.resume;
            if span.after.is_none() {
                break;
            }
        }
        if willing.len() == homes.len() {
            self.cluster.env.mark(Mark::HandedOff);
            handoff.progress.done += 1;
            handoff.shown.remove(&shard);
        } else {
            handoff.shown.insert(shard, (root, willing));
        }
        Ok(())
    }
}

impl Errand<'_> {
    /// Makes sure that the peer has these records on disk. After a ring change it mostly has them already.
    async fn offer(&self, shard: Shard, digests: &[(Address, u64)]) -> Result<u64, Failure> {
        let Answer::Lacking(lacking) =
            self.ask(ReplicaAsk::Lacks { shard, digests: digests.to_vec() }).await?
        else {
            return Err(Failure::garbled());
        };
        let addresses = lacking.into_iter().map(|index| Some(digests.get(index)?.0.clone()));
        self.push(shard, &addresses.collect::<Option<Vec<_>>>().ok_or_else(Failure::garbled)?).await
    }
}
