//! This node's identity, and its copy of the cluster config.

use std::sync::{Arc, OnceLock, Weak};

use arc_swap::ArcSwapOption;
use futures_util::future::BoxFuture;
use parking_lot::Mutex;

use super::acceptor::ConfigAcceptor;
use super::join_state::JoinState;
use super::release::Release;
use super::sockets::Sockets;
use super::view::View;
use crate::config::{ClusterConfig, Level, MemberState};
use crate::env::{Env, InFlight, Notifier};
use crate::protocol::Rotation;
use crate::ring::NodeId;
use crate::storage::{DiskError, Store};
use crate::transport::{BootId, ConfigVersion, Hello, Network, RotationStep, Target};
use crate::{Code, Error};

/// Is told of a config just before anyone can act on it. What it stages is committed with the
/// config.
pub trait Observer: Send + Sync + 'static {
    fn adopting(&self, old: Option<&ClusterConfig>, new: &ClusterConfig);
}

/// What holds a node's secrets.
pub trait SecretKeeper: Send + Sync {
    /// A step is on disk when this returns. To repeat one changes nothing.
    fn take_step(&self, step: RotationStep, rotation: Rotation)
    -> BoxFuture<'_, Result<(), Error>>;

    /// Whether a rotation has begun here, and is not finished.
    fn is_rotating(&self) -> bool;
}

/// How this node ceased to be a member.
#[derive(Clone)]
pub struct Departure {
    /// The first config without it.
    pub config: Arc<ClusterConfig>,
    pub name: String,
    /// It left after handing over its data, and was not removed.
    pub as_asked: bool,
}

/// The cluster as this node knows it.
pub struct Cluster {
    env: Env,
    store: Arc<Store>,
    network: Arc<dyn Network>,
    me: NodeId,
    boot_id: BootId,
    address: Arc<str>,
    release: Release,
    view: ArcSwapOption<View>,
    /// Its lock is also held while the view is replaced.
    departure: Mutex<Option<Departure>>,
    observer: OnceLock<Weak<dyn Observer>>,
    /// A simulated node has none.
    secret_keeper: OnceLock<Box<dyn SecretKeeper>>,
    notifier: Notifier,
    acceptor: ConfigAcceptor,
    proposer_turn: tokio::sync::Mutex<()>,
    join_state: JoinState,
    sockets: Sockets,
    newer_config: NewerConfig,
    forwarded: InFlight,
}

/// Tells the task that fetches configs where a newer one was seen.
#[derive(Default)]
pub(super) struct NewerConfig {
    pub holder: Mutex<Option<Target>>,
    pub notifier: Notifier,
}

impl Cluster {
    /// The name of the config among the node's metadata.
    pub const CONFIG: &str = "document";
    /// The name of the node's id among its metadata.
    pub const IDENTITY: &str = "identity";

    /// Resumes from the store, or draws an identity for an empty one.
    pub async fn open(
        env: Env,
        store: Arc<Store>,
        network: Arc<dyn Network>,
        address: Arc<str>,
        seeds: Vec<String>,
        release: Release,
    ) -> Result<Arc<Self>, DiskError> {
        let me = store.metadata(Self::IDENTITY)?.unwrap_or_else(|| {
            let me = NodeId(env.random());
            store.set_metadata(Self::IDENTITY, &me);
            me
        });
        store.sync_metadata().await?;

        let config = store.metadata(Self::CONFIG)?;
        let view = config.map(|config| Arc::new(View::new(me, config, None)));
        Ok(Arc::new(Self {
            me,
            address,
            release,
            join_state: JoinState::open(store.clone(), seeds)?,
            sockets: Sockets::open(store.clone())?,
            boot_id: BootId(env.random()),
            view: ArcSwapOption::new(view),
            departure: Mutex::default(),
            observer: OnceLock::new(),
            secret_keeper: OnceLock::new(),
            notifier: Notifier::default(),
            acceptor: ConfigAcceptor::open(&env, store.clone())?,
            proposer_turn: tokio::sync::Mutex::default(),
            newer_config: NewerConfig::default(),
            forwarded: InFlight::default(),
            env,
            store,
            network,
        }))
    }

    pub fn observe(&self, observer: Weak<dyn Observer>) {
        let _ = self.observer.set(observer);
    }

    pub fn set_secret_keeper(&self, keeper: Box<dyn SecretKeeper>) {
        let _ = self.secret_keeper.set(keeper);
    }

    pub fn secret_keeper(&self) -> Option<&dyn SecretKeeper> {
        self.secret_keeper.get().map(Box::as_ref)
    }

    /// `None` while this node is not a member.
    pub fn view(&self) -> Option<Arc<View>> {
        self.view.load_full()
    }

    /// The view, or why this node is not a member.
    pub fn member(&self) -> Result<Arc<View>, Error> {
        self.view().ok_or_else(|| {
            let detail = if self.departure().is_some() {
                "this node is no longer a member of its cluster".to_owned()
            } else if let Some(reason) = self.join_state.last_failure() {
                format!("this node is waiting to join a cluster: {reason}")
            } else {
                "this node is waiting to join a cluster".to_owned()
            };
            Error::new(Code::NotMember, detail)
        })
    }

    pub fn departure(&self) -> Option<Departure> {
        self.departure.lock().clone()
    }

    pub fn config_version(&self) -> ConfigVersion {
        match &*self.view.load() {
            Some(view) => view.config_version,
            None => ConfigVersion::default(),
        }
    }

