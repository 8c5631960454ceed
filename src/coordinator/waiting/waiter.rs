//! Waiting for keys to change, at no cost until one does.
//!
//! A waiter goes round a loop: it is *armed* at its keys' replicas, looks at the keys, and sleeps until a replica
//! wakes it. So it cannot sleep through a change. If an armed replica gets the write after the arming, it wakes the
//! waiter, and every replica gets it in the end. If all of them had it before, they are a majority, and the look finds it.
//!
//! A wake or an alarm can be lost. The replica then ends this node's registration, or has none after its restart, and
//! `waiters` notices within a second and wakes everyone. So it does when the ring changes.

use std::collections::{BTreeMap, BTreeSet};
use std::sync::Arc;
use std::time::Duration;

use bytes::Bytes;
use futures_util::stream::FuturesUnordered;
use futures_util::{FutureExt, StreamExt};
use tokio::sync::Notify;
use tokio::time::{Instant, sleep, timeout, timeout_at};

use crate::Error;
use crate::cluster::{OVERDUE, View};
use crate::config::Shard;
use crate::coordinator::Coordinator;
use crate::env::Mark;
use crate::protocol::{NamespaceId, Quorum, Type, WallTime};
use crate::ring::NodeId;
use crate::transport::{Alarm, KeyHash, WaitRequest, WaitResponse};

/// How often a waiter looks, while it cannot count on a wake.
const POLL_INTERVAL: Duration = Duration::from_millis(500);
/// A waiter that has gone holds up the line until a replica learns that. These tries outlast a registration without renewals.
const LEAVE_TRIES: usize = 10;

/// What a waiter waits for.
enum Subject {
    Keys(Vec<(Shard, KeyHash)>),
    /// Any key of a namespace.
    Feed(NamespaceId),
}

/// One client's wait for some keys, which ends when this is dropped.
pub struct Waiter {
    coordinator: Arc<Coordinator>,
    number: u64,
    subject: Subject,
    line: Option<(Type, WallTime)>,
    bell: Arc<Notify>,
    /// The nodes that may have its alarm.
    asked: BTreeSet<NodeId>,
    /// Whether a majority of each key's replicas will wake it.
    is_armed: bool,
    /// Whether all of those have said that another is ahead of it in line.
    is_behind: bool,
}

impl Coordinator {
    /// With `pops_from`, it waits in line with the others who want an item of that type, and is woken only as the first.
    pub fn waiter(
        self: &Arc<Self>,
        namespace: NamespaceId,
        keys: &[Bytes],
        pops_from: Option<Type>,
    ) -> Result<Waiter, Error> {
        let view = self.member()?;
        let place = |key: &Bytes| (view.shard_of(namespace, key), KeyHash::of(namespace, key));
        self.new_waiter(Subject::Keys(keys.iter().map(place).collect()), pops_from)
    }

    /// It is armed at every member.
    pub fn feed_waiter(self: &Arc<Self>, namespace: NamespaceId) -> Result<Waiter, Error> {
        self.new_waiter(Subject::Feed(namespace), None)
    }

    fn new_waiter(
        self: &Arc<Self>,
        subject: Subject,
        pops_from: Option<Type>,
    ) -> Result<Waiter, Error> {
        self.waiters.check_open()?;
        let number = self.env().random();
        Ok(Waiter {
            coordinator: self.clone(),
            number,
            line: pops_from.map(|of| (of, self.env().wall())),
            bell: self.waiters.add(number, subject.key_count())?,
            subject,
            asked: BTreeSet::new(),
            is_armed: false,
            is_behind: false,
        })
    }
}

impl Waiter {
    /// Any change from here on ends the next sleep. The caller must look at its keys in between.
    pub async fn arm(&mut self) {
        // What has rung so far is no news to the look that follows.
        let _ = self.bell.notified().now_or_never();
        self.is_armed = false;
        let Some(view) = self.coordinator.view() else {
            return;
        };
        let alarms = self.alarms(&view);
        self.asked.extend(alarms.keys());
        self.is_armed = self.send_alarms(&view, alarms).await;
        if !self.is_armed {
            self.coordinator.env().mark(Mark::WaiterPolled);
        }
    }

    /// If not, it must leave the items to those who have waited longer. It is woken once they have gone.
    pub fn has_turn(&self) -> bool {
        !(self.is_armed && self.is_behind)
    }

