//! Deciding the next cluster config, by single-decree Paxos.
//!
//! The voters of epoch e decide epoch e+1. Any node may propose, in two phases:
//!
//! 1. *Prepare.* A majority promise to refuse lower ballots, and each tells what it has accepted.
//! 2. *Accept.* The proposer asks them to accept a config. If any had accepted one, it must be the
//!    one with the highest ballot, since that may have been chosen. Otherwise it is the proposer's
//!    own.
//!
//! Once a majority has accepted a ballot, its config is decided.
//!
//! For example, A has B accept a join, which with A's own vote is a majority of three, and then
//! dies. C wants to create a namespace. Any majority that promises to C includes A or B, so C finds
//! the join and completes it as epoch e+1. It then proposes the namespace again, as e+2.

use std::sync::Arc;
use std::time::Duration;

use tokio::time::{timeout, timeout_at};

use super::acceptor::Phase;
use super::calls::{Calls, Failure};
use super::local::Cluster;
use super::view::View;
use crate::config::ClusterConfig;
use crate::env::{Bug, Mark};
use crate::protocol::Quorum;
use crate::ring::NodeId;
use crate::transport::{Ballot, Fence, PeerError, PeerRequest, PeerResponse};
use crate::{Code, Error};

pub(super) const PROPOSAL_WAIT: Duration = Duration::from_secs(10);
const PHASE_WAIT: Duration = Duration::from_secs(3);
const BACKOFF: Duration = Duration::from_millis(100);

/// Whose majority decides.
#[derive(Clone, Copy, PartialEq, Eq)]
pub(super) enum Electorate {
    AllVoters,
    /// The members that can be reached, joiners and leavers too. Unsafe by design: the operator
    /// vouches that the others are gone for good.
    Survivors,
}

/// The proposer of one change to the config.
pub struct ConfigProposer<'a> {
    cluster: &'a Arc<Cluster>,
    electorate: Electorate,
    /// The last config of its own that it asked anyone to accept, and so may yet be decided.
    offered: Option<Arc<ClusterConfig>>,
}

impl<'a> ConfigProposer<'a> {
    pub fn new(cluster: &'a Arc<Cluster>) -> Self {
        Self::among(cluster, Electorate::AllVoters)
    }

    pub(super) fn among(cluster: &'a Arc<Cluster>, electorate: Electorate) -> Self {
        Self {
            cluster,
            electorate,
            offered: None,
        }
    }

    /// Has an edit decided, and returns a view from after that, in which a later edit may have undone it.
    /// The edit may be run on several epochs, and must change nothing once it has taken effect.
    pub async fn propose(
        mut self,
        edit: impl Fn(&mut ClusterConfig) -> Result<(), Error>,
    ) -> Result<Arc<View>, Error> {
        match self.propose_until_decided(edit).await {
            Err(error) if self.offered.is_some() => Err(error.maybe_applied()),
            outcome => outcome,
        }
    }

    async fn propose_until_decided(
        &mut self,
        edit: impl Fn(&mut ClusterConfig) -> Result<(), Error>,
    ) -> Result<Arc<View>, Error> {
        let cluster = self.cluster;
        let deadline = cluster.env().now() + PROPOSAL_WAIT;
        let Ok(_turn) = timeout_at(deadline, cluster.proposer_turn().lock()).await else {
            let detail = "other changes to the cluster are being decided; try again";
            return Err(Error::new(Code::Overloaded, detail));
        };

        let mut rivals = 1;
        loop {
            let view = cluster.member()?;
            // A rival may have had the offer decided, and a later edit may have undone it since.
            let fate = self.offered.as_ref().map(|it| view.descends_from(it));
            let is_forgotten = cluster.env().planted(Bug::RepeatDecidedEdit);
            if fate == Some(Some(true)) && !is_forgotten {
                return Ok(view);
            }
            let Some(draft) = self.draft(&view, &edit)? else {
                return Ok(view);
            };
            if fate == Some(None) {
                let detail = "other changes to the cluster have overtaken this one";
                return Err(Error::new(Code::Unavailable, detail));
            }
            check_majority(&view, &self.voters(&view))?;
            if cluster.env().now() >= deadline {
                let detail = "a majority of the members did not agree in time";
                return Err(Error::new(Code::Unavailable, detail));
            }
            if self.run_ballot(&view, draft).await.is_none() {
                let pause = BACKOFF + time_for_far_ballots(&view, rivals);
                cluster.env().sleep_about(pause).await;
                rivals = view.members.len().min(4 * rivals);
            }
        }
    }

    /// The successor of the view's config, or `None` if the edit changes nothing.
    fn draft(
        &self,
        view: &View,
        edit: impl Fn(&mut ClusterConfig) -> Result<(), Error>,
    ) -> Result<Option<Arc<ClusterConfig>>, Error> {
        let mut draft = ClusterConfig::clone(view);
        draft.epoch += match self.electorate {
            Electorate::AllVoters => 1,
            Electorate::Survivors => ClusterConfig::FORCED_LEAP,
        };
        edit(&mut draft)?;

        let in_same_epoch = ClusterConfig {
            epoch: view.epoch,
            ..draft.clone()
        };
        draft.set_parent(view);
        Ok((in_same_epoch != *view.config).then(|| Arc::new(draft)))
    }

