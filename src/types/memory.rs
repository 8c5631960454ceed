//! Plain values in a memory namespace. The latest write wins, and contexts mean nothing.

use super::entry::entry_of_payload;
use super::key::Key;
use super::limits::check_size;
use crate::Error;
use crate::coordinator::InMemory;
use crate::protocol::{Context, Read, WallTime, Written};
use crate::replica::{largest_in_memory, size_of_entry};
use crate::transport::{CachedWrite, ReadMode};
use crate::version::{CausalContext, Expiry, Payload};

/// A key of a memory namespace.
pub struct MemoryValue<'a> {
    key: &'a Key<'a>,
}

impl<'a> MemoryValue<'a> {
    pub fn new(key: &'a Key<'a>) -> Self {
        Self { key }
    }

    /// The coordinator's quorum operations on this key.
    pub fn replicas(&self) -> InMemory<'a> {
        let scope = self.key.scope();
        InMemory::new(
            scope.coordinator(),
            scope.view().clone(),
            self.key.shard(),
            self.key.head(),
            scope.deadline(),
        )
    }

    pub(super) async fn get(&self) -> Result<Read, Error> {
        let mut entries = Vec::new();
        if let Some(item) = self.lookup(ReadMode::Values).await?
            && let Some(payload) = &item.payload
        {
            entries = vec![entry_of_payload(
                payload,
                etag_of(&item),
                item.expiry.until,
            )?];
        }
        Ok(Read {
            entries,
            context: self.empty_context(),
            sloppy: false,
        })
    }

    /// Writes the value, or deletes it for `None`.
    pub(super) async fn set(
        &self,
        payload: Option<Payload>,
        expiry: Expiry,
    ) -> Result<Written, Error> {
        let scope = self.key.scope();
        let item = CachedWrite {
            id: scope.env().random(),
            payload,
            expiry,
        };
        let size = size_of_entry(self.key.head(), &item);
        let limit = largest_in_memory(scope.namespace());
        check_size("cache entry", size as usize, limit as usize)?;

        let etag = item.payload.is_some().then(|| etag_of(&item));
        let quorum = scope.write_consistency().quorum;
        self.replicas().write(quorum, item).await?;
        Ok(self.written(etag))
    }

    pub(super) async fn touch(&self, until: Option<WallTime>) -> Result<Written, Error> {
        let scope = self.key.scope();
        let item = self.lookup(ReadMode::MetadataOnly).await?;
        let item = item.ok_or_else(Error::absent)?;

        let expiry = item.expiry.touched(scope.now(), until);
        let quorum = scope.write_consistency().quorum;
        self.replicas().touch(quorum, item.id, expiry).await?;
        Ok(self.written(None))
    }

    /// The write that R replicas agree on, unless it is a delete or has expired.
    pub(super) async fn lookup(&self, mode: ReadMode) -> Result<Option<CachedWrite>, Error> {
        let scope = self.key.scope();
        let quorum = scope.read_consistency().quorum;
        let item = self.replicas().read(quorum, mode).await?;
        if !scope.now().is_known() && item.iter().any(|item| item.expiry.until.is_some()) {
            return Err(Error::time_unknown());
        }
        Ok(item.filter(|item| item.payload.is_some() && !item.expiry.is_over(scope.now())))
    }

    fn written(&self, etag: Option<String>) -> Written {
        Written {
            context: self.empty_context(),
            etag,
            sloppy: false,
        }
    }

    fn empty_context(&self) -> Context {
        let scope = self.key.scope();
        scope.encode_context(self.key.head(), &CausalContext::default())
    }
}

/// A write in memory has no dot, so its random id names it.
fn etag_of(item: &CachedWrite) -> String {
    format!("{:x}", item.id)
}
