//! One node's durable, ordered map of bytes. It knows nothing of versions or replication.
//!
//! A sync of the disk takes far longer than a write, and the embedded engines (sled and fjall) are
//! slower still at making a small write durable. So a write passes through three stages, each of
//! which gathers many writes into one piece of I/O:
//!
//! ```text
//! Store::stage     group commit                    checkpoint
//! ------------> staged ------> write-ahead log ---------------> engine
//!              (memory)        (one fdatasync)                  (sled or fjall)
//!                              and a memtable
//!                                 ^ acknowledged from here on
//! ```
//!
//! 1. **Staging.** [`Store::stage`] puts the write in memory, where reads see it at once. So a
//!    replica can read, merge and write a record under a plain lock, without waiting for the disk.
//! 2. **Group commit.** One task takes all that was staged during the previous commit, and appends
//!    it to the *write-ahead log* as one batch, with one sync. The batch also enters a *memtable*,
//!    which serves reads of what the log holds. Then [`Store::sync`] resolves.
//! 3. **Checkpoint.** There are two logs. When the active one is full, commits switch to the other.
//!    A background thread writes the full log's memtable into the engine, syncs the engine, and
//!    only then empties that log.
//!
//! A read looks at the staged writes, the two memtables and the engine, in that order. No thread
//! that serves requests waits for the engine's files: see [`Store::read`]. After a crash, both logs
//! are read back into memtables and the interrupted checkpoint runs again.
//!
//! # Invariants
//!
//! - **Staged is not durable.** A caller that promises durability (a write's acknowledgement, a
//!   Paxos vote) must first await [`Store::sync`], [`Store::sync_metadata`] or [`Store::sync_all`].
//! - **Synced is durable.** From then on the write is in a synced log or in the synced engine at
//!   every moment, and survives a power cut.
//! - **Batches are atomic.** After a crash, the writes of one [`Store::stage`] or
//!   [`Store::together`] are all there or all absent.
//! - **Node metadata is never behind.** Metadata that was staged before a record is committed with
//!   that record, or earlier.
//! - **A running node never forgets a write that it has shown.** If a commit fails, its writes stay
//!   staged and are retried, and [`Store::admit`] refuses new ones until they are on disk.
//!
//! # Example
//!
//! ```text
//! store.admit(Growth::default)?;              // Refuses if the disk is full, failing or behind.
//! store.stage(area, [(key, Some(value))]);    // Reads see the value. A crash may still lose it.
//! store.sync(area).await?;                    // It is on disk, and may be acknowledged.
//! ```
//!
//! # Files
//!
//! | File | Job |
//! |---|---|
//! | `store`, `area`, `staging` | Staging and group commit: what the layers above use |
//! | `reads`, `misses`, `read_error`, `loaded` | Reading from memory, and loading what that lacks |
//! | `format` | The layout of keys and values |
//! | `disk`, `direction` | The [`Disk`] trait under the store, which the simulator implements too |
//! | `memory` | A disk in memory |
//! | `data_dir`, `format_file` | Creating, checking and locking a data directory |
//! | `durable`, `disk_state` | The disk on real files, and the state that its threads share |
//! | `committer`, `checkpointer` | Those two threads |
//! | `reclaimer`, `log_survey` | A third, which gives space back when writes are few |
//! | `wal`, `memtable` | One write-ahead log, and its contents in memory |
//! | `layers`, `overlay` | Reading the memtables and the engine as one map |
//! | `engine`, `engine_kind` | The engines' trait, and the choice between them |
//! | `sled`, `fjall`, `value_files` | The engines, and the values that they keep in files of their own |
//! | `cached`, `filtered`, `bloom` | A value cache and a Bloom filter in front of either engine |
//! | `free_space`, `overdraft` | Staying clear of a full disk, and what one still takes |
//! | `files` | Syncing paths, and tolerating absent files |

mod area;
mod bloom;
mod cached;
mod checkpointer;
mod committer;
mod data_dir;
mod direction;
mod disk;
mod disk_state;
mod durable;
mod engine;
mod engine_kind;
mod files;
mod filtered;
mod fjall;
pub mod format;
mod format_file;
mod free_space;
mod layers;
mod loaded;
mod log_survey;
mod memory;
mod memtable;
mod misses;
mod overdraft;
mod overlay;
mod read_error;
mod reads;
mod reclaimer;
mod sled;
mod staging;
mod store;
#[cfg(test)]
mod tests;
mod value_files;
mod wal;

pub use area::{Areas, StagingArea};
pub use data_dir::DataDir;
pub use direction::Direction;
pub use disk::{Disk, DiskError, KeyRange, Visitor, Write};
pub use engine_kind::EngineKind;
pub use memory::MemoryDisk;
pub use misses::Misses;
pub use overdraft::{Growth, Priority};
pub use read_error::ReadError;
pub use reads::{Loads, Reader, ScanRange};
pub use store::Store;
