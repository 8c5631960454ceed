//! Deciding the next cluster document, by single-decree Paxos.
//!
//! The voters of epoch e decide epoch e+1. A proposer first has a majority *promise* to ignore lower
//! ballots. If any of them has already *accepted* a document, the proposer must carry on with the
//! latest such one in place of its own, since it may have been chosen. Once a majority has accepted a
//! ballot, its document is decided. Any node may propose, and clients' requests never wait for this.

use std::sync::Arc;
use std::time::Duration;

use serde::{Deserialize, Serialize};
use tokio::time::{timeout, timeout_at};

use super::{Calls, Cluster, Failure, View};
use crate::env::{Bug, Env, Mark};
use crate::ring::{Document, NodeId, Quorum};
use crate::storage::{DiskError, Store};
use crate::transport::{Answer, Ask, Ballot, Call, Refusal, Stamp};
use crate::version::Round;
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
    accepted: Option<(Ballot, Arc<Document>)>,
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
        Ok(store.note(VOTE)?.unwrap_or_default())
    }

    fn highest_counter(&self) -> u64 {
        self.promised.max(self.rival).counter
    }

    pub fn clear(&mut self, store: &Store) {
        *self = Self::default();
        store.remove_note(VOTE);
    }
}

impl Cluster {
    /// The acceptor's part: a promise, or with a document an acceptance. Either is on disk before it is told.
    pub async fn vote(
        &self,
        base: u64,
        ballot: Ballot,
        document: Option<Arc<Document>>,
    ) -> Result<Answer, Refusal> {
        let answer = {
            let mut vote = self.vote.lock();
            if base < vote.base.max(self.edition().epoch) {
                return Err(Refusal::Stale(Round::default()));
            }
            if base > vote.base {
                *vote = Vote { base, ..Vote::default() };
            }
            if ballot < vote.promised {
                return Err(Refusal::Outvoted(vote.promised));
            }
            vote.promised = ballot;
            let answer = match document {
                None => Answer::Promised(vote.accepted.clone()),
                Some(document) => {
                    vote.accepted = Some((ballot, document));
                    Answer::Done
                }
            };
            self.store.set_note(VOTE, &*vote);
            answer
        };
        self.store.sync_notes().await?;
        Ok(answer)
    }

    /// Has an edit decided. It may be run on several epochs, and must change nothing once it has taken effect.
    pub async fn propose(
        self: &Arc<Self>,
        edit: impl Fn(&mut Document) -> Result<(), Error>,
    ) -> Result<Arc<View>, Error> {
        self.propose_to(Electorate::AllVoters, edit).await
    }

    pub(super) async fn propose_to(
        self: &Arc<Self>,
        electorate: Electorate,
        edit: impl Fn(&mut Document) -> Result<(), Error>,
    ) -> Result<Arc<View>, Error> {
        let deadline = self.env.now() + PROPOSAL_WAIT;
        let busy =
            |_| Error::new(Code::Overloaded, "other changes to the cluster are being decided; try again");
        let _turn = timeout_at(deadline, self.proposing.lock()).await.map_err(busy)?;
        let mut offered: Option<Arc<Document>> = None;
        let error = loop {
            let view = match self.member() {
                Ok(view) if offered.as_ref() == Some(&view.document) => return Ok(view),
                Ok(view) => view,
                Err(error) => break error,
            };
            let mut draft = Document::clone(&view);
            draft.epoch += if electorate == Electorate::Survivors { FORCED_LEAP } else { 1 };
            if let Err(error) = edit(&mut draft) {
                break error;
            }
            if (Document { epoch: view.epoch, ..draft.clone() }) == *view.document {
                return Ok(view);
            }
            if let Some(error) = lacks_majority(&view, &voters(&view, electorate)) {
                break error;
            }
            if self.env.now() >= deadline {
                break Error::new(Code::Unavailable, "a majority of the members did not agree in time");
            }
            if !self.run_ballot(&view, electorate, Arc::new(draft), &mut offered).await {
                self.env.sleep_about(BACKOFF).await;
            }
        };
        Err(if offered.is_some() { error.maybe_applied() } else { error })
    }

    /// A document that this node has accepted, and has not seen decided or beaten.
    pub(super) fn undecided(&self, view: &View) -> Option<Arc<Document>> {
        let vote = self.vote.lock();
        vote.accepted.as_ref().filter(|_| vote.base == view.epoch).map(|(_, document)| document.clone())
    }

    /// Tells whether a successor was decided. `offered` is set before `draft` can have been accepted.
    pub(super) async fn run_ballot(
        self: &Arc<Self>,
        view: &Arc<View>,
        electorate: Electorate,
        draft: Arc<Document>,
        offered: &mut Option<Arc<Document>>,
    ) -> bool {
        let voters = voters(view, electorate);
        let ballot = Ballot { counter: self.vote.lock().highest_counter() + 1, nonce: self.env.random() };
        let Some(promises) = self.phase(view, &voters, ballot, None).await else { return false };
        let accepted = promises.into_iter().filter_map(|promise| match promise {
            Answer::Promised(accepted) => accepted,
            _ => None,
        });
        // Survivors cannot decide an ordinary epoch: the lost majority may have decided another.
        let binding =
            accepted.filter(|(_, other)| electorate == Electorate::AllVoters || other.epoch == draft.epoch);
        let earlier = binding.max_by_key(|(ballot, _)| *ballot).map(|(_, document)| document);
        let document = match earlier {
            Some(earlier) => {
                self.env.mark(Mark::AcceptedDocumentAdopted);
                earlier
            }
            None => offered.insert(draft.clone()).clone(),
        };
        if self.phase(view, &voters, ballot, Some(document.clone())).await.is_none() {
            return false;
        }
        if document != draft {
            self.env.mark(Mark::ProposalLost);
        }
        self.adopt(document);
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
        document: Option<Arc<Document>>,
    ) -> Option<Vec<Answer>> {
        let ask = document.clone().map_or(Ask::Prepare(ballot), |document| Ask::Accept(ballot, document));
        let call = Call { edition: view.edition, stamp: Stamp::default(), ask };
        let mut calls = Calls::default();
        for &voter in voters {
            if voter == self.me {
                let (cluster, base, document) = (self.clone(), view.epoch, document.clone());
                calls.add_own(voter, async move { cluster.vote(base, ballot, document).await });
            } else {
                calls.send(self, view, voter, &call);
            }
        }
        let count = async {
            let mut answers = Vec::new();
            while answers.len() < Quorum::Majority.of(voters.len()) {
                match calls.next(self).await? {
                    (_, Ok(answer)) => answers.push(answer),
                    (_, Err(Failure::Refused(Refusal::Outvoted(higher)))) => {
                        self.env.mark(Mark::BallotRejected);
                        self.vote.lock().rival = higher;
                        return None;
                    }
                    (voter, Err(Failure::Refused(Refusal::Stale(_)))) => {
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
    let down: Vec<NodeId> = voters.iter().copied().filter(|&voter| !view.is_reachable(voter)).collect();
    (voters.len() - down.len() < Quorum::Majority.of(voters.len())).then(|| {
        let down = view.names_of(down);
        Error::new(
            Code::Unavailable,
            format!("a change needs a majority of the members, and these are down: {down}"),
        )
    })
}
