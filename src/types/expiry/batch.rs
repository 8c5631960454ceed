//! Deals with the expired records of one shard, in as few reads and writes as they allow.

use std::collections::BTreeMap;
use std::sync::Arc;
use std::time::Duration;

use futures_util::{StreamExt, stream};

use super::record::{Attendance, ExpiredRecord};
use crate::Error;
use crate::config::Shard;
use crate::protocol::{Quorum, WallTime};
use crate::transport::ReadMode;
use crate::types::key::Key;
use crate::types::keyspace::Keyspace;
use crate::types::scope::Scope;
use crate::types::transactions::drop_expired;
use crate::version::{Address, Kind, Record, Records, Role, SEALING_DELAY, Version};

const KEYS_AT_ONCE: usize = 32;
/// The time for a batch, or for the elements of one collection. What is left is taken up again.
const TIMEOUT: Duration = Duration::from_secs(60);

#[derive(Clone, Copy, PartialEq, Eq, PartialOrd, Ord)]
pub(in crate::types) enum Progress {
    /// All that has expired by this node's clock is dealt with.
    Done,
    /// Some of it may be left, and needs another sweep.
    Postponed,
}

pub(in crate::types) struct ExpiredBatch<'a> {
    pub keyspace: &'a Arc<Keyspace>,
    pub shard: Shard,
    pub attendance: Attendance,
    /// The time by this node's clock, which may be ahead of another replica's.
    pub due: WallTime,
}

impl ExpiredBatch<'_> {
    /// `own_copies` are this node's records, in which it has found expired versions.
    pub async fn run(&self, mut own_copies: Records) -> Progress {
        own_copies.retain(|(_, record)| record.versions().iter().any(|it| self.is_due(it)));
        let of_sequencer = self.leave_to_sequencer(&mut own_copies).await;
        let has_sealed =
            |(_, record): &(Address, Record)| record.oldest_unsealed_generation(self.due) > 0;
        let (collections, others): (Records, Records) =
            own_copies.into_iter().partition(has_sealed);

        let pending = Vec::from_iter(
            collections
                .into_iter()
                .map(|(head, copy)| self.end_generations(head, copy)),
        );
        let mut outcomes: Vec<_> = stream::iter(pending)
            .buffer_unordered(KEYS_AT_ONCE)
            .collect()
            .await;
        if !others.is_empty() {
            outcomes.push(
                self.expire_together(others.into_iter().map(|(it, _)| it).collect())
                    .await,
            );
        }
        let progress = outcomes
            .into_iter()
            .map(|it| it.unwrap_or(Progress::Postponed));
        progress.fold(of_sequencer, Progress::max)
    }

    /// Takes out the records that only a transaction may delete, and has one do that.
    async fn leave_to_sequencer(&self, own_copies: &mut Records) -> Progress {
        let id = self.shard.namespace;
        let view = self.keyspace.view();
        if !view.is_some_and(|view| view.namespace(id).is_some_and(|it| it.transactions)) {
            return Progress::Done;
        }
        let is_of_key = |(address, _): &mut (Address, Record)| {
            address.is(Kind::Head) || address.is(Kind::ElementsDue)
        };
        let addresses = own_copies.extract_if(.., is_of_key).map(|(it, _)| it);
        match drop_expired(self.keyspace, id, addresses.collect()).await {
            Ok(()) => Progress::Done,
            Err(_) => Progress::Postponed,
        }
    }

    fn is_due(&self, version: &Version) -> bool {
        match version.role() {
            Role::Lifetime => version.expiry.is_over(self.due.minus(SEALING_DELAY)),
            _ => version.expiry.is_over(self.due),
        }
    }

    async fn end_generations(&self, head: Address, own_copy: Record) -> Result<Progress, Error> {
        let mut scope = self.scope()?;
        if self.attendance == Attendance::All {
            scope.set_write_quorum(Quorum::All);
        }
        let key = Key::new(&scope, &head.key())?;
        let record = ExpiredRecord::read_sealed(&key, &own_copy, self.attendance).await?;
        record.end_generations().await?;
        self.finish(&key, vec![record]).await
    }

    async fn expire_together(&self, addresses: Vec<Address>) -> Result<Progress, Error> {
        let scope = self.scope()?;
        let keys = addresses
            .iter()
            .map(|address| Key::new(&scope, &address.key()));
        let keys: Vec<_> = keys.collect::<Result<_, _>>()?;
        // Any key of the shard can read and write for all.
        let mut page = keys[0]
            .read_points(addresses.clone(), ReadMode::MetadataOnly)
            .await?;
        let records = std::iter::zip(&keys, addresses).map(|(key, address)| {
            ExpiredRecord::take_from(&mut page, key, address, self.attendance)
        });
        self.finish(&keys[0], records.collect()).await
    }

    async fn finish(
        &self,
        writer: &Key<'_>,
        records: Vec<ExpiredRecord<'_>>,
    ) -> Result<Progress, Error> {
        let mut progress = Progress::Done;
        let mut edits = Vec::new();
        let pending = Vec::from_iter(records.iter().map(ExpiredRecord::edits));
        let outcomes: Vec<_> = stream::iter(pending)
            .buffer_unordered(KEYS_AT_ONCE)
            .collect()
            .await;
        for outcome in outcomes {
            match outcome {
                Ok(more) => edits.extend(more),
                Err(_) => progress = Progress::Postponed,
            }
        }
        if !edits.is_empty() {
            // An earlier version can be due by itself, and also go with its value.
            edits.sort_by(|a, b| a.address.cmp(&b.address));
            writer.write(edits, None, &[]).await?;
        }
        if progress == Progress::Done {
            let ended = records
                .iter()
                .filter_map(ExpiredRecord::ended_key)
                .collect();
            let channels = self.keyspace.channels();
            channels.publish_expiries(self.shard.namespace, ended).await;
        }

        let emptied = BTreeMap::from_iter(
            records
                .iter()
                .filter_map(|it| Some((it.emptied_collection()?, it))),
        );
        let pending = Vec::from_iter(
            emptied
                .into_values()
                .map(ExpiredRecord::delete_marker_if_empty),
        );
        // If this fails, the marker is left to the audit.
        stream::iter(pending)
            .buffer_unordered(KEYS_AT_ONCE)
            .count()
            .await;

        if records
            .iter()
            .any(|record| record.leaves(|it| self.is_due(it)))
        {
            progress = Progress::Postponed;
        }
        Ok(progress)
    }

    fn scope(&self) -> Result<Scope<'_>, Error> {
        let deadline = self.keyspace.env().now() + TIMEOUT;
        let mut scope = Scope::internal(self.keyspace, self.shard.namespace, deadline)?;
        if self.attendance == Attendance::All {
            scope.set_read_quorum(Quorum::All);
        }
        Ok(scope)
    }
}
