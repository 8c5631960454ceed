//! Lists a namespace's keys in order of their hashes, so that a cursor is one number, as in Redis.

use std::collections::BTreeSet;

use bytes::Bytes;
use futures_util::{StreamExt, TryStreamExt, stream};

use super::cache::listing;
use super::listed::{ListedHeaders, read_heads};
use super::scan::scan;
use super::scope::Scope;
use crate::Error;
use crate::config::Shard;

use crate::protocol::{Item, MAX_ITEMS, Page, Partition, Selection, Type, hash_of};

use crate::transport::ReadMode;
use crate::version::{Address, AddressRange, Role};

const PARTITIONS_AT_ONCE: usize = 8;
/// Where keys are sparse, a page is sent short after this many partitions.
const MAX_PARTITIONS: usize = 128;

/// The keys that were taken from one partition.
struct PartitionKeys {
    items: Vec<Item>,
    /// The hash at which the listing goes on, or `None` at the end of the ring.
    next_hash: Option<u64>,
}

/// Sorts by hash first.
#[derive(PartialEq, Eq, PartialOrd, Ord)]
struct HashedKey {
    hash: u64,
    key: Bytes,
    role: Role,
}

/// About `count` keys whose hashes are `from` or above. The cursor is the hash at which to go on.
pub async fn scan_by_hash(scope: &Scope<'_>, from: u64, count: usize) -> Result<Page, Error> {
    let count = count.clamp(1, MAX_ITEMS);
    if scope.is_in_memory() {
        return Box::pin(listing::scan_by_hash(scope, from, count)).await;
    }
    if from == 0 {
        // If all keys fit in one page, their order does not matter, and one ordinary scan will do.
        let selection = Selection {
            limit: Some(count),
            ..Selection::default()
        };
        let page = scan(scope, &selection).await?;
        if page.cursor.is_none() {
            return Ok(page);
        }
    }

    let partition_count = scope.view().ring.partitions();
    let first = u32::from(Partition::at(from, partition_count).0);
    let mut partitions = stream::iter((first..partition_count).take(MAX_PARTITIONS))
        .map(|index| lowest_hashes(scope, Partition(index as u16), from))
        .buffered(PARTITIONS_AT_ONCE);

    let mut page = Page::default();
    while let Some(keys) = partitions.try_next().await? {
        page.items.extend(keys.items);
        page.cursor = keys.next_hash.map(|hash| hash.to_string());
        if page.items.len() >= count {
            break;
        }
    }
    Ok(page)
}

/// Up to [`MAX_ITEMS`] keys of a partition, with the lowest hashes that are `from` or above.
///
/// A partition is stored in order of key, so all of it is read, however few keys are taken.
async fn lowest_hashes(
    scope: &Scope<'_>,
    partition: Partition,
    from: u64,
) -> Result<PartitionKeys, Error> {
    let shard = Shard {
        namespace: scope.namespace().id,
        partition,
    };
    let mut range = AddressRange::with_prefix(&Address::head(b""), MAX_ITEMS);
    let mut lowest = BTreeSet::new();
    let mut next_hash = partition.end(scope.view().ring.partitions());
    loop {
        let mut heads = read_heads(
            scope,
            shard,
            range.clone(),
            ReadMode::MetadataOnly,
            scope.live_only(),
        )
        .await?;
        let headers = ListedHeaders::of(scope, &mut heads).await?;
        for (address, head) in &heads.records {
            let key = address.key();
            let hash = hash_of(shard.namespace, &key);
            if hash >= from
                && let Some(&role) = headers.get(address, head).types.first()
            {
                lowest.insert(HashedKey { hash, key, role });
            }
            if lowest.len() > MAX_ITEMS {
                let dropped_hash = lowest.pop_last().map(|dropped| dropped.hash);
                next_hash = next_hash.into_iter().chain(dropped_hash).min();
            }
        }
        let Some(cut) = heads.cut else { break };
        range.skip_past(&cut);
    }

    let items = lowest
        .into_iter()
        .map(|found| Item::new(found.key, Type::of(found.role)))
        .collect();
    Ok(PartitionKeys { items, next_hash })
}
