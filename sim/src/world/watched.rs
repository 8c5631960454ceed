//! Sees every request for data that a node answers, whichever client or protocol it comes from.

use std::sync::Arc;

use futures_util::future::BoxFuture;
use ringkv::internal::{ClusterConfig, Core, Outcome, Request, Response, Service};
use ringkv::{Code, Error};

use super::journal::{FailedRequest, Journal};

/// A node, as its clients reach it.
pub struct Watched {
    pub name: String,
    pub core: Arc<Core>,
    pub journal: Arc<Journal>,
}

impl Watched {
    async fn serve(&self, request: Request) -> Result<Response, Error> {
        let Some(subject) = subject_of(&request) else {
            return self.core.call(request).await;
        };
        let began = self.journal.now();
        let outcome = self.core.call(request).await;

        let mut observations = self.journal.observations();
        match errors_in(&outcome).find(|error| is_failure(error)) {
            Some(error) => observations.failed_requests.push(FailedRequest {
                via: self.name.clone(),
                description: format!("a request for {subject} at {began:.3?} was told: {error}"),
            }),
            None => observations.served_requests += 1,
        }
        drop(observations);
        outcome
    }
}

impl Service for Watched {
    fn call(&self, request: Request) -> BoxFuture<'_, Result<Response, Error>> {
        Box::pin(self.serve(request))
    }

    fn screen_write(&self) -> Result<(), Error> {
        self.core.screen_write()
    }

    fn ready(&self) -> Result<(), String> {
        self.core.ready()
    }

    fn config(&self) -> Result<Arc<ClusterConfig>, Error> {
        self.core.config()
    }
}

/// What the request is about, or `None` if it is an operator's.
fn subject_of(request: &Request) -> Option<String> {
    match request {
        Request::Key(request) => Some(String::from_utf8_lossy(&request.key).into()),
        Request::Batch { .. } => Some("a batch".into()),
        Request::Scan { .. } | Request::ScanByHash { .. } => Some("a scan".into()),
        _ => None,
    }
}

fn errors_in(outcome: &Result<Response, Error>) -> impl Iterator<Item = &Error> {
    let parts = match outcome {
        Ok(Response::Batch(parts)) => &parts[..],
        _ => &[],
    };
    let in_parts = parts.iter().filter_map(|part| match part {
        Outcome::Failed(error) => Some(error),
        _ => None,
    });
    outcome.as_ref().err().into_iter().chain(in_parts)
}

/// Whether the cluster is at fault, and not the request.
fn is_failure(error: &Error) -> bool {
    use Code::{DeadlinePassed, DiskFull, Internal, NotMember, Overloaded, Unavailable};
    // A renewal that comes as its key expires is refused with no fault on.
    let is_too_late = error.detail.contains("expired while it was being renewed");
    !is_too_late
        && matches!(
            error.code,
            NotMember | Unavailable | Overloaded | DeadlinePassed | DiskFull | Internal
        )
}
