//! The waiters of this node, and the task that keeps their alarms alive and sends the wakes for those of others.

use std::collections::BTreeMap;
use std::sync::Arc;
use std::time::Duration;

use futures_util::future::join_all;
use parking_lot::Mutex;
use tokio::sync::Notify;
use tokio::time::timeout_at;

use crate::cluster::View;
use crate::config::Shard;
use crate::coordinator::Coordinator;
use crate::env::{Bug, InFlight, Mark};
use crate::ring::NodeId;
use crate::transport::{KeyHash, PeerRequest, PeerResponse, WaitRequest, WaitResponse};
use crate::{Code, Error};

const RENEW_INTERVAL: Duration = Duration::from_secs(1);
const CALL_TIMEOUT: Duration = Duration::from_secs(1);
/// The most keys that this node's waiters wait for, counted once for each.
const MAX_AWAITED_KEYS: usize = 1 << 17;

#[derive(Default)]
pub struct Waiters(Mutex<State>);

#[derive(Default)]
struct State {
    /// What wakes each waiter, by its number.
    bells: BTreeMap<u64, Arc<Notify>>,
    awaited_keys: usize,
    /// This node's registration at each replica where a waiter has been armed.
    registrations: BTreeMap<NodeId, u64>,
    is_closed: bool,
}

impl Waiters {
    /// Ends every wait with an error, for a node that stops.
    pub fn close(&self) {
        self.0.lock().is_closed = true;
        self.wake_all();
    }

    pub fn count(&self) -> usize {
        self.0.lock().bells.len()
    }

    pub(in crate::coordinator) fn check_open(&self) -> Result<(), Error> {
        if self.0.lock().is_closed {
            return Err(InFlight::refusal());
        }
        Ok(())
    }

    pub(in crate::coordinator) fn add(
        &self,
        number: u64,
        keys: usize,
    ) -> Result<Arc<Notify>, Error> {
        let mut state = self.0.lock();
        if state.awaited_keys + keys > MAX_AWAITED_KEYS {
            let detail = format!("a node's clients wait for at most {MAX_AWAITED_KEYS} keys");
            return Err(Error::new(Code::Overloaded, detail));
        }
        state.awaited_keys += keys;
        Ok(state.bells.entry(number).or_default().clone())
    }

    pub(in crate::coordinator) fn renumber(&self, old: u64, new: u64) {
        let bells = &mut self.0.lock().bells;
        if let Some(bell) = bells.remove(&old) {
            bells.insert(new, bell);
        }
    }

    pub(in crate::coordinator) fn remove(&self, number: u64, keys: usize) {
        let mut state = self.0.lock();
        state.bells.remove(&number);
        state.awaited_keys -= keys;
        if state.bells.is_empty() {
            state.registrations.clear();
        }
    }

    /// Returns those that have gone.
    fn wake(&self, mut numbers: Vec<u64>) -> Vec<u64> {
        let state = self.0.lock();
        let is_gone = |number: &u64| state.bells.get(number).map(|it| it.notify_one()).is_none();
        numbers.retain(is_gone);
        numbers
    }

    fn wake_all(&self) {
        self.0.lock().bells.values().for_each(|it| it.notify_one());
    }
}

impl Coordinator {
    /// Answers a peer, or this node itself.
    pub fn serve_wait(&self, caller: NodeId, request: WaitRequest) -> WaitResponse {
        let alarms = self.replica.records().alarms();
        match request {
            WaitRequest::Arm(alarm) => alarms.arm(self.env(), caller, alarm),
            WaitRequest::Leave(waiter) => {
                alarms.leave(caller, waiter);
                WaitResponse::Gone(Vec::new())
            }
            WaitRequest::Renew => {
                WaitResponse::Registration(alarms.renew(caller, self.env().now()))
            }
            WaitRequest::Wake(waiters) => WaitResponse::Gone(self.waiters.wake(waiters)),
            WaitRequest::Changed(keys) => {
                alarms.wake_waiters_of(keys);
                WaitResponse::Gone(Vec::new())
            }
        }
    }

