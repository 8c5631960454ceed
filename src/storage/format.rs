//! How keys and values are laid out on a disk.
//!
//! | Key | Value |
//! |---|---|
//! | `d`, record set (2 bytes), namespace (4), partition (2), address | a record |
//! | the same for a head record, with partition 65534 | empty: an entry of the namespace's key index |
//! | the same with partition 65533, and for the address an index's id (8) and an entry | empty |
//! | `f`, namespace (4), the epoch in which its feed began (8), record set (2), offset (8) | a row of a change log |
//! | `n`, a name | an item of node metadata |
//!
//! Numbers are big-endian, so a shard is one range of keys. A value is MessagePack followed by a
//! checksum of the key and the MessagePack, because not every engine notices damage.

use std::ops::Range;

use bytes::{BufMut, Bytes};
use serde::de::DeserializeOwned;
use serde::{Deserialize, Serialize};
use smallvec::SmallVec;
use xxhash_rust::xxh3::{xxh3_64, xxh3_64_with_seed};

use crate::config::Shard;
use crate::document::IndexId;
use crate::protocol::{NamespaceId, Partition};
use crate::version::{Address, Kind};

/// The length of a record's key before its address.
pub const SHARD_PREFIX: usize = 9;

/// The length of an index entry's key before the entry.
pub const ENTRY_PREFIX: usize = SHARD_PREFIX + 8;

/// No ring has a partition with its number.
const PARTITION_OF_ENTRIES: Partition = Partition(u16::MAX - 2);

/// The first byte of the keys of every change log.
pub const CHANGE_LOGS: u8 = b'f';

/// Numbers the sets of records on a node's disk. Only the latest is in use. Earlier ones are
/// quarantined.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, PartialOrd, Ord, Serialize, Deserialize)]
pub struct RecordSet(pub u16);

impl RecordSet {
    pub fn next(self) -> Self {
        Self(self.0.wrapping_add(1))
    }

    pub fn previous(self) -> Self {
        Self(self.0.wrapping_sub(1))
    }

    /// What the key of every record in this set starts with.
    pub fn prefix(self) -> [u8; 3] {
        let [high, low] = self.0.to_be_bytes();
        [b'd', high, low]
    }
}

pub fn record_key(record_set: RecordSet, shard: Shard, address: &[u8]) -> Bytes {
    [&shard_prefix(record_set, shard), address].concat().into()
}

/// As [`record_key`], for a read. Most keys need no allocation.
#[inline]
pub fn key_to_read(record_set: RecordSet, shard: Shard, address: &[u8]) -> SmallVec<[u8; 96]> {
    let mut key = SmallVec::from_slice(&shard_prefix(record_set, shard));
    key.extend_from_slice(address);
    key
}

fn shard_prefix(record_set: RecordSet, shard: Shard) -> [u8; SHARD_PREFIX] {
    let mut prefix = [0; SHARD_PREFIX];
    let mut rest = &mut prefix[..];
    rest.put_slice(&record_set.prefix());
    rest.put_u32(shard.namespace.0);
    rest.put_u16(shard.partition.0);
    prefix
}

/// The pseudo-shard that holds a namespace's key index. No ring has a partition with its number.
pub fn key_index_of(namespace: NamespaceId) -> Shard {
    Shard {
        namespace,
        partition: Partition(u16::MAX - 1),
    }
}

pub fn entry_key(
    record_set: RecordSet,
    namespace: NamespaceId,
    index: IndexId,
    entry: &[u8],
) -> Bytes {
    let shard = Shard {
        namespace,
        partition: PARTITION_OF_ENTRIES,
    };
    [
        &shard_prefix(record_set, shard)[..],
        &index.0.to_be_bytes(),
        entry,
    ]
    .concat()
    .into()
}

pub fn is_chunk_key(key: &[u8]) -> bool {
    key.get(SHARD_PREFIX) == Some(&(Kind::Chunk as u8)) && key[0] == b'd' && !is_entry_key(key)
}

/// Whether it is the key of an index's entry. Those are only read by range, so no cache or filter needs them.
pub fn is_entry_key(key: &[u8]) -> bool {
    key.starts_with(b"d")
        && shard_of_key(key).is_some_and(|it| it.partition == PARTITION_OF_ENTRIES)
}

/// The keys of all of a namespace's records, and of its indexes.
pub fn namespace_keys(record_set: RecordSet, namespace: NamespaceId) -> Range<Bytes> {
    let start_of = |partition| {
        let shard = Shard {
            namespace,
            partition,
        };
        record_key(record_set, shard, &[])
    };
    start_of(Partition(0))..start_of(Partition(u16::MAX))
}

/// A key above every record of the shard, and below the next shard's. An address starts with its
/// kind, and no kind is `u8::MAX`.
pub fn shard_end(record_set: RecordSet, shard: Shard) -> Bytes {
    record_key(record_set, shard, &[u8::MAX])
}

/// The first key that belongs to a later shard.
pub fn key_after_shard(record_set: RecordSet, shard: Shard) -> Bytes {
    let prefix = Address::from_bytes(&record_key(record_set, shard, &[]));
    Bytes::copy_from_slice(prefix.prefix_end().as_bytes())
}

/// The shard of a record's key.
pub fn shard_of_key(key: &[u8]) -> Option<Shard> {
    let &[_, _, _, a, b, c, d, high, low] = key.first_chunk::<SHARD_PREFIX>()?;
    Some(Shard {
        namespace: NamespaceId(u32::from_be_bytes([a, b, c, d])),
        partition: Partition(u16::from_be_bytes([high, low])),
    })
}

/// The namespace id and address in a record's key.
pub fn split_record_key(key: &[u8]) -> Option<(u32, Address)> {
    let namespace = shard_of_key(key)?.namespace;
    Some((namespace.0, Address::from_bytes(&key[SHARD_PREFIX..])))
}

pub fn metadata_key(name: &str) -> Bytes {
    [b"n", name.as_bytes()].concat().into()
}

/// Encodes the value that is to be stored at `key`. `size_hint` is its expected length.
pub fn encode(key: &[u8], value: &impl Serialize, size_hint: usize) -> Bytes {
    let mut bytes = Vec::with_capacity(size_hint + 64);
    rmp_serde::encode::write(&mut bytes, value).expect("our own types encode into memory");
    bytes.put_u64(checksum(key, &bytes));
    bytes.into()
}

/// Decodes the value that was stored at `key`. Returns `None` if it is damaged.
pub fn decode<T: DeserializeOwned>(key: &[u8], value: &[u8]) -> Option<T> {
    let (body, sum) = value.split_last_chunk()?;
    if checksum(key, body) != u64::from_be_bytes(*sum) {
        return None;
    }
    rmp_serde::from_slice(body).ok()
}

fn checksum(key: &[u8], body: &[u8]) -> u64 {
    xxh3_64_with_seed(body, xxh3_64(key))
}
