//! The background task that finds expired versions, so that their space is freed unread.
//!
//! A shard's first replica walks its own copies, and has each record with an expired version
//! cleaned up by [`ExpiredRecord`]. That needs every replica, so a shard waits while one is down.

use std::cell::Cell;
use std::collections::BTreeMap;
use std::sync::Arc;
use std::time::Duration;

use futures_util::{StreamExt, stream};

use super::expiry::{ExpiredRecord, Progress};
use super::key::Key;
use super::keyspace::Keyspace;
use super::scope::Scope;
use crate::Error;
use crate::cluster::View;
use crate::config::Shard;
use crate::env::Mark;
use crate::protocol::{Quorum, WallTime};
use crate::repair::Throttle;
use crate::transport::{PeerError, Span};
use crate::version::{Address, Record, Role, SEALING_DELAY};

const SWEEP_INTERVAL: Duration = Duration::from_secs(1);
/// How long a shard waits if some of what had expired could not be deleted yet.
const RETRY_AFTER: Duration = Duration::from_secs(5);
/// How many records are examined in a second, which takes about a tenth of a core.
const RECORDS_PER_SECOND: u64 = 100_000;
const KEYS_AT_ONCE: usize = 32;
/// The time for one record, which must be enough to delete the elements of a large collection.
const TIMEOUT: Duration = Duration::from_secs(60);
/// An expiry that has passed on any clock, and so makes a shard due for the next sweep.
const ALREADY_DUE: Option<WallTime> = Some(WallTime(0));

pub async fn expire_forever(keyspace: Arc<Keyspace>) {
    let replica = keyspace.replica();
    let env = keyspace.env();
    let throttle = Throttle::new(env, RECORDS_PER_SECOND);
    // Retries go by the monotonic clock, since the wall clock may be set back meanwhile.
    let mut retries = BTreeMap::new();
    loop {
        env.sleep_about(SWEEP_INTERVAL).await;
        for (shard, _) in retries.extract_if(.., |_, due| *due <= env.now()) {
            replica.trees().note_expiry(shard, ALREADY_DUE);
        }
        replica.memory().expire(env.wall());

        let Some(view) = keyspace.view() else {
            continue;
        };
        for shard in shards_to_sweep(&keyspace, &view) {
            if !replica.trees().begin_expiring(shard, env.wall()) {
                continue;
            }
            match sweep_shard(&keyspace, &view, shard, &throttle).await {
                Ok(Progress::Done) => {}
                Ok(Progress::Postponed) => {
                    retries.entry(shard).or_insert(env.now() + RETRY_AFTER);
                }
                Err(_) => replica.trees().note_expiry(shard, ALREADY_DUE),
            }
        }
    }
}

/// The shards of which this node is the first replica, and whose replicas are all up.
///
/// A node with a full disk sweeps all of its shards. Their first replicas may be full too, and may
/// never have got what has expired here.
fn shards_to_sweep(keyspace: &Keyspace, view: &View) -> Vec<Shard> {
    let is_full = keyspace.replica().store().is_full();
    view.shards()
        .filter(|(_, replicas)| {
            (replicas.current.first() == Some(&view.me) || (is_full && replicas.contains(view.me)))
                && replicas.all().all(|replica| view.is_alive(replica))
        })
        .map(|(shard, _)| shard)
        .collect()
}

/// Deletes what has expired in a shard, and tells the replica when the next version expires.
async fn sweep_shard(
    keyspace: &Arc<Keyspace>,
    view: &Arc<View>,
    shard: Shard,
    throttle: &Throttle,
) -> Result<Progress, PeerError> {
    let replica = keyspace.replica();
    let env = keyspace.env();
    let mut span = Span::all_of(shard);
    let mut progress = Progress::Done;
    loop {
        let now = env.wall();
        let expired = {
            let next_expiry = Cell::new(None);
            let expired = replica
                .walker()
                .records(replica.fence(view), &span, |_, record| {
                    let later = due_times(record).filter(|&due| due > now);
                    next_expiry.set(later.chain(next_expiry.get()).min());
                    due_times(record).any(|due| due <= now)
                })?;
            replica.trees().note_expiry(shard, next_expiry.get());
            expired
        };

        let mut pending = Vec::new();
        for (address, record) in expired.items {
            pending.push(expire_record(keyspace, shard, address, record, now));
        }
        let mut outcomes = stream::iter(pending).buffer_unordered(KEYS_AT_ONCE);
        while let Some(outcome) = outcomes.next().await {
            if outcome != Ok(Progress::Done) {
                env.mark(Mark::ExpiryPutOff);
                progress = Progress::Postponed;
            }
        }

        throttle.spend(expired.visited).await;
        span.after = expired.resume;
        if span.after.is_none() {
            return Ok(progress);
        }
    }
}

async fn expire_record(
    keyspace: &Arc<Keyspace>,
    shard: Shard,
    address: Address,
    own_copy: Record,
    due: WallTime,
) -> Result<Progress, Error> {
    let deadline = keyspace.env().now() + TIMEOUT;
    let mut scope = Scope::internal(keyspace, shard.namespace, deadline)?;
    scope.set_read_quorum(Quorum::All);
    if own_copy.oldest_unsealed_generation(due) == 0 {
        let key = Key::new(&scope, &address.key())?;
        return ExpiredRecord::read(&key, &address).await?.delete(due).await;
    }

    scope.set_write_quorum(Quorum::All);
    let key = Key::new(&scope, &address.key())?;

    ExpiredRecord::read_sealed(&key, &own_copy)
        .await?
        .delete(due)
        .await
}

/// When each of the record's versions can be deleted.
fn due_times(record: &Record) -> impl Iterator<Item = WallTime> {
    record.versions().iter().filter_map(|version| {
        let until = version.expiry.until?;
        Some(match version.role() {
            Role::Lifetime => until.plus(SEALING_DELAY),
            _ => until,
        })
    })
}