    /// Returns at the next wake, or at `until`. It fails if the node stops.
    pub async fn sleep(&self, until: Option<Instant>) -> Result<(), Error> {
        let env = self.coordinator.env();
        self.coordinator.waiters.check_open()?;
        let poll = (!self.is_armed).then(|| env.now() + env.about(POLL_INTERVAL));
        match until.into_iter().chain(poll).min() {
            Some(until) => _ = timeout_at(until, self.bell.notified()).await,
            None => self.bell.notified().await,
        }
        self.coordinator.waiters.check_open()
    }

    /// For a look that has failed. Those behind it in line get their turn, and its next sleep is short.
    pub fn step_aside(&mut self) {
        self.is_armed = false;
        self.leave();
        // Under the same number, its leaving could arrive after its next alarm, and take that away.
        let number = self.coordinator.env().random();
        self.coordinator.waiters.renumber(self.number, number);
        self.number = number;
    }

    fn leave(&mut self) {
        let asked = std::mem::take(&mut self.asked);
        let number = self.number;
        let coordinator = self.coordinator.clone();
        let Some(view) = coordinator.view().filter(|_| !asked.is_empty()) else {
            return;
        };
        self.coordinator.env().spawn(async move {
            let leave = async |node| {
                for _ in 0..LEAVE_TRIES {
                    if coordinator
                        .ask_wait(&view, node, WaitRequest::Leave(number))
                        .await
                        .is_some()
                    {
                        return;
                    }
                    sleep(POLL_INTERVAL).await;
                }
            };
            futures_util::future::join_all(asked.into_iter().map(leave)).await;
        });
    }

    fn alarms(&self, view: &View) -> BTreeMap<NodeId, Alarm> {
        let mut alarms = BTreeMap::new();
        let mut add = |node, key| {
            if view.is_alive(node) {
                let alarm = alarms.entry(node).or_insert_with(|| Alarm {
                    boot: self.coordinator.cluster().boot_id(),
                    waiter: self.number,
                    keys: Vec::new(),
                    line: self.line,
                });
                alarm.keys.push(key);
            }
        };
        match &self.subject {
            Subject::Keys(keys) => {
                for &(shard, key) in keys {
                    let replicas = view.replicas(shard).into_iter().flat_map(|it| it.all());
                    replicas.for_each(|node| add(node, key));
                }
            }
            Subject::Feed(namespace) => {
                let key = KeyHash::of_feed(*namespace);
                view.present().for_each(|node| add(node, key));
            }
        }
        alarms
    }

    /// Returns whether enough replicas have them. The others are waited for only briefly.
    async fn send_alarms(&mut self, view: &View, alarms: BTreeMap<NodeId, Alarm>) -> bool {
        let coordinator = &self.coordinator;
        let send = |(node, alarm)| async move {
            let response = coordinator.ask_wait(view, node, WaitRequest::Arm(alarm));
            (node, response.await)
        };
        let mut pending = FuturesUnordered::from_iter(alarms.into_iter().map(send));
        let mut armed = BTreeSet::new();
        let mut is_enough = false;
        self.is_behind = true;
        loop {
            let next = if is_enough {
                timeout(OVERDUE, pending.next()).await.ok().flatten()
            } else {
                pending.next().await
            };
            let Some((node, response)) = next else {
                return is_enough;
            };
            if let Some(WaitResponse::Armed {
                registration,
                is_behind,
            }) = response
            {
                coordinator.note_registration(node, Some(registration));
                self.is_behind &= is_behind;
                armed.insert(node);
            }
            is_enough = is_enough || self.subject.has_majorities(view, &armed);
        }
    }
}

impl Subject {
    fn key_count(&self) -> usize {
        match self {
            Self::Keys(keys) => keys.len(),
            Self::Feed(_) => 1,
        }
    }

    fn has_majorities(&self, view: &View, nodes: &BTreeSet<NodeId>) -> bool {
        let is_chosen = |node| nodes.contains(&node);
        match self {
            Self::Keys(keys) => keys.iter().all(|&(shard, _)| {
                let replicas = view.replicas(shard);
                replicas.is_some_and(|it| it.have_quorum(Quorum::Majority, is_chosen))
            }),
            Self::Feed(id) => view
                .namespace(*id)
                .is_some_and(|it| view.has_majorities(it, is_chosen)),
        }
    }
}

impl Drop for Waiter {
    fn drop(&mut self) {
        self.coordinator
            .waiters
            .remove(self.number, self.subject.key_count());
        self.leave();
    }
}
