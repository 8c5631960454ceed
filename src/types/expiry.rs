//! Frees what has expired, without anyone reading it.
//!
//! A shard's first replica looks for expired versions and deletes them as a client would, so that the
//! tombstones reach every replica and are reaped. It first reads all replicas, and goes by the earliest
//! of their clocks. A touch that some replica took in time is then among what it has read.

use std::cell::Cell;
use std::collections::BTreeMap;
use std::sync::Arc;
use std::time::Duration;

use futures_util::{StreamExt, stream};

use super::{Key, Keyspace, Scope};
use crate::Error;
use crate::cluster::View;
use crate::config::Shard;
use crate::env::{Bug, Mark};
use crate::protocol::{CasOp, CasRequest, Conflicts, History, Quorum, WallTime};
use crate::repair::Throttle;
use crate::transport::{PeerError, Span};
use crate::version::{Address, CausalContext, Edit, Header, Kind, Role, Version};

const PAUSE: Duration = Duration::from_secs(1);
/// For what could not be removed yet.
const RETRY_AFTER: Duration = Duration::from_secs(5);
/// About a tenth of a core.
const LOOKS_PER_SECOND: u64 = 100_000;
const KEYS_AT_ONCE: usize = 32;
/// Time enough for the elements of a large collection.
const TIMEOUT: Duration = Duration::from_secs(60);

pub async fn expire_forever(keyspace: Arc<Keyspace>) {
    let (replica, env) = (
        keyspace.coordinator.replica(),
        keyspace.coordinator.replica().env(),
    );
    let throttle = Throttle::new(env, LOOKS_PER_SECOND);
    // Not by the wall clock, which may be set back meanwhile.
    let mut retries = BTreeMap::new();
    loop {
        env.sleep_about(PAUSE).await;
        for (shard, _) in retries.extract_if(.., |_, due| *due <= env.now()) {
            replica.trees().note_expiry(shard, Some(WallTime(0)));
        }
        replica.memory().expire(env.wall());
        let Some(view) = keyspace.coordinator.view() else {
            continue;
        };
        let own = view.shards().filter(|(_, replicas)| {
            replicas.current.first() == Some(&view.me)
                && replicas.all().all(|replica| view.is_alive(replica))
        });
        for shard in own.map(|(shard, _)| shard).collect::<Vec<_>>() {
            if !replica.trees().begin_expiring(shard, env.wall()) {
                continue;
            }
            match sweep(&keyspace, &view, shard, &throttle).await {
                Ok(true) => {}
                Ok(false) => _ = retries.entry(shard).or_insert(env.now() + RETRY_AFTER),
                Err(_) => replica.trees().note_expiry(shard, Some(WallTime(0))),
            }
        }
    }
}

/// Tells whether all that was due is gone.
async fn sweep(
    keyspace: &Arc<Keyspace>,
    view: &Arc<View>,
    shard: Shard,
    throttle: &Throttle,
) -> Result<bool, PeerError> {
    let (replica, mut span, mut is_done) =
        (keyspace.coordinator.replica(), Span::all_of(shard), true);
    loop {
        let now = replica.env().wall();
        let page = {
            let next = Cell::new(None);
            let page = replica
                .walker()
                .records(replica.fence(view), &span, |_, record| {
                    let later = record
                        .versions()
                        .iter()
                        .filter_map(|v| v.expiry.until)
                        .filter(|&until| until > now);
                    next.set(later.chain(next.get()).min());
                    record.first_expiry().is_some_and(|until| until <= now)
                })?;
            replica.trees().note_expiry(shard, next.get());
            page
        };
        let expire = |(address, _)| async move {
            let mut scope =
                Scope::internal(keyspace, shard.namespace, replica.env().now() + TIMEOUT)?;
            scope.read.quorum = Quorum::All;
            let address: Address = address;
            Key::new(&scope, &address.key())?
                .expire(&address, now)
                .await
        };
        let mut outcomes = stream::iter(page.items.into_iter().map(expire).collect::<Vec<_>>())
            .buffer_unordered(KEYS_AT_ONCE);
        while let Some(outcome) = outcomes.next().await {
            if outcome != Ok(true) {
                replica.env().mark(Mark::ExpiryPutOff);
                is_done = false;
            }
        }
        throttle.spend(page.visited).await;
        span.after = page.resume;
        if span.after.is_none() {
            return Ok(is_done);
        }
    }
}

impl Key<'_> {
    /// Tells whether all that is `due` by this node's clock is gone.
    async fn expire(&self, address: &Address, due: WallTime) -> Result<bool, Error> {
        let mut pages = self.read_range(vec![address.clone()], None, true).await?;
        let now = if self.env().planted(Bug::ExpireByOwnClock) {
            self.now
        } else {
            pages.clock
        };
        let record = pages.take(address);
        let floor = Header::of(&record, now, Conflicts::Siblings).oldest_generation;
        let winner = record
            .versions()
            .iter()
            .rfind(|version| version.role() == Role::Value);
        let takes_losers =
            self.single_winner() && winner.is_some_and(|winner| winner.expiry.is_over(now));
        let is_over = |version: &Version| match version.role() {
            Role::Value => takes_losers || version.expiry.is_over(now),
            Role::List | Role::SortedSet | Role::Proposal => false,
            _ => version.generation() < floor || version.expiry.is_over(now),
        };
        // A step that began in time may still be at work on these, so they go by a step too.
        let is_tree_roots =
            |version: &Version| matches!(version.role(), Role::List | Role::SortedSet);
        if record
            .versions()
            .iter()
            .any(|version| is_tree_roots(version) && version.expiry.is_over(now))
        {
            self.apply(None, CasRequest::new(CasOp::DropExpired(now)), None)
                .await?;
            return Ok(false);
        }
        let mut edits = Vec::new();
        if address.is(Kind::OrphanedTree) {
            self.env().mark(Mark::OrphanedTreeCleared);
            edits = self
                .erase(
                    &Address::prefix(Kind::TreeNode, &address.key()).join(&address.name()),
                    |_| true,
                )
                .await?;
        }
        if floor > 0 {
            self.env().mark(Mark::CollectionExpired);
            for base in [
                self.elements(Role::Map),
                self.elements(Role::Set),
                self.history_of_fields(),
            ] {
                edits.extend(
                    self.erase(&base, |version| version.generation() < floor)
                        .await?,
                );
            }
        }
        let values = || {
            record
                .versions()
                .iter()
                .filter(|version| version.role() == Role::Value)
        };
        let is_emptied = values().next().is_some() && values().all(is_over);
        if is_emptied
            && self.namespace.history != History::Off
            && (address.is(Kind::Head) || address.is(Kind::Field))
        {
            let field = address.is(Kind::Field).then(|| address.name());
            let last = values()
                .filter_map(|version| version.payload.attributes.time)
                .max();
            let is_earlier = |version: &Version| version.payload.attributes.time <= last;
            edits.extend(
                self.erase(&self.history_of(field.as_deref()), is_earlier)
                    .await?,
            );
        }
        if record.versions().iter().any(is_over) {
            self.env().mark(Mark::Expired);
            edits.push(Edit::delete(
                address.clone(),
                CausalContext::of_chosen_only(&record, is_over),
            ));
            self.write(edits, None, &pages.responsive).await?;
        }
        for (kind, role) in [(Kind::Field, Role::Map), (Kind::Member, Role::Set)] {
            if is_emptied && address.is(kind) {
                self.unmark_if_empty(role, address).await?;
            }
        }
        Ok(record
            .versions()
            .iter()
            .all(|version| is_over(version) || !version.expiry.is_over(due)))
    }
}
