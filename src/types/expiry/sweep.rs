//! The background task that finds expired versions, so that their space is freed unread.
//!
//! A shard's first live replica takes them from its due list, and has [`ExpiredBatch`] delete them.
//! That needs every replica. While one is away, their bytes are freed, and the rest waits.

use std::collections::BTreeMap;
use std::sync::Arc;
use std::time::Duration;

use super::batch::{ExpiredBatch, Progress};
use super::record::Attendance;
use crate::cluster::View;
use crate::config::Shard;
use crate::env::Mark;
use crate::protocol::Quorum;
use crate::repair::{BACKGROUND_RECORDS_PER_SECOND, Throttle};
use crate::replica::WalkStep;
use crate::storage::Reader;
use crate::transport::{PeerError, Span};
use crate::types::keyspace::Keyspace;
use crate::version::{Address, Record, Records};

const SWEEP_INTERVAL: Duration = Duration::from_secs(1);
/// How long a shard waits if some of what had expired could not be dealt with, or if it had to be read.
const RETRY_AFTER: Duration = Duration::from_secs(5);
/// A batch ends with the record that passes either.
const BATCH_RECORDS: usize = 256;
const BATCH_BYTES: usize = 4 << 20;

struct Sweep<'a> {
    keyspace: &'a Arc<Keyspace>,
    view: &'a View,
    shard: Shard,
    throttle: &'a Throttle,
    /// `None` on a node that only keeps its due list, for the sake of counts.
    attendance: Option<Attendance>,
    progress: Progress,
}

pub async fn expire_forever(keyspace: Arc<Keyspace>) {
    let replica = keyspace.replica();
    let env = keyspace.env();
    let throttle = Throttle::new(env, BACKGROUND_RECORDS_PER_SECOND);
    // Retries go by the monotonic clock, since the wall clock may be set back meanwhile.
    let mut retries = BTreeMap::new();
    loop {
        env.sleep_about(SWEEP_INTERVAL).await;
        replica.memory().expire(env.wall());
        let Some(view) = keyspace.view() else {
            continue;
        };

        retries.retain(|_, due| *due > env.now());
        for shard in replica.trees().occupied(&view) {
            if retries.contains_key(&shard) || replica.trees().summary(shard).is_none() {
                continue;
            }
            let mut sweep = Sweep {
                keyspace: &keyspace,
                view: &view,
                shard,
                throttle: &throttle,
                attendance: attendance(&keyspace, &view, shard),
                progress: Progress::Done,
            };
            if sweep.run().await.is_ok() && sweep.progress == Progress::Postponed {
                retries.insert(shard, env.now() + RETRY_AFTER);
            }
        }
    }
}

/// Which replicas are there to sweep the shard with, if that is this node's job.
///
/// A node with a full disk sweeps all of its shards. Their first replicas may be full too, and may
/// never have got what has expired here.
fn attendance(keyspace: &Keyspace, view: &View, shard: Shard) -> Option<Attendance> {
    let replicas = view.replicas(shard)?;
    let is_first = replicas.current.iter().find(|&&it| view.is_alive(it)) == Some(&view.me);
    if !(is_first || (keyspace.replica().store().is_full() && replicas.contains(view.me))) {
        return None;
    }
    if replicas.all().all(|replica| view.is_alive(replica)) {
        return Some(Attendance::All);
    }
    let has_majority = replicas.have_quorum(Quorum::Majority, |it| view.is_alive(it));
    (has_majority && !view.level.is_first()).then_some(Attendance::Majority)
}

impl Sweep<'_> {
    async fn run(&mut self) -> Result<(), PeerError> {
        let replica = self.keyspace.replica();
        match replica.expiries().due(self.shard, replica.env().wall()) {
            Some(due) => self.expire(due).await?,
            None => self.list_and_expire().await?,
        }
        if self.attendance == Some(Attendance::All) && replica.expiries().has_freed(self.shard) {
            self.delete_freed().await?;
        }
        Ok(())
    }

    async fn list_and_expire(&mut self) -> Result<(), PeerError> {
        let replica = self.keyspace.replica();
        replica.env().mark(Mark::DueRecordsListed);
        let mut span = Span::all_of(self.shard);
        loop {
            let mut chunk = replica
                .expiries()
                .list_more(&span, replica.env().wall())
                .await?;
            let due = chunk.items.len();
            chunk.items.retain(|(_, is_held)| !is_held);
            if chunk.items.len() < due || (self.attendance.is_none() && due > 0) {
                self.progress = Progress::Postponed;
            }
            span.after = self.expire_chunk(chunk).await?;
            if span.after.is_none() {
                return Ok(());
            }
        }
    }

    /// Deletes the versions that were freed while a replica was away.
    async fn delete_freed(&mut self) -> Result<(), PeerError> {
        let replica = self.keyspace.replica();
        let mut span = Span::all_of(self.shard);
        loop {
            let has_freed = |_: &Address, record: &Record| record.has_freed();
            let chunk = replica
                .walker()
                .records(replica.fence(self.view), &span, has_freed)
                .await?;
            span.after = self.expire_chunk(chunk).await?;
            if span.after.is_none() {
                return Ok(());
            }
        }
    }

    /// Returns the address after which the walk resumes.
    async fn expire_chunk<T>(&mut self, chunk: WalkStep<T>) -> Result<Option<Address>, PeerError> {
        let addresses = chunk.items.into_iter().map(|(address, _)| address);
        self.expire(addresses.collect()).await?;
        self.throttle.spend(chunk.visited).await;
        Ok(chunk.resume)
    }

    async fn expire(&mut self, addresses: Vec<Address>) -> Result<(), PeerError> {
        let Some(attendance) = self.attendance else {
            return Ok(());
        };
        let replica = self.keyspace.replica();
        let mut addresses = addresses.into_iter();
        while addresses.len() > 0 {
            let next = addresses.as_slice().iter().take(BATCH_RECORDS);
            let places = Vec::from_iter(next.map(|address| (self.shard, address)));
            let loads = replica.records().preload(Reader::Background, places).await;
            let fence = replica.fence(self.view);
            let mut own_copies = Records::new();
            let mut bytes = 0;
            while own_copies.len() < BATCH_RECORDS
                && bytes < BATCH_BYTES
                && let Some(address) = addresses.next()
            {
                let record = replica
                    .records()
                    .read(Reader::Background, fence, self.shard, &address)
                    .await?
                    .record;
                bytes += record.size();
                own_copies.push((address, record));
            }

            drop(loads);
            let read = own_copies.len();
            let batch = ExpiredBatch {
                keyspace: self.keyspace,
                shard: self.shard,
                attendance,
                due: replica.env().wall(),
            };
            if batch.run(own_copies).await == Progress::Postponed {
                replica.env().mark(Mark::ExpiryPutOff);
                self.progress = Progress::Postponed;
            }
            self.throttle.spend(read).await;
        }
        Ok(())
    }
}
