//! Which indexes a node has, and how far each is built. It is a part of the replica's state, and so reaches the disk
//! no later than any record that was written under it.

use std::collections::BTreeMap;
use std::sync::Arc;

use serde::{Deserialize, Serialize};

use crate::config::ClusterConfig;
use crate::document::{Index, IndexId};
use crate::protocol::NamespaceId;

#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize)]
pub struct LocalIndexes(BTreeMap<(NamespaceId, IndexId), LocalIndex>);

#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
pub struct LocalIndex {
    pub namespace: NamespaceId,
    pub id: IndexId,
    pub index: Arc<Index>,
    /// Whether the namespace is transactional, and so keeps its maps in trees.
    pub has_trees: bool,
    /// How often writes have ceased to keep it. A build that began before the last time proves nothing.
    pub lapses: u64,
    pub stage: Stage,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize, Deserialize)]
pub enum Stage {
    /// So many partitions, from the first on, have their entries on disk.
    Building(u32),
    Built,
    /// The cluster config no longer has it, and its entries are being deleted.
    Dropped,
}

impl LocalIndexes {
    pub fn is_empty(&self) -> bool {
        self.0.is_empty()
    }

    pub fn iter(&self) -> impl Iterator<Item = &LocalIndex> {
        self.0.values()
    }

    pub fn get(&self, namespace: NamespaceId, id: IndexId) -> Option<&LocalIndex> {
        self.0.get(&(namespace, id))
    }

    /// Those that writes to the namespace must keep.
    pub(in crate::replica) fn kept(
        &self,
        namespace: NamespaceId,
    ) -> impl Iterator<Item = &LocalIndex> {
        let all = self
            .0
            .range((namespace, IndexId(0))..=(namespace, IndexId(u64::MAX)));
        all.map(|(_, local)| local)
            .filter(|it| it.stage != Stage::Dropped)
    }

    /// Takes up the indexes that the config has, and drops the others.
    pub(in crate::replica) fn adopt(&mut self, config: &ClusterConfig) {
        let mut earlier = std::mem::take(&mut self.0);
        for (&namespace, indexes) in &config.indexes {
            for index in indexes.values() {
                let id = index.id();
                let mut local = earlier
                    .remove(&(namespace, id))
                    .unwrap_or_else(|| LocalIndex {
                        namespace,
                        id,
                        index: index.clone(),
                        has_trees: config
                            .namespace(namespace)
                            .is_some_and(|it| it.transactions),
                        lapses: 0,
                        stage: Stage::Dropped,
                    });
                if local.stage == Stage::Dropped {
                    local.stage = Stage::Building(0);
                }
                self.0.insert((namespace, id), local);
            }
        }
        for local in earlier.values_mut().filter(|it| it.stage != Stage::Dropped) {
            local.lapses += 1;
            local.stage = Stage::Dropped;
        }
        self.0.extend(earlier);
    }

    /// For a new record set, which has no entries.
    pub(in crate::replica) fn begin_again(&mut self) {
        self.0.retain(|_, local| {
            local.lapses += 1;
            std::mem::replace(&mut local.stage, Stage::Building(0)) != Stage::Dropped
        });
    }

    /// Moves an index on to a stage, or with `None` forgets it, unless it has changed since it was `before`.
    pub(in crate::replica) fn advance(&mut self, before: &LocalIndex, stage: Option<Stage>) {
        let key = (before.namespace, before.id);
        if self.0.get(&key) == Some(before) {
            self.0.remove(&key);
            self.0.extend(stage.map(|stage| {
                (
                    key,
                    LocalIndex {
                        stage,
                        ..before.clone()
                    },
                )
            }));
        }
    }
}
