//! The tasks that keep the links and the config current.

use std::sync::Arc;
use std::time::Duration;

use super::calls::fetch_config;
use super::discovery::Discovery;
use super::link::TICK;
use super::local::Cluster;
use super::swim::{Liveness, Roster, Swim};
use crate::env::Mark;
use crate::ring::NodeId;
use crate::transport::{PeerRequest, Target};

const CALL_SEEDS_EVERY: Duration = Duration::from_secs(5);
const IDLE: Duration = Duration::from_secs(60);

/// Starts the tasks. The caller passes incoming datagrams to the returned [`Swim`].
pub fn watch_peers(cluster: &Arc<Cluster>) -> Arc<Swim> {
    let env = cluster.env();
    env.spawn(tend_links(cluster.clone()));
    env.spawn(fetch_newer_configs(cluster.clone()));
    env.spawn(call_seeds(cluster.clone()));

    let start_number = env.own_clock().0;
    Swim::start(
        env,
        cluster.network().clone(),
        cluster.me(),
        cluster.address().clone(),
        start_number,
        cluster.clone(),
    )
}

async fn tend_links(cluster: Arc<Cluster>) {
    loop {
        tokio::time::sleep(TICK).await;
        let Some(view) = cluster.view() else { continue };
        for link in view.links() {
            let peer = link.node();
            if let Some(round_trip) = cluster.network().round_trip(&link.target()) {
                link.set_round_trip(round_trip);
            }
            let actions = link.tick(cluster.env().now());
            if actions.report_unreachable {
                tracing::warn!(peer = view.name_of(peer), "a peer does not answer");
                cluster.env().mark(Mark::PeerUnreachable);
            }
            if actions.disconnect {
                cluster.network().disconnect(peer);
            }
            if actions.forget_address {
                link.move_to(&view.members[&peer].address);
            }
            if actions.ping {
                cluster.ping(&view, peer);
            }
        }
    }
}

async fn fetch_newer_configs(cluster: Arc<Cluster>) {
    let newer = cluster.newer_config();
    let mut listener = newer.notifier.listen();
    loop {
        let holder = newer.holder.lock().take();
        match holder {
            Some(holder) => fetch_config(&cluster, &holder).await,
            None => listener.wait(IDLE).await,
        }
    }
}

/// If many nodes have moved at once, no stored address may be right. The seeds' names still are,
/// and whoever is called learns the caller's address.
async fn call_seeds(cluster: Arc<Cluster>) {
    loop {
        let misses_a_peer = cluster
            .view()
            .is_some_and(|view| view.peers().any(|peer| !view.is_reachable(peer)));
        if misses_a_peer {
            let seeds = cluster.join_state().seeds();
            Discovery::new(&cluster)
                .ask_seeds(&seeds, PeerRequest::Ping)
                .await;
        }
        cluster.env().sleep_about(CALL_SEEDS_EVERY).await;
    }
}

impl Roster for Cluster {
    fn peers(&self) -> Vec<Target> {
        let Some(view) = self.view() else {
            return Vec::new();
        };
        view.links().map(|link| link.target()).collect()
    }

    fn observed(&self, node: NodeId, address: Arc<str>, liveness: Liveness) {
        let Some(view) = self.view() else { return };
        let Some(link) = view.link(node) else { return };
        link.set_verdict(liveness);
        if liveness == Liveness::Alive {
            link.move_to(&address);
        }
    }
}
