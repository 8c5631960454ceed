//! Deciding the next cluster config, by single-decree Paxos.
//!
//! The voters of epoch e decide epoch e+1. A proposer first has a majority *promise* to ignore lower
//! ballots. If any of them has already *accepted* a config, the proposer must carry on with the
//! latest such one in place of its own, since it may have been chosen. Once a majority has accepted a
//! ballot, its config is decided. Any node may propose, and clients' requests never wait for this.

use std::sync::Arc;
use std::time::Duration;

use serde::{Deserialize, Serialize};
use tokio::time::{timeout, timeout_at};

use super::{Calls, Cluster, Failure, View};
use crate::config::ClusterConfig;
use crate::env::{Bug, Env, Mark};
use crate::protocol::Quorum;
use crate::ring::NodeId;
use crate::storage::{DiskError, Store};
use crate::transport::{Ballot, Call, Fence, PeerError, PeerRequest, PeerResponse};
use crate::version::GcEpoch;
use crate::{Code, Error};

const VOTE: &str = "vote";
pub(super) const PROPOSAL_WAIT: Duration = Duration::from_secs(10);
const PHASE_WAIT: Duration = Duration::from_secs(3);
const BACKOFF: Duration = Duration::from_millis(100);
/// A forced epoch leaps ahead, so that it beats whatever the lost majority decided unheard.
const FORCED_LEAP: u64 = 1000;

/// What this node has said about the successor of epoch `base`.
#[derive(Default, Serialize, Deserialize)]
pub(super) struct Vote {
    base: u64,
    promised: Ballot,
    accepted: Option<(Ballot, Arc<ClusterConfig>)>,
    /// The last ballot that beat one of this node's.
    #[serde(skip)]
    rival: Ballot,
}

/// Whose majority decides.
#[derive(Clone, Copy, PartialEq, Eq)]
pub(super) enum Electorate {
    AllVoters,
    /// Unsafe by design: the operator vouches that the others are gone for good.
    Survivors,
}

impl Vote {
    pub fn load(env: &Env, store: &Store) -> Result<Self, DiskError> {
        if env.planted(Bug::ForgetPromise) {
            return Ok(Self::default());
        }
        Ok(store.metadata(VOTE)?.unwrap_or_default())
    }

    fn highest_counter(&self) -> u64 {
        self.promised.max(self.rival).counter
    }

    pub fn clear(&mut self, store: &Store) {
        *self = Self::default();
        store.remove_metadata(VOTE);
    }
}

impl Cluster {
    /// The acceptor's part: a promise, or with a config an acceptance. Either is on disk before it is told.
    pub async fn vote(
        &self,
        base: u64,
        ballot: Ballot,
        config: Option<Arc<ClusterConfig>>,
    ) -> Result<PeerResponse, PeerError> {
        let answer = {
            let mut vote = self.vote.lock();
            if base < vote.base.max(self.config_version().epoch) {
                return Err(PeerError::Stale(GcEpoch::default()));
            }
            if base > vote.base {
                *vote = Vote {
                    base,
                    ..Vote::default()
                };
            }
            if ballot < vote.promised {
                return Err(PeerError::Outvoted(vote.promised));
            }
            vote.promised = ballot;
            let answer = match config {
                None => PeerResponse::Promised(vote.accepted.clone()),
                Some(config) => {
                    vote.accepted = Some((ballot, config));
                    PeerResponse::Done
                }
            };
            self.store.set_metadata(VOTE, &*vote);
            answer
        };
        self.store.sync_metadata().await?;
        Ok(answer)
    }

    /// Has an edit decided. It may be run on several epochs, and must change nothing once it has taken effect.
    pub async fn propose(
        self: &Arc<Self>,
        edit: impl Fn(&mut ClusterConfig) -> Result<(), Error>,
    ) -> Result<Arc<View>, Error> {
        self.propose_to(Electorate::AllVoters, edit).await
    }

    pub(super) async fn propose_to(
        self: &Arc<Self>,
        electorate: Electorate,
        edit: impl Fn(&mut ClusterConfig) -> Result<(), Error>,
    ) -> Result<Arc<View>, Error> {
        let deadline = self.env.now() + PROPOSAL_WAIT;
        let busy = |_| {
            Error::new(
                Code::Overloaded,
                "other changes to the cluster are being decided; try again",
            )
        };
        let _turn = timeout_at(deadline, self.proposing.lock())
            .await
            .map_err(busy)?;
        let mut offered: Option<Arc<ClusterConfig>> = None;
        let error = loop {
            let view = match self.member() {
                Ok(view) if offered.as_ref() == Some(&view.config) => return Ok(view),
                Ok(view) => view,
                Err(error) => break error,
            };
            let mut draft = ClusterConfig::clone(&view);
            draft.epoch += if electorate == Electorate::Survivors {
                FORCED_LEAP
            } else {
                1
            };
            if let Err(error) = edit(&mut draft) {
                break error;
            }
            if (ClusterConfig {
                epoch: view.epoch,
                ..draft.clone()
            }) == *view.config
            {
                return Ok(view);
            }
            if let Some(error) = lacks_majority(&view, &voters(&view, electorate)) {
                break error;
            }
            if self.env.now() >= deadline {
                break Error::new(
                    Code::Unavailable,
                    "a majority of the members did not agree in time",
                );
            }
            if !self
                .run_ballot(&view, electorate, Arc::new(draft), &mut offered)
                .await
            {
                self.env.sleep_about(BACKOFF).await;
            }
        };
        Err(if offered.is_some() {
            error.maybe_applied()
        } else {
            error
        })
    }

