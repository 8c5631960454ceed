//! The background task that finds the uploads which may need settling or collecting.
//!
//! A shard's first replica goes by its own copy, and leaves the decision to [`Proof`]. What it
//! remembers here only delays that, so a restart loses nothing.

use std::collections::BTreeMap;
use std::sync::Arc;
use std::time::Duration;

use tokio::time::Instant;

use super::proof::Proof;
use super::records::UploadId;
use crate::Error;
use crate::cluster::View;
use crate::config::Shard;
use crate::env::Bug;
use crate::protocol::Quorum;
use crate::repair::Throttle;
use crate::storage::Reader;
use crate::transport::{PeerError, Span};
use crate::types::key::Key;
use crate::types::keyspace::Keyspace;
use crate::types::scope::Scope;
use crate::version::{Address, GcEpoch, Kind, Record, Records};

const INTERVAL: Duration = Duration::from_secs(2);
/// A shard that changes is looked through again and again, so this is far below what other sweeps may read.
const RECORDS_PER_SECOND: u64 = 2000;
/// For one upload. What is left is taken up again.
const TIMEOUT: Duration = Duration::from_secs(60);

/// What the last look at a shard found.
#[derive(Default)]
struct Looked {
    /// The root of its Merkle tree. While that stays, only the suspects need another look.
    root: u64,
    suspects: BTreeMap<UploadId, Suspect>,
}

#[derive(Clone, Copy)]
enum Suspect {
    /// It has a permit, and its entry has had this digest since then.
    Idle { entry: u64, since: Instant },
    /// Its permit is revoked, and it can be settled in this epoch.
    Revoked(GcEpoch),
    /// It is settled, and nothing here has referred to it since then.
    Unused { since: Instant },
}

/// An upload, as this node's copy has it.
#[derive(Default)]
struct OwnCopy {
    entry_digest: u64,
    has_permit: bool,
}

struct Collector<'a> {
    keyspace: &'a Arc<Keyspace>,
    view: &'a View,
    shard: Shard,
    throttle: &'a Throttle,
}

pub async fn collect_chunks_forever(keyspace: Arc<Keyspace>) {
    let env = keyspace.env();
    let trees = keyspace.replica().trees();
    let throttle = Throttle::new(env, RECORDS_PER_SECOND);
    let mut looked = BTreeMap::<Shard, Looked>::new();
    loop {
        tokio::time::sleep(INTERVAL).await;
        let mut before = std::mem::take(&mut looked);
        let has_uploads =
            |view: &Arc<View>| view.namespaces.values().any(|it| it.max_value.is_some());
        let Some(view) = keyspace.view().filter(has_uploads) else {
            continue;
        };

        for shard in trees.occupied(&view) {
            let Some(summary) = trees.summary(shard).filter(|_| is_own_job(&view, shard)) else {
                continue;
            };
            let mut last = before.remove(&shard).unwrap_or_default();
            if last.root != summary.root || !last.suspects.is_empty() {
                let collector = Collector {
                    keyspace: &keyspace,
                    view: &view,
                    shard,
                    throttle: &throttle,
                };
                if let Ok(suspects) = collector.look(&last.suspects).await {
                    let root = summary.root;
                    last = Looked { root, suspects };
                }
            }
            looked.insert(shard, last);
        }
    }
}

fn is_own_job(view: &View, shard: Shard) -> bool {
    let namespace = view.namespace(shard.namespace);
    let first = view
        .replicas(shard)
        .and_then(|it| it.current.first().copied());
    namespace.is_some_and(|it| it.max_value.is_some()) && first == Some(view.me)
}

