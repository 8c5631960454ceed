//! Describes the ring to native clients, so that they can send each request straight to a replica.

use super::status::address_of;
use crate::Error;
use crate::cluster::Cluster;
use crate::protocol::{History, Partition, TicketTerms, Topology};

pub(super) fn topology(cluster: &Cluster) -> Result<Topology, Error> {
    let view = cluster.member()?;
    let members = view.ring.members();
    let addresses = members
        .iter()
        .map(|member| address_of(cluster, &view, member.node));
    let namespaces = view
        .namespaces
        .iter()
        .map(|(name, namespace)| (name.clone(), namespace.id.0, namespace.n));

    // A preference list names each node by its index in `members`, which is sorted by id.
    let index_of = |node| members.partition_point(|member| member.node < node) as u16;
    let largest_n = view.namespaces.values().map(|namespace| namespace.n).max();
    let list_length = usize::from(largest_n.unwrap_or(1));
    let preference_list = |number| {
        let replicas = view.ring.replicas(Partition(number as u16), list_length);
        replicas.iter().copied().map(index_of).collect()
    };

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
        namespaces: namespaces.collect(),
        preference: (0..view.ring.partitions()).map(preference_list).collect(),
        tickets,
    })
}
