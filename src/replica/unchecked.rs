//! The heads whose markers may not agree with their elements, until `types` has looked into them.

use std::collections::{BTreeMap, BTreeSet};

use parking_lot::Mutex;

use crate::config::Shard;
use crate::protocol::WallTime;
use crate::version::Address;

/// With more heads to check in one shard, all of its heads are checked.
const MAX_UNCHECKED_HEADS: usize = 256;

/// Where a shard's markers may not agree with its elements.
#[derive(Clone)]
pub enum Unchecked {
    /// These heads may have a marker or a lifetime, and no element.
    Heads(BTreeSet<Address>),
    /// Any head may.
    AllHeads,
    /// Any head may, and any element may lack its marker.
    Everything,
}

#[derive(Default)]
pub struct UncheckedShards(Mutex<Doubts>);

#[derive(Default)]
struct Doubts {
    waiting: BTreeMap<Shard, Unchecked>,
    /// What the last [`UncheckedShards::take`] has returned.
    taken: BTreeMap<Shard, Unchecked>,
    judged_until: WallTime,
}

impl Unchecked {
    pub fn head(head: &Address) -> Self {
        Self::Heads([head.detached()].into())
    }
}

impl UncheckedShards {
    pub fn note(&self, shard: Shard, new: Unchecked) {
        let waiting = &mut self.0.lock().waiting;
        let known = waiting
            .entry(shard)
            .or_insert(Unchecked::Heads(BTreeSet::new()));
        match (known, new) {
            (Unchecked::Heads(known), Unchecked::Heads(new))
                if known.len() + new.len() <= MAX_UNCHECKED_HEADS =>
            {
                known.extend(new)
            }
            (known @ Unchecked::Everything, _) | (known, Unchecked::Everything) => {
                *known = Unchecked::Everything;
            }
            (known, _) => *known = Unchecked::AllHeads,
        }
    }

    /// The caller must note again what it cannot check, before its next call.
    pub fn take(&self) -> BTreeMap<Shard, Unchecked> {
        let mut doubts = self.0.lock();
        doubts.taken = std::mem::take(&mut doubts.waiting);
        doubts.taken.clone()
    }

    /// Records that markers were held against their elements at this time. One that had expired raised no doubt.
    pub(super) fn note_judged_at(&self, now: WallTime) {
        let mut doubts = self.0.lock();
        doubts.judged_until = doubts.judged_until.max(now);
    }

    /// If the clock goes back, a marker that expires by this time may run again, with its elements gone.
    pub(super) fn judged_until(&self) -> WallTime {
        self.0.lock().judged_until
    }

    /// The heads of a shard that are in doubt. `None` if that may be any.
    pub(super) fn heads_in(&self, shard: Shard) -> Option<BTreeSet<Address>> {
        let doubts = self.0.lock();
        let mut all = BTreeSet::new();
        for unchecked in [&doubts.waiting, &doubts.taken]
            .into_iter()
            .filter_map(|it| it.get(&shard))
        {
            let Unchecked::Heads(heads) = unchecked else {
                return None;
            };
            all.extend(heads.iter().cloned());
        }
        Some(all)
    }
}
