//! Listing keys in the order of their hashes, so that a place in the listing is one number.

use std::collections::BTreeSet;

use futures_util::{StreamExt, TryStreamExt, stream};

use super::Scope;
use crate::Error;
use crate::config::Shard;
use crate::protocol::{Item, MAX_ITEMS, Page, Partition, Selection, hash_of};
use crate::transport::RangeQuery;
use crate::transport::ReadMode;
use crate::version::{Address, AddressRange};

const PARTITIONS_AT_ONCE: usize = 8;
/// Where keys are sparse, a page is sent short after this many partitions.
const MAX_PARTITIONS: usize = 128;

impl Scope<'_> {
    /// About `count` keys whose hashes are `from` or above. The cursor is the hash at which to go on.
    pub async fn sweep(&self, from: u64, count: usize) -> Result<Page, Error> {
        let count = count.clamp(1, MAX_ITEMS);
        if from == 0 {
            let all = self
                .scan(&Selection {
                    limit: Some(count),
                    ..Selection::default()
                })
                .await?;
            if all.cursor.is_none() {
                return Ok(all);
            }
        }
        self.needs_disk("scans")?;
        let partitions = self.view.ring.partitions();
        let first = u32::from(Partition::at(from, partitions).0);
        let parts = stream::iter((first..partitions).take(MAX_PARTITIONS));
        let mut parts = parts
            .map(|index| self.lowest_hashes(Partition(index as u16), from))
            .buffered(PARTITIONS_AT_ONCE);
        let mut page = Page::default();
        while let Some((items, next)) = parts.try_next().await? {
            page.items.extend(items);
            page.cursor = next.map(|hash| hash.to_string());
            if page.items.len() >= count {
                break;
            }
        }
        Ok(page)
    }

    /// A partition is stored in order of key, so all of it is read, however few keys are taken.
    async fn lowest_hashes(
        &self,
        partition: Partition,
        from: u64,
    ) -> Result<(Vec<Item>, Option<u64>), Error> {
        let (shard, mut lowest) = (
            Shard {
                namespace: self.namespace.id,
                partition,
            },
            BTreeSet::new(),
        );
        let (mut range, mut next) = (
            AddressRange::with_prefix(&Address::head(b""), MAX_ITEMS),
            partition.end(self.view.ring.partitions()),
        );
        loop {
            let query = RangeQuery {
                points: Vec::new(),
                range: Some(range.clone()),
                mode: ReadMode::MetadataOnly,
            };
            let pages = self
                .coordinator
                .read_range(self.view.clone(), shard, &query, self.read, self.deadline)
                .await?;
            for (address, head) in &pages.records {
                let (key, role) = (address.key(), self.header(head).types.first().copied());
                lowest.extend(
                    role.map(|role| (hash_of(shard.namespace, &key), key, role))
                        .filter(|found| found.0 >= from),
                );
                if lowest.len() > MAX_ITEMS {
                    next = next
                        .into_iter()
                        .chain(lowest.pop_last().map(|(hash, ..)| hash))
                        .min();
                }
            }
            let Some(cut) = pages.cut else { break };
            range.skip_past(&cut);
        }
        Ok((
            lowest
                .into_iter()
                .map(|(_, key, role)| Item::new(key, crate::protocol::Type::of(role)))
                .collect(),
            next,
        ))
    }
}
