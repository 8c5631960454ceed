//! A node in a real process: the core, with a disk, sockets and listeners.

#![warn(missing_docs)]

use std::net::SocketAddr;
use std::sync::Arc;
use std::time::Duration;

use tokio::net::{TcpListener, lookup_host};
use tokio_util::sync::{CancellationToken, DropGuard};
use tokio_util::task::TaskTracker;

use super::blocking::blocking;
use super::credentials::{Credentials, public_certificate};
use super::embedded::Embedded;
use super::keyring::Keyring;
use super::{Core, DEFAULT_ADDRESS, Exit, NodeError, RawSettings, Settings};
use crate::Client;
use crate::api::{self, Access, AnonymousAccess, Backlogs, Service, Tls, http, tcp};
use crate::env::{Env, InFlight, SystemHost};
use crate::protocol::DEFAULT_NAMESPACE;
use crate::quic::node_endpoint::PublicCertificate;
use crate::storage::DataDir;
use crate::transport::quic::QuicNetwork;

/// How long a stopping node goes on refusing requests before it closes its connections. By then
/// each client has either been refused and gone elsewhere, or will ping before its next write. So
/// none is left with a write of unknown outcome.
const STOP_NOTICE: Duration = Duration::from_millis(300);
const READY_POLL_INTERVAL: Duration = Duration::from_millis(20);

/// A member of a cluster, running in this process on the current tokio runtime.
///
/// ```
/// # #[tokio::main] async fn main() -> Result<(), Box<dyn std::error::Error>> {
/// # let dir = tempfile::tempdir()?;
/// use ringkv::{Node, Settings};
///
/// let node = Node::start(Settings::new(dir.path()).quic("127.0.0.1:0")).await?;
/// node.ready().await?;
///
/// let client = node.client();
/// client.put("greeting", "hello", None).await?;
/// assert_eq!(client.get("greeting").await?.entries[0].value.bytes, "hello");
///
/// node.stop().await;
/// # Ok(()) }
/// ```
///
/// Dropping it is as safe as a crash. [`Node::stop`] also finishes requests and tells the peers.
pub struct Node {
    core: Arc<Core>,
    endpoints: Endpoints,
    http_addr: Option<SocketAddr>,
    resp_addr: Option<SocketAddr>,
    memcached_addr: Option<SocketAddr>,
    /// The tasks of the TCP listeners.
    accept_loops: TaskTracker,
    stop_listeners: CancellationToken,
    /// Ends every task of the node when dropped.
    tasks: DropGuard,
    data: DataDir,
    certificate: Option<Arc<PublicCertificate>>,
    raw: RawSettings,
}

/// The QUIC endpoint and the embedded clients' way in. Both close when the node is dropped.
struct Endpoints {
    network: Arc<QuicNetwork>,
    /// The requests of QUIC clients and embedded ones.
    in_flight: InFlight,
}

impl Drop for Endpoints {
    fn drop(&mut self) {
        self.in_flight.close();
        self.network.abort();
    }
}

