//! How far this node's copies can be trusted: their fence, and which of them are rebuilding.

use std::collections::{BTreeMap, BTreeSet};
use std::sync::Arc;

use arc_swap::{ArcSwap, Guard};
use bytes::Bytes;
use parking_lot::Mutex;
use serde::{Deserialize, Serialize};

use super::indexes::local::LocalIndexes;
use crate::config::{ClusterConfig, Feed, Flush, Shard};
use crate::env::{Env, Mark};
use crate::protocol::NamespaceId;
use crate::ring::NodeId;
use crate::storage::format::{self, RecordSet};
use crate::storage::{DiskError, Store, Write};
use crate::transport::{Fence, PeerError};
use crate::version::{Address, GcEpoch, Kind};

/// What a node knows of its copies as a whole. It is part of the node's metadata on disk.
#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize)]
pub struct ReplicaState {
    /// The records that are in use. Those of earlier sets are quarantined.
    pub record_set: RecordSet,
    pub fence: Fence,
    /// The first GC epoch that this node has not completed. An epoch needs every member, so a peer
    /// in a later one proves that this disk was restored from a snapshot.
    pub unfinished: GcEpoch,
    /// The ring epoch of the last change for which this node pulled all its data.
    pub filled_for: u64,
    /// The copies that may lack acknowledged writes, and so do not count toward R.
    pub rebuild: BTreeSet<Shard>,
    /// Counts the times that data went missing, so that a rebuild can tell if it happened again.
    pub losses: u64,
    #[serde(default)]
    pub key_indexes: BTreeMap<NamespaceId, KeyIndexState>,
    /// The copies in `rebuild` that only missed a ring change. They still have every write that
    /// they acknowledged.
    #[serde(default)]
    pub intact: BTreeSet<Shard>,
    /// Level 1 has none.
    #[serde(default, skip_serializing_if = "LocalIndexes::is_empty")]
    pub indexes: LocalIndexes,
    /// The shards whose quarantined records may be the only ones left, each with the first record
    /// set that has them. It is stored apart, as a [`StoredQuarantine`].
    #[serde(skip)]
    pub quarantined: BTreeMap<Shard, RecordSet>,
    /// Those of the cluster config, which must change together with the fence.
    #[serde(skip)]
    pub flushes: BTreeMap<NamespaceId, Arc<Flush>>,
    /// Those of the cluster config.
    #[serde(skip)]
    pub feeds: BTreeMap<NamespaceId, Feed>,
}

/// [`ReplicaState::quarantined`] on disk. It is an item of its own, which release 1 never looks at.
#[derive(Default, Serialize, Deserialize)]
struct StoredQuarantine {
    /// The record set that was in use when this was written.
    record_set: RecordSet,
    shards: BTreeMap<Shard, RecordSet>,
}

impl StoredQuarantine {
    const METADATA: &str = "quarantine";

    fn stage(store: &Store, state: &ReplicaState) {
        let stored = Self {
            record_set: state.record_set,
            shards: state.quarantined.clone(),
        };
        store.set_metadata(Self::METADATA, &stored);
    }
}

/// How far a namespace's key index has come. Writes keep it current in both states.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize, Deserialize)]
pub enum KeyIndexState {
    Building,
    Complete,
}

/// Whether the key index lists an address after a write.
#[derive(Clone, Copy, PartialEq, Eq)]
pub(super) enum Presence {
    Present,
    Absent,
}

impl ReplicaState {
    /// Its name among the node's metadata.
    pub const METADATA: &str = "standing";

    /// Whether this copy may lack a write that it has acknowledged.
    pub fn has_lost(&self, shard: Shard) -> bool {
        self.rebuild.contains(&shard) && !self.intact.contains(&shard)
    }

    /// Whether what was read from this copy since `before` may lack acknowledged writes.
    pub(super) fn was_rebuilding_since(&self, before: &Self, shard: Shard) -> bool {
        before.losses != self.losses
            || before.rebuild.contains(&shard)
            || self.rebuild.contains(&shard)
    }

