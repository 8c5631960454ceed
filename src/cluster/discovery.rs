//! An empty node's search for a cluster.
//!
//! It probes its seeds until it finds a member, and asks that one to admit it.
//!
//! With `--bootstrap-expect N` it may find only other empty nodes. The one with the lowest id then
//! founds the cluster, once N nodes have given it their *bootstrap vote*: a promise to let nobody
//! else do so for a while. The others find a member at their next try.

use std::collections::{BTreeMap, BTreeSet};
use std::sync::Arc;
use std::time::Duration;

use futures_util::future::{join_all, select_all};
use tokio::time::timeout;

use super::calls::{Failure, PING_WAIT, ask_at};
use super::join_state::BOOTSTRAP_VOTE_LASTS;
use super::local::Cluster;
use super::proposer::PROPOSAL_WAIT;
use crate::config::Level;
use crate::env::Mark;
use crate::quic::NetError;
use crate::ring::NodeId;
use crate::transport::{
    JoinRequest, JoinResponse, PeerError, PeerRequest, PeerResponse, SeedStatus, Target,
};
use crate::{Code, Error};

const FIRST_PAUSE: Duration = Duration::from_millis(100);
const LONGEST_PAUSE: Duration = Duration::from_secs(1);
const MAX_SEED_ADDRESSES: usize = 256;

/// How the search ended.
pub enum Arrival {
    Admitted(JoinResponse),
    /// This node is to found the cluster, at this level.
    Founder(Level),
}

pub struct Discovery<'a> {
    cluster: &'a Cluster,
}

/// What came of calling one address.
pub(super) struct SeedReply {
    target: Target,
    outcome: Result<PeerResponse, Failure>,
}

impl<'a> Discovery<'a> {
    pub fn new(cluster: &'a Cluster) -> Self {
        Self { cluster }
    }

    /// Tries until it succeeds or is refused for good. With `expected` nodes, it may found a
    /// cluster.
    pub async fn seek(
        &self,
        request: &JoinRequest,
        expected: Option<usize>,
    ) -> Result<Arrival, Error> {
        let join_state = self.cluster.join_state();
        join_state.bootstrap_vote().is_willing = expected.is_some();

        let mut pause = FIRST_PAUSE;
        loop {
            let error = match self.try_seeds(&join_state.seeds(), request, expected).await {
                Err(error) if !matches!(error.code, Code::Refused | Code::UnknownNode) => error,
                outcome => return outcome,
            };
            if join_state.record_failure(&error.detail) {
                tracing::info!(reason = error.detail, "still trying to join");
            }
            self.cluster.env().mark(Mark::JoinRetried);
            self.cluster.env().sleep_about(pause).await;
            pause = LONGEST_PAUSE.min(pause * 2);
        }
    }

    /// Tries once.
    pub async fn try_seeds(
        &self,
        seeds: &[String],
        request: &JoinRequest,
        expected: Option<usize>,
    ) -> Result<Arrival, Error> {
        let probe = PeerRequest::Probe {
            bootstrap_vote: false,
        };
        let replies = self.ask_seeds(seeds, probe).await;

        let members: Vec<&SeedReply> = replies
            .iter()
            .filter(|reply| reply.is_from_member())
            .collect();
        if !members.is_empty() {
            self.cluster.join_state().bootstrap_vote().is_willing = false;
            let member = members[self.cluster.env().random() as usize % members.len()];
            return self.ask_to_join(&member.target, request).await;
        }

        // To try again is of no use with the wrong secret or release.
        if !replies.is_empty() && replies.iter().all(SeedReply::is_mismatch) {
            return Err(Error::new(Code::Refused, describe(&replies)));
        }
        match expected {
            Some(expected) => self.try_to_found(&replies, expected).await,
            None if replies.is_empty() => Err(unavailable("the seeds name no other node")),
            None => Err(unavailable(describe(&replies))),
        }
    }

    /// Answers a probe.
    pub fn status(&self) -> SeedStatus {
        self.answer_probe(None)
    }

    /// Answers a probe that asks for this node's bootstrap vote. `Willing` gives it.
    pub fn vote_for(&self, candidate: NodeId) -> SeedStatus {
        self.answer_probe(Some(candidate))
    }

    /// Seeds' names are resolved each time, since they may come to stand for other addresses.
    pub(super) async fn ask_seeds(&self, seeds: &[String], request: PeerRequest) -> Vec<SeedReply> {
        let network = self.cluster.network();
        let lookups = join_all(
            seeds
                .iter()
                .map(|seed| timeout(PING_WAIT, network.resolve(seed))),
        )
        .await;

        let target = |address| Target {
            node: None,
            address,
        };
        let mut addresses = BTreeSet::new();
        let mut unresolved = Vec::new();
        for (seed, lookup) in seeds.iter().zip(lookups) {
            let late = |_| {
                Err(NetError::NotSent(
                    "its name was not resolved in time".into(),
                ))
            };
            match lookup.unwrap_or_else(late) {
                Ok(found) => addresses.extend(found),
                Err(error) => unresolved.push(SeedReply {
                    target: target(Arc::from(seed.as_str())),
                    outcome: Err(error.into()),
                }),
            }
        }
        addresses.remove(self.cluster.address());

        let targets = addresses.into_iter().take(MAX_SEED_ADDRESSES).map(target);
        let mut replies = self.ask_until_a_member(targets, request).await;
        replies.append(&mut unresolved);
        replies
    }

