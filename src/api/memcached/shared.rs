//! What all connections of a listener share.

use tokio::sync::{Mutex, Semaphore};

use super::stats::Stats;
use crate::api::Access;
use crate::env::Env;

pub struct Shared {
    pub access: Access,
    pub env: Env,
    pub stats: Stats,
    /// One permit for each byte.
    pub command_budget: Semaphore,
    /// Held while the namespace is created, so that the first requests do not all propose that.
    pub creation: Mutex<()>,
}
