//! Who waits for which of this node's records to change. `coordinator::waiter` has the whole protocol.
//!
//! A change wakes every plain waiter of its key. Of those that wait *in line* for an item it wakes only the first,
//! who passes the turn on when it leaves. All of this is in memory. A node's watches are kept or dropped together,
//! as its *session*, so that it can tell by one number whether they are still there.

use std::collections::{BTreeMap, BTreeSet};
use std::sync::atomic::{AtomicBool, Ordering::SeqCst};
use std::time::Duration;

use parking_lot::Mutex;
use tokio::sync::Notify;
use tokio::time::Instant;

use super::change::Change;
use crate::env::{Bug, Env};
use crate::protocol::{NamespaceId, Type, WallTime};
use crate::ring::NodeId;
use crate::transport::{BootId, KeyHash, WaitResponse, Watch};

/// A session ends when its node has not renewed it for so long.
const SESSION_TIMEOUT: Duration = Duration::from_secs(3);
/// The most keys that are watched here, counted once for each waiter.
const MAX_WATCHED_KEYS: usize = 1 << 20;

/// A waiter's node, and its number there.
type WaiterName = (NodeId, u64);
/// A waiter's place in a line: when it began.
type Place = (WallTime, WaiterName);

#[derive(Default)]
pub struct Watches {
    /// False while there is no watch, so that a write need not take the lock.
    is_in_use: AtomicBool,
    registry: Mutex<Registry>,
    has_wakes: Notify,
}

#[derive(Default)]
struct Registry {
    sessions: BTreeMap<NodeId, Session>,
    by_key: BTreeMap<KeyHash, KeyWatchers>,
    watched_keys: usize,
    /// What has yet to be sent.
    wakes: BTreeMap<NodeId, Vec<u64>>,
}

struct Session {
    id: u64,
    boot: BootId,
    renewed: Instant,
    watches: BTreeMap<u64, Watch>,
}

#[derive(Default)]
struct KeyWatchers {
    /// Those that have not been woken since they were armed.
    plain: BTreeSet<WaiterName>,
    /// Whether each has been woken since it was armed. Those who pop from lists and from sorted sets are apart.
    lines: [BTreeMap<Place, bool>; 2],
}

impl Watches {
    pub fn arm(&self, env: &Env, node: NodeId, watch: Watch) -> WaitResponse {
        let registry = &mut *self.registry.lock();
        if registry
            .sessions
            .get(&node)
            .is_some_and(|it| it.boot != watch.boot)
        {
            registry.end_session(node);
            self.has_wakes.notify_one();
        }
        registry.remove(node, watch.waiter, false);
        if registry.watched_keys + watch.keys.len() > MAX_WATCHED_KEYS {
            return WaitResponse::Session(None);
        }
        registry.watched_keys += watch.keys.len();
        let name = (node, watch.waiter);
        let mut is_behind = watch.line.is_some();
        for &key in &watch.keys {
            let watchers = registry.by_key.entry(key).or_default();
            match watch.line {
                Some((of, since)) => {
                    let line = watchers.line(of);
                    line.insert((since, name), false);
                    is_behind &= line.keys().next() != Some(&(since, name));
                }
                None => _ = watchers.plain.insert(name),
            }
        }
        let session = registry.sessions.entry(node).or_insert_with(|| Session {
            id: env.random(),
            boot: watch.boot,
            renewed: env.now(),
            watches: BTreeMap::new(),
        });
        session.renewed = env.now();
        session.watches.insert(watch.waiter, watch);
        self.is_in_use.store(true, SeqCst);
        WaitResponse::Armed {
            session: session.id,
            is_behind,
        }
    }

    pub fn leave(&self, node: NodeId, waiter: u64) {
        self.change(|registry| registry.remove(node, waiter, true));
    }

    pub fn renew(&self, node: NodeId, now: Instant) -> Option<u64> {
        let mut registry = self.registry.lock();
        let session = registry.sessions.get_mut(&node)?;
        session.renewed = now;
        Some(session.id)
    }

