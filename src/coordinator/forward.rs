//! Passing a client's write on to the replica that will mint or propose it.

use std::time::Duration;

use tokio::time::Instant;

use super::Coordinator;
use super::quorum_error::code_of;
use crate::cluster::{Failure, View};
use crate::env::Mark;
use crate::quic::NetError;
use crate::ring::NodeId;
use crate::transport::{PeerError, PeerRequest, PeerResponse};
use crate::{Code, Error};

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
