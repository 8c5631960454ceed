//! The changes to the config that a node proposes unasked.

use std::sync::Arc;
use std::time::Duration;

use super::local::Cluster;
use super::proposer::{ConfigProposer, time_for_far_ballots};
use crate::Error;
use crate::config::ClusterConfig;

const CHECK_EVERY: Duration = Duration::from_secs(2);

/// Keeps this node's address in the config true, and has a new zone or weight decided once.
pub async fn keep_own_entry(
    cluster: Arc<Cluster>,
    mut zone: Option<String>,
    mut weight: Option<u32>,
) {
    loop {
        let is_outdated = cluster.view().is_some_and(|view| {
            view.members[&view.me].address != *cluster.address()
                || zone.is_some()
                || weight.is_some()
        });
        if is_outdated {
            let edit = |config: &mut ClusterConfig| {
                update_own_entry(config, &cluster, zone.as_deref(), weight)
            };
            // To propose them again would undo an operator's abort.
            if ConfigProposer::new(&cluster).propose(edit).await.is_ok() {
                zone = None;
                weight = None;
            }
        }
        cluster.env().sleep_about(CHECK_EVERY).await;
    }
}

fn update_own_entry(
    config: &mut ClusterConfig,
    cluster: &Cluster,
    zone: Option<&str>,
    weight: Option<u32>,
) -> Result<(), Error> {
    let Some(member) = config.members.get_mut(&cluster.me()) else {
        return Ok(());
    };
    member.address = cluster.address().clone();

    let current = member.ring_member(cluster.me());
    let mut wanted = current.clone();
    if let Some(zone) = zone {
        wanted.zone = Some(zone.to_owned());
    }
    if let Some(weight) = weight {
        wanted.weight = weight;
    }
    if wanted == current {
        return Ok(());
    }
    config.set_zone_and_weight(&wanted)
}

/// A proposer may die between the two phases. Its change is finished soon after, so that it cannot
/// surprise the operator weeks later, when somebody proposes another.
pub async fn finish_abandoned_proposals(cluster: Arc<Cluster>) {
    let mut at_last_check = None;
    let mut pause = CHECK_EVERY;
    loop {
        cluster.env().sleep_about(pause).await;
        let Some(view) = cluster.view() else { continue };
        let undecided = cluster.acceptor().undecided(view.epoch);
        let rivals = undecided.as_ref().map_or(0, |_| view.members.len());
        pause = CHECK_EVERY + time_for_far_ballots(&view, rivals);
        if let Some(config) = &undecided
            && undecided == at_last_check
        {
            let _turn = cluster.proposer_turn().lock().await;
            ConfigProposer::new(&cluster)
                .run_ballot(&view, config.clone())
                .await;
        }
        at_last_check = undecided;
    }
}
