//! Which node to ask about a key. Any node can answer, so a stale ring costs a hop and nothing
//! else.

use std::collections::{BTreeMap, BTreeSet};
use std::sync::Arc;

use tokio::time::Instant;

use super::dialer::Dialer;
use super::remote_node::RemoteNode;
use crate::protocol::{
    KeyRequest, NamespaceId, Partition, Request, TimeReading, Topology, preferred_replica,
};

/// The client's copy of the ring.
pub struct Routes {
    /// The nodes of the ring, and then the seeds that are not among them.
    nodes: Vec<Arc<RemoteNode>>,
    /// The client's own region, once it is known. In a cluster of several, all below is of that one.
    region: Option<String>,
    /// The nodes of the other regions, as indexes into `nodes`.
    far: BTreeSet<usize>,
    namespaces: BTreeMap<String, Namespace>,
    /// One for each partition, as indexes into `nodes`.
    preference_lists: Vec<Vec<u16>>,
    /// The cluster's time, if it takes tickets.
    clock: Option<TimeReading>,
}

struct Namespace {
    id: NamespaceId,
    /// N, the number of replicas of each key.
    replicas: usize,
    takes_tickets: bool,
}

impl Routes {
    /// The routes of a client that knows only its seeds.
    pub fn without_ring(seeds: &[Arc<RemoteNode>], region: Option<String>) -> Self {
        Self {
            nodes: seeds.to_vec(),
            region,
            far: BTreeSet::new(),
            namespaces: BTreeMap::new(),
            preference_lists: Vec::new(),
            clock: None,
        }
    }

    /// The routes of a newer ring. Nodes that are known already keep their connections.
    /// `asked` is when the request for it left.
    pub fn with_ring(
        &self,
        mut ring: Topology,
        asked: Instant,
        seeds: &[Arc<RemoteNode>],
        dialer: &Arc<Dialer>,
    ) -> Self {
        let known: BTreeMap<_, _> = self
            .nodes
            .iter()
            .map(|node| (node.address(), node))
            .collect();
        let node_at = |address: &String| match known.get(address.as_str()) {
            Some(&node) => node.clone(),
            None => RemoteNode::new(address, dialer.clone()),
        };
        let mut nodes: Vec<_> = ring.addresses.iter().map(node_at).collect();

        // A seed may be the only way in, if the client cannot reach the advertised addresses.
        let is_in_ring = |seed: &RemoteNode| {
            ring.addresses
                .iter()
                .any(|address| address == seed.address())
        };
        nodes.extend(seeds.iter().filter(|seed| !is_in_ring(seed)).cloned());

        let mut regions = std::mem::take(&mut ring.regions);
        regions.sort_by_key(|region| Some(&region.name) != self.region.as_ref());
        let (mut region, mut far) = (self.region.clone(), BTreeSet::new());
        if let Some(own) = regions.into_iter().next() {
            // A seed at an address that is not advertised may be anywhere.
            far.extend((0..nodes.len()).filter(|&index| !own.nodes.contains(&(index as u16))));
            (ring.namespaces, ring.preference) = (own.namespaces, own.preference);
            region.get_or_insert(own.name);
        }

        let namespaces = ring.namespaces.into_iter().map(|(name, id, replicas)| {
            let namespace = Namespace {
                id: NamespaceId(id),
                replicas: replicas.into(),
                takes_tickets: ring
                    .tickets
                    .as_ref()
                    .is_some_and(|it| !it.except.contains(&id)),
            };
            (name, namespace)
        });
        Self {
            nodes,
            region,
            far,
            namespaces: namespaces.collect(),
            preference_lists: ring.preference,
            clock: ring
                .tickets
                .map(|it| TimeReading::told(it.time, asked, Instant::now())),
        }
    }

    /// The time for the tickets of conditional writes, if this namespace takes those.
    pub fn ticket_clock(&self, namespace: &str) -> Option<TimeReading> {
        self.clock.filter(|_| {
            self.namespaces
                .get(namespace)
                .is_some_and(|it| it.takes_tickets)
        })
    }

