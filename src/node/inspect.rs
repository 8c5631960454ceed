//! Reads a node's disk from outside, for the simulator's checkers.

use std::collections::BTreeMap;
use std::ops::{Bound, ControlFlow};

use bytes::Bytes;

use crate::cluster::Cluster;
use crate::config::{ClusterConfig, Member, MemberState};
use crate::replica::ReplicaState;
use crate::ring::ClusterId;
use crate::storage::{Direction, Disk, format};
use crate::version::{Record, Role};

#[derive(Clone, Debug, PartialEq, Eq)]
pub struct StoredRecord {
    pub namespace: u32,
    pub key: Bytes,
    /// The first byte of its address, and its name under the key: 0 and none for a head, 1 for a field.
    pub kind: u8,
    pub name: Bytes,
    /// The live values.
    pub values: Vec<Bytes>,
    /// It also counts marks and totals. A tombstone has none.
    pub versions: usize,
    pub has_proposal: bool,
    pub clock_entries: usize,
    pub digest: u64,
}

#[derive(Clone, Debug, PartialEq, Eq)]
pub struct StoredConfig {
    pub cluster: ClusterId,
    pub epoch: u64,
    pub hash: u64,
    pub settled: bool,
    pub members: Vec<String>,
    /// The members that are neither leaving nor gone.
    pub staying: Vec<String>,
    /// Their names, by id.
    pub namespaces: BTreeMap<u32, String>,
}

/// The records in use, without those that are damaged or were set aside.
pub fn inspect(disk: &dyn Disk) -> Vec<StoredRecord> {
    let note = format::metadata_key(ReplicaState::METADATA);
    let stored = disk.get(&note).ok().flatten();
    let ReplicaState { record_set, .. } = stored
        .and_then(|value| format::decode(&note, &value))
        .unwrap_or_default();
    let (start, end) = (record_set.prefix(), record_set.next().prefix());
    let mut records = Vec::new();
    let _ = disk.scan(
        (Bound::Included(&start), Bound::Excluded(&end)),
        Direction::Forward,
        &mut |key, value| {
            if let Some((namespace, address)) = format::split_record_key(key)
                && let Some(record) = format::decode::<Record>(key, value)
            {
                let values = record
                    .versions()
                    .iter()
                    .filter(|version| version.role() == Role::Value);
                records.push(StoredRecord {
                    namespace,
                    key: address.key(),
                    kind: address.as_bytes().first().copied().unwrap_or_default(),
                    name: address.name(),
                    values: values
                        .map(|version| version.payload.decompressed().unwrap_or_default())
                        .collect(),
                    versions: record.versions().len(),
                    has_proposal: record.accepted_ballot().is_some(),
                    clock_entries: record.clock_entries(),
                    digest: record.digest(&address),
                });
            }
            ControlFlow::Continue(())
        },
    );
    records
}

/// The cluster config, if this entry of a disk holds it.
pub fn inspect_config(key: &[u8], value: &[u8]) -> Option<StoredConfig> {
    if !key.starts_with(b"n") || key != format::metadata_key(Cluster::CONFIG) {
        return None;
    }
    let config: ClusterConfig = format::decode(key, value)?;
    let stays =
        |member: &&Member| !matches!(member.state, MemberState::Leaving | MemberState::Gone);
    Some(StoredConfig {
        cluster: config.cluster,
        epoch: config.epoch,
        hash: config.hash(),
        settled: config.is_settled(),
        members: config
            .members
            .values()
            .map(|member| member.name.clone())
            .collect(),
        namespaces: config
            .namespaces
            .iter()
            .map(|(name, namespace)| (namespace.id.0, name.clone()))
            .collect(),
        staying: config
            .members
            .values()
            .filter(stays)
            .map(|member| member.name.clone())
            .collect(),
    })
}
