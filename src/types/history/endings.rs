//! What ends a history: the delete of its value, or that value's expiry.
//!
//! A history can outlast its value, as when that has expired and is yet to be swept, or when two deletes
//! have each spared the other's sibling. Nothing lists it then, and the next write deletes it.

use super::versions::{ValueHistory, time_of};
use crate::coordinator::MergedPage;
use crate::env::Bug;
use crate::protocol::WallTime;
use crate::types::conflicts::ContextSource;
use crate::types::deletes::{delete_range_beside, deletes_of};
use crate::types::key::Key;
use crate::types::scope::Scope;
use crate::version::{Address, CausalContext, Edit, Record, Version};
use crate::{Applied, Error};

/// A value that had an expiry when a conditional write of it began.
pub(in crate::types) struct ExpiringValue<'a> {
    history: &'a ValueHistory<'a>,
    subject: Address,
}

impl ExpiringValue<'_> {
    /// For a write that then found no value, and was given this revision.
    pub(in crate::types) async fn delete_history_before(self, revision: u64) -> Result<(), Error> {
        let last_time = Some(WallTime(revision.saturating_sub(1)));
        let deleted = async {
            let edits = self
                .history
                .deletes_up_to(&self.subject, last_time, &Record::default())
                .await?;
            self.history.write(edits).await
        };
        deleted.await.map_err(Error::maybe_applied)
    }
}

/// Each method takes the address of the value or field. Those that return edits may have written earlier
/// ones, as [`delete_range_beside`] does.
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
        let survives = |version: &&Version| {
            !context.covers(version.dot)
                && !version.expiry.is_over(scope.now())
                && version.generation() >= self.oldest_generation
                && !scope.env().planted(Bug::DeleteUnseenHistory)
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

    /// The edits that delete the history of a value whose record was read as `ended`, with no visible
    /// version. What a concurrent write has added since then stays.
    pub(in crate::types) async fn edits_for_ended(
        &self,
        subject: &Address,
        ended: &Record,
    ) -> Result<Vec<Edit>, Error> {
        let last_time = ended.values().map(time_of).max();
        self.deletes_up_to(subject, last_time, ended).await
    }

    /// A conditional write replaces an ended value before it turns to the history, and then nothing
    /// tells of that end. So it calls this first, which deletes a history that has outlasted its value, and
    /// returns a value that may yet expire under the write.
    ///
    /// It goes by majorities, as the write does, and changes nothing that a client could see.
    pub(in crate::types) async fn prepare_conditional_write(
        &self,
        subject: &Address,
    ) -> Result<Option<ExpiringValue<'_>>, Error> {
        let scope = self.key.scope();
        let scope = Scope::internal(scope.keyspace(), scope.namespace().id, scope.deadline())?;
        let key = Key::new(&scope, &subject.key())?;
        let history = ValueHistory::of_generations(&key, self.oldest_generation);

        let prefix = self.prefix(subject.field().as_deref());
        let newest = history.read_newest(subject, &prefix, 1).await?;
        if !newest.has_outlasted_value {
            let expires = newest.subject.values().any(|it| it.expiry.until.is_some());
            return Ok(expires.then(|| ExpiringValue {
                history: self,
                subject: subject.clone(),
            }));
        }
        let unapplied = |error| Error {
            applied: Applied::No,
            ..error
        };
        let edits = history.edits_for_ended(subject, &newest.subject).await;
        history
            .write(edits.map_err(unapplied)?)
            .await
            .map_err(unapplied)?;
        Ok(None)
    }

    /// Whether the subject's record, which was read with this page, has no visible version. A minority
    /// cannot tell, since it may have missed a renewal or a later write.
    pub(super) fn has_ended(&self, record: &Record, page: &MergedPage) -> bool {
        let scope = self.key.scope();
        // The earliest clock counts, so that one which is ahead deletes nothing.
        let clock = Some(page.clock).filter(|it| it.is_known());
        let now = clock.map_or(scope.now(), |it| it.min(scope.now()));
        let conflicts = scope.namespace().conflicts;
        let mut visible = record.visible_values(now, self.oldest_generation, conflicts);
        visible.next().is_none()
            && scope.reads_from_majority()
            && !scope.env().planted(Bug::KeepExpiredHistory)
    }

    /// Spares the records of the subject's current versions, unless they are among the `ended` ones. If
    /// it has no others, the later records go too.
    async fn deletes_up_to(
        &self,
        subject: &Address,
        last_time: Option<WallTime>,
        ended: &Record,
    ) -> Result<Vec<Edit>, Error> {
        let is_current = |version: &&Version| {
            version.generation() >= self.oldest_generation
                && ended.values().all(|it| it.dot != version.dot)
        };
        // A minority may have the record of a conditional write, and not yet its version.
        let sees_every_version = self.key.scope().reads_from_majority();
        let prefix = self.prefix(subject.field().as_deref());
        delete_range_beside(self.key, &prefix, Some(subject), |records, beside| {
            let current = Vec::from_iter(beside.values().filter(is_current).map(time_of));
            let takes_all = current.is_empty() && sees_every_version;
            deletes_of(records, |version| {
                let time = time_of(version);
                // Those of an expired map are left to its sweep.
                version.generation() >= self.oldest_generation
                    && (takes_all || (Some(time) <= last_time && !current.contains(&time)))
            })
        })
        .await
    }

    async fn write(&self, edits: Vec<Edit>) -> Result<(), Error> {
        if !edits.is_empty() {
            self.key.write(edits, None, &[]).await?;
        }
        Ok(())
    }
}
