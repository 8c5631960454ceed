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
    Call, Hello, Inbox, MAX_DATAGRAM, NetError, Network, NodeId, Reply, Style, Target,
};
use tokio::sync::{OnceCell, oneshot};
use tokio::time::{sleep, timeout};
use tokio_util::sync::CancellationToken;

use super::links::Links;
use super::process::Process;
use super::{ClusterShape, Journal, MachineId, samples};
use crate::rng::Rng;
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
    connections: Mutex<BTreeMap<(MachineId, Target), Arc<Connection>>>,
    watch: Mutex<Option<Watch>>,
    /// Each call for a client's request holds a clone until it has arrived or is lost.
    requests_under_way: Arc<()>,
}

/// One process's side of the network.
#[derive(Clone)]
pub struct Endpoint {
    pub network: Arc<VirtualNetwork>,
    pub id: MachineId,
    pub address: Arc<str>,
    pub process: Process,
}

/// A process that accepts connections.
#[derive(Clone)]
struct Listener {
    id: MachineId,
    process: Process,
    inbox: Arc<dyn Inbox>,
}

/// One machine's connection to one target. The first call dials it, and the others wait for that.
#[derive(Default)]
struct Connection {
    peer: OnceCell<Result<Peer, NetError>>,
    closed: CancellationToken,
}

/// The far end of a connection that was dialled with success.
struct Peer {
    listener: Listener,
    /// The greetings as they were when the connection was made.
    caller: Arc<Hello>,
    callee: Hello,
}

/// A script's wait for the next call of some name.
struct Watch {
    call: String,
    handled: oneshot::Sender<CallEnds>,
}

/// The two machines of a call.
pub struct CallEnds {
    pub sender: MachineId,
    pub receiver: MachineId,
}

impl VirtualNetwork {
    pub fn new(journal: Arc<Journal>, rng: Rng, shape: &ClusterShape) -> Self {
        Self {
            links: Links::new(journal.clone(), rng, shape),
            journal,
            names: Mutex::default(),
            listeners: Mutex::default(),
            connections: Mutex::default(),
            watch: Mutex::default(),
            requests_under_way: Arc::default(),
        }
    }

    /// Whether a call for a client's request may yet arrive, however long ago its client gave up.
    pub fn carries_requests(&self) -> bool {
        Arc::strong_count(&self.requests_under_way) > 1
    }

    pub fn set_name(&self, name: String, address: Arc<str>) {
        self.names.lock().insert(name, address);
    }

    /// Resolves to the sender and receiver of the next call of this name, as soon as it is handled.
    pub fn watch_for(&self, call: &str) -> oneshot::Receiver<CallEnds> {
        let (handled, ends) = oneshot::channel();
        *self.watch.lock() = Some(Watch {
            call: call.to_owned(),
            handled,
        });
        ends
    }

    /// Breaks the machine's connections, in both directions.
    pub fn reset(&self, id: MachineId) {
        self.close(|from, _, peer| from == id || peer.is_some_and(|peer| peer.listener.id == id));
    }

    /// Takes a dead process off the network. Its peers are not told.
    pub fn unplug(&self, id: MachineId) {
        self.listeners
            .lock()
            .retain(|_, listener| listener.id != id);
        self.close(|from, _, _| from == id);
    }

    /// Closes the connections that `is_doomed` picks by their caller, their target and, if the dial
    /// has succeeded, their peer.
    fn close(&self, is_doomed: impl Fn(MachineId, &Target, Option<&Peer>) -> bool) {
        let mut connections = self.connections.lock();
        connections.retain(|(from, target), connection| {
            let peer = connection.peer.get().and_then(|dial| dial.as_ref().ok());
            if is_doomed(*from, target, peer) {
                connection.closed.cancel();
            }
            !connection.closed.is_cancelled()
        });
    }

    /// Who listens at this address or host name.
    fn listener(&self, address: &str) -> Option<Listener> {
        let names = self.names.lock();
        let address = names.get(address).map_or(address, |resolved| resolved);
        self.listeners.lock().get(address).cloned()
    }
}

impl Endpoint {
    /// This process's greeting, or `None` if it does not listen yet.
    fn hello(&self) -> Option<Hello> {
        self.network
            .listener(&self.address)
            .map(|listener| listener.inbox.hello())
    }

    /// Removes a connection whose dial failed, unless another has taken its place.
    fn forget(&self, to: Target, connection: &Arc<Connection>) {
        let mut connections = self.network.connections.lock();
        let key = (self.id, to);
        if connections
            .get(&key)
            .is_some_and(|current| Arc::ptr_eq(current, connection))
        {
            connections.remove(&key);
        }
    }

