//! Counters that stay writable in a partition.
//!
//! The value is the sum of one running total for each actor, and an actor replaces only its own. Totals
//! are never folded together: two nodes that did so at once would count them twice.

use super::Key;
use crate::Error;
use crate::protocol::Ttl;
use crate::version::{Action, Record, Role, check_overflow};

impl Key<'_> {
    pub async fn count(&self) -> Result<i64, Error> {
        self.needs_disk("counters")?;
        let cell = self.cell(Role::Counter, None, false).await?;
        cell.header
            .has(Role::Counter)
            .then(|| self.value_of(&cell.record))
            .ok_or_else(Error::absent)
    }

    /// A `ttl`, given or the namespace's, is the whole counter's from now on.
    pub async fn add(&self, by: i64, ttl: Option<Ttl>) -> Result<i64, Error> {
        self.needs_disk("counters")?;
        let lifetime =
            Some(self.expiry(ttl)?).filter(|expiry| ttl.is_some() || expiry.until.is_some());
        // The minter learns from this read if its total has been deleted.
        let mut cell = self.cell(Role::Counter, None, true).await?;
        let (head, header) = (&cell.record, &cell.header);
        check_overflow(header.sum(head), by)?;
        let mut edits = vec![self.head_edit(
            head,
            header,
            Action::Add {
                by,
                generation: header.generation,
            },
            lifetime.is_some(),
        )];
        edits.extend(lifetime.map(|expiry| self.lifetime_edit(head, header, expiry)));
        let receipt = self
            .write(edits, lifetime.and(header.until), &cell.responsive)
            .await?;
        cell.record.merge(&receipt.counter.unwrap_or_default());
        Ok(self.value_of(&cell.record))
    }

    fn value_of(&self, head: &Record) -> i64 {
        self.header(head)
            .sum(head)
            .clamp(i64::MIN.into(), i64::MAX.into()) as i64
    }
}
