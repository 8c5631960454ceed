//! What placement knows about a node.

use std::collections::BTreeMap;

use serde::{Deserialize, Serialize};

use super::NodeId;

/// The greatest weight that a node can have.
pub const MAX_WEIGHT: u32 = 1000;

/// A node's place in the ring.
#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize)]
pub struct RingMember {
    pub node: NodeId,
    /// Nodes that may fail together share a zone. A node without one is a zone of its own.
    pub zone: Option<String>,
    /// From 1 to [`MAX_WEIGHT`]. Twice the weight asks for twice the copies.
    pub weight: u32,
}

/// The seats as a ring keeps them: sorted by node, one for each, and with weights in range.
pub(super) fn normalized(mut seats: Vec<RingMember>) -> Vec<RingMember> {
    seats.sort_by_key(|seat| seat.node);
    seats.dedup_by_key(|seat| seat.node);
    for seat in &mut seats {
        seat.weight = seat.weight.clamp(1, MAX_WEIGHT);
    }
    seats
}

/// The zone of each seat, named by the index of the first seat in it.
pub(super) fn zones(seats: &[RingMember]) -> Vec<usize> {
    let mut first = BTreeMap::new();
    let seats = seats.iter().enumerate();
    seats
        .map(|(i, seat)| {
            seat.zone
                .as_ref()
                .map_or(i, |zone| *first.entry(zone).or_insert(i))
        })
        .collect()
}
