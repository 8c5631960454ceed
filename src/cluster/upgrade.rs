//! Raising the cluster's [`Level`] after a rolling upgrade.
//!
//! While the level is that of the previous release, no node writes or sends anything that release
//! cannot read, and any node can go back to it. The level rises in two steps:
//!
//! 1. A node that finds every member on the new release, and none holding the upgrade, *marks* its
//!    data directory with the new format. The previous release refuses to open it from then on.
//! 2. A node that finds every member marked proposes a config with the new level.
//!
//! Without the first step, a member could answer "I am upgraded", go back, and then be sent what it
//! cannot read. A mark cannot be taken back, so an answer that says "marked" stays true.
//!
//! # Invariants
//!
//! - When the level rises, every member of that config has marked its directory. After that, no
//!   node that cannot read the level is admitted or called, and `dismissal` stops any that calls.
//! - A directory is marked before a config of the new level is stored in it. That also covers
//!   joiners, and disks that were restored from before the upgrade.
//! - No edit lowers the level. A node sees it fall only if it is a restored founder that raised it
//!   alone, and then takes the config of its real cluster.

use std::sync::Arc;
use std::time::Duration;

use futures_util::future::join_all;

use super::local::Cluster;
use super::proposer::ConfigProposer;
use super::view::View;
use crate::config::{ClusterConfig, Level};
use crate::env::{Bug, Mark};
use crate::ring::NodeId;
use crate::transport::{Clocks, Fence, Hello, PeerRequest, PeerResponse, UpgradeState};
use crate::{Code, Error};

const CHECK_EVERY: Duration = Duration::from_secs(1);
const STATE_WAIT: Duration = Duration::from_secs(1);
/// A node that finds itself alone may be a founder on a disk from before the others joined. An epoch
/// that it decided would conflict with theirs, so it first gives them this long to reach it.
const WAIT_WHEN_ALONE: Duration = Duration::from_secs(10);

/// Where one member stands in the upgrade.
#[derive(Clone, Copy, PartialEq, Eq)]
enum Progress {
    Silent,
    /// It has a newer config, with members that this node may not know of.
    Ahead,
    OnOlderRelease,
    Holding,
    /// It will mark its directory as soon as it finds that nobody holds the upgrade up.
    Willing,
    Marked,
}

/// Answers a ping. Only a caller that can read this node's upgrade state and clocks is told them.
pub fn answer_ping(cluster: &Cluster, caller: &Hello) -> PeerResponse {
    if caller.highest_level.is_first() || cluster.release().highest_level.is_first() {
        return PeerResponse::Done;
    }
    pong(cluster)
}

/// Raises the level to this release's highest, as soon as every member is ready for it.
pub async fn raise_level(cluster: Arc<Cluster>) {
    let target = cluster.release().highest_level;
    // An upgrade may be held for days. Meanwhile only the member that held it up last is asked.
    let mut last_obstacle = None;
    let started = cluster.env().now();
    let mut has_yet_to_warn = cluster.release().holds_upgrade;
    let mut listener = cluster.notifier().listen();
    loop {
        let is_past_holding = cluster.store().format() >= target || cluster.hello().level >= target;
        if is_past_holding && std::mem::take(&mut has_yet_to_warn) {
            tracing::warn!(
                "--hold-upgrade comes too late: this node can no longer go back to the previous release"
            );
        }

        // A cluster that is still forming waits for its expected nodes, which may hold the upgrade.
        // The task outlives the rise, since a cluster of one may yet join one of a lower level.
        let is_due = |view: &Arc<View>| view.level < target && view.expected_nodes == 0;
        let Some(view) = cluster.view().filter(is_due) else {
            listener.wait(Duration::from_secs(3600)).await;
            continue;
        };
        let is_held_up = match last_obstacle.filter(|&node| view.is_present(node)) {
            Some(node) => !progress_of(&cluster, &view, node).await.is_ready(),
            None => false,
        };
        let may_have_peers =
            view.members.len() == 1 && cluster.env().now() < started + WAIT_WHEN_ALONE;
        if !is_held_up && !may_have_peers {
            last_obstacle = advance(&cluster, &view).await;
        }
        cluster.env().sleep_about(CHECK_EVERY).await;
    }
}

/// Refuses a `feature` that release 1 lacks, with the names of the members that keep the level from rising.
pub async fn require_level_2(cluster: &Cluster, view: &View, feature: &str) -> Result<(), Error> {
    if !view.level.is_first() {
        return Ok(());
    }
    let obstacles = Box::pin(upgrade_obstacles(cluster, view)).await;
    let reason = obstacles.unwrap_or_else(|| "the cluster is at level 1".into());
    let detail = format!("{feature} needs level 2, and {reason}");
    Err(Error::new(Code::Refused, detail))
}

