//! This node's identity and its copy of the cluster config.
//!
//! Nobody broadcasts a config. Every call and reply names its sender's edition, and whoever is
//! behind fetches the newer one. Any config that a node holds has been decided, so it can be taken
//! from anyone.

use std::sync::{Arc, OnceLock, Weak};
use std::time::Duration;

use arc_swap::ArcSwapOption;
use parking_lot::Mutex;

use super::View;
use super::formation::BootstrapVote;
use super::paxos::Vote;
use crate::config::{ClusterConfig, MemberState};
use crate::env::{Env, Mark, Notifier};
use crate::ring::NodeId;
use crate::storage::{DiskError, Store};
use crate::transport::{
    BootId, ConfigVersion, Hello, Network, PeerError, PeerRequest, PeerResponse, Target,
};
use crate::{Code, Error};

const IDENTITY: &str = "identity";
const SEEDS: &str = "seeds";
const FETCH_WAIT: Duration = Duration::from_secs(1);

/// Is told of a config just before anyone can act on it. What it stages is committed with the config.
pub trait Observer: Send + Sync + 'static {
    fn adopting(&self, old: Option<&ClusterConfig>, new: &ClusterConfig);
}

/// The first config without this node.
#[derive(Clone)]
pub struct Departure {
    pub config: Arc<ClusterConfig>,
    pub name: String,
    /// It was leaving, and was not declared gone.
    pub as_asked: bool,
}

pub struct Cluster {
    pub env: Env,
    pub me: NodeId,
    pub boot: BootId,
    /// Where peers reach this node.
    pub address: Arc<str>,
    /// Rings when the config changes, when a peer is back, and when repair has news.
    pub notifier: Notifier,
    pub(super) store: Arc<Store>,
    pub(super) network: Arc<dyn Network>,
    pub(super) vote: Mutex<Vote>,
    pub(super) proposing: tokio::sync::Mutex<()>,
    pub(super) bootstrap_vote: Mutex<BootstrapVote>,
    /// Why the last attempt to join failed.
    pub(super) setback: Mutex<Option<String>>,
    /// A node that has shown a newer edition, and a bell for the task that fetches it.
    pub(super) ahead: (Mutex<Option<Target>>, Notifier),
    seeds: Mutex<Vec<String>>,
    view: ArcSwapOption<View>,
    /// Its lock is held while the view is replaced.
    departure: Mutex<Option<Departure>>,
    observer: OnceLock<Weak<dyn Observer>>,
}

impl Cluster {
    /// The name of the note that holds the config.
    pub const CONFIG: &str = "document";

    /// Resumes from the store, or draws an identity for an empty one.
    pub async fn open(
        env: Env,
        store: Arc<Store>,
        network: Arc<dyn Network>,
        address: Arc<str>,
        seeds: Vec<String>,
    ) -> Result<Arc<Self>, DiskError> {
        let me = store.metadata(IDENTITY)?.unwrap_or_else(|| {
            let me = NodeId(env.random());
            store.set_metadata(IDENTITY, &me);
            me
        });
        store.sync_metadata().await?;
        let view = store
            .metadata(Self::CONFIG)?
            .map(|config| Arc::new(View::new(me, config, None)));
        let seeds = if seeds.is_empty() {
            store.metadata(SEEDS)?.unwrap_or_default()
        } else {
            seeds
        };
        Ok(Arc::new(Self {
            me,
            boot: BootId(env.random()),
            address,
            notifier: Notifier::default(),
            vote: Mutex::new(Vote::load(&env, &store)?),
            proposing: tokio::sync::Mutex::default(),
            bootstrap_vote: Mutex::default(),
            setback: Mutex::default(),
            ahead: Default::default(),
            seeds: Mutex::new(seeds),
            view: ArcSwapOption::new(view),
            departure: Mutex::default(),
            observer: OnceLock::new(),
            env,
            store,
            network,
        }))
    }

    pub fn observe(&self, observer: Weak<dyn Observer>) {
        let _ = self.observer.set(observer);
    }

    /// `None` while this node is not a member.
    pub fn view(&self) -> Option<Arc<View>> {
        self.view.load_full()
    }

    /// The view, or why there is none.
    pub fn member(&self) -> Result<Arc<View>, Error> {
        self.view().ok_or_else(|| {
            let detail = match (self.departure().is_some(), &*self.setback.lock()) {
                (true, _) => "this node is no longer a member of its cluster".to_owned(),
                (false, Some(setback)) => {
                    format!("this node is waiting to join a cluster: {setback}")
                }
                (false, None) => "this node is waiting to join a cluster".to_owned(),
            };
            Error::new(Code::NotMember, detail)
        })
    }

    pub fn departure(&self) -> Option<Departure> {
        self.departure.lock().clone()
    }

