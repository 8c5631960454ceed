//! Sending the calls that a batch makes together as one message to each node.
//!
//! Every key of a batch runs as a request of its own would. While the batch is polled, its small reads and
//! writes are only noted. When it has nothing left to do, those for one node go out as a *bundle*, and each
//! gets its own part of the reply.

use std::cell::RefCell;
use std::future::poll_fn;
use std::pin::pin;

use futures_util::FutureExt;
use futures_util::future::BoxFuture;
use tokio::sync::oneshot;

use super::local::Cluster;
use crate::quic::NetError;
use crate::transport::{Call, PeerRequest, PeerResponse, ReplicaRequest, Reply, Target};

/// A write with more bytes of records goes alone.
const MAX_WRITE_BYTES: usize = 4 << 10;

tokio::task_local! {
    /// `None` while calls are to go alone.
    static BUNDLES: Option<RefCell<Vec<Bundle>>>;
}

type Outcome = Result<Reply, NetError>;

struct Bundle {
    target: Target,
    /// Its request is the `Several` that is being filled.
    call: Call,
    callers: Vec<oneshot::Sender<Outcome>>,
}

impl Cluster {
    /// Runs work whose calls are to be bundled. Only level 2 can do that.
    pub async fn bundling<T>(&self, work: impl Future<Output = T>) -> T {
        let mut work = pin!(work);
        let poll_and_send = poll_fn(|context| {
            let progress = work.as_mut().poll(context);
            for bundle in BUNDLES
                .with(|it| it.as_ref().map(RefCell::take))
                .unwrap_or_default()
            {
                let reply = self.network().call(&bundle.target, &bundle.call);
                let callers = bundle.callers;
                self.env()
                    .spawn(reply.map(|reply| share_out(reply, callers)));
            }
            progress
        });
        BUNDLES.scope(Some(RefCell::default()), poll_and_send).await
    }
}

/// Has the calls that `send` makes go alone, even within a batch.
pub fn without_bundling(send: impl FnOnce()) {
    BUNDLES.sync_scope(None, send);
}

/// Adds a call to its node's bundle. `None` if it must be sent alone.
#[inline]
pub(super) fn add_to_bundle(target: &Target, call: &Call) -> Option<BoxFuture<'static, Outcome>> {
    let added = BUNDLES.try_with(|bundles| add(&mut bundles.as_ref()?.borrow_mut(), target, call));
    added.ok().flatten()
}

fn add(
    bundles: &mut Vec<Bundle>,
    target: &Target,
    call: &Call,
) -> Option<BoxFuture<'static, Outcome>> {
    let request = match &call.request {
        PeerRequest::Replica(request) if is_small(request) => request.clone(),
        _ => return None,
    };
    let fits = |bundle: &Bundle| {
        bundle.target == *target
            && (bundle.call.fence, bundle.call.config_version) == (call.fence, call.config_version)
    };
    let position = bundles.iter().position(fits).unwrap_or_else(|| {
        bundles.push(Bundle {
            target: target.clone(),
            call: Call {
                request: PeerRequest::Several(Vec::new()),
                ..*call
            },
            callers: Vec::new(),
        });
        bundles.len() - 1
    });

    let bundle = &mut bundles[position];
    if let PeerRequest::Several(requests) = &mut bundle.call.request {
        requests.push(request);
    }
    let (caller, outcome) = oneshot::channel();
    bundle.callers.push(caller);
    let missing = |_| {
        Err(NetError::Lost(
            "its answer does not fit the question".into(),
        ))
    };
    Some(outcome.map(move |it| it.unwrap_or_else(missing)).boxed())
}

fn is_small(request: &ReplicaRequest) -> bool {
    match request {
        ReplicaRequest::Read { .. } => true,
        ReplicaRequest::ReadRange { query, .. } => query.range.is_none(),
        ReplicaRequest::Store { records, .. } | ReplicaRequest::Offer { records, .. } => {
            records
                .iter()
                .map(|(_, record)| record.size())
                .sum::<usize>()
                <= MAX_WRITE_BYTES
        }
        _ => false,
    }
}

/// What has befallen the whole bundle has befallen each of its calls.
fn share_out(reply: Outcome, callers: Vec<oneshot::Sender<Outcome>>) {
    match reply {
        Ok(Reply {
            config_version,
            outcome: Ok(PeerResponse::Several(outcomes)),
        }) => {
            for (caller, outcome) in std::iter::zip(callers, outcomes) {
                let _ = caller.send(Ok(Reply {
                    config_version,
                    outcome,
                }));
            }
        }
        reply => {
            for caller in callers {
                let _ = caller.send(reply.clone());
            }
        }
    }
}
