//! The rule that orders the nodes for one partition.
//!
//! The owner comes first. Each further entry is the nearest owner clockwise that is not yet listed
//! and, while unused zones remain, whose zone is not yet listed either. Nodes that own nothing come
//! last.

/// A preference list as it is built. Members and zones are indices.
pub(super) struct PreferenceList<'a> {
    /// The zone of each member of the ring.
    zones: &'a [usize],
    members: Vec<usize>,
    is_member_listed: Vec<bool>,
    is_zone_listed: Vec<bool>,
}

impl<'a> PreferenceList<'a> {
    pub fn new(zones: &'a [usize]) -> Self {
        Self {
            zones,
            members: Vec::new(),
            is_member_listed: vec![false; zones.len()],
            is_zone_listed: vec![false; zones.len()],
        }
    }

    pub fn members(&self) -> &[usize] {
        &self.members
    }

    /// Appends the members that a walk meets: first one from each unused zone, then the others.
    pub fn extend(&mut self, walk: impl Iterator<Item = usize> + Clone) {
        for member in walk.clone() {
            if !self.is_zone_listed[self.zones[member]] {
                self.push(member);
            }
        }
        for member in walk {
            if !self.is_member_listed[member] {
                self.push(member);
            }
        }
    }

    /// Empties the list for the next partition, in time proportional to its length.
    pub fn clear(&mut self) {
        for member in self.members.drain(..) {
            self.is_member_listed[member] = false;
            self.is_zone_listed[self.zones[member]] = false;
        }
    }

    fn push(&mut self, member: usize) {
        debug_assert!(
            !self.is_member_listed[member],
            "a node would hold two copies"
        );
        self.is_member_listed[member] = true;
        self.is_zone_listed[self.zones[member]] = true;
        self.members.push(member);
    }
}
