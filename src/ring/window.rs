//! The replicas of a partition, worked out from those of the next one.
//!
//! Walking clockwise from each partition is slow when a zone is rare, since every walk must go on until it
//! meets that zone. Going counterclockwise takes one step for each partition: its replicas are its owner and
//! all but one of the next partition's replicas.

/// The greatest N: how many replicas a partition can have.
pub const MAX_REPLICAS: usize = 7;

/// The seats that hold one partition, in the order in which a clockwise walk meets them.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq)]
pub(super) struct ReplicaWindow {
    seats: [u32; MAX_REPLICAS],
    len: usize,
}

impl ReplicaWindow {
    /// The window of at most `n` seats for each partition.
    pub fn all(owners: &[usize], zones: &[usize], n: usize) -> Vec<Self> {
        let mut windows = vec![Self::default(); owners.len()];
        let mut window = Self::default();
        // The first lap finds what the last partitions see once they wrap around.
        for _lap in 0..2 {
            for (slot, &owner) in windows.iter_mut().zip(owners).rev() {
                window = window.preceded_by(owner, zones, n);
                *slot = window;
            }
        }
        windows
    }

    /// The window of the partition before this one, given its owner.
    pub fn preceded_by(mut self, owner: usize, zones: &[usize], n: usize) -> Self {
        let gap = self.gap_for(owner, zones, n);
        self.len += usize::from(gap == self.len);
        for i in (0..gap).rev() {
            self.seats[i + 1] = self.seats[i];
        }
        self.seats[0] = owner as u32;
        self
    }

    pub fn members(&self) -> &[u32] {
        &self.seats[..self.len]
    }

    pub fn holds(&self, seat: u32) -> bool {
        self.members().contains(&seat)
    }

    /// Who makes room: the owner's own entry, else nobody while there is space, else the farthest seat
    /// whose zone a nearer one covers, else the farthest.
    fn gap_for(&self, owner: usize, zones: &[usize], n: usize) -> usize {
        let mut covered = None;
        for (i, &seat) in self.members().iter().enumerate() {
            if seat as usize == owner {
                return i;
            }
            let zone = zones[seat as usize];
            if zone == zones[owner]
                || self.seats[..i]
                    .iter()
                    .any(|&nearer| zones[nearer as usize] == zone)
            {
                covered = Some(i);
            }
        }
        if self.len < n {
            self.len
        } else {
            covered.unwrap_or(n - 1)
        }
    }
}
