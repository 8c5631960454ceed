//! The lineages of the proposals that this node has lately accepted.
//!
//! A record shows only its last revision. From this log a proposer learns which came before, and which tickets
//! they applied. It is kept in memory, so there may be gaps. `coordinator::paxos::lineage` has the reasoning.

use std::collections::{BTreeMap, VecDeque};

use parking_lot::Mutex;
use xxhash_rust::xxh3::xxh3_64_with_seed;

use crate::config::Shard;
use crate::transport::LineageLink;
use crate::version::{Address, Lineage};

/// Seconds of the fastest writing. A proposer asks within about one.
const MAX_BYTES: usize = 16 << 20;
/// Roughly what an entry takes besides its answers, and what each of those takes besides its bytes.
const ENTRY_BYTES: usize = 128;
const ANSWER_BYTES: usize = 64;

/// The hash of a record's place, and a proposal's revision.
type Name = (u64, u64);

#[derive(Default)]
pub(in crate::replica) struct LineageLog(Mutex<Entries>);

#[derive(Default)]
struct Entries {
    by_name: BTreeMap<Name, Lineage>,
    oldest_first: VecDeque<Name>,
    bytes: usize,
}

impl LineageLog {
    pub fn add(&self, shard: Shard, address: &Address, revision: u64, lineage: Lineage) {
        let name = (hash_of(shard, address), revision);
        let bytes = size_of(&lineage);
        let entries = &mut *self.0.lock();
        if entries.by_name.insert(name, lineage).is_some() {
            return;
        }
        entries.oldest_first.push_back(name);
        entries.bytes += bytes;
        while entries.bytes > MAX_BYTES
            && let Some(oldest) = entries.oldest_first.pop_front()
            && let Some(dropped) = entries.by_name.remove(&oldest)
        {
            entries.bytes -= size_of(&dropped);
        }
    }

    /// The proposals with revisions `above` this one, and what they say of one ticket.
    pub fn links(
        &self,
        shard: Shard,
        address: &Address,
        above: u64,
        ticket: Option<u64>,
    ) -> Vec<LineageLink> {
        let record = hash_of(shard, address);
        let names = (record, above.saturating_add(1))..=(record, u64::MAX);
        let link = |(&(_, revision), lineage): (&Name, &Lineage)| LineageLink {
            revision,
            base: lineage.base,
            answer: ticket.and_then(|it| lineage.answer_to(it)).cloned(),
        };
        self.0.lock().by_name.range(names).map(link).collect()
    }
}

fn size_of(lineage: &Lineage) -> usize {
    let answers = lineage.answers.iter();
    let answers = answers.map(|(_, answer)| ANSWER_BYTES + answer.len());
    ENTRY_BYTES + answers.sum::<usize>()
}

/// The address decides the partition, so the namespace is all that the shard adds.
fn hash_of(shard: Shard, address: &Address) -> u64 {
    xxh3_64_with_seed(address.as_bytes(), shard.namespace.0.into())
}

#[cfg(test)]
mod tests {
    use bytes::Bytes;

    use super::*;
    use crate::protocol::{NamespaceId, Partition};

    const SHARD: Shard = Shard {
        namespace: NamespaceId(0),
        partition: Partition(0),
    };

    #[test]
    fn it_tells_of_one_record_until_the_room_is_needed() {
        let log = LineageLog::default();
        let add = |key: &[u8], base, revision, answer: Bytes| {
            let answers = vec![(revision, answer)];
            let lineage = Lineage { base, answers };
            log.add(SHARD, &Address::head(key), revision, lineage);
        };
        add(b"key", 20, 30, "a".into());
        add(b"key", 30, 50, "b".into());
        add(b"key", 30, 50, "b".into());
        add(b"other", 0, 40, "c".into());
        let told = |above| {
            let links = log.links(SHARD, &Address::head(b"key"), above, Some(30));
            Vec::from_iter(links.into_iter().map(|it| (it.revision, it.answer)))
        };
        assert_eq!(told(29), [(30, Some("a".into())), (50, None)]);
        assert_eq!(told(30), [(50, None)]);

        add(
            b"other",
            40,
            60,
            vec![0; MAX_BYTES - ENTRY_BYTES * 2].into(),
        );
        assert_eq!(told(0), []);
    }
}