    fn answer_probe(&self, candidate: Option<NodeId>) -> SeedStatus {
        let mut vote = self.cluster.join_state().bootstrap_vote();
        if self.cluster.view().is_some() {
            return SeedStatus::Member;
        }
        if !vote.is_willing || self.cluster.departure().is_some() {
            return SeedStatus::Unwilling;
        }
        if let Some(candidate) = candidate
            && !vote.give(candidate, self.cluster.env().now())
        {
            return SeedStatus::Unwilling;
        }
        SeedStatus::Willing(self.cluster.me())
    }

    async fn ask_to_join(&self, member: &Target, request: &JoinRequest) -> Result<Arrival, Error> {
        let request = PeerRequest::Join(Box::new(request.clone()));
        // The member first pings this node and the one that it replaces, and then proposes.
        let wait = PROPOSAL_WAIT + 3 * PING_WAIT;
        match ask_at(self.cluster, member, request, wait).await {
            Ok(PeerResponse::Admitted(response)) => Ok(Arrival::Admitted(response)),
            Err(Failure::Refused(PeerError::Rejected(error))) => Err(error),
            outcome => Err(unavailable(describe(&[SeedReply {
                target: member.clone(),
                outcome,
            }]))),
        }
    }

    async fn try_to_found(&self, probes: &[SeedReply], expected: usize) -> Result<Arrival, Error> {
        let me = self.cluster.me();
        let others = self.willing_others(probes);
        let found = others.len() + 1;
        if found < expected {
            return Err(unavailable(format!(
                "{found} of the {expected} expected nodes are up"
            )));
        }

        let started = self.cluster.env().now();
        let has_lowest_id = others.keys().all(|&other| me < other);
        if has_lowest_id && self.vote_for(me) != SeedStatus::Unwilling {
            let probe = PeerRequest::Probe {
                bootstrap_vote: true,
            };
            let level = self.founding_level(others.values()).await;
            let replies = self.ask_until_a_member(others.into_values(), probe).await;
            let votes = self.willing_others(&replies).len() + 1;
            // The votes must still hold when the cluster has been founded.
            let is_in_time = self.cluster.env().now() - started < BOOTSTRAP_VOTE_LASTS / 2;
            if votes >= expected && is_in_time {
                return Ok(Arrival::Founder(level));
            }
        }
        Err(unavailable(
            "another of the expected nodes is founding the cluster",
        ))
    }

    /// A new cluster has the highest level only if all its founding nodes can read that, and none holds
    /// the upgrade. From a lower one it rises by itself.
    async fn founding_level(&self, others: impl Iterator<Item = &Target>) -> Level {
        let ping = |target| ask_at(self.cluster, target, PeerRequest::Ping, PING_WAIT);
        let mut level = self.cluster.release().founding_level();
        for response in join_all(others.map(ping)).await {
            level = match response {
                Ok(PeerResponse::Pong(state, _)) if !state.holds_upgrade => {
                    level.min(state.highest_level)
                }
                _ => Level::FIRST,
            };
        }
        level
    }

    /// By id, since several seeds may lead to one node, and some to this one.
    fn willing_others(&self, replies: &[SeedReply]) -> BTreeMap<NodeId, Target> {
        let mut willing = BTreeMap::new();
        for reply in replies {
            if let Ok(PeerResponse::Probed(SeedStatus::Willing(node))) = reply.outcome
                && node != self.cluster.me()
            {
                willing.insert(node, reply.target.clone());
            }
        }
        willing
    }

    /// Asks all at once, and stops at the first member, so that a dead seed does not slow a join.
    async fn ask_until_a_member(
        &self,
        targets: impl Iterator<Item = Target>,
        request: PeerRequest,
    ) -> Vec<SeedReply> {
        let ask = |target: Target| {
            let request = request.clone();
            Box::pin(async move {
                let outcome = ask_at(self.cluster, &target, request, PING_WAIT).await;
                SeedReply { target, outcome }
            })
        };
        let mut open: Vec<_> = targets.map(ask).collect();
        let mut replies = Vec::new();
        while !open.is_empty() && !replies.last().is_some_and(SeedReply::is_from_member) {
            let (reply, _, rest) = select_all(open).await;
            replies.push(reply);
            open = rest;
        }
        replies
    }
}

impl SeedReply {
    fn is_from_member(&self) -> bool {
        matches!(self.outcome, Ok(PeerResponse::Probed(SeedStatus::Member)))
    }

    fn is_mismatch(&self) -> bool {
        matches!(
            self.outcome,
            Err(Failure::Net(NetError::HandshakeMismatch(_)))
        )
    }
}

/// Says why none of these addresses led to a cluster.
fn describe(replies: &[SeedReply]) -> String {
    let mut lines: Vec<String> = replies
        .iter()
        .map(|SeedReply { target, outcome }| match outcome {
            Ok(_) => format!("{} is not in a cluster yet", target.address),
            Err(failure) => format!("{}: {failure}", target.address),
        })
        .collect();
    lines.sort();
    lines.join("; ")
}

fn unavailable(detail: impl Into<String>) -> Error {
    Error::new(Code::Unavailable, detail)
}
