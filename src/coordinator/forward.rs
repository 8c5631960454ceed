//! Passing a client's write on to the replica that will mint or propose it.

use std::pin::pin;
use std::sync::Arc;
use std::time::Duration;

use tokio::time::{Instant, timeout};

use super::Coordinator;
use super::quorum_error::code_of;
use crate::cluster::{Failure, OVERDUE, View};
use crate::env::Mark;
use crate::quic::NetError;
use crate::ring::NodeId;
use crate::transport::{PeerError, PeerRequest, PeerResponse};
use crate::{Code, Error};

/// How often a node that has not answered yet is pinged, to tell a slow request from a dead node.
const PING_INTERVAL: Duration = OVERDUE.checked_div(2).expect("it is not zero");

impl Coordinator {
    /// Sends the request that `request` makes from the time that the replica may take.
    pub async fn forward(
        &self,
        view: &View,
        to: NodeId,
        deadline: Instant,
        request: impl FnOnce(Duration) -> PeerRequest,
    ) -> Result<PeerResponse, Failure> {
        let wait = deadline.saturating_duration_since(self.env().now());
        // The replica gives up a little sooner, so that its account of why can still arrive.
        let request = request(wait - wait / 16);
        let fence = self.replica.fence(view);
        self.cluster().forward(view, to, fence, request, wait).await
    }

    /// As [`Self::forward`], but gives up on a node that falls silent while one of the `substitutes` is prompt.
    /// There must be none of those unless it is safe to send the request again.
    pub async fn forward_unless_silent(
        &self,
        view: &Arc<View>,
        to: NodeId,
        substitutes: &[NodeId],
        deadline: Instant,
        request: impl FnOnce(Duration) -> PeerRequest,
    ) -> Result<PeerResponse, Error> {
        let mut forwarded = pin!(self.forward(view, to, deadline, request));
        // A sound node looks overdue after a call whose reply nobody has stayed for, until it answers a ping.
        let ping_is_late =
            self.env().now() + PING_INTERVAL + PING_INTERVAL.max(2 * view.round_trip(to));
        let outcome = loop {
            if substitutes.is_empty() {
                break forwarded.await;
            }
            match timeout(PING_INTERVAL, &mut forwarded).await {
                Ok(outcome) => break outcome,
                Err(_) => self.cluster().ping(view, to),
            }
            let now = self.env().now();
            let is_silent = now >= ping_is_late && view.silence(to, now) >= OVERDUE;
            // A node that is stopping still answers what it has taken.
            let is_down = !view.is_alive(to) && !view.has_stopped(to);
            if (is_silent || is_down) && substitutes.iter().any(|&it| view.is_prompt(it, now)) {
                let detail = format!("{} has taken the request, and is silent", view.name_of(to));
                return Err(Error::new(Code::Unavailable, detail).maybe_applied());
            }
        };
        outcome.map_err(|failure| self.forwarding_error(view, to, failure, deadline))
    }

    /// What to tell the client of a write that failed at the node to which it was passed.
    pub fn forwarding_error(
        &self,
        view: &View,
        to: NodeId,
        failure: Failure,
        deadline: Instant,
    ) -> Error {
        let name = view.name_of(to);
        match failure {
            Failure::Refused(PeerError::Rejected(error)) => error,
            Failure::Net(NetError::Lost(reason)) => {
                self.env().mark(Mark::ForwardUnknown);
                let code = if self.env().now() >= deadline {
                    Code::DeadlinePassed
                } else {
                    Code::Unavailable
                };
                let detail =
                    format!("the write was passed to {name}, and its fate is unknown: {reason}");
                Error::new(code, detail).maybe_applied()
            }
            failure => {
                let detail = format!("no replica could take the write ({name}: {failure})");
                Error::new(code_of(&failure), detail)
            }
        }
    }
}
