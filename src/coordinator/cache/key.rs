//! Reads of one key in a memory namespace, and the writes that are no rounds.

use std::sync::Arc;

use tokio::time::Instant;

use crate::cluster::{Failure, View};
use crate::config::Shard;
use crate::coordinator::Coordinator;
use crate::coordinator::quorum_call::{Halt, QuorumCall, replicas_of};
use crate::coordinator::quorum_error::check_availability;
use crate::env::{Bug, Env};
use crate::ring::{NodeId, QuorumRule, ReplicaSet};
use crate::transport::{
    CachedWrite, Consistency, MemoryRequest, Peek, PeerResponse, ReadMode, ReplicaRequest,
};
use crate::version::{Address, Expiry};
use crate::{Code, Error};

type Peeks = Vec<(NodeId, Peek)>;

/// One key of a memory namespace, for the time of a request.
pub struct InMemory<'a> {
    pub(super) coordinator: &'a Coordinator,
    pub(super) view: Arc<View>,
    pub(super) shard: Shard,
    address: &'a Address,
    pub(super) deadline: Instant,
}

/// What a read has found.
pub enum Cached {
    /// A quorum holds this write.
    Agreed(CachedWrite),
    /// No quorum does, but a replica has a value from a round.
    Disputed,
    /// As `Disputed`, where so many have no value that the rest are no quorum.
    Fading,
    Absent,
}

enum Sent {
    Acknowledged,
    /// The fence has moved, so the request must be made again.
    Outdated,
}

impl<'a> InMemory<'a> {
    pub fn new(
        coordinator: &'a Coordinator,
        view: Arc<View>,
        shard: Shard,
        address: &'a Address,
        deadline: Instant,
    ) -> Self {
        Self {
            coordinator,
            view,
            shard,
            address,
            deadline,
        }
    }

    pub async fn read(&mut self, quorum: QuorumRule, mode: ReadMode) -> Result<Cached, Error> {
        let env = self.coordinator.env();
        let shard = self.shard;
        let hit = |view: &View, peeks: &Peeks| {
            let copies = peeks
                .iter()
                .filter_map(|(node, it)| Some((*node, it.item.as_ref()?)));
            held_by_quorum(env, view, replicas_of(env, view, shard), quorum, copies)
        };
        let peeks = self
            .peek(quorum, mode, |view, peeks| hit(view, peeks).is_some())
            .await?;
        let mut writes = peeks.iter().filter_map(|(_, peek)| peek.item.as_ref());
        Ok(match hit(&self.view, &peeks) {
            Some(mut write) => {
                // This node's copy comes first, and has the bytes that the others left out.
                write.payload = writes
                    .find(|it| it.id == write.id)
                    .and_then(|it| it.payload.clone());
                Cached::Agreed(write)
            }
            None if writes.any(|it| it.ballot > 0 && it.payload.is_some()) => {
                let lacks_value = |node| {
                    let is_empty = |peek: &Peek| peek.item.iter().all(|it| it.payload.is_none());
                    peeks.iter().any(|it| it.0 == node && is_empty(&it.1))
                };
                match self
                    .view
                    .meets(self.replicas(), quorum, |node| !lacks_value(node))
                {
                    true => Cached::Disputed,
                    false => Cached::Fading,
                }
            }
            None => Cached::Absent,
        })
    }

    /// Takes a serial from each replica, and then stores the write.
    pub async fn write(&mut self, quorum: QuorumRule, item: CachedWrite) -> Result<(), Error> {
        let mut was_sent = false;
        loop {
            let peeks = match self
                .peek(quorum, ReadMode::MetadataOnly, |_, _| false)
                .await
            {
                Err(error) if was_sent => return Err(error.maybe_applied()),
                peeks => peeks?,
            };
            let serials = peeks
                .into_iter()
                .map(|(node, peek)| (node, peek.serial))
                .collect();
            let request = MemoryRequest::Keep {
                serials,
                item: item.clone(),
            };
            match self.send(quorum, request).await {
                Ok(Sent::Acknowledged) => return Ok(()),
                Ok(Sent::Outdated) => was_sent = true,
                // A replica that gave a serial may have stopped, while one that gave none is up.
                Err(error) if error.code == Code::Unavailable && !was_sent => was_sent = true,
                Err(error) => return Err(error),
            }
        }
    }

    /// Changes the expiry of the write with this id.
    pub async fn touch(
        &mut self,
        quorum: QuorumRule,
        id: u64,
        expiry: Expiry,
    ) -> Result<(), Error> {
        check_availability(&self.view, self.replicas(), strict(quorum))?;
        while let Sent::Outdated = self
            .send(quorum, MemoryRequest::Touch { id, expiry })
            .await?
        {}
        Ok(())
    }

