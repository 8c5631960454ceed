//! An empty node's search for a cluster.
//!
//! It asks its seeds until a member admits it. With `--bootstrap-expect N` it may find only other
//! empty nodes. The one with the lowest id then founds the cluster, once N nodes have pledged to
//! let nobody else do so for a while. The others find a member at their next try.

use std::collections::{BTreeMap, BTreeSet};
use std::sync::Arc;
use std::time::Duration;

use futures_util::future::join_all;
use tokio::time::{Instant, timeout};

use super::paxos::PROPOSAL_WAIT;
use super::watch::PING_WAIT;
use super::{Cluster, Failure};
use crate::env::Mark;
use crate::quic::NetError;
use crate::ring::NodeId;
use crate::transport::{
    JoinRequest, JoinResponse, PeerError, PeerRequest, PeerResponse, SeedStatus, Target,
};
use crate::{Code, Error};

const BOOTSTRAP_VOTE_LASTS: Duration = Duration::from_secs(10);
const FIRST_PAUSE: Duration = Duration::from_millis(100);
const LONGEST_PAUSE: Duration = Duration::from_secs(1);
const MAX_SEED_ADDRESSES: usize = 256;

/// How the search ended.
pub enum Arrival {
    Admitted(JoinResponse),
    /// This node is to found the cluster.
    Founder,
}

#[derive(Default)]
pub(super) struct BootstrapVote {
    willing: bool,
    given: Option<(NodeId, Instant)>,
}

type Outcomes = Vec<(Target, Result<PeerResponse, Failure>)>;

impl Cluster {
    /// Tries until it succeeds or is refused for good.
    pub async fn seek(
        &self,
        join_request: &JoinRequest,
        expect: Option<usize>,
    ) -> Result<Arrival, Error> {
        self.bootstrap_vote.lock().willing = expect.is_some();
        let mut pause = FIRST_PAUSE;
        loop {
            let error = match self.try_seeds(&self.seeds(), join_request, expect).await {
                Ok(arrival) => return Ok(arrival),
                Err(error) if matches!(error.code, Code::Refused | Code::UnknownNode) => {
                    return Err(error);
                }
                Err(error) => error,
            };
            if self.setback.lock().replace(error.detail.clone()).as_ref() != Some(&error.detail) {
                tracing::info!(reason = error.detail, "still trying to join");
            }
            self.env.mark(Mark::JoinRetried);
            self.env.sleep_about(pause).await;
            pause = LONGEST_PAUSE.min(pause * 2);
        }
    }

    /// One try.
    pub async fn try_seeds(
        &self,
        seeds: &[String],
        join_request: &JoinRequest,
        expect: Option<usize>,
    ) -> Result<Arrival, Error> {
        let probes = self
            .ask_seeds(
                seeds,
                PeerRequest::Probe {
                    bootstrap_vote: false,
                },
            )
            .await;
        let is_member = |outcome: &Result<_, _>| {
            matches!(outcome, Ok(PeerResponse::Probed(SeedStatus::Member)))
        };
        let members: Vec<&Target> = probes
            .iter()
            .filter(|probe| is_member(&probe.1))
            .map(|probe| &probe.0)
            .collect();
        if !members.is_empty() {
            self.bootstrap_vote.lock().willing = false;
            return self
                .apply(
                    members[self.env.random() as usize % members.len()],
                    join_request,
                )
                .await;
        }
        if !probes.is_empty()
            && probes
                .iter()
                .all(|probe| matches!(probe.1, Err(Failure::Net(NetError::HandshakeMismatch(_)))))
        {
            return Err(Error::new(Code::Refused, describe(&probes)));
        }
        match expect {
            Some(expect) => self.bootstrap(&probes, expect).await,
            None if probes.is_empty() => Err(Error::new(
                Code::Unavailable,
                "the seeds name no other node",
            )),
            None => Err(Error::new(Code::Unavailable, describe(&probes))),
        }
    }

    /// Answers a probe.
    pub fn seed_status(&self, caller: NodeId, bootstrap_vote: bool) -> SeedStatus {
        let (mut own, now) = (self.bootstrap_vote.lock(), self.env.now());
        if self.view().is_some() {
            return SeedStatus::Member;
        }
        let bound = own
            .given
            .is_some_and(|(to, until)| to != caller && now < until);
        if !own.willing || self.departure().is_some() || (bootstrap_vote && bound) {
            return SeedStatus::Unwilling;
        }
        if bootstrap_vote {
            own.given = Some((caller, now + BOOTSTRAP_VOTE_LASTS));
        }
        SeedStatus::Willing(self.me)
    }