impl Node {
    /// Resumes from the data directory, founds a cluster, or begins to join one.
    ///
    /// Settings are checked and ports are bound before anything is written.
    pub async fn start(settings: Settings) -> Result<Self, NodeError> {
        let raw = &settings.raw;
        let formation = raw.formation()?;
        let tuning = raw.tuning()?;
        let cache_bytes = raw.cache_bytes()?;
        let credentials = Credentials::choose(&settings, &formation)?;
        let quic = resolve("quic", raw.quic.as_deref().unwrap_or(DEFAULT_ADDRESS)).await?;
        Core::check(&raw.member(quic)?, &formation).map_err(NodeError::setting)?;
        let certificate = public_certificate(raw)?
            .map(PublicCertificate::new)
            .map(Arc::new);

        let http = bind("http", raw.http.as_deref()).await?;
        let resp = bind("resp", raw.resp.as_deref()).await?;
        let memcached = bind("memcached", raw.memcached.as_deref()).await?;
        let network = QuicNetwork::bind(quic, &credentials.secrets(), certificate.clone())
            .map_err(NodeError::failed)?;
        let endpoints = Endpoints {
            network: network.clone(),
            in_flight: InFlight::default(),
        };
        // Only the bound address tells which port was picked for port 0.
        let member = raw.member(network.local_addr())?;

        let data = open_data_dir(raw, cache_bytes, &credentials).await?;
        let stop = CancellationToken::new();
        let env = Env::new(Arc::new(SystemHost::new(stop.clone())));
        let tasks = stop.clone().drop_guard();
        let core = Core::start(
            env.clone(),
            data.disk(),
            network.clone(),
            member,
            formation,
            tuning,
        )
        .await
        .map_err(NodeError::failed)?;

        let keyring = Keyring::new(data.path().into(), credentials, network.clone());
        core.set_secret_keeper(Box::new(keyring.clone()));
        env.spawn(keyring.clone().end_graces_forever());
        env.spawn(warn_of_ignored_shape(
            core.clone(),
            raw.partitions,
            raw.replicas,
            raw.transactions,
        ));

        let anonymous = if raw.allow_anonymous.unwrap_or(false) {
            AnonymousAccess::Allowed
        } else {
            AnonymousAccess::OnlyOnLoopback
        };
        let access = |listener: SocketAddr| {
            Access::new(
                core.clone(),
                keyring.admin_secrets(),
                listener.ip(),
                anonymous,
            )
        };
        let accept_loops = TaskTracker::new();
        let stop_listeners = stop.child_token();
        let http_addr = http.as_ref().map(|http| http.address);
        let resp_addr = resp.as_ref().map(|resp| resp.address);
        let memcached_addr = memcached.as_ref().map(|memcached| memcached.address);
        // The TCP listeners get equal shares of the limit on open files.
        let shares = 1 + usize::from(resp.is_some()) + usize::from(memcached.is_some());
        let backlogs = Arc::new(Backlogs::default());
        let listen = |socket, protocols| tcp::Listener {
            socket,
            tls: Tls::new(certificate.as_ref(), protocols),
            backlogs: backlogs.clone(),
            shares,
        };
        if let Some(BoundListener { listener, address }) = http {
            let listener = listen(listener, http::PROTOCOLS);
            accept_loops.spawn(http::serve(
                listener,
                access(address),
                stop_listeners.clone(),
            ));
        }
        if let Some(BoundListener { listener, address }) = resp {
            let server = core.redis_server(access(address));
            accept_loops.spawn(server.listen(listen(listener, &[]), stop_listeners.clone()));
        }
        if let Some(BoundListener { listener, address }) = memcached {
            let server = core.memcached_server(access(address));
            accept_loops.spawn(server.listen(listen(listener, &[]), stop_listeners.clone()));
        }
        accept_loops.close();
        api::quic::serve(
            &network,
            access(quic),
            http::router(access(quic), stop_listeners.clone()),
            endpoints.in_flight.clone(),
            backlogs,
        );

        Ok(Self {
            core,
            endpoints,
            http_addr,
            resp_addr,
            memcached_addr,
            accept_loops,
            stop_listeners,
            tasks,
            data,
            certificate,
            raw: settings.raw,
        })
    }

    /// A client that calls this node directly, with no network and no token. Once the node has
    /// stopped, its requests fail unapplied.
    pub fn client(&self) -> Client {
        let core = Arc::downgrade(&self.core);
        let in_flight = self.endpoints.in_flight.clone();
        Client::local(Arc::new(Embedded { core, in_flight }))
    }

    /// Where it serves HTTP, if it does.
    pub fn http_addr(&self) -> Option<SocketAddr> {
        self.http_addr
    }

    /// Where it serves the Redis protocol, if it does.
    pub fn resp_addr(&self) -> Option<SocketAddr> {
        self.resp_addr
    }

    /// Where it serves Memcached's protocols, if it does.
    pub fn memcached_addr(&self) -> Option<SocketAddr> {
        self.memcached_addr
    }

    /// Where it listens for peers, native clients and HTTP/3.
    pub fn quic_addr(&self) -> SocketAddr {
        self.endpoints.network.local_addr()
    }

    /// Reads the operator's certificate anew. If that fails, the one in use stays.
    pub(crate) fn reload_certificate(&self) {
        match (&self.certificate, public_certificate(&self.raw)) {
            (Some(in_use), Ok(Some(renewed))) => {
                in_use.replace(renewed);
                tracing::info!("reloaded the TLS certificate");
            }
            (_, Err(error)) => {
                tracing::error!("keeping the TLS certificate that is in use: {error}")
            }
            _ => tracing::info!(
                "there is no --tls-cert to reload, and other settings take a restart"
            ),
        }
    }

