//! Reads a chunk. It never changes, so the first copy that is found will do.

use bytes::Bytes;

use super::records::UploadId;
use crate::coordinator::Purpose;
use crate::env::Mark;
use crate::ring::QuorumRule;
use crate::transport::{Consistency, ReadMode};
use crate::types::key::Key;
use crate::{Code, Error};

pub async fn read_chunk(key: &Key<'_>, upload: u64, index: u32) -> Result<Bytes, Error> {
    let scope = key.scope();
    scope.require_disk("large values")?;
    let address = UploadId::new(key, upload).chunk(index);
    let asked = scope.read_consistency().quorum;
    let mut quorums = vec![
        QuorumRule::Count(1),
        asked,
        QuorumRule::Majority,
        QuorumRule::All,
    ];
    quorums.dedup();
    for quorum in quorums {
        let read = scope.coordinator().read(
            scope.view().clone(),
            key.shard(),
            &address,
            Consistency::new(quorum, false),
            Purpose::ValuesUnderLoad,
            scope.deadline(),
        );
        let record = read.await?.record;
        // A chunk that was sent twice may have a sibling with the same bytes.
        if let Some(version) = record.versions().first() {
            return version.payload.decompressed();
        }
        if record.is_tombstone() {
            return Err(replaced());
        }
        scope.env().mark(Mark::ChunkSoughtFurther);
    }

    // No replica has a trace of it, so it was either collected and reaped, or lost.
    let head = key.read_points(vec![key.head().clone()], ReadMode::MetadataOnly);
    if !head.await?.take(key.head()).refers_to(upload) {
        return Err(replaced());
    }
    let detail = "a chunk of the value is lost, with the disks that had it; put or delete the key";
    Err(Error::new(Code::Internal, detail))
}

fn replaced() -> Error {
    let detail = "the value was replaced or deleted while it was being read";
    Error::new(Code::ConditionFailed, detail)
}
