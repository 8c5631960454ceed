//! Which node to ask about a key. Any node can answer, so a stale ring costs a hop and nothing else.

use std::collections::BTreeMap;
use std::sync::Arc;

use super::member::Member;
use crate::protocol::{NamespaceId, Partition, Request, Topology, preferred_replica};

pub struct Routes {
    /// The nodes of the ring, and then the seeds that are not among them.
    members: Vec<Arc<Member>>,
    namespaces: BTreeMap<String, (NamespaceId, usize)>,
    preference: Vec<Vec<u16>>,
}

impl Routes {
    pub fn without_ring(seeds: &[Arc<Member>]) -> Self {
        Self {
            members: seeds.to_vec(),
            namespaces: BTreeMap::new(),
            preference: Vec::new(),
        }
    }

    /// The routes of a newer ring. Nodes that are known already keep their connections.
    pub fn succeeded_by(
        &self,
        ring: Topology,
        seeds: &[Arc<Member>],
        meet: impl Fn(&str) -> Arc<Member>,
    ) -> Self {
        let known: BTreeMap<_, _> = self
            .members
            .iter()
            .map(|member| (member.address(), member))
            .collect();
        let member = |address: &String| {
            known
                .get(&**address)
                .map_or_else(|| meet(address), |&old| old.clone())
        };
        let apart = seeds.iter().filter(|seed| {
            !ring
                .addresses
                .iter()
                .any(|address| address == seed.address())
        });
        let members = ring
            .addresses
            .iter()
            .map(member)
            .chain(apart.cloned())
            .collect();
        let namespaces = ring
            .namespaces
            .into_iter()
            .map(|(name, id, n)| (name, (NamespaceId(id), n.into())));
        Self {
            members,
            namespaces: namespaces.collect(),
            preference: ring.preference,
        }
    }

    /// The best node that is not among `tried`: a healthy replica, else a node that is connected, else any.
    pub fn pick(&self, request: &Request, tried: &[Arc<Member>]) -> Option<Arc<Member>> {
        let untried = |member: &&Arc<Member>| !tried.iter().any(|other| Arc::ptr_eq(other, member));
        let home = self
            .replicas(request)
            .filter(untried)
            .find(|home| home.is_healthy());
        let others = self.members.iter().filter(untried);
        home.or_else(|| others.min_by_key(|other| (!other.is_healthy(), !other.is_connected())))
            .cloned()
    }

    fn replicas(&self, request: &Request) -> impl Iterator<Item = &Arc<Member>> {
        let (before, from) = self.rotation(request).unwrap_or_default();
        from.iter()
            .chain(before)
            .filter_map(|&index| self.members.get(usize::from(index)))
    }

    fn rotation(&self, request: &Request) -> Option<(&[u16], &[u16])> {
        let Request::Key(request) = request else {
            return None;
        };
        let &(namespace, n) = self.namespaces.get(&request.namespace)?;
        let partition = Partition::of(namespace, &request.key, self.preference.len() as u32);
        let list = self.preference.get(usize::from(partition.0))?;
        let replicas = &list[..n.min(list.len())];
        Some(replicas.split_at(preferred_replica(&request.key, replicas.len())))
    }
}

#[cfg(test)]
mod tests {
    use std::collections::BTreeSet;

    use super::*;
    use crate::client::member::Dialer;
    use crate::protocol::{KeyOp, KeyRequest};
    use crate::quic::Secret;

    /// No member is asked anything here, so none is dialed.
    #[tokio::test]
    async fn a_key_tries_its_homes_and_then_every_other_node() {
        let dialer = Arc::new(Dialer::new(Secret::generate().ca_pem().as_bytes(), None).unwrap());
        let ring = Topology {
            epoch: 1,
            addresses: ["a", "b", "c", "d"].map(String::from).into(),
            namespaces: vec![("pairs".into(), 7, 2)],
            preference: vec![vec![3, 1, 0], vec![2, 0, 3]],
        };
        let seeds = ["seed", "a"].map(|seed| Member::new(seed, dialer.clone()));
        let routes = Routes::without_ring(&seeds)
            .succeeded_by(ring, &seeds, |to| Member::new(to, dialer.clone()));

        let mut first_choices = BTreeSet::new();
        for key in (0..100).map(|i| format!("k{i}")) {
            let replicas = [["b", "d"], ["a", "c"]]
                [usize::from(Partition::of(NamespaceId(7), key.as_bytes(), 2).0)];
            let (namespace, options) = ("pairs".into(), Default::default());
            let request = Request::Key(KeyRequest {
                namespace,
                key: key.into(),
                field: None,
                op: KeyOp::Get,
                options,
            });
            let mut tried = Vec::new();
            while let Some(next) = routes.pick(&request, &tried) {
                tried.push(next);
            }
            assert!(
                tried[..2]
                    .iter()
                    .all(|member| replicas.contains(&member.address()))
            );
            assert_eq!(tried.len(), 5);
            first_choices.insert(tried[0].address().to_owned());
        }
        assert_eq!(first_choices.len(), 4);
    }
}