    /// Waits until the node is a member and has caught up, or fails if it ends before that.
    pub async fn ready(&self) -> Result<(), NodeError> {
        while self.core.ready().is_err() {
            if let Ok(ended) = tokio::time::timeout(READY_POLL_INTERVAL, self.ended()).await {
                return ended.and(Err(NodeError::failed("the node has left its cluster")));
            }
        }
        Ok(())
    }

    /// Waits until the node has left its cluster as asked, or cannot go on. Then [`Node::stop`] it.
    pub async fn ended(&self) -> Result<(), NodeError> {
        match self.core.ended().await {
            Exit::Left => {
                tracing::error!(
                    "this node has left its cluster, and its data directory is of no more use; to join again, start it with an empty one"
                );
                Ok(())
            }
            Exit::Failed(reason) => Err(NodeError::failed(reason)),
        }
    }

    /// Finishes the requests under way, tells the peers, and frees the ports and the data
    /// directory. The node stays a member, and resumes when it is started again.
    pub async fn stop(self) {
        self.stop_listeners.cancel();
        let clients_done = async {
            tokio::join!(
                self.accept_loops.wait(),
                self.endpoints.in_flight.drain(),
                tokio::time::sleep(STOP_NOTICE)
            );
        };
        self.core.drain(clients_done).await;
        self.endpoints.network.close().await;
        drop(self.tasks);
        let data = self.data;
        blocking(move || data.close()).await;
    }
}

/// These flags count only when a cluster is founded.
async fn warn_of_ignored_shape(
    core: Arc<Core>,
    partitions: Option<u32>,
    replicas: Option<u8>,
    transactions: Option<bool>,
) {
    let config = loop {
        match core.config() {
            Ok(config) => break config,
            Err(_) => tokio::time::sleep(READY_POLL_INTERVAL).await,
        }
    };
    for (flag, given, actual) in [
        ("partitions", partitions, config.ring.partitions()),
        (
            "replicas",
            replicas.map(u32::from),
            config.replication_factor() as u32,
        ),
    ] {
        if let Some(given) = given.filter(|&given| given != actual) {
            tracing::warn!("--{flag} {given} is ignored: the cluster has {actual}");
        }
    }
    let default = config.namespaces.get(DEFAULT_NAMESPACE);
    if let Some(given) = transactions.filter(|&it| Some(it) != default.map(|it| it.transactions)) {
        tracing::warn!("--transactions={given} is ignored: the cluster was founded otherwise");
    }
}

/// Opens the data directory, and stores the cluster secret in it.
async fn open_data_dir(
    raw: &RawSettings,
    cache_bytes: u64,
    credentials: &Credentials,
) -> Result<DataDir, NodeError> {
    let path = raw.data_dir().to_owned();
    let engine = raw.engine;
    let data = blocking(move || DataDir::open_staggered(&path, engine, cache_bytes))
        .await
        .map_err(NodeError::failed)?;

    if Core::is_member(&*data.disk()) {
        credentials.check_unchanged(data.path())?;
    }
    credentials.store(data.path())?;
    Ok(data)
}

/// Resolves an address to listen on. It prefers IPv4, as the clients of `localhost` do.
async fn resolve(setting: &str, address: &str) -> Result<SocketAddr, NodeError> {
    let found = lookup_host(address.trim())
        .await
        .ok()
        .and_then(|found| found.min_by_key(SocketAddr::is_ipv6));
    found.ok_or_else(|| {
        NodeError::setting(format!(
            "--{setting} {address:?} is not a HOST:PORT to listen on"
        ))
    })
}

struct BoundListener {
    listener: TcpListener,
    address: SocketAddr,
}

/// Binds the TCP address of a setting, if it was given.
async fn bind(setting: &str, address: Option<&str>) -> Result<Option<BoundListener>, NodeError> {
    let Some(address) = address else {
        return Ok(None);
    };
    let requested = resolve(setting, address).await?;
    let cannot_listen = |error: std::io::Error| {
        let protocol = setting.to_uppercase();
        NodeError::failed(format!(
            "cannot listen for {protocol} on {requested}: {error}"
        ))
    };

    let listener = tcp::bind(requested).map_err(cannot_listen)?;
    let address = listener.local_addr().map_err(cannot_listen)?;
    Ok(Some(BoundListener { listener, address }))
}
