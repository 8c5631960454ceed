//! What placement knows about a node.

use std::collections::BTreeMap;

use serde::{Deserialize, Serialize};

use super::NodeId;

/// The greatest weight that a node can have.
pub const MAX_WEIGHT: u32 = 1000;

/// A node as a member of a ring.
#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize)]
pub struct RingMember {
    pub node: NodeId,
    /// Nodes that may fail together share a zone. A node without one is a zone of its own.
    pub zone: Option<String>,
    /// From 1 to [`MAX_WEIGHT`]. Twice the weight asks for twice the copies.
    pub weight: u32,
}

/// The members as a ring keeps them: sorted by node, one for each, and with weights in range.
pub(super) fn normalized(mut members: Vec<RingMember>) -> Vec<RingMember> {
    members.sort_by_key(|member| member.node);
    members.dedup_by_key(|member| member.node);
    for member in &mut members {
        member.weight = member.weight.clamp(1, MAX_WEIGHT);
    }
    members
}

/// The zone of each member, as a number: the index of the first member in that zone.
pub(super) fn zones(members: &[RingMember]) -> Vec<usize> {
    let mut first_in_zone = BTreeMap::new();
    let mut zones = Vec::with_capacity(members.len());
    for (index, member) in members.iter().enumerate() {
        zones.push(match &member.zone {
            Some(zone) => *first_in_zone.entry(zone).or_insert(index),
            None => index,
        });
    }
    zones
}
