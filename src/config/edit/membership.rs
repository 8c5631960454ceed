//! Edits that change who is in the ring.
//!
//! An edit only sets members' states, and `next` is then planned afresh from them. So a change that
//! is asked for during another needs no queue: it is an abort and a new start in one epoch.

use std::sync::Arc;

use crate::config::{ClusterConfig, Member, MemberState, RingId};
use crate::ring::{NodeId, Ring, RingMember};
use crate::{Code, Error};

const MAX_MEMBERS: usize = 1024;

impl ClusterConfig {
    /// Admits a joiner. If it `replaces` a dead member, that one is declared gone.
    pub fn admit(
        &mut self,
        node: NodeId,
        mut member: Member,
        replaces: Option<NodeId>,
    ) -> Result<(), Error> {
        if self.members.len() >= MAX_MEMBERS {
            return refuse(&format!("a cluster has at most {MAX_MEMBERS} members"));
        }
        let replaces = replaces.and_then(|dead| self.declare_gone(dead));
        member.state = MemberState::Joining { replaces };
        self.members.insert(node, member);
        self.plan_next_ring()
    }

    /// Lets a live member hand its data over and go.
    pub fn leave(&mut self, node: NodeId) -> Result<(), Error> {
        let name = self.name_of(node);
        let Some(member) = self.members.get_mut(&node) else {
            return Ok(());
        };
        match member.state {
            MemberState::Active | MemberState::Leaving => member.state = MemberState::Leaving,
            MemberState::Joining { .. } => {
                return refuse(&format!(
                    "{name} is still joining; wait, or abort the change"
                ));
            }
            MemberState::Gone => return refuse(&format!("{name} is already being removed")),
        }
        self.plan_next_ring()
    }

    /// Gives up on a dead member. Its copies are made again from the other replicas.
    pub fn remove(&mut self, node: NodeId) -> Result<(), Error> {
        self.declare_gone(node);
        if self.ring.contains(node) && self.is_ring_gone() {
            return refuse("that would leave no node of the ring; to accept that, use --force");
        }
        self.plan_next_ring()
    }

    /// Gives up on a dead member, and makes a cluster of whoever is left. If only leavers are, they
    /// stay after all.
    pub fn remove_by_force(&mut self, node: NodeId) -> Result<(), Error> {
        self.declare_gone(node);
        self.expected_nodes = 0;
        if self.wanted_ring_members().is_empty() {
            for member in self.members.values_mut() {
                if member.state == MemberState::Leaving {
                    member.state = MemberState::Active;
                }
            }
        }
        self.plan_next_ring()
    }

    /// Makes this config beat another of the same epoch.
    ///
    /// The other may have another ring under the same numbers. So the ring gets an id that follows
    /// from neither, and every node rebuilds its copies as after a change that it missed.
    pub fn overrule_fork(&mut self) {
        self.set_parent(&self.clone());
        self.epoch += Self::FORCED_LEAP;
        self.restart_feeds(|_| true);
        self.ring_epoch = self.epoch;
        self.ring_id = RingId {
            number: self.ring_id.number + Self::FORCED_LEAP,
            planned_in: self.epoch,
        };
    }

    pub fn set_zone_and_weight(&mut self, wanted: &RingMember) -> Result<(), Error> {
        if let Some(member) = self.members.get_mut(&wanted.node) {
            member.zone = wanted.zone.clone();
            member.weight = wanted.weight;
        }
        self.plan_next_ring()
    }

    /// Goes back to the current ring. Nothing is lost: every write so far had its quorum there.
    pub fn abort(&mut self) -> Result<(), Error> {
        if self.next.is_none() {
            return refuse("no ring change is under way");
        }
        if self.is_ring_gone() {
            return refuse(
                "every node of the old ring was removed, so there is none to go back to",
            );
        }
        let members = self.members.len();
        self.members
            .retain(|_, member| !matches!(member.state, MemberState::Joining { .. }));
        if self.members.len() < members {
            self.restart_feeds(|_| true);
        }
        for in_ring in self.ring.members() {
            if let Some(member) = self.members.get_mut(&in_ring.node) {
                member.state = MemberState::Active;
                member.zone = in_ring.zone.clone();
                member.weight = in_ring.weight;
            }
        }
        self.plan_next_ring()
    }