    /// The earlier record sets whose records of this shard may still be needed.
    pub fn quarantined_sets(&self, shard: Shard) -> impl Iterator<Item = RecordSet> {
        let first = self.quarantined.get(&shard).copied();
        std::iter::successors(first, |set| Some(set.next()))
            .take_while(|&set| set != self.record_set)
    }

    /// The write that keeps the key index true when a record appears or goes. It must be staged
    /// together with the record.
    pub(super) fn key_index_write(
        &self,
        shard: Shard,
        address: &Address,
        presence: Presence,
    ) -> Option<Write> {
        if !address.is(Kind::Head) || !self.key_indexes.contains_key(&shard.namespace) {
            return None;
        }
        let index = format::key_index_of(shard.namespace);
        let key = format::record_key(self.record_set, index, address.as_bytes());
        Some((key, (presence == Presence::Present).then(Bytes::new)))
    }

    /// Records that these copies have lost data.
    pub(super) fn mark_lost(&mut self, shards: impl IntoIterator<Item = Shard>) {
        for shard in shards {
            self.rebuild.insert(shard);
            self.intact.remove(&shard);
        }
        self.losses += 1;
    }

    /// Records that the records of these shards lie in the set before the current one.
    pub(super) fn mark_quarantined(&mut self, shards: impl IntoIterator<Item = Shard>) {
        for shard in shards {
            // After a second quarantine, the records of the first may still be needed too.
            let first_set = self.quarantined.entry(shard);
            first_set.or_insert(self.record_set.previous());
        }
    }

    /// Records that these copies were not filled in a ring change.
    fn mark_missed(&mut self, shards: Vec<Shard>) {
        let mut intact = shards.clone();
        intact.retain(|&shard| !self.has_lost(shard));
        self.mark_lost(shards);
        self.intact.extend(intact);
    }
}

/// Holds the current [`ReplicaState`]. Readers take no lock, and each change is staged for the disk
/// before anyone can see it.
pub struct StateCell {
    env: Env,
    store: Arc<Store>,
    writer: Mutex<()>,
    current: ArcSwap<ReplicaState>,
}

impl StateCell {
    pub(super) fn open(
        env: Env,
        store: Arc<Store>,
        config: Option<&ClusterConfig>,
    ) -> Result<Self, DiskError> {
        let mut state: ReplicaState = store.metadata(ReplicaState::METADATA)?.unwrap_or_default();
        let quarantine: StoredQuarantine = store
            .metadata(StoredQuarantine::METADATA)?
            .unwrap_or_default();
        state.quarantined = quarantine.shards;
        state.flushes = config
            .map(|config| config.flushes.clone())
            .unwrap_or_default();
        state.feeds = config.map(feeds_of).unwrap_or_default();
        if quarantine.record_set != state.record_set {
            // Release 1 has quarantined the records, and may not have rebuilt them all.
            let unfinished = &state.rebuild - &state.intact;
            state.mark_quarantined(unfinished);
            StoredQuarantine::stage(&store, &state);
        }
        let cell = Self {
            env,
            store,
            writer: Mutex::default(),
            current: ArcSwap::from_pointee(state),
        };
        // An index of text has another id under another version of Unicode.
        if let Some(config) = config {
            cell.modify(|state| state.indexes.adopt(config));
        }
        Ok(cell)
    }

    pub fn current(&self) -> Arc<ReplicaState> {
        self.current.load_full()
    }

    /// Cheaper than [`Self::current`], for a look that does not last across an await.
    pub(super) fn peek(&self) -> Guard<Arc<ReplicaState>> {
        self.current.load()
    }

    pub fn fence(&self) -> Fence {
        self.peek().fence
    }

