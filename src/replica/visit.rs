//! Visiting what is stored in a range of a shard's addresses.

use std::ops::{Bound, ControlFlow};

use crate::config::Shard;
use crate::storage::format::{self, RecordSet, SHARD_PREFIX};
use crate::storage::{Direction, DiskError, StagingArea, Store};
use crate::version::{Address, AddressRange};

/// Visits the stored keys and values of a range of addresses, in the range's direction.
pub(super) fn visit_range(
    store: &Store,
    record_set: RecordSet,
    shard: Shard,
    areas: impl IntoIterator<Item = StagingArea>,
    range: &AddressRange,
    mut visit: impl FnMut(&[u8], &[u8]) -> ControlFlow<()>,
) -> Result<(), DiskError> {
    let start = format::record_key(record_set, shard, range.start.as_bytes());
    let end = format::record_key(record_set, shard, range.end.as_bytes());
    let keys = (Bound::Included(&start[..]), Bound::Excluded(&end[..]));
    let direction = if range.reverse {
        Direction::Reverse
    } else {
        Direction::Forward
    };
    store.scan(areas, keys, direction, &mut visit)
}

pub(super) fn address_of(stored_key: &[u8]) -> Address {
    Address::from_bytes(&stored_key[SHARD_PREFIX..])
}
