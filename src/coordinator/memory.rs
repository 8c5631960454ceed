//! Reads and writes in a memory namespace.
//!
//! After an acknowledged write, W homes will never hold an older one. So a read that finds the same
//! write on R homes has the latest, and anything less is a miss.

use std::sync::Arc;

use tokio::time::Instant;

use super::Coordinator;
use super::canvass::{Canvass, Halt, homes};
use super::shortfall::foresee;
use super::write::gather;
use crate::Error;
use crate::cluster::{Failure, View};
use crate::env::Bug;
use crate::ring::{NodeId, Quorum, Shard};
use crate::transport::{Answer, Demand, Kept, MemoryAsk, Peek, ReplicaAsk};
use crate::version::{Address, Lease};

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
    pub async fn recall(&mut self, quorum: Quorum, outline: bool) -> Result<Option<Kept>, Error> {
        let planted = self.coordinator.replica.env().planted(Bug::HitOnOneCopy);
        let (coordinator, shard) = (self.coordinator, self.shard);
        let hit = |view: &View, peeks: &Peeks| {
            let items = || peeks.iter().filter_map(|(home, peek)| Some((*home, peek.item.as_ref()?)));
            let copies = |id: u64| items().filter(move |(_, item)| item.id == id);
            let homes = homes(&coordinator.replica, view, shard);
            let is_held =
                |id| planted || homes.have_quorum(quorum, |home| copies(id).any(|copy| copy.0 == home));
            // This node's copy comes first, and has the bytes that others left out.
            let (_, first) = items().find(|(_, item)| is_held(item.id))?;
            let lease = copies(first.id).map(|(_, item)| item.lease).max()?;
            Some(Kept { lease, ..first.clone() })
        };
        let peeks = self.peek(quorum, outline, |view, peeks| hit(view, peeks).is_some()).await?;
        Ok(hit(&self.view, &peeks))
    }

    pub async fn keep(&mut self, quorum: Quorum, item: Kept) -> Result<(), Error> {
        let mut was_sent = false;
        loop {
            let blame = |error: Error| if was_sent { error.maybe_applied() } else { error };
            let peeks = self.peek(quorum, true, |_, _| false).await.map_err(blame)?;
            let tickets = peeks.into_iter().map(|(home, peek)| (home, peek.ticket)).collect();
            if self.tell(quorum, MemoryAsk::Keep(tickets, item.clone())).await? {
                return Ok(());
            }
            was_sent = true;
        }
    }

    pub async fn touch(&mut self, quorum: Quorum, id: u64, lease: Lease) -> Result<(), Error> {
        foresee(&self.view, homes(&self.coordinator.replica, &self.view, self.shard), strict(quorum))?;
        while !self.tell(quorum, MemoryAsk::Touch(id, lease)).await? {}
        Ok(())
    }

    /// The answers of a quorum, and unless that is `enough`, of the other homes that are prompt.
    pub async fn peek(
        &mut self,
        quorum: Quorum,
        outline: bool,
        enough: impl Fn(&View, &Peeks) -> bool,
    ) -> Result<Peeks, Error> {
        loop {
            match self.peek_once(quorum, outline, &enough).await {
                Ok(peeks) => return Ok(peeks),
                Err(Halt::Failed(error)) => return Err(error),
                Err(Halt::Outdated) => self.view = self.coordinator.fresh_view(self.deadline).await?,
            }
        }
    }

    async fn peek_once(
        &self,
        quorum: Quorum,
        outline: bool,
        enough: impl Fn(&View, &Peeks) -> bool,
    ) -> Result<Peeks, Halt> {
        let (replica, view, mut peeks) = (&self.coordinator.replica, &self.view, Peeks::new());
        if homes(replica, view, self.shard).contains(view.me) {
            let ask = MemoryAsk::Peek { known: None, outline };
            let own = replica.serve_memory(view, replica.stamp(view), self.shard, self.address.clone(), ask);
            if let Ok(Answer::Peeked(peek)) = own {
                peeks.push((view.me, *peek));
            }
        }
        let known = peeks.first().and_then(|(_, own)| own.item.as_ref()).map(|item| item.id);
        let mut canvass = self.canvass(quorum, MemoryAsk::Peek { known, outline });
        peeks.iter().for_each(|(me, _)| canvass.count(*me));
        canvass.ask_all();
        while !canvass.is_met() {
            match canvass.next(self.deadline).await? {
                (node, Answer::Peeked(peek)) => {
                    canvass.count(node);
                    peeks.push((node, *peek));
                }
                (node, _) => canvass.discount(node, Failure::garbled()),
            }
        }
        let since = replica.env().now();
        while !enough(view, &peeks)
            && let Some((node, outcome)) = canvass.next_prompt(since).await
        {
            if let Ok(Answer::Peeked(peek)) = outcome {
                peeks.push((node, *peek));
            }
        }
        Ok(peeks)
    }

    /// False if it must be done again, in a newer ring or round.
    async fn tell(&mut self, quorum: Quorum, ask: MemoryAsk) -> Result<bool, Error> {
        let mut canvass = self.canvass(quorum, ask);
        canvass.ask_all();
        canvass.ask_self();
        match gather(&mut canvass, self.deadline).await {
            Ok(()) => return Ok(true),
            Err(Halt::Failed(error)) => return Err(error.maybe_applied()),
            Err(Halt::Outdated) => {}
        }
        self.view = self.coordinator.fresh_view(self.deadline).await.map_err(Error::maybe_applied)?;
        Ok(false)
    }

    fn canvass(&self, quorum: Quorum, ask: MemoryAsk) -> Canvass {
        let (replica, ask) =
            (&self.coordinator.replica, ReplicaAsk::Memory(self.shard, self.address.clone(), ask.into()));
        Canvass::new(
            replica.clone(),
            self.view.clone(),
            replica.stamp(&self.view),
            self.shard,
            strict(quorum),
            ask,
        )
    }
}

fn strict(quorum: Quorum) -> Demand {
    Demand { quorum, sloppy: false }
}
