//! A node's one UDP port: its links to its peers, and everyone who dials it.

use std::collections::BTreeMap;
use std::io;
use std::net::SocketAddr;
use std::sync::{Arc, Weak};
use std::time::Duration;

use arc_swap::ArcSwap;
use bytes::Bytes;
use futures_util::future::{BoxFuture, ready};
use parking_lot::Mutex;
use quinn::crypto::rustls::HandshakeData;
use quinn::{AsyncUdpSocket, Connection, Endpoint, Incoming};
use tokio::runtime::Handle;
use tokio::sync::{OwnedSemaphorePermit, Semaphore};
use tokio::time::timeout;

use super::callers::Callers;
use super::link::Link;
use super::peer::{self, Greeting};
use crate::quic::dial::{self, DIAL_TIMEOUT};
use crate::quic::endpoint::PEER_ALPN;
use crate::quic::node_endpoint::{NodeEndpoint, NodeTls, PublicCertificate};
use crate::quic::tls::SetupError;
use crate::quic::{Frame, NetError, Secrets, Style, session};
use crate::ring::NodeId;
use crate::transport::{Call, Inbox, Network, Reply, Target};

/// The most incoming handshakes under way at once.
const MAX_HANDSHAKES: usize = 1024;
/// The most client connections. Peers are not counted, so clients cannot crowd them out.
const MAX_CLIENTS: usize = 16_384;

/// The [`Network`] of a real node.
pub struct QuicNetwork {
    /// For the tasks that the methods of [`Network`] spawn, since those take `&self`.
    this: Weak<Self>,
    address: SocketAddr,
    /// Random for each start of the process, so that peers notice a restart.
    run: u64,
    runtime: Handle,
    socket: Weak<dyn AsyncUdpSocket>,
    /// Read for every call, without a lock. It is replaced only while `endpoint` is locked.
    routes: ArcSwap<Routes>,
    /// `None` once closed.
    endpoint: Mutex<Option<Endpoint>>,
    client_slots: Arc<Semaphore>,
    public: Option<Arc<PublicCertificate>>,
    callers: Callers,
}

#[derive(Debug, thiserror::Error)]
pub enum BindError {
    #[error("cannot listen for QUIC on {0}: the UDP port is already in use")]
    InUse(SocketAddr),
    #[error("cannot listen for QUIC on {0}: {1}")]
    Other(SocketAddr, io::Error),
}

/// Serves a client's connection, given the ALPN name of its protocol.
pub type ClientServer = dyn Fn(&[u8], Connection) -> BoxFuture<'static, ()> + Send + Sync;

/// Where calls go, both incoming and outgoing.
#[derive(Clone, Default)]
struct Routes {
    /// Answers peers.
    inbox: Option<Arc<dyn Inbox>>,
    /// Answers clients.
    clients: Option<Arc<ClientServer>>,
    /// The last link to a target takes new calls. Any before it are finishing theirs.
    links: BTreeMap<Target, Vec<Arc<Link>>>,
}

impl Routes {
    fn all_links(&self) -> impl Iterator<Item = &Arc<Link>> {
        self.links.values().flatten()
    }
}

impl QuicNetwork {
    /// Must be called within a tokio runtime, on which the network then runs until it is closed.
    #[expect(clippy::disallowed_methods, reason = "QUIC lies outside the simulator")]
    pub fn bind(
        address: SocketAddr,
        secrets: &Secrets,
        public: Option<Arc<PublicCertificate>>,
    ) -> Result<Arc<Self>, BindError> {
        let failed = |error: io::Error| match error.kind() {
            io::ErrorKind::AddrInUse => BindError::InUse(address),
            _ => BindError::Other(address, error),
        };
        let NodeEndpoint { endpoint, socket } =
            NodeEndpoint::bind(address, secrets, public.clone()).map_err(failed)?;
        let address = endpoint.local_addr().map_err(failed)?;
        Ok(Arc::new_cyclic(|this| Self {
            this: this.clone(),
            address,
            run: rand::random(),
            runtime: Handle::current(),
            socket,
            routes: ArcSwap::default(),
            endpoint: Mutex::new(Some(endpoint)),
            client_slots: Arc::new(Semaphore::new(MAX_CLIENTS)),
            public,
            callers: Callers::default(),
        }))
    }

