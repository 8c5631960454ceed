//! Lists the keys of a memory namespace.

use std::collections::BTreeMap;
use std::sync::Arc;

use tokio::time::Instant;

use super::key::held_by_quorum;
use crate::Error;
use crate::cluster::View;
use crate::config::Namespace;
use crate::coordinator::Coordinator;
use crate::coordinator::quorum_call::replicas_of;
use crate::coordinator::ring_call::{Gathered, RingResponse};
use crate::protocol::Partition;
use crate::ring::QuorumRule;
use crate::transport::{
    CacheOrder, CachePage, CachePlace, CachedWrite, PeerResponse, ReplicaRequest,
};

/// The first keys for which some replica has a value.
pub struct CachedKeys {
    /// Each with its write, without the bytes, if a quorum has shown the same. Otherwise only a read can tell.
    pub keys: BTreeMap<CachePlace, Option<CachedWrite>>,
    /// The last place that they account for, if there are more.
    pub cut: Option<CachePlace>,
}

impl RingResponse for CachePage {
    fn from_response(response: PeerResponse) -> Option<Box<Self>> {
        match response {
            PeerResponse::CachedKeys(page) => Some(page),
            _ => None,
        }
    }

    fn rebuilding(&self) -> &[Partition] {
        &[]
    }
}

impl Coordinator {
    pub async fn list_cached(
        &self,
        view: Arc<View>,
        namespace: &Namespace,
        order: CacheOrder,
        quorum: QuorumRule,
        deadline: Instant,
    ) -> Result<CachedKeys, Error> {
        let request_for = |_: &View| ReplicaRequest::ListCached {
            namespace: namespace.id,
            order: Box::new(order.clone()),
        };
        let ask = self.ask_ring::<CachePage>(view, namespace, quorum, deadline, request_for);
        let Gathered {
            view, responses, ..
        } = ask.await?;

        let cuts = responses.iter().filter_map(|(_, page)| page.cut.clone());
        let cut = cuts.min_by(|a, b| order.compare(a, b));
        let mut copies = BTreeMap::<_, Vec<_>>::new();
        for (node, page) in responses {
            for (place, write) in page.writes {
                if cut
                    .as_ref()
                    .is_none_or(|cut| order.compare(&place, cut).is_le())
                {
                    copies.entry(place).or_default().push((node, write));
                }
            }
        }
        let agree = |(place, copies): (CachePlace, Vec<_>)| {
            let shard = view.shard_of(namespace.id, &place.address.key());
            let replicas = replicas_of(self.env(), &view, shard);
            let copies = copies.iter().map(|(node, write)| (*node, write));
            let agreed = held_by_quorum(self.env(), &view, replicas, quorum, copies);
            (place, agreed)
        };
        Ok(CachedKeys {
            keys: copies.into_iter().map(agree).collect(),
            cut,
        })
    }
}
