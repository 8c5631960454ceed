//! Saying why a quorum was not reached.

use crate::cluster::{Failure, View};
use crate::protocol::Quorum;
use crate::ring::{NodeId, ReplicaSet};
use crate::storage::DiskError;
use crate::transport::{Consistency, PeerError};
use crate::{Code, Error};

pub(super) struct Need<'a> {
    pub view: &'a View,
    pub replicas: ReplicaSet<'a>,
    pub quorum: Quorum,
}

impl Need<'_> {
    pub fn unmet(&self, failures: &[(NodeId, Failure)]) -> Error {
        let codes = failures.iter().map(|(_, failure)| code_of(failure));
        let code = codes.max_by_key(|&code| (code == Code::DiskFull, code == Code::Overloaded));
        let causes = failures
            .iter()
            .map(|(node, failure)| format!("{}: {failure}", self.view.name_of(*node)));
        let causes: Vec<String> = causes.collect();
        let detail = match causes.is_empty() {
            true => format!("{}, and the ring has too few nodes", self.describe()),
            false => format!("{} ({})", self.describe(), causes.join("; ")),
        };
        Error::new(code.unwrap_or(Code::Unavailable), detail)
    }

    pub fn late(&self, silent: impl Iterator<Item = NodeId>) -> Error {
        let silent = self.view.names_of(silent);
        Error::new(
            Code::DeadlinePassed,
            format!(
                "{}, and no answer came in time from {silent}",
                self.describe()
            ),
        )
    }

    fn describe(&self) -> String {
        let replicas = self.replicas.current.len();
        let also = if self.replicas.moving_to().is_some() {
            ", in both the old ring and the new"
        } else {
            ""
        };
        format!(
            "{} of {replicas} replicas must answer{also}",
            self.quorum.of(replicas)
        )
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
        .filter(|&replica| !view.is_reachable(replica))
        .collect();
    let spare = || {
        view.ring
            .members()
            .iter()
            .filter(|seat| !replicas.contains(seat.node) && view.is_reachable(seat.node))
    };
    let stood_in = if consistency.sloppy && !down.is_empty() {
        spare().count().min(down.len())
    } else {
        0
    };
    if replicas.have_quorum(consistency.quorum, |replica| {
        !down[stood_in..].contains(&replica)
    }) {
        return Ok(());
    }
    let failures: Vec<_> = down
        .into_iter()
        .map(|replica| (replica, Failure::down()))
        .collect();
    Err(Need {
        view,
        replicas,
        quorum: consistency.quorum,
    }
    .unmet(&failures))
}
