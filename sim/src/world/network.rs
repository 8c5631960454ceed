//! Connections, calls and datagrams between processes, with the failures that QUIC has.
//!
//! Messages are passed as values and never encoded. A dead process is silent, as over UDP, or is
//! noticed at once, as when its successor resets the connection.

use std::collections::BTreeMap;
use std::sync::Arc;
use std::time::Duration;

use bytes::Bytes;
use futures_util::future::BoxFuture;
use parking_lot::Mutex;
use ringkv::internal::{
    Call, Hello, Inbox, MAX_DATAGRAM, NetError, Network, NodeId, Reply, Target,
};
use tokio::sync::{OnceCell, oneshot};
use tokio::time::{sleep, timeout};
use tokio_util::sync::CancellationToken;

use super::links::Links;
use super::process::Process;
use super::{Journal, Place};
use crate::dice::Dice;
use crate::violation::Promise;

const DIAL_TIMEOUT: Duration = Duration::from_secs(2);
const REDIAL: Duration = Duration::from_millis(250);
const IDLE_TIMEOUT: Duration = Duration::from_secs(10);

pub struct VirtualNetwork {
    pub links: Links,
    journal: Arc<Journal>,
    /// The address that each host name stands for.
    names: Mutex<BTreeMap<String, Arc<str>>>,
    listeners: Mutex<BTreeMap<Arc<str>, Listener>>,
    connections: Mutex<BTreeMap<(Place, Target), Arc<Connection>>>,
    watch: Mutex<Option<Watch>>,
}

/// One process's side of the network.
#[derive(Clone)]
pub struct Endpoint {
    pub network: Arc<VirtualNetwork>,
    pub place: Place,
    pub address: Arc<str>,
    pub process: Process,
}

#[derive(Clone)]
struct Listener {
    place: Place,
    process: Process,
    inbox: Arc<dyn Inbox>,
}

#[derive(Default)]
struct Connection {
    peer: OnceCell<Result<Peer, NetError>>,
    closed: CancellationToken,
}

struct Peer {
    listener: Listener,
    /// The greetings as they were when the connection was made.
    caller: Arc<Hello>,
    callee: Hello,
}

struct Watch {
    call: String,
    seen: oneshot::Sender<(Place, Place)>,
}

impl VirtualNetwork {
    pub fn new(journal: Arc<Journal>, dice: Dice) -> Self {
        let (names, listeners, connections, watch) = Default::default();
        Self {
            links: Links::new(journal.clone(), dice),
            journal,
            names,
            listeners,
            connections,
            watch,
        }
    }

    pub fn set_name(&self, name: String, address: Arc<str>) {
        self.names.lock().insert(name, address);
    }

    /// Resolves to the sender and receiver of the next call of this name, as soon as it is handled.
    pub fn watch_for(&self, call: &str) -> oneshot::Receiver<(Place, Place)> {
        let (seen, sighting) = oneshot::channel();
        *self.watch.lock() = Some(Watch {
            call: call.to_owned(),
            seen,
        });
        sighting
    }

    /// Breaks the machine's connections, in both directions.
    pub fn reset(&self, place: Place) {
        self.close(|from, _, peer| {
            from == place || peer.is_some_and(|peer| peer.listener.place == place)
        });
    }

    /// The machine's process is dead. Its peers are not told.
    pub fn unplug(&self, place: Place) {
        self.listeners
            .lock()
            .retain(|_, listener| listener.place != place);
        self.close(|from, _, _| from == place);
    }

    fn close(&self, doomed: impl Fn(Place, &Target, Option<&Peer>) -> bool) {
        self.connections
            .lock()
            .retain(|(from, target), connection| {
                if doomed(
                    *from,
                    target,
                    connection
                        .peer
                        .get()
                        .and_then(|dialled| dialled.as_ref().ok()),
                ) {
                    connection.closed.cancel();
                }
                !connection.closed.is_cancelled()
            });
    }

    fn listener(&self, address: &str) -> Option<Listener> {
        let names = self.names.lock();
        self.listeners
            .lock()
            .get(names.get(address).map_or(address, |address| address))
            .cloned()
    }
}

impl Endpoint {
    fn hello(&self) -> Option<Hello> {
        self.network
            .listener(&self.address)
            .map(|listener| listener.inbox.hello())
    }

    fn forget(&self, to: Target, connection: &Arc<Connection>) {
        let (mut connections, key) = (self.network.connections.lock(), (self.place, to));
        if connections
            .get(&key)
            .is_some_and(|current| Arc::ptr_eq(current, connection))
        {
            connections.remove(&key);
        }
    }

    async fn dial(&self, to: &Target) -> Result<Peer, NetError> {
        let links = &self.network.links;
        loop {
            if let Some(listener) = self.network.listener(&to.address)
                && links
                    .carry(self.place, listener.place, DIAL_TIMEOUT, || true)
                    .await
                && links
                    .carry(listener.place, self.place, DIAL_TIMEOUT, || true)
                    .await
                && [&self.process, &listener.process]
                    .iter()
                    .all(|end| !end.is_dead() && !end.is_paused())
                && let Some(caller) = self.hello()
            {
                let callee = listener.inbox.hello();
                caller.admits(&callee, to.node)?;
                callee.admits(&caller, None)?;
                return Ok(Peer {
                    listener,
                    caller: Arc::new(caller),
                    callee,
                });
            }
            sleep(REDIAL).await;
        }
    }

