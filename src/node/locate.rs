//! Shows what each replica of a key holds, without merging or repairing their copies.

use std::collections::BTreeMap;

use crate::Error;
use crate::protocol::{HeldVersion, Location, Quorum, ReplicaStatus};
use crate::ring::NodeId;
use crate::transport::ReadMode;
use crate::types::{Key, MemoryValue, etag};
use crate::version::{Address, Record, Role, Version};

/// How much of each value is shown.
const PREVIEW_BYTES: usize = 200;

/// What one replica holds. The default stands for nothing.
#[derive(Default)]
struct CopySummary {
    versions: usize,
    digest: Option<u64>,
    values: Vec<HeldVersion>,
}

/// The replicas that have answered.
type Copies = BTreeMap<NodeId, CopySummary>;

pub(super) async fn locate(key: &Key<'_>) -> Result<Location, Error> {
    let mut copies = if key.scope().is_in_memory() {
        copies_in_memory(key).await?
    } else {
        copies_on_disk(key).await
    };

    let view = key.scope().view();
    let replica_set = view.replicas(key.shard());
    let mut replicas = Vec::new();
    for replica in replica_set.into_iter().flat_map(|set| set.all()) {
        let alive = copies.contains_key(&replica);
        let copy = copies.remove(&replica).unwrap_or_default();
        replicas.push(ReplicaStatus {
            name: view.name_of(replica),
            alive,
            versions: copy.versions as u32,
            held: copy.values,
            digest: copy.digest.map(|digest| format!("{digest:016x}")),
        });
    }
    Ok(Location {
        partition: key.shard().partition.0.into(),
        replicas,
    })
}

async fn copies_in_memory(key: &Key<'_>) -> Result<Copies, Error> {
    // One answer will do, but none is ever enough to stop waiting for other responsive replicas.
    let peeks = MemoryValue::new(key)
        .replicas()
        .peek(Quorum::Count(1).into(), ReadMode::MetadataOnly, |_, _| {
            false
        })
        .await?;

    let mut copies = Copies::new();
    for (replica, peek) in peeks {
        let copy = peek.item.map(|item| CopySummary {
            versions: item.payload.is_some().into(),
            digest: Some(item.id),
            values: Vec::new(),
        });
        copies.insert(replica, copy.unwrap_or_default());
    }
    Ok(copies)
}

async fn copies_on_disk(key: &Key<'_>) -> Copies {
    let scope = key.scope();
    let records = scope
        .coordinator()
        .copies(scope.view(), key.shard(), key.head(), scope.deadline())
        .await;
    records
        .into_iter()
        .map(|(replica, record)| (replica, summarize(&record, key.head())))
        .collect()
}

fn summarize(record: &Record, address: &Address) -> CopySummary {
    if record.is_empty() {
        return CopySummary::default();
    }
    let versions = || record.versions().iter();
    CopySummary {
        versions: versions()
            .filter(|version| version.role() != Role::Proposal)
            .count(),
        digest: Some(record.digest(address)),
        values: versions()
            .filter(|version| version.role() == Role::Value)
            .map(preview)
            .collect(),
    }
}

fn preview(version: &Version) -> HeldVersion {
    let bytes = version.payload.decompressed().unwrap_or_default();
    let shown = &bytes[..bytes.len().min(PREVIEW_BYTES)];
    HeldVersion {
        etag: etag(version.dot),
        bytes: version
            .payload
            .manifest()
            .map_or(bytes.len() as u64, |it| it.size),
        preview: String::from_utf8_lossy(shown).into_owned(),
    }
}
