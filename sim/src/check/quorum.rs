//! What the quorums of two requests guarantee, given the faults around them.

use ringkv::Quorum;

use crate::history::{History, Kind, Op};

/// The rules that hold for every key of a history.
#[derive(Clone, Copy)]
pub struct QuorumRules<'a> {
    pub history: &'a History,
    /// N, the number of replicas of each key.
    pub n: usize,
}

impl QuorumRules<'_> {
    /// How many nodes must have had the write when it was acknowledged.
    pub fn copies_promised(&self, write: &Op) -> usize {
        let replicas = write.began.replicas.min(write.ended.replicas);
        size(write.settings.w, replicas)
    }

    /// Whether so many disks were destroyed that every copy of the write may be among them. In the
    /// write's own era that takes W disks. By any later one, it has reached all N.
    pub fn may_be_lost(&self, write: &Op) -> bool {
        let eras = &self.history.eras[write.began.era..];
        eras[0].lost.len() >= self.copies_promised(write)
            || eras.iter().any(|era| era.lost.len() >= self.n)
    }

    /// Whether promise 3 says that `reader` meets a copy of the write. A write without a causal
    /// context is a reader too, since it first reads what to replace.
    pub fn must_see(&self, reader: &Op, write: &Op) -> bool {
        let r = size(reader.settings.r, self.n);
        let w = size(write.settings.w, self.n);
        let are_majorities = 2 * r.min(w) > self.n;
        // Across a ring change R + W > N is not enough, and both must be majorities.
        let on_one_ring = write.began.calm.is_some() && write.began.calm == reader.ended.calm;
        let quorums_overlap = are_majorities || (r + w > self.n && on_one_ring);

        // Only a get's answer tells whether a fallback counted toward R.
        let read_is_sloppy = if reader.kind == Kind::Get {
            reader.used_stand_in()
        } else {
            reader.settings.sloppy
        };

        write.is_acknowledged()
            && write.ended.tick < reader.began.tick
            && quorums_overlap
            && !read_is_sloppy
            && !write.used_stand_in()
            && !self.may_be_lost(write)
            && !self.history.eras[reader.began.era].rolled_back
    }
}

/// How many nodes the quorum is. The checkers do not share this arithmetic with the nodes.
fn size(quorum: Quorum, replicas: usize) -> usize {
    match quorum {
        Quorum::Majority => replicas / 2 + 1,
        Quorum::All => replicas,
        Quorum::Count(count) => count.into(),
    }
}