    pub fn local_addr(&self) -> SocketAddr {
        self.address
    }

    /// Until this is called, clients are turned away.
    pub fn serve_clients(&self, server: Arc<ClientServer>) {
        self.update_routes(|routes, _| routes.clients = Some(server));
    }

    /// It applies to the handshakes from now on.
    pub fn use_secrets(&self, secrets: &Secrets) -> Result<(), SetupError> {
        let tls = NodeTls::new(secrets, self.public.clone())?;
        if let Some(endpoint) = &mut *self.endpoint.lock() {
            endpoint.set_server_config(Some(tls.server));
            endpoint.set_default_client_config(tls.client);
        }
        self.callers.judge_by(tls.peer_verifier);
        Ok(())
    }

    /// Has new calls make new connections. The old ones close once their calls are answered.
    pub fn redial(&self) {
        self.routes
            .load()
            .all_links()
            .for_each(|link| link.retire());
    }

    /// Ends the connections with peers that were made under a secret which is no longer trusted.
    pub async fn drop_distrusted_peers(&self) {
        self.redial();
        self.callers.drop_distrusted().await;
    }

    /// Tells everyone who is connected, lets go of the inbox, and frees the port.
    pub async fn close(&self) {
        // A close discards what has not left yet, such as last replies and SWIM's farewell.
        tokio::time::sleep(Duration::from_millis(20)).await;
        self.abort();
        // quinn's tasks drop the socket when their last connection has drained.
        let freed = async {
            while self.socket.strong_count() > 0 {
                tokio::time::sleep(Duration::from_millis(5)).await;
            }
        };
        let _ = timeout(DIAL_TIMEOUT, freed).await;
    }

    /// Closes the network without waiting for anything.
    pub fn abort(&self) {
        let Some(endpoint) = self.endpoint.lock().take() else {
            return;
        };
        endpoint.close(0u8.into(), b"the node is stopping");
        for link in self.routes.swap(Arc::default()).all_links() {
            link.close(stopped());
        }
    }

    /// Changes a copy of the routes, and publishes it. Returns `None`, and changes nothing, once
    /// the network is closed.
    fn update_routes<T>(&self, change: impl FnOnce(&mut Routes, &Endpoint) -> T) -> Option<T> {
        let endpoint = self.endpoint.lock();
        let mut routes = Routes::clone(&self.routes.load());
        let result = change(&mut routes, endpoint.as_ref()?);
        self.routes.store(Arc::new(routes));
        Some(result)
    }

    /// The link for new calls to a target, which is dialed if there is none. `None` if the network
    /// is not listening.
    fn link(&self, to: &Target) -> Option<Arc<Link>> {
        let routes = self.routes.load();
        let hello = routes.inbox.as_ref()?.hello();
        let usable =
            |links: &[Arc<Link>]| links.last().filter(|link| link.is_usable(&hello)).cloned();
        if let Some(link) = routes.links.get(to).and_then(|links| usable(links)) {
            return Some(link);
        }

        let network = self.this.upgrade()?;
        self.update_routes(|routes, endpoint| {
            let links = routes.links.entry(to.clone()).or_default();
            // Another thread may have dialed before this one got the lock.
            if let Some(link) = usable(links) {
                return link;
            }
            links.iter().for_each(|old| old.retire());

            let greeting = Greeting {
                hello: hello.clone(),
                run: self.run,
            };
            let link = Arc::new(Link::new(to.clone(), greeting));
            links.push(link.clone());
            self.runtime
                .spawn(network.run_link(link.clone(), endpoint.clone()));
            link
        })
    }

    /// Runs a link to its end, and then forgets it.
    async fn run_link(self: Arc<Self>, link: Arc<Link>, endpoint: Endpoint) {
        let inbox = self.routes.load().inbox.clone();
        if let Some(inbox) = inbox {
            link.run(endpoint, &*inbox).await;
        }
        self.update_routes(|routes, _| {
            routes.links.retain(|_, links| {
                links.retain(|other| !Arc::ptr_eq(other, &link));
                !links.is_empty()
            });
        });
    }

