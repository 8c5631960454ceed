//! Saying why a quorum was not reached, or cannot be.

use crate::cluster::{Failure, View};
use crate::protocol::Quorum;
use crate::ring::{NodeId, ReplicaSet};
use crate::storage::DiskError;
use crate::transport::{Consistency, PeerError};
use crate::{Code, Error};

/// How many of which replicas must answer.
pub(super) struct Requirement<'a> {
    pub view: &'a View,
    pub replicas: ReplicaSet<'a>,
    pub quorum: Quorum,
}

impl Requirement<'_> {
    /// The error for when too many have failed.
    pub fn unmet(&self, failures: &[(NodeId, Failure)]) -> Error {
        if failures.is_empty() {
            let detail = format!("{}, and the ring has too few nodes", self.describe());
            return Error::new(Code::Unavailable, detail);
        }
        let has_code = |code| failures.iter().any(|(_, failure)| code_of(failure) == code);
        let code = [Code::DiskFull, Code::Overloaded]
            .into_iter()
            .find(|&code| has_code(code));

        let causes: Vec<String> = failures
            .iter()
            .map(|(node, failure)| format!("{}: {failure}", self.view.name_of(*node)))
            .collect();
        let detail = format!("{} ({})", self.describe(), causes.join("; "));
        Error::new(code.unwrap_or(Code::Unavailable), detail)
    }

    /// The error for when the deadline has passed.
    pub fn late(&self, silent: impl Iterator<Item = NodeId>) -> Error {
        let silent = self.view.names_of(silent);
        let detail = format!(
            "{}, and no answer came in time from {silent}",
            self.describe()
        );
        Error::new(Code::DeadlinePassed, detail)
    }

    fn describe(&self) -> String {
        let replicas = self.replicas.current.len();
        let needed = self.quorum.of(replicas);
        let rings = match self.replicas.moving_to() {
            Some(_) => ", in both the old ring and the new",
            None => "",
        };
        format!("{needed} of {replicas} replicas must answer{rings}")
    }
}

pub(super) fn code_of(failure: &Failure) -> Code {
    match failure {
        Failure::Refused(PeerError::Disk(DiskError::Full)) => Code::DiskFull,
        Failure::Refused(PeerError::Disk(DiskError::Busy)) => Code::Overloaded,
        _ => Code::Unavailable,
    }
}

/// Refuses a write that is bound to fail, while it can still be said that nothing changed.
pub(super) fn check_availability(
    view: &View,
    replicas: ReplicaSet,
    consistency: Consistency,
) -> Result<(), Error> {
    let down: Vec<NodeId> = replicas
        .all()
        .filter(|&node| !view.is_reachable(node))
        .collect();

    let mut fallbacks = 0;
    if consistency.sloppy && !down.is_empty() {
        let nodes = view.ring.members().iter().map(|member| member.node);
        let spare = nodes.filter(|&node| !replicas.contains(node) && view.is_reachable(node));
        fallbacks = spare.count().min(down.len());
    }
    let without_fallback = &down[fallbacks..];
    let quorum = consistency.quorum;
    if replicas.have_quorum(quorum, |node| !without_fallback.contains(&node)) {
        return Ok(());
    }

    let failures: Vec<_> = down
        .into_iter()
        .map(|node| (node, Failure::down()))
        .collect();
    Err(Requirement {
        view,
        replicas,
        quorum,
    }
    .unmet(&failures))
}
