//! The checks of what must happen in the end: service with a quorum, convergence without reads, and
//! garbage collection.

use std::collections::{BTreeMap, BTreeSet};
use std::time::Duration;

use ringkv::internal::Tuning;

use super::clients::ValueRequest;
use super::player::Player;
use super::poller::{PATIENCE, Poller};
use crate::check::{self, Agreed, DiskContents};
use crate::history::{Era, Kind};
use crate::loss::key_of;
use crate::settings::Settings;
use crate::typed::{Invocation, delete_tree};
use crate::violation::{Promise, Verdict, Violation, unmet};
use crate::world::{Health, Machine, MachineId};

/// How long requests may go on failing after a quorum is healed.
const RECOVERY_TIMEOUT: Duration = Duration::from_secs(30);
/// How long replicas may differ once the ring has settled.
const CONVERGENCE_TIMEOUT: Duration = Duration::from_secs(30);
/// The least bytes that a node counts against its transfer rate for one record.
const MIN_RECORD_COST: u64 = 1024;
/// What it counts for the 16 digests that it reads before it fetches even the smallest chunk.
const MIN_CHUNK_COST: u64 = 16 * 128;
/// How long clients go on beside a transfer that a low `rate=` holds up.
const THROTTLED_LOAD: Duration = Duration::from_secs(10);

impl Player {
    /// Promise 6: while only a minority is faulty, a put and a get succeed through every other
    /// member.
    pub(super) async fn probe(&self) -> Verdict {
        let mut faulty = self.clients.history.lock().era().lost.clone();
        let in_service = self.in_service().into_iter();
        faulty.extend(in_service.filter(|&id| self.cluster.health(id) != Health::Up));
        // An even number of replicas tolerates no more faults than one fewer.
        if faulty.len() > (self.cluster.fewest_replicas() - 1) / 2 {
            return Ok(());
        }

        let mut members = self.cluster.machines_where(Machine::is_member);
        members.retain(|id| !faulty.contains(id));
        self.probe_through(members).await
    }

    /// A put and a get must succeed through each of these machines.
    pub(super) async fn probe_through(&self, machines: Vec<MachineId>) -> Verdict {
        let poller = Poller::new(RECOVERY_TIMEOUT);
        for via in machines {
            for kind in [Kind::Put, Kind::Get] {
                let key = format!("probe{}", self.rng.between(1..=20));
                let request = ValueRequest::new(kind, &key, via, Settings::default());
                self.send_until_success(request, &poller).await?;
            }
        }
        Ok(())
    }

    async fn send_until_success(&self, request: ValueRequest, poller: &Poller) -> Verdict {
        loop {
            let tag = self.clients.send(request.clone()).await;
            if self.clients.succeeded(tag) {
                return Ok(());
            }
            let failure = self
                .clients
                .history
                .lock()
                .describe(tag, &self.cluster.names());
            let detail = format!("a majority is sound, but {failure}");
            let violation = Promise::NoMaster.broken_at(&request.key, detail);
            self.wait_or_diagnose(poller, violation).await?;
        }
    }

    /// Promises 2, 4 and 5: waits until the replicas of every key agree, checks what they agree on,
    /// and begins a new era.
    pub(super) async fn converge(&mut self) -> Verdict {
        // The clients rest meanwhile, so that read repair cannot hide broken anti-entropy.
        if let Some(pool) = &mut self.pool {
            pool.stop().await;
        }
        self.settle().await?;
        self.await_sync().await?;
        Box::pin(self.audit_backups()).await?;

        let n = self.cluster.most_replicas();
        let agreed = self.await_agreement().await?;
        self.update_crashes();
        check::outcome(&self.clients.history.lock(), n, &agreed)?;
        self.audit_chunks()?;
        self.clients.history.lock().eras.push(Era::default());
        self.holdings.lock().end_era();
        self.cluster.journal.forbid_forks();

        self.audit_features().await?;
        self.audit().await?;
        self.audit_redis().await?;
        self.audit_books().await?;
        self.audit_collections().await?;
        self.audit_feeds().await?;
        self.audit_indexes().await?;
        self.restart_clients();
        Ok(())
    }