    /// The second step of a ring change: makes `next` the ring. The new replicas must have their
    /// data.
    pub fn finish_change(&mut self) {
        let Some(next) = self.next.take() else { return };
        self.ring = next;
        self.ring_id = RingId {
            number: self.ring_id.number + 1,
            planned_in: self.ring_epoch,
        };
        self.ring_epoch = self.epoch;

        self.members.retain(|_, member| !is_gone(member));
        // A leaver is out of the ring, but stays a member until it has handed everything over.
        for member in self.members.values_mut() {
            if member.state != MemberState::Leaving {
                member.state = MemberState::Active;
            }
        }

        if self.ring.members().len() >= self.expected_nodes {
            self.expected_nodes = 0;
        }
    }

    /// Drops a leaver that has handed everything over.
    pub fn drop_leaver(&mut self, node: NodeId) {
        if self.members.remove(&node).is_some() {
            let feeds = self.namespaces.values_mut().flat_map(|it| &mut it.feed);
            feeds.for_each(|feed| feed.departures += 1);
        }
    }

    /// Gives up on a member, and returns the node in the current ring whose partitions a
    /// replacement should take. For a joiner, that is the node which it was itself to replace.
    fn declare_gone(&mut self, node: NodeId) -> Option<NodeId> {
        // A follower may have been shown a write that only this node had.
        if self.is_present(node) {
            self.restart_feeds(|_| true);
        }
        if self.ring.contains(node) {
            self.members.get_mut(&node)?.state = MemberState::Gone;
            return Some(node);
        }
        match self.members.remove(&node)?.state {
            MemberState::Joining { replaces } => replaces,
            _ => None,
        }
    }

    /// The first step of a ring change: sets `next` to the ring that the members' states call for,
    /// or to `None` if that is the current one.
    fn plan_next_ring(&mut self) -> Result<(), Error> {
        let wanted = self.wanted_ring_members();
        if wanted.is_empty() {
            return refuse(if self.members.values().any(is_gone) {
                "only leaving nodes would be left; to keep them, use `node remove --force`"
            } else {
                "the last node cannot leave: its data would have nowhere to go"
            });
        }
        let latest_ring = self.next.as_ref().unwrap_or(&self.ring);
        if wanted == latest_ring.members() {
            return Ok(());
        }

        self.next = if wanted == self.ring.members() {
            None
        } else {
            let start = self.ring_with_replacements();
            Some(Arc::new(start.plan(&wanted, self.replication_factor())))
        };
        self.ring_epoch = self.epoch;
        Ok(())
    }

    /// The members that are neither leaving nor gone, sorted by node as in a ring.
    fn wanted_ring_members(&self) -> Vec<RingMember> {
        self.members
            .iter()
            .filter(|(_, member)| !matches!(member.state, MemberState::Leaving | MemberState::Gone))
            .map(|(&node, member)| member.ring_member(node))
            .collect()
    }

    /// The current ring, with each joiner in the place of the member that it replaces. Planning
    /// from here moves only that member's copies.
    fn ring_with_replacements(&self) -> Ring {
        let mut ring = Ring::clone(&self.ring);
        for (&node, member) in &self.members {
            if let MemberState::Joining {
                replaces: Some(old),
            } = member.state
            {
                ring = ring.replace(old, member.ring_member(node));
            }
        }
        ring
    }
}

fn is_gone(member: &Member) -> bool {
    member.state == MemberState::Gone
}

fn refuse(detail: &str) -> Result<(), Error> {
    Err(Error::new(Code::Refused, detail))
}
