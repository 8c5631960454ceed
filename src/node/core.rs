//! Wires a node together, over whatever network, disk and clock it is handed.

use std::sync::Arc;
use std::time::Duration;

use bytes::Bytes;
use futures_util::future::{BoxFuture, join};

use super::clocks::Timekeeper;
use super::join::Joiner;
use super::peer_service::PeerService;
use super::router::Router;
use super::startup::{Formation, MemberSettings, Tuning};
use super::waits::new_waiter;
use crate::api::resp::RedisInterpreter;
use crate::api::{Access, Service, memcached, resp};
use crate::cluster::{
    Cluster, SecretKeeper, bid_farewell, finish_abandoned_proposals, keep_own_entry, raise_level,
};
use crate::config::{ClusterConfig, Member};
use crate::coordinator::{Coordinator, Waiter};
use crate::env::{Bug, Env};
use crate::protocol::{DEFAULT_TIMEOUT, Request, Response, Type};
use crate::repair::Repair;
use crate::replica::{Hints, Replica, Sizes};
use crate::storage::{Disk, DiskError, Store, format};
use crate::transport::Network;
use crate::types::{
    Channels, Keyspace, audit_markers_forever, collect_chunks_forever, expire_forever,
    finish_proposals_forever,
};
use crate::{Code, Error};

/// How long a stopping node waits for its last sync.
const DRAIN_TIMEOUT: Duration = Duration::from_secs(5);

/// Why a node has ended by itself.
#[derive(Clone, Debug, PartialEq, Eq)]
pub enum Exit {
    /// It left the cluster as asked, and holds no data.
    Left,
    /// It cannot go on, as when it was removed or its join was refused.
    Failed(String),
}

/// A running node, without its listeners. Clients reach it as a [`Service`].
pub struct Core {
    cluster: Arc<Cluster>,
    store: Arc<Store>,
    joiner: Arc<Joiner>,
    peer_service: Arc<PeerService>,
    router: Router,
    keyspace: Arc<Keyspace>,
    timekeeper: Arc<Timekeeper>,
}

impl Core {
    pub(super) fn set_secret_keeper(&self, keeper: Box<dyn SecretKeeper>) {
        self.cluster.set_secret_keeper(keeper);
    }

    /// Refuses the settings that [`Core::start`] would refuse, without touching anything.
    pub fn check(member: &MemberSettings, formation: &Formation) -> Result<(), Error> {
        member.check()?;
        if formation.transactions && member.release.holds_upgrade {
            let detail = "--transactions needs level 2, so it does not go with --hold-upgrade";
            return Err(Error::new(Code::BadRequest, detail));
        }
        formation.check()
    }

    /// Whether the disk is that of a node which has founded or joined a cluster.
    pub fn is_member(disk: &dyn Disk) -> bool {
        let stored_config = disk.get(&format::metadata_key(Cluster::CONFIG));
        matches!(stored_config, Ok(Some(_)))
    }

    /// Resumes from the disk, founds a cluster, or begins to join one.
    ///
    /// A join goes on in the background, and until the node is admitted requests get `not_member`.
    /// The node runs until `env` stops its tasks.
    pub async fn start(
        env: Env,
        disk: Arc<dyn Disk>,
        network: Arc<dyn Network>,
        member: MemberSettings,
        formation: Formation,
        tuning: Tuning,
    ) -> Result<Arc<Self>, Error> {
        Self::check(&member, &formation)?;

        let store = Store::start(&env, disk);
        let cluster = Cluster::open(
            env.clone(),
            store.clone(),
            network.clone(),
            member.address.as_str().into(),
            formation.seeds.clone(),
            member.release,
        )
        .await?;
        check_stored_name(&cluster, &member)?;
        check_stored_region(&cluster, &member)?;

        let hints = Hints::new(tuning.max_hints, env.now());
        let replica = Replica::open(
            cluster.clone(),
            store.clone(),
            hints,
            tuning.chunk_records,
            Sizes::new(tuning.large_collection),
        )?;
        let coordinator = Coordinator::new(replica.clone());
        let interpreter = Box::new(RedisInterpreter::new(env.clone()));
        let keyspace = Arc::new(Keyspace::new(
            coordinator,
            tuning.forwards_cas,
            tuning.chunking,
            interpreter,
        ));
        let repair = Repair::new(replica.clone(), tuning.transfer_rate);

        let timekeeper = Timekeeper::start(&replica);
        let joiner = Joiner::new(&cluster, &replica, &repair);
        let router = Router::new(
            &cluster,
            &replica,
            &repair,
            &keyspace,
            &joiner,
            &timekeeper,
            &tuning,
        );
        let peer_service = PeerService::new(
            &cluster,
            &replica,
            &repair,
            &keyspace,
            router.insights(),
            &timekeeper,
        );

        peer_service.start(&*network);
        repair.start();
        env.spawn(expire_forever(keyspace.clone()));
        env.spawn(collect_chunks_forever(keyspace.clone()));
        env.spawn(audit_markers_forever(keyspace.clone()));
        env.spawn(finish_proposals_forever(keyspace.clone()));
        env.spawn(keyspace.coordinator().clone().keep_alarms_forever());
        env.spawn(
            keyspace
                .coordinator()
                .replica()
                .clone()
                .trim_change_logs_forever(),
        );
        env.spawn(keyspace.channels().clone().announce_forever());
        env.spawn(keep_own_entry(
            cluster.clone(),
            member.zone.clone(),
            member.weight,
        ));
        env.spawn(finish_abandoned_proposals(cluster.clone()));
        env.spawn(raise_level(cluster.clone()));

        joiner
            .start(member.to_member(cluster.me()), formation)
            .await?;
        Ok(Arc::new(Self {
            cluster,
            store,
            joiner,
            peer_service,
            router,
            keyspace,
            timekeeper,
        }))
    }

