//! The operator's changes of how many replicas the namespaces have, and where.

use ringkv::internal::{Change, RegionCounts, Request, StoredConfig};

use super::player::Player;
use crate::script::{ExpectedOutcome, Replicas};
use crate::violation::Verdict;
use crate::world::{Counts, Machine, MachineId};

impl Player {
    /// Asks for the change in every namespace. Whatever fails, `settle` asks for again.
    pub(super) async fn change_replicas(
        &mut self,
        replicas: &Replicas,
        via: Option<MachineId>,
        expected: &ExpectedOutcome,
    ) -> Verdict {
        let Some(config) = via.and_then(|id| self.cluster.disk(id).config()) else {
            return expected.check_unsent();
        };
        self.want(match replicas {
            Replicas::AtHome(n) => Counts::from([(config.home.clone(), *n)]),
            Replicas::InRegions(counts) => counts.clone(),
        });
        for change in self.changes_toward_wanted(&config) {
            self.request_change(change, via, expected).await?;
        }
        Ok(())
    }

    /// For a ring that has settled: tells whether the namespaces have what is wanted, and asks for that if not.
    pub(super) async fn complete_replicas(&self, config: &StoredConfig) -> bool {
        let mut possible = self.cluster.layouts().wanted().clone();
        possible.retain(|region, _| self.cluster.count_in(region, Machine::is_in_service) > 0);
        if possible.is_empty() {
            possible.clone_from(&config.replicas["default"].counts);
        }
        if possible != *self.cluster.layouts().wanted() {
            self.want(possible);
        }

        let changes = self.changes_toward_wanted(config);
        if changes.is_empty() {
            self.cluster.layouts().settle();
            return true;
        }
        for change in changes {
            if let Some(via) = self.any_node() {
                let dry_run = false;
                self.query(via, Request::Change { change, dry_run }).await;
            }
        }
        false
    }

    /// A memory namespace lives in one region, which here is the first.
    pub(super) fn wanted_counts(&self, is_in_memory: bool) -> Counts {
        let wanted = self.cluster.layouts().wanted().clone();
        let regions = if is_in_memory { 1 } else { wanted.len() };
        wanted.into_iter().take(regions).collect()
    }

    fn want(&self, counts: Counts) {
        let before = self.cluster.layouts().most();
        let mut history = self.clients.history.lock();
        for era in 0..history.eras.len() {
            history.fewest_copies.entry(era).or_insert(before);
        }
        self.cluster.layouts().want(counts);
        history.note_fewest_copies(self.cluster.fewest_replicas());
    }

    fn changes_toward_wanted(&self, config: &StoredConfig) -> Vec<Change> {
        let mut changes = Vec::new();
        for (name, replicas) in &config.replicas {
            let wanted = self.wanted_counts(replicas.is_in_memory);
            if wanted == replicas.counts {
                continue;
            }
            // So that both ways to say it are used.
            let n = wanted
                .get(&config.home)
                .copied()
                .filter(|_| wanted.len() == 1);
            let regions = if n.is_some() { Counts::new() } else { wanted };
            changes.push(Change::Replicas {
                namespace: name.clone(),
                n,
                regions: Some(RegionCounts(regions)),
            });
        }
        changes
    }
}