    fn audit_chunks(&self) -> Verdict {
        let contents = self.disk_contents();
        let history = self.clients.history.lock();
        let tally = &mut self.cluster.journal.observations().tally;
        check::large::has_all_chunks(&contents, &history, tally)
    }

    /// A low `rate=` repairs a few records a second, and so must only keep making progress.
    pub(super) async fn await_agreement(&self) -> Verdict<Agreed> {
        let is_throttled = self.is_throttled();
        let timeout = CONVERGENCE_TIMEOUT + self.transfer_time();
        let mut poller = Poller::new(timeout);
        let mut fewest_differing = None;
        loop {
            let replicas = self.cluster.settled_replicas();
            let contents = self.disk_contents();
            let violation = match check::agreed_values(&contents, replicas) {
                Ok(agreed) => return Ok(agreed),
                Err(violation) => violation,
            };
            if is_throttled && (fewest_differing.is_none() || poller.elapsed() >= timeout) {
                let differing = check::count_differing(&contents, replicas);
                if fewest_differing.is_none_or(|fewest| differing < fewest) {
                    fewest_differing = Some(differing);
                    poller = Poller::new(timeout);
                }
            }
            self.wait_or_diagnose(&poller, violation).await?;
        }
    }

    pub(super) fn do_replicas_differ(&self) -> bool {
        let replicas = self.cluster.settled_replicas();
        check::count_differing(&self.disk_contents(), replicas) > 0
    }

    fn is_throttled(&self) -> bool {
        self.cluster.shape.tuning.transfer_rate < Tuning::default().transfer_rate
    }

    /// Clients can add records faster than a low `rate=` copies them, so they rest during a long wait
    /// for a transfer. Returns whether this has stopped them.
    pub(super) async fn let_transfers_catch_up(&mut self, poller: &Poller) -> bool {
        let is_due = self.is_throttled() && poller.elapsed() >= THROTTLED_LOAD;
        let Some(pool) = self.pool.as_mut().filter(|it| is_due && !it.is_stopped()) else {
            return false;
        };
        pool.stop().await;
        true
    }

    /// Ends the clients' rest.
    pub(super) fn restart_clients(&mut self) {
        self.pool = self.pool.take().map(|pool| pool.restart(&self.clients));
    }

    /// How long the cluster's transfer rate holds up the handoff of the fullest disk.
    pub(super) fn transfer_time(&self) -> Duration {
        let disks = self
            .in_service()
            .into_iter()
            .map(|id| self.cluster.disk(id));
        self.time_at_transfer_rate(disks.map(|disk| disk.bytes()).max().unwrap_or(0))
    }

    /// How long the cluster's transfer rate needs at the least for one copy of each record. A heavy node that
    /// joins may be due nearly all of them, and so more than any disk holds.
    pub(super) fn time_for_records(&self) -> Duration {
        let disks = self
            .in_service()
            .into_iter()
            .map(|id| self.cluster.disk(id));
        let records = disks.flat_map(|disk| disk.records());
        let distinct =
            BTreeSet::from_iter(records.map(|it| (it.namespace, it.key, it.kind, it.name)));
        let records = distinct.len() as u64;
        let chunks = records / self.cluster.shape.tuning.chunk_records.max(1) as u64;
        self.time_at_transfer_rate(records * MIN_RECORD_COST + chunks * MIN_CHUNK_COST)
    }

    fn time_at_transfer_rate(&self, bytes: u64) -> Duration {
        let rate = self.cluster.shape.tuning.transfer_rate.max(1);
        Duration::from_secs(bytes / rate)
    }

    /// Reads each set, counter, register and list that was written since the last audit, which puts
    /// its final state before the checkers. With no fault on, the reads must succeed.
    async fn audit(&mut self) -> Verdict {
        for (key, read) in self.reads_to_audit() {
            let poller = Poller::new(PATIENCE);
            while let Some(via) = self.any_node() {
                let settings = Settings::default();
                let number = self
                    .clients
                    .send_typed(&key, read.clone(), via, settings)
                    .await;
                if self.clients.history.lock().deeds[number].told.is_some() {
                    break;
                }
                let failed = self.clients.history.lock().deeds[number].op.clone();
                self.delete_if_torn(&failed, delete_tree(&key), via).await;
                let detail = format!("@{number} fails with no fault on");
                poller
                    .wait(Promise::NoMaster.broken_at(&key, detail))
                    .await?;
            }
        }
        self.audited = self.clients.history.lock().deeds.len();
        Ok(())
    }

