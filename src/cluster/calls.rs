//! Calling members, one or several at a time. Every reply is also news about its sender.

use std::future::poll_fn;
use std::sync::Arc;
use std::task::Poll;
use std::time::Duration;

use futures_util::FutureExt;
use futures_util::future::BoxFuture;
use smallvec::SmallVec;

use super::link::Link;
use super::{Cluster, View};
use crate::env::Mark;
use crate::quic::NetError;
use crate::ring::NodeId;
use crate::transport::{
    Call, ConfigVersion, Fence, PeerError, PeerRequest, PeerResponse, Reply, Target,
};
use crate::{Code, Error};

/// Why a call brought no answer.
#[derive(Clone, Debug, thiserror::Error)]
pub enum Failure {
    #[error(transparent)]
    Net(#[from] NetError),
    #[error(transparent)]
    Refused(#[from] PeerError),
}

impl Failure {
    /// An answer to some other question.
    pub fn garbled() -> Self {
        NetError::Lost("its answer does not fit the question".into()).into()
    }

    pub fn down() -> Self {
        down().into()
    }

    pub fn rebuilding() -> Self {
        PeerError::Rejected(Error::new(Code::Unavailable, "its copy is being refilled")).into()
    }

    fn late() -> Self {
        NetError::Lost("it did not answer in time".into()).into()
    }
}

/// Calls that are under way. Dropping them takes none back.
#[derive(Default)]
pub struct Calls(SmallVec<[Open; 3]>);

struct Open {
    node: NodeId,
    link: Option<Arc<Link>>,
    reply: BoxFuture<'static, Result<Reply, NetError>>,
}

impl Calls {
    /// A call to a member that is gone or unreachable fails at once.
    pub fn send(&mut self, cluster: &Cluster, view: &View, node: NodeId, call: &Call) {
        let link = view.link(node).cloned();
        let insists = matches!(call.request, PeerRequest::Ping);
        let reply = match link
            .as_ref()
            .and_then(|link| link.calling(cluster.env.now(), insists))
        {
            Some(target) => cluster.network.call(&target, call),
            None => std::future::ready(Err(down())).boxed(),
        };
        self.0.push(Open { node, link, reply });
    }

    /// Puts this node's own answer among the others.
    pub fn add_own(
        &mut self,
        me: NodeId,
        own: impl Future<Output = Result<PeerResponse, PeerError>> + Send + 'static,
    ) {
        let reply = own
            .map(|outcome| {
                Ok(Reply {
                    config_version: ConfigVersion::default(),
                    outcome,
                })
            })
            .boxed();
        self.0.push(Open {
            node: me,
            link: None,
            reply,
        });
    }

    pub fn is_empty(&self) -> bool {
        self.0.is_empty()
    }

    /// The nodes that have yet to answer.
    pub fn awaited(&self) -> impl Iterator<Item = NodeId> {
        self.0.iter().map(|open| open.node)
    }

    /// The next outcome, or `None` when all are in. It has no deadline, and is safe to cancel.
    pub async fn next(
        &mut self,
        cluster: &Cluster,
    ) -> Option<(NodeId, Result<PeerResponse, Failure>)> {
        let (open, reply) = poll_fn(|context| {
            for at in 0..self.0.len() {
                if let Poll::Ready(reply) = self.0[at].reply.poll_unpin(context) {
                    return Poll::Ready(Some((self.0.remove(at), reply)));
                }
            }
            if self.0.is_empty() {
                Poll::Ready(None)
            } else {
                Poll::Pending
            }
        })
        .await?;
        if let Some(link) = &open.link {
            cluster.note_reply(link, &reply);
        }
        Some((open.node, outcome(reply)))
    }
}

impl Cluster {
    /// Calls one member.
    pub async fn ask(
        &self,
        view: &View,
        node: NodeId,
        fence: Fence,
        request: PeerRequest,
        wait: Duration,
    ) -> Result<PeerResponse, Failure> {
        let mut calls = Calls::default();
        calls.send(
            self,
            view,
            node,
            &Call {
                config_version: view.config_version,
                fence,
                request,
            },
        );
        match tokio::time::timeout(wait, calls.next(self)).await {
            Ok(Some((_, outcome))) => outcome,
            _ => Err(Failure::late()),
        }
    }

    /// Calls an address at which there may be no member.
    pub(super) async fn ask_at(
        &self,
        target: &Target,
        request: PeerRequest,
        wait: Duration,
    ) -> Result<PeerResponse, Failure> {
        let call = Call {
            config_version: self.config_version(),
            fence: Fence::default(),
            request,
        };
        let reply = tokio::time::timeout(wait, self.network.call(target, &call))
            .await
            .map_err(|_| Failure::late())?;
        self.note_config_version(&reply, || target.clone());
        outcome(reply)
    }

    fn note_reply(&self, link: &Link, reply: &Result<Reply, NetError>) {
        match reply {
            Ok(_) if link.answered() => {
                tracing::info!(address = &*link.address(), "a peer answers again");
                self.env.mark(Mark::PeerReachableAgain);
                self.notifier.notify();
            }
            Err(NetError::HandshakeMismatch(reason)) if !link.is_unreachable() => {
                tracing::warn!(reason, "a member's address leads to somebody else");
                link.give_up();
            }
            _ => {}
        }
        self.note_config_version(reply, || Target {
            node: Some(link.node),
            address: link.address(),
        });
    }

    fn note_config_version(
        &self,
        reply: &Result<Reply, NetError>,
        sender: impl FnOnce() -> Target,
    ) {
        if let Ok(reply) = reply
            && (1..reply.config_version.epoch).contains(&self.config_version().epoch)
        {
            self.fetch_soon(sender());
        }
    }
}

fn outcome(reply: Result<Reply, NetError>) -> Result<PeerResponse, Failure> {
    Ok(reply?.outcome?)
}

fn down() -> NetError {
    NetError::NotSent("it is down".into())
}
