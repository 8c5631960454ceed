//! Plain values in a memory namespace. The latest write wins, and contexts mean nothing.

use super::Key;
use super::key::check_size;
use super::scope::entry_of;
use crate::Error;
use crate::coordinator::InMemory;
use crate::protocol::{Read, WallTime, Written};
use crate::replica::{largest_in_memory, size_of_entry};
use crate::transport::CachedWrite;
use crate::version::{CausalContext, Expiry, Payload};

impl Key<'_> {
    pub(super) async fn get_cached(&self) -> Result<Read, Error> {
        let entry = self.hit(false).await?.and_then(
            |CachedWrite {
                 id,
                 payload,
                 expiry,
             }| { Some(entry_of(&payload?, format!("{id:x}"), expiry.until)) },
        );
        let entries = entry.transpose()?.into_iter().collect();
        Ok(Read {
            entries,
            context: self.context(&self.head, &CausalContext::default()),
            sloppy: false,
        })
    }

    pub(super) async fn set_cached(
        &self,
        payload: Option<Payload>,
        expiry: Expiry,
    ) -> Result<Written, Error> {
        let item = CachedWrite {
            id: self.env().random(),
            payload,
            expiry,
        };
        let (size, limit) = (
            size_of_entry(&self.head, &item),
            largest_in_memory(&self.namespace),
        );
        check_size("cache entry", size as usize, limit as usize)?;
        let etag = item.payload.is_some().then(|| format!("{:x}", item.id));
        self.in_memory().write(self.write.quorum, item).await?;
        Ok(self.cached(etag))
    }

    pub(super) async fn touch_cached(&self, until: Option<WallTime>) -> Result<Written, Error> {
        let item = self.hit(true).await?.ok_or_else(Error::absent)?;
        self.in_memory()
            .touch(
                self.write.quorum,
                item.id,
                item.expiry.touched(self.now, until),
            )
            .await?;
        Ok(self.cached(None))
    }

    pub fn in_memory(&self) -> InMemory<'_> {
        InMemory::new(
            self.coordinator,
            self.view.clone(),
            self.shard,
            &self.head,
            self.deadline,
        )
    }

    pub(super) async fn hit(&self, metadata_only: bool) -> Result<Option<CachedWrite>, Error> {
        let item = self
            .in_memory()
            .read(self.read.quorum, metadata_only.into())
            .await?;
        Ok(item.filter(|item| item.payload.is_some() && !item.expiry.is_over(self.now)))
    }

    fn cached(&self, etag: Option<String>) -> Written {
        Written {
            context: self.context(&self.head, &CausalContext::default()),
            etag,
            sloppy: false,
        }
    }
}
