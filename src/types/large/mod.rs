//! Large values: a *manifest* in an ordinary version, and *chunks* that are written first.
//!
//! The manifest is put as any value is. So it appears at once or not at all, and siblings, expiry,
//! history and conditions need no code here. A chunk never changes, so any one copy of it is right.
//!
//! An *upload* has these records, beside its key and in the same shard:
//!
//! | Record | Lives | Says |
//! |---|---|---|
//! | Chunks | Until they are collected | |
//! | Its *entry* | As long as any chunk. Each chunk's write renews it | That there may be chunks to collect |
//! | Its *permit* | From the beginning until the upload is *settled* | That a manifest may yet be put, unless the permit is *revoked* |
//!
//! # When chunks may go
//!
//! Only when no copy of a manifest exists, and none can turn up. That takes two steps:
//!
//! 1. **Settle.** A client that knows what became of its put deletes the permit. The manifest is then on a
//!    majority, or nowhere. If the client has vanished, or its put is in doubt, the collector revokes the permit
//!    on all replicas. A put that found the permit before that is minted within two GC epochs, or never. Three
//!    epochs later, whatever was minted has reached every replica, and the collector deletes the permit.
//! 2. **Collect.** The chunks of a settled upload are deleted once every replica has on disk a head and a
//!    history that do not refer to it, and no round of Paxos is open that could copy the manifest.
//!
//! Time decides only when the collector tries. A flush spares these records: it hides the manifests, and
//! could otherwise take the first chunks of an upload whose manifest it does not see.
//!
//! | File | Job |
//! |---|---|
//! | `records` | The addresses of an upload's records, and what they say |
//! | `upload` | A client's steps, and the check of its manifest |
//! | `chunk_read` | Reading a chunk from any replica that has it |
//! | `collector` | Finding the uploads that may need settling or collecting |
//! | `proof` | The two steps, with all replicas |

mod chunk_read;
mod collector;
mod proof;
mod records;
mod upload;

use std::time::Duration;

pub use chunk_read::read_chunk;
pub use collector::collect_chunks_forever;
pub use upload::{admit_manifests, run_upload_op};

/// The simulator lowers these, so that a few bytes and seconds reach every branch.
#[derive(Clone, Copy, Debug)]
pub struct Chunking {
    /// The same on all nodes, since any of them may take the next step of an upload.
    pub chunk_size: usize,
    /// An upload that has had no chunk for so long is given up.
    pub idle_timeout: Duration,
    /// How long chunks outlast their manifest, for the readers that are under way.
    pub grace: Duration,
}

impl Default for Chunking {
    fn default() -> Self {
        Self {
            chunk_size: 1 << 20,
            idle_timeout: Duration::from_secs(60),
            grace: Duration::from_secs(30),
        }
    }
}
