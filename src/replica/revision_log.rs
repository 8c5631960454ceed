//! The latest changes of records' revisions, by which a proposer learns what became of a proposal.
//!
//! A record shows only its last revision. This log adds, for a while, which ones it has gone
//! through and which it has skipped. It is kept in memory: where it has no entry, the replica says
//! that it cannot tell. `coordinator::fate` has the reasoning.

use std::collections::VecDeque;

use parking_lot::Mutex;
use xxhash_rust::xxh3::xxh3_64_with_seed;

use crate::config::Shard;
use crate::version::Address;

/// 1.5 MiB, and seconds of the fastest writing. A proposer asks within a few round trips.
const CAPACITY: usize = 1 << 16;

#[derive(Default)]
pub(super) struct RevisionLog(Mutex<VecDeque<Entry>>);

/// One record went from one revision straight to another.
struct Entry {
    record: u64,
    from: u64,
    to: u64,
}

impl RevisionLog {
    pub fn push(&self, shard: Shard, address: &Address, from: u64, to: u64) {
        let record = hash_of(shard, address);
        let mut entries = self.0.lock();
        if entries.len() == CAPACITY {
            entries.pop_front();
        }
        entries.push_back(Entry { record, from, to });
    }

    /// Whether a record whose revision is `current` has ever had `revision`, if that is known.
    pub fn has_held(
        &self,
        shard: Shard,
        address: &Address,
        current: u64,
        revision: u64,
    ) -> Option<bool> {
        let record = hash_of(shard, address);
        let mut has_missed = current < revision;
        for entry in self.0.lock().iter().filter(|entry| entry.record == record) {
            if entry.from == revision || entry.to == revision {
                return Some(true);
            }
            has_missed |= entry.from < revision && revision < entry.to;
        }
        (has_missed || current == revision).then_some(current == revision)
    }
}

/// The address decides the partition, so the namespace is all that the shard adds.
fn hash_of(shard: Shard, address: &Address) -> u64 {
    xxh3_64_with_seed(address.as_bytes(), shard.namespace.0.into())
}

#[cfg(test)]
mod tests {
    use super::*;
    use crate::protocol::{NamespaceId, Partition};

    const SHARD: Shard = Shard {
        namespace: NamespaceId(0),
        partition: Partition(0),
    };

    #[test]
    fn it_denies_a_revision_only_on_evidence() {
        let log = RevisionLog::default();
        let key = Address::head(b"key");
        log.push(SHARD, &key, 20, 30);
        log.push(SHARD, &key, 30, 50);
        let has_held = |revision| log.has_held(SHARD, &key, 50, revision);
        let answers = [10, 20, 30, 40, 50, 60].map(has_held);
        let [yes, no] = [Some(true), Some(false)];
        assert_eq!(answers, [None, yes, yes, no, yes, no]);

        for _ in 0..CAPACITY {
            log.push(SHARD, &Address::head(b"other"), 0, 99);
        }
        assert_eq!([30, 40, 50, 60].map(has_held), [None, None, yes, no]);
    }
}