/// Says which members keep the level from rising, or `None` if it is this release's highest
/// or the cluster is still forming.
pub async fn upgrade_obstacles(cluster: &Cluster, view: &View) -> Option<String> {
    let target = cluster.release().highest_level;
    if view.level >= target || view.expected_nodes > 0 {
        return None;
    }
    let members = progress_of_all(cluster, view).await;
    let describe = |progress, words: &str| {
        let nodes = members.iter().filter(|(_, other)| *other == progress);
        let names = view.names_of(nodes.map(|(node, _)| *node));
        (!names.is_empty()).then(|| format!("{names} ({words})"))
    };
    let mut obstacles: Vec<String> = [
        describe(Progress::OnOlderRelease, "on an older release"),
        describe(Progress::Holding, "--hold-upgrade"),
        describe(Progress::Silent, "no answer"),
    ]
    .into_iter()
    .flatten()
    .collect();
    if obstacles.is_empty() {
        obstacles.extend(describe(Progress::Willing, "data directory not yet marked"));
    }
    Some(if obstacles.is_empty() {
        format!("the upgrade to level {target} is being decided")
    } else {
        format!(
            "the upgrade to level {target} waits for {}",
            obstacles.join(" and ")
        )
    })
}

/// Takes the next step, if every member is ready. Otherwise it returns one that is not.
async fn advance(cluster: &Arc<Cluster>, view: &View) -> Option<NodeId> {
    let target = cluster.release().highest_level;
    let members = progress_of_all(cluster, view).await;
    if let Some((node, _)) = members.iter().find(|(_, progress)| !progress.is_ready()) {
        return Some(*node);
    }

    if cluster.config_version() != view.config_version {
        // A node may have joined while the members were asked.
        return None;
    }

    if cluster.store().format() < target {
        match cluster.store().raise_format(target).await {
            Ok(()) => {
                tracing::info!(format = %target, "every member is upgraded, and this node can no longer go back")
            }
            Err(error) => {
                tracing::warn!(%error, "cannot mark the data directory with the new format")
            }
        }
        // The others mark theirs meanwhile.
        if !cluster.env().planted(Bug::RaiseLevelEarly) {
            return None;
        }
    }

    let is_marked = |node| {
        members.contains(&(node, Progress::Marked)) || cluster.env().planted(Bug::RaiseLevelEarly)
    };
    let edit = |config: &mut ClusterConfig| {
        // This is checked on the config that is edited, which may have a member that has just
        // joined.
        if config.level < target && !config.present().all(is_marked) {
            return Err(Error::new(
                Code::Refused,
                "a member has yet to mark its data directory",
            ));
        }
        config.level = config.level.max(target);
        Ok(())
    };
    if ConfigProposer::new(cluster).propose(edit).await.is_ok() {
        cluster.env().mark(Mark::LevelRaised);
    }
    None
}

async fn progress_of_all(cluster: &Cluster, view: &View) -> Vec<(NodeId, Progress)> {
    let ask = async |node| (node, progress_of(cluster, view, node).await);
    join_all(view.present().map(ask)).await
}

/// The question is a ping, since the previous release must be able to read it.
async fn progress_of(cluster: &Cluster, view: &View, node: NodeId) -> Progress {
    let response = if node == view.me {
        Ok(pong(cluster))
    } else {
        cluster
            .ask(view, node, Fence::default(), PeerRequest::Ping, STATE_WAIT)
            .await
    };
    match response {
        Ok(PeerResponse::Pong(state, _)) => {
            Progress::of(state, view.epoch, cluster.release().highest_level)
        }
        Ok(_) => Progress::OnOlderRelease,
        Err(_) => Progress::Silent,
    }
}

fn pong(cluster: &Cluster) -> PeerResponse {
    let env = cluster.env();
    let clocks = Clocks {
        own: env.own_clock(),
        agreed: env.time_source(env.now()).agreed(),
    };
    PeerResponse::Pong(own_state(cluster), clocks)
}

fn own_state(cluster: &Cluster) -> UpgradeState {
    let release = cluster.release();
    UpgradeState {
        highest_level: release.highest_level,
        holds_upgrade: release.holds_upgrade,
        format: cluster.store().format(),
        epoch: cluster.config_version().epoch,
    }
}

impl Progress {
    fn of(state: UpgradeState, epoch: u64, target: Level) -> Self {
        if state.highest_level < target {
            Self::OnOlderRelease
        } else if state.holds_upgrade {
            Self::Holding
        } else if state.epoch > epoch {
            Self::Ahead
        } else if state.format < target {
            Self::Willing
        } else {
            Self::Marked
        }
    }

    fn is_ready(self) -> bool {
        matches!(self, Self::Willing | Self::Marked)
    }
}