    /// The responses of a quorum, and unless those are `enough`, of the other replicas that are
    /// prompt.
    pub async fn peek(
        &mut self,
        quorum: QuorumRule,
        mode: ReadMode,
        enough: impl Fn(&View, &Peeks) -> bool,
    ) -> Result<Peeks, Error> {
        loop {
            match self.peek_once(quorum, mode, &enough).await {
                Ok(peeks) => return Ok(peeks),
                Err(Halt::Failed(error)) => return Err(error),
                Err(Halt::Outdated) => {}
            }
            self.view = self.coordinator.fresh_view(self.deadline).await?;
        }
    }

    async fn peek_once(
        &self,
        quorum: QuorumRule,
        mode: ReadMode,
        enough: impl Fn(&View, &Peeks) -> bool,
    ) -> Result<Peeks, Halt> {
        let own = match self.serve_here(MemoryRequest::Peek { known: None, mode }) {
            Some(PeerResponse::Peeked(peek)) => Some(*peek),
            _ => None,
        };
        let known = own.as_ref().and_then(|own| Some(own.item.as_ref()?.id));
        let mut call = self.quorum_call(quorum, MemoryRequest::Peek { known, mode });
        let mut peeks = Peeks::new();
        if let Some(own) = own {
            call.count(self.view.me);
            peeks.push((self.view.me, own));
        }

        call.ask_all();
        while !call.is_met() {
            match call.next(self.deadline).await? {
                (node, PeerResponse::Peeked(peek)) => {
                    call.count(node);
                    peeks.push((node, *peek));
                }
                (node, _) => call.discount(node, Failure::garbled()),
            }
        }

        let since = self.coordinator.env().now();
        while !enough(&self.view, &peeks)
            && let Some((node, outcome)) = call.next_prompt(since).await
        {
            if let Ok(PeerResponse::Peeked(peek)) = outcome {
                peeks.push((node, *peek));
            }
        }
        Ok(peeks)
    }

    /// `None` if this node is no replica, or refuses.
    pub(super) fn serve_here(&self, request: MemoryRequest) -> Option<PeerResponse> {
        if !self.replicas().contains(self.view.me) {
            return None;
        }
        let replica = self.coordinator.replica();
        let fence = replica.fence(&self.view);
        let memory = replica.memory();
        memory
            .serve(
                replica.state(),
                &self.view,
                fence,
                self.shard,
                self.address,
                request,
            )
            .ok()
    }

    /// Sends a change to every replica.
    async fn send(&mut self, quorum: QuorumRule, request: MemoryRequest) -> Result<Sent, Error> {
        let mut call = self.quorum_call(quorum, request);
        call.ask_all();
        call.ask_self();
        match call.await_acknowledgements(self.deadline).await {
            Ok(()) => Ok(Sent::Acknowledged),
            Err(Halt::Failed(error)) => Err(error.maybe_applied()),
            Err(Halt::Outdated) => {
                let view = self.coordinator.fresh_view(self.deadline).await;
                self.view = view.map_err(Error::maybe_applied)?;
                Ok(Sent::Outdated)
            }
        }
    }

    pub(super) fn quorum_call(&self, quorum: QuorumRule, request: MemoryRequest) -> QuorumCall {
        let replica = self.coordinator.replica();
        let fence = replica.fence(&self.view);
        let request = ReplicaRequest::Memory {
            shard: self.shard,
            address: self.address.clone(),
            request: Box::new(request),
        };
        QuorumCall::new(
            replica.clone(),
            self.view.clone(),
            fence,
            self.shard,
            strict(quorum),
            request,
        )
    }

    pub(super) fn replicas(&self) -> ReplicaSet<'_> {
        replicas_of(self.coordinator.env(), &self.view, self.shard)
    }
}

/// The write that a quorum of the replicas has shown, with the latest expiry that any of them has
/// for it.
pub(super) fn held_by_quorum<'a>(
    env: &Env,
    view: &View,
    replicas: ReplicaSet,
    quorum: QuorumRule,
    copies: impl Iterator<Item = (NodeId, &'a CachedWrite)> + Clone,
) -> Option<CachedWrite> {
    let copies_of =
        |write: &'a CachedWrite| copies.clone().filter(move |(_, it)| it.is_same_as(write));
    let has_quorum = |write| {
        env.planted(Bug::HitOnOneCopy)
            || view.meets(replicas, quorum, |replica| {
                copies_of(write).any(|(node, _)| node == replica)
            })
    };
    let (_, first) = copies.clone().find(|(_, write)| has_quorum(write))?;
    let expiry = copies_of(first).map(|(_, it)| it.expiry).max()?;
    Some(CachedWrite {
        expiry,
        ..first.clone()
    })
}

fn strict(quorum: QuorumRule) -> Consistency {
    Consistency::new(quorum, false)
}
