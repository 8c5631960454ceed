//! The Paxos acceptor for the cluster config. `proposer` describes the protocol.

use std::sync::Arc;

use parking_lot::Mutex;
use serde::{Deserialize, Serialize};

use crate::config::ClusterConfig;
use crate::env::{Bug, Env};
use crate::storage::{DiskError, Store};
use crate::transport::{Ballot, PeerError, PeerResponse};
use crate::version::GcEpoch;

/// The name of the vote among the node's metadata.
const VOTE: &str = "vote";

pub(super) struct ConfigAcceptor {
    store: Arc<Store>,
    vote: Mutex<Vote>,
}

/// What a proposer asks of an acceptor.
#[derive(Clone)]
pub enum Phase {
    Prepare,
    Accept(Arc<ClusterConfig>),
}

/// What this node has said about the successor of epoch `base`.
#[derive(Default, Serialize, Deserialize)]
struct Vote {
    base: u64,
    promised: Ballot,
    accepted: Option<(Ballot, Arc<ClusterConfig>)>,
    /// The last ballot that beat one of this node's own. It only helps to choose the next.
    #[serde(skip)]
    rival: Ballot,
}

impl ConfigAcceptor {
    pub fn open(env: &Env, store: Arc<Store>) -> Result<Self, DiskError> {
        let vote = if env.planted(Bug::ForgetPromise) {
            Vote::default()
        } else {
            store.metadata(VOTE)?.unwrap_or_default()
        };
        Ok(Self {
            store,
            vote: Mutex::new(vote),
        })
    }

    /// Votes on the successor of epoch `base`, and answers once the vote is on disk. `own_epoch` is
    /// that of this node's config.
    pub async fn vote(
        &self,
        own_epoch: u64,
        base: u64,
        ballot: Ballot,
        phase: Phase,
    ) -> Result<PeerResponse, PeerError> {
        let response = self.stage_vote(own_epoch, base, ballot, phase)?;
        self.store.sync_metadata().await?;
        Ok(response)
    }

    /// A successor of `epoch` that this node has accepted, and has not seen decided or beaten.
    pub fn undecided(&self, epoch: u64) -> Option<Arc<ClusterConfig>> {
        let vote = self.vote.lock();
        let (_, config) = vote.accepted.as_ref()?;
        (vote.base == epoch).then(|| config.clone())
    }

    /// The highest counter among the ballots that this node knows of.
    pub fn highest_counter(&self) -> u64 {
        let vote = self.vote.lock();
        vote.promised.max(vote.rival).counter
    }

    pub fn note_rival(&self, ballot: Ballot) {
        self.vote.lock().rival = ballot;
    }

    /// Forgets the vote, for a node that leaves its cluster of one.
    pub fn clear(&self) {
        let mut vote = self.vote.lock();
        *vote = Vote::default();
        self.store.remove_metadata(VOTE);
    }

    fn stage_vote(
        &self,
        own_epoch: u64,
        base: u64,
        ballot: Ballot,
        phase: Phase,
    ) -> Result<PeerResponse, PeerError> {
        let mut vote = self.vote.lock();
        if base < vote.base.max(own_epoch) {
            // That successor is decided already.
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
        let response = match phase {
            Phase::Prepare => PeerResponse::Promised(vote.accepted.clone()),
            Phase::Accept(config) => {
                self.store.require_format(config.level);
                vote.accepted = Some((ballot, config));
                PeerResponse::Done
            }
        };
        debug_assert!(
            vote.accepted
                .as_ref()
                .is_none_or(|(accepted, _)| *accepted <= vote.promised),
            "whatever is accepted has been promised"
        );
        self.store.set_metadata(VOTE, &*vote);
        Ok(response)
    }
}
