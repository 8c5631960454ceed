//! Counts the requests under way, so that a node can finish them before it stops.

use std::time::Duration;

use tokio_util::task::TaskTracker;
use tokio_util::task::task_tracker::TaskTrackerToken;

use crate::{Code, Error};

/// How long the requests under way get when the node stops.
const DRAIN_TIMEOUT: Duration = Duration::from_secs(10);

#[derive(Clone, Default)]
pub struct InFlight(TaskTracker);

impl InFlight {
    /// Counts a request until the token is dropped. Fails once the node is stopping, and the
    /// request must then not be applied.
    pub fn admit(&self) -> Result<TaskTrackerToken, Error> {
        // Counted before the check, so that a drain either waits for it or has refused it.
        let token = self.0.token();
        if self.0.is_closed() {
            Err(Self::refusal())
        } else {
            Ok(token)
        }
    }

    /// The error for a request that arrives while the node stops.
    pub fn refusal() -> Error {
        Error::new(Code::Unavailable, "the node has been told to stop")
    }

    pub fn is_empty(&self) -> bool {
        self.0.is_empty()
    }

    pub fn is_closed(&self) -> bool {
        self.0.is_closed()
    }

    /// Refuses new requests from now on.
    pub fn close(&self) {
        self.0.close();
    }

    /// Refuses new requests, and waits for those that were admitted.
    pub async fn drain(&self) {
        self.close();
        if tokio::time::timeout(DRAIN_TIMEOUT, self.0.wait())
            .await
            .is_err()
        {
            tracing::warn!(
                "giving up {} requests that did not finish in {DRAIN_TIMEOUT:?}",
                self.0.len()
            );
        }
    }
}