    fn reads_to_audit(&self) -> BTreeMap<String, Invocation> {
        let history = self.clients.history.lock();
        history.deeds[self.audited..]
            .iter()
            // Only in the default namespace: another may have been dropped.
            .filter(|typed| !typed.op.key.contains('/'))
            .filter_map(|typed| Some((typed.op.key.clone(), typed.task.audit()?)))
            .collect()
    }

    /// Waits until no disk holds a tombstone or other garbage.
    pub(super) async fn await_garbage_collection(&self) -> Verdict {
        let poller = Poller::new(PATIENCE);
        // Nothing leads to the chunks of an upload whose entry is lost.
        let may_keep_chunks =
            check::large::excuse_for_chunks(&self.clients.history.lock()).is_some();
        let leftover = || {
            let contents = self.without_torn_trees(self.disk_contents());
            let chunk = check::large::leftover_chunk(&contents).filter(|_| !may_keep_chunks);
            chunk.or_else(|| check::leftover_garbage(&contents))
        };
        while let Some(violation) = leftover() {
            self.wait_or_diagnose(&poller, violation).await?;
        }
        Ok(())
    }

    /// Every live record must be on its key's replicas, and nowhere else.
    pub(super) async fn check_records_are_on_replicas(&self) -> Verdict {
        let poller = Poller::new(PATIENCE);
        while let Some(violation) = self.find_half_reaped().await? {
            poller.wait(violation).await?;
        }
        Ok(())
    }

    /// The replicas reap a range tombstone one after another, so a record with no value may be missing from some
    /// for a while. Nor is a dropped namespace purged at once. Any other record that is misplaced fails the check.
    async fn find_half_reaped(&self) -> Verdict<Option<Violation>> {
        for (name, copies) in self.disk_contents() {
            // A record that has just expired or been deleted may be gone from some disks only.
            if copies
                .values()
                .any(|copy| copy.versions == 0 || copy.is_doomed)
            {
                continue;
            }
            let mut replicas = self.replicas_of(key_of(&name)).await.unwrap_or_default();
            replicas.sort();
            if !copies.keys().eq(&replicas) {
                let detail = format!(
                    "{name} belongs on {replicas:?}, but is on {:?}",
                    copies.keys()
                );
                let violation = Promise::Converges.broken_at(&name, detail);
                let may_be_reaping = copies
                    .iter()
                    .all(|(node, copy)| copy.values.is_empty() && replicas.contains(node));
                return if may_be_reaping || replicas.is_empty() {
                    Ok(Some(violation))
                } else {
                    Err(violation)
                };
            }
        }
        Ok(None)
    }

    /// Waits until `count` more GC epochs have begun.
    pub(super) async fn await_gc_epochs(&self, count: u64) -> Verdict {
        let Some(current) = self.gc_epoch().await else {
            return Err(unmet("no node tells the GC epoch".into()));
        };
        let goal = current + count;

        let poller = Poller::new(PATIENCE * count as u32);
        while self.gc_epoch().await.is_none_or(|gc_epoch| gc_epoch < goal) {
            // GC epochs advance only while there is something to reap, so make a tombstone.
            for kind in [Kind::Put, Kind::Delete] {
                if let Some(via) = self.any_node() {
                    let request = ValueRequest::new(kind, "litter", via, Settings::default());
                    self.clients.send(request).await;
                }
            }
            let violation = Promise::Converges.broken(format!("GC epoch {goal} has not begun"));
            self.wait_or_diagnose(&poller, violation).await?;
        }
        Ok(())
    }

    async fn gc_epoch(&self) -> Option<u64> {
        Some(self.status(self.any_node()?).await?.round)
    }

    /// The records on the disks of all machines in service.
    pub(super) fn disk_contents(&self) -> DiskContents {
        let mut contents = DiskContents::new();
        for id in self.in_service() {
            let node = self.cluster.name(id);
            for (name, record) in self.named_records(id) {
                contents
                    .entry(name)
                    .or_default()
                    .insert(node.clone(), record);
            }
        }
        contents
    }
}