    pub fn config_version(&self) -> ConfigVersion {
        self.view
            .load()
            .as_ref()
            .map(|view| view.config_version)
            .unwrap_or_default()
    }

    pub fn hello(&self) -> Hello {
        let cluster = self.view.load().as_ref().map(|view| view.cluster);
        Hello {
            cluster,
            node: self.me,
            address: self.address.clone(),
        }
    }

    pub fn seeds(&self) -> Vec<String> {
        self.seeds.lock().clone()
    }

    /// Becomes a member.
    pub async fn enter(&self, config: Arc<ClusterConfig>) -> Result<(), DiskError> {
        let departure = self.departure.lock();
        self.install(None, config);
        drop(departure);
        self.store.sync_metadata().await
    }

    /// Takes a decided config, unless it is old news.
    pub fn adopt(&self, config: Arc<ClusterConfig>) {
        let mut departure = self.departure.lock();
        let Some(old) = self
            .view()
            .filter(|old| old.cluster == config.cluster && old.epoch < config.epoch)
        else {
            return;
        };
        if config.is_present(self.me) {
            return self.install(Some(&old), config);
        }
        // This is not stored. If the node is started again, it learns the same from its peers.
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
        self.store.together(|| {
            if let Some(observer) = self.observer.get().and_then(Weak::upgrade) {
                observer.adopting(old.map(|view| &*view.config), &config);
            }
            self.store.set_metadata(Self::CONFIG, &config);
        });
        let (epoch, members, settled) = (config.epoch, config.members.len(), config.is_settled());
        tracing::info!(epoch, members, settled, "the cluster has a new epoch");
        self.view
            .store(Some(Arc::new(View::new(self.me, config, old))));
        self.notifier.notify();
    }

    /// Steps out of a cluster of one, in memory only, so as to talk to another cluster.
    pub fn step_out(&self) -> Result<Arc<View>, Error> {
        let _departure = self.departure.lock();
        let alone = self.view().filter(|view| view.members.len() == 1);
        let view = alone.ok_or_else(|| {
            Error::new(Code::Refused, "only a cluster of one node can join another")
        })?;
        self.view.store(None);
        Ok(view)
    }

    /// Undoes [`Cluster::step_out`].
    pub fn step_back(&self, view: Arc<View>) {
        self.view.store(Some(view));
        self.notifier.notify();
    }

    /// Makes [`Cluster::step_out`] final: from now on this is an empty node that joins by `seeds`.
    pub fn forget(&self, seeds: Vec<String>) {
        self.store.set_metadata(SEEDS, &seeds);
        self.store.remove_metadata(Self::CONFIG);
        self.vote.lock().clear(&self.store);
        *self.seeds.lock() = seeds;
    }

    /// Notes a call, and says whether to serve it. Unless `in_passing`, a newer config is fetched first.
    pub async fn receive(
        &self,
        from: &Hello,
        config_version: ConfigVersion,
        in_passing: bool,
    ) -> Result<Arc<View>, PeerError> {
        let mut view = self.view().ok_or(PeerError::Behind)?;
        if config_version.epoch > view.epoch {
            let caller = Target {
                node: Some(from.node),
                address: from.address.clone(),
            };
            if in_passing {
                self.fetch_soon(caller);
            } else {
                self.fetch(&caller).await;
                view = self
                    .view()
                    .filter(|view| view.epoch >= config_version.epoch)
                    .ok_or(PeerError::Behind)?;
            }
        }
        let link = view.link(from.node).ok_or(PeerError::UnknownCaller)?;
        if config_version.epoch == view.epoch && config_version != view.config_version {
            let (epoch, peer) = (view.epoch, view.name_of(from.node));
            tracing::error!(
                epoch,
                peer,
                "two documents have one epoch; a voter's disk was restored from a copy"
            );
            return Err(PeerError::Forked);
        }
        link.called_from(&from.address);
        Ok(view)
    }

    /// Makes sure that this node's config is no older than the peer's, if the peer answers.
    pub async fn catch_up(&self, view: &View, peer: NodeId) {
        if let Some(address) = view.address_of(peer).filter(|_| peer != self.me) {
            self.fetch(&Target {
                node: Some(peer),
                address,
            })
            .await;
        }
    }

    pub(super) fn fetch_soon(&self, from: Target) {
        *self.ahead.0.lock() = Some(from);
        self.ahead.1.notify();
    }

    pub(super) async fn fetch(&self, from: &Target) {
        // Boxed, so that the futures of the requests that seldom need this stay small.
        if let Ok(PeerResponse::Config(config)) =
            Box::pin(self.ask_at(from, PeerRequest::GetConfig, FETCH_WAIT)).await
        {
            self.env.mark(Mark::ConfigFetched);
            self.adopt(config);
        }
    }
}
