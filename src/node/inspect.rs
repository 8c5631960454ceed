//! Reads a node's disk from outside, for the simulator's checkers.

use std::collections::{BTreeMap, BTreeSet};
use std::ops::{Bound, ControlFlow};

use bytes::Bytes;

use crate::cluster::Cluster;
use crate::config::{ClusterConfig, Level, Member, MemberState};
use crate::protocol::{Manifest, NamespaceId, Storage};
use crate::replica::{ReplicaState, Stage, first_writes};
use crate::ring::{ClusterId, NodeId, ReplicaCounts};
use crate::storage::{Direction, Disk, format};
use crate::version::{Address, Kind, Record, Role};

/// What the checkers need to know of one record.
#[derive(Clone, Debug, PartialEq, Eq)]
pub struct StoredRecord {
    pub namespace: u32,
    pub key: Bytes,
    /// The first byte of its address: 0 for a head record, 1 for a map's field.
    pub kind: u8,
    /// An element's name under its key. It is empty for a head record.
    pub name: Bytes,
    /// The live values. A large one's media type stands for it.
    pub values: Vec<Bytes>,
    /// Those of all versions, expired ones too.
    pub manifests: Vec<Manifest>,
    /// All live versions, with markers and counter totals. A tombstone has none.
    pub versions: usize,
    pub has_proposal: bool,
    pub has_expiry: bool,
    /// Whether it has a version that a range tombstone hides, and that has yet to be erased.
    pub is_doomed: bool,
    pub clock_entries: usize,
    pub digest: u64,
}

/// What the checkers need to know of a cluster config.
#[derive(Clone, Debug, PartialEq, Eq)]
pub struct StoredConfig {
    pub cluster: ClusterId,
    pub epoch: u64,
    pub hash: u64,
    pub settled: bool,
    pub level: Level,
    /// The members that have not been declared gone.
    pub present: Vec<NodeId>,
    pub members: Vec<String>,
    /// The members that are neither leaving nor gone.
    pub staying: Vec<String>,
    /// The name of each namespace, by its id.
    pub namespaces: BTreeMap<u32, String>,
    /// The names of the tokens.
    pub tokens: Vec<String>,
    pub home: String,
    /// By the names of the namespaces, as they will be after the change under way.
    pub replicas: BTreeMap<String, StoredReplicas>,
}

#[derive(Clone, Debug, PartialEq, Eq)]
pub struct StoredReplicas {
    pub counts: ReplicaCounts,
    pub is_in_memory: bool,
}

/// The records in use, without those that are damaged or quarantined.
pub fn inspect(disk: &dyn Disk) -> Vec<StoredRecord> {
    let record_set = stored_state(disk).record_set;
    let start = record_set.prefix();
    let end = record_set.next().prefix();
    let flushes = stored_config(disk).map(|it| it.flushes).unwrap_or_default();
    // A head comes before the other records of its key.
    let mut heads = BTreeMap::new();
    let mut records = Vec::new();
    let _ = disk.scan(
        (Bound::Included(&start), Bound::Excluded(&end)),
        Direction::Forward,
        &mut |key, value| {
            if let Some((namespace, address)) = format::split_record_key(key)
                && let Some(record) = format::decode::<Record>(key, value)
            {
                let flush = flushes
                    .get(&NamespaceId(namespace))
                    .filter(|_| !address.is(Kind::BallotFloor));
                let head = heads
                    .get(&(namespace, address.key()))
                    .zip(address.part_of());
                let is_doomed = flush.is_some_and(|it| it.tombstone.hides_any(&record))
                    || head.is_some_and(|(head, role)| {
                        Record::range_tombstones_of(head, role).any(|it| it.hides_any(&record))
                    });
                records.push(StoredRecord {
                    is_doomed,
                    ..describe_record(namespace, &address, &record)
                });
                if record.has_role(Role::RangeTombstone) {
                    heads.insert((namespace, address.key()), record);
                }
            }
            ControlFlow::Continue(())
        },
    );
    records
}

/// How the entries on a disk differ from those that its records should have.
#[derive(Debug, Default)]
pub struct IndexFaults {
    /// The indexes that are being built or deleted. The other counts mean nothing unless there are none.
    pub unfinished: usize,
    pub missing: usize,
    pub stray: usize,
}