    async fn apply(
        &self,
        handle_join: &Target,
        join_request: &JoinRequest,
    ) -> Result<Arrival, Error> {
        let request = PeerRequest::Join(Box::new(join_request.clone()));
        match self
            .ask_at(handle_join, request, PROPOSAL_WAIT + 3 * PING_WAIT)
            .await
        {
            Ok(PeerResponse::Admitted(admission)) => Ok(Arrival::Admitted(admission)),
            Err(Failure::Refused(PeerError::Rejected(error))) => Err(error),
            other => Err(Error::new(
                Code::Unavailable,
                describe(&[(handle_join.clone(), other)]),
            )),
        }
    }

    async fn bootstrap(&self, probes: &Outcomes, expect: usize) -> Result<Arrival, Error> {
        let waiting = |detail: String| Err(Error::new(Code::Unavailable, detail));
        let others = self.willing(probes);
        if others.len() + 1 < expect {
            return waiting(format!(
                "{} of the {expect} expected nodes are up",
                others.len() + 1
            ));
        }
        let started = self.env.now();
        if others.keys().all(|&other| self.me < other)
            && self.seed_status(self.me, true) != SeedStatus::Unwilling
        {
            let bootstrap_votes = self
                .ask_all(
                    others.into_values(),
                    PeerRequest::Probe {
                        bootstrap_vote: true,
                    },
                )
                .await;
            if self.willing(&bootstrap_votes).len() + 1 >= expect
                && self.env.now() - started < BOOTSTRAP_VOTE_LASTS / 2
            {
                return Ok(Arrival::Founder);
            }
        }
        waiting("another of the expected nodes is founding the cluster".into())
    }

    fn willing(&self, outcomes: &Outcomes) -> BTreeMap<NodeId, Target> {
        let willing = outcomes
            .iter()
            .filter_map(|(target, outcome)| match outcome {
                Ok(PeerResponse::Probed(SeedStatus::Willing(node))) if *node != self.me => {
                    Some((*node, target.clone()))
                }
                _ => None,
            });
        willing.collect()
    }

    /// Names are resolved each time, since they may come to stand for other addresses.
    pub(super) async fn ask_seeds(&self, seeds: &[String], request: PeerRequest) -> Outcomes {
        let target = |address: Arc<str>| Target {
            node: None,
            address,
        };
        let (mut addresses, mut unresolved) = (BTreeSet::new(), Vec::new());
        let lookups = join_all(
            seeds
                .iter()
                .map(|seed| timeout(PING_WAIT, self.network.resolve(seed))),
        )
        .await;
        for (seed, lookup) in seeds.iter().zip(lookups) {
            match lookup.unwrap_or_else(|_| {
                Err(NetError::NotSent(
                    "its name was not resolved in time".into(),
                ))
            }) {
                Ok(found) => {
                    addresses.extend(found.into_iter().filter(|address| *address != self.address))
                }
                Err(error) => unresolved.push((target(seed.as_str().into()), Err(error.into()))),
            }
        }
        let mut outcomes = self
            .ask_all(
                addresses.into_iter().take(MAX_SEED_ADDRESSES).map(target),
                request,
            )
            .await;
        outcomes.append(&mut unresolved);
        outcomes
    }

    /// Stops early at the first member, so that a dead seed does not slow a join.
    async fn ask_all(
        &self,
        targets: impl Iterator<Item = Target>,
        request: PeerRequest,
    ) -> Outcomes {
        let call = |target: Target| {
            let request = request.clone();
            Box::pin(async move {
                let outcome = self.ask_at(&target, request, PING_WAIT).await;
                (target, outcome)
            })
        };
        let (mut open, mut outcomes): (Vec<_>, Outcomes) =
            (targets.map(call).collect(), Vec::new());
        while !open.is_empty()
            && !matches!(
                outcomes.last(),
                Some((_, Ok(PeerResponse::Probed(SeedStatus::Member))))
            )
        {
            let (outcome, _, rest) = futures_util::future::select_all(open).await;
            outcomes.push(outcome);
            open = rest;
        }
        outcomes
    }
}

fn describe(outcomes: &[(Target, Result<PeerResponse, Failure>)]) -> String {
    let mut lines: Vec<String> = outcomes
        .iter()
        .map(|(target, outcome)| match outcome {
            Ok(_) => format!("{} is not in a cluster yet", target.address),
            Err(failure) => format!("{}: {failure}", target.address),
        })
        .collect();
    lines.sort();
    lines.join("; ")
}
