//! A node over whatever network, disk and clock it is handed.

use std::sync::Arc;

use futures_util::future::BoxFuture;

use crate::Error;
use crate::api::{Request, Response, Service};
use crate::env::Env;
use crate::storage::Disk;
use crate::transport::Network;

/// How a node presents itself to its cluster.
#[derive(Clone, Debug)]
pub struct Profile {
    /// `None` keeps the stored name, or for an empty node makes one from its id.
    pub name: Option<String>,
    /// `None` keeps what the cluster knows; a new node has no zone.
    pub zone: Option<String>,
    /// `None` keeps what the cluster knows; a new node weighs 1.
    pub weight: Option<u32>,
    /// Where peers reach it, as `host:port`.
    pub address: String,
}

/// How an empty node comes to be in a cluster. A node with data uses only the seeds.
#[derive(Clone, Debug)]
pub struct Formation {
    /// With no seeds the node founds a cluster of one.
    pub seeds: Vec<String>,
    /// Founds a cluster once this many empty nodes are found among the seeds, and no cluster.
    pub bootstrap_expect: Option<usize>,
    /// The dead member whose partitions to take over.
    pub replace: Option<String>,
    pub partitions: u32,
    pub replicas: u8,
}

/// Bounds that suit most clusters.
#[derive(Clone, Debug)]
pub struct Tuning {
    /// Bytes per second that a node pulls in transfers and repair. More finishes a ring change
    /// sooner, and leaves less for requests.
    pub transfer_rate: u64,
    /// Hints kept in memory. What does not fit is left to anti-entropy, which is slower.
    pub max_hints: usize,
    /// Records in one chunk of a transfer.
    pub chunk_records: usize,
}

impl Default for Tuning {
    fn default() -> Self {
        Self { transfer_rate: 64 << 20, max_hints: 100_000, chunk_records: 512 }
    }
}

/// Why a node has ended by itself.
#[derive(Clone, Debug, PartialEq, Eq)]
pub enum Exit {
    /// It left the cluster as asked, and holds no data.
    Left,
    /// It cannot go on, as when it was removed or its join was refused.
    Failed(String),
}

pub struct Core;

impl Core {
    /// Refuses what [`Core::start`] would, without touching anything.
    pub fn check(_profile: &Profile, _formation: &Formation) -> Result<(), Error> {
        Ok(())
    }

    /// Whether the disk is that of a node which has founded or joined a cluster.
    pub fn is_member(_disk: &dyn Disk) -> bool {
        false
    }

    /// Resumes from the disk or founds a cluster. A join goes on in the background, and until it
    /// is admitted requests get `not_member`. The node runs until `env` stops its tasks.
    pub async fn start(
        _env: Env,
        _disk: Arc<dyn Disk>,
        _network: Arc<dyn Network>,
        _profile: Profile,
        _formation: Formation,
        _tuning: Tuning,
    ) -> Result<Arc<Self>, Error> {
        Err(Error::new(crate::Code::Internal, "not wired yet"))
    }

    /// Resolves when the node has ended by itself.
    pub async fn ended(&self) -> Exit {
        std::future::pending().await
    }

    /// Tells the peers that this node is about to stop, and syncs what is pending.
    pub async fn drain(&self) {}
}

impl Service for Core {
    fn call(&self, _request: Request) -> BoxFuture<'_, Result<Response, Error>> {
        Box::pin(std::future::pending())
    }

    fn ready(&self) -> Result<(), String> {
        Err("not wired yet".into())
    }
}
