//! Plain values in a memory namespace. The latest write wins, and contexts mean nothing.

use super::write::{check_fits, empty_context, entry_of_write, etag_of, replicas_in_memory};
use crate::Error;
use crate::coordinator::{Cached, InMemory};
use crate::protocol::{CasOp, CasRequest, Entry, Read, Ttl, Type, Value, Written};
use crate::transport::{CachedWrite, ReadMode};
use crate::types::conditional::decide_in_cache;
use crate::types::key::Key;
use crate::types::limits::checked_payload;

/// A key of a memory namespace.
pub struct MemoryValue<'a> {
    key: &'a Key<'a>,
}

/// What came of a write.
pub(in crate::types) struct Stored {
    pub written: Written,
    /// Only a delete is sure to tell.
    pub existed: bool,
}

impl<'a> MemoryValue<'a> {
    pub fn new(key: &'a Key<'a>) -> Self {
        Self { key }
    }

    /// The coordinator's quorum operations on this key.
    pub fn replicas(&self) -> InMemory<'a> {
        replicas_in_memory(self.key)
    }

    pub(in crate::types) async fn get(&self) -> Result<Read, Error> {
        Ok(Read {
            entries: Vec::from_iter(self.lookup(ReadMode::Values).await?),
            context: empty_context(self.key),
            sloppy: false,
        })
    }

    /// Writes the value, or deletes it for `None`.
    pub(in crate::types) async fn set(
        &self,
        value: Option<Value>,
        ttl: Option<Ttl>,
    ) -> Result<Stored, Error> {
        let scope = self.key.scope();
        let write = CachedWrite {
            id: scope.env().random(),
            payload: value.clone().map(checked_payload).transpose()?,
            expiry: scope.expiry(ttl)?,
            ballot: 0,
        };
        check_fits(self.key, &write)?;
        if self.writes_in_rounds() {
            let decision = decide_in_cache(self.key, CasRequest::put_or_delete(value), ttl).await?;
            return Ok(Stored {
                written: self.written(decision.etag),
                existed: decision.existed,
            });
        }

        let existed =
            value.is_none() && matches!(self.lookup(ReadMode::MetadataOnly).await, Ok(Some(_)));
        let written = self.written(value.map(|_| etag_of(&write)));
        let quorum = scope.write_consistency().quorum;
        self.replicas().write(quorum, write).await?;
        Ok(Stored { written, existed })
    }

    pub(in crate::types) async fn touch(&self, ttl: Ttl) -> Result<Written, Error> {
        let scope = self.key.scope();
        let until = scope.expiry(Some(ttl))?.until;
        if self.writes_in_rounds() {
            let touch = CasRequest::new(CasOp::Touch(Type::Value, ttl));
            let decision = decide_in_cache(self.key, touch, None).await?;
            return decision
                .existed
                .then(|| self.written(None))
                .ok_or_else(Error::absent);
        }

        let Cached::Agreed(write) = self.read(ReadMode::MetadataOnly).await? else {
            return Err(Error::absent());
        };
        let write = self.if_live(write)?.ok_or_else(Error::absent)?;
        let expiry = write.expiry.touched(scope.now(), until);
        let quorum = scope.write_consistency().quorum;
        self.replicas().touch(quorum, write.id, expiry).await?;
        Ok(self.written(None))
    }

    /// The item, or `None` for a miss. A metadata-only read may leave out its bytes.
    pub(in crate::types) async fn lookup(&self, mode: ReadMode) -> Result<Option<Entry>, Error> {
        self.entry_found(self.read(mode).await?, mode).await
    }

    /// As [`Self::lookup`], except that an item which most replicas have evicted stays out. To bring it back would
    /// evict another.
    pub(in crate::types) async fn lookup_for_listing(
        &self,
        mode: ReadMode,
    ) -> Result<Option<Entry>, Error> {
        match self.read(mode).await? {
            Cached::Fading => Ok(None),
            found => self.entry_found(found, mode).await,
        }
    }

    async fn entry_found(&self, found: Cached, mode: ReadMode) -> Result<Option<Entry>, Error> {
        match found {
            Cached::Agreed(write) => self.entry(write, mode),
            Cached::Absent => Ok(None),
            // A write is under way, or has missed a replica. If a round cannot tell either, it is a miss.
            Cached::Disputed | Cached::Fading => {
                let decided = Box::pin(decide_in_cache(self.key, CasRequest::get(), None)).await;
                Ok(decided.ok().and_then(|mut it| it.entries.pop()))
            }
        }
    }

    /// For a write that R replicas agree on, unless it is a delete or has expired.
    pub(in crate::types) fn entry(
        &self,
        write: CachedWrite,
        mode: ReadMode,
    ) -> Result<Option<Entry>, Error> {
        let Some(mut write) = self.if_live(write)? else {
            return Ok(None);
        };
        if mode == ReadMode::MetadataOnly {
            write.payload = Some(Default::default());
        }
        entry_of_write(&write).map(Some)
    }

    async fn read(&self, mode: ReadMode) -> Result<Cached, Error> {
        let quorum = self.key.scope().read_consistency().quorum;
        self.replicas().read(quorum, mode).await
    }

    fn if_live(&self, write: CachedWrite) -> Result<Option<CachedWrite>, Error> {
        let now = self.key.scope().now();
        if !now.is_known() && write.expiry.until.is_some() {
            return Err(Error::time_unknown());
        }
        Ok(write.is_live(now).then_some(write))
    }

    fn writes_in_rounds(&self) -> bool {
        let scope = self.key.scope();
        !scope.is_at_first_level() && scope.writes_to_majority()
    }

    fn written(&self, etag: Option<String>) -> Written {
        Written {
            context: empty_context(self.key),
            etag,
            sloppy: false,
        }
    }
}