    /// A config that this node has accepted, and has not seen decided or beaten.
    pub(super) fn undecided(&self, view: &View) -> Option<Arc<ClusterConfig>> {
        let vote = self.vote.lock();
        vote.accepted
            .as_ref()
            .filter(|_| vote.base == view.epoch)
            .map(|(_, config)| config.clone())
    }

    /// Tells whether a successor was decided. `offered` is set before `draft` can have been accepted.
    pub(super) async fn run_ballot(
        self: &Arc<Self>,
        view: &Arc<View>,
        electorate: Electorate,
        draft: Arc<ClusterConfig>,
        offered: &mut Option<Arc<ClusterConfig>>,
    ) -> bool {
        let voters = voters(view, electorate);
        let ballot = Ballot {
            counter: self.vote.lock().highest_counter() + 1,
            nonce: self.env.random(),
        };
        let Some(promises) = self.phase(view, &voters, ballot, None).await else {
            return false;
        };
        let accepted = promises.into_iter().filter_map(|promise| match promise {
            PeerResponse::Promised(accepted) => accepted,
            _ => None,
        });
        // Survivors cannot decide an ordinary epoch: the lost majority may have decided another.
        let binding = accepted
            .filter(|(_, other)| electorate == Electorate::AllVoters || other.epoch == draft.epoch);
        let earlier = binding
            .max_by_key(|(ballot, _)| *ballot)
            .map(|(_, config)| config);
        let config = match earlier {
            Some(earlier) => {
                self.env.mark(Mark::AcceptedConfigAdopted);
                earlier
            }
            None => offered.insert(draft.clone()).clone(),
        };
        if self
            .phase(view, &voters, ballot, Some(config.clone()))
            .await
            .is_none()
        {
            return false;
        }
        if config != draft {
            self.env.mark(Mark::ProposalLost);
        }
        self.adopt(config);
        self.greet_peers();
        // Those who are members no more must hear of it too.
        if let Some(new) = self.view() {
            let former = view.peers().filter(|&peer| !new.is_present(peer));
            former.for_each(|peer| self.ping(view, peer));
        }
        true
    }

    /// The answers of a majority.
    async fn phase(
        self: &Arc<Self>,
        view: &View,
        voters: &[NodeId],
        ballot: Ballot,
        config: Option<Arc<ClusterConfig>>,
    ) -> Option<Vec<PeerResponse>> {
        let request = config
            .clone()
            .map_or(PeerRequest::Prepare(ballot), |config| {
                PeerRequest::Accept(ballot, config)
            });
        let call = Call {
            config_version: view.config_version,
            fence: Fence::default(),
            request,
        };
        let mut calls = Calls::default();
        for &voter in voters {
            if voter == self.me {
                let (cluster, base, config) = (self.clone(), view.epoch, config.clone());
                calls.add_own(
                    voter,
                    async move { cluster.vote(base, ballot, config).await },
                );
            } else {
                calls.send(self, view, voter, &call);
            }
        }
        let count = async {
            let mut answers = Vec::new();
            while answers.len() < Quorum::Majority.of(voters.len()) {
                match calls.next(self).await? {
                    (_, Ok(answer)) => answers.push(answer),
                    (_, Err(Failure::Refused(PeerError::Outvoted(higher)))) => {
                        self.env.mark(Mark::BallotRejected);
                        self.vote.lock().rival = higher;
                        return None;
                    }
                    (voter, Err(Failure::Refused(PeerError::Stale(_)))) => {
                        self.catch_up(view, voter).await;
                        return None;
                    }
                    (_, Err(_)) => {}
                }
            }
            Some(answers)
        };
        timeout(PHASE_WAIT, count).await.ok()?
    }
}

fn voters(view: &View, electorate: Electorate) -> Vec<NodeId> {
    let mut voters = view.voters();
    voters.retain(|&voter| electorate == Electorate::AllVoters || view.is_reachable(voter));
    voters
}

pub(super) fn lacks_majority(view: &View, voters: &[NodeId]) -> Option<Error> {
    let down: Vec<NodeId> = voters
        .iter()
        .copied()
        .filter(|&voter| !view.is_reachable(voter))
        .collect();
    (voters.len() - down.len() < Quorum::Majority.of(voters.len())).then(|| {
        let down = view.names_of(down);
        Error::new(
            Code::Unavailable,
            format!("a change needs a majority of the members, and these are down: {down}"),
        )
    })
}
