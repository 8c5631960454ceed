//! What all requests on one node share, and their way to the layers below.

use std::sync::Arc;

use super::channels::Channels;
use super::conditional::CasQueues;
use super::large::Chunking;
use super::transactions::{Tickets, TransactionQueues};
use super::view::Interpreter;
use crate::Error;
use crate::cluster::View;
use crate::coordinator::Coordinator;
use crate::env::Env;
use crate::protocol::Pace;
use crate::replica::Replica;

pub struct Keyspace {
    coordinator: Arc<Coordinator>,
    channels: Arc<Channels>,
    cas_queues: CasQueues,
    forwarding_pace: Pace,
    transaction_queues: TransactionQueues,
    tickets: Tickets,
    forwards_cas: bool,
    chunking: Chunking,
    interpreter: Box<dyn Interpreter>,
}

impl Keyspace {
    pub fn new(
        coordinator: Coordinator,
        forwards_cas: bool,
        chunking: Chunking,
        interpreter: Box<dyn Interpreter>,
    ) -> Self {
        Self {
            channels: Channels::new(coordinator.cluster().clone()),
            coordinator: Arc::new(coordinator),
            cas_queues: CasQueues::default(),
            forwarding_pace: Pace::default(),
            transaction_queues: TransactionQueues::default(),
            tickets: Tickets::default(),
            forwards_cas,
            chunking,
            interpreter,
        }
    }

    pub fn coordinator(&self) -> &Arc<Coordinator> {
        &self.coordinator
    }

    pub fn channels(&self) -> &Arc<Channels> {
        &self.channels
    }

    /// This node's own copies.
    pub(super) fn replica(&self) -> &Replica {
        self.coordinator.replica()
    }

    pub(super) fn env(&self) -> &Env {
        self.coordinator.env()
    }

    /// The current view of the cluster, if this node has one.
    pub(super) fn view(&self) -> Option<Arc<View>> {
        self.coordinator.view()
    }

    /// The current view of the cluster, or an error if this node is not a member.
    pub(super) fn member(&self) -> Result<Arc<View>, Error> {
        self.coordinator.member()
    }

    pub(super) fn cas_queues(&self) -> &CasQueues {
        &self.cas_queues
    }

    /// How long the conditional writes take that this node forwards.
    pub(super) fn forwarding_pace(&self) -> &Pace {
        &self.forwarding_pace
    }

    pub(super) fn transaction_queues(&self) -> &TransactionQueues {
        &self.transaction_queues
    }

    pub(super) fn chunking(&self) -> Chunking {
        self.chunking
    }

    pub(super) fn tickets(&self) -> &Tickets {
        &self.tickets
    }

    pub(super) fn interpreter(&self) -> &dyn Interpreter {
        &*self.interpreter
    }

    /// Whether CAS requests and transactions go to the replica that comes first for them. If not, this node proposes them.
    pub(super) fn forwards_cas(&self) -> bool {
        self.forwards_cas
    }
}
