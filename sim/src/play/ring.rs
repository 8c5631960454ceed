//! The operator's changes of membership, and waiting for them to finish.

use std::collections::BTreeSet;
use std::time::Duration;

use ringkv::internal::{Change, ClusterStatus, Request, Response};
use tokio::time::sleep;

use super::requests::{compare, error_words};
use super::{PATIENCE, Player, Verdict, Vigil, unmet};
use crate::script::{Line, RingChange, Wanted};
use crate::violation::{Promise, Violation};
use crate::world::{Entrance, Machine, Place, Standing};

/// How long the operator waits for the answer to a change.
const CHANGE_TIMEOUT: Duration = Duration::from_secs(60);
/// How long the nodes may take to finish a change whose proposer died before it could tell anyone.
const ABANDONED: Duration = Duration::from_secs(10);

impl Player {
    pub(super) async fn form(&mut self) -> Verdict {
        let shape = &self.cluster.shape;
        for number in 0..shape.nodes {
            let zone = (shape.zones > 0).then(|| format!("z{}", number % shape.zones + 1));
            let founds = number == 0 && !shape.bootstrap;
            let standing = if founds {
                Standing::Member
            } else {
                Standing::Uncertain
            };
            self.cluster.add(
                format!("n{}", number + 1),
                Entrance {
                    zone,
                    founds,
                    ..Entrance::default()
                },
                standing,
            );
        }
        (0..shape.nodes).for_each(|place| self.cluster.start(place));
        self.settle().await?;
        // The last nodes to join have yet to be heard from by everyone.
        sleep(Duration::from_secs(1)).await;
        Ok(())
    }

    pub(super) async fn change_ring(
        &mut self,
        line: &Line,
        change: &RingChange,
        via: Option<&str>,
        wanted: &Wanted,
    ) -> Verdict {
        let cluster = self.cluster.clone();
        let mut via = via.and_then(|name| self.place(name));
        let subject = match change {
            RingChange::Leave(name) | RingChange::Remove { name, .. } => self.place(name),
            RingChange::Join { .. } | RingChange::Abort => None,
        };
        let change = match (change, subject) {
            (
                RingChange::Join {
                    name,
                    zone,
                    weight,
                    replace,
                    poses_as,
                    founded,
                },
                _,
            ) => {
                let dead = replace.as_deref().and_then(|name| self.place(name));
                dead.into_iter().for_each(|place| self.write_off(place));
                let entrance = Entrance {
                    zone: zone.clone(),
                    weight: *weight,
                    replace: dead.map(|place| cluster.name(place)),
                    founds: *founded,
                    poses_as: poses_as.as_deref().and_then(|name| self.place(name)),
                };
                let seed = via.or_else(|| self.any_node()).filter(|_| *founded);
                let place = cluster.add(
                    name.clone(),
                    entrance,
                    if *founded {
                        Standing::Foreign
                    } else {
                        Standing::Uncertain
                    },
                );
                cluster.machine(place).may_exit = poses_as.is_some();
                cluster.start(place);
                self.note(line, vec![place]);
                let Some(seed) = seed else { return Ok(()) };
                sleep(Duration::from_millis(500)).await;
                via = Some(place);
                Change::Join {
                    seed: cluster.host(seed),
                }
            }
            (RingChange::Leave(_), Some(place)) => {
                let mut machine = cluster.machine(place);
                (machine.standing, machine.may_exit) =
                    (machine.standing.max(Standing::Uncertain), true);
                Change::Leave {
                    name: machine.name.clone(),
                }
            }
            (RingChange::Remove { force, .. }, Some(place)) => {
                self.write_off(place);
                Change::Remove {
                    name: cluster.name(place),
                    force: *force,
                }
            }
            (RingChange::Abort, _) => {
                cluster.note_abort();
                Change::Abort
            }
            (_, None) => return Ok(()),
        };
        if !matches!(change, Change::Join { .. }) {
            self.note(line, Vec::from_iter(subject));
        }
        let process = via
            .or_else(|| self.any_node())
            .and_then(|place| cluster.process(place));
        let request = async move {
            process?
                .ask(
                    Request::Change {
                        change,
                        dry_run: false,
                    },
                    CHANGE_TIMEOUT,
                )
                .await
                .ok()
        };
        let Wanted::OneOf(wanted) = wanted else {
            self.background.spawn(async move { _ = request.await });
            return Ok(());
        };
        match request.await {
            Some(Ok(_)) => compare(wanted, &["ok".into()], "the change went ahead"),
            Some(Err(error)) => compare(wanted, &error_words(&error), &error.detail),
            None => compare(
                wanted,
                &["error".into(), "unknown".into()],
                "there was no answer",
            ),
        }
    }