pub fn inspect_indexes(disk: &dyn Disk) -> IndexFaults {
    let ReplicaState {
        record_set,
        indexes,
        ..
    } = stored_state(disk);
    let mut expected = BTreeSet::new();
    let mut stored = BTreeSet::new();
    let (start, end) = (record_set.prefix(), record_set.next().prefix());
    let _ = disk.scan(
        (Bound::Included(&start), Bound::Excluded(&end)),
        Direction::Forward,
        &mut |key, value| {
            if format::is_entry_key(key) {
                stored.insert(Bytes::copy_from_slice(key));
            } else if let Some((namespace, address)) = format::split_record_key(key) {
                for local in indexes.iter().filter(|it| it.namespace.0 == namespace) {
                    let record = format::decode(key, value).unwrap_or_default();
                    expected.extend(
                        first_writes(local, record_set, &address, &record)
                            .into_iter()
                            .map(|(key, _)| key),
                    );
                }
            }
            ControlFlow::Continue(())
        },
    );
    IndexFaults {
        unfinished: indexes.iter().filter(|it| it.stage != Stage::Built).count(),
        missing: expected.difference(&stored).count(),
        stray: stored.difference(&expected).count(),
    }
}

fn stored_state(disk: &dyn Disk) -> ReplicaState {
    let key = format::metadata_key(ReplicaState::METADATA);
    let stored = disk.get(&key).ok().flatten();
    stored
        .and_then(|value| format::decode(&key, &value))
        .unwrap_or_default()
}

/// The cluster config, if this entry of a disk holds it.
pub fn inspect_config(key: &[u8], value: &[u8]) -> Option<StoredConfig> {
    // The simulator asks about every write, so the first byte rules out records cheaply.
    if !key.starts_with(b"n") || key != format::metadata_key(Cluster::CONFIG) {
        return None;
    }
    let config: ClusterConfig = format::decode(key, value)?;

    let name = |member: &Member| member.name.clone();
    let staying = config
        .members
        .values()
        .filter(|member| !matches!(member.state, MemberState::Leaving | MemberState::Gone));
    let namespaces = config
        .namespaces
        .iter()
        .map(|(name, namespace)| (namespace.id.0, name.clone()));
    let replicas = config.namespaces.iter().map(|(name, namespace)| {
        let replicas = StoredReplicas {
            counts: namespace.counts_in(config.latest_rings()),
            is_in_memory: namespace.storage == Storage::Memory,
        };
        (name.clone(), replicas)
    });
    Some(StoredConfig {
        home: config.latest_rings().home().to_owned(),
        replicas: replicas.collect(),
        cluster: config.cluster,
        epoch: config.epoch,
        hash: config.hash(),
        settled: config.is_settled(),
        level: config.level,
        present: config.present().collect(),
        members: config.members.values().map(name).collect(),
        staying: staying.map(name).collect(),
        namespaces: namespaces.collect(),
        tokens: config
            .tokens
            .values()
            .map(|token| token.name.clone())
            .collect(),
    })
}

/// Whether the config on the disk makes its node a replica of the key.
pub fn inspect_is_replica(disk: &dyn Disk, namespace: &str, key: &[u8]) -> Option<bool> {
    let config = stored_config(disk)?;
    let shard = config.shard_of(config.namespaces.get(namespace)?.id, key);
    Some(config.replicas(shard)?.contains(inspect_identity(disk)?))
}

/// The id of the node whose disk this is.
pub fn inspect_identity(disk: &dyn Disk) -> Option<NodeId> {
    let key = format::metadata_key(Cluster::IDENTITY);
    format::decode(&key, &disk.get(&key).ok()??)
}

fn stored_config(disk: &dyn Disk) -> Option<ClusterConfig> {
    let key = format::metadata_key(Cluster::CONFIG);
    format::decode(&key, &disk.get(&key).ok()??)
}

fn describe_record(namespace: u32, address: &Address, record: &Record) -> StoredRecord {
    let values = record
        .versions()
        .iter()
        .filter(|version| version.role() == Role::Value && !version.expiry.is_freed())
        .map(|version| match &version.payload.content_type {
            Some(media_type) if version.payload.is_manifest() => media_type.clone().into(),
            _ => version.payload.decompressed().unwrap_or_default(),
        });
    let manifests = record
        .versions()
        .iter()
        .filter_map(|it| it.payload.manifest());
    StoredRecord {
        namespace,
        key: address.key(),
        kind: address.as_bytes().first().copied().unwrap_or_default(),
        name: address.name(),
        values: values.collect(),
        manifests: manifests.collect(),
        versions: record.versions().len(),
        is_doomed: false,
        has_expiry: record.has_any_expiry(),
        has_proposal: record.accepted_ballot().is_some(),
        clock_entries: record.clock_entries(),
        digest: record.digest(address),
    }
}
