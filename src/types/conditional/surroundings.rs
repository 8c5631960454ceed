//! What a round of Paxos must know of its key beyond the one record that it decides.
//!
//! A round on a head must know whether the key is a map or a set. A round on an element must know
//! its collection's generation. It reads that only after it has prepared its ballot, since a
//! request can wait in a queue, or on a stalled node, while the collection expires and is written
//! anew. From then on the open round itself is a guard: the expiry sweep outbids it before it
//! deletes the generation.

use super::request::Generations;
use crate::coordinator::{MergedPage, PreparedBallot, Proposer};
use crate::env::Bug;
use crate::transport::ReadMode;
use crate::types::head::Head;
use crate::types::key::Key;
use crate::version::{Address, Expiry, Header, Record, Role, Roles};
use crate::{Applied, Error};

#[derive(Clone)]
pub(super) struct Surroundings {
    /// What the key's head says, with its collections confirmed where they matter.
    pub header: Header,
    /// The head record and the collection's type, if the round is on an element.
    collection: Option<(Record, Role)>,
}

impl Surroundings {
    /// For a round on the head itself, or an optimistic read of it.
    pub async fn of_head(key: &Key<'_>, head: &Record, disputed: Roles) -> Result<Self, Error> {
        let mut header = key.scope().header(head);
        key.confirm(&mut header, disputed).await?;
        Ok(Self {
            header,
            collection: None,
        })
    }

    /// For a prepared round. It returns `None` if the round must begin anew.
    pub async fn of_round(
        key: &Key<'_>,
        address: &Address,
        proposer: &Proposer<'_>,
        prepared: &mut PreparedBallot,
    ) -> Result<Option<Self>, Error> {
        let Some(role) = address.collection() else {
            let of_head = Self::of_head(key, &prepared.record, prepared.disputed);
            return of_head.await.map(Some);
        };
        let points = vec![key.head().clone(), address.clone()];
        let mut page = key
            .read_points(points.clone(), ReadMode::MetadataOnly)
            .await?;

        if is_delete_under_way(key, address, &page, prepared) {
            page = key.read_points(points, ReadMode::Values).await?;
            let records = page.records.clone().into_iter().collect();
            let deadline = key.scope().deadline();
            if !proposer.build_on(prepared, records, deadline).await? {
                return Ok(None);
            }
        }

        let scope = key.scope();
        let disputed = page.disputed(key.head());
        let head = page.take(key.head());
        for tombstone in head.range_tombstones_of(role) {
            tombstone.hide(&mut prepared.record);
        }
        // The sweep goes by the replicas' clocks, and this node's may be behind them.
        let now = scope.now().max(page.clock);
        let mut header = Header::of(&head, now, scope.namespace().conflicts);
        key.confirm_for_write(&mut header, disputed, role, [&prepared.record])
            .await?;
        Ok(Some(Self {
            header,
            collection: Some((head, role)),
        }))
    }

    /// The generations of an element's collection. `sent` is what the request's coordinator read.
    pub fn generations(&self, key: &Key, sent: Generations) -> Generations {
        if self.collection.is_none() || key.scope().env().planted(Bug::StaleGeneration) {
            return sent;
        }
        Generations::of(&self.header)
    }

    /// The number of the latest range tombstone of an element's collection, or zero.
    pub fn range_tombstone_number(&self) -> u32 {
        self.collection
            .as_ref()
            .map_or(0, |(head, role)| head.range_tombstone_number(*role))
    }

    /// Fails if the round is on an element, and the key has another type than its collection.
    pub fn check_type(&self) -> Result<(), Error> {
        let role = self.collection.as_ref().map(|(_, role)| *role);
        role.map_or(Ok(()), |role| self.header.check(role))
    }

    /// Gives the collection a marker for `element`, which is about to be proposed.
    ///
    /// Otherwise each replica would mint one of its own. This write also deletes a lifetime that an
    /// emptied collection has left, which the new one must not inherit.
    pub async fn mark(&self, key: &Key<'_>, element: &Record) -> Result<(), Error> {
        let Some((head, role)) = &self.collection else {
            return Ok(());
        };
        let scope = key.scope();
        let values = scope.visible_values(element, self.header.oldest_generation);
        let Some(expiry) = values.map(|it| it.expiry).max_by_key(|it| it.end()) else {
            return Ok(());
        };
        let head = Head::new(key, head, &self.header);
        if head.has_marker(*role, expiry) || !scope.replicas_keep_markers() {
            return Ok(());
        }

        let edit = head.renew_marker(*role, Expiry::until(expiry.until), None);
        let written = key.write(vec![edit], None, &[]).await;
        // No reader sees a marker without an element.
        written.map(drop).map_err(|mut error| {
            error.applied = Applied::No;
            error
        })
    }
}

/// The sweep deletes an ended generation's elements, and then the lifetime that hid them. A round
/// that has the element from before and the head from after would take the old value for live. One
/// that builds on a delete of the lifetime that few replicas have would write a value that the
/// others hide. And if it builds on a range tombstone that few have, the next round may miss that.
fn is_delete_under_way(
    key: &Key,
    address: &Address,
    page: &MergedPage,
    prepared: &PreparedBallot,
) -> bool {
    let loses_value = page.records.get(address).is_some_and(|fresh| {
        let mut values = prepared.record.with_role(Role::Value);
        values.any(|value| fresh.has_dead(value.dot))
    });
    let is_deleted = page
        .records
        .get(key.head())
        .is_some_and(|head| head.has_role(Role::RangeTombstone));
    loses_value
        || page.disputed(key.head()).has(Role::Lifetime)
        || (is_deleted && !page.is_unanimous)
}
