//! Saying why a quorum was not reached, or cannot be.

use crate::cluster::{Failure, View};
use crate::protocol::Quorum;
use crate::ring::{NodeId, QuorumRule, ReplicaSet};
use crate::storage::DiskError;
use crate::transport::{Consistency, PeerError};
use crate::{Code, Error};

/// How many of which replicas must answer.
pub(super) struct Requirement<'a> {
    pub view: &'a View,
    pub replicas: ReplicaSet<'a>,
    pub quorum: QuorumRule,
}

impl Requirement<'_> {
    /// The error for when too many have failed.
    pub fn unmet(&self, failures: &[(NodeId, Failure)]) -> Error {
        if failures.is_empty() {
            let detail = format!("{}, and the ring has too few nodes", self.describe());
            return Error::new(Code::Unavailable, detail);
        }
        let has_code = |code| failures.iter().any(|(_, failure)| code_of(failure) == code);
        let code = [Code::DiskFull, Code::Overloaded, Code::IndexNotReady]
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
        let counted = self.view.counted(self.replicas, self.quorum).current;
        let replicas = counted.len();
        let needed = self
            .quorum
            .overall()
            .unwrap_or(Quorum::Majority)
            .of(replicas);
        let rings = match self.replicas.moving_to() {
            Some(_) => ", in both the old ring and the new",
            None => "",
        };
        let first = counted.first().and_then(|node| self.view.members.get(node));
        match (self.quorum, first) {
            (QuorumRule::Each, _) if self.view.by_region(counted).count() > 1 => {
                format!("a majority of the replicas in each region must answer{rings}")
            }
            (QuorumRule::Local(_), Some(first)) => {
                let region = first.region();
                format!(
                    "{needed} of the {replicas} replicas in the region {region} must answer{rings}"
                )
            }
            _ => format!("{needed} of {replicas} replicas must answer{rings}"),
        }
    }
}

pub(super) fn code_of(failure: &Failure) -> Code {
    match failure {
        Failure::Refused(PeerError::Disk(DiskError::Full)) => Code::DiskFull,
        Failure::Refused(PeerError::Disk(DiskError::Busy)) => Code::Overloaded,
        Failure::Refused(PeerError::Rejected(error)) if error.code == Code::IndexNotReady => {
            error.code
        }
        _ => Code::Unavailable,
    }
}

/// Refuses a write that is bound to fail, while it can still be said that nothing changed.
pub(super) fn check_availability(
    view: &View,
    replicas: ReplicaSet,
    consistency: Consistency,
) -> Result<(), Error> {
    let quorum = consistency.quorum;
    let counted = view.counted(replicas, quorum).all();
    let down: Vec<NodeId> = counted.filter(|&node| !view.is_reachable(node)).collect();

    let mut without_fallback = down.clone();
    if consistency.sloppy && !down.is_empty() {
        let nodes = view.ring.members().iter().map(|member| member.node);
        for spare in nodes.filter(|&node| !replicas.contains(node) && view.is_reachable(node)) {
            let is_neighbour = |&node: &NodeId| view.region_of(node) == view.region_of(spare);
            if let Some(position) = without_fallback.iter().position(is_neighbour) {
                without_fallback.remove(position);
            }
        }
    }
    if view.meets(replicas, quorum, |node| !without_fallback.contains(&node)) {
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
