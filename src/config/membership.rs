//! Edits of the config that change who is in the ring.
//!
//! An edit only sets members' states, and `next` is then planned afresh from them. So a change that
//! is asked for during another needs no queue: it is an abort and a new start in one epoch.

use std::sync::Arc;

use super::{ClusterConfig, Member, MemberState, RingId};
use crate::ring::{NodeId, Ring, RingMember};
use crate::{Code, Error};

const MAX_MEMBERS: usize = 1024;

impl ClusterConfig {
    /// Admits a joiner. If it `replaces` a dead member, that one is gone from now on.
    pub fn admit(
        &mut self,
        node: NodeId,
        member: Member,
        replaces: Option<NodeId>,
    ) -> Result<(), Error> {
        if self.members.len() >= MAX_MEMBERS {
            return Err(refused(format!(
                "a cluster has at most {MAX_MEMBERS} members"
            )));
        }
        let replaces = replaces.and_then(|dead| self.write_off(dead));
        self.members.insert(
            node,
            Member {
                state: MemberState::Joining { replaces },
                ..member
            },
        );
        self.replan()
    }

    pub fn leave(&mut self, node: NodeId) -> Result<(), Error> {
        let name = self.name_of(node);
        let Some(member) = self.members.get_mut(&node) else {
            return Ok(());
        };
        match member.state {
            MemberState::Active | MemberState::Leaving => member.state = MemberState::Leaving,
            MemberState::Joining { .. } => {
                return Err(refused(format!(
                    "{name} is still joining; wait, or abort the change"
                )));
            }
            MemberState::Gone => return Err(refused(format!("{name} is already being removed"))),
        }
        self.replan()
    }

    pub fn remove(&mut self, node: NodeId) -> Result<(), Error> {
        self.write_off(node);
        self.replan()
    }

    /// Gives a member another zone or weight.
    pub fn set_zone_and_weight(&mut self, seat: &RingMember) -> Result<(), Error> {
        if let Some(member) = self.members.get_mut(&seat.node) {
            (member.zone, member.weight) = (seat.zone.clone(), seat.weight);
        }
        self.replan()
    }

    /// Goes back to the current ring. Nothing is lost: every write so far had its quorum there.
    pub fn abort(&mut self) -> Result<(), Error> {
        if self.next.is_none() {
            return Err(refused("no ring change is under way".into()));
        }
        self.members
            .retain(|_, member| !matches!(member.state, MemberState::Joining { .. }));
        for seat in self.ring.members() {
            if let Some(member) = self.members.get_mut(&seat.node) {
                (member.state, member.zone, member.weight) =
                    (MemberState::Active, seat.zone.clone(), seat.weight);
            }
        }
        self.replan()
    }

    /// Makes `next` the ring, once the new replicas have their data.
    pub fn finish_change(&mut self) {
        let Some(next) = self.next.take() else { return };
        self.ring = next;
        self.ring_id = RingId {
            number: self.ring_id.number + 1,
            planned_in: self.ring_epoch,
        };
        self.ring_epoch = self.epoch;
        self.members
            .retain(|_, member| member.state != MemberState::Gone);
        for member in self
            .members
            .values_mut()
            .filter(|member| member.state != MemberState::Leaving)
        {
            member.state = MemberState::Active;
        }
        if self.ring.members().len() >= self.expected_nodes {
            self.expected_nodes = 0;
        }
    }

    /// Gives up on a member, and returns whose partitions in the current ring it stood for.
    fn write_off(&mut self, node: NodeId) -> Option<NodeId> {
        if self.ring.contains(node) {
            self.members.get_mut(&node)?.state = MemberState::Gone;
            return Some(node);
        }
        match self.members.remove(&node)?.state {
            MemberState::Joining { replaces } => replaces,
            _ => None,
        }
    }

    fn replan(&mut self) -> Result<(), Error> {
        if self.voters().is_empty() {
            return Err(refused("that would leave no node that holds data".into()));
        }
        let mut base = Ring::clone(&self.ring);
        let mut seats = Vec::new();
        for (&node, member) in &self.members {
            match member.state {
                MemberState::Leaving | MemberState::Gone => continue,
                MemberState::Joining {
                    replaces: Some(old),
                } if base.contains(old) => {
                    base = base.replace(old, member.ring_member(node));
                }
                MemberState::Joining { .. } | MemberState::Active => {}
            }
            seats.push(member.ring_member(node));
        }
        if seats.is_empty() {
            return Err(refused(
                "the last node cannot leave: its data would have nowhere to go".into(),
            ));
        }
        if seats == self.next.as_ref().unwrap_or(&self.ring).members() {
            return Ok(());
        }
        self.next = (seats != self.ring.members())
            .then(|| Arc::new(base.plan(&seats, self.replication_factor())));
        self.ring_epoch = self.epoch;
        Ok(())
    }
}

fn refused(detail: String) -> Error {
    Error::new(Code::Refused, detail)
}