    /// Waits until every node has the same settled ring, of just the machines that are in service.
    /// Like an operator, it removes those that were given up, are still listed, and are not being replaced.
    pub(super) async fn settle(&mut self) -> Verdict {
        while self.background.join_next().await.is_some() {}
        let vigil = Vigil::new(PATIENCE);
        loop {
            let in_service: BTreeSet<_> = self
                .in_service()
                .into_iter()
                .map(|place| self.cluster.name(place))
                .collect();
            let document = self.cluster.settled_document();
            let may_yet_leave = vigil.start.elapsed() < ABANDONED
                && !self
                    .cluster
                    .places(|machine| machine.is_in_service() && machine.may_exit)
                    .is_empty();
            if !may_yet_leave
                && document.is_some_and(|document| {
                    BTreeSet::from_iter(document.members.clone()) == in_service
                })
            {
                self.cluster.note_settled();
                return self.check_placement().await;
            }
            self.remove_written_off().await;
            if let Err(violation) = vigil
                .wait(Promise::NoMaster.broken("the ring has not settled"))
                .await
            {
                return Err(self.with_statuses(violation).await);
            }
        }
    }

    pub(super) async fn status(&self, place: Place) -> Option<ClusterStatus> {
        if let Response::Status(status) = self.query(place, Request::Status).await? {
            Some(status)
        } else {
            None
        }
    }

    /// Adds what each node says that it waits for.
    pub(super) async fn with_statuses(&self, mut violation: Violation) -> Violation {
        for place in self.in_service() {
            let says = self
                .status(place)
                .await
                .map_or("no answer".into(), |status| {
                    format!(
                        "epoch {}, round {}. {}",
                        status.epoch,
                        status.round,
                        status.waiting.join(". ")
                    )
                });
            violation.detail += &format!("\n  {}: {says}", self.cluster.name(place));
        }
        violation
    }

    pub(super) fn in_service(&self) -> Vec<Place> {
        self.cluster.places(Machine::is_in_service)
    }

    fn write_off(&self, place: Place) {
        if std::mem::replace(
            &mut self.cluster.machine(place).standing,
            Standing::WrittenOff,
        ) != Standing::WrittenOff
        {
            self.lose(place);
        }
        self.cluster.crash(place);
    }

    async fn remove_written_off(&self) {
        let Some(via) = self.any_node() else { return };
        let Some(document) = self.cluster.disk(via).document() else {
            return;
        };
        let listed = |machine: &Machine| {
            machine.standing == Standing::WrittenOff && document.staying.contains(&machine.name)
        };
        for name in self
            .cluster
            .places(listed)
            .into_iter()
            .map(|place| self.cluster.name(place))
        {
            let replaces_it = |machine: &Machine| {
                machine.is_in_service() && machine.entrance.replace.as_ref() == Some(&name)
            };
            if self.cluster.places(replaces_it).is_empty() {
                let change = Change::Remove { name, force: false };
                self.query(
                    via,
                    Request::Change {
                        change,
                        dry_run: false,
                    },
                )
                .await;
            }
        }
    }

    /// No partition may have two replicas on one node, or needlessly in one zone.
    async fn check_placement(&self) -> Verdict {
        let members = self.in_service();
        let via = self
            .any_node()
            .ok_or_else(|| unmet("no node runs".into()))?;
        let Some(Response::Topology(topology)) = self.query(via, Request::Topology).await else {
            return Ok(());
        };
        let zone_of = |place: Place| self.cluster.machine(place).entrance.zone.clone();
        let zones: Option<BTreeSet<_>> = members.iter().map(|&place| zone_of(place)).collect();
        let homes = members.len().min(self.cluster.shape.replicas.into());
        let place_of = |address: &String| {
            members
                .iter()
                .copied()
                .find(|&place| self.cluster.had_address(place, address))
        };
        let places: Vec<_> = topology.addresses.iter().map(place_of).collect();
        for (partition, preference) in topology.preference.iter().enumerate() {
            let nodes: BTreeSet<_> = preference
                .iter()
                .take(homes)
                .filter_map(|&index| *places.get(usize::from(index))?)
                .collect();
            let spread = nodes
                .iter()
                .map(|&place| zone_of(place))
                .collect::<BTreeSet<_>>()
                .len();
            if nodes.len() != homes
                || zones
                    .as_ref()
                    .is_some_and(|zones| spread < zones.len().min(homes))
            {
                let detail = format!(
                    "partition {partition} is on {} nodes in {spread} zones",
                    nodes.len()
                );
                return Err(Promise::Stored.broken(detail));
            }
        }
        Ok(())
    }
}
