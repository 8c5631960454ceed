//! This node's part of the memory namespaces.
//!
//! Nothing repairs or moves them: a copy that is missing is a miss, and the next write replaces it.

use std::collections::BTreeMap;
use std::sync::Arc;

use arc_swap::ArcSwap;
use bytes::Bytes;
use parking_lot::Mutex;

use super::items::{Cache, Overtaken};
use crate::cluster::View;
use crate::config::{ClusterConfig, Namespace, Shard};
use crate::env::Env;
use crate::protocol::{NamespaceId, WallTime};
use crate::replica::shards::check_known;
use crate::replica::state::StateCell;
use crate::ring::NodeId;
use crate::transport::{
    CacheOrder, CachePage, CacheVote, CachedWrite, Fence, MemoryRequest, PeerError, PeerResponse,
    ReadMode, Serial,
};
use crate::version::Address;
use crate::{Code, Error};

/// A namespace is cut into caches of at least this size, each with a lock of its own.
const SMALLEST_CACHE: u64 = 32 << 20;
const MOST_CACHES: u64 = 16;

#[derive(Default)]
pub struct Memory {
    namespaces: ArcSwap<BTreeMap<NamespaceId, Caches>>,
}

type Caches = Arc<[Mutex<Cache>]>;

/// The least that each of the namespace's caches may hold, and so the limit of one entry.
pub fn largest_in_memory(namespace: &Namespace) -> u64 {
    namespace.max_bytes.unwrap_or(0) / cache_count(namespace)
}

/// A namespace whose limit has been raised keeps the caches that it has.
fn limit_of_each(namespace: &Namespace, caches: &Caches) -> u64 {
    namespace.max_bytes.unwrap_or(0) / caches.len() as u64
}

fn cache_count(namespace: &Namespace) -> u64 {
    (namespace.max_bytes.unwrap_or(0) / SMALLEST_CACHE).clamp(1, MOST_CACHES)
}

impl Memory {
    pub fn serve(
        &self,
        state: &StateCell,
        view: &View,
        fence: Fence,
        shard: Shard,
        address: &Address,
        request: MemoryRequest,
    ) -> Result<PeerResponse, PeerError> {
        check_known(view, shard)?;
        let namespaces = self.namespaces.load();
        let namespace = view.namespace(shard.namespace).ok_or(PeerError::Behind)?;
        let caches = namespaces.get(&shard.namespace).ok_or(PeerError::Behind)?;
        let mut cache = caches[usize::from(shard.partition.0) % caches.len()].lock();
        state.check_fence(fence)?;

        let own_serial = |serials: Vec<(NodeId, Serial)>| {
            let own = serials.into_iter().find(|(node, _)| *node == view.me);
            own.map(|(_, serial)| serial).ok_or(Overtaken)
        };
        let done = |stored: Result<(), Overtaken>| match stored {
            Ok(()) => Ok(PeerResponse::Done),
            Err(Overtaken) => Err(Error::new(Code::Unavailable, "another write came first").into()),
        };
        let response = match request {
            MemoryRequest::Peek { known, mode } => {
                let mut peek = cache.peek(address);
                leave_out_bytes(peek.item.as_mut(), known, mode);
                return Ok(PeerResponse::Peeked(Box::new(peek)));
            }
            MemoryRequest::Promise {
                ballot,
                known,
                mode,
            } => {
                let mut vote = cache.promise(address, ballot);
                if let CacheVote::Promised(promise) = &mut vote {
                    leave_out_bytes(promise.write.as_mut(), known, mode);
                }
                Ok(PeerResponse::Voted(Box::new(vote)))
            }
            MemoryRequest::Keep { serials, item } => {
                done(own_serial(serials).and_then(|serial| cache.keep(address, serial, item)))
            }
            MemoryRequest::Accept {
                serials,
                write,
                provenance,
            } => done(
                own_serial(serials)
                    .and_then(|serial| cache.accept(address, serial, write, provenance)),
            ),
            MemoryRequest::Touch { id, expiry } => {
                cache.touch(address, id, expiry);
                Ok(PeerResponse::Done)
            }
        };
        cache.shrink_to(limit_of_each(namespace, caches));
        response
    }

