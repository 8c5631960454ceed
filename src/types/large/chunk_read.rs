//! Reads a chunk. It never changes, so the first copy that is found will do.

use bytes::Bytes;

use super::records::UploadId;
use crate::coordinator::Purpose;
use crate::env::Mark;
use crate::protocol::Quorum;
use crate::transport::Consistency;
use crate::types::key::Key;
use crate::{Code, Error};

pub async fn read_chunk(key: &Key<'_>, upload: u64, index: u32) -> Result<Bytes, Error> {
    let scope = key.scope();
    scope.require_disk("large values")?;
    let address = UploadId::new(key, upload).chunk(index);
    // A majority may leave out the one region that has it so far.
    for quorum in [Quorum::Count(1), Quorum::Majority, Quorum::All] {
        let read = scope.coordinator().read(
            scope.view().clone(),
            key.shard(),
            &address,
            Consistency::new(quorum.into(), false),
            Purpose::ValuesUnderLoad,
            scope.deadline(),
        );
        let record = read.await?.record;
        // A chunk that was sent twice has a sibling with the same bytes.
        if let Some(version) = record.versions().first() {
            return version.payload.decompressed();
        }
        if record.is_tombstone() {
            break;
        }
        scope.env().mark(Mark::ChunkSoughtFurther);
    }
    let detail = "the value was replaced or deleted while it was being read";
    Err(Error::new(Code::ConditionFailed, detail))
}
