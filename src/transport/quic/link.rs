//! The connection that this node dials to one peer.

use std::collections::VecDeque;
use std::pin::pin;
use std::sync::{Arc, OnceLock};
use std::time::Duration;

use bytes::Bytes;
use futures_util::future::{Either, select};
use parking_lot::Mutex;
use quinn::{Connection, Endpoint};
use tokio::sync::Notify;
use tokio::time::timeout;

use super::peer::Greeting;
use crate::quic::{Caller, Frame, NetError, SERVER_NAME, Session, dial};
use crate::ring::NodeId;
use crate::transport::{Hello, Inbox, Reply, Target};

/// How long a peer's name alone is dialed. It may lead over a path that the operator has chosen.
const HEAD_START: Duration = Duration::from_millis(50);
/// How many of the latest datagrams are kept while dialing.
const EARLY_DATAGRAMS: usize = 8;

/// One connection to a peer, from its dialing to its end. A link that has failed is never reused.
pub struct Link {
    target: Target,
    caller: Arc<Caller<Reply>>,
    ours: Greeting,
    /// Set once the peer has greeted.
    theirs: OnceLock<Greeting>,
    datagrams: Mutex<Datagrams>,
    /// Notified if the peer dials this node while this link is still dialing.
    peer_is_up: Notify,
}

enum Datagrams {
    /// There is no connection. The newest datagram is first.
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
    pub async fn run(&self, endpoint: Endpoint, inbox: &dyn Inbox) {
        // A handshake with a node that was down has backed off. When that node shows a sign of
        // life, a second handshake is quicker than to wait for the first.
        let redial = async {
            self.peer_is_up.notified().await;
            self.find(&endpoint, inbox).await
        };
        let dialing = dial::with_timeout(&self.target.address, async {
            tokio::select! {
                biased;
                dialed = self.find(&endpoint, inbox) => dialed,
                dialed = redial => dialed,
            }
        });

        match self.caller.while_open(dialing).await {
            Some(Ok((session, theirs))) => {
                inbox.met(&theirs.hello, session.connection().remote_address());
                self.theirs.get_or_init(|| theirs);
                self.set_datagrams(Datagrams::Flowing(session.connection().clone()));
                self.caller.run(session).await;
                self.set_datagrams(Datagrams::Waiting(VecDeque::new()));
            }
            Some(Err(error)) => self.caller.close(error),
            None => {}
        }
    }

    /// Queues a call. An error from this function itself means that it was not sent.
    pub fn call(
        &self,
        frame: Frame,
    ) -> Result<impl Future<Output = Result<Reply, NetError>> + use<>, NetError> {
        self.caller.call(frame)
    }

    /// Whether the link takes calls from this node as it is now. A peer knows this node by its
    /// greeting, so a node that has joined a cluster since must dial anew.
    pub fn is_usable(&self, hello: &Hello) -> bool {
        self.ours.hello == *hello && self.caller.takes_calls()
    }

    /// Takes no more calls, and closes once the open ones are answered.
    pub fn retire(&self) {
        self.caller.retire();
    }

    /// Fails all open calls: those that were not sent with `error`, and the others as lost.
    pub fn close(&self, error: NetError) {
        self.caller.close(error);
    }

    /// Closes the link if it leads to this node, which is taken to be down.
    pub fn close_if_to(&self, node: NodeId) {
        let greeted = self.theirs.get().map(|theirs| theirs.hello.node);
        if self.target.node.or(greeted) == Some(node) {
            let address = &self.target.address;
            self.close(NetError::NotSent(format!("{address} is taken to be down")));
        }
    }

    /// QUIC's own smoothed measure.
    pub fn round_trip(&self) -> Option<Duration> {
        match &*self.datagrams.lock() {
            Datagrams::Flowing(connection) => Some(connection.rtt()),
            Datagrams::Waiting(_) => None,
        }
    }

    /// Sends a datagram, or keeps it until there is a connection.
    pub fn datagram(&self, bytes: Bytes) {
        match &mut *self.datagrams.lock() {
            Datagrams::Flowing(connection) => drop(connection.send_datagram(bytes)),
            Datagrams::Waiting(early) => {
                early.push_front(bytes);
                early.truncate(EARLY_DATAGRAMS);
            }
        }
    }

    /// Reacts to a node that has just dialed this one. If that is this link's peer, it has either
    /// restarted, so that this connection is dead, or come up while this link is dialing it.
    pub fn on_incoming_peer(&self, other: &Greeting) {
        let address = &self.target.address;
        match self.theirs.get() {
            Some(theirs) if theirs.hello.node == other.hello.node && theirs.run != other.run => {
                self.close(NetError::NotSent(format!("{address} has restarted")));
            }
            None if *address == other.hello.address => self.peer_is_up.notify_one(),
            _ => {}
        }
    }

    /// Dials the peer's address and, if that is slow or fails, also where it was last met.
    async fn find(
        &self,
        endpoint: &Endpoint,
        inbox: &dyn Inbox,
    ) -> Result<(Session, Greeting), NetError> {
        let mut advertised = pin!(self.dial(endpoint, self.target.address.clone()));
        let Some(socket) = self.target.node.and_then(|node| inbox.last_met_at(node)) else {
            return advertised.await;
        };
        let mut last_met = pin!(self.dial(endpoint, socket.to_string().into()));
        let first_to_end = match timeout(HEAD_START, &mut advertised).await {
            Ok(outcome) => Either::Left((outcome, last_met.as_mut())),
            Err(_) => select(advertised, last_met.as_mut()).await,
        };
        match first_to_end {
            Either::Left((Ok(found), _)) | Either::Right((Ok(found), _)) => Ok(found),
            Either::Left((Err(error), last_met)) => last_met.await.or(Err(error)),
            Either::Right((Err(_), advertised)) => advertised.await,
        }
    }

    async fn dial(
        &self,
        endpoint: &Endpoint,
        address: Arc<str>,
    ) -> Result<(Session, Greeting), NetError> {
        let address = &address;
        let start = |to| endpoint.connect(to, SERVER_NAME);
        let untrusted = "has another cluster secret (a new node needs the cluster's, by --secret-file; a member \
             that has missed a rotation needs the new one, and no file `secret` in its data directory)";
        let connection = dial::connect(address, untrusted, start).await?;
        let opened = Session::open(connection).await;
        let mut session = opened
            .map_err(|why| NetError::NotSent(format!("cannot connect to {address}: {why}")))?;

        let theirs = self.ours.exchange(&mut session, address).await?;
        // An error should name the address that was dialed, not the one that the node there claims.
        let found = Hello {
            address: address.clone(),
            ..theirs.hello
        };
        self.ours.hello.may_call(&found, self.target.node)?;
        Ok((session, theirs))
    }

    /// Replaces the state, and sends the datagrams that were waiting, oldest first.
    fn set_datagrams(&self, new: Datagrams) {
        let old = std::mem::replace(&mut *self.datagrams.lock(), new);
        if let Datagrams::Waiting(early) = old {
            for bytes in early.into_iter().rev() {
                self.datagram(bytes);
            }
        }
    }
}