    async fn accept(self: Arc<Self>, endpoint: Endpoint) {
        let handshakes = Arc::new(Semaphore::new(MAX_HANDSHAKES));
        while let Some(incoming) = endpoint.accept().await {
            // Under pressure, only those who can show that their address is real get a handshake.
            if handshakes.available_permits() < MAX_HANDSHAKES / 2
                && !incoming.remote_address_validated()
            {
                let _ = incoming.retry();
            } else if let Ok(permit) = handshakes.clone().try_acquire_owned() {
                tokio::spawn(self.clone().serve_connection(incoming, permit));
            } else {
                incoming.refuse();
            }
        }
    }

    /// Completes a handshake, and serves the peer or client until the connection ends.
    async fn serve_connection(
        self: Arc<Self>,
        incoming: Incoming,
        handshake: OwnedSemaphorePermit,
    ) {
        let Ok(Ok(connection)) = timeout(DIAL_TIMEOUT, incoming).await else {
            return;
        };
        drop(handshake);

        match negotiated_alpn(&connection) {
            Some(alpn) if alpn == PEER_ALPN => self.serve_peer(connection).await,
            Some(alpn) => self.serve_client(&alpn, connection).await,
            None => {}
        }
    }

    async fn serve_peer(&self, connection: Connection) {
        let Some(inbox) = self.routes.load().inbox.clone() else {
            return;
        };
        let tell_links = |peer: &Greeting| {
            for link in self.routes.load().all_links() {
                link.on_incoming_peer(peer);
            }
        };
        if self.callers.admit(&connection) {
            peer::serve(connection.clone(), inbox, self.run, tell_links).await;
            self.callers.forget(&connection);
        }
    }

    async fn serve_client(&self, alpn: &[u8], connection: Connection) {
        let server = self.routes.load().clients.clone();
        match (server, self.client_slots.try_acquire()) {
            (Some(server), Ok(_slot)) => server(alpn, connection).await,
            (None, _) => session::close(&connection, "the node is starting"),
            (_, Err(_)) => session::close(&connection, "the node has too many clients"),
        }
    }
}

impl Network for QuicNetwork {
    fn listen(&self, inbox: Arc<dyn Inbox>) {
        let endpoint = self.update_routes(|routes, endpoint| {
            routes.inbox = Some(inbox);
            endpoint.clone()
        });
        if let Some((network, endpoint)) = self.this.upgrade().zip(endpoint) {
            self.runtime.spawn(network.accept(endpoint));
        }
    }

    fn call(&self, to: &Target, call: &Call) -> BoxFuture<'static, Result<Reply, NetError>> {
        let frame = Frame::new(call, Style::Positional).map_err(NetError::NotSent);
        match frame.and_then(|frame| self.link(to).ok_or_else(stopped)?.call(frame)) {
            Ok(reply) => Box::pin(reply),
            Err(error) => Box::pin(ready(Err(error))),
        }
    }

    fn datagram(&self, to: &Target, bytes: Bytes) {
        if let Some(link) = self.link(to) {
            link.datagram(bytes);
        }
    }

    fn disconnect(&self, node: NodeId) {
        for link in self.routes.load().all_links() {
            link.close_if_to(node);
        }
    }

    fn round_trip(&self, to: &Target) -> Option<Duration> {
        self.routes.load().links.get(to)?.last()?.round_trip()
    }

    fn resolve(&self, address: &str) -> BoxFuture<'static, Result<Vec<Arc<str>>, NetError>> {
        let address = address.to_owned();
        let local = self.address;
        Box::pin(async move {
            let mut found = dial::resolve(&address).await?;
            found.retain(|to| to.is_ipv4() || local.is_ipv6());
            if found.is_empty() {
                return Err(NetError::NotSent(format!(
                    "{address} is IPv6, but this node listens on IPv4"
                )));
            }
            Ok(found.iter().map(|to| to.to_string().into()).collect())
        })
    }
}

fn negotiated_alpn(connection: &Connection) -> Option<Vec<u8>> {
    let handshake = connection
        .handshake_data()?
        .downcast::<HandshakeData>()
        .ok()?;
    handshake.protocol
}

fn stopped() -> NetError {
    NetError::NotSent("this node is not running".into())
}
