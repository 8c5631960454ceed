//! Reading the first keys of a window across all of a namespace's shards.

use std::collections::{BTreeMap, BTreeSet};
use std::ops::ControlFlow;
use std::time::Duration;

use super::read_range::Load;
use super::{Index, Replica};
use crate::cluster::View;
use crate::config::Shard;
use crate::env::Mark;
use crate::protocol::NamespaceId;
use crate::storage::format::{self, RecordSet, SHARD_PREFIX};
use crate::storage::{DiskError, StagingArea};
use crate::transport::{Fence, PeerError, RangePage};
use crate::version::{Address, AddressRange};

const MAX_TURN_WAIT: Duration = Duration::from_secs(5);
/// How many shards and records a scan looks at before it lets other requests run.
const LOOKS_AT_ONCE: usize = 64;

/// The first addresses of a window. One more than the limit tells that there is more.
type Heads = BTreeMap<Address, Shard>;

impl Replica {
    /// It first finds the window's first addresses, and then reads only those records.
    pub(super) async fn scan(
        &self,
        view: &View,
        fence: Fence,
        namespace: NamespaceId,
        range: AddressRange,
        metadata_only: bool,
    ) -> Result<RangePage, PeerError> {
        let _turn = tokio::time::timeout(MAX_TURN_WAIT, self.scanning.acquire())
            .await
            .map_err(|_| DiskError::Busy)?;
        let (before, mut page) = (self.check_fence(fence)?, self.empty_page());
        let own = view
            .shards()
            .filter(|(shard, replicas)| shard.namespace == namespace && replicas.contains(view.me));
        let own: BTreeSet<Shard> = own.map(|(shard, _)| shard).collect();
        let range = AddressRange {
            limit: range.limit.max(1),
            ..range
        };
        let heads = if before.indexes.get(&namespace) == Some(&Index::Complete) {
            self.env().mark(Mark::ScannedByIndex);
            self.heads_by_index(view, before.record_set, namespace, &range)?
        } else {
            self.want_index(namespace);
            self.heads_by_shard(before.record_set, &own, &range).await?
        };
        let (mut heads, mut load, mut last, mut looks) =
            (heads.into_iter(), Load::default(), None, 0);
        for count in 0.. {
            let Some((address, shard)) = (if range.reverse {
                heads.next_back()
            } else {
                heads.next()
            }) else {
                break;
            };
            if count >= range.limit || load.is_full() {
                page.cut = last;
                break;
            }
            if own.contains(&shard) {
                load.add(
                    &mut page,
                    address.clone(),
                    self.read(fence, shard, &address)?.record,
                    metadata_only,
                );
            }
            last = Some(address);
            pause_after(&mut looks, 1).await;
        }
        let after = self.check_fence(fence)?;
        let is_short =
            |shard: &Shard| before.rebuild.contains(shard) || after.rebuild.contains(shard);
        let lost_more = before.losses != after.losses;
        page.rebuilding = own
            .into_iter()
            .filter(|shard| lost_more || is_short(shard))
            .map(|s| s.partition)
            .collect();
        Ok(page)
    }

    fn heads_by_index(
        &self,
        view: &View,
        record_set: RecordSet,
        namespace: NamespaceId,
        range: &AddressRange,
    ) -> Result<Heads, DiskError> {
        let mut heads = Heads::new();
        self.visit(
            record_set,
            format::index_of(namespace),
            StagingArea::all(),
            range,
            |key, _| {
                let address = Address::from_bytes(&key[SHARD_PREFIX..]);
                let shard = view.shard_of(namespace, &address.key());
                heads.insert(address, shard);
                if heads.len() > range.limit {
                    ControlFlow::Break(())
                } else {
                    ControlFlow::Continue(())
                }
            },
        )?;
        Ok(heads)
    }

    /// It looks at less of each shard as the last of the addresses draws nearer.
    async fn heads_by_shard(
        &self,
        record_set: RecordSet,
        shards: &BTreeSet<Shard>,
        range: &AddressRange,
    ) -> Result<Heads, DiskError> {
        let (mut heads, mut narrowed, mut looks) = (Heads::new(), range.clone(), 0);
        let wanted = range.limit.saturating_add(1);
        for &shard in shards {
            let mut found = 0;
            self.visit(
                record_set,
                shard,
                [StagingArea::of(shard.partition)],
                &narrowed,
                |key, _| {
                    let address = Address::from_bytes(&key[SHARD_PREFIX..]);
                    found += 1;
                    heads.insert(address.clone(), shard);
                    if heads.len() <= wanted {
                        return ControlFlow::Continue(());
                    }
                    let surplus = if range.reverse {
                        heads.pop_first()
                    } else {
                        heads.pop_last()
                    };
                    let is_last = surplus.is_some_and(|(surplus, _)| surplus == address);
                    if is_last {
                        ControlFlow::Break(())
                    } else {
                        ControlFlow::Continue(())
                    }
                },
            )?;
            match (
                heads.len() == wanted,
                heads.first_key_value().zip(heads.last_key_value()),
            ) {
                (true, Some(((lowest, _), _))) if range.reverse => narrowed.start = lowest.clone(),
                (true, Some((_, (highest, _)))) => narrowed.end = highest.clone(),
                _ => {}
            }
            pause_after(&mut looks, 1 + found / 4).await;
        }
        Ok(heads)
    }
}

async fn pause_after(looks: &mut usize, more: usize) {
    *looks += more;
    if *looks >= LOOKS_AT_ONCE {
        *looks = 0;
        tokio::task::yield_now().await;
    }
}
