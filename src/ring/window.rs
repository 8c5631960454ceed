//! The replicas of a partition, worked out from those of the next one.
//!
//! Walking clockwise from each partition is slow when a zone is rare, since every walk must go on
//! until it meets that zone. Sliding a window counterclockwise takes one step for each partition,
//! because its replicas are its owner and all but one of the next partition's replicas.

/// The greatest N: how many replicas a partition can have.
pub const MAX_REPLICAS: usize = 7;

/// The members that hold one partition, as indices, in the order in which a clockwise walk meets
/// them.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq)]
pub(super) struct ReplicaWindow {
    members: [u32; MAX_REPLICAS],
    len: usize,
}

impl ReplicaWindow {
    /// The window of at most `n` members for each partition.
    pub fn all(owners: &[usize], zones: &[usize], n: usize) -> Vec<Self> {
        let mut windows = vec![Self::default(); owners.len()];
        let mut window = Self::default();
        // The last partitions' replicas wrap around, so they are right only on the second lap.
        for _lap in 0..2 {
            for (slot, &owner) in windows.iter_mut().zip(owners).rev() {
                window = window.preceded_by(owner, zones, n);
                *slot = window;
            }
        }
        windows
    }

    /// The window of the partition before this one, given that partition's owner.
    pub fn preceded_by(mut self, owner: usize, zones: &[usize], n: usize) -> Self {
        let freed = self.slot_to_free(owner, zones, n);
        self.len += usize::from(freed == self.len);
        for slot in (0..freed).rev() {
            self.members[slot + 1] = self.members[slot];
        }
        self.members[0] = owner as u32;
        self
    }

    pub fn members(&self) -> &[u32] {
        &self.members[..self.len]
    }

    pub fn contains(&self, member: u32) -> bool {
        self.members().contains(&member)
    }

    /// The slot that makes room for a new owner at the front. It is the first of these that exists:
    ///
    /// 1. the owner's own slot,
    /// 2. an unused slot,
    /// 3. the farthest member that shares its zone with a nearer one, or with the owner,
    /// 4. the farthest member.
    fn slot_to_free(&self, owner: usize, zones: &[usize], n: usize) -> usize {
        let mut farthest_repeated_zone = None;
        for (slot, &member) in self.members().iter().enumerate() {
            if member as usize == owner {
                return slot;
            }
            let zone = zones[member as usize];
            let shares_zone = |&nearer: &u32| zones[nearer as usize] == zone;
            if zone == zones[owner] || self.members[..slot].iter().any(shares_zone) {
                farthest_repeated_zone = Some(slot);
            }
        }
        if self.len < n {
            self.len
        } else {
            farthest_repeated_zone.unwrap_or(n - 1)
        }
    }
}