    /// Has a shard's replicas wake the waiters of keys whose new records they do not have.
    pub async fn announce_changes(&self, view: &View, shard: Shard, keys: Vec<KeyHash>) {
        let replicas = view.replicas(shard).into_iter().flat_map(|it| it.all());
        let announce = |node| self.ask_wait(view, node, WaitRequest::Changed(keys.clone()));
        join_all(replicas.filter(|&it| view.is_alive(it)).map(announce)).await;
    }

    /// `None` if the node does not answer.
    pub(in crate::coordinator) async fn ask_wait(
        &self,
        view: &View,
        node: NodeId,
        request: WaitRequest,
    ) -> Option<WaitResponse> {
        if node == view.me {
            return Some(self.serve_wait(node, request));
        }
        let fence = self.replica.fence(view);
        let request = PeerRequest::Wait(request);
        let asked = self.cluster().ask(view, node, fence, request, CALL_TIMEOUT);
        match asked.await {
            Ok(PeerResponse::Wait(response)) => Some(response),
            _ => None,
        }
    }

    /// Sends the wakes that this node's records cause, and once a second looks after the registrations.
    pub async fn keep_alarms_forever(self: Arc<Self>) {
        let env = self.env();
        let alarms = self.replica.records().alarms();
        let mut next_renewal = env.now();
        let mut ring = None;
        loop {
            if env.now() >= next_renewal {
                alarms.end_stale_registrations(env.now());
                self.renew_registrations(&mut ring);
                next_renewal = env.now() + RENEW_INTERVAL;
            }
            let wakes = timeout_at(next_renewal, alarms.next_wakes()).await;
            for (node, waiters) in wakes.unwrap_or_default() {
                env.spawn(self.clone().send_wakes(node, waiters));
            }
        }
    }

    /// `ring` is the ring epoch and the live peers, as they were last seen. Once they change, a key may have a
    /// replica where its waiters are not armed.
    fn renew_registrations(self: &Arc<Self>, ring: &mut Option<(u64, Vec<NodeId>)>) {
        let Some(view) = self.view() else {
            return self.waiters.wake_all();
        };
        let alive = view.peers().filter(|&peer| view.is_alive(peer));
        let current = Some((view.ring_epoch, alive.collect()));
        if std::mem::replace(ring, current) != *ring {
            self.waiters.wake_all();
        }

        let replicas = Vec::from_iter(self.waiters.0.lock().registrations.keys().copied());
        if replicas.is_empty() {
            return;
        }
        let coordinator = self.clone();
        self.env().spawn(async move {
            let renew = |replica| coordinator.renew_registration(&view, replica);
            join_all(replicas.into_iter().map(renew)).await;
        });
    }

    async fn renew_registration(&self, view: &View, replica: NodeId) {
        let registration = match self.ask_wait(view, replica, WaitRequest::Renew).await {
            Some(WaitResponse::Registration(registration)) => registration,
            _ => None,
        };
        self.note_registration(replica, registration);
    }

    /// If the replica has lost the registration that was known, any waiter may have missed a wake.
    pub(in crate::coordinator) fn note_registration(
        &self,
        replica: NodeId,
        registration: Option<u64>,
    ) {
        let known = match registration {
            Some(registration) => self
                .waiters
                .0
                .lock()
                .registrations
                .insert(replica, registration),
            None => self.waiters.0.lock().registrations.remove(&replica),
        };
        if known.is_some() && known != registration && !self.env().planted(Bug::TrustLostAlarms) {
            self.env().mark(Mark::AlarmsLost);
            self.waiters.wake_all();
        }
    }

    async fn send_wakes(self: Arc<Self>, node: NodeId, waiters: Vec<u64>) {
        let alarms = self.replica.records().alarms();
        let response = match self.view() {
            Some(view) => self.ask_wait(&view, node, WaitRequest::Wake(waiters)).await,
            None => None,
        };
        match response {
            Some(WaitResponse::Gone(gone)) => {
                gone.into_iter().for_each(|it| alarms.leave(node, it))
            }
            _ => alarms.end_registration(node),
        }
    }
}
