//! What an engine must do: hold a large ordered map, and take changes to it in bulk.

use std::io;
use std::ops::ControlFlow;
use std::panic::{AssertUnwindSafe, catch_unwind};

use bytes::Bytes;

use super::direction::Direction;
use super::disk::{KeyRange, Visitor};
use super::memtable::Entries;

/// Receives keys in turn. It ends the scan by returning `Break`.
pub(super) type KeyVisitor<'a> = dyn FnMut(&[u8]) -> ControlFlow<()> + 'a;

#[derive(Clone, Copy, PartialEq, Eq)]
pub(super) enum Urgency {
    /// The work must be in proportion to the garbage.
    Routine,
    /// Any garbage is worth the work.
    DiskFull,
}

pub(super) enum Progress {
    Done,
    /// Another step may free more.
    Unfinished,
}

pub(super) trait Engine: Send + Sync {
    fn get(&self, key: &[u8]) -> io::Result<Option<Bytes>>;

    /// As [`Self::get`], or `None` if that might read a file. Neither sled nor fjall can tell.
    fn get_from_memory(&self, _key: &[u8]) -> Option<Option<Bytes>> {
        None
    }

    /// Visits a range, which must not be empty.
    fn scan(&self, range: KeyRange, direction: Direction, visit: &mut Visitor) -> io::Result<()>;

    /// The length of a key's value, or 0 if it has none. A long value is not read for this.
    fn length(&self, key: &[u8]) -> io::Result<u64>;

    /// Visits every key, without reading long values.
    fn scan_keys(&self, visit: &mut KeyVisitor) -> io::Result<()>;

    /// Applies a checkpoint's entries, and returns once they are safe from a power cut.
    ///
    /// A crash or an error may leave any part of them applied. The engine is then reopened, and is
    /// given the same entries again before any others.
    fn ingest(&self, entries: &mut Entries) -> io::Result<()>;

    /// Takes one step to free the space of overwritten and removed values, if that needs at most
    /// `room` bytes of temporary space. A step may be slow, and may run beside [`Self::ingest`]. With
    /// nothing to free, it must cost next to nothing.
    fn reclaim(&self, _room: u64, _urgency: Urgency) -> io::Result<Progress> {
        Ok(Progress::Done)
    }

    /// Whether work on the engine's own threads has failed, so that it must be reopened.
    fn has_failed(&self) -> bool {
        false
    }
}

/// Runs a call into an engine. Engines report some failures of the disk by panicking.
pub(super) fn catch_panic<T>(call: impl FnOnce() -> io::Result<T>) -> io::Result<T> {
    catch_unwind(AssertUnwindSafe(call))
        .unwrap_or_else(|_| Err(io::Error::other("the engine panicked")))
}
