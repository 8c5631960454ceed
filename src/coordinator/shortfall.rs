//! Saying why a quorum was not reached.

use crate::cluster::{Failure, View};
use crate::ring::{Homes, NodeId, Quorum};
use crate::storage::DiskError;
use crate::transport::{Demand, Refusal};
use crate::{Code, Error};

pub(super) struct Need<'a> {
    pub view: &'a View,
    pub homes: Homes<'a>,
    pub quorum: Quorum,
}

impl Need<'_> {
    pub fn unmet(&self, failures: &[(NodeId, Failure)]) -> Error {
        let codes = failures.iter().map(|(_, failure)| code_of(failure));
        let code = codes.max_by_key(|&code| (code == Code::DiskFull, code == Code::Overloaded));
        let causes =
            failures.iter().map(|(node, failure)| format!("{}: {failure}", self.view.name_of(*node)));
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
            format!("{}, and no answer came in time from {silent}", self.describe()),
        )
    }

    fn describe(&self) -> String {
        let replicas = self.homes.current.len();
        let also = if self.homes.moving_to().is_some() { ", in both the old ring and the new" } else { "" };
        format!("{} of {replicas} replicas must answer{also}", self.quorum.of(replicas))
    }
}

pub(super) fn code_of(failure: &Failure) -> Code {
    match failure {
        Failure::Refused(Refusal::Disk(DiskError::Full)) => Code::DiskFull,
        Failure::Refused(Refusal::Disk(DiskError::Busy)) => Code::Overloaded,
        _ => Code::Unavailable,
    }
}

/// Refuses a write that is bound to fail, while it can still be said that nothing changed.
pub(super) fn foresee(view: &View, homes: Homes, demand: Demand) -> Result<(), Error> {
    let down: Vec<NodeId> = homes.all().filter(|&home| !view.is_reachable(home)).collect();
    let spare =
        || view.ring.seats().iter().filter(|seat| !homes.contains(seat.node) && view.is_reachable(seat.node));
    let stood_in = if demand.sloppy && !down.is_empty() { spare().count().min(down.len()) } else { 0 };
    if homes.have_quorum(demand.quorum, |home| !down[stood_in..].contains(&home)) {
        return Ok(());
    }
    let failures: Vec<_> = down.into_iter().map(|home| (home, Failure::down())).collect();
    Err(Need { view, homes, quorum: demand.quorum }.unmet(&failures))
}