    async fn exchange(
        &self,
        connection: &Connection,
        to: &Target,
        call: Call,
    ) -> Result<Reply, NetError> {
        let not_sent = || NetError::NotSent(format!("{} does not answer", to.address));
        let lost = || NetError::Lost(format!("the connection to {} was lost", to.address));
        let dial = || async {
            timeout(DIAL_TIMEOUT, self.dial(to))
                .await
                .unwrap_or_else(|_| Err(not_sent()))
        };
        let peer = connection
            .peer
            .get_or_init(dial)
            .await
            .as_ref()
            .map_err(NetError::clone)?;
        let is_open = || !connection.closed.is_cancelled();
        if !is_open() {
            return Err(not_sent());
        }
        let VirtualNetwork {
            links,
            journal,
            watch,
            ..
        } = &*self.network;
        let (name, place) = (call.name(), peer.listener.place);
        if !links.carry(self.place, place, IDLE_TIMEOUT, is_open).await {
            return Err(lost());
        }
        journal.trace(self.place, place, name.as_bytes());
        if call.is_repeatable() && links.dice.chance(links.weather().duplicate) {
            drop(peer.handle(call.clone(), links.dice.up_to(links.weather().delay)));
        }
        let Ok(reply) = peer.handle(call, Duration::ZERO).await else {
            sleep(links.dice.one_of([Duration::ZERO, IDLE_TIMEOUT])).await;
            return Err(lost());
        };
        if let Some(watch) = watch
            .lock()
            .take_if(|watch| watch.call.eq_ignore_ascii_case(name))
        {
            let _ = watch.seen.send((self.place, place));
        }
        let resends = || is_open() && !peer.listener.process.is_dead();
        if links.carry(place, self.place, IDLE_TIMEOUT, resends).await {
            Ok(reply)
        } else {
            Err(lost())
        }
    }
}

impl Peer {
    fn handle(&self, call: Call, after: Duration) -> oneshot::Receiver<Reply> {
        let (inbox, caller) = (self.listener.inbox.clone(), self.caller.clone());
        let (reply, replied) = oneshot::channel();
        self.listener.process.run(async move {
            if !after.is_zero() {
                sleep(after).await;
            }
            tracing::trace!("from {}: {call:?}", caller.address);
            let answer = inbox.call(caller.clone(), call).await;
            tracing::trace!("to {}: {answer:?}", caller.address);
            let _ = reply.send(answer);
        });
        replied
    }
}

impl Network for Endpoint {
    fn listen(&self, inbox: Arc<dyn Inbox>) {
        let listener = Listener {
            place: self.place,
            process: self.process.clone(),
            inbox,
        };
        self.network
            .listeners
            .lock()
            .insert(self.address.clone(), listener);
    }

    fn call(&self, to: &Target, call: &Call) -> BoxFuture<'static, Result<Reply, NetError>> {
        if self.process.is_dead() {
            return Box::pin(std::future::pending());
        }
        let mut notes = self.network.journal.notes();
        *notes.calls.entry(call.name()).or_default() += 1;
        notes.request_calls += u64::from(call.is_request());
        drop(notes);

        let mut connections = self.network.connections.lock();
        let connection = connections.entry((self.place, to.clone())).or_default();
        if connection.closed.is_cancelled() {
            *connection = Arc::default();
        }
        let (endpoint, connection, to, call) =
            (self.clone(), connection.clone(), to.clone(), call.clone());
        let closed = connection.closed.clone();
        let (outcome, done) = oneshot::channel();
        tokio::spawn(async move {
            let result = endpoint.exchange(&connection, &to, call).await;
            // A failed dial fails all who wait for it, and each of them knows that nothing was sent.
            match &result {
                Ok(_) => {}
                Err(NetError::Lost(_)) => connection.closed.cancel(),
                Err(_) => endpoint.forget(to, &connection),
            }
            let _ = outcome.send(result);
        });
        Box::pin(async move {
            tokio::select! {
                biased;
                Ok(result) = done => result,
                () = closed.cancelled() => Err(NetError::Lost("the connection was closed".into())),
            }
        })
    }

    fn datagram(&self, to: &Target, bytes: Bytes) {
        let VirtualNetwork { links, journal, .. } = &*self.network;
        if bytes.len() > MAX_DATAGRAM {
            return journal.fail(
                Promise::KeepsRunning.broken(format!("a datagram has {} bytes", bytes.len())),
            );
        }
        let (Some(ours), Some(listener)) = (self.hello(), self.network.listener(&to.address))
        else {
            return;
        };
        if self.process.is_dead() || ours.admits(&listener.inbox.hello(), to.node).is_err() {
            return;
        }
        journal.trace(self.place, listener.place, &bytes);
        for _ in 0..1 + u32::from(links.dice.chance(links.weather().duplicate)) {
            let Some(flight) = links.flight(self.place, listener.place) else {
                continue;
            };
            let (inbox, ours, bytes) = (listener.inbox.clone(), ours.clone(), bytes.clone());
            let arrival = sleep(flight);
            listener.process.run(async move {
                arrival.await;
                inbox.datagram(&ours, bytes);
            });
        }
    }

    fn disconnect(&self, node: NodeId) {
        self.network.close(|from, target, peer| {
            let outgoing =
                target.node == Some(node) || peer.is_some_and(|peer| peer.callee.node == node);
            let incoming = peer
                .is_some_and(|peer| peer.listener.place == self.place && peer.caller.node == node);
            from == self.place && outgoing
                || incoming && !self.network.links.is_cut(self.place, from)
        });
    }

    fn resolve(&self, address: &str) -> BoxFuture<'static, Result<Vec<Arc<str>>, NetError>> {
        let address = self
            .network
            .names
            .lock()
            .get(address)
            .cloned()
            .unwrap_or_else(|| address.into());
        Box::pin(std::future::ready(Ok(vec![address])))
    }
}