    /// For a node that may have missed a wake. It finds out when it renews.
    pub fn end_session(&self, node: NodeId) {
        self.change(|registry| registry.end_session(node));
    }

    pub fn end_stale_sessions(&self, now: Instant) {
        self.change(|registry| {
            let sessions = registry.sessions.iter();
            let stale = sessions.filter(|(_, it)| now > it.renewed + SESSION_TIMEOUT);
            for node in Vec::from_iter(stale.map(|(&node, _)| node)) {
                registry.end_session(node);
            }
        });
    }

    /// Waits for waiters that are to be woken, and returns them by node. It is safe to cancel.
    pub async fn next_wakes(&self) -> BTreeMap<NodeId, Vec<u64>> {
        self.has_wakes.notified().await;
        std::mem::take(&mut self.registry.lock().wakes)
    }

    /// The changes must have been staged, so that whoever is woken can read them.
    #[inline]
    pub(super) fn note(&self, env: &Env, namespace: NamespaceId, changes: &[Change]) {
        if self.is_in_use.load(SeqCst) {
            self.wake_watchers(env, namespace, changes);
        }
    }

    #[inline(never)]
    fn wake_watchers(&self, env: &Env, namespace: NamespaceId, changes: &[Change]) {
        for change in changes.iter().filter(|it| it.is_visible()) {
            if change.after.is_tombstone() && env.planted(Bug::SleepThroughDelete) {
                continue;
            }
            let key = KeyHash::of(namespace, &change.address.key());
            self.change(|Registry { by_key, wakes, .. }| {
                let Some(watchers) = by_key.get_mut(&key) else {
                    return;
                };
                for (node, waiter) in std::mem::take(&mut watchers.plain) {
                    wakes.entry(node).or_default().push(waiter);
                }
                for line in &mut watchers.lines {
                    wake_first(line, wakes);
                }
            });
        }
    }

    fn change(&self, change: impl FnOnce(&mut Registry)) {
        let mut registry = self.registry.lock();
        change(&mut registry);
        if registry.watched_keys == 0 {
            self.is_in_use.store(false, SeqCst);
        }
        if !registry.wakes.is_empty() {
            self.has_wakes.notify_one();
        }
    }
}

impl Registry {
    fn end_session(&mut self, node: NodeId) {
        let watches = self.sessions.get(&node).map(|it| it.watches.keys());
        for waiter in Vec::from_iter(watches.into_iter().flatten().copied()) {
            self.remove(node, waiter, true);
        }
        self.sessions.remove(&node);
        self.wakes.remove(&node);
    }

    fn remove(&mut self, node: NodeId, waiter: u64, passes_turn: bool) {
        let session = self.sessions.get_mut(&node);
        let Some(watch) = session.and_then(|it| it.watches.remove(&waiter)) else {
            return;
        };
        self.watched_keys -= watch.keys.len();
        let name = (node, waiter);
        for key in watch.keys {
            let Some(watchers) = self.by_key.get_mut(&key) else {
                continue;
            };
            watchers.plain.remove(&name);
            if let Some((of, since)) = watch.line {
                let line = watchers.line(of);
                let place = (since, name);
                let was_first = line.keys().next() == Some(&place);
                line.remove(&place);
                if was_first && passes_turn {
                    wake_first(line, &mut self.wakes);
                }
            }
            if watchers.plain.is_empty() && watchers.lines.iter().all(BTreeMap::is_empty) {
                self.by_key.remove(&key);
            }
        }
    }
}

impl KeyWatchers {
    fn line(&mut self, of: Type) -> &mut BTreeMap<Place, bool> {
        &mut self.lines[usize::from(of == Type::SortedSet)]
    }
}

fn wake_first(line: &mut BTreeMap<Place, bool>, wakes: &mut BTreeMap<NodeId, Vec<u64>>) {
    if let Some((&(_, (node, waiter)), is_woken)) = line.iter_mut().next()
        && !std::mem::replace(is_woken, true)
    {
        wakes.entry(node).or_default().push(waiter);
    }
}
