//! Reads and writes in a memory namespace.
//!
//! After an acknowledged write, W replicas will never hold an older one. So a read that finds the same
//! write on R replicas has the latest, and anything less is a miss.

use std::sync::Arc;

use tokio::time::Instant;

use super::Coordinator;
use super::quorum_call::{Halt, QuorumCall, replicas};
use super::quorum_error::check_availability;
use super::write::gather;
use crate::Error;
use crate::cluster::{Failure, View};
use crate::config::Shard;
use crate::env::Bug;
use crate::protocol::Quorum;
use crate::ring::NodeId;
use crate::transport::{Consistency, Kept, MemoryRequest, Peek, PeerResponse, ReplicaRequest};
use crate::version::{Address, Expiry};

type Peeks = Vec<(NodeId, Peek)>;

/// One key of a memory namespace, for the time of a request.
pub struct InMemory<'a> {
    pub coordinator: &'a Coordinator,
    pub view: Arc<View>,
    pub shard: Shard,
    pub address: &'a Address,
    pub deadline: Instant,
}

impl InMemory<'_> {
    pub async fn recall(
        &mut self,
        quorum: Quorum,
        metadata_only: bool,
    ) -> Result<Option<Kept>, Error> {
        let planted = self.coordinator.replica.env().planted(Bug::HitOnOneCopy);
        let (coordinator, shard) = (self.coordinator, self.shard);
        let hit = |view: &View, peeks: &Peeks| {
            let items = || {
                peeks
                    .iter()
                    .filter_map(|(replica, peek)| Some((*replica, peek.item.as_ref()?)))
            };
            let copies = |id: u64| items().filter(move |(_, item)| item.id == id);
            let replicas = replicas(&coordinator.replica, view, shard);
            let is_held = |id| {
                planted
                    || replicas
                        .have_quorum(quorum, |replica| copies(id).any(|copy| copy.0 == replica))
            };
            // This node's copy comes first, and has the bytes that others left out.
            let (_, first) = items().find(|(_, item)| is_held(item.id))?;
            let expiry = copies(first.id).map(|(_, item)| item.expiry).max()?;
            Some(Kept {
                expiry,
                ..first.clone()
            })
        };
        let peeks = self
            .peek(quorum, metadata_only, |view, peeks| {
                hit(view, peeks).is_some()
            })
            .await?;
        Ok(hit(&self.view, &peeks))
    }

    pub async fn keep(&mut self, quorum: Quorum, item: Kept) -> Result<(), Error> {
        let mut was_sent = false;
        loop {
            let blame = |error: Error| {
                if was_sent {
                    error.maybe_applied()
                } else {
                    error
                }
            };
            let peeks = self.peek(quorum, true, |_, _| false).await.map_err(blame)?;
            let tickets = peeks
                .into_iter()
                .map(|(replica, peek)| (replica, peek.ticket))
                .collect();
            if self
                .tell(quorum, MemoryRequest::Keep(tickets, item.clone()))
                .await?
            {
                return Ok(());
            }
            was_sent = true;
        }
    }

    pub async fn touch(&mut self, quorum: Quorum, id: u64, expiry: Expiry) -> Result<(), Error> {
        check_availability(
            &self.view,
            replicas(&self.coordinator.replica, &self.view, self.shard),
            strict(quorum),
        )?;
        while !self.tell(quorum, MemoryRequest::Touch(id, expiry)).await? {}
        Ok(())
    }

    /// The answers of a quorum, and unless that is `enough`, of the other replicas that are prompt.
    pub async fn peek(
        &mut self,
        quorum: Quorum,
        metadata_only: bool,
        enough: impl Fn(&View, &Peeks) -> bool,
    ) -> Result<Peeks, Error> {
        loop {
            match self.peek_once(quorum, metadata_only, &enough).await {
                Ok(peeks) => return Ok(peeks),
                Err(Halt::Failed(error)) => return Err(error),
                Err(Halt::Outdated) => {
                    self.view = self.coordinator.fresh_view(self.deadline).await?
                }
            }
        }
    }

    async fn peek_once(
        &self,
        quorum: Quorum,
        metadata_only: bool,
        enough: impl Fn(&View, &Peeks) -> bool,
    ) -> Result<Peeks, Halt> {
        let (replica, view, mut peeks) = (&self.coordinator.replica, &self.view, Peeks::new());
        if replicas(replica, view, self.shard).contains(view.me) {
            let request = MemoryRequest::Peek {
                known: None,
                metadata_only,
            };
            let own = replica.serve_memory(
                view,
                replica.fence(view),
                self.shard,
                self.address.clone(),
                request,
            );
            if let Ok(PeerResponse::Peeked(peek)) = own {
                peeks.push((view.me, *peek));
            }
        }
        let known = peeks
            .first()
            .and_then(|(_, own)| own.item.as_ref())
            .map(|item| item.id);
        let mut quorum_call = self.quorum_call(
            quorum,
            MemoryRequest::Peek {
                known,
                metadata_only,
            },
        );
        peeks.iter().for_each(|(me, _)| quorum_call.count(*me));
        quorum_call.ask_all();
        while !quorum_call.is_met() {
            match quorum_call.next(self.deadline).await? {
                (node, PeerResponse::Peeked(peek)) => {
                    quorum_call.count(node);
                    peeks.push((node, *peek));
                }
                (node, _) => quorum_call.discount(node, Failure::garbled()),
            }
        }
        let since = replica.env().now();
        while !enough(view, &peeks)
            && let Some((node, outcome)) = quorum_call.next_prompt(since).await
        {
            if let Ok(PeerResponse::Peeked(peek)) = outcome {
                peeks.push((node, *peek));
            }
        }
        Ok(peeks)
    }

    /// False if it must be done again, in a newer ring or round.
    async fn tell(&mut self, quorum: Quorum, request: MemoryRequest) -> Result<bool, Error> {
        let mut quorum_call = self.quorum_call(quorum, request);
        quorum_call.ask_all();
        quorum_call.ask_self();
        match gather(&mut quorum_call, self.deadline).await {
            Ok(()) => return Ok(true),
            Err(Halt::Failed(error)) => return Err(error.maybe_applied()),
            Err(Halt::Outdated) => {}
        }
        self.view = self
            .coordinator
            .fresh_view(self.deadline)
            .await
            .map_err(Error::maybe_applied)?;
        Ok(false)
    }

    fn quorum_call(&self, quorum: Quorum, request: MemoryRequest) -> QuorumCall {
        let (replica, request) = (
            &self.coordinator.replica,
            ReplicaRequest::Memory(self.shard, self.address.clone(), request.into()),
        );
        QuorumCall::new(
            replica.clone(),
            self.view.clone(),
            replica.fence(&self.view),
            self.shard,
            strict(quorum),
            request,
        )
    }
}

fn strict(quorum: Quorum) -> Consistency {
    Consistency {
        quorum,
        sloppy: false,
    }
}
