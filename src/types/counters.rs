//! Counters that stay writable on both sides of a network partition.
//!
//! The value is the sum of one running total for each actor, and an actor replaces only its own.
//! Totals are never folded into one: if two nodes did that at once, the sum would double.

use super::head::Head;
use super::key::Key;
use crate::Error;
use crate::protocol::Ttl;
use crate::transport::ReadMode;
use crate::version::{Edit, Expiry, Record, Role, check_overflow};

/// A key as a counter.
pub struct Counter<'a> {
    key: &'a Key<'a>,
}

impl<'a> Counter<'a> {
    pub fn new(key: &'a Key<'a>) -> Self {
        Self { key }
    }

    pub async fn get(&self) -> Result<i64, Error> {
        let key = self.key;
        key.scope().require_disk("counters")?;

        let fetched = key.read_head_as(Role::Counter, ReadMode::Values).await?;
        if !fetched.header.has(Role::Counter) {
            return Err(Error::absent());
        }
        Ok(self.value_of(&fetched.record))
    }

    /// Returns the new value. A `ttl`, given or the namespace's, applies to the whole counter.
    pub async fn add(&self, by: i64, ttl: Option<Ttl>) -> Result<i64, Error> {
        let key = self.key;
        key.scope().require_disk("counters")?;
        let lifetime = self.new_lifetime(ttl)?;

        // The edit carries this read's context, which tells the minter if its total was deleted.
        let mut fetched = key
            .read_head_as(Role::Counter, ReadMode::MetadataOnly)
            .await?;
        check_overflow(fetched.header.sum(&fetched.record), by)?;

        let head = Head::new(key, &fetched.record, &fetched.header);
        let edits = edits_of_increment(&head, by, lifetime);
        let not_after = lifetime.and(fetched.header.collection_expires());
        let receipt = key.write(edits, not_after, &fetched.responsive).await?;

        fetched
            .record
            .merge_to_count(&receipt.counter.unwrap_or_default());
        // By the header from before, since a lifetime that has ended meanwhile would hide this increment too.
        Ok(clamped(fetched.header.sum_in_later(&fetched.record)))
    }

    /// The lifetime that an increment with this `ttl` sets, if any.
    pub(super) fn new_lifetime(&self, ttl: Option<Ttl>) -> Result<Option<Expiry>, Error> {
        let expiry = self.key.scope().expiry(ttl)?;
        Ok((ttl.is_some() || expiry.until.is_some()).then_some(expiry))
    }

    pub(super) fn value_of(&self, head: &Record) -> i64 {
        clamped(self.key.scope().header(head).sum(head))
    }
}

/// Concurrent increments can take a sum beyond 64 bits.
fn clamped(sum: i128) -> i64 {
    sum.clamp(i64::MIN.into(), i64::MAX.into()) as i64
}

pub(super) fn edits_of_increment(head: &Head, by: i64, lifetime: Option<Expiry>) -> Vec<Edit> {
    let mut edits = vec![head.add_to_total(by, lifetime)];
    edits.extend(lifetime.map(|expiry| head.set_lifetime(expiry)));
    edits
}
