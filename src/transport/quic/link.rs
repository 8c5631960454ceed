//! The connection that this node dials to one peer.

use std::collections::VecDeque;
use std::sync::{Arc, OnceLock};

use bytes::Bytes;
use parking_lot::Mutex;
use quinn::{Connection, Endpoint};
use tokio::sync::Notify;

use super::peer::Greeting;
use crate::quic::{Caller, NetError, SERVER_NAME, Session, dial};
use crate::transport::{Reply, Target};

/// How many of the latest datagrams are kept while dialing.
const EARLY_DATAGRAMS: usize = 8;

pub struct Link {
    pub target: Target,
    pub caller: Arc<Caller<Reply>>,
    pub ours: Greeting,
    pub theirs: OnceLock<Greeting>,
    datagrams: Mutex<Datagrams>,
    peer_is_up: Notify,
}

enum Datagrams {
    Waiting(VecDeque<Bytes>),
    Flowing(Connection),
}

impl Link {
    pub fn new(target: Target, ours: Greeting) -> Self {
        let caller = Caller::new(target.address.clone());
        let datagrams = Mutex::new(Datagrams::Waiting(VecDeque::new()));
        Self {
            target,
            caller,
            ours,
            theirs: OnceLock::new(),
            datagrams,
            peer_is_up: Notify::new(),
        }
    }

    /// Dials, and carries calls until the link is closed.
    pub async fn run(&self, endpoint: Endpoint) {
        // A handshake with a node that was down has backed off, and a new one is quicker.
        let dialing = dial::in_time(&self.target.address, async {
            tokio::select! {
                biased;
                dialed = self.dial(&endpoint) => dialed,
                dialed = async { self.peer_is_up.notified().await; self.dial(&endpoint).await } => dialed,
            }
        });
        match self.caller.while_open(dialing).await {
            Some(Ok((session, theirs))) => {
                self.theirs.get_or_init(|| theirs);
                self.set_datagrams(Datagrams::Flowing(session.connection.clone()));
                self.caller.run(session).await;
                self.set_datagrams(Datagrams::Waiting(VecDeque::new()));
            }
            Some(Err(error)) => self.caller.close(error),
            None => {}
        }
    }

    pub fn datagram(&self, bytes: Bytes) {
        match &mut *self.datagrams.lock() {
            Datagrams::Flowing(connection) => drop(connection.send_datagram(bytes)),
            Datagrams::Waiting(early) => {
                early.push_front(bytes);
                early.truncate(EARLY_DATAGRAMS);
            }
        }
    }

    /// Takes note that some node has just dialed this one.
    pub fn met(&self, other: &Greeting) {
        let address = &self.target.address;
        match self.theirs.get() {
            Some(theirs) if theirs.hello.node == other.hello.node && theirs.run != other.run => {
                self.caller
                    .close(NetError::NotSent(format!("{address} has restarted")));
            }
            None if *address == other.hello.address => self.peer_is_up.notify_one(),
            _ => {}
        }
    }

    async fn dial(&self, endpoint: &Endpoint) -> Result<(Session, Greeting), NetError> {
        let address = &self.target.address;
        let start = |to| endpoint.connect(to, SERVER_NAME);
        let connection = dial::connect(address, "has another cluster secret", start).await?;
        let opened = Session::open(connection).await;
        let mut session = opened
            .map_err(|why| NetError::NotSent(format!("cannot connect to {address}: {why}")))?;
        let theirs = self.ours.exchange(&mut session, address).await?;
        // An error should name the address that was dialed, not the one that the node there claims.
        let found = crate::transport::Hello {
            address: address.clone(),
            ..theirs.hello
        };
        self.ours.hello.admits(&found, self.target.node)?;
        Ok((session, theirs))
    }

    fn set_datagrams(&self, new: Datagrams) {
        let old = std::mem::replace(&mut *self.datagrams.lock(), new);
        if let Datagrams::Waiting(early) = old {
            early
                .into_iter()
                .rev()
                .for_each(|bytes| self.datagram(bytes));
        }
    }
}
