//! The two phases of a round in a memory namespace.

use std::sync::Arc;

use super::base::{Attempt, Base, Evidence};
use super::key::InMemory;
use crate::cluster::Failure;
use crate::coordinator::quorum_call::Halt;
use crate::protocol::Quorum;
use crate::ring::{NodeId, QuorumRule};
use crate::transport::{
    CachePromise, CacheVote, CachedWrite, MemoryRequest, PeerResponse, ReadMode, Serial,
};
use crate::version::ballot_above;
use crate::{Code, Error};

/// Both are a majority at least.
#[derive(Clone, Copy)]
pub struct CacheQuorums {
    /// Who must vouch for the base, and accept what is made of it.
    pub read: Quorum,
    /// Who must have that before the clients are answered.
    pub write: Quorum,
}

/// A ballot that a quorum has promised.
pub struct Promised {
    pub ballot: u64,
    pub base: Base,
    quorums: CacheQuorums,
    /// Those of all that have promised, whether or not they vouch for the base.
    serials: Vec<(NodeId, Serial)>,
}

impl InMemory<'_> {
    /// `highest` is the highest ballot known, and is kept up to date. `None` if the round must begin again.
    pub async fn promise(
        &mut self,
        quorums: CacheQuorums,
        mode: ReadMode,
        highest: &mut u64,
    ) -> Result<Option<Promised>, Error> {
        let ballot = ballot_above((*highest).max(self.coordinator.env().wall().0));
        let ballot =
            ballot.ok_or_else(|| Error::new(Code::Internal, "the key's ballots are used up"))?;
        *highest = ballot;
        let promises = match self.gather_promises(quorums, ballot, mode, highest).await {
            Ok(promises) => promises,
            Err(Halt::Outdated) => return Ok(None),
            Err(Halt::Failed(error)) => return Err(error),
        };

        let replicas = self.replicas();
        let has_promised = |node| promises.iter().any(|it| it.0 == node);
        let evidence = Evidence {
            env: self.coordinator.env(),
            promises: &promises,
            ballot,
            ring: self.view.ring_id.number,
            has_silent: replicas
                .all()
                .any(|it| !has_promised(it) && !self.view.has_stopped(it)),
            is_quorum: &|counts| self.view.meets(replicas, quorums.read.into(), counts),
        };
        Ok(Some(Promised {
            ballot,
            base: evidence.base(),
            quorums,
            serials: promises
                .iter()
                .map(|(node, it)| (*node, it.serial))
                .collect(),
        }))
    }

    /// Has the write chosen. `revision` is given if it differs from the base. It returns false if the round must
    /// begin again. After that, or an error, the `attempt` may yet be chosen.
    pub async fn accept(
        &mut self,
        promised: Promised,
        mut write: CachedWrite,
        revision: Option<u64>,
        attempt: impl FnOnce(Attempt),
    ) -> Result<bool, Error> {
        let Promised {
            ballot,
            mut base,
            quorums,
            serials,
        } = promised;
        if let Some(revision) = revision {
            base.add_change(self.view.me, ballot, revision);
        }
        write.ballot = ballot;
        let provenance = Arc::new(base.provenance);
        attempt(Attempt {
            ballot,
            provenance: provenance.clone(),
        });

        let is_witness = |(node, serial): &(NodeId, Serial)| {
            provenance.witnesses.serial_of(*node) == Some(*serial)
        };
        let accept = |serials| MemoryRequest::Accept {
            serials,
            write: write.clone(),
            provenance: provenance.clone(),
        };
        let witnesses = Vec::from_iter(serials.iter().copied().filter(is_witness));
        let has_others = witnesses.len() < serials.len();
        if !self.gather_accepts(quorums.read, accept(witnesses)).await? {
            return Ok(false);
        }

        // Now that it is chosen, the replicas that could not vouch for its base may have it too.
        let n = self.replicas().current.len();
        if quorums.write.of(n) > quorums.read.of(n) {
            return self.gather_accepts(quorums.write, accept(serials)).await;
        }
        if has_others {
            self.quorum_call(quorums.read.into(), accept(serials.clone()))
                .ask_all();
            self.serve_here(accept(serials));
        }
        Ok(true)
    }

    async fn gather_promises(
        &self,
        quorums: CacheQuorums,
        ballot: u64,
        mode: ReadMode,
        highest: &mut u64,
    ) -> Result<Vec<(NodeId, CachePromise)>, Halt> {
        let mut promises = Vec::new();
        let mut take = |promises: &mut Vec<_>, node, response| match response {
            PeerResponse::Voted(vote) => match *vote {
                CacheVote::Promised(promise) => {
                    promises.push((node, promise));
                    Ok(true)
                }
                CacheVote::Outbid(rival) => {
                    *highest = rival.max(*highest);
                    Err(Halt::Outdated)
                }
            },
            _ => Ok(false),
        };
        let request = |known| MemoryRequest::Promise {
            ballot,
            known,
            mode,
        };
        let me = self.view.me;
        if let Some(own) = self.serve_here(request(None)) {
            take(&mut promises, me, own)?;
        }
        let own = promises.first().map(|(_, own): &(_, CachePromise)| own);
        let known = own.and_then(|own| Some(own.write.as_ref()?.id));

        let n = self.replicas().current.len();
        let quorum = std::cmp::max_by_key(quorums.read, quorums.write, |it| it.of(n));
        let mut call = self.quorum_call(quorum.into(), request(known));
        if own.is_some() {
            call.count(me);
        }
        call.ask_all();
        while !call.is_met() {
            let (node, response) = call.next(self.deadline).await?;
            match take(&mut promises, node, response)? {
                true => call.count(node),
                false => call.discount(node, Failure::garbled()),
            }
        }
        // A replica that is left out would not get the write.
        let since = self.coordinator.env().now();
        while let Some((node, outcome)) = call.next_prompt(since).await {
            if let Ok(response) = outcome {
                take(&mut promises, node, response)?;
            }
        }
        restore_known_bytes(&mut promises, me);
        Ok(promises)
    }

    async fn gather_accepts(&self, quorum: Quorum, request: MemoryRequest) -> Result<bool, Error> {
        let mut call = self.quorum_call(QuorumRule::from(quorum), request);
        call.ask_all();
        call.ask_self();
        match call.await_acknowledgements(self.deadline).await {
            Ok(()) => Ok(true),
            // A replica has promised a rival, or has stopped while another is up.
            Err(Halt::Failed(error)) if error.code == Code::Unavailable => Ok(false),
            Err(Halt::Outdated) => Ok(false),
            Err(Halt::Failed(error)) => Err(error),
        }
    }
}

/// Replicas leave out the bytes that this node has, also where they hold them under another ballot.
fn restore_known_bytes(promises: &mut [(NodeId, CachePromise)], me: NodeId) {
    let Some(((node, own), others)) = promises.split_first_mut() else {
        return;
    };
    let Some(own) = own.write.as_ref().filter(|_| *node == me) else {
        return;
    };
    for write in others.iter_mut().filter_map(|(_, it)| it.write.as_mut()) {
        if write.id == own.id {
            write.payload.clone_from(&own.payload);
        }
    }
}