    pub fn list(
        &self,
        state: &StateCell,
        fence: Fence,
        namespace: NamespaceId,
        order: &CacheOrder,
    ) -> Result<CachePage, PeerError> {
        let namespaces = self.namespaces.load();
        let caches = namespaces.get(&namespace).ok_or(PeerError::Behind)?;
        let mut entries = Vec::from_iter(caches.iter().flat_map(|it| it.lock().list(order)));
        state.check_fence(fence)?;

        entries.sort_unstable_by(|(a, _), (b, _)| order.compare(a, b));
        entries.truncate(order.limit());
        let last = entries.get(order.limit() - 1);
        let cut = last.map(|(place, _)| place.clone());
        let writes = entries.into_iter().filter_map(|(place, mut write)| {
            leave_out_bytes(write.as_mut(), None, ReadMode::MetadataOnly);
            Some((place, write?))
        });
        Ok(CachePage {
            writes: writes.collect(),
            cut,
        })
    }

    pub fn bytes(&self) -> u64 {
        let namespaces = self.namespaces.load();
        let caches = namespaces.values().flat_map(|caches| caches.iter());
        caches.map(|cache| cache.lock().bytes()).sum()
    }

    pub fn expire(&self, now: WallTime) {
        let namespaces = self.namespaces.load();
        for cache in namespaces.values().flat_map(|caches| caches.iter()) {
            cache.lock().expire(now);
        }
    }

    /// Follows a new config. It keeps only the keys of which this node has been a replica all
    /// along: any other copy may have missed a write without being outvoted.
    pub(in crate::replica) fn adopt(
        &self,
        env: &Env,
        me: NodeId,
        old: Option<&ClusterConfig>,
        new: &ClusterConfig,
    ) {
        let before = self.namespaces.load();
        let mut after = BTreeMap::new();
        for namespace in new
            .namespaces
            .values()
            .filter(|namespace| namespace.max_bytes.is_some())
        {
            let count = cache_count(namespace);
            let caches = match (old, before.get(&namespace.id)) {
                (Some(old), Some(caches))
                    if caches.len() as u64 <= count && may_keep(namespace, old, new) =>
                {
                    for cache in caches.iter() {
                        let mut cache = cache.lock();
                        carry_over(&mut cache, namespace, me, old, new);
                        cache.shrink_to(limit_of_each(namespace, caches));
                    }
                    caches.clone()
                }
                _ => (0..count)
                    .map(|_| Mutex::new(Cache::new(env, namespace.id)))
                    .collect(),
            };
            after.insert(namespace.id, caches);
        }
        self.namespaces.store(Arc::new(after));
    }
}

/// `known` is the id of the write that the caller has.
fn leave_out_bytes(write: Option<&mut CachedWrite>, known: Option<u64>, mode: ReadMode) {
    if let Some(write) = write
        && (mode == ReadMode::MetadataOnly || known == Some(write.id))
        && let Some(payload) = &mut write.payload
    {
        payload.bytes = Bytes::new();
    }
}

/// Nothing is kept through a flush. Nor if this node has missed a ring, if N has changed, or if the new ring has fewer
/// than N nodes: a read quorum then need not meet the last write quorum.
fn may_keep(namespace: &Namespace, old: &ClusterConfig, new: &ClusterConfig) -> bool {
    if old.flushes.get(&namespace.id) != new.flushes.get(&namespace.id) {
        return false;
    }
    match new.ring_id.number.checked_sub(old.ring_id.number) {
        Some(0) => true,
        Some(1) => {
            let counts = namespace.counts_in(&new.ring);
            let has_same_n = old
                .namespace(namespace.id)
                .is_some_and(|it| it.n == namespace.n);
            has_same_n && new.ring.attainable(&counts) == counts
        }
        _ => false,
    }
}

fn carry_over(
    cache: &mut Cache,
    namespace: &Namespace,
    me: NodeId,
    old: &ClusterConfig,
    new: &ClusterConfig,
) {
    let is_replica = |config: &ClusterConfig, address: &Address| {
        let replicas = config.replicas(config.shard_of(namespace.id, &address.key()));
        replicas.is_some_and(|replicas| replicas.current.contains(&me))
    };
    if old.next.is_some() || old.ring_id != new.ring_id {
        cache.retain(|address| is_replica(old, address) && is_replica(new, address));
    }
}
