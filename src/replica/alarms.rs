//! Who waits for which of this node's records to change. `coordinator::waiting::waiter` has the whole protocol.
//!
//! A change wakes every plain waiter of its key. Of those that wait *in line* for an item it wakes only the first,
//! who passes the turn on when it leaves. All of this is in memory. A node's alarms are kept or dropped together,
//! as its *registration*, so that it can tell by one number whether they are still there.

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
use crate::transport::{Alarm, BootId, KeyHash, WaitResponse};

/// A registration ends when its node has not renewed it for so long.
const REGISTRATION_TIMEOUT: Duration = Duration::from_secs(3);
/// The most keys that have an alarm here, counted once for each waiter.
const MAX_ARMED_KEYS: usize = 1 << 20;

/// A waiter's node, and its number there.
type WaiterName = (NodeId, u64);
/// A waiter's place in a line: when it began.
type Place = (WallTime, WaiterName);

#[derive(Default)]
pub struct Alarms {
    /// False while there is no alarm, so that a write need not take the lock.
    is_in_use: AtomicBool,
    registry: Mutex<Registry>,
    has_wakes: Notify,
}

#[derive(Default)]
struct Registry {
    registrations: BTreeMap<NodeId, Registration>,
    by_key: BTreeMap<KeyHash, KeyWaiters>,
    armed_keys: usize,
    /// What has yet to be sent.
    wakes: BTreeMap<NodeId, Vec<u64>>,
}

struct Registration {
    id: u64,
    boot: BootId,
    renewed: Instant,
    alarms: BTreeMap<u64, Alarm>,
}

#[derive(Default)]
struct KeyWaiters {
    /// Those that have not been woken since they were armed.
    plain: BTreeSet<WaiterName>,
    /// Whether each has been woken since it was armed. Those who pop from lists and from sorted sets are apart.
    lines: [BTreeMap<Place, bool>; 2],
}

impl Alarms {
    pub fn arm(&self, env: &Env, node: NodeId, alarm: Alarm) -> WaitResponse {
        let registry = &mut *self.registry.lock();
        if registry
            .registrations
            .get(&node)
            .is_some_and(|it| it.boot != alarm.boot)
        {
            registry.end_registration(node);
            self.has_wakes.notify_one();
        }
        registry.remove(node, alarm.waiter, false);
        if registry.armed_keys + alarm.keys.len() > MAX_ARMED_KEYS {
            return WaitResponse::Registration(None);
        }
        registry.armed_keys += alarm.keys.len();
        let name = (node, alarm.waiter);
        let mut is_behind = alarm.line.is_some();
        for &key in &alarm.keys {
            let waiting = registry.by_key.entry(key).or_default();
            match alarm.line {
                Some((of, since)) => {
                    let line = waiting.line(of);
                    line.insert((since, name), false);
                    is_behind &= line.keys().next() != Some(&(since, name));
                }
                None => _ = waiting.plain.insert(name),
            }
        }
        let registration = registry
            .registrations
            .entry(node)
            .or_insert_with(|| Registration {
                id: env.random(),
                boot: alarm.boot,
                renewed: env.now(),
                alarms: BTreeMap::new(),
            });
        registration.renewed = env.now();
        registration.alarms.insert(alarm.waiter, alarm);
        self.is_in_use.store(true, SeqCst);
        WaitResponse::Armed {
            registration: registration.id,
            is_behind,
        }
    }

    pub fn leave(&self, node: NodeId, waiter: u64) {
        self.change(|registry| registry.remove(node, waiter, true));
    }

    pub fn renew(&self, node: NodeId, now: Instant) -> Option<u64> {
        let mut registry = self.registry.lock();
        let registration = registry.registrations.get_mut(&node)?;
        registration.renewed = now;
        Some(registration.id)
    }

    /// For a node that may have missed a wake. It finds out when it renews.
    pub fn end_registration(&self, node: NodeId) {
        self.change(|registry| registry.end_registration(node));
    }

    pub fn end_stale_registrations(&self, now: Instant) {
        self.change(|registry| {
            let registrations = registry.registrations.iter();
            let stale = registrations.filter(|(_, it)| now > it.renewed + REGISTRATION_TIMEOUT);
            for node in Vec::from_iter(stale.map(|(&node, _)| node)) {
                registry.end_registration(node);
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
            self.wake_waiters(env, namespace, changes);
        }
    }

    #[inline(never)]
    fn wake_waiters(&self, env: &Env, namespace: NamespaceId, changes: &[Change]) {
        let wakes_waiters = |change: &&Change| {
            change.is_visible()
                && !(change.after.is_tombstone() && env.planted(Bug::SleepThroughDelete))
        };
        let changed = changes.iter().filter(wakes_waiters);
        let mut keys = changed
            .map(|it| KeyHash::of(namespace, &it.address.key()))
            .peekable();
        let feed = keys.peek().map(|_| KeyHash::of_feed(namespace));
        self.wake_waiters_of(keys.chain(feed));
    }

    pub fn wake_waiters_of(&self, keys: impl IntoIterator<Item = KeyHash>) {
        for key in keys {
            self.change(|Registry { by_key, wakes, .. }| {
                let Some(waiting) = by_key.get_mut(&key) else {
                    return;
                };
                for (node, waiter) in std::mem::take(&mut waiting.plain) {
                    wakes.entry(node).or_default().push(waiter);
                }
                for line in &mut waiting.lines {
                    wake_first(line, wakes);
                }
            });
        }
    }

    fn change(&self, change: impl FnOnce(&mut Registry)) {
        let mut registry = self.registry.lock();
        change(&mut registry);
        if registry.armed_keys == 0 {
            self.is_in_use.store(false, SeqCst);
        }
        if !registry.wakes.is_empty() {
            self.has_wakes.notify_one();
        }
    }
}

impl Registry {
    fn end_registration(&mut self, node: NodeId) {
        let alarms = self.registrations.get(&node).map(|it| it.alarms.keys());
        for waiter in Vec::from_iter(alarms.into_iter().flatten().copied()) {
            self.remove(node, waiter, true);
        }
        self.registrations.remove(&node);
        self.wakes.remove(&node);
    }

    fn remove(&mut self, node: NodeId, waiter: u64, passes_turn: bool) {
        let registration = self.registrations.get_mut(&node);
        let Some(alarm) = registration.and_then(|it| it.alarms.remove(&waiter)) else {
            return;
        };
        self.armed_keys -= alarm.keys.len();
        let name = (node, waiter);
        for key in alarm.keys {
            let Some(waiting) = self.by_key.get_mut(&key) else {
                continue;
            };
            waiting.plain.remove(&name);
            if let Some((of, since)) = alarm.line {
                let line = waiting.line(of);
                let place = (since, name);
                let was_first = line.keys().next() == Some(&place);
                line.remove(&place);
                if was_first && passes_turn {
                    wake_first(line, &mut self.wakes);
                }
            }
            if waiting.plain.is_empty() && waiting.lines.iter().all(BTreeMap::is_empty) {
                self.by_key.remove(&key);
            }
        }
    }
}

impl KeyWaiters {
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