impl Collector<'_> {
    async fn look(
        &self,
        known: &BTreeMap<UploadId, Suspect>,
    ) -> Result<BTreeMap<UploadId, Suspect>, PeerError> {
        let mut suspects = BTreeMap::new();
        for (id, own) in self.own_uploads().await? {
            let known = known.get(&id).copied();
            let suspect = if own.has_permit {
                self.follow_unsettled(&id, &own, known).await
            } else if self.is_used_here(&id).await? {
                continue;
            } else {
                self.follow_unused(&id, known).await
            };
            suspects.insert(id, suspect);
        }
        Ok(suspects)
    }

    async fn follow_unsettled(
        &self,
        id: &UploadId,
        own: &OwnCopy,
        known: Option<Suspect>,
    ) -> Suspect {
        let replica = self.keyspace.replica();
        let now = replica.env().now();
        match known {
            Some(revoked @ Suspect::Revoked(epoch)) => {
                if replica.gc_epoch() >= epoch || replica.env().planted(Bug::SettleAtOnce) {
                    _ = self.settle(id).await;
                } else {
                    replica.garbage().ask_for_gc_epoch(epoch);
                }
                revoked
            }
            Some(idle @ Suspect::Idle { entry, since }) if entry == own.entry_digest => {
                if now < since + self.keyspace.chunking().idle_timeout {
                    return idle;
                }
                self.revoke_permit(id).await.map_or(idle, Suspect::Revoked)
            }
            _ => Suspect::Idle {
                entry: own.entry_digest,
                since: now,
            },
        }
    }

    async fn follow_unused(&self, id: &UploadId, known: Option<Suspect>) -> Suspect {
        let now = self.keyspace.env().now();
        let since = match known {
            Some(Suspect::Unused { since }) => since,
            _ => now,
        };
        let is_full = self.keyspace.replica().store().is_full();
        if is_full || now >= since + self.keyspace.chunking().grace {
            _ = self.collect(id).await;
        }
        Suspect::Unused { since }
    }

    async fn revoke_permit(&self, id: &UploadId) -> Result<GcEpoch, Error> {
        let scope = self.scope()?;
        let key = &Key::new(&scope, &id.key)?;
        Proof { key, id }.revoke_permit().await
    }

    async fn settle(&self, id: &UploadId) -> Result<(), Error> {
        let scope = self.scope()?;
        let key = &Key::new(&scope, &id.key)?;
        Proof { key, id }.settle().await
    }

    async fn collect(&self, id: &UploadId) -> Result<(), Error> {
        let scope = self.scope()?;
        let key = &Key::new(&scope, &id.key)?;
        Proof { key, id }.collect().await
    }

    fn scope(&self) -> Result<Scope<'_>, Error> {
        let deadline = self.keyspace.env().now() + TIMEOUT;
        let mut scope = Scope::internal(self.keyspace, self.shard.namespace, deadline)?;
        scope.set_read_quorum(Quorum::All);
        scope.set_write_quorum(Quorum::All);
        scope.read_synced();
        scope.make_durable();
        let everyone = scope.write_consistency();
        scope
            .coordinator()
            .check_reach(scope.view(), self.shard, everyone)?;
        Ok(scope)
    }

    async fn own_uploads(&self) -> Result<BTreeMap<UploadId, OwnCopy>, PeerError> {
        let mut uploads = BTreeMap::<_, OwnCopy>::new();
        let has_versions = |record: &Record| !record.versions().is_empty();
        let all = Address::first_of(Kind::Upload);
        for (address, record) in self.own_records(&all, has_versions).await? {
            let Some(id) = UploadId::at(&address) else {
                continue;
            };
            let is_entry = address == id.entry();
            let own = uploads.entry(id).or_default();
            if is_entry {
                own.entry_digest = record.digest(&address);
            } else {
                own.has_permit = true;
            }
        }
        Ok(uploads)
    }

    async fn is_used_here(&self, id: &UploadId) -> Result<bool, PeerError> {
        let replica = self.keyspace.replica();
        let head = Address::head(&id.key);
        let fence = replica.fence(self.view);
        let read = replica
            .records()
            .read(Reader::Background, fence, self.shard, &head);
        let refers_to_it = |record: &Record| record.refers_to(id.number);
        if refers_to_it(&read.await?.record) {
            return Ok(true);
        }
        if replica.env().planted(Bug::CollectPastHistory) {
            return Ok(false);
        }
        let history = Address::of_value_history(&id.key);
        Ok(!self.own_records(&history, refers_to_it).await?.is_empty())
    }

    /// The wanted ones of this node's records that begin with `prefix`, which is no address itself.
    async fn own_records(
        &self,
        prefix: &Address,
        is_wanted: impl Fn(&Record) -> bool,
    ) -> Result<Records, PeerError> {
        let replica = self.keyspace.replica();
        let mut span = Span {
            after: Some(prefix.clone()),
            until: Some(prefix.prefix_end()),
            ..Span::all_of(self.shard)
        };
        let mut records = Records::new();
        while span.after.is_some() {
            let fence = replica.fence(self.view);
            let walker = replica.walker();
            let step = walker
                .records(fence, &span, |_, record| is_wanted(record))
                .await?;
            self.throttle.spend(1 + step.visited).await;
            records.extend(step.items);
            span.after = step.resume;
        }
        Ok(records)
    }
}
