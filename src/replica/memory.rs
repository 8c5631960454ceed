//! This node's part of the memory namespaces.
//!
//! Nothing repairs or moves them: a copy that is missing is a miss, and the next write replaces it.

use std::collections::BTreeMap;
use std::sync::Arc;

use arc_swap::ArcSwap;
use bytes::Bytes;
use parking_lot::Mutex;

use super::Replica;
use super::cache::Cache;
use super::serve::known_shard;
use crate::cluster::View;
use crate::config::{ClusterConfig, Namespace, Shard};
use crate::env::Env;
use crate::protocol::{NamespaceId, WallTime};
use crate::ring::NodeId;
use crate::transport::{Fence, MemoryRequest, Peek, PeerError, PeerResponse};
use crate::version::Address;
use crate::{Code, Error};

/// A namespace is cut into parts of at least this size, each with a lock of its own.
const SMALLEST_PART: u64 = 32 << 20;

#[derive(Default)]
pub struct Memory(ArcSwap<BTreeMap<NamespaceId, Parts>>);

type Parts = Arc<[Mutex<Cache>]>;

/// The limit of each part of the namespace, and so of one entry.
pub fn largest_in_memory(namespace: &Namespace) -> u64 {
    namespace.max_bytes.unwrap_or(0) / parts_of(namespace)
}

fn parts_of(namespace: &Namespace) -> u64 {
    (namespace.max_bytes.unwrap_or(0) / SMALLEST_PART).clamp(1, 16)
}

impl Memory {
    pub fn bytes(&self) -> u64 {
        self.0
            .load()
            .values()
            .flat_map(|parts| parts.iter())
            .map(|part| part.lock().bytes)
            .sum()
    }

    pub fn expire(&self, now: WallTime) {
        self.0
            .load()
            .values()
            .flat_map(|parts| parts.iter())
            .for_each(|part| part.lock().expire(now));
    }

    /// Keeps only what this node has been a replica of all along. Any other copy may have missed a write
    /// without being outvoted, as may every copy once the ring has fewer than N nodes.
    pub(super) fn adopt(
        &self,
        env: &Env,
        me: NodeId,
        old: Option<&ClusterConfig>,
        new: &ClusterConfig,
    ) {
        let (before, mut caches) = (self.0.load(), BTreeMap::new());
        for namespace in new
            .namespaces
            .values()
            .filter(|namespace| namespace.max_bytes.is_some())
        {
            let follows =
                |old: &&ClusterConfig| match new.ring_id.number.checked_sub(old.ring_id.number) {
                    Some(0) => true,
                    Some(1) => new.ring.members().len() >= namespace.n.into(),
                    _ => false,
                };
            let kept = before
                .get(&namespace.id)
                .filter(|parts| parts.len() as u64 == parts_of(namespace));
            let Some((old, parts)) = old.filter(follows).zip(kept) else {
                caches.insert(
                    namespace.id,
                    (0..parts_of(namespace))
                        .map(|_| Cache::new(env).into())
                        .collect(),
                );
                continue;
            };
            let is_replica = |config: &ClusterConfig, address: &Address| {
                let replicas = config.replicas(config.shard_of(namespace.id, &address.key()));
                replicas.is_some_and(|replicas| replicas.current.contains(&me))
            };
            for mut part in parts.iter().map(Mutex::lock) {
                if old.next.is_some() || old.ring_id != new.ring_id {
                    part.retain(|address| is_replica(old, address) && is_replica(new, address));
                }
                part.shrink_to(largest_in_memory(namespace));
            }
            caches.insert(namespace.id, parts.clone());
        }
        self.0.store(Arc::new(caches));
    }
}

impl Replica {
    pub fn serve_memory(
        &self,
        view: &View,
        fence: Fence,
        shard: Shard,
        address: Address,
        request: MemoryRequest,
    ) -> Result<PeerResponse, PeerError> {
        let caches = self.memory.0.load();
        let found = view
            .namespace(known_shard(view, shard)?.namespace)
            .zip(caches.get(&shard.namespace));
        let (namespace, parts) = found.ok_or(PeerError::Behind)?;
        let mut cache = parts[usize::from(shard.partition.0) % parts.len()].lock();
        self.check_fence(fence)?;
        match request {
            MemoryRequest::Peek {
                known,
                metadata_only,
            } => {
                let (ticket, mut item) = cache.peek(&address);
                let needless = item
                    .as_mut()
                    .filter(|item| metadata_only || known == Some(item.id));
                needless
                    .and_then(|item| item.payload.as_mut())
                    .into_iter()
                    .for_each(|p| p.bytes = Bytes::new());
                return Ok(PeerResponse::Peeked(Box::new(Peek { ticket, item })));
            }
            MemoryRequest::Keep(tickets, item) => {
                let own = tickets.into_iter().find(|(replica, _)| *replica == view.me);
                let (_, ticket) =
                    own.ok_or_else(|| Error::new(Code::Unavailable, "it answered too late"))?;
                cache.keep(&address, ticket, item, largest_in_memory(namespace));
            }
            MemoryRequest::Touch(id, expiry) => cache.touch(&address, id, expiry),
        }
        Ok(PeerResponse::Done)
    }
}
