//! A node in a real process: the core, with a disk, sockets and listeners.

#![warn(missing_docs)]

use std::net::SocketAddr;
use std::sync::Arc;
use std::time::Duration;

use tokio::net::{TcpListener, lookup_host};
use tokio_util::sync::{CancellationToken, DropGuard};
use tokio_util::task::TaskTracker;

use super::credentials::{Credentials, public_certificate};
use super::embedded::Embedded;
use super::{Core, DEFAULT_ADDRESS, Exit, NodeError, Settings};
use crate::Client;
use crate::api::{self, Access, AnonymousAccess, InFlight, Service, Tls, http, resp, tcp};
use crate::env::{Env, SystemHost};
use crate::storage::DataDir;
use crate::transport::quic::QuicNetwork;

/// How long a stopping node goes on refusing. By then each client has either been refused and turned
/// away, or will ping before its next write, so that none is left with a write of unknown outcome.
const NOTICE: Duration = Duration::from_millis(300);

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
    listeners: Listeners,
    http_addr: Option<SocketAddr>,
    resp_addr: Option<SocketAddr>,
    accept_loops: TaskTracker,
    stop_listeners: CancellationToken,
    /// Ends every task of the node when dropped.
    tasks: DropGuard,
    data: DataDir,
}

/// The ways in other than HTTP's listener. They shut when the node is dropped.
struct Listeners {
    network: Arc<QuicNetwork>,
    in_flight: InFlight,
}

impl Drop for Listeners {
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
        let values = &settings.values;
        let (formation, tuning, cache_bytes) =
            (values.formation()?, values.tuning()?, values.cache_bytes()?);
        let credentials = Credentials::choose(&settings, formation.seeds.is_empty())?;
        let quic = resolve("quic", values.quic.as_deref().unwrap_or(DEFAULT_ADDRESS)).await?;
        Core::check(&values.profile(quic)?, &formation).map_err(NodeError::setting)?;

        let certificate = public_certificate(values)?;
        let (http, resp) = (
            bind("http", &values.http).await?,
            bind("resp", &values.resp).await?,
        );
        let network = QuicNetwork::bind(quic, &credentials.secret, certificate.clone())
            .map_err(NodeError::failed)?;
        let listeners = Listeners {
            network: network.clone(),
            in_flight: InFlight::default(),
        };
        let profile = values.profile(network.local_addr())?;

        let (path, engine) = (values.data_dir().to_owned(), values.engine);
        let data = blocking(move || DataDir::open(path, engine, cache_bytes))
            .await
            .map_err(NodeError::failed)?;
        credentials.store(data.path(), Core::is_member(&*data.disk()))?;

        let stop = CancellationToken::new();
        let (env, tasks) = (
            Env::new(Arc::new(SystemHost::new(stop.clone()))),
            stop.clone().drop_guard(),
        );
        let core = Core::start(
            env,
            data.disk(),
            network.clone(),
            profile,
            formation,
            tuning,
        )
        .await;
        let core = core.map_err(NodeError::failed)?;

        let anonymous = if values.allow_anonymous.unwrap_or(false) {
            AnonymousAccess::Allowed
        } else {
            AnonymousAccess::OnlyOnLoopback
        };
        let access = |listener: SocketAddr| {
            Access::new(
                core.clone(),
                credentials.secret.clone(),
                listener.ip(),
                anonymous,
            )
        };
        let (accept_loops, stop_listeners) = (TaskTracker::new(), stop.child_token());
        let (shares, tls) = (1 + usize::from(resp.is_some()), |protocols| {
            Tls::new(certificate.as_ref(), protocols)
        });
        let http_addr = http.map(|(listener, address)| {
            accept_loops.spawn(http::serve(
                listener,
                shares,
                tls(http::PROTOCOLS),
                access(address),
                stop_listeners.clone(),
            ));
            address
        });
        let resp_addr = resp.map(|(listener, address)| {
            accept_loops.spawn(resp::serve(
                listener,
                shares,
                tls(&[]),
                access(address),
                stop_listeners.clone(),
            ));
            address
        });
        accept_loops.close();
        api::quic::serve(
            &network,
            access(quic),
            http::router(access(quic), stop_listeners.clone()),
            listeners.in_flight.clone(),
        );
        Ok(Self {
            core,
            listeners,
            http_addr,
            resp_addr,
            accept_loops,
            stop_listeners,
            tasks,
            data,
        })
    }

    /// A client that calls this node directly, with no network and no token. Once the node has
    /// stopped, its requests fail unapplied.
    pub fn client(&self) -> Client {
        let (core, in_flight) = (Arc::downgrade(&self.core), self.listeners.in_flight.clone());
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

    /// Where it listens for peers, native clients and HTTP/3.
    pub fn quic_addr(&self) -> SocketAddr {
        self.listeners.network.local_addr()
    }

    /// Waits until the node is a member and has caught up, or fails if it ends before that.
    pub async fn ready(&self) -> Result<(), NodeError> {
        while self.core.ready().is_err() {
            if let Ok(ended) = tokio::time::timeout(Duration::from_millis(20), self.ended()).await {
                return ended.and(Err(NodeError::failed("the node has left its cluster")));
            }
        }
        Ok(())
    }

    /// Waits until the node has left its cluster as asked, or cannot go on. Then [`Node::stop`] it.
    pub async fn ended(&self) -> Result<(), NodeError> {
        match self.core.ended().await {
            Exit::Left => Ok(()),
            Exit::Failed(reason) => Err(NodeError::failed(reason)),
        }
    }

    /// Finishes the requests under way, tells the peers, and frees the ports and the data directory.
    /// The node stays a member, and resumes when it is started again.
    pub async fn stop(self) {
        self.stop_listeners.cancel();
        self.core.turn_away();
        tokio::join!(
            self.accept_loops.wait(),
            self.listeners.in_flight.drain(),
            tokio::time::sleep(NOTICE)
        );
        self.core.drain().await;
        self.listeners.network.close().await;
        drop(self.tasks);
        let data = self.data;
        blocking(move || data.close()).await;
    }
}

/// Prefers IPv4, as the clients of `localhost` do.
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

async fn bind(
    setting: &str,
    address: &Option<String>,
) -> Result<Option<(TcpListener, SocketAddr)>, NodeError> {
    let Some(address) = address else {
        return Ok(None);
    };
    let address = resolve(setting, address).await?;
    let bound = tcp::bind(address).and_then(|listener| {
        listener
            .local_addr()
            .map(|address| Some((listener, address)))
    });
    bound.map_err(|error| {
        NodeError::failed(format!(
            "cannot listen for {} on {address}: {error}",
            setting.to_uppercase()
        ))
    })
}

#[expect(
    clippy::disallowed_methods,
    reason = "the simulator runs `Core`, not this file"
)]
async fn blocking<T: Send + 'static>(work: impl FnOnce() -> T + Send + 'static) -> T {
    tokio::task::spawn_blocking(work)
        .await
        .unwrap_or_else(|error| std::panic::resume_unwind(error.into_panic()))
}