    /// Refuses work that began in another ring epoch or GC epoch.
    pub(super) fn check_fence(&self, fence: Fence) -> Result<Arc<ReplicaState>, PeerError> {
        let state = self.current();
        let own = state.fence;
        if fence == own {
            return Ok(state);
        }
        if fence.gc_epoch < own.gc_epoch {
            self.env.mark(Mark::StaleGcEpochRefused);
        } else if fence.ring_epoch < own.ring_epoch {
            self.env.mark(Mark::StaleRingRefused);
        } else {
            return Err(PeerError::Behind);
        }
        Err(PeerError::Stale(own.gc_epoch))
    }

    /// Readies an empty node for a cluster that is in this GC epoch. The next epoch may have begun
    /// without the node, but no later one.
    pub fn begin_at(&self, gc_epoch: GcEpoch) {
        self.modify(|state| {
            state.fence.gc_epoch = gc_epoch;
            state.unfinished = gc_epoch.next();
        });
    }

    /// Records that this node has done its part of the fence's GC epoch, unless it has moved on.
    pub fn finish_gc_epoch(&self, fence: Fence) {
        self.modify(|state| {
            if state.fence == fence {
                state.unfinished = state.unfinished.max(fence.gc_epoch.next());
            }
        });
    }

    /// Records that a rebuild which began in `before` has brought these copies in sync.
    pub fn finish_rebuild(&self, before: &ReplicaState, shards: &[Shard]) {
        self.modify_unless_outdated(before, |state| {
            for shard in shards {
                state.rebuild.remove(shard);
                state.intact.remove(shard);
            }
        });
    }

    /// Records that the quarantined records which these shards had in `before` are needed no more.
    pub fn release_quarantined(&self, before: &ReplicaState, shards: &[Shard]) {
        self.modify_unless_outdated(before, |state| {
            for shard in shards {
                state.quarantined.remove(shard);
            }
        });
    }

    /// Records that this node has pulled all that it needs for the ring change of `before`.
    pub fn finish_transfer(&self, before: &ReplicaState) {
        self.modify_unless_outdated(before, |state| state.filled_for = state.fence.ring_epoch);
    }

    pub(super) fn advance_to(&self, gc_epoch: GcEpoch) {
        self.modify(|state| state.fence.gc_epoch = state.fence.gc_epoch.max(gc_epoch));
    }

    /// Moves the fence to a new config's ring, and marks the copies that this node was given
    /// without having pulled them.
    pub(super) fn adopt(&self, me: NodeId, old: Option<&ClusterConfig>, new: &ClusterConfig) {
        self.modify(|state| {
            state.fence.ring_epoch = new.ring_epoch;
            state.flushes = new.flushes.clone();
            state.feeds = feeds_of(new);
            state.indexes.adopt(new);

            // The GC epochs that a restored disk has run alone must not pass for the cluster's.
            if old.is_some_and(|old| was_restored_alone(old, new)) {
                state.fence.gc_epoch = GcEpoch::default();
                state.unfinished = GcEpoch::default();
            }

            let is_same_ring = old.map_or(new.epoch == 1, |old| old.ring_id == new.ring_id);
            if is_same_ring || state.filled_for == new.ring_id.planned_in {
                return;
            }

            // The ring change was finished without this node.
            let missed = gained_shards(me, old, new);
            if missed.is_empty() {
                return;
            }
            self.env.mark(Mark::MissedChangeRebuilt);
            if old.is_some() {
                state.mark_missed(missed);
            } else {
                state.mark_lost(missed);
            }
        });
    }

    pub(super) fn modify(&self, change: impl FnOnce(&mut ReplicaState)) {
        let _writer = self.writer.lock();
        let before = self.current();
        let mut after = ReplicaState::clone(&before);
        change(&mut after);
        if after.quarantined != before.quarantined || after.record_set != before.record_set {
            StoredQuarantine::stage(&self.store, &after);
        }
        if after != *before {
            self.store.set_metadata(ReplicaState::METADATA, &after);
            self.current.store(Arc::new(after));
        }
    }

