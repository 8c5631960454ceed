//! What ends a history: the delete of its value, or that value's expiry.

use super::versions::{ValueHistory, time_of};
use crate::Error;
use crate::coordinator::MergedPage;
use crate::env::Bug;
use crate::transport::ReadMode;
use crate::types::conflicts::ContextSource;
use crate::types::deletes::{delete_range, delete_range_beside, deletes_of};
use crate::version::{Address, CausalContext, Edit, Record, Version};

/// Each method takes the address of the value or field. Like [`delete_range`], those that return
/// edits may have written earlier ones.
impl ValueHistory<'_> {
    /// The edits that go with an ordinary delete of what `context` covers.
    ///
    /// A version that the delete has not seen survives it. If the context is the client's, the value is
    /// then not deleted, and keeps its history. Otherwise that version raced with the delete, and begins a new one.
    pub(in crate::types) async fn edits_for_delete(
        &self,
        subject: &Address,
        context: &CausalContext,
        source: ContextSource,
    ) -> Result<Vec<Edit>, Error> {
        let scope = self.key.scope();
        let is_planted = scope.env().planted(Bug::DeleteUnseenHistory);
        let survives = |it: &&Version| {
            !context.covers(it.dot) && !it.expiry.is_over(scope.now()) && !is_planted
        };
        let prefix = self.prefix(subject.field().as_deref());
        delete_range_beside(self.key, &prefix, Some(subject), |records, current| {
            let survivors = Vec::from_iter(current.values().filter(survives).map(time_of));
            if source == ContextSource::Client && !survivors.is_empty() {
                return Vec::new();
            }
            deletes_of(records, |it| !survivors.contains(&time_of(it)))
        })
        .await
    }

    /// The edits that delete the history of a value that has `expired`. What a concurrent write has
    /// added since then stays.
    pub(in crate::types) async fn edits_for_expiry(
        &self,
        subject: &Address,
        expired: &Record,
    ) -> Result<Vec<Edit>, Error> {
        let last_time = expired.values().map(time_of).max();
        let is_not_later = |version: &Version| Some(time_of(version)) <= last_time;
        let prefix = self.prefix(subject.field().as_deref());
        delete_range(self.key, &prefix, is_not_later).await
    }

    /// A conditional write replaces an expired value before it turns to the history, and then nothing
    /// tells that this had ended. So it calls this first.
    pub(in crate::types) async fn delete_if_expired(&self, subject: &Address) -> Result<(), Error> {
        let key = self.key;
        let points = vec![subject.clone()];
        let mut page = key.read_points(points, ReadMode::MetadataOnly).await?;
        let Some(expired) = self.take_if_expired(&mut page, subject) else {
            return Ok(());
        };
        let edits = self.edits_for_expiry(subject, &expired).await?;
        if !edits.is_empty() {
            key.write(edits, None, &page.responsive).await?;
        }
        Ok(())
    }

    /// Takes the subject's record out of the page. `None` unless it has expired, and is yet to be swept.
    pub(super) fn take_if_expired(
        &self,
        page: &mut MergedPage,
        subject: &Address,
    ) -> Option<Record> {
        let scope = self.key.scope();
        let record = page.take(subject);
        // The earliest clock counts, so that one which is ahead deletes nothing.
        let clock = Some(page.clock).filter(|it| it.is_known());
        let now = clock.map_or(scope.now(), |it| it.min(scope.now()));
        let conflicts = scope.namespace().conflicts;
        let has_expired = record.values().next().is_some()
            && record.visible_values(now, 0, conflicts).next().is_none();
        (has_expired && !scope.env().planted(Bug::KeepExpiredHistory)).then_some(record)
    }
}
