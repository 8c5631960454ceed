//! What the plain and the conditional requests of a memory namespace share.

use crate::Error;
use crate::coordinator::InMemory;
use crate::protocol::{Context, Entry};
use crate::replica::{largest_in_memory, size_of_entry};
use crate::transport::CachedWrite;
use crate::types::entry::entry_of_payload;
use crate::types::key::Key;
use crate::types::limits::check_size;
use crate::version::CausalContext;

pub(in crate::types) fn replicas_in_memory<'a>(key: &'a Key<'a>) -> InMemory<'a> {
    let scope = key.scope();
    let view = scope.view().clone();
    InMemory::new(
        scope.coordinator(),
        view,
        key.shard(),
        key.head(),
        scope.deadline(),
    )
}

/// Refuses a write that would be evicted at once.
pub(in crate::types) fn check_fits(key: &Key, write: &CachedWrite) -> Result<(), Error> {
    let size = size_of_entry(key.head(), Some(write));
    let limit = largest_in_memory(key.scope().namespace());
    check_size("cache entry", size as usize, limit as usize)
}

pub(in crate::types) fn empty_context(key: &Key) -> Context {
    key.scope()
        .encode_context(key.head(), &CausalContext::default())
}

/// The write must be no delete.
pub(in crate::types) fn entry_of_write(write: &CachedWrite) -> Result<Entry, Error> {
    let payload = write.payload.as_ref().ok_or_else(Error::absent)?;
    entry_of_payload(payload, etag_of(write), write.expiry.until)
}

/// A write in memory has no dot, so its random id names it.
pub(in crate::types) fn etag_of(write: &CachedWrite) -> String {
    format!("{:x}", write.id)
}