    /// What was pulled proves nothing if the ring has changed or data was lost meanwhile.
    fn modify_unless_outdated(
        &self,
        before: &ReplicaState,
        change: impl FnOnce(&mut ReplicaState),
    ) {
        self.modify(|state| {
            if state.losses == before.losses && state.fence.ring_epoch == before.fence.ring_epoch {
                change(state);
            }
        });
    }
}

fn feeds_of(config: &ClusterConfig) -> BTreeMap<NamespaceId, Feed> {
    let namespaces = config.namespaces.values();
    namespaces
        .filter_map(|it| Some((it.id, it.feed?)))
        .collect()
}

/// The config after that of a cluster of one needs its member's vote, and adds at most a joiner. So
/// only a restored disk goes from there to a later config, or to a larger ring.
fn was_restored_alone(old: &ClusterConfig, new: &ClusterConfig) -> bool {
    old.members.len() == 1 && (new.epoch > old.epoch + 1 || new.ring.members().len() > 1)
}

/// The shards that `me` holds in `new`, and may not have held all along. If a ring lies between
/// `old` and `new`, that is all but those which are known not to have moved.
fn gained_shards(me: NodeId, old: Option<&ClusterConfig>, new: &ClusterConfig) -> Vec<Shard> {
    let has_no_gap = |old: &ClusterConfig, shard: Shard| {
        let region = new.members.get(&me).map(|it| it.region());
        let since = region.and_then(|it| new.ancestry.unmoved_since(shard.namespace, it));
        let first = since.unwrap_or(new.ring_id.number.saturating_sub(1));
        (first..new.ring_id.number).contains(&old.ring_id.number)
    };
    let was_held = |shard| {
        let replicas = old
            .filter(|old| has_no_gap(old, shard))
            .and_then(|old| old.replicas(shard));
        replicas.is_some_and(|replicas| replicas.current.contains(&me))
    };
    new.shards()
        .filter(|(shard, replicas)| replicas.current.contains(&me) && !was_held(*shard))
        .map(|(shard, _)| shard)
        .collect()
}

#[cfg(test)]
mod tests {
    use super::*;
    use crate::config::{Level, Member, MemberState};
    use crate::protocol::NamespaceSettings;
    use crate::ring::ClusterId;

    const IN_US: NodeId = NodeId(2);

    fn member(name: &str, region: &str) -> Member {
        Member {
            name: name.into(),
            zone: None,
            weight: 1,
            address: name.into(),
            state: MemberState::Active,
            region: Some(region.into()),
        }
    }

    fn place(config: &mut ClusterConfig, counts: &[(&str, u8)]) {
        let settings = NamespaceSettings {
            regions: Some(counts.iter().map(|&(name, n)| (name.into(), n)).collect()),
            ..NamespaceSettings::default()
        };
        config.put_namespace("default", &settings).unwrap();
        config.finish_change();
    }

    #[test]
    fn a_region_that_missed_several_rings_rebuilds_only_what_may_have_moved() {
        let mut config = ClusterConfig::bootstrap(ClusterId(1), NodeId(1), member("a", "eu"), 8, 1);
        config.level = Level::HIGHEST;
        config.admit(IN_US, member("b", "us"), None).unwrap();
        config.admit(NodeId(3), member("c", "eu"), None).unwrap();
        config.finish_change();
        place(&mut config, &[("eu", 1), ("us", 1)]);
        let before = config.clone();

        place(&mut config, &[("eu", 2), ("us", 1)]);
        place(&mut config, &[("eu", 1), ("us", 1)]);
        assert_eq!(config.ring_id.number, before.ring_id.number + 2);
        assert_eq!(gained_shards(IN_US, Some(&before), &config), []);

        place(&mut config, &[("eu", 1)]);
        place(&mut config, &[("eu", 1), ("us", 1)]);
        place(&mut config, &[("eu", 2), ("us", 1)]);
        assert_eq!(gained_shards(IN_US, Some(&before), &config).len(), 8);
    }
}
