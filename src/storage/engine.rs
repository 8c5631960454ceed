//! What an engine must do: hold a large ordered map, and take changes to it in bulk.

use std::io;
use std::panic::{AssertUnwindSafe, catch_unwind};

use bytes::Bytes;

use super::disk::{Direction, KeyRange, Visitor};
use super::memtable::Entries;

pub(super) trait Engine: Send + Sync {
    fn get(&self, key: &[u8]) -> io::Result<Option<Bytes>>;

    /// Visits a range, which must not be empty.
    fn scan(&self, range: KeyRange, direction: Direction, visit: &mut Visitor) -> io::Result<()>;

    /// Applies a checkpoint's entries, and returns once they are safe from a power cut.
    ///
    /// A crash or an error may leave any part of them applied. The engine is then reopened, and is
    /// given the same entries again before any others.
    fn ingest(&self, entries: &mut Entries) -> io::Result<()>;

    /// Frees the space of overwritten and removed values, if that needs at most `room` bytes of
    /// temporary space. This may be slow, and is called only when the disk is full.
    fn reclaim(&self, _room: u64) -> io::Result<()> {
        Ok(())
    }

    /// Whether work on the engine's own threads has failed, so that it must be reopened.
    fn has_failed(&self) -> bool {
        false
    }
}

/// Runs a call into an engine. Engines report some failures of the disk by panicking.
pub(super) fn catch_panic(call: impl FnOnce() -> io::Result<()>) -> io::Result<()> {
    catch_unwind(AssertUnwindSafe(call))
        .unwrap_or_else(|_| Err(io::Error::other("the engine panicked")))
}
