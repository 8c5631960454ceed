//! Edits that change who is in the ring.
//!
//! An edit only sets members' states, and `next` is then planned afresh from them. So a change that
//! is asked for during another needs no queue: it is an abort and a new start in one epoch.

use super::refuse;
use crate::Error;
use crate::config::{ClusterConfig, Member, MemberState, RingId};
use crate::ring::{MAX_REGIONS, NodeId, RingMember};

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
        if member.region.is_some() && self.level.is_first() {
            return refuse("--region needs every member to have been upgraded");
        }
        let regions = self.regions();
        if !regions.contains(member.region()) && regions.len() >= MAX_REGIONS {
            return refuse(&format!("a cluster has at most {MAX_REGIONS} regions"));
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
    /// stay after all. A region that loses its last node is taken from every namespace.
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
        self.plan_without_lost_regions()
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
        self.ancestry.unmoved_since.clear();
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
        self.plan_for(self.ring.home().to_owned(), self.ring.layouts().clone())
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
}
