//! Proposals that a node makes by itself.

use std::sync::Arc;
use std::time::Duration;

use super::Cluster;
use super::paxos::Electorate;
use crate::ring::RingMember;

const LOOK_EVERY: Duration = Duration::from_secs(2);

impl Cluster {
    /// Keeps this node's address in the config true, and has a new zone or weight decided once.
    pub async fn keep_own_entry(
        self: Arc<Self>,
        mut zone: Option<String>,
        mut weight: Option<u32>,
    ) {
        loop {
            let is_outdated = |view: &Arc<super::View>| {
                let me = &view.members[&self.me];
                me.address != self.address || zone.is_some() || weight.is_some()
            };
            if self.view().is_some_and(|view| is_outdated(&view)) {
                let decided = self.propose(|config| {
                    let Some(me) = config.members.get_mut(&self.me) else {
                        return Ok(());
                    };
                    me.address = self.address.clone();
                    let seat = me.ring_member(self.me);
                    let wanted = RingMember {
                        zone: zone.clone().or(seat.zone.clone()),
                        weight: weight.unwrap_or(seat.weight),
                        ..seat
                    };
                    if wanted == me.ring_member(self.me) {
                        Ok(())
                    } else {
                        config.set_zone_and_weight(&wanted)
                    }
                });
                // Asking again would undo an operator's abort.
                if decided.await.is_ok() {
                    (zone, weight) = (None, None);
                }
            }
            self.env.sleep_about(LOOK_EVERY).await;
        }
    }

    /// A proposer may die between the phases. Its change is then finished now, so that it cannot
    /// surprise the operator weeks later, when somebody proposes another.
    pub async fn finish_abandoned_proposals(self: Arc<Self>) {
        let mut before = None;
        loop {
            self.env.sleep_about(LOOK_EVERY).await;
            let Some(view) = self.view() else { continue };
            let undecided = self.undecided(&view);
            if let Some(config) = undecided.clone().filter(|_| undecided == before) {
                let _turn = self.proposing.lock().await;
                self.run_ballot(&view, Electorate::AllVoters, config, &mut None)
                    .await;
            }
            before = undecided;
        }
    }
}
