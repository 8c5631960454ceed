//! Large values, which no single message can hold: their manifests, and the steps of an upload.

use std::ops::Range;

use bytes::Bytes;
use serde::{Deserialize, Serialize};

use super::MAX_VALUE;
use crate::{Code, Error};

/// Stands for the bytes of a large value, and says where its chunks are.
#[derive(Clone, Debug, Default, PartialEq, Eq, Serialize, Deserialize)]
#[serde(default)]
pub struct Manifest {
    pub upload: u64,
    pub size: u64,
    /// The length of every chunk but the last.
    pub chunk_size: u64,
    /// XXH3 of all the bytes.
    pub checksum: u64,
    /// The wrapping sum of the answers to the upload's `PutChunk`s, which shows that none was left out.
    pub receipts: u64,
    /// A node fills in this and the next two.
    pub namespace: String,
    pub key: Bytes,
    /// After this GC epoch, no replica takes the manifest from a client.
    pub last_gc_epoch: u64,
}

/// A step of an upload. A put, conditional or not, whose value has the [`Manifest`] then commits it.
#[derive(Clone, Debug, Serialize, Deserialize)]
#[serde(rename_all = "snake_case", deny_unknown_fields)]
pub enum UploadOp {
    /// Answered by `Upload`. `size` is what the value is known to have at least.
    Begin { size: u64 },
    /// Answered by `Count`, with a receipt. It is safe to send again.
    PutChunk {
        upload: u64,
        index: u32,
        bytes: Bytes,
    },
    /// Says that no put of the manifest is under way or in doubt, and that none will follow. Answered by `Count`.
    Settle { upload: u64 },
}

/// The answer to [`UploadOp::Begin`].
#[derive(Clone, Copy, Debug, Serialize, Deserialize)]
pub struct UploadTerms {
    pub upload: u64,
    pub chunk_size: u64,
    pub max_value: u64,
}

impl Manifest {
    /// The indexes of the chunks that hold these bytes.
    pub fn chunks_of(&self, bytes: &Range<u64>) -> Range<u64> {
        if bytes.is_empty() || self.chunk_size == 0 {
            return 0..0;
        }
        bytes.start / self.chunk_size..bytes.end.div_ceil(self.chunk_size)
    }

    /// Which bytes of the value a chunk holds.
    pub fn bytes_of(&self, index: u64) -> Range<u64> {
        let start = index.saturating_mul(self.chunk_size);
        start..start.saturating_add(self.chunk_size).min(self.size)
    }

    /// Without what differs between two uploads of the same bytes.
    pub fn content(&self) -> Self {
        Self {
            size: self.size,
            checksum: self.checksum,
            ..Self::default()
        }
    }
}

/// Refuses a value that is over its namespace's `max_value`.
pub fn check_max_value(size: u64, max_value: u64) -> Result<(), Error> {
    if size <= max_value {
        return Ok(());
    }
    let detail = format!("the value is over the namespace's max_value of {max_value} bytes");
    Err(Error::new(Code::TooLarge, detail))
}

/// The error of an operation that needs a whole value in memory.
#[cold]
pub fn not_for_large_values() -> Error {
    let limit = MAX_VALUE >> 20;
    let detail = format!(
        "the value is over {limit} MiB, and can only be put or read by itself, given an expiry or deleted"
    );
    Error::new(Code::TooLarge, detail)
}