    /// The best node that is not among `tried`: a healthy replica of the request's key, else
    /// another healthy node, else any. Among the others, one that is connected comes first.
    /// Another region has its own local quorum, so it is asked only once this one has no connection left to try.
    pub fn pick(&self, request: &Request, tried: &[Arc<RemoteNode>]) -> Option<Arc<RemoteNode>> {
        let is_untried =
            |node: &&Arc<RemoteNode>| !tried.iter().any(|other| Arc::ptr_eq(other, node));

        if let Request::Key(request) = request {
            let mut replicas = self.replicas(request).filter(is_untried);
            if let Some(replica) = replicas.find(|replica| replica.is_healthy()) {
                return Some(replica.clone());
            }
        }
        let rank = |&(index, node): &(usize, &Arc<RemoteNode>)| {
            let (is_healthy, is_connected) = (node.is_healthy(), node.is_connected());
            let is_at_hand = !self.far.contains(&index) && (is_healthy || is_connected);
            (!is_at_hand, !is_healthy, !is_connected)
        };
        let untried = self
            .nodes
            .iter()
            .enumerate()
            .filter(|(_, node)| is_untried(node));
        untried.min_by_key(rank).map(|(_, node)| node.clone())
    }

    /// The key's replicas, starting at its preferred one and wrapping around.
    fn replicas(&self, request: &KeyRequest) -> impl Iterator<Item = &Arc<RemoteNode>> {
        let indexes = self.replica_indexes(request).unwrap_or_default();
        let (before, from_preferred) =
            indexes.split_at(preferred_replica(&request.key, indexes.len()));
        from_preferred
            .iter()
            .chain(before)
            .filter_map(|&index| self.nodes.get(usize::from(index)))
    }

    /// The first N of the key's preference list, or `None` if its namespace is not known yet.
    fn replica_indexes(&self, request: &KeyRequest) -> Option<&[u16]> {
        let namespace = self.namespaces.get(&request.namespace)?;
        let partitions = self.preference_lists.len() as u32;
        let partition = Partition::of(namespace.id, &request.key, partitions);
        let list = self.preference_lists.get(usize::from(partition.0))?;
        Some(&list[..namespace.replicas.min(list.len())])
    }
}

#[cfg(test)]
mod tests {
    use super::*;
    use crate::protocol::KeyOp;
    use crate::quic::Secret;

    /// No node is asked anything here, so none is dialed.
    #[tokio::test]
    async fn a_key_tries_its_replicas_and_then_every_other_node() {
        let dialer = Arc::new(Dialer::new(Secret::generate().ca_pem().as_bytes(), None).unwrap());
        let ring = Topology {
            epoch: 1,
            addresses: ["a", "b", "c", "d"].map(String::from).into(),
            namespaces: vec![("pairs".into(), 7, 2)],
            preference: vec![vec![3, 1, 0], vec![2, 0, 3]],
            tickets: None,
            regions: Vec::new(),
        };
        let seeds = ["seed", "a"].map(|seed| RemoteNode::new(seed, dialer.clone()));
        let routes =
            Routes::without_ring(&seeds, None).with_ring(ring, Instant::now(), &seeds, &dialer);

        let mut first_choices = BTreeSet::new();
        for key in (0..100).map(|i| format!("k{i}")) {
            let partition = Partition::of(NamespaceId(7), key.as_bytes(), 2);
            let replicas = [["b", "d"], ["a", "c"]][usize::from(partition.0)];
            let request = Request::Key(KeyRequest {
                namespace: "pairs".into(),
                key: key.into(),
                field: None,
                op: KeyOp::Get,
                options: Default::default(),
            });
            let mut tried = Vec::new();
            while let Some(next) = routes.pick(&request, &tried) {
                tried.push(next);
            }
            assert!(
                tried[..2]
                    .iter()
                    .all(|node| replicas.contains(&node.address()))
            );
            assert_eq!(tried.len(), 5);
            first_choices.insert(tried[0].address().to_owned());
        }
        assert_eq!(first_choices.len(), 4);
    }
}
