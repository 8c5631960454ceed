//! The background task that makes markers agree with elements, where a replica has doubts.
//!
//! It deletes the markers and lifetimes that no replica has an element for. After a start, and when the level has
//! risen, it also gives a marker to the elements that release 1 left without one.

use std::sync::Arc;
use std::time::Duration;

use super::key::Key;
use super::keyspace::Keyspace;
use super::scope::Scope;
use crate::cluster::View;
use crate::config::Shard;
use crate::env::Mark;
use crate::protocol::Quorum;
use crate::repair::{BACKGROUND_RECORDS_PER_SECOND, Throttle};
use crate::replica::{Unchecked, UncheckedShards};
use crate::transport::{PeerError, Span};
use crate::version::{Address, Kind, Record, Role};

const INTERVAL: Duration = Duration::from_secs(1);
/// The time for one collection, which may have many tombstones.
const TIMEOUT: Duration = Duration::from_secs(60);

struct Audit<'a> {
    keyspace: &'a Arc<Keyspace>,
    view: Arc<View>,
    shard: Shard,
    throttle: &'a Throttle,
    /// What must be checked again once every replica is up.
    deferred: &'a UncheckedShards,
}

pub async fn audit_markers_forever(keyspace: Arc<Keyspace>) {
    let env = keyspace.env();
    let unchecked = keyspace.replica().collections().unchecked();
    let throttle = Throttle::new(env, BACKGROUND_RECORDS_PER_SECOND);
    let deferred = UncheckedShards::default();
    loop {
        for (shard, doubts) in deferred.take() {
            let is_ready = keyspace.view().is_some_and(|view| are_all_up(&view, shard));
            if is_ready { unchecked } else { &deferred }.note(shard, doubts);
        }
        // The pause lets the writes that caused the doubts finish.
        let due = unchecked.take();
        env.sleep_about(INTERVAL).await;

        for (shard, doubts) in due {
            let Some(view) = keyspace.view().filter(|view| !view.level.is_first()) else {
                unchecked.note(shard, doubts);
                continue;
            };
            let audit = Audit {
                keyspace: &keyspace,
                view,
                shard,
                throttle: &throttle,
                deferred: &deferred,
            };
            if let Some(left) = audit.run(doubts).await {
                unchecked.note(shard, left);
            }
        }
    }
}

impl Audit<'_> {
    /// Returns what is left to check.
    async fn run(&self, doubts: Unchecked) -> Option<Unchecked> {
        // The namespace may have been dropped.
        self.view.replicas(self.shard)?;

        match doubts {
            Unchecked::Everything => match self.mark_elements().await {
                Ok(()) => Some(Unchecked::AllHeads),
                Err(_) => Some(Unchecked::Everything),
            },

            Unchecked::AllHeads => self.check_all_heads().await.err().map(|_| doubts),
            Unchecked::Heads(mut heads) => {
                while let Some(head) = heads.first() {
                    if self.check_head(head).await.is_err() {
                        return Some(Unchecked::Heads(heads));
                    }
                    heads.pop_first();
                }
                None
            }
        }
    }

    async fn mark_elements(&self) -> Result<(), PeerError> {
        let replica = self.keyspace.replica();
        let mut span = Some(Span {
            after: Some(Address::first_of(Kind::Field)),
            until: Some(Address::first_of(Kind::History)),
            ..Span::all_of(self.shard)
        });
        // An element that lasts as long as the one before it has the same marker.
        let mut last_marked = None;
        while let Some(elements) = self.next_chunk(&mut span, Role::Value).await? {
            for (address, record) in elements {
                let collection = (address.collection(), address.key());
                let values = record.with_role(Role::Value);
                let reaches = Vec::from_iter(values.map(|it| (it.generation(), it.expiry.end())));
                let marked = Some((collection, reaches));
                if marked != last_marked {
                    let fence = replica.fence(&self.view);
                    replica
                        .collections()
                        .mark(fence, self.shard, &address)
                        .await?;
                    last_marked = marked;
                }
            }
        }
        Ok(())
    }

    async fn check_all_heads(&self) -> Result<(), PeerError> {
        for role in [Role::Map, Role::Set, Role::Lifetime] {
            let mut span = Some(Span {
                until: Some(Address::first_of(Kind::Field)),
                ..Span::all_of(self.shard)
            });
            while let Some(heads) = self.next_chunk(&mut span, role).await? {
                for (head, _) in heads {
                    self.check_head(&head).await?;
                }
            }
        }
        Ok(())
    }

    /// Most doubts end with this node's own copy.
    async fn check_head(&self, head: &Address) -> Result<(), PeerError> {
        self.throttle.spend(1).await;
        let replica = self.keyspace.replica();
        let fence = replica.fence(&self.view);
        for role in replica
            .collections()
            .bare_markers(fence, self.shard, head)
            .await?
        {
            replica.env().mark(Mark::BareMarkerFound);
            let deadline = replica.env().now() + TIMEOUT;
            let mut scope = Scope::internal(self.keyspace, self.shard.namespace, deadline)?;
            if !are_all_up(&self.view, self.shard) {
                if role.is_marker() {
                    Key::new(&scope, &head.key())?
                        .delete_marker_alone_if_empty(role)
                        .await?;
                } else {
                    self.deferred.note(self.shard, Unchecked::head(head));
                }
                continue;
            }
            scope.set_read_quorum(Quorum::All);
            let key = Key::new(&scope, &head.key())?;
            match role {
                Role::Lifetime => key.delete_lifetime_if_unused().await?,
                _ => key.delete_marker_if_empty(role, None).await?,
            }
        }
        Ok(())
    }

    /// The next records of the span that have a version of `role`, or `None` at its end.
    async fn next_chunk(
        &self,
        span: &mut Option<Span>,
        role: Role,
    ) -> Result<Option<Vec<(Address, Record)>>, PeerError> {
        let Some(rest) = span.take() else {
            return Ok(None);
        };
        let replica = self.keyspace.replica();
        let fence = replica.fence(&self.view);
        let has_role = |_: &Address, record: &Record| record.has_role(role);
        let chunk = replica.walker().records(fence, &rest, has_role).await?;
        self.throttle.spend(chunk.visited).await;
        *span = chunk.resume.map(|last| Span {
            after: Some(last),
            ..rest
        });
        Ok(Some(chunk.items))
    }
}

/// It is also true of a shard that is no more.
fn are_all_up(view: &View, shard: Shard) -> bool {
    view.replicas(shard)
        .is_none_or(|replicas| replicas.all().all(|replica| view.is_alive(replica)))
}
