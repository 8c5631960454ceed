//! A node over whatever network, disk and clock it is handed.

use std::sync::atomic::{AtomicBool, Ordering::Relaxed};
use std::sync::{Arc, OnceLock, Weak};
use std::time::Duration;

use super::dispatch::PeerHandler;
use super::overload::Workload;
use super::traffic::Traffic;
use super::window::LargeWriteLimiter;
use super::{Formation, Profile, Tuning};
use crate::cluster::{Cluster, Swim, finish_abandoned_proposals, keep_own_entry, watch_peers};
use crate::coordinator::Coordinator;
use crate::env::Env;
use crate::repair::Repair;
use crate::replica::{Hints, Replica};
use crate::storage::{Disk, DiskError, Store, format};
use crate::transport::Network;
use crate::types::{Keyspace, expire_forever, finish_proposals_forever};
use crate::{Code, Error};

const DRAIN_WAIT: Duration = Duration::from_secs(5);

/// Why a node has ended by itself.
#[derive(Clone, Debug, PartialEq, Eq)]
pub enum Exit {
    /// It left the cluster as asked, and holds no data.
    Left,
    /// It cannot go on, as when it was removed or its join was refused.
    Failed(String),
}

pub struct Core {
    pub(super) this: Weak<Self>,
    pub(super) cluster: Arc<Cluster>,
    pub(super) replica: Arc<Replica>,
    pub(super) keyspace: Arc<Keyspace>,
    pub(super) repair: Arc<Repair>,
    pub(super) swim: OnceLock<Arc<Swim>>,
    /// Why its join was refused.
    pub(super) refusal: OnceLock<String>,
    pub(super) workload: Workload,
    pub(super) window: LargeWriteLimiter,
    pub(super) busy_at: usize,
    pub(super) traffic: Traffic,
    /// It is about to stop, and takes no forwarded request.
    pub(super) is_leaving: AtomicBool,
}

impl Core {
    /// Refuses what [`Core::start`] would, without touching anything.
    pub fn check(profile: &Profile, formation: &Formation) -> Result<(), Error> {
        profile.check().and(formation.check())
    }

    /// Whether the disk is that of a node which has founded or joined a cluster.
    pub fn is_member(disk: &dyn Disk) -> bool {
        matches!(
            disk.get(&format::metadata_key(Cluster::CONFIG)),
            Ok(Some(_))
        )
    }

    /// Resumes from the disk or founds a cluster. A join goes on in the background, and until it
    /// is admitted requests get `not_member`. The node runs until `env` stops its tasks.
    pub async fn start(
        env: Env,
        disk: Arc<dyn Disk>,
        network: Arc<dyn Network>,
        profile: Profile,
        formation: Formation,
        tuning: Tuning,
    ) -> Result<Arc<Self>, Error> {
        Self::check(&profile, &formation)?;
        let (store, address) = (Store::start(&env, disk), profile.address.as_str().into());
        let cluster = Cluster::open(
            env.clone(),
            store.clone(),
            network.clone(),
            address,
            formation.seeds.clone(),
        )
        .await?;
        let stored = cluster.view().map(|view| view.name_of(view.me));
        if let Some((stored, given)) = stored
            .zip(profile.name.as_ref())
            .filter(|(stored, given)| stored != *given)
        {
            let detail = format!(
                "the data directory belongs to the node {stored}, so --name cannot be {given}"
            );
            return Err(Error::new(Code::Refused, detail));
        }
        let replica = Replica::open(
            cluster.clone(),
            store,
            Hints::new(tuning.max_hints),
            tuning.chunk_records,
        )?;
        let core = Arc::new_cyclic(|this| Self {
            this: this.clone(),
            cluster: cluster.clone(),
            keyspace: Arc::new(Keyspace::new(
                Coordinator::new(replica.clone()),
                tuning.forwards_steps,
            )),
            repair: Repair::new(replica.clone(), tuning.transfer_rate),
            replica,
            swim: OnceLock::new(),
            refusal: OnceLock::new(),
            workload: Workload::default(),
            window: LargeWriteLimiter::new(),
            busy_at: tuning.busy_at,
            traffic: Traffic::new(env.now()),
            is_leaving: false.into(),
        });
        network.listen(Arc::new(PeerHandler::new(&core)));
        let _ = core.swim.set(watch_peers(&cluster));
        core.repair.start();
        env.spawn(expire_forever(core.keyspace.clone()));
        env.spawn(finish_proposals_forever(core.keyspace.clone()));
        env.spawn(keep_own_entry(
            cluster.clone(),
            profile.zone.clone(),
            profile.weight,
        ));
        env.spawn(finish_abandoned_proposals(cluster.clone()));

        let member = profile.member(cluster.me());
        match cluster.view() {
            Some(_) => cluster.greet_peers(),
            None if cluster.join_state().seeds().is_empty() => {
                core.found(member, &formation).await?
            }
            None => env.spawn(core.clone().seek(member, formation)),
        }
        Ok(core)
    }

    /// Resolves when the node has ended by itself.
    pub async fn ended(&self) -> Exit {
        let mut notifier = self.cluster.notifier().listen();
        loop {
            match (self.refusal.get(), self.cluster.departure()) {
                (Some(reason), _) => return Exit::Failed(reason.clone()),
                (_, Some(departure)) if departure.as_asked => return Exit::Left,
                (_, Some(_)) => {
                    let advice = "to join again, start it with an empty data directory";
                    return Exit::Failed(format!(
                        "this node was removed from its cluster, or its join was aborted; {advice}"
                    ));
                }
                (None, None) => notifier.wait(Duration::from_secs(60)).await,
            }
        }
    }

    /// From now on peers are told to have their writes minted and proposed elsewhere.
    pub fn turn_away(&self) {
        self.is_leaving.store(true, Relaxed);
    }

    /// Tells the peers that this node is about to stop, and syncs what is pending.
    pub async fn drain(&self) {
        if let Some(swim) = self.swim.get() {
            swim.leave();
        }
        let _ = tokio::time::timeout(DRAIN_WAIT, self.replica.store().sync_all()).await;
    }
}

impl From<DiskError> for Error {
    fn from(error: DiskError) -> Self {
        Self::new(
            if error == DiskError::Full {
                Code::DiskFull
            } else {
                Code::Internal
            },
            error.to_string(),
        )
    }
}
