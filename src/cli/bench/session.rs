//! What the generator needs from a connection, whichever protocol it speaks.

use std::time::Duration;

use super::workload::Operation;
use crate::{Code, Error};

/// Twice a node's own deadline, so that the node gets to name the cause.
pub(super) const REQUEST_TIMEOUT: Duration = Duration::from_secs(10);

/// One worker's connection to the cluster.
pub(super) trait Session: Send + 'static {
    fn execute(
        &mut self,
        operation: Operation,
    ) -> impl Future<Output = Result<Outcome, Error>> + Send;
}

/// How a request succeeded.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub(super) enum Outcome {
    Done,
    /// A read found nothing.
    Missing,
    /// A read found more than one version.
    Siblings,
}

pub(super) fn timed_out() -> Error {
    Error::new(
        Code::DeadlinePassed,
        format!("no answer within {REQUEST_TIMEOUT:?}"),
    )
}