    pub fn hello(&self) -> Hello {
        let view = self.view.load();
        Hello {
            cluster: view.as_ref().map(|view| view.cluster),
            node: self.me,
            address: self.address.clone(),
            level: view.as_ref().map_or(Level::FIRST, |view| view.level),
            highest_level: self.release.highest_level,
        }
    }

    /// Becomes a member, with the config that founds the cluster or admits this node.
    pub async fn enter(&self, config: Arc<ClusterConfig>) -> Result<(), DiskError> {
        {
            let _replacing_view = self.departure.lock();
            self.install(None, config);
        }
        self.store.sync_metadata().await
    }

    /// Steps out of a cluster of one, in memory only, so as to talk to another cluster.
    pub fn step_out(&self) -> Result<Arc<View>, Error> {
        let _replacing_view = self.departure.lock();
        let Some(view) = self.view().filter(|view| view.members.len() == 1) else {
            return Err(Error::new(
                Code::Refused,
                "only a cluster of one node can join another",
            ));
        };
        self.view.store(None);
        Ok(view)
    }

    /// Undoes [`Cluster::step_out`].
    pub fn step_back(&self, view: Arc<View>) {
        self.view.store(Some(view));
        self.notifier.notify();
    }

    /// Makes [`Cluster::step_out`] final: from here on this is an empty node that joins by `seeds`.
    pub fn forget(&self, seeds: Vec<String>) {
        self.join_state.replace_seeds(seeds);
        self.store.remove_metadata(Self::CONFIG);
        self.acceptor.clear();
    }

    /// Takes a decided config, unless it is no newer than this node's.
    pub(super) fn adopt(&self, config: Arc<ClusterConfig>) {
        let mut departure = self.departure.lock();
        let Some(old) = self.view() else { return };
        if !config.supersedes(&old) {
            return;
        }
        if old.is_outgrown_by(&config) {
            // What it accepted alone must not pass for a proposal in the cluster's epochs.
            self.acceptor.clear();
        }
        if config.is_present(self.me) {
            return self.install(Some(&old), config);
        }

        // A departure is not stored. If the node is started again, it learns the same from its
        // peers.
        let was_leaving = old
            .members
            .get(&self.me)
            .is_some_and(|me| me.state == MemberState::Leaving);
        let as_asked = was_leaving && !config.members.contains_key(&self.me);
        *departure = Some(Departure {
            config,
            name: old.name_of(self.me),
            as_asked,
        });
        self.view.store(None);
        self.notifier.notify();
    }

    fn install(&self, old: Option<&View>, config: Arc<ClusterConfig>) {
        debug_assert!(
            old.is_none_or(|old| old.epoch < config.epoch || old.is_founder_alone()),
            "the epoch falls only for a restored founder that raised it alone"
        );
        debug_assert!(
            old.is_none_or(|old| {
                let is_forced = old.epoch + ClusterConfig::FORCED_LEAP <= config.epoch;
                old.level <= config.level || old.members.len() == 1 || is_forced
            }),
            "the level falls only by force, or for a restored founder that raised it alone"
        );
        self.store.require_format(config.level);
        self.store.together(|| {
            if let Some(observer) = self.observer.get().and_then(Weak::upgrade) {
                observer.adopting(old.map(|view| &*view.config), &config);
            }
            self.store.set_metadata(Self::CONFIG, &config);
        });
        tracing::info!(
            epoch = config.epoch,
            members = config.members.len(),
            level = %config.level, settled = config.is_settled(),
            "the cluster has a new epoch"
        );
        if old.is_some_and(|old| !old.tokens.is_empty()) && config.tokens.is_empty() {
            tracing::warn!(
                "the last token is revoked, so listeners on loopback or with --allow-anonymous serve anyone again"
            );
        }
        self.view
            .store(Some(Arc::new(View::new(self.me, config, old))));
        self.notifier.notify();
    }
}

/// Accessors.
impl Cluster {
    pub fn env(&self) -> &Env {
        &self.env
    }

    pub fn me(&self) -> NodeId {
        self.me
    }

    pub fn boot_id(&self) -> BootId {
        self.boot_id
    }

    /// Where peers reach this node.
    pub fn address(&self) -> &Arc<str> {
        &self.address
    }

    /// Notifies when the config changes, when a peer is back, and when repair has news.
    pub fn notifier(&self) -> &Notifier {
        &self.notifier
    }

    /// The writes and conditional requests that peers have forwarded to this node. It is closed
    /// while the node stops.
    pub fn forwarded(&self) -> &InFlight {
        &self.forwarded
    }

    pub fn join_state(&self) -> &JoinState {
        &self.join_state
    }

    pub fn sockets(&self) -> &Sockets {
        &self.sockets
    }

    pub fn release(&self) -> Release {
        self.release
    }

    pub(super) fn store(&self) -> &Store {
        &self.store
    }

    pub(super) fn network(&self) -> &Arc<dyn Network> {
        &self.network
    }

    pub(super) fn acceptor(&self) -> &ConfigAcceptor {
        &self.acceptor
    }

    /// Held by whoever proposes from this node, so that its proposals do not outbid each other.
    pub(super) fn proposer_turn(&self) -> &tokio::sync::Mutex<()> {
        &self.proposer_turn
    }

    pub(super) fn newer_config(&self) -> &NewerConfig {
        &self.newer_config
    }
}
