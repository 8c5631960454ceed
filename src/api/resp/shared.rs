//! What the connections of one listener share.

use std::collections::BTreeMap;
use std::sync::{Arc, OnceLock};

use bytes::Bytes;
use quick_cache::sync::Cache;
use tokio::sync::{Mutex, Semaphore};
use tokio::time::Instant;
use xxhash_rust::xxh3::xxh3_64;

use super::clients::Clients;
use super::scan_places::ScanPlaces;
use super::script_threads::ScriptThreads;
use super::wire::MAX_COMMAND;
use crate::api::Access;
use crate::env::Env;

const CACHED_SCRIPTS: usize = 1000;

pub struct Shared {
    pub access: Access,
    pub env: Env,
    /// The scripts that clients have sent, by SHA-1. A client sends one again if it was evicted.
    pub scripts: Cache<String, Bytes>,
    pub script_threads: ScriptThreads,
    pub scan_places: parking_lot::Mutex<ScanPlaces>,
    /// The memory for large commands, one permit for each byte.
    pub command_budget: Arc<Semaphore>,
    pub clients: Clients,
    /// Set by the listener.
    pub max_clients: OnceLock<usize>,
    pub started: Instant,
    /// For `INFO`: the latest count of each numbered database, and when it began.
    pub key_counts: Mutex<BTreeMap<String, (Instant, i64)>>,
    key_locks: [Mutex<()>; 256],
}

impl Shared {
    pub fn new(access: Access, env: Env) -> Arc<Self> {
        Arc::new(Self {
            access,
            script_threads: ScriptThreads::new(env.clone()),
            env,
            scripts: Cache::new(CACHED_SCRIPTS),
            scan_places: parking_lot::Mutex::default(),
            command_budget: Arc::new(Semaphore::new(8 * MAX_COMMAND)),
            clients: Clients::default(),
            max_clients: OnceLock::new(),
            started: Instant::now(),
            key_counts: Mutex::default(),
            key_locks: std::array::from_fn(|_| Mutex::new(())),
        })
    }

    /// Makes the read-modify-write commands on one key take turns, so that few must retry.
    /// Correctness does not depend on it, since each write is conditional.
    pub fn key_lock(&self, key: &[u8]) -> &Mutex<()> {
        &self.key_locks[xxh3_64(key) as usize % self.key_locks.len()]
    }
}
