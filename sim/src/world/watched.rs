//! Sees every request for data that a node answers, whichever client or protocol it comes from.
//!
//! It keeps the failures for `expect served`, and holds full disks to their promise.

use std::sync::Arc;

use bytes::Bytes;
use futures_util::future::BoxFuture;
use ringkv::Type;
use ringkv::internal::{
    CasOp, Channels, ClusterConfig, Core, Element, KeyOp, ListOp, Outcome, Request, Response,
    Service, SortedOp, Waiter,
};
use ringkv::{Code, Error};

use super::disk::OVERDRAFT_LIMIT;
use super::journal::{FailedRequest, Journal};
use super::limited::call_as_limited;
use crate::tally::Excuse;
use crate::violation::Promise;

const ON_FULL_DISK: &str = "requests that add no data, beside a full disk";

/// A node, as its clients reach it.
pub struct Watched {
    pub name: String,
    pub core: Arc<Core>,
    pub journal: Arc<Journal>,
    pub is_limited: bool,
}

impl Watched {
    async fn serve(&self, request: Request) -> Result<Response, Error> {
        let Some(subject) = subject_of(&request) else {
            return self.call_core(request).await;
        };
        let began = self.journal.now();
        let adds_nothing = adds_nothing(&request);
        let is_first_level = !self.journal.observations().at_first_level.is_empty();
        let outcome = self.call_core(request).await;
        if adds_nothing {
            let excuse = is_first_level.then_some(Excuse::FirstLevel);
            self.check_full_disks(&subject, &outcome, excuse);
        }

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

    async fn call_core(&self, request: Request) -> Result<Response, Error> {
        if self.is_limited {
            return Box::pin(call_as_limited(&self.core, &self.journal, request)).await;
        }
        self.core.call(request).await
    }

    /// No full disk may fail a request that adds no data, until most of its overdraft is used up.
    fn check_full_disks(
        &self,
        subject: &str,
        outcome: &Result<Response, Error>,
        excuse: Option<Excuse>,
    ) {
        let mut observations = self.journal.observations();
        let is_used_up = |&growth: &u64| growth > OVERDRAFT_LIMIT / 3 * 2;
        let is_overdrawn = observations.full_disks.values().any(is_used_up);
        let excuse = excuse.or(is_overdrawn.then_some(Excuse::OverdraftUsedUp));
        if !observations.full_disks.is_empty() {
            observations.tally.count(ON_FULL_DISK, excuse);
        }
        drop(observations);

        if excuse.is_none()
            && let Some(error) = errors_in(outcome).find(|error| error.code == Code::DiskFull)
        {
            let detail = format!(
                "a request for {subject} through {} was told: {error}",
                self.name
            );
            self.journal
                .fail(Promise::FullDisks.broken_at(subject, detail));
        }
    }
}

impl Service for Watched {
    fn call(&self, request: Request) -> BoxFuture<'_, Result<Response, Error>> {
        Box::pin(self.serve(request))
    }

    fn screen_write(&self) -> Result<(), Error> {
        self.core.screen_write()
    }

    fn waiter<'a>(
        &'a self,
        namespace: &'a str,
        keys: &'a [Bytes],
        pops_from: Option<Type>,
    ) -> BoxFuture<'a, Result<Waiter, Error>> {
        self.core.waiter(namespace, keys, pops_from)
    }

    fn channels(&self) -> Result<Arc<Channels>, Error> {
        self.core.channels()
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

/// Whether the request only reads, removes or sets an expiry.
fn adds_nothing(request: &Request) -> bool {
    match request {
        Request::Key(request) => op_adds_nothing(&request.op),
        Request::Batch { ops, .. } => ops.iter().all(|part| op_adds_nothing(&part.op)),
        _ => true,
    }
}

fn op_adds_nothing(op: &KeyOp) -> bool {
    let is_removal = |element: &Element| element.value.is_none();
    match op {
        KeyOp::Delete { .. }
        | KeyOp::Clear { .. }
        | KeyOp::Claim { .. }
        | KeyOp::ClaimVersion { .. }
        | KeyOp::Touch { .. }
        | KeyOp::Expire { .. }
        | KeyOp::Replace { value: None } => true,
        KeyOp::Change { elements, .. } | KeyOp::Assign { elements, .. } => {
            elements.iter().all(is_removal)
        }
        KeyOp::Conditional(request) if request.is_write() => matches!(
            request.op,
            CasOp::Delete(_)
                | CasOp::Touch(..)
                | CasOp::List(ListOp::Pop { .. } | ListOp::Remove { .. } | ListOp::Trim { .. })
                | CasOp::Sorted(
                    SortedOp::Pop { .. } | SortedOp::Remove { .. } | SortedOp::RemoveRange { .. }
                )
        ),
        op => !op.is_write(),
    }
}

fn errors_in(outcome: &Result<Response, Error>) -> impl Iterator<Item = &Error> {
    let parts = match outcome {
        Ok(Response::Batch(parts)) => &parts[..],
        _ => &[],
    };
    let in_parts = parts.iter().filter_map(|part| match part {
        Outcome::Error(error) => Some(error),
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
