//! Tells the history what a disk loses, so that the checkers excuse nothing else.

use std::collections::BTreeMap;

use ringkv::internal::StoredRecord;

use super::player::Player;
use super::poller::{PATIENCE, Poller};
use crate::check;
use crate::loss::{LossKind, LostKeys};
use crate::violation::{Promise, Verdict};
use crate::world::MachineId;

impl Player {
    /// Records that the machine is about to lose all that it holds.
    pub(super) fn record_loss(&self, id: MachineId) {
        let keys = LostKeys::of(self.named_records(id).keys().map(String::as_str));
        let mut history = self.clients.history.lock();
        history.record_loss(id, LossKind::Destroyed, keys);
    }

    /// Damages a record of this key, or any record, if the disk has one.
    pub(super) fn damage_disk(&self, id: MachineId, key: Option<&str>) {
        let before = self.named_records(id);
        if self.cluster.disk(id).corrupt(key) {
            let keys = changed_keys(&before, &self.named_records(id));
            let mut history = self.clients.history.lock();
            history.record_loss(id, LossKind::Destroyed, keys);
        }
    }

    /// Has `restore` put a snapshot on the disk of a node that is down.
    pub(super) fn record_restore(&self, id: MachineId, restore: impl FnOnce()) {
        let config_hash = || self.cluster.disk(id).config().map(|config| config.hash);
        let config_before = config_hash();
        let before = self.named_records(id);
        restore();

        let mut history = self.clients.history.lock();
        // After an earlier loss, the disk does not show all that its node has acknowledged.
        let keys = if config_hash() != config_before || history.era().lost.contains(&id) {
            LostKeys::All
        } else {
            changed_keys(&before, &self.named_records(id))
        };
        history.record_loss(id, LossKind::Restored, keys);
    }

    /// Brings the history's crashes up to date. A node can also end by itself, and so the journal
    /// has them first.
    pub(super) fn update_crashes(&self) {
        let crashes = self.cluster.journal.observations().crashes.clone();
        self.clients.history.lock().crashes = crashes;
    }

    /// Waits until the writes that were acknowledged under `sync=false` are on the disks. Until
    /// then, the disks could agree on lacking one.
    pub(super) async fn await_sync(&self) -> Verdict {
        if self.clients.history.lock().unsynced.is_empty() {
            return Ok(());
        }
        let now = self.cluster.journal.now();
        let poller = Poller::new(PATIENCE);
        for id in self.in_service() {
            while let Some(process) = self.cluster.process(id)
                && self.cluster.disk(id).synced_before(process.ran_until()) <= now
            {
                let detail = format!("{} does not sync its writes", self.cluster.name(id));
                poller.wait(Promise::Converges.broken(detail)).await?;
            }
        }
        Ok(())
    }

    /// The records on the machine's disk, by their names.
    pub(super) fn named_records(&self, id: MachineId) -> BTreeMap<String, StoredRecord> {
        let disk = self.cluster.disk(id);
        let namespaces = disk
            .config()
            .map(|config| config.namespaces.clone())
            .unwrap_or_default();
        let records = disk.records().into_iter();
        records
            .filter_map(|record| Some((check::name_of(&record, &namespaces)?, record)))
            .collect()
    }
}

fn changed_keys(
    before: &BTreeMap<String, StoredRecord>,
    after: &BTreeMap<String, StoredRecord>,
) -> LostKeys {
    let names = before.keys().chain(after.keys()).map(String::as_str);
    LostKeys::of(names.filter(|&name| before.get(name) != after.get(name)))
}