    /// Runs both phases once. Returns the config that was decided, which need not be `draft`.
    pub(super) async fn run_ballot(
        &mut self,
        view: &Arc<View>,
        draft: Arc<ClusterConfig>,
    ) -> Option<Arc<ClusterConfig>> {
        let env = self.cluster.env();
        let voters = self.voters(view);
        let ballot = Ballot {
            counter: self.cluster.acceptor().highest_counter() + 1,
            nonce: env.random(),
        };

        let promises = self
            .run_phase(view, &voters, ballot, Phase::Prepare)
            .await?;
        let config = match self.possibly_chosen(promises, &draft) {
            Some(earlier) => {
                env.mark(Mark::AcceptedConfigAdopted);
                earlier
            }
            None => self.offered.insert(draft.clone()).clone(),
        };

        self.run_phase(view, &voters, ballot, Phase::Accept(config.clone()))
            .await?;
        if config != draft {
            env.mark(Mark::ProposalLost);
        }
        self.cluster.adopt(config.clone());
        self.announce(view);
        Some(config)
    }

    /// The accepted config with the highest ballot among the promises.
    fn possibly_chosen(
        &self,
        promises: Vec<PeerResponse>,
        draft: &ClusterConfig,
    ) -> Option<Arc<ClusterConfig>> {
        let accepted = promises.into_iter().filter_map(|promise| match promise {
            PeerResponse::Promised(accepted) => accepted,
            _ => None,
        });
        // Survivors must not decide an ordinary epoch: the lost majority may have decided it
        // otherwise.
        accepted
            .filter(|(_, config)| {
                self.electorate == Electorate::AllVoters || config.epoch == draft.epoch
            })
            .max_by_key(|(ballot, _)| *ballot)
            .map(|(_, config)| config)
    }

    /// Pings the members of the new config and those that it drops, so that they fetch it.
    fn announce(&self, old: &Arc<View>) {
        self.cluster.greet_peers();
        if let Some(new) = self.cluster.view() {
            for peer in old.peers().filter(|&peer| !new.is_present(peer)) {
                self.cluster.ping(old, peer);
            }
        }
    }

    /// The votes of a majority, or `None` if this ballot cannot get them.
    async fn run_phase(
        &self,
        view: &View,
        voters: &[NodeId],
        ballot: Ballot,
        phase: Phase,
    ) -> Option<Vec<PeerResponse>> {
        let request = match &phase {
            Phase::Prepare => PeerRequest::Prepare(ballot),
            Phase::Accept(config) => PeerRequest::Accept {
                ballot,
                config: config.clone(),
            },
        };
        let call = view.call(Fence::default(), request);

        let mut calls = Calls::default();
        for &voter in voters {
            if voter == view.me {
                let cluster = self.cluster.clone();
                let base = view.epoch;
                let phase = phase.clone();
                calls.add_own(
                    voter,
                    async move { vote(&cluster, base, ballot, phase).await },
                );
            } else {
                calls.send(self.cluster, view, voter, &call);
            }
        }
        let majority = Quorum::Majority.of(voters.len());
        debug_assert!(
            2 * majority > voters.len(),
            "any two majorities share a voter"
        );
        timeout(PHASE_WAIT, self.count_votes(view, &mut calls, majority))
            .await
            .ok()?
    }

    async fn count_votes(
        &self,
        view: &View,
        calls: &mut Calls,
        majority: usize,
    ) -> Option<Vec<PeerResponse>> {
        let mut votes = Vec::new();
        while votes.len() < majority {
            let (voter, outcome) = calls.next(self.cluster).await?;
            match outcome {
                Ok(vote) => votes.push(vote),
                Err(Failure::Refused(PeerError::Outvoted(higher))) => {
                    self.cluster.env().mark(Mark::BallotRejected);
                    self.cluster.acceptor().note_rival(higher);
                    return None;
                }
                Err(Failure::Refused(PeerError::Stale(_))) => {
                    self.cluster.catch_up(view, voter).await;
                    return None;
                }
                Err(_) => {}
            }
        }
        Some(votes)
    }

    fn voters(&self, view: &View) -> Vec<NodeId> {
        match self.electorate {
            Electorate::AllVoters => view.voters(),
            Electorate::Survivors => view
                .present()
                .filter(|&node| view.is_reachable(node))
                .collect(),
        }
    }
}

/// Across regions a ballot takes two long round trips, in which any rival spoils it. So each must leave the others that time.
pub(super) fn time_for_far_ballots(view: &View, rivals: usize) -> Duration {
    let far = view.peers().filter(|&peer| view.is_far(peer));
    let round_trip = far.map(|peer| view.round_trip(peer)).max();
    (2 * rivals as u32 * round_trip.unwrap_or_default()).min(PROPOSAL_WAIT / 2)
}

/// This node's vote on the successor of epoch `base`.
pub async fn vote(
    cluster: &Cluster,
    base: u64,
    ballot: Ballot,
    phase: Phase,
) -> Result<PeerResponse, PeerError> {
    // A restored founder may have begun this ballot just before it met its cluster.
    if let Phase::Accept(config) = &phase
        && cluster
            .view()
            .is_some_and(|view| config.is_outgrown_by(&view))
    {
        return Err(PeerError::Forked);
    }
    let own_epoch = cluster.config_version().epoch;
    cluster
        .acceptor()
        .vote(own_epoch, base, ballot, phase)
        .await
}

/// Refuses a change for which too few of the voters can be reached.
pub(super) fn check_majority(view: &View, voters: &[NodeId]) -> Result<(), Error> {
    let mut down = voters.to_vec();
    down.retain(|&voter| !view.is_reachable(voter));
    if voters.len() - down.len() >= Quorum::Majority.of(voters.len()) {
        return Ok(());
    }
    let down = view.names_of(down);
    let detail = format!("a change needs a majority of the members, and these are down: {down}");
    Err(Error::new(Code::Unavailable, detail))
}