    /// A Redis server that runs on this node's clock and randomness.
    pub fn redis_server(&self, access: Access) -> resp::Server {
        resp::Server::new(access, self.cluster.env().clone())
    }

    pub fn memcached_server(&self, access: Access) -> memcached::Server {
        memcached::Server::new(access, self.cluster.env().clone())
    }

    /// Resolves when the node has ended by itself.
    pub async fn ended(&self) -> Exit {
        let mut listener = self.cluster.notifier().listen();
        loop {
            if let Some(exit) = self.exit() {
                return exit;
            }
            listener.wait(Duration::from_secs(60)).await;
        }
    }

    /// Readies the node to close its connections without failing a request at any other.
    ///
    /// `clients_done` resolves once the caller's listeners have finished their own requests.
    pub async fn drain(&self, clients_done: impl Future<Output = ()>) {
        self.keyspace.coordinator().waiters().close();
        if self.cluster.env().planted(Bug::StopWithoutFarewell) {
            clients_done.await;
        } else {
            join(bid_farewell(&self.cluster), clients_done).await;
        }
        self.peer_service.announce_stop();
        let _ = tokio::time::timeout(DRAIN_TIMEOUT, self.store.sync_all()).await;
    }

    /// Why the node has ended, if it has.
    fn exit(&self) -> Option<Exit> {
        if let Some(reason) = self.joiner.refusal() {
            return Some(Exit::Failed(reason.to_owned()));
        }
        if self.cluster.departure()?.as_asked {
            return Some(Exit::Left);
        }
        let advice = "to join again, start it with an empty data directory";
        Some(Exit::Failed(format!(
            "this node was removed from its cluster, or its join was aborted; {advice}"
        )))
    }
}

impl Service for Core {
    fn call(&self, request: Request) -> BoxFuture<'_, Result<Response, Error>> {
        self.router.call(request)
    }

    fn screen_write(&self) -> Result<(), Error> {
        self.router.screen_write()
    }

    fn try_to_learn_time(&self) -> BoxFuture<'_, ()> {
        Box::pin(async { _ = self.timekeeper.try_to_learn_time(DEFAULT_TIMEOUT).await })
    }

    fn waiter<'a>(
        &'a self,
        namespace: &'a str,
        keys: &'a [Bytes],
        pops_from: Option<Type>,
    ) -> BoxFuture<'a, Result<Waiter, Error>> {
        Box::pin(new_waiter(&self.keyspace, namespace, keys, pops_from))
    }

    fn channels(&self) -> Result<Arc<Channels>, Error> {
        Ok(self.keyspace.channels().clone())
    }

    fn ready(&self) -> Result<(), String> {
        self.router.readiness()
    }

    fn config(&self) -> Result<Arc<ClusterConfig>, Error> {
        Ok(self.cluster.member()?.config.clone())
    }
}

/// Refuses to start a member's data directory under another name.
fn check_stored_name(cluster: &Cluster, member: &MemberSettings) -> Result<(), Error> {
    if let Some(view) = cluster.view()
        && let Some(given) = &member.name
    {
        let stored = view.name_of(view.me);
        if stored != *given {
            let detail = format!(
                "the data directory belongs to the node {stored}, so --name cannot be {given}"
            );
            return Err(Error::new(Code::Refused, detail));
        }
    }
    Ok(())
}

fn check_stored_region(cluster: &Cluster, member: &MemberSettings) -> Result<(), Error> {
    if let Some(view) = cluster.view()
        && let Some(given) = &member.region
        && let Some(stored) = view.members.get(&view.me).map(Member::region)
        && stored != given
    {
        let detail = format!(
            "this node is in the region {stored}, so --region cannot be {given}; to move it, have it leave, and join again with an empty data directory"
        );
        return Err(Error::new(Code::Refused, detail));
    }
    Ok(())
}

impl From<DiskError> for Error {
    fn from(error: DiskError) -> Self {
        let code = if error == DiskError::Full {
            Code::DiskFull
        } else {
            Code::Internal
        };
        Self::new(code, error.to_string())
    }
}
