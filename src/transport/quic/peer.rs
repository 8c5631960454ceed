//! What two nodes say first, and how one then answers the other.

use std::sync::Arc;

use futures_util::future::BoxFuture;
use quinn::Connection;
use serde::{Deserialize, Serialize};

use crate::config::Level;
use crate::quic::NetError;
use crate::quic::dial::DIAL_TIMEOUT;
use crate::quic::frame::{self, Frame, Style};
use crate::quic::responder::{Fault, Handler, respond};
use crate::quic::session::{self, Session};
use crate::transport::network::protocol_mismatch;
use crate::transport::{Call, Hello, Inbox, Reply};

/// The first frame from each side. Its id is the oldest version of the peer protocol that the sender
/// still speaks, so any release can tell whether it can read the rest.
#[derive(Clone, Serialize, Deserialize)]
pub struct Greeting {
    pub hello: Hello,
    /// Differs between runs of the node.
    pub run: u64,
}

impl Greeting {
    /// Each side greets without waiting, and judges the other by the same rules. So a node that is
    /// turned away knows why.
    pub async fn exchange(&self, session: &mut Session, address: &str) -> Result<Self, NetError> {
        let failed = |reason| NetError::NotSent(format!("{address} did not greet: {reason}"));
        session
            .greet(
                Frame::new(self, Style::Named)
                    .map_err(failed)?
                    .with_id(Level::FIRST.0.into()),
            )
            .await
            .map_err(failed)?;
        let greeting = session.read_greeting().await.map_err(failed)?;
        let highest = self.hello.highest_level;
        if !(u64::from(Level::FIRST.0)..=u64::from(highest.0)).contains(&greeting.id) {
            return Err(protocol_mismatch(address, greeting.id, highest));
        }
        frame::decode(greeting.body).map_err(|error| failed(error.to_string()))
    }
}

/// Serves a connection that another node dialed. `met` is told who that is.
pub async fn serve(
    connection: Connection,
    inbox: Arc<dyn Inbox>,
    run: u64,
    met: impl FnOnce(&Greeting),
) {
    let address = connection.remote_address().to_string();
    if connection.peer_identity().is_none() {
        return session::close(
            &connection,
            "a peer must prove that it holds the cluster secret",
        );
    }
    let ours = Greeting {
        hello: inbox.hello(),
        run,
    };
    let greet = async {
        let mut session = Session::accept(connection.clone()).await.ok()?;
        let theirs = ours.exchange(&mut session, &address).await;
        match theirs.and_then(|theirs| ours.hello.admits(&theirs.hello, None).map(|()| theirs)) {
            Ok(theirs) => Some((session, theirs)),
            Err(error) => {
                tracing::debug!(%error, "turned a peer away");
                // Closing now could overtake the greeting from which it learns the cause.
                connection.closed().await;
                None
            }
        }
    };
    let Ok(Some((session, theirs))) = tokio::time::timeout(DIAL_TIMEOUT, greet).await else {
        return;
    };
    inbox.met(&theirs.hello, connection.remote_address());
    met(&theirs);

    let peer = Peer {
        inbox,
        greeted_as: ours.hello,
        from: Arc::new(theirs.hello),
    };
    tokio::spawn(peer.clone().receive_datagrams(connection));
    let reason = respond(session, peer, None).await;
    tracing::debug!(address, reason, "a peer's connection ended");
}

#[derive(Clone)]
struct Peer {
    inbox: Arc<dyn Inbox>,
    greeted_as: Hello,
    from: Arc<Hello>,
}

impl Peer {
    /// This node may have joined a cluster since it admitted the peer, and not the peer's.
    fn still_welcome(&self) -> Result<(), String> {
        let now = self.inbox.hello();
        self.from
            .admits(&now, Some(self.greeted_as.node))
            .map_err(|error| error.to_string())
    }

    async fn receive_datagrams(self, connection: Connection) {
        while let Ok(bytes) = connection.read_datagram().await {
            match self.still_welcome() {
                Ok(()) => self.inbox.datagram(&self.from, bytes),
                Err(reason) => return session::close(&connection, &reason),
            }
        }
    }
}

impl Handler for Peer {
    type Call = Call;
    type Reply = Reply;

    const STYLE: Style = Style::Positional;
    /// Limits on values apply when a client writes, never to replication.
    const MAX_FRAME: usize = usize::MAX;
    const SMALL_BUDGET: usize = 64 << 20;
    const LARGE_BUDGET: usize = 512 << 20;

    fn call(&self, call: Call) -> Result<BoxFuture<'static, Reply>, String> {
        self.still_welcome()?;
        Ok(self.inbox.clone().call(self.from.clone(), call))
    }

    fn fault(_: Fault) -> Option<Reply> {
        None
    }
}

#[cfg(test)]
mod tests {
    use super::*;
    use crate::pinned::Samples;
    use crate::ring::{ClusterId, NodeId};

    #[test]
    fn a_greeting_keeps_its_bytes() {
        let hello = Hello {
            cluster: Some(ClusterId(61)),
            node: NodeId(1),
            address: "n1:7400".into(),
            level: Level::FIRST,
            highest_level: Level::FIRST,
        };
        let mut samples = Samples::new(Style::Named);
        samples.value("greeting", &Greeting { hello, run: 2 });
        samples.assert_as_in_release_1("peer-greeting");
    }
}
