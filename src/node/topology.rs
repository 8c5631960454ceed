//! Describes the ring to native clients, so that they can send each request straight to a replica.

use super::status::address_of;
use crate::Error;
use crate::cluster::{Cluster, View};
use crate::protocol::{History, Partition, RegionTopology, TicketTerms, Topology};
use crate::ring::{RegionId, Ring};

pub(super) fn topology(cluster: &Cluster) -> Result<Topology, Error> {
    let view = cluster.member()?;
    let members = view.ring.members();
    let addresses = members
        .iter()
        .map(|member| address_of(cluster, &view, member.node));
    let home = region_topology(&view, view.ring.home(), view.ring.home_ring());
    let mut regions = Vec::new();
    if view.has_regions() {
        regions.extend(
            view.ring
                .by_region()
                .map(|(name, ring)| region_topology(&view, name, ring)),
        );
        regions.sort_by_key(|region| RegionId::of(&region.name) != view.region);
    }

    let time = cluster.env().wall();
    let tickets = (view.uses_tickets() && time.is_known()).then(|| {
        let with_history = view
            .namespaces
            .values()
            .filter(|it| it.history != History::Off);
        let except = with_history.map(|namespace| namespace.id.0).collect();
        TicketTerms { time, except }
    });

    Ok(Topology {
        epoch: view.epoch,
        addresses: addresses.collect(),
        namespaces: home.namespaces,
        preference: home.preference,
        tickets,
        regions,
    })
}

fn region_topology(view: &View, name: &str, ring: &Ring) -> RegionTopology {
    let namespaces = Vec::from_iter(view.namespaces.iter().map(|(title, namespace)| {
        let count = namespace.counts_in(&view.ring).get(name).copied();
        (title.clone(), namespace.id.0, count.unwrap_or(0))
    }));
    let list_length = namespaces
        .iter()
        .map(|&(.., count)| count)
        .max()
        .unwrap_or(1);

    // A node is named by its index among the members of all regions, which are sorted by id.
    let index_of = |node| view.ring.members().partition_point(|it| it.node < node) as u16;
    let preference_list = |number| {
        let replicas = ring.replicas(Partition(number as u16), list_length.into());
        replicas.iter().copied().map(index_of).collect()
    };
    RegionTopology {
        name: name.into(),
        nodes: ring.members().iter().map(|it| index_of(it.node)).collect(),
        namespaces,
        preference: (0..ring.partitions()).map(preference_list).collect(),
    }
}
