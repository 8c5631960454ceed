//! Routes each call from a peer to the layer that answers it.

use std::sync::atomic::Ordering::Relaxed;
use std::sync::{Arc, Weak};

use bytes::Bytes;
use futures_util::future::BoxFuture;

use super::Core;
use crate::api::Intake;
use crate::transport::{
    Admission, Answer, Application, Ask, Call, Edition, Hello, Inbox, Refusal, ReplicaAsk, Reply,
};
use crate::types::MAX_TIMEOUT;

/// The network's hold on a node, which must not keep it alive.
pub(super) struct Door {
    core: Weak<Core>,
    /// The greeting of a node that is no more.
    farewell: Hello,
}

impl Door {
    pub fn new(core: &Arc<Core>) -> Self {
        Self { core: Arc::downgrade(core), farewell: core.cluster.hello() }
    }
}

impl Inbox for Door {
    fn hello(&self) -> Hello {
        self.core.upgrade().map_or_else(|| self.farewell.clone(), |core| core.cluster.hello())
    }

    fn call(self: Arc<Self>, from: Arc<Hello>, call: Call) -> BoxFuture<'static, Reply> {
        Box::pin(async move {
            let Some(core) = self.core.upgrade() else {
                return Reply { edition: Edition::default(), outcome: Err(Refusal::Behind) };
            };
            let outcome = core.answer(&from, call).await;
            Reply { edition: core.cluster.edition(), outcome }
        })
    }

    fn datagram(&self, from: &Hello, bytes: Bytes) {
        if let Some(core) = self.core.upgrade()
            && let Some(swim) = core.swim.get()
        {
            swim.receive(from, bytes);
        }
    }
}

impl Core {
    /// The rare answers are boxed, to keep small the future that every read and write needs.
    async fn answer(&self, from: &Hello, Call { edition, stamp, ask }: Call) -> Result<Answer, Refusal> {
        let cluster = &self.cluster;
        // An epoch that leaves the ring alone need not hold up a request.
        let in_passing = match ask {
            Ask::Ping | Ask::Probe { .. } | Ask::Join(_) | Ask::Document => true,
            Ask::Prepare(_) | Ask::Accept(..) | Ask::Report | Ask::Activity => false,
            Ask::Write(..) | Ask::Step(..) | Ask::Replica(_) => {
                stamp.ring_epoch <= self.replica.standing().stamp.ring_epoch
            }
        };
        let view = cluster.receive(from, edition, in_passing).await;
        if view.is_ok() {
            self.replica.hear(stamp.round);
        }
        match ask {
            // Anyone who holds the secret may ask these.
            Ask::Ping => Ok(Answer::Done),
            Ask::Probe { pledge } => Ok(Answer::Probed(cluster.prospect(from.node, pledge))),
            Ask::Join(application) => Box::pin(self.sponsor(from, *application)).await,
            Ask::Document => Ok(Answer::Document(cluster.member()?.document.clone())),

            Ask::Prepare(ballot) => view.map(|_| cluster.vote(edition.epoch, ballot, None))?.await,
            Ask::Accept(ballot, document) => {
                view.map(|_| cluster.vote(edition.epoch, ballot, Some(document)))?.await
            }
            Ask::Report => Ok(Answer::Report(Box::new(self.repair.report(&*view?)))),
            Ask::Activity => Ok(Answer::Activity(Box::new(self.activity(&*view?)))),
            Ask::Write(..) | Ask::Step(..) if self.is_leaving.load(Relaxed) => Err(Intake::refusal().into()),
            Ask::Write(write, demand, wait) => {
                let deadline = cluster.env.now() + wait.min(MAX_TIMEOUT);
                let receipt =
                    Box::pin(self.keyspace.coordinator.write_here(view?, &write, demand, deadline)).await?;
                Ok(Answer::Written(Box::new(receipt)))
            }
            Ask::Step(job, wait) => {
                view?;
                Ok(Answer::Decided(Box::pin(self.keyspace.serve_step(&job, wait.min(MAX_TIMEOUT))).await?))
            }
            Ask::Replica(ask) => {
                if let ReplicaAsk::Groups(boot) = ask {
                    self.repair.note_boot(from.node, boot);
                }
                self.replica.serve(&*view?, from.node, stamp, ask).await
            }
        }
    }

    async fn sponsor(&self, from: &Hello, application: Application) -> Result<Answer, Refusal> {
        let dry_run = application.dry_run;
        let document = self.cluster.admit(from.node, application).await?;
        let stored_bytes = if dry_run { self.stored_bytes(&*self.cluster.member()?).await } else { 0 };
        // Read after the admission: no round that began without the joiner can end without it.
        Ok(Answer::Admitted(Admission { document, round: self.replica.round(), stored_bytes }))
    }
}