    /// Tries until a handshake gets through in both directions, between two running processes.
    async fn dial(&self, to: &Target) -> Result<Peer, NetError> {
        let links = &self.network.links;
        loop {
            if let Some(listener) = self.network.listener(&to.address)
                && links
                    .carry(self.id, listener.id, DIAL_TIMEOUT, || true)
                    .await
                && links
                    .carry(listener.id, self.id, DIAL_TIMEOUT, || true)
                    .await
                && [&self.process, &listener.process]
                    .iter()
                    .all(|end| !end.is_dead() && !end.is_paused())
                && let Some(caller) = self.hello()
            {
                let callee = listener.inbox.hello();
                caller.may_call(&callee, to.node)?;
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

    /// Carries a call to its target, and the reply back.
    async fn exchange(
        &self,
        connection: &Connection,
        to: &Target,
        call: Call,
    ) -> Result<Reply, NetError> {
        let under_way = call
            .is_request()
            .then(|| self.network.requests_under_way.clone());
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

        let name = call.name();
        let id = peer.listener.id;
        if !links.carry(self.id, id, IDLE_TIMEOUT, is_open).await {
            return Err(lost());
        }
        drop(under_way);
        journal.trace(self.id, id, name.as_bytes());
        if call.is_repeatable() && links.rng.chance(links.faults().duplicate) {
            drop(peer.handle(call.clone(), links.rng.up_to(links.faults().delay)));
        }

        let Ok(reply) = peer.handle(call, Duration::ZERO).await else {
            // The peer died. The caller finds out at once, by a reset, or by the idle timeout.
            sleep(links.rng.one_of([Duration::ZERO, IDLE_TIMEOUT])).await;
            return Err(lost());
        };
        if let Some(watch) = watch
            .lock()
            .take_if(|watch| watch.call.eq_ignore_ascii_case(name))
        {
            let _ = watch.handled.send(CallEnds {
                sender: self.id,
                receiver: id,
            });
        }

        let resends = || is_open() && !peer.listener.process.is_dead();
        if links.carry(id, self.id, IDLE_TIMEOUT, resends).await {
            Ok(reply)
        } else {
            Err(lost())
        }
    }
}

impl Peer {
    /// Has the peer's process handle the call, after a delay.
    fn handle(&self, call: Call, after: Duration) -> oneshot::Receiver<Reply> {
        let inbox = self.listener.inbox.clone();
        let caller = self.caller.clone();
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
            id: self.id,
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
        let mut observations = self.network.journal.observations();
        *observations.calls.entry(call.name()).or_default() += 1;
        observations.request_calls += u64::from(call.is_request());
        drop(observations);
        samples::offer("call", call, Style::Positional);

        let mut connections = self.network.connections.lock();
        let connection = connections.entry((self.id, to.clone())).or_default();
        if connection.closed.is_cancelled() {
            *connection = Arc::default();
        }

        // The exchange is no task of the caller's process, so a call that is on its way arrives
        // even if the caller crashes.
        let endpoint = self.clone();
        let connection = connection.clone();
        let to = to.clone();
        let call = call.clone();
        let closed = connection.closed.clone();
        let (outcome, done) = oneshot::channel();
        tokio::spawn(async move {
            let result = endpoint.exchange(&connection, &to, call).await;
            // A failed dial fails all who wait for it, and each of them knows that nothing was
            // sent.
            match &result {
                Ok(reply) => samples::offer("reply", reply, Style::Positional),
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
        if self.process.is_dead() || ours.may_call(&listener.inbox.hello(), to.node).is_err() {
            return;
        }
        journal.trace(self.id, listener.id, &bytes);

        let is_duplicated = links.rng.chance(links.faults().duplicate);
        for _ in 0..1 + u32::from(is_duplicated) {
            let Some(flight) = links.flight(self.id, listener.id) else {
                continue;
            };
            let inbox = listener.inbox.clone();
            let ours = ours.clone();
            let bytes = bytes.clone();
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
            let incoming =
                peer.is_some_and(|peer| peer.listener.id == self.id && peer.caller.node == node);
            // The other end learns that its connection is closed only if a packet can reach it.
            (from == self.id && outgoing) || (incoming && !self.network.links.is_cut(self.id, from))
        });
    }

    fn round_trip(&self, to: &Target) -> Option<Duration> {
        let listener = self.network.listener(&to.address)?;
        Some(2 * self.network.links.distance(self.id, listener.id))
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
