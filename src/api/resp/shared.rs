//! What the connections of one listener share.

use std::sync::Arc;
use std::sync::atomic::AtomicI64;
use std::sync::atomic::Ordering::Relaxed;

use bytes::Bytes;
use quick_cache::sync::Cache;
use tokio::sync::{Mutex, Semaphore};
use xxhash_rust::xxh3::xxh3_64;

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
    pub command_budget: Semaphore,
    /// The memory for large replies, one permit for each byte.
    pub reply_budget: Semaphore,
    last_session_id: AtomicI64,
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
            command_budget: Semaphore::new(8 * MAX_COMMAND),
            reply_budget: Semaphore::new(256 << 20),
            last_session_id: AtomicI64::new(0),
            key_locks: std::array::from_fn(|_| Mutex::new(())),
        })
    }

    pub fn next_session_id(&self) -> i64 {
        self.last_session_id.fetch_add(1, Relaxed) + 1
    }

    /// Makes the read-modify-write commands on one key take turns, so that few must retry.
    /// Correctness does not depend on it, since each write is conditional.
    pub fn key_lock(&self, key: &[u8]) -> &Mutex<()> {
        &self.key_locks[xxh3_64(key) as usize % self.key_locks.len()]
    }
}
