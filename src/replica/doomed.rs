//! The ranges of a shard that may still hold versions which a range tombstone hides.
//!
//! Such a range is *doomed* until `eraser` has gone through it. Meanwhile its dead weight would slow
//! every read. So where the replica can tell which few records survive, reads go to those alone.

use std::collections::{BTreeMap, BTreeSet};

use crate::version::{Address, AddressRange, GcEpoch};

/// By their prefixes. That of a flush is empty.
#[derive(Default)]
pub(super) struct DoomedRanges(BTreeMap<Address, Doomed>);

pub(super) struct Doomed {
    /// What has yet to be erased.
    pub rest: AddressRange,
    /// The earliest epoch of its range tombstones.
    pub since: GcEpoch,
    /// The earliest epoch of those that the pass under way had to leave, since they were not confirmed.
    pub unconfirmed_since: Option<GcEpoch>,
    /// Every record in the range that may be visible, if those are known and few.
    survivors: Option<BTreeSet<Address>>,
}

impl DoomedRanges {
    #[inline]
    pub fn is_empty(&self) -> bool {
        self.0.is_empty()
    }

    /// Dooms what begins with `prefix`, or with `None` the whole shard.
    pub fn add(
        &mut self,
        prefix: Option<Address>,
        since: GcEpoch,
        survivors: Option<BTreeSet<Address>>,
    ) {
        let rest = prefix.map_or(AddressRange::all(1), |it| AddressRange::with_prefix(&it, 1));
        let mut doomed = Doomed {
            rest,
            since,
            unconfirmed_since: None,
            survivors,
        };
        if let Some(earlier) = self.0.remove(&doomed.rest.start) {
            doomed.since = since.min(earlier.since);
            doomed.survivors = doomed.survivors.or(earlier.survivors);
        }
        self.0.insert(doomed.rest.start.clone(), doomed);
    }

    pub fn remove(&mut self, prefix: &Address) {
        self.0.remove(prefix);
    }

    /// Ends a pass of the eraser. The range stays doomed for the tombstones that the pass had to leave.
    pub fn end_pass(&mut self, prefix: &Address) {
        if let Some(Doomed {
            unconfirmed_since: Some(since),
            survivors,
            ..
        }) = self.0.remove(prefix)
        {
            self.add(Some(prefix.clone()), since, survivors);
        }
    }

    pub fn get_mut(&mut self, prefix: &Address) -> Option<&mut Doomed> {
        self.0.get_mut(prefix)
    }

    pub fn prefixes(&self) -> Vec<Address> {
        self.0.keys().cloned().collect()
    }

    /// Whether the address lies in any of them.
    pub fn covers(&self, address: &Address) -> bool {
        prefixes_of(address).any(|prefix| self.0.contains_key(&prefix))
    }

    pub fn has_any_before(&self, gc_epoch: GcEpoch) -> bool {
        self.0.values().any(|doomed| doomed.since < gc_epoch)
    }

    /// The survivors of a range around this address, if they are known.
    pub fn survivors_around(&self, address: &Address) -> Option<&BTreeSet<Address>> {
        if self.is_empty() {
            return None;
        }
        prefixes_of(address).find_map(|prefix| self.0.get(&prefix)?.survivors.as_ref())
    }

    /// Accounts for a write that has left a live record.
    pub fn note_written(&mut self, address: &Address, limit: usize) {
        for prefix in prefixes_of(address) {
            if let Some(doomed) = self.0.get_mut(&prefix)
                && let Some(survivors) = &mut doomed.survivors
                && survivors.insert(address.detached())
                && survivors.len() > limit
            {
                doomed.survivors = None;
            }
        }
    }
}

/// The prefixes of the ranges that can be doomed and hold this address.
fn prefixes_of(address: &Address) -> impl Iterator<Item = Address> {
    address
        .part_prefix()
        .into_iter()
        .chain([Address::from_bytes(&[])])
}

/// Each of these addresses that lies in the range, as a range of its own, in the range's direction.
pub(super) fn points_in(
    range: &AddressRange,
    addresses: &BTreeSet<Address>,
) -> impl Iterator<Item = AddressRange> {
    let mut within = addresses.range(&range.start..(&range.end).max(&range.start));
    std::iter::from_fn(move || {
        let address = if range.reverse {
            within.next_back()
        } else {
            within.next()
        }?;
        Some(AddressRange {
            start: address.clone(),
            end: address.successor(),
            ..range.clone()
        })
    })
}
