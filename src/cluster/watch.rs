//! The tasks that keep links and the config current.

use std::sync::Arc;
use std::time::Duration;

use super::link::TICK;
use super::{Cluster, Roster, Swim, View};
use crate::env::Mark;
use crate::ring::NodeId;
use crate::transport::{Fence, PeerRequest, Target};

/// Long enough for a connection to be made.
pub(super) const PING_WAIT: Duration = Duration::from_secs(3);
const SEED_CALL_EVERY: Duration = Duration::from_secs(5);

impl Cluster {
    /// Starts watching the peers. Datagrams go to the returned [`Swim`].
    pub fn watch(self: &Arc<Self>) -> Arc<Swim> {
        self.env.spawn(self.clone().watch_links());
        self.env.spawn(self.clone().follow_newer_configs());
        self.env.spawn(self.clone().call_seeds());
        let generation = self.env.wall().0;
        Swim::start(
            &self.env,
            self.network.clone(),
            self.me,
            self.address.clone(),
            generation,
            self.clone(),
        )
    }

    /// Tells every peer of this node's address and edition, and learns theirs.
    pub fn greet_peers(self: &Arc<Self>) {
        if let Some(view) = self.view() {
            view.peers().for_each(|peer| self.ping(&view, peer));
        }
    }

    pub fn ping(self: &Arc<Self>, view: &Arc<View>, peer: NodeId) {
        let (cluster, view) = (self.clone(), view.clone());
        self.env.spawn(async move {
            let _ = cluster
                .ask(&view, peer, Fence::default(), PeerRequest::Ping, PING_WAIT)
                .await;
        });
    }

    async fn watch_links(self: Arc<Self>) {
        loop {
            tokio::time::sleep(TICK).await;
            let Some(view) = self.view() else { continue };
            for link in view.links() {
                let care = link.tick(self.env.now());
                if care.just_lost {
                    tracing::warn!(peer = view.name_of(link.node), "a peer does not answer");
                    self.env.mark(Mark::PeerUnreachable);
                }
                if care.disconnect {
                    self.network.disconnect(link.node);
                }
                if care.ping {
                    self.ping(&view, link.node);
                }
            }
        }
    }

    async fn follow_newer_configs(self: Arc<Self>) {
        let mut listener = self.ahead.1.listen();
        loop {
            let ahead = self.ahead.0.lock().take();
            match ahead {
                Some(node) => self.fetch(&node).await,
                None => listener.wait(Duration::from_secs(60)).await,
            }
        }
    }

    /// If many nodes have moved at once, no stored address may be right. The seeds' names still are,
    /// and whoever is called learns the caller's address.
    async fn call_seeds(self: Arc<Self>) {
        loop {
            if self
                .view()
                .is_some_and(|view| view.peers().any(|peer| !view.is_reachable(peer)))
            {
                self.ask_seeds(&self.seeds(), PeerRequest::Ping).await;
            }
            self.env.sleep_about(SEED_CALL_EVERY).await;
        }
    }
}

impl Roster for Cluster {
    fn peers(&self) -> Vec<Target> {
        let Some(view) = self.view() else {
            return Vec::new();
        };
        view.links()
            .map(|link| Target {
                node: Some(link.node),
                address: link.address(),
            })
            .collect()
    }

    fn observed(&self, node: NodeId, address: Arc<str>, alive: bool) {
        let Some(link) = self.view().and_then(|view| view.link(node).cloned()) else {
            return;
        };
        link.suspect(!alive);
        if alive {
            link.move_to(&address);
        }
    }
}
