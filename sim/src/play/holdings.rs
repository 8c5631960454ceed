//! The values that each disk was seen to hold after a loss, which a rescue must not lose.

use std::collections::{BTreeMap, BTreeSet};

use super::clients::{ValueRequest, split_path};
use super::player::Player;
use super::poller::{PATIENCE, Poller};
use crate::check;
use crate::history::Kind;
use crate::loss::key_of;
use crate::settings::Settings;
use crate::violation::{Promise, Verdict};
use crate::world::{MachineId, Tag};

#[derive(Default)]
pub(super) struct Holdings {
    /// The era in which each machine's snapshot was taken.
    snapshot_eras: BTreeMap<MachineId, usize>,
    /// The machines that were restored in this era.
    restored: BTreeSet<MachineId>,
    values: BTreeMap<MachineId, BTreeSet<Tag>>,
    /// What the machines that were lost in this era held.
    on_lost_disks: BTreeSet<Tag>,
}

impl Holdings {
    pub fn end_era(&mut self) {
        self.restored.clear();
        self.values.clear();
        self.on_lost_disks.clear();
    }

    /// The machine is no survivor, so nothing is owed for what it held.
    pub fn forget(&mut self, id: MachineId) {
        self.values.remove(&id);
    }

    pub fn restored_machines(&self) -> usize {
        self.restored.len()
    }
}

impl Player {
    pub(super) fn note_snapshot(&self, id: MachineId) {
        let era = self.clients.history.lock().eras.len() - 1;
        self.holdings.lock().snapshot_eras.insert(id, era);
    }

    /// A restored disk may be quarantined in favour of any other replica's. So of its values, only
    /// those count that all replicas had: the ones from before the era of its snapshot.
    pub(super) fn note_restored_values(&self, id: MachineId) {
        let mut values = self.values_on(id);
        let history = self.clients.history.lock();
        let mut holdings = self.holdings.lock();
        let snapshot_era = holdings.snapshot_eras[&id];
        values.retain(|value| history.ops[value.0].began.era < snapshot_era);
        holdings.restored.insert(id);
        holdings.values.insert(id, values);
    }

    /// Adds what the machines in service hold at present, unless they were restored.
    pub(super) fn note_survivors_values(&self) {
        for id in self.in_service() {
            let values = self.values_on(id);
            let mut holdings = self.holdings.lock();
            if !holdings.restored.contains(&id) {
                holdings.values.entry(id).or_default().extend(values);
            }
        }
    }

    pub(super) fn note_lost_values(&self, id: MachineId) {
        let values = self.values_on(id);
        self.holdings.lock().on_lost_disks.extend(values);
    }

    /// A node drops what it holds for others once they confirm it, and their confirmation can
    /// outlive them. Nothing is owed for such a value, which they then held or had replaced. The operator must not have acted yet.
    pub(super) fn forget_handed_off_values(&self) {
        // Some may have finished leaving since.
        let holders = Vec::from_iter(self.holdings.lock().values.keys().copied());
        for id in holders {
            let still_held = self.values_on(id);
            let history = self.clients.history.lock();
            let Holdings {
                values,
                on_lost_disks,
                ..
            } = &mut *self.holdings.lock();
            let n = self.cluster.most_replicas();
            let replaced = check::may_be_replaced(&history, n, on_lost_disks);
            let was_handed_off = |value: &Tag| {
                let (namespace, key) = split_path(key_of(&history.ops[value.0].key));
                !still_held.contains(value)
                    && (on_lost_disks.contains(value) || replaced.contains(value))
                    && self.cluster.disk(id).is_stray(namespace, key)
            };
            if let Some(values) = values.get_mut(&id) {
                values.retain(|value| !was_handed_off(value));
            }
        }
    }

    /// Reads every key of which a survivor held a value, and judges the answers.
    pub(super) async fn check_holdings_are_served(&self) -> Verdict {
        let held: BTreeSet<Tag> = self
            .holdings
            .lock()
            .values
            .values()
            .flatten()
            .copied()
            .collect();
        let name_of = |value: &Tag| self.clients.history.lock().ops[value.0].key.clone();
        let keys: BTreeSet<String> = held.iter().map(name_of).collect();

        let mut reads = BTreeMap::new();
        for key in keys {
            let read = self.read_until_success(&key).await?;
            reads.insert(key, read);
        }
        check::serves_held_values(
            &self.clients.history.lock(),
            self.cluster.most_replicas(),
            &held,
            &reads,
            &mut self.cluster.journal.observations().tally,
        )
    }

    async fn read_until_success(&self, key: &str) -> Verdict<Tag> {
        let settings = Settings {
            r: ringkv::Quorum::All,
            ..Settings::default()
        };
        let poller = Poller::new(PATIENCE);
        loop {
            if let Some(via) = self.any_node() {
                let request = ValueRequest::new(Kind::Get, key, via, settings);
                let read = self.clients.send(request).await;
                if self.clients.succeeded(read) {
                    return Ok(read);
                }
            }
            let violation = Promise::Recovers.broken_at(key, format!("{key} cannot be read"));
            self.wait_or_diagnose(&poller, violation).await?;
        }
    }

    /// The live plain values and fields on the machine's disk.
    fn values_on(&self, id: MachineId) -> BTreeSet<Tag> {
        let records = self.named_records(id);
        let history = self.clients.history.lock();
        let mut values = BTreeSet::new();
        for (name, record) in records {
            let is_its_put = |tag: &Tag| history.ops.get(tag.0).is_some_and(|put| put.key == name);
            let tags = record.values.iter().map(|value| Tag::of(value));
            values.extend(tags.filter(is_its_put));
        }
        values
    }
}
